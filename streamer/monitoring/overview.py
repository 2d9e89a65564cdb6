"""Everything that the live page shows, as data. A process shows only what its roles know."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib.util import find_spec
from itertools import pairwise
from typing import Literal, NotRequired, TypedDict

import numpy as np

from streamer.distribution import how_to_install
from streamer.durations import spell_duration
from streamer.formats.alarms import Alarm, AlarmJson, as_json
from streamer.formats.arms_text import ARM_HEADER, arm_rows, arms_note
from streamer.formats.control import Status
from streamer.formats.delays import DELAY_EDGES_MS
from streamer.formats.ledger import ledger
from streamer.formats.quality import SliceQuality
from streamer.models import NAMES
from streamer.monitoring.answers import answers, is_calibrated
from streamer.monitoring.history import HistoryPoint
from streamer.monitoring.reading import Reading
from streamer.monitoring.reports import JoinReport
from streamer.monitoring.text import TextTable, figure, figures

_CHART_POINTS = 150
#: A rate is taken over this many points, since reports do not come in step with them.
_RATE_POINTS = 3
#: The click rate is that of as many impressions as usually draw so many clicks. Chance moves it by 7%.
_RATE_CLICKS = 200


class Chart(TypedDict):
    kind: Literal["line", "bar"]
    title: str
    note: str
    #: Times in milliseconds, or the names of bars.
    x: Sequence[int | str]
    series: Mapping[str, Sequence[float | None]]
    #: A value at which to draw a line across.
    mark: NotRequired[float]


class Moment(TypedDict):
    """A promotion, rollback or hold, to be marked on the charts."""

    time_ms: int
    label: str


class Overview(TypedDict):
    name: str
    model: str
    roles: Sequence[str]
    #: Each is an `Answer` with its "question".
    answers: list[dict[str, str]]
    alarms: list[AlarmJson]
    charts: list[Chart]
    #: The command that brings the library which draws them.
    to_install_charts: str | None
    moments: list[Moment]
    tables: list[TextTable]


def overview(reading: Reading, history: Sequence[HistoryPoint]) -> Overview:
    points = [*history, HistoryPoint.of(reading)]
    shown = history[:: -(len(history) // _CHART_POINTS + 1)][::-1]
    return {
        "name": reading.config.name,
        "model": reading.config.model,
        "roles": reading.roles,
        "answers": [
            {"question": asked, **said._asdict()} for asked, said in answers(reading, points).items()
        ],
        "alarms": [as_json(alarm) for alarm in sorted(reading.raised, key=_urgency, reverse=True)],
        "charts": list(_charts(reading, shown)),
        "to_install_charts": None if find_spec("chartkick") else how_to_install("chartkick"),
        "moments": list(_moments(points)),
        "tables": list(_tables(reading)),
    }


def _urgency(alarm: Alarm) -> tuple[bool, bool, int]:
    return alarm.lasts, alarm.lasts and alarm.pages, alarm.since_ms


def _moments(points: Sequence[HistoryPoint]) -> Iterator[Moment]:
    known = [(point.time_ms, point.routing) for point in points if point.routing]
    for (_, before), (time_ms, after) in pairwise(known):
        if label := ", ".join(after.changes_since(before)):
            yield Moment(time_ms=time_ms, label=label)


def _charts(reading: Reading, points: Sequence[HistoryPoint]) -> Iterator[Chart]:
    times_ms = [point.time_ms for point in points]

    def lines(title: str, note: str, series: Mapping[str, Sequence[float | None]]) -> Chart:
        return Chart(kind="line", title=title, note=note, x=times_ms, series=series)

    def quality(measure: Literal["ne", "calibration"]) -> dict[str, list[float | None]]:
        return {
            name: [point.quality[name][measure] if point.quality else None for point in points]
            for name in NAMES[::-1]
        }

    def per_second(key: str) -> list[float | None]:
        return _rates(points, lambda point: point.counts[key])

    joins = "join" in reading.roles
    learns = "learn" in reading.roles
    flow = {"impressions": per_second("read")} if joins else {}
    flow |= {"learned": _rates(points, lambda point: point.learned)} if learns else {}
    yield lines("Throughput", "events a second", flow)
    if learns:
        yield lines("Click rate", "per cent of the latest final labels", {"clicked": _click_rates(points)})
        loss = lines("Normalised entropy", "recent loss as served; 1 is the average rate's", quality("ne"))
        yield loss | {"mark": 1}
        yield lines("Calibration", "predicted clicks over real ones", quality("calibration")) | {"mark": 1}
    if joins:
        clicks = {"read": per_second("clicks.read"), "matched": per_second("clicks.matched")}
        yield lines("Clicks", "a second; a match comes one window later", clicks)
        yield _delays(reading, reading.join or JoinReport(reading.now_ms))
    waits = {"lag beyond the window": [point.lag_s for point in points]} if joins else {}
    waits |= {"model age": [point.model_age_s for point in points]} if learns else {}
    yield lines("Freshness", "seconds", waits)


def _rates(points: Sequence[HistoryPoint], count: Callable[[HistoryPoint], int | None]) -> list[float | None]:
    rates: list[float | None] = []
    for i, point in enumerate(points):
        earlier = points[max(i - _RATE_POINTS, 0)]
        before = count(earlier)
        after = count(point)
        elapsed_ms = point.time_ms - earlier.time_ms
        if before is None or after is None or after < before or elapsed_ms <= 0:
            rates.append(None)
        else:
            rates.append(round(1000 * (after - before) / elapsed_ms, 2))
    return rates


def _click_rates(points: Sequence[HistoryPoint]) -> list[float | None]:
    known = [point for point in points if point.learned is not None]
    if not known:
        return [None] * len(points)
    clicks = np.array([point.clicks for point in known])
    impressions = np.array([point.impressions for point in known])
    span = _RATE_CLICKS * np.ptp(impressions) / max(np.ptp(clicks), 1)
    starts = np.maximum(impressions.searchsorted(impressions - span, "right") - 1, 0)
    rates = [
        round(float(100 * each_clicks / shown), 4) if shown else None
        for each_clicks, shown in zip(clicks - clicks[starts], impressions - impressions[starts], strict=True)
    ]
    return [None] * (len(points) - len(known)) + rates


def _delays(reading: Reading, report: JoinReport) -> Chart:
    window = reading.config.join.window
    last = int(np.searchsorted(DELAY_EDGES_MS[:-1], window))
    return {
        "kind": "bar",
        "title": "Click delay",
        "note": f"clicks by delay, in doubling steps up to the window of {window}",
        "x": [spell_duration(edge_ms) for edge_ms in (*DELAY_EDGES_MS[:last].tolist(), window)],
        "series": {"clicks": report.delays[: last + 1].tolist()},
    }


def _tables(reading: Reading) -> Iterator[TextTable]:
    if reading.join:
        yield _ledger(reading.join)
    if status := reading.status:
        yield _predictors(status)
        if status.arms:
            yield TextTable("Arms", arms_note(status.arms), ARM_HEADER, arm_rows(status.arms))
        for field in dict.fromkeys(reading.config.monitoring.slices):
            yield _slices(field, [part for part in status.slices if part["field"] == field])


def _ledger(report: JoinReport) -> TextTable:
    account = ledger(report.counts)
    counts = {
        "read": account["read"],
        "examples": account["examples"],
        "duplicates": account["duplicates"],
        "sampled out": account["sampled_out"],
    }
    for fate, reasons in (
        ("rejected", account["rejected_by_reason"]),
        ("skipped", account["skipped_by_reason"]),
    ):
        counts |= {f"{fate}: {reason}": count for reason, count in reasons.items()} or {fate: 0}
    rows = [[name, f"{count:,}", f"{count / max(account['read'], 1):.1%}"] for name, count in counts.items()]
    if left_out := account["left_out"]:
        rows.append(["left out by where or unless", f"{left_out:,}", ""])
    if expired := account["expired_unread"]:
        rows.append(["deleted before they were read", f"{expired:,}", ""])
    return TextTable("Ledger", "since this process started", ["", "impressions", "share"], rows)


def _predictors(status: Status) -> TextTable:
    rows = [[name, *figures(status.recent["models"][name], (4, 3, 3, 2), "")] for name in NAMES[::-1]]
    note = f"as served, on the last {status.recent['examples']:,} examples"
    note += f"; table {status.fill['share']:.1%} full"
    if status.found_crosses:
        note += f"; found crosses: {', '.join(status.found_crosses)}"
    return TextTable("Predictors", note, ["", "log loss", "NE", "AUC", "calibration"], rows)


def _slices(field: str, parts: list[SliceQuality]) -> TextTable:
    rows = []
    flagged = []
    for i, part in enumerate(sorted(parts, key=lambda part: -part["impressions"])):
        loss = part["models"]["blend"]["log_loss"]
        calibration = part["models"]["blend"]["calibration"]
        counts = f"{part['impressions']:,.0f}", f"{part['clicks']:,.0f}"
        rows.append([part["value"], *counts, figure(loss, ".4f", ""), figure(calibration, ".2f", "")])
        if calibration is not None and not is_calibrated(calibration, part["clicks"]):
            flagged.append(i)
    header = ["", "impressions", "clicks", "log loss", "calibration"]
    return TextTable(f"By {field}", "the blend as served, on recent examples", header, rows, flagged)
