"""The small arrays of a state in format 1, brought into today's layout. Its rows need no change.

Format 1 had no found crosses, no network and no stale predictions. They start as in a new model, where they
have no say, so the model predicts exactly as it did until it learns on.
"""

from collections.abc import Mapping

import numpy as np

from streamer.compiled.kernels import Array
from streamer.models.blend import INPUTS, NETWORK_INPUT
from streamer.models.model import Model


def upgraded(stored: Mapping[str, bytes], new: Model) -> dict[str, bytes]:
    """The bytes of every array of `Model.dense`. `new` is an untrained model of the same configuration."""
    arrays = {name: array.copy() for name, array in new.dense.items()}
    for name, index in format_1_parts(new).items():
        shape = arrays[name][index].shape
        arrays[name][index] = np.frombuffer(stored[name], arrays[name].dtype).reshape(shape)
    return {name: array.tobytes() for name, array in arrays.items()}


def format_1_parts(model: Model) -> dict[str, tuple[Array | slice, ...]]:
    """For each array that format 1 had, the index of its numbers in today's array."""
    whole = ("rows", "numbers", "offsets", "totals", "clock_times_ms", "clock_counts")
    terms = np.arange(model.setup.first_place)
    inputs = np.delete(np.arange(INPUTS), NETWORK_INPUT)
    return {
        **dict.fromkeys(whole, (slice(None),)),
        "priors": (terms,),
        # The last row is shared by all terms.
        "tuning": (np.append(terms, -1),),
        # The coefficients, and then a row of their covariance for each input.
        "blend": np.ix_(np.append(0, 1 + inputs), inputs),
    }
