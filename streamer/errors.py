"""Failures that a user can act on."""


class StreamerError(Exception):
    """Says what happened, where, and what to do. Commands print it without a traceback."""


class ConfigError(StreamerError):
    """The configuration is wrong, or does not fit the state or cluster that it is used with."""


class EventError(StreamerError, ValueError):
    """An event cannot be read, or is past a limit. `index` says which of several; None is their context."""

    def __init__(self, message: str, index: int | None = 0, field: str | None = None) -> None:
        super().__init__(message)
        self.index, self.field = index, field


class FormatError(StreamerError):
    """Something that Streamer stored cannot be read."""


class NewerFormatError(FormatError):
    """It comes from a later release. Unlike damage, it must not be passed over."""


def check_format(what: str, found: object, supported: int) -> None:
    """Refuse stored data whose format version this release cannot read."""
    if isinstance(found, int) and found > supported:
        raise NewerFormatError(
            f"{what} has format version {found}, but this release reads up to version {supported}. "
            "Upgrade Streamer."
        )
    if found != supported:
        raise FormatError(f"{what} has no valid format version")
