"""Counts the events that have no value for a field. Learner and scorer count alike, to be compared."""

import numpy as np

from streamer.compiled.kernels import I64, U64, brief_kernel, inline
from streamer.config import FeatureSpec
from streamer.events.hashing import combine
from streamer.features.batch import Features
from streamer.features.plan import group_seed


def missing_hashes(spec: FeatureSpec) -> U64:
    """For each field, the feature that stands for no value. The entries of crosses match no feature."""
    hashes = np.array([group_seed(group) for group in spec.groups], np.uint64)
    _hash_missing(hashes)
    return hashes


def count_absent(features: Features, missing: U64) -> tuple[int, I64]:
    """How many events have features, and how many of them lack each group."""
    counts = np.zeros(len(missing), np.int64)
    return _count(features, missing, counts), counts


@inline
def add_absent(features: Features, i: int, missing: U64, counts: I64) -> int:
    """Count the groups that event `i` lacks, and return how many they are."""
    absent = 0
    last_group = -1
    for j in range(np.uint64(features.bounds[i]), np.uint64(features.bounds[i + 1])):
        group = features.groups[j]
        if features.hashes[j] == missing[group] and group != last_group:
            counts[group] += 1
            absent += 1
        last_group = group
    return absent


@brief_kernel
def _hash_missing(seeds: U64) -> None:
    for group in range(len(seeds)):
        seeds[group] = combine(seeds[group], np.uint64(0))


@brief_kernel
def _count(features: Features, missing: U64, counts: I64) -> int:
    events = 0
    for i in range(len(features.bounds) - 1):
        add_absent(features, i, missing, counts)
        events += features.bounds[i] < features.bounds[i + 1]
    return events
