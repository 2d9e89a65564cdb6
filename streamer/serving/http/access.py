"""Turns away requests that are too large or not allowed, before anything parses them."""

import hmac
import re
import zlib
from collections.abc import Mapping

from streamer.serving.limits import MAX_BODY_BYTES

#: Health checks need no token, since an orchestrator's probes have none.
OPEN_PATHS = ("/healthz", "/readyz")
_LOOPBACK_HOST = re.compile(rb"(localhost|127(\.\d+){3}|\[::1\])(:\d+)?", re.IGNORECASE)
TOO_LARGE = 413, f"the body is over {MAX_BODY_BYTES:,} bytes"
_NOT_GZIP = 400, "the body is not one whole gzip stream"
_GZIP_WBITS = 16 + zlib.MAX_WBITS


class Denied(Exception):
    def __init__(self, status: int, detail: str, headers: tuple[tuple[bytes, bytes], ...] = ()) -> None:
        self.status = status
        self.detail = detail
        self.headers = headers


class AccessCheck:
    def __init__(self, token: str | None, loopback: bool) -> None:
        self._token = token
        self._loopback = loopback

    def check(self, path: str, headers: Mapping[bytes, bytes]) -> None:
        """The host, the token and the stated size."""
        # Against DNS rebinding: a web page could otherwise reach this server through the user's browser,
        # by pointing its own host name at 127.0.0.1.
        if self._loopback and not _LOOPBACK_HOST.fullmatch(headers.get(b"host", b"localhost")):
            raise Denied(421, "the Host header must name this machine, as localhost does")
        if self._token and path not in OPEN_PATHS:
            scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
            if scheme.lower() != b"bearer" or not hmac.compare_digest(token, self._token.encode()):
                challenge = ((b"www-authenticate", b"Bearer"),)
                raise Denied(401, "the Authorization header lacks the bearer token", challenge)
        length = headers.get(b"content-length", b"")
        if length.isdigit() and int(length) > MAX_BODY_BYTES:
            raise Denied(*TOO_LARGE)


def inflated(body: bytearray, headers: Mapping[bytes, bytes]) -> bytes | bytearray:
    """Encodings other than gzip are passed over, since some clients put a character set in that header."""
    if headers.get(b"content-encoding", b"").lower() not in (b"gzip", b"x-gzip"):
        return body
    inflater = zlib.decompressobj(_GZIP_WBITS)
    try:
        plain = inflater.decompress(body, MAX_BODY_BYTES + 1)
    except zlib.error:
        raise Denied(*_NOT_GZIP) from None
    if len(plain) > MAX_BODY_BYTES:
        raise Denied(*TOO_LARGE)
    if not inflater.eof or inflater.unused_data:
        raise Denied(*_NOT_GZIP)
    return plain
