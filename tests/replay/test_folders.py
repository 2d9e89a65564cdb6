"""Tables that are compressed, in several files, or large."""

import bz2
import gzip
import io
import json
import lzma
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamer_replay import database
from streamer_replay.sources import SourceOptions, open_source
from streamer_replay.tables import TableError, TableOptions, open_table
from tests.replay.reading import configured, decoded, read, write

TEXT = ("ad,click\n" + "".join(f"{row},{row % 2}\n" for row in range(100))).encode()
LABEL = TableOptions(label="click")

pytestmark = pytest.mark.slow


def zipped(content, *names):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names or ["log.csv", "__MACOSX/._log.csv"]:
            archive.writestr(name, content)
    return file.getvalue()


COMPRESS = {
    "gzip": gzip.compress,
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "zstd": lambda content: pa.compress(content, "zstd", asbytes=True),
    "LZ4": lambda content: pa.compress(content, "lz4", asbytes=True),
    "zip": zipped,
}


def read_path(path, *names):
    with open_table(path, LABEL, configured()) as table:
        return [(*map(event.get, names), label) for event, label in decoded(table, configured())]


@pytest.mark.parametrize("codec", COMPRESS)
def test_a_compressed_file_is_read_whole_or_refused(tmp_path, codec):
    packed = COMPRESS[codec](TEXT)
    assert read_path(write(tmp_path, packed), "ad") == [(row, row % 2) for row in range(100)]
    with pytest.raises(TableError, match=f"{codec} data is damaged or cut short"):
        read(tmp_path, packed[:-12])


@pytest.mark.parametrize(
    ("names", "message"),
    [(["a.csv", "b.csv"], "archive of 2 files"), (["[Content_Types].xml"], "a workbook")],
)
def test_a_zip_that_is_not_one_table_is_named(tmp_path, names, message):
    with pytest.raises(TableError, match=message):
        read(tmp_path, zipped(TEXT, *names))


SAVE = {
    "csv": lambda path, row: path.write_text(f"{','.join(row)}\n{','.join(map(str, row.values()))}\n"),
    "json": lambda path, row: path.write_bytes(gzip.compress(json.dumps(row).encode())),
    "parquet": lambda path, row: pq.write_table(pa.Table.from_pylist([row]), path),
}


@pytest.mark.parametrize("form", SAVE)
def test_a_folder_or_pattern_is_one_table_with_its_keys_as_columns(tmp_path, form):
    root = tmp_path / "run=7"
    rows = {
        "day=2/site=a%2Fb/part-0": {"ad": 1, "click": 0},
        "day=10/site=__HIVE_DEFAULT_PARTITION__/part-0": {"click": 1, "ad": 2},
        "day=10/_temporary/part-0": {"ad": 3, "click": 1},
    }
    for name, row in rows.items():
        (root / name).parent.mkdir(parents=True)
        SAVE[form](root / name, row)
    write(root, "", "_SUCCESS")
    write(root, "", "day=2/part-1")
    write(root, b"\xff", "day=2/.part-0.crc")
    expected = [(1, 2, "a/b", None, 0), (2, 10, None, None, 1)]
    for path in (root, root / "day=*", root / "**" / "part-*"):
        assert read_path(path, "ad", "day", "site", "run") == expected
    with open_source(root, configured(), SourceOptions(table=LABEL)) as source:
        assert (source.count, source.avito) == (2, None)

    SAVE[form](root / "day=2/part-2", {"ad": 4, "click": 7})
    with pytest.raises(TableError, match=r"(line|row) [12] of \S+day=2/part-2: column 'click' has '7'"):
        read_path(root)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("b.csv", "site,click\n1,0\n", "not one table: only one has the column 'ad'"),
        ("b.json", '{"ad": 1}', "a.csv is CSV, but .*b.json is not"),
        ("_delta_log", "", "Delta Lake table"),
    ],
)
def test_a_folder_that_is_not_one_table_is_refused(tmp_path, name, content, message):
    write(tmp_path, TEXT, "a.csv")
    write(tmp_path, content, name)
    with pytest.raises(TableError, match=message):
        read_path(tmp_path)


def test_a_long_json_file_is_read_in_bounded_memory_and_in_order(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "_TABLE_MEMORY_LIMIT", "200MB")
    line = json.dumps({**{f"f{i}": i for i in range(16)}, "ad": 1, "click": 0}) + "\n"
    last = json.dumps({"ad": 2.5, "f0": "x", "user": {"age": 30}, "click": 1})
    path = write(tmp_path, line * 200_000 + last)
    with open_table(path, LABEL, configured()) as table:
        batches = list(table)
    assert (np.diff(np.concatenate([rows.time_ms for rows in batches])) == 1).all()
    rows = batches[-1]
    ((event, label),) = decoded([rows.slice(len(rows) - 1, len(rows))], configured())
    assert (table.count, event["ad"], event["f0"], event["user"], label) == (
        200_001,
        2.5,
        "x",
        {"age": 30},
        1,
    )


def test_a_broken_line_far_down_is_named(tmp_path):
    with pytest.raises(TableError, match="line 100001: expected JSON Lines"):
        read(tmp_path, '{"ad": 1, "click": 0}\n' * 100_000 + '{"ad": ]\n')
