from collections import Counter

import pytest

from benchmarks.rig import until
from tests.chaos import plans
from tests.chaos.brokers import PATIENCE_S, three_brokers
from tests.chaos.faults import Plan
from tests.chaos.feeds import BacklogFeed, LiveFeed, PageFeed
from tests.chaos.processes import Program
from tests.chaos.storm import run_storm

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


@pytest.fixture(scope="module")
def shared_brokers():
    with three_brokers() as brokers:
        yield brokers


@pytest.fixture
def brokers(shared_brokers):
    until(shared_brokers.are_in_sync, PATIENCE_S)
    return shared_brokers


@pytest.mark.parametrize(
    ("feed", "plan"),
    [(PageFeed, plans.SHORT_BACKLOG), (LiveFeed, plans.SHORT_LIVE)],
    ids=["backlog of pages", "live"],
)
def test_every_promise_holds_while_brokers_and_processes_fail(brokers, feed, plan):
    done, broken = run_storm(brokers, feed(), plan)
    assert broken == dict.fromkeys(broken, 0)
    assert done["models_checked"] >= 2


def test_the_storm_finds_doubles_when_examples_are_committed_without_their_offsets(brokers):
    plan = Plan([], Counter(kill_joiner=1))
    _, broken = run_storm(brokers, BacklogFeed(), plan, program=Program("tests.chaos.node"))
    assert broken["doubled"] > 0
