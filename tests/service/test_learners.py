"""Learners that stop, lose their disks, stand by and are told what to do, on a real broker."""

import json
import shutil
import time
from contextlib import ExitStack

import msgspec
import pytest

from benchmarks.rig import until
from streamer import Scorer
from streamer import run as runner
from streamer.admin.status import read_status
from streamer.config import FeatureSpec
from streamer.errors import ConfigError
from streamer.formats.control import Point
from streamer.kafka import topics
from streamer.kafka.cluster import Cluster
from streamer.service import offline
from streamer.service.restore_points import thin_out
from streamer.training.blocks import learn_blocks
from streamer.training.state import fingerprint
from streamer.training.trainer import Trainer
from tests.learning import FEATURES, block, events, scripted_block, send_blocks, timed_block

EVENT = {"ad": 7, "position": 1, "price": 20}
BLOCKS = [block(2000, number, 2000 * number) for number in range(6)]
TIMED = [timed_block(2000, number, 2000 * number) for number in range(2)]
FLOOD = block(2000, first=4000, clicked=1)


@pytest.fixture(autouse=True)
def examples_topic(pipeline, monkeypatch):
    monkeypatch.setattr(runner, "_STILL_S", 0)
    pipeline.configure(features=FEATURES, snapshots={"every": "100ms"})
    pipeline.create_topics(1, 1)
    topics.create_own_topics(pipeline.cluster, pipeline.config, ["examples"])


def learn(pipeline, *blocks, **changes):
    if blocks:
        send_blocks(pipeline, *blocks)
    status = pipeline.drain("learn", **changes)
    return status["learners"][status["model"]]


def clean_pass(pipeline, *blocks):
    trainer = Trainer(pipeline.config)
    learn_blocks(trainer, list(enumerate(blocks)))
    return fingerprint(trainer)


def expire_examples(pipeline):
    topic = pipeline.cluster.topic(pipeline.config.topic("examples"))
    for future in pipeline.cluster.admin.delete_records(
        topic.at(pipeline.cluster.end_offsets(topic))
    ).values():
        future.result()


def recreate_examples(pipeline):
    name = pipeline.config.topic("examples")
    pipeline.cluster.admin.delete_topics([name])[name].result()
    until(lambda: name not in pipeline.cluster.admin.list_topics(timeout=5).topics)
    pipeline.cluster = Cluster.connect(
        pipeline.config.kafka
    )  # The old one would doubt the change for a while.
    topics.create_own_topics(pipeline.cluster, pipeline.config, ["examples"])


def test_stopping_and_starting_even_with_an_empty_disk_equals_never_stopping(pipeline):
    learn(pipeline, *BLOCKS[:2])
    learn(pipeline, BLOCKS[2])
    shutil.rmtree(pipeline.config.state_dir)
    expire_examples(pipeline)
    status = learn(pipeline, *BLOCKS[3:])
    assert (status["fingerprint"], status["examples"], status["lost_offsets"]) == (
        clean_pass(pipeline, *BLOCKS),
        12_000,
        0,
    )
    assert learn(pipeline)["version"] == status["version"]


def test_examples_that_expired_unlearned_are_reported_and_scorers_still_get_a_model(pipeline, caplog):
    learn(pipeline, BLOCKS[0])
    send_blocks(pipeline, *BLOCKS[1:4])
    until(lambda: pipeline.extent(pipeline.config.topic("examples"))[1] == 6)
    expire_examples(pipeline)
    with pipeline.scorer() as scorer:
        assert scorer.model.metadata.examples == 2000
    assert learn(pipeline, BLOCKS[4])["lost_offsets"] >= 3
    assert "deleted before they were learned" in caplog.text


def test_a_standby_takes_over(pipeline, tmp_path):
    send_blocks(pipeline, *BLOCKS[:2])
    with pipeline.serving("learn", state_dir=tmp_path / "b") as one, pipeline.serving("learn") as two:
        until(lambda: all(each.learn and each.learn.report.status for each in (one, two)))
        active, standby = until(
            lambda: (
                one.learn.report.active != two.learn.report.active
                and sorted((one, two), key=lambda s: -s.learn.report.active)
            )
        )
        with pipeline.scorer() as scorer:
            active.stop()
            until(lambda: standby.learn.report.active)
            send_blocks(pipeline, BLOCKS[2])
            until(lambda: scorer.model.metadata.examples == 6000)
        assert standby.learn.report.active
    assert learn(pipeline)["fingerprint"] == clean_pass(pipeline, *BLOCKS[:3])


@pytest.mark.parametrize("disk", ["kept", "empty"])
def test_changed_features_are_refused_and_scorers_keep_their_model(pipeline, disk):
    version = learn(pipeline, BLOCKS[0])["version"]
    if disk == "empty":
        shutil.rmtree(pipeline.config.state_dir)
    with pytest.raises(ConfigError, match=r"bits changed.*models promote"):
        learn(pipeline, BLOCKS[1], features=msgspec.structs.replace(pipeline.config.features, bits=13))
    with pipeline.scorer() as scorer:
        assert scorer.version == version


