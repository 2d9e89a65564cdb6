"""How well each method orders the impressions of one page, which is what decides an auction.

Only pages that have both a click and an impression without one can tell. Ties are broken at random, or the
log's own order would do the ranking for a method that cannot.

Invariant: a page is ranked by predictions that know none of its labels. Otherwise a click would raise the
scores of the page's later impressions, through the fields that they share, and so rank itself below them.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from streamer.compiled.kernels import F64, U8, U64
from streamer.config import Config, FeatureSpec
from streamer.events.examples import Examples
from streamer.features.absence import missing_hashes
from streamer.features.extractor import Extractor
from streamer.features.rules import Rules
from streamer.training.slices import whole_values
from streamer_replay.evaluation.plan import EvaluationPlan
from streamer_replay.evaluation.results import PageMeasures, PageRanking

#: The last so many impressions of a batch wait for the next, since their pages may go on there.
_OPEN_IMPRESSIONS = 256
#: Pages are predicted, and then learned, in runs of about so many impressions.
_RUN_IMPRESSIONS = 256
_NO_PAGE = 0


def page_field(config: Config, plan: EvaluationPlan) -> str | None:
    """The first part of a compound id is usually the page's."""
    paths = config.impressions.id_paths
    return plan.page or (paths[0] if plan.curves and len(paths) > 1 else None)


class PageReader:
    def __init__(self, field: str, rules: Rules) -> None:
        self._extractor = Extractor(FeatureSpec(categorical=(field,)), rules)
        self._missing = missing_hashes(self._extractor.spec)[0]

    def read(self, examples: Examples) -> U64:
        """A hash of each example's page."""
        pages = whole_values(self._extractor, examples)[:, 0]
        return np.where(pages == self._missing, np.uint64(_NO_PAGE), pages)


def runs_of_pages(pages: U64) -> list[tuple[int, int]]:
    """Where short runs of examples start and stop. Neighbours of one page are never parted."""
    starts = 1 + np.flatnonzero((pages[1:] != pages[:-1]) | (pages[1:] == _NO_PAGE))
    is_cut = np.diff(starts // _RUN_IMPRESSIONS, prepend=0) > 0
    return list(pairwise([0, *starts[is_cut].tolist(), len(pages)]))


class PageRanks:
    def __init__(self, field: str, names: Sequence[str]) -> None:
        self._field = field
        self._names = names
        self._random = np.random.default_rng(0)
        self._open = np.zeros(0, np.uint64), np.zeros(0, np.uint8), np.zeros((0, len(names)))
        self._pages = 0
        #: For each method, the sums of the three measures over the pages.
        self._sums = np.zeros((len(names), 3))

    def add(self, pages: U64, labels: U8, predictions: F64) -> None:
        open_pages, open_labels, open_predictions = self._open
        pages = np.concatenate([open_pages, pages])
        labels = np.concatenate([open_labels, labels])
        predictions = np.concatenate([open_predictions, predictions])
        has_page = pages != _NO_PAGE
        # A page is not carried on for ever, or a field with few values would keep the whole log.
        is_open = np.isin(pages, pages[-_OPEN_IMPRESSIONS:]) & (np.arange(len(pages)) >= len(open_pages))
        self._open = pages[has_page & is_open], labels[has_page & is_open], predictions[has_page & is_open]
        closed = has_page & ~is_open
        self._rank(pages[closed], labels[closed], predictions[closed])

    def summary(self) -> PageRanking | None:
        """Call it once, after the last examples."""
        self._rank(*self._open)
        if not self._pages:
            return None
        methods = {
            name: PageMeasures(top_clicked=top, reciprocal_rank=reciprocal, auc=auc)
            for name, (top, reciprocal, auc) in zip(
                self._names, (self._sums / self._pages).tolist(), strict=True
            )
        }
        return PageRanking(field=self._field, pages=self._pages, methods=methods)

    def _rank(self, pages: U64, labels: U8, predictions: F64) -> None:
        _, page_of, sizes = np.unique(pages, return_inverse=True, return_counts=True)
        clicks = np.bincount(page_of, labels)
        can_tell = (clicks > 0) & (clicks < sizes)
        rows = self._random.permutation(np.flatnonzero(can_tell[page_of]))
        if not len(rows):
            return
        sizes = sizes[can_tell]
        clicks = clicks[can_tell]
        starts = np.cumsum(sizes) - sizes
        ranks = np.arange(len(rows)) - np.repeat(starts, sizes)
        self._pages += len(sizes)
        predictions = predictions[rows]
        for sums, scores in zip(self._sums, predictions.T, strict=True):
            clicked = labels[rows][np.lexsort((-scores, page_of[rows]))] != 0
            first_click = np.minimum.reduceat(np.where(clicked, ranks, len(rows)), starts)
            # Pairs in which an impression without a click stands above one with a click.
            wrong_pairs = np.add.reduceat(ranks * clicked, starts) - clicks * (clicks - 1) / 2
            aucs = 1 - wrong_pairs / (clicks * (sizes - clicks))
            sums += [np.count_nonzero(first_click == 0), (1 / (first_click + 1)).sum(), aucs.sum()]
