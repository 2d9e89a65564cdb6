"""`streamer replay` sends recorded traffic to the two topics, and `streamer generate` makes some up."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from streamer.cli.option_groups import with_option_groups
from streamer.cli.options import DEFAULT_CONFIG, ConfigFile, load_config
from streamer.cli.source_options import AvitoArguments, TableArguments

replay = typer.Typer(help="Send a recorded log to the impression and click topics.", no_args_is_help=True)
generate = typer.Typer(help="Write synthetic data with known click probabilities.", no_args_is_help=True)

Speed = Annotated[
    float | None, typer.Option("--speed", metavar="X", help="A multiple of real time. Default: flat out.")
]


@replay.command("table")
@with_option_groups
def replay_table(
    file: Annotated[
        Path,
        typer.Argument(
            metavar="FILE", help="CSV, TSV, JSON Lines or Parquet: a file, folder or quoted pattern."
        ),
    ],
    config_file: ConfigFile = DEFAULT_CONFIG,
    *,
    reading: TableArguments,
    speed: Speed = None,
) -> None:
    """Send a labelled table, or a log of impressions and one of clicks."""
    from streamer_replay.pairs import open_pair
    from streamer_replay.send import send, send_logs
    from streamer_replay.tables import open_table

    config = load_config(config_file)
    options = reading.table_options()
    if reading.clicks:
        with open_pair(file, reading.clicks, options, config) as pair:
            sent = send_logs(pair.impressions(), pair.clicks(), config, speed=speed, total=pair.logged)
    else:
        with open_table(file, options, config) as table:
            sent = send(table, config, speed=speed, total=table.count)
    print(
        f"Sent {sent.impressions:,} impressions to {config.impressions.topic} "
        f"and {sent.clicks:,} clicks to {config.clicks.topic}."
    )


@replay.command("avito")
@with_option_groups
def replay_avito(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The contest's .tsv or .tsv.7z files.")],
    config_file: ConfigFile = DEFAULT_CONFIG,
    *,
    selection: AvitoArguments,
    seed: Annotated[int, typer.Option(help="Picks the users and the simulated click delays.")] = 0,
    speed: Speed = None,
) -> None:
    """Send Avito's context ads and their clicks. Writes a ready configuration if there is none."""
    from streamer_replay.avito import load_or_write_config, open_avito
    from streamer_replay.avito.files import source_files
    from streamer_replay.send import send

    # A mistyped folder should leave no configuration behind.
    source_files(folder)
    config = load_or_write_config(config_file)
    log = open_avito(folder, **asdict(selection), seed=seed, window_ms=config.join.window)
    log.check(config.features)
    sent = send(log, config, speed=speed, total=len(log))
    kind = "synthetic impressions" if log.synthetic else "impressions"
    print(
        f"Sent {sent.impressions:,} {kind} to {config.impressions.topic} "
        f"and {sent.clicks:,} clicks, at simulated times, to {config.clicks.topic}."
    )


@generate.command("avito")
def generate_avito(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write the nine files.")],
    searches: Annotated[int, typer.Option(help="Each gives about 1.6 impressions to replay.")] = 300_000,
    seed: Annotated[int, typer.Option(help="The same seed gives the same files.")] = 0,
) -> None:
    """Write synthetic files in the format of the Avito contest."""
    from streamer_replay import avito

    avito.generate(folder, searches, seed)
    print(f"{folder} holds synthetic Avito files with {searches:,} searches.")
