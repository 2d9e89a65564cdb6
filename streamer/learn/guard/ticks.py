"""Teaches the reference the examples of a whole tick.

They are learned with their clicks spread evenly among their negatives. In their own order, a chance run of
clicks near the tick's end would leave the weights of every field too high. Over many fields that adds up, and
the level would wander.
"""

import numpy as np

from streamer.kernels import I32, inline
from streamer.learn.guard.floods import SUSPECT
from streamer.learn.guard.reference import Records, close_values, learn_example

#: An example's slots follow those of the one before. Its appeal is by the weights at the tick's start.
TICK_EXAMPLE = np.dtype(
    [("slots_end", "i4"), ("clicked", "?"), ("impressions", "f4"), ("trust", "f4"), ("appeal", "f4")]
)


@inline
def _span(examples: Records, k: int) -> slice:
    """Where example `k`'s slots are."""
    return slice(examples[k - 1]["slots_end"] if k else 0, examples[k]["slots_end"])


@inline
def _next_with(examples: Records, clicked: bool, k: int) -> int:
    """The first example from `k` on that has this label, or else the number of examples."""
    while k < len(examples) and examples[k]["clicked"] != clicked:
        k += 1
    return k


@inline
def learn_tick(values: Records, examples: Records, slots: I32, level: float, earlier: float) -> None:
    """`level` is the tick's own. For `earlier`, see `learn_example`."""
    most_impressions = 1.0
    for k in range(len(examples)):
        example = examples[k]
        most_impressions = max(most_impressions, example["impressions"])
        expected = level * example["impressions"] * example["appeal"]
        close_values(values, slots[_span(examples, k)], example["clicked"], expected)
    click = _next_with(examples, True, 0)
    negative = _next_with(examples, False, 0)
    # The clicks that are learned so far, less those expected of the examples so far. It ends at 0.
    surplus = 0.0
    for _ in range(len(examples)):
        is_click_due = click < len(examples) and surplus < -examples[click]["trust"] / 2
        if is_click_due or negative == len(examples):
            k = click
            click = _next_with(examples, True, k + 1)
        else:
            k = negative
            negative = _next_with(examples, False, k + 1)
        example = examples[k]
        trust = example["trust"]
        exposures = level * example["impressions"], level * most_impressions
        surplus += trust * (example["clicked"] - exposures[0] * example["appeal"])
        learn_example(
            values, slots[_span(examples, k)], example["clicked"], exposures, trust, earlier, SUSPECT
        )
