import signal
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from streamer.cli.options import DEFAULT_CONFIG, ConfigFile, Json, load_config, show, time_ms


def run(
    config_file: ConfigFile = DEFAULT_CONFIG,
    role: Annotated[
        Literal["join", "learn"] | None, typer.Option(help="Run only one of the two roles.")
    ] = None,
    drain: Annotated[
        bool,
        typer.Option("--drain", help="Take the topics as complete: work to their end, publish and exit."),
    ] = False,
) -> None:
    """Run the service: join impressions with clicks, learn, and publish snapshots."""
    from streamer.run import ROLES, Service
    from streamer.threads import share_one_heap

    share_one_heap()
    service = Service(load_config(config_file), [each for each in ROLES if role in (None, each)], drain)
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, lambda *_: service.stop())
    service.run()


def examples(
    config_file: ConfigFile = DEFAULT_CONFIG,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write this Parquet file instead.")
    ] = None,
    from_: Annotated[
        str | None, typer.Option("--from", metavar="TIME", help="Only impressions from this time on.")
    ] = None,
    to: Annotated[str | None, typer.Option(metavar="TIME", help="Only those before this time.")] = None,
) -> None:
    """Print the committed examples so far, as JSON Lines."""
    from streamer.admin.examples import write_json_lines

    config = load_config(config_file)
    between = time_ms("--from", from_), time_ms("--to", to)
    if output is None:
        write_json_lines(config, sys.stdout.buffer, *between)
        return
    from streamer_replay.parquet_export import write_parquet

    print(f"Wrote {write_parquet(config, output, *between):,} examples to {output}.")


def status(config_file: ConfigFile = DEFAULT_CONFIG, as_json: Json = False) -> None:
    """Show progress, the ledger and each model's quality."""
    from streamer.admin.status import read_status
    from streamer.cli.status_view import show_status

    show(read_status(load_config(config_file)), as_json, show_status)


def compile_() -> None:
    """Compile the kernels now, as when building an image. Otherwise the first start does it."""
    from streamer.precompile import compile_kernels

    compile_kernels()
