"""What clients do on the wire, over real sockets."""

import json
import re
import socket
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamer import Scorer
from streamer.serving.http.access import MAX_BODY_BYTES
from streamer.serving.http.app import App
from tests.serving.servers import client_of

BODY = b'{"events": [{"ad": 1}]}'


def post(*headers, body=BODY):
    return b"\r\n".join([b"POST /score HTTP/1.1", b"Content-Length: %d" % len(body), *headers, b"", body])


@pytest.fixture
def client(model):
    with client_of(App(Scorer(model))) as client:
        yield client


def connect(client):
    return socket.create_connection(("127.0.0.1", client.base_url.port), 60)


def rest_of(connection):
    with connection, connection.makefile("rb") as answers:
        return answers.read()


def exchange(client, *pieces):
    connection = connect(client)
    for piece in pieces:
        connection.sendall(piece)
    with suppress(OSError):
        connection.shutdown(socket.SHUT_WR)
    return rest_of(connection)


def statuses(answers):
    return list(map(int, re.findall(rb"HTTP/1\.1 (\d+)", answers)))


def probabilities(answers):
    return list(map(float, re.findall(rb'"probability":([^,]+)', answers)))


def test_requests_that_do_not_wait_for_answers_get_them_in_order(client, model):
    bodies = [json.dumps({"events": [{"ad": ad}]}).encode() for ad in range(50)]
    answers = exchange(client, b"".join(post(body=body) for body in bodies))
    assert probabilities(answers) == [model.score({"ad": ad}) for ad in range(50)]


@pytest.mark.slow
def test_a_client_that_reads_no_answers_is_not_read_and_holds_nobody_up(client):
    with connect(client) as greedy:
        greedy.settimeout(1)
        with pytest.raises(TimeoutError):
            greedy.sendall(b"GET /model HTTP/1.1\r\n\r\n" * 3_000_000)
        assert client.get("/healthz").is_success


@pytest.mark.parametrize(
    "request_",
    [
        post(b"Connection: Upgrade, HTTP2-Settings", b"Upgrade: h2c", b"HTTP2-Settings: AAEAAEAA"),
        b"POST /score?a=b HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n"
        % (len(BODY), BODY),
        post().replace(b"/score", b"http://localhost/score"),
    ],
    ids=["an offer of HTTP/2", "chunks", "a whole URL"],
)
def test_every_usual_form_of_a_request_means_the_same_whole_or_byte_by_byte(client, model, request_):
    answers = exchange(client, request_ * 2, *(bytes([byte]) for byte in request_))
    assert probabilities(answers) == [model.score({"ad": 1})] * 3


def test_a_client_that_asks_before_it_sends_is_told_to_go_on_or_is_refused(client):
    with connect(client) as connection:
        connection.sendall(post(b"Expect: 100-continue").removesuffix(BODY))
        assert statuses(connection.recv(100)) == [100]
        connection.sendall(BODY)
        assert statuses(connection.recv(100)) == [200]
    large = b" " * (MAX_BODY_BYTES + 1)
    assert statuses(exchange(client, post(b"Expect: 100-continue", body=large).removesuffix(large))) == [413]


@pytest.mark.parametrize(
    ("request_", "status"),
    [
        (post(b"Connection: close"), 200),
        (post().replace(b"1.1", b"1.0"), 200),
        (b"\x16\x03\x01 is how TLS begins", 400),
        (b"CONNECT localhost:80 HTTP/1.1\r\n\r\n", 400),
        (post(b"Transfer-Encoding: chunked"), 400),
        (post(b"Long: " + b"a" * 3 * MAX_BODY_BYTES), 413),
    ],
    ids=["asked to", "HTTP 1.0", "not HTTP", "a tunnel", "two lengths", "a huge head"],
)
def test_the_server_ends_a_connection_after_its_last_answer(client, request_, status):
    connection = connect(client)
    connection.sendall(post() + request_ + post())
    assert statuses(rest_of(connection)) == [200, status]


def test_the_answer_to_head_has_no_body(client):
    assert exchange(client, b"HEAD /healthz HTTP/1.1\r\n\r\n").endswith(b"\r\n\r\n")


def test_a_fault_in_scoring_is_a_500_and_the_connection_goes_on(client, monkeypatch):
    monkeypatch.setattr("streamer.serving.http.app.read_request", lambda *_: 1 / 0)
    assert statuses(exchange(client, post(), b"GET /healthz HTTP/1.1\r\n\r\n")) == [500, 200]


def test_a_stop_closes_idle_connections_and_lets_a_request_finish(client):
    idle, busy = connect(client), connect(client)
    busy.sendall(post(b"Expect: 100-continue").removesuffix(BODY))
    assert statuses(busy.recv(100)) == [100]
    client.stop()
    assert rest_of(idle) == b""
    busy.sendall(BODY)
    assert statuses(rest_of(busy)) == [200]


def test_no_damage_to_a_request_makes_the_server_fail(client, caplog):
    whole = post(b"Connection: Upgrade", b"Upgrade: h2c", b"Expect: 100-continue") + post()

    @settings(max_examples=300)
    @given(st.integers(0, len(whole)), st.integers(0, 20), st.binary(max_size=4))
    def check(at, removed, added):
        answers = exchange(client, whole[:at] + added + whole[at + removed :])
        assert all(status < 500 for status in statuses(answers))

    check()
    assert not [record for record in caplog.records if record.name == "asyncio"]
