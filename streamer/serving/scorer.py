"""The object that an ad server holds.

A `Follower` thread reads the snapshots topic, builds each new `ServedModel`, and hands it over by one
assignment. A request reads that attribute once and takes no lock.

A fork copies no threads, so a child must start followers of its own. A hook tells it to. Servers that fork
from C may run none, so once a second a request also checks that this process is following.

A mapped file needs no thread: now and then a request looks whether it has a new version.

Invariant: once a scorer has a model it always has one, whatever happens to Kafka.
"""

import asyncio
import atexit
import os
import time
import weakref
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import Self

from streamer.errors import FormatError, StreamerError
from streamer.formats.model_files import read_model_file
from streamer.kafka.clients import Properties
from streamer.logs import get_logger
from streamer.serving import uwsgi_host
from streamer.serving.mapped.reading import Mapping, is_mapped_file, read_newest
from streamer.serving.model import ServedModel, ServedModels
from streamer.serving.scoring import Scoring
from streamer.serving.split import Key, challenger_for
from streamer.serving.subscription import STOP_PATIENCE_S, Feed, Subscription
from streamer.system_threads import SystemThread

#: A scorer with a cached or inherited model waits only this long for a newer one before it starts with that.
_NEWER_PATIENCE_S = 2.0
_CHECK_EVERY_S = 1.0
_FILE_CHECK_EVERY_S = 0.05
_COMPLAIN_S = 30.0
_POLL_S = 0.01

log = get_logger(__name__)


class NoModelError(StreamerError, TimeoutError):
    """No model came in time."""


