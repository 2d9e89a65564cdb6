"""An impression whose clicks are evidently unknown is never learned as a negative."""

import pytest

from streamer.formats.alarms import Cause
from tests.simulation import faults
from tests.simulation.world import DAY, HOUR, MINUTE, NOW, SECOND, YEAR_2015, World, traffic

STOP, RESUME = NOW + HOUR, NOW + 3 * HOUR


def world_in_an_outage(**settings):
    """Four hours of live traffic, run until just before clicks resume after two hours of silence."""
    world = World(**settings)
    impressions, clicks = traffic(NOW, 14_400, SECOND, one_in=10)
    missing = [click for click in clicks if STOP <= click["time"] < RESUME]
    world.live(impressions, [click for click in clicks if not STOP <= click["time"] < RESUME])
    world.run(3 * HOUR - MINUTE, turns=400)
    assert {position.waiting_for for position in world.positions()} == {"outage"}
    # At one impression a second, the silence takes a few minutes to become evidence.
    assert max(event["time"] for event, _ in world.examples()) < STOP - 5 * MINUTE
    return world, missing


@pytest.mark.parametrize("joiners", [1, 2])
@pytest.mark.parametrize("backfill", ["before", "alongside", "in bursts"])
@pytest.mark.slow
def test_the_joiner_holds_through_an_outage_and_takes_the_backfill(backfill, joiners):
    world, missing = world_in_an_outage(joiners=joiners)
    arrive = {
        "before": lambda click: RESUME - SECOND,
        "alongside": lambda click: RESUME + 10 * SECOND + (click["time"] - STOP) // 4,
        "in bursts": lambda click: RESUME + (click["time"] - STOP) // (10 * MINUTE) * 50 * SECOND,
    }
    world.send("clicks", missing, arrive[backfill])
    world.run(2 * HOUR, turns=1000)
    assert world.labels() == world.oracle()


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.slow
def test_an_outage_that_is_never_backfilled_is_skipped_whole_and_learning_resumes(restart):
    world, missing = world_in_an_outage()
    for _ in range(8):
        if restart:
            world.restart()
        world.run(15 * MINUTE, turns=60)
    world.sent["clicks"] += missing
    labels, ledger = world.labels(), world.ledger()
    assert labels.items() <= world.oracle().items()
    assert "i14399" in labels
    assert ledger["read"] == 14_400
    assert 7200 <= ledger["skipped_by_reason"]["outage"] == ledger["skipped"] <= 7200 + 18 * 60


def test_a_short_outage_in_dense_traffic_is_found_beyond_what_is_buffered():
    world = World()
    world.cluster.largest_fetch = 300
    world.lookahead_bytes = 0
    impressions, clicks = traffic(YEAR_2015, 40_000, 100, one_in=10)
    missing = [click for click in clicks if 0 <= click["time"] - YEAR_2015 - 40 * MINUTE < 5 * MINUTE]
    world.send("impressions", impressions)
    world.send("clicks", [click for click in clicks if click not in missing])
    world.drain()
    world.sent["clicks"] += missing
    assert world.labels().items() <= world.oracle().items()
    assert 3000 <= world.ledger()["skipped_by_reason"]["outage"] <= 13_000
    assert next(iter(world.loops)).counts > 0


def test_a_drain_skips_an_outage_at_the_end_of_the_log():
    world = World()
    impressions, clicks = traffic(YEAR_2015, 10_000, SECOND)
    world.send("impressions", impressions)
    world.send("clicks", clicks[:250])
    world.drain()
    world.sent["clicks"] = clicks
    assert world.labels().items() <= world.oracle().items()
    assert world.ledger()["examples"] > 3500


def test_clicks_that_begin_hours_after_the_impressions_give_no_false_negatives():
    world = World()
    impressions, clicks = traffic(YEAR_2015, 12_000, SECOND)
    world.send("impressions", impressions)
    world.send("clicks", clicks[300:])
    world.settle()
    world.sent["clicks"] = clicks
    assert world.labels().items() <= world.oracle().items()
    assert world.ledger()["examples"] > 5000


