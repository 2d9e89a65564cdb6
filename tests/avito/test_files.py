"""The traps of the real files, and damaged ones."""

import csv
import shutil

import py7zr
import pytest

from streamer.errors import StreamerError
from streamer_replay.avito import open_avito
from tests.avito.folders import HEADERS, MAY_1, column, events, search, shown, write_folder

pytestmark = pytest.mark.slow


@pytest.fixture
def folder(tmp_path):
    return write_folder(
        tmp_path / "avito",
        SearchInfo=[search(1, MAY_1 + 60), search(2, MAY_1)],
        trainSearchStream=[shown(1, click=1), shown(2)],
    )


def pack(path):
    with py7zr.SevenZipFile(f"{path}.7z", "w") as archive:
        archive.write(path, path.name)
    path.unlink()
    return path.with_name(f"{path.name}.7z")


def param_keys(folder, texts):
    write_folder(
        folder,
        SearchInfo=[search(n, MAY_1 + n, params=text) for n, text in enumerate(texts)],
        trainSearchStream=[shown(n) for n in range(len(texts))],
    )
    return column(open_avito(folder), "SearchParamKeys")


def test_parameter_keys_survive_unbalanced_quotes_and_commas(tmp_path):
    expected = {
        "{12:{to:900, from:100}, 7:['Седан', Купе'], 345:'L'Etoile', 6:''}": [12, 7, 345, 6],
        "{8:'Модели, 1:43', 9:'с 10:00'}": [8, 9],
        " {3:'a',\xa04:'b'} ": [3, 4],
        "{}": [],
        "": None,
    }
    assert param_keys(tmp_path, expected) == list(expected.values())


def test_the_real_parameter_examples_give_their_keys(real_data, tmp_path):
    texts = (real_data / "avito" / "params_examples.txt").read_text(encoding="utf-8").splitlines()
    keys = param_keys(tmp_path, texts)
    assert [len(found) for found in keys] == [3, 1, 1, 3, 6, 8, 6, 7]
    for text, found in zip(texts, keys, strict=True):
        assert all(f"{{{key}:" in text or f", {key}:" in text for key in found)


def test_the_real_rows_join_as_far_as_they_can(real_data, tmp_path):
    log = open_avito(real_data / "avito", tmp_path)
    assert not log.synthetic
    assert column(log, "id") == [3001, 3007, 2001, 2007]
    assert column(log, "PositionFactor") == ["1:32030", "7:32030", "1:30030", "7:30030"]
    assert column(log.part("test"), "id") == [1, 5]
    assert (log.cache.counts["AdsInfo"], log.cache.counts["rows_without_search"]) == (8, 5)


def test_quotes_and_column_names_in_text_are_text(tmp_path):
    titles = ['"Люкс" диван', 'Монитор 24"', "Title", "NULL", "back\\slash\\", "#1"]
    write_folder(
        tmp_path,
        SearchInfo=[search(n, MAY_1 + n, query='ДИВАН "люкс') for n in range(6)],
        trainSearchStream=[shown(n, ad=n) for n in range(6)],
        AdsInfo=[[n, "", 500_001, "", 999_999_999_999, title, 1] for n, title in enumerate(titles)],
    )
    log = open_avito(tmp_path)
    assert column(log, "Title") == titles
    assert column(log, "QueryTitleOverlap") == [2, 0, 0, 0, 0, 0]
    assert set(column(log, "Price")) == {999_999_999_999}


def test_every_context_row_is_replayed_or_counted(folder, caplog):
    write_folder(
        folder,
        SearchInfo=[search(1, MAY_1 + 5, user=2), HEADERS["SearchInfo"], search(1, MAY_1), []],
        trainSearchStream=[shown(1), HEADERS["trainSearchStream"], shown(1, click=1), shown(3), [""] * 6],
        AdsInfo=[[9, "", 1, "", price, "Стол", 1] for price in (20, 10)],
        UserInfo=[[1, 2, 3, 4, 5]] * 2,
        Category=[[40, 1, 2, 3]] * 2,
        Location=[[30, 1, 2, 3]] * 2,
    )
    log = open_avito(folder)
    (event,) = events(log)
    assert (event["UserID"], event["label"], event["Price"]) == (1, 1, 10)
    names = "context_rows", "impressions", "repeated_rows", "rows_without_search", "repeated_searches"
    assert [log.cache.counts[name] for name in names] == [3, 1, 1, 1, 1]
    assert "SearchInfo lacks their search" in caplog.text


def test_a_missing_file_is_named_and_leaves_its_fields_empty(folder, caplog):
    assert column(open_avito(folder), "UserVisits") == [None, None]
    assert "VisitsStream" in caplog.text
    (folder / "SearchInfo.tsv").unlink()
    with pytest.raises(StreamerError, match=r"neither SearchInfo\.tsv"):
        open_avito(folder)


