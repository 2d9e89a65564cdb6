"""The loop over the looks that are due.

Invariant: a look uses only the clicks that had come by its age, and is taken only once that age is reached.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.compiled.kernels import inline, kernel
from streamer.models.layers import keep_only
from streamer.models.overlay import Overlaid, sum_dense
from streamer.models.provisional import Look, learn_look
from streamer.training.looks.pending import Queue
from streamer.training.looks.schedule import Schedule

PROGRESS = np.dtype(
    [
        # The length of a layer, and the first one that the final labels have not reached.
        ("layer_ms", "i8"),
        ("first_layer", "i8"),
        # How often the overlay has changed.
        ("changes", "i8"),
        # Of all that was learned: the clicks, and the time of the newest impression.
        ("clicks", "i8"),
        ("newest_ms", "i8"),
    ]
)


class Looking(NamedTuple):
    overlaid: Overlaid
    looks: Schedule
    queue: Queue
    #: One record of PROGRESS.
    progress: NDArray[np.void]


@inline
def _take_all_out(looking: Looking, i: int) -> None:
    """The later looks at impressions before `i` would miss the same clicks, and are given up too."""
    looking.progress[0]["changes"] += keep_only(looking.overlaid.layers, 0, 0, 0)
    sum_dense(looking.overlaid)
    for number in range(1, len(looking.looks)):
        looking.looks[number]["next"] = i


@inline
def _take_look(looking: Looking, number: int, i: int) -> None:
    look = looking.looks[number]
    impression = looking.queue.impressions[i]
    progress = looking.progress[0]
    is_first = number == 0
    if is_first and impression["takes_all_out"]:
        _take_all_out(looking, i)
    layer = impression["time_ms"] // progress["layer_ms"]
    is_open = is_first or (impression["held"] > 0 and impression["delay_ms"] > look["after_ms"])
    if not is_open or impression["is_left_out"] or layer < progress["first_layer"]:
        return
    clicked = impression["delay_ms"] <= look["age_ms"]
    # The held impressions are sampled whatever their later clicks, so later looks need no correction.
    negatives = impression["negatives"] if is_first else 1.0
    shares = Look(look["before"], look["by"])
    learn_look(looking.overlaid, looking.queue.features, i, clicked, shares, negatives, layer)
    weight = (1.0 if clicked else 1 / negatives) if is_first else 1 / impression["held"]
    look["impressions"] += weight
    look["clicks"] += weight * clicked
    progress["changes"] += 1
    progress["clicks"] += clicked
    progress["newest_ms"] = max(progress["newest_ms"], impression["time_ms"])


@kernel
def look_until(looking: Looking, now_ms: int) -> None:
    """Take the looks that are due by then, in order of time."""
    impressions = looking.queue.impressions
    looks = looking.looks
    sum_dense(looking.overlaid)
    while True:
        number = -1
        due_ms = now_ms + 1
        for k in range(len(looks)):
            i = looks[k]["next"]
            if i < len(impressions) and impressions[i]["time_ms"] + looks[k]["age_ms"] < due_ms:
                number = k
                due_ms = impressions[i]["time_ms"] + looks[k]["age_ms"]
        if number < 0:
            return
        looks[number]["next"] += 1
        _take_look(looking, number, looks[number]["next"] - 1)
