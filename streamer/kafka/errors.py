"""Kafka's errors: which ones pass by themselves, and how to word the rest without a secret in them."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from confluent_kafka import KafkaError, KafkaException

from streamer.errors import StreamerError

_RIGHTS = {
    KafkaError.CLUSTER_AUTHORIZATION_FAILED: "a right on the cluster",
    KafkaError.GROUP_AUTHORIZATION_FAILED: "Read on one of Streamer's groups",
    KafkaError.TOPIC_AUTHORIZATION_FAILED: "Read or Write on a topic",
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED: "Write on one of Streamer's transactional ids",
}
_TIMEOUTS = {
    KafkaError.INVALID_SESSION_TIMEOUT: "session.timeout.ms",
    KafkaError.INVALID_TRANSACTION_TIMEOUT: "transaction.timeout.ms",
}
#: Errors that no retry can mend.
_LASTING = {
    *_RIGHTS,
    *_TIMEOUTS,
    KafkaError.INCONSISTENT_GROUP_PROTOCOL,
    KafkaError.MSG_SIZE_TOO_LARGE,
    KafkaError.OFFSET_METADATA_TOO_LARGE,
}
_NO_TOKEN = "oauth_cb failed"
_SECRET_KEY = re.compile(r"password|passphrase|secret|token$|\.pem$|\.config$|user\.info|^proxy$")


class BrokerError(StreamerError):
    """The cluster cannot be reached, or refuses a request."""


class MissingTopic(BrokerError):
    pass


def no_answer(message: str) -> KafkaException:
    """The error for an answer that did not come, or cannot be believed. The caller may ask again."""
    return KafkaException(KafkaError(KafkaError._TIMED_OUT, message))


def no_token(cause: str) -> KafkaException:
    """The error for a client that could not be made, for want of a token. The caller may try again."""
    return KafkaException(KafkaError(KafkaError._AUTHENTICATION, f"{_NO_TOKEN}: {cause}"))


def code_of(error: KafkaException) -> int:
    cause = error.args[0]
    return int(cause.code() if isinstance(cause, KafkaError) else KafkaError._FAIL)


@contextmanager
def suppress_codes(*codes: int) -> Iterator[None]:
    """As `contextlib.suppress`, for Kafka's errors with these codes."""
    try:
        yield
    except KafkaException as error:
        if code_of(error) not in codes:
            raise


def is_lasting(error: KafkaException) -> bool:
    return code_of(error) in _LASTING


def raise_if_lasting(error: KafkaException) -> None:
    """Most errors pass, and the caller tries again. These need a person."""
    if is_lasting(error):
        advice = "`streamer doctor` says what is needed."
        raise BrokerError(f"Kafka refuses: {describe(error)}. {advice}") from None


def describe(error: KafkaException) -> str:
    cause = error.args[0]
    if not isinstance(cause, KafkaError):
        return str(cause)
    if cause.code() in _TIMEOUTS:
        return f"{_TIMEOUTS[cause.code()]} under [kafka] is outside the brokers' limits"
    return f"this Kafka user lacks {_RIGHTS[cause.code()]}" if cause.code() in _RIGHTS else cause.str()


def why_unreachable(properties: Mapping[str, Any], cause: KafkaError) -> str:
    servers = properties.get("bootstrap.servers")
    # librdkafka puts the connection's name before its message, and the connection's state after it.
    framing = r"^\S+/(bootstrap|\d+): (SASL authentication error: )?| \(after \d+ms in state .*"
    words = without_secrets(re.sub(framing, "", cause.str()), properties)
    if words.startswith(_NO_TOKEN):
        return f"cannot log in to Kafka at {servers}: {words}. Check that function."
    if cause.code() != KafkaError._AUTHENTICATION:
        advice = "Check bootstrap.servers and security.protocol, or start `streamer broker`."
        # Only one of the errors that librdkafka gives for such a certificate names the setting.
        if words.endswith("certificate verify failed"):
            advice = "Check ssl.ca.location."
        return f"cannot reach Kafka at {servers}: {words}. {advice}"
    words = words.replace("Authentication failed during authentication due to ", "")
    mechanism = properties.get("sasl.mechanism", properties.get("sasl.mechanisms"))
    settings = "the token's settings" if mechanism == "OAUTHBEARER" else "sasl.username and sasl.password"
    return f"Kafka at {servers} refused the login: {words}. Check {settings}."


def without_secrets(text: str, properties: Mapping[str, Any]) -> str:
    """A library's message, with every secret among the properties hidden, and every part of one."""
    secrets = [str(value) for key, value in properties.items() if _SECRET_KEY.search(key)]
    parts = [part for secret in secrets for part in re.split(r"""[\s=:@"']""", secret) if len(part) > 3]
    for secret in sorted(filter(None, [*secrets, *parts]), key=len, reverse=True):
        text = text.replace(secret, "***")
    return text
