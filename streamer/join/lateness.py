"""Measures the share of clicks that come after the window.

When such a click comes, its impression has long left. So a sample of the unclicked impressions is remembered
for some hours, and looked up in the click table now and then. The id's hash picks the sample, which is halved
whenever it outgrows its room.
"""

import numpy as np

from streamer.compiled.kernels import Mask
from streamer.config.schema import Join
from streamer.formats.alarms import Alarm, Cause
from streamer.formats.delays import Lateness, count_delays
from streamer.formats.positions import NEVER
from streamer.join.table import ClickTable
from streamer.prepare.entries import Entries

#: A sample of so many impressions is remembered, for this long or four windows.
_SAMPLE = 1 << 16
_HORIZON_MS = 6 * 3_600_000
#: The counts are halved when they hold more clicks, so that they follow a change.
_REMEMBERED_CLICKS = 4000
#: From this share on, scorers' probabilities are noticeably lower than the chance of ever being clicked.
_ALARMING_SHARE = 0.1
_CLICKS_FOR_ALARM = 100


class LateClicks:
    def __init__(self, join: Join, lateness: Lateness) -> None:
        self.lateness = lateness
        self._window_ms = int(join.window)
        self._horizon_ms = max(_HORIZON_MS, 4 * self._window_ms)
        #: An impression is in the sample if these bits of its id's hash are zero.
        self._sampling_bits = np.uint64(0)
        self._parts: list[Entries] = []
        self._since_ms = NEVER

    @property
    def is_overgrown(self) -> bool:
        """Only `look_up` thins the sample, and in a backlog a second adds a million impressions."""
        return sum(part.size for part in self._parts) > 2 * _SAMPLE

    def add(self, labelled: Entries, clicked: Mask) -> None:
        sampled = (labelled.ids & self._sampling_bits) == 0
        self.lateness.on_time += int(np.count_nonzero(sampled & clicked))
        self._parts.append(labelled.rows(np.flatnonzero(sampled & ~clicked)))
        self._since_ms = min(self._since_ms, int(labelled.trusted_ms[0]))

    def look_up(self, table: ClickTable) -> None:
        """Count the sample's late clicks. Call this before clicks are evicted."""
        sample = Entries.concatenate(self._parts)
        if not sample.size:
            return
        found = table.match(sample.ids, sample.time_ms, sample.trusted_ms)
        late = (found.delay_ms > self._window_ms) & (found.delay_ms <= self._horizon_ms)
        self.lateness.late = (count_delays(found.delay_ms[late]) + self.lateness.late).tolist()
        kept = ~late & (sample.trusted_ms >= sample.trusted_ms[-1] - self._horizon_ms)
        while np.count_nonzero(kept) > _SAMPLE:
            self._sampling_bits = (self._sampling_bits << np.uint64(1)) | np.uint64(1)
            kept &= (sample.ids & self._sampling_bits) == 0
            self._halve()  # The late clicks that are yet to come will be those of half the sample.
        if np.count_nonzero(kept) < _SAMPLE // 8:
            self._sampling_bits >>= np.uint64(1)
        while self.lateness.clicks > _REMEMBERED_CLICKS:
            self._halve()
        self._parts = [sample if kept.all() else sample.rows(np.flatnonzero(kept))]

    def alarm(self) -> Alarm | None:
        share = self.lateness.late_share or 0
        if share < _ALARMING_SHARE or self.lateness.clicks < _CLICKS_FOR_ALARM or self._since_ms == NEVER:
            return None
        window_ms = self.lateness.window_ms or 0
        return Alarm(Cause.WINDOW_TOO_SHORT, self._since_ms, ratio=round(share, 2), span_ms=window_ms)

    def _halve(self) -> None:
        self.lateness.on_time //= 2
        # Rounding every bucket down would lose the rare delays, so the running total is halved instead.
        self.lateness.late = np.diff(np.cumsum(self.lateness.late) // 2, prepend=0).tolist()
