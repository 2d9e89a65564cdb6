"""Decoding a msgpack map that states its format version."""

from typing import TypeVar

import msgspec

from streamer.errors import check_format

_Message = TypeVar("_Message")


class _Version(msgspec.Struct):
    format: int


def decode_versioned(
    data: bytes | msgspec.Raw, kind: type[_Message], what: str, supported: int, oldest: int | None = None
) -> _Message:
    """Check the version before the other keys, so that a newer format is not mistaken for damage.

    `kind` must also read the versions from `oldest` on, if that is given.
    Raises FormatError for another version, and ValueError or RecursionError for damage.
    """
    found = msgspec.msgpack.decode(data, type=_Version).format
    check_format(what, found, supported, oldest)
    return msgspec.msgpack.decode(data, type=kind)
