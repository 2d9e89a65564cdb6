"""The features of found crosses, made from the features of the groups that they cross.

A group's *value* in an event is the sum of its features' hashes, so a list or a text counts as a whole. A
found cross gives each event one feature, whose hash combines its two groups' values. `discovery` chooses
the crosses.

Invariant: a found cross adds exactly one feature to an event, however long the event's lists are.
"""

import numpy as np

from streamer.config.features import FeatureSpec, Group
from streamer.events.hashing import combine
from streamer.features.batch import Features
from streamer.kernels import F32, I64, U16, U64, brief_kernel, inline

#: What `explain` and `inspect` give as the kind of a found cross.
FOUND_KIND = "found cross"
#: The columns of an array of crosses: the two groups that are crossed, and the group that the cross is.
FIRST, SECOND, OWN = range(3)


def found_group(spec: FeatureSpec, first: int, second: int) -> Group:
    """The cross of two configured groups, named by their fields. A field crossed with itself stands twice."""
    groups = spec.groups
    fields = sorted({*groups[first].fields, *groups[second].fields})
    return Group("cross", tuple(fields * 2 if len(fields) == 1 else fields))


def with_crosses(features: Features, crosses: I64, groups: int) -> Features:
    """Each event's features, and then one for each cross. `groups` counts the configured groups."""
    if not len(crosses):
        return features
    bounds = features.bounds
    size = bounds.item(-1) - bounds.item(0) + (len(bounds) - 1) * len(crosses)
    out = Features(
        np.empty(len(bounds), np.int64),
        np.empty(size, np.uint64),
        np.empty(size, np.uint16),
        np.empty(size, np.float32),
    )
    _add_crosses(*features, crosses, np.empty(groups, np.uint64), *out)
    return out


@inline
def group_values(hashes: U64, groups: U16, start: int, stop: int, values: U64) -> None:
    """Write each group's value in the event that has the features `start:stop`."""
    values[:] = 0
    for j in range(np.uint64(start), np.uint64(stop)):
        if groups[j] < len(values):
            values[groups[j]] += hashes[j]


@brief_kernel
def _add_crosses(
    bounds: I64,
    hashes: U64,
    groups: U16,
    magnitudes: F32,
    crosses: I64,
    values: U64,
    out_bounds: I64,
    out_hashes: U64,
    out_groups: U16,
    out_magnitudes: F32,
) -> None:
    one = np.uint64(1)
    at = np.uint64(0)
    out_bounds[0] = 0
    for i in range(len(bounds) - 1):
        for j in range(np.uint64(bounds[i]), np.uint64(bounds[i + 1])):
            out_hashes[at] = hashes[j]
            out_groups[at] = groups[j]
            out_magnitudes[at] = magnitudes[j]
            at += one
        group_values(hashes, groups, bounds[i], bounds[i + 1], values)
        for k in range(len(crosses)):
            out_hashes[at] = combine(values[crosses[k, FIRST]], values[crosses[k, SECOND]])
            out_groups[at] = crosses[k, OWN]
            out_magnitudes[at] = np.nan
            at += one
        out_bounds[i + 1] = at
