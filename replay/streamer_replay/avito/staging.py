"""Checks each text file and copies it to Parquet, so that it is parsed only once."""

import lzma
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

from streamer.errors import StreamerError
from streamer_replay.avito.engine import Engine, exactly
from streamer_replay.avito.files import CONTEXT, TRAIN, Table

_ADVICE = "The file must be as Kaggle ships it; if it is a download, fetch it again."


def stage(engine: Engine, table: Table, source: Path | None) -> int:
    """Make a view of a table's rows, under the table's name. Returns how many there are."""
    if source is None:
        columns = ", ".join(f"{name} {kind}" for name, kind in table.columns.items())
        engine.sql.execute(f"CREATE TABLE {table.name} ({columns})")
        return 0
    with _unpacked(source, engine.scratch) as text:
        rows = _copy(engine, table, text, source)
    engine.view(table.name, staged_path(engine, table))
    _check(engine, table, source)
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


def _header(table: Table, text: Path, source: Path) -> dict[str, str]:
    """The file's columns as it spells them, each with the contest's name for it."""
    with text.open(encoding="utf-8-sig", errors="replace") as lines:
        line = lines.readline(1000).rstrip("\n")
    names = {name.casefold(): name for name in table.columns}
    found = line.split("\t")
    if sorted(name.strip().casefold() for name in found) != sorted(names):
        raise StreamerError(
            f"{source}: line 1 must be the header, in UTF-8 with tabs between {', '.join(table.columns)}, "
            f"but it is {line[:120]!r}. {_ADVICE}"
        )
    return {name: names[name.strip().casefold()] for name in found}


def _copy(engine: Engine, table: Table, text: Path, source: Path) -> int:
    header = _header(table, text, source)
    kinds = {name: table.columns[name] for name in header.values()}
    texts = [name for name, kind in kinds.items() if kind == "VARCHAR"]
    # Outside text columns a column's name reads as null, which makes a repeated header an empty row.
    query = f"""
        SELECT {", ".join(f"nullif({name}, '') AS {name}" if name in texts else name for name in kinds)}
        FROM read_csv(
            $source, columns = {kinds}, nullstr = $nulls, {f"force_not_null = {texts}," if texts else ""}
            header = true, delim = '\t', quote = '', escape = '',
            auto_detect = false, hive_partitioning = false
        )
        WHERE {" OR ".join(f"{name} IS NOT NULL" for name in kinds if name not in texts)}
    """
    try:
        return engine.write(query, staged_path(engine, table), source=exactly(text), nulls=["", *header])
    except (duckdb.InvalidInputException, duckdb.ConversionException) as error:
        raise StreamerError(f"{source}: {_problem(error)} {_ADVICE}") from None


def _problem(error: duckdb.Error) -> str:
    """DuckDB's account of a bad line, without its advice on options that our users cannot set."""
    account = re.split(r"\n\s*(?:Possible|Column \w+ is being|file =)", str(error))[0]
    account = re.sub(r"^.*?Error: (CSV Error on )?", "", account)
    return "; ".join(line.strip()[:200].rstrip(".") for line in account.splitlines() if line.strip()) + "."


def _check(engine: Engine, table: Table, source: Path) -> None:
    faults = {f"{key} IS NULL": f"has no {key}" for key in table.keys.split()}
    for name, kind in table.columns.items():
        if kind == "TIMESTAMP":
            faults[f"{name} NOT BETWEEN '2000-01-01' AND '2100-01-01'"] = f"has an impossible {name}"
    if "HistCTR" in table.columns:
        faults["ObjectType NOT IN (1, 2, 3)"] = "has an ObjectType other than 1, 2 or 3"
        faults["HistCTR NOT BETWEEN 0 AND 1"] = "has a HistCTR that is not between 0 and 1"
    if table == TRAIN:
        unlabelled = f"ObjectType = {CONTEXT} AND coalesce(IsClick, 2) > 1"
        faults[unlabelled] = "is a context ad whose IsClick is neither 0 nor 1"
    cases = " ".join(f"WHEN {condition} THEN {number}" for number, condition in enumerate(faults))
    query = f"SELECT CASE {cases} END AS fault, * FROM {table.name} WHERE fault IS NOT NULL LIMIT 1"
    for number, *values in engine.sql.execute(query).fetchall():
        row = "\t".join("" if value is None else str(value) for value in values)
        raise StreamerError(f"{source}: the row {row[:200]!r} {list(faults.values())[number]}. {_ADVICE}")
