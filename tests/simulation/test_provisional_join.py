"""Which impressions a learner's first look takes, and with which clicks, when producers misbehave."""

import pytest

from streamer.events.examples import NO_DELAY
from streamer.training.looks.provisional import ProvisionalLabels
from tests.simulation.test_first_look import Site
from tests.simulation.world import DAY, HOUR, MINUTE, NOW, SECOND, traffic

START_MS = NOW + MINUTE
DELAY_MS = 5 * SECOND
STEP_MS = 5 * SECOND


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path, joiners=0)
    yield site
    site.crash_learner()


@pytest.fixture
def look_at(site, monkeypatch):
    """Runs events that arrive when `sent`. Gives the time and first click's delay of each look, in order."""
    taken = []
    add = ProvisionalLabels.add

    def spy(self, records, *rest):
        taken.extend(records[["time_ms", "delay_ms"]].tolist())
        add(self, records, *rest)

    def run(impressions, clicks):
        site.world.send("impressions", impressions, lambda event: event["sent"])
        site.world.send("clicks", clicks, lambda event: event["sent"])
        while site.world.now < impressions[-1]["sent"] + 3 * MINUTE:
            site.move_on(STEP_MS)
        return sorted(taken)

    monkeypatch.setattr(ProvisionalLabels, "add", spy)
    return run


def healthy(minutes):
    """Impressions, their clicks, and what the looks should take."""
    impressions, clicks = traffic(START_MS, 300 * minutes, 200, one_in=5, delay_ms=DELAY_MS)
    clicked = {click["id"] for click in clicks}
    looks = [(each["time"], DELAY_MS if each["id"] in clicked else NO_DELAY) for each in impressions]
    return *([each | {"sent": each["time"]} for each in events] for events in (impressions, clicks)), looks


def test_a_repeated_impression_is_looked_at_once(look_at):
    impressions, clicks, expected = healthy(2)
    repeats = [each | {"sent": each["sent"] + 3 * SECOND} for each in impressions[::3]]
    assert look_at(impressions + repeats, clicks) == expected


@pytest.mark.parametrize("topic", ["impressions", "clicks"])
def test_a_clock_that_is_ahead_changes_no_look(look_at, topic):
    impressions, clicks, expected = healthy(2)
    for event in impressions if topic == "impressions" else clicks:
        event["time"] += HOUR
    assert look_at(impressions, clicks) == expected


@pytest.mark.parametrize("topic", ["impressions", "clicks"])
def test_a_stray_event_from_the_future_is_not_looked_at_and_costs_no_click(look_at, topic):
    impressions, clicks, expected = healthy(2)
    stray = {"id": "stray", "time": START_MS + DAY, "sent": START_MS + 30 * SECOND}
    (impressions if topic == "impressions" else clicks).insert(0, stray)
    assert look_at(impressions, clicks) == expected


@pytest.mark.parametrize("topic", ["impressions", "clicks"])
def test_once_a_clock_is_found_to_have_stopped_the_looks_have_the_true_delays(look_at, topic):
    impressions, clicks, expected = healthy(5)
    stop_ms = START_MS + MINUTE
    for event in impressions if topic == "impressions" else clicks:
        event["time"] = min(event["time"], stop_ms)
    found_ms = stop_ms + 2 * MINUTE
    looks = look_at(impressions, clicks)
    assert len(looks) == len(expected)
    assert [each for each in looks if each[0] > found_ms] == [each for each in expected if each[0] > found_ms]


def test_partitions_that_are_added_are_read(site, look_at):
    impressions, clicks, expected = healthy(1)
    for _ in range(6):
        site.move_on(STEP_MS)
    assert site.loop.report.status.first_look == "running"
    for topic in site.world.cluster.topics.values():
        topic.logs.append([])
    assert look_at(impressions, clicks) == expected
    assert all(topic.logs[-1] for topic in site.world.cluster.topics.values())


def test_more_clicks_than_the_table_holds_rest_the_looks_and_not_the_learner(tmp_path):
    site = Site(tmp_path, joiners=0, join={"max_clicks": 1000})
    site.world.live(*traffic(NOW, 3000, 10, one_in=1))
    states = set()
    for _ in range(24):
        site.move_on(STEP_MS)
        states.add(site.loop.report.status and site.loop.report.status.first_look)
    site.crash_learner()
    assert "resting: the topics hold a backlog" in states
    assert site.loop.report.status.first_look == "running"
