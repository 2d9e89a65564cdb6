"""Tells the format of a table's files from their content, and loads them as one `Sheet`."""

import hashlib
import io
import shutil
from collections.abc import Sequence
from enum import Enum
from pathlib import Path

import duckdb

from streamer.events.limits import MAX_EVENT_BYTES
from streamer_replay.database import Database, first_line, literal
from streamer_replay.tables.compression import open_uncompressed
from streamer_replay.tables.csv_files import load_csv
from streamer_replay.tables.folders import find_files, folder_values
from streamer_replay.tables.json_files import load_json, looks_like_json
from streamer_replay.tables.options import TableOptions
from streamer_replay.tables.parquet_files import load_parquet
from streamer_replay.tables.sheet import Column, Content, Sheet, SheetFile, TableError

#: Enough of a file to tell its format.
_START_BYTES = 4096
_PARQUET_MAGIC = b"PAR1"
#: What a file is, by the offset and the bytes that mark it.
_UNSUPPORTED = {
    "an Excel workbook": (0, b"\xd0\xcf\x11\xe0"),
    "an Avro file": (0, b"Obj\x01"),
    "an Arrow file": (0, b"ARROW1\0"),
    "a 7z archive": (0, b"7z\xbc\xaf"),
    "a Snappy stream": (0, b"\xff\x06\0\0sNaPpY"),
    "a tar archive": (257, b"ustar"),
}
#: UTF-16 without a byte-order mark decodes as UTF-8, with a NUL beside each letter. A stray NUL is kept.
_MAX_NUL_SHARE = 0.25


class _Format(Enum):
    CSV = "CSV"
    JSON = "JSON"
    PARQUET = "Parquet"


def load(path: Path, database: Database, table: str, options: TableOptions) -> Sheet:
    """Load every row of a file, folder or pattern into `table`, in order. Only the structure is checked."""
    every_part = [
        SheetFile(file, database.folder / f"{table}-{i}.copy") for i, file in enumerate(find_files(path))
    ]
    # Jobs leave empty files for the tasks that had no rows.
    formats = {part: found for part in every_part if (found := _copy(part))}
    if not formats:
        raise TableError(f"{path} is empty.")
    parts = list(formats)
    file_format = formats[parts[0]]
    if odd := next((part for part in parts if formats[part] is not file_format), None):
        raise TableError(
            f"{parts[0].path} is {file_format.value}, but {odd.path} is not. "
            "Name one table's files with a quoted pattern, such as 'logs/*.parquet'."
        )
    try:
        if file_format is _Format.CSV:
            sheet = load_csv(path, parts, database, table, options)
        else:
            sheet = (load_json if file_format is _Format.JSON else load_parquet)(path, parts, database, table)
    except duckdb.Error as error:
        message = first_line(error)
        for part in parts:
            message = message.replace(str(part.copy), part.path.name)
        raise TableError(f"{path}: {message}.") from None
    _add_folder_columns(sheet)
    _check_row_sizes(sheet)
    sheet.digest = _digest(parts)
    return sheet


def _copy(part: SheetFile) -> _Format | None:
    """Write the part's copy. Returns its format, or None if it is empty."""
    with open_uncompressed(part.path) as source:
        start = source.read(_START_BYTES)
    for kind, (offset, magic) in _UNSUPPORTED.items():
        if start.startswith(magic, offset) and b"\0" in start:
            raise TableError(f"{part.path} is {kind}. Give CSV, TSV, JSON Lines or Parquet.")
    if start.startswith(_PARQUET_MAGIC):
        _copy_parquet(part)
        return _Format.PARQUET
    not_utf8 = TableError(f"{part.path} is not UTF-8 text. Save it with the UTF-8 encoding.")
    if start.count(0) > _MAX_NUL_SHARE * len(start):
        raise not_utf8
    try:
        with (
            open_uncompressed(part.path) as source,
            part.copy.open("w", encoding="utf-8", newline="\n") as text,
        ):
            shutil.copyfileobj(io.TextIOWrapper(source, "utf-8-sig"), text, 1 << 20)
    except UnicodeDecodeError:
        raise not_utf8 from None
    return _text_format(part)


def _copy_parquet(part: SheetFile) -> None:
    with part.path.open("rb") as file:
        is_uncompressed = file.read(len(_PARQUET_MAGIC)) == _PARQUET_MAGIC
    if is_uncompressed:
        part.copy.symlink_to(part.path.resolve())
        return
    with open_uncompressed(part.path) as source, part.copy.open("wb") as target:
        shutil.copyfileobj(source, target)


def _text_format(part: SheetFile) -> _Format | None:
    with part.copy.open(encoding="utf-8") as text:
        start = text.read(_START_BYTES).lstrip()
    if not start:
        return None
    if start.lstrip("[ \t\n").startswith(('"{\\"', '"{""')):
        raise TableError(
            f"{part.path}: its lines are strings that hold JSON, so the events were encoded twice. "
            "Write each object once, without quotes around it."
        )
    return _Format.JSON if looks_like_json(start) else _Format.CSV


def _add_folder_columns(sheet: Sheet) -> None:
    """A folder day=13 gives its files the column `day`, unless they have one."""
    by_part = [folder_values(sheet.path, part.path) for part in sheet.parts]
    for i, name in enumerate(dict.fromkeys(name for values in by_part for name in values)):
        if name not in sheet.columns:
            cells = ", ".join(literal(values[name]) if name in values else "NULL" for values in by_part)
            macro = f"{sheet.table}_folder{i}"
            sheet.database.execute(f"CREATE MACRO {macro}(position) AS [{cells}][position::BIGINT + 1]")
            sheet.columns[name] = Column(f"{macro}(part)", Content.UNTYPED)


def _check_row_sizes(sheet: Sheet) -> None:
    """Numbers do not count. They are short, and spelling them out would take as long as reading the file."""
    columns = [column.sql for column in sheet.columns.values()]
    types = sheet.database.connection.sql(f"SELECT {', '.join(columns)} FROM {sheet.table}").types
    sizes = ", ".join(
        f"strlen({sql}::VARCHAR)"
        for sql, kind in zip(columns, types, strict=True)
        if not kind.id.endswith(("int", "integer", "double"))
    )
    if sizes and (row := sheet.first(f"list_sum([{sizes}]) > {MAX_EVENT_BYTES}")) is not None:
        where = f"{sheet.path}, {sheet.locate(row)}"
        raise TableError(f"{where}: an event may have {MAX_EVENT_BYTES >> 10} KiB at most.")


def _digest(parts: Sequence[SheetFile]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        with part.copy.open("rb") as content:
            hashlib.file_digest(content, lambda: digest)
    return digest.hexdigest()[:12]
