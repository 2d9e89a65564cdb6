import json

import numpy as np
import pytest

from streamer.formats.alarms import Alarm, Cause
from streamer.formats.delays import Lateness, count_delays
from tests.monitoring.stand_in import StandIn, quality

NO_MATCH = {"clicks.matched": 0, "positives": 0}


@pytest.fixture
def service():
    return StandIn().start()


def verdict(service, question):
    answer = service.answers()[question]
    return answer["level"], answer["headline"]


def test_all_is_well_with_a_working_service(service):
    assert {answer["level"] for answer in service.work(3).answers().values()} == {"good"}


def test_a_starting_service_is_neither_praised_nor_blamed():
    assert {answer["level"] for answer in StandIn().answers().values()} == {"none"}


def test_clicks_read_during_the_first_window_are_not_missed(service):
    service.work(16, read=0, examples=0, **NO_MATCH)
    assert verdict(service, "missed") == ("none", "Too early")
    assert verdict(service.work(), "missed") == ("good", "No")


def test_ids_that_stop_matching_are_named_despite_a_long_good_past(service):
    answer = service.work(50).work(8, **NO_MATCH).answers()["missed"]
    assert answer["level"] == "bad"
    assert "id fields" in answer["detail"]


def test_one_of_several_joiners_does_not_judge_the_matches(service):
    service.join.report.topic_partitions = 8
    assert verdict(service.work(5, **{"clicks.matched": 25}), "missed") == ("none", "Shared")


def test_a_wrong_format_is_named_until_it_is_past(service):
    service.work(examples=0, **{"rejected.not_a_map": 5000, "clicks.rejected.no_id": 100})
    assert verdict(service, "healthy") == verdict(service, "missed") == ("bad", "100% rejected")
    assert "not_a_map" in service.answers()["healthy"]["detail"]
    assert verdict(service.work(11), "healthy") == ("good", "Yes")


def test_clicks_after_the_window_are_shown_with_a_window_that_would_hold_them(service):
    service.work(3).join.report.lateness = Lateness(950, count_delays(np.full(50, 1_500_000)).tolist())
    assert (
        service.answers()["missed"]["detail"]
        == "5% of clicks come after the window. A window of 35m would hold them."
    )


def test_an_outage_and_a_failure_to_publish_are_named(service):
    service.join.report.alarms = [alarm := Alarm(Cause.CLICKS_STOPPED, service.now_ms)]
    service.learn.report.status.gate = "a weight is not finite"
    assert alarm.message[1:] in service.answers()["missed"]["detail"]
    assert service.metric("alarm", cause="clicks_stopped") == 1
    labels = {"cause": "clicks_stopped", "severity": "critical", "model": "", "part": ""}
    assert service.metric("alarm_start_timestamp_seconds", **labels) == service.now_ms / 1000
    assert verdict(service, "missed") == ("bad", "Clicks stopped")
    assert "a weight is not finite" in service.answers()["fresh"]["detail"]


def test_in_a_fall_clicks_are_missed_and_models_are_fresh(service):
    fall = Alarm(Cause.CLICK_RATE_FELL, service.now_ms, ratio=0.4, subject="device = 2")
    service.work(3).learn.report.status.alarms = [fall]
    assert verdict(service, "missed") == ("bad", "Click rate fell")
    assert "device = 2" in service.answers()["missed"]["detail"]
    assert verdict(service, "calibrated") == ("warn", "Cannot tell")
    assert verdict(service, "fresh")[0] == "good"
    labels = {"cause": "click_rate_fell", "severity": "critical", "model": "default", "part": "device = 2"}
    assert service.metric("alarm_start_timestamp_seconds", **labels) == fall.since_ms / 1000


def test_a_script_is_a_warning_and_a_rise_changes_no_answer(service):
    status = service.work(3).learn.report.status
    before = service.answers()
    status.alarms = [Alarm(Cause.CLICK_RATE_ROSE, service.now_ms, service.now_ms, ratio=3.0)]
    assert service.answers() == before
    status.alarms = [Alarm(Cause.USER_SCRIPTED, service.now_ms, subject='user = "u-17"')]
    assert verdict(service, "learning") == ("warn", "User scripted")
    assert 'user = "u-17"' in service.answers()["learning"]["detail"]
    assert "u-17" not in service.text("/metrics")


def test_the_chart_of_the_click_rate_shows_a_fall_at_once(service):
    status = service.learn.report.status
    for clicks in [100] * 10 + [40] * 3:
        status.labelled_clicks += clicks
        status.labelled_impressions += 5000
        service.work(1)
    (chart,) = [
        each for each in json.loads(service.text("/live.json"))["charts"] if each["title"] == "Click rate"
    ]
    assert chart["series"]["clicked"][-4::3] == [2, 0.8]


def test_lag_with_progress_is_a_warning(service):
    service.learn.report.lag_offsets = 9000
    assert verdict(service, "healthy") == ("warn", "Behind")
    service.join.report.lag_ms = 3_600_000
    assert verdict(service, "healthy") == ("warn", "60 min behind")


def test_without_examples_the_learner_is_idle_and_its_model_grows_old(service):
    service.work().work(20, read=0, examples=0)
    assert verdict(service, "learning") == ("warn", "Idle")
    assert verdict(service, "fresh") == ("warn", "20 min old")


@pytest.mark.parametrize(("clicks", "level"), [(50, "none"), (120, "good"), (5000, "bad")])
def test_calibration_is_judged_against_chance(service, clicks, level):
    service.learn.report.status.recent = quality(clicks, calibration=1.2)
    assert service.answers()["calibrated"]["level"] == level


def test_charts_show_rates_and_stay_small_however_long_the_service_runs(service):
    throughput = json.loads(service.work(2000).text("/live.json"))["charts"][0]
    assert len(throughput["x"]) <= 150
    assert throughput["x"][-1] == service.now_ms
    assert throughput["series"]["learned"][-1] == pytest.approx(5000 / 60, abs=0.01)
