import json

import pytest

from streamer.doctor import cohort
from streamer.doctor.discovery import discover
from streamer.doctor.examination import examine
from streamer.kafka import topics
from tests.doctor.traffic import MINUTE_MS, START_MS, fill, traffic


def complaints(config):
    return [finding for finding in examine(config) if finding.level != "ok"]


def faults(config):
    """What each check that found a fault says, with its fix."""
    return {each.check: f"{each.message} {each.fix}" for each in examine(config) if each.level == "fault"}


@pytest.fixture
def small_sample(monkeypatch):
    """With these budgets, a test's topics are as far beyond the sample as busy ones are."""
    monkeypatch.setattr(cohort, "IMPRESSIONS", 1500)
    monkeypatch.setattr(cohort, "CLICKS", 1600)


def test_a_healthy_pipeline_passes_and_the_cluster_is_left_as_it_was(pipeline):
    fill(pipeline, *traffic())
    report = json.loads(pipeline.run("doctor", "--json").stdout)
    assert report["ok"]
    assert {finding["level"] for finding in report["findings"]} == {"ok"}
    assert {"format", "fields", "id", "window", "clicks", "retention"} <= {
        f["check"] for f in report["findings"]
    }
    groups = [group.group_id for group in pipeline.cluster.admin.list_consumer_groups().result().valid]
    names = [*pipeline.cluster.admin.list_topics().topics, *groups]
    assert not [name for name in names if name.startswith(pipeline.config.name + ".")]


@pytest.mark.parametrize(
    "shape",
    [
        {"count": 25_000, "minutes": 70, "rate": 0.4, "delay_ms": 3 * MINUTE_MS},
        {"count": 3000, "minutes": 60 * 24 * 30, "rate": 0.01},
        {"count": 4000, "minutes": 3, "rate": 0.2, "delay_ms": 2 * MINUTE_MS},
    ],
    ids=["busy", "thin", "young"],
)
def test_healthy_traffic_raises_no_alarm(pipeline, small_sample, shape):
    fill(pipeline, *traffic(**shape), partitions=4)
    assert complaints(pipeline.config) == []


def test_mistakes_in_the_configuration_are_named_with_their_fix(pipeline):
    fill(pipeline, *traffic())

    def planted(**mistake):
        before = json.loads(json.dumps(pipeline.settings))
        found = faults(pipeline.configure(**mistake))
        pipeline.settings = before
        assert len(found) == 1, found
        return found

    right_ids = 'impressions.id = "view.key" and clicks.id = "ref"'
    assert right_ids in planted(clicks={"id": "id"})["id"]
    assert right_ids in planted(clicks={"id": "impression_id"})["id"]
    assert right_ids in planted(impressions={"id": "id"}, clicks={"id": "id"})["id"]
    assert "repeat an id" in planted(impressions={"id": "ad"})["id"]
    assert 'clicks.format = "json"' in planted(clicks={"format": "msgpack"})["format"]
    assert 'impressions.time = "shown_at"' in planted(impressions={"time": "time"})["time"]
    assert "window of 20s is too short" in planted(join={"window": "20s"})["window"]
    assert '"user.country"' in planted(features={"categorical": ["ad", "country"]})["fields"]
    assert '"user.email"' in planted(examples={"drop": ["user.e_mail"]})["fields"]
    assert (
        repr(pipeline.settings["clicks"]["topic"])
        in planted(clicks={"topic": pipeline.settings["clicks"]["topic"][:-1]})["topics"]
    )


def test_a_short_window_and_a_wrong_id_are_found_beyond_the_sample_too(pipeline, small_sample):
    fill(pipeline, *traffic(count=25_000, minutes=70, rate=0.4, delay_ms=5 * MINUTE_MS))
    assert list(faults(pipeline.configure(join={"window": "3m"}))) == ["window"]
    assert 'clicks.id = "ref"' in faults(pipeline.configure(clicks={"id": "id"}))["id"]


def test_a_surface_whose_clicks_come_late_is_named_and_gets_its_window(pipeline):
    impressions, clicks = traffic(count=20_000, minutes=600)
    emails = {each["view"]["key"] for each in impressions[::10]}
    for each in impressions:
        each["page"] = {"surface": "email" if each["view"]["key"] in emails else "web"}
    for click in [click for click in clicks if click["ref"] in emails and click["id"] < 1700][::5]:
        click["at"] += 50 * MINUTE_MS
    fill(pipeline, impressions, sorted(clicks, key=lambda click: click["at"]))
    assert "of the clicks of page.surface = email" in faults(pipeline.config)["window"]
    window = discover(pipeline.config).config.join.window
    assert 50 * MINUTE_MS < window <= 60 * MINUTE_MS
    assert not faults(pipeline.configure(join={"window": str(window)}))


def test_clicks_that_stopped_are_named_and_the_exit_code_says_so(pipeline):
    impressions, clicks = traffic()
    fill(pipeline, impressions, [click for click in clicks if click["at"] < START_MS + 90 * MINUTE_MS])
    output = pipeline.run("doctor", ok=False).stdout
    assert "clicks have stopped" in output
    assert "Found 1 fault." in output


def test_clicks_that_stopped_long_ago_are_not_taken_for_a_wrong_id(pipeline, small_sample):
    impressions, clicks = traffic(count=12_000, minutes=600)
    fill(pipeline, impressions, [click for click in clicks if click["at"] < START_MS + 150 * MINUTE_MS])
    assert list(faults(pipeline.config)) == ["clicks"]


def test_a_click_clock_in_another_zone_is_not_taken_for_an_outage(pipeline):
    impressions, clicks = traffic()
    fill(pipeline, impressions, [{**click, "at": click["at"] - 60 * MINUTE_MS} for click in clicks])
    assert list(faults(pipeline.config)) == ["clocks"]


def test_one_silent_click_partition_is_named(pipeline):
    impressions, clicks = traffic(rate=0.3)
    fill(pipeline, impressions, [], partitions=3)
    for number in range(3):
        end_ms = START_MS + (80 if number == 1 else 120) * MINUTE_MS
        pipeline.send(
            "clicks", [click for click in clicks[number::3] if click["at"] < end_ms], partition=number
        )
    found = faults(pipeline.config)
    assert list(found) == ["partitions"]
    assert "partition 1 " in found["partitions"]


def test_a_producer_that_stays_with_one_partition_for_long_is_no_fault(pipeline):
    impressions, clicks = traffic(rate=0.5)
    fill(pipeline, impressions, [], partitions=3)
    for number in range(3):
        turns = [click for click in clicks if click["id"] < 1500 or number < 2]
        pipeline.send("clicks", [c for c in turns if c["id"] // 40 % 3 == number], partition=number)
    assert complaints(pipeline.config) == []


def test_topics_that_would_lose_data_are_named(pipeline):
    config = pipeline.config
    topics.create_topic(pipeline.cluster, config.impressions.topic, 1, {"retention.ms": 10 * MINUTE_MS})
    topics.create_topic(pipeline.cluster, config.clicks.topic, 1, {"retention.ms": 30 * MINUTE_MS})
    topics.create_topic(pipeline.cluster, config.topic("snapshots"), 2)
    found = complaints(config)
    assert [each.level for each in found if each.check == "retention"] == ["fault", "warning"]
    (own,) = [each.message for each in found if each.check == "topics"]
    assert "retention.ms=-1" in own
    assert "one partition" in own
