"""A record of the history, and the numbers that are read from it.

A record is one cell: its key, the times of its last and its first impression, and two sets of counts of
impressions and clicks, which fade with a short and a long half-life. Counts are as of the last impression. A
click counts as of its impression's time, so the order in which events are counted makes no difference.

A click rate is relative to that of all traffic, which has records of its own. So a value with few impressions
is near 1, and when clicks go missing everywhere, no rate falls.

The present is the time of the last update, which those records carry. So all who have the same cells read the
same numbers, and while the writer is away they stand still, where they would otherwise fade to nothing.
"""

import math
from typing import NamedTuple

import numpy as np

from streamer.compiled.intrinsics import load64, store64, swap_bytes
from streamer.compiled.kernels import F64, I64, U8, U64, helper, inline, kernel
from streamer.config.lookups import LONG, SHORT, USER_ITEM, Measure
from streamer.lookups.cells import HALF, KEY, TIME, probe

#: A record's last two words each have the impressions and the clicks of one set, as 32-bit floats.
_COUNTS = 2
#: A user meets one item or value seldom, so those records remember for longer: their *pace* is slow.
_QUICK, _SLOW = range(2)
#: By pace and set.
_HALF_LIVES_S = np.array([[600.0, 7200.0], [7200.0, 172_800.0]])
_FADING_RATES = math.log(2) / _HALF_LIVES_S
#: By pace, the key of all traffic's record.
_ALL_TRAFFIC = np.array([1 << 32, 1 << 63], np.uint64)
#: The columns of a field, as `write_fields` takes it. AT is where its number is in the event, from the end.
AT, RECORD, MEASURE, SET = range(4)

#: What an event adds to the impressions and the clicks.
IMPRESSION = 1.0, 0.0
CLICK = 0.0, 1.0

#: A rate starts from so many clicks at the rate of all traffic.
_PRIOR_CLICKS = 1.0
#: The idle time of what has never been shown: about a year.
_NEVER_SHOWN_S = 2.0**25
#: A count below this reads as none, or a number's logarithm would mostly tell how far it has faded.
_LEAST_COUNT = 0.05
#: A 32-bit float takes in nothing that is under this share of it.
_LEAST_SHARE = 2.0**-21
_LOW_HALF = np.uint64(0xFFFFFFFF)


class Present(NamedTuple):
    now_s: int
    #: The click rate of all traffic, by pace and set.
    rates: F64


