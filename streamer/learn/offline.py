"""Work on a model's state folder while no learner runs: warm starts, and looking inside."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import replace

import msgspec
import numpy as np

from streamer.config import Config
from streamer.errors import StreamerError
from streamer.events.examples import Examples
from streamer.formats.chunks import EncodedSnapshot, SnapshotMetadata
from streamer.formats.quality import Quality
from streamer.learn.exporter import Exporter
from streamer.learn.learner import Learner
from streamer.learn.looks.schedule import with_delays_of
from streamer.learn.state import fingerprint
from streamer.learn.store import Store
from streamer.models.inspect import Inspection, summarise
from streamer.models.parallel import ParallelTrainer
from streamer.threads import one_ahead

#: Rounds of parallel training cannot be longer than a batch.
_BATCH_EXAMPLES = 131_072


class Training(Quality):
    #: Events that were past a limit, and were not learned.
    refused: int


def train(
    config: Config,
    source: Iterable[Examples],
    workers: int = 1,
    shards: int | None = None,
    store: bool = True,
    aliases: Mapping[str, str] = {},
) -> tuple[Learner, Training]:
    """Learn historical examples. With `store`, that makes a new state, from which the service starts warm."""
    with Store(config) if store else nullcontext() as folder:
        if folder and folder.header:
            raise StreamerError(
                f"{folder.folder} already holds a model. Choose another `model`, or move the folder away."
            )
        learner = Learner(config)
        learner.journal.aliases = tuple(aliases.items())
        trainer = ParallelTrainer(learner.model, workers, shards, learner.extractor)
        refused = 0
        for examples in one_ahead(_batches(source)):
            predictions, problems = trainer.learn(examples)
            learner.metrics.add(
                predictions[problems == 0], examples.labels[problems == 0], examples.negatives
            )
            learner.note_fields(examples)
            learner.journal.delays_ms = with_delays_of(examples, learner.journal.delays_ms)
            refused += int(np.count_nonzero(problems))
        if not learner.examples:
            raise StreamerError("there are no examples to learn")
        if folder:
            _save_unattached(folder, learner)
    return learner, Training(**learner.metrics.summary(), refused=refused)


def snapshot_of(learner: Learner, now_ms: int) -> EncodedSnapshot:
    """A full model that was never published, and so has the version 0."""
    config = learner.config
    metadata = SnapshotMetadata(
        model=config.model, version=0, newest_version=0, created_ms=now_ms, examples=learner.examples
    )
    snapshot = Exporter(learner).snapshot(full=True)
    rules = msgspec.structs.replace(snapshot.rules, aliases=learner.journal.aliases)
    return EncodedSnapshot.wrap(metadata, replace(snapshot, rules=rules).encode(config.snapshots.exact))


def load_warm_start(config: Config) -> Learner | None:
    """The stored model, if the service has not run on it since `train` or `detach`."""
    if not Store.exists(config):
        return None
    with Store(config, read_only=True) as store:
        header = store.header
        if header is None or header.journal.topic_id:
            return None
        learner = Learner(config)
        store.load(learner)
    return learner


def detach(config: Config) -> None:
    """Turn a state into a warm start, to go on with it on another examples topic."""
    with Store(config) as store:
        if not store.header:
            raise StreamerError(f"{store.folder} holds no state")
        learner = Learner(config)
        store.load(learner)
        _save_unattached(store, learner)


def inspect(config: Config) -> Inspection:
    """The last checkpoint's sparsity, and which groups carry weight. The learner may be running."""
    learner = Learner(config)
    with Store(config, read_only=True) as store:
        store.load(learner)
    return {"examples": learner.examples, **summarise(learner.model)}


def _save_unattached(store: Store, learner: Learner) -> None:
    journal = learner.journal
    journal.topic_id = ""
    journal.struck = []
    journal.origin = fingerprint(learner)
    journal.next_offset = journal.read_offset = 0
    store.save(learner, afresh=True)


def _batches(source: Iterable[Examples]) -> Iterator[Examples]:
    parts: list[Examples] = []
    for examples in source:
        parts.append(examples)
        if sum(map(len, parts)) >= _BATCH_EXAMPLES:
            yield Examples.concatenate(parts)
            parts = []
    if parts:
        yield Examples.concatenate(parts)
