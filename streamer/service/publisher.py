"""Publishes a leading learner's snapshots: to the scorers' topic if its model is live, and else to its own.

A delta is sent whenever the topic's last snapshot is the one that this publisher sent last. That is checked
against the topic each time the writer is taken, so a failed transaction or a new lease costs no full model.
A snapshot goes out one small transaction at a time, and the learner goes on learning in between.
"""

from collections import deque
from contextlib import suppress
from dataclasses import dataclass

from confluent_kafka import KafkaException

from streamer.errors import StreamerError
from streamer.formats.chunks import EncodedSnapshot, SnapshotMetadata
from streamer.formats.control import Live, Pin
from streamer.formats.topic_ids import same_topic
from streamer.kafka.control import Control, control_message
from streamer.kafka.errors import describe
from streamer.kafka.ports import Commit, Extent, Lease, Log, Outgoing, Pipeline
from streamer.kafka.snapshots import Published, SnapshotWriter, last_published, newest_in, open_snapshots
from streamer.kafka.transactions import in_transactions
from streamer.logs import get_logger
from streamer.training.exporter import NotFiniteError
from streamer.training.trainer import Trainer

log = get_logger(__name__)


@dataclass
class _Chain:
    """The last full model that this publisher delivered, and the deltas on it."""

    full: SnapshotMetadata
    full_bytes: int
    last_digest: bytes
    delta_bytes: int = 0


@dataclass
class _Upload:
    """A snapshot that is not yet known to be in the topic."""

    encoded: EncodedSnapshot
    #: The topic's last snapshot when this one was made.
    follows: Published | None
    transactions: deque[list[Outgoing]]


