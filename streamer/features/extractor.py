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

import sys
import threading
from collections.abc import Callable
from typing import Self

import numpy as np

from streamer.compiled.kernels import F32, I32, I64, U8, U64, brief_kernel, inline, kernel
from streamer.compiled.splicing import spliced
from streamer.config import Config, FeatureSpec
from streamer.errors import EventError
from streamer.events.batch import Batch
from streamer.events.examples import Examples
from streamer.events.limits import MAX_DEPTH, MAX_FEATURES, Problem
from streamer.events.paths import ABSENT, locate
from streamer.events.wire import LIST, header
from streamer.features.batch import Features
from streamer.features.fields import WORDS, finish_words, may_respell, read_scalar
from streamer.features.functions import DERIVED_BYTES
from streamer.features.groups import Out, count_features, write_products, write_singles
from streamer.features.inputs import (
    NO_CLOCK,
    NOT_FOUND,
    Located,
    Scratch,
    Words,
    append_input,
    is_in_list,
)
from streamer.features.matching import NAME_BYTES
from streamer.features.plan import DOTTED, FORM, LITERAL, NODE, RESPELLS, USE, Plan, Reading, new_plan
from streamer.features.respelling import respell
from streamer.features.rules import Rules, utc_offsets
from streamer.features.words import SCRATCH_BYTES

#: The `data` and `bounds` of the contexts, and each event's index among them. Without contexts that is empty.
Contexts = tuple[U8, I64, I32]
#: Scratch arrays, since a kernel cannot allocate. The first four have a row for the event, and one for its
#: context: the positions of the fields; `starts`, by which input `i` has entries `starts[i]:starts[i + 1]`
#: of the next two; and the words and magnitudes of all inputs.
_Workspace = tuple[I64, I64, U64, F32, Scratch]
_EVENT, _CONTEXT = range(2)

NO_CONTEXTS: Contexts = np.frombuffer(b"", np.uint8), np.zeros(1, np.int64), np.zeros(0, np.int32)

