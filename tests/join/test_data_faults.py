"""Under default settings, no fault in the data that the join can see reaches what a scorer serves.

All traffic is synthetic: half a click a second, as 10 impressions at 5% unless a test says otherwise.
"""

import base64
import zlib

import msgpack
import numpy as np
import pytest

from streamer.formats.chunks import EncodedSnapshot, SnapshotMetadata
from streamer.formats.control import Live
from streamer.formats.delays import Lateness
from streamer.kafka.control import control_message
from streamer.serving.model import ServedModel
from streamer.training.blocks import learn_blocks
from streamer.training.trainer import Trainer
from tests.golden.make import FOLDER
from tests.simulation import faults
from tests.simulation.world import DAY, HOUR, MINUTE, NOW, SECOND, YEAR_2015, World, traffic

FAULT = range(NOW + 45 * MINUTE, NOW + 115 * MINUTE)
END = NOW + 150 * MINUTE


def dealt(*dealt_faults, joiners=1, impressions=4, per_second=10, rate=0.05, during=FAULT, **settings):
    world = World(impressions=impressions, clicks=4, joiners=joiners, **settings)
    sent = faults.Traffic(world, NOW, END - NOW, per_second, rate, median_delay_ms=21 * SECOND)
    for fault in dealt_faults:
        fault(sent, during)
    sent.send()
    return world, sent


