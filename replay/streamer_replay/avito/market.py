"""The synthetic marketplace: its categories, places, words and context ads, and their hidden effects."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamer.compiled.kernels import F64, I64

#: 25 April 2015.
START_S = 1_429_920_000
DAY_S = 86_400
DAYS = 26
# The sizes of the real data, from which a synthetic folder is scaled down.
REAL_SEARCHES = 112_159_462
REAL_CONTEXT_ADS = 28_000
REAL_ADS = 36_893_298
CATEGORY_COUNT = 68
LOCATION_COUNT = 4080
WORDS_PER_CATEGORY = 30
WORD_COUNT = 200_000

_SYLLABLES = [consonant + vowel for consonant in "бвгдзклмнпрстф" for vowel in "аеиоу"]
# Like the real ones, lists lose their opening quotes, and values hold commas and apostrophes.
_PARAMS = (
    "{{{0}:'Столы, стулья'}}",
    "{{{0}:'Новое', {1}:'42'}}",
    "{{{1}:{{to:9000, from:1500}}, {0}:['Седан', Купе', Пикап'], {2}:'L'Etoile'}}",
    "{{{2}:{{from:'-5'}}, {0}:'Модели, 1:43'}}",
)


def long_tail(rng: np.random.Generator, kinds: int, size: int) -> I64:
    """Draw from `kinds` values, the k-th with a chance near 1/k, so that many are seen only once."""
    return (np.power(kinds + 1.0, rng.random(size)) - 1).astype(np.int64)


class Market:
    """Everything that outlives a user. Categories, places and ads are indexes into its arrays."""

    def __init__(self, rng: np.random.Generator, searches: int) -> None:
        self.category_ids = np.append(rng.permutation(CATEGORY_COUNT - 1), 500_001)
        self.category_parents = rng.integers(1, 13, CATEGORY_COUNT)
        self.category_effect = rng.normal(0, 0.5, CATEGORY_COUNT)
        steps = rng.normal(0, 0.12, (DAYS, CATEGORY_COUNT))
        #: By day and category: a random walk.
        self.category_drift = steps.cumsum(axis=0)
        self.location_ids = rng.permutation(LOCATION_COUNT + 600)[:LOCATION_COUNT] + 1
        self.location_regions = rng.integers(1, 86, LOCATION_COUNT)
        self.region_effect = rng.normal(0, 0.15, 86)
        self.system_effect = rng.normal(0, 0.3, 50)
        self.words = _words(rng)
        self._params = pa.array(
            form.format(*(10 * category + np.arange(1, 4)))
            for category in range(CATEGORY_COUNT)
            for form in _PARAMS
        )
        self._add_context_ads(rng, searches)

    def _add_context_ads(self, rng: np.random.Generator, searches: int) -> None:
        # Ads grow with the square root of the searches. In proportion, a small folder would have a handful.
        count = max(2 * CATEGORY_COUNT, round(REAL_CONTEXT_ADS * (searches / REAL_SEARCHES) ** 0.5))
        #: Context ads have the ids that are multiples of this.
        self.ad_stride = max(2, round(searches * REAL_ADS / REAL_SEARCHES / count))
        self.last_ad_id = self.ad_stride * count
        self.ad_ids = (rng.permutation(count) + 1) * self.ad_stride
        drawn = long_tail(rng, CATEGORY_COUNT, count - CATEGORY_COUNT)
        self.ad_categories = np.sort(np.append(np.arange(CATEGORY_COUNT), drawn))
        self._first_ad = np.searchsorted(self.ad_categories, np.arange(CATEGORY_COUNT + 1))
        self.ad_words = np.stack([self.topic_words(rng, self.ad_categories) for _ in range(3)], axis=1)
        price_level = rng.normal(size=count)
        self.ad_prices = np.exp(7.5 + 1.3 * price_level).astype(np.int64) + 1
        self.ad_effect = (
            rng.normal(0, 0.6, count) - 0.3 * price_level + self.category_effect[self.ad_categories]
        )
        self.ad_style = rng.normal(size=count)
        #: How far the marketplace's own estimate, HistCTR, is off for each ad.
        self.ad_misjudgement = rng.normal(0, 0.7, count)
        #: The change of an ad's effect over all the days.
        self.ad_trend = rng.normal(0, 0.5, count)

        # Campaigns start and end. Outside its campaign an ad is still shown now and then.
        age_days = np.arange(DAYS)[:, None] - rng.integers(-DAYS, DAYS, count)
        running = (age_days >= 0) & (age_days < rng.integers(7, 3 * DAYS, count))
        weights = rng.lognormal(0, 1.6, count) * np.where(running, 1, 1e-3)
        self._cumulative_weight: F64 = np.append(0, weights.cumsum())

    def pick_ads(self, rng: np.random.Generator, days: I64, categories: I64) -> I64:
        """A context ad of each category, by its popularity on that day."""
        count = len(self.ad_ids)
        low = self._cumulative_weight[days * count + self._first_ad[categories]]
        high = self._cumulative_weight[days * count + self._first_ad[categories + 1]]
        points = low + rng.random(len(days)) * (high - low)
        ads: I64 = (np.searchsorted(self._cumulative_weight, points, side="right") - 1) % count
        return ads

    def pick_ordinary_ad_ids(self, rng: np.random.Generator, size: int) -> I64:
        ids = rng.integers(1, self.last_ad_id + 1, size)
        ordinary: I64 = ids - (ids % self.ad_stride == 0)
        return ordinary

    def topic_words(self, rng: np.random.Generator, categories: I64) -> I64:
        return categories * WORDS_PER_CATEGORY + long_tail(rng, WORDS_PER_CATEGORY, len(categories))

    def params(self, rng: np.random.Generator, categories: I64, share: float) -> pa.Array:
        """Params text for `share` of the rows."""
        forms = categories * len(_PARAMS) + long_tail(rng, len(_PARAMS), len(categories))
        return self._params.take(pa.array(forms, mask=rng.random(len(forms)) >= share))


def _words(rng: np.random.Generator) -> pa.Array:
    base = len(_SYLLABLES)
    numbers = rng.permutation(base**3)[:WORD_COUNT]
    syllables = pa.array(_SYLLABLES)
    return pc.binary_join_element_wise(*(syllables.take(numbers // base**i % base) for i in range(3)), "")
