"""The guard's pass over examples. It runs the tests, gives each example its `Fate`, and stops at a signal.

Scripts are looked for in every click. The other tests take a sample: every click and some four negatives for
each, but at most 25 examples a second. The latest of them are kept, for judging what a test has found.

Invariant: all state is in the arrays, and samples are drawn by the example's number. So cutting the examples
into other batches changes no bit.
"""

import math

import numpy as np

from streamer.compiled.kernels import helper, inline, kernel
from streamer.events.hashing import combine
from streamer.faults.cusum import observe, restart_if_clear
from streamer.faults.detectors import Detectors, Signal
from streamer.faults.fates import MAKING_UP_COPIES, Fate, Judgement, Labels
from streamer.faults.mix import tag_of, value_of
from streamer.faults.scripts import (
    NO_BIN,
    bin_of,
    count_delay,
    is_at_its_delay,
    is_unusual,
    observe_delay,
    observe_user,
)
from streamer.faults.shortfall import NEXT_TO_NONE
from streamer.faults.values import (
    ALL_TRAFFIC,
    FALL,
    NOWHERE,
    RISE,
    State,
    admit,
    find,
    odds_of,
)
from streamer.features.batch import Features

_NEGATIVES_PER_CLICK = 4
#: So the sample spans ten minutes or more, and a burst or a rollout is not taken for the usual level.
_ROWS_PER_MS = 0.025
#: A minute's rows may come at once, since times may be rounded.
_MOST_ROWS_AT_ONCE = 1500
#: The clock stands still for examples that are out of order by less, and goes back for the others.
_DISORDER_MS = 3_600_000

_FOR_SAMPLING, _FOR_THINNING = range(2)

#: A value's odds follow about this many clicks, and are tested from the second number on.
_RECENT_CLICKS = 1000
_CLICKS_TO_TEST = 20
#: The evidence grows while the odds are under 0.81 times the usual ones, or over 1.23 times.
_FALL_FACTOR = 0.65
_RISE_FACTOR = 1.5
#: Chance gives it less than once in a billion clicks.
_STEP_EVIDENT = 18.0
#: A fall is over when the odds are back at this share of what they should be. One value's are
#: less sure, and have fallen further.
_RECOVERED_SHARE = 0.88
_RECOVERED_SHARE_OF_A_VALUE = 0.75
#: Of a fallen value's negatives, the tests of the other values see at least this share.
_LEAST_KEPT = 0.005
#: From this share of enough evidence on, which takes about three clicks, a click may be a script's.
_SUSPECT = 0.3

#: A field has vanished when it is missing from 95% of the examples, against half. Evidence takes about 200 in
#: a row, more than one visitor's session has.
_VANISHED_FACTOR = 19.0
_VANISHED_EVIDENT = 120.0
#: With more evidence, a field may be vanishing, and its absences must not become usual.
_FIELD_IS_STEADY = 9.0
#: It must have been in 90% of at least so many before. That share follows a day or more of thin traffic, so
#: that a gradual rollout does not become usual.
_MOST_MISSING = 0.1
_ROWS_TO_TEST_A_FIELD = 500
_FIELD_ROWS = 200_000


@inline
def _signal(detectors: Detectors, signal: int, subject: int) -> None:
    """An example gives one signal. Any other comes again with a later example."""
    progress = detectors.progress[0]
    if not progress["signal"]:
        progress["signal"] = signal
        progress["subject"] = subject


@inline
def _draw(detectors: Detectors, purpose: int) -> float:
    """A random number from 0 to 1, which depends only on the example's number and the `purpose`."""
    return (
        float(combine(np.uint64(purpose), np.uint64(detectors.progress[0]["examples"])) >> np.uint64(11))
        / 2.0**53
    )


