import pytest

from tests.simulation.world import DAY, HOUR, MINUTE, NOW, SECOND, YEAR_2015, World, traffic

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("ahead_ms", [DAY, 365 * DAY])
@pytest.mark.parametrize("topic", ["impressions", "clicks"])
@pytest.mark.parametrize(("live", "burst"), [(True, 1), (True, 50), (True, 300), (False, 1), (False, 50)])
def test_events_from_the_future_are_counted_and_change_nothing_else(live, topic, ahead_ms, burst):
    world = World(impressions=1, clicks=1)
    start_ms = NOW if live else YEAR_2015
    events = dict(zip(("impressions", "clicks"), traffic(start_ms, 4000, SECOND, one_in=5), strict=True))
    middle = len(events[topic]) // 3
    sent_ms = events[topic][middle]["time"]
    wrong = [{"id": f"wrong{i}", "time": sent_ms + ahead_ms, "sent": sent_ms} for i in range(burst)]
    events[topic][middle:middle] = wrong
    for name, sent in events.items():
        world.send(name, sent, (lambda event: event.get("sent", event["time"])) if live else None)
    world.run(2 * HOUR, turns=300)
    right = {id_: label for id_, label in world.labels().items() if "wrong" not in id_}
    assert right == {id_: label for id_, label in world.oracle().items() if "wrong" not in id_}
    ledger = world.ledger() if topic == "impressions" else world.ledger()["clicks"]
    assert ledger["rejected_by_reason"].get("future_time", 0) + ledger["wrong_clock"] == burst
    # Where its neighbours do not outvote a burst, the records' timestamps stand in for its times.
    outvoted = burst == 1 or not live or (burst, topic) == (50, "impressions")
    assert ledger["wrong_clock"] == (0 if outvoted else burst)
    assert max(block.examples.time_ms.max() for block in world.cluster.blocks) < start_ms + 2 * HOUR


@pytest.mark.parametrize("live", [True, False])
def test_a_real_gap_of_a_day_is_accepted(live):
    world = World()
    start_ms = NOW if live else YEAR_2015
    for impressions, clicks in (
        traffic(start_ms, 3000, 500),
        traffic(start_ms + DAY, 3000, 500, prefix="next"),
    ):
        if live:
            world.live(impressions, clicks)
        else:
            world.send("impressions", impressions)
            world.send("clicks", clicks)
    world.run(DAY + HOUR, turns=600)
    assert world.labels() == world.oracle()


def test_a_long_run_of_future_times_does_not_lift_the_floor_over_live_traffic():
    world = World(impressions=1)
    for impressions, clicks in (
        traffic(NOW + 365 * DAY, 500, SECOND, prefix="wrong"),
        traffic(NOW + HOUR, 500, SECOND),
    ):
        world.send("impressions", impressions)
        world.send("clicks", clicks)
        world.run(HOUR)
    assert world.labels() == world.oracle()


def test_clicks_from_the_future_release_no_impression_early():
    world = World(clicks=1)
    world.live(*traffic(NOW, 1200, SECOND, one_in=3, delay_ms=14 * MINUTE))
    world.send("clicks", [{"id": i, "time": NOW + 2 * HOUR} for i in range(100)], lambda _: NOW + 5 * MINUTE)
    world.run(HOUR)
    assert world.labels() == world.oracle()


def test_clicks_with_the_time_zero_hold_nothing_up():
    world = World()
    world.live(*traffic(NOW, 3000, SECOND, one_in=5))
    world.send("clicks", [{"id": i, "time": 0} for i in range(400)], lambda click: NOW + click["id"] * 10_000)
    world.run(HOUR)
    assert len(world.labels()) > 2000
    assert world.labels().items() <= world.oracle().items()


@pytest.mark.parametrize("stopped_hosts", [1, 3])
def test_click_hosts_whose_clocks_have_stopped_hold_the_others_up_only_for_a_while(stopped_hosts):
    world = World()
    world.live(*traffic(NOW, 10_800, SECOND, one_in=5))
    for host in range(stopped_hosts):
        stop_ms = NOW + (20 + host) * MINUTE
        stuck = [{"id": f"{host}-{i}", "time": stop_ms, "sent": stop_ms + i * 10_000} for i in range(1000)]
        world.send("clicks", stuck, lambda click: click["sent"])
    world.run(3 * HOUR, turns=600)
    assert len(world.labels()) > 9000
    assert world.labels().items() <= world.oracle().items()


def test_a_stopped_clock_on_the_only_click_host_is_named_and_costs_no_label():
    world = World()
    impressions, clicks = traffic(NOW, 14_400, SECOND, one_in=5)
    stop_ms, repair_ms = NOW + 30 * MINUTE, NOW + 2 * HOUR
    stamped = [
        {
            **click,
            "sent": click["time"],
            "time": stop_ms if stop_ms < click["time"] < repair_ms else click["time"],
        }
        for click in clicks
    ]
    world.live(impressions, [])
    world.send("clicks", stamped, lambda click: click["sent"])
    world.run(110 * MINUTE, turns=400)
    assert list(world.lasting_alarms()) == ["click_clock_stopped"]
    world.run(3 * HOUR, turns=600)
    world.sent["clicks"] = clicks
    assert world.labels() == world.oracle()
    assert not world.lasting_alarms()