def test_a_second_model_learns_beside_the_live_one_until_it_is_promoted(pipeline):
    learn(pipeline, *BLOCKS[:2])
    second = {"model": "next", "features": FeatureSpec(categorical=("position",), bits=8)}
    with pipeline.serving("learn"), pipeline.serving("learn", **second), pipeline.scorer() as scorer:
        learners = until(
            lambda: (found := pipeline.status()["learners"]).get("next", {}).get("examples") == 4000 and found
        )
        assert learners["default"]["models"]["blend"]["ne"] < learners["next"]["models"]["blend"]["ne"]
        assert (scorer.model.metadata.model, learners["next"]["version"] > 0) == ("default", True)
        assert "no model 'nxt'" in pipeline.run("models", "promote", "nxt", ok=False).stderr
        assert "is live, from version" in pipeline.run("models", "promote", "next").stdout
        send_blocks(pipeline, BLOCKS[2])
        until(lambda: scorer.model.metadata.examples == 6000)
        assert (scorer.model.metadata.model, scorer.model.fields) == ("next", ("position",))


def test_scorers_stay_on_a_rollback_until_resume(pipeline):
    send_blocks(pipeline, BLOCKS[0])
    with pipeline.serving("learn"), pipeline.scorer() as scorer:
        models = []
        for count, each in enumerate(BLOCKS[1:3], 2):
            send_blocks(pipeline, each)
            models.append(
                until(lambda count=count: scorer.model.metadata.examples == 2000 * count and scorer.model)
            )
        listed = json.loads(pipeline.run("models", "list", "--json").stdout)["versions"]
        assert [(each["version"], each["kind"]) for each in listed[:2]] == [(1, "full"), (2, "delta")]
        assert "no whole version 99" in pipeline.run("models", "rollback", 99, ok=False).stderr
        pipeline.run("models", "rollback", models[0].version)
        until(lambda: scorer.version == models[0].version)
        send_blocks(pipeline, BLOCKS[3])
        until(lambda: pipeline.status()["examples"] == 8000)
    learn(pipeline, BLOCKS[4])
    pipeline.run("models", "export", "pinned.model")
    with pipeline.scorer() as scorer, pipeline.serving("learn"):
        assert (
            scorer.score(EVENT)
            == models[0].score(EVENT)
            == Scorer.load(pipeline.folder / "pinned.model").score(EVENT)
        )
        assert "rolled back to version" in pipeline.run("status").stdout
        pipeline.run("models", "resume")
        until(lambda: scorer.model.metadata.examples == 10_000)
        assert scorer.version > models[1].version


def test_a_flood_that_looks_like_real_interest_is_learned_and_can_be_struck_out(pipeline, tmp_path):
    good = learn(pipeline, *BLOCKS[:2])
    flooded = learn(pipeline, FLOOD)
    assert (flooded["examples"], flooded["alarms"]) == (6000, [])
    assert flooded["version"] > good["version"]
    shutil.copytree(pipeline.config.state_dir, tmp_path / "stale")
    with pipeline.serving("learn"), pipeline.scorer() as scorer:
        pipeline.run("models", "restore", pipeline.models("listing")["restore_points"][0]["point"])
        send_blocks(pipeline, BLOCKS[3])
        until(lambda: scorer.model.metadata.examples == 6000 and scorer.version > flooded["version"])
    for folder in ("state", "stale", "empty"):
        status = learn(pipeline, state_dir=tmp_path / folder)
        assert status["fingerprint"] == clean_pass(pipeline, *BLOCKS[:2], BLOCKS[3])
        assert (status["passed_over"], status["gate"]) == ({"struck_out": 2000}, "")


def test_a_restore_strikes_for_other_models_and_later_ones(pipeline):
    learn(pipeline, *BLOCKS[:2])
    learn(pipeline, BLOCKS[2])
    learn(pipeline, model="other")
    point = pipeline.models("listing")["restore_points"][0]["point"]
    assert pipeline.models("restore", point) == {"struck": ["default", "other"], "unable": []}
    send_blocks(pipeline, BLOCKS[3])
    for model in ("other", "later"):
        assert learn(pipeline, model=model)["fingerprint"] == clean_pass(pipeline, *BLOCKS[:2], BLOCKS[3])


def test_a_restore_names_a_model_that_cannot_go_back_and_leaves_it_whole(pipeline):
    learn(pipeline, BLOCKS[0])
    other = learn(pipeline, BLOCKS[1], model="other")
    expire_examples(pipeline)
    point = pipeline.models("listing")["restore_points"][0]["point"]
    assert pipeline.models("restore", point) == {"struck": ["default"], "unable": ["other"]}
    assert learn(pipeline, model="other")["fingerprint"] == other["fingerprint"]