@inline
def _advance(detectors: Detectors, time_ms: int, impressions: float) -> None:
    """Count the example, and move the clock. Time that passes lets the sample take more rows."""
    progress = detectors.progress[0]
    progress["examples"] += 1
    progress["impressions"] += impressions
    passed_ms = time_ms - progress["now_ms"]
    if passed_ms > 0 or passed_ms < -_DISORDER_MS:
        progress["allowed_rows"] = min(
            progress["allowed_rows"] + abs(passed_ms) * _ROWS_PER_MS, _MOST_ROWS_AT_ONCE
        )
        progress["now_ms"] = time_ms
        if passed_ms < 0 or time_ms >= progress["due_ms"]:
            _signal(detectors, Signal.TIME_IS_DUE.value, 0)


@inline
def _find_slots(detectors: Detectors, features: Features, i: int, clicked: bool, only_users: bool) -> None:
    """A value gets a slot with its first click."""
    for column in range(len(detectors.groups)):
        slot = NOWHERE
        if detectors.fields[column]["is_user"] or not only_users:
            value = value_of(features, i, detectors.groups[column])
            slot = find(detectors.values, value)
            if slot == NOWHERE and clicked:
                slot = admit(detectors.values, value, column, detectors.progress[0]["now_ms"])
        detectors.slots[column] = slot


@inline
def _script_evidence(
    detectors: Detectors, slot: int, clicked: bool, delay_bin: int, negatives: float
) -> float:
    """Add the example to the value's test for a script, and return the share of enough evidence."""
    values = detectors.values
    column = values.records[slot]["column"]
    if values.records[slot]["is_cleared"]:
        return 0.0
    if _is_user(detectors, slot) and values.hashes[slot] != detectors.fields[column]["missing_hash"]:
        return observe_user(values, slot, clicked, odds_of(values.records[ALL_TRAFFIC]), negatives)
    if delay_bin == NO_BIN:
        return math.nan
    unusual = is_unusual(detectors.delays, delay_bin)
    return observe_delay(values, slot, delay_bin, unusual, detectors.progress[0]["examples"])


@inline
def _is_user(detectors: Detectors, slot: int) -> bool:
    return bool(slot != ALL_TRAFFIC and detectors.fields[detectors.values.records[slot]["column"]]["is_user"])


@helper
def _fate_by_scripts(detectors: Detectors, clicked: bool, delay_bin: int, negatives: float) -> int:
    """Known scripts, accepted ones too, take their clicks first, so those count against no other value."""
    values = detectors.values
    for slot in detectors.slots:
        if slot == NOWHERE or values.records[slot]["state"] < State.SCRIPTED.value:
            continue
        record = values.records[slot]
        is_its_own = record["state"] == State.ROBOT.value or is_at_its_delay(values, slot, delay_bin)
        if _script_evidence(detectors, slot, clicked, delay_bin, negatives) == 0:
            _signal(detectors, Signal.RECOVERED.value, slot)
        elif is_its_own and clicked:
            record["scripted_ms"] = detectors.progress[0]["now_ms"]
            record["to_undo"] -= 1
            return Fate.UNDOING.value if record["to_undo"] >= 0 else Fate.SCRIPTED.value
        elif is_its_own:
            return Fate.SCRIPTED.value
    # A script that somebody has accepted is learned.
    for slot in detectors.slots:
        is_cleared = clicked and slot != NOWHERE and values.records[slot]["is_cleared"]
        if is_cleared and (_is_user(detectors, slot) or is_at_its_delay(values, slot, delay_bin)):
            values.records[slot]["scripted_ms"] = detectors.progress[0]["now_ms"]
            return Fate.USUAL.value
    # The example is of no known script, so it is evidence about new ones.
    fate = Fate.USUAL.value
    for slot in detectors.slots:
        if slot == NOWHERE or values.records[slot]["state"] != State.FOLLOWED.value:
            continue
        evidence = _script_evidence(detectors, slot, clicked, delay_bin, negatives)
        if evidence >= 1:
            _signal(
                detectors,
                Signal.ROBOT_FOUND.value if _is_user(detectors, slot) else Signal.SCRIPT_FOUND.value,
                slot,
            )
        if evidence >= _SUSPECT and clicked:
            fate = Fate.SUSPECT.value
    if delay_bin != NO_BIN:
        count_delay(detectors.delays, delay_bin)
    return fate


