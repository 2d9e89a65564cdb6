"""Runs a pipeline under a release, stops it in mid-stream, and stores all that it left behind.

    git worktree add ../release COMMIT
    python -m tests.upgrade.make ../release 0.2.0

The archive holds the broker's data, the learners' disk, a model file and the release's own scores. It is
written once for each release, and never again. `stories.py` says what happens under each release.
"""

import json
import os
import signal
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from benchmarks.rig import until
from streamer.broker.cluster import LocalCluster
from tests.pipeline import Pipeline
from tests.upgrade.stories import EVENTS, KEYS, STORIES

FOLDER = Path(__file__).parent
#: The records are old by the time a test reads them, and must not expire while it does.
_NEVER_MS = 10**12
BROKER_SETTINGS = {
    "log.initial.task.delay.ms": _NEVER_MS,
    "offsets.retention.check.interval.ms": _NEVER_MS,
    "offsets.retention.minutes": 10**8,
    "producer.id.expiration.check.interval.ms": 2**31 - 1,
    "transaction.remove.expired.transaction.cleanup.interval.ms": 2**31 - 1,
}
_SCORE = """
import json, sys, time, streamer
events, keys, release, topic, kafka = json.loads(sys.argv[1])
assert streamer.__file__.startswith(release)
found = {"scores": streamer.Scorer.load("model").score_many(events)}
if keys:
    with streamer.Scorer.subscribe(topic, kafka, 300) as scorer:
        while len(scorer.models) < 2:
            time.sleep(0.1)
        found["served"] = {model.name: model.score_many(events) for model in scorer.models}
        found["arms"] = [scorer.model_for(key).name for key in keys]
print(json.dumps(found))
"""


def _stop(process):
    process.send_signal(signal.SIGTERM)
    assert process.wait(120) == 0, process.log.read_text()


def _run_release(pipeline, story, env, python):
    def joined():
        return pipeline.status()["ledger"]["examples"]

    def learned(model):
        return pipeline.status()["learners"].get(model, {}).get("examples", 0)

    def has_saved_all(model):
        points = pipeline.models("listing")["restore_points"]
        return any((point["model"], point["examples"]) == (model, learned(model)) for point in points)

    pipeline.create_topics()
    story.send(pipeline, story.learned)
    joiner = pipeline.start("run", "--role", "join", env=env)
    learners = []
    for model in story.models:
        path = pipeline.folder / f"{model}.toml"
        story.configure(pipeline, model)
        path.write_text(pipeline.path.read_text())
        learners.append(pipeline.start("run", "--role", "learn", "-c", path, env=env))
        until(lambda model=model: learned(model) > story.learned.stop - story.may_wait, 600)
        until(lambda model=model: has_saved_all(model), 300)
    story.configure(pipeline)
    if story.split:
        python(
            "-m",
            "streamer",
            "models",
            "split",
            *(f"{name}={share:.0%}" for name, share in story.split.items()),
        )
    for learner in learners:
        _stop(learner)
    story.send(pipeline, story.joined)
    until(lambda: joined() > story.joined.stop - story.may_wait, 300)
    _stop(joiner)


def make(release, version):
    story = STORIES[version]
    env = {**os.environ, "PYTHONPATH": f"{release}{os.pathsep}{release / 'replay'}"}
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)

        def python(*arguments):
            command = [sys.executable, *arguments]
            return subprocess.run(command, cwd=folder, env=env, check=True, stdout=subprocess.PIPE).stdout

        with (
            LocalCluster(folder / "kafka", settings=BROKER_SETTINGS) as broker,
            Pipeline(broker.address, folder, "ads") as pipeline,
        ):
            config = story.configure(pipeline)
            _run_release(pipeline, story, env, python)
            python("-m", "streamer", "models", "export", "model")
            keys = KEYS if story.split else []
            question = json.dumps([EVENTS, keys, str(release), config.topic("snapshots"), config.kafka])
            expected = json.loads(python("-c", _SCORE, question))
            expected["status"] = json.loads(python("-m", "streamer", "status", "--json"))
        (folder / "expected.json").write_text(json.dumps(expected, indent=2))
        with tarfile.open(FOLDER / f"{version}.tar.xz", "x:xz") as archive:
            for name in ("kafka/data", "state", "model", "expected.json"):
                archive.add(folder / name, name, filter=_without_logs)


def _without_logs(member):
    """RocksDB's text logs name this machine's paths, and Kafka rebuilds its indexes."""
    name = Path(member.name).name
    if name.startswith("LOG") or name.endswith("index"):
        return None
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    make(Path(sys.argv[1]).absolute(), sys.argv[2])
