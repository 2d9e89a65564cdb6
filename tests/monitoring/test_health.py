import pytest

from streamer.formats.alarms import Alarm, Cause
from streamer.formats.positions import Wait
from streamer.monitoring.health import HUNG_MS, STALL_MS
from streamer.monitoring.reports import Heartbeat
from tests.monitoring.stand_in import StandIn


def test_a_starting_service_is_alive_but_not_ready():
    service = StandIn()
    service.now_ms += 10 * HUNG_MS
    assert service.probes() == (200, 503)
    assert service.start().probes() == (200, 200)


@pytest.mark.parametrize("role", ["join", "learn"])
def test_a_role_that_waits_for_kafka_is_not_healthy_but_is_not_restarted(role):
    service = StandIn().start().work()
    getattr(service, role).report.moved_ms -= 100 * STALL_MS
    service.heartbeats[role] = Heartbeat(service.now_ms, "Timed out waiting for controller")
    assert service.probes() == (200, 503)
    assert f"{role}: stalled, with no progress for 3000 s: Timed out" in service.text("/readyz")
    assert service.metric("healthy", role=role) == 0
    assert service.answers()["healthy"]["level"] == "bad"


@pytest.mark.parametrize("role", ["join", "learn"])
def test_a_role_whose_loop_hangs_is_restarted(role):
    service = StandIn().start().work()
    getattr(service, role).report.moved_ms -= HUNG_MS + 1
    service.heartbeats[role] = Heartbeat(service.now_ms - HUNG_MS - 1)
    assert service.probes() == (503, 503)


def test_holding_for_an_outage_the_guard_or_a_lease_is_healthy():
    service = StandIn().start().work(60, read=0, examples=0)
    service.join.report.waiting_for = Wait.OUTAGE
    service.join.report.lag_ms = 3_600_000
    service.learn.report.status.alarms = [Alarm(Cause.CLICK_RATE_FELL, service.now_ms)]
    assert service.probes() == (200, 200)
    service.learn.report.active = False
    service.join.report = service.join.report.without_partitions(service.now_ms)
    assert service.probes() == (200, 200)
    assert service.text("/readyz") == "join: spare, with no partition\nlearn: standing by\n"


def test_a_joiner_that_stays_out_of_its_group_is_not_healthy():
    service = StandIn(["join"]).start()
    service.join.report = service.join.report.without_partitions(None)
    service.now_ms += STALL_MS
    assert (service.probes(), service.metric("healthy", role="join")) == ((200, 503), 1)
    service.now_ms += 1
    assert (service.probes(), service.metric("healthy", role="join")) == ((200, 503), 0)