def test_files_of_no_rows_give_an_empty_log(tmp_path):
    log = open_avito(write_folder(tmp_path, **{name: [] for name in HEADERS}))
    assert (len(log), list(log)) == (0, [])


def test_archives_give_the_same_events(small_folder, small_log, tmp_path):
    for path in small_folder.glob("*.tsv"):
        shutil.copy(path, tmp_path)
        pack(tmp_path / path.name)
    assert events(open_avito(tmp_path)) == events(small_log)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.lower().rstrip("\n"),
        lambda text: "\n".join("\t".join(line.split("\t")[::-1]) for line in text.split("\n")),
        lambda text: text.replace("\n", "\tnote\t\n"),
        lambda text: "Export of 1 May\n\n" + text,
    ],
    ids=["windows", "lower case", "column order", "extra columns", "title"],
)
def test_a_resaved_file_gives_the_same_events(folder, change):
    expected = events(open_avito(folder))
    for path in folder.glob("*.tsv"):
        path.write_bytes(change(path.read_text()).encode())
    assert events(open_avito(folder)) == expected


@pytest.mark.parametrize(("delimiter", "point"), [(",", "."), (";", ","), ("|", ".")])
def test_files_saved_as_csv_give_the_same_events(small_folder, small_log, tmp_path, delimiter, point):
    for path in small_folder.glob("*.tsv"):
        rows = [line.split("\t") for line in path.read_text(encoding="utf-8").split("\n")[:-1]]
        decimals = [name in ("HistCTR", "Price") for name in rows[0]]
        with (tmp_path / f"{path.stem}.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, delimiter=delimiter).writerows(
                [
                    cell.replace(".", point) if decimal else cell
                    for cell, decimal in zip(row, decimals, strict=True)
                ]
                for row in rows
            )
    assert events(open_avito(tmp_path)) == events(small_log)


@pytest.mark.parametrize(
    ("name", "line", "message"),
    [
        ("trainSearchStream", b"2\t9\t7", "Line: 4.*Columns: 6 Found: 3"),
        ("trainSearchStream", b"2\t9\t7\t3\t0.1\t0\t5\n", "Line: 4.*Columns: 6 Found: 7"),
        ("trainSearchStream", b"2\t9\t7\t3\t0.1\t", "IsClick is neither 0 nor 1"),
        ("trainSearchStream", b"2\tnine\t7\t3\t0.1\t0\n", "nine.*AdID is not a whole number"),
        ("trainSearchStream", b"2\t9\t7\t4\t\t\n", "ObjectType is not 1, 2 or 3"),
        ("trainSearchStream", b"\t9\t7\t3\t0.1\t0\n", "SearchID is empty"),
        ("trainSearchStream", b"2\t9\t7\t3\t0.1\t0\r\n1\t9\t7\t3\t0.1\t0\n", "line endings"),
        ("trainSearchStream", b"\0" * 100, "Line: 4"),
        ("SearchInfo", b"3\t05/01/2015\t1\t1\t0\t\t1\t1\t\n", "05/01/2015.*SearchDate is not a time like"),
        ("SearchInfo", b"3\t0015-05-01 10:00:00.0\t1\t1\t0\t\t1\t1\t\n", "not in this century"),
        ("SearchInfo", b"3\t2015-05-01 10:00:00.0\t1\t1\t0\t\xf1\xf2\t1\t1\t\n", "Line: 4.*utf-8"),
    ],
)
def test_a_bad_line_stops_the_build_and_is_named(folder, name, line, message):
    with (folder / f"{name}.tsv").open("ab") as file:
        file.write(line)
    with pytest.raises(StreamerError, match=f"{name}.tsv.*{message}"):
        open_avito(folder)


@pytest.mark.parametrize("text", ["", "<html>Sign in</html>\n", "SearchID,AdID,Position\n"])
def test_a_file_without_the_header_is_refused(folder, text):
    (folder / "trainSearchStream.tsv").write_text(text)
    with pytest.raises(StreamerError, match="must be UTF-8 with a header of SearchID, AdID"):
        open_avito(folder)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: b"<html>Sign in</html>",
        lambda data: data[:20],
        lambda data: data[: len(data) // 2],
        lambda data: data[:50] + bytes(8) + data[58:],
        lambda data: data[:-20] + bytes(20),
    ],
)
def test_a_damaged_archive_is_named(folder, damage):
    archive = pack(folder / "SearchInfo.tsv")
    archive.write_bytes(damage(archive.read_bytes()))
    with pytest.raises(StreamerError, match=r"SearchInfo\.tsv\.7z is damaged.*fetch it again"):
        open_avito(folder)


def test_a_path_is_neither_sql_nor_a_pattern(folder, tmp_path):
    odd = shutil.copytree(folder, tmp_path / "it's [a]*?{b} $x" / "part=7" / "UserID=3")
    assert events(open_avito(odd)) == events(open_avito(folder))