def test_a_log_of_impressions_waits_for_clicks_that_are_loaded_much_later(caplog):
    world = World()
    impressions, clicks = traffic(YEAR_2015, 20_000, SECOND)
    world.send("impressions", impressions)
    world.run(DAY)
    assert world.labels() == {}
    assert "clicks have stopped" in caplog.text
    loading_ms = world.now
    world.send("clicks", clicks, lambda click: loading_ms + (click["time"] - YEAR_2015) // 100)
    world.run(10 * MINUTE, turns=400)
    assert world.labels() == world.oracle()


def test_a_first_start_does_not_judge_a_log_without_clicks_by_its_first_fetches():
    world = World(joiners=0)
    world.cluster.largest_fetch = 300
    world.send("impressions", traffic(YEAR_2015, 10_000, SECOND)[0])
    world.turn(20 * MINUTE)
    world.start_joiner()
    world.run(5 * MINUTE)
    assert world.labels() == {}
    assert list(world.lasting_alarms()) == [Cause.CLICKS_STOPPED]


@pytest.mark.parametrize("survivors", [True, False])
@pytest.mark.slow
def test_impressions_whose_clicks_were_deleted_are_skipped(survivors, caplog):
    world = World()
    impressions, clicks = traffic(NOW, 20_000, SECOND, one_in=5)
    world.live(impressions, clicks)
    world.run(HOUR)
    world.crash(*world.loops)
    world.run(HOUR, turns=1)
    topic = world.cluster.topics["clicks"]
    topic.firsts.update(topic.ends())
    world.run(HOUR if survivors else 0, turns=1)
    for _ in range(2):
        world.restart()
        world.run(2 * HOUR)
    labels, ledger = world.labels(), world.ledger()
    assert labels.items() <= world.oracle().items()
    assert ledger["read"] == 20_000
    assert 4000 < ledger["skipped_by_reason"]["clicks_expired"] == ledger["skipped"] < 6000
    assert "clicks were deleted" in caplog.text


def test_a_click_topic_that_was_created_again_counts_as_deleted_clicks():
    world = World()
    world.live(*traffic(NOW, 9000, SECOND, one_in=5))
    world.run(HOUR)
    topic = world.cluster.topics["clicks"]
    topic.id, topic.logs = "second", [[], []]
    world.restart()
    world.run(2 * HOUR)
    assert world.labels().items() <= world.oracle().items()
    assert 900 <= world.ledger()["skipped_by_reason"]["clicks_expired"] < 1500


def test_thin_traffic_without_any_click_raises_no_alarm():
    world = World()
    world.live(traffic(NOW, 2400, 6 * MINUTE)[0], [])
    for _ in range(10):
        world.run(DAY + HOUR, turns=80)
        assert "outage" not in {position.waiting_for for position in world.positions()}
    assert world.labels() == world.oracle()


@pytest.mark.parametrize("drain", [True, False])
def test_a_rate_far_below_the_assumed_one_loses_nothing(drain):
    world = World()
    impressions, clicks = traffic(YEAR_2015, 60_000, SECOND, one_in=1500)
    world.send("impressions", impressions)
    world.send("clicks", [click for click in clicks if click["time"] > YEAR_2015 + 4000 * SECOND])
    if drain:
        world.drain()
    else:
        world.settle()
    assert world.labels() == world.oracle()


def test_clicks_that_all_come_ten_minutes_late_are_no_outage():
    world = World()
    for hour in range(3):
        impressions, clicks = traffic(
            YEAR_2015 + hour * HOUR, 5000, 20, delay_ms=10 * MINUTE, prefix=f"h{hour}-"
        )
        world.send("impressions", impressions)
        world.send("clicks", clicks)
    world.drain()
    assert world.labels() == world.oracle()


def test_clicks_that_are_still_unread_are_no_outage(caplog, monkeypatch):
    monkeypatch.setattr("streamer.monitoring.alarm_log._MOMENT_MS", 0)
    for seed in range(20):
        world = World(seed)
        for topic, events in zip(world.sent, traffic(YEAR_2015, 5000, SECOND, one_in=5), strict=True):
            world.send(topic, events)
        world.run(20 * SECOND, turns=100)
        assert len(world.labels()) > 3000
    assert "clicks have stopped" not in caplog.text


def test_a_replay_whose_clicks_start_a_moment_late_runs_flat_out(caplog):
    world = World(clicks=1)
    impressions, clicks = traffic(YEAR_2015, 20_000, SECOND, one_in=10)
    world.send("impressions", impressions)
    world.run(2 * SECOND, turns=40)
    assert world.labels() == {}
    world.send("clicks", clicks)
    world.run(10 * SECOND)
    assert len(world.labels()) > 17_000
    assert world.labels().items() <= world.oracle().items()
    assert "clicks have stopped" not in caplog.text


@pytest.mark.parametrize("kept", [0, 1 / 40])
@pytest.mark.slow
def test_an_outage_in_heavy_traffic_is_not_taken_for_clicks_that_match_nothing(kept):
    """So many impressions lack a click at once that they are evidence before the silence is."""
    world = World(impressions=2, clicks=2, join={"window": "60s", "early": "1s", "grace": "15s"})
    sent = faults.Traffic(world, NOW, 220 * SECOND, per_second=300, rate=0.15, median_delay_ms=2 * SECOND)
    during = range(NOW + 110 * SECOND, NOW + 155 * SECOND)
    sent.change(
        "clicks",
        during,
        lambda click: click if click.event["id"] % 40 < 40 * kept else click._replace(arrival_ms=during.stop),
    )
    sent.send()
    causes = set()
    for _ in range(680):
        world.turn(SECOND // 2)
        causes |= {alarm.cause for position in world.positions() for alarm in position.alarms}
    assert causes == {Cause.CLICKS_STOPPED}
    assert world.labels() == sent.labels


def test_the_alarm_for_unmatched_clicks_ends_if_the_right_clicks_come_after_all():
    world = World(join={"window": "60s", "early": "1s", "grace": "3s"})
    sent = faults.Traffic(world, NOW, 300 * SECOND, per_second=100, rate=0.15, median_delay_ms=SECOND)
    during = range(NOW + 130 * SECOND, NOW + 180 * SECOND)
    resent = [click._replace(arrival_ms=during.stop) for click in sent.clicks if click.arrival_ms in during]
    faults.changed_ids(sent, during)
    sent.clicks += resent
    sent.send()
    world.run(178 * SECOND, turns=178)
    assert [(alarm.cause, alarm.until_ms) for alarm in world.positions()[0].alarms] == [
        (Cause.CLICKS_UNMATCHED, None)
    ]
    world.run(150 * SECOND, turns=150)
    assert all(alarm.until_ms for position in world.positions() for alarm in position.alarms)
    assert not sent.wrong_labels()


def heavy_traffic(rate, partitions=1):
    world = World(clicks=partitions, join={"window": "2m", "early": "5s", "grace": "8s", "late": "4m"})
    return world, faults.Traffic(world, NOW, 9 * MINUTE, 100, rate, median_delay_ms=2 * SECOND)


def causes_in_run(world):
    causes = set()
    for _ in range(420):
        world.turn(2 * SECOND)
        causes |= {alarm.cause for position in world.positions() for alarm in position.alarms}
    return causes


def test_a_first_start_waits_for_a_click_producer_that_starts_late():
    world, sent = heavy_traffic(0.02)
    faults.backfilled_silence(sent, range(NOW, NOW + 5 * MINUTE))
    sent.send()
    assert causes_in_run(world) == {Cause.CLICKS_STOPPED}
    assert world.labels() == sent.labels


@pytest.mark.parametrize(
    ("rate", "kept", "partition", "cause"),
    [(0.05, 13, None, Cause.CLICKS_STOPPED), (0.6, 30, 0, Cause.CLICK_PARTITION_SILENT)],
)
@pytest.mark.slow
def test_a_trickle_is_found_in_heavy_traffic(rate, kept, partition, cause):
    world, sent = heavy_traffic(rate, partitions=2)
    during = range(NOW + 3 * MINUTE, NOW + 6 * MINUTE)
    sent.change("clicks", during, lambda click: None if click.event["id"] % kept else click, partition)
    sent.send()
    assert causes_in_run(world) == {cause}
    assert not sent.wrong_labels()
