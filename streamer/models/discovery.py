"""Finding the crosses that pay, while the model learns.

Pairs of groups take turns as *candidates*. Each candidate has a small hashed table, whose cells sum the
residuals `r = y - p` and the curvatures `h = p (1 - p)` of the blend's stale predictions. A cell's sums
from earlier epochs give a weight, which is tested on each later example:

    w    = Σ r / (ridge + Σ h)
    gain = s Σ r w - s² Σ h w² / 2      the loss that adding `s w` would have saved, at the best `s`

At each *review*, the candidates whose gain is beyond chance take free places in the model, where they are
groups like any other, with priors of their own. Candidates that show nothing make way for the next pairs.
A found cross keeps its place while its weights save loss, unless a candidate promises clearly more, or
the found crosses have outgrown their budget of rows.

A cross starts with no evidence, so one with many rare values pays only if it comes early, before a test
could tell. A *young* search therefore fills its places on any hint, and judges them when it has grown up.

A group may also be crossed with itself. That is a second weight for each value, which knows only recent
examples, and helps where a value's click rate changes fast.

Invariant: reviews fall after fixed counts of examples, and all state is in `CrossSearch.arrays`. So the
crosses depend only on the sequence of examples.
"""

import math
from collections.abc import Iterator

import numpy as np

from streamer.compiled.intrinsics import prefetch
from streamer.compiled.kernels import F32, F64, I64, U8, U64, Array, Mask, kernel
from streamer.config.features import MAX_FOUND
from streamer.features.batch import Features
from streamer.models.admission import sample_weight
from streamer.models.crosses import FIRST, SECOND, group_values
from streamer.models.staleness import FRESH
from streamer.models.state import CHANGED, OWNER, USED_ROWS, WIDTH, Dense

#: A place or a candidate without a pair has this for both its groups.
_NONE = -1
#: The columns of `CrossSearch.places` and `candidates` are FIRST, SECOND, and the reviews since it began.
_AGE = 2
_EMPTY = (_NONE, _NONE, 0)
#: The columns of a cell: its sums from earlier epochs, its sums from the latest one, and which that is.
_RESIDUALS, _CURVATURES, _NEW_RESIDUALS, _NEW_CURVATURES, _EPOCH = range(5)
#: The columns of a candidate's score: Σ r w, and Σ h w².
_AGREEMENT, _SIZE = range(2)
#: The entries of `CrossSearch.counts`: examples so far, that count at the next review, and pairs tried.
_EXAMPLES, _REVIEW_AT, _TURN = range(3)

#: So many pairs are tried at once, each with so many cells. Together they take 2 MB.
_CANDIDATES = 48
_CELLS = 2048
#: The precision of a cell's weight before any example.
_RIDGE = 2.0

#: A *full interval* between reviews has at least this many examples, since a review takes a pass over the
#: cells, and this many clicks to judge by.
_REVIEW_EXAMPLES = 8192
_REVIEW_CLICKS = 256
#: Until it is full, an interval is a sixteenth of the examples so far, but at least this many.
_FIRST_REVIEW_EXAMPLES = 192
_INTERVAL_DIVISOR = 16
#: Cells, gains and savings fade over this many full intervals, and a search is young for this many.
_MEMORY_INTERVALS = 5
_YOUNG_INTERVALS = 4

