"""Work on a model's state folder while no learner runs: warm starts, and looking inside."""

from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from dataclasses import replace

import msgspec
import numpy as np

from streamer.batching import in_runs
from streamer.config import Config
from streamer.errors import StreamerError
from streamer.events.examples import Examples
from streamer.faults.guard import Guard
from streamer.formats.chunks import EncodedSnapshot, SnapshotMetadata
from streamer.formats.quality import Quality
from streamer.logs import get_logger
from streamer.models.inspect import Inspection, summarise
from streamer.models.parallel import ShardedUpdates
from streamer.service.store import Store
from streamer.threads import one_ahead
from streamer.training.journal import Journal
from streamer.training.state import fingerprint
from streamer.training.trainer import Trainer

#: Rounds of parallel training cannot be longer than a batch.
_BATCH_EXAMPLES = 131_072

log = get_logger(__name__)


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
    has_times: bool = True,
) -> tuple[Trainer, Training]:
    """Learn historical examples. With `store`, that makes a new state, from which the service starts warm."""
    with Store(config) if store else nullcontext() as folder:
        if folder and folder.header:
            raise StreamerError(
                f"{folder.folder} already holds a model. Choose another `model`, or move the folder away."
            )
        trainer = Trainer(config)
        trainer.update = ShardedUpdates(trainer.model, workers, shards).learn
        trainer.is_guarded = has_times
        refused = 0
        batches = map(Examples.concatenate, in_runs(source, len, _BATCH_EXAMPLES))
        extracted = ((batch, *trainer.extractor.extract_examples(batch)) for batch in batches)
        for examples, features, problems in one_ahead(extracted):
            trainer.learn_extracted(examples, features, problems)
            refused += int(np.count_nonzero(problems))
        for alarm in (*trainer.guard.holds.ended, *trainer.guard.lasting):
            log.warning("the guard found a fault in the log", fault=alarm.verdict)
        _forget_traffic(trainer)
        trainer.journal.aliases = tuple(aliases.items())
        if not trainer.examples:
            raise StreamerError("there are no examples to learn")
        if folder:
            _save_unattached(folder, trainer)
    return trainer, Training(**trainer.metrics.summary(), refused=refused)


def snapshot_of(trainer: Trainer, now_ms: int) -> EncodedSnapshot:
    """A full model that was never published, and so has the version 0."""
    config = trainer.config
    metadata = SnapshotMetadata(
        model=config.model, version=0, newest_version=0, created_ms=now_ms, examples=trainer.examples
    )
    snapshot = trainer.snapshot(full=True)
    rules = msgspec.structs.replace(snapshot.rules, aliases=trainer.journal.aliases)
    return EncodedSnapshot.wrap(metadata, replace(snapshot, rules=rules).encode(config.snapshots.exact))


def load_warm_start(config: Config) -> Trainer | None:
    """The stored model, if the service has not run on it since `train` or `detach`."""
    if not Store.exists(config):
        return None
    with Store(config, read_only=True) as store:
        header = store.header
        if header is None or header.journal.topic_id:
            return None
        trainer = Trainer(config)
        store.load(trainer)
    return trainer


def detach(config: Config) -> None:
    """Turn a state into a warm start, to go on with it on another examples topic."""
    with Store(config) as store:
        if not store.header:
            raise StreamerError(f"{store.folder} holds no state")
        trainer = Trainer(config)
        store.load(trainer)
        _save_unattached(store, trainer)


def inspect(config: Config) -> Inspection:
    """The last checkpoint's sparsity, and which groups carry weight. The learner may be running."""
    trainer = Trainer(config)
    with Store(config, read_only=True) as store:
        store.load(trainer)
    return {"examples": trainer.examples, **summarise(trainer.model)}


def _forget_traffic(trainer: Trainer) -> None:
    """A log's click rate and counts say nothing of the topics that the model will meet."""
    trainer.guard = Guard(trainer.config)
    old = trainer.journal
    trainer.journal = Journal(fields=old.fields, absent=old.absent, delays_ms=old.delays_ms)


def _save_unattached(store: Store, trainer: Trainer) -> None:
    journal = trainer.journal
    journal.topic_id = ""
    journal.struck = []
    journal.origin = fingerprint(trainer)
    journal.next_offset = journal.read_offset = 0
    store.save(trainer, afresh=True)
