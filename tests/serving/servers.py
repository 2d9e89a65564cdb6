"""The HTTP server in a thread, on loopback."""

import socket
import threading
from contextlib import contextmanager

import httpx

from streamer.serving.http.server import Server
from streamer.threads import in_thread


@contextmanager
def client_of(app):
    """Its `stop` does what SIGTERM would."""
    stopping = threading.Event()
    server = Server(app, until=stopping.is_set)
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    serving = in_thread("server", lambda: server.run([listener]))
    try:
        with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
            client.stop = stopping.set
            yield client
    finally:
        stopping.set()
        serving.result(30)
