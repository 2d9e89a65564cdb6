"""Turns a reading into Prometheus samples, at the moment of a scrape."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import Metric as Family

from streamer.distribution import version
from streamer.events.limits import Problem
from streamer.formats.alarms import NOTES, Cause
from streamer.formats.control import LOOKS_RUNNING, Status
from streamer.formats.delays import DELAY_EDGES_MS
from streamer.formats.ledger import ledger
from streamer.formats.positions import Skip, Wait
from streamer.monitoring.health import check
from streamer.monitoring.metrics import Metric
from streamer.monitoring.reading import Reading
from streamer.monitoring.reports import JoinReport

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

#: A metric, its value if it has one yet, and the values of its labels.
Sample = tuple[Metric, float | None, *tuple[str, ...]]

_VERSION = version()
_PROBLEMS = [problem.reason for problem in Problem if problem]
_SKIPS = [skip.value for skip in Skip]


def render(reading: Reading) -> bytes:
    return generate_latest(_Collector(reading)) + generate_latest(ProcessCollector(registry=None))


class _Collector:
    def __init__(self, reading: Reading) -> None:
        self._reading = reading

    def collect(self) -> Iterable[Family]:
        families: dict[Metric, Family] = {}
        for metric, value, *values in _samples(self._reading):
            if value is None:
                continue
            name = metric.full_name
            spec = metric.value
            if metric not in families:
                families[metric] = Family(name.removesuffix("_total"), spec.help, spec.kind)
            names = spec.labels
            if spec.kind == "histogram":
                name = f"{name}_bucket"
                names = (*names, "le")
            labels = dict(zip(names, values, strict=True), pipeline=self._reading.config.name)
            families[metric].add_sample(name, labels, float(value))
        return families.values()


def _samples(reading: Reading) -> Iterator[Sample]:
    yield Metric.INFO, 1, _VERSION
    for role, health in check(reading).items():
        yield Metric.HEALTHY, health.healthy, role
        yield Metric.READY, health.ready, role
    yield from _alarms(reading)
    if "join" in reading.roles:
        yield from _join(reading, reading.join or JoinReport(reading.now_ms))
    if "learn" in reading.roles:
        yield Metric.LEARNER_ACTIVE, bool(reading.learn and reading.learn.active), reading.config.model
    if reading.learn and reading.status:
        yield Metric.LEARNER_LAG_OFFSETS, reading.learn.lag_offsets, reading.config.model
        yield Metric.ROLLED_BACK, reading.learn.pinned, reading.config.model
        yield Metric.SNAPSHOT_AGE_SECONDS, reading.model_age_s, reading.config.model
        yield from _learn(reading.status, reading.config.model)
        yield from _quality(reading.status, reading.config.model)


def _by_reason(metric: Metric, counts: Mapping[str, int], reasons: list[str]) -> Iterator[Sample]:
    """Every reason starts at zero, because Prometheus does not see a series' first value as an increase."""
    for reason, count in {**dict.fromkeys(reasons, 0), **counts}.items():
        yield metric, count, reason


def _alarms(reading: Reading) -> Iterator[Sample]:
    causes = {alarm.cause for alarm in reading.alarms}
    for cause in Cause:
        if cause not in NOTES:
            yield Metric.ALARM, cause in causes, cause.value
    starts_ms = {}
    for alarm in reading.alarms:
        model = reading.config.model if reading.status and alarm in reading.status.alarms else ""
        # Only a page names its part. A warning's may be a user's id.
        part = alarm.subject if alarm.pages else ""
        starts_ms[alarm.cause.value, alarm.severity, model, part] = alarm.since_ms
    for labels, start_ms in starts_ms.items():
        yield Metric.ALARM_START_TIMESTAMP_SECONDS, start_ms / 1000, *labels


