import csv
import json
import random

import msgpack
import pytest
from typer.testing import CliRunner

from streamer.cli import app
from streamer.config import load_config
from streamer.doctor.discovery import Detection
from streamer.errors import ConfigError
from streamer.events.batch import Batch
from streamer_replay.init import propose, write_config
from streamer_replay.init.topics import propose_from_sample
from streamer_replay.pairs import open_pair
from streamer_replay.tables import TableError, TableOptions, open_table
from tests.replay.reading import configured, decoded, write

T = 1_700_000_000

pytestmark = pytest.mark.slow


def table(folder, rows):
    with (folder / "log.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return folder / "log.csv"


def initialised(folder, path, **options):
    write_config(propose(path, TableOptions(**options)), folder / "streamer.toml")
    return load_config(folder / "streamer.toml")


def test_columns_are_sorted_by_use_and_leaks_are_left_out(tmp_path):
    draw = random.Random(0)
    rows = []
    for row in range(1000):
        ad = draw.choice([3, 41, 1005, 15706])
        clicked = draw.random() < (0.7 if ad == 3 else 0.02)
        rows.append(
            {
                "ImpressionID": f"{row:05}",
                "shown": f"2024-03-13 08:{row % 60:02}:00",
                "A": ad,
                "B": int(draw.expovariate(0.2)),
                "C": round(draw.random(), 3),
                "D": f"red shoes {draw.randrange(40)}",
                "trace": f"{draw.getrandbits(64):x}",
                "opened": f"2024-03-13 09:{row % 60:02}:00" if clicked else "",
                "spent": draw.randint(1, 500) if clicked else 0,
                "state": "followed" if clicked else draw.choice(["seen", "hidden"]),
                "won": int(clicked),
            }
        )
    proposal = propose(table(tmp_path, rows), TableOptions(label="won"))
    assert (proposal.id, proposal.time, proposal.click_time) == (("ImpressionID",), "shown", "opened")
    assert proposal.features == {"A": "categorical", "B": "numeric", "C": "numeric", "D": "text"}
    assert {proposal.left_out[name] for name in ("opened", "spent", "state")} == {"it gives the label away"}
    assert "its own value" in proposal.left_out["trace"]


def test_a_few_nested_events_are_enough(tmp_path):
    events = [
        {
            "request_id": f"r{i}",
            "meta": {"ts": T + i},
            "ad_id": i,
            "user": {"tags": [i], "age": 30},
            "query": "tv",
        }
        for i in range(3)
    ]
    config = initialised(tmp_path, write(tmp_path, "\n".join(map(json.dumps, events))))
    assert (config.clicks.format, config.clicks.id, config.clicks.time) == ("json", "request_id", "meta.ts")
    features = config.features
    assert (features.categorical, features.numeric, features.text) == (
        ("ad_id", "user.tags"),
        ("user.age",),
        ("query",),
    )


def test_the_same_events_give_the_same_proposal_from_a_file_and_from_a_topic(tmp_path):
    draw = random.Random(1)
    events = [
        {
            "request_id": f"r{i}",
            "time": T + i,
            "click": (clicked := draw.random() < 0.2),
            "spent": draw.randint(1, 500) if clicked else 0,
            "user": {"tags": [i % 3], "born": f"13.03.199{i % 9}", "seen_at": T - i, "note": None},
            "date": 20240313 + i % 5,
            "trace": f"t{draw.getrandbits(64):x}",
            "A": int(draw.expovariate(0.2)),
            "B": draw.choice([3, 41, 1005]),
            "C": draw.random(),
            "D": f"red shoes {draw.randrange(40)}",
            "mixed": draw.choice([1, "x", {"a": 1}]),
            "segments": [{"id": i % 7}],
            "by_word": {f"w{i % 300}": 1},
        }
        for i in range(1000)
    ]
    from_file = propose(write(tmp_path, "\n".join(map(json.dumps, events))), TableOptions())
    from_topic = propose_from_sample(Detection(configured(), 0, Batch.of(list(map(msgpack.packb, events)))))
    assert from_topic == from_file
    assert from_topic.features == {
        **dict.fromkeys(["user.tags", "B", "mixed", "by_word"], "categorical"),
        "A": "numeric",
        "C": "numeric",
        "D": "text",
    }


def test_odd_names_stay_text_and_features_keep_their_values(tmp_path):
    odd = ['a"b\\', "x'); DROP TABLE log; --", "] # \x7f", "город 🙂", "price.net", "id", "time"]
    path = table(tmp_path, [{**dict.fromkeys(odd, "v"), "click": row % 2} for row in range(4)])
    config = initialised(tmp_path, path, label="click")
    assert config.features.fields == tuple(sorted(odd))
    with open_table(path, TableOptions(label="click"), config) as rows:
        event = decoded(rows, config)[0][0]
    assert event[odd[1]] == event["price"]["net"] == event["id"] == event["time"] == "v"


def test_predictions_bot_flags_and_request_ids_are_no_features(tmp_path):
    rows = [
        {
            "request_id": f"r{row // 3}",
            "slot": row % 3,
            "campaign_id": 5000 + row % 291,
            **dict.fromkeys(["pCTR", "old.model_score", "score", "hist_ctr"], (row % 97 + 1) / 128),
            **dict.fromkeys(["is_bot", "device.isRobot", "test", "bottom"], row % 7 == 0),
            "predicted_age": 20 + row % 9,
        }
        for row in range(300)
    ]
    guessed = propose(table(tmp_path, rows), TableOptions())
    given = propose(table(tmp_path, rows), TableOptions(id=("request_id", "slot")))
    assert guessed.id == ()
    assert list(guessed.features) == list(given.features)
    assert list(given.features) == ["slot", "campaign_id", "hist_ctr", "bottom", "predicted_age"]


def test_ids_with_commas_are_categories_and_the_doubt_is_named(tmp_path):
    rows = [{"audience": text, "price": text, "size": "1,05"} for text in ("20417,20533", "20533")]
    proposal = propose(table(tmp_path, rows), TableOptions())
    assert proposal.features == {"audience": "categorical", "price": "numeric", "size": "numeric"}
    assert list(proposal.to_check) == ["audience"]


@pytest.mark.parametrize("spelling", ["13. März 2024 08:{:02}", "Mar 13 08:00:{:02}", "45364.33{:02}1"])
def test_a_time_that_cannot_be_read_is_an_error_that_shows_it(tmp_path, spelling):
    path = table(tmp_path, [{"time": spelling.format(row), "ad": 1} for row in range(60)])
    with pytest.raises(TableError, match=f"line 2: column 'time' has '{spelling.format(0)}'"):
        propose(path, TableOptions())


def test_only_one_time_must_be_readable_and_no_other_is_a_feature(tmp_path):
    rows = [
        {"shown": "13/Mar/2024:09:00:00 +0100", "signup_date": "13. März 2020", "time_slot": "08:00-12:00"}
    ]
    proposal = propose(table(tmp_path, rows), TableOptions())
    assert (proposal.time, list(proposal.features)) == ("shown", ["time_slot"])


def test_connects_envelope_is_left_out(tmp_path):
    schema = {"type": "struct", "optional": False, "name": "Shown", "fields": [{"field": "ad"}]}
    events = [{"schema": schema, "payload": {"id": f"r{i}", "time": T + i, "ad": i % 3}} for i in range(20)]
    config = configured(impressions={"time": "payload.time"})
    from_topic = propose_from_sample(Detection(config, 0, Batch.of(list(map(msgpack.packb, events)))))
    from_file = propose(write(tmp_path, "\n".join(map(json.dumps, events))), TableOptions())
    for proposal in (from_topic, from_file):
        assert (proposal.id, list(proposal.features)) == (("payload.id",), ["payload.ad"])


@pytest.mark.parametrize("is_compound", [False, True])
def test_two_logs_give_both_ids_both_times_and_the_window(tmp_path, is_compound):
    rows = [
        {"id": i, "view": f"v{i // 3 if is_compound else i}", "slot": i % 3, "time": T + 60 * i, "ad": i % 5}
        for i in range(300)
    ]
    reference = "view" if is_compound else "ref"
    clicked = [
        {"id": 10_000 + row["id"], reference: row["view"], "slot": row["slot"], "time": row["time"]}
        | {"tapped_at": row["time"] + 1100}
        for row in rows[::4]
    ]
    path = table(tmp_path, rows)
    clicks = write(tmp_path, "\n".join(map(json.dumps, clicked)), "clicks.jsonl")
    out = tmp_path / "streamer.toml"
    result = CliRunner().invoke(app, ["init", str(path), "--clicks", str(clicks), "-c", str(out)])
    assert "75 clicks match" in result.output
    config = load_config(out)
    slot = ("slot",) if is_compound else ()
    assert (config.impressions.id_paths, config.clicks.id_paths) == (("view", *slot), (reference, *slot))
    assert (config.clicks.time, config.clicks.format, config.join.window) == ("tapped_at", "json", 1_200_000)
    assert config.features.fields == ("ad", "slot")
    with open_pair(path, clicks, TableOptions(), config) as pair:
        assert sum(label for _, label in decoded(pair, config)) == 75


def test_init_never_overwrites(tmp_path):
    path = write(tmp_path, "ad,click\n7,1\n")
    out = write(tmp_path, "mine", "streamer.toml")
    assert isinstance(CliRunner().invoke(app, ["init", str(path), "-c", str(out)]).exception, ConfigError)
    with pytest.raises(ConfigError, match="exists already"):
        write_config(propose(path, TableOptions()), out)
    assert out.read_text() == "mine"


@pytest.mark.parametrize(
    ("name", "label", "time", "rows", "positives", "categorical", "numeric"),
    [
        ("avazu.csv", "click", "hour", 9_999, 1_706, 21, 0),
        ("criteo.tsv", "column1", None, 10_000, 2_182, 26, 13),
        ("talkingdata.csv", "is_attributed", "click_time", 100_000, 227, 5, 0),
        ("open-bandit.csv", "click", "timestamp", 10_000, 69, 6, 1),
    ],
)
def test_public_tables_need_only_their_label(
    real_data, tmp_path, name, label, time, rows, positives, categorical, numeric
):
    config = initialised(tmp_path, real_data / name, label=label)
    assert (len(config.features.categorical), len(config.features.numeric)) == (categorical, numeric)
    with open_table(real_data / name, TableOptions(label=label), config) as log:
        labels = [label for batch in log for label in batch.labels.tolist()]
    assert (config.impressions.time, log.real_times) == (time or "time", bool(time))
    assert (len(labels), sum(labels)) == (rows, positives)


def test_the_window_holds_the_clicks_and_the_position_and_the_served_probability_are_found(tmp_path):
    lines = ["time,ad,adSlot,pctr,click,clicked_at"]
    for i in range(4000):
        time_s = 1_700_000_000 + i
        clicked_at = time_s + i * 7 % 7000 if i % 9 == 0 else ""
        lines.append(f"{time_s},a{i % 11},{i % 4},0.{i % 83 + 1:03},{int(i % 9 == 0)},{clicked_at}")
    (tmp_path / "log.csv").write_text("\n".join(lines))
    write_config(propose(tmp_path / "log.csv", TableOptions()), tmp_path / "streamer.toml")
    config = load_config(tmp_path / "streamer.toml")
    assert 6_800_000 < config.join.window <= 7_500_000
    assert (config.features.position, config.served.probability) == ("adSlot", "pctr")
