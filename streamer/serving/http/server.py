"""Runs the HTTP application, in this process or in several that share the listening socket."""

import asyncio
import gc
import ipaddress
import signal
import socket
from collections.abc import Callable
from functools import partial

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from streamer.errors import StreamerError
from streamer.logs import get_logger
from streamer.serving.http.app import App
from streamer.serving.http.metrics import Counters
from streamer.serving.http.workers import supervise
from streamer.serving.scorer import Scorer

#: A connection is closed if this long passes without an answer on it. Uvicorn closes an idle one after 5 s,
#: but would wait for ever on one that stops within a request, or does not read its answer.
STALLED_S = 10.0
_BACKLOG = 2048

log = get_logger(__name__)


class _ImpatientProtocol(HttpToolsProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._answered_s = self.loop.time()
        self._close_if_stalled()

    def connection_lost(self, error: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(error)

    def on_response_complete(self) -> None:
        self._answered_s = self.loop.time()
        super().on_response_complete()

    def _close_if_stalled(self) -> None:
        left_s = self._answered_s + STALLED_S - self.loop.time()
        if left_s > 0:
            self._timer = self.loop.call_later(left_s, self._close_if_stalled)
        else:
            self.transport.abort()


def serve_http(
    open_scorer: Callable[[], Scorer], host: str, port: int, token: str | None, workers: int = 1
) -> None:
    """Block until SIGTERM or SIGINT. Each worker opens a scorer of its own."""
    if token is not None and not token.strip():
        raise StreamerError("the bearer token is empty. Give it a value, or leave it unset to require none.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        raise StreamerError(f"cannot listen on {host}:{port}: {error.strerror}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    loopback = ipaddress.ip_address(listener.getsockname()[0]).is_loopback
    if not loopback and not token:
        log.warning("anyone who can reach this address can query the model; set STREAMER_SERVE_TOKEN")
    log.info("serving", host=host, port=port, workers=workers)
    counters = Counters(workers)

    def work(number: int) -> None:
        counters.worker = number
        with open_scorer() as scorer:
            # The Host header is checked only without a token. A token already shuts web pages out, and the
            # check would refuse a local proxy that passes on its own host name.
            _run(App(scorer, token and token.strip(), loopback and not token, counters), listener)

    if workers == 1:
        work(0)
    else:
        supervise([partial(work, number) for number in range(workers)])


def _run(app: App, listener: socket.socket) -> None:
    settings = uvicorn.Config(
        app,
        http=_ImpatientProtocol,
        ws="none",
        lifespan="off",
        proxy_headers=False,
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=5,
    )
    server = uvicorn.Server(settings)
    # After it has stopped, Uvicorn raises the signal again. The default handler would then kill the process
    # before the caller has closed the scorer.
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, server.handle_exit)
    gc.freeze()  # Spares each collection a walk over all that Numba has loaded.
    server.run([listener])