#: The output is allocated by a guess of the features in an event. One batch of unusually long events must
#: not raise that guess beyond this, or every later batch would waste memory. It has room for two vectors.
_MAX_GUESS = 1280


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
        shared = NO_CONTEXTS
        if contexts is not None and context_of is not None and len(events):
            if len(context_of) != len(events) or not 0 <= context_of.min() <= context_of.max() < len(
                contexts
            ):
                raise ValueError("each event must have the index of a context")
            shared = contexts.data, contexts.bounds, np.require(context_of, np.int32, ["C", "A", "W"])
        return self._run(_extract, events.data, events.bounds, shared, NO_CLOCK)

    def extract_examples(self, examples: Examples) -> tuple[Features, U8]:
        return self.extract(examples.events, examples.contexts, examples.context_of)

    def extract_request(
        self, data: U8, bounds: I64, contexts: Contexts, now_ms: int, most: int
    ) -> tuple[Features, U8]:
        """Like `extract`, for the few events of a scoring request. It keeps the GIL.

        `hour` and `weekday` take `now_ms` for a time that is absent. Raises EventError, and takes no memory
        for them, if there are over `most` features.
        """
        return self._run(_extract_briefly, data, bounds, contexts, now_ms, most)

    def _run(
        self,
        run: Callable[..., int],
        data: U8,
        bounds: I64,
        contexts: Contexts,
        now_ms: int,
        most: int = sys.maxsize,
    ) -> tuple[Features, U8]:
        """Guess the number of features, and run the kernel again if there were more."""
        count = len(bounds) - 1
        problems = np.empty(count, np.uint8)
        out_bounds = np.empty(count + 1, np.int64)
        size = min(count * self._features_per_event, most)
        while True:
            out = np.empty(size, np.uint64), np.empty(size, np.uint16), np.empty(size, np.float32)
            needed = run(
                data, bounds, contexts, now_ms, self._plan, self._workspace(), out_bounds, out, problems
            )
            if needed <= size:
                filled = out if needed == size else (array[:needed] for array in out)
                return Features(out_bounds, *filled), problems
            if needed > most:
                raise EventError(
                    f"the request gives {needed:,} features, and may give {most:,}. Send fewer events, or "
                    "shorter texts and lists.",
                    None,
                )
            size = needed
            # A quarter more than this batch's average, so that the next batch seldom runs twice.
            self._features_per_event = min(needed * 5 // (4 * count) + 1, _MAX_GUESS)

    def _workspace(self) -> _Workspace:
        workspace: _Workspace | None = getattr(self._per_thread, "workspace", None)
        if workspace is None:
            _, _, _, (inputs, nodes, *_), _ = self._plan
            # More words than any event within MAX_FEATURES has. So filling it means too many features.
            room = MAX_FEATURES + len(inputs) + 1
            walk = (
                np.empty(NAME_BYTES, np.uint8),
                np.empty((MAX_DEPTH + 1, 3), np.int64),
                np.empty(SCRATCH_BYTES, np.uint8),
                np.empty((MAX_FEATURES + 1, 2), np.int64),
            )
            workspace = self._per_thread.workspace = (
                np.empty((2, len(nodes)), np.int64),
                np.zeros((2, len(inputs) + 1), np.int64),
                np.empty((2, room), np.uint64),
                np.empty((2, room), np.float32),
                (walk, np.empty(DERIVED_BYTES, np.uint8)),
            )
        return workspace


@inline
def _inherit(workspace: _Workspace, input_: int, count: int) -> int:
    """Append the context's words for an input to the event's, as many as fit. Returns the new count."""
    _, starts, words, magnitudes, _ = workspace
    first = starts[_CONTEXT, input_]
    stop = min(starts[_CONTEXT, input_ + 1], first + words.shape[1] - count)
    for i in range(first, stop):
        words[_EVENT, np.uint64(count)] = words[_CONTEXT, np.uint64(i)]
        magnitudes[_EVENT, np.uint64(count)] = magnitudes[_CONTEXT, np.uint64(i)]
        count += 1
    return count


@spliced
def _read_inputs(
    event: Located, context: Located, now_ms: int, reading: Reading, workspace: _Workspace, side: int
) -> int:
    """Fill the row `side` of the workspace with the event's words. Returns their count."""
    data, _, found = event
    inputs, nodes, _, _, _, _ = reading
    _, starts, all_words, all_magnitudes, scratch = workspace
    (_, _, spelling, _), derived = scratch
    words = all_words[side]
    magnitudes = all_magnitudes[side]
    out: Words = words, magnitudes
    count = 0
    for input_ in range(len(inputs)):
        if count == len(words):
            break
        node = inputs[input_, NODE]
        at = found[np.uint64(node)]
        use = inputs[input_, USE]
        if at != ABSENT:
            kind, content, size = header(data, at, len(data))
            is_plain = kind < LIST and use < WORDS
            if is_plain and inputs[input_, RESPELLS] and may_respell(data, kind, content, size, use):
                is_plain = not respell(data, kind, content, size, True, derived)
            if is_plain:
                word, magnitude = read_scalar(data, kind, content, size, use, spelling)
                words[np.uint64(count)] = word
                magnitudes[np.uint64(count)] = magnitude
                count += 1
                starts[side, input_ + 1] = count
                continue
        stop = NOT_FOUND
        form = inputs[input_, FORM]
        if at != ABSENT or (form != LITERAL and (form != DOTTED or is_in_list(data, found, nodes, node))):
            stop = append_input(event, context, input_, now_ms, reading, scratch, out, count)
        if stop == NOT_FOUND and context[1] != ABSENT:
            stop = _inherit(workspace, input_, count)
        elif stop == NOT_FOUND:
            stop = finish_words(words, magnitudes, count, count)
        count = stop
        starts[side, input_ + 1] = count
    return count


@kernel
def _extract(
    data: U8,
    bounds: I64,
    contexts: Contexts,
    now_ms: int,
    plan: Plan,
    workspace: _Workspace,
    out_bounds: I64,
    out: Out,
    problems: U8,
) -> int:
    """Returns the number of features. If that is more than `out` holds, call again with a larger one."""
    context_data, context_bounds, context_of = contexts
    edges, keys, recipes, reading, aliases = plan
    positions, starts, words, magnitudes, ((_, stack, spelling, _), _) = workspace
    input_count = starts.shape[1] - 1
    positions[_CONTEXT, :] = ABSENT
    context_index = -1
    context_at = ABSENT
    context_problem = Problem.NONE
    total = out_bounds[0] = 0
    i = 0
    # A turn reads event `i`, or first its context. Two copies of the reading would double the compile time.
    while i < len(bounds) - 1:
        side = _EVENT
        source = data
        start = bounds[i]
        end = bounds[i + 1]
        if len(context_of) and context_of[i] != context_index:
            side = _CONTEXT
            context_index = context_of[i]
            source = context_data
            start = context_bounds[context_index]
            end = context_bounds[context_index + 1]
            context_at = ABSENT
            context_problem = Problem.NONE
        found = positions[side]
        for node in range(len(found)):
            found[node] = ABSENT
        problem = context_problem
        if problem == Problem.NONE:
            problem = locate(source, start, end, edges, keys, found, stack, spelling)
        for pair in aliases:
            if found[pair[0]] == ABSENT:
                found[pair[0]] = found[pair[1]]
        word_count = 0
        if problem == Problem.NONE:
            context = context_data, context_at, positions[_CONTEXT]
            word_count = _read_inputs((source, start, found), context, now_ms, reading, workspace, side)
            if word_count == words.shape[1]:
                problem = Problem.TOO_MANY_FEATURES
        if side == _CONTEXT:
            context_at = start
            context_problem = problem
            continue

        if problem == Problem.NONE:
            singles = word_count == input_count
            count = len(recipes) if singles else count_features(recipes, starts[_EVENT])
            if count > MAX_FEATURES:
                problem = Problem.TOO_MANY_FEATURES
                count = 0
            elif total + count <= len(out[0]) and singles:
                write_singles(recipes, words[_EVENT], magnitudes[_EVENT], out, total)
            elif total + count <= len(out[0]):
                write_products(recipes, starts[_EVENT], words[_EVENT], magnitudes[_EVENT], out, total)
            total += count
        problems[i] = problem.value
        out_bounds[i + 1] = total
        i += 1
    return total


@brief_kernel
def _extract_briefly(
    data: U8,
    bounds: I64,
    contexts: Contexts,
    now_ms: int,
    plan: Plan,
    workspace: _Workspace,
    out_bounds: I64,
    out: Out,
    problems: U8,
) -> int:
    """`_extract`, keeping the GIL."""
    return _extract(data, bounds, contexts, now_ms, plan, workspace, out_bounds, out, problems)
