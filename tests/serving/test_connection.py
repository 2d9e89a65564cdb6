"""What clients do on the wire, over real sockets."""

import errno
import http.client
import json
import re
import socket
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamer import Scorer
from streamer.serving.http import protocol
from streamer.serving.http.app import App
from streamer.serving.http.server import Server
from streamer.serving.limits import MAX_BODY_BYTES
from tests.pipeline import wait_until
from tests.serving.servers import client_of

BODY = b'{"events": [{"ad": 1}]}'
CHUNKS = b"%x\r\n%s\r\n0\r\n\r\n" % (len(BODY), BODY)
#: As Java's client sends it.
OFFER = (b"Connection: Upgrade, HTTP2-Settings", b"Upgrade: h2c", b"HTTP2-Settings: AAEAAEAA")


def head(first, *headers):
    return b"\r\n".join([first + b" HTTP/1.1", b"Host: localhost", *headers, b"", b""])


def post(*headers, body=BODY):
    return head(b"POST /score", b"Content-Length: %d" % len(body), *headers) + body


@pytest.fixture
def client(model):
    with client_of(App(Scorer(model))) as client:
        yield client


def connect(client):
    return socket.create_connection(("127.0.0.1", client.base_url.port), 60)


def rest_of(connection):
    parts = []
    with connection, suppress(ConnectionResetError):
        while part := connection.recv(1 << 16):
            parts.append(part)
    return b"".join(parts)


def exchange(client, *pieces):
    """The answers, without that to one more request which ends the connection."""
    connection = connect(client)
    for piece in (*pieces, head(b"GET /healthz", b"Connection: close")):
        connection.sendall(piece)
    return rest_of(connection).rpartition(b"HTTP/1.1")[0]


def status_of(connection, request):
    connection.sendall(request)
    answer = http.client.HTTPResponse(connection)
    answer.begin()
    answer.read()
    return answer.status


def statuses(answers):
    return list(map(int, re.findall(rb"HTTP/1\.1 (\d+)", answers)))


def probabilities(answers):
    return list(map(float, re.findall(rb'"probability":([^,]+)', answers)))


def test_requests_that_do_not_wait_for_answers_get_them_in_order(client, model):
    bodies = [json.dumps({"events": [{"ad": ad}]}).encode() for ad in range(50)]
    answers = exchange(client, b"".join(post(body=body) for body in bodies))
    assert probabilities(answers) == [model.score({"ad": ad}) for ad in range(50)]


@pytest.mark.parametrize(
    ("start", "repeated"),
    [(b"", head(b"GET /model")), (b"GET /model HTTP/1.1\r\nLong: ", b"a" * 40), (b"GET /", b"a" * 40)],
    ids=["requests", "a header", "a path"],
)
def test_a_client_that_sends_without_end_is_cut_off(client, monkeypatch, start, repeated):
    monkeypatch.setattr(protocol, "STALLED_S", 600)
    with connect(client) as greedy, pytest.raises(ConnectionError):
        greedy.sendall(start + repeated * 1_000_000)
    assert client.get("/healthz").is_success


@pytest.mark.parametrize(
    "request_",
    [
        post(*OFFER),
        head(b"POST /score?a=b", b"Transfer-Encoding: chunked") + CHUNKS,
        head(b"POST /score", b"Transfer-Encoding: chunked", *OFFER) + CHUNKS,
        post().replace(b"/score", b"http://localhost/score"),
    ],
    ids=["an offer of HTTP/2", "chunks", "both", "a whole URL"],
)
def test_every_usual_form_of_a_request_means_the_same_whole_or_byte_by_byte(client, model, request_):
    answers = exchange(client, request_ * 2, *(bytes([byte]) for byte in request_))
    assert probabilities(answers) == [model.score({"ad": 1})] * 3


