"""Time, peak memory and disk of the Avito replay at two sizes ten times apart, on synthetic files.

    python -m benchmarks.avito_scale SMALL_DIR LARGE_DIR

Each stage runs in a process of its own. The folders and their caches are left for other uses.
"""

import argparse
import multiprocessing
import os
import resource
import shutil
import sys
import time
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from streamer_replay.avito import generate, open_avito

MEMORY_LIMIT_GB = 4
#: How much dearer a row may be at the larger size, for the time to count as near-linear.
GROWTH_LIMIT = 1.5


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    memory_gb: float
    cache_gb: float


def run_stage(stage: str, folder: Path, searches: int) -> tuple[float, float, float]:
    wall_s, cpu_s = time.perf_counter(), time.process_time()
    if stage == "generate":
        generate(folder, searches)
    elif stage == "join":
        open_avito(folder)
    else:
        log = open_avito(folder)
        assert sum(len(rows.labels) for rows in log) == log.cache.counts["impressions"]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return time.perf_counter() - wall_s, time.process_time() - cpu_s, peak / 1e9


def size_gb(folder: Path) -> float:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                total += Path(parent, name).stat().st_size
    return total / 1e9


def measure(stage: str, folder: Path, searches: int) -> Cost:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        result = pool.submit(run_stage, stage, folder, searches)
        cache_gb = 0.0
        while wait([result], timeout=0.25).not_done:
            cache_gb = max(cache_gb, size_gb(folder / "streamer-cache"))
        return Cost(*result.result(), cache_gb)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("small", type=Path)
    parser.add_argument("large", type=Path)
    parser.add_argument("--searches", type=int, default=15_000_000, help="in the larger folder")
    arguments = parser.parse_args()

    joins = []
    for folder, searches in (
        (arguments.small, arguments.searches // 10),
        (arguments.large, arguments.searches),
    ):
        stages = ["join", "read"] if folder.exists() else ["generate", "join", "read"]
        if folder.exists():
            # This refuses a folder of other files, before its cache is deleted.
            generate(folder, searches)
            shutil.rmtree(folder / "streamer-cache", ignore_errors=True)
        costs = {stage: measure(stage, folder, searches) for stage in stages}
        counts = open_avito(folder).cache.counts
        cache_gb = size_gb(folder / "streamer-cache")
        print(
            f"synthetic: {counts['trainSearchStream']:,} stream rows, {counts['impressions']:,} impressions; "
            f"files {size_gb(folder) - cache_gb:.2f} GB, cache {cache_gb:.2f} GB "
            f"({costs['join'].cache_gb:.2f} GB while building)"
        )
        for stage, cost in costs.items():
            print(f"  {stage:9}{cost.wall_s:7.1f} s wall{cost.cpu_s:7.1f} s CPU{cost.memory_gb:6.2f} GB peak")
        sys.stdout.flush()
        joins.append(costs["join"])
        if max(cost.memory_gb for cost in costs.values()) >= MEMORY_LIMIT_GB:
            sys.exit(f"a stage needed {MEMORY_LIMIT_GB} GB or more")

    growth = joins[1].cpu_s / joins[0].cpu_s / 10
    print(f"CPU time per row of the join, larger size over smaller: {growth:.2f}")
    if growth > GROWTH_LIMIT:
        sys.exit("the join's time is not near-linear")


if __name__ == "__main__":
    main()
