"""The value of a configured name in a decoded event, to show to people. No feature is made from it."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from streamer.compiled.kernels import I32, I64, U8, brief_kernel
from streamer.config.expressions import WILDCARD, Function
from streamer.events.encoding import from_python, value_at
from streamer.events.wire import header
from streamer.features.functions import DERIVED_BYTES, derive
from streamer.features.plan import offsets_table, parse
from streamer.features.rules import Rules
from streamer.features.vectors import dot
from streamer.features.words import character_table


def shown_value(event: object, name: str, rules: Rules) -> Any:
    """A field's value, or what a function makes of it. None if it is missing."""
    literal = value_at(event, name)
    if literal is not None or rules.format == 1:
        return literal
    function, arguments = parse(name, rules)
    if function == Function.DOT:
        product = _dot(*(_packed(value_at(event, argument)) for argument in arguments))
        return None if math.isnan(product) else product
    value = raw_value(event, arguments[0], rules)
    return _applied(function, value, rules) if function else value


def raw_value(event: object, path: str, rules: Rules) -> Any:
    """A path's value. One that leads through a list gives a list, and a wildcard a map by dotted name."""
    if (value := value_at(event, path)) is not None:
        return value
    dropped = tuple(f"{name}." for name in rules.dropped)
    values: dict[str, list[object]] = {}
    for name, each in _descend(event, ""):
        matches = name.startswith(path[:-1]) if path.endswith(WILDCARD) else name == path
        if matches and not f"{name}.".startswith(dropped):
            values.setdefault(name, []).append(each)
    if path.endswith(WILDCARD):
        return {name: found if len(found) > 1 else found[0] for name, found in values.items()} or None
    return values.get(path)


def _descend(value: object, prefix: str) -> Iterator[tuple[str, object]]:
    """Every scalar within a value, with its dotted name."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _descend(item, f"{prefix}{key}.")
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _descend(item, prefix)
    elif value is not None:
        yield prefix[:-1], value


def _applied(function: Function, value: object, rules: Rules) -> Any:
    if isinstance(value, dict):
        return {key: _applied(function, item, rules) for key, item in value.items()}
    if isinstance(value, list):
        return [_applied(function, item, rules) for item in value]
    out = np.empty(DERIVED_BYTES, np.uint8)
    size = _derive(function.value, _packed(value), character_table(), offsets_table(rules), out)
    return out[:size].tobytes().decode(errors="replace") or None


def _packed(value: object) -> U8:
    return np.frombuffer(from_python(value), np.uint8)


@brief_kernel
def _derive(function: int, data: U8, characters: I32, utc_offsets: I64, out: U8) -> int:
    kind, at, size = header(data, 0, len(data))
    return derive(function, data, kind, at, size, characters, utc_offsets, out)


@brief_kernel
def _dot(first: U8, second: U8) -> float:
    return dot(first, 0, second, 0)
