"""The detectors' sample on either side of a change point."""

import math
from typing import Self

import numpy as np

from streamer.compiled.kernels import Mask
from streamer.faults.cusum import evidence_of_step
from streamer.faults.detectors import Detectors
from streamer.faults.mix import Shown, tag_of
from streamer.faults.values import ALL_TRAFFIC, FALL, State

_HOUR_MS = 3_600_000


class ChangePoint:
    """A copy of the sample in order of time, cut at the row where a change began.

    Methods take one value's `slot`. Its examples before the change go back to its last step, but no further
    than so many `clicks` of all traffic.
    """

    def __init__(self, detectors: Detectors, since_row: int, weight: str = "weight") -> None:
        self._values = detectors.values
        stop = int(detectors.progress[0]["rows"])
        self._first_row = max(stop - len(detectors.rows), 0)
        self._ring = detectors.rows
        self._order = order = np.arange(self._first_row, stop) % len(detectors.rows)
        self._rows = detectors.rows[order]
        self._shown = Shown(
            detectors.tags[order], self._rows["clicked"], self._rows[weight].astype(np.float64)
        )
        self._middle = max(since_row - self._first_row, 0)

    @classmethod
    def step_of(cls, detectors: Detectors, slot: int, test: int) -> Self:
        """At the likeliest start of the step that a test has found.

        The test's own change point is too early if its usual odds were a little off.
        """
        found = detectors.values.tests[slot, test]
        has_fallen = detectors.values.records[slot]["state"] == State.FALLEN
        change = cls(detectors, int(found["since"]), "unheld_weight" if has_fallen else "weight")
        rows = change._middle + np.flatnonzero(change._own(slot)[change._middle :])
        _, clicked, weights = change._shown.rows(rows[::-1])
        clicks = np.cumsum(clicked)
        expected = np.cumsum(weights * ~clicked) * found["usual"]
        is_that_way = clicks < expected if test == FALL else clicks > expected
        change._middle = int(rows[-1 - np.argmax(evidence_of_step(clicks, expected) * is_that_way)])
        return change

    @property
    def since_ms(self) -> int:
        return int(self._rows["time_ms"][self._middle])

    @property
    def clicks_before(self) -> int:
        return int(np.count_nonzero(self._shown.clicked[: self._middle]))

    def sides(self, slot: int, clicks: int) -> tuple[Shown, Shown]:
        before, after = self._spans(slot, clicks)
        own = self._own(slot)
        return self._shown.rows(before).rows(own[before]), self._shown.rows(after).rows(own[after])

    def all_traffic(self, slot: int, clicks: int) -> tuple[Shown, Shown]:
        """Like `sides`, with the other values' examples of the same time."""
        before, after = self._spans(slot, clicks)
        return self._shown.rows(before), self._shown.rows(after)

    def share_of_clicks(self, slot: int) -> float:
        own_clicks = (self._shown.clicked & self._own(slot))[: self._middle]
        return np.count_nonzero(own_clicks) / max(self.clicks_before, 1)

    def hours_between(self, slot: int, clicks: int) -> float:
        before_ms, after_ms = (self._rows["time_ms"][span].mean() for span in self._spans(slot, clicks))
        return float(abs(after_ms - before_ms) / _HOUR_MS)

    def change_in_traffic(self, slot: int, clicks: int) -> float:
        """The log of the impressions a second after the change point, over those before."""
        paces = []
        for span in self._spans(slot, clicks):
            rows = self._rows[span]
            share = np.average(self._own(slot)[span], weights=rows["weight"])
            paces.append((share * np.ptp(rows["impressions"]) + 1) / (np.ptp(rows["time_ms"]) + 1))
        return math.log(paces[1] / paces[0])

    def thin(self, slot: int, kept: float) -> None:
        """Weigh the value's negatives in the sample as if its hold had begun at the change point."""
        is_thinned = self._own(slot) & ~self._shown.clicked
        self._ring["weight"][self._order[self._middle :][is_thinned[self._middle :]]] *= kept

    def _own(self, slot: int) -> Mask:
        if slot == ALL_TRAFFIC:
            return np.ones(len(self._rows), np.bool_)
        own: Mask = self._shown.tags[:, self._values.records[slot]["column"]] == tag_of(
            self._values.hashes[slot]
        )
        return own

    def _spans(self, slot: int, clicks: int) -> tuple[slice, slice]:
        """The rows before the change that show the value's level then, and all rows since."""
        clicked = np.flatnonzero(self._shown.clicked[: self._middle])
        start = int(clicked[-clicks - 1]) + 1 if len(clicked) > clicks else 0
        own_step, overall_step = self._values.records["stepped_row"][[slot, ALL_TRAFFIC]] - self._first_row
        # A later step of all traffic may be this value's own fall.
        start = max(start, own_step, overall_step if overall_step <= self._middle else 0)
        return slice(min(start, self._middle), self._middle), slice(self._middle, None)