def test_a_script_is_reported_with_its_model_until_that_retires_or_a_person_resumes(pipeline):
    def lasting():
        alarms = read_status(pipeline.config)["alarms"]
        return [(each["model"], each["cause"], each["severity"]) for each in alarms if not each["until"]]

    learn(pipeline, *TIMED, scripted_block(2000, 4000))
    assert lasting() == [("default", "clicks_scripted", "warning")]
    assert "model default: a script seems to click all traffic" in pipeline.run("status").stdout
    learn(pipeline, model="next")
    pipeline.models("promote", "next")
    assert lasting() == [("next", "clicks_scripted", "warning")]
    pipeline.models("resume")
    learn(pipeline, model="next")
    assert lasting() == []


def test_a_held_fall_outlives_the_disk_and_is_learned_once_it_is_accepted(pipeline):
    halved = [block(2000, number, 2000 * number) for number in range(60)]
    for each in halved[25:]:
        each.examples.labels[::2] = 0
    held = learn(pipeline, *halved[:35])
    shutil.rmtree(pipeline.config.state_dir)
    assert learn(pipeline, *halved[35:40])["alarms"][0]["since"] == held["alarms"][0]["since"]
    with pipeline.scorer() as scorer:
        before = scorer.model
        pipeline.models("resume")
        version = learn(pipeline, *halved[40:])["version"]
        until(lambda: scorer.version == version)
        shown, _ = events(2000)
        assert sum(scorer.score_many(shown)) / sum(before.score_many(shown)) == pytest.approx(0.5, abs=0.1)


def test_an_old_resume_does_not_end_the_hold_of_a_standby_that_takes_over(pipeline, tmp_path):
    learn(pipeline, TIMED[0])
    pipeline.models("resume")
    with ExitStack() as first:
        active = first.enter_context(pipeline.serving("learn"))
        until(lambda: active.learn and active.learn.report.active)
        with pipeline.serving("learn", state_dir=tmp_path / "second") as second:
            until(lambda: second.learn and second.learn.report.status)
            send_blocks(pipeline, TIMED[1], scripted_block(2000, 4000))
            until(lambda: second.learn.trainer.journal.passed_over)
            leaving, staying = (active, second) if active.learn.report.active else (second, active)
            leaving.stop()
            until(lambda: staying.learn.report.active)
            time.sleep(2)
    assert [(each["cause"], each["until"]) for each in learn(pipeline)["alarms"]] == [
        ("clicks_scripted", None)
    ]


def test_a_recreated_examples_topic_is_named_and_the_model_can_be_detached(pipeline):
    learn(pipeline, BLOCKS[0])
    recreate_examples(pipeline)
    with pytest.raises(ConfigError, match="models detach"):
        learn(pipeline, *BLOCKS[1:3])
    offline.detach(pipeline.config)
    assert learn(pipeline)["fingerprint"] == clean_pass(pipeline, *BLOCKS[:3])


def test_the_service_starts_warm_from_train_and_an_empty_disk_gets_that_too(pipeline):
    rows = "".join(f"{number % 2},{number % 2}\n" for number in range(2000))
    (pipeline.folder / "old.csv").write_text("ad,clicked\n" + rows)
    pipeline.configure(features={"categorical": ["ad"], "bits": 10})
    trained = json.loads(
        pipeline.run("train", "old.csv", "--label", "clicked", "--workers", 2, "--json").stdout
    )
    assert (trained["examples"], trained["clicks"]) == (2000, 1000)
    assert "already holds a model" in pipeline.run("train", "old.csv", "--label", "clicked", ok=False).stderr
    assert "ad " in pipeline.run("models", "inspect").stdout
    warm = learn(pipeline)
    with pipeline.scorer() as scorer:
        assert scorer.score({"ad": 0}) < 0.1 < 0.9 < scorer.score({"ad": 1})
    shutil.rmtree(pipeline.config.state_dir)
    assert learn(pipeline)["fingerprint"] == warm["fingerprint"]


def test_old_snapshots_are_trimmed_only_behind_a_newer_full_model(pipeline):
    pipeline.configure(snapshots={"keep": "1ms"})
    for each in BLOCKS[:4]:
        version = learn(pipeline, each)["version"]
        time.sleep(0.01)
    kept = pipeline.models("listing")["versions"]
    assert (kept[0]["kind"], kept[-1]["version"]) == ("full", version)
    assert kept[0]["version"] > 1


def test_restore_points_are_few_and_reach_back_a_day():
    points, hour_ms = [], 3_600_000
    for hour in range(200):
        fields = dict.fromkeys(Point.__struct_fields__, 0) | {"created_ms": hour * hour_ms}
        points = thin_out([*points, Point(**fields)], hour * hour_ms)
        ages = [hour - point.created_ms // hour_ms for point in points]
        assert len(ages) <= 6
        assert hour < 24 or (24 <= ages[0] <= 60 and ages[-2] <= 3), ages
