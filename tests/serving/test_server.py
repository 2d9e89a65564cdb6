"""`streamer serve` as real processes on loopback."""

import http.client
import resource
import socket
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import httpx
import psutil
import pytest

from streamer.broker.node import free_port
from tests.pipeline import wait_until

pytestmark = pytest.mark.slow
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
BODY = b'{"events": [{"ad": 1}]}'


@pytest.fixture
def serve(model, tmp_path):
    model.save(tmp_path / "ads.model")
    with ExitStack() as stack:

        def start(port, *options, **keywords):
            arguments = ["serve", "--model-file", tmp_path / "ads.model", "--port", str(port), *options]
            process = subprocess.Popen([sys.executable, "-m", "streamer", *arguments], **keywords)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start


def wait_until_ready(port):
    def is_ready():
        with suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{port}/readyz").is_success

    wait_until(is_ready)


def connect(port):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    connection.connect()
    return connection


def score(connection):
    connection.request("POST", "/score", BODY)
    answer = connection.getresponse()
    assert (answer.status, b"probability" in answer.read()) == (200, True)
    return answer


@linux_only
def test_workers_share_the_connections_and_the_counts_and_no_request_fails_after_a_death(serve):
    server = serve(port := free_port(), "--workers", "2")
    wait_until_ready(port)
    with ExitStack() as stack:
        for connection in [stack.enter_context(closing(connect(port))) for _ in range(64)]:
            score(connection)
        workers = psutil.Process(server.pid).children()
        assert [len(worker.net_connections()) > 8 for worker in workers] == [True, True]

    workers[0].kill()
    for _ in range(30):
        with closing(connect(port)) as connection:
            score(connection)
    assert "streamer_scorer_events_total 94.0" in httpx.get(f"http://127.0.0.1:{port}/metrics").text

    second = serve(port, "--workers", "2", stderr=subprocess.PIPE)
    assert b"cannot listen" in second.communicate()[1]
    workers = psutil.Process(server.pid).children()
    server.terminate()
    assert server.wait(30) == 0
    assert [worker.is_running() for worker in workers] == [False, False]


def test_a_rolling_restart_under_keep_alive_load_loses_no_request(serve):
    ports = [free_port(), free_port()]
    first = serve(ports[0], "--workers", "2")
    second = serve(ports[1])
    for port in ports:
        wait_until_ready(port)
    answers = Counter()
    done = threading.Event()

    def call(client):
        """As a load balancer does, it tries the other server if one refuses. It never repeats a POST."""
        turn = 0
        while not done.is_set():
            port = ports[turn % 2]
            try:
                connection = connect(port)
            except ConnectionRefusedError:
                turn += 1
                continue
            with closing(connection):
                while not done.is_set() and not score(connection).will_close:
                    answers[client, port] += 1

    def wait_for_load_on(port):
        before = answers.copy()
        wait_until(
            lambda: (
                any(each.done() for each in clients)
                or all(answers[client, port] > before[client, port] for client in range(len(clients)))
            )
        )

    with ThreadPoolExecutor(8) as threads:
        clients = [threads.submit(call, client) for client in range(8)]
        try:
            wait_for_load_on(ports[0])
            first.terminate()
            assert first.wait(30) == 0
            serve(ports[0])
            wait_until_ready(ports[0])
            wait_for_load_on(ports[1])
            second.terminate()
            assert second.wait(30) == 0
            wait_for_load_on(ports[0])
        finally:
            done.set()
    assert [each.exception() for each in clients] == [None] * 8


def test_running_out_of_file_descriptors_is_logged_once_and_passes(serve):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (40, 60))

    server = serve(port := free_port(), stderr=subprocess.PIPE, preexec_fn=limit)
    wait_until_ready(port)
    with ExitStack() as stack:
        connections = [
            stack.enter_context(socket.create_connection(("127.0.0.1", port), 60)) for _ in range(70)
        ]
        with suppress(ConnectionResetError):
            assert connections[-1].recv(1) == b""
    wait_until_ready(port)
    server.terminate()
    (warning,) = [line for line in server.communicate()[1].splitlines() if b"file descriptors" in line]
    assert b'"limit": 60' in warning
