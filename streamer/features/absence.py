"""Counts the events that have no value for a field. Learner and scorer count alike, to be compared."""

import numpy as np

from streamer.compiled.kernels import F64, U64, brief_kernel
from streamer.config import FeatureSpec
from streamer.events.hashing import combine
from streamer.events.values import MISSING
from streamer.features.batch import Features
from streamer.features.plan import group_seed

#: The entries of `AbsenceCounter.counts`: the events that had none of the fields; all events; and from
#: `GROUPS` on, the events that lacked each group. A cross is never absent.
EMPTY_EVENTS, EVENTS, GROUPS = range(3)


class AbsenceCounter:
    """Threads may share it, since kernels count while they hold the GIL."""

    def __init__(self, spec: FeatureSpec) -> None:
        #: The name of each group that is no cross. Those groups come first.
        self.names = [group.name for group in spec.groups if group.kind != "cross"]
        self.missing = missing_hashes(spec)[: len(self.names)]
        self.counts: F64 = np.zeros(GROUPS + len(spec.groups))

    def add(self, features: Features) -> None:
        count_absent(features, self.missing, self.counts)

    def fade(self, kept: float) -> None:
        """Let the events so far count for only this share."""
        self.counts *= kept

    @property
    def shares(self) -> F64:
        """For each group, the share of the events that lacked it."""
        return self.counts[GROUPS:] / max(self.counts.item(EVENTS), 1)

    @property
    def empty_share(self) -> float:
        return self.counts.item(EMPTY_EVENTS) / max(self.counts.item(EVENTS), 1)


def missing_hashes(spec: FeatureSpec) -> U64:
    """For each field, the feature that stands for no value. The entries of crosses match no feature."""
    hashes = np.array([group_seed(group) for group in spec.groups], np.uint64)
    _hash_missing(hashes)
    return hashes


@brief_kernel
def _hash_missing(seeds: U64) -> None:
    for group in range(len(seeds)):
        seeds[group] = combine(seeds[group], MISSING)


@brief_kernel
def count_absent(features: Features, missing: U64, counts: F64) -> bool:
    """`AbsenceCounter.add`, for kernels. Returns whether one of these events had none of the fields."""
    has_empty_event = False
    for i in range(len(features.bounds) - 1):
        absent = 0
        last_group = -1
        for j in range(np.uint64(features.bounds[i]), np.uint64(features.bounds[i + 1])):
            group = features.groups[j]
            if group < len(missing) and features.hashes[j] == missing[group] and group != last_group:
                counts[GROUPS + group] += 1
                absent += 1
            last_group = group
        counts[EVENTS] += 1
        if 0 < absent == len(missing):
            counts[EMPTY_EVENTS] += 1
            has_empty_event = True
    return has_empty_event
