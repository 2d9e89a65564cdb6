"""A learner's exact state as bytes, the same in RocksDB and in the checkpoints topic."""

import hashlib
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
import zstandard

from streamer.errors import ConfigError, FormatError, check_format
from streamer.faults.guard import Holds, StoredGuard
from streamer.features.rules import FEATURES_FORMAT
from streamer.intrinsics import prefetch
from streamer.kernels import F64, I64, kernel
from streamer.learn.changes import TOUCHED
from streamer.learn.learner import Journal, Learner
from streamer.learn.upgrade import GuardOfFormat2, carry_holds_over
from streamer.models.model import Model
from streamer.models.upgrade import upgraded

STATE_FORMAT = 3
PART_BYTES = 512 * 1024


class Header(msgspec.Struct):
    """All but the table."""

    format: int
    name: str
    model: str
    definition: dict[str, Any]
    journal: Journal
    dense: dict[str, bytes]
    guard: StoredGuard
    #: Only for a state of format 2, whose `guard` is then empty.
    earlier_guard: GuardOfFormat2 | None = None


def check_state_format(where: str, found: object) -> None:
    check_format(where, found, STATE_FORMAT, oldest=1)


def _dense(learner: Learner) -> dict[str, np.ndarray[Any, Any]]:
    owners = {"model": learner.model.dense, "metrics": learner.metrics.dense}
    return {f"{owner}.{name}": array for owner, arrays in owners.items() for name, array in arrays.items()}


def encode_header(learner: Learner) -> bytes:
    config = learner.config
    dense = {name: array.tobytes() for name, array in _dense(learner).items()}
    header = Header(
        STATE_FORMAT,
        config.name,
        config.model,
        learner.definition,
        learner.journal,
        dense,
        learner.guard.stored(),
    )
    return zstandard.compress(msgspec.msgpack.encode(header), 1)


def decode_header(data: bytes, where: str) -> Header:
    try:
        fields = msgspec.msgpack.decode(zstandard.decompress(data), type=dict)
        check_state_format(where, fields.get("format"))
        if fields["format"] < STATE_FORMAT:
            fields |= {"earlier_guard": fields.get("guard"), "guard": StoredGuard(Holds(), {})}
        return msgspec.convert(fields, Header)
    except (ValueError, zstandard.ZstdError) as error:
        raise FormatError(f"{where} is damaged: {error}") from None


def check_owner(header: Header, learner: Learner, where: str) -> None:
    config = learner.config
    if (header.name, header.model) != (config.name, config.model):
        raise ConfigError(
            f"{where} belongs to model {header.model!r} of the pipeline {header.name!r}, "
            f"not to {config.model!r} of {config.name!r}. Give each pipeline its own state_dir."
        )
    check_definition(header.definition, learner, where)


def check_definition(stored: dict[str, Any], learner: Learner, where: str) -> None:
    check_format(where, stored["features_format"], FEATURES_FORMAT, oldest=1)
    wanted = learner.definition | {"features_format": stored["features_format"]}
    if stored == wanted:
        return
    changes = [f"{name} was added" for name in wanted["features"] if name not in stored["features"]]
    changes += [f"{name} was removed" for name in stored["features"] if name not in wanted["features"]]
    changes += [
        f"{key} changed from {stored[key]} to {wanted[key]}"
        for key in wanted
        if key != "features" and stored[key] != wanted[key]
    ]
    raise ConfigError(
        f"{where} was learned with other features or settings: {'; '.join(changes[:5])}. Undo the change, or "
        'give the new configuration its own name, such as model = "next". It then learns from the examples '
        "topic beside the live model, and `streamer models promote next` switches the scorers over."
    )


def load_header(learner: Learner, header: Header) -> None:
    learner.journal = header.journal
    learner.use_features_format(header.definition["features_format"])
    learner.guard.load(header.guard)
    dense = header.dense
    if header.format == 1:
        stored = {name.removeprefix("model."): data for name, data in dense.items()}
        dense = dense | {
            f"model.{name}": data for name, data in upgraded(stored, Model(learner.config)).items()
        }
    for name, array in _dense(learner).items():
        array[...] = np.frombuffer(dense[name], array.dtype).reshape(array.shape)
    if header.earlier_guard:
        carry_holds_over(header.earlier_guard, learner)


def encode_rows(learner: Learner, slots: I64) -> Iterator[bytes]:
    """Parts of about PART_BYTES. Each holds some rows of the table, and then their slots."""
    table = learner.model.table
    step = PART_BYTES // (table.strides[0] + 4)
    rows = np.empty((step, table.shape[1]))
    for start in range(0, len(slots), step):
        part = slots[start : start + step]
        _gather(table, part, rows)
        yield b"".join([rows[: len(part)].data, part.astype("<u4").data])


def load_rows(learner: Learner, part: bytes) -> int:
    """Returns how many rows the part held."""
    table = learner.model.table
    count = len(part) // (table.strides[0] + 4)
    slots = np.frombuffer(part, "<u4", count, count * table.strides[0])
    table[slots] = np.frombuffer(part, "<f8", count * table.shape[1]).reshape(count, -1)
    learner.model.changed[slots] = TOUCHED
    return count


def fingerprint(learner: Learner) -> str:
    """Equal for two learners exactly when their models and metrics are, bit for bit."""
    digest = hashlib.sha256()
    for part in encode_rows(learner, learner.changed_slots(TOUCHED)):
        digest.update(part)
    for _, array in sorted(_dense(learner).items()):
        digest.update(array.tobytes())
    return digest.hexdigest()[:32]


@kernel
def _gather(table: F64, slots: I64, rows: F64) -> None:
    for i in range(len(slots)):
        prefetch(table, slots[min(i + 16, len(slots) - 1)] * table.shape[1])
        for column in range(table.shape[1]):
            rows[i, column] = table[slots[i], column]
