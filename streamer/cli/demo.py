from pathlib import Path
from typing import Annotated

import typer


def demo(
    avito: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Replay these Avito files, and not generated ones.")
    ] = None,
    seconds: Annotated[float, typer.Option(min=1, help="How long the replay takes.")] = 20,
) -> None:
    """Watch the whole loop: a local Kafka, replayed traffic, the service and a scorer."""
    import signal

    from streamer_replay.demo import run_demo

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    run_demo(avito, seconds)
