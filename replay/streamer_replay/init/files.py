"""A proposal from a table, or from a file of sample events. It is read as replay will read it."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from streamer.config.schema import Join
from streamer.faults.lateness import propose_window
from streamer.ingest.detection import TimeCandidate, choose_time, looks_like_time
from streamer.ingest.layouts import is_named_like_ads
from streamer_replay.database import Database, TemporaryDatabase
from streamer_replay.init.clicks import ProfiledLog, match_logs
from streamer_replay.init.profile import Profile
from streamer_replay.init.proposal import Proposal, is_named_like_label, propose_fields
from streamer_replay.tables.delays import delays_in_sheet
from streamer_replay.tables.fields import Fields
from streamer_replay.tables.files import load
from streamer_replay.tables.options import TableOptions
from streamer_replay.tables.rules import split_pages
from streamer_replay.tables.sheet import Content, Sheet, TableError
from streamer_replay.tables.times import starts_with_time, time_ms_sql
from streamer_replay.tables.values import label_sql, value_sql

#: At a click rate of 1 in 1,000, this many rows still have enough clicks to show a leak.
_SAMPLE_ROWS = 200_000


def propose_from_file(path: Path, options: TableOptions, clicks: Path | None) -> Proposal:
    if clicks and options.label:
        raise TableError("give --label or --clicks, not both: with --clicks, the join decides the labels.")
    with TemporaryDatabase() as database:
        sheet = _load_rows(path, database, "log", options)
        if each := _list_of_ads(sheet):
            sheet = split_pages(sheet, each)
        label_like = _label_columns(sheet)
        guessed_label = None if clicks else next(iter(label_like), None)
        label = sheet.require(options.label, "--label") if options.label else guessed_label
        profiles = _profile_sample(sheet, label, options)
        times = [profile for profile in profiles if _holds_times(sheet, profile, options)]
        given_time = options.time and sheet.require(options.time, "--time")
        time = given_time or _choose_time(sheet, profiles, times, options)
        # Times and numbers that replay would refuse, such as ambiguous ones, are refused now.
        time_ms = time and time_ms_sql(sheet, time, options.time_format)
        id_fields = tuple(sheet.require(name, "--id") for name in options.id)
        click_file = None
        if clicks:
            click_log = _click_log(clicks, database, options)
            click_file = match_logs(ProfiledLog(sheet, profiles, time), click_log, id_fields, options)
            id_fields = click_file.impression_id
        proposal = propose_fields(
            profiles,
            label=label,
            id_fields=id_fields,
            time=time,
            label_like=label_like if sheet.has_header else (),
            time_like={profile.name for profile in times},
            each=each,
        )
        for name, use in proposal.features.items():
            if use == "numeric":
                value_sql(sheet, name, options, numeric=True)
        click_ms = proposal.click_time and _optional_time_sql(sheet, proposal.click_time, options)
        if time_ms and click_ms:
            delays = delays_in_sheet(sheet, f"({click_ms}) - ({time_ms})", Fields(sheet, options))
            proposal.window = propose_window(Join().window, delays)
    if not proposal.features:
        raise TableError(proposal.explain_no_features(str(path)))
    proposal.is_json_events = sheet.is_json and not label
    proposal.click_file = click_file
    proposal.matched = click_file.matched if click_file else 0
    return proposal


def _optional_time_sql(sheet: Sheet, name: str, options: TableOptions) -> str | None:
    """For a column that may have gaps. None if it cannot be read as times."""
    with suppress(TableError):
        return time_ms_sql(sheet, name, options.time_format, required=False)
    return None


def _load_rows(path: Path, database: Database, table: str, options: TableOptions) -> Sheet:
    sheet = load(path, database, table, options)
    if not sheet.count():
        raise TableError(f"{path} has no rows.")
    return sheet


def _list_of_ads(sheet: Sheet) -> str | None:
    for name, column in sheet.columns.items():
        may_be_list = column.content is Content.JSON and is_named_like_ads(name)
        if may_be_list and sheet.first(f"json_type({column.sql}::JSON, '$[0]') = 'OBJECT'") is not None:
            return name
    return None


def _click_log(path: Path, database: Database, options: TableOptions) -> ProfiledLog:
    sheet = _load_rows(path, database, "clicks", TableOptions())
    profiles = _profile_sample(sheet, None, options)
    times = [profile for profile in profiles if _holds_times(sheet, profile, options)]
    return ProfiledLog(sheet, profiles, _choose_time(sheet, profiles, times, options, of_clicks=True))


def _label_columns(sheet: Sheet) -> list[str]:
    """Columns with a label's name and values. A file without a header may have its label first."""
    names = list(sheet.columns)
    found = []
    for name in filter(is_named_like_label, names) if sheet.has_header else names[:1]:
        with suppress(TableError):
            label_sql(sheet, name)
            found.append(name)
    return found


def _profile_sample(sheet: Sheet, label: str | None, options: TableOptions) -> list[Profile]:
    database = sheet.database
    fields = Fields(sheet, options, withheld=[label] if label else [])
    selected = [f"{label_sql(sheet, label) if label else 0} AS label", *fields.selected]
    database.execute(
        f"CREATE OR REPLACE TABLE sample AS SELECT {', '.join(selected)} FROM {sheet.table} "
        f"WHERE hash(rowid) % {max(sheet.count() // _SAMPLE_ROWS, 1)} = 0"
    )
    profiles = []
    for i, name in enumerate(fields.names):
        counted = database.connection.sql(
            f"""SELECT nullif(f{i}::VARCHAR, '') AS text, count(*) AS rows, sum(label)::BIGINT AS clicks
                FROM sample GROUP BY ALL"""
        ).to_arrow_table()
        profiles.append(
            Profile(
                name,
                counted["text"].to_pylist(),
                np.array(counted["rows"]),
                np.array(counted["clicks"]) if label else None,
                is_text=database.type_of(f"f{i}", "sample") == "VARCHAR",
            )
        )
    return profiles


def _holds_times(sheet: Sheet, profile: Profile, options: TableOptions) -> bool:
    looks_right = looks_like_time(profile.name, is_written_as_date=profile.is_written_as_date)
    return profile.is_spelled_as_time or (
        looks_right and starts_with_time(sheet, profile.name, options.time_format)
    )


def _choose_time(
    sheet: Sheet,
    profiles: list[Profile],
    times: list[Profile],
    options: TableOptions,
    *,
    of_clicks: bool = False,
) -> str | None:
    """One of `times`, or else a column with the usual name, so that reading it can say what is wrong."""
    candidates = [
        TimeCandidate(
            profile.counts,
            is_recent=True,
            is_written_as_date=profile.is_written_as_date or profile.is_spelled_as_time,
            median_ms=_median_ms(sheet, profile.name, options) if of_clicks else 0,
        )
        # A time that gives the label away is the click's.
        for profile in times
        if not profile.gives_label_away()
    ]
    named = (profile.name for profile in profiles if profile.is_named_as_the_time and profile not in times)
    return choose_time(candidates, of_clicks=of_clicks) or next(named, None)


def _median_ms(sheet: Sheet, name: str, options: TableOptions) -> float:
    """0 if the column cannot be read."""
    time_ms = _optional_time_sql(sheet, name, options)
    return float(sheet.database.value(f"SELECT median({time_ms}) FROM {sheet.table}") or 0) if time_ms else 0
