"""`streamer init`: a first configuration."""

import shlex
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from streamer.cli import table_options as table
from streamer.cli.options import DEFAULT_CONFIG


def init(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A table, or sample events as JSON Lines.")],
    out: Annotated[
        Path, typer.Option("--config", "-c", metavar="FILE", help="The file to write. It must not exist.")
    ] = DEFAULT_CONFIG,
    label: table.Label = None,
    id: table.Id = None,
    time: table.Time = None,
    columns: table.Columns = None,
    time_format: table.TimeFormat = None,
    decimal: table.Decimal = None,
) -> None:
    """Write a new configuration that fits a table or sample events."""
    from streamer_replay.init import propose, write_config
    from streamer_replay.init.writing import already_exists

    if out.exists():
        raise already_exists(out)
    options = table.table_options(
        label=label, id=id, time=time, columns=columns, time_format=time_format, decimal=decimal
    )
    proposal = propose(file, options)
    write_config(proposal, out)

    uses = ", ".join(f"{count} {use}" for use, count in sorted(Counter(proposal.features.values()).items()))
    print(f"Wrote {out} with these features: {uses}.")
    for name, reason in proposal.left_out.items():
        print(f"Left out {name!r}: {reason}.")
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
