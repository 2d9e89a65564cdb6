"""The sockets that workers take connections from."""

import socket
import sys

from streamer.errors import StreamerError

BACKLOG = 2048


def listen(host: str, port: int, workers: int) -> list[socket.socket]:
    """One for each worker. From a shared one, the first to wake would take a whole pool's connections."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        # This fails if the port is taken, whereas the sockets below would share it with another server.
        sole = socket.create_server((host, port), family=family, backlog=BACKLOG)
        # Only Linux spreads connections over the sockets of one port.
        if workers == 1 or sys.platform != "linux":
            return [sole] * workers
        with sole:
            address = sole.getsockname()
        return [
            socket.create_server(address, family=family, backlog=BACKLOG, reuse_port=True)
            for _ in range(workers)
        ]
    except OSError as error:
        raise StreamerError(f"cannot listen on {host}:{port}: {error.strerror}") from None
