"""`streamer status` and `train` for people."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Final

from rich.console import Console
from rich.table import Table

from streamer.admin.status import JoinStatus, LearnerStatus, PipelineStatus
from streamer.events.times import to_iso
from streamer.formats.alarms import AlarmJson
from streamer.formats.arms_text import ARM_HEADER, arm_rows, arms_note
from streamer.formats.control import LOOKS_RUNNING
from streamer.formats.ledger import Ledger
from streamer.formats.quality import Arms
from streamer.monitoring.text import figure, figures, inert, percent
from streamer.service.offline import Training

_MEASURES = "log loss", "NE", "AUC", "calibration"
_DIGITS = 4, 4, 4, 4
_LEDGER: Final = ("examples", "duplicates", "rejected", "skipped", "sampled_out")


def plain_console() -> Console:
    """Users' field names and values must not be read as markup, and a file has no width to fit."""
    return Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 200)


def plain_table(*columns: str) -> Table:
    return Table(*columns, box=None, pad_edge=False)


def show_training(result: Training, synthetic: bool, folder: Path) -> None:
    console, table = plain_console(), plain_table("", *_MEASURES)
    for name, measures in result["models"].items():
        table.add_row(name, *figures(measures, _DIGITS))
    data = "synthetic examples" if synthetic else "examples"
    console.print(
        f"Learned {result['examples']:,} {data}, {result['clicks']:,} of them clicks, into {folder}."
    )
    if result["refused"]:
        console.print(
            f"{result['refused']:,} events were past a limit, and were not learned.", style="yellow"
        )
    console.print(table)


def show_status(report: PipelineStatus) -> None:
    console = plain_console()
    for alarm in (*report["alarms"], *report["notes"]):
        _show_alarm(console, alarm)
    _show_join(console, report["join"], report["ledger"])
    if not report["learners"]:
        console.print("No learner has reported yet.", style="bold")
        return
    table = plain_table("model", "as served", *_MEASURES, "recent NE")
    for model, learner in report["learners"].items():
        live = model == report["live"]
        share = report["split"].get(model)
        role = "live" if live else f"{percent(share)} of the traffic" if share else "not live"
        state = f"{role}, {'running' if learner['running'] else 'stopped'}"
        console.print(f"Model {model}: {state}", style="bold")
        learned = f"{learner['examples']:,} examples, {learner['clicks']:,} clicks"
        console.print(f"  learned {learned}; {learner['lag_offsets']:,} offsets behind")
        if learner["published_ms"] is not None:
            console.print(f"  published version {learner['version']} at {to_iso(learner['published_ms'])}")
        if learner["found_crosses"]:
            console.print(f"  found crosses: {', '.join(learner['found_crosses'])}")
        pinned = report["pinned"] if live else report["challengers_pinned"].get(model)
        for warning in _warnings(learner, pinned):
            console.print(f"  {warning}", style="yellow")
        for name, measures in learner["models"].items():
            recent = learner["recent"]["models"][name]["ne"]
            table.add_row(model, name, *figures(measures, _DIGITS), figure(recent, ".4f"))
    console.print()
    console.print(table)
    if report["arms"]:
        _show_arms(console, report["arms"])


def _show_arms(console: Console, arms: Arms) -> None:
    table = plain_table(*ARM_HEADER)
    for row in arm_rows(arms):
        table.add_row(*map(inert, row))
    console.print("", table, arms_note(arms), sep="\n")


def _show_alarm(console: Console, alarm: AlarmJson) -> None:
    # A message may quote a value from the events.
    message = inert(alarm["message"])
    if alarm["model"]:
        message = f"model {alarm['model']}: {message}"
    if alarm["severity"] == "note":
        console.print(f"Note of {alarm['since']}: {message}")
    elif alarm["until"] is None:
        word, style = ("Alarm", "bold red") if alarm["severity"] == "critical" else ("Warning", "bold yellow")
        console.print(f"{word} since {alarm['since']}: {message}", style=style)
        console.print(f"  {alarm['fix']}")
    else:
        console.print(f"From {alarm['since']} to {alarm['until']}: {message}", style="yellow")


def _show_join(console: Console, join: JoinStatus, ledger: Ledger) -> None:
    console.print(f"Join: {join['state']}", style="bold")
    waiting = f"{join['waiting']:,} impressions wait, {join['lag_beyond_window']:,} beyond their window"
    console.print(f"  {join['processes']} process(es); {waiting}")
    parts = " + ".join(f"{part.replace('_', ' ')} {ledger[part]:,}" for part in _LEDGER)
    console.print(f"  read {ledger['read']:,} = {parts}")
    clicks = ledger["clicks"]
    if ledger["left_out"]:
        left_out = f"{ledger['left_out']:,} events, which had {clicks['of_left_out']:,} clicks"
        console.print(f"  left out by where or unless: {left_out}")
    share = figure(clicks["matched_share"], ".1%")
    console.print(f"  clicks read {clicks['read']:,}, matched {clicks['matched']:,} ({share} of those due)")
    if window := join["window_for_late_clicks"]:
        late = figure(join["late_share"], ".0%")
        console.print(
            f"  {late} of recent clicks came after the window; a window of {window} would hold them"
        )
    if wrong := ledger["wrong_clock"] + clicks["wrong_clock"]:
        console.print(
            f"  {wrong:,} events had a wrong clock, and were joined by their arrival", style="yellow"
        )
    for what, reasons in (
        ("rejected impressions", ledger["rejected_by_reason"]),
        ("skipped impressions", ledger["skipped_by_reason"]),
        ("rejected clicks", clicks["rejected_by_reason"]),
    ):
        if reasons:
            console.print(f"  {what}: {_reasons(reasons)}", style="yellow")
    if ledger["expired_unread"]:
        console.print(
            f"  {ledger['expired_unread']:,} impressions expired before they were read", style="yellow"
        )


def _reasons(counts: dict[str, int]) -> str:
    return ", ".join(f"{reason} {count:,}" for reason, count in counts.items())


def _warnings(learner: LearnerStatus, pinned: int | None) -> Iterator[str]:
    if pinned is not None:
        yield f"scorers are rolled back to version {pinned}, until `streamer models resume`"
    if learner["gate"]:
        yield f"scorers keep the last model: {learner['gate']}"
    if learner["running"] and learner["first_look"] not in ("", LOOKS_RUNNING):
        yield f"the first look is {inert(learner['first_look'])}"
    if learner["absent_fields"]:
        yield f"these fields never appear: {', '.join(learner['absent_fields'])}"
    for name, why in learner["unusable_fields"].items():
        yield f"the field {name} is unusable: {why}"
    if learner["passed_over"]:
        yield f"examples not learned: {_reasons(learner['passed_over'])}"
    if learner["lost_offsets"]:
        yield f"{learner['lost_offsets']:,} offsets of the examples topic expired before they were learned"
    if advice := learner["fill"]["advice"]:
        yield advice
