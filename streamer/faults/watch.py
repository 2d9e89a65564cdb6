"""The guard's pass over examples. It runs the tests, gives each example its `Fate`, and stops at news.

Scripts are looked for in every click. The other tests take a sample: every click and some four negatives for
each, but at most 25 examples a second. The latest of them are kept, for judging what a test has found.

Invariant: all state is in the arrays, and samples are drawn by the example's number. So cutting the examples
into other batches changes no bit.
"""

import math
from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np

from streamer.compiled.kernels import F64, I64, U8, U16, Array, helper, inline, kernel
from streamer.config import FeatureSpec
from streamer.events.hashing import combine
from streamer.faults.detector import TEST, Records, observe, restart_if_clear
from streamer.faults.mix import tag_of, value_of, watched_groups
from streamer.faults.scripts import (
    DELAY_BINS,
    NO_BIN,
    bin_of,
    count_delay,
    is_at_its_delay,
    is_unusual,
    is_user_field,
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
    Values,
    admit,
    find,
    new_values,
    odds_of,
)
from streamer.features.absence import missing_hashes
from streamer.features.batch import Features

#: The sample's room, in examples. With very many fields it has only the second number of tags.
_SAMPLE_ROWS = 16_384
_SAMPLE_TAGS = 1 << 20
_NEGATIVES_PER_CLICK = 4
#: So the sample spans ten minutes or more, and a burst or a rollout is not taken for the usual level.
_ROWS_PER_MS = 0.025
#: A minute's rows may come at once, since times may be rounded.
_MOST_ROWS_AT_ONCE = 1500
#: The clock stands still for examples that are out of order by less, and goes back for the others.
_DISORDER_MS = 3_600_000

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
#: It must have been in 90% of at least so many before. That share follows a day or more of thin traffic, so
#: that a gradual rollout does not become usual.
_MOST_MISSING = 0.1
_ROWS_TO_TEST_A_FIELD = 500
_FIELD_ROWS = 200_000

FIELD = np.dtype(
    [
        # The feature that stands for no value.
        ("missing_hash", "u8"),
        ("is_user", "?"),
        ("usual_missing_share", "f8"),
        # The examples behind that share.
        ("rows", "i8"),
        ("has_vanished", "?"),
    ]
)
#: An example of the sample.
ROW = np.dtype(
    [
        ("clicked", "?"),
        # How many impressions it stands for: of those that are learned, and of all.
        ("weight", "f4"),
        ("unheld_weight", "f4"),
        ("time_ms", "i8"),
        # Of all traffic up to it.
        ("impressions", "f8"),
    ]
)
_PROGRESS = np.dtype(
    [
        ("examples", "i8"),
        ("impressions", "f8"),
        # How many rows the sample has had, and how many more it may take just now.
        ("rows", "i8"),
        ("allowed_rows", "f8"),
        # The latest event time, and when the guard next wants to hear of it.
        ("now_ms", "i8"),
        ("due_ms", "i8"),
        # Set by the guard while unclicked examples may be left out too.
        ("holds_negatives", "?"),
        # The last `News`, and the slot or the field's column that it is about.
        ("news", "i8"),
        ("subject", "i8"),
    ]
)


class News(IntEnum):
    NONE = 0
    TIME_IS_DUE = 1
    FELL = 2
    ROSE = 3
    SCRIPT_FOUND = 4
    ROBOT_FOUND = 5
    #: A value that was held is as usual again.
    RECOVERED = 6
    FIELD_VANISHED = 7
    FIELD_RETURNED = 8


class Fate(IntEnum):
    """Those before THINNED are learned from final labels. A provisional label is learned only if USUAL."""

    USUAL = 0
    SUSPECT = 1
    IN_A_FALL = 2
    #: A click that is learned several times, for those that were missed before the fall was found.
    MAKING_UP = 3
    #: A negative that is left out, to make up for lost clicks. Where nearly all are lost, a click too.
    THINNED = 4
    SCRIPTED = 5
    #: A script's click that is learned as negatives, to undo one from before the script was found.
    UNDOING = 6


#: The copies that a MAKING_UP click is learned as.
MAKING_UP_COPIES = 4


class Labels(NamedTuple):
    clicked: U8
    #: To the click, or NO_DELAY.
    delay_ms: I64
    time_ms: I64
    #: The share of negatives that was kept.
    negatives: F64

    @classmethod
    def of(cls, clicked: Array, delay_ms: I64, time_ms: I64, negatives: F64) -> Self:
        """Copies, so that the kernel is compiled for one kind of array."""
        return cls(
            clicked.astype(np.uint8), np.array(delay_ms), np.array(time_ms), np.array(negatives, np.float64)
        )


