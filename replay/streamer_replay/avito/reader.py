"""Reads a cache as a labelled log, and adds what depends on the simulated click times."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streamer.compiled.kernels import F64, I64, Mask
from streamer.config import FeatureSpec
from streamer.errors import StreamerError
from streamer.events.times import to_ms
from streamer_replay.avito.cache import Cache, damaged, open_cache
from streamer_replay.avito.history import Tally, click_delays_ms, pair, uniform
from streamer_replay.log import LogRows

Subset = Literal["all", "training", "held_out", "test"]
_NOT_FIELDS = ["time_s", "IsClick", "TestID", "HeldOut", "TrueProbability"]


@dataclass(frozen=True)
class AvitoRows(LogRows):
    """Rows, with what an evaluation may know of them and a model may not."""

    #: In the contest-style hold-out. This looks ahead, to see which session is a user's last.
    held_out: Mask
    #: The chance with which each click was drawn. Only synthetic data has it.
    true_probability: F64 | None


@dataclass(frozen=True)
class AvitoLog:
    """Context impressions in time order. It can be iterated any number of times."""

    cache: Cache
    start_ms: int | None
    stop_ms: int | None
    user_share: float
    seed: int
    window_ms: int
    batch_rows: int
    which: Subset = "all"

    @property
    def synthetic(self) -> bool:
        return self.cache.synthetic

    def part(self, which: Subset) -> "AvitoLog":
        """The rows for one step of the contest's protocol.

        "training" and "held_out" divide "all". As in the contest's test set, the history of a
        held-out row has none of its session's clicks. "test" is testSearchStream: its ids are
        the IDs of a submission, and its labels are unknown and given as 0.
        """
        return replace(self, which=which)

    def check(self, features: FeatureSpec) -> None:
        """Refuse a selection of no rows, and features that name a field which the rows lack."""
        first = next(iter(self), None)
        if first is None:
            raise StreamerError(
                f"none of the {self.cache.counts['impressions']:,} impressions is in the chosen times and "
                "share of users. The contest's data runs from 2015-04-25 to 2015-05-20."
            )
        if absent := [name for name in features.fields if name not in first.fields.schema.names]:
            raise StreamerError(
                f"[features] lists {', '.join(absent)}, but Avito's events have "
                f"{', '.join(first.fields.schema.names)}. To get a ready configuration, give -c a new file."
            )

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[AvitoRows]:
        by_user, by_user_and_ad = self._known_clicks()
        for batch in self._batches(None):
            time_s = _numbers(batch, "time_s")
            users = _numbers(batch, "UserID")
            ids = _impression_ids(batch)
            labels = batch["IsClick"].fill_null(0).to_numpy().astype(np.uint8)
            clicked = np.flatnonzero(labels)
            click_time_ms = time_s * 1000
            click_time_ms[clicked] += click_delays_ms(ids[clicked], self.seed, self.window_ms)
            fields = batch.drop_columns(_NOT_FIELDS)
            fields = fields.append_column("UserClicks", pa.array(by_user.before(users, time_s)))
            ad_clicks = by_user_and_ad.before(pair(users, _numbers(batch, "AdID")), time_s)
            truth = batch["TrueProbability"]
            yield AvitoRows(
                fields=fields.append_column("UserAdClicks", pa.array(ad_clicks)),
                ids=pa.array(_numbers(batch, "TestID") if self.which == "test" else ids),
                time_ms=time_s * 1000,
                labels=labels,
                click_time_ms=click_time_ms,
                held_out=batch["HeldOut"].to_numpy(zero_copy_only=False),
                true_probability=None if truth.null_count else truth.to_numpy().astype(np.float64),
            )

    @cached_property
    def _length(self) -> int:
        return sum(batch.num_rows for batch in self._batches(["time_s", "UserID", "HeldOut"]))

    def _known_clicks(self) -> tuple[Tally, Tally]:
        """All clicks at their simulated times, by user and by user and ad."""
        path = self.cache.path / "clicks.parquet"
        try:
            clicks = pq.ParquetFile(path).read()
        except (pa.ArrowInvalid, OSError) as error:
            raise damaged(self.cache.path, error) from None
        if self.which == "held_out":
            clicks = clicks.filter(~clicks["HeldOut"].to_numpy())
        delays_ms = click_delays_ms(_impression_ids(clicks), self.seed, self.window_ms)
        time_s = _numbers(clicks, "time_s") + delays_ms // 1000
        users = _numbers(clicks, "UserID")
        return Tally(users, time_s), Tally(pair(users, _numbers(clicks, "AdID")), time_s)

    def _batches(self, columns: list[str] | None) -> Iterator[pa.RecordBatch]:
        name = "test" if self.which == "test" else "train"
        try:
            for number in range(self.cache.counts["parts"]):
                with pq.ParquetFile(self.cache.path / f"{name}-{number:05}.parquet") as file:
                    groups = [n for n in range(file.num_row_groups) if self._overlaps(file, n)]
                    for batch in file.iter_batches(self.batch_rows, groups, columns, use_threads=False):
                        if (wanted := self._wanted(batch)).any():
                            yield batch if wanted.all() else batch.filter(wanted)
        except (pa.ArrowInvalid, OSError) as error:
            raise damaged(self.cache.path, error) from None

    def _overlaps(self, file: pq.ParquetFile, group: int) -> bool:
        """Whether a row group has any of the chosen times, by the statistics of its first column."""
        time_s = file.metadata.row_group(group).column(0).statistics
        too_early = self.start_ms is not None and time_s.max * 1000 < self.start_ms
        too_late = self.stop_ms is not None and time_s.min * 1000 >= self.stop_ms
        return not (too_early or too_late)

    def _wanted(self, batch: pa.RecordBatch) -> Mask:
        wanted = np.ones(batch.num_rows, np.bool_)
        if self.start_ms is not None:
            wanted &= _numbers(batch, "time_s") * 1000 >= self.start_ms
        if self.stop_ms is not None:
            wanted &= _numbers(batch, "time_s") * 1000 < self.stop_ms
        if self.user_share < 1:
            # The seed is inverted so that this draw is unrelated to that of the click delays.
            wanted &= uniform(_numbers(batch, "UserID"), ~self.seed) < self.user_share
        if self.which in ("training", "held_out"):
            wanted &= batch["HeldOut"].to_numpy(zero_copy_only=False) == (self.which == "held_out")
        return wanted


def open_avito(
    folder: str | Path,
    cache: str | Path | None = None,
    *,
    start: datetime | str | None = None,
    stop: datetime | str | None = None,
    user_share: float = 1.0,
    seed: int = 0,
    window_ms: int = 15 * 60_000,
    batch_rows: int = 32_768,
) -> AvitoLog:
    """Open a folder of Avito files. The first call joins them, which takes a while.

    The log has the impressions from `start` up to but not including `stop`, of `user_share` of
    the users. Their history is the same whatever is selected. `seed` picks the users and the
    simulated click delays, which are at most `window_ms`.
    """
    start_ms = _moment_ms(start)
    stop_ms = _moment_ms(stop)
    if start_ms is not None and stop_ms is not None and start_ms >= stop_ms:
        raise StreamerError(f"the start, {start}, must be before the end, {stop}.")
    if not 0 < user_share <= 1:
        raise StreamerError(f"the share of users must be above 0 and at most 1, not {user_share}.")
    if window_ms <= 0:
        raise StreamerError("the window must be longer than zero.")
    opened = open_cache(Path(folder), None if cache is None else Path(cache))
    return AvitoLog(opened, start_ms, stop_ms, user_share, seed, int(window_ms), batch_rows)


def _moment_ms(moment: datetime | str | None) -> int | None:
    if moment is None:
        return None
    try:
        parsed = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
    except ValueError:
        raise StreamerError(f"{moment!r} is not a time like 2015-05-12 or 2015-05-12T18:30.") from None
    return to_ms(parsed)


def _numbers(rows: pa.RecordBatch | pa.Table, name: str) -> I64:
    return np.asarray(rows[name].to_numpy(), np.int64)


def _impression_ids(rows: pa.RecordBatch | pa.Table) -> I64:
    return _numbers(rows, "SearchID") * 1000 + _numbers(rows, "Position")
