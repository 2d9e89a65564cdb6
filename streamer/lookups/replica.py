"""Copies of the writer's cells, kept up by its updates."""

from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from streamer.compiled.kernels import I64, U64
from streamer.formats.lookups import ChangedCells, Update, decode_parts, encode_parts

#: So many of the latest updates are listed for `streamer follow`, which looks many times between two.
_LISTED_UPDATES = 16


class Applied(NamedTuple):
    number: int
    #: The parts' names and the cells that changed, in the order in which they did.
    cells: list[tuple[str, I64]]


@dataclass(frozen=True, eq=False)
class Lookups:
    """The arrays of cells by their names. Updates change them in place, until one brings a new array."""

    parts: dict[str, U64] = field(default_factory=dict)
    _latest: deque[Applied] = field(default_factory=lambda: deque(maxlen=_LISTED_UPDATES))

    @property
    def last_update(self) -> int:
        """Updates to these arrays are numbered from 1."""
        return self._latest[-1].number if self._latest else 0

    def updates_after(self, number: int) -> list[Applied]:
        """As far as they are still listed."""
        return [each for each in self._latest.copy() if each.number > number]

    def note_update(self, cells: list[tuple[str, I64]]) -> None:
        self._latest.append(Applied(self.last_update + 1, cells))

    def encode(self) -> bytes:
        """Nothing at all if there are no parts."""
        parts = [ChangedCells.whole(name, cells) for name, cells in self.parts.items()]
        return encode_parts(parts) if parts else b""

    @classmethod
    def decode(cls, data: bytes) -> Self:
        return cls({part.name: _built(part) for part in decode_parts(data)} if data else {})


NO_LOOKUPS = Lookups()


def _built(part: ChangedCells) -> U64:
    cells = np.zeros((part.size, part.cells.shape[1]), np.uint64)
    _as_items(cells)[part.indexes] = _as_items(part.cells)
    return cells


def copy_cells(source: U64, target: U64, indexes: I64) -> None:
    _as_items(target)[indexes] = _as_items(source)[indexes]


def _as_items(cells: U64) -> U64:
    """Each cell as one item, which NumPy copies several times as fast as a row."""
    return cells.view(f"V{8 * cells.shape[1]}")[:, 0]


class _Write(NamedTuple):
    name: str
    indexes: I64
    cells: U64


class Replica:
    """It reads the log from `start_offset` on. Until it `is_whole`, it lacks cells."""

    def __init__(self, start_offset: int) -> None:
        self.lookups = Lookups()
        self.is_whole = False
        self._start_offset = start_offset

    def apply(self, update: Update) -> None:
        """Other threads may read meanwhile."""
        lookups, writes = self._plan(update)
        self._write(lookups, writes)
        lookups.note_update([(each.name, each.indexes) for each in writes])
        self.is_whole |= update.full_offset >= self._start_offset

    def _plan(self, update: Update) -> tuple[Lookups, list[_Write]]:
        """The lookups with any new arrays, and what is to be written to the others."""
        old = self.lookups.parts
        parts = {}
        sets = []
        clears = []
        for part in update.parts:
            shape = part.size, part.cells.shape[1]
            if part.is_whole or part.name not in old or old[part.name].shape != shape:
                parts[part.name] = _built(part)
                continue
            parts[part.name] = old[part.name]
            sets.append(_Write(part.name, part.indexes, part.cells))
            clears.append(_Write(part.name, part.cleared, np.zeros((len(part.cleared), shape[1]), np.uint64)))
        is_same = len(sets) == len(parts) == len(old)
        # Cells are cleared last, so that a reader finds a moved key or a replaced row in one place or the
        # other.
        return self.lookups if is_same else Lookups(parts), sets + clears

    def _write(self, lookups: Lookups, writes: list[_Write]) -> None:
        for name, indexes, cells in writes:
            _as_items(lookups.parts[name])[indexes] = _as_items(cells)
        self.lookups = lookups


class _Step(NamedTuple):
    """What takes the replica across one stamp, from either side."""

    stamp_ms: int
    lookups: Lookups
    writes: list[_Write]
    is_whole: bool


class TimedReplica(Replica):
    """A replica that can be put at any time that its updates cover, up to `back_ms` before the latest time.

    Impressions come only roughly in order of time, so it keeps what undoes its latest updates.
    """

    def __init__(self, start_offset: int, back_ms: int) -> None:
        super().__init__(start_offset)
        self._back_ms = back_ms
        self._unapplied: deque[Update] = deque()
        self._behind: deque[_Step] = deque()
        self._ahead: list[_Step] = []

    def add(self, update: Update) -> None:
        self._unapplied.append(update)

    @property
    def unapplied_bytes(self) -> int:
        return sum(update.bytes for update in self._unapplied)

    @property
    def stamps_ms(self) -> I64:
        """All at which it could be changed, in order."""
        steps: tuple[_Step | Update, ...] = (*self._behind, *reversed(self._ahead), *self._unapplied)
        return np.fromiter((each.stamp_ms for each in steps), np.int64)

    def at(self, time_ms: int) -> Lookups:
        """As scorers had them then. Before the log's beginning there are none."""
        while self._behind and self._behind[-1].stamp_ms > time_ms:
            self._ahead.append(self._cross(self._behind.pop()))
        while self._ahead and self._ahead[-1].stamp_ms <= time_ms:
            self._behind.append(self._cross(self._ahead.pop()))
        while self._unapplied and self._unapplied[0].stamp_ms <= time_ms:
            update = self._unapplied.popleft()
            is_whole = self.is_whole or update.full_offset >= self._start_offset
            step = _Step(update.stamp_ms, *self._plan(update), is_whole)
            if step.stamp_ms >= time_ms - self._back_ms:
                self._behind.append(self._cross(step))
            else:
                self._take(step)
            while self._behind and self._behind[0].stamp_ms < time_ms - self._back_ms:
                self._behind.popleft()
        return self.lookups if self.is_whole else NO_LOOKUPS

    def _cross(self, step: _Step) -> _Step:
        """Returns the way back."""
        parts = step.lookups.parts
        undoing = [_Write(name, at, parts[name].take(at, axis=0)) for name, at, _ in step.writes]
        back = _Step(step.stamp_ms, self.lookups, undoing, self.is_whole)
        self._take(step)
        return back

    def _take(self, step: _Step) -> None:
        self._write(step.lookups, step.writes)
        self.is_whole = step.is_whole
