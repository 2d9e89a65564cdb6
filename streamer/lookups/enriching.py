"""Adds a table's row and the history's numbers to events, as fields. Training and serving both use it.

An event is copied with more entries at its end. A row's field `category` becomes the key "ad.category", which
is found like any nested field, and does not clash with a field `ad` of the event's own. The history is one
map, whose bytes are the same for every event but for its numbers.

Invariant: whatever the cells hold, every length in an event stays right.
One that is not valid is copied as it is.
"""

import functools
import struct
from dataclasses import replace
from typing import NamedTuple

import msgpack
import numpy as np

from streamer.compiled.intrinsics import copy_bytes
from streamer.compiled.kernels import F64, I32, I64, U8, U64, helper, inline, kernel
from streamer.compiled.layout import COLUMNS, NO_BYTES, OFFSET, Arena, address_of, read_only, reader, take
from streamer.config.lookups import (
    FIRST_BY,
    HISTORY,
    ITEM,
    LONG,
    USER,
    USER_ITEM,
    HistoryKeys,
    Measure,
    is_within,
)
from streamer.events import writing
from streamer.events.batch import Batch
from streamer.events.examples import Examples
from streamer.events.hashing import combine, hash_text
from streamer.events.ids import hash_id
from streamer.events.limits import MAX_DEPTH, MAX_EVENT_BYTES, MAX_ITEMS, Problem
from streamer.events.paths import ABSENT, ROOT, Paths, locate
from streamer.events.values import MISSING, SPELLING_END
from streamer.events.wire import MAP, header
from streamer.features.rules import Rules
from streamer.formats.lookups import HISTORY_PART, heap_part
from streamer.lookups.cells import prefetch_key
from streamer.lookups.history import read, read_present, write_fields
from streamer.lookups.merging import MOST_OWN_NAMES, append_row, list_own_names
from streamer.lookups.replica import Lookups
from streamer.lookups.rows import find_row

#: The columns of a table: its key's node, where its name is in `LookupPlan.names`, and 1 if some later key is
#: one of its fields.
_KEY_NODE, _NAME_START, _NAME_STOP, _GIVES_A_KEY = range(4)
#: The columns of `Enriched.counts`.
ASKED, LACKING = range(2)
#: In place of a size: the output needs more room.
NO_ROOM = -1
_EVENT, _CONTEXT = range(2)
_NO_CELLS = np.zeros((0, 0), np.uint64)
_FLOAT_32 = b"\xca"


class LookupPlan(NamedTuple):
    #: The tree of the fields that hold keys, as `Paths` has it, and an entry for each of its nodes.
    edges: I64
    keys: U8
    nodes: I64
    #: For each of `Rules.aliases`, the nodes of its two names.
    aliases: I64
    tables: I64
    names: U8
    #: For each of an event's history keys: the node of its field, or ROOT; and what its hash starts from.
    history_nodes: I64
    seeds: U64
    #: The history's entry in an event, and its fields as `write_fields` takes them.
    template: U8
    fields: I64


class _Part(NamedTuple):
    cells: U64


_TABLE = np.zeros((0, 0), np.int64)
_LIST = np.zeros(0, np.int64)
NO_PLAN = LookupPlan(
    _TABLE, NO_BYTES, _LIST, _TABLE, _TABLE, NO_BYTES, _LIST, _LIST.view(np.uint64), NO_BYTES, _TABLE
)
_part_at = reader(_Part(_NO_CELLS))


