"""From msgpack events to features, from features to rows, and from rows to probabilities.

The first step is the learner's own extractor.
"""

from typing import NamedTuple

import numpy as np

from streamer.compiled.kernels import F64, I32, I64, U8, helper, inline
from streamer.compiled.layout import ALIGNMENT, END, NEXT, has_room, take
from streamer.events.wire import EMPTY_MAP
from streamer.features.absence import count_absent
from streamer.features.batch import Features, first_of
from streamer.features.extractor import extract_at
from streamer.features.workspace import new_workspace
from streamer.models.crosses import add_crosses
from streamer.models.predictor import DETAILS_WIDTH, new_scratch, predict_events
from streamer.serving.engine import failures
from streamer.serving.engine.arrays import ModelArrays
from streamer.serving.engine.workspace import (
    BOUNDS,
    DETAILS,
    EVENT_AT_FAULT,
    EXTRACTOR,
    GROUPS,
    HAD_EMPTY_EVENT,
    HASHES,
    MAGNITUDES,
    report,
)
from streamer.serving.rows import row_of

#: So many events go through the steps together, which bounds the memory.
_CHUNK_EVENTS = 1024
#: A feature's hash, group and magnitude, both without the found crosses and among them, and its row.
_FEATURE_BYTES = 2 * (8 + 2 + 4) + 4
#: Room to align the arrays that hold those.
_SPARE_BYTES = 12 * ALIGNMENT
_EMPTY_EVENT = np.frombuffer(bytes([EMPTY_MAP]), np.uint8)


class Job(NamedTuple):
    #: The events, as in a `Batch`, and their context, which is empty if they have none.
    data: U8
    bounds: I64
    context: U8
    now_ms: int
    most_features: int
    #: As `predict_events` takes it.
    seed: np.uint64
    #: Whether absent fields are counted; and whether the features and their weights are reported.
    is_counted: bool
    is_detailed: bool


@inline
def _new_features(work: I64, events: int, size: int) -> Features:
    return Features(
        take(work, np.int64, (events + 1,)),
        take(work, np.uint64, (size,)),
        take(work, np.uint16, (size,)),
        take(work, np.float32, (size,)),
    )


@helper
def predict(model: ModelArrays, job: Job, work: I64, marks: I32, out: F64) -> int:
    """Fill `out` with a row for each event, with the columns `NAMES`. Returns a failure or 0."""
    facts = model.facts[0]
    if len(job.context) * len(out) > facts.most_context_bytes:
        return failures.CONTEXT_TOO_LARGE
    first_free = work[NEXT]
    chunk = max(len(out) if job.is_detailed else min(len(out), _CHUNK_EVENTS), 1)
    crosses = model.predictor.crosses
    parsed, reading = new_workspace(work, len(model.plan.nodes), len(model.plan.inputs))
    extractor = model.plan[:], parsed[:], reading[:]
    scratch = new_scratch(work, model.predictor, marks)
    group_values = take(work, np.uint64, (len(model.plan.recipes),))
    problems = take(work, np.uint8, (chunk,))
    context_bounds = take(work, np.int64, (2,))
    context_of = take(work, np.int32, (chunk if len(job.context) else 0,))
    empty_bounds = take(work, np.int64, (2,))

    # The features get all the rest. An event's bounds and details take no more than two features.
    feature_bytes = _FEATURE_BYTES + job.is_detailed * 8 * DETAILS_WIDTH
    reserved = chunk * (len(crosses) + 2)
    room = max((work[END] - work[NEXT] - _SPARE_BYTES) // feature_bytes - reserved, 0)
    all_extracted = _new_features(work, chunk, room)
    all_crossed = _new_features(work, chunk, room + chunk * len(crosses))
    all_rows = take(work, np.int32, (len(all_crossed.hashes),))
    all_details = take(work, np.float64, (job.is_detailed * (len(all_rows) + chunk), DETAILS_WIDTH))
    if not has_room(work):
        return failures.NEEDS_WORKSPACE
    context_bounds[0] = empty_bounds[0] = all_crossed.bounds[0] = 0
    context_bounds[1] = len(job.context)
    empty_bounds[1] = len(_EMPTY_EVENT)
    context_of[:] = 0
    contexts = job.context, context_bounds, context_of
    shared = contexts, extractor, job.now_ms, all_extracted[:], problems

    features_left = job.most_features
    # A request without events takes one turn too, so that its details are reported.
    for start in range(0, max(len(out), 1), chunk):
        events = min(chunk, len(out) - start)
        bounds = job.bounds[start : start + events + 1]
        size = extract_at(work[EXTRACTOR], (job.data, bounds, *shared))
        features_left -= size
        if features_left < 0:
            return failures.TOO_MANY_FEATURES
        if size > room:
            work[NEXT] = work[END] + (size - room) * feature_bytes
            return failures.NEEDS_WORKSPACE
        for i in range(events):
            problem = np.int64(problems[i])
            if problem:
                # The fault is the context's if an empty event has it too.
                extract_at(work[EXTRACTOR], (_EMPTY_EVENT, empty_bounds, *shared))
                if problems[0] != problem:
                    work[EVENT_AT_FAULT] = start + i
                return -int(problem)

        features = first_of(all_extracted, events, size)
        if job.is_counted and len(model.counts) and count_absent(features, model.missing, model.counts):
            work[HAD_EMPTY_EVENT] = 1
        if len(crosses):
            size += events * len(crosses)
            crossed = first_of(all_crossed, events, size)
            add_crosses(features, crosses, group_values, crossed)
            features = crossed
        rows = all_rows[:size]
        for j in range(size):
            rows[j] = row_of(model.latest, model.earlier, facts.rows, features.hashes[j])
        details = all_details[: size + events]
        own = out[start : start + events]
        if not predict_events(model.predictor, scratch, model.values, rows, features, job.seed, own, details):
            return failures.DAMAGED
        if job.is_detailed:
            report(work, BOUNDS, features.bounds)
            report(work, HASHES, features.hashes)
            report(work, GROUPS, features.groups)
            report(work, MAGNITUDES, features.magnitudes)
            report(work, DETAILS, details)
    work[NEXT] = first_free
    return 0
