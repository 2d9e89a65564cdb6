"""The loop over the looks that are due. Each passes a watch like the guard's, and is then learned.

Invariant: a look uses only the clicks that had come by its age, and is taken only once that age is reached.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.join.thresholds import CLICK_WEIGHT, EVIDENT, HIGHEST_RATE
from streamer.kernels import inline, kernel
from streamer.learn.guard.reference import evidence_of_silence
from streamer.learn.guard.watch import LEARNED, SUSPECT_CLICK, Watch, watch_example
from streamer.learn.looks.pending import Queue
from streamer.learn.looks.schedule import Looks
from streamer.models.links import sigmoid
from streamer.models.overlay import Overlaid, sum_dense
from streamer.models.provisional import Look, impressions_of_negative, learn_look
from streamer.models.state import BASE

#: More news than the watch has: next to no click has come for so long that the join would hold impressions.
SILENCE = 64

PROGRESS = np.dtype(
    [
        # The length of a layer, and the first one that the final labels have not reached.
        ("layer_ms", "i8"),
        ("first_layer", "i8"),
        # While it is set, looks are watched but not learned.
        ("paused", "?"),
        # The evidence for a shortfall, in expected clicks. The watch sees none until it has warmed up.
        ("overdue", "f8"),
        ("silent", "?"),
        # Of all that was learned: the looks, their clicks, and the time of the newest impression.
        ("looks", "i8"),
        ("clicks", "i8"),
        ("newest_ms", "i8"),
    ]
)


class Looking(NamedTuple):
    overlaid: Overlaid
    watch: Watch
    looks: Looks
    queue: Queue
    #: One record of PROGRESS.
    progress: NDArray[np.void]


@inline
def _note_silence(looking: Looking, clicked: bool, impressions: float) -> int:
    progress = looking.progress[0]
    expected = impressions * min(sigmoid(looking.overlaid.sum.offsets[BASE]), HIGHEST_RATE)
    overdue = progress["overdue"] + (-CLICK_WEIGHT if clicked else evidence_of_silence(expected))
    progress["overdue"] = min(max(overdue, 0.0), 2 * EVIDENT)
    was_silent = progress["silent"]
    progress["silent"] = progress["overdue"] > (0 if was_silent else EVIDENT)
    return SILENCE if progress["silent"] and not was_silent else 0


@inline
def _take_look(looking: Looking, number: int, i: int, now_ms: int) -> int:
    """Look at impression `i`, and return the news."""
    look = looking.looks[number]
    impression = looking.queue.impressions[i]
    progress = looking.progress[0]
    is_first = number == 0
    layer = impression["time_ms"] // progress["layer_ms"]
    is_open = is_first or (impression["held"] > 0 and impression["delay_ms"] > look["after_ms"])
    if not is_open or layer < progress["first_layer"]:
        return 0
    clicked = impression["delay_ms"] <= look["age_ms"]
    # The held impressions are sampled whatever their later clicks, so later looks need no correction.
    negatives = impression["negatives"] if is_first else 1.0
    shares = Look(look["before"], look["by"])
    features = looking.queue.features
    worth = impressions_of_negative(looking.overlaid, shares, negatives)
    holder, news = watch_example(looking.watch, features, i, clicked, now_ms, 1 / worth, is_first)
    if holder == LEARNED:
        news |= _note_silence(looking, clicked, worth)
    if news & SUSPECT_CLICK or holder != LEARNED or progress["paused"] or progress["silent"]:
        return news & ~SUSPECT_CLICK
    learn_look(looking.overlaid, features, i, clicked, shares, negatives, layer)
    weight = (1.0 if clicked else 1 / negatives) if is_first else 1 / impression["held"]
    look["impressions"] += weight
    look["clicks"] += weight * clicked
    progress["looks"] += 1
    progress["clicks"] += clicked
    progress["newest_ms"] = max(progress["newest_ms"], impression["time_ms"])
    return news


@kernel
def look_until(looking: Looking, now_ms: int) -> int:
    """Take the looks that are due by then, in order of time, until one has news. Returns that, or 0."""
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
            return 0
        looks[number]["next"] += 1
        news = _take_look(looking, number, looks[number]["next"] - 1, due_ms)
        if news:
            return news
