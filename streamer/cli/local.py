"""`streamer broker` and `streamer demo`, for trying Streamer out on one machine."""

import signal
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer


def broker(
    port: Annotated[
        int, typer.Option(min=1, max=65535, help="The port on 127.0.0.1. Further nodes take the next ones.")
    ] = 9092,
    folder: Annotated[Path, typer.Option("--dir", help="Where the broker keeps its data.")] = Path("kafka"),
    nodes: Annotated[
        int, typer.Option(min=1, max=9, help="With 3, topics have 3 replicas, and one node may fail.")
    ] = 1,
    controller_port: Annotated[
        int | None,
        typer.Option(min=1, max=65535, help="The first controller's port. By default, a free one."),
    ] = None,
) -> None:
    """Run Apache Kafka on loopback, until interrupted."""
    from streamer.broker.cluster import LocalCluster

    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, signal.default_int_handler)
    cluster = LocalCluster(folder, port, nodes, controller_port=controller_port)
    with suppress(KeyboardInterrupt), cluster:
        print(f"Kafka is ready at {cluster.address}", flush=True)
        for node in cluster.nodes if nodes > 1 else ():
            print(
                f"Node {node.id} at {node.address} is process {node.process and node.process.pid}", flush=True
            )
        cluster.wait()


def demo(
    avito: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Replay these Avito files, and not generated ones.")
    ] = None,
    seconds: Annotated[float, typer.Option(min=1, help="How long the replay takes.")] = 20,
) -> None:
    """Watch the whole loop: a local Kafka, replayed traffic, the service and a scorer."""
    from streamer_replay.demo import run_demo

    run_demo(avito, seconds)
