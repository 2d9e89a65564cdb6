"""Runs the HTTP application under Uvicorn, in this process or in several.

With several, this process waits for a model before it forks the workers, and goes on following the topic.
Each worker starts with the model of that moment, and then follows for itself.

Invariant: no worker is ever without a model, even one that replaces another while Kafka is away.
"""

import asyncio
import gc
import ipaddress
import os
import signal
import socket
import time
from collections.abc import Callable
from functools import partial

import uvicorn
import uvloop

from streamer.errors import StreamerError
from streamer.logs import get_logger
from streamer.serving.http import descriptors
from streamer.serving.http.app import App
from streamer.serving.http.asgi import exchange
from streamer.serving.http.listeners import BACKLOG, listen
from streamer.serving.http.metrics import Counters
from streamer.serving.http.protocol import IDLE_S, Protocol
from streamer.serving.http.workers import supervise
from streamer.serving.scorer import Scorer
from streamer.system_threads import Latch

#: At a stop, all workers have closed their listeners by then. A client that was sent away sooner could
#: connect to one that is about to close, and be reset.
_CLOSING_S = 0.5
#: A stop waits this long for each connection's next request, whose answer tells the client to close it.
_DRAINING_S = 5.0
#: Requests that are still under way after that get this long.
_FINISHING_S = 2
_POLL_S = 0.05

log = get_logger(__name__)


class Server(uvicorn.Server):
    """It stops at SIGTERM or SIGINT, or once `until` returns True."""

    def __init__(self, app: App, until: Callable[[], bool]) -> None:
        self._until = until
        config = uvicorn.Config(
            partial(exchange, app),
            interface="asgi3",
            http=Protocol,
            ws="none",
            lifespan="off",
            backlog=BACKLOG,
            timeout_keep_alive=IDLE_S,
            timeout_graceful_shutdown=_FINISHING_S,
            proxy_headers=False,
            server_header=False,
            access_log=False,
            log_config=None,
            # Below that it logs each request that is not HTTP, with which anyone could fill the log.
            log_level="error",
        )
        super().__init__(config)

    def run(self, sockets: list[socket.socket] | None = None) -> None:
        uvloop.run(self.serve(sockets))

    async def on_tick(self, counter: int) -> bool:
        return await super().on_tick(counter) or self._until()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Uvicorn closes each connection that is between two requests, and so loses one that is on its way.

        Its `timeout_lame_duck` does not, but goes on listening, so that clients come straight back.
        """
        for listening in self.servers:
            listening.close()
        connections = self.server_state.connections
        began_s = time.monotonic()
        while not self.force_exit:
            await asyncio.sleep(_POLL_S)
            waited_s = time.monotonic() - began_s
            if not connections or waited_s > _DRAINING_S:
                break
            if waited_s > _CLOSING_S:
                for connection in connections:
                    connection.retire(within=0)
        await super().shutdown(sockets)


def serve_http(scorer: Scorer, host: str, port: int, token: str | None, workers: int = 1) -> None:
    """Block until SIGTERM or SIGINT."""
    if token is not None and not token.strip():
        raise StreamerError("the bearer token is empty. Give it a value, or leave it unset to require none.")
    descriptors.raise_limit()
    listeners = listen(host, port, workers)
    loopback = ipaddress.ip_address(listeners[0].getsockname()[0]).is_loopback
    if not loopback and not token:
        log.warning("anyone who can reach this address can query the model; set STREAMER_SERVE_TOKEN")
    log.info("serving", host=host, port=port, workers=workers)
    counters = Counters(workers)
    # The Host header is checked only without a token. A token already shuts web pages out, and the
    # check would refuse a local proxy that passes on its own host name.
    app = App(scorer, token and token.strip(), loopback and not token, counters)

    stopping = Latch()
    # Uvicorn takes these signals while it runs, and raises them again once it has stopped.
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, lambda *_: stopping.set())
    gc.freeze()  # Spares each collection a walk over all that was imported.
    if workers == 1:
        Server(app, until=lambda: stopping.is_set).run(listeners)
        return
    if not scorer.ready:
        _answer_until(lambda: stopping.is_set or scorer.ready, app, listeners)
    if not stopping.is_set:
        _answer_in_workers(app, counters, listeners, stopping)


def _answer_until(condition: Callable[[], bool], app: App, listeners: list[socket.socket]) -> None:
    """Answer probes in this process, and leave the listeners open for the workers."""
    server = Server(app, until=condition)
    # Each answer ends its connection, since one that was kept open would hold up the workers' start.
    server.config.limit_connection_max_age = 0
    server.run([listener.dup() for listener in listeners])


def _answer_in_workers(app: App, counters: Counters, listeners: list[socket.socket], stopping: Latch) -> None:
    """This process keeps the listeners open, so a dead worker's new connections wait for its successor."""
    parent = os.getpid()

    def close_listeners(keep: socket.socket | None = None) -> None:
        """A socket listens until every process has closed it."""
        for listener in listeners:
            if listener is not keep:
                listener.close()

    def work(number: int) -> None:
        close_listeners(keep=listeners[number])
        counters.worker = number
        Server(app, until=lambda: stopping.is_set or os.getppid() != parent).run([listeners[number]])

    jobs = [partial(work, number) for number in range(len(listeners))]
    supervise(jobs, stopping, before_stop=close_listeners)
