from collections import Counter

from tests.chaos.storm import run_storm


def test_every_promise_holds_through_kills_a_freeze_a_lost_disk_and_a_broker_restart():
    done, broken = run_storm(200_000, Counter(kill=5, lose_disk=1, freeze=2, restart_broker=1), say=print)
    assert broken == dict.fromkeys(broken, 0)
    assert done["models_checked"] >= 2


def test_the_storm_finds_doubles_when_examples_are_committed_without_their_offsets():
    _, broken = run_storm(120_000, Counter(kill_joiner=3), safeguards=False)
    assert broken["doubled"] > 0
