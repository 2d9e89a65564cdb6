"""`streamer status` and `train` for people."""

import sys
from collections.abc import Iterator
from typing import Any

from rich.console import Console
from rich.table import Table

from streamer.events.times import to_iso

_MEASURES = "log loss", "NE", "AUC", "calibration"
_LEDGER = "examples", "duplicates", "rejected", "skipped", "sampled_out"


def plain_console() -> Console:
    """Users' field names and values must not be read as markup, and a file has no width to fit."""
    return Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 200)


def plain_table(*columns: str) -> Table:
    return Table(*columns, box=None, pad_edge=False)


def figure(value: float | None, form: str = ".4f") -> str:
    return "-" if value is None else format(value, form)


def show_training(result: dict[str, Any]) -> None:
    console, table = plain_console(), plain_table("", *_MEASURES)
    for name, measures in result["models"].items():
        table.add_row(name, *map(figure, measures.values()))
    data = "synthetic examples" if result["synthetic"] else "examples"
    console.print(
        f"Learned {result['examples']:,} {data}, {result['clicks']:,} of them clicks, into {result['state']}."
    )
    if result["refused"]:
        console.print(
            f"{result['refused']:,} events were past a limit, and were not learned.", style="yellow"
        )
    console.print(table)


def show_status(report: dict[str, Any]) -> None:
    console = plain_console()
    _show_join(console, report["join"], report["ledger"])
    if not report["learners"]:
        console.print("No learner has reported yet.", style="bold")
        return
    table = plain_table("model", "", *_MEASURES, "recent NE")
    for model, learner in report["learners"].items():
        live = model == report["live"]
        state = f"{'live' if live else 'not live'}, {'running' if learner['running'] else 'stopped'}"
        console.print(f"Model {model}: {state}", style="bold")
        learned = f"{learner['examples']:,} examples, {learner['clicks']:,} clicks"
        console.print(f"  learned {learned}; {learner['lag_offsets']:,} offsets behind")
        if learner["version"]:
            console.print(f"  published version {learner['version']} at {to_iso(learner['published_ms'])}")
        for warning in _warnings(learner, report["pinned"] if live else None):
            console.print(f"  {warning}", style="yellow")
        for name, measures in learner["models"].items():
            recent = learner["recent"]["models"][name]["ne"]
            table.add_row(model, name, *map(figure, measures.values()), figure(recent))
    console.print()
    console.print(table)


def _show_join(console: Console, join: dict[str, Any], ledger: dict[str, Any]) -> None:
    console.print(f"Join: {join['state']}", style="bold")
    waiting = f"{join['waiting']:,} impressions wait, {join['lag_beyond_window']:,} beyond their window"
    console.print(f"  {join['processes']} process(es); {waiting}")
    parts = " + ".join(f"{part.replace('_', ' ')} {ledger[part]:,}" for part in _LEDGER)
    console.print(f"  read {ledger['read']:,} = {parts}")
    clicks = ledger["clicks"]
    share = figure(clicks["matched_share"], ".1%")
    console.print(f"  clicks read {clicks['read']:,}, matched {clicks['matched']:,} ({share})")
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


def _warnings(learner: dict[str, Any], pinned: int | None) -> Iterator[str]:
    if pinned is not None:
        yield f"scorers are rolled back to version {pinned}, until `streamer models resume`"
    if learner["gate"]:
        yield f"the gate holds the model back: {learner['gate']}"
    if learner["absent_fields"]:
        yield f"these fields never appear: {', '.join(learner['absent_fields'])}"
    if learner["passed_over"]:
        yield f"examples not learned: {_reasons(learner['passed_over'])}"
    if learner["lost_offsets"]:
        yield f"{learner['lost_offsets']:,} offsets of the examples topic expired before they were learned"
    if advice := learner["fill"]["advice"]:
        yield advice
