import os
import signal
import sys
from io import BufferedIOBase
from pathlib import Path
from threading import Event
from typing import Annotated, cast

import typer

from streamer.cli.options import DEFAULT_CONFIG, ConfigFile, ModelName, chosen_model, load_config
from streamer.errors import StreamerError

ModelFile = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Use a file from `streamer models export` or `follow`, and not Kafka."),
]


def score(
    file: Annotated[
        Path | None, typer.Argument(help="JSON Lines of events. Default: standard input.")
    ] = None,
    config_file: ConfigFile = DEFAULT_CONFIG,
    model_file: ModelFile = None,
    timeout: Annotated[float, typer.Option(min=0, help="Seconds to wait for a first model.")] = 15,
    name: ModelName = None,
) -> None:
    """Score events with the newest model. Each line in gives one line out."""
    from streamer.serving.lines import score_lines
    from streamer.serving.scorer import Scorer

    with sys.stdin.buffer if file is None or str(file) == "-" else file.open("rb") as lines:
        if model_file:
            scorer = Scorer.load(model_file)
        else:
            config = load_config(config_file)
            scorer = Scorer.subscribe(
                config.topic("snapshots"), config.kafka, timeout, name=chosen_model(name, config)
            )
        with scorer:
            failures = score_lines(scorer, cast(BufferedIOBase, lines), sys.stdout.buffer)
    if failures.count:
        raise StreamerError(f"{failures.count:,} line(s) could not be scored. The first: {failures.first}")


def serve(
    config_file: ConfigFile = DEFAULT_CONFIG,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535)] = 8080,
    model_file: ModelFile = None,
    cache: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Keep the last model here, to start while Kafka is down."),
    ] = None,
    workers: Annotated[int, typer.Option(min=1, max=256, help="Processes that share the port.")] = 1,
    name: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Follow this model, and not the live one.")
    ] = None,
) -> None:
    """Score and rank over HTTP. Set STREAMER_SERVE_TOKEN to require a bearer token."""
    from streamer.serving.http.server import serve_http
    from streamer.serving.scorer import Scorer

    if model_file:
        scorer = Scorer.load(model_file)
    else:
        config = load_config(config_file)
        scorer = Scorer.follow(config.topic("snapshots"), config.kafka, cache=cache, name=name)
    with scorer:
        serve_http(scorer, host, port, os.environ.get("STREAMER_SERVE_TOKEN"), workers)


def follow(
    file: Annotated[Path, typer.Argument(help="The file to keep.")],
    config_file: ConfigFile = DEFAULT_CONFIG,
    model_file: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write this model from `streamer models export` once, and exit."),
    ] = None,
    name: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Follow this model, and not the live one.")
    ] = None,
) -> None:
    """Keep the live model in a file, which any number of scorers on this host map."""
    from streamer.serving.keeper import keep_file, write_file
    from streamer.serving.scorer import Scorer

    if model_file:
        write_file(file, Scorer.load(model_file).model)
        return
    config = load_config(config_file)
    stopping = Event()
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, lambda *_: stopping.set())
    with Scorer.follow(config.topic("snapshots"), config.kafka, name=name) as scorer:
        keep_file(file, scorer, stopping)


def library(folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to put the files.")]) -> None:
    """Write libstreamer.so and streamer.h, the scorer for C, C++, Go and other languages."""
    from streamer.library.build import write_library

    write_library(folder)
    print(f"Wrote libstreamer.so and streamer.h to {folder}.")
