"""The Avito files as a site would log them: a page for each search, and its other files as tables."""

from pathlib import Path
from typing import Any

import duckdb

from streamer_replay.database import literal
from streamer_replay.tables import TableOptions

READING = TableOptions(label="results.IsClick")
SETTINGS: dict[str, Any] = {
    "impressions": {
        "each": "results",
        "id": ["SearchID", "results.Position"],
        "time": "SearchDate",
        "where": {"results.ObjectType": 3},
    },
    "clicks": {"id": ["SearchID", "Position"]},
    "tables": {
        "ad": {"key": "results.AdID"},
        "user": {"key": "UserID"},
        "location": {"key": "LocationID"},
    },
    "history": {"user": "UserID", "item": "results.AdID", "by": ["ad.CategoryID"]},
    "features": {
        "position": "results.Position",
        "categorical": [
            *("results.AdID", "results.Position", "sequence(results.ObjectType)", "ad.CategoryID"),
            *("UserID", "IPID", "IsUserLoggedOn", "user.UserAgentOSID", "user.UserAgentFamilyID"),
            *("user.UserDeviceID", "CategoryID", "location.RegionID", "hour(SearchDate)"),
            *("overlap(CategoryID, ad.CategoryID)", "overlap(SearchQuery, ad.Title)"),
        ],
        "numeric": ["results.HistCTR", "ad.Price"],
        "text": ["SearchQuery"],
        "crosses": [
            ["results.Position", "sequence(results.ObjectType)"],
            ["results.AdID", "UserID"],
            ["results.AdID", "CategoryID"],
            ["results.AdID", "results.Position"],
            ["UserID", "ad.CategoryID"],
        ],
    },
}


def write_pages(folder: Path, scratch: Path) -> tuple[Path, dict[str, Path]]:
    """The log of pages, and the file of each table."""

    def rows(name: str) -> str:
        """Without repeated headers."""
        options = "delim = '\t', quote = '', types = {SearchID: BIGINT}, ignore_errors = true"
        return f"read_csv({literal(str(folder / f'{name}.tsv'))}, {options})"

    pages = scratch / "pages.parquet"
    duckdb.sql(f"""
        COPY (
            FROM {rows("SearchInfo")} JOIN (
                SELECT SearchID,
                    list({{AdID: AdID, Position: Position, ObjectType: ObjectType, HistCTR: HistCTR,
                        IsClick: IsClick}} ORDER BY Position) AS results
                FROM {rows("trainSearchStream")} GROUP BY SearchID
            ) USING (SearchID) ORDER BY SearchDate, SearchID
        ) TO {literal(str(pages))}""")
    names = {"ad": "AdsInfo", "user": "UserInfo", "location": "Location"}
    return pages, {name: folder / f"{file}.tsv" for name, file in names.items()}
