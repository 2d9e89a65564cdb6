"""Turns events into hashed features. schemas/features.md is the exact definition.

One kernel does it all, straight from the msgpack bytes. For each event it:

1. checks the event, and finds where each wanted field is (`locate`);
2. reads each *input*, which is a field taken as a category, a number or text, into 64-bit *words*: one for
   a scalar, several for a list or a text. An input is read once, however many crosses use it;
3. makes the features of each group, by hashing the group's seed with one word of each of its inputs.

A context goes through the first two steps once, for all the events in a row that share it. An event that has
nothing for an input takes the context's words.

Invariant: an event's features depend only on its values and on the feature definition, and not on its
encoding, the process or the machine. Learner and scorer must agree on every hash.
"""

import threading
from typing import Any, NamedTuple, Self

import numpy as np

from streamer.compiled.kernels import I32, I64, U8, Export, inline, kernel, spliced
from streamer.config import Config, FeatureSpec
from streamer.events.batch import Batch
from streamer.events.examples import Examples
from streamer.events.limits import MAX_FEATURES, Problem
from streamer.events.paths import ABSENT, locate
from streamer.events.wire import LIST, header
from streamer.features.batch import Features, first_of
from streamer.features.fields import finish_words, may_respell, read_scalar
from streamer.features.groups import count_features, write_products, write_singles
from streamer.features.inputs import NO_CLOCK, NOT_FOUND, append_input, is_in_list
from streamer.features.plan import DOTTED, EXAMPLE_PLAN, LITERAL, WORDS, Input, Plan, new_plan
from streamer.features.respelling import respell
from streamer.features.rules import Rules, utc_offsets
from streamer.features.workspace import CONTEXT, EVENT, Located, Parsed, Scratch, Words, new_workspace

#: The fields of a named tuple, in a plain one. Numba takes longer to recognise the names than to extract an
#: event, so the kernel is given these, and names them again.
_Unnamed = tuple[Any, ...]
#: The output is allocated by a guess of the features in an event. One batch of unusually long events must
#: not raise that guess beyond this, or every later batch would waste memory. It has room for two vectors.
_MAX_GUESS = 1280


class Contexts(NamedTuple):
    #: As in a `Batch`.
    data: U8
    bounds: I64
    #: For each event, the index of its context. Empty if there are no contexts.
    of_event: I32


_NO_CONTEXTS = Contexts(np.frombuffer(b"", np.uint8), np.zeros(1, np.int64), np.zeros(0, np.int32))


