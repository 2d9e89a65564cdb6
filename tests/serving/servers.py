"""The HTTP server in a thread, on loopback."""

import socket
from contextlib import contextmanager

import httpx
import uvloop

from streamer.serving.http.server import Server
from streamer.threads import in_thread


@contextmanager
def client_of(app):
    """Its `stop` does what SIGTERM would."""
    server = Server(app)
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    serving = in_thread("server", lambda: uvloop.run(server.serve([listener])))
    try:
        with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
            client.stop = lambda: setattr(server, "should_exit", True)
            yield client
    finally:
        server.should_exit = True
        serving.result(30)
