"""Joins the nine tables into context impressions in time order.

The rows are split into parts three times: by search to rebuild each page, by user to count history,
and by time to sort. A part has a fixed size, so more data means more parts and no more memory.
"""

import math
import os
from collections import Counter
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa

from streamer_replay.avito import files
from streamer_replay.avito.files import CONTEXT, POSITIONS, AvitoTable
from streamer_replay.avito.history import Tally, in_held_out_session, pair
from streamer_replay.avito.partitions import gather, scatter
from streamer_replay.avito.staging import stage, staged_path
from streamer_replay.database import Database
from streamer_replay.progress import steps

#: A part of this size is joined and sorted within the memory limit.
SEARCHES_PER_PART = 1_000_000
_MEMORY_LIMIT = "1500MB"
#: Each thread holds buffers of its own, so a large machine would otherwise run into the limit.
_MAX_THREADS = 4
#: Small row groups let a reader skip to --from, and keep its memory low.
_OUTPUT = "COMPRESSION zstd, ROW_GROUP_SIZE 65536"

# A Params cell looks like {12:'a', 7:['b', c']}. Its quotes do not balance, so it cannot be parsed. Its keys
# are found as the numbers that follow the opening brace, or the end of a value and a comma.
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

# A page's layout as a number, with a digit for each logged position: the ObjectType there, or 0.
_LAYOUT = " + ".join(
    f"max(if(Position = {position}, ObjectType, 0)) * {10**power}"
    for power, position in enumerate(reversed(POSITIONS))
)

# A row for each context ad, with its search and its page's layout. Of repeated rows, a clicked one is kept.
# A search without context ads keeps one row, for it still counts in its user's history.
_PAGES = f"""
    WITH pages AS (
        SELECT SearchID, bool_or(TestID IS NULL) AS InTraining,
            {_LAYOUT} AS Layout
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


def open_database(scratch: Path) -> Database:
    database = Database(
        scratch,
        memory_limit=_MEMORY_LIMIT,
        threads=min(_MAX_THREADS, os.cpu_count() or 1),
        # The joins here have their small side on the right. DuckDB's guess from Parquet files is often worse.
        settings={"disabled_optimizers": "join_order,build_side_probe_side"},
    )
    # The full set has 113 parts. With fewer files open, each would be written in thousands of pieces.
    database.execute("SET partitioned_write_max_open_files = 160")
    return database


def build(
    database: Database, sources: Mapping[AvitoTable, Path], truth: Path | None, target: Path
) -> dict[str, int]:
    """Write train-N, test-N and clicks Parquet files into `target`. Returns counts of what was read."""
    counts: Counter[str] = Counter()
    database.execute(_MACROS)
    with steps("Reading the Avito files", len(files.TABLES)) as step:
        for table in files.TABLES:
            step(table.name)
            counts[table.name] = stage(database, table, sources.get(table))
    database.execute(_STREAM)
    if truth:
        database.view_parquet("truth", truth)
    else:
        database.execute("CREATE TABLE truth (SearchID INTEGER, Position UTINYINT, TrueProbability FLOAT)")

    id_ranges = _plan_parts(database)
    user_parts = max(1, math.ceil(counts[files.SEARCHES.name] / SEARCHES_PER_PART))
    time_parts = database.value("SELECT coalesce(max(part), 0) + 1 FROM hours")
    with steps("Joining", 1 + len(id_ranges) + user_parts + time_parts) as step:
        step("ads, users and visits")
        _create_lookups(database)
        for name, table in (("visits", files.VISITS), ("phone_requests", files.PHONE_REQUESTS)):
            columns = f"UserID, seconds({table.keys.split()[1]}) AS time_s"
            scatter(
                database, name, f"SELECT {columns}, hash(UserID) % {user_parts} AS part FROM {table.name}"
            )
        for id_range in id_ranges:
            step("pages")
            counts.update(_join_pages(database, id_range, user_parts))
        for table in files.TABLES:
            staged_path(database, table).unlink(missing_ok=True)
        for part in range(user_parts):
            step("history")
            _add_history(database, part, sources)
        for part in range(time_parts):
            step("time order")
            counts.update(_sort(database, part, target))

    counts["parts"] = time_parts
    database.view_parquet("train", *target.glob("train-*.parquet"))
    clicks = "SELECT time_s, SearchID, Position, UserID, AdID, HeldOut FROM train WHERE IsClick = 1"
    counts["clicks"] = database.write_parquet(clicks, target / "clicks.parquet")
    counts["repeated_rows"] = (
        counts["context_rows"] - counts["rows_without_search"] - counts["impressions"] - counts["test_rows"]
    )
    return dict(counts)


def _plan_parts(database: Database) -> list[tuple[int, int]]:
    """Cut time, and SearchIDs, into parts with about equally many searches. Returns the ranges of ids.

    The table `hours` gives each hour's part, and `blocks` that of each 256 consecutive ids.
    """
    for name, key in (("hours", "seconds(SearchDate) // 3600"), ("blocks", "SearchID >> 8")):
        database.execute(f"""
            CREATE TABLE {name} AS
            SELECT key, dense_rank() OVER (ORDER BY earlier // {SEARCHES_PER_PART}) - 1 AS part FROM (
                SELECT {key} AS key, sum(count(*)) OVER (ORDER BY {key}) - count(*) AS earlier
                FROM SearchInfo GROUP BY {key}
            )
        """)
    firsts = database.rows("SELECT min(key) FROM blocks WHERE part > 0 GROUP BY part")
    # The outer ranges are open, so that stream rows of unknown searches are counted too.
    edges = [-(2**31), *sorted(block << 8 for (block,) in firsts), 2**31]
    return [(low, high - 1) for low, high in pairwise(edges)]


def _create_lookups(database: Database) -> None:
    """Tables with one row for each id, since a repeated line would multiply impressions in a join."""
    database.execute(f"""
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


