"""Follows the compacted control topic, and holds the latest entry of each key."""

from collections.abc import Iterable
from typing import TypeVar

import msgspec

from streamer.config import Config
from streamer.errors import FormatError, check_format
from streamer.formats.control import CONTROL_FORMAT, ControlEntry
from streamer.kafka.ports import Log, Outgoing, Record

_Entry = TypeVar("_Entry", bound=ControlEntry)


class Control:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._values: dict[str, bytes] = {}
        #: None until it is known where the topic starts.
        self._next_offset: int | None = None

    def get(self, kind: type[_Entry], model: str = "") -> _Entry | None:
        if not (value := self._values.get(kind.key(model))):
            return None
        what = f"the entry {kind.key(model)!r} of the topic {self._log.name!r}"
        try:
            check_format(what, msgspec.json.decode(value, type=ControlEntry).format, CONTROL_FORMAT)
            return msgspec.json.decode(value, type=kind)
        except ValueError as error:
            raise FormatError(f"{what} is damaged: {error}") from None

    def of_each_model(self, kind: type[_Entry]) -> dict[str, _Entry]:
        prefix = kind.key() + "/"
        models = sorted(key.removeprefix(prefix) for key in self._values if key.startswith(prefix))
        return {model: entry for model in models if (entry := self.get(kind, model))}

    def poll(self) -> None:
        """Take in what has come, without waiting."""
        fetched = self._log.read(self._take_offset(), 1000, 0)
        self._take(fetched.records, fetched.next_offset)

    def sync(self, behind_open_transactions: bool = True) -> None:
        """Take in everything that was committed before now.

        A decision needs even what lies behind someone's open transaction. A report need not wait for that.
        """
        log = self._log
        end_offset = log.extent().end_offset if behind_open_transactions else log.committed_end_offset()
        offset = self._take_offset()
        self._take(log.scan(offset, end_offset), max(offset, end_offset))

    def _take_offset(self) -> int:
        """Where to read on. It is forgotten until `_take` succeeds, as the topic may have been replaced."""
        offset = self._log.extent().first_offset if self._next_offset is None else self._next_offset
        self._next_offset = None
        return offset

    def _take(self, records: Iterable[Record], next_offset: int) -> None:
        self._values |= {record.key.decode(errors="replace"): record.value for record in records}
        self._next_offset = next_offset


def control_message(config: Config, entry: ControlEntry, model: str = "") -> Outgoing:
    return Outgoing(config.topic("control"), msgspec.json.encode(entry), entry.key(model))


def tombstone(config: Config, kind: type[ControlEntry], model: str) -> Outgoing:
    return Outgoing(config.topic("control"), b"", kind.key(model))