@inline
def _kept_share(record: np.void) -> float:
    """The share of a value's negatives that goes with the clicks that still come."""
    if record["state"] != State.FALLEN.value:
        return 1.0
    return min(max(odds_of(record) / record["earlier"], _LEAST_KEPT), 1.0)


@inline
def _observe_rate(detectors: Detectors, slot: int, clicked: bool, kept: float) -> None:
    """Test a value's click rate for a fall, a rise or a recovery, and then add the example to its odds.

    `kept` is the share of the value's negatives that is sampled.
    """
    record = detectors.values.records[slot]
    odds = odds_of(record)
    has_fallen = record["state"] == State.FALLEN.value
    if record["clicks"] >= _CLICKS_TO_TEST or has_fallen:
        row = detectors.progress[0]["rows"]
        fall = detectors.values.tests[slot, FALL]
        # A return to a level that it has lately had is no signal.
        restart_if_clear(fall, min(odds, record["low"]), row)
        if observe(fall, clicked, 1 - clicked, _FALL_FACTOR, kept) >= _STEP_EVIDENT:
            _signal(detectors, Signal.FELL.value, slot)
        rise = detectors.values.tests[slot, RISE]
        restart_if_clear(rise, odds, row)
        if observe(rise, clicked, 1 - clicked, _RISE_FACTOR, kept) >= _STEP_EVIDENT:
            _signal(detectors, Signal.ROSE.value, slot)
    enough = _RECOVERED_SHARE if slot == ALL_TRAFFIC else _RECOVERED_SHARE_OF_A_VALUE
    if has_fallen and odds >= enough * min(record["earlier"], record["low"]):
        _signal(detectors, Signal.RECOVERED.value, slot)
    negatives = (1 - clicked) / kept
    record["new_clicks"] += clicked
    record["new_negatives"] += negatives
    fading = 1 - 1 / _RECENT_CLICKS if clicked and record["clicks"] >= _RECENT_CLICKS else 1.0
    record["clicks"] = (record["clicks"] + clicked) * fading
    record["negatives"] = (record["negatives"] + negatives) * fading


@inline
def _observe_field(detectors: Detectors, column: int, is_missing: bool) -> None:
    """Test whether a field that examples usually have has vanished, or has come back."""
    field = detectors.fields[column]
    test = detectors.field_tests[column]
    if field["rows"] >= _ROWS_TO_TEST_A_FIELD and field["usual_missing_share"] <= _MOST_MISSING:
        restart_if_clear(test, 1.0, detectors.progress[0]["rows"])
        if is_missing or test["evidence"] > 0:
            evidence = observe(test, is_missing, 1 - is_missing, _VANISHED_FACTOR, 1.0)
            test["evidence"] = min(evidence, _VANISHED_EVIDENT)
    if field["has_vanished"]:
        if test["evidence"] == 0:
            _signal(detectors, Signal.FIELD_RETURNED.value, column)
    elif test["evidence"] == _VANISHED_EVIDENT:
        _signal(detectors, Signal.FIELD_VANISHED.value, column)
    elif test["evidence"] < _FIELD_IS_STEADY:
        field["rows"] = min(field["rows"] + 1, _FIELD_ROWS)
        field["usual_missing_share"] += (is_missing - field["usual_missing_share"]) / field["rows"]


