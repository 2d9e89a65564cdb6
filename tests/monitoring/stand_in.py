"""A service whose reports and clock a test sets by hand, behind the real monitor."""

import json
import shutil
import urllib.error
import urllib.request
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from streamer.config.load import parse_config
from streamer.formats.control import Status
from streamer.formats.delays import count_delays
from streamer.formats.positions import Wait
from streamer.models import NAMES
from streamer.monitoring.reading import Reading
from streamer.monitoring.reports import JoinReport, LearnReport
from streamer.monitoring.server import Monitor

START_MS = 1_800_000_000_000


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed; `source .ci/tools` installs it")


def get(url, **headers):
    """The status, text and headers of the answer."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        answer = opener.open(urllib.request.Request(url, headers=headers), timeout=30)
    except urllib.error.HTTPError as error:
        answer = error
    with answer:
        return answer.status, answer.read().decode(), answer.headers


def samples(text):
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def quality(clicks=2000, ne=0.9, calibration=1.01):
    measures = {"log_loss": 0.09, "ne": ne, "auc": 0.7, "calibration": calibration}
    return {"examples": 100_000, "clicks": clicks, "models": dict.fromkeys(NAMES, measures)}


def part(field, value, calibration=1.0):
    models = {name: {"log_loss": 0.1, "calibration": calibration} for name in NAMES}
    return {"field": field, "value": value, "impressions": 50_000.0, "clicks": 1000.0, "models": models}


class StandIn:
    def __init__(self, roles=("join", "learn"), **monitoring):
        monitoring = {"slices": ["country"], **monitoring}
        self.config = parse_config({"features": {"categorical": ["ad"]}, "monitoring": monitoring})
        self.roles, self.join, self.learn, self.now_ms = roles, None, None, START_MS
        self.monitor = Monitor(self.config.monitoring, self.read)
        self.heartbeats = {}

    def read(self):
        reports = [role.report if role else None for role in (self.join, self.learn)]
        return Reading(self.now_ms, self.config, tuple(self.roles), *reports, self.heartbeats)

    def start(self):
        """Bring the roles up, healthy, with a model just published."""
        if "join" in self.roles:
            report = JoinReport(self.now_ms, True, partitions=2, topic_partitions=2, waiting_for=Wait.WINDOW)
            self.join = SimpleNamespace(report=report)
        if "learn" in self.roles:
            status = Status(
                reported_ms=self.now_ms,
                running=True,
                topic_id="examples",
                next_offset=50,
                overall=quality(),
                recent=quality(),
                slices=[part("country", "de")],
                passed_over={"repeated": 3},
                lost_offsets=0,
                absent_fields=[],
                newest_event_ms=self.now_ms - 16 * 60_000,
                fill={"used": 100, "slots": 1000, "share": 0.1, "advice": None},
                gate="",
                first_look="running",
                version=7,
                published_ms=self.now_ms,
                snapshot_bytes=40_000,
            )
            self.learn = SimpleNamespace(report=LearnReport(self.now_ms, status, active=True))
        self.monitor.record()
        return self

    def work(self, minutes=1, delay_ms=5000, **changes):
        """Let time pass in which both roles move. `changes` replace each minute's counts."""
        counts = {"read": 5000, "examples": 5000, "positives": 100, "clicks.read": 100, "clicks.matched": 100}
        counts |= changes
        for _ in range(minutes):
            self.now_ms += 60_000
            if self.join:
                report = self.join.report
                report.moved_ms, report.counts = self.now_ms, report.counts + Counter(counts)
                # A click waits for as long as no impression leaves.
                report.waiting_clicks += 0 if counts["read"] else counts["clicks.read"]
                report.delays = report.delays + count_delays(np.full(counts["positives"], delay_ms))
            if self.learn:
                report, status = self.learn.report, self.learn.report.status
                report.moved_ms = self.now_ms
                if counts["examples"]:
                    status.overall["examples"] += counts["examples"]
                    status.published_ms = self.now_ms
            self.monitor.record()
        return self

    def text(self, path):
        return self.monitor.respond(path).body.decode()

    def probes(self):
        return tuple(self.monitor.respond(path).status for path in ("/healthz", "/readyz"))

    def metric(self, name, **labels):
        (value,) = [
            sample.value
            for sample in samples(self.text("/metrics"))
            if sample.name == f"streamer_{name}" and labels.items() <= sample.labels.items()
        ]
        return value

    def answers(self):
        """Keyed by each question's most telling word."""
        keys = ["healthy", "learning", "calibrated", "missed", "fresh"]
        answers = json.loads(self.text("/live.json"))["answers"]
        return {key: next(each for each in answers if key in each["question"]) for key in keys}
