"""`streamer doctor` and `streamer rejects`."""

import json
from typing import Annotated

import typer

from streamer.cli.options import DEFAULT_CONFIG, ConfigFile, Json, load_config

_COLOURS = {"ok": "green", "warning": "yellow", "fault": "red"}
_EVENT_CHARACTERS = 500


def doctor(config_file: ConfigFile = DEFAULT_CONFIG, as_json: Json = False) -> None:
    """Check the configuration against the live cluster, and say how to fix each fault. Changes nothing."""
    from streamer.doctor.examination import examine
    from streamer.monitoring.text import inert

    findings = []
    for finding in examine(load_config(config_file)):
        findings.append(finding)
        if not as_json:
            level = typer.style(f"{finding.level:8}", _COLOURS[finding.level], bold=True)
            typer.echo(f"{level}{finding.check:12}{inert(finding.message)}")
            if finding.fix:
                typer.echo(f"{'':20}{inert(finding.fix)}")
    faults = sum(finding.level == "fault" for finding in findings)
    if as_json:
        print(json.dumps({"ok": not faults, "findings": [each._asdict() for each in findings]}, indent=2))
    else:
        print(f"\nFound {faults or 'no'} fault{'s' * (faults != 1)}.")
    raise typer.Exit(1 if faults else 0)


def rejects(
    config_file: ConfigFile = DEFAULT_CONFIG,
    last: Annotated[int, typer.Option(min=0, max=1000, metavar="N", help="How many to show.")] = 10,
    as_json: Json = False,
) -> None:
    """Show what the service has refused and why: counts by reason, and the latest events."""
    from streamer.admin.rejects import read_rejects
    from streamer.monitoring.text import inert

    report = read_rejects(load_config(config_file), last)
    if as_json:
        print(json.dumps(report, indent=2))
        return
    older = "" if report["complete"] else "; older ones were not counted"
    print(f"{report['total']:,} rejected{older}." if report["total"] else "Nothing has been rejected.")
    for row in report["counts"]:
        print(inert(f"{row['count']:>11,}  {row['topic']}  {row['reason']}: {row['detail']}"))
    for each in report["latest"]:
        where = f"{each['topic']}, partition {each['partition']}, offset {each['offset']}"
        shown = each["note"] or json.dumps(each["event"], ensure_ascii=False)
        print("\n" + inert(f"{each['rejected_at']}  {each['reason']}  ({where})"))
        print("  " + inert(shown[:_EVENT_CHARACTERS]) + "..." * (len(shown) > _EVENT_CHARACTERS))
