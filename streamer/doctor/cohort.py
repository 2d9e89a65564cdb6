"""A cohort: a run of impressions that have had time to be clicked, and the clicks that came after them.

The latest records of both topics would not do: in heavy traffic they cover a second or two, and the clicks
among them belong to earlier impressions. So the impressions are taken from an hour or more back. If too
many clicks have come since, those are sampled, and each has a weight: the number of clicks it stands for.
"""

from dataclasses import dataclass
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from streamer.compiled.kernels import F64, I64, U64
from streamer.config import Config, Source
from streamer.config.sources import TIMESTAMP
from streamer.events.encoding import value_at
from streamer.events.labels import LabelWindow, in_window
from streamer.faults.lateness import Delays
from streamer.ingest.detection import MIN_DISTINCT_ID_SHARE, FieldCounts, IdFields, id_candidates, id_pairs
from streamer.ingest.sampling import Ranges, Sample, Sampler, shares, size
from streamer.ingest.shapes import decoded, fields_of
from streamer.prepare.keys import KeyReader

#: The most that are read. At a click rate of 1 in 1,000, these impressions still have some 60 clicks.
IMPRESSIONS = 60_000
CLICKS = 120_000
_HOUR_MS = 3_600_000
#: The cohort starts at least this many windows back, so that delays well past the window can be seen.
_WINDOWS_BACK = 4
#: A click that is further ahead of the impressions than a time zone explains has a broken clock.
_MAX_CLOCK_LEAD_MS = 12 * _HOUR_MS
#: Sampled clicks come from this many stretches of the topic, after the first, which is read whole.
_STRATA = 8
#: Fields that match fewer of the expected clicks than this do so by chance.
_MIN_MATCHED_SHARE = 0.2
#: Only so many fields of each side are tried as a part of an item's id.
_MAX_ID_PARTS = 10


class Ids(NamedTuple):
    """The ids that a choice of fields gives, and which events of the sample have them."""

    hashes: U64
    indexes: I64

    @property
    def distinct_share(self) -> float:
        return len(np.unique(self.hashes)) / max(len(self.hashes), 1)


class SampledMatches(NamedTuple):
    """The first click of each clicked impression, and how many clicks of the topic it stands for."""

    delay_ms: I64
    weights: F64
    #: The impressions' indexes in the sample.
    impressions: I64


class IdChoice(NamedTuple):
    impression_fields: IdFields
    click_fields: IdFields
    matches: SampledMatches