def test_a_client_that_asks_before_it_sends_is_told_to_go_on_or_is_refused(client):
    with connect(client) as connection:
        connection.sendall(post(b"Expect: 100-continue").removesuffix(BODY))
        assert statuses(connection.recv(100)) == [100]
        assert status_of(connection, BODY) == 200
        connection.sendall(head(b"POST /score", b"Expect: 100-continue", b"Content-Length: 9999999"))
        assert statuses(connection.recv(100)) == [413]


def test_a_client_that_reads_only_once_it_has_sent_all_gets_its_refusal(client):
    with connect(client) as connection:
        assert status_of(connection, post(body=b" " * 20 * MAX_BODY_BYTES)) == 413


@pytest.mark.parametrize(
    ("request_", "status"),
    [
        (post(b"Connection: close"), 200),
        (post().replace(b"1.1", b"1.0"), 200),
        (b"\x16\x03\x01 is how TLS begins", 400),
        (head(b"CONNECT localhost:80", *OFFER), 400),
        (post(b"Transfer-Encoding: chunked"), 400),
    ],
    ids=["asked to", "HTTP 1.0", "not HTTP", "a tunnel", "two lengths"],
)
def test_the_server_ends_a_connection_after_its_last_answer(client, request_, status):
    connection = connect(client)
    assert status_of(connection, post()) == 200
    connection.sendall(request_ + post())
    assert statuses(rest_of(connection)) == [status]


def test_head_is_answered_like_get_with_a_date_and_no_body(client):
    answer = exchange(client, head(b"HEAD /healthz"))
    assert re.fullmatch(rb"HTTP/1.1 200 OK\r\ndate: .* GMT\r\n.*length: 15\r\n\r\n", answer, re.DOTALL)


def test_a_fault_in_scoring_is_a_500_and_the_connection_goes_on(client, monkeypatch):
    monkeypatch.setattr("streamer.serving.http.app.read_request", lambda *_: 1 / 0)
    assert statuses(exchange(client, post(), head(b"GET /healthz"))) == [500, 200]


@pytest.mark.slow
def test_a_stalled_request_is_cut_off_and_an_idle_connection_is_not(client, monkeypatch):
    monkeypatch.setattr(protocol, "STALLED_S", 2)
    with connect(client) as used, connect(client) as unused:
        assert status_of(used, post()) == 200
        stalled = {connect(client): part for part in (post()[:20], post()[:-1])}
        for connection, part in stalled.items():
            connection.sendall(part)
        assert list(map(rest_of, stalled)) == [b"", b""]
        assert [status_of(connection, post()) for connection in (used, unused)] == [200, 200]


def test_an_idle_connection_outlives_those_of_clients_but_not_for_ever(client, monkeypatch):
    assert Server(None, None).config.timeout_keep_alive == protocol.IDLE_S > 90
    monkeypatch.setattr(protocol, "IDLE_S", 0.1)
    assert rest_of(connect(client)) == b""


def test_a_stop_lets_a_request_finish_and_answers_the_next_on_an_idle_connection(client):
    def is_refused():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", client.base_url.port)) == errno.ECONNREFUSED

    with connect(client) as idle, connect(client) as busy:
        assert status_of(idle, post()) == 200
        busy.sendall(post(b"Expect: 100-continue").removesuffix(BODY))
        assert statuses(busy.recv(100)) == [100]
        client.stop()
        wait_until(is_refused)
        assert (status_of(busy, BODY), status_of(idle, post())) == (200, 200)


def test_no_damage_to_a_request_makes_the_server_fail(client, caplog):
    whole = post(*OFFER, b"Expect: 100-continue") + post()

    @settings(max_examples=300)
    @given(st.integers(0, len(whole)), st.integers(0, 20), st.binary(max_size=4))
    def check(at, removed, added):
        connection = connect(client)
        connection.sendall(whole[:at] + added + whole[at + removed :])
        with suppress(OSError):
            connection.shutdown(socket.SHUT_WR)
        assert all(status < 500 for status in statuses(rest_of(connection)))

    check()
    assert [record.getMessage() for record in caplog.records if record.levelname == "ERROR"] == []
