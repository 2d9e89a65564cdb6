"""Finds the last impressions of an export, whose clicks were still to come when it was made.

They would be learned as negatives, and last of all, so the model would serve next to nothing. A log is taken
to be cut off at its last click if, by its own delays and click rate, many more should have followed. Then the
impressions that were too young at that moment are left out. The clicked ones go too, or the rest would be
too often clicked.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamer.compiled.kernels import F64, I64
from streamer.config.schema import Join
from streamer.durations import spell_duration
from streamer.events.labels import LabelWindow, in_window_sql
from streamer.events.times import to_iso
from streamer.logs import get_logger
from streamer_replay.database import Database
from streamer_replay.log import LogRows
from streamer_replay.tables.sheet import TableError

#: A label is finished at the age by which this share of the clicks have come.
_FINISHED_SHARE = 0.95
#: After the last click of a whole log, so many more are expected in one log of a thousand.
_SURPRISING_CLICKS = 7
#: The latest clicks that tell the delays, and those that tell the click rate at the log's end.
_DELAY_CLICKS = 100_000
_RATE_CLICKS = 200
#: Few impressions are old enough to show the longest delays. One click there stands for at most this share.
_MOST_SHARE_OF_A_CLICK = 1 / 40
#: If less than this of a log is finished, its oldest impressions were still drawing clicks at full pace.
_LEAST_FINISHED_SPAN = 0.1
_log = get_logger(__name__)


class Unfinished(NamedTuple):
    #: The impressions after this time.
    after_ms: int
    impressions: int

    def left_out_of(self, log: Iterable[LogRows]) -> Iterator[LogRows]:
        for rows in log:
            finished = int(rows.time_ms.searchsorted(self.after_ms, "right"))
            if finished:
                yield rows.slice(0, finished)
            if finished < len(rows):
                return


class _Delays:
    """The share of clicks that have come by each age, from clicks that were seen only up to some age.

    Short delays are overrepresented among them. The Lynden-Bell estimator corrects that: it compares the
    clicks of each delay only with the quicker ones of impressions that were old enough to show it.
    """

    def __init__(self, delay_ms: I64, seen_for_ms: I64) -> None:
        self._delay_ms, clicks = np.unique(delay_ms, return_counts=True)
        comparable = np.cumsum(clicks) - np.searchsorted(np.sort(seen_for_ms), self._delay_ms)
        quicker = 1 - clicks * np.minimum(1 / comparable, _MOST_SHARE_OF_A_CLICK)
        #: From before the shortest delay, and then from each delay on.
        self._shares = np.append(np.cumprod(quicker[::-1])[::-1], 1.0)
        self._shares[0] = 0

    def share_by(self, age_ms: I64) -> F64:
        return self._shares[self._delay_ms.searchsorted(age_ms, "right")]

    def age_with(self, share: float) -> int:
        return int(self._delay_ms[self._shares[1:].searchsorted(share)])


def find_unfinished(database: Database, outcomes: str, join: Join, name: str) -> Unfinished | None:
    """`outcomes` is a query for each impression's `time_ms`, and its `click_ms` or NULL."""
    counts = in_window_sql("click_ms - time_ms", LabelWindow.of(join))
    latest = f"FROM ({outcomes}) WHERE {counts} ORDER BY time_ms DESC LIMIT {_DELAY_CLICKS}"
    if not (batches := list(database.batches(latest))):
        return None
    clicked = pa.Table.from_batches(batches)
    shown_ms = np.array(clicked["time_ms"])
    # A click whose clock is behind did not come before its impression.
    click_ms = np.maximum(np.array(clicked["click_ms"]), shown_ms)
    end_ms = int(click_ms.max())
    delays = _Delays(click_ms - shown_ms, end_ms - shown_ms)

    recent_ms = int(shown_ms[:_RATE_CLICKS].min())
    seen = 0.0
    unseen = 0.0
    for batch in database.batches(f"SELECT time_ms FROM ({outcomes}) WHERE time_ms >= {recent_ms}"):
        shares = delays.share_by(end_ms - np.array(batch["time_ms"]))
        seen += shares.sum()
        unseen += (1 - shares).sum()
    if np.count_nonzero(shown_ms >= recent_ms) * unseen < _SURPRISING_CLICKS * seen:
        return None

    needed_ms = delays.age_with(_FINISHED_SHARE)
    after_ms = end_ms - needed_ms
    ((first_ms, impressions),) = database.rows(
        f"SELECT min(time_ms), count(*) FILTER (time_ms > {after_ms}) FROM ({outcomes})"
    )
    span_ms = end_ms - first_ms
    if span_ms < join.window and after_ms - first_ms < _LEAST_FINISHED_SPAN * span_ms:
        raise TableError(
            f"{name} covers {spell_duration(span_ms)}, and even its first impressions were still being "
            f"clicked at its end. Export more than the window of {join.window}, or clicks that run on."
        )
    if not impressions:
        return None
    _log.warning(
        f"The last {impressions:,} impressions are left out, since their clicks were still to come: clicks "
        f"end at {to_iso(end_ms)}, and take up to {spell_duration(needed_ms)}."
    )
    return Unfinished(after_ms, impressions)
