"""One client's connection. httptools parses its requests, and each is answered as soon as it is whole.

An ASGI server would give every request a task, a timer and two writes, which costs a third as much as
ranking 100 candidates does.

Invariant: a connection gets one answer in a turn of the event loop, and is not read while any more wait. So
however much it sends, it takes bounded memory and lets the others have their turns.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from typing import NamedTuple, cast

import httptools

from streamer.serving.http.access import MAX_BODY_BYTES, TOO_LARGE, Denied
from streamer.serving.http.app import App, Response

#: A connection is closed if this long passes without an answer on it.
STALLED_S = 10.0
#: With its head, and the framing of its chunks.
_MAX_REQUEST_BYTES = 2 * MAX_BODY_BYTES
_STATUS_LINES = {each.value: f"HTTP/1.1 {each.value} {each.phrase}\r\n".encode() for each in HTTPStatus}


class _Waiting(NamedTuple):
    answer: Callable[[], Response]
    method: str
    is_last: bool


class Connection(asyncio.Protocol):
    """It is among `open_connections` while it is open. The methods named `on_` are the parser's callbacks."""

    def __init__(self, app: App, open_connections: set["Connection"]) -> None:
        self._app = app
        self._open_connections = open_connections
        self._loop = asyncio.get_running_loop()
        self._parser = httptools.HttpRequestParser(self)
        self._waiting = deque[_Waiting]()
        self._can_write = True
        #: After the last request, whatever comes is thrown away.
        self._has_last = False
        self._is_finishing = False
        self._forget_request()

    def finish(self) -> None:
        """Close it, once the request that is under way has its answer."""
        self._is_finishing = True
        if not self._waiting and (self._has_last or not self._request_bytes):
            self._transport.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._open_connections.add(self)
        self._answered_s = self._loop.time()
        self._close_if_stalled()

    def connection_lost(self, error: Exception | None) -> None:
        self._open_connections.discard(self)
        self._timer.cancel()
        self._waiting.clear()
        # The parser refers back to this, so both would hold their buffers until the next collection.
        del self._parser

    def pause_writing(self) -> None:
        self._can_write = False

    def resume_writing(self) -> None:
        self._can_write = True
        self._loop.call_soon(self._answer_next)

    def data_received(self, data: bytes) -> None:
        if self._has_last:
            return
        self._request_bytes += len(data)
        self._parse(data)
        if self._request_bytes > _MAX_REQUEST_BYTES:
            self._deny(Denied(*TOO_LARGE))
        self._answer_next()

    def on_url(self, part: bytes) -> None:
        self._url += part

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.lower()] = value.rstrip()

    def on_headers_complete(self) -> None:
        self._method = self._parser.get_method().decode()
        self._path = (httptools.parse_url(self._url).path or b"/").decode("latin-1")
        try:
            self._app.access.check(self._path, self._headers)
        except Denied as denied:
            self._deny(denied)
        if self._headers.get(b"expect", b"").lower() == b"100-continue" and not self._waiting:
            self._transport.write(_STATUS_LINES[100] + b"\r\n")

    def on_body(self, part: bytes) -> None:
        self._body += part
        if len(self._body) > MAX_BODY_BYTES:
            self._deny(Denied(*TOO_LARGE))

    def on_message_complete(self) -> None:
        parser = self._parser
        if parser.should_upgrade():
            return
        answer = partial(self._app.answer, self._method, self._path, self._headers, self._body)
        goes_on = parser.should_keep_alive() and parser.get_http_version() == "1.1"
        self._add(answer, is_last=self._is_finishing or not goes_on)
        self._forget_request()

    def _forget_request(self) -> None:
        self._request_bytes = 0
        self._method = ""
        self._url = b""
        self._path = ""
        self._headers: dict[bytes, bytes] = {}
        self._body = bytearray()

    def _parse(self, data: bytes) -> None:
        while data and not self._has_last:
            try:
                self._parser.feed_data(data)
                return
            except httptools.HttpParserUpgrade as upgrade:
                data = self._without_upgrade(data[upgrade.args[0] :])
            except httptools.HttpParserError:
                self._deny(Denied(400, "the request is not valid HTTP"))

    def _without_upgrade(self, rest: bytes) -> bytes:
        """The request again, for a new parser. Java's client offers HTTP/2, and the parser stops at that."""
        if self._headers.pop(b"upgrade", None) is None:
            self._deny(Denied(400, "this server is no proxy"))
        # It has had its answer.
        self._headers.pop(b"expect", None)
        lines = [b"%s %s HTTP/1.1" % (self._method.encode(), self._url)]
        lines += map(b": ".join, self._headers.items())
        self._parser = httptools.HttpRequestParser(self)
        self._url = b""
        return b"\r\n".join([*lines, b"", rest])

    def _deny(self, denied: Denied) -> None:
        """The rest of the request is not read, so no other can follow it."""
        self._add(partial(self._app.denial, self._path, denied), is_last=True)

    def _add(self, answer: Callable[[], Response], is_last: bool) -> None:
        if not self._has_last:
            self._waiting.append(_Waiting(answer, self._method, is_last))
            self._has_last = is_last

    def _answer_next(self) -> None:
        if self._transport.is_closing():
            return
        if self._waiting and self._can_write:
            self._send(self._waiting.popleft())
        if not self._waiting:
            self._transport.resume_reading()
            return
        self._transport.pause_reading()
        if self._can_write:
            self._loop.call_soon(self._answer_next)

    def _send(self, waiting: _Waiting) -> None:
        status, body, content_type, headers = waiting.answer()
        parts = [
            _STATUS_LINES[status],
            b"content-type: %s\r\ncontent-length: %d\r\n" % (content_type.encode(), len(body)),
            *(b"%s: %s\r\n" % header for header in headers),
            b"connection: close\r\n\r\n" if waiting.is_last else b"\r\n",
            b"" if waiting.method == "HEAD" else body,
        ]
        self._transport.write(b"".join(parts))
        self._answered_s = self._loop.time()
        if waiting.is_last:
            # Closing while the client still sends would reset the connection, and could destroy the answer.
            self._transport.write_eof()

    def _close_if_stalled(self) -> None:
        left_s = self._answered_s + STALLED_S - self._loop.time()
        if left_s > 0:
            self._timer = self._loop.call_later(left_s, self._close_if_stalled)
        else:
            self._transport.abort()
