"""Feeds a learner from the examples topic, and keeps it stored.

Every learner of a model learns every example, and so holds the same model. The one to which the group
assigns the topic's partition is the leader: it also publishes, reports and writes restore points. A standby
therefore takes over with nothing to catch up on.

The loop reaches Kafka only through `Pipeline` and `poll_lease`, and the time only through `clock`.
"""

import threading
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from typing import NamedTuple

import msgspec
from confluent_kafka import KafkaException

from streamer.errors import StreamerError
from streamer.formats.control import Live, Pin, Resume, Status, fits
from streamer.formats.rejects import Reject
from streamer.join.feeds import UserTopics
from streamer.kafka.control import Control
from streamer.kafka.examples import decode_blocks
from streamer.kafka.ports import Lease, Pipeline
from streamer.kafka.restore_points import spans_to_obey
from streamer.logs import get_logger
from streamer.monitoring.alarm_log import AlarmLog
from streamer.monitoring.reports import LearnReport
from streamer.service.first_look import FirstLook
from streamer.service.leader import Leader, status_of
from streamer.service.publisher import Publisher
from streamer.service.recovery import checked_extent, recover
from streamer.service.store import Store
from streamer.training import state
from streamer.training.blocks import learn_blocks
from streamer.training.trainer import Trainer

GROWING = "--drain takes the examples topic as complete, but it is still growing. Stop the joiners first."

FETCH_BLOCKS = 48
_WAIT_S = 0.1
_READING_WAIT_S = 0.01
#: With nothing left to publish, a longer wait delays nothing: a record ends it.
_IDLE_WAIT_S = 0.3
_HOUSEKEEPING_MS = 1000
#: A status is written at least this often, so that its absence shows a dead learner.
_HEARTBEAT_MS = 10_000
_SAVE_MS = 10_000
#: A checkpoint waits at least this many times as long as the last one took.
_SAVE_RATIO = 15
#: A process that was told to stop gives up on a snapshot after this long. Its successor sends a full one.
_LAST_UPLOAD_MS = 10_000
#: After this many examples, a field that none has had is more likely misspelled than rare.
_ENOUGH_TO_MISS_A_FIELD = 100

log = get_logger(__name__)


class _Drain(NamedTuple):
    """Where the examples topic ended when it was declared complete, and when that was."""

    end_offset: int
    since_ms: int


