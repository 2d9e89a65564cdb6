"""What only a model's leading learner does, besides publishing: report its status, and write restore points.

Every transaction presents the leader's lease, so nothing that a replaced leader sends becomes visible.
"""

from collections.abc import Iterable, Iterator, Sequence

from streamer.formats.control import Status
from streamer.formats.rejects import Reject, encode_reject
from streamer.formats.topic_ids import same_topic
from streamer.kafka.control import Control, control_message
from streamer.kafka.ports import Commit, Lease, Outgoing, Pipeline
from streamer.kafka.restore_points import usable_points
from streamer.kafka.transactions import in_transactions
from streamer.service.publisher import Publisher
from streamer.service.restore_points import point_transactions
from streamer.training.arms import summarise_arms
from streamer.training.trainer import Trainer

#: A new model gets its first restore point this soon, and not only after `checkpoints.every`.
_FIRST_POINT_MS = 60_000


def status_of(
    trainer: Trainer, publisher: Publisher | None, now_ms: int, running: bool = True, first_look: str = ""
) -> Status:
    journal = trainer.journal
    own = publisher.last_own if publisher else None
    return Status(
        reported_ms=now_ms,
        running=running,
        topic_id=journal.topic_id,
        next_offset=journal.next_offset,
        overall=trainer.metrics.summary(),
        recent=trainer.metrics.recent(),
        slices=trainer.slices.summary(),
        passed_over=dict(journal.passed_over),
        lost_offsets=journal.lost_offsets,
        absent_fields=trainer.absent_fields,
        unusable_fields=journal.fields.unusable,
        newest_event_ms=journal.newest_event_ms,
        labelled_clicks=journal.labelled_clicks,
        labelled_impressions=journal.labelled_impressions,
        fill=trainer.model.fill(),
        found_crosses=[cross.name for cross in trainer.model.found_crosses()],
        first_look=first_look,
        arms=summarise_arms(journal.experiment),
        gate=publisher.failure if publisher else "",
        alarms=trainer.guard.alarms,
        version=own.version if own else None,
        published_ms=own.created_ms if own else None,
        snapshot_bytes=publisher.size_bytes if publisher else None,
    )


class Leader:
    """Lives as long as one lease, and is dropped after any KafkaException that it raises."""

    def __init__(
        self, trainer: Trainer, pipeline: Pipeline, control: Control, lease: Lease, now_ms: int
    ) -> None:
        self.lease = lease
        self._trainer = trainer
        self._config = trainer.config
        self._pipeline = pipeline
        self._control = control
        self._began_ms = now_ms
        self._writer = pipeline.writer(self._config.learn_group)
        #: What is left of the restore point under way.
        self._point: Iterator[list[Outgoing]] | None = None
        control.sync()
        reported = control.get(Status, self._config.model)
        #: Rejects from before this offset have been written, by this learner or by one before it.
        self._reported_offset = 0
        if reported and same_topic(reported.topic_id, trainer.journal.topic_id):
            self._reported_offset = reported.next_offset

    @property
    def is_sending(self) -> bool:
        return self._point is not None

    def report(self, status: Status, rejects: Sequence[tuple[int, Reject]]) -> None:
        """`rejects` come with the offsets of their blocks."""
        config = self._config
        messages = [
            Outgoing(config.topic("rejects"), encode_reject(reject))
            for offset, reject in rejects
            if offset >= self._reported_offset
        ]
        for transaction in in_transactions([*messages, control_message(config, status, config.model)]):
            self._commit(transaction)
        self._reported_offset = max(self._reported_offset, status.next_offset)

    def begin_point_if_due(self, now_ms: int, at_once: bool = False) -> None:
        if self._point is None and self._point_is_due(now_ms, at_once):
            self._point = point_transactions(self._trainer, self._pipeline, self._control, now_ms)

    def send_some(self) -> None:
        """Send the next transaction of the restore point under way."""
        assert self._point is not None
        if (transaction := next(self._point, None)) is None:
            self._point = None
        else:
            self._commit(transaction)

    def _point_is_due(self, now_ms: int, at_once: bool) -> bool:
        journal = self._trainer.journal
        every_ms = self._config.checkpoint_every_ms
        usable = usable_points(self._control, self._config.model, journal.topic_id)
        if usable and usable.points:
            last = usable.points[-1]
            return journal.next_offset > last.next_offset and (
                at_once or now_ms - last.created_ms >= every_ms
            )
        # Until its first restore point, a warm start exists on this disk alone.
        at_once = at_once or bool(journal.origin)
        waited = now_ms - self._began_ms >= min(every_ms, _FIRST_POINT_MS)
        return self._trainer.examples > 0 and (at_once or waited)

    def _commit(self, messages: Iterable[Outgoing]) -> None:
        position = Commit(self._config.topic("examples"), 0, self._trainer.journal.next_offset)
        self._writer.commit(messages, self.lease, [position])
