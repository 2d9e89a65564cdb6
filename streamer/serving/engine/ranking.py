"""Runs an auction. All entrants are compared at one position, and each winner is scored again at its own."""

import math

import numpy as np

from streamer.compiled.kernels import I32, I64, U8, helper, inline
from streamer.compiled.layout import NO_BYTES, has_room, read_only, take
from streamer.events import writing
from streamer.events.hashing import combine
from streamer.events.paths import ABSENT, NOWHERE, ROOT, follow_edge
from streamer.events.wire import BOOL, LIST, NIL, TEXT, UNSIGNED, big_endian
from streamer.models import NAMES
from streamer.models.predictor import NO_SEED
from streamer.serving.engine import failures, requests
from streamer.serving.engine.arrays import ModelArrays, text_array
from streamer.serving.engine.candidates import (
    PLACING_BYTES,
    amount_at,
    read_amounts,
    write_placed,
    write_positions,
)
from streamer.serving.engine.predicting import Job, predict
from streamer.serving.engine.requests import START, Request, bytes_of, column_of, option
from streamer.serving.engine.settling import BID, PROBABILITY, RESERVE, WINNER, settle
from streamer.serving.engine.workspace import ANSWER, EVENT_AT_FAULT, NO_EVENT, report
from streamer.serving.limits import MAX_FIELD_NAME_CHARS, MAX_POSITION_BYTES, most_features

_BID_FIELD = text_array("bid")
_SEEN_FIELD = text_array("seen")
#: A character takes up to 4 bytes.
_MAX_FIELD_NAME_BYTES = 4 * MAX_FIELD_NAME_CHARS
#: A further column of the offers.
_SEEN = PROBABILITY + 1
_WIDTH = len(NAMES)
_ONE = np.uint64(1)


@inline
def _slots(request: Request) -> tuple[int, int]:
    """How many there are, or -1 for a bad value; and where their positions are listed, or ABSENT."""
    kind, content, size = option(request, requests.SLOTS)
    if kind == LIST:
        return size, content
    if kind == UNSIGNED:
        # There are fewer candidates than bytes.
        return np.int64(
            min(big_endian(request.data, content, size), np.uint64(len(request.data)))
        ).item(), ABSENT
    return 1 if kind == NIL else -1, ABSENT


@inline
def _position_field(model: ModelArrays, request: Request, slots: int) -> tuple[int, U8]:
    """A failure or 0, and the field's name."""
    facts = model.facts[0]
    kind, content, size = option(request, requests.POSITION_FIELD)
    if kind == NIL:
        return failures.UNKNOWN_POSITION_FIELD if slots > facts.most_slots else 0, model.position_field
    if kind != TEXT or size > _MAX_FIELD_NAME_BYTES:
        return failures.BAD_POSITION if kind == TEXT else failures.BAD_OPTION, NO_BYTES
    field = request.data[content : content + size]
    # A model reads all of a map that it names, so it is enough that it knows the name's first part.
    first = 0
    while first < size and field[first] != ord("."):
        first += 1
    is_named = follow_edge(model.plan.edges, model.plan.keys, ROOT, field, 0, first) != NOWHERE
    return 0 if is_named or facts.has_open_keys or not size else failures.UNKNOWN_POSITION_FIELD, field


@inline
def _seed(request: Request, now_ns: int) -> tuple[int, np.uint64]:
    """A failure or 0, and the seed of the draw, if the auction explores."""
    explore_kind, explore_at, _ = option(request, requests.EXPLORE)
    kind, content, size = option(request, requests.SEED)
    if explore_kind not in (NIL, BOOL) or kind not in (NIL, UNSIGNED):
        return failures.BAD_OPTION, NO_SEED
    if explore_kind == NIL or request.data[explore_at - 1] != writing.TRUE_BYTE:
        return 0, NO_SEED
    number = np.uint64(now_ns) if kind == NIL else big_endian(request.data, content, size)
    return 0, combine(NO_SEED, number) | _ONE