class Judgement(NamedTuple):
    #: A `Fate` for each example.
    fates: U8
    #: The odds of a click over all traffic, for those that are UNDOING.
    odds: F64


class Watch(NamedTuple):
    values: Values
    #: For each watched field: its group, its record, and its test.
    groups: I64
    fields: Records
    field_tests: Records
    #: The sample, as a ring.
    rows: Records
    tags: U16
    delays: F64
    #: One record of `_PROGRESS`.
    progress: Records
    #: Scratch: the slots of the example's values, and then that of all traffic.
    slots: I64

    @property
    def arrays(self) -> dict[str, Array]:
        """All of the state, by the names under which it is stored."""
        arrays = self.values._asdict() | self._asdict()
        return {name: array for name, array in arrays.items() if name not in ("values", "groups", "slots")}


def new_watch(spec: FeatureSpec) -> Watch:
    groups = watched_groups(spec)
    fields = np.zeros(len(groups), FIELD)
    fields["missing_hash"] = missing_hashes(spec)[groups]
    watched = [spec.groups[number] for number in groups]
    fields["is_user"] = [group.kind == "categorical" and is_user_field(group.name) for group in watched]
    rows = min(_SAMPLE_ROWS, _SAMPLE_TAGS // max(len(groups), 1))
    return Watch(
        new_values(spec.bits),
        groups,
        fields,
        np.zeros(len(groups), TEST),
        np.zeros(rows, ROW),
        np.zeros((rows, len(groups)), np.uint16),
        np.zeros(DELAY_BINS + 1),
        np.zeros(1, _PROGRESS),
        np.full(len(groups) + 1, ALL_TRAFFIC),
    )


@inline
def _tell(watch: Watch, news: int, subject: int) -> None:
    """An example gives one piece of news. Any other comes again with a later example."""
    progress = watch.progress[0]
    if not progress["news"]:
        progress["news"] = news
        progress["subject"] = subject


@inline
def _draw(watch: Watch, purpose: int) -> float:
    """A number from 0 to 1 for this example."""
    return (
        float(combine(np.uint64(purpose), np.uint64(watch.progress[0]["examples"])) >> np.uint64(11))
        / 2.0**53
    )


@inline
def _advance(watch: Watch, time_ms: int, impressions: float) -> None:
    progress = watch.progress[0]
    progress["examples"] += 1
    progress["impressions"] += impressions
    passed_ms = time_ms - progress["now_ms"]
    if passed_ms > 0 or passed_ms < -_DISORDER_MS:
        progress["allowed_rows"] = min(
            progress["allowed_rows"] + abs(passed_ms) * _ROWS_PER_MS, _MOST_ROWS_AT_ONCE
        )
        progress["now_ms"] = time_ms
        if passed_ms < 0 or time_ms >= progress["due_ms"]:
            _tell(watch, News.TIME_IS_DUE.value, 0)


@inline
def _find_slots(watch: Watch, features: Features, i: int, clicked: bool, only_users: bool) -> None:
    """A value gets a slot with its first click."""
    for column in range(len(watch.groups)):
        slot = NOWHERE
        if watch.fields[column]["is_user"] or not only_users:
            value = value_of(features, i, watch.groups[column])
            slot = find(watch.values, value)
            if slot == NOWHERE and clicked:
                slot = admit(watch.values, value, column, watch.progress[0]["now_ms"])
        watch.slots[column] = slot


@inline
def _script_evidence(watch: Watch, slot: int, clicked: bool, delay_bin: int, negatives: float) -> float:
    """Add the example to the value's test for a script, and return the share of enough evidence."""
    values = watch.values
    column = values.records[slot]["column"]
    if values.records[slot]["is_cleared"]:
        return 0.0
    if _is_user(watch, slot) and values.hashes[slot] != watch.fields[column]["missing_hash"]:
        return observe_user(values, slot, clicked, odds_of(values.records[ALL_TRAFFIC]), negatives)
    if delay_bin == NO_BIN:
        return math.nan
    unusual = is_unusual(watch.delays, delay_bin)
    return observe_delay(values, slot, delay_bin, unusual, watch.progress[0]["examples"])


@inline
def _is_user(watch: Watch, slot: int) -> bool:
    return bool(slot != ALL_TRAFFIC and watch.fields[watch.values.records[slot]["column"]]["is_user"])


@helper
def _fate_by_scripts(watch: Watch, clicked: bool, delay_bin: int, negatives: float) -> int:
    """Known scripts, accepted ones too, take their clicks first, so those count against no other value."""
    values = watch.values
    for slot in watch.slots:
        if slot == NOWHERE or values.records[slot]["state"] < State.SCRIPTED.value:
            continue
        record = values.records[slot]
        is_its_own = record["state"] == State.ROBOT.value or is_at_its_delay(values, slot, delay_bin)
        if _script_evidence(watch, slot, clicked, delay_bin, negatives) == 0:
            _tell(watch, News.RECOVERED.value, slot)
        elif is_its_own and clicked:
            record["scripted_ms"] = watch.progress[0]["now_ms"]
            record["to_undo"] -= 1
            return Fate.UNDOING.value if record["to_undo"] >= 0 else Fate.SCRIPTED.value
        elif is_its_own:
            return Fate.SCRIPTED.value
    for slot in watch.slots:
        is_cleared = clicked and slot != NOWHERE and values.records[slot]["is_cleared"]
        if is_cleared and (_is_user(watch, slot) or is_at_its_delay(values, slot, delay_bin)):
            values.records[slot]["scripted_ms"] = watch.progress[0]["now_ms"]
            return Fate.USUAL.value
    fate = Fate.USUAL.value
    for slot in watch.slots:
        if slot == NOWHERE or values.records[slot]["state"] != State.FOLLOWED.value:
            continue
        evidence = _script_evidence(watch, slot, clicked, delay_bin, negatives)
        if evidence >= 1:
            _tell(watch, News.ROBOT_FOUND.value if _is_user(watch, slot) else News.SCRIPT_FOUND.value, slot)
        if evidence >= _SUSPECT and clicked:
            fate = Fate.SUSPECT.value
    if delay_bin != NO_BIN:
        count_delay(watch.delays, delay_bin)
    return fate


@inline
def _kept_share(record: np.void) -> float:
    """The share of a value's negatives that goes with the clicks that still come."""
    if record["state"] != State.FALLEN.value:
        return 1.0
    return min(max(odds_of(record) / record["earlier"], _LEAST_KEPT), 1.0)


@inline
def _observe_rate(watch: Watch, slot: int, clicked: bool, kept: float) -> None:
    """`kept` is the share of the value's negatives that is sampled."""
    record = watch.values.records[slot]
    odds = odds_of(record)
    has_fallen = record["state"] == State.FALLEN.value
    if record["clicks"] >= _CLICKS_TO_TEST or has_fallen:
        row = watch.progress[0]["rows"]
        fall = watch.values.tests[slot, FALL]
        # A return to a level that it has lately had is no news.
        restart_if_clear(fall, min(odds, record["low"]), row)
        if observe(fall, clicked, 1 - clicked, _FALL_FACTOR, kept) >= _STEP_EVIDENT:
            _tell(watch, News.FELL.value, slot)
        rise = watch.values.tests[slot, RISE]
        restart_if_clear(rise, odds, row)
        if observe(rise, clicked, 1 - clicked, _RISE_FACTOR, kept) >= _STEP_EVIDENT:
            _tell(watch, News.ROSE.value, slot)
    enough = _RECOVERED_SHARE if slot == ALL_TRAFFIC else _RECOVERED_SHARE_OF_A_VALUE
    if has_fallen and odds >= enough * min(record["earlier"], record["low"]):
        _tell(watch, News.RECOVERED.value, slot)
    negatives = (1 - clicked) / kept
    record["new_clicks"] += clicked
    record["new_negatives"] += negatives
    fading = 1 - 1 / _RECENT_CLICKS if clicked and record["clicks"] >= _RECENT_CLICKS else 1.0
    record["clicks"] = (record["clicks"] + clicked) * fading
    record["negatives"] = (record["negatives"] + negatives) * fading


@inline
def _observe_field(watch: Watch, column: int, is_missing: bool) -> None:
    field = watch.fields[column]
    test = watch.field_tests[column]
    if field["rows"] >= _ROWS_TO_TEST_A_FIELD and field["usual_missing_share"] <= _MOST_MISSING:
        restart_if_clear(test, 1.0, watch.progress[0]["rows"])
        if is_missing or test["evidence"] > 0:
            evidence = observe(test, is_missing, 1 - is_missing, _VANISHED_FACTOR, 1.0)
            test["evidence"] = min(evidence, _VANISHED_EVIDENT)
    if field["has_vanished"]:
        if test["evidence"] == 0:
            _tell(watch, News.FIELD_RETURNED.value, column)
    elif test["evidence"] == _VANISHED_EVIDENT:
        _tell(watch, News.FIELD_VANISHED.value, column)
    elif test["evidence"] < _SUSPECT * _VANISHED_EVIDENT / 4:
        field["rows"] = min(field["rows"] + 1, _FIELD_ROWS)
        field["usual_missing_share"] += (is_missing - field["usual_missing_share"]) / field["rows"]


@helper
def _add_to_sample(
    watch: Watch, features: Features, i: int, clicked: bool, sampled: float, kept: float
) -> None:
    """`sampled` is the share of negatives that is sampled, and `kept` the share that is learned.

    A value's tests see the examples as the holds of other values leave them, so one fault is found once.
    """
    progress = watch.progress[0]
    at = progress["rows"] % len(watch.rows)
    row = watch.rows[at]
    row["clicked"] = clicked
    row["weight"] = 1.0 if clicked else kept / sampled
    row["unheld_weight"] = 1.0 if clicked else 1 / sampled
    row["time_ms"] = progress["now_ms"]
    row["impressions"] = progress["impressions"]
    for column in range(len(watch.groups)):
        value = value_of(features, i, watch.groups[column])
        watch.tags[at, column] = tag_of(value)
        _observe_field(watch, column, value == watch.fields[column]["missing_hash"])
    for slot in watch.slots:
        if slot != NOWHERE:
            _observe_rate(watch, slot, clicked, sampled * _kept_share(watch.values.records[slot]) / kept)
    progress["rows"] += 1
    progress["allowed_rows"] -= 1


@inline
def _makes_up(watch: Watch) -> bool:
    for slot in watch.slots:
        if slot != NOWHERE and watch.values.records[slot]["state"] == State.FALLEN.value:
            record = watch.values.records[slot]
            if record["to_undo"] > 0:
                record["to_undo"] -= MAKING_UP_COPIES - 1
                return True
    return False


@inline
def _fate_of(watch: Watch, features: Features, labels: Labels, i: int, has_users: bool) -> int:
    progress = watch.progress[0]
    records = watch.values.records
    clicked = labels.clicked[i] != 0
    negatives = labels.negatives[i]
    _advance(watch, labels.time_ms[i], 1.0 if clicked else 1 / negatives)
    sampled = min(_NEGATIVES_PER_CLICK * odds_of(records[ALL_TRAFFIC]), negatives)
    is_sampled = progress["allowed_rows"] >= 1 and (clicked or _draw(watch, 0) * negatives < sampled)
    needs_all_values = clicked or is_sampled or progress["holds_negatives"]
    if not (needs_all_values or has_users):
        return Fate.USUAL.value
    _find_slots(watch, features, i, clicked, not needs_all_values)
    fate = _fate_by_scripts(watch, clicked, bin_of(labels.delay_ms[i]) if clicked else NO_BIN, negatives)
    if fate >= Fate.SCRIPTED.value or not needs_all_values:
        return fate
    kept = 1.0
    for slot in watch.slots:
        if slot != NOWHERE:
            records[slot]["popularity"] += clicked
            kept *= _kept_share(records[slot])
    if is_sampled:
        _add_to_sample(watch, features, i, clicked, sampled, kept)
    if kept == 1:
        return fate
    if kept < NEXT_TO_NONE:
        # So few clicks teach nothing, and the first ones after a repair would come without their negatives.
        return Fate.THINNED.value
    if clicked:
        return Fate.MAKING_UP.value if _makes_up(watch) else Fate.IN_A_FALL.value
    return Fate.IN_A_FALL.value if _draw(watch, 1) < kept else Fate.THINNED.value


@kernel
def scan(watch: Watch, features: Features, labels: Labels, start: int, out: Judgement) -> int:
    """Judge the examples from `start` on, until `progress` has news. Returns where it stopped."""
    has_users = False
    for column in range(len(watch.fields)):
        has_users |= watch.fields[column]["is_user"]
    watch.progress[0]["news"] = News.NONE.value
    for i in range(start, len(out.fates)):
        out.fates[i] = _fate_of(watch, features, labels, i, has_users)
        if out.fates[i] == Fate.UNDOING.value:
            out.odds[i] = odds_of(watch.values.records[ALL_TRAFFIC])
        if watch.progress[0]["news"]:
            return i + 1
    return len(out.fates)