@dataclass(frozen=True)
class Cohort:
    config: Config
    impressions: Sample
    clicks: Sample
    click_weights: F64
    #: The latest event time in each topic.
    last_impression_ms: int
    last_click_ms: int
    #: Clicks per impression, from the cohort's start to the last click.
    click_rate: float
    #: About how many clicks the cohort's impressions have drawn. It errs low.
    expected_clicks: float

    @property
    def window(self) -> LabelWindow:
        return LabelWindow.of(self.config.join)

    def impression_ids(self, fields: IdFields) -> Ids:
        return _read_ids(self.impressions, self.config.impressions, fields)

    def click_ids(self, fields: IdFields) -> Ids:
        return _read_ids(self.clicks, self.config.clicks, fields)

    def match(self, impression_ids: Ids, click_ids: Ids) -> SampledMatches:
        """Join by id at any delay. Of impressions that share an id, the first gets the clicks."""
        if not len(impression_ids.hashes):
            return SampledMatches(np.empty(0, np.int64), np.empty(0), np.empty(0, np.int64))
        hashes, firsts = np.unique(impression_ids.hashes, return_index=True)
        places = np.searchsorted(hashes, click_ids.hashes).clip(max=len(hashes) - 1)
        is_matched = hashes[places] == click_ids.hashes
        impressions = impression_ids.indexes[firsts[places[is_matched]]]
        clicks = click_ids.indexes[is_matched]
        delay_ms = self.clicks.time_ms[clicks] - self.impressions.time_ms[impressions]
        # Keep each impression's first click, but one that is too early to count only if it has no other.
        order = np.lexsort((delay_ms, delay_ms < self.window.min_delay_ms))
        kept = order[np.unique(impressions[order], return_index=True)[1]]
        return SampledMatches(delay_ms[kept], self.click_weights[clicks[kept]], impressions[kept])

    def delays(self, matches: SampledMatches) -> Delays:
        clicked = self.impressions.events.take(matches.impressions)
        events = [decoded(clicked.event(index)) for index in range(len(clicked))]
        values = {name: [value_at(event, name) for event in events] for name in fields_of(clicked)}
        texts = {
            name: ["" if each is None else str(each) for each in found] for name, found in values.items()
        }
        return Delays(matches.delay_ms, matches.weights, texts)

    def count_in_window(self, matches: SampledMatches) -> int:
        return int(in_window(matches.delay_ms, self.window).sum())

    def best_ids(self) -> IdChoice | None:
        """The fields of impressions and of clicks that tell impressions apart, and match best."""
        impression_names = _id_candidates(self.impressions, self.config.impressions)
        click_names = _id_candidates(self.clicks, self.config.clicks)
        pairs = id_pairs(impression_names, click_names) + self._item_id_pairs(impression_names, click_names)

        impression_ids = {fields: self.impression_ids(fields) for fields in {pair[0] for pair in pairs}}
        click_ids = {fields: self.click_ids(fields) for fields in {pair[1] for pair in pairs}}
        unique = {
            fields for fields, ids in impression_ids.items() if ids.distinct_share > MIN_DISTINCT_ID_SHARE
        }
        choices = [
            IdChoice(of_impression, of_click, self.match(impression_ids[of_impression], click_ids[of_click]))
            for of_impression, of_click in pairs
            if of_impression in unique
        ]

        def rank(choice: IdChoice) -> tuple[int, int, float]:
            """Matches inside the window count first: unrelated counters match too, but at random delays."""
            # If most pages have one ad, the page's id nearly tells ads apart. Doing so fully is better.
            is_paged = self.config.impressions.each is not None
            distinct_share = impression_ids[choice.impression_fields].distinct_share if is_paged else 0
            return self.count_in_window(choice.matches), len(choice.matches.delay_ms), distinct_share

        best = max(choices, key=rank, default=None)
        is_credible = best and best.matches.weights.sum() > _MIN_MATCHED_SHARE * self.expected_clicks
        return best if is_credible else None

    def _item_id_pairs(
        self, impression_names: list[str], click_names: list[str]
    ) -> list[tuple[IdFields, IdFields]]:
        """Ids of a page and an item in it, whatever a click calls the two. The page's is found first."""
        each = self.config.impressions.each
        of_item = [name for name in impression_names if each and f"{name}.".startswith(f"{each}.")]
        of_page = [name for name in impression_names if name not in of_item]
        pages = list(product(of_page[:_MAX_ID_PARTS], click_names[:_MAX_ID_PARTS]))
        if not (of_item and pages):
            return []
        page_ids = {name: self.impression_ids((name,)) for name in of_page[:_MAX_ID_PARTS]}
        click_ids = {name: self.click_ids((name,)) for name in click_names[:_MAX_ID_PARTS]}
        page, clicked_page = max(
            pages, key=lambda pair: self.count_in_window(self.match(page_ids[pair[0]], click_ids[pair[1]]))
        )
        return [
            ((page, item), (clicked_page, clicked_item))
            for item, clicked_item in product(of_item[:_MAX_ID_PARTS], click_names[:_MAX_ID_PARTS])
            if clicked_item != clicked_page
        ]


def draw_cohort(impressions: Sampler, clicks: Sampler) -> Cohort:
    """Both topics must have events with times."""
    join = impressions.config.join
    latest = impressions.decode(impressions.tail)
    last_impression_ms = _last_time_ms(latest)
    click_ms = clicks.decode(clicks.tail).time_ms
    credible_ms = click_ms[click_ms <= last_impression_ms + join.window + _MAX_CLOCK_LEAD_MS]
    last_click_ms = int((credible_ms if len(credible_ms) else click_ms).max())

    count = impressions.affordable(IMPRESSIONS)
    since_start = _cohort_onwards(impressions, clicks, count, min(last_impression_ms, last_click_ms))
    taken = {
        partition: since_start[partition][:share] for partition, share in shares(since_start, count).items()
    }
    sampled = impressions.read(taken)
    # Percentiles, so that a few wrong clocks do not stretch the cohort's times.
    start_ms, end_ms = map(int, np.percentile(sampled.time_ms if len(sampled) else latest.time_ms, [1, 99]))

    # A small click topic is read whole, which also finds clicks whose clock is hours behind.
    is_small = size(clicks.extent) <= clicks.affordable(CLICKS) // 2
    click_ranges = clicks.extent if is_small else clicks.after(start_ms - join.early)
    sampled_clicks, weights = _sample_clicks(clicks, click_ranges)

    to_last_click = impressions.count(since_start) - impressions.count(impressions.after(last_click_ms + 1))
    click_rate = min(clicks.count(clicks.after(start_ms)) / max(to_last_click, 1), 1)
    is_nearby = (sampled_clicks.time_ms >= start_ms) & (sampled_clicks.time_ms <= end_ms + join.window)
    return Cohort(
        config=impressions.config,
        impressions=sampled,
        clicks=sampled_clicks,
        click_weights=weights,
        last_impression_ms=last_impression_ms,
        last_click_ms=last_click_ms,
        click_rate=click_rate,
        expected_clicks=min(click_rate * len(sampled), weights[is_nearby].sum()),
    )


