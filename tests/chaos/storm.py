"""Runs a pipeline on three brokers while faults are dealt and traffic flows, then checks every promise."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import msgspec
import numpy as np

from benchmarks.rig import find_faults, until
from benchmarks.traffic import PAGES
from streamer.admin.examples import read_blocks
from streamer.admin.status import read_status
from streamer.kafka.examples import decode_blocks
from streamer.kafka.pipeline import KafkaPipeline
from streamer.service.store import Store
from streamer.training.blocks import learn_blocks
from streamer.training.state import fingerprint
from streamer.training.trainer import Trainer
from tests.chaos.brokers import PATIENCE_S
from tests.chaos.faults import PARTITIONS, SESSION_S, Faults
from tests.chaos.processes import Process, Program, Watcher

SETTINGS = {
    "kafka": {"session.timeout.ms": SESSION_S * 1000, "heartbeat.interval.ms": 500},
    "features": {"bits": 20},
    "snapshots": {"every": "1s", "exact": True},
    "checkpoints": {"every": "15s"},
    "monitoring": {"port": 0},
}
ROLES = ["join"] * 3 + ["learn"] * 2


def run_storm(brokers, feed, plan, seed=0, program=Program(), say=print):  # noqa: B008
    """Returns what was done, and counts of broken promises, which should all be zero."""
    rig = brokers.rig
    settings = dict(SETTINGS)
    if feed.is_paged:
        settings |= PAGES | {"features": PAGES["features"] | SETTINGS["features"]}
    config = rig.configure(f"shown-{len(rig.cluster.topic_names())}", join=feed.join, **settings)
    rig.create_topics(config, PARTITIONS)
    with ExitStack() as stack:
        stack.callback(brokers.revive)
        sending = stack.enter_context(ThreadPoolExecutor()).submit(feed.run, config)
        stack.callback(feed.ending.set)
        processes = [Process(config, f"{role}{number}", role, program) for number, role in enumerate(ROLES)]
        for process in processes:
            stack.callback(process.kill)
        probes = next(feed.traffic.stretches(200)).impressions(config.impressions)
        quiet = msgspec.structs.replace(config, kafka={**config.kafka, "error_cb": str})
        watchers = [Watcher(quiet, probes) for _ in range(2)]
        for watcher in watchers:
            stack.callback(watcher.stopping.set)

        until(lambda: any(each.is_working for each in processes) and any(read_blocks(config)), PATIENCE_S)
        faults = Faults(brokers, config, processes, feed, seed, say)
        faults.deal(plan)
        say("calm")
        # Nothing may be left stalled: what was sent in the storm reaches the scorers with no further restart.
        sent_in_storm = feed.sent
        faults.wait_for(lambda: all(_examples_of(each) >= sent_in_storm for each in watchers))
        feed.ending.set()
        labels = sending.result()
        faults.wait_for(lambda: all(each.is_working for each in processes if each.role == "learn"))
        unclean_stops = _stop_and_drain(processes)

        status = read_status(config)
        until(lambda: all(_examples_of(each) == status["examples"] for each in watchers))
        answers = [answer for watcher in watchers for answer in watcher.answers]
        clean, torn = _clean_pass(config, rig.cluster, probes, answers)
        ledger = status["ledger"]
        counted = ledger["read"], ledger["examples"], ledger["duplicates"], ledger["clicks"]["matched"] > 0
        learners = [each for each in processes if each.role == "learn"]
        broken = find_faults(config, feed.traffic, labels)._asdict() | {
            "torn_models": torn,
            "unanswered": sum(watcher.failures for watcher in watchers),
            "wrong_ledger": int(counted != (feed.sent + feed.repeats, feed.sent, feed.repeats, True)),
            "learners_unlike_a_clean_pass": sum(_stored(each.config) != clean for each in learners),
            "unasked_exits": faults.unasked_exits,
            "unclean_stops": unclean_stops,
        }
        if any(broken.values()):
            say(f"the ledger: {ledger}")
        return {"impressions": feed.sent, **faults.done, "models_checked": len(answers)}, broken


def _examples_of(watcher):
    return watcher.answers[-1][0].examples if watcher.answers else 0


def _stop_and_drain(processes):
    """Returns how many did not stop cleanly."""
    for process in processes:
        process.popen.terminate()
    unclean = sum(process.popen.wait(60) != 0 for process in processes)
    for process in (processes[0], *(each for each in processes if each.role == "learn")):
        process.program = process.program._replace(module="streamer")
        process.start("--drain")
        assert process.popen.wait(PATIENCE_S) == 0, process.log.read_text()
    return unclean


def _clean_pass(config, cluster, probes, answers):
    """The fingerprint of a learner that never stopped, and how many scorers' answers differ from its."""
    trainer = Trainer(config)
    expected = {}
    with KafkaPipeline(config, cluster).open("examples") as log:
        for offset, block in decode_blocks(log.scan(0, log.committed_end_offset())):
            learn_blocks(trainer, [(offset, block)])
            expected[offset + 1] = trainer.model.predict(trainer.extractor.extract(probes)[0])
    torn = sum(
        not np.allclose(scores, expected.get(metadata.examples_offset, np.nan), rtol=0, atol=1e-6)
        for metadata, scores in answers
    )
    return fingerprint(trainer), torn


def _stored(config):
    with Store(config) as store:
        store.load(trainer := Trainer(config))
    return fingerprint(trainer)
