"""The contest's nine files: their columns, and where they are in a folder."""

from dataclasses import dataclass
from pathlib import Path

from streamer.errors import StreamerError

#: The places on a page that the streams log.
POSITIONS = (1, 2, 6, 7, 8)
# The values of ObjectType. Only context ads are paid for by the click, and have a label.
REGULAR = 1
HIGHLIGHTED = 2
CONTEXT = 3
#: 12 May 2015. The contest tests on each user's last session, unless it began earlier.
HOLD_OUT_FROM_S = 1_431_388_800
#: A longer pause between two searches starts a new session.
SESSION_GAP_S = 30 * 60

# Only a generated folder has these two: the generator's settings, and each click's probability.
MARKER = "SYNTHETIC.json"
TRUTH = "TrueProbability.parquet"

_TYPES = {
    "Position": "UTINYINT",
    "ObjectType": "UTINYINT",
    "IsClick": "UTINYINT",
    **dict.fromkeys(["HistCTR", "Price"], "DOUBLE"),
    **dict.fromkeys(["SearchDate", "ViewDate", "PhoneRequestDate"], "TIMESTAMP"),
    **dict.fromkeys(["SearchQuery", "SearchParams", "Params", "Title"], "VARCHAR"),
}


@dataclass(frozen=True)
class AvitoTable:
    name: str
    #: The names of all columns, separated by spaces.
    header: str
    #: Likewise, the columns that must not be empty.
    keys: str

    @property
    def columns(self) -> dict[str, str]:
        """Each column's SQL type, in Kaggle's order."""
        return {name: _TYPES.get(name, "INTEGER") for name in self.header.split()}


TRAIN = AvitoTable(
    "trainSearchStream",
    "SearchID AdID Position ObjectType HistCTR IsClick",
    "SearchID AdID Position ObjectType",
)
TEST = AvitoTable(
    "testSearchStream",
    "ID SearchID AdID Position ObjectType HistCTR",
    "ID SearchID AdID Position ObjectType",
)
SEARCHES = AvitoTable(
    "SearchInfo",
    "SearchID SearchDate IPID UserID IsUserLoggedOn SearchQuery LocationID CategoryID SearchParams",
    "SearchID SearchDate UserID",
)
ADS = AvitoTable("AdsInfo", "AdID LocationID CategoryID Params Price Title IsContext", "AdID")
USERS = AvitoTable("UserInfo", "UserID UserAgentID UserAgentOSID UserDeviceID UserAgentFamilyID", "UserID")
CATEGORIES = AvitoTable("Category", "CategoryID Level ParentCategoryID SubcategoryID", "CategoryID")
LOCATIONS = AvitoTable("Location", "LocationID Level RegionID CityID", "LocationID")
VISITS = AvitoTable("VisitsStream", "UserID IPID AdID ViewDate", "UserID ViewDate")
PHONE_REQUESTS = AvitoTable(
    "PhoneRequestsStream", "UserID IPID AdID PhoneRequestDate", "UserID PhoneRequestDate"
)
TABLES = (TRAIN, TEST, SEARCHES, ADS, USERS, CATEGORIES, LOCATIONS, VISITS, PHONE_REQUESTS)


def present_files(folder: Path) -> dict[AvitoTable, Path]:
    """The tables that a folder holds. An unpacked file is preferred to its archive."""
    by_name = {path.name.casefold(): path for path in sorted(folder.iterdir()) if not path.is_dir()}
    return {
        table: path
        for table in TABLES
        for ending in (".tsv.7z", ".csv", ".tsv")
        if (path := by_name.get(table.name.casefold() + ending))
    }


def is_avito_folder(path: Path) -> bool:
    """Any other folder holds the files of one table. A name such as Category.csv proves nothing."""
    return path.is_dir() and bool(present_files(path).keys() - {CATEGORIES, LOCATIONS})


def source_files(folder: Path) -> dict[AvitoTable, Path]:
    """Like `present_files`, but refuses a folder from which nothing can be replayed."""
    if not folder.is_dir():
        raise StreamerError(f"{folder} is not a folder. Name the folder that holds the Avito files.")
    files = present_files(folder)
    for table in (TRAIN, SEARCHES):
        if table not in files:
            raise StreamerError(
                f"{folder} has neither {table.name}.tsv nor {table.name}.tsv.7z. Put the contest's files "
                "there, or make synthetic ones with `streamer generate avito DIR`."
            )
    return files
