"""Finds the values of names that `paths.locate` cannot: wildcards, and paths that lead through a list.

The walk keeps the dotted name of the value that it is at, with a dot after it, and enters only the maps and
lists whose name agrees with the pattern so far. The items of a list all have the list's name.
"""

import numpy as np

from streamer.compiled.intrinsics import copy_bytes
from streamer.compiled.kernels import U8, helper, inline
from streamer.events.hashing import hash_bytes
from streamer.events.values import SPELLING_END, spell
from streamer.events.wire import LIST, MAP, TEXT, header, skip
from streamer.features.workspace import Scratch

#: The columns of a match: where its value is, and for a wildcard the hash of its name.
VALUE_AT, NAME_HASH = range(2)
#: Ends each name in the list of dropped fields. UTF-8 never has this byte.
END_OF_NAME = 0xFF
#: The columns of the stack, for each list or map around the present one.
_NAME_SIZE, _ITEMS_LEFT, _IN_MAP = range(3)
_DOT = ord(".")


@inline
def _agrees(name: U8, start: int, stop: int, pattern: U8) -> bool:
    """Whether `name[start:stop]` is what the pattern has there, as far as the pattern goes."""
    stop = min(stop, len(pattern))
    while start < stop and name[start] == pattern[start]:
        start += 1
    return start >= stop


@inline
def _is_dropped(name: U8, size: int, dropped: U8) -> bool:
    """Whether the name starts with one of those in `dropped`, which end in a dot too."""
    same = 0
    for at in range(len(dropped)):
        if dropped[at] == END_OF_NAME:
            if same >= 0:
                return True
            same = 0
        elif 0 <= same < size and name[same] == dropped[at]:
            same += 1
        else:
            same = -1
    return False


@helper
def find_matches(
    data: U8, at: int, name_size: int, pattern: U8, wildcard: bool, dropped: U8, scratch: Scratch, count: int
) -> int:
    """Append the matches within the value at `at`, as many as fit, and return their new count.

    That value's name is `pattern[:name_size]`. With `wildcard`, a match is a scalar whose name starts with
    the pattern. Without, the pattern is a name and a dot, and a match is any value of that name.
    """
    name, stack, matches = scratch.name, scratch.stack, scratch.matches
    copy_bytes(name, 0, pattern, 0, name_size)
    end = len(data)
    # The value is read as the one item of a list.
    items_left = 1
    in_map = False
    depth = 0
    while (items_left or depth) and count < len(matches):
        if not items_left:
            depth -= 1
            name_size = stack[depth, _NAME_SIZE]
            items_left = stack[depth, _ITEMS_LEFT]
            in_map = stack[depth, _IN_MAP] != 0
            continue
        items_left -= 1
        size = name_size
        if in_map:
            kind, content, key_size = header(data, at, end)
            at = content + key_size
            if kind == TEXT:
                copy_bytes(name, size, data, content, key_size)
            else:
                start = spell(data, kind, content, key_size, scratch.spelling)
                key_size = SPELLING_END - start
                copy_bytes(name, size, scratch.spelling, start, key_size)
            size += key_size + 1
            name[size - 1] = _DOT
            if not _agrees(name, name_size, size, pattern) or _is_dropped(name, size, dropped):
                at = skip(data, at, end)
                continue
        kind, content, items = header(data, at, end)
        is_match = (kind < LIST and size > len(pattern)) if wildcard else size == len(pattern)
        if is_match:
            matches[count, VALUE_AT] = at
            matches[count, NAME_HASH] = np.int64(hash_bytes(name, 0, size - 1)) if wildcard else 0
            count += 1
        elif kind >= LIST and (wildcard or size < len(pattern)):
            # The value is a list or map that may hold a match, so the walk enters it.
            stack[depth, _NAME_SIZE] = name_size
            stack[depth, _ITEMS_LEFT] = items_left
            stack[depth, _IN_MAP] = in_map
            depth += 1
            name_size = size
            items_left = items
            in_map = kind == MAP
            at = content
            continue
        at = skip(data, at, end)
    return count