@functools.lru_cache(maxsize=4)
def new_lookup_plan(rules: Rules) -> LookupPlan:
    if not rules.has_lookups:
        return NO_PLAN
    history = rules.history
    key_paths = rules.lookup_paths
    aliases = [pair for pair in rules.aliases if pair[0] in key_paths]
    paths = Paths([*key_paths, *(alias for _, alias in aliases)])
    tables = []
    names = b""
    for index, (name, key) in enumerate(rules.tables):
        gives_a_key = any(is_within(path, name) for path in key_paths[index + 1 :])
        tables.append((paths.node(key), len(names), len(names + name.encode()), gives_a_key))
        names += name.encode()
    keyed_by = [history.user, history.item, None, *history.by] if history.paths else []
    return LookupPlan(
        paths.edges,
        paths.keys,
        np.arange(len(paths)),
        np.array([list(map(paths.node, pair)) for pair in aliases], np.int64).reshape(-1, 2),
        np.array(tables, np.int64).reshape(-1, 4),
        np.frombuffer(names, np.uint8),
        np.array([paths.node(name) if name else ROOT for name in keyed_by], np.int64),
        # With the field's name in the hash, a record is never taken for that of another configuration.
        np.array([hash_text(name or "") for name in keyed_by], np.uint64),
        *_template(history),
    )


def _template(history: HistoryKeys) -> tuple[U8, I64]:
    if not history.paths:
        return NO_BYTES, _TABLE
    template = msgpack.packb(HISTORY) + msgpack.Packer().pack_map_header(len(history.fields))
    starts = []
    for field in history.fields:
        template += msgpack.packb(field.name) + _FLOAT_32
        starts.append(len(template))
        template += struct.pack(">f", np.nan)
    rows = [(len(template) - start, *field[1:]) for start, field in zip(starts, history.fields, strict=True)]
    return np.frombuffer(template, np.uint8), np.array(rows, np.int64)


def parts_of(rules: Rules, lookups: Lookups) -> list[U64]:
    """The history's cells, and then each table's index and heap. A part that is not there has no cells."""
    names = [HISTORY_PART, *(each for name, _ in rules.tables for each in (name, heap_part(name)))]
    return [lookups.parts.get(name, _NO_CELLS) for name in names] if rules.has_lookups else []


def new_directory(parts: list[U64]) -> I64:
    """A table of arrays whose base is the table itself, so that it can lie in a mapped file too.

    The parts must outlive it.
    """
    directory = np.array([(0, *cells.shape) for cells in parts], np.int64).reshape(-1, COLUMNS + 1)
    directory[:, OFFSET] = [address_of(cells) - address_of(directory) for cells in parts]
    return directory


class Scratch(NamedTuple):
    #: Where the keys' fields are, in the event and in its context.
    found: I64
    stack: I64
    spelling: U8
    own_names: U64
    rates: F64


class Output(NamedTuple):
    data: U8
    bounds: I64
    #: For each event, the keys of its records. 0 stands for one that it lacks the fields for.
    keys: U64
    #: For each table, how many events had its key, and how many of those found no row.
    counts: I64


@inline
def new_arrays(arena: Arena | None, plan: LookupPlan, events: int, size: int) -> tuple[Scratch, Output]:
    scratch = Scratch(
        take(arena, np.int64, (2, len(plan.nodes))),
        take(arena, np.int64, (MAX_DEPTH, 2)),
        take(arena, np.uint8, (SPELLING_END,)),
        take(arena, np.uint64, (MOST_OWN_NAMES,)),
        take(arena, np.float64, (2, 2)),
    )
    out = Output(
        take(arena, np.uint8, (size,)),
        take(arena, np.int64, (events + 1,)),
        take(arena, np.uint64, (events, len(plan.history_nodes))),
        take(arena, np.int64, (len(plan.tables), 2)),
    )
    return scratch, out


class Enriched(NamedTuple):
    examples: Examples
    #: As in `Output`. The examples' events are a read-only view of `data`.
    data: U8
    keys: U64
    counts: I64


