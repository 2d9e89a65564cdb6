"""The guard's pass over examples: it feeds the reference and the three tests, and stops when one has news.

Examples are cut into *ticks* of some 25 clicks. It looks at every click, and at a sample of the negatives.

Invariant: all state is in the arrays, and the sample is drawn by the example's number. So cutting the
examples into other batches changes no bit.
"""

from enum import IntFlag
from typing import NamedTuple

import numpy as np

from streamer.config import FeatureSpec
from streamer.events.examples import Examples
from streamer.events.hashing import combine
from streamer.events.limits import MAX_FEATURES
from streamer.features.absence import missing_hashes
from streamer.features.batch import Features
from streamer.kernels import F64, I32, I64, U8, Array, helper, inline, kernel
from streamer.learn.guard.floods import (
    LISTED_SUSPECTS,
    NONE,
    PLAIN_SHARE,
    Sampled,
    begins,
    ends,
    has_listed_suspect,
    impressions_of,
    is_promising,
    list_suspect,
    most_suspect,
)
from streamer.learn.guard.presence import FIELD, ROUND_EXAMPLES, close_round
from streamer.learn.guard.reference import (
    ALL_TRAFFIC,
    YOUNG_EVIDENCE,
    Records,
    Reference,
    find,
    find_or_admit,
    is_watched,
    new_reference,
)
from streamer.learn.guard.steps import (
    APPEAL,
    CLICKS,
    HISTORY_TICKS,
    HOURS,
    IMPRESSIONS,
    find_step,
    level_of,
    new_dispersions,
    rate_of,
    worth_in_level,
)
from streamer.learn.guard.ticks import TICK_EXAMPLE, learn_tick

#: A tick has, or should have had, this many clicks. In heavy traffic it lasts `_TICK_MS`, up to a limit.
_TICK_CLICKS = 25
_MAX_TICK_CLICKS = 200
_TICK_MS = 10_000
#: Room for a tick's examples and their slots. A tick that fills either ends early.
_TICK_EXAMPLES = 4096
_TICK_SLOTS = 32_768
#: Ticks before the reference has learned enough to judge the click rate.
WARM_UP_TICKS = 8
#: Ticks before floods are looked for.
_FLOOD_WARM_UP_TICKS = 3
_RECENT_TICKS = 8
_NEGATIVES_PER_CLICK = 4
#: The more of a tick a young value fills, the less its examples count in the level. An example's most
#: doubtful value decides: a sum over many fields would leave a young model only each tick's first examples.
_YOUNG_DISCOUNT = 16.0
#: The usual level follows about this much event time.
_USUAL_HOURS = 24.0
HOUR_MS = 3_600_000

#: In `held_by`, besides the slot of a flooded value.
LEARNED = -1
FIELD_VANISHED = -2

_STATE = np.dtype(
    [
        *((name, "i8") for name in ("examples", "ticks", "tick_examples", "tick_slots", "tick_start_ms")),
        *((name, "i8") for name in ("round_examples", "round_start_ms")),
        # The first tick since the last step, and the tick of the step just found.
        ("first_tick", "i8"),
        ("step_tick", "i8"),
        # The last value that was suspect or whose flood began or ended, and when it was last suspect.
        ("slot", "i8"),
        ("suspect_tick", "i8"),
        # The plain click rate of the last few ticks.
        ("recent_rate", "f8"),
        # Levels: of the last few ticks, and of the last day.
        ("recent_level", "f8"),
        ("usual_level", "f8"),
        ("usual_ticks", "i8"),
        # Clicks for each example in the topic, which sets the share of negatives that is looked at.
        ("click_share", "f8"),
        ("tick_start_example", "i8"),
        ("tick_clicks", "f8"),
        ("tick_expected", "f8"),
        # These three are set by the guard. Clicks that rise to `rightful_level` are no flood.
        ("rightful_level", "f8"),
        ("holds_examples", "?"),
        ("reports_ticks", "?"),
    ]
)


