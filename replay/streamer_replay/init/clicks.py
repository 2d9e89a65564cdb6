"""Finds the columns that join two files. `doctor.cohort` does so for topics."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from streamer.config.schema import Join
from streamer.events.labels import LabelWindow, in_window_sql
from streamer.faults.lateness import propose_window
from streamer.ingest.detection import MIN_DISTINCT_ID_SHARE, IdFields, id_candidates, id_pairs
from streamer_replay.init.profile import Profile
from streamer_replay.init.proposal import ClickFile
from streamer_replay.tables.fields import Fields
from streamer_replay.tables.matching import KeyedLog, check_matches, delays_sql, first_delays
from streamer_replay.tables.options import TableOptions
from streamer_replay.tables.sheet import Sheet, TableError

#: Each trial is a join, so a column of clicks is tried as the id only if this share of its values differ.
_MIN_DISTINCT_CLICK_SHARE = 0.2


class ProfiledLog(NamedTuple):
    sheet: Sheet
    profiles: Sequence[Profile]
    time: str | None

    def id_candidates(self) -> list[str]:
        return id_candidates(
            profile.counts for profile in self.profiles if profile.name != self.time and profile.may_be_id
        )


def _is_varied(profile: Profile) -> bool:
    return profile.counts.distinct > _MIN_DISTINCT_CLICK_SHARE * profile.counts.present


def match_logs(
    impressions: ProfiledLog, clicks: ProfiledLog, given_id: IdFields, options: TableOptions
) -> ClickFile:
    """`given_id` is the user's --id. Raises `TableError` if no columns match."""
    if not (impressions.time and clicks.time):
        path = (clicks if impressions.time else impressions).sheet.path
        raise TableError(f"found no time in {path}. Impressions and clicks each need one, to be joined.")
    shown = KeyedLog.of(impressions.sheet, (), impressions.time, options)
    clicked = KeyedLog.of(clicks.sheet, (), clicks.time, options)
    database = impressions.sheet.database
    counts = in_window_sql("delay_ms", LabelWindow.of(Join()))

    @cache
    def is_unique(columns: IdFields) -> bool:
        return shown.by(columns, options).count_ids() > MIN_DISTINCT_ID_SHARE * shown.sheet.count()

    def delays(pair: tuple[IdFields, IdFields]) -> str:
        return delays_sql(shown.by(pair[0], options), clicked.by(pair[1], options))

    def rank(pair: tuple[IdFields, IdFields]) -> tuple[int, bool]:
        """Matches inside the window count twice: two unrelated counters match too, but at random delays."""
        score = f"count(DISTINCT id) + count(DISTINCT id) FILTER ({counts})"
        return database.value(f"SELECT {score} FROM {delays(pair)}"), pair[0] == pair[1]

    pairs = id_pairs(list(given_id) or impressions.id_candidates(), clicks.id_candidates())
    if given_id and all(map(clicks.sheet.find, given_id)):
        pairs.append((given_id, tuple(clicks.sheet.require(name, "--id") for name in given_id)))
    varied = {profile.name for profile in clicks.profiles if _is_varied(profile)}
    pairs = [pair for pair in pairs if len(pair[1]) > 1 or pair[1][0] in varied]
    pairs = [pair for pair in pairs if (pair[0] == given_id if given_id else is_unique(pair[0]))]
    if not pairs:
        raise TableError(
            f"found no id that tells the rows of {shown.sheet.path} apart and that {clicked.sheet.path} "
            "could have too. Name its columns with --id."
        )
    impression_id, click_id = max(pairs, key=rank)
    shown = shown.by(impression_id, options)
    clicked = clicked.by(click_id, options)
    window = propose_window(Join().window, first_delays(shown, clicked, Fields(shown.sheet, options)))
    check_matches(shown, clicked, Join(window=window))
    matched = database.value(f"SELECT count(*) FROM {delays_sql(shown, clicked)}")
    return ClickFile(impression_id, click_id, clicks.time, clicks.sheet.is_json, window, matched)