def _last_time_ms(tail: Sample) -> int:
    """The latest event time, passing over each partition's two latest in case their clocks are wrong."""
    by_partition = (np.sort(tail.time_ms[tail.partitions == each]) for each in np.unique(tail.partitions))
    return max(int(time_ms[:-2].max(initial=0)) for time_ms in by_partition) or int(tail.time_ms.max())


def _cohort_onwards(impressions: Sampler, clicks: Sampler, count: int, present_ms: int) -> Ranges:
    """The impressions from the start of a cohort of `count` to the end of the topic."""
    extent = impressions.extent
    if size(extent) <= count:
        return extent
    look_back_ms = max(_HOUR_MS, _WINDOWS_BACK * impressions.config.join.window)
    first_click_offsets = {partition: offsets.start for partition, offsets in clicks.extent.items()}
    first_click_ms = min(clicks.times_at(first_click_offsets), default=0)
    start_ms = max(present_ms - look_back_ms, first_click_ms)
    # In thin traffic, start earlier still: where the last `count` impressions do.
    busiest = max(extent, key=lambda partition: len(extent[partition]))
    thin_start_ms = impressions.times_at({busiest: extent[busiest].stop - shares(extent, count)[busiest]})
    return impressions.after(min([start_ms, *thin_start_ms]))


def _sample_clicks(clicks: Sampler, ranges: Ranges) -> tuple[Sample, F64]:
    """The clicks in `ranges` with their weights: all of them, or a stratified sample if they are too many.

    Most of a cohort's clicks come soon after it, so half the sample is the start of the ranges, read whole.
    The rest is cut into ever longer stretches, and a block is read from the middle of each.
    """
    count = clicks.affordable(CLICKS)
    if size(ranges) <= count:
        sample = clicks.read(ranges)
        return sample, np.ones(len(sample))
    edges = [0.0, *np.geomspace(count / 2 / size(ranges), 1, _STRATA + 1)]
    samples = []
    weights = []
    for stratum, (low, high) in enumerate(pairwise(edges)):
        stretch = {
            partition: offsets[round(low * len(offsets)) : round(high * len(offsets))]
            for partition, offsets in ranges.items()
        }
        wanted = shares(stretch, count // (2 * _STRATA) if stratum else count)
        block = {partition: _middle(offsets, wanted[partition]) for partition, offsets in stretch.items()}
        samples.append(clicks.read(block))
        weights.append(np.full(len(samples[-1]), size(stretch) / max(size(block), 1)))
    return Sample.concatenate(samples), np.concatenate(weights)


def _middle(offsets: range, count: int) -> range:
    start = max(len(offsets) - count, 0) // 2
    return offsets[start : start + count]


def _read_ids(sample: Sample, source: Source, fields: IdFields) -> Ids:
    keys = KeyReader(replace(source, id=fields)).read(sample.events)
    indexes = np.flatnonzero(keys.problems == 0)
    return Ids(keys.ids[indexes], indexes)


def _id_candidates(sample: Sample, source: Source) -> list[str]:
    """The fields whose type could make them an id or a part of one, the likeliest first."""
    return id_candidates(
        FieldCounts(name, len(sample), len(values), len(set(values)))
        for name, values in fields_of(sample.events).items()
        if name not in (source.time, TIMESTAMP, *source.required)
        and all(type(value) in (str, int, bytes) for value in values)
    )
