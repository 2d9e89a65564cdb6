"""Checks each text file and copies it to Parquet, so that it is parsed only once."""

import lzma
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

from streamer.errors import StreamerError
from streamer_replay.avito.files import CONTEXT, TRAIN, AvitoTable
from streamer_replay.database import Database
from streamer_replay.delimited import Layout, read_head, scan_sql

_ADVICE = "If the file is a download, fetch it again."
_EXPECTED = {
    "INTEGER": "a whole number below 2^31",
    "UTINYINT": "a small whole number",
    "DOUBLE": "a number like 0.5",
    "TIMESTAMP": "a time like 2015-05-01 18:30:00.0",
}


def stage(database: Database, table: AvitoTable, source: Path | None) -> int:
    """Make a view of a table's rows, under the table's name. Returns how many there are."""
    if source is None:
        columns = ", ".join(f"{name} {kind}" for name, kind in table.columns.items())
        database.execute(f"CREATE TABLE {table.name} ({columns})")
        return 0
    with _unpacked(source, database.folder) as text:
        rows = _copy(database, table, text, source)
    database.view_parquet(table.name, staged_path(database, table))
    return rows


def staged_path(database: Database, table: AvitoTable) -> Path:
    return database.folder / f"{table.name}.parquet"


@contextmanager
def _unpacked(source: Path, scratch: Path) -> Iterator[Path]:
    if source.suffix.casefold() != ".7z":
        yield source
        return
    import py7zr

    with TemporaryDirectory(dir=scratch) as folder:
        try:
            with py7zr.SevenZipFile(source) as archive:
                names = [n for n in archive.getnames() if Path(n).name.casefold() == source.stem.casefold()]
                if len(names) != 1:
                    raise StreamerError(f"{source} does not hold one file named {source.stem}. {_ADVICE}")
                archive.extract(folder, names)
        except (StreamerError, OSError):
            raise
        except (py7zr.exceptions.ArchiveError, py7zr.PasswordRequired, lzma.LZMAError, EOFError) as error:
            raise StreamerError(f"{source} is damaged or incomplete ({error!r}). {_ADVICE}") from None
        yield Path(folder, names[0])


def _read_header(table: AvitoTable, text: Path, source: Path) -> tuple[list[str], Layout]:
    """The columns in the file's order and the contest's spelling. Others are named unused0 and so on."""
    head = read_head(text)
    names = {name.casefold(): name for name in table.columns}
    for line_number, row in enumerate(head.rows, 1):
        found = [cell.casefold() for cell in row]
        if all(found.count(name) == 1 for name in names):
            columns = [names.get(name, f"unused{place}") for place, name in enumerate(found)]
            # The contest's files quote nothing: between tabs, a quotation mark is just a character.
            return columns, Layout(head.separator, line_number, is_quoted=head.separator != "\t")
    first_line = head.separator.join(head.rows[0])
    raise StreamerError(
        f"{source} must be UTF-8 with a header of {', '.join(table.columns)}, "
        f"but it begins {first_line[:120]!r}. {_ADVICE}"
    )


def _copy(database: Database, table: AvitoTable, text: Path, source: Path) -> int:
    """Type and check the rows in one pass. `text` is `source`, unpacked. A bad row stops the query."""
    header, layout = _read_header(table, text, source)
    typed = [
        f"try_cast({_cell(name, kind, layout.separator)} AS {kind}) AS {name}"
        for name, kind in table.columns.items()
    ]
    row = " || ' | ' || ".join(f"coalesce(line.{name}, '')" for name in header)
    checks = [
        f"WHEN {condition} THEN error('in the row \"' || left({row}, 120) || '\", {fault}')"
        for condition, fault in _faults(table).items()
    ]
    key = table.keys.split()[0]
    query = f"""
        SELECT * EXCLUDE line FROM (
            SELECT line, {", ".join(typed)} FROM {scan_sql(text, layout, header)} AS line
        )
        WHERE CASE
            WHEN {key} IS NULL AND (line.{key} ILIKE '%{key}' OR concat(line.{", line.".join(header)}) = '')
                THEN false -- a repeated header, or an empty row
            {" ".join(checks)}
            ELSE true
        END
    """
    try:
        return database.write_parquet(query, staged_path(database, table))
    except duckdb.InvalidInputException as error:
        raise StreamerError(f"{source}: {_problem(error)} {_ADVICE}") from None


def _cell(name: str, kind: str, separator: str) -> str:
    """Spreadsheets that separate with semicolons write a decimal comma."""
    return f"replace(line.{name}, ',', '.')" if (kind, separator) == ("DOUBLE", ";") else f"line.{name}"


def _faults(table: AvitoTable) -> dict[str, str]:
    """What can be wrong with a row, by SQL conditions. `AdID` is a typed value and `line.AdID` its text."""
    faults = {}
    for name, kind in table.columns.items():
        if kind != "VARCHAR":
            faults[f"{name} IS NULL AND line.{name} IS NOT NULL"] = f"{name} is not {_EXPECTED[kind]}"
        if kind == "TIMESTAMP":
            faults[f"{name} NOT BETWEEN '2000-01-01' AND '2100-01-01'"] = f"{name} is not in this century"
    faults |= {f"{key} IS NULL": f"{key} is empty" for key in table.keys.split()}
    if "HistCTR" in table.columns:
        faults["ObjectType NOT IN (1, 2, 3)"] = "ObjectType is not 1, 2 or 3"
        faults["HistCTR NOT BETWEEN 0 AND 1"] = "HistCTR is not between 0 and 1"
    if table == TRAIN:
        faults[f"ObjectType = {CONTEXT} AND coalesce(IsClick, 2) > 1"] = "IsClick is neither 0 nor 1"
    return faults


def _problem(error: duckdb.Error) -> str:
    """DuckDB's account of a bad line, without its advice on options that our users cannot set."""
    if "state machine" in str(error):
        return "it mixes different line endings, or has a stray carriage return."
    account = re.split(r"\n\s*(?:Possible|file =)", str(error))[0]
    account = re.sub(r"^.*?Error: (CSV Error on )?", "", account)
    return "; ".join(line.strip()[:250].rstrip(".") for line in account.splitlines() if line.strip()) + "."