def _join_pages(database: Database, id_range: tuple[int, int], user_parts: int) -> dict[str, int]:
    in_range = "SearchID BETWEEN {} AND {}".format(*id_range)
    database.execute(f"""
        CREATE TABLE some_stream AS FROM stream WHERE {in_range};
        CREATE TABLE some_searches AS FROM SearchInfo WHERE {in_range};
        CREATE OR REPLACE VIEW some_truth AS FROM truth WHERE {in_range};
    """)
    repeated_searches = database.value("""
        DELETE FROM some_searches WHERE rowid IN (
            SELECT rowid FROM some_searches
            WHERE SearchID IN (SELECT SearchID FROM some_searches GROUP BY SearchID HAVING count(*) > 1)
            QUALIFY row_number() OVER (PARTITION BY SearchID ORDER BY SearchDate, some_searches) > 1
        )
    """)
    scatter(database, "paged", f"SELECT *, hash(UserID) % {user_parts} AS part FROM ({_PAGES})")
    context = f"(FROM some_stream WHERE ObjectType = {CONTEXT})"
    counts = {
        "repeated_searches": repeated_searches,
        "context_rows": database.value(f"SELECT count(*) FROM {context}"),
        "rows_without_search": database.value(
            f"SELECT count(*) FROM {context} ANTI JOIN some_searches USING (SearchID)"
        ),
    }
    database.execute("DROP TABLE some_stream; DROP TABLE some_searches")
    return counts


def _add_history(database: Database, part: int, sources: Mapping[AvitoTable, Path]) -> None:
    """Count what one part's users did before each of their searches.

    Their clicks are counted later, by the reader, since click times depend on its seed and window.
    """
    with gather(database, "paged", part):
        rows = database.connection.sql("FROM paged ORDER BY UserID, time_s").to_arrow_table()
    users = rows["UserID"].to_numpy()
    time_s = rows["time_s"].to_numpy()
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
        with gather(database, name, part):
            actions = database.connection.sql(f"FROM {name}").fetchnumpy()
        earlier = Tally(np.asarray(actions["UserID"]), np.asarray(actions["time_s"])).before(users, time_s)
        # Without the file the count is unknown, not zero.
        added[field] = pa.array(earlier, mask=np.full(len(users), table not in sources))
    for field, column in added.items():
        rows = rows.append_column(field, column)
    database.connection.register("counted", rows)
    scatter(
        database,
        "timed",
        "SELECT counted.*, part FROM counted JOIN hours ON key = time_s // 3600 WHERE AdID IS NOT NULL",
    )
    database.connection.unregister("counted")


def _sort(database: Database, part: int, target: Path) -> dict[str, int]:
    with gather(database, "timed", part):
        return {
            count: database.write_parquet(
                f"{_EVENTS} WHERE TestID IS {test} ORDER BY time_s, SearchID, Position, TestID",
                target / f"{name}-{part:05}.parquet",
                _OUTPUT,
            )
            for count, name, test in (("impressions", "train", "NULL"), ("test_rows", "test", "NOT NULL"))
        }
