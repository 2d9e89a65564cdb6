"""`streamer replay`: recorded traffic into the impression and click topics."""

from pathlib import Path
from typing import Annotated

import typer

from streamer.cli import table_options as table
from streamer.cli.options import DEFAULT_CONFIG, ConfigFile

replay = typer.Typer(help="Send a recorded log to the impression and click topics.", no_args_is_help=True)

Speed = Annotated[
    float | None, typer.Option("--speed", metavar="X", help="A multiple of real time. Default: flat out.")
]


@replay.command("table")
def replay_table(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="CSV, TSV, JSON Lines or Parquet; gzip too.")],
    config_file: ConfigFile = DEFAULT_CONFIG,
    label: table.Label = None,
    clicks: table.ClicksFile = None,
    id: table.Id = None,
    time: table.Time = None,
    click_time: table.ClickTime = None,
    columns: table.Columns = None,
    time_format: table.TimeFormat = None,
    decimal: table.Decimal = None,
    seed: table.Seed = 0,
    speed: Speed = None,
) -> None:
    """Send a labelled table, or a log of impressions and one of clicks."""
    from streamer.config import load_config
    from streamer_replay.pairs import open_pair
    from streamer_replay.send import send, send_logs
    from streamer_replay.tables import open_table

    config = load_config(config_file)
    options = table.table_options(
        label=label,
        id=id,
        time=time,
        click_time=click_time,
        columns=columns,
        time_format=time_format,
        decimal=decimal,
        seed=seed,
    )
    if clicks:
        with open_pair(file, clicks, options, config) as pair:
            sent = send_logs(pair.impressions(), pair.clicks(), config, speed=speed, total=pair.logged)
    else:
        with open_table(file, options, config) as rows:
            sent = send(rows, config, speed=speed, total=rows.count)
    print(
        f"Sent {sent.impressions:,} impressions to {config.impressions.topic} "
        f"and {sent.clicks:,} clicks to {config.clicks.topic}."
    )
