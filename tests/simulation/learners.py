"""Real learner loops, operators' commands and a scorer, on the in-memory cluster."""

import shutil
from contextlib import suppress

import msgspec
import numpy as np
from confluent_kafka import KafkaException

from streamer.admin.models import ModelAdmin
from streamer.errors import StreamerError
from streamer.events.batch import Batch
from streamer.events.encoding import from_python
from streamer.formats.chunks import Assembler
from streamer.formats.control import Live
from streamer.kafka.control import Control
from streamer.kafka.examples import decode_blocks
from streamer.service.learn_loop import LearnLoop
from streamer.service.store import Store
from streamer.serving.model import ServedModel
from streamer.training.blocks import learn_blocks
from streamer.training.state import fingerprint
from streamer.training.trainer import Trainer
from tests.simulation.cluster import Group, GroupMember

MODELS = {"default": 8, "next": 6}
PROBES = Batch.of([from_python({"ad": ad}) for ad in range(9)])


class LearnerProcess:
    """A learner on a real RocksDB, which crashes, and sometimes loses its disk."""

    def __init__(self, world, group, config):
        self.world = world
        self.group = group
        self.config = config
        self.start()

    def start(self):
        self.store = Store(self.config)
        trainer = Trainer(self.config)
        self.store.load(trainer)
        self.member = GroupMember(self.group)
        self.group.join(self.member)
        self.loop = LearnLoop(
            self.store, trainer, self.world.cluster.own, self.member.lease, lambda: self.world.now
        )

    def stop(self):
        self.store.__exit__(None)
        self.group.expel(self.member)

    def turn(self):
        with suppress(KafkaException):
            self.loop.turn()


class Learners:
    """Two learners of the live model and one of a challenger. It checks each snapshot as it is committed."""

    def __init__(self, world, folder):
        self.world = world
        cluster = world.cluster
        groups = {model: Group(cluster, lambda: 1) for model in MODELS}
        cluster.groups += groups.values()
        cluster.observers.append(self._observe)
        self.processes = [
            LearnerProcess(world, groups[model], self._config(model, folder / str(number)))
            for number, model in enumerate(["default", "default", "next"])
        ]
        self.done = []
        self.live = None
        #: What a scorer has held, in order.
        self.served = []
        self._assembler = Assembler()

    def turn(self):
        for process in self.processes:
            process.turn()

    def disturb(self, rng):
        process = rng.choice(self.processes)
        match rng.randrange(60):
            case 0 | 1:
                process.stop()
                if rng.random() < 0.3:
                    shutil.rmtree(process.store.folder)
                process.start()
            case 2:
                process.member.deaf = True
                process.group.expel(process.member)
            case 3 | 4:
                process.group.rebalance()
            case 5 if self.served:
                self.command("roll_back", rng.choice(self.served).version)
            case 6:
                self.command("resume")
            case 7:
                self.command("promote", rng.choice(list(MODELS)), 0)
            case 8:
                listing = self.command("listing")
                points = [
                    each["point"]
                    for each in (listing or {}).get("restore_points", ())
                    if each["model"] == "default"
                ]
                if points:
                    self.command("restore", rng.choice(points))

    def command(self, action, *arguments):
        """A command may fail half-way, as an operator's does."""
        cluster = self.world.cluster
        with suppress(KafkaException, StreamerError):
            models = ModelAdmin(
                self.world.config, cluster.own, Control(cluster.own.open("control")), lambda: self.world.now
            )
            result = getattr(models, action)(*arguments)
            self.done.append(action)
            return result

    def calm_down(self):
        for process in self.processes:
            if process.member.deaf:
                process.member.deaf = False
                process.group.join(process.member)
        self.command("resume")

    def has_caught_up(self):
        end_offset = len(self.world.cluster.own.open("examples").records) - 1
        is_served = bool(self.served) and self.served[-1].metadata.examples_offset == end_offset
        return is_served and all(
            each.loop.trainer.journal.next_offset == end_offset for each in self.processes
        )

    def check(self):
        """Each learner equals one that never stopped, and the scorer's last model is the live one's."""
        blocks = list(decode_blocks(filter(None, self.world.cluster.own.open("examples").records)))
        for process in self.processes:
            trainer = process.loop.trainer
            clean = Trainer(process.config)
            clean.journal.struck = trainer.journal.struck
            learn_blocks(clean, blocks)
            assert fingerprint(trainer) == fingerprint(clean)
            if process.config.model == self.live.model:
                assert self.served[-1].metadata.examples == clean.examples
                expected = clean.model.predict(clean.extractor.extract(PROBES)[0])
                np.testing.assert_allclose(self.served[-1].predict(PROBES), expected, rtol=0, atol=1e-6)
        assert self.processes[0].loop.trainer.journal.struck == self.processes[1].loop.trainer.journal.struck

    def stop(self):
        for process in self.processes:
            process.stop()

    def _config(self, model, state_dir):
        config = self.world.config
        features = msgspec.structs.replace(config.features, bits=MODELS[model])
        return msgspec.structs.replace(config, model=model, state_dir=state_dir, features=features)

    def _observe(self, messages):
        for message in messages:
            if message.key == Live.key():
                self.live = msgspec.json.decode(message.value, type=Live)
        for message in messages:
            # A delta whose parent did not come makes the assembler raise.
            if message.topic == self.world.config.topic("snapshots") and (
                whole := self._assembler.add(message.value)
            ):
                self._serve(whole)

    def _serve(self, whole):
        metadata = whole.metadata
        if self.live.pinned is not None:
            assert metadata.version == self.live.pinned, "a learner overtook a rollback"
        else:
            assert metadata.model == self.live.model, "a model that is not live was published"
            assert metadata.version > max((each.version for each in self.served), default=0)
        self.served.append(ServedModel.of(whole, self.served[-1] if self.served else None))