class Publisher:
    """Lives as long as its learner."""

    def __init__(self, trainer: Trainer, pipeline: Pipeline, control: Control) -> None:
        self._trainer = trainer
        self._config = trainer.config
        self._pipeline = pipeline
        self._control = control
        self._writer: SnapshotWriter | None = None
        self._chain: _Chain | None = None
        self._upload: _Upload | None = None
        #: Why the last snapshot could not be made, if it could not.
        self.failure = ""
        #: The revision of the looks in the last snapshot.
        self._revision = trainer.revision
        #: This model's name while the writer is that of its own topic.
        self._challenger: str | None = None
        #: The newest version in the other of the model's two topics. No version of a model is used twice.
        self._version_elsewhere = 0
        self.size_bytes: int | None = None

    @property
    def last(self) -> SnapshotMetadata | None:
        """The topic's last snapshot, while this publisher holds the writer."""
        return self._writer.last.metadata if self._writer and self._writer.last else None

    @property
    def last_own(self) -> SnapshotMetadata | None:
        return self.last if self.last and self.last.model == self._config.model else None

    @property
    def is_sending(self) -> bool:
        return self._writer is not None and self._upload is not None

    def step_down(self) -> None:
        """Drop the writer. Whether an upload got through is found out when it is taken again."""
        self._writer = None

    def prepare(self, now_ms: int) -> None:
        """Make a snapshot for `send_some`, if this model has changed."""
        if not self._trainer.has_model:
            return
        self._choose_topic()
        try:
            with open_snapshots(self._pipeline, self._challenger) as snapshots:
                extent = snapshots.extent()
        except StreamerError as error:
            if self._challenger is None:
                raise
            self._fail(error)  # It can still be compared and promoted.
            return
        writer = self._take_writer(extent.topic_id)
        if writer is None or self._upload or not self._has_changed(self.last):
            return
        try:
            encoded = self._encode(extent, now_ms)
        except NotFiniteError as error:
            self._fail(error)
            return
        self.failure = ""
        self._revision = self._trainer.revision
        self._begin_upload(writer, encoded)

    def send_some(self, lease: Lease) -> None:
        """Send the next transaction of the snapshot under way."""
        writer = self._writer
        upload = self._upload
        assert writer is not None
        assert upload is not None
        metadata = upload.encoded.metadata
        messages = upload.transactions.popleft()
        # A pipeline's first model makes itself the live one.
        live = writer.live or Live(model=self._config.model, changed_ms=metadata.created_ms)
        claim = [] if writer.live else [control_message(self._config, live)]
        position = Commit(self._config.topic("examples"), 0, metadata.examples_offset)
        self._writer = None  # It stays dropped if the transaction fails.
        writer.commit([*messages, *claim], lease, [position])
        self._writer = writer
        writer.live = live
        if not upload.transactions:
            writer.last = Published(metadata, upload.encoded.digest)
            self._delivered(upload.encoded)
        if claim:
            self._control.sync()

    def _fail(self, error: StreamerError) -> None:
        self._chain = None
        if not self.failure:
            log.error("the model is not published; scorers keep the last one", reason=str(error))
        self.failure = str(error)

    def _choose_topic(self) -> None:
        live = self._control.get(Live)
        challenger = self._config.model if live and live.model != self._config.model else None
        if challenger != self._challenger:
            self._challenger = challenger
            self._writer = None
            self._upload = None
            self._chain = None

    def _take_writer(self, topic_id: str) -> SnapshotWriter | None:
        live = self._control.get(Live)
        pin = self._control.get(Pin, self._challenger) if self._challenger else None
        writer = self._writer
        if writer and ((writer.live, writer.pin) != (live, pin) or not same_topic(writer.topic_id, topic_id)):
            self._writer = None
        if self._writer is None and self._is_mine(live, pin):
            writer = SnapshotWriter(self._pipeline, self._control, self._challenger)
            if self._is_mine(writer.live, writer.pin):
                self._version_elsewhere = self._newest_version_elsewhere()
                self._writer = writer
                self._reconcile(writer)
        return self._writer

    def _is_mine(self, live: Live | None, pin: Pin | None) -> bool:
        if self._challenger:
            return live is not None and live.model != self._challenger and pin is None
        return live is None or (live.model == self._config.model and live.pinned is None)

    def _newest_version_elsewhere(self) -> int:
        pipeline = self._pipeline
        other: Log | None = None
        if self._challenger:
            other = pipeline.open("snapshots")
        else:
            # A user who may not see such a topic has not written one.
            with suppress(StreamerError):
                other = pipeline.open_challenger(self._config.model)
        if other is None:
            return 0
        with other:
            newest = newest_in(other)
        return newest.metadata.newest_version if newest else 0

    def _split(self) -> dict[str, float]:
        live = self._writer.live if self._writer else None
        return live.split if live and not self._challenger else {}

    def _reconcile(self, writer: SnapshotWriter) -> None:
        """Compare what this publisher sent with what the topic holds."""
        last_digest = writer.last.digest if writer.last else None
        upload = self._upload
        if upload and last_digest == upload.encoded.digest:
            self._delivered(upload.encoded)
        elif upload and writer.last == upload.follows:
            self._begin_upload(writer, upload.encoded)
        elif upload or (self._chain and self._chain.last_digest != last_digest):
            # Someone else has published meanwhile, so scorers hold rows that no delta of ours would fit.
            self._upload = None
            self._chain = None

    def _has_changed(self, last: SnapshotMetadata | None) -> bool:
        journal = self._trainer.journal
        if last is None or not same_topic(last.examples_topic_id, journal.topic_id):
            return True
        if last.examples_offset != journal.next_offset:
            # A learner that is catching up must not replace a model that knows more.
            return last.examples_offset < journal.next_offset
        if self._revision != self._trainer.revision or last.split != self._split():
            return True
        if last.provisional and not self._trainer.provisional:
            return True
        if last.newest_version < self._version_elsewhere:
            return True  # Scorers that follow this model by name take the topic with the higher version.
        was_rolled_back = last.version != last.newest_version
        return was_rolled_back or last.model != self._config.model or last.examples != self._trainer.examples

    def _encode(self, extent: Extent, now_ms: int) -> EncodedSnapshot:
        settings = self._config.snapshots
        chain = self._chain
        # A new scorer reads a full model and the deltas since, so those may not outgrow it.
        if chain and (
            chain.delta_bytes > chain.full_bytes
            or now_ms - chain.full.created_ms >= settings.full_every
            or extent.first_offset > chain.full.full_offset
        ):
            chain = None
        version = max(self.last.newest_version if self.last else 0, self._version_elsewhere) + 1
        provisional = self._trainer.provisional
        metadata = SnapshotMetadata(
            model=self._config.model,
            version=version,
            newest_version=version,
            parent=chain.last_digest if chain else None,
            full_offset=chain.full.full_offset if chain else extent.end_offset,
            created_ms=now_ms,
            examples=self._trainer.examples,
            examples_topic_id=self._trainer.journal.topic_id,
            examples_offset=self._trainer.journal.next_offset,
            provisional=provisional is not None and not provisional.overlay.is_empty,
            split=self._split(),
        )
        snapshot = self._trainer.snapshot(full=chain is None)
        return EncodedSnapshot.wrap(metadata, snapshot.encode(settings.exact))

    def _begin_upload(self, writer: SnapshotWriter, encoded: EncodedSnapshot) -> None:
        self._upload = _Upload(encoded, writer.last, deque(in_transactions(writer.messages(encoded))))

    def _delivered(self, encoded: EncodedSnapshot) -> None:
        metadata = encoded.metadata
        self._upload = None
        self.size_bytes = len(encoded.data)
        if metadata.parent and self._chain:
            self._chain.last_digest = encoded.digest
            self._chain.delta_bytes += self.size_bytes
            return
        self._chain = _Chain(metadata, self.size_bytes, encoded.digest)
        log.info(
            "published a full model",
            version=metadata.version,
            examples=metadata.examples,
            bytes=self.size_bytes,
        )
        try:
            self._trim(metadata)
        except KafkaException as error:
            log.warning("could not trim old snapshots, so the topic grows", cause=describe(error))

    def _trim(self, newest: SnapshotMetadata) -> None:
        """Delete what lies before the full model that was current `snapshots.keep` ago."""
        with open_snapshots(self._pipeline, self._challenger) as snapshots:
            first_offset = snapshots.extent().first_offset
            kept_offset = snapshots.offset_at(newest.created_ms - self._config.snapshots.keep)
            current_then = last_published(snapshots.scan, first_offset, min(kept_offset, newest.full_offset))
            if current_then and current_then.metadata.full_offset > first_offset:
                snapshots.delete_before(current_then.metadata.full_offset)