class News(IntFlag):
    TICK = 1
    STEP = 2
    FLOOD_BEGAN = 4
    FLOOD_ENDED = 8
    FIELDS = 16


_TICK, _STEP, _FLOOD_BEGAN, _FLOOD_ENDED, _FIELDS = (news.value for news in News)
#: One more bit of news: the example's click may belong to a flood.
SUSPECT_CLICK = 32


class Watch(NamedTuple):
    reference: Reference
    #: One record of `_STATE`.
    state: Records
    #: For each group that is not a cross.
    fields: Records
    history: F64
    dispersions: F64
    #: The tick under way: its sums, with the columns of the history, its examples, and their slots.
    sums: F64
    tick_examples: Records
    tick_slots: I32
    #: The slots of the values whose negatives are not sampled. See `floods`.
    suspects: I32


def new_watch(spec: FeatureSpec) -> Watch:
    singles = [group for group in spec.groups if group.kind != "cross"]
    listed = {group.fields[0] for group in singles}
    # A cross is watched only if it is the sole use of some field.
    watched = np.array([group.kind != "cross" or not listed >= set(group.fields) for group in spec.groups])
    # A vector's features are places, and not values that could be flooded.
    watched &= np.array([group.kind != "vector" for group in spec.groups])
    fields = np.zeros(len(singles), FIELD)
    fields["missing_hash"] = missing_hashes(spec)[: len(singles)]
    state = np.zeros(1, _STATE)
    state["first_tick"] = WARM_UP_TICKS
    state["click_share"] = 1
    return Watch(
        new_reference(spec.bits, watched),
        state,
        fields,
        np.zeros((HISTORY_TICKS, HOURS + 1)),
        new_dispersions(),
        np.zeros(HOURS + 1),
        np.zeros(_TICK_EXAMPLES, TICK_EXAMPLE),
        np.zeros(_TICK_SLOTS, np.int32),
        np.full(LISTED_SUSPECTS, ALL_TRAFFIC, np.int32),
    )


def arrays_of(watch: Watch) -> dict[str, Array]:
    """All of the state, by the names under which it is stored."""
    arrays = {**watch._asdict(), "tags": watch.reference.tags, "values": watch.reference.values}
    del arrays["reference"]
    return arrays


def restart_level(watch: Watch) -> None:
    """Forget the level, and warm up again. The reference keeps its weights."""
    state = watch.state[0]
    watch.history[:] = 0
    state["first_tick"] = WARM_UP_TICKS
    for name in ("ticks", "suspect_tick", "usual_ticks", "usual_level", "recent_level"):
        state[name] = 0


def scan(watch: Watch, features: Features, examples: Examples, start: int, held_by: I32) -> tuple[int, News]:
    """Go on from `start` until there is news, and fill in `held_by`. Returns where it stopped."""
    negatives = float(examples.negatives)
    stop, news = _scan(watch, features, examples.labels, examples.time_ms, negatives, start, held_by)
    return stop, News(news)


@inline
def _is_missing(watch: Watch, features: Features, j: int) -> bool:
    """Whether feature `j` stands for a field that its example lacks."""
    group = features.groups[j]
    return bool(group < len(watch.fields) and features.hashes[j] == watch.fields[group]["missing_hash"])


@helper
def _holder(watch: Watch, features: Features, i: int) -> tuple[int, float]:
    """What holds example `i` back, or LEARNED; and its appeal."""
    reference = watch.reference
    holder = ALL_TRAFFIC if reference.values[ALL_TRAFFIC]["held"] else LEARNED
    appeal = 1.0
    for j in range(features.bounds[i], features.bounds[i + 1]):
        if _is_missing(watch, features, j) and watch.fields[features.groups[j]]["vanished"]:
            return FIELD_VANISHED, 0.0
        slot = find(reference.tags, features.hashes[j]) if is_watched(reference, features, i, j) else 0
        if slot:
            appeal *= reference.values[slot]["weight"]
            if reference.values[slot]["held"]:
                holder = slot
    return holder, appeal


