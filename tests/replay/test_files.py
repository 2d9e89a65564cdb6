import datetime
import decimal
import gzip
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamer_replay.database import TemporaryDatabase
from streamer_replay.tables import TableError, TableOptions, open_table
from tests.replay.reading import configured, read, write

CLEAN = "id,time,ad,price,click\n007,2024-03-13 08:00:00,7,1234.5,1\n12e4567,2024-03-13 09:30:00,9,,0\n"
FIRST_MS = 1_710_316_800_000
SECOND_MS = 1_710_322_200_000
EXPECTED = [
    ({"id": "007", "time": FIRST_MS, "ad": 7, "price": 1234.5}, 1),
    ({"id": "12e4567", "time": SECOND_MS, "ad": 9}, 0),
]
PRICED = configured(features={"categorical": ["ad"], "numeric": ["price"]})
RECORDS = [{**event, "click": label} for event, label in EXPECTED]


def parquet(table):
    pq.write_table(table, file := io.BytesIO())
    return file.getvalue()


def timed(first, second):
    return f"time;ad;click\n{first};7;1\n{second};9;0\n"


SAVED = {
    "clean": CLEAN,
    "gzip, BOM, CRLF": gzip.compress(("\ufeff" + CLEAN.replace("\n", "\r\n")).encode()),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons, decimal commas": CLEAN.replace(",", ";").replace("1234.5", "1.234,50"),
    "title, empty rows": "Clicks in March,,,,\n\n" + CLEAN.replace("1\n", "1\n\n,,,,\n  \n"),
    "case, spaces": CLEAN.replace("id,time,ad,price,click", "ID,Time,AD,Price,Click").replace(",", ", "),
    "pandas": CLEAN.replace(",7,", ",7.0,").replace(",9,,0", ",9.0,NaN,False").replace(",1\n", ",True\n"),
    "JSON Lines": "\n\n".join(map(json.dumps, RECORDS)),
    "JSON array": json.dumps(RECORDS, indent=2),
    "Parquet": parquet(pa.Table.from_pylist(RECORDS)),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, form):
    assert read(tmp_path, SAVED[form], PRICED) == EXPECTED


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("1710316800.0004", "1710322200000000000"),
        ("2024-03-13T16:00:00+08:00", "2024-03-13 09:30:00.000 UTC"),
        ("1710316800000", "2024-03-13T09:30:00Z"),
        ("13.03.2024 08:00", "13.03.2024 09:30"),
        ("3/13/2024 8:00:00 AM", "3/13/2024 9:30:00 AM"),
        ("20240313080000", "20240313093000"),
    ],
)
@pytest.mark.slow
def test_times_are_read_in_their_usual_spellings(tmp_path, first, second):
    assert [event["time"] for event, _ in read(tmp_path, timed(first, second))] == [FIRST_MS, SECOND_MS]


def test_two_digit_years_with_hours_are_not_an_epoch(tmp_path):
    assert read(tmp_path, timed("24031308", "24031309"))[0][0]["time"] == FIRST_MS


def test_an_option_settles_an_ambiguous_time_or_number(tmp_path):
    content = "time;ad;price;click\n01/02/2024 00:00;7;1.234;1\n"
    ((event, _),) = read(tmp_path, content, PRICED, time_format="%d/%m/%Y", decimal=",")
    assert (event["time"], event["price"]) == (1_706_745_600_000, 1234)


def test_values_that_only_look_like_numbers_stay_as_written(tmp_path):
    content = "ad,version,country,size,click\n10000169349117863715,7.10,NA,NA,1\n1,7.1,DE,2,0\n"
    event = read(tmp_path, content)[0][0]
    assert (event["ad"], event["version"], event["country"]) == ("10000169349117863715", "7.10", "NA")
    assert "size" not in event


def cells(folder, *texts, separator=","):
    quoted = ['"' + text.replace('"', '""') + '"' for text in texts]
    content = f"ad{separator}click\n" + "".join(f"{text}{separator}0\n" for text in quoted)
    return [event.get("ad") for event, _ in read(folder, content)]


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (
            ["['cars', \"men's\"]", "[]", "", "['None, 1 2', None]"],
            [["cars", "men's"], [], None, ["None, 1 2", None]],
        ),
        (["['a' 'b']", "[ 1  2 30]", "[0.5  1.  ]"], [["a", "b"], [1, 2, 30], [0.5, 1]]),
        (['["a", 1]', '{"k": [2]}'], [["a", 1], {"k": [2]}]),
        (["[{'id': 7, 'top': True}]"], [[{"id": 7, "top": True}]]),
        (["[cars, new york]", "[news]"], [["cars", "new york"], ["news"]]),
        (['{a,"b c"}', "{}"], [["a", "b c"], []]),
        (["[deleted]", "[removed]"], ["[deleted]", "[removed]"]),
        (["[1]", "plain"], ["[1]", "plain"]),
    ],
)
def test_cells_that_are_all_lists_or_maps_are_read_as_such(tmp_path, texts, values):
    assert cells(tmp_path, *texts) == values


@pytest.mark.parametrize("separator", ",;")
def test_ids_with_a_comma_between_them_are_no_fraction(tmp_path, separator):
    assert cells(tmp_path, "20417,20533", "20417", separator=separator) == ["20417,20533", "20417"]


