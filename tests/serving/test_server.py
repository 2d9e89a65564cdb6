"""`streamer serve` as real processes on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress

import httpx
import psutil
import pytest

from streamer.serving.http.connection import STALLED_S
from tests.pipeline import wait_until


@pytest.fixture
def server(model, tmp_path):
    model.save(tmp_path / "ads.model")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    arguments = ["serve", "--model-file", tmp_path / "ads.model", "--port", str(port), "--workers", "2"]
    with subprocess.Popen([sys.executable, "-m", "streamer", *arguments]) as process:
        process.port = port
        process.url = f"http://127.0.0.1:{port}"

        def is_ready():
            with suppress(httpx.TransportError):
                return httpx.get(f"{process.url}/readyz").is_success

        try:
            wait_until(is_ready)
            yield process
        finally:
            process.kill()


@pytest.mark.slow
def test_workers_share_the_port_and_the_counts_outlive_a_death_and_close_stalled_connections(server, model):
    stalled = [socket.create_connection(("127.0.0.1", server.port), 3 * STALLED_S) for _ in range(2)]
    stalled[1].sendall(b"POST /score HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\n{")
    for ad in range(20):
        answer = httpx.post(f"{server.url}/score", content=json.dumps({"events": [{"ad": ad}]})).json()
        assert answer["scores"][0]["probability"] == model.score({"ad": ad})
    assert "streamer_scorer_events_total 20.0" in httpx.get(f"{server.url}/metrics").text
    for connection in stalled:
        with connection, suppress(ConnectionResetError):
            assert connection.recv(1) == b""

    parent = psutil.Process(server.pid)
    victim, _ = parent.children()
    os.kill(victim.pid, signal.SIGKILL)
    wait_until(lambda: len(set(parent.children()) - {victim}) == 2)
    workers = parent.children()
    assert httpx.get(f"{server.url}/healthz").is_success
    server.terminate()
    assert server.wait(30) == 0
    assert not any(worker.is_running() for worker in workers)
