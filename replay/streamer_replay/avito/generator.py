"""Writes a synthetic folder in the contest's format, a batch of users at a time."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from streamer.compiled.kernels import F64, I64
from streamer.errors import StreamerError
from streamer_replay.avito import files
from streamer_replay.avito.market import (
    CATEGORY_COUNT,
    DAY_S,
    DAYS,
    LOCATION_COUNT,
    START_S,
    Market,
    long_tail,
)
from streamer_replay.avito.traffic import REAL_SEARCHES_PER_USER, Calibration, Searches, ShownAds
from streamer_replay.progress import steps

#: Increase this whenever a change makes the same arguments give other files.
VERSION = 1
MIN_SEARCHES = 100
#: Keeps all ids within the 32 bits that the reader allows.
MAX_SEARCHES = 500_000_000
#: Searches or ads made at once, which bounds the memory.
_BATCH = 500_000
_TRUTH = pa.schema({"SearchID": pa.int32(), "Position": pa.uint8(), "TrueProbability": pa.float32()})


def generate(folder: str | Path, searches: int = 300_000, seed: int = 0, drift: float = 1.0) -> Path:
    """Write the nine files, the true click probabilities, and a marker that says they are synthetic.

    A search gives about 3.6 stream rows, 1.7 of them context impressions. `drift` scales how much
    the click rates of ads and categories change over time. A folder that these same arguments
    have already filled is left as it is; any other Avito files in it are an error.
    """
    folder = Path(folder)
    if not MIN_SEARCHES <= searches <= MAX_SEARCHES:
        raise StreamerError(f"searches must be from {MIN_SEARCHES} to {MAX_SEARCHES:,}, not {searches:,}.")
    if seed < 0:
        raise StreamerError(f"the seed must not be negative, but is {seed}.")
    settings = {"synthetic": True, "version": VERSION, "searches": searches, "seed": seed, "drift": drift}
    marker = folder / files.MARKER
    marker_text = json.dumps(settings) + "\n"
    folder.mkdir(parents=True, exist_ok=True)
    if present := files.present_files(folder):
        if len(present) == len(files.TABLES) and marker.exists() and marker.read_text("utf-8") == marker_text:
            return folder
        raise StreamerError(f"{folder} already holds other Avito files. Remove them, or name a new folder.")

    with TemporaryDirectory(prefix="unfinished-", dir=folder) as scratch:
        with ExitStack() as stack:
            _FolderWriter(Path(scratch), stack, searches, seed, drift).write()
        # A folder cannot be opened without the training stream, so moving that last means that an
        # interrupted run never leaves a usable folder that is incomplete or not marked as synthetic.
        marker.write_text(marker_text, "utf-8")
        for path in sorted(Path(scratch).iterdir(), key=lambda path: path.stem == files.TRAIN.name):
            path.replace(folder / path.name)
    return folder


class _FolderWriter:
    def __init__(self, folder: Path, stack: ExitStack, searches: int, seed: int, drift: float) -> None:
        self._rng = np.random.default_rng(seed)
        self._market = Market(self._rng, searches)
        self._searches = searches
        self._drift = drift
        self._next_user_id = 1
        self._next_test_id = 1
        self._truth = stack.enter_context(pq.ParquetWriter(folder / files.TRUTH, _TRUTH, compression="zstd"))
        self._files = {t: stack.enter_context((folder / f"{t.name}.tsv").open("wb")) for t in files.TABLES}
        for table in files.TABLES:
            self._header(table)

    def write(self) -> None:
        ad_batches = range(1, self._market.last_ad_id + 1, _BATCH)
        search_batches = range(0, self._searches, _BATCH)
        with steps("Generating synthetic Avito files", len(ad_batches) + len(search_batches)) as step:
            self._places_and_categories()
            for first_id in ad_batches:
                step("ads")
                self._ads(np.arange(first_id, min(first_id + _BATCH, self._market.last_ad_id + 1)))
            calibration = None
            for done in search_batches:
                step("searches")
                searches = Searches(self._rng, self._market, min(_BATCH, self._searches - done))
                impressions = ShownAds(self._rng, self._market, searches, self._drift)
                calibration = calibration or Calibration(impressions)
                # Shuffled, so that a reader cannot rely on ids being in time order.
                search_ids = done + 1 + self._rng.permutation(len(searches.user))
                user_ids, ip_ids = self._users(searches)
                self._search_info(searches, search_ids, user_ids, ip_ids)
                self._streams(searches, search_ids, impressions, calibration)
                self._visits(searches, user_ids, ip_ids)

    def _places_and_categories(self) -> None:
        rng = self._rng
        market = self._market
        levels = rng.choice([1, 2, 3], CATEGORY_COUNT, p=[0.03, 0.17, 0.8])
        columns = [market.category_ids, levels, market.category_parents, rng.permutation(CATEGORY_COUNT)]
        self._rows(files.CATEGORIES, columns, np.argsort(market.category_ids))
        levels = rng.choice([1, 2, 3], LOCATION_COUNT, p=[0.001, 0.02, 0.979])
        regions = pa.array(market.location_regions, mask=levels < 2)
        cities = pa.array(rng.permutation(LOCATION_COUNT) + 1, mask=levels < 3)
        columns = [market.location_ids, levels, regions, cities]
        self._rows(files.LOCATIONS, columns, np.argsort(market.location_ids))

    def _ads(self, ids: I64) -> None:
        rng = self._rng
        market = self._market
        count = len(ids)
        is_context = ids % market.ad_stride == 0
        ad = np.argsort(market.ad_ids)[ids[is_context] // market.ad_stride - 1]
        categories = long_tail(rng, CATEGORY_COUNT, count)
        categories[is_context] = market.ad_categories[ad]
        words = np.stack([market.topic_words(rng, categories) for _ in range(3)], axis=1)
        words[is_context] = market.ad_words[ad]
        prices = rng.lognormal(8, 2, count).astype(np.int64)
        prices[ids % 10_007 == 1] = 999_999_999_999
        prices[is_context] = market.ad_prices[ad]

        titles = pc.utf8_capitalize(_join([market.words.take(column) for column in words.T], " "))
        # Two traps for a CSV reader: an inch mark, which never closes, and a title that starts with a quote.
        titles = pc.if_else(ids % 31 == 0, _join([titles, '15"']), titles)
        titles = pc.if_else(ids % 37 == 0, _join(['"Люкс" ', titles]), titles)
        self._rows(
            files.ADS,
            [
                ids,
                pa.array(market.location_ids[long_tail(rng, LOCATION_COUNT, count)], mask=is_context),
                market.category_ids[categories],
                market.params(rng, categories, share=0.9),
                pa.array(prices, mask=rng.random(count) < 0.02),
                pc.if_else(rng.random(count) < 0.002, "", titles),
                is_context.astype(np.int8),
            ],
        )

    def _users(self, searches: Searches) -> tuple[I64, I64]:
        """Write the users. Returns each search's UserID and IPID."""
        rng = self._rng
        count = len(searches.user_system)
        ids = self._next_user_id + rng.permutation(count)
        self._next_user_id += count
        agents = long_tail(rng, 64_000, count) + 1
        devices = long_tail(rng, 4000, count) + 1
        # A few users are missing from UserInfo, as in the real file.
        listed = np.argsort(ids)[rng.random(count) > 0.003]
        self._rows(files.USERS, [ids, agents, searches.user_system + 1, devices, agents % 88 + 1], listed)
        addresses = max(1000, self._searches // REAL_SEARCHES_PER_USER)
        at_home = rng.integers(1, addresses // 2, count)[searches.user]
        away = rng.integers(1, addresses, searches.session.max() + 1)[searches.session]
        return ids[searches.user], np.where(searches.away_from_home, away, at_home)

    def _search_info(self, searches: Searches, search_ids: I64, user_ids: I64, ip_ids: I64) -> None:
        market = self._market
        words = [market.words.take(pa.array(column, mask=column < 0)) for column in searches.query.T]
        columns = [
            search_ids,
            _dates(searches.time_s),
            ip_ids,
            user_ids,
            searches.user_logged_on[searches.user].astype(np.int8),
            pc.utf8_rtrim_whitespace(_join(words, " ")),
            market.location_ids[searches.user_location[searches.user]],
            market.category_ids[searches.category],
            market.params(self._rng, searches.category, share=0.4),
        ]
        order = np.argsort(search_ids)
        if search_ids[order[0]] == 1:
            # Real downloads have been seen to repeat the header and a search.
            self._rows(files.SEARCHES, columns, order[:10])
            self._header(files.SEARCHES)
            order = order[9:]
        self._rows(files.SEARCHES, columns, order)

    def _streams(
        self, searches: Searches, search_ids: I64, impressions: ShownAds, calibration: Calibration
    ) -> None:
        rng = self._rng
        search, place = np.nonzero(searches.types)
        types = searches.types[search, place]
        positions = np.array(files.POSITIONS)[place]
        context = types == files.CONTEXT
        ad_ids = self._market.pick_ordinary_ad_ids(rng, len(search))
        ad_ids[context] = self._market.ad_ids[impressions.ad]
        probability = np.zeros(len(search))
        hist_ctr = np.zeros(len(search))
        probability[context] = calibration.probability(impressions)
        hist_ctr[context] = calibration.hist_ctr(impressions)
        clicks = pa.array((rng.random(len(search)) < probability).astype(np.int8), mask=~context)

        # The rows of a search are adjacent, but in no order of position.
        order = np.argsort(search_ids[search] + rng.random(len(search)))
        is_test = searches.is_test[search[order]]
        columns = [search_ids[search], ad_ids, positions, types, _six_decimals(hist_ctr)]
        self._rows(files.TRAIN, [*columns, clicks], order[~is_test])
        test_ids = np.zeros(len(search), np.int64)
        test_ids[order[is_test]] = self._next_test_id + np.arange(is_test.sum())
        self._next_test_id += int(is_test.sum())
        self._rows(files.TEST, [test_ids, *columns], order[is_test])
        known = order[context[order]]
        truth = [search_ids[search[known]], positions[known], probability[known].astype(np.float32)]
        self._truth.write_table(pa.table(truth, schema=_TRUTH))

    def _visits(self, searches: Searches, user_ids: I64, ip_ids: I64) -> None:
        """Users who click more also look at more ordinary ads, and ask for more phone numbers."""
        rng = self._rng
        eagerness = searches.user_eagerness[searches.user]
        search = np.repeat(np.arange(len(user_ids)), rng.poisson(2.14 * np.exp(0.6 * eagerness)))
        time_s = searches.time_s[search] + rng.integers(2, 300, len(search))
        time_s = np.minimum(time_s, START_S + DAYS * DAY_S - 1)
        ad_ids = self._market.pick_ordinary_ad_ids(rng, len(search))
        columns = [user_ids[search], ip_ids[search], ad_ids, _dates(time_s)]
        order = np.argsort(time_s, kind="stable")
        self._rows(files.VISITS, columns, order)
        calls = rng.random(len(search)) < 0.0347 * np.exp(0.4 * eagerness[search[order]])
        self._rows(files.PHONE_REQUESTS, columns, order[calls])

    def _header(self, table: files.AvitoTable) -> None:
        self._files[table].write("\t".join(table.columns).encode() + b"\n")

    def _rows(self, table: files.AvitoTable, columns: Sequence[Any], rows: I64 | None = None) -> None:
        # Arrow's own CSV writer refuses a bare quotation mark, which the real files may hold.
        batch = pa.record_batch(list(columns), names=list(table.columns))
        batch = batch if rows is None else batch.take(rows)
        if batch.num_rows:
            lines = _join([column.cast(pa.string()) for column in batch.columns], "\t")
            text = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")
            self._files[table].writelines([text[0].as_buffer(), b"\n"])


def _join(parts: Sequence[Any], separator: str = "") -> pa.Array:
    return pc.binary_join_element_wise(*parts, separator, null_handling="replace")


def _dates(time_s: I64) -> pa.Array:
    return _join([pa.array(time_s, pa.timestamp("s")).cast(pa.string()), ".0"])


def _six_decimals(shares: F64) -> pa.Array:
    """Like 0.004300, and empty for zero."""
    millionths = pa.array(np.rint(shares * 1e6).astype(np.int64), mask=shares == 0)
    return pc.binary_join_element_wise("0.", pc.utf8_lpad(millionths.cast(pa.string()), 6, "0"), "")
