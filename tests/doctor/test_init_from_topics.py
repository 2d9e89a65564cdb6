import subprocess
import sys

import pytest

from streamer.config import load_config
from streamer.doctor.examination import examine
from streamer.errors import StreamerError
from streamer.events.times import to_iso
from streamer_replay.init import write_config
from streamer_replay.init.topics import propose_from_topics
from tests.doctor.traffic import MINUTE_MS, fill, traffic


def proposed(pipeline):
    given = pipeline.config
    proposal = propose_from_topics(
        given.kafka["bootstrap.servers"], given.impressions.topic, given.clicks.topic, given.name
    )
    write_config(proposal, pipeline.folder / "new.toml")
    return load_config(pipeline.folder / "new.toml")


def test_each_topic_gets_its_own_format_id_and_time(pipeline):
    impressions, clicks = traffic(minutes=600, delay_ms=10 * MINUTE_MS)
    fill(pipeline, impressions, [])
    pipeline.configure(clicks={"format": "msgpack"})
    shown_ms = {each["view"]["key"]: each["shown_at"] for each in impressions}
    pipeline.send("clicks", [{"shown_at": shown_ms[c["ref"]], **c, "at": to_iso(c["at"])} for c in clicks])
    config = proposed(pipeline)
    assert (config.impressions, config.clicks) == (pipeline.config.impressions, pipeline.config.clicks)
    assert (config.features.categorical, config.features.numeric) == (("ad", "user.country"), ("price",))
    assert 30 * MINUTE_MS <= config.join.window <= 50 * MINUTE_MS
    assert {finding.level for finding in examine(config)} == {"ok"}


def test_a_request_with_several_ads_gives_a_compound_id(pipeline):
    events = [
        {"request": f"r{i // 3}", "slot": i % 3, "ts": 1_700_000_000 + i, "os": i % 2} for i in range(900)
    ]
    pipeline.create_topics(1, 1)
    pipeline.send("impressions", events)
    pipeline.send(
        "clicks", [{"request": e["request"], "slot": e["slot"], "ts": e["ts"] + 9} for e in events[::7]]
    )
    config = proposed(pipeline)
    assert config.impressions.id == config.clicks.id == ("request", "slot")


def test_without_clicks_the_ids_are_called_a_guess_and_without_impressions_nothing_is_written(pipeline):
    fill(pipeline, [], [])
    with pytest.raises(StreamerError, match="holds no events"):
        proposed(pipeline)
    pipeline.send("impressions", traffic(count=200)[0])
    assert proposed(pipeline).clicks.format == "json"
    assert "A guess" in (pipeline.folder / "new.toml").read_text()


@pytest.mark.parametrize(
    ("kind", "indexes", "payload"), [("Avro", b"", b"\0\x08abcd\2"), ("Protobuf", b"\0", b"\n\4abcd")]
)
def test_schema_ids_in_headers_are_named_by_init_and_doctor(pipeline, kind, indexes, payload):
    """This Avro starts with a zero byte, as if its id came before it."""
    fill(pipeline, [], [])
    pipeline.send("impressions", [payload] * 20, headers={"__value_schema_id": b"\1" + bytes(16) + indexes})
    cause = f"They are {kind} with the schema's id in the header __value_schema_id"
    with pytest.raises(StreamerError, match=cause):
        proposed(pipeline)
    assert any(cause in str(finding.fix) for finding in examine(pipeline.config))


def test_the_command_needs_neither_duckdb_nor_pyarrow(pipeline):
    fill(pipeline, *traffic(count=500))
    given = pipeline.config
    # Importing a module that is None in sys.modules fails as if it were not installed.
    program = (
        "import sys; sys.modules.update(duckdb=None, pyarrow=None); from streamer.cli import main; main()"
    )
    options = ["--impressions", given.impressions.topic, "--clicks", given.clicks.topic]
    options += ["--broker", given.kafka["bootstrap.servers"], "-c", pipeline.folder / "new.toml"]
    subprocess.run([sys.executable, "-c", program, "init", *options], check=True)
    config = load_config(pipeline.folder / "new.toml")
    assert (config.impressions.id, config.features.numeric) == ("view.key", ("price",))
