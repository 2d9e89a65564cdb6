"""What an operator can do to a pipeline's models. None of it needs a running learner.

Each change is written through a `SnapshotWriter`, which fences out the learner that publishes to its topic.
So no snapshot can follow a change from a learner that has not heard of it.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, TypedDict

from confluent_kafka import KafkaException
from msgspec.structs import replace

from streamer.admin.versions import find_model, logs_of
from streamer.clock import now_ms
from streamer.config import Config
from streamer.errors import StreamerError
from streamer.formats.chunks import EncodedSnapshot, SnapshotMetadata
from streamer.formats.control import Live, Pin, Points, Resume, Span, Status, Struck, fits
from streamer.formats.model_files import write_model_file
from streamer.kafka.cluster import Cluster
from streamer.kafka.control import Control, control_message, tombstone
from streamer.kafka.errors import raise_if_lasting
from streamer.kafka.pipeline import KafkaPipeline
from streamer.kafka.ports import Extent, Outgoing, Pipeline
from streamer.kafka.restore_points import struck_spans, usable_points
from streamer.kafka.snapshots import SnapshotWriter, newest_in, whole_snapshots
from streamer.kafka.transactions import in_transactions

#: The learner may take the writer back in the middle of a change, and a broker may be failing over.
_ATTEMPTS = 8
_POLL_S = 0.3
#: A learner that replays the examples topic obeys this many of the latest resumes, each at its offset.
_KEPT_RESUMES = 100


class Version(TypedDict):
    version: int
    model: str
    kind: Literal["full", "delta", "rollback"]
    created_ms: int
    examples: int
    bytes: int


class RestorePoint(TypedDict):
    point: int
    model: str
    created_ms: int
    examples: int


class ModelList(TypedDict):
    live: str | None
    pinned: int | None
    #: Those that can be rolled back to, oldest first.
    versions: list[Version]
    restore_points: list[RestorePoint]
    #: The shares of the traffic that other models get.
    split: dict[str, float]
    #: What models have published while they were not live, and the versions that they are rolled back to.
    challenger_versions: list[Version]
    challengers_pinned: dict[str, int]


class Restored(TypedDict):
    #: The models that leave out the struck examples, and those that have learned some and cannot go back.
    struck: list[str]
    unable: list[str]


@contextmanager
def open_models(config: Config) -> Iterator["ModelAdmin"]:
    cluster = Cluster.connect(config.kafka)
    if not cluster.exists(config.topic("control")):
        raise StreamerError(f"no learner of the pipeline {config.name!r} has run on this cluster yet")
    pipeline = KafkaPipeline(config, cluster)
    with pipeline.open("control") as log:
        yield ModelAdmin(config, pipeline, Control(log), now_ms)


class ModelAdmin:
    def __init__(
        self, config: Config, pipeline: Pipeline, control: Control, clock: Callable[[], int]
    ) -> None:
        self._config = config
        self._pipeline = pipeline
        self._control = control
        self._clock = clock
        control.sync(behind_open_transactions=False)

    def listing(self) -> ModelList:
        with self._pipeline.open("examples") as examples:
            topic_id = examples.extent().topic_id
        versions, *of_challengers = (
            list(
                map(_version_of, whole_snapshots(log, log.extent().first_offset, log.committed_end_offset()))
            )
            for log in logs_of(self._pipeline, list(self._control.of_each_model(Status)))
        )
        points = [
            RestorePoint(
                point=point.next_offset, model=model, created_ms=point.created_ms, examples=point.examples
            )
            for model in self._control.of_each_model(Status)
            if (usable := usable_points(self._control, model, topic_id))
            for point in usable.points
        ]
        live = self._control.get(Live)
        return ModelList(
            live=live.model if live else None,
            pinned=live.pinned if live else None,
            versions=versions,
            restore_points=points,
            split=live.split if live else {},
            challenger_versions=[version for each in of_challengers for version in each],
            challengers_pinned={
                model: pin.version for model, pin in self._control.of_each_model(Pin).items()
            },
        )

    @property
    def live_model(self) -> str | None:
        live = self._control.get(Live)
        return live.model if live else None

    def roll_back(self, version: int, name: str | None = None) -> None:
        """Publish an earlier version again, and keep scorers on it until `resume`.

        With the name of a model that is not live, only that model's scorers and its share go back.
        """
        challenger = None if name == self.live_model else name
        model = find_model(self._pipeline, challenger, version)
        metadata, data = model.as_full_model()
        if challenger:
            # Scorers that follow a model by name take the topic with the higher version. If the model was
            # live once, that may still be the live model's topic.
            with self._pipeline.open("snapshots") as log:
                if newest := newest_in(log):
                    above = max(newest.metadata.newest_version + 1, metadata.newest_version)
                    metadata = replace(metadata, newest_version=above)

        def messages(writer: SnapshotWriter, live: Live) -> list[Outgoing]:
            if challenger:
                pin = control_message(self._config, Pin(version=version), challenger)
            else:
                pin = self._live_message(replace(live, pinned=version))
            # A large model takes several transactions. The pin goes first, and keeps the learner out of them.
            return [pin, *_published_again(writer, metadata, data, {} if challenger else live.split)]

        self._change(messages, challenger)

    def resume(self) -> None:
        """End all rollbacks, and have every model's guard accept what it holds at the end of the examples."""
        with self._pipeline.open("examples") as examples:
            topic_id = examples.extent().topic_id
            end_offset = examples.committed_end_offset()

        def messages(_: SnapshotWriter, live: Live) -> list[Outgoing]:
            resume = Resume(live.resumes + 1, topic_id, end_offset)
            resumed = [*live.resumed, resume][-_KEPT_RESUMES:]
            unpinned = replace(live, pinned=None, resumes=resume.number, resumed=resumed)
            pins = self._control.of_each_model(Pin)
            return [self._live_message(unpinned), *(tombstone(self._config, Pin, model) for model in pins)]

        self._change(messages)

    def promote(self, model: str, wait_s: float = 15) -> int | None:
        """Make a model the live one. Returns its first version, or None if its learner has yet to publish."""
        status = self._status_of(model)

        def messages(_: SnapshotWriter, live: Live) -> list[Outgoing]:
            split = {name: share for name, share in live.split.items() if name != model}
            promoted = replace(live, model=model, pinned=None, split=split)
            return [self._live_message(promoted), tombstone(self._config, Pin, model)]

        self._change(messages)
        published = self._await_snapshot(
            lambda last: last.model == model and _kind_of(last) != "rollback", wait_s if status.running else 0
        )
        return published.version if published else None

    def split(self, shares: Mapping[str, float], wait_s: float = 15) -> None:
        """Give models these shares of the traffic, in place of earlier ones. The live one has the rest."""
        split = {name: share for name, share in sorted(shares.items()) if share}
        if not all(0 < share <= 1 for share in split.values()) or round(sum(split.values()), 9) > 1:
            raise StreamerError("each share must be from 0% to 100%, and so must their sum")
        if self.live_model in split:
            raise StreamerError(f"{self.live_model!r} is the live model, which gets what the others do not")
        for name in split:
            reported = self._status_of(name).version or 0
            if find_model(self._pipeline, name).metadata.newest_version < reported:
                raise StreamerError(f"{name!r} has published nothing since it was live. Start its learner.")
        self._change(lambda _, live: [self._live_message(replace(live, split=split))])
        # Scorers hear of it from the next snapshot. If no learner sends one, the last is sent again.
        live = self._control.get(Live)
        status = self._control.get(Status, live.model) if live and live.pinned is None else None
        patience_s = wait_s if status and status.is_running(self._clock()) and not status.gate else 0
        if not self._await_snapshot(lambda last: last.split == split, patience_s):
            self._change(
                lambda writer, live: _published_again(
                    writer, *find_model(self._pipeline).as_full_model(), live.split
                )
            )

    def remove(self, model: str) -> None:
        """Free all that Kafka holds of a retired model."""
        status = self._control.get(Status, model)
        if status is None and self._control.get(Points, model) is None:
            raise self._unknown(model)
        if status and status.is_running(self._clock()):
            raise StreamerError(f"a learner of model {model!r} is running. Stop it first.")

        def messages(_: SnapshotWriter, live: Live) -> Iterator[Outgoing]:
            if model == live.model:
                raise StreamerError(f"{model!r} is the live model. Promote another first.")
            if model in live.split:
                raise StreamerError(
                    f"{model!r} has a share of the traffic. Run `streamer models split` first."
                )
            self._pipeline.delete_challenger(model)
            # Its points go first, so that none is listed without its copy. Its status goes last, so that the
            # command can be run again if it is cut short. What it struck out still binds the other models.
            yield tombstone(self._config, Points, model)
            yield from (
                Outgoing(self._config.topic("checkpoints"), b"", key) for key in self._copy_keys(model)
            )
            yield tombstone(self._config, Pin, model)
            yield tombstone(self._config, Status, model)

        self._change(messages)

    def _copy_keys(self, model: str) -> list[str]:
        """The keys of a model's messages in the checkpoints topic, those of half-written copies too."""
        with self._pipeline.open("checkpoints") as log:
            records = log.scan(log.extent().first_offset, log.committed_end_offset())
            has_value = {record.key.decode(errors="replace"): bool(record.value) for record in records}
        return [key for key, is_held in has_value.items() if is_held and key.startswith(f"{model}/")]

    def _status_of(self, model: str) -> Status:
        status = self._control.get(Status, model)
        if status is None or not status.overall["examples"]:
            raise self._unknown(model)
        return status

    def _unknown(self, model: str) -> StreamerError:
        known = ", ".join(self._control.of_each_model(Status)) or "none"
        return StreamerError(f"no model {model!r} has learned anything yet. The models are: {known}.")

    def _await_snapshot(
        self, is_wanted: Callable[[SnapshotMetadata], bool], wait_s: float
    ) -> SnapshotMetadata | None:
        deadline_s = time.monotonic() + wait_s
        with self._pipeline.open("snapshots") as log:
            while True:
                if (last := newest_in(log)) and is_wanted(last.metadata):
                    return last.metadata
                if time.monotonic() >= deadline_s:
                    return None
                time.sleep(_POLL_S)

    def restore(self, point: int) -> Restored:
        """Strike out every example since one of the model's restore points, for every model."""
        model = self._config.model
        restored = Restored(struck=[], unable=[])

        def messages(writer: SnapshotWriter, live: Live) -> list[Outgoing]:
            with self._pipeline.open("examples") as examples:
                extent = examples.extent()
            usable = usable_points(self._control, model, extent.topic_id)
            if not usable or point not in [each.next_offset for each in usable.points]:
                raise StreamerError(
                    f"model {model!r} has no restore point {point}. See `streamer models list`."
                )
            span = (point, extent.end_offset)
            known = sorted(
                {model, *self._control.of_each_model(Status), *self._control.of_each_model(Points)}
            )
            restored["struck"] = [
                each for each in known if each == model or self._can_leave_out(each, span, extent)
            ]
            restored["unable"] = [each for each in known if each not in restored["struck"]]
            entries = {
                each: Struck(
                    topic_id=extent.topic_id,
                    spans=[*struck_spans(self._control, each, extent.topic_id), span],
                )
                for each in restored["struck"]
            }
            return [control_message(self._config, entry, each) for each, entry in entries.items()]

        self._change(messages)
        return restored

    def _can_leave_out(self, model: str, span: Span, extent: Extent) -> bool:
        """Whether a model can go back to before a span, and learn again all that lies between."""
        usable = usable_points(self._control, model, extent.topic_id)
        for point in usable.points if usable else ():
            if fits(point.next_offset, point.struck, [span]) and point.next_offset >= min(
                extent.first_offset, span[0]
            ):
                return True
        is_warm_start = usable is not None and bool(usable.origin)
        return extent.first_offset == 0 and not is_warm_start

    def export(
        self, path: Path, version: int | None = None, name: str | None = None, at_ms: int | None = None
    ) -> SnapshotMetadata:
        """Write a version, by default the one that scorers hold, as a file for `Scorer.load`."""
        metadata, data = find_model(self._pipeline, name, version, at_ms).as_full_model()
        write_model_file(path, self._config.topic("snapshots"), [EncodedSnapshot.wrap(metadata, data)])
        return metadata

    def _change(
        self, messages: Callable[[SnapshotWriter, Live], Iterable[Outgoing]], challenger: str | None = None
    ) -> None:
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                writer = SnapshotWriter(self._pipeline, self._control, challenger)
                live = writer.live or Live(model=self._config.model, changed_ms=0)
                for transaction in in_transactions(messages(writer, live)):
                    writer.commit(transaction)
                return
            except KafkaException as error:
                raise_if_lasting(error)
                if not attempts_left:
                    raise

    def _live_message(self, live: Live) -> Outgoing:
        return control_message(self._config, replace(live, changed_ms=self._clock()))


def _published_again(
    writer: SnapshotWriter, metadata: SnapshotMetadata, data: bytes, split: dict[str, float]
) -> Iterator[Outgoing]:
    newest = max(writer.last.metadata.newest_version if writer.last else 0, metadata.newest_version)
    again = replace(metadata, newest_version=newest, full_offset=writer.end_offset, split=split)
    return writer.messages(EncodedSnapshot.wrap(again, data))


def _kind_of(metadata: SnapshotMetadata) -> Literal["full", "delta", "rollback"]:
    if metadata.parent:
        return "delta"
    return "full" if metadata.version == metadata.newest_version else "rollback"


def _version_of(encoded: EncodedSnapshot) -> Version:
    metadata = encoded.metadata
    return Version(
        version=metadata.version,
        model=metadata.model,
        kind=_kind_of(metadata),
        created_ms=metadata.created_ms,
        examples=metadata.examples,
        bytes=len(encoded.data),
    )
