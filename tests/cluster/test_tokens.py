"""A client with `oauth_cb` is handed over while its constructor still sleeps."""

import time

import pytest

from streamer.broker.node import free_port
from streamer.errors import ConfigError
from streamer.kafka import clients, tokens
from streamer.kafka.librdkafka import is_tested_version
from streamer.system_threads import Latch

LATER_S = time.time() + 86_400


def login(*answer):
    return {
        "bootstrap.servers": f"127.0.0.1:{free_port()}",
        "security.protocol": "SASL_PLAINTEXT",
        "sasl.mechanism": "OAUTHBEARER",
        "oauth_cb": lambda _: answer,
    }


@pytest.mark.slow
@pytest.mark.skipif(not is_tested_version(), reason="other versions sleep")
def test_a_client_is_of_use_before_its_constructor_returns_and_the_constructor_accepts_its_token():
    may_return = Latch()
    returned = []

    def held(kind):
        class Held(kind):
            def __init__(self, settings):
                super().__init__(settings)
                may_return.wait(30)
                returned.append(self)

        return Held

    plain = login("a.b-c", LATER_S)
    extended = login("a b", LATER_S, "user", {"logicalCluster": "lkc-1"})
    with pytest.MonkeyPatch.context() as patch:
        for name in ("Consumer", "Producer", "AdminClient"):
            patch.setattr(clients, name, held(getattr(clients, name)))
        consumer = clients.consumer(plain, "group")
        producer = clients.producer(extended)
        admin = clients.admin(plain, clients.ClientErrors(quiet=True))
    assert (consumer.assignment(), returned) == ([], [])
    producer.poll(0)
    clients.close(consumer)
    clients.close(admin)
    may_return.set()
    for thread in list(tokens._sleeping):
        thread.join(30)
    assert len(returned) == 3


def test_a_wrong_property_is_still_raised_to_the_caller():
    with pytest.raises(ConfigError, match=r"no\.such"):
        clients.producer(login("token", LATER_S) | {"no.such": 1})


@pytest.mark.parametrize(
    "answer",
    [
        (b"token", LATER_S),
        ("", LATER_S),
        ("tökén", LATER_S),
        ("token", float("nan")),
        ("token", LATER_S, None),
        ("token", LATER_S, "user", {"auth": "reserved"}),
        ("token", LATER_S, "user", {"name1": "value"}),
        ("token", LATER_S, "user", {"name": 1}),
        ("token", LATER_S, "user", {}, "more"),
    ],
)
def test_a_token_that_the_client_may_refuse_leaves_the_constructor_to_finish(answer):
    assert not tokens.with_token_source(login(*answer))["oauth_cb"].is_first_sound
