"""Joins the nine tables into context impressions in time order.

The rows are dealt into parts three times: by search to rebuild each page, by user to count history,
and by time to sort. A part has a fixed size, so more data means more parts and no more memory.
"""

import math
from collections import Counter
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa

from streamer_replay.avito import files
from streamer_replay.avito.engine import Engine
from streamer_replay.avito.files import CONTEXT, POSITIONS, Table
from streamer_replay.avito.history import Tally, in_held_out_session, pair
from streamer_replay.avito.staging import stage, staged_path
from streamer_replay.progress import steps

SEARCHES_PER_PART = 1_000_000
_OUTPUT = "COMPRESSION zstd, ROW_GROUP_SIZE 65536"

# Params cannot be parsed by its quotes, which do not balance. A key follows the opening brace,
# or the end of a value and a comma.
_MACROS = r"""
    CREATE MACRO param_keys(params) AS
        regexp_extract_all(params, '(?:^[^{]*\{|[''\]}],\pZ*)(\d{1,9}):', 1)::INTEGER[];
    CREATE MACRO words(text) AS regexp_extract_all(lower(text), '[\pL\pN]+');
    CREATE MACRO seconds(date) AS epoch_ms(date) // 1000;
"""

_STREAM = """
    CREATE VIEW stream AS
    SELECT SearchID, AdID, Position, ObjectType, HistCTR, IsClick, NULL::INTEGER AS TestID
    FROM trainSearchStream
    UNION ALL
    SELECT SearchID, AdID, Position, ObjectType, HistCTR, NULL, ID FROM testSearchStream
"""

# A search without context ads keeps one row, for it still counts in its user's history.
_PAGES = f"""
    WITH pages AS (
        SELECT SearchID, bool_or(TestID IS NULL) AS InTraining,
            {
    " + ".join(
        f"max(if(Position = {position}, ObjectType, 0)) * {10**power}"
        for power, position in enumerate(reversed(POSITIONS))
    )
} AS Layout
        FROM some_stream GROUP BY SearchID
    ), shown AS (
        SELECT * EXCLUDE ObjectType FROM some_stream WHERE ObjectType = {CONTEXT}
        QUALIFY row_number() OVER (
            PARTITION BY SearchID, Position, TestID ORDER BY IsClick DESC, AdID, HistCTR
        ) = 1
    )
    SELECT * EXCLUDE (SearchDate, SearchParams, InTraining), seconds(SearchDate) AS time_s,
        param_keys(SearchParams) AS SearchParamKeys, coalesce(InTraining, false) AS InTraining
    FROM some_searches
    LEFT JOIN pages USING (SearchID)
    LEFT JOIN shown USING (SearchID)
    LEFT JOIN some_truth USING (SearchID, Position)
"""

_EVENTS = """
    SELECT time_s, IsClick, TestID, HeldOut, TrueProbability,
        SearchID, AdID, Position, HistCTR,
        Position || ':' || lpad(Layout::VARCHAR, 5, '0') AS PositionFactor,
        (time_s // 3600 % 24)::UTINYINT AS Hour,
        UserID, IPID, IsUserLoggedOn, UserAgentID, UserAgentOSID, UserDeviceID, UserAgentFamilyID,
        SearchQuery, SearchParamKeys,
        timed.CategoryID AS SearchCategoryID, categories.ParentCategoryID AS SearchParentCategoryID,
        categories.Level AS SearchCategoryLevel,
        LocationID, locations.Level AS LocationLevel, RegionID, CityID,
        AdCategoryID, AdParentCategoryID, AdParamKeys, Price, Title,
        (timed.CategoryID = AdCategoryID)::UTINYINT AS CategoryMatch,
        CASE WHEN SearchQuery IS NOT NULL AND Title IS NOT NULL
            THEN len(list_intersect(words(SearchQuery), words(Title)))::INTEGER END AS QueryTitleOverlap,
        UserImpressions, UserAdImpressions, UserVisits, UserPhoneRequests, SecondsSinceLastSearch
    FROM timed
    LEFT JOIN users USING (UserID)
    LEFT JOIN ads USING (AdID)
    LEFT JOIN categories USING (CategoryID)
    LEFT JOIN locations USING (LocationID)
"""


