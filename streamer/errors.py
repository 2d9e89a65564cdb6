"""Failures that a user can act on."""


class StreamerError(Exception):
    """Says what happened, where, and what to do. Commands print it without a traceback."""


class ConfigError(StreamerError):
    """The configuration is wrong, or does not fit the state or cluster that it is used with."""


class EventError(StreamerError, ValueError):
    """An event cannot be read, or is past a limit."""


class FormatError(StreamerError):
    """Something that Streamer stored is damaged, or comes from a newer release."""


def check_format(what: str, found: object, supported: int) -> None:
    """Refuse stored data whose format version this release cannot read."""
    if found != supported:
        raise FormatError(
            f"{what} has format version {found}, but this release reads version {supported}. "
            "Upgrade Streamer."
        )
