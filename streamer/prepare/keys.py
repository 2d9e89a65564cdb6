"""Applies a source's rules to messages: splits pages, picks the events that count, and reads ids and times.

That is all that a join needs to know of an event. Topics and files go through this same code.
"""

from typing import NamedTuple

import numpy as np

from streamer.compiled.kernels import I32, I64, U8, U16, U64, Mask, helper, inline, kernel
from streamer.config import Source
from streamer.config.sources import Conditions
from streamer.events.batch import Batch
from streamer.events.encoding import from_python
from streamer.events.examples import Examples
from streamer.events.hashing import combine
from streamer.events.ids import hash_id
from streamer.events.limits import Problem
from streamer.events.paths import ABSENT, Paths, locate, new_stack
from streamer.events.times import INVALID, read_time_ms
from streamer.events.values import MISSING, SPELLING_END, hash_category
from streamer.events.wire import FLOAT, LIST, NIL, SIGNED, TEXT, UNSIGNED, header, read_float, skip
from streamer.prepare.pages import split_pages

#: Among the `Problem` codes: `where` or `unless` leaves the event out. With the first, it has an id and a
#: time all the same, and so may have clicks.
LEFT_OUT = 254
OTHER_KIND = 253

#: The columns of a condition: its field's node, its values in `value_hashes`, and 1 if it is `where`'s.
_NODE, _FIRST_VALUE, _VALUES_END, _IS_REQUIRED = range(4)
_NO_CONTEXTS = Batch.of([])
_NO_INDEXES = np.empty(0, np.int32)


class EventKeys(NamedTuple):
    #: The hash of each event's id.
    ids: U64
    #: Event time.
    time_ms: I64
    #: A `Problem`, LEFT_OUT or OTHER_KIND for each event. Its id and time mean nothing with a `Problem`.
    problems: U8


class Items(NamedTuple):
    """The events of some messages. A message that is refused, or left out whole, stands as one."""

    #: Their labels are all 0.
    examples: Examples
    keys: EventKeys
    #: For each event, the index of its message and its place in that message's list.
    message_of: I32
    places: U16


def is_refused(problems: U8) -> Mask:
    """Which events could not be read, as against those that are not wanted."""
    refused: Mask = (problems != 0) & (problems <= max(Problem))
    return refused


def is_left_out(problems: U8) -> Mask:
    left_out: Mask = problems > max(Problem)
    return left_out


class _KeyPlan(NamedTuple):
    edges: I64
    names: U8
    id_nodes: I64
    time_node: int
    conditions: I64
    value_hashes: U64


class KeyReader:
    """Without `ids`, it reads times whether or not the id field is right."""

    def __init__(self, source: Source, ids: bool = True) -> None:
        self._each = source.list_path
        paths = Paths(source.paths)
        self._nodes = len(paths)
        id_nodes = np.array([paths.node(name) for name in source.id_paths if ids], np.int64)
        conditions = _conditions(paths, source.required, source.excluded)
        self._plan = _KeyPlan(paths.edges, paths.keys, id_nodes, paths.node(source.time), *conditions)

    def items(self, messages: Batch) -> Items:
        if self._each is None:
            keys = self.read(messages)
            count = len(messages)
            examples = Examples(messages, keys.time_ms, np.zeros(count, np.uint8))
            return Items(examples, keys, np.arange(count, dtype=np.int32), np.zeros(count, np.uint16))
        pages = split_pages(messages, self._each)
        events = pages.items
        message_of = pages.message_of
        places = pages.places.astype(np.uint16)
        keys = self.read(events, pages.contexts, message_of)
        without_items = np.flatnonzero(np.bincount(message_of, minlength=len(messages)) == 0)
        problems = self._fate_of_empty_pages(
            pages.contexts.take(without_items), pages.problems[without_items]
        )
        # So that a page without items is still counted, an empty event stands in its place.
        if len(standing := without_items[problems != 0]):
            order = np.argsort(np.concatenate([message_of, standing]), kind="stable")
            events = Batch.concatenate([events, Batch.of([from_python({})] * len(standing))]).take(order)
            message_of = np.concatenate([message_of, standing.astype(np.int32)])[order]
            places = np.pad(places, (0, len(standing)))[order]
            keys = EventKeys(
                np.pad(keys.ids, (0, len(standing)))[order],
                np.pad(keys.time_ms, (0, len(standing)))[order],
                np.concatenate([keys.problems, problems[problems != 0]])[order],
            )
        examples = Examples(
            events, keys.time_ms, np.zeros(len(events), np.uint8), 1.0, pages.contexts, message_of
        )
        return Items(examples, keys, message_of, places)

    def read(self, events: Batch, contexts: Batch = _NO_CONTEXTS, context_of: I32 = _NO_INDEXES) -> EventKeys:
        """For events that are no pages, or have been split."""
        count = len(events)
        keys = EventKeys(np.zeros(count, np.uint64), np.zeros(count, np.int64), np.zeros(count, np.uint8))
        found = np.full((2, self._nodes), ABSENT)
        workspace = found[0], found[1], new_stack(), np.empty(SPELLING_END, np.uint8)
        shared = contexts.data, contexts.bounds, context_of
        _read(events.data, events.bounds, shared, self._plan, workspace, keys)
        return keys

    def _fate_of_empty_pages(self, contexts: Batch, problems: U8) -> U8:
        """A page without ads is no event at all, unless it is refused or is a message of another kind."""
        if not len(contexts):
            return problems
        is_unwanted = is_left_out(self.read(contexts).problems)
        fates: U8 = np.where(problems != 0, problems, OTHER_KIND * is_unwanted).astype(np.uint8)
        return fates


