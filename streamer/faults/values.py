"""What the guard remembers of each value that draws clicks, such as one ad, and of all traffic."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from streamer.compiled.kernels import F32, U64, inline
from streamer.faults.cusum import TEST, Records

#: All traffic is treated as a value that every example has.
ALL_TRAFFIC = 0
NOWHERE = -1
#: A value may be in any of this many adjacent slots, so that frequent values seldom compete.
_WAYS = 4
_MOST_BITS = 13
HOURS = 24


class State(IntEnum):
    #: Its examples are learned as they come.
    FOLLOWED = 0
    #: Its clicks are being lost. As many of its negatives are left out, which keeps it at its earlier level.
    FALLEN = 1
    #: A script clicks it. The clicks that come at the script's delay are left out.
    SCRIPTED = 2
    #: It is a user who is a script. All its examples are left out.
    ROBOT = 3


#: Each value's tests: for a fall and a rise of its click rate; for clicks that all come at one delay, and
#: come on top of its usual ones; and for a user who clicks more than people do.
FALL, RISE, ONE_DELAY, MORE_CLICKS, TOO_KEEN = range(5)

VALUE = np.dtype(
    [
        ("state", "u1"),
        # Somebody has said that its clicks are no script's. That holds until they have stopped for a day.
        ("is_cleared", "?"),
        # Its field, among the tested ones.
        ("column", "i2"),
        ("first_ms", "i8"),
        # Its clicks, of which old ones count for less. The value with the fewest gives up its slot.
        ("popularity", "f4"),
        # Its recent odds of a click, as a ratio of these two.
        ("clicks", "f8"),
        ("negatives", "f8"),
        # The row of the sample at which they were last taken afresh, after a step.
        ("stepped_row", "i8"),
        # Its clicks and negatives since its `lows` were last brought up to date.
        ("new_clicks", "f4"),
        ("new_negatives", "f4"),
        # The lowest odds that are usual for it at this hour.
        ("low", "f4"),
        # While it has FALLEN: the odds at which it is kept.
        ("earlier", "f8"),
        # The bin of delays that ONE_DELAY is about.
        ("delay_bin", "i2"),
        # Of its clicks at other delays: how many it has had, and the mean number of examples between them.
        ("other_clicks", "i4"),
        ("usual_gap", "f4"),
        # The numbers of the examples with its last click, and with its last at another delay.
        ("last_click", "i8"),
        ("last_other_click", "i8"),
        # When its script last clicked.
        ("scripted_ms", "i8"),
        # The clicks too many or too few that were learned before its hold began, and are not made up for yet.
        ("to_undo", "i4"),
    ]
)


class Values(NamedTuple):
    """Arrays with an entry for each slot."""

    hashes: U64
    records: Records
    tests: Records
    #: The lowest odds that it has had in each hour of the day.
    lows: F32


def new_values(bits: int) -> Values:
    slots = _WAYS + (1 << min(bits + 2, _MOST_BITS))
    records = np.zeros(slots, VALUE)
    records["low"] = np.inf
    records["column"][ALL_TRAFFIC] = NOWHERE
    lows = np.full((slots, HOURS), np.inf, np.float32)
    return Values(np.zeros(slots, np.uint64), records, np.zeros((slots, TOO_KEEN + 1), TEST), lows)


@inline
def odds_of(record: np.void) -> float:
    """Half a click is added, so that they are never zero."""
    return float((record["clicks"] + 0.5) / (record["negatives"] + 0.5))


@inline
def _first_way(values: Values, value: np.uint64) -> int:
    """The first of the adjacent slots in which a value may be. All traffic's slot lies before them all."""
    return _WAYS + int(np.int64(value) & (len(values.hashes) - 2 * _WAYS))


@inline
def find(values: Values, value: np.uint64) -> int:
    first = _first_way(values, value)
    for slot in range(first, first + _WAYS):
        if values.hashes[slot] == value:
            return slot
    return NOWHERE


@inline
def admit(values: Values, value: np.uint64, column: int, now_ms: int) -> int:
    """Give a new value the slot of the least popular one that is not held. NOWHERE if all are."""
    first = _first_way(values, value)
    chosen = NOWHERE
    least = np.inf
    for slot in range(first, first + _WAYS):
        record = values.records[slot]
        if record["state"] == State.FOLLOWED.value and record["popularity"] < least:
            chosen = slot
            least = record["popularity"]
    if chosen == NOWHERE:
        return NOWHERE
    values.hashes[chosen] = value
    # The slots before the first way are never used, and so are blank.
    values.records[chosen] = values.records[_WAYS - 1]
    values.records[chosen]["column"] = column
    values.records[chosen]["first_ms"] = now_ms
    for test in range(values.tests.shape[1]):
        values.tests[chosen, test]["evidence"] = 0
    for hour in range(HOURS):
        values.lows[chosen, hour] = np.inf
    return chosen