class Extractor:
    """Safe to share between threads."""

    def __init__(self, spec: FeatureSpec, rules: Rules | None = None) -> None:
        self.spec = spec
        self.rules = rules or Rules(utc_offsets=utc_offsets(spec.timezone))
        self._plan = new_plan(spec, self.rules)
        self._per_thread = threading.local()
        self._features_per_event = len(spec.groups)

    @classmethod
    def of(cls, config: Config) -> Self:
        return cls(config.features, Rules.of(config))

    def extract(
        self, events: Batch, contexts: Batch | None = None, context_of: I32 | None = None
    ) -> tuple[Features, U8]:
        """The features, and a `Problem` for each event. An event with a problem has no features.

        A context's problem is that of all its events.
        """
        shared = _NO_CONTEXTS
        if contexts is not None and context_of is not None and len(events):
            is_in_range = len(context_of) and 0 <= context_of.min() <= context_of.max() < len(contexts)
            if len(context_of) != len(events) or not is_in_range:
                raise ValueError("each event must have the index of a context")
            indexes = np.require(context_of, np.int32, ["C", "A", "W"])
            shared = Contexts(contexts.data, contexts.bounds, indexes)
        problems = np.empty(len(events), np.uint8)
        # The number of features is guessed, and the kernel runs again if there were more.
        size = len(events) * self._features_per_event
        while True:
            out = Features.empty(len(events), size)
            needed = _extract(
                events.data, events.bounds, shared[:], self._arrays(), NO_CLOCK, out[:], problems
            )
            if needed <= size:
                return first_of(out, len(events), needed), problems
            size = needed
            # A quarter more than this batch's average, so that the next batch seldom runs twice.
            self._features_per_event = min(needed * 5 // (4 * len(events)) + 1, _MAX_GUESS)

    def extract_examples(self, examples: Examples) -> tuple[Features, U8]:
        return self.extract(examples.events, examples.contexts, examples.context_of)

    def _arrays(self) -> tuple[_Unnamed, _Unnamed, _Unnamed]:
        """The `Plan`, and this thread's `Parsed` and `Scratch`."""
        arrays = getattr(self._per_thread, "arrays", None)
        if arrays is None:
            parsed, scratch = new_workspace(None, len(self._plan.nodes), len(self._plan.inputs))
            arrays = self._per_thread.arrays = tuple(self._plan), tuple(parsed), tuple(scratch)
        return arrays


@kernel
def _extract(
    data: U8,
    bounds: I64,
    context_arrays: _Unnamed,
    own_arrays: tuple[_Unnamed, _Unnamed, _Unnamed],
    now_ms: int,
    out_arrays: _Unnamed,
    problems: U8,
) -> int:
    """Returns the number of features. If that is more than `out` holds, call again with a larger one.

    `hour` and `weekday` take `now_ms` for a time that is absent.
    """
    contexts = Contexts(*context_arrays)
    plan = Plan(*own_arrays[0])
    parsed = Parsed(*own_arrays[1])
    scratch = Scratch(*own_arrays[2])
    out = Features(*out_arrays)

    parsed.found[CONTEXT, :] = ABSENT
    parsed.starts[EVENT, 0] = parsed.starts[CONTEXT, 0] = 0
    context_index = -1
    context_at = ABSENT
    context_problem = Problem.NONE
    total = out.bounds[0] = 0
    i = 0
    # A turn reads event `i`, or first its context if that is another than the last event's. One loop reads
    # both, since two copies of the reading would double the compile time.
    while i < len(bounds) - 1:
        side = EVENT
        source = data
        start = bounds[i]
        end = bounds[i + 1]
        if len(contexts.of_event) and contexts.of_event[i] != context_index:
            side = CONTEXT
            context_index = contexts.of_event[i]
            source = contexts.data
            start = contexts.bounds[context_index]
            end = contexts.bounds[context_index + 1]
            # A context is read as an event that has no context.
            context_at = ABSENT
            context_problem = Problem.NONE

        event = Located(source, start, parsed.found[side])
        problem = context_problem
        if problem == Problem.NONE:
            problem = _find_fields(event, end, plan, scratch)
        if problem == Problem.NONE:
            context = Located(contexts.data, context_at, parsed.found[CONTEXT])
            problem = _read_inputs(event, context, now_ms, plan, scratch, parsed, side)
        if side == CONTEXT:
            context_at = start
            context_problem = problem
            continue

        if problem == Problem.NONE:
            problem, total = _write_features(plan.recipes, parsed, out, total)
        problems[i] = problem.value
        out.bounds[i + 1] = total
        i += 1
    return total


def _example_arguments() -> tuple[Any, ...]:
    parsed, scratch = new_workspace(None, 0, 0)
    data, bounds, _ = _NO_CONTEXTS
    own = EXAMPLE_PLAN[:], parsed[:], scratch[:]
    return data, bounds, _NO_CONTEXTS[:], own, NO_CLOCK, Features.empty(0, 0)[:], np.zeros(0, np.uint8)


#: For the scorer's kernels.
EXTRACT = Export(_extract, _example_arguments())
extract_at = EXTRACT.call


@spliced
def _find_fields(event: Located, end: int, plan: Plan, scratch: Scratch) -> Problem:
    """Check the event, and fill `event.found`. A field that it lacks is taken from its alias."""
    found = event.found
    for node in range(len(found)):
        found[node] = ABSENT
    problem = locate(
        event.data, event.start, end, plan.edges, plan.keys, found, scratch.stack, scratch.spelling
    )
    for pair in plan.aliases:
        if found[pair[0]] == ABSENT:
            found[pair[0]] = found[pair[1]]
    return problem


@spliced
def _read_inputs(
    event: Located, context: Located, now_ms: int, plan: Plan, scratch: Scratch, parsed: Parsed, side: int
) -> Problem:
    """Fill the row `side` of `parsed` with the words of each input."""
    data = event.data
    out = Words(parsed.words[side], parsed.magnitudes[side])
    count = 0
    for index in range(len(plan.inputs)):
        if count == len(out.values):
            break
        input_: Input = plan.inputs[index]
        use = input_.use
        at = event.found[np.uint64(input_.node)]
        if at != ABSENT:
            # Most values are one category or number that needs no respelling. Those are read right here.
            kind, content, size = header(data, at, len(data))
            is_plain = kind < LIST and use < WORDS
            if is_plain and input_.respells and may_respell(data, kind, content, size, use):
                is_plain = not respell(data, kind, content, size, True, scratch.derived)
            if is_plain:
                word, magnitude = read_scalar(data, kind, content, size, use, scratch.spelling)
                out.values[np.uint64(count)] = word
                out.magnitudes[np.uint64(count)] = magnitude
                count += 1
                parsed.starts[side, index + 1] = count
                continue
        stop = NOT_FOUND
        if at != ABSENT or _may_be_elsewhere(event, input_, plan.nodes):
            stop = append_input(event, context, input_, now_ms, plan, scratch, out, count)
        if stop == NOT_FOUND and context.start != ABSENT:
            stop = _inherit(parsed, index, count)
        elif stop == NOT_FOUND:
            stop = finish_words(out, count, count)
        count = stop
        parsed.starts[side, index + 1] = count
    return Problem.TOO_MANY_FEATURES if count == len(out.values) else Problem.NONE


@inline
def _may_be_elsewhere(event: Located, input_: Input, nodes: I64) -> bool:
    """Whether an input can have a value although the event has no field of its very name."""
    if input_.form == DOTTED:
        return is_in_list(event, nodes, input_.node)
    return input_.form != LITERAL


@inline
def _inherit(parsed: Parsed, index: int, count: int) -> int:
    """Append the context's words for an input to the event's, as many as fit. Returns the new count."""
    first = parsed.starts[CONTEXT, index]
    stop = min(parsed.starts[CONTEXT, index + 1], first + parsed.words.shape[1] - count)
    for i in range(first, stop):
        parsed.words[EVENT, np.uint64(count)] = parsed.words[CONTEXT, np.uint64(i)]
        parsed.magnitudes[EVENT, np.uint64(count)] = parsed.magnitudes[CONTEXT, np.uint64(i)]
        count += 1
    return count


@inline
def _write_features(recipes: I64, parsed: Parsed, out: Features, to: int) -> tuple[Problem, int]:
    """Write the event's features to `out` from `to` on, if they fit. Returns where they end even if not."""
    starts = parsed.starts[EVENT]
    words = Words(parsed.words[EVENT], parsed.magnitudes[EVENT])
    # Every input has at least one word.
    has_one_word_each = starts[-1] == len(starts) - 1
    count = len(recipes) if has_one_word_each else count_features(recipes, starts)
    if count > MAX_FEATURES:
        return Problem.TOO_MANY_FEATURES, to
    if to + count <= len(out.hashes):
        if has_one_word_each:
            write_singles(recipes, words, out, to)
        else:
            write_products(recipes, starts, words, out, to)
    return Problem.NONE, to + count
