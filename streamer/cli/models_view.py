"""`streamer models list` and `inspect` for people."""

from streamer.admin.models import ModelList
from streamer.cli.status_view import plain_console, plain_table
from streamer.events.times import to_iso
from streamer.models.inspect import Inspection
from streamer.monitoring.text import figure, percent


def show_list(found: ModelList) -> None:
    console = plain_console()
    versions = plain_table("version", "model", "kind", "made", "examples", "bytes")
    for each in [*found["versions"], *found["challenger_versions"]]:
        made = to_iso(each["created_ms"])
        sizes = f"{each['examples']:,}", f"{each['bytes']:,}"
        versions.add_row(str(each["version"]), each["model"], each["kind"], made, *sizes)
    points = plain_table("restore point", "model", "made", "examples")
    for point in found["restore_points"]:
        made = to_iso(point["created_ms"])
        points.add_row(str(point["point"]), point["model"], made, f"{point['examples']:,}")
    console.print(versions, "", points, "", sep="\n")
    pin = "" if found["pinned"] is None else f", rolled back to version {found['pinned']}"
    console.print(f"Live: {found['live'] or 'none yet'}{pin}")
    for model, share in found["split"].items():
        console.print(f"Model {model} gets {percent(share)} of the traffic.")
    for model, version in found["challengers_pinned"].items():
        console.print(f"Model {model} is rolled back to version {version}.")


def show_inspection(found: Inspection) -> None:
    console = plain_console()
    console.print(
        f"After {found['examples']:,} examples, {found['used']:,} of {found['slots']:,} slots are in use "
        f"({found['share']:.1%}). {found['nonzero']:,} have an FTRL weight, "
        f"and {found['served']:,} reach scorers.\n"
    )
    table = plain_table("field or cross", "kind", "share of effect", "slots", "served", "slope")
    for group in found["groups"]:
        weight = f"{group['share']:.1%}", f"{group['used']:,}", f"{group['served']:,}"
        table.add_row(group["name"], group["kind"], *weight, figure(group["slope"], "+.3f"))
    console.print(table)
    if found["advice"]:
        console.print(found["advice"], style="yellow")