class Scorer(Scoring):
    """Scores with the newest model. Scoring never waits for Kafka, and any number of threads may do it."""

    def __init__(self, model: ServedModel | None = None) -> None:
        self._models = None if model is None else ServedModels(model, {})
        self._subscription: Subscription | None = None
        self._mapping: Mapping | None = None
        self._complain_s = 0.0
        #: When a request is next to call `_check`, by `monotonic`.
        self._due_s = 0.0

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """A scorer with the fixed model in a file from `save` or `streamer models export`.

        It follows a file that `streamer follow` keeps, with no thread and no copy of its rows.
        """
        file = Path(path).absolute()
        if not is_mapped_file(file):
            _, snapshots = read_model_file(Path(path))
            return cls(ServedModel.of_chain(snapshots).warmed_up())
        scorer = cls()
        scorer._mapping = read_newest(file)
        scorer._swap(scorer._mapping.models)
        scorer.model.warmed_up()
        return scorer

    @classmethod
    def subscribe(
        cls,
        topic: str,
        kafka: Properties,
        timeout: float = 30.0,
        *,
        cache: str | os.PathLike[str] | None = None,
        name: str | None = None,
    ) -> Self:
        """Wait up to `timeout` seconds for the newest model, then follow the topic in the background.

        With `cache`, the last model is kept in that file, and is used if Kafka has none to give at the start.
        With `name`, it follows that model, whether or not it is the live one.
        """
        scorer = cls.follow(topic, kafka, cache=cache, name=name)
        try:
            scorer.wait(timeout)
        except BaseException:
            scorer.close()
            raise
        return scorer

    @classmethod
    async def subscribe_async(
        cls,
        topic: str,
        kafka: Properties,
        timeout: float = 30.0,
        *,
        cache: str | os.PathLike[str] | None = None,
        name: str | None = None,
    ) -> Self:
        """`subscribe`, without holding up the event loop."""
        return await asyncio.to_thread(cls.subscribe, topic, kafka, timeout, cache=cache, name=name)

    @classmethod
    def follow(
        cls,
        topic: str,
        kafka: Properties,
        *,
        cache: str | os.PathLike[str] | None = None,
        name: str | None = None,
    ) -> Self:
        """Like `subscribe`, but it returns at once. Until `ready`, scoring raises NoModelError."""
        scorer = cls()
        path = Path(cache).absolute() if cache else None
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
        scorer._subscription = Subscription(Feed(topic, dict(kafka), path, name), scorer._swap)
        uwsgi_host.warn_if_threads_are_off()
        if uwsgi_host.will_fork():
            uwsgi_host.after_fork(scorer._catch_up)
        else:
            scorer._subscription.start(connect=True)
        _following.add(scorer)
        return scorer

    def wait(self, timeout: float) -> None:
        """Wait up to `timeout` seconds for a model from Kafka. Raises NoModelError if there is none."""
        subscription = self._subscription
        if subscription is None:
            return
        try:
            subscription.start(connect=True)
            self._await_settled(subscription, min(timeout, _NEWER_PATIENCE_S) if self._models else timeout)
        finally:
            if uwsgi_host.will_fork():
                subscription.stop()
                SystemThread.join_all(STOP_PATIENCE_S)
        if self._models is None:
            raise NoModelError(
                f"no model from {subscription.feed.topic!r} in {timeout:g} s: {subscription.trouble}"
            )

    def close(self) -> None:
        """Stop following. The last model still scores."""
        _following.discard(self)
        self._mapping = None
        if subscription := self._subscription:
            self._subscription = None
            subscription.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self.close)

    @property
    def ready(self) -> bool:
        if monotonic() >= self._due_s:
            self._check()
        return self._models is not None

    @property
    def model(self) -> ServedModel:
        """The current model. Hold on to it to have several calls answered by one version."""
        return self._current().main

    @property
    def models(self) -> list[ServedModel]:
        """The current model, and then the challengers that share its traffic."""
        main, challengers = self._current()
        return [main, *challengers.values()]

    def model_for(self, key: Key) -> ServedModel:
        """The model that `streamer models split` gives this key, such as a user's id.

        Until a challenger's first snapshot has come, the live model answers for it.
        """
        main, challengers = self._current()
        if not challengers:
            return main
        return challengers.get(challenger_for(key, main.metadata.split) or "", main)

    def _current(self) -> ServedModels:
        if monotonic() >= self._due_s:
            self._check()
        if self._models is None:
            raise NoModelError("no model has come yet")
        return self._models

    def _check(self) -> None:
        self._due_s = monotonic() + _CHECK_EVERY_S
        if mapping := self._mapping:
            self._check_file(mapping)
        subscription = self._subscription
        if subscription is None:
            return
        if not uwsgi_host.will_fork():
            subscription.start()
        elif self._models is None:
            # Here the topic is followed only during a wait, so a loop on `ready` would never end.
            self._catch_up()

    def _check_file(self, last: Mapping) -> None:
        try:
            newest = read_newest(last.path, last)
        except (OSError, FormatError) as error:
            if monotonic() >= self._complain_s:
                self._complain_s = monotonic() + _COMPLAIN_S
                log.warning("cannot follow the file for now, so the model stays", cause=str(error))
            return
        # Meanwhile another thread may have taken a later version, or closed the scorer.
        if self._mapping is last:
            self._mapping = newest
            self._swap(newest.models)
        self._due_s = monotonic() + _FILE_CHECK_EVERY_S

    def _catch_up(self) -> None:
        """uWSGI forks even a worker that replaces another from the model that it had at its own start."""
        with suppress(NoModelError):
            self.wait(_NEWER_PATIENCE_S)

    def _await_settled(self, subscription: Subscription, timeout_s: float) -> None:
        """The time that the first model takes to load does not count: on a busy machine it has no bound."""
        while timeout_s > 0 and not subscription.is_settled:
            began_s = monotonic()
            is_first = self._models is None
            was_loading = subscription.is_loading
            # gevent and eventlet patch this, and so run their other greenlets meanwhile.
            time.sleep(_POLL_S)
            if not (is_first and (was_loading or subscription.is_loading)):
                timeout_s -= monotonic() - began_s

    def _swap(self, models: ServedModels) -> None:
        self._models = models


#: The scorers that follow a topic.
_following = weakref.WeakSet[Scorer]()


@atexit.register
def _close_all() -> None:
    """A Kafka client that asked Python for a token after the interpreter's end would crash the process."""
    for scorer in list(_following):
        scorer.close()


def _follow_in_child() -> None:
    for scorer in list(_following):
        scorer._check()


os.register_at_fork(after_in_child=_follow_in_child)
