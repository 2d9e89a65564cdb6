"""Failures that a user can act on."""


class StreamerError(Exception):
    """Says what happened, where, and what to do. Commands print it without a traceback."""


class ConfigError(StreamerError):
    """The configuration is wrong, or does not fit the state or cluster that it is used with."""


class EventError(StreamerError, ValueError):
    """An event cannot be read, or is past a limit.

    `index` is the event's place in the list that was passed, or None if the fault is in their shared
    context. `field` names the field at fault, if one is.
    """

    def __init__(self, message: str, index: int | None = 0, field: str | None = None) -> None:
        super().__init__(message)
        self.index = index
        self.field = field


class FormatError(StreamerError):
    """Something that Streamer stored cannot be read."""


class NewerFormatError(FormatError):
    """A later release stored it. A reader may skip damaged data, but must not skip this."""


def check_format(what: str, found: object, supported: int, oldest: int | None = None) -> None:
    """Refuse stored data unless its format version is `supported`, or from `oldest` up to that."""
    if isinstance(found, int) and found > supported:
        raise NewerFormatError(
            f"{what} has format version {found}, but this release reads up to version {supported}. "
            "Install a later release of streamer-ctr."
        )
    if found not in range(oldest or supported, supported + 1):
        raise FormatError(f"{what} has no valid format version")
