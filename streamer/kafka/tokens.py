"""Logins by a token from a Python callable, which a configuration file can only name.

confluent-kafka's constructors wait for the first token in sleeps of a second. The callable needs the GIL, so
it can run only once the first sleep has begun, and a service makes some twenty clients at its start. That
sleep is a constructor's last step. So `construct` leaves it to another thread, and hands the client over as
soon as it has asked for its token.
"""

import atexit
import pkgutil
import re
import time
import weakref
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from streamer.errors import ConfigError
from streamer.kafka.errors import no_token, without_secrets
from streamer.kafka.librdkafka import is_tested_version
from streamer.logs import get_logger
from streamer.system_threads import Latch, SystemThread

#: The client's own name for the callable, and the spelling that an environment variable gives it.
_KEYS = ("oauth_cb", "oauth.cb")
#: As seconds since 1970 this is the year 5138, so a larger expiry is in milliseconds, as AWS gives it.
_LEAST_MILLISECONDS = 1e11
#: A token that lasts this long will not expire on its way to the client.
_SAFE_LIFETIME_S = 10.0
#: No more than RFC 7628 allows in a token or an extension's value, and in an extension's name.
_VALUE = re.compile(r"[ -~]+")
_EXTENSION_NAME = re.compile(r"(?!auth$)[A-Za-z]+")
_CONSTRUCTOR_SLEEP_S = 1.0

_Client = TypeVar("_Client")
#: The threads of the constructors that are still asleep.
_sleeping = weakref.WeakSet[SystemThread]()

log = get_logger(__name__)


class TokenSource:
    """Calls the user's function with `sasl.oauthbearer.config`, whenever one client needs a fresh token.

    The first token is fetched at once. A client whose first call fails blocks for 10 s, and never says why.
    """

    def __init__(self, fetch: Callable[[str | None], Any], properties: Mapping[str, Any]) -> None:
        self._fetch = fetch
        self._properties = properties
        self.asked = Latch()
        try:
            self._unused = [self._token(properties.get("sasl.oauthbearer.config"))]
        except Exception as error:
            raise no_token(self._explain(error)) from None
        self.is_first_sound = _is_sound(*self._unused[0])

    def __call__(self, argument: str | None) -> tuple[Any, ...]:
        self.asked.set()
        try:
            return self._unused.pop() if self._unused else self._token(argument)
        except Exception as error:
            cause = self._explain(error)
        log.warning("cannot get a token for Kafka; retrying", cause=cause)
        raise RuntimeError(cause)

    def _token(self, argument: str | None) -> tuple[Any, ...]:
        answer = self._fetch(argument)
        # The checks come first, because Python's own errors would quote the token.
        if not (isinstance(answer, tuple) and len(answer) >= 2 and isinstance(answer[1], int | float)):
            raise TypeError(f"it must return a token and its expiry, not a {type(answer).__name__}")
        token, expiry, *principal_and_extensions = answer
        expiry_s = expiry / 1000 if expiry >= _LEAST_MILLISECONDS else float(expiry)
        if expiry_s <= time.time():
            raise ValueError("its token has expired; the expiry must count from 1970")
        return token, expiry_s, *principal_and_extensions

    def _explain(self, error: Exception) -> str:
        return without_secrets(f"{type(error).__name__}: {error}", self._properties)


def with_token_source(properties: Mapping[str, Any]) -> dict[str, Any]:
    """The properties, with any `oauth_cb` made callable. As text it reads "package.module:function".

    Raises KafkaException if it gives no token, which may pass.
    """
    resolved = {key: value for key, value in properties.items() if key not in _KEYS}
    for key in _KEYS:
        if key in properties:
            resolved["oauth_cb"] = TokenSource(_resolve(properties[key]), properties)
    return resolved


def construct(kind: type[_Client], settings: dict[str, Any]) -> _Client:
    """`kind(settings)`, without the sleep for a token."""
    source = settings.get("oauth_cb")
    # A constructor that refuses its token destroys the client later, so nobody else may have it by then.
    if not (isinstance(source, TokenSource) and source.is_first_sound and is_tested_version()):
        return kind(settings)  # type: ignore[call-arg]
    client = kind.__new__(kind)
    errors = []

    def initialise() -> None:
        try:
            kind.__init__(client, settings)  # type: ignore[call-arg]
        except Exception as error:
            errors.append(error)
        finally:
            source.asked.set()

    _sleeping.add(SystemThread(initialise))
    source.asked.wait()
    if errors:
        raise errors.pop()
    return client


@atexit.register
def _await_constructors() -> None:
    """One that is asleep would keep its client, and that client's threads, past the interpreter's end."""
    deadline_s = time.monotonic() + 2 * _CONSTRUCTOR_SLEEP_S
    for thread in list(_sleeping):
        thread.join(deadline_s - time.monotonic())


def _is_sound(
    token: Any, expiry_s: float, principal: Any = "", extensions: Mapping[Any, Any] = {}, *more: Any
) -> bool:
    """Whether the client is sure to accept this answer."""
    if more or not isinstance(extensions, dict):
        return False
    values = [token, *extensions.values()]
    if principal != "":
        values.append(principal)
    return (
        time.time() + _SAFE_LIFETIME_S < expiry_s < _LEAST_MILLISECONDS
        and all(isinstance(value, str) and _VALUE.fullmatch(value) for value in values)
        and all(isinstance(name, str) and _EXTENSION_NAME.fullmatch(name) for name in extensions)
    )


def _resolve(named: Any) -> Any:
    if callable(named):
        return named
    try:
        return pkgutil.resolve_name(str(named))
    except (ImportError, AttributeError, ValueError) as error:
        advice = 'Write it as "module:function", and install the module or put its folder on PYTHONPATH.'
        raise ConfigError(f"[kafka]: oauth_cb cannot be imported: {error}. {advice}") from None
