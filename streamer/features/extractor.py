"""Turns events into hashed features. schemas/features.md is the exact definition."""

import math
import threading
from collections.abc import Callable

import numpy as np

from streamer.config import FeatureSpec
from streamer.config.schema import Group
from streamer.events.batch import Batch
from streamer.events.hashing import combine, hash_text
from streamer.events.limits import MAX_FEATURES, Problem
from streamer.events.paths import ABSENT, Paths, locate, new_stack
from streamer.events.values import hash_value, read_number
from streamer.events.wire import LIST, NIL, header
from streamer.features.batch import Features
from streamer.features.fields import CATEGORICAL, NUMERIC, WORDS, append_values, bucket
from streamer.features.words import SCRATCH_BYTES, character_table
from streamer.kernels import F32, I32, I64, U8, U16, U64, brief_kernel, helper, inline, kernel

#: Changes whenever some event would get other features.
FEATURES_FORMAT = 1

_USES = {"categorical": CATEGORICAL, "numeric": NUMERIC, "text": WORDS}


#: A feature definition as arrays. An input is a field together with the way it is read. In order:
#: the edges and keys of `Paths`; each input's node and use; for each group its seed, its number of
#: inputs and those inputs; and the character table.
_Plan = tuple[I64, U8, I64, I64, I32]
#: Working space: field positions of the event and of the context; a stack and scratch bytes; where each
#: input's values start; those values' words and magnitudes. Numba unpacks plain tuples fastest.
_Space = tuple[I64, I64, U8, I64, U64, F32]
#: The hashes, groups and magnitudes of `Features`.
_Out = tuple[U64, U16, F32]
_SEED, _SIZE, _INPUTS = range(3)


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
        recipes = np.zeros((len(groups), _INPUTS + max(len(group.fields) for group in groups)), np.uint64)
        for recipe, group in zip(recipes, groups, strict=True):
            recipe[_SEED], recipe[_SIZE] = group_seed(group), len(group.fields)
            for column, name in enumerate(group.fields, _INPUTS):
                use = _USES.get(group.kind, in_cross.get(name, CATEGORICAL))
                recipe[column] = inputs.setdefault((paths.node(name), use), len(inputs))
        characters = character_table() if spec.text else np.zeros((0, 4), np.int32)
        self._plan = paths.edges, paths.keys, np.array(list(inputs)), recipes.view(np.int64), characters
        self._nodes, self._inputs = len(paths), len(inputs)
        self._local = threading.local()
        self._features_per_event = len(groups)

    def extract(self, events: Batch) -> tuple[Features, U8]:
        """The features, and a `Problem` for each event. An event with a problem has no features."""
        return self._run(_extract, events.data, events.bounds, False)

    def extract_request(self, data: U8, bounds: I64, with_context: bool) -> tuple[Features, U8]:
        """For a few events. With a context, the first only supplies the fields that the others lack."""
        return self._run(_extract_briefly, data, bounds, with_context)

    def _run(self, run: Callable[..., int], data: U8, bounds: I64, with_context: bool) -> tuple[Features, U8]:
        count = len(bounds) - 1
        problems, out_bounds = np.empty(count, np.uint8), np.empty(count + 1, np.int64)
        size = (count - with_context) * self._features_per_event
        while True:
            out = np.empty(size, np.uint64), np.empty(size, np.uint16), np.empty(size, np.float32)
            needed = run(data, bounds, with_context, self._plan, self._space(), out_bounds, out, problems)
            if needed <= size:
                return Features(out_bounds, *(out if needed == size else (a[:needed] for a in out))), problems
            size = needed
            self._features_per_event = min(needed * 5 // (4 * count) + 1, 256)

    def _space(self) -> _Space:
        space: _Space | None = getattr(self._local, "space", None)
        if space is None:
            # An event within the limit cannot fill this, so one that does has too many features.
            room = MAX_FEATURES + self._inputs + 1
            space = self._local.space = (
                np.empty((2, self._nodes), np.int64),
                new_stack(),
                np.empty(SCRATCH_BYTES, np.uint8),
                np.zeros(self._inputs + 1, np.int64),
                np.empty(room, np.uint64),
                np.empty(room, np.float32),
            )
        return space


@helper
def _count_features(recipes: I64, starts: I64) -> int:
    total = 0
    for group in range(len(recipes)):
        product = 1
        for column in range(_INPUTS, _INPUTS + recipes[group, _SIZE]):
            source = recipes[group, column]
            product = min(product * (starts[source + 1] - starts[source]), MAX_FEATURES + 1)
        total += product
    return total


@helper
def _write_products(recipes: I64, starts: I64, words: U64, magnitudes: F32, out: _Out, to: int) -> None:
    """A group gives a feature for every way to pick one value of each of its inputs."""
    hashes, groups, out_magnitudes = out
    for group in range(len(recipes)):
        pick = rest = value = 0
        while not rest:
            feature, rest = np.uint64(recipes[group, _SEED]), pick
            for column in range(_INPUTS, _INPUTS + recipes[group, _SIZE]):
                source = recipes[group, column]
                choices = starts[source + 1] - starts[source]
                rest, choice = (rest, 0) if choices == 1 else divmod(rest, choices)
                value = starts[source] + choice
                feature = combine(feature, words[value])
            if not rest:
                hashes[to], groups[to] = feature, group
                out_magnitudes[to] = magnitudes[value] if recipes[group, _SIZE] == 1 else math.nan
                to, pick = to + 1, pick + 1


@inline
def _write_singles(recipes: I64, words: U64, magnitudes: F32, out: _Out, to: int) -> None:
    """The common case of `_write_products`: every input has one value."""
    hashes, groups, out_magnitudes = out
    for group in range(len(recipes)):
        recipe, at = recipes[group], np.uint64(to + group)
        source = np.uint64(recipe[_INPUTS])
        feature, magnitude = combine(np.uint64(recipe[_SEED]), words[source]), magnitudes[source]
        column = _INPUTS + 1
        while column < _INPUTS + recipe[_SIZE]:
            source = np.uint64(recipe[np.uint64(column)])
            feature, magnitude, column = combine(feature, words[source]), np.float32(math.nan), column + 1
        hashes[at], groups[at], out_magnitudes[at] = feature, group, magnitude


@kernel
def _extract(
    data: U8,
    bounds: I64,
    with_context: bool,
    plan: _Plan,
    space: _Space,
    out_bounds: I64,
    out: _Out,
    problems: U8,
) -> int:
    """Returns the number of features. If `out` has no room for them, call again with more."""
    edges, keys, inputs, recipes, characters = plan
    positions, stack, scratch, starts, words, magnitudes = space
    found, context = positions[0], positions[1]
    context[:] = ABSENT
    total = out_bounds[0] = 0
    for i in range(len(bounds) - 1):
        for node in range(len(found)):
            found[node] = context[node]
        problem = locate(data, bounds[i], bounds[i + 1], edges, keys, found, stack, scratch)
        if problem == Problem.NONE and with_context and i == 0:
            for node in range(len(found)):
                context[node] = found[node]
        elif problem == Problem.NONE:
            values = 0
            for source in range(len(inputs)):
                at, use = found[np.uint64(inputs[source, 0])], inputs[source, 1]
                kind, content, size = (NIL, 0, 0) if at == ABSENT else header(data, at, len(data))
                if kind >= LIST or (use == WORDS and kind != NIL):
                    values = append_values(data, at, use, characters, scratch, words, magnitudes, values)
                elif values < len(words):
                    if use == NUMERIC:
                        word, magnitude = bucket(read_number(data, kind, content, size))
                    else:
                        word, magnitude = hash_value(data, kind, content, size, scratch), math.nan
                    words[np.uint64(values)], magnitudes[np.uint64(values)] = word, magnitude
                    values += 1
                starts[source + 1] = values
            count = len(recipes) if values == len(inputs) else _count_features(recipes, starts)
            if count > MAX_FEATURES or values == len(words):
                problem, count = Problem.TOO_MANY_FEATURES, 0
            elif total + count <= len(out[0]) and values == len(inputs):
                _write_singles(recipes, words, magnitudes, out, total)
            elif total + count <= len(out[0]):
                _write_products(recipes, starts, words, magnitudes, out, total)
            total += count
        problems[i], out_bounds[i + 1] = problem.value, total
    return total


@brief_kernel
def _extract_briefly(
    data: U8,
    bounds: I64,
    with_context: bool,
    plan: _Plan,
    space: _Space,
    out_bounds: I64,
    out: _Out,
    problems: U8,
) -> int:
    return _extract(data, bounds, with_context, plan, space, out_bounds, out, problems)
