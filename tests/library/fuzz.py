"""Damages requests and files. It runs in a process of its own, where a crash shows as its exit code.

    python -m tests.library.fuzz FILE ROUNDS [LIBRARY]

Without a library it fuzzes requests through the same kernels as Numba compiles them. With NUMBA_BOUNDSCHECK=1
that catches an index past an array's end, even if that lies within the workspace.
"""

import ctypes
import json
import mmap
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import msgpack
import numpy as np

from streamer.compiled.layout import address_of
from streamer.library.entries import serve
from streamer.serving.engine import failures
from streamer.serving.engine.answering import PREDICT, RANK
from streamer.serving.engine.workspace import Workspace
from streamer.serving.mapped.format import check_file
from tests.conformance.make import cases
from tests.library import binding

ODD_VALUES = [
    None,
    True,
    -1,
    0,
    2**63,
    2**64 - 1,
    0.5,
    float("nan"),
    float("inf"),
    "",
    "bid",
    "a.b.c",
    "." * 40,
]
ODD_VALUES += ["x" * 300, "x" * 2000, [], [1] * 40, [[[]]], {}, {"bid": {"bid": 1}}, ["x" * 300], [None]]
KEYS = ["events", "candidates", "context", "model", "key", "bids", "reserve", "cap", "seen", "slots", "ends"]
KEYS += ["position_field", "reference_position", "explore", "seed"]
ODD_BYTES = [b"\xc1", b"\xdd\xff\xff\xff\xff", b"\xdf\x7f\xff\xff\xff", b"\xdb\xff\xff\xff\xff", b"\x91" * 40]
ODD_BYTES += [
    b"[" * 30,
    b"1e999999999999",
    b"9" * 400,
    b"0." + b"3" * 400,
    b"-Infinity",
    b"\\ud800",
    b"NaN",
    b'"',
]


def requests(rng):
    bodies = [
        {"events": [each["event"]] * 3, "context": each.get("context")} for each in cases("scores.jsonl")
    ]
    bodies += [each["request"] for each in cases("auctions.jsonl")] * 3
    while True:
        body = dict(rng.choice(bodies))
        for _ in range(rng.choice([0, 0, 1, 2])):
            body[rng.choice(KEYS)] = rng.choice(ODD_VALUES)
        if rng.random() < 0.2 and isinstance(listed := body.get("candidates"), list):
            body["candidates"] = [*listed, rng.choice(ODD_VALUES)]
        data = bytearray(json.dumps(body).encode() if rng.random() < 0.5 else msgpack.packb(body))
        for _ in range(rng.choice([0, 1, 1, 3])):
            at = rng.randrange(len(data) + 1)
            patch = rng.choice([rng.randbytes(1), rng.randbytes(1), b"", rng.choice(ODD_BYTES)])
            data[at : at + rng.choice([0, 1, 1, 5, 10_000])] = patch
        yield bytes(data)


def fenced_pages(size):
    """Memory between two pages that cannot be read."""
    page = mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
    for at in (0, page + size):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(address_of(memory) + at), page, 0) == 0
    return memory[page:-page]


def fuzz_requests(calls, rounds, rng):
    pages = fenced_pages(1 << 16)
    outcomes = Counter()
    for _, data in zip(range(rounds), requests(rng), strict=False):
        body = pages[: len(data)] if rng.random() < 0.2 else pages[len(pages) - len(data) :]
        body[:] = np.frombuffer(data, np.uint8)
        outcomes.update(min(call(body), 0) for call in calls)
    assert outcomes[0] > rounds / 10
    assert len(outcomes) > 10, outcomes
    assert outcomes.keys() <= {0, *failures.DETAILS} - {failures.DAMAGED, failures.NO_MEMORY}


def through_library(ask):
    def call(body):
        try:
            answer, _ = ask(body)
        except binding.RefusedError as error:
            return error.code
        probabilities = answer["probability"] if answer.dtype.names else answer
        assert ((probabilities > 0) & (probabilities < 1)).all()
        return 0

    return call


def through_numba(path, task):
    memory = np.fromfile(path, np.uint8)
    record = check_file(address_of(memory), len(memory), 0)

    def call(body):
        # It starts too small, so that every check of its room is tried.
        work = Workspace(1 << 16)
        while True:
            place = address_of(memory), record, work.pointer, work.size
            code = serve(*place, task, address_of(body), len(body), time.time_ns())
            if code != failures.NEEDS_WORKSPACE:
                return code
            work = work.grown()

    return call


def fuzz_file(library, path, rounds, rng):
    """A damaged file is refused, unless the damage is where no reader looks."""
    whole = path.read_bytes()
    used = len(whole.rstrip(b"\0"))
    body = {"events": [{"time": None} | each["event"] for each in cases("scores.jsonl")]}
    with binding.Model(library, path) as model:
        expected = model.score(body)[0].tolist()
    refused = 0
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(whole)
        for _ in range(rounds):
            at = rng.randrange(rng.choice([32, 40_000, used, used]))
            if is_cut := rng.random() < 0.03:
                file.truncate(at)
            else:
                file.seek(at)
                file.write(rng.choice([rng.randbytes(1), rng.randbytes(8), bytes(64), b"\xff" * 4]))
            try:
                with binding.Model(library, Path(file.name)) as model:
                    assert model.score(body)[0].tolist() == expected
            except OSError:
                refused += 1
            file.seek(at)
            file.write(whole[at:] if is_cut else whole[at : at + 64])
    assert refused > rounds / 3


def main(file, rounds, library_path=None):
    rng = random.Random(0)
    if library_path is None:
        fuzz_requests([through_numba(file, task) for task in (PREDICT, RANK)], int(rounds), rng)
        return
    library = binding.load(library_path)
    with binding.Model(library, Path(file)) as model:
        fuzz_requests([through_library(model.score), through_library(model.rank)], int(rounds), rng)
    fuzz_file(library, Path(file), int(rounds) // 30, rng)


if __name__ == "__main__":
    main(*sys.argv[1:])
