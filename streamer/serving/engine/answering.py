"""Answers a request of any kind, and is Python's way into the kernels."""

import numpy as np

from streamer.compiled.intrinsics import load64
from streamer.compiled.kernels import I32, I64, Entry, helper
from streamer.compiled.layout import bytes_at, has_room, take
from streamer.events.limits import MAX_FEATURES
from streamer.models import NAMES
from streamer.models.predictor import NO_SEED
from streamer.serving.engine import failures, requests
from streamer.serving.engine.arrays import ModelArrays, model_at
from streamer.serving.engine.predicting import Job, predict
from streamer.serving.engine.ranking import rank
from streamer.serving.engine.requests import Request, bytes_of, option, read_request
from streamer.serving.engine.workspace import ANSWER, open_workspace, report
from streamer.serving.limits import most_features

#: The tasks. RANK answers with WINNER records, and the others with a row of `NAMES` for each event. WEIGH
#: reports the features and their weights too. BULK bounds the work only if the events share a context.
PREDICT, RANK, WEIGH, BULK = range(4)
_WIDTH = len(NAMES)


@helper
def respond(model: ModelArrays, request: Request, task: int, now_ns: int, work: I64, marks: I32) -> int:
    """Report the answer. Returns a failure, or how many rows the answer has."""
    count = len(request.bounds) - 1
    if count < 0:
        return failures.NO_EVENTS
    if task == RANK:
        return rank(model, request, now_ns, work, marks)
    out = take(work, np.float64, (count, _WIDTH))
    report(work, ANSWER, out)
    context = bytes_of(request, requests.CONTEXT)
    job = Job(
        data=request.data,
        bounds=request.bounds,
        context=context,
        now_ms=now_ns // 1_000_000,
        most_features=MAX_FEATURES * count if task == BULK and not len(context) else most_features(count),
        seed=NO_SEED,
        is_counted=True,
        is_detailed=task == WEIGH,
    )
    return predict(model, job, work, marks, out) or count


@Entry
def answer(
    table: int, workspace: int, workspace_bytes: int, task: int, data: int, size: int, now_ns: int
) -> int:
    """`respond` to the request of this size at the address `data`, with the model in a table of addresses.

    A `Batch` may hold events that are no msgpack, so it cannot be a list. Its `events` are its bytes, and its
    `ends` say where in those each event ends, as 64-bit words. They are trusted, so C cannot send them.
    """
    work, marks = open_workspace(workspace, workspace_bytes)
    failure, request = read_request(bytes_at(data, size), work)
    if failure:
        return failure
    _, ends_at, ends_bytes = option(request, requests.ENDS)
    if ends_at:
        _, events_at, _ = option(request, requests.EVENTS)
        bounds = take(work, np.int64, (1 + ends_bytes // 8,))
        if not has_room(work):
            return failures.NEEDS_WORKSPACE
        bounds[0] = events_at
        for i in range(1, len(bounds)):
            bounds[i] = events_at + np.int64(load64(request.data, ends_at + 8 * (i - 1)))
        request = Request(request.data, request.parts, bounds)
    return respond(model_at(table, 0), request, task, now_ns, work, marks)