#: The least gain of a candidate, and the least savings of a cross that stays. Chance gives such a gain to
#: one candidate in 700, since it is three standard deviations.
_WORTH_NATS = 4.5
#: A cross has this many reviews to come to those savings, unless it has cost more than `_HARM_NATS`.
_GRACE_REVIEWS = 6
_HARM_NATS = 6.0
#: Once the search has grown up, the found crosses may hold so many rows for each of the configured groups',
#: which count as at least this many.
_ROWS_BUDGET = 1.0
_LEAST_BUDGET_ROWS = 2048
#: A candidate displaces a cross if its gain is this many times the cross's savings.
_DISPLACING_FACTOR = 1.5
#: The best candidates often say the same thing, so a review admits only a few.
_ADMITTED_AT_ONCE = 6
#: A young search takes hints only from this many clicks on. With fewer, crosses add nothing but noise.
_HINT_CLICKS = 175
#: In a young search, a candidate ranks this much higher for each factor of e in the cells that it uses. A
#: pair with few values can come later and still catch up.
_MANY_VALUES_NATS = 3.0
#: A candidate has this many reviews to show something. It stays on while its gain is above
#: `_PROMISING_NATS`, but not beyond the second count.
_TRIAL_REVIEWS = 4
_LONGEST_TRIAL_REVIEWS = 16
_PROMISING_NATS = 1.0
#: The pairs of this many groups get extra turns. They are 36, so that each is tried every few reviews.
_STRONG_GROUPS = 8
#: A prime above any count of pairs. Stepping by it visits them all, in an order that mixes the groups.
_STRIDE = 1_000_003
#: The table is searched for a dropped cross's rows in stretches of this many slots.
_CLEARED_SLOTS = 1024
#: An odd number with well mixed bits (2⁶⁴ over the golden ratio), for a hash that is one multiplication.
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class CrossSearch:
    """Keeps at most `limit` crosses of the first `groups` groups."""

    def __init__(self, groups: int, limit: int) -> None:
        self._groups = groups
        self._limit = limit
        self._pairs = np.column_stack(np.triu_indices(groups))
        count = min(len(self._pairs), _CANDIDATES)
        self.places: I64 = np.tile(_EMPTY, (MAX_FOUND, 1))
        self._candidates: I64 = np.tile(_EMPTY, (count, 1))
        self._cells: F32 = np.zeros((count, _CELLS, _EPOCH + 1), np.float32)
        self._scores: F64 = np.zeros((count, 2))
        self._counts: I64 = np.zeros(3, np.int64)
        #: All of the state, by the names under which it is stored.
        self.arrays: dict[str, Array] = {
            "places": self.places,
            "candidates": self._candidates,
            "candidate_cells": self._cells,
            "candidate_scores": self._scores,
            "discovery_counts": self._counts,
        }

    @property
    def taken(self) -> I64:
        """The places that hold a cross."""
        return np.flatnonzero(self.places[:, FIRST] != _NONE)

    def examples_until_review(self) -> int | None:
        """None if there is nothing to find or to drop."""
        if not self._limit and not len(self.taken):
            return None
        return int(self._counts[_REVIEW_AT] - self._counts[_EXAMPLES])

    def observe(
        self, features: Features, labels: U8, predictions: F64, negatives: float, epochs: I64
    ) -> None:
        """Test the candidates on examples that were just learned, with what was predicted for them."""
        if self.examples_until_review() is None:
            return
        values = np.empty(self._groups, np.uint64)
        state = (self._candidates, self._cells, self._scores)
        p = predictions[:, -1].copy()
        _try(*state, features, labels, p, float(negatives), epochs, self._counts[_EXAMPLES], values)
        self._counts[_EXAMPLES] += len(labels)

    def review(self, learned: Dense, variances: F64, click_rate: float, has_room: bool) -> list[int]:
        """Drop and admit crosses. Returns the places whose crosses were dropped, for the model to clear.

        `variances` is how much each group's weights vary. Unless the table `has_room`, a cross comes in
        only for another.
        """
        savings = learned.savings
        examples = int(self._counts[_EXAMPLES])
        full_interval = max(_REVIEW_EXAMPLES, math.ceil(_REVIEW_CLICKS / click_rate))
        is_young = examples < _YOUNG_INTERVALS * full_interval
        self.places[self.taken, _AGE] += 1
        self._candidates[:, _AGE] += 1

        weakest_first = sorted(self.taken.tolist(), key=lambda place: savings[place])
        judged = (
            [] if is_young else [each for each in weakest_first if self.places[each, _AGE] >= _GRACE_REVIEWS]
        )
        surplus = len(weakest_first) - self._limit
        dropped = [
            place
            for rank, place in enumerate(weakest_first)
            if rank < surplus or savings[place] < (_WORTH_NATS if place in judged else -_HARM_NATS)
        ]
        if not is_young:
            dropped += _beyond_budget([place for place in weakest_first if place not in dropped], learned)
        self.places[dropped] = _EMPTY
        displaceable = [place for place in judged if place not in dropped]

        gains = self._gains()
        takes_hints = is_young and examples * click_rate >= _HINT_CLICKS
        for candidate in self._best_candidates(gains, takes_hints):
            if len(self.taken) >= self._limit or not has_room:
                if not displaceable or gains[candidate] < _DISPLACING_FACTOR * savings[displaceable[0]]:
                    break
                dropped.append(displaceable.pop(0))
                self.places[dropped[-1]] = _EMPTY
            place = np.flatnonzero(self.places[:, FIRST] == _NONE)[0]
            self.places[place] = (*self._candidates[candidate, :_AGE], 0)
            self._candidates[candidate] = _EMPTY
        self._renew_candidates(gains, variances)

        interval = min(max(examples // _INTERVAL_DIVISOR, _FIRST_REVIEW_EXAMPLES), full_interval)
        self._counts[_REVIEW_AT] = examples + interval
        kept = 1 - interval / (full_interval * _MEMORY_INTERVALS)
        savings *= kept
        self._scores *= kept
        if interval == full_interval:
            for column in (_RESIDUALS, _CURVATURES):
                self._cells[:, :, column] *= kept
        return dropped

    def _best_candidates(self, gains: F64, takes_hints: bool) -> list[int]:
        """Those that deserve a place, the best first."""
        merits = gains
        deserves = gains > _WORTH_NATS
        if takes_hints:
            used_cells = np.count_nonzero(self._cells[:, :, _NEW_CURVATURES], axis=1)
            merits = gains + _MANY_VALUES_NATS * np.log1p(used_cells)
            # A second weight for one group gains nothing by coming early.
            is_pair = self._candidates[:, FIRST] != self._candidates[:, SECOND]
            merits = np.where(is_pair, merits, 0.0)
            deserves = is_pair & (gains > 0)
        best = np.argsort(-merits, kind="stable")[:_ADMITTED_AT_ONCE]
        return list(best[deserves[best]])

    def _gains(self) -> F64:
        """Each candidate's gain in nats, with `s` held between 0 and 1."""
        agreement, size = self._scores.T
        scale = np.clip(agreement / np.maximum(size, 1e-300), 0, 1)
        gains: F64 = scale * agreement - scale**2 * size / 2
        return gains

    def _renew_candidates(self, gains: F64, variances: F64) -> None:
        """Give the next pairs the turns of the candidates that were admitted, or have had their chance."""
        ages = self._candidates[:, _AGE]
        is_free = self._candidates[:, FIRST] == _NONE
        is_spent = ages >= np.where(gains < _PROMISING_NATS, _TRIAL_REVIEWS, _LONGEST_TRIAL_REVIEWS)
        self._scores[is_free] = 0.0
        turns = [*np.flatnonzero(is_free), *np.flatnonzero(is_spent & ~is_free)]
        for candidate, pair in zip(turns, self._waiting_pairs(variances), strict=False):
            self._candidates[candidate] = (*pair, 0)
            self._cells[candidate] = 0.0
            self._scores[candidate] = 0.0

    def _waiting_pairs(self, variances: F64) -> Iterator[tuple[int, ...]]:
        """The pairs that are neither found nor candidates, from where the last review stopped.

        Groups that matter alone are the likeliest to matter together. So if there are more pairs than
        candidates, every other turn goes to one of the pairs whose groups vary most.
        """
        busy = set(map(tuple, np.vstack([self.places, self._candidates])[:, :_AGE].tolist()))
        rounds = [self._pairs]
        if len(self._pairs) > _CANDIDATES and variances.any():
            strongest = np.sort(np.argsort(-variances, kind="stable")[:_STRONG_GROUPS])
            rounds.append(strongest[np.column_stack(np.triu_indices(len(strongest)))])
        for _ in range(len(self._pairs)):
            self._counts[_TURN] += 1
            for pairs in rounds:
                pair = tuple(pairs[self._counts[_TURN] * _STRIDE % len(pairs)].tolist())
                if pair not in busy:
                    busy.add(pair)
                    yield pair


def _beyond_budget(places: list[int], learned: Dense) -> list[int]:
    """The crosses that save the least for each of their rows, and without which the rest fit the budget."""
    rows = learned.found_rows
    left = _ROWS_BUDGET * max(learned.totals[USED_ROWS] - rows.sum(), _LEAST_BUDGET_ROWS)
    beyond = []
    for place in sorted(places, key=lambda place: -learned.savings[place] / rows[place].clip(1)):
        if rows[place] <= left:
            left -= rows[place]
        else:
            beyond.append(place)
    return beyond


def clear_terms(table: F64, changed: U8, is_dropped: Mask) -> int:
    """Free the rows that these terms wrote last. Returns how many they were."""
    return _clear_rows(table, changed, np.append(False, is_dropped), np.empty(_CLEARED_SLOTS, np.int64))


@kernel
def _try(
    candidates: I64,
    cells: F32,
    scores: F64,
    features: Features,
    labels: U8,
    predictions: F64,
    negatives: float,
    epochs: I64,
    examples_before: int,
    values: U64,
) -> None:
    bounds, hashes, groups, _ = features
    mask = np.uint64(cells.shape[1] - 1)
    for i in range(len(labels)):
        # The labels follow the click rate among the examples that sampling kept.
        p = predictions[i] / (predictions[i] + negatives * (1 - predictions[i]))
        importance = sample_weight(examples_before + i, p, labels[i] != 0)
        if importance == 0:
            continue
        residual = importance * (labels[i] - p)
        curvature = importance * p * (1 - p)
        epoch = np.float32(epochs[i])
        group_values(hashes, groups, bounds[i], bounds[i + 1], values)
        for k in range(len(candidates)):
            if candidates[k, FIRST] == _NONE:
                continue
            first = values[np.uint64(candidates[k, FIRST])]
            second = values[np.uint64(candidates[k, SECOND])]
            cell = cells[k, ((first * _MIXER + second) >> np.uint64(32)) & mask]
            # 1 if the cell's latest sums are from an earlier epoch. A branch here could not be predicted.
            is_earlier = np.float32((cell[_EPOCH] != epoch) | (epoch == FRESH))
            cell[_EPOCH] = epoch
            cell[_RESIDUALS] += is_earlier * cell[_NEW_RESIDUALS]
            cell[_CURVATURES] += is_earlier * cell[_NEW_CURVATURES]
            cell[_NEW_RESIDUALS] = (1 - is_earlier) * cell[_NEW_RESIDUALS] + residual
            cell[_NEW_CURVATURES] = (1 - is_earlier) * cell[_NEW_CURVATURES] + curvature
            w = cell[_RESIDUALS] / (_RIDGE + cell[_CURVATURES])
            scores[k, _AGREEMENT] += residual * w
            scores[k, _SIZE] += curvature * w * w


@kernel
def _clear_rows(table: F64, changed: U8, is_dropped_owner: Mask, used: I64) -> int:
    freed = 0
    for start in range(0, len(table), len(used)):
        # The used slots are listed first, so that the processor fetches many of their rows at a time.
        count = 0
        for slot in range(start, min(start + len(used), len(table))):
            used[np.uint64(count)] = slot
            count += changed[np.uint64(slot)] != 0
        for slot in used[:count]:
            prefetch(table, slot * WIDTH + OWNER)
        for slot in used[:count]:
            if is_dropped_owner[np.uint64(table[slot, OWNER])]:
                table[slot] = 0.0
                changed[slot] = CHANGED
                freed += 1
    return freed
