"""Turns events into hashed features. schemas/features.md is the exact definition."""

import math
import threading
from typing import NamedTuple

import numpy as np

from streamer.config import FeatureSpec
from streamer.config.schema import Group
from streamer.events.batch import Batch
from streamer.events.hashing import combine, hash_text
from streamer.events.limits import MAX_FEATURES, Problem
from streamer.events.paths import ABSENT, Paths, locate, new_stack
from streamer.features.batch import Features
from streamer.features.fields import CATEGORICAL, NUMERIC, WORDS, Values, append_field
from streamer.features.words import SCRATCH_BYTES, character_table
from streamer.kernels import I32, I64, U8, U64, brief_kernel, inline, kernel

#: Changes whenever some event would get other features.
FEATURES_FORMAT = 1

_USES = {"categorical": CATEGORICAL, "numeric": NUMERIC, "text": WORDS}
_BRIEF_EVENTS = 1000


class _Plan(NamedTuple):
    """A feature definition as arrays. An input is a field together with the way it is read."""

    edges: I64
    keys: U8
    #: Each input's node and use.
    inputs: I64
    #: Group `g` is made from the inputs `members[member_bounds[g]:member_bounds[g + 1]]`.
    members: I64
    member_bounds: I64
    seeds: U64
    characters: I32


class _Space(NamedTuple):
    #: Two rows of field positions: this event's, and the context's.
    found: I64
    stack: I64
    scratch: U8
    value_bounds: I64
    values: Values


def group_seed(group: Group) -> int:
    return hash_text("\0".join([group.kind, *group.fields]))


class Extractor:
    """Safe to share between threads."""

    def __init__(self, spec: FeatureSpec) -> None:
        self.spec = spec
        groups, paths = spec.groups, Paths(spec.fields)
        # In a cross, a field is read as it is listed first, and as a category if it is not listed.
        in_cross = {group.fields[0]: _USES[group.kind] for group in reversed(groups) if group.kind != "cross"}
        inputs: dict[tuple[int, int], int] = {}
        members = [
            inputs.setdefault((paths.node(name), use), len(inputs))
            for group in groups
            for name in group.fields
            for use in [_USES.get(group.kind, in_cross.get(name, CATEGORICAL))]
        ]
        self._plan = _Plan(
            paths.edges,
            paths.keys,
            np.array(list(inputs)),
            np.array(members),
            np.cumsum([0, *(len(group.fields) for group in groups)]),
            np.array([group_seed(group) for group in groups], np.uint64),
            character_table() if spec.text else np.zeros((0, 4), np.int32),
        )
        self._nodes = len(paths)
        self._local = threading.local()
        self._features_per_event = len(groups)

    def extract(self, events: Batch) -> tuple[Features, U8]:
        """The features, and a `Problem` for each event. An event with a problem has no features."""
        return self.extract_raw(events.data, events.bounds, with_context=False)

    def extract_raw(self, data: U8, bounds: I64, with_context: bool) -> tuple[Features, U8]:
        """With a context, the first event only supplies the fields that the others lack."""
        count = len(bounds) - 1
        run = _extract_briefly if count <= _BRIEF_EVENTS else _extract
        problems, out_bounds = np.empty(count, np.uint8), np.empty(count + 1, np.int64)
        size = count * self._features_per_event
        while True:
            out = Features(
                out_bounds, np.empty(size, np.uint64), np.empty(size, np.uint16), np.empty(size, np.float32)
            )
            needed = run(data, bounds, with_context, self._plan, self._space(), out, problems)
            if needed == size:
                return out, problems
            if needed < size:
                return Features(
                    out_bounds, out.hashes[:needed], out.groups[:needed], out.magnitudes[:needed]
                ), problems
            size = needed
            self._features_per_event = min(needed * 5 // (4 * count) + 1, 256)

    def _space(self) -> _Space:
        space: _Space | None = getattr(self._local, "space", None)
        if space is None:
            inputs = len(self._plan.inputs)
            # An event within the limit cannot fill this, so a full one has too many features.
            room = MAX_FEATURES + inputs + 1
            space = self._local.space = _Space(
                np.empty((2, self._nodes), np.int64),
                new_stack(),
                np.empty(SCRATCH_BYTES, np.uint8),
                np.zeros(inputs + 1, np.int64),
                Values(np.empty(room, np.uint64), np.zeros(room, np.float32)),
            )
        return space


@inline
def _read_inputs(data: U8, found: I64, plan: _Plan, space: _Space) -> int:
    """Read every input's values; returns how many features they give, or a number past the limit."""
    bounds, count = space.value_bounds, 0
    for i in range(len(plan.inputs)):
        at, use = found[plan.inputs[i, 0]], plan.inputs[i, 1]
        count = append_field(data, at, use, plan.characters, space.scratch, space.values, count)
        bounds[i + 1] = count
    if count == len(space.values.words):
        return MAX_FEATURES + 1
    if count == len(plan.inputs):
        return len(plan.seeds)
    total = 0
    for group in range(len(plan.seeds)):
        product = 1
        for m in range(plan.member_bounds[group], plan.member_bounds[group + 1]):
            product = min(product * (bounds[plan.members[m] + 1] - bounds[plan.members[m]]), MAX_FEATURES + 1)
        total += product
    return total


@inline
def _write_features(plan: _Plan, space: _Space, out: Features, to: int) -> None:
    bounds, words = space.value_bounds, space.values.words
    for group in range(len(plan.seeds)):
        first_member, stop_member = plan.member_bounds[group], plan.member_bounds[group + 1]
        out.hashes[to], count = plan.seeds[group], 1
        for m in range(first_member, stop_member):
            start, stop = bounds[plan.members[m]], bounds[plan.members[m] + 1]
            # Each hash so far becomes one per value. Going backwards leaves room to do it in place.
            for i in range(count - 1, -1, -1):
                so_far = out.hashes[to + i]
                for v in range(start, stop):
                    out.hashes[to + i * (stop - start) + v - start] = combine(so_far, words[v])
            count *= stop - start
        source = plan.members[first_member]
        is_number = stop_member == first_member + 1 and plan.inputs[source, 1] == NUMERIC
        for i in range(count):
            out.groups[to + i] = group
            out.magnitudes[to + i] = space.values.magnitudes[bounds[source] + i] if is_number else math.nan
        to += count


@kernel
def _extract(
    data: U8, bounds: I64, with_context: bool, plan: _Plan, space: _Space, out: Features, problems: U8
) -> int:
    """Returns the number of features. If `out` has no room for them, call again with more."""
    found, context = space.found[0], space.found[1]
    context[:] = ABSENT
    total = out.bounds[0] = 0
    for i in range(len(bounds) - 1):
        for node in range(len(found)):
            found[node] = context[node]
        is_context = with_context and i == 0
        into = context if is_context else found
        problem = locate(
            data, bounds[i], bounds[i + 1], plan.edges, plan.keys, into, space.stack, space.scratch
        )
        if problem == Problem.NONE and not is_context:
            count = _read_inputs(data, found, plan, space)
            if count > MAX_FEATURES:
                problem = Problem.TOO_MANY_FEATURES
            else:
                if total + count <= len(out.hashes):
                    _write_features(plan, space, out, total)
                total += count
        elif problem != Problem.NONE:
            into[:] = ABSENT
        problems[i], out.bounds[i + 1] = problem.value, total
    return total


@brief_kernel
def _extract_briefly(
    data: U8, bounds: I64, with_context: bool, plan: _Plan, space: _Space, out: Features, problems: U8
) -> int:
    return _extract(data, bounds, with_context, plan, space, out, problems)
