"""The generalised second-price auction, with prices for a click.

    score = bid * probability of a click
    price = the next candidate's score / the winner's own probability

Slots go to the highest scores, and that price is the least bid with which a winner would keep its place.

Invariant: a price is at least the winner's reserve, and at most its bid.
"""

import numpy as np

from streamer.compiled.kernels import F64, I64, Array, helper, inline

#: As `Placement` has them, and laid out as `streamer_winner` in streamer.h.
WINNER = np.dtype(
    [
        ("index", np.int64),
        ("probability", np.float64),
        ("price", np.float64),
        ("bid", np.float64),
        ("score", np.float64),
        ("runner_up", np.int64),
        ("runner_up_score", np.float64),
        ("reserve", np.float64),
    ],
    align=True,
)
#: In place of a runner-up: the reserve set the price.
NOBODY = -1
#: The columns of the offers, which have a row for each candidate.
BID, RESERVE, PROBABILITY = range(3)


@inline
def _score(offers: F64, candidate: int) -> float:
    return float(offers[candidate, BID] * offers[candidate, PROBABILITY])


@inline
def _beats(offers: F64, one: int, other: int) -> bool:
    """Of equal scores the earlier wins."""
    lead = _score(offers, one) - _score(offers, other)
    return lead > 0 or (lead == 0 and one < other)


@helper
def _sift_down(offers: F64, heap: I64, at: int) -> None:
    while 2 * at + 1 < len(heap):
        child = 2 * at + 1
        if child + 1 < len(heap) and _beats(offers, heap[child + 1], heap[child]):
            child += 1
        if _beats(offers, heap[at], heap[child]):
            return
        heap[at], heap[child] = heap[child], heap[at]
        at = child


@helper
def settle(offers: F64, entrants: I64, winners: Array) -> None:
    """Fill in the winners, best first, all but their probabilities. It reorders the entrants.

    Those are indexes of candidates, and none may bid below its reserve.
    """
    heap = entrants
    for at in range(len(heap) // 2, -1, -1):
        _sift_down(offers, heap, at)
    for place in range(len(winners)):
        best = heap[0]
        heap[0] = heap[len(heap) - 1]
        heap = heap[: len(heap) - 1]
        _sift_down(offers, heap, 0)
        to_beat = _score(offers, heap[0]) if len(heap) else 0.0
        price = to_beat / offers[best, PROBABILITY] if to_beat else 0.0
        is_contested = price > offers[best, RESERVE]
        winner = winners[place]
        winner["index"] = best
        winner["bid"] = offers[best, BID]
        winner["reserve"] = offers[best, RESERVE]
        winner["score"] = _score(offers, best)
        winner["price"] = min(max(price, offers[best, RESERVE]), offers[best, BID])
        winner["runner_up"] = heap[0] if is_contested else NOBODY
        winner["runner_up_score"] = to_beat if is_contested else 0.0