class Enricher:
    def __init__(self, rules: Rules) -> None:
        self.plan = new_lookup_plan(rules)
        self._rules = rules
        self._added_bytes = writing.HEADER_BYTES + len(self.plan.template) + 64 * len(rules.tables)
        self._lookups: Lookups | None = None
        self._directory = _TABLE

    def enrich(self, examples: Examples, lookups: Lookups) -> Enriched:
        if lookups is not self._lookups:
            self._lookups = lookups
            self._directory = new_directory(parts_of(self._rules, lookups))
        events = examples.events
        shared = Batch.of([]) if examples.contexts is None else examples.contexts
        context_of = np.zeros(0, np.int32) if examples.context_of is None else examples.context_of
        contexts = shared.data, shared.bounds, np.require(context_of, np.int32, ["C", "A", "W"])
        while True:
            size = len(events.used) + self._added_bytes * len(events) + writing.SPARE_BYTES
            scratch, out = new_arrays(None, self.plan, len(events), size)
            arrays = self.plan[:], self._directory, scratch[:], out[:]
            if _enrich(events.data, events.bounds, contexts, *arrays) != NO_ROOM:
                enriched = replace(examples, events=Batch(out.data.view(), out.bounds))
                return Enriched(enriched, out.data, out.keys, out.counts)
            self._added_bytes *= 2


@kernel
def _enrich(
    data: U8,
    bounds: I64,
    contexts: tuple[U8, I64, I32],
    plan: tuple[I64, U8, I64, I64, I64, U8, I64, U64, U8, I64],
    directory: I64,
    scratch: tuple[I64, I64, U8, U64, F64],
    out: tuple[U8, I64, U64, I64],
) -> int:
    return enrich(data, bounds, contexts, LookupPlan(*plan), directory, Scratch(*scratch), Output(*out))


@inline
def _part(directory: I64, index: int) -> _Part:
    base = np.int64(directory.ctypes.data).item()
    return _part_at(base + index * directory.strides[0], base)


@helper
def _find_keys(data: U8, start: int, end: int, plan: LookupPlan, scratch: Scratch, side: int) -> bool:
    """Returns whether the event is valid."""
    found = scratch.found[side]
    found[:] = ABSENT
    problem = locate(data, start, end, plan.edges, plan.keys, found, scratch.stack, scratch.spelling)
    for pair in plan.aliases:
        if found[pair[0]] == ABSENT:
            found[pair[0]] = found[pair[1]]
    return problem == Problem.NONE


@helper
def _key(event: U8, context: U8, scratch: Scratch, node: int) -> np.uint64:
    """The hash of a field of the event, or else of its context."""
    is_own = scratch.found[_EVENT, node] != ABSENT
    data = event if is_own else context
    at = scratch.found[_EVENT if is_own else _CONTEXT, node]
    if at == ABSENT:
        return MISSING
    kind, content, size = header(data, at, len(data))
    return hash_id(data, kind, content, size, scratch.spelling)


@inline
def _write_history_keys(event: U8, context: U8, plan: LookupPlan, scratch: Scratch, keys: U64) -> None:
    for record in range(len(keys)):
        value = _key(event, context, scratch, plan.history_nodes[record])
        keys[record] = combine(plan.seeds[record], value) if value else MISSING
    for record in range(USER_ITEM, len(keys)):
        other = keys[record if record >= FIRST_BY else ITEM]
        keys[record] = combine(keys[USER], other) if keys[USER] and other else MISSING


