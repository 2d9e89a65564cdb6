"""`streamer init`: a first configuration."""

import shlex
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from streamer.cli import table_options as table
from streamer.cli.options import DEFAULT_CONFIG
from streamer.errors import StreamerError


def _topics(option: str, metavar: str, help: str) -> object:
    return typer.Option(
        option, metavar=metavar, help=help, rich_help_panel="To sample topics instead of a file"
    )


def init(
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="A table, or sample events as JSON Lines.")
    ] = None,
    out: Annotated[
        Path, typer.Option("--config", "-c", metavar="FILE", help="The file to write. It must not exist.")
    ] = DEFAULT_CONFIG,
    label: table.Label = None,
    id: table.Id = None,
    time: table.Time = None,
    columns: table.Columns = None,
    time_format: table.TimeFormat = None,
    decimal: table.Decimal = None,
    impressions: Annotated[str | None, _topics("--impressions", "TOPIC", "The topic of impressions.")] = None,
    clicks: Annotated[str | None, _topics("--clicks", "TOPIC", "The topic of clicks.")] = None,
    broker: Annotated[str | None, _topics("--broker", "HOST:PORT", "Default: 127.0.0.1:9092.")] = None,
    registry: Annotated[str | None, _topics("--schema-registry", "URL", "For Avro events.")] = None,
    name: Annotated[str | None, _topics("--name", "NAME", "The pipeline's name. Default: ads.")] = None,
) -> None:
    """Write a new configuration that fits a table, sample events or two topics."""
    from streamer_replay.init import propose, write_config
    from streamer_replay.init.topics import propose_from_topics
    from streamer_replay.init.writing import already_exists

    if out.exists():
        raise already_exists(out)
    options = table.table_options(
        label=label, id=id, time=time, columns=columns, time_format=time_format, decimal=decimal
    )
    if file and not any((impressions, clicks, broker, registry, name)):
        proposal = propose(file, options)
    elif impressions and clicks and not any((file, label, id, time, columns, time_format, decimal)):
        proposal = propose_from_topics(broker, impressions, clicks, name or "ads", registry)
    else:
        raise StreamerError("give either a FILE with its options, or --impressions TOPIC and --clicks TOPIC.")
    write_config(proposal, out)

    uses = ", ".join(f"{count} {use}" for use, count in sorted(Counter(proposal.features.values()).items()))
    print(f"Wrote {out} with these features: {uses}.")
    for column, reason in proposal.left_out.items():
        print(f"Left out {column!r}: {reason}.")
    if live := proposal.live:
        for source in (live.impressions, live.clicks):
            ids = " and ".join(map(repr, source.id_paths))
            print(f"{source.topic}: {source.format}, with the id in {ids} and the time in {source.time!r}.")
        matched = (
            f"{proposal.matched:,} sampled clicks match an impression. The window is {live.join.window}."
        )
        print(matched if proposal.matched else "No sampled click matches an impression: the ids are a guess.")
        print("Next: streamer doctor" + ("" if out == DEFAULT_CONFIG else f" -c {shlex.quote(str(out))}"))
        return
    for role, found in (("id", proposal.id), ("time", proposal.time)):
        if not found:
            print(f"Found no {role} column; replay and evaluate make {role}s up. --{role} names one.")
    if proposal.click_time and proposal.time:
        print(f"If {proposal.click_time!r} is the time of the click, replay can use it: see --click-time.")
    if proposal.label:
        given = {"--label": proposal.label, "--columns": columns, "--time-format": time_format}
        given |= {"--decimal": decimal, "-c": None if out == DEFAULT_CONFIG else str(out)}
        arguments = [word for option, value in given.items() if value for word in (option, value)]
        print(f"Next: streamer evaluate {shlex.join([str(file), *arguments])}")
