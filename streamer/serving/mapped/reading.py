"""Follows a mapped file from Python."""

import mmap
import os
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from streamer.compiled.kernels import U8
from streamer.compiled.layout import address_of, views
from streamer.errors import FormatError
from streamer.formats.chunks import SnapshotMetadata
from streamer.formats.snapshots import Snapshot
from streamer.serving.engine import failures
from streamer.serving.engine.arrays import EXAMPLE_MODEL
from streamer.serving.mapped.format import EXAMPLE_SERVED, MAGIC, SERVED_AT, check_file
from streamer.serving.model import ServedModel, ServedModels
from streamer.serving.rows import Rows


class Description(msgspec.Struct):
    metadata: SnapshotMetadata
    #: A snapshot without rows.
    snapshot: bytes


class Mapping(NamedTuple):
    """One version of a file. The memory stays mapped for as long as any of its models is in use."""

    path: Path
    status: os.stat_result
    memory: U8
    record_at: int
    models: ServedModels


def is_mapped_file(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC


def read_newest(path: Path, last: Mapping | None = None) -> Mapping:
    """Raises OSError or FormatError."""
    if last and os.path.samestat(path.stat(), last.status):
        status, memory, known = last.status, last.memory, last.record_at
    else:
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if status.st_size else b""
        memory, known = np.frombuffer(mapped, np.uint8), 0
    run = check_file.brief if known else check_file
    record_at = run(address_of(memory), len(memory), known)
    if record_at == failures.OTHER_FORMAT:
        raise FormatError(f"{path} is kept by another release of Streamer, in another format")
    if record_at < 0:
        raise FormatError(f"{path} is damaged. `streamer follow` writes it again when it starts.")
    if last and record_at == known:
        return last
    earlier = [last.models.main, *last.models.challengers.values()] if last else []
    main, *challengers = _read_models(memory, record_at, {model.name: model for model in earlier})
    return Mapping(
        path, status, memory, record_at, ServedModels(main, {each.name: each for each in challengers})
    )


def _read_models(memory: U8, record_at: int, earlier: dict[str, ServedModel]) -> list[ServedModel]:
    record = np.frombuffer(memory, np.int64, SERVED_AT + 1, record_at)
    served = views(EXAMPLE_SERVED, memory, record.item(SERVED_AT))
    descriptions = msgspec.msgpack.decode(served.descriptions.data, type=list[Description])
    models = []
    for table_at, description in zip(served.tables.tolist(), descriptions, strict=True):
        arrays = views(EXAMPLE_MODEL, memory, table_at)
        rows = Rows(arrays.values, arrays.latest, arrays.earlier, arrays.facts["rows"].item())
        metadata = description.metadata
        snapshot = Snapshot.decode(description.snapshot)
        models.append(ServedModel.with_rows(metadata, snapshot, rows, earlier.get(metadata.model)))
    return models
