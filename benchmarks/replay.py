"""Replay against a bare produce() loop that sends the same records, already encoded. The data is synthetic.

python benchmarks/replay.py [--rows N] [--broker HOST:PORT]
"""

import argparse
import resource
import tempfile
import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import duckdb
import msgspec

from streamer.broker.node import LocalBroker
from streamer.config import Config, parse_config
from streamer.kafka.clients import connect, producer
from streamer_replay.encode import to_examples
from streamer_replay.log import Rows
from streamer_replay.records import merge_rows
from streamer_replay.send import send
from streamer_replay.tables import TableOptions, open_table
from streamer_replay.topics import prepare_topics


def write_table(path: Path, rows: int) -> None:
    """Unsorted rows that give events of 16 fields, 1% of them clicked."""
    fields = [f"hash(i, {n}) % {10 ** (1 + n % 6)}" for n in range(14)]
    selected = [f"{sql} AS f{n}" if n % 2 else f"'v' || {sql} AS f{n}" for n, sql in enumerate(fields)]
    duckdb.sql(
        f"""SELECT 'i' || i AS id, 1700000000000 + hash(i) % {rows} AS time, {", ".join(selected)},
            (hash(i, 99) % 100 = 0)::INTEGER AS click FROM range({rows}) AS numbers(i)"""
    ).write_csv(str(path))


def measure(name: str, rows: int, work: Callable[[], object]) -> tuple[float, float]:
    wall_s, cpu_s = time.perf_counter(), time.process_time()
    work()
    wall_s, cpu_s = time.perf_counter() - wall_s, time.process_time() - cpu_s
    print(f"{name:24}{rows / wall_s:12,.0f} a second{rows / cpu_s:12,.0f} a CPU second", flush=True)
    return wall_s, cpu_s


def bare_loop(config: Config, records: list[tuple[bytes, bytes]]) -> None:
    prepare_topics(config)
    client = producer({"linger.ms": 20, **config.kafka})
    produce, topic = client.produce, config.impressions.topic
    for value, key in records:
        while True:
            try:
                produce(topic, value, key)
                break
            except BufferError:
                client.poll(0.01)
    client.flush()


def compare(config: Config, batches: list[Rows]) -> None:
    records = [
        pair for part in merge_rows(batches, config) for pair in zip(part.values, part.keys, strict=True)
    ]
    rows, admin = sum(map(len, batches)), connect(config.kafka)

    def run(name: str, work: Callable[[Config], object]) -> tuple[float, float]:
        replace, prefix = msgspec.structs.replace, f"benchmark-{uuid.uuid4().hex[:8]}"
        shown, clicked = (
            replace(config.impressions, topic=prefix),
            replace(config.clicks, topic=f"{prefix}-c"),
        )
        own = replace(config, impressions=shown, clicks=clicked)
        prepare_topics(own)
        spent = measure(name, rows, lambda: work(own))
        for deletion in admin.delete_topics([shown.topic, clicked.topic]).values():
            deletion.result()
        return spent

    for _ in range(3):
        bare = run("bare produce()", lambda own: bare_loop(own, records))
        ours = run("replay", lambda own: send(batches, own, progress=False))
        print(f"replay / bare: {bare[0] / ours[0]:.0%} by wall time, {bare[1] / ours[1]:.0%} by CPU time")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--broker", help="a running broker; by default one is started")
    parser.add_argument("--read-only", action="store_true", help="only read the table, and report memory")
    arguments = parser.parse_args()
    rows = arguments.rows
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        write_table(folder / "log.csv", rows)
        settings = {"features": {"categorical": [f"f{n}" for n in range(14)]}}
        config, batches = parse_config(settings), []

        def read() -> None:
            with open_table(folder / "log.csv", TableOptions(label="click"), config) as table:
                for batch in table:
                    if not arguments.read_only:
                        batches.append(batch)

        measure("check and sort a CSV", rows, read)
        print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10:,} MiB")
        if arguments.read_only:
            return
        to_examples(batches[0], config)
        measure("encode", rows, lambda: [len(to_examples(batch, config)) for batch in batches])
        address = arguments.broker or stack.enter_context(LocalBroker(folder / "kafka")).address
        compare(parse_config({**settings, "kafka": {"bootstrap.servers": address}}), batches)


if __name__ == "__main__":
    main()