def build(engine: Engine, sources: Mapping[Table, Path], truth: Path | None, target: Path) -> dict[str, int]:
    """Write train-N, test-N and clicks Parquet files into `target`. Returns what became of the rows."""
    counts: Counter[str] = Counter()
    engine.sql.execute(_MACROS)
    with steps("Reading the Avito files", len(files.TABLES)) as step:
        for table in files.TABLES:
            step(table.name)
            counts[table.name] = stage(engine, table, sources.get(table))
    engine.sql.execute(_STREAM)
    if truth:
        engine.view("truth", truth)
    else:
        engine.sql.execute("CREATE TABLE truth (SearchID INTEGER, Position UTINYINT, TrueProbability FLOAT)")

    id_ranges = _plan(engine)
    user_parts = max(1, math.ceil(counts[files.SEARCHES.name] / SEARCHES_PER_PART))
    time_parts = engine.value("SELECT coalesce(max(part), 0) + 1 FROM hours")
    with steps("Joining", 1 + len(id_ranges) + user_parts + time_parts) as step:
        step("ads, users and visits")
        _keep_lookups(engine)
        for name, table in (("visits", files.VISITS), ("phone_requests", files.PHONE_REQUESTS)):
            columns = f"UserID, seconds({table.keys.split()[1]}) AS time_s"
            engine.scatter(name, f"SELECT {columns}, hash(UserID) % {user_parts} AS part FROM {table.name}")
        for id_range in id_ranges:
            step("pages")
            counts.update(_join_pages(engine, id_range, user_parts))
        for table in files.TABLES:
            staged_path(engine, table).unlink(missing_ok=True)
        for part in range(user_parts):
            step("history")
            _add_history(engine, part, sources)
        for part in range(time_parts):
            step("time order")
            counts.update(_sort(engine, part, target))

    counts["parts"] = time_parts
    engine.view("train", *target.glob("train-*.parquet"))
    clicks = "SELECT time_s, SearchID, Position, UserID, AdID, HeldOut FROM train WHERE IsClick = 1"
    counts["clicks"] = engine.write(clicks, target / "clicks.parquet")
    counts["repeated_rows"] = (
        counts["context_rows"] - counts["rows_without_search"] - counts["impressions"] - counts["test_rows"]
    )
    return dict(counts)


def _plan(engine: Engine) -> list[tuple[int, int]]:
    """Cut time and SearchIDs into parts with equally many searches. Returns the ranges of ids."""
    for name, key in (("hours", "seconds(SearchDate) // 3600"), ("blocks", "SearchID >> 8")):
        engine.sql.execute(f"""
            CREATE TABLE {name} AS
            SELECT key, dense_rank() OVER (ORDER BY earlier // {SEARCHES_PER_PART}) - 1 AS part FROM (
                SELECT {key} AS key, sum(count(*)) OVER (ORDER BY {key}) - count(*) AS earlier
                FROM SearchInfo GROUP BY {key}
            )
        """)
    firsts = engine.sql.execute("SELECT min(key) FROM blocks WHERE part > 0 GROUP BY part").fetchall()
    # The outer ranges are open, so that stream rows of unknown searches are counted too.
    edges = [-(2**31), *sorted(block << 8 for (block,) in firsts), 2**31]
    return [(low, high - 1) for low, high in pairwise(edges)]


def _keep_lookups(engine: Engine) -> None:
    """One row for each id, so that a repeated line multiplies no impressions."""
    engine.sql.execute(f"""
        CREATE TABLE categories AS SELECT DISTINCT ON (CategoryID) * FROM Category ORDER BY ALL;
        CREATE TABLE locations AS SELECT DISTINCT ON (LocationID) * FROM Location ORDER BY ALL;
        CREATE TABLE users AS
            FROM UserInfo QUALIFY row_number() OVER (PARTITION BY UserID ORDER BY UserInfo) = 1;
        CREATE TABLE shown_ads AS SELECT DISTINCT AdID FROM stream WHERE ObjectType = {CONTEXT};
        CREATE TABLE ads AS
            SELECT DISTINCT ON (AdID) AdID, CategoryID AS AdCategoryID,
                ParentCategoryID AS AdParentCategoryID, param_keys(Params) AS AdParamKeys, Price, Title
            FROM (FROM AdsInfo SEMI JOIN shown_ads USING (AdID)) LEFT JOIN categories USING (CategoryID)
            ORDER BY ALL;
    """)