@helper
def enrich(
    data: U8,
    bounds: I64,
    contexts: tuple[U8, I64, I32],
    plan: LookupPlan,
    directory: I64,
    scratch: Scratch,
    out: Output,
) -> int:
    """Fill `out`. Returns the events' size in all, or NO_ROOM.

    `contexts` are as in a `Batch`, with the index of each event's. Without any, that last array is empty.
    """
    context_data, context_bounds, context_of = contexts
    written = read_only(out.data)
    history = _part(directory, 0).cells
    scratch.found[_CONTEXT][:] = ABSENT
    for table in range(len(plan.tables)):
        out.counts[table, ASKED] = out.counts[table, LACKING] = 0
    context = context_data[:0]
    context_index = -1
    to = out.bounds[0] = 0
    for i in range(len(bounds) - 1):
        if len(context_of) and context_of[i] != context_index:
            context_index = context_of[i]
            context = context_data[context_bounds[context_index] : context_bounds[context_index + 1]]
            if not _find_keys(context, 0, len(context), plan, scratch, _CONTEXT):
                scratch.found[_CONTEXT][:] = ABSENT
                context = context_data[:0]

        first = to
        kind, content, entries = header(data, bounds[i], bounds[i + 1])
        room = len(out.data) - len(plan.template) - writing.SPARE_BYTES
        if to + writing.HEADER_BYTES + bounds[i + 1] - content > room:
            return NO_ROOM
        to = writing.write_wide_map_header(out.data, to, entries)
        copy_bytes(out.data, to, data, content, bounds[i + 1] - content)
        to += bounds[i + 1] - content
        # An event that is at a limit gets nothing, rather than be refused for what was added.
        most = first + MAX_EVENT_BYTES - len(plan.template)
        is_valid = kind == MAP and to <= most and entries < MAX_ITEMS
        out.keys[i][:] = MISSING
        if not (is_valid and _find_keys(written, first, to, plan, scratch, _EVENT)):
            copy_bytes(out.data, first, data, bounds[i], bounds[i + 1] - bounds[i])
            to = out.bounds[i + 1] = first + bounds[i + 1] - bounds[i]
            continue

        for number, table in enumerate(plan.tables):
            key = _key(written, context, scratch, table[_KEY_NODE])
            index = _part(directory, 1 + 2 * number).cells
            heap = _part(directory, 2 + 2 * number).cells
            # It is the hash that `KeyReader` gives an id of one part.
            row = find_row(index, heap, combine(MISSING, key) if key else MISSING)
            out.counts[number, ASKED] += key != MISSING
            out.counts[number, LACKING] += key != MISSING and not len(row)
            if not len(row):
                continue
            name = plan.names[table[_NAME_START] : table[_NAME_STOP]]
            own = list_own_names(written[first:to], name, scratch.own_names, 0)
            own = list_own_names(context, name, scratch.own_names, own)
            end, added = append_row(row, name, scratch.own_names[:own], out.data[:room], to)
            if end < 0:
                return NO_ROOM
            if end <= most and entries + added < MAX_ITEMS:
                to = end
                entries += added
            if table[_GIVES_A_KEY]:
                writing.write_wide_map_header(out.data, first, entries)
                _find_keys(written, first, to, plan, scratch, _EVENT)

        if len(plan.template):
            _write_history_keys(written, context, plan, scratch, out.keys[i])
            for record in range(out.keys.shape[1] if len(history) else 0):
                prefetch_key(history, out.keys[i, record])
            copy_bytes(out.data, to, plan.template, 0, len(plan.template))
            to += len(plan.template)
            entries += 1
        writing.write_wide_map_header(out.data, first, entries)
        out.bounds[i + 1] = to

    # By now the records that were asked for have come from memory.
    if len(plan.template) and len(history):
        present = read_present(history, scratch.rates)
        for i in range(len(bounds) - 1):
            write_fields(history, present, out.keys[i], plan.fields, out.data, out.bounds[i + 1])
    return to


@inline
def counts_pairs(plan: LookupPlan) -> bool:
    """Whether the history knows which user has seen which item."""
    nodes = plan.history_nodes
    return len(nodes) > 0 and nodes[USER] != ROOT and nodes[ITEM] != ROOT


@helper
def times_seen(directory: I64, scratch: Scratch, keys: U64) -> float:
    """The impressions of an event's item to its user, as they have faded, to the nearest whole one."""
    history = _part(directory, 0).cells
    if not len(history) or not keys[USER_ITEM]:
        return 0.0
    present = read_present(history, scratch.rates)
    impressions = read(history, present, keys[USER_ITEM], USER_ITEM, Measure.IMPRESSIONS.value, LONG)
    return float(np.rint(impressions)) if impressions > 0 else 0.0
