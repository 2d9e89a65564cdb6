import signal
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer


def broker(
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port on 127.0.0.1.")] = 9092,
    folder: Annotated[Path, typer.Option("--dir", help="Where the broker keeps its data.")] = Path("kafka"),
) -> None:
    """Run a one-node Apache Kafka on loopback, until interrupted."""
    from streamer.broker.node import LocalBroker

    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, signal.default_int_handler)
    with suppress(KeyboardInterrupt), LocalBroker(folder, port) as node:
        print(f"Kafka is ready at {node.address}", flush=True)
        node.wait()