@helper
def rank(model: ModelArrays, request: Request, now_ns: int, work: I64, marks: I32) -> int:
    """Report the winners. Returns a failure, or their number."""
    data, _, bounds = request
    count = len(bounds) - 1
    column = column_of(request)
    slots, positions_at = _slots(request)
    cap_at = request.parts[requests.CAP, START]
    cap = math.inf if cap_at == ABSENT else amount_at(data, cap_at)
    failure, seed = _seed(request, now_ns)
    if failure or column < 0 or slots < 0 or cap < 0:
        return failures.BAD_OPTION
    failure, field = _position_field(model, request, slots)
    if failure:
        return failure

    offers = take(work, np.float64, (count, _SEEN + 1))
    entrants = take(work, np.int64, (count,))
    winners = take(work, WINNER, (min(slots, count),))
    listed_bytes = len(bytes_of(request, requests.SLOTS))
    positions = take(work, np.uint8, (listed_bytes + (len(winners) + 1) * writing.NUMBER_BYTES,))
    position_bounds = take(work, np.int64, (len(winners) + 1,))
    placed = take(work, np.uint8, (len(data) + count * (len(field) + MAX_POSITION_BYTES + PLACING_BYTES),))
    placed_bounds = take(work, np.int64, (count + 1,))
    predictions = take(work, np.float64, (count, _WIDTH))
    if not has_room(work):
        return failures.NEEDS_WORKSPACE

    failure = read_amounts(request, requests.BIDS, _BID_FIELD, work, offers[:, BID])
    failure = failure or read_amounts(request, requests.RESERVE, NO_BYTES, work, offers[:, RESERVE])
    if not failure and cap_at != ABSENT:
        failure = read_amounts(request, requests.SEEN, _SEEN_FIELD, work, offers[:, _SEEN])
    if failure:
        return failure
    entered = 0
    for i in range(count):
        entrants[entered] = i
        entered += offers[i, BID] >= offers[i, RESERVE] and (cap_at == ABSENT or offers[i, _SEEN] < cap)
    winners = winners[:entered]
    report(work, ANSWER, winners)
    if not len(winners):
        return 0

    write_positions(request, positions_at, positions, position_bounds[: len(winners) + 1])
    reference = bytes_of(request, requests.REFERENCE_POSITION)
    context = bytes_of(request, requests.CONTEXT)
    # One loop scores first the entrants and then the winners, since two would take twice as long to compile.
    for has_settled in (False, True):
        chosen = entrants[: len(winners) if has_settled else entered]
        placed_bounds[0] = 0
        for k, candidate in enumerate(chosen):
            place = k if has_settled else 0
            own = read_only(positions[position_bounds[place] : position_bounds[place + 1]])
            position = reference if len(reference) and not has_settled else own
            if len(position) > MAX_POSITION_BYTES:
                return failures.BAD_POSITION
            start, stop = bounds[candidate], bounds[candidate + 1]
            placed_bounds[k + 1] = write_placed(data, start, stop, field, position, placed, placed_bounds[k])
        job = Job(
            data=read_only(placed),
            bounds=placed_bounds,
            context=context,
            now_ms=now_ns // 1_000_000,
            most_features=most_features(entered),
            seed=NO_SEED if has_settled else seed,
            is_counted=not has_settled,
            is_detailed=False,
        )
        failure = predict(model, job, work, marks, predictions[: len(chosen)])
        if failure:
            if work[EVENT_AT_FAULT] != NO_EVENT:
                work[EVENT_AT_FAULT] = chosen[work[EVENT_AT_FAULT]]
            return failure
        if has_settled:
            for k in range(len(winners)):
                winners[k]["probability"] = predictions[k, column]
        else:
            for k, candidate in enumerate(chosen):
                offers[candidate, PROBABILITY] = predictions[k, column]
            settle(offers, chosen, winners)
            for k in range(len(winners)):
                entrants[k] = winners[k]["index"]
    return len(winners)