@helper
def _add_to_sample(
    detectors: Detectors, features: Features, i: int, clicked: bool, sampled: float, kept: float
) -> None:
    """`sampled` is the share of negatives that is sampled, and `kept` the share that is learned.

    A value's tests see the examples as the holds of other values leave them, so one fault is found once.
    """
    progress = detectors.progress[0]
    at = progress["rows"] % len(detectors.rows)
    row = detectors.rows[at]
    row["clicked"] = clicked
    row["weight"] = 1.0 if clicked else kept / sampled
    row["unheld_weight"] = 1.0 if clicked else 1 / sampled
    row["time_ms"] = progress["now_ms"]
    row["impressions"] = progress["impressions"]
    for column in range(len(detectors.groups)):
        value = value_of(features, i, detectors.groups[column])
        detectors.tags[at, column] = tag_of(value)
        _observe_field(detectors, column, value == detectors.fields[column]["missing_hash"])
    for slot in detectors.slots:
        if slot != NOWHERE:
            _observe_rate(
                detectors, slot, clicked, sampled * _kept_share(detectors.values.records[slot]) / kept
            )
    progress["rows"] += 1
    progress["allowed_rows"] -= 1


@inline
def _makes_up(detectors: Detectors) -> bool:
    """Whether one of this click's values is still owed clicks from before its fall was found."""
    for slot in detectors.slots:
        if slot != NOWHERE and detectors.values.records[slot]["state"] == State.FALLEN.value:
            record = detectors.values.records[slot]
            if record["to_undo"] > 0:
                record["to_undo"] -= MAKING_UP_COPIES - 1
                return True
    return False


@inline
def _fate_of(detectors: Detectors, features: Features, labels: Labels, i: int, has_users: bool) -> int:
    """Run example `i` through the tests. Most negatives are not sampled, and need no look-up at all."""
    progress = detectors.progress[0]
    records = detectors.values.records
    clicked = labels.clicked[i] != 0
    negatives = labels.negatives[i]
    _advance(detectors, labels.time_ms[i], 1.0 if clicked else 1 / negatives)
    sampled = min(_NEGATIVES_PER_CLICK * odds_of(records[ALL_TRAFFIC]), negatives)
    is_sampled = progress["allowed_rows"] >= 1 and (
        clicked or _draw(detectors, _FOR_SAMPLING) * negatives < sampled
    )
    needs_all_values = clicked or is_sampled or progress["holds_negatives"]
    if not (needs_all_values or has_users):
        return Fate.USUAL.value
    _find_slots(detectors, features, i, clicked, not needs_all_values)
    fate = _fate_by_scripts(detectors, clicked, bin_of(labels.delay_ms[i]) if clicked else NO_BIN, negatives)
    if fate >= Fate.SCRIPTED.value or not needs_all_values:
        return fate
    kept = 1.0
    for slot in detectors.slots:
        if slot != NOWHERE:
            records[slot]["popularity"] += clicked
            kept *= _kept_share(records[slot])
    if is_sampled:
        _add_to_sample(detectors, features, i, clicked, sampled, kept)
    if kept == 1:
        return fate
    if kept < NEXT_TO_NONE:
        # So few clicks teach nothing, and the first ones after a repair would come without their negatives.
        return Fate.THINNED.value
    if clicked:
        return Fate.MAKING_UP.value if _makes_up(detectors) else Fate.IN_A_FALL.value
    return Fate.IN_A_FALL.value if _draw(detectors, _FOR_THINNING) < kept else Fate.THINNED.value


@kernel
def scan(detectors: Detectors, features: Features, labels: Labels, start: int, out: Judgement) -> int:
    """Judge the examples from `start` on, until `progress` has a signal. Returns where it stopped."""
    has_users = False
    for column in range(len(detectors.fields)):
        has_users |= detectors.fields[column]["is_user"]
    detectors.progress[0]["signal"] = Signal.NONE.value
    for i in range(start, len(out.fates)):
        out.fates[i] = _fate_of(detectors, features, labels, i, has_users)
        if out.fates[i] == Fate.UNDOING.value:
            out.odds[i] = odds_of(detectors.values.records[ALL_TRAFFIC])
        if detectors.progress[0]["signal"]:
            return i + 1
    return len(out.fates)
