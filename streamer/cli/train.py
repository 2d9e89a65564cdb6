"""`streamer train`: a warm start from recorded traffic."""

import json
from pathlib import Path
from typing import Annotated

import typer

from streamer.cli.option_groups import with_option_groups
from streamer.cli.options import DEFAULT_CONFIG, ConfigFile, Json
from streamer.cli.source_options import SourceArguments


@with_option_groups
def train(
    source: Annotated[Path, typer.Argument(help="A table, a log or an Avito folder.")],
    config_file: ConfigFile = DEFAULT_CONFIG,
    workers: Annotated[int, typer.Option(min=1, max=256, help="Cores to use.")] = 1,
    shards: Annotated[
        int | None,
        typer.Option(min=1, max=256, help="The model depends on this alone. Default: the workers."),
    ] = None,
    as_json: Json = False,
    *,
    reading: SourceArguments,
) -> None:
    """Learn historical logs into a state from which the service starts warm."""
    from streamer.cli.status_view import show_training
    from streamer.service import offline
    from streamer_replay.progress import tracked
    from streamer_replay.sources import config_for, open_source

    config = config_for(source, config_file)
    with open_source(source, config, reading.source_options()) as opened:
        examples = tracked(opened, len, "Training", opened.count)
        _, result = offline.train(
            config, examples, workers, shards, aliases=opened.aliases, has_times=opened.real_times
        )
    folder = config.state_dir / config.model
    if as_json:
        about = {"unfinished": opened.unfinished, "synthetic": opened.synthetic, "state": str(folder)}
        print(json.dumps({**result, **about}))
    else:
        show_training(result, opened.synthetic, folder)