def _conditions(paths: Paths, required: Conditions, excluded: Conditions) -> tuple[I64, U64]:
    rows = []
    values: list[bytes] = []
    for is_required, conditions in ((1, required), (0, excluded)):
        for name, allowed in conditions.items():
            rows.append((paths.node(name), len(values), len(values) + len(allowed), is_required))
            values += map(from_python, allowed)
    packed = Batch.of(values)
    hashes = np.empty(len(values), np.uint64)
    _hash_values(packed.data, packed.bounds, np.empty(SPELLING_END, np.uint8), hashes)
    return np.array(rows, np.int64).reshape(-1, 4), hashes


@kernel
def _hash_values(data: U8, bounds: I64, scratch: U8, hashes: U64) -> None:
    for i in range(len(hashes)):
        kind, at, size = header(data, bounds[i], bounds[i + 1])
        hashes[i] = hash_category(data, kind, at, size, scratch)


@inline
def _field(data: U8, at: int, end: int) -> tuple[int, int, int]:
    """Like `header`, but an absent field and empty text are NIL."""
    if at == ABSENT:
        return NIL, 0, 0
    kind, at, size = header(data, at, end)
    return (NIL if kind == TEXT and size == 0 else kind), at, size


@inline
def _look_up(event: tuple[U8, I64, int], context: tuple[U8, I64, int], node: int) -> tuple[U8, int, int]:
    """Each is its bytes, its fields' positions and its end. A field is the event's own if it has it."""
    data, found, end = event if event[1][node] != ABSENT else context
    return data, found[node], end


@inline
def _read_id_part(data: U8, at: int, end: int, scratch: U8) -> tuple[Problem, np.uint64]:
    """It must be text or a whole number."""
    kind, at, size = _field(data, at, end)
    whole_float = kind == FLOAT and read_float(data, at, size) % 1 == 0
    if kind not in (TEXT, UNSIGNED, SIGNED) and not whole_float:
        return (Problem.NO_ID if kind == NIL else Problem.BAD_ID), MISSING
    return Problem.NONE, hash_id(data, kind, at, size, scratch)


@inline
def _read_time(data: U8, at: int, end: int) -> tuple[Problem, int]:
    kind, at, size = _field(data, at, end)
    time_ms = read_time_ms(data, kind, at, size)
    if time_ms == INVALID:
        return (Problem.NO_TIME if kind == NIL else Problem.BAD_TIME), time_ms
    return Problem.NONE, time_ms


@helper
def _has_one_of(data: U8, at: int, end: int, hashes: U64, scratch: U8) -> bool:
    """Whether a field, or any item of it if it is a list, has one of some values. Absent is empty text."""
    kind, content, size = _field(data, at, end)
    count = 1
    if kind == LIST:
        at = content
        count = size
    for item in range(count):
        if item:
            at = skip(data, at, end)
        kind, content, size = _field(data, at, end)
        found = hash_category(data, kind, content, size, scratch)
        for wanted in hashes:
            if wanted == found:
                return True
    return False


@kernel
def _read(
    data: U8,
    bounds: I64,
    shared: tuple[U8, I64, I32],
    plan: _KeyPlan,
    workspace: tuple[I64, I64, I64, U8],
    keys: EventKeys,
) -> None:
    context_data, context_bounds, context_of = shared
    found, in_context, stack, scratch = workspace
    context = -1
    context_end = 0
    for i in range(len(bounds) - 1):
        if len(context_of) and context_of[i] != context:
            context = context_of[i]
            context_end = context_bounds[context + 1]
            in_context[:] = ABSENT
            locate(
                context_data,
                context_bounds[context],
                context_end,
                plan.edges,
                plan.names,
                in_context,
                stack,
                scratch,
            )
        found[:] = ABSENT
        end = bounds[i + 1]
        problem = locate(data, bounds[i], end, plan.edges, plan.names, found, stack, scratch)
        if problem != Problem.NONE:
            keys.problems[i] = problem.value
            continue

        event = data, found, end
        around = context_data, in_context, context_end
        for node in plan.id_nodes:
            source, at, stop = _look_up(event, around, node)
            part_problem, part = _read_id_part(source, at, stop, scratch)
            keys.ids[i] = combine(keys.ids[i], part)
            problem = part_problem if problem == Problem.NONE else problem
        source, at, stop = _look_up(event, around, plan.time_node)
        time_problem, keys.time_ms[i] = _read_time(source, at, stop)
        problem = time_problem if problem == Problem.NONE else problem
        keys.problems[i] = problem.value

        for condition in plan.conditions:
            hashes = plan.value_hashes[condition[_FIRST_VALUE] : condition[_VALUES_END]]
            source, at, stop = _look_up(event, around, condition[_NODE])
            holds = _has_one_of(source, at, stop, hashes, scratch)
            if holds != bool(condition[_IS_REQUIRED]):
                is_other_kind = condition[_IS_REQUIRED] or problem != Problem.NONE
                keys.problems[i] = OTHER_KIND if is_other_kind else LEFT_OUT
                break