def run_until(world, time_ms):
    world.run(time_ms - world.now, turns=max((time_ms - world.now) // (25 * SECOND), 10))


def resume(world):
    resumed = control_message(world.config, Live(model="default", changed_ms=0, resumes=1))
    world.cluster.own.writer("operator").commit([resumed])


def served_share(world, sent):
    """A scorer's mean probability over the true one, from a model of the examples so far."""
    trainer = Trainer(world.config)
    learn_blocks(trainer, list(enumerate(world.cluster.blocks)))
    metadata = SnapshotMetadata(model="", version=1, newest_version=1, created_ms=0, examples=0)
    model = ServedModel.of(EncodedSnapshot.wrap(metadata, trainer.snapshot(full=True).encode(False)))
    return np.mean(model.score_many([{"ad": ad} for ad in range(4)])) / sent.ad_rates.mean()


def assert_recovers(world, sent, most_skipped_ms):
    run_until(world, END + 40 * MINUTE)
    assert sent.wrong_labels() == []
    assert served_share(world, sent) == pytest.approx(1, abs=0.1)
    assert world.ledger()["read"] == len(sent.impressions)
    assert not world.lasting_alarms()
    skipped_ms = sent.unlabelled_ms()
    assert (np.ptp(skipped_ms) if skipped_ms else 0) <= most_skipped_ms


def assert_named(world, sent, cause):
    """Late in the fault, there is one alarm, with this cause and the right start."""
    run_until(world, FAULT.stop - 2 * MINUTE)
    (alarm,) = world.lasting_alarms().values()
    assert alarm.cause == cause
    assert abs(alarm.since_ms - FAULT.start) < 3 * MINUTE
    assert served_share(world, sent) == pytest.approx(1, abs=0.1)
    return alarm


def test_a_dead_click_partition_is_named_and_its_time_skipped(caplog):
    world, sent = dealt(faults.dead_partition)
    alarm = assert_named(world, sent, "click_partition_silent")
    assert (alarm.partitions, alarm.ratio) == ((0,), pytest.approx(0.25, abs=0.04))
    assert alarm.message in caplog.text
    assert_recovers(world, sent, len(FAULT) + 18 * MINUTE)


@pytest.mark.slow
def test_a_dead_click_partition_is_remembered_through_a_full_table_and_restarts():
    world, sent = dealt(faults.dead_partition, join={"max_clicks": 4000})
    while world.now < END:
        run_until(world, world.now + 20 * MINUTE)
        world.restart()
    assert_recovers(world, sent, len(FAULT) + 30 * MINUTE)


@pytest.mark.slow
def test_clicks_that_move_to_other_partitions_raise_nothing(caplog):
    world, sent = dealt(faults.moved_partition, during=range(FAULT.start, END + HOUR))
    assert_recovers(world, sent, 0)
    assert (world.alarms(), caplog.text) == ({}, "")


def ended_campaign(sent, during):
    """Clicks are keyed by ad, and the best ad gives way to the worst."""
    ads = {each.event["id"]: each.event["ad"] for each in sent.impressions}
    gone = {id_ for id_, ad in ads.items() if ad == 3 and sent.times_ms[id_] in during}
    sent.show_instead(gone, ad=0, clicks_kept=0)
    sent.clicks = [each._replace(partition=ads[each.event["id"]]) for each in sent.clicks]


def house_ads(sent, during):
    sent.show_instead({id_ for id_, time_ms in sent.times_ms.items() if time_ms in during}, "house", 0.08)


def house_ads_in_one_partition(sent, during):
    own = {each.event["id"] for each in sent.impressions if each.partition == 0 and each.arrival_ms in during}
    sent.show_instead(own, "house", 0.08)


@pytest.mark.parametrize("change", [ended_campaign, house_ads, house_ads_in_one_partition])
@pytest.mark.parametrize("restarts", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_clicks_that_end_with_what_drew_them_stop_nothing(change, restarts, caplog):
    world, sent = dealt(change, joiners=1 + restarts, per_second=20 if restarts else 8)
    while world.now < END:
        run_until(world, world.now + 7 * MINUTE)
        assert world.now < NOW + 30 * MINUTE or sent.times_ms[max(world.labels())] > world.now - 25 * MINUTE
        if restarts:
            world.restart()
    run_until(world, END + 20 * MINUTE)
    assert world.labels() == sent.labels
    assert (world.alarms(), caplog.text) == ({}, "")


@pytest.mark.slow
def test_an_outage_among_house_ads_is_still_one():
    outage = range(FAULT.start + 30 * MINUTE, FAULT.stop - 5 * MINUTE)
    world, sent = dealt(house_ads, lambda sent, _: faults.silence(sent, outage), per_second=20)
    run_until(world, END + 20 * MINUTE)
    assert sent.wrong_labels() == []
    assert "clicks_stopped" in world.alarms()


@pytest.mark.slow
def test_a_producer_without_keys_that_stays_with_each_partition_for_a_while_raises_nothing():
    def sticky(sent, _):
        in_order = sorted(sent.clicks, key=lambda click: click.arrival_ms)
        sent.clicks = [
            click._replace(partition=zlib.crc32(bytes(i // 250)) % 4) for i, click in enumerate(in_order)
        ]

    world, sent = dealt(sticky)
    assert_recovers(world, sent, 0)
    assert world.alarms() == {}


@pytest.mark.slow
def test_a_click_partition_that_lags_by_four_windows_is_waited_for():
    world, sent = dealt(faults.lagging_partition, during=range(FAULT.start, END))
    run_until(world, FAULT.start + 65 * MINUTE)
    seen = set()
    while world.now < FAULT.start + 100 * MINUTE:
        world.turn(25 * SECOND)
        (alarm,) = world.lasting_alarms().values()
        seen.add((alarm.cause, alarm.partitions, alarm.since_ms))
    ((cause, partitions, since_ms),) = seen
    assert (cause, partitions) == ("clicks_lag", (0,))
    assert abs(since_ms - FAULT.start) < 3 * MINUTE
    assert_recovers(world, sent, 0)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (faults.clock_ahead("impressions", HOUR), "impression_clock_ahead"),
        (faults.clock_ahead("clicks", 8 * HOUR), "click_clock_ahead"),
        (faults.stopped_clock("impressions"), "impression_clock_stopped"),
    ],
)
@pytest.mark.slow
def test_a_wrong_clock_is_named_and_costs_no_example(fault, cause):
    world, sent = dealt(fault)
    assert_named(world, sent, cause)
    assert max(event["time"] for event, _ in world.examples()) > FAULT.stop - 20 * MINUTE
    assert_recovers(world, sent, 0)


@pytest.mark.slow
def test_both_topics_in_one_wrong_time_zone_are_joined_by_their_own_times():
    always = range(NOW, END + HOUR)
    world, sent = dealt(
        faults.clock_ahead("impressions", 2 * HOUR), faults.clock_ahead("clicks", 2 * HOUR), during=always
    )
    run_until(world, END + 20 * MINUTE)
    assert world.labels() == sent.labels


def test_local_time_in_a_backlog_gives_the_right_labels():
    world, sent = dealt(faults.clock_ahead("impressions", 2 * HOUR), joiners=0)
    world.turn(DAY)
    world.drain()
    assert world.labels() == sent.labels
    assert world.alarms()["impression_clock_ahead"].span_ms == 2 * HOUR


@pytest.mark.parametrize(
    "fault", [faults.clock_ahead("impressions", HOUR), faults.stopped_clock("impressions")]
)
@pytest.mark.slow
def test_a_wrong_clock_in_a_log_that_was_loaded_later_is_found_by_its_clicks(fault):
    def loaded_later(sent, _):
        for topic in ("impressions", "clicks"):
            in_order = sorted(getattr(sent, topic), key=lambda each: each.arrival_ms)
            setattr(sent, topic, [each._replace(arrival_ms=NOW + 9 * DAY) for each in in_order])

    world, sent = dealt(fault, loaded_later, joiners=0, during=FAULT[: 35 * MINUTE])
    world.turn(9 * DAY)
    world.drain()
    assert sent.wrong_labels() == []
    assert served_share(world, sent) == pytest.approx(1, abs=0.1)
    assert max(sent.times_ms) in world.labels()
    assert "clocks_disagree" in world.alarms()


@pytest.mark.slow
def test_clicks_a_year_ahead_that_fill_the_table_leave_no_trace():
    world, sent = dealt(faults.clock_ahead("clicks", 365 * DAY), join={"max_clicks": 2000})
    assert_named(world, sent, "click_clock_ahead")
    assert max(position.floor_ms for position in world.positions()) < world.now
    world.restart()
    assert_recovers(world, sent, 0)


@pytest.mark.slow
def test_a_floor_that_format_1_stored_a_year_ahead_is_dropped():
    world, sent = dealt(joiners=0, impressions=1)
    fields = msgpack.unpackb(zlib.decompress(base64.b64decode((FOLDER / "position").read_text())))
    fields |= {"next_offset": 0, "reread_offset": 0, "counts": {}, "clicks_topic_id": "first"}
    fields |= {"floor_ms": NOW + 365 * DAY, "floor_reason": "too_many_clicks", "click_offsets": [90] * 4}
    world.commit_by_hand(0, 0, base64.b64encode(zlib.compress(msgpack.packb(fields))).decode())
    world.turn(HOUR)
    world.start_joiner()
    assert_recovers(world, sent, 0)


def test_83_lost_clicks_give_the_same_labels_with_one_joiner_and_with_six():
    labels = []
    for joiners in (1, 6):
        quarter = range(NOW + HOUR, NOW + HOUR + 15 * MINUTE)
        world, sent = dealt(
            faults.silence, joiners=0, impressions=6, per_second=5, rate=0.0184, during=quarter
        )
        world.turn(END - NOW + HOUR)
        for _ in range(joiners):
            world.start_joiner()
        world.run(MINUTE, turns=30)
        assert sent.wrong_labels() == []
        assert world.ledger()["read"] == len(sent.impressions)
        labels.append(world.labels())
    assert labels[0] == labels[1]


@pytest.mark.parametrize(
    ("fault", "cause"), [(faults.trickle, "clicks_stopped"), (faults.changed_ids, "clicks_unmatched")]
)
@pytest.mark.slow
def test_a_trickle_of_clicks_or_clicks_that_match_nothing_give_no_false_negative(fault, cause):
    world, sent = dealt(fault, joiners=2)
    assert_named(world, sent, cause)
    assert_recovers(world, sent, len(FAULT) + 33 * MINUTE)


@pytest.mark.parametrize("fault", [faults.dead_partition, faults.trickle])
@pytest.mark.slow
def test_resume_accepts_what_the_join_takes_for_a_fault(fault):
    world, sent = dealt(fault, during=range(FAULT.start, END + HOUR))
    run_until(world, FAULT.start + 45 * MINUTE)
    assert world.lasting_alarms()
    assert sent.wrong_labels() == []
    resume(world)
    run_until(world, END + 20 * MINUTE)
    assert max(sent.times_ms) in world.labels()


@pytest.mark.slow
def test_ids_that_never_matched_are_held_until_the_configuration_can_be_mended():
    world, _ = dealt(faults.changed_ids, during=range(NOW, END + HOUR))
    run_until(world, NOW + HOUR)
    assert list(world.lasting_alarms()) == ["clicks_unmatched"]
    assert world.ledger()["read"] == 0
    run_until(world, END)
    assert world.labels() == {}
    resume(world)
    run_until(world, END + 5 * MINUTE)
    assert world.labels()


@pytest.mark.slow
def test_the_end_of_a_flood_and_a_real_fall_to_a_third_are_no_outage():
    def flood_then_fall(sent, during):
        flooded = [each for each in sent.impressions[::2] if each.arrival_ms in during]
        sent.change(
            "clicks", range(during.stop, END + HOUR), lambda each: None if each.event["id"] % 3 else each
        )
        sent.clicks += [each._replace(partition=each.event["id"] // 2 % 4) for each in flooded]

    world, sent = dealt(flood_then_fall)
    run_until(world, END + 20 * MINUTE)
    assert len(world.labels()) == len(sent.impressions)


@pytest.mark.slow
def test_late_clicks_are_measured_with_a_window_that_would_hold_them():
    def a_fifth_late(sent, _):
        def later(click):
            time_ms = sent.times_ms[click.event["id"]] + 25 * MINUTE
            return click.stamped(time_ms)._replace(arrival_ms=time_ms)

        sent.clicks = [click if i % 5 else later(click) for i, click in enumerate(sent.clicks)]

    world, _ = dealt(a_fifth_late, joiners=2)
    run_until(world, END)
    lateness = Lateness.total(position.lateness for position in world.positions())
    assert lateness.late_share == pytest.approx(0.2, abs=0.03)
    assert 25 * MINUTE < lateness.window_ms < 50 * MINUTE
    assert "a window of 35m would hold them" in world.lasting_alarms()["window_too_short"].message


def test_healthy_traffic_shows_nearly_all_clicks_matched_and_none_late():
    world, _ = dealt()
    run_until(world, NOW + HOUR)
    assert world.ledger()["clicks"]["matched_share"] > 0.97
    assert Lateness.total(position.lateness for position in world.positions()).late_share == 0


def test_an_added_impression_partition_rereads_no_more_clicks_than_a_restart():
    world = World(impressions=1, join={"late": "10m"})
    world.live(*traffic(NOW, 15_000, SECOND, one_in=4))
    world.run(4 * HOUR)
    reread = []
    for change in (lambda: None, lambda: world.cluster.topics["impressions"].logs.append([])):
        change()
        before = world.cluster.fetched["clicks"]
        world.restart()
        world.run(5 * SECOND, turns=20)
        reread.append(world.cluster.fetched["clicks"] - before)
    assert reread[1] <= reread[0] + 10 < len(world.sent["clicks"]) / 4
    world.run(HOUR)
    assert world.labels() == world.oracle()


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.slow
def test_a_repeat_within_the_grace_counts_once_however_many_records_lie_between(restart):
    world = World(impressions=1)
    impressions, clicks = traffic(YEAR_2015, 50_000, 1)
    world.send("impressions", impressions)
    world.send("clicks", clicks)
    world.settle(turns=50)
    if restart:
        world.restart()
    world.send("impressions", impressions[:100])
    world.settle(turns=50)
    assert (world.ledger()["duplicates"], len(world.labels())) == (100, 50_000)


def test_the_same_join_serves_at_a_delay_of_30_seconds():
    world, sent = dealt(join={"window": "30s", "grace": "5s"})
    world.run(10 * MINUTE, turns=300)
    delays_ms = [
        at - event["time"]
        for at, (event, _) in zip(world.cluster.committed_ms, world.examples(), strict=True)
    ]
    assert 35 * SECOND <= min(delays_ms) <= np.median(delays_ms) <= 42 * SECOND
    soon = {
        id_ for (event, *_) in sent.clicks if event["time"] - sent.times_ms[id_ := event["id"]] <= 30 * SECOND
    }
    assert world.labels() == {id_: int(id_ in soon) for id_ in world.labels()}
