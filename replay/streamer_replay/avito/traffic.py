"""Synthetic users, their searches, and the chance that they click on each context ad."""

import numpy as np

from streamer.compiled.kernels import F64, I64
from streamer_replay.avito.files import (
    CONTEXT,
    HIGHLIGHTED,
    POSITIONS,
    REGULAR,
    SESSION_GAP_S,
)
from streamer_replay.avito.history import Tally, in_held_out_session, pair
from streamer_replay.avito.market import (
    CATEGORY_COUNT,
    DAY_S,
    DAYS,
    LOCATION_COUNT,
    START_S,
    WORD_COUNT,
    Market,
    long_tail,
)

REAL_CTR = 0.00603
REAL_SEARCHES_PER_USER = 26
#: Relative traffic by hour of the day, lowest at half past three at night.
_HOURLY_TRAFFIC = 1.15 - np.cos((np.arange(24) - 3.5) * np.pi / 12)
#: Indexes into POSITIONS.
_FIRST, _SECOND, _SIXTH, _SEVENTH, _EIGHTH = range(len(POSITIONS))


class Searches:
    """All the searches of some users, ordered by user and time. `user` indexes the `user_*` arrays."""

    def __init__(self, rng: np.random.Generator, market: Market, count: int) -> None:
        # Most users come once or twice, and a few make much of the traffic.
        sessions = np.minimum(1 + rng.lognormal(1.1, 1.55, count // 10 + 1).astype(np.int64), 600)
        session_users = np.repeat(np.arange(len(sessions)), sessions)
        lengths = rng.geometric(0.39, len(session_users))
        lengths[-1] += max(0, count - lengths.sum())
        self.session = np.repeat(np.arange(len(lengths)), lengths)[:count]
        self.user = session_users[self.session]
        self._add_users(rng, int(self.user[-1]) + 1)
        self._add_times(rng)
        self._add_intent(rng, market)
        self._add_pages(rng)

    def _add_users(self, rng: np.random.Generator, users: int) -> None:
        self.user_eagerness = rng.normal(size=users)
        self.user_taste = rng.normal(size=users)
        self.user_logged_on = rng.random(users) < 0.32
        self.user_system = long_tail(rng, 50, users)
        self.user_category = long_tail(rng, CATEGORY_COUNT, users)
        self.user_location = long_tail(rng, LOCATION_COUNT, users)

    def _add_times(self, rng: np.random.Generator) -> None:
        count = len(self.user)
        sessions = int(self.session[-1]) + 1
        hours = rng.choice(24, sessions, p=_HOURLY_TRAFFIC / _HOURLY_TRAFFIC.sum())
        starts_s = rng.integers(0, DAYS, sessions) * DAY_S + hours * 3600 + rng.integers(0, 3600, sessions)
        elapsed_s = np.minimum(rng.lognormal(3.8, 1.2, count), SESSION_GAP_S).astype(np.int64).cumsum()
        elapsed_s -= elapsed_s[np.searchsorted(self.session, self.session)]
        time_s = START_S + (starts_s[self.session] + elapsed_s) % (DAYS * DAY_S)
        order = np.argsort(pair(self.user, time_s), kind="stable")
        self.session = self.session[order]
        self.time_s = time_s[order]
        self.day = (self.time_s - START_S) // DAY_S

        returning = np.diff(self.user, prepend=-1) == 0
        self.pause_s = np.where(returning, np.diff(self.time_s, prepend=0), DAY_S)
        self.is_test = in_held_out_session(self.user, self.time_s)

    def _add_intent(self, rng: np.random.Generator, market: Market) -> None:
        count = len(self.user)
        sessions = int(self.session.max()) + 1
        strays = (rng.random(sessions) < 0.45)[self.session]
        elsewhere = long_tail(rng, CATEGORY_COUNT, sessions)[self.session]
        self.category = np.where(strays, elsewhere, self.user_category[self.user])
        self.away_from_home = (rng.random(sessions) < 0.1)[self.session]
        #: Each search's two words, as indexes into the market's. -1 is no word.
        self.query = np.stack([market.topic_words(rng, self.category), rng.integers(0, WORD_COUNT, count)], 1)
        self.query[rng.random(count) < 0.6, 1] = -1
        self.query[rng.random(count) < 0.865] = -1

    def _add_pages(self, rng: np.random.Generator) -> None:
        count = len(self.user)
        types = np.where(rng.random((count, len(POSITIONS))) < 0.195, HIGHLIGHTED, REGULAR)
        # A search with few results fills only the top of the page, but still gets its context ads.
        results = rng.choice([0, 2, 6, 8], (count, 1), p=[0.28, 0.17, 0.05, 0.5])
        types[np.array(POSITIONS) > results] = 0
        types[rng.random(count) < 0.93, _FIRST] = CONTEXT
        types[rng.random(count) < 0.83, _SEVENTH] = CONTEXT
        types[~types.any(axis=1), _FIRST] = REGULAR
        #: The ObjectType at each logged place, or 0.
        self.types = types


class ShownAds:
    """The context ads on the pages of some searches. `search` indexes the searches' arrays."""

    def __init__(self, rng: np.random.Generator, market: Market, searches: Searches, drift: float) -> None:
        self.search, self.place = np.nonzero(searches.types == CONTEXT)
        count = len(self.search)
        day = searches.day[self.search]
        wanted = searches.category[self.search]
        offered = np.where(rng.random(count) < 0.15, long_tail(rng, CATEGORY_COUNT, count), wanted)
        self.ad = market.pick_ads(rng, day, offered)
        # One page does not show the same ad twice.
        twice = (np.diff(self.search, prepend=-1) == 0) & (np.diff(self.ad, prepend=-1) == 0)
        self.ad[twice] = (self.ad[twice] + 1) % len(market.ad_ids)

        category = market.ad_categories[self.ad]
        query = searches.query[self.search]
        overlaps = (query[:, :1] == market.ad_words[self.ad]).any(axis=1)
        relevance = 0.7 * (category == wanted) + np.where(overlaps, 1.3, 0.3) * (query[:, 0] >= 0)
        change = market.category_drift[day, category] + market.ad_trend[self.ad] * (day / DAYS - 0.5)
        quality = market.ad_effect[self.ad] + relevance
        #: The log-odds of a click, less the intercept that `Calibration` finds.
        self.score: F64 = (
            quality
            + drift * change
            + _page_effect(searches.types[self.search], self.place)
            + self._user_effect(market, searches)
            + self._fatigue(searches)
        )
        #: The marketplace's own score, which becomes HistCTR: a noisy view of the ad, blind to page and user.
        self.guess: F64 = quality + market.ad_misjudgement[self.ad] + rng.normal(0, 0.6, count)

    def _user_effect(self, market: Market, searches: Searches) -> F64:
        own = (
            0.8 * searches.user_eagerness
            - 0.3 * searches.user_logged_on
            + market.system_effect[searches.user_system]
            + market.region_effect[market.location_regions[searches.user_location]]
        )
        user = searches.user[self.search]
        effect: F64 = own[user] + 0.3 * searches.user_taste[user] * market.ad_style[self.ad]
        return effect

    def _fatigue(self, searches: Searches) -> F64:
        user = searches.user[self.search]
        time_s = searches.time_s[self.search]
        seen_any = Tally(user, time_s).before(user, time_s)
        seen_this = Tally(pair(user, self.ad), time_s).before(pair(user, self.ad), time_s)
        hurried = searches.pause_s[self.search] < 30
        effect: F64 = -0.5 * np.log1p(seen_this) - 0.12 * np.log1p(seen_any) - 0.5 * hurried
        return effect


def _page_effect(types: I64, place: I64) -> F64:
    """An ad gains from an empty page and loses to a highlighted neighbour."""
    on_top = place == _FIRST
    highlighted = types == HIGHLIGHTED
    outshone = np.where(on_top, highlighted[:, _SECOND], highlighted[:, _SIXTH] | highlighted[:, _EIGHTH])
    empty = types[:, _SECOND] == 0
    alone = np.where(on_top, types[:, _SEVENTH], types[:, _FIRST]) != CONTEXT
    effect: F64 = 0.6 * on_top + np.where(on_top, 0.7, 1.2) * empty + 0.4 * alone - 0.7 * outshone
    return effect


class Calibration:
    """Fitted on the first users, to give the real set's click rate and spread of HistCTR."""

    def __init__(self, sample: ShownAds) -> None:
        self._guess_median = float(np.median(sample.guess))
        self._guess_spread = float(sample.guess.std()) or 1.0
        self._intercept = -8.0
        # At low rates the mean is nearly proportional to exp(intercept), so a few steps converge.
        for _ in range(8):
            self._intercept += np.log(REAL_CTR / self.probability(sample).mean())

    def probability(self, impressions: ShownAds) -> F64:
        probability: F64 = 1 / (1 + np.exp(-impressions.score - self._intercept))
        return probability

    def hist_ctr(self, impressions: ShownAds) -> F64:
        # Log-normal with median 0.005 and a mean of 1.7 times the click rate.
        standard = (impressions.guess - self._guess_median) / self._guess_spread
        hist_ctr: F64 = np.clip(0.005 * np.exp(1.2 * standard), 1e-5, 0.9)
        return hist_ctr
