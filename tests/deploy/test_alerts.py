"""Rules, dashboard, runbook and manual all speak of the same metrics and alerts."""

import re
import subprocess
from pathlib import Path

import pytest
import yaml

from streamer import Scorer
from streamer.formats.alarms import Alarm, Cause
from streamer.monitoring.metrics import Metric
from streamer.serving.http import metrics as http_metrics
from tests.monitoring.stand_in import program

ROOT = Path(__file__).parents[2]
CASES = Path(__file__).with_name("alert_cases.yml")
GROUPS = yaml.safe_load((ROOT / "deploy/prometheus/alerts.yml").read_text())["groups"]
RULES = [rule for group in GROUPS for rule in group["rules"]]


def metrics_in(path):
    names = re.findall(r"\bstreamer_[a-z_]+", Path(ROOT, path).read_text())
    return {name.removesuffix("_bucket") for name in names}


@pytest.mark.slow
def test_each_alert_fires_in_its_case_and_in_no_other():
    assert set(re.findall(r'alertname="(\w+)"', CASES.read_text())) == {rule["alert"] for rule in RULES}
    done = subprocess.run([program("promtool"), "test", "rules", CASES], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def scorer_metrics():
    counters = http_metrics.Counters()
    counters.answered("/score", 200, 0.001)
    text = http_metrics.render_metrics(Scorer(), counters).decode()
    return set(re.findall(r"^# TYPE (\w+)", text, re.MULTILINE))


@pytest.mark.parametrize(
    "path",
    [
        "deploy/prometheus/alerts.yml",
        "deploy/grafana/dashboard.json",
        "docs/reference/metrics.md",
        "docs/operations.md",
    ],
)
def test_every_metric_named_exists(path):
    existing = {metric.full_name for metric in Metric} | scorer_metrics()
    assert metrics_in(path)
    assert metrics_in(path) - existing == set()


def alerts_for(alarm):
    for rule in RULES:
        matchers = re.findall(r'(cause|severity)=~?"(.*?)"', rule["expr"])
        if matchers and all(re.fullmatch(pattern, getattr(alarm, label)) for label, pattern in matchers):
            yield rule


def test_every_alarm_has_exactly_one_alert_of_its_severity_and_is_in_the_manual():
    for alarm in (*(Alarm(cause, 0) for cause in Cause), Alarm(Cause.FIELD_VANISHED, 0, mattered=True)):
        severities = [rule["labels"]["severity"] for rule in alerts_for(alarm)]
        assert severities == ([] if alarm.severity == "note" else [alarm.severity]), alarm
        assert not severities or f"`{alarm.cause}`" in (ROOT / "docs/operations.md").read_text()


def test_the_manual_lists_every_metric():
    listed = metrics_in("docs/reference/metrics.md")
    assert ({metric.full_name for metric in Metric} | scorer_metrics()) - listed == set()


def test_each_alert_points_to_its_own_runbook_entry():
    entries = re.findall(r"^### (\w+)$", (ROOT / "docs/operations.md").read_text(), re.MULTILINE)
    assert entries == [rule["alert"] for rule in RULES]
    for rule in RULES:
        assert rule["annotations"]["runbook"] == f"docs/operations.md#{rule['alert'].lower()}"
