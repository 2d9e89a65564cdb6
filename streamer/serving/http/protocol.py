"""What Uvicorn's HTTP/1.1 lacks to face clients without a proxy.

It would wait for ever for a request, keep a head of any size, and lose the body of a request that offers
HTTP/2, as those of Java's client do.
"""

import asyncio
import sys
from typing import cast

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from streamer.serving.http.descriptors import warn_if_none_is_left

#: From a request's first byte until its answer is written.
STALLED_S = 10.0
#: The client must be the one to close an idle connection, or its next request may cross the close. Clients
#: and load balancers keep theirs for 60 to 600 s.
IDLE_S = 620
#: Of a request, besides its body.
_MAX_FRAMING_BYTES = 256 << 10
#: Requests that a client has sent without waiting for answers.
_MAX_PIPELINED = 1000


class Protocol(HttpToolsProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        warn_if_none_is_left()
        self._framing_bytes = 0
        self._upgrade_offset: int | None = None
        self._deadline_s = self.loop.time() + IDLE_S
        self._abort_if_late()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        self._deadline_s = min(self._deadline_s, self.loop.time() + STALLED_S)
        self._framing_bytes += len(data)
        super().data_received(data)
        while self._upgrade_offset is not None:
            data = self._head_without_upgrade() + data[self._upgrade_offset :]
            self._upgrade_offset = None
            self.parser = httptools.HttpRequestParser(self)
            super().data_received(data)
        if self._framing_bytes > _MAX_FRAMING_BYTES or len(self.pipeline) > _MAX_PIPELINED:
            self.transport.abort()

    def on_body(self, body: bytes) -> None:
        self._framing_bytes -= len(body)
        super().on_body(body)

    def on_response_complete(self) -> None:
        self._framing_bytes = 0
        self._deadline_s = self.loop.time() + (STALLED_S if self.pipeline else IDLE_S)
        super().on_response_complete()

    def _should_upgrade(self) -> bool:
        """The parser stops at any offer of an upgrade. This has Uvicorn call the next method for each."""
        return any(name == b"upgrade" for name, _ in self.headers)

    def handle_websocket_upgrade(self) -> None:
        self._upgrade_offset = cast(httptools.HttpParserUpgrade, sys.exception()).args[0]

    def _head_without_upgrade(self) -> bytes:
        version = self.parser.get_http_version().encode()
        first = b"%s %s HTTP/%s" % (self.parser.get_method(), self.url, version)
        headers = [b": ".join(header) for header in self.headers if header[0] != b"upgrade"]
        return b"\r\n".join([first, *headers, b"", b""])

    def _abort_if_late(self) -> None:
        """It looks as often as the shortest limit needs, so that no request has to set a timer."""
        left_s = self._deadline_s - self.loop.time()
        if left_s > 0:
            self._timer = self.loop.call_later(min(left_s, STALLED_S), self._abort_if_late)
        else:
            self.transport.abort()
