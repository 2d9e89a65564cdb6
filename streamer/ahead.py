"""Puts a second core to work on the next batch, while the first is busy with this one."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

_Batch = TypeVar("_Batch")


def one_ahead(batches: Iterator[_Batch]) -> Iterator[_Batch]:
    """The same batches. It pays where making them is mostly work that releases the GIL."""
    make = partial(next, batches, None)
    with ThreadPoolExecutor(1) as thread:
        batch = make()
        while batch is not None:
            coming = thread.submit(make)
            yield batch
            batch = coming.result()
