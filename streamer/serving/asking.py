"""Puts Python's requests to the kernels, and turns their failures into errors."""

from collections.abc import Callable, Mapping, Sequence
from time import time_ns
from typing import Any, NoReturn, TypeVar

import msgspec

from streamer.errors import EventError, FormatError
from streamer.events.batch import Batch
from streamer.events.encoding import from_python, from_python_many
from streamer.events.limits import Problem
from streamer.serving.engine import failures
from streamer.serving.engine.answering import answer
from streamer.serving.engine.workspace import (
    EVENT_AT_FAULT,
    HAD_EMPTY_EVENT,
    MOST_KEPT_BYTES,
    NO_EVENT,
    Workspace,
)
from streamer.serving.limits import most_features

Event = Mapping[str, Any]
#: An event may also be msgpack already, as `msgspec.Raw`.
Events = Sequence[Any] | Batch
_Result = TypeVar("_Result")

#: A request of more events than this lets other threads run. A shorter one takes less time than the wait to
#: get the GIL back might.
_BRIEF_EVENTS = 500
_PROBLEMS_OF_SIZE = (Problem.TOO_LARGE, Problem.TOO_MANY_ITEMS, Problem.TOO_MANY_FEATURES)
#: Not one for each thread, since under gevent every request would get a new one.
_idle: list[Workspace] = []


def ask(
    table: object,
    task: int,
    events: Events,
    context: object,
    read: Callable[[Workspace], _Result],
    options: dict[str, object],
) -> tuple[_Result, bool]:
    """What `read` takes from the workspace, once the model in this table has answered there.

    And whether some event had none of the model's fields.
    """
    if isinstance(events, Batch):
        options = {"events": events.used.data, "ends": (events.bounds[1:] - events.bounds[0]).tobytes()}
    else:
        options["events"] = events
    options["context"] = context
    try:
        request = from_python(options)
    except EventError:
        _blame(events, context)
        raise
    run = answer.brief if len(events) <= _BRIEF_EVENTS else answer
    try:
        workspace = _idle.pop()
    except IndexError:
        workspace = Workspace()
    try:
        while True:
            code = run(table, workspace.pointer, workspace.size, task, request, len(request), time_ns())
            if code >= 0:
                return read(workspace), workspace.words[HAD_EMPTY_EVENT] != 0
            if code != failures.NEEDS_WORKSPACE:
                _refuse(code, workspace.words[EVENT_AT_FAULT], events, context)
            workspace = workspace.grown()
    finally:
        if workspace.size <= MOST_KEPT_BYTES:
            _idle.append(workspace)


def _blame(events: Events, context: object) -> None:
    """Raise the error of the event, or the context, that cannot be encoded."""
    if not isinstance(events, Batch):
        from_python_many(events)
    try:
        from_python(context)
    except EventError as error:
        raise EventError(str(error), None, error.field) from None


def _refuse(code: int, index: int, events: Events, context: object) -> NoReturn:
    message = failures.DETAILS[code]
    field = None
    if code == failures.DAMAGED:
        raise FormatError(message)
    if code == failures.TOO_MANY_FEATURES:
        message += f". It may give {most_features(len(events)):,}"
    if -code in _PROBLEMS_OF_SIZE:
        if index == NO_EVENT:
            field = _largest_field(from_python(context))
        else:
            field = _largest_field(
                events.event(index) if isinstance(events, Batch) else from_python(events[index])
            )
    if field:
        message += f"; its largest field is {field!r:.100}"
    raise EventError(message, None if index == NO_EVENT else index, field)


def _largest_field(event: bytes) -> str | None:
    try:
        fields = msgspec.msgpack.decode(event, type=dict[str, msgspec.Raw])
    except (ValueError, RecursionError):
        return None
    return max(fields, key=lambda name: len(fields[name]), default=None)
