"""Feeds damaged Avro and Protobuf to the kernels, and holds what they accept to the libraries.

With NUMBA_BOUNDSCHECK=1, a stray read or write raises. Give it a NUMBA_CACHE_DIR of its own, since it
compiles the kernels with another `copy_bytes`.

NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=/tmp/checked python -m tests.ingest.fuzz_binary SEED SCHEMAS
"""

import json
import random
import sys
from collections import Counter

from streamer.compiled.kernels import inline
from streamer.events.batch import Batch
from streamer.events.limits import MAX_EVENT_BYTES
from streamer.ingest import transcoding
from streamer.ingest.framing import transcode_batch
from tests.ingest import random_avro, random_protobuf
from tests.ingest.random_values import varint, zigzag
from tests.protos import BidRequest

_MESSAGES = 8
_DAMAGED = 400
#: Bytes that are likely to mean something: small lengths, tags and indexes, and the edges of a varint.
_TELLING = [0, 1, 2, 3, 4, 8, 10, 16, 18, 0x7F, 0x80, 0xFF]


@inline
def checked_copy(target, to, source, start, size):
    assert min(to, start, size) >= 0
    for i in range(size):
        target[to + i] = source[start + i]


def mutate(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        at = rng.randrange(len(data) or 1)
        copied = rng.randrange(len(data) or 1)
        new = [
            b"",
            rng.randbytes(1),
            bytes([rng.choice(_TELLING)]),
            bytes([rng.choice(_TELLING)]),
            varint(2 ** rng.randrange(72) - rng.randrange(2)),
            data[copied : copied + rng.randrange(20)],
        ]
        data[at : at + rng.choice([0, 1, 1, 1, 1, 3, len(data)])] = rng.choice(new)
    return bytes(data)


def fuzz_schemas(rng, schemas, outcomes):
    for name, module in (("avro", random_avro), ("protobuf", random_protobuf)):
        for _ in range(schemas):
            case = module.random_case(rng, _MESSAGES)
            # Protobuf merges messages that follow each other.
            seeds = [*case.messages, case.messages[0] + case.messages[1]]
            damaged = [mutate(rng.choice(seeds), rng) for _ in range(_DAMAGED)]
            for declined in case._replace(messages=damaged).declined():
                outcomes[f"{name} {'declined' if declined else 'accepted'}"] += 1


def fuzz_room():
    """Events that end just before and just after the limit, with the longest value of a fixed size last."""
    sizes = range(MAX_EVENT_BYTES - 90, MAX_EVENT_BYTES - 20)
    uuid = {"type": "string", "logicalType": "uuid"}
    fields = [{"name": "a" * 40, "type": "bytes"}, {"name": "b", "type": uuid}]
    last = zigzag(36) + b"00000000-0000-0000-0000-000000000000"
    messages = [zigzag(size - 36) + bytes(size - 36) + last for size in sizes]
    avro = random_avro.case_of({"type": "record", "name": "R", "fields": fields}, messages)
    messages = [BidRequest(id="a" * size, imp=[{"sizes": [2**63]}]).SerializeToString() for size in sizes]
    for case in (avro, random_protobuf.case_of(BidRequest.DESCRIPTOR, messages)):
        assert set(case.declined()) == {False, True}
    # A copy that begins within the limit, and would end far beyond it.
    fields = [{"name": "a" * 5000, "type": "bytes"}]
    message = zigzag(sizes[0]) + bytes(sizes[0])
    assert random_avro.case_of({"type": "record", "name": "R", "fields": fields}, [message]).declined()[0]


def fuzz_prefixes(rng):
    for _ in range(500):
        message = bytes(rng.choices(_TELLING[:5], k=rng.randrange(10)))
        transcode_batch(Batch.of([message]), lambda _: None, bytes, has_indexes=True)


if __name__ == "__main__":
    transcoding.copy_bytes = checked_copy
    seed, count = map(int, sys.argv[1:])
    found = Counter()
    fuzz_schemas(random.Random(seed), count, found)
    fuzz_room()
    fuzz_prefixes(random.Random(seed))
    print(json.dumps(found))
