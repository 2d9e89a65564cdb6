"""The HTTP server in a thread, on loopback."""

import asyncio
import socket
from contextlib import contextmanager

import httpx
import uvloop

from streamer.serving.http.server import answer_until
from streamer.threads import in_thread


@contextmanager
def client_of(app):
    """Its `stop` does what SIGTERM would."""
    loop = uvloop.new_event_loop()
    stopping = asyncio.Event()
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    serving = in_thread("server", lambda: loop.run_until_complete(answer_until(stopping, app, listener)))
    try:
        with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
            client.stop = lambda: loop.call_soon_threadsafe(stopping.set)
            yield client
    finally:
        loop.call_soon_threadsafe(stopping.set)
        serving.result(30)
        loop.close()