@inline
def _count_missing(watch: Watch, features: Features, i: int, time_ms: int) -> int:
    state = watch.state[0]
    for j in range(features.bounds[i], features.bounds[i + 1]):
        if features.groups[j] >= len(watch.fields):
            break
        watch.fields[features.groups[j]]["missing_in_round"] += _is_missing(watch, features, j)
    state["round_examples"] += 1
    if state["round_examples"] < ROUND_EXAMPLES:
        return 0
    span_ms = abs(time_ms - state["round_start_ms"])
    state["round_examples"] = 0
    state["round_start_ms"] = time_ms
    return _FIELDS if close_round(watch.fields, span_ms) else 0


@inline
def _add_to_tick(watch: Watch, features: Features, i: int, sampled: Sampled) -> int:
    state = watch.state[0]
    clicked = sampled.clicked
    impressions = impressions_of(sampled)
    reference = watch.reference
    end = state["tick_slots"]
    appeal = 1.0
    doubt = 0.0
    is_explained = False
    for j in range(features.bounds[i], features.bounds[i + 1]):
        if not is_watched(reference, features, i, j):
            continue
        slot = find_or_admit(reference, features.hashes[np.uint64(j)], state["tick_examples"])
        if slot:
            value = reference.values[np.uint64(slot)]
            appeal *= value["weight"]
            if value["evidence"] < YOUNG_EVIDENCE:
                doubt = max(doubt, max(value["tick_expected"], value["tick_clicks"]) / value["evidence"])
            # The absence of a value is no good new ad.
            is_explained |= (
                clicked and is_promising(reference.values, slot) and not _is_missing(watch, features, j)
            )
            watch.tick_slots[np.uint64(end)] = slot
            end += 1
    slots = watch.tick_slots[state["tick_slots"] : end]
    rate = min(appeal * max(state["recent_level"], state["rightful_level"]), 1.0)
    expected = impressions * rate
    for k in range(len(slots)):
        value = reference.values[np.uint32(slots[k])]
        value["tick_expected"] += expected
        value["tick_clicks"] += clicked

    example = watch.tick_examples[state["tick_examples"]]
    example["slots_end"] = end
    example["clicked"] = clicked
    example["impressions"] = impressions
    example["appeal"] = appeal
    state["tick_examples"] += 1
    state["tick_slots"] = end
    state["tick_clicks"] += clicked
    state["tick_expected"] += expected
    trust = worth_in_level(state["recent_rate"], sampled.negatives) / (1 + _YOUNG_DISCOUNT * doubt)
    example["trust"] = trust
    watch.sums[CLICKS] += trust * clicked
    watch.sums[APPEAL] += trust * impressions * appeal
    watch.sums[IMPRESSIONS] += trust * impressions

    if state["ticks"] < _FLOOD_WARM_UP_TICKS or is_explained:
        return 0
    suspect = most_suspect(reference.values, slots, sampled, rate, state["recent_rate"])
    if suspect == NONE:
        return 0
    list_suspect(reference.values, watch.suspects, suspect)
    state["slot"] = suspect
    state["suspect_tick"] = state["ticks"]
    return _FLOOD_BEGAN if begins(reference.values, suspect) else SUSPECT_CLICK


@inline
def _tick_is_whole(watch: Watch, time_ms: int) -> bool:
    state = watch.state[0]
    if state["tick_examples"] == _TICK_EXAMPLES or state["tick_slots"] + MAX_FEATURES > _TICK_SLOTS:
        return True
    is_long = abs(time_ms - state["tick_start_ms"]) >= _TICK_MS
    clicks = max(state["tick_clicks"], state["tick_expected"])
    return bool(clicks >= (_TICK_CLICKS if is_long else _MAX_TICK_CLICKS))


