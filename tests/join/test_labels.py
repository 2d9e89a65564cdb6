"""Labels are an offline join's, however the two topics are read."""

import pytest

from tests.simulation.world import DAY, HOUR, MINUTE, NOW, SECOND, YEAR_2015, World, traffic


@pytest.mark.parametrize("first", ["impressions", "clicks"])
def test_a_click_counts_up_to_each_edge_of_the_window_and_not_a_millisecond_beyond(first):
    world = World()
    delays = {"too early": -MINUTE - 1, "early": -MINUTE, "late": 15 * MINUTE, "too late": 15 * MINUTE + 1}
    events = {
        "impressions": [{"id": name, "time": NOW} for name in delays],
        "clicks": [{"id": name, "time": NOW + delay} for name, delay in delays.items()],
    }
    world.send(first, events.pop(first))
    world.run(30 * SECOND, turns=20)
    world.send(*events.popitem())
    world.settle()
    assert world.labels() == {"too early": 0, "early": 1, "late": 1, "too late": 0}


@pytest.mark.parametrize("slow", ["impressions", "clicks"])
@pytest.mark.slow
def test_a_backlog_of_100_windows_takes_bounded_memory_whichever_topic_is_ahead(slow):
    world = World(join={"max_clicks": 1000, "late": "10m"})
    world.cluster.largest_fetch = 60
    world.lookahead_bytes = 10_000
    impressions, clicks = traffic(YEAR_2015, 30_000, 3 * SECOND, one_in=4)
    world.send("impressions", impressions)
    world.send("clicks", clicks)
    for _ in range(8):
        world.cluster.stalled = {slow}
        world.run(MINUTE, turns=100)
        world.cluster.stalled = set()
        world.run(MINUTE, turns=120)
    world.settle()
    assert world.labels() == world.oracle()
    assert len(clicks) > 7000 > 1000 > world.most_clicks_held
    assert world.most_bytes_waiting < 100_000


def test_partitions_a_day_apart_are_taken_oldest_first():
    world = World(join={"max_clicks": 1000})
    world.cluster.largest_fetch = 100
    old, new = (
        traffic(YEAR_2015, 4000, 5 * SECOND, 5, prefix="a"),
        traffic(YEAR_2015 + DAY, 4000, 5 * SECOND, 5),
    )
    world.send("impressions", new[0], partition=0)
    world.send("impressions", old[0], partition=1)
    world.send("clicks", old[1] + new[1])
    world.settle(turns=600)
    assert world.labels() == world.oracle()
    times = [event["time"] for event, _ in world.examples()]
    assert times == sorted(times)


@pytest.mark.parametrize("clicks_at_first", [0, 100])
@pytest.mark.slow
def test_a_click_partition_that_is_empty_or_quiet_delays_by_under_the_window_and_two_graces(clicks_at_first):
    world = World()
    impressions, clicks = traffic(NOW, 3000, SECOND, one_in=5)
    world.send("impressions", impressions, lambda event: event["time"])
    world.send("clicks", clicks[:clicks_at_first], lambda event: event["time"], partition=1)
    world.send("clicks", clicks[clicks_at_first:], lambda event: event["time"], partition=0)
    world.run(70 * MINUTE, turns=2000)
    assert world.labels() == world.oracle()
    delays = [
        at - event["time"]
        for at, (event, _) in zip(world.cluster.committed_ms, world.examples(), strict=True)
    ]
    assert 15 * MINUTE < min(delays) < max(delays) <= 17 * MINUTE


def test_no_negative_comes_while_clicks_are_on_the_broker_but_unread():
    world = World()
    world.cluster.stalled = {"clicks"}
    world.live(*traffic(NOW, 200, SECOND))
    world.run(5 * HOUR)
    assert world.labels() == {}
    world.cluster.stalled = set()
    world.run(10 * SECOND, turns=30)
    assert world.labels() == world.oracle()


def test_after_a_restart_impressions_flow_though_no_further_click_comes():
    world = World()
    world.live(*traffic(NOW, 500, SECOND))
    world.run(HOUR)
    world.restart()
    world.live(traffic(world.now, 30, SECOND, prefix="later")[0], [])
    world.run(18 * MINUTE)
    assert world.labels() == world.oracle()


