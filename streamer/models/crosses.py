"""The features of found crosses, made from the features of the groups that they cross.

A group's *value* in an event is the sum of its features' hashes, so a list or a text counts as a whole. A
found cross gives each event one feature, whose hash combines its two groups' values. `discovery` chooses
the crosses.

Invariant: a found cross adds exactly one feature to an event, however long the event's lists are.
"""

import numpy as np

from streamer.compiled.kernels import I64, U16, U64, inline, kernel
from streamer.config.features import FeatureSpec, Group
from streamer.events.hashing import combine
from streamer.features.batch import Features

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
    out = Features.empty(len(bounds) - 1, size)
    add_crosses(features, crosses, np.empty(groups, np.uint64), out)
    return out


@inline
def group_values(hashes: U64, groups: U16, start: int, stop: int, values: U64) -> None:
    """Write each group's value in the event that has the features `start:stop`."""
    values[:] = 0
    for j in range(np.uint64(start), np.uint64(stop)):
        if groups[j] < len(values):
            values[groups[j]] += hashes[j]


@inline
def copy_with_crosses(
    features: Features, i: int, crosses: I64, values: U64, out: Features, start: int
) -> int:
    """Write event `i`'s features and crosses to `out` from `start` on, and return where they end.

    `values` is scratch space, with an entry for each configured group.
    """
    bounds, hashes, groups, magnitudes = features
    one = np.uint64(1)
    at = np.uint64(start)
    for j in range(np.uint64(bounds[i]), np.uint64(bounds[i + 1])):
        out.hashes[at] = hashes[j]
        out.groups[at] = groups[j]
        out.magnitudes[at] = magnitudes[j]
        at += one
    group_values(hashes, groups, bounds[i], bounds[i + 1], values)
    for k in range(len(crosses)):
        out.hashes[at] = combine(values[np.uint64(crosses[k, FIRST])], values[np.uint64(crosses[k, SECOND])])
        out.groups[at] = crosses[k, OWN]
        out.magnitudes[at] = np.nan
        at += one
    return int(np.int64(at))


@kernel
def add_crosses(features: Features, crosses: I64, values: U64, out: Features) -> None:
    """`copy_with_crosses` of every event."""
    for i in range(len(features.bounds) - 1):
        out.bounds[i + 1] = copy_with_crosses(features, i, crosses, values, out, out.bounds[i])
