"""Checks each text file and copies it to Parquet, so that it is parsed only once."""

import csv
import lzma
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import duckdb

from streamer.errors import StreamerError
from streamer_replay.avito.engine import Engine, exactly
from streamer_replay.avito.files import CONTEXT, TRAIN, Table
from streamer_replay.delimited import DELIMITERS

_ADVICE = "If the file is a download, fetch it again."
_HEAD_LINES = 20
_EXPECTED = {
    "INTEGER": "a whole number below 2^31",
    "UTINYINT": "a small whole number",
    "DOUBLE": "a number like 0.5",
    "TIMESTAMP": "a time like 2015-05-01 18:30:00.0",
}


class _Header(NamedTuple):
    #: In the file's own order, and the contest's spelling.
    columns: list[str]
    delimiter: str
    line: int


def stage(engine: Engine, table: Table, source: Path | None) -> int:
    """Make a view of a table's rows, under the table's name. Returns how many there are."""
    if source is None:
        columns = ", ".join(f"{name} {kind}" for name, kind in table.columns.items())
        engine.sql.execute(f"CREATE TABLE {table.name} ({columns})")
        return 0
    with _unpacked(source, engine.scratch) as text:
        rows = _copy(engine, table, text, source)
    engine.view(table.name, staged_path(engine, table))
    return rows


def staged_path(engine: Engine, table: Table) -> Path:
    return engine.scratch / f"{table.name}.parquet"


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


def _header(table: Table, text: Path, source: Path) -> _Header:
    with text.open(encoding="utf-8-sig", errors="replace") as file:
        lines = [file.readline(1000).rstrip("\n") for _ in range(_HEAD_LINES)]
    names = {name.casefold(): name for name in table.columns}
    for number, line in enumerate(lines, 1):
        for delimiter in DELIMITERS:
            found = [name.strip().casefold() for name in next(csv.reader([line], delimiter=delimiter), [])]
            if all(found.count(name) == 1 for name in names):
                columns = [names.get(name, f"unused{place}") for place, name in enumerate(found)]
                return _Header(columns, delimiter, number)
    raise StreamerError(
        f"{source} must be UTF-8 with a header of {', '.join(table.columns)}, "
        f"but it begins {lines[0][:120]!r}. {_ADVICE}"
    )


def _copy(engine: Engine, table: Table, text: Path, source: Path) -> int:
    header, delimiter, skip = _header(table, text, source)
    typed = [
        f"try_cast({_cell(name, kind, delimiter)} AS {kind}) AS {name}"
        for name, kind in table.columns.items()
    ]
    row = " || ' | ' || ".join(f"coalesce(line.{name}, '')" for name in header)
    checks = [
        f"WHEN {condition} THEN error('in the row \"' || left({row}, 120) || '\", {fault}')"
        for condition, fault in _faults(table).items()
    ]
    key = table.keys.split()[0]
    # The contest's files quote nothing: between tabs, a quotation mark in a title is just a character.
    quote = "" if delimiter == "\t" else '"'
    query = f"""
        SELECT * EXCLUDE line FROM (
            SELECT line, {", ".join(typed)} FROM read_csv(
                $source, columns = {dict.fromkeys(header, "VARCHAR")}, header = false, skip = {skip},
                delim = '{delimiter}', quote = '{quote}', escape = '{quote}',
                auto_detect = false, hive_partitioning = false
            ) AS line
        )
        WHERE CASE
            WHEN {key} IS NULL AND (line.{key} ILIKE '%{key}' OR concat(line.{", line.".join(header)}) = '')
                THEN false -- a repeated header, or an empty row
            {" ".join(checks)}
            ELSE true
        END
    """
    try:
        return engine.write(query, staged_path(engine, table), source=exactly(text))
    except duckdb.InvalidInputException as error:
        raise StreamerError(f"{source}: {_problem(error)} {_ADVICE}") from None


def _cell(name: str, kind: str, delimiter: str) -> str:
    """Spreadsheets that separate with semicolons write a decimal comma."""
    return f"replace(line.{name}, ',', '.')" if (kind, delimiter) == ("DOUBLE", ";") else f"line.{name}"


def _faults(table: Table) -> dict[str, str]:
    """What can be wrong with a row: a condition on its typed columns and its text `line`, and the words."""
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