def test_repeated_clicks_repeated_impressions_and_orphans_give_one_example_each_and_are_counted():
    world = World(impressions=1)
    world.send("impressions", [{"id": "hot", "time": NOW}, {"id": 7, "time": NOW}, {"id": "7", "time": NOW}])
    world.send(
        "clicks", [{"id": "hot", "time": NOW + i} for i in range(17)] + [{"id": "orphan", "time": NOW}]
    )
    world.settle()
    world.restart()
    world.send("impressions", [{"id": "hot", "time": NOW + 5}])
    world.settle()
    assert world.labels() == {"hot": 1, 7: 0}
    ledger = world.ledger()
    assert (ledger["read"], ledger["duplicates"], ledger["positives"]) == (4, 2, 1)
    assert (ledger["clicks"]["read"], ledger["clicks"]["matched"]) == (18, 17)


@pytest.mark.parametrize("restart", [False, True])
def test_beyond_the_grace_a_repeat_is_recognised_for_exactly_10000_records(restart):
    world = World(impressions=1)
    impressions, clicks = traffic(YEAR_2015, 10_001, 10)
    world.send("impressions", impressions)
    world.send("clicks", clicks)
    world.settle(turns=50)
    if restart:
        world.restart()
    world.send("impressions", [impressions[1], impressions[0]])
    world.settle(turns=50)
    assert (world.ledger()["duplicates"], world.examples()[-1][0]["id"]) == (1, "i0")


@pytest.mark.slow
def test_partitions_may_be_added_to_both_topics_while_running():
    world = World(impressions=1, clicks=1, joiners=2)
    world.live(*traffic(NOW, 6000, SECOND, one_in=3))
    for topic in ("clicks", "impressions", "clicks"):
        world.run(25 * MINUTE)
        world.cluster.topics[topic].logs.append([])
        if topic == "impressions":
            world.cluster.rebalance()
    world.run(HOUR)
    assert world.labels() == world.oracle()


def test_an_impression_that_comes_too_late_is_skipped_and_counted():
    world = World()
    world.live(*traffic(NOW, 2000, 5 * SECOND))
    world.run(3 * HOUR)
    world.send("impressions", [{"id": "stale", "time": NOW}, {"id": "tardy", "time": NOW + 2 * HOUR}])
    world.settle()
    assert world.labels().keys() == world.oracle().keys() - {"stale"}
    assert world.ledger()["skipped_by_reason"] == {"late": 1}


def test_a_table_too_small_for_one_window_skips_rather_than_mislabels():
    world = World(join={"max_clicks": 1000})
    world.cluster.largest_fetch = 200
    impressions, clicks = traffic(YEAR_2015, 6000, 200, one_in=2)
    world.send("impressions", impressions)
    world.send("clicks", clicks)
    world.drain()
    assert world.labels().items() < world.oracle().items()
    assert list(world.ledger()["skipped_by_reason"]) == ["too_many_clicks"]
    assert world.most_clicks_held < 1000


def test_negatives_are_sampled_by_id_and_every_positive_is_kept():
    runs = []
    for seed in (1, 2):
        world = World(seed, examples={"negatives": 0.1})
        impressions, clicks = traffic(YEAR_2015, 10_000, 100)
        world.send("impressions", impressions)
        world.send("clicks", clicks)
        world.drain()
        runs.append(world.labels())
    assert runs[0] == runs[1]
    assert sum(runs[0].values()) == len(clicks)
    assert world.ledger()["sampled_out"] == pytest.approx(0.9 * (10_000 - len(clicks)), rel=0.02)
    assert {block.examples.negatives for block in world.cluster.blocks} == {0.1}


@pytest.mark.parametrize(
    ("start", "first"), [("earliest", 0), ("latest", 600), ("2027-01-15T08:05:00Z", 300)]
)
def test_the_first_run_starts_where_it_is_told_and_later_runs_go_on(start, first):
    world = World(joiners=0, join={"start": start})
    world.live(*traffic(NOW, 1200, SECOND))
    world.run(600 * SECOND - 500, turns=1)
    world.start_joiner()
    world.run(400, turns=20)
    world.crash(*world.loops)
    world.run(5 * MINUTE, turns=1)
    world.start_joiner()
    world.settle()
    assert world.labels() == dict(list(world.oracle().items())[first:])
