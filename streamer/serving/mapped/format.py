"""The layout of a mapped file, and the kernel that checks one.

    header | each model's rows | a record | a record | ... | zeros

A *record* is one version of all that is served. It holds tables of arrays, and the arrays that no earlier
record has. The rows are shared by all versions, as `Rows` describes.

Invariant: a record, and the rows that it counts, are complete before the header names it, and never change.
"""

from typing import NamedTuple

import numpy as np

from streamer.compiled.kernels import F32, F64, I32, I64, U8, U64, Entry, kernel
from streamer.compiled.layout import ALIGNMENT, NO_BYTES, bytes_at, reader, words_at
from streamer.events.hashing import combine, hash_bytes
from streamer.serving.engine import failures
from streamer.serving.engine.arrays import model_at
from streamer.serving.rows import row_of

MAGIC = b"STRMAPED"
#: Rises whenever `Served` or `ModelArrays` changes, or what the kernels make of them.
MAPPED_FORMAT = 1
#: The words of the header. NEWEST has where the newest record starts.
_MAGIC, FORMAT, NEWEST = range(3)
#: The first words of a record. Its checksum covers all the rest of it, and the first has 0 for PREVIOUS.
CHECKSUM, RECORD_BYTES, PREVIOUS, FILE_BYTES, SERVED_AT = range(5)
#: Of the header, and of the words at the start of a record.
HEADER_BYTES = ALIGNMENT
#: The columns of `Served.split`. A challenger that has not come yet has 0 for MODEL, which is the live one.
NAME_START, NAME_STOP, MODEL = range(3)
_MAGIC_WORD = int.from_bytes(MAGIC, "little")
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Served(NamedTuple):
    #: For each model, the live one first: where its table is, and the `digest_rows` of its rows.
    tables: I64
    digests: U64
    #: For each challenger in the order of their names, a row and its share of the traffic.
    split: I64
    shares: F64
    names: U8
    #: For Python, a `Description` of each model, as msgpack.
    descriptions: U8


EXAMPLE_SERVED = Served(
    np.zeros(0, np.int64), np.zeros(0, np.uint64), np.zeros((0, 0), np.int64), np.zeros(0), NO_BYTES, NO_BYTES
)
served_at = reader(EXAMPLE_SERVED)


@kernel
def digest_rows(values: F32, latest: I32, earlier: I32, count: int) -> np.uint64:
    """It is the same whatever later versions have added."""
    digest = hash_bytes(bytes_at(values.ctypes.data, count * values.strides[0]), 0, count * values.strides[0])
    for slot in range(len(latest)):
        if latest[slot]:
            row = row_of(latest, earlier, count, np.uint64(slot))
            digest += combine(_MIXER * np.uint64(slot), np.uint64(row)) if row else np.uint64(0)
    return digest


@Entry
def check_file(base: int, size: int, known: int) -> int:
    """Where the newest record of a mapped file starts, or a failure.

    `known` is what it returned last for this mapping, or 0. Only what has come since is checked.
    """
    if size < HEADER_BYTES:
        return failures.DAMAGED
    header = words_at(base, NEWEST + 1)
    if header[_MAGIC] != _MAGIC_WORD:
        return failures.DAMAGED
    if header[FORMAT] != MAPPED_FORMAT:
        return failures.OTHER_FORMAT
    newest = at = int(header[NEWEST])
    while at != known or not newest:
        if not HEADER_BYTES <= at <= size - HEADER_BYTES or at % ALIGNMENT:
            return failures.DAMAGED
        record = words_at(base + at, SERVED_AT + 1)
        if not HEADER_BYTES <= record[RECORD_BYTES] <= size - at:
            return failures.DAMAGED
        checksum = hash_bytes(bytes_at(base, size), at + 8, record[RECORD_BYTES] - 8)
        if np.int64(checksum) != record[CHECKSUM] or record[FILE_BYTES] != size or record[PREVIOUS] >= at:
            return failures.DAMAGED
        at = record[PREVIOUS]
    if not known:
        served = served_at(base + words_at(base + newest, SERVED_AT + 1)[SERVED_AT], base)
        for index in range(len(served.tables)):
            model = model_at(base + served.tables[index], base)
            digest = digest_rows(model.values, model.latest, model.earlier, model.facts[0].rows)
            if digest != served.digests[index]:
                return failures.DAMAGED
    return newest
