"""Makes each group's features, by hashing its seed with one word of each of its inputs.

Input `i` has the words `starts[i]:starts[i + 1]`.
"""

import math

import numpy as np

from streamer.compiled.kernels import I64, helper, inline
from streamer.events.hashing import combine
from streamer.events.limits import MAX_FEATURES
from streamer.features.batch import Features
from streamer.features.plan import INPUT_COUNT, INPUTS, SEED
from streamer.features.workspace import Words


@helper
def count_features(recipes: I64, starts: I64) -> int:
    """How many features the event has. Each group's count stops just past the limit, so none overflows."""
    total = 0
    for group in range(len(recipes)):
        product = 1
        for column in range(INPUTS, INPUTS + recipes[group, INPUT_COUNT]):
            input_ = recipes[group, column]
            product = min(product * (starts[input_ + 1] - starts[input_]), MAX_FEATURES + 1)
        total += product
    return total


@helper
def write_products(recipes: I64, starts: I64, words: Words, out: Features, to: int) -> None:
    """Write a feature for every way to pick one word of each of a group's inputs, to `out` from `to` on.

    The ways are numbered. Dividing that number by each input's count of words in turn gives the picks as
    remainders. If a quotient is left over at the end, the number was past the last way.
    """
    for group in range(len(recipes)):
        way = rest = picked = 0
        while not rest:
            feature = np.uint64(recipes[group, SEED])
            rest = way
            for column in range(INPUTS, INPUTS + recipes[group, INPUT_COUNT]):
                input_ = recipes[group, column]
                choices = starts[input_ + 1] - starts[input_]
                picked = starts[input_]
                if choices != 1:  # Most inputs have one word, and division is slow.
                    rest, choice = divmod(rest, choices)
                    picked += choice
                feature = combine(feature, words.values[picked])
            if not rest:
                out.hashes[to] = feature
                out.groups[to] = group
                out.magnitudes[to] = (
                    words.magnitudes[picked] if recipes[group, INPUT_COUNT] == 1 else math.nan
                )
                to += 1
                way += 1


@inline
def write_singles(recipes: I64, words: Words, out: Features, to: int) -> None:
    """A faster `write_products` for the usual event, in which every input has exactly one word."""
    for group in range(len(recipes)):
        recipe = recipes[group]
        at = np.uint64(to + group)
        input_ = np.uint64(recipe[INPUTS])
        feature = combine(np.uint64(recipe[SEED]), words.values[input_])
        magnitude = words.magnitudes[input_]
        column = INPUTS + 1
        while column < INPUTS + recipe[INPUT_COUNT]:
            input_ = np.uint64(recipe[np.uint64(column)])
            feature = combine(feature, words.values[input_])
            magnitude = np.float32(math.nan)
            column += 1
        out.hashes[at] = feature
        out.groups[at] = group
        out.magnitudes[at] = magnitude