@helper
def _close_tick(watch: Watch, time_ms: int) -> int:
    state = watch.state[0]
    level = watch.sums[CLICKS] / watch.sums[APPEAL]
    is_warm = state["ticks"] > WARM_UP_TICKS and level > 0
    earlier = state["recent_level"] / level if is_warm else 1.0
    examples = watch.tick_examples[: state["tick_examples"]]
    learn_tick(watch.reference.values, examples, watch.tick_slots, level, earlier)

    ticks = state["ticks"] + 1
    watch.sums[HOURS] = time_ms / HOUR_MS
    for column in range(len(watch.sums)):
        so_far = watch.history[(ticks - 1) % HISTORY_TICKS, column]
        watch.history[ticks % HISTORY_TICKS, column] = so_far + watch.sums[column]
        watch.sums[column] = 0
    state["ticks"] = ticks
    recent = max(ticks - _RECENT_TICKS, 0)
    state["recent_level"] = level_of(watch.history, recent, ticks)
    state["recent_rate"] = rate_of(watch.history, recent, ticks)
    if ticks > WARM_UP_TICKS and not state["reports_ticks"]:
        state["usual_ticks"] += 1
        hours = min(abs(time_ms - state["tick_start_ms"]) / HOUR_MS, 1.0)
        gain = max(1 / state["usual_ticks"], hours / _USUAL_HOURS)
        state["usual_level"] += gain * (level - state["usual_level"])
    clicks = max(state["tick_clicks"], state["tick_expected"], 1.0)
    state["click_share"] = clicks / (state["examples"] - state["tick_start_example"])
    state["tick_start_example"] = state["examples"]
    state["tick_start_ms"] = time_ms
    state["tick_examples"] = 0
    state["tick_slots"] = 0
    state["tick_clicks"] = 0
    state["tick_expected"] = 0
    state["step_tick"] = find_step(watch.history, watch.dispersions, state["first_tick"], ticks)
    return (_STEP if state["step_tick"] else 0) | (_TICK if state["reports_ticks"] else 0)


@inline
def watch_example(
    watch: Watch, features: Features, i: int, clicked: bool, time_ms: int, negatives: float, is_new: bool
) -> tuple[int, int]:
    """Returns what holds example `i` back, or LEARNED; and the `News`.

    An example that is not new has been here before, so its fields are not counted again.
    """
    state = watch.state[0]
    news = 0
    holder = LEARNED
    if state["holds_examples"]:
        holder, appeal = _holder(watch, features, i)
        rate = appeal * max(state["recent_level"], state["rightful_level"])
        if holder == ALL_TRAFFIC:
            rate = max(rate, PLAIN_SHARE * state["recent_rate"])
        if holder >= 0 and ends(watch.reference.values, holder, Sampled(clicked, negatives, 1.0), rate):
            state["slot"] = holder
            news = _FLOOD_ENDED
    state["examples"] += 1
    share = 1.0 if clicked else min(_NEGATIVES_PER_CLICK * state["click_share"], 1.0)
    is_sampled = combine(np.uint64(0), np.uint64(state["examples"])) >> np.uint64(32) < share * 2.0**32
    if is_sampled and is_new:
        news |= _count_missing(watch, features, i, time_ms)
    if holder != LEARNED:
        state["tick_start_example"] += 1
        return holder, news
    if share < 1 and has_listed_suspect(watch.reference, watch.suspects, features, i):
        share = 1.0
        is_sampled = True
    if is_sampled:
        news |= _add_to_tick(watch, features, i, Sampled(clicked, negatives, share))
        if _tick_is_whole(watch, time_ms):
            news |= _close_tick(watch, time_ms)
    return holder, news


@kernel
def _scan(
    watch: Watch, features: Features, labels: U8, time_ms: I64, negatives: float, start: int, held_by: I32
) -> tuple[int, int]:
    for i in range(start, len(labels)):
        held_by[i], news = watch_example(watch, features, i, labels[i] != 0, time_ms[i], negatives, True)
        if news & ~SUSPECT_CLICK:
            return i + 1, news & ~SUSPECT_CLICK
    return len(labels), 0