class LearnLoop:
    """After a KafkaException from `turn`, simply turn again: whatever failed has dropped itself.

    With `complete`, the loop is `finished` once that is set and all is learned. With `open_topics`, a leader
    takes first looks at the impressions in the user's topics.
    """

    def __init__(
        self,
        store: Store,
        trainer: Trainer,
        pipeline: Pipeline,
        poll_lease: Callable[[], Lease | None],
        clock: Callable[[], int],
        complete: threading.Event | None = None,
        open_topics: Callable[[], UserTopics] | None = None,
    ) -> None:
        self.trainer = trainer
        self._config = trainer.config
        self._store = store
        self._pipeline = pipeline
        self._poll_lease = poll_lease
        self._clock = clock
        self._complete = complete
        self._logs = ExitStack()
        self._examples = self._logs.enter_context(pipeline.open("examples"))
        self._control = Control(self._logs.enter_context(pipeline.open("control")))
        self._publisher = Publisher(trainer, pipeline, self._control)
        self._leader: Leader | None = None
        self._open_topics = open_topics if trainer.config.join.has_first_look else None
        self._first_look: FirstLook | None = None
        #: Refused examples that no leader is known to have reported, with their blocks' offsets.
        self._rejects: deque[tuple[int, Reject]] = deque(maxlen=100_000)
        #: None until it is known where to read.
        self._read_offset: int | None = None
        self._drain: _Drain | None = None
        self._saved_progress = self._progress()
        self._alarm_log = AlarmLog()
        self._alarm_log.update(trainer.guard.alarms, clock())
        self._reported: Status | None = None
        #: The `Live` entry and this model's `Pin`, as they were at the last attempt to publish.
        self._orders: tuple[Live | None, Pin | None] = None, None
        #: What the log last said that this learner does.
        self._role = ""
        self._said_absent = False
        self._said_unusable: set[str] = set()
        self._last_read_ms = 0
        self._housekeeping_due_ms = 0
        self._publish_due_ms = clock() + self._config.snapshots.every
        self._save_due_ms = clock() + _SAVE_MS
        self.report = LearnReport(moved_ms=clock())
        self.finished = False

    def close(self) -> None:
        self._stop_looking()
        self._logs.close()

    def turn(self) -> None:
        self._control.poll()
        self._obey_operators()
        lease = self._poll_lease()
        offset_before = self._read_offset
        reached_end = self._learn()
        self._follow(lease)
        if self._complete and self._complete.is_set():
            self.finished = self._is_drained()
        if self._leader and not self.finished:
            self._lead(self._leader, reached_end)
        if self._clock() >= self._housekeeping_due_ms:
            self._keep_house()
        # Outside its group a learner cannot lead, so nobody may be publishing what it learns.
        if lease and (self._read_offset != offset_before or not self.report.lag_offsets):
            self.report.moved_ms = self._clock()

    def finish(self) -> None:
        """Publish and store what has been learned, before stopping."""
        if self._read_offset is None:
            return
        self._check_topic()
        try:
            if self._leader:
                self._hand_over(self._leader)
        finally:
            self._save()
        self._alarm_log.update(self.trainer.guard.alarms, self._clock())
        self._alarm_log.flush(self.trainer.guard.alarms)
        self._warn_of_absent_fields(least_examples=1)

    def _obey_operators(self) -> None:
        """Go back if examples that were learned are struck out."""
        journal = self.trainer.journal
        struck = spans_to_obey(
            self._control, self._config.model, journal.topic_id, journal.next_offset, journal.struck
        )
        if self._read_offset is None or not fits(journal.next_offset, journal.struck, struck):
            self._recover()
        else:
            journal.struck = struck
        live = self._control.get(Live)
        self.report.live = live
        if live and live.model != self._config.model:
            self.report.pinned = self._control.get(Pin, self._config.model) is not None
        else:
            self.report.pinned = live is not None and live.pinned is not None

    def _resumes(self) -> list[Resume]:
        live = self._control.get(Live)
        journal = self.trainer.journal
        if live is None:
            return []
        # The count starts again if the control topic is created again.
        journal.resumes = min(journal.resumes, live.resumes)
        return live.resumes_in(journal.topic_id)

    def _recover(self) -> None:
        trainer = recover(self.trainer, self._pipeline, self._examples, self._control)
        if trainer is not self.trainer:
            self._stop_looking()
            self.trainer = trainer
            self._leader = None
            self._publisher = Publisher(trainer, self._pipeline, self._control)
            self._store.save(trainer, afresh=True)
        self._read_offset = trainer.journal.next_offset

    def _learn(self) -> bool:
        """Returns whether the end of the topic was just reached."""
        offset = self._read_offset
        assert offset is not None
        self._read_offset = None  # If reading fails, the examples there may be gone: recover first.
        fetched = self._examples.read(offset, FETCH_BLOCKS, self._wait_s())
        if fetched.records:
            self._control.poll()  # A resume that came during the wait may lie before these blocks.
        self._rejects += learn_blocks(self.trainer, list(decode_blocks(fetched.records)), self._resumes())
        self._read_offset = fetched.next_offset
        if fetched.next_offset > offset:
            self.trainer.journal.read_offset = fetched.next_offset
            self._last_read_ms = self._clock()
            # A resume may lie behind the transaction markers that were just passed.
            learn_blocks(self.trainer, [], self._resumes())
        return fetched.reached_end

    def _wait_s(self) -> float:
        # Only a leader's turn gets on with an upload or a look, so only it has a reason to hurry.
        if self._leader and (self._publisher.is_sending or self._leader.is_sending):
            return 0
        if self._leader and self._first_look and self._first_look.is_reading:
            return _READING_WAIT_S
        quiet_ms = self._clock() - self._last_read_ms
        all_published = quiet_ms > self._config.snapshots.every + _HOUSEKEEPING_MS
        return _IDLE_WAIT_S if all_published and not self._complete else _WAIT_S

    def _follow(self, lease: Lease | None) -> None:
        """Lead or stand by, as the group has decided."""
        if self._leader and self._leader.lease is not lease:
            self._step_down()
        if lease is None:
            return
        leads = bool(lease.partitions)
        if leads and self._leader is None:
            self._leader = Leader(self.trainer, self._pipeline, self._control, lease, self._clock())
        if not leads:
            self._stop_looking()
        role = "learning" if leads else "standing by"
        if role != self._role:
            self._role = role
            # A new leader's status would otherwise wait for the heartbeat, and show it as stopped till then.
            self._reported = None
            log.info(role, model=self._config.model, examples=self.trainer.examples)
            self.report.status = status_of(self.trainer, None, self._clock())
            self.report.active = leads

    def _step_down(self) -> None:
        self._leader = None
        self._publisher.step_down()

    def _lead(self, leader: Leader, reached_end: bool) -> None:
        live = self._control.get(Live)
        orders = live, self._control.get(Pin, self._config.model)
        is_first_model = reached_end and live is None and not self._complete
        # A first model, and an operator's change, do not wait for the interval.
        is_due = is_first_model or orders != self._orders or self._clock() >= self._publish_due_ms
        self._look(is_due)
        if is_due:
            self._check_topic()
            self._publisher.prepare(self._clock())
            self._orders = orders
            self._publish_due_ms = self._clock() + self._config.snapshots.every
            self._housekeeping_due_ms = 0
        self._send_some(leader)

    def _look(self, is_publishing: bool) -> None:
        if self._open_topics is None:
            return
        if self._first_look is None:
            self._first_look = FirstLook(self.trainer, self._open_topics, self._clock)
        self._first_look.turn(is_publishing, self.report.lag_offsets)

    def _stop_looking(self) -> None:
        if self._first_look:
            self._first_look.close()
            self._first_look = None
            self.trainer.stop_looks()

    def _send_some(self, leader: Leader) -> bool:
        """Send one transaction, of a snapshot before a restore point. Returns whether there was one."""
        if self._publisher.is_sending:
            try:
                self._publisher.send_some(leader.lease)
            except KafkaException:
                self._publish_due_ms = 0
                raise
        elif leader.is_sending:
            self._as_leader(leader, leader.send_some)
        else:
            return False
        return True

    def _as_leader(self, leader: Leader, write: Callable[[], None]) -> None:
        self._leader = None  # It stays dropped if the transaction fails, and the next turn makes a new one.
        write()
        self._leader = leader

    def _keep_house(self) -> None:
        self._check_topic()
        self._alarm_log.update(self.trainer.guard.alarms, self._clock())
        self._report()
        if self._leader:
            self._leader.begin_point_if_due(self._clock())
        if self._clock() >= self._save_due_ms:
            self._save()
        self._warn_of_absent_fields(_ENOUGH_TO_MISS_A_FIELD)
        self._housekeeping_due_ms = self._clock() + _HOUSEKEEPING_MS

    def _check_topic(self) -> int:
        """The topic's end. Nothing is stored or published until this shows that it is the same topic."""
        end_offset = checked_extent(self.trainer, self._examples).end_offset
        self.report.lag_offsets = max(end_offset - (self._read_offset or 0), 0)
        return end_offset

    def _report(self) -> None:
        leader = self._leader
        publisher = self._publisher if leader else None
        if self._reported and not self._has_changed(self._reported, publisher):
            return
        first_look = self._first_look.state if self._first_look else ""
        status = status_of(self.trainer, publisher, self._clock(), first_look=first_look)
        if leader:
            self._as_leader(leader, lambda: leader.report(status, self._rejects))
            self._rejects.clear()
        self._reported = status
        self.report.status = status

    def _has_changed(self, reported: Status, publisher: Publisher | None) -> bool:
        if self._clock() - reported.reported_ms >= _HEARTBEAT_MS:
            return True
        if reported.next_offset != self.trainer.journal.next_offset:
            return True
        if reported.alarms != self.trainer.guard.alarms:
            return True
        if publisher is None:
            return False
        own = publisher.last_own
        return reported.gate != publisher.failure or reported.version != (own.version if own else None)

    def _hand_over(self, leader: Leader) -> None:
        """A leader's last acts. After a drain they include a restore point and the fingerprint."""
        deadline_ms = self._clock() + _LAST_UPLOAD_MS
        if self._first_look:
            self.trainer.settle_looks(self._clock())
        # The first round completes a snapshot that is already under way.
        for _ in range(2):
            self._publisher.prepare(self._clock())
            while self._publisher.is_sending and (self.finished or self._clock() < deadline_ms):
                self._send_some(leader)
                self._poll_lease()
        status = status_of(self.trainer, self._publisher, self._clock(), running=False)
        if self.finished:
            for _ in range(2):
                leader.begin_point_if_due(self._clock(), at_once=True)
                while self._send_some(leader):
                    self._poll_lease()
            status.fingerprint = state.fingerprint(self.trainer)
        self._as_leader(leader, lambda: leader.report(status, self._rejects))

    def _progress(self) -> bytes:
        """It changes whenever there is something new to store."""
        return msgspec.msgpack.encode(self.trainer.journal)

    def _save(self) -> None:
        progress = self._progress()
        if progress != self._saved_progress and self.trainer.examples:
            began_ms = self._clock()
            self._store.save(self.trainer)
            self._saved_progress = progress
            self._save_due_ms = self._clock() + max(_SAVE_MS, _SAVE_RATIO * (self._clock() - began_ms))

    def _warn_of_absent_fields(self, least_examples: int) -> None:
        for name, why in self.trainer.journal.fields.unusable.items():
            if name not in self._said_unusable:
                self._said_unusable.add(name)
                log.warning("a field under [features] has values that give no feature", field=name, why=why)
        if self._said_absent or self.trainer.examples < least_examples:
            return
        if absent := self.trainer.absent_fields:
            self._said_absent = True
            log.warning(
                "these fields under [features] never appear; check their names",
                fields=absent,
                examples=self.trainer.examples,
            )

    def _is_drained(self) -> bool:
        if self._drain is None:
            self._drain = _Drain(self._check_topic(), self._clock())
        if (self._read_offset or 0) < self._drain.end_offset:
            return False
        if self._check_topic() != self._drain.end_offset:
            raise StreamerError(GROWING)
        if self._leader:
            return True
        # A standby may stop once a running leader has reported that it has learned as much.
        reported = self._control.get(Status, self._config.model)
        return (
            reported is not None
            and reported.running
            and reported.reported_ms > self._drain.since_ms
            and reported.next_offset >= self.trainer.journal.next_offset
        )
