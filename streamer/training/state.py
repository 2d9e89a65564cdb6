"""A learner's exact state as bytes, the same in RocksDB and in the checkpoints topic."""

import hashlib
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
import zstandard

from streamer.compiled.kernels import I64
from streamer.errors import ConfigError, FormatError, check_format
from streamer.faults.guard import StoredGuard
from streamer.features.rules import FEATURES_FORMAT
from streamer.models.slots import copy_rows
from streamer.training.changes import TOUCHED
from streamer.training.journal import Journal
from streamer.training.trainer import Trainer
from streamer.training.upgrade import EarlierState, carry_over, upgraded_arrays, upgraded_header

STATE_FORMAT = 3
PART_BYTES = 512 * 1024


class Header(msgspec.Struct, omit_defaults=True):
    """All but the table."""

    format: int
    name: str
    model: str
    definition: dict[str, Any]
    journal: Journal
    dense: dict[str, bytes]
    guard: StoredGuard
    #: Set while a state of an earlier format is opened, and never stored.
    earlier: EarlierState | None = None


def check_state_format(where: str, found: object) -> None:
    check_format(where, found, STATE_FORMAT, oldest=1)


def _dense(trainer: Trainer) -> dict[str, np.ndarray[Any, Any]]:
    owners = {"model": trainer.model.dense, "metrics": trainer.metrics.dense}
    return {f"{owner}.{name}": array for owner, arrays in owners.items() for name, array in arrays.items()}


def encode_header(trainer: Trainer) -> bytes:
    config = trainer.config
    dense = {name: array.tobytes() for name, array in _dense(trainer).items()}
    header = Header(
        STATE_FORMAT,
        config.name,
        config.model,
        trainer.definition,
        trainer.journal,
        dense,
        trainer.guard.stored(),
    )
    return zstandard.compress(msgspec.msgpack.encode(header), 1)


def decode_header(data: bytes, where: str) -> Header:
    try:
        fields = msgspec.msgpack.decode(zstandard.decompress(data), type=dict)
        check_state_format(where, fields.get("format"))
        if fields["format"] < STATE_FORMAT:
            fields = upgraded_header(fields)
        return msgspec.convert(fields, Header)
    except (ValueError, zstandard.ZstdError) as error:
        raise FormatError(f"{where} is damaged: {error}") from None


def check_owner(header: Header, trainer: Trainer, where: str) -> None:
    config = trainer.config
    if (header.name, header.model) != (config.name, config.model):
        raise ConfigError(
            f"{where} belongs to model {header.model!r} of the pipeline {header.name!r}, "
            f"not to {config.model!r} of {config.name!r}. Give each pipeline its own state_dir."
        )
    check_definition(header.definition, trainer, where)


def check_definition(stored: dict[str, Any], trainer: Trainer, where: str) -> None:
    check_format(where, stored["features_format"], FEATURES_FORMAT, oldest=1)
    wanted = trainer.definition | {"features_format": stored["features_format"]}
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


def load_header(trainer: Trainer, header: Header) -> None:
    trainer.journal = header.journal
    trainer.use_features_format(header.definition["features_format"])
    trainer.guard.load(header.guard)
    dense = upgraded_arrays(header.format, header.dense, trainer.config)
    for name, array in _dense(trainer).items():
        array[...] = np.frombuffer(dense[name], array.dtype).reshape(array.shape)
    if header.earlier:
        carry_over(header.earlier, trainer)


def encode_rows(trainer: Trainer, slots: I64) -> Iterator[bytes]:
    """Parts of about PART_BYTES. Each holds some rows of the table, and then their slots."""
    table = trainer.model.table
    step = PART_BYTES // (table.strides[0] + 4)
    rows = np.empty((step, table.shape[1]))
    for start in range(0, len(slots), step):
        part = slots[start : start + step]
        copy_rows(table, part, rows)
        yield b"".join([rows[: len(part)].data, part.astype("<u4").data])


def load_rows(trainer: Trainer, part: bytes) -> int:
    """Returns how many rows the part held."""
    table = trainer.model.table
    count = len(part) // (table.strides[0] + 4)
    slots = np.frombuffer(part, "<u4", count, count * table.strides[0])
    table[slots] = np.frombuffer(part, "<f8", count * table.shape[1]).reshape(count, -1)
    trainer.model.changed[slots] = TOUCHED
    return count


def fingerprint(trainer: Trainer) -> str:
    """Equal for two learners exactly when their models and metrics are, bit for bit."""
    digest = hashlib.sha256()
    for part in encode_rows(trainer, trainer.changed_slots(TOUCHED)):
        digest.update(part)
    for _, array in sorted(_dense(trainer).items()):
        digest.update(array.tobytes())
    return digest.hexdigest()[:32]