def _join(reading: Reading, report: JoinReport) -> Iterator[Sample]:
    join = reading.config.join
    account = ledger(Counter(report.counts))
    delays = report.delays
    yield Metric.IMPRESSIONS_READ_TOTAL, account["read"]
    yield Metric.EXAMPLES_TOTAL, account["examples"]
    yield Metric.POSITIVES_TOTAL, account["positives"]
    yield Metric.IMPRESSIONS_DUPLICATE_TOTAL, account["duplicates"]
    yield from _by_reason(Metric.IMPRESSIONS_REJECTED_TOTAL, account["rejected_by_reason"], _PROBLEMS)
    yield from _by_reason(Metric.IMPRESSIONS_SKIPPED_TOTAL, account["skipped_by_reason"], _SKIPS)
    yield Metric.IMPRESSIONS_SAMPLED_OUT_TOTAL, account["sampled_out"]
    yield Metric.IMPRESSIONS_LEFT_OUT_TOTAL, account["left_out"]
    yield Metric.CLICKS_OF_LEFT_OUT_TOTAL, account["clicks"]["of_left_out"]
    yield Metric.IMPRESSIONS_EXPIRED_TOTAL, account["expired_unread"]
    yield Metric.CLICKS_READ_TOTAL, account["clicks"]["read"]
    yield Metric.CLICKS_MATCHED_TOTAL, account["clicks"]["matched"]
    yield from _by_reason(Metric.CLICKS_REJECTED_TOTAL, account["clicks"]["rejected_by_reason"], _PROBLEMS)
    edges = [*(str(edge_ms / 1000) for edge_ms in DELAY_EDGES_MS[:-1].tolist()), "+Inf"]
    for edge, count in zip(edges, delays.cumsum().tolist(), strict=True):
        yield Metric.CLICK_DELAY_SECONDS, count, edge
    # The second half of the window begins at the nearest edge of the histogram.
    halfway = np.abs(np.log(DELAY_EDGES_MS * 2 / join.window)).argmin()
    yield Metric.POSITIVES_LATE_TOTAL, int(delays[halfway + 1 :].sum())
    yield Metric.CLICKS_LATE_RATIO, report.lateness.late_share
    yield Metric.JOIN_LAG_SECONDS, report.lag_ms / 1000
    yield Metric.JOIN_OUTAGE, report.waiting_for is Wait.OUTAGE
    yield Metric.JOIN_PARTITIONS, report.partitions
    yield Metric.JOIN_WINDOW_SECONDS, (join.window + join.grace) / 1000
    yield Metric.CLICK_TABLE_FILL_RATIO, report.held_clicks / join.max_clicks


def _learn(status: Status, model: str) -> Iterator[Sample]:
    yield Metric.LEARNED_EXAMPLES_TOTAL, status.overall["examples"], model
    yield Metric.LEARNED_CLICKS_TOTAL, status.overall["clicks"], model
    for reason, count in status.passed_over.items():
        yield Metric.EXAMPLES_PASSED_OVER_TOTAL, count, model, reason
    yield Metric.LEARNER_LOST_OFFSETS, status.lost_offsets, model
    yield Metric.NEWEST_EXAMPLE_TIMESTAMP_SECONDS, status.newest_event_ms / 1000 or None, model
    yield Metric.ABSENT_FIELDS, len(status.absent_fields) + len(status.unusable_fields), model
    yield Metric.TABLE_FILL_RATIO, status.fill["share"], model
    yield Metric.GATE_CLOSED, bool(status.gate), model
    yield Metric.FIRST_LOOK_RUNNING, status.first_look == LOOKS_RUNNING if status.first_look else None, model
    yield Metric.SNAPSHOT_VERSION, status.version, model
    yield Metric.SNAPSHOT_BYTES, status.snapshot_bytes, model


def _quality(status: Status, model: str) -> Iterator[Sample]:
    yield Metric.RECENT_CLICKS, status.recent["clicks"], model
    for predictor, measures in status.recent["models"].items():
        yield Metric.RECENT_LOG_LOSS, measures["log_loss"], model, predictor
        yield Metric.RECENT_NE, measures["ne"], model, predictor
        yield Metric.RECENT_AUC, measures["auc"], model, predictor
        yield Metric.RECENT_CALIBRATION, measures["calibration"], model, predictor
    for part in status.slices:
        field = part["field"]
        value = part["value"]
        yield Metric.SLICE_CLICKS, part["clicks"], model, field, value
        for predictor, of_slice in part["models"].items():
            yield Metric.SLICE_LOG_LOSS, of_slice["log_loss"], model, field, value, predictor
            yield Metric.SLICE_CALIBRATION, of_slice["calibration"], model, field, value, predictor
