"""Runs the HTTP application, in this process or in several that share the listening socket."""

import asyncio
import gc
import ipaddress
import signal
import socket
from collections.abc import Callable
from functools import partial

import uvloop

from streamer.errors import StreamerError
from streamer.logs import get_logger
from streamer.serving.http.app import App
from streamer.serving.http.connection import Connection
from streamer.serving.http.metrics import Counters
from streamer.serving.http.workers import supervise
from streamer.serving.scorer import Scorer

#: After a signal to stop, requests that are under way get this long.
_FINISHING_S = 5.0
_POLL_S = 0.05
_BACKLOG = 2048

log = get_logger(__name__)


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
            app = App(scorer, token and token.strip(), loopback and not token, counters)
            uvloop.run(_answer_until_signalled(app, listener))

    if workers == 1:
        work(0)
    else:
        supervise([partial(work, number) for number in range(workers)])


async def answer_until(stopping: asyncio.Event, app: App, listener: socket.socket) -> None:
    loop = asyncio.get_running_loop()
    connections = set[Connection]()
    server = await loop.create_server(partial(Connection, app, connections), sock=listener, backlog=_BACKLOG)
    await stopping.wait()
    server.close()
    for connection in list(connections):
        connection.finish()
    deadline_s = loop.time() + _FINISHING_S
    while connections and loop.time() < deadline_s:
        await asyncio.sleep(_POLL_S)


async def _answer_until_signalled(app: App, listener: socket.socket) -> None:
    stopping = asyncio.Event()
    for stop in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(stop, stopping.set)
    gc.freeze()  # Spares each collection a walk over all that Numba has loaded.
    await answer_until(stopping, app, listener)
