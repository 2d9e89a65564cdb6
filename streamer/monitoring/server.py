"""Serves /metrics, /healthz, /readyz and the live page from one background thread."""

from __future__ import annotations

import errno
import ipaddress
import socket
import socketserver
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib.resources import files
from importlib.util import find_spec
from typing import Any, NamedTuple, Self
from urllib.parse import urlsplit

import msgspec

from streamer.config.schema import Monitoring
from streamer.errors import ConfigError
from streamer.logs import get_logger
from streamer.monitoring.health import check
from streamer.monitoring.history import KEPT_POINTS, STEP_MS, HistoryPoint
from streamer.monitoring.overview import overview
from streamer.monitoring.reading import Reading

DEFAULT_PORTS = range(9464, 9564)

_POLL_S = 0.2
_TEXT = "text/plain; charset=utf-8"
_SCRIPT = "text/javascript; charset=utf-8"
_FILES = {
    "/": ("streamer.monitoring", "page/index.html", "text/html; charset=utf-8"),
    "/live.css": ("streamer.monitoring", "page/live.css", "text/css; charset=utf-8"),
    "/live.js": ("streamer.monitoring", "page/live.js", _SCRIPT),
    "/icon.svg": ("streamer.monitoring", "page/icon.svg", "image/svg+xml"),
}
# Chartkick is the smallest maintained Python package that carries Chart.js. It comes with the `charts` extra.
if find_spec("chartkick"):
    _FILES["/chart.js"] = ("chartkick", "django/static/chartkick/Chart.bundle.js", _SCRIPT)
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}

log = get_logger(__name__)


class Reply(NamedTuple):
    body: bytes
    content_type: str = _TEXT
    status: HTTPStatus = HTTPStatus.OK


class Monitor:
    """Serves while it is entered. `address` is the page's URL, or None if `[monitoring] port` is 0."""

    def __init__(self, settings: Monitoring, read: Callable[[], Reading]) -> None:
        self._settings = settings
        self._read = read
        self._history: deque[HistoryPoint] = deque(maxlen=KEPT_POINTS)
        self._server: _Server | None = None
        self.address: str | None = None

    def __enter__(self) -> Self:
        settings = self._settings
        if settings.port != 0:
            self._server = server = _listen(self, settings.host, settings.port)
            self.address = server.url
            threading.Thread(target=server.serve_forever, args=[_POLL_S], name="monitor", daemon=True).start()
            log.info("serving the live page, /metrics, /healthz and /readyz", address=self.address)
        return self

    def __exit__(self, *_: object) -> None:
        if self._server:
            # On Linux this wakes the server's thread, which would otherwise first sit out its poll.
            with suppress(OSError):
                self._server.socket.shutdown(socket.SHUT_RDWR)
            self._server.shutdown()
            self._server.server_close()

    def record(self) -> None:
        reading = self._read()
        if not self._history or abs(reading.now_ms - self._history[-1].time_ms) >= STEP_MS:
            self._history.append(HistoryPoint.of(reading))

    def respond(self, path: str) -> Reply:
        reading = self._read()
        if path in _FILES:
            package, name, content_type = _FILES[path]
            return Reply(files(package).joinpath(name).read_bytes(), content_type)
        if path == "/metrics":
            from streamer.monitoring import exposition  # Starting up does not wait for prometheus_client.

            return Reply(exposition.render(reading), exposition.CONTENT_TYPE)
        if path in ("/healthz", "/readyz"):
            roles = check(reading)
            good = all(health.alive if path == "/healthz" else health.ready for health in roles.values())
            text = "".join(f"{role}: {health.state}\n" for role, health in roles.items())
            return Reply(text.encode(), status=HTTPStatus.OK if good else HTTPStatus.SERVICE_UNAVAILABLE)
        if path == "/live.json":
            return Reply(msgspec.json.encode(overview(reading, list(self._history))), "application/json")
        return Reply(b"Try /, /metrics, /healthz or /readyz.\n", status=HTTPStatus.NOT_FOUND)


def _listen(monitor: Monitor, host: str, port: int | None) -> _Server:
    for candidate in [port] if port else DEFAULT_PORTS:
        try:
            return _Server(monitor, host, candidate)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise ConfigError(
                    f"cannot serve monitoring on {host!r}, port {candidate}: {error.strerror}. "
                    "Check host and port under [monitoring]."
                ) from None
    taken = f"port {port} is" if port else f"ports {DEFAULT_PORTS[0]} to {DEFAULT_PORTS[-1]} are"
    raise ConfigError(
        f"cannot serve monitoring on {host!r}: {taken} in use. Under [monitoring], set another port, "
        "leave it out to take the first free one, or set port = 0 to serve nothing."
    )


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 64

    def __init__(self, monitor: Monitor, host: str, port: int) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)
        self.monitor = monitor
        self._host = host
        self._bound = ipaddress.ip_address(str(self.server_address[0]))
        shown = "localhost" if self._bound.is_unspecified else f"[{host}]" if ":" in host else host
        self.url = f"http://{shown}:{port}"

    def service_actions(self) -> None:
        self.monitor.record()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):
            log.exception("could not answer a monitoring request")

    def answers_to(self, host_header: str) -> bool:
        """A web site can point its own name at 127.0.0.1, and so read what is meant for this machine."""
        if not self._bound.is_loopback:
            return True
        try:
            name = urlsplit(f"//{host_header}").hostname or "localhost"
            return name in ("localhost", self._host.lower()) or ipaddress.ip_address(name).is_loopback
        except ValueError:
            return False


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10

    def do_GET(self) -> None:
        if self.server.answers_to(self.headers.get("Host", "")):
            response = self.server.monitor.respond(self.path.partition("?")[0])
        else:
            advice = b"On loopback this answers only to localhost. See host under [monitoring].\n"
            response = Reply(advice, status=HTTPStatus.MISDIRECTED_REQUEST)
        self.send_response(response.status)
        headers = {"Content-Type": response.content_type, "Content-Length": str(len(response.body))}
        for name, value in (_HEADERS | headers).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(response.body)

    do_HEAD = do_GET

    def version_string(self) -> str:
        return "Streamer"

    def log_message(self, format: str, *args: Any) -> None:
        """Probes and scrapes would drown the service's own log."""