def test_a_cell_keeps_a_nul(tmp_path):
    assert cells(tmp_path, "a\0b", "c") == ["a\0b", "c"]


def test_a_version_and_a_boolean_keep_their_values(tmp_path):
    assert cells(tmp_path, "17.0", "16.4") == [17.0, 16.4]
    assert cells(tmp_path, "True", "False") == [True, False]


def test_a_quote_in_a_tsv_swallows_no_rows(tmp_path):
    events = read(tmp_path, 'ad\tclick\n"red\t0\nshoes\t1\n55"\t0\n"a ""b"""\t0\n')
    assert [event["ad"] for event, _ in events] == ['"red', "shoes", '55"', 'a "b"']


def test_a_file_without_a_header_loses_no_row(tmp_path):
    content = "A title\t\t\t\n1\t\t\t\n0\t5\tab\tcd\n"
    numbered = read(tmp_path, content, configured(features={"numeric": ["column2"]}), label="column1")
    assert [(event.get("column2"), label) for event, label in numbered] == [(None, 1), (5, 0)]
    named = read(tmp_path, content, columns=("click", "ad", "C1..C2"))
    assert named[1][0].items() >= {"ad": 5, "C1": "ab", "C2": "cd"}.items()


def test_json_keeps_its_nesting_and_types_but_not_its_label(tmp_path):
    kept = {"ad": 2**64 - 1, "day": "2024-03-13", "mixed": "x", "user": {"tags": [1, "b"], "a/b~'": 0.5}}
    lines = [{**kept, "outcome": {"clicked": True}}, {"ad": -1, "mixed": 3, "outcome": {"clicked": False}}]
    (first, label), (second, _) = read(tmp_path, "\n".join(map(json.dumps, lines)), label="outcome.clicked")
    del first["id"], first["time"]
    assert (first, label, second["mixed"]) == ({**kept, "ad": str(2**64 - 1)}, 1, 3)


def test_parquet_types_become_the_values_a_scorer_would_get(tmp_path):
    table = pa.table(
        {
            "time": pa.array([FIRST_MS], pa.timestamp("ms", "Asia/Tokyo")),
            "ad": pa.array([0.1], pa.float32()),
            "cost": [decimal.Decimal("2.50")],
            "day": [datetime.date(2024, 3, 13)],
            "user": [{"it's": [1, 2], "key": b"\xff\x00"}],
            "counts": pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8())),
            "click": [True],
        }
    )
    ((event, _),) = read(tmp_path, parquet(table))
    del event["id"]
    assert event == {
        "time": FIRST_MS,
        "ad": 0.1,
        "cost": 2.5,
        "day": "2024-03-13",
        "user": {"it's": [1, 2], "key": "ff00"},
        "counts": {"a": 1},
    }


BAD = {
    r"line 5: column 'click' has 'maybe'": 'Title\nad,click\n"a\nb",0\n7,maybe\n',
    r"line 2: column 'click' is empty": "ad,click\n7,\n",
    r"line 3: column 'click' has '-1'.*not all three": "ad,click\n7,0\n7,-1\n7,1\n",
    r"line 3: column 'time' has '24031399'": timed("24031308", "24031399"),
    r"line 3: column 'time' has '0'": timed("1710316800", "0"),
    r"line 2: .*ambiguous: give --time-format": timed("01/02/2024", "02/02/2024"),
    r"line 2: .*ambiguous: give --decimal": 'ad,price,click\n7,"1,234",0\n',
    r"line 3: column 'price' has '\$5'": "ad,price,click\n7,1,0\n7,$5,0\n",
    r"line 3: '7,0' has fewer": "ad,price,click\n7,1,0\n7,0\n7,1,0\n",
    r"line 2: .*quote that is not closed": 'click,ad\n0,"7\n1,8\n',
    r"line 2: expected JSON Lines": '{"ad": 7, "click": 0}\n{"ad": 7, "cl\n',
    r"line 3: column 'click' has '2'": '{"ad": 7, "click": 0}\n\n{"ad": 7, "click": 2}\n',
    r"line 2: an event may have 256 KiB": f"ad,click\n{'x' * 300_000},0\n",
    r"2 columns called 'click'": "ad,click,click\n7,0,0\n",
    r"no column 'click' for --label. Did you mean 'clicks'": "ad,clicks\n7,0\n",
    r"not UTF-8": "ad,click\ncafé,0\n".encode("cp1252"),
    r"is not UTF-8 text": "ad,click\n7,0\n".encode("utf-16-le"),
    r"lines are strings that hold JSON": "\n".join(json.dumps(json.dumps(each)) for each in RECORDS),
    r"gzip data is damaged": gzip.compress(CLEAN.encode())[:-12],
    r"has no rows": "ad,click\n",
    r"is empty": "",
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, message):
    with pytest.raises(TableError, match=message):
        read(tmp_path, BAD[message], PRICED)


def test_a_file_name_is_not_a_pattern(tmp_path):
    write(tmp_path, "ad,click\n1,0\n2,0\n", "a1.csv")
    with open_table(
        write(tmp_path, "ad,click\n1,0\n", "a[1]'.csv"), TableOptions(label="click"), PRICED
    ) as table:
        assert table.count == 1


def test_the_database_never_downloads_extensions():
    database = TemporaryDatabase()
    assert database.value("SELECT current_setting('autoinstall_known_extensions')") is False
    database.close()
    assert not database.folder.exists()