def _join_pages(engine: Engine, id_range: tuple[int, int], user_parts: int) -> dict[str, int]:
    in_range = "SearchID BETWEEN {} AND {}".format(*id_range)
    engine.sql.execute(f"""
        CREATE TABLE some_stream AS FROM stream WHERE {in_range};
        CREATE TABLE some_searches AS FROM SearchInfo WHERE {in_range};
        CREATE OR REPLACE VIEW some_truth AS FROM truth WHERE {in_range};
    """)
    repeated_searches = engine.value("""
        DELETE FROM some_searches WHERE rowid IN (
            SELECT rowid FROM some_searches
            WHERE SearchID IN (SELECT SearchID FROM some_searches GROUP BY SearchID HAVING count(*) > 1)
            QUALIFY row_number() OVER (PARTITION BY SearchID ORDER BY SearchDate, some_searches) > 1
        )
    """)
    engine.scatter("paged", f"SELECT *, hash(UserID) % {user_parts} AS part FROM ({_PAGES})")
    context = f"(FROM some_stream WHERE ObjectType = {CONTEXT})"
    counts = {
        "repeated_searches": repeated_searches,
        "context_rows": engine.value(f"SELECT count(*) FROM {context}"),
        "rows_without_search": engine.value(
            f"SELECT count(*) FROM {context} ANTI JOIN some_searches USING (SearchID)"
        ),
    }
    engine.sql.execute("DROP TABLE some_stream; DROP TABLE some_searches")
    return counts


def _add_history(engine: Engine, part: int, sources: Mapping[Table, Path]) -> None:
    """Count what some users did before each of their searches. Clicks wait for their simulated times."""
    with engine.gather("paged", part):
        rows = engine.sql.sql("FROM paged ORDER BY UserID, time_s").to_arrow_table()
    users, time_s = rows["UserID"].to_numpy(), rows["time_s"].to_numpy()
    shown = rows["AdID"].is_valid().to_numpy()
    user_ads = pair(users, rows["AdID"].fill_null(0).to_numpy())
    trained = rows["InTraining"].to_numpy()
    held_out = np.zeros(len(users), np.bool_)
    held_out[trained] = in_held_out_session(users[trained], time_s[trained])
    last_search_s = Tally(users, time_s).latest_before(users, time_s)
    added = {
        "HeldOut": pa.array(held_out),
        "UserImpressions": pa.array(Tally(users[shown], time_s[shown]).before(users, time_s)),
        "UserAdImpressions": pa.array(Tally(user_ads[shown], time_s[shown]).before(user_ads, time_s)),
        "SecondsSinceLastSearch": pa.array(time_s - last_search_s, mask=last_search_s < 0),
    }
    for field, name, table in (
        ("UserVisits", "visits", files.VISITS),
        ("UserPhoneRequests", "phone_requests", files.PHONE_REQUESTS),
    ):
        with engine.gather(name, part):
            acts = engine.sql.sql(f"FROM {name}").fetchnumpy()
        earlier = Tally(np.asarray(acts["UserID"]), np.asarray(acts["time_s"])).before(users, time_s)
        # Without the file the count is unknown, not zero.
        added[field] = pa.array(earlier, mask=np.full(len(users), table not in sources))
    for field, column in added.items():
        rows = rows.append_column(field, column)
    engine.sql.register("counted", rows)
    engine.scatter(
        "timed",
        "SELECT counted.*, part FROM counted JOIN hours ON key = time_s // 3600 WHERE AdID IS NOT NULL",
    )
    engine.sql.unregister("counted")


def _sort(engine: Engine, part: int, target: Path) -> dict[str, int]:
    with engine.gather("timed", part):
        return {
            count: engine.write(
                f"{_EVENTS} WHERE TestID IS {test} ORDER BY time_s, SearchID, Position, TestID",
                target / f"{name}-{part:05}.parquet",
                _OUTPUT,
            )
            for count, name, test in (("impressions", "train", "NULL"), ("test_rows", "test", "NOT NULL"))
        }
