"""Compiles or loads the kernels before a process joins its group, where a long pause would hold others up."""

import msgspec
import numpy as np

from streamer.config import Config, parse_config
from streamer.config.schema import Join
from streamer.config.sources import KEY, TIMESTAMP, Clicks, Impressions, Source
from streamer.events.batch import Batch
from streamer.events.encoding import from_python
from streamer.events.examples import Examples
from streamer.events.json_events import json_to_events
from streamer.events.numbers import NumberReader
from streamer.faults.mix import Shown
from streamer.features.extractor import Extractor
from streamer.features.rules import Rules
from streamer.features.shown import shown_value
from streamer.formats.examples import Block
from streamer.formats.positions import Position
from streamer.ingest.record_fields import RecordFields
from streamer.join.feeds import EndOffsets
from streamer.join.joiner import Joiner
from streamer.join.start import Start
from streamer.kafka.columns import Columns
from streamer.kafka.direct import load_kernels
from streamer.prepare.keys import Items, KeyReader
from streamer.prepare.records import Records
from streamer.training import state
from streamer.training.blocks import learn_blocks
from streamer.training.trainer import Trainer

_EVENTS = Batch.of([from_python({"id": number, "time": 1}) for number in range(2000)])
_OFFSETS = np.arange(len(_EVENTS))
_ANY_CONFIG = parse_config({"features": {"categorical": ["id"]}, "examples": {"drop": ["time"]}})


def _warm_up_source(config: Config, source: Source) -> None:
    load_kernels()
    if source.format == "json":
        json_to_events(Batch.of([b"{}", b"not JSON"]))
    fields = RecordFields([*source.paths, *config.learned_paths])
    fields.add(Batch.of([]), Columns.of([], fields.parts), empty_is_event=False)


class _NoImpressions:
    def count_impressions(self, start_ms: int, end_ms: int) -> int:
        return 0

    def sample_impressions(self, start_ms: int, end_ms: int, count: int, partition: int | None) -> Items:
        return KeyReader(Impressions()).items(_EVENTS.slice(0, 1))


def warm_up_join(config: Config) -> None:
    _warm_up_joiner(config)
    _warm_up_extractor(config)


def _warm_up_joiner(config: Config) -> None:
    _warm_up_source(config, config.impressions)
    _warm_up_source(config, config.clicks)
    config = msgspec.structs.replace(config, impressions=Impressions(), clicks=Clicks(), join=Join())
    joiner = Joiner(config, Start("", 1, {0: Position()}, {0: 0}, set()), _NoImpressions(), drain=True)
    joiner.waiting[0].add(Records(_EVENTS, _OFFSETS, _OFFSETS))
    joiner.add_clicks(0, Records(_EVENTS, _OFFSETS, _OFFSETS))
    joiner.note_ends(EndOffsets(0, {0: len(_EVENTS)}, {0: len(_EVENTS)}))
    joiner.step(0)
    joiner.flush(0)
    joiner.clicks.oldest_arriving_ms(0)


def _warm_up_extractor(config: Config) -> None:
    Shown.of(Extractor.of(config), _NoImpressions().sample_impressions(0, 0, 0, None))


def warm_up_learn(config: Config) -> None:
    trainer = _toy_trainer(config)
    examples = Examples(_EVENTS, _OFFSETS, (_OFFSETS % 2).astype(np.uint8))
    learn_blocks(trainer, [(0, Block(examples, "", np.zeros(len(_EVENTS), np.int32), _OFFSETS))])
    state.fingerprint(trainer)
    trainer.model.forget(0.5, 0.5)
    trainer.model.warm_up()
    trainer.snapshot(full=True)


def warm_up_looks(config: Config) -> None:
    warm_up_join(config)
    _warm_up_provisional(config)


def _warm_up_provisional(config: Config) -> None:
    trainer = _toy_trainer(config)
    provisional = trainer.start_looks()
    trainer.settle_looks(0)
    provisional.pending.sample(_OFFSETS, _OFFSETS)
    provisional.look(0)
    trainer.snapshot(full=True)


def _toy_trainer(config: Config) -> Trainer:
    return Trainer(msgspec.structs.replace(config, features=msgspec.structs.replace(config.features, bits=8)))


# What follows are the steps of `streamer.precompile`. Kernels do not depend on the configuration, so one that
# uses every option stands for all. Modules that only some services need are imported by their step.


def compile_learner() -> None:
    warm_up_learn(_ANY_CONFIG)
    compile_extractor()


def compile_extractor() -> None:
    _warm_up_extractor(_ANY_CONFIG)


def compile_joiner() -> None:
    _warm_up_joiner(_ANY_CONFIG)
    KeyReader(Impressions(each="id")).items(_EVENTS)
    _warm_up_source(_ANY_CONFIG, Impressions(id=KEY, time=TIMESTAMP))


def compile_looks() -> None:
    _warm_up_provisional(_ANY_CONFIG)


def compile_json() -> None:
    _warm_up_source(_ANY_CONFIG, Impressions(format="json"))


def compile_avro() -> None:
    from streamer.ingest.avro_kernel import warm_up_avro
    from streamer.ingest.framing import warm_up_framing

    warm_up_framing()
    warm_up_avro()


def compile_protobuf() -> None:
    from streamer.ingest.framing import warm_up_framing
    from streamer.ingest.protobuf_kernel import warm_up_protobuf

    warm_up_framing()
    warm_up_protobuf()


def compile_reports() -> None:
    """For experiments, slices and `explain`."""
    NumberReader("id").read(_EVENTS)
    for name in ("hour(time)", "dot(vector, vector)"):
        shown_value({"time": 1, "vector": [1]}, name, Rules.of(_ANY_CONFIG))


def compile_scorer() -> None:
    from streamer.library.exercise import exercise_scorer

    # By itself first, so that the learner's step finds it in the cache.
    Extractor.of(_ANY_CONFIG).extract(_EVENTS)
    exercise_scorer()
