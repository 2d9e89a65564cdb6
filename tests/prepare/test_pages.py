import msgpack
import numpy as np
import pytest

from streamer.events.batch import Batch
from streamer.events.encoding import to_python
from streamer.events.examples import Examples
from streamer.events.limits import Problem
from streamer.prepare.pages import split_pages


def batch(*events):
    return Batch.of([event if isinstance(event, bytes) else msgpack.packb(event) for event in events])


def decoded(events):
    return list(map(to_python, events))


def examples_of(*messages):
    pages = split_pages(batch(*messages), "ads")
    count = len(pages.items)
    return Examples(
        pages.items, np.arange(count), np.zeros(count, np.uint8), 1.0, pages.contexts, pages.message_of
    )


def whole(examples):
    return [examples.to_python(index) for index in range(len(examples))]


@pytest.mark.parametrize(
    ("ads", "items"),
    [
        ([{"id": 1}, {"id": [2, 3]}], [{"id": 1}, {"id": [2, 3]}]),
        ([1, "two", None], [1, "two", None]),
        (list(range(40)), list(range(40))),
        ({"id": 1}, [{"id": 1}]),
        (7, [7]),
        ([], []),
        (None, []),
        ("", []),
    ],
)
@pytest.mark.parametrize("others", [0, 15, 255])
def test_a_page_gives_its_items_and_one_context(ads, items, others):
    context = {f"k{i}": [i] for i in range(others)}
    pages = split_pages(batch({"ads": ads} | context, context | {"ads": ads}, context), "ads")
    assert decoded(pages.items) == [{"ads": item} for item in items] * 2
    assert decoded(pages.contexts) == [context] * 3
    assert pages.message_of.tolist() == [0] * len(items) + [1] * len(items)
    assert pages.places.tolist() == list(range(len(items))) * 2
    assert not pages.problems.any()


def test_a_dotted_name_is_found_nested_or_as_one_key():
    nested = {"a": {"x": 1}, "page": {"url": "u", "ads": [1], "n": 2}, "z": 3}
    pages = split_pages(batch(nested, {"page.ads": [2], "z": 4}), "page.ads")
    assert decoded(pages.items) == [{"page": {"ads": 1}}, {"page": {"ads": 2}}]
    assert decoded(pages.contexts) == [{"a": {"x": 1}, "page": {"url": "u", "n": 2}, "z": 3}, {"z": 4}]


def test_a_bad_message_gives_a_problem_and_no_items():
    good = msgpack.packb({"ads": [1, 2]})
    pages = split_pages(batch(b"x", good[:-1], b"", [1], good).slice(1, 5), "ads")
    assert pages.problems.tolist() == [Problem.MALFORMED, Problem.EMPTY, Problem.NOT_A_MAP, Problem.NONE]
    assert pages.message_of.tolist() == [3, 3]
    assert decoded(pages.contexts) == [{}] * 4


def test_examples_keep_their_contexts():
    paged = examples_of({"u": 1, "ads": [1, 2]}, {"u": 2}, {"u": 3, "ads": [3]}, {"u": 4, "ads": [4, 5]})
    expected = [{"u": user, "ads": ad} for user, ad in [(1, 1), (1, 2), (3, 3), (4, 4), (4, 5)]]
    assert whole(paged) == expected
    assert whole(paged.slice(2, 4)) == expected[2:4]
    assert whole(paged.slice(2, 2)) == []
    taken = paged.take(np.array([4, 0, 3]))
    assert whole(taken) == [expected[4], expected[0], expected[3]]
    assert len(taken.contexts) == 2
    flat = Examples(batch({"u": 9}), np.zeros(1, np.int64), np.zeros(1, np.uint8))
    mixed = Examples.concatenate([paged.slice(3, 5), flat, paged])
    assert whole(mixed) == [*expected[3:], {"u": 9}, *expected]
    assert mixed.context_of.dtype == taken.context_of.dtype == np.int32
