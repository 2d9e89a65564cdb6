"""The kernels that library.c calls. They do for C what `Scorer` and the HTTP server do for Python."""

import numpy as np

from streamer.compiled.intrinsics import copy_bytes
from streamer.compiled.kernels import I64, U8, Entry, helper
from streamer.compiled.layout import NO_BYTES, bytes_at, has_room, read_only, take, words_at
from streamer.events.json_events import MOST_GROWTH, STACK_WIDTH, write_document
from streamer.events.json_rare import RARE_SPARE_BYTES
from streamer.events.limits import MAX_DEPTH
from streamer.events.values import SPELLING_END, spell
from streamer.events.wire import EMPTY_MAP, NIL, SIGNED, TEXT, UNSIGNED
from streamer.library.sha256 import BLOCK_BYTES, SCRATCH_WORDS, first_48_bits
from streamer.models import NAMES
from streamer.serving.engine import failures, requests
from streamer.serving.engine.answering import RANK, respond
from streamer.serving.engine.arrays import model_at
from streamer.serving.engine.requests import Request, column_of, option, read_request
from streamer.serving.engine.workspace import ANSWER, NAME_AT, NAME_SIZE, VERSION, open_workspace
from streamer.serving.limits import MAX_BODY_BYTES, MAX_EVENTS
from streamer.serving.mapped.format import MODEL, NAME_START, NAME_STOP, SERVED_AT, Served, served_at

_WIDTH = len(NAMES)
#: An event lies in a list in a map. One more level lets the extractor name the event that is too deep.
_MAX_JSON_DEPTH = MAX_DEPTH + 3


@helper
def _from_json(text: U8, work: I64) -> tuple[int, U8]:
    """A failure or 0, and the request as msgpack."""
    stack = take(work, np.int64, (_MAX_JSON_DEPTH, STACK_WIDTH))
    out = take(work, np.uint8, (MOST_GROWTH * len(text) + RARE_SPARE_BYTES,))
    if not has_room(work):
        return failures.NEEDS_WORKSPACE, NO_BYTES
    size = write_document(text, 0, len(text), stack, None, out, 0)
    return (failures.BAD_REQUEST, NO_BYTES) if size < 0 else (0, read_only(out[:size]))


@helper
def _model_for(served: Served, request: Request, work: I64) -> int:
    """A failure, or the index of the model that the request's key gets. The draw is `challenger_for`'s."""
    kind, at, size = option(request, requests.KEY)
    if kind not in (NIL, UNSIGNED, SIGNED, TEXT):
        return failures.BAD_OPTION
    if kind == NIL or not len(served.split):
        return 0
    spelling = take(work, np.uint8, (SPELLING_END,))
    message = take(work, np.uint8, (len(served.names) + 1 + SPELLING_END + size + 2 * BLOCK_BYTES,))
    scratch = take(work, np.int64, (SCRATCH_WORDS,))
    if not has_room(work):
        return failures.NEEDS_WORKSPACE
    key = request.data[at : at + size]
    if kind != TEXT:
        key = read_only(spelling[spell(request.data, kind, at, size, spelling) :])
    left = 1.0
    for index, challenger in enumerate(served.split):
        name_size = challenger[NAME_STOP] - challenger[NAME_START]
        copy_bytes(message, 0, served.names, challenger[NAME_START], name_size)
        message[name_size] = 0
        copy_bytes(message, name_size + 1, key, 0, len(key))
        if first_48_bits(message, name_size + 1 + len(key), scratch) / 2.0**48 * left < served.shares[index]:
            return int(challenger[MODEL])
        left -= served.shares[index]
    return 0


@Entry
def serve(
    base: int, record: int, workspace: int, workspace_bytes: int, task: int, body: int, size: int, now_ns: int
) -> int:
    """Answer a body of JSON or msgpack from a record of a mapped file. Returns a failure, or a count.

    The ANSWER has so many winners, or scores by the predictor that the request names.
    """
    work, marks = open_workspace(workspace, workspace_bytes)
    work[VERSION] = work[NAME_SIZE] = 0
    if not 0 < size <= MAX_BODY_BYTES:
        return failures.REQUEST_TOO_LARGE if size else failures.BAD_REQUEST
    failure, data = 0, bytes_at(body, size)
    # JSON starts with ASCII, and a msgpack map does not.
    if data[0] < EMPTY_MAP:
        failure, data = _from_json(data, work)
        if failure:
            return failure
    failure, request = read_request(data, work)
    if failure:
        return failure
    if len(request.bounds) > MAX_EVENTS + 1:
        return failures.REQUEST_TOO_LARGE
    column = column_of(request)
    served = served_at(base + words_at(base + record, SERVED_AT + 1)[SERVED_AT], base)
    index = _model_for(served, request, work) if column >= 0 else failures.BAD_OPTION
    if index < 0:
        return index

    model = model_at(base + served.tables[index], base)
    work[VERSION] = model.facts[0].version
    work[NAME_AT] = model.name.ctypes.data
    work[NAME_SIZE] = len(model.name)
    count = respond(model, request, task, now_ns, work, marks)
    if task != RANK and count > 0:
        scores = words_at(workspace + work[ANSWER], count * _WIDTH)
        for i in range(count):
            scores[i] = scores[i * _WIDTH + column]
    return count


@Entry
def live_fact(base: int, record: int, is_version: int) -> int:
    """The live model's version, or else when it was made."""
    served = served_at(base + words_at(base + record, SERVED_AT + 1)[SERVED_AT], base)
    facts = model_at(base + served.tables[0], base).facts[0]
    return int(facts.version if is_version else facts.created_ms)
