"""The followers behind one scorer, and which of their models it serves.

A scorer of the live model follows the snapshots topic. If the newest snapshot there names a split, it also
follows each challenger's topic. A scorer of a named model follows both topics that the model may publish to,
and takes the later version.
"""

import os
from _thread import RLock
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from streamer.config.schema import challenger_topic
from streamer.errors import FormatError
from streamer.formats.model_files import read_model_file
from streamer.kafka.clients import Properties
from streamer.logs import get_logger
from streamer.serving.follower import Follower
from streamer.serving.model import ServedModel, ServedModels
from streamer.system_threads import reentrant_lock

#: How long to wait for a follower to end, which may be stuck in a call to a dead broker.
STOP_PATIENCE_S = 5.0
#: In a child, the parent's followers. They are kept so that the garbage collector never closes their Kafka
#: clients, which would wait for threads that the child lacks, and use sockets that the parent still needs.
_inherited: list[Follower] = []

log = get_logger(__name__)


class Feed(NamedTuple):
    topic: str
    kafka: Properties
    cache: Path | None
    name: str | None


class Subscription:
    """It starts from the cache. It keeps its models through a `stop` or a fork, and can then start again."""

    def __init__(self, feed: Feed, deliver: Callable[[ServedModels], None]) -> None:
        self.feed = feed
        #: Kafka has given a model since the start, and has been asked for every other that is wanted.
        self.is_settled = False
        self._deliver = deliver
        self._locks: dict[int, RLock] = {}
        self._followers: dict[str, Follower] = {}
        #: The process in which the followers run, if they do.
        self._pid: int | None = None
        #: The last model of each topic.
        self._models: dict[str, ServedModel] = {}
        self._is_closed = False

    @property
    def _lock(self) -> RLock:
        """Each process has its own, since a fork may copy one that is held."""
        return self._locks.setdefault(os.getpid(), reentrant_lock())

    def start(self, connect: bool = False) -> None:
        """Follow in this process, unless it does already. Only with `connect` may this wait, or raise."""
        if self._pid == os.getpid():
            return
        with self._lock:
            if self._pid == os.getpid() or self._is_closed:
                return
            _inherited.extend(self._followers.values())
            self._followers = {}
            self.is_settled = False
            self._follow(self.feed.topic, connect)
            if self.feed.name:
                self._follow(challenger_topic(self.feed.topic, self.feed.name))
            self._pid = os.getpid()
            self._update(from_cache=True)

    def stop(self) -> None:
        with self._lock:
            if self._pid != os.getpid():
                return
            self._pid = None
            followers = list(self._followers.values())
        for follower in followers:
            follower.stop()
        for follower in followers:
            follower.join(STOP_PATIENCE_S)

    def close(self) -> None:
        """Stop for good."""
        self._is_closed = True
        self.stop()

    @property
    def trouble(self) -> str:
        if self.feed.name and self._followers[self.feed.topic].has_caught_up:
            return f"no model named {self.feed.name!r} has been published yet"
        return self._followers[self.feed.topic].trouble

    @property
    def is_loading(self) -> bool:
        return any(follower.loading for follower in list(self._followers.values()))

    def _follow(self, topic: str, connect: bool = False) -> None:
        feed = self.feed
        is_main = topic == feed.topic
        cache = feed.cache
        if cache and not is_main:
            cache = cache.with_name(cache.name + topic.removeprefix(feed.topic))
        if cache and topic not in self._models and (cached := _read_cache(cache, topic, feed.name)):
            self._models[topic] = cached
        # A model that has always been the live one has no topic of its own.
        may_be_missing = feed.name is not None and not is_main
        follower = Follower(topic, feed.kafka, cache, self._update, feed.name, may_be_missing)
        if connect:
            follower.connect()
        follower.start()
        self._followers[topic] = follower

    def _update(self, from_cache: bool = False) -> None:
        """Followers call it, from their threads, whenever they have a new model or a first answer."""
        with self._lock:
            if self._pid is None:
                return
            arrived = {topic: model for topic, each in self._followers.items() if (model := each.delivered)}
            self._models |= arrived
            if self.feed.name:
                # The topic that answers first may hold a version from before a promotion.
                if self._models and (from_cache or self._have_all_answered()):
                    newest = max(self._models.values(), key=lambda model: model.metadata.newest_version)
                    self._deliver(ServedModels(newest, {}))
            elif live := self._models.get(self.feed.topic):
                self._deliver(ServedModels(live, self._follow_split(live)))
            has_main = bool(arrived) if self.feed.name else self.feed.topic in arrived
            if has_main and self._have_all_answered():
                self.is_settled = True

    def _have_all_answered(self) -> bool:
        return all(follower.has_answered for follower in self._followers.values())

    def _follow_split(self, live: ServedModel) -> dict[str, ServedModel]:
        names = {challenger_topic(self.feed.topic, name): name for name in live.metadata.split}
        for topic in self._followers.keys() - names.keys() - {self.feed.topic}:
            self._followers.pop(topic).stop()
            self._models.pop(topic, None)
        for topic in names.keys() - self._followers.keys():
            self._follow(topic)
        return {name: self._models[topic] for topic, name in names.items() if topic in self._models}


def _read_cache(path: Path, topic: str, name: str | None) -> ServedModel | None:
    """The cached model, if there is a usable one from this topic."""
    try:
        cached_topic, snapshots = read_model_file(path)
        if cached_topic == topic and name in (None, snapshots[-1].metadata.model):
            return ServedModel.of_chain(snapshots).warmed_up()
        log.warning(
            "the cached model is from another topic, or is another", path=str(path), topic=cached_topic
        )
    except FileNotFoundError:
        pass
    except FormatError as error:
        log.warning("the cached model is unusable", cause=str(error))
    return None
