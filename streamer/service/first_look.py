"""Runs the first look for a leading learner.

Invariant: no trouble with the user's topics stops the learner. The looks rest a while, and then start again.
"""

from collections.abc import Callable

from confluent_kafka import KafkaException

from streamer.errors import StreamerError
from streamer.formats.control import LOOKS_RUNNING
from streamer.join.feeds import TopicReplaced, UserTopics
from streamer.join.provisional import FellBehind
from streamer.kafka.errors import describe
from streamer.logs import get_logger
from streamer.service.look_reader import LookReader
from streamer.training.trainer import Trainer

#: The topics are read before each snapshot, and between snapshots at least this often, to spread the work.
_READ_MS = 2500
_REST_MS = 10_000
#: A reader that has not caught up for this long cannot keep up with the traffic.
_BEHIND_MS = 60_000
#: A learner with more offsets still to learn is in a backlog, and has no time for looks.
_BACKLOG_OFFSETS = 200

log = get_logger(__name__)


class FirstLook:
    """Lives as long as its learner leads."""

    def __init__(
        self, trainer: Trainer, open_topics: Callable[[], UserTopics], clock: Callable[[], int]
    ) -> None:
        self.provisional = trainer.start_looks()
        #: It has more to read at once.
        self.is_reading = False
        self._trainer = trainer
        self._join = trainer.config.join
        self._open_topics = open_topics
        self._clock = clock
        self._topics: UserTopics | None = None
        self._reader: LookReader | None = None
        self._due_ms = 0
        self._caught_up_ms = 0
        #: Impressions that arrived before this were given up.
        self._given_up_ms = 0
        self._trouble = ""
        self._said = LOOKS_RUNNING

    @property
    def state(self) -> str:
        if self._reader is None:
            return f"resting: {self._trouble}"
        return f"paused: {self.provisional.pause}" if self.provisional.pause else LOOKS_RUNNING

    def turn(self, is_publishing: bool, lag_offsets: int) -> None:
        if not is_publishing and not self.is_reading and self._clock() < self._due_ms:
            return
        settled_ms = self._trainer.settle_looks(self._clock())
        if self._reader is None and self._clock() < self._due_ms:
            return
        try:
            self._read(settled_ms, lag_offsets)
        except FellBehind:
            self._given_up_ms = self._clock() + _REST_MS
            self._rest("the topics hold a backlog")
        except KafkaException as error:
            self._rest(describe(error))
        except (StreamerError, TopicReplaced, ModuleNotFoundError) as error:
            self._rest(f"the impressions and clicks cannot be read: {error}")
        if self.state != self._said:
            self._said = self.state
            log.info("the first look has changed", state=self._said)

    def close(self) -> None:
        if self._topics:
            self._topics.close()
        self._topics = None
        self._reader = None
        self.is_reading = False

    def _read(self, settled_ms: int, lag_offsets: int) -> None:
        now_ms = self._clock()
        if self._reader is None:
            if lag_offsets > _BACKLOG_OFFSETS:
                self._trouble = "the learner works off a backlog"
                self._due_ms = now_ms + _READ_MS
                return
            pending = self.provisional.pending
            pending.clear()
            from_ms = max(now_ms - self._join.window, pending.newest_ms, self._given_up_ms)
            self._topics = self._open_topics()
            self._reader = LookReader(self._trainer, self.provisional, self._topics, from_ms)
            self._caught_up_ms = now_ms
        self.is_reading = self._reader.advance(settled_ms)
        self._due_ms = self._clock() + _READ_MS
        if not self.is_reading:
            self._caught_up_ms = now_ms
        elif now_ms - self._caught_up_ms > _BEHIND_MS:
            raise FellBehind

    def _rest(self, trouble: str) -> None:
        self.close()
        self._trouble = trouble
        self._due_ms = self._clock() + _REST_MS
