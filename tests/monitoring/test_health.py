import pytest

from streamer.monitoring.health import OUTSIDE_GROUP_MS, STALL_MS
from tests.monitoring.stand_in import StandIn


def test_a_starting_service_is_alive_but_not_ready():
    service = StandIn()
    service.now_ms += 10 * STALL_MS
    assert service.probes() == (200, 503)
    assert service.start().probes() == (200, 200)


@pytest.mark.parametrize("role", ["join", "learn"])
def test_either_role_without_progress_fails_both_checks(role):
    service = StandIn().start().work()
    getattr(service, role).report.moved_ms -= STALL_MS + 1
    assert service.probes() == (503, 503)
    assert f"{role}: stalled" in service.text("/healthz")
    assert service.metric("healthy", role=role) == 0
    assert service.answers()["healthy"]["level"] == "bad"


def test_holding_for_an_outage_the_gate_or_a_lease_is_healthy():
    service = StandIn().start().work(60, read=0, examples=0)
    service.join.report.waiting_for, service.join.report.lag_ms = "outage", 3_600_000
    service.learn.report.status.gate = "the click rate fell"
    assert service.probes() == (200, 200)
    service.learn.report.active = False
    service.join.report = service.join.report.without_partitions(service.now_ms)
    assert service.probes() == (200, 200)
    assert service.text("/readyz") == "join: spare, with no partition\nlearn: standing by\n"


def test_a_joiner_may_be_out_of_its_group_for_a_while_but_not_for_ever():
    service = StandIn(["join"]).start()
    service.join.report = service.join.report.without_partitions(None)
    service.now_ms += OUTSIDE_GROUP_MS
    assert service.probes() == (200, 503)
    service.now_ms += 1
    assert service.probes() == (503, 503)
