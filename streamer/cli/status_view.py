"""`streamer status` for people."""

from collections.abc import Iterator
from typing import Any

from rich.console import Console
from rich.table import Table

from streamer.events.times import to_iso


def plain_console() -> Console:
    """Users' field names and values must not be read as markup."""
    return Console(markup=False, highlight=False, emoji=False)


def figure(value: float | None, form: str = ".4f") -> str:
    return "-" if value is None else format(value, form)


def show_status(report: dict[str, Any]) -> None:
    console, join, ledger = plain_console(), report["join"], report["ledger"]
    console.print(f"Join: {join['state']}", style="bold")
    console.print(
        f"  {join['processes']} process(es); {join['waiting']:,} impressions wait, {join['lag_beyond_window']:,} beyond their window"
    )
    console.print(
        f"  read {ledger['read']:,} = examples {ledger['examples']:,} + duplicates {ledger['duplicates']:,} + "
        f"rejected {ledger['rejected']:,} + skipped {ledger['skipped']:,} + sampled out {ledger['sampled_out']:,}"
    )
    clicks = ledger["clicks"]
    console.print(
        f"  clicks read {clicks['read']:,}, matched {clicks['matched']:,} ({figure(clicks['matched_share'], '.1%')})"
    )
    for what, reasons in (
        ("rejected impressions", ledger["rejected_by_reason"]),
        ("skipped impressions", ledger["skipped_by_reason"]),
        ("rejected clicks", clicks["rejected_by_reason"]),
        (
            "lost impressions",
            {"expired_unread": ledger["expired_unread"]} if ledger["expired_unread"] else {},
        ),
    ):
        if reasons:
            console.print(f"  {what}: {_reasons(reasons)}", style="yellow")
    if not report["learners"]:
        console.print("No learner has reported yet.", style="bold")
        return
    table = Table("model", "", "log loss", "NE", "AUC", "calibration", "recent NE", box=None, padding=(0, 2))
    for model, learner in report["learners"].items():
        state = ("live" if model == report["live"] else "not live") + (
            ", running" if learner["running"] else ", stopped"
        )
        console.print(f"Model {model}: {state}", style="bold")
        console.print(
            f"  learned {learner['examples']:,} examples, {learner['clicks']:,} clicks; {learner['lag_offsets']:,} offsets behind"
        )
        if learner["version"]:
            console.print(f"  published version {learner['version']} at {to_iso(learner['published_ms'])}")
        for warning in _warnings(learner, report["pinned"] if model == report["live"] else None):
            console.print(f"  {warning}", style="yellow")
        for name, measures in learner["models"].items():
            table.add_row(
                model, name, *map(figure, measures.values()), figure(learner["recent"]["models"][name]["ne"])
            )
    console.print()
    console.print(table)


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
        yield f"{learner['lost_offsets']:,} offsets of the examples topic were deleted before they were learned"
    if advice := learner["fill"].get("advice"):
        yield advice
