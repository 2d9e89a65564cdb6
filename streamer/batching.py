"""Gathers small things into runs that are worth one call."""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import TypeVar

_Item = TypeVar("_Item")


def in_runs(
    items: Iterable[_Item],
    size: Callable[[_Item], int],
    enough: int,
    kind: Callable[[_Item], object] = lambda item: None,
) -> Iterator[list[_Item]]:
    """A run ends once its sizes add up to `enough`, and before an item of another `kind`."""
    for _, alike in groupby(items, kind):
        run = []
        total = 0
        for item in alike:
            run.append(item)
            total += size(item)
            if total >= enough:
                yield run
                run = []
                total = 0
        if run:
            yield run
