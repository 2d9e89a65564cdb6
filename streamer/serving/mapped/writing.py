"""Writes a mapped file, and adds later versions to it."""

import mmap
import os
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate, pairwise
from pathlib import Path

import msgspec
import numpy as np

from streamer.compiled.kernels import Array
from streamer.compiled.layout import ALIGNMENT, table_of
from streamer.events.hashing import hash_data
from streamer.serving.engine.arrays import EXAMPLE_MODEL, text_array
from streamer.serving.mapped.format import (
    CHECKSUM,
    EXAMPLE_SERVED,
    FORMAT,
    HEADER_BYTES,
    MAGIC,
    MAPPED_FORMAT,
    NEWEST,
    RECORD_BYTES,
    SERVED_AT,
    Served,
    digest_rows,
)
from streamer.serving.mapped.reading import Description
from streamer.serving.model import ServedModel
from streamer.serving.rows import Rows

#: For later records: some hundreds of versions.
_SPARE_BYTES = 8 << 20
_ZEROS = bytes(1 << 20)
#: Readers cannot write to the file, so they count no absent fields there.
_NO_COUNTS = np.zeros(0)


class MappedFile:
    """A new file, which takes the place of any at `path` once it is whole. The live model comes first."""

    def __init__(self, path: Path, models: Sequence[ServedModel]) -> None:
        self._path = path
        self._end = HEADER_BYTES
        self._newest = 0
        #: By its id, each array that has a place, and that place. Keeping the array keeps its id its own.
        self._places: dict[int, tuple[Array, int]] = {}
        #: The arrays of the next record.
        self._unwritten: list[Array] = []
        for model in models:
            for array in (model.rows.values, model.rows.latest, model.rows.earlier):
                self._reserve(array)
        record_at, served_at = self._plan_record(models)

        draft = path.with_name(f".{path.name}.new")
        draft.unlink(missing_ok=True)
        try:
            self._create(draft, self._end + _SPARE_BYTES)
            self._copies = [self._empty_copy(model.rows) for model in models]
            self._write_record(models, record_at, served_at)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        self._sources = [model.rows.values for model in models]

    @property
    def is_in_place(self) -> bool:
        with suppress(FileNotFoundError):
            return os.path.samestat(self._path.stat(), self._status)
        return False

    def add(self, models: Sequence[ServedModel]) -> bool:
        """Publish later versions. False if they need a new file; this one then takes no more."""
        if [id(model.rows.values) for model in models] != list(map(id, self._sources)):
            return False
        record_at, served_at = self._plan_record(models)
        if self._end > len(self._memory):
            return False
        self._write_record(models, record_at, served_at)
        return True

    def _create(self, draft: Path, size: int) -> None:
        # Read-only, since to shorten a file in place would crash the processes that map it.
        with open(draft, "x+b", opener=lambda name, flags: os.open(name, flags, 0o444)) as file:
            # A full disk is an error here. In a file with holes it would be a crash later.
            for start in range(0, size, len(_ZEROS)):
                file.write(_ZEROS[: size - start])
            file.flush()
            self._status = os.fstat(file.fileno())
            self._memory = np.frombuffer(mmap.mmap(file.fileno(), size), np.uint8)
        self._memory[: len(MAGIC)] = list(MAGIC)
        self._words(0)[FORMAT] = MAPPED_FORMAT

    def _reserve(self, array: Array) -> int:
        at = self._end
        self._places[id(array)] = array, at
        self._end += -(-array.nbytes // ALIGNMENT) * ALIGNMENT
        return at

    def _place(self, array: Array) -> int:
        if id(array) not in self._places:
            self._reserve(array)
            self._unwritten.append(array)
        return self._places[id(array)][1]

    def _view(self, array: Array) -> Array:
        return np.ndarray(array.shape, array.dtype, self._memory, self._places[id(array)][1])

    def _words(self, at: int) -> Array:
        return self._memory[at : at + HEADER_BYTES].view(np.int64)

    def _empty_copy(self, rows: Rows) -> Rows:
        return Rows(self._view(rows.values), self._view(rows.latest), self._view(rows.earlier), count=1)

    def _plan_record(self, models: Sequence[ServedModel]) -> tuple[int, int]:
        """Give all its arrays a place. Returns where the record starts, and where its `Served` is."""
        record_at = self._end
        self._end += HEADER_BYTES
        tables = [
            self._place(table_of(model.arrays._replace(counts=_NO_COUNTS), EXAMPLE_MODEL, self._place))
            for model in models
        ]
        return record_at, self._place(table_of(_served(models, tables), EXAMPLE_SERVED, self._place))

    def _write_record(self, models: Sequence[ServedModel], at: int, served_at: int) -> None:
        self._copies = [model.rows.copied_to(copy) for model, copy in zip(models, self._copies, strict=True)]
        while self._unwritten:
            array = self._unwritten.pop()
            self._view(array)[...] = array
        words = self._words(at)
        words[RECORD_BYTES : SERVED_AT + 1] = self._end - at, self._newest, len(self._memory), served_at
        words.view(np.uint64)[CHECKSUM] = hash_data(self._memory[at + 8 : self._end].tobytes())
        # One aligned store, so a reader sees this record or the last.
        self._words(0)[NEWEST] = self._newest = at


def _served(models: Sequence[ServedModel], tables: list[int]) -> Served:
    split = sorted(models[0].metadata.split.items())
    index_of = {model.name: index for index, model in enumerate(models)}
    name_bounds = pairwise(accumulate((len(text_array(name)) for name, _ in split), initial=0))
    rows = [(*bounds, index_of.get(name, 0)) for bounds, (name, _) in zip(name_bounds, split, strict=True)]
    digests = [
        digest_rows(each.rows.values, each.rows.latest, each.rows.earlier, each.rows.count) for each in models
    ]
    return Served(
        tables=np.array(tables, np.int64),
        digests=np.array(digests, np.uint64),
        split=np.array(rows, np.int64).reshape(-1, 3),
        shares=np.array([share for _, share in split], np.float64),
        names=text_array("".join(name for name, _ in split)),
        descriptions=np.frombuffer(msgspec.msgpack.encode(list(map(_describe, models))), np.uint8),
    )


def _describe(model: ServedModel) -> Description:
    without_rows = model.snapshot(np.zeros(0, np.int64), model.rows.values[:0])
    return Description(model.metadata, without_rows.encode(exact=True))
