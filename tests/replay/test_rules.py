"""Files take `each`, `where` and `unless` as topics do."""

import csv
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamer.config import load_config, parse_config
from streamer.events.examples import Examples
from streamer_replay.init import propose, write_config
from streamer_replay.sources import SourceOptions, open_source
from streamer_replay.tables import TableOptions
from streamer_replay.tables.sheet import TableError

START_MS = 1_773_388_800_000
PAGES = [
    {
        "request_id": f"r{number}",
        "time": START_MS + 1000 * number,
        "email": f"visitor{number}@example.com",
        "is_bot": number % 10 == 0,
        "ads": [
            {"slot": slot, "ad": {"id": (number + slot) % 7}, "click": int((number + slot) % 5 == 0)}
            for slot in range(number % 4)
        ],
    }
    for number in range(300)
]
EXPECTED = [
    (page["request_id"], ad["slot"], ad["ad"]["id"], ad["click"])
    for page in PAGES
    for ad in page["ads"]
    if not page["is_bot"]
]
SOURCE = {"each": "ads", "id": ["request_id", "ads.slot"], "unless": {"is_bot": True}}
LABELLED = SourceOptions(table=TableOptions(label="ads.click"))


def as_json_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def as_parquet(path, rows):
    pq.write_table(pa.Table.from_pylist(rows), path)


def as_csv(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def configured(impressions=SOURCE, **more):
    settings = {"impressions": impressions, "clicks": {"id": ["request_id", "slot"]}, **more}
    return parse_config(settings | {"features": {"categorical": ["ads.ad.id"]}})


def read(path, config, options=LABELLED):
    with open_source(path, config, options) as source:
        examples = Examples.concatenate(list(source))
    events = map(examples.to_python, range(len(examples)))
    return [
        (event["request_id"], int(event["ads"]["slot"]), event["ads"]["ad"]["id"], label)
        for event, label in zip(events, examples.labels.tolist(), strict=True)
    ]


@pytest.mark.parametrize("save", [as_json_lines, as_parquet, as_csv])
@pytest.mark.slow
def test_each_item_that_counts_is_an_example_and_init_finds_the_rules(save, tmp_path):
    save(log := tmp_path / "log", PAGES)
    assert read(log, configured()) == EXPECTED
    write_config(propose(log, TableOptions()), tmp_path / "streamer.toml")
    proposed = load_config(tmp_path / "streamer.toml")
    assert proposed.impressions.id_paths == ("request_id", "ads.slot")
    assert set(proposed.features.fields) == {"ads.slot", "ads.ad.id"}
    assert read(log, proposed) == EXPECTED


def test_one_file_of_both_kinds_is_joined_with_itself(tmp_path):
    clicks = [
        {"type": "click", "request_id": page["request_id"], "slot": ad["slot"], "time": page["time"] + 5000}
        for page in PAGES
        for ad in page["ads"]
        if ad["click"]
    ]
    as_json_lines(log := tmp_path / "log", [*(page | {"type": "view"} for page in PAGES), *clicks])
    config = configured(
        SOURCE | {"where": {"type": "view"}},
        clicks={"id": ["request_id", "slot"], "where": {"type": "click"}},
    )
    assert read(log, config, SourceOptions(clicks=log)) == EXPECTED


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"each": "adz"}, "no column 'adz' for impressions.each"),
        ({"where": {"kind": "view"}}, "leave out every row .* no column 'kind'"),
    ],
)
def test_rules_that_leave_nothing_are_explained(change, message, tmp_path):
    as_json_lines(log := tmp_path / "log", PAGES)
    with pytest.raises(TableError, match=message):
        read(log, configured(SOURCE | change))


def test_a_bad_item_is_shown_with_the_line_of_its_page(tmp_path):
    bad = PAGES[3] | {"ads": [{"slot": 0, "ad": {"id": 1}, "click": "maybe"}]}
    as_json_lines(log := tmp_path / "log", [*PAGES[:3], bad])
    with pytest.raises(TableError, match=r"line 4: column 'ads\.click' has 'maybe'"):
        read(log, configured())
