"""The tests for clicks that no person makes. A high click rate alone is no such sign: a viral ad has one.

- A script's clicks all come at one delay, mostly within a second, and on top of a value's usual clicks.
  Without the second condition, a producer that began to round its times would look like a script.
- A user who is a script clicks several times as often as anybody else.
"""

import math
import re

import numpy as np

from streamer.compiled.kernels import F64, inline
from streamer.events.examples import NO_DELAY
from streamer.faults.cusum import observe, restart_if_clear
from streamer.faults.values import MORE_CLICKS, ONE_DELAY, TOO_KEEN, Values

#: The bins of delays are 4% wide. The first has all up to a second, and the last all over a week.
DELAY_BINS = 340
_BIN_WIDTH = 0.04
_INSTANT_MS = 1000
NO_BIN = -9
#: The histogram of delays follows about this many clicks, and says nothing before it has the second number.
_REMEMBERED_DELAYS = 4000
_LEAST_DELAYS = 100
#: A delay at which more than this share of all clicks come is one that people have.
_UNUSUAL_SHARE = 0.12
#: The first bin is far wider than the others. Where it has this share, it may hold most of a quick ad's
#: clicks.
_UNUSUAL_INSTANT_SHARE = 0.04
#: One delay is tested as 70% of a value's clicks against 15%. Evidence takes ten clicks in a row.
_ONE_DELAY_ODDS = 0.18
_ONE_DELAY_FACTOR = 13.0
_ONE_DELAY_EVIDENT = 15.0
_MORE_CLICKS_FACTOR = 2.5
_MORE_CLICKS_EVIDENT = 8.0
#: A value with fewer clicks has no usual pace, so any pace is more. The pace follows the second number.
_CLICKS_FOR_A_PACE = 5
_PACE_CLICKS = 50
#: A keen person is allowed this multiple of the average click rate, within these bounds. A script is taken
#: to have 19 times those odds. At an average of 1%, evidence takes seven clicks in a row.
_KEEN_MULTIPLE = 5.0
_KEEN_RATES = (0.05, 0.99)
_ROBOT_FACTOR = 19.0
_ROBOT_EVIDENT = 15.0
#: The data cannot tell a user's id from an item's, so its name must.
_USER_FIELD = re.compile(
    r"(^|[^a-z])((user|visitor|customer|member|session|cookie|anonymous)([._ -]?(id|key|hash))?"
    r"|(device|client)[._ -]?id|(device[._ -]?)?ip([._ -]?addr(ess)?)?|uu?id|idfa|gaid|ifa)$"
)


def is_user_field(name: str) -> bool:
    return bool(_USER_FIELD.search(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()))


@inline
def bin_of(delay_ms: int) -> int:
    """A click before its impression has a wrong clock, and so no delay that could be judged."""
    if delay_ms < 0 or delay_ms == NO_DELAY:
        return NO_BIN
    return min(int(math.log(max(delay_ms, _INSTANT_MS) / _INSTANT_MS) / _BIN_WIDTH), DELAY_BINS - 1)


@inline
def count_delay(delays: F64, delay_bin: int) -> None:
    """`delays` has an entry for each bin, and then their total."""
    delays[delay_bin] += 1
    delays[DELAY_BINS] += 1
    if delays[DELAY_BINS] >= 2 * _REMEMBERED_DELAYS:
        for k in range(len(delays)):
            delays[k] /= 2


@inline
def is_unusual(delays: F64, delay_bin: int) -> bool:
    """Whether few of all clicks come at about this delay."""
    nearby = 0.0
    for k in range(max(delay_bin - 1, 0), min(delay_bin + 2, DELAY_BINS)):
        nearby += delays[k]
    share = _UNUSUAL_INSTANT_SHARE if delay_bin <= 1 else _UNUSUAL_SHARE
    return bool(delays[DELAY_BINS] >= _LEAST_DELAYS and nearby < share * delays[DELAY_BINS])


@inline
def is_at_its_delay(values: Values, slot: int, delay_bin: int) -> bool:
    return bool(abs(delay_bin - values.records[slot]["delay_bin"]) <= 1)


@inline
def observe_delay(values: Values, slot: int, delay_bin: int, unusual: bool, example: int) -> float:
    """Add a click of this value. Returns the evidence of a script, as a share of what is enough."""
    record = values.records[slot]
    hit = unusual and is_at_its_delay(values, slot, delay_bin)
    one_delay = values.tests[slot, ONE_DELAY]
    restart_if_clear(one_delay, _ONE_DELAY_ODDS, example)
    if observe(one_delay, hit, 1 - hit, _ONE_DELAY_FACTOR, 1.0) == 0:
        record["delay_bin"] = delay_bin

    more_clicks = values.tests[slot, MORE_CLICKS]
    has_pace = record["other_clicks"] >= _CLICKS_FOR_A_PACE
    more_clicks["usual"] = 1 / record["usual_gap"] if has_pace else 0.0
    observe(more_clicks, 1, example - record["last_click"] - 1, _MORE_CLICKS_FACTOR, 1.0)
    record["last_click"] = example
    if not hit:
        if record["other_clicks"]:
            gap = example - record["last_other_click"]
            record["usual_gap"] += (gap - record["usual_gap"]) / record["other_clicks"]
        record["other_clicks"] = min(record["other_clicks"] + 1, _PACE_CLICKS)
        record["last_other_click"] = example
    return min(_share_of(one_delay, _ONE_DELAY_EVIDENT), _share_of(more_clicks, _MORE_CLICKS_EVIDENT))


@inline
def observe_user(values: Values, slot: int, clicked: bool, average_odds: float, kept: float) -> float:
    """Add an example of this user. Returns the evidence of a script, as a share of what is enough."""
    test = values.tests[slot, TOO_KEEN]
    restart_if_clear(test, 0.0, 0)
    # The average may jump, as in a sale.
    rate = min(max(_KEEN_MULTIPLE * average_odds, _KEEN_RATES[0]), _KEEN_RATES[1])
    test["usual"] = rate / (1 - rate)
    observe(test, clicked, 1 - clicked, _ROBOT_FACTOR, kept)
    return _share_of(test, _ROBOT_EVIDENT)


@inline
def _share_of(test: np.void, evident: float) -> float:
    """Evidence stops at twice enough, so that it is soon gone when the script is."""
    test["evidence"] = min(test["evidence"], 2 * evident)
    return float(test["evidence"] / evident)
