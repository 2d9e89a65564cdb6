"""Feeds damaged events and snapshots to the kernels. With NUMBA_BOUNDSCHECK=1, a stray read raises.

NUMBA_BOUNDSCHECK=1 python -m tests.events.fuzz SEED ROUNDS
"""

import json
import random
import sys
from collections import Counter

import msgpack
import numpy as np
import zstandard

from streamer.config import parse_config
from streamer.errors import FormatError
from streamer.events.batch import Batch
from streamer.events.encoding import from_json, to_python
from streamer.events.json_events import scan
from streamer.events.redact import Redactor
from streamer.features.extractor import Extractor
from streamer.formats.chunks import Assembler, EncodedSnapshot
from streamer.formats.model_files import read_model_file
from streamer.prepare.keys import KeyReader
from streamer.prepare.pages import split_pages
from streamer.serving.model import ServedModel
from tests.golden.make import FOLDER

FEATURES = {
    "categorical": ["a", "m", "m.k", "m.*", "l.k", "hour(time)", "host(u)", "lower(*)"],
    "numeric": ["n", "dot(v, v)"],
    "text": ["t"],
    "vectors": ["v"],
    "crosses": [["a", "t", "n"]],
    "timezone": "Europe/Berlin",
}
SEEDS = [
    {"v": [0.5, -2, "3"], "l": [{"k": "-1.50"}, [{"k": ["True"]}]], "u": "a://b@[::1]:8/İ", "m": {"k": [1]}},
    {"id": 7, "time": "2015-05-18T19:54:32.123+08:00", "a": [1, -200, 2.5, "x" * 40], "t": "Ёж 東京 😀 ß"},
    {"time": msgpack.Timestamp(2**35, 5), "id": "x", "m": {"k": {"z": [[]]}, 5: True}, "n": "-1.5e3"},
    {"id": 2**63, "n": [1e308, 0, None], "t": [12.5, "b" * 300], "time": "1431978872.5"},
]
JSON_SEEDS = [
    b'{"id": 12345678901234567890, "a": [1, -200, 2.5e-3, 0.12345678901234567, true, false, null], "m": {}}',
    '{"t":"Ёж 東京 😀 \\u00e9\\ud83d\\ude00\\n\\"","a":{"a":[[],{"b":-0.0}]},"b":"x"}'.encode(),
    json.dumps({"long": "x" * 40, "l": [0.1] * 17, **dict.fromkeys("abcdefghijkmnopq", 1)}).encode(),
    b"[1e1,1e1]",
    b'"a\\u0041"',
    b"[" * 16 + b"]" * 16,
]


def mutate(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at = rng.randrange(len(data) or 1)
        data[at : at + rng.choice([0, 1, 1, 1, 3, len(data)])] = rng.randbytes(rng.choice([0, 1, 1, 1, 4]))
    return bytes(data)


def mutate_json(data, rng):
    """Random bytes would nearly always end the scan at once, so half the changes use JSON's own."""
    if rng.random() < 0.5:
        return mutate(data, rng)
    at = rng.randrange(len(data))
    return data[:at] + bytes(rng.choices(b'{}[]",:\\u0189.eE-+ ad', k=rng.randrange(3))) + data[at + 1 :]


def fuzz_json(rng, rounds, outcomes):
    for _ in range(rounds):
        raw = mutate_json(rng.choice(JSON_SEEDS), rng)
        (event,) = scan(Batch.of([raw]))
        outcomes["JSON taken" if event else "JSON given up"] += 1
        assert not event or [event] == from_json([raw])


def fuzz_events(rng, rounds, outcomes):
    config = parse_config({"features": FEATURES})
    keys = KeyReader(config.impressions)
    extractor = Extractor(config.features)
    redactor = Redactor(["m.k", "t"])
    keeper = Redactor([], ["m.k.z", "l.k", "a"])
    for _ in range(rounds):
        # Alone in its buffer, an event cannot be overrun unnoticed.
        raw = mutate(msgpack.packb(rng.choice(SEEDS)), rng)
        events = Batch.of([raw])
        keys.read(events)
        pages = split_pages(events, rng.choice(["l", "m.k"]))
        extractor.extract(pages.items, pages.contexts, pages.message_of)
        to_python(pages.contexts.event(0))
        refused = extractor.extract(events)[1][0]
        outcomes["events refused" if refused else "events accepted"] += 1
        if not refused:
            unpacker = msgpack.Unpacker()
            unpacker.feed(raw)
            unpacker.skip()
            assert unpacker.tell() == len(raw)
            to_python(redactor.redact(events).event(0))
            to_python(keeper.redact(events).event(0))


def fuzz_snapshots(rng, rounds, outcomes):
    encoded = read_model_file(FOLDER / "model")[1][0]
    content = zstandard.decompress(encoded.data)
    (chunk,) = encoded.chunks()
    for _ in range(rounds):
        try:
            if rng.random() < 0.2:
                assert Assembler().add(mutate(chunk, rng)) in (None, encoded)
                continue
            # The checksum is made to fit, or nothing would get past it.
            model = ServedModel.of(
                EncodedSnapshot.wrap(encoded.metadata, zstandard.compress(mutate(content, rng)))
            )
            assert np.isfinite(model.score({"ad": 1, "price": 5}))
            outcomes["snapshots accepted"] += 1
        except FormatError:
            outcomes["snapshots refused"] += 1


if __name__ == "__main__":
    seed, count = map(int, sys.argv[1:])
    found = Counter()
    fuzz_events(random.Random(seed), count, found)
    fuzz_json(random.Random(seed), count // 2, found)
    fuzz_snapshots(random.Random(seed), count // 10, found)
    print(json.dumps(found))
