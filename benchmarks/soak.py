"""A long run on synthetic traffic in which every user is new. Memory, disk, topics and speed must level off.

    python -m benchmarks.soak [IMPRESSIONS]

The run takes minutes, so the settings that count in hours of the wall clock are shortened to match.
Exits 1 if something still grows in the last third. The table takes half of the default run to fill.
"""

import sys
import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from benchmarks.rig import Checks, Rig, folder_mb, open_rig, report, running, until
from benchmarks.traffic import Sender, Traffic
from streamer.admin.status import read_status

SHORTENED = {
    "snapshots": {"full_every": "30s", "keep": "1m"},
    "checkpoints": {"every": "30s"},
    "examples": {"retention": "2m"},
}
SAMPLES = 100


class Sample(NamedTuple):
    cpu_us_each: float
    memory_mb: float
    state_folder_mb: float
    snapshots_topic_mb: float
    checkpoints_topic_mb: float


def samples(rig: Rig, count: int) -> Iterator[Sample]:
    config = rig.configure("soak", **SHORTENED)
    rig.create_topics(config, retention_ms=90_000, segment_bytes=64 << 20)
    sender, step = Sender(config), count // SAMPLES
    with running(config, "run") as service:
        last_cpu_s, last_learned = 0.0, 0
        for stretch in Traffic(count, 1_430_000_000_000, ever_new=True).stretches():
            sender.send(stretch)
            if (sent := stretch.numbers[-1] + 1) % step == 0:
                learned = until(
                    lambda s=sent: (n := read_status(config)["examples"]) >= s - 3_000_000 and [n]
                )[0]
                cpu_s = sum(service.cpu_times()[:2])
                yield Sample(
                    (cpu_s - last_cpu_s) / max(learned - last_learned, 1) * 1e6,
                    service.memory_info().rss / 1e6,
                    folder_mb(config.state_dir),
                    *(rig.topic_mb(config.topic(kind)) for kind in ("snapshots", "checkpoints")),
                )
                last_cpu_s, last_learned = cpu_s, learned
        sender.flush()
        service.terminate()
        service.wait()
    with running(config, "run", "--drain") as drain:
        drain.wait()
    status = read_status(config)
    fill = status["learners"]["default"]["fill"]["share"]
    print(f"learned {status['examples']:,} of {count:,}; {fill:.0%} of the table is in use")
    if status["examples"] != count:
        raise RuntimeError(f"not every impression was learned: {status['ledger']}, {status['learners']}")


def checks(rig: Rig, count: int) -> Checks:
    began_s, table = time.monotonic(), []
    for sample in samples(rig, count):
        table.append(sample)
        print(
            f"{len(table):3}% {time.monotonic() - began_s:5.0f} s", *(f"{v:8.1f}" for v in sample), flush=True
        )
    for name, column in zip(Sample._fields, np.transpose(table), strict=True):
        typical = np.median if name == "cpu_us_each" else np.max
        thirds = [typical(part) for part in np.array_split(column, 3)]
        yield f"{name}, by thirds: {', '.join(f'{v:.1f}' for v in thirds)}", thirds[2] <= 1.15 * thirds[1]


if __name__ == "__main__":
    with open_rig({"log.retention.check.interval.ms": 10_000, "log.initial.task.delay.ms": 10_000}) as opened:
        sys.exit(not report(checks(opened, int(sys.argv[1]) if sys.argv[1:] else 200_000_000)))