@inline
def seconds(time_ms: int) -> int:
    return min(max(time_ms // 1000, 0), 0xFFFFFFFF)


@inline
def _pace(record: int) -> int:
    return _SLOW if record >= USER_ITEM else _QUICK


@inline
def _float(half: np.uint64) -> float:
    return np.float64(np.uint32(half).view(np.float32))


@inline
def _bits(number: float) -> np.uint64:
    return np.uint64(np.float32(number).view(np.uint32))


@inline
def _kept(elapsed_s: int, pace: int, counts: int) -> float:
    return math.exp(-elapsed_s * _FADING_RATES[pace, counts]) if elapsed_s > 0 else 1.0


@inline
def _plus(count: float, amount: float, draw: np.uint64) -> float:
    """A count that is too large to take in one event takes in a multiple, for a matching share of events."""
    multiple = 1
    while multiple < count * _LEAST_SHARE:
        multiple *= 2
    return count if np.int64(draw) & (multiple - 1) else count + amount * multiple


@helper
def _add(
    cells: U64,
    changed: U8,
    key: np.uint64,
    pace: int,
    time_s: int,
    amounts: tuple[float, float],
    draw: np.uint64,
) -> int:
    """Add so many impressions and clicks to a record. Returns 1 if it is new."""
    at = probe(cells, key)
    cell = cells[at]
    is_new = cell[KEY] != key
    last_s = time_s if is_new else np.int64(cell[TIME] >> HALF).item()
    first_s = time_s if is_new else np.int64(cell[TIME] & _LOW_HALF).item()
    for counts in (SHORT, LONG):
        kept = _kept(time_s - last_s, pace, counts)
        weight = _kept(last_s - time_s, pace, counts)
        word = cell[_COUNTS + counts]
        impressions = _plus(_float(word >> HALF) * kept, amounts[0] * weight, draw)
        clicks = _plus(_float(word) * kept, amounts[1] * weight, draw)
        cell[_COUNTS + counts] = _bits(impressions) << HALF | _bits(clicks)
    cell[TIME] = np.uint64(max(last_s, time_s)) << HALF | np.uint64(min(first_s, time_s))
    cell[KEY] = key
    changed[at] = 1
    return int(is_new)


@inline
def count(
    cells: U64, changed: U8, keys: U64, time_s: int, amounts: tuple[float, float], draw: np.uint64
) -> int:
    """Add impressions and clicks to the records with these keys, and to all traffic's. Returns the new ones.

    There must be room for `len(keys) + 2`. `draw` is any hash of the event.
    """
    new = 0
    for record in range(len(keys)):
        if keys[record]:
            new += _add(cells, changed, keys[record], _pace(record), time_s, amounts, draw)
    for pace in (_QUICK, _SLOW):
        new += _add(cells, changed, _ALL_TRAFFIC[pace], pace, time_s, amounts, draw)
    return new


@kernel
def advance(cells: U64, changed: U8, now_ms: int) -> int:
    """Move the present on. Like `count`, it needs room and returns the new records."""
    return count(cells, changed, cells[0][:0], seconds(now_ms), (0.0, 0.0), np.uint64(0))


@helper
def read_present(cells: U64, rates: F64) -> Present:
    now_s = 0
    for pace in (_QUICK, _SLOW):
        cell = cells[probe(cells, _ALL_TRAFFIC[pace])]
        now_s = np.int64(cell[TIME] >> HALF).item()
        for counts in (SHORT, LONG):
            word = cell[_COUNTS + counts]
            rates[pace, counts] = _float(word) / max(_float(word >> HALF), _LEAST_COUNT)
    return Present(now_s, rates)


@helper
def read(cells: U64, present: Present, key: np.uint64, record: int, measure: int, counts: int) -> float:
    """A `Measure` of the record with a key. `record` is its place among an event's keys."""
    cell = cells[probe(cells, key)]
    if cell[KEY] != key:
        return (
            _NEVER_SHOWN_S if measure == Measure.IDLE.value else 1.0 * (measure == Measure.CLICK_RATE.value)
        )
    idle_s = max(present.now_s - np.int64(cell[TIME] >> HALF).item(), 0)
    if measure == Measure.IDLE.value:
        return float(idle_s)
    if measure == Measure.AGE.value:
        return float(max(present.now_s - np.int64(cell[TIME] & _LOW_HALF).item(), 0))
    kept = _kept(idle_s, _pace(record), counts)
    impressions = _float(cell[_COUNTS + counts] >> HALF) * kept
    clicks = _float(cell[_COUNTS + counts]) * kept
    if measure == Measure.CLICK_RATE.value:
        expected = impressions * present.rates[_pace(record), counts]
        return float((clicks + _PRIOR_CLICKS) / max(expected + _PRIOR_CLICKS, _PRIOR_CLICKS))
    number = impressions if measure == Measure.IMPRESSIONS.value else clicks
    return number if number >= _LEAST_COUNT else 0.0


@helper
def write_fields(cells: U64, present: Present, keys: U64, fields: I64, out: U8, end: int) -> None:
    """Fill in the numbers of an event that ends at `end`. Each is a big-endian 32-bit float.

    Those of a record that the event has no key for stay as they are.
    """
    for field in fields:
        if not keys[field[RECORD]]:
            continue
        number = read(cells, present, keys[field[RECORD]], field[RECORD], field[MEASURE], field[SET])
        # A whole word is stored, with the four bytes before the number as they were.
        at = end - field[AT] - 4
        store64(out, at, load64(out, at) & _LOW_HALF | swap_bytes(_bits(number)))
