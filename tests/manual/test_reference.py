"""The reference pages say what the code does."""

import json
import re
import shlex
import tomllib

import msgspec
import pytest
import typer

from streamer.cli import app
from streamer.config import Config, parse_config
from streamer.config.values import Section
from streamer.events.limits import Problem
from streamer.formats import chunks, control, examples, rejects, snapshots
from streamer.formats.head import Head
from streamer.formats.positions import Position
from streamer.formats.rejects import Reject
from streamer.service import store
from streamer.training import state
from tests.manual.pages import PAGES, ROOT, blocks, keys, prose, read, rows
from tests.simulation.world import YEAR_2015, World

CONFIGURATION = "docs/reference/configuration.md"
ANY_FEATURES = {"features": {"crosses": [["a", "b"]]}}


@pytest.mark.parametrize(
    ("page", "heading", "struct"),
    [
        ("snapshots", "Chunk", chunks.Chunk),
        ("snapshots", "Metadata", chunks.SnapshotMetadata),
        ("snapshots", "Content", snapshots._Content),
        ("scoring", "Head", Head),
        ("examples", "Examples", examples._Message),
        ("positions", "Position", Position),
        ("state", "Header", state.Header),
        ("state", "RocksDB", store._Record),
        *(
            ("control", name, getattr(control, name))
            for name in ("Live", "Pin", "Struck", "Points", "Point", "Status")
        ),
    ],
)
def test_a_schema_lists_the_keys_that_are_written(page, heading, struct):
    assert set(keys(f"schemas/{page}.md", heading)) == set(struct.__struct_encode_fields__)


def test_the_schemas_describe_a_reject_and_every_reason():
    reject = json.loads(rejects.encode_reject(Reject("topic", 0, 0, Problem.EMPTY)))
    assert keys("schemas/examples.md", "Rejects") == list(reject)
    stated = {
        reason.strip("`"): meaning.lower() for reason, meaning in rows("schemas/events.md", "Limits")[2:]
    }
    assert stated == {problem.reason: problem.detail.lower() for problem in Problem if problem}


def test_every_configuration_key_is_documented():
    manual = read(CONFIGURATION)
    for table in msgspec.structs.fields(Config):
        if isinstance(table.type, type) and issubclass(table.type, Section):
            for key in table.type.__struct_fields__:
                assert f"`{table.name}.{key}`" in manual or f"`{key}`" in manual
        else:
            assert f"`{table.name}`" in manual


def test_the_stated_defaults_are_the_defaults():
    stated = [row[:2] for row in rows(CONFIGURATION) if row[1].startswith("`") and row[0] != "`kafka`"]
    settings = tomllib.loads("\n".join(f"{key.strip('`')} = {value.strip('`')}" for key, value in stated))
    settings["features"] |= ANY_FEATURES["features"]
    assert len(stated) > 25
    assert msgspec.structs.asdict(parse_config(settings)) == msgspec.structs.asdict(
        parse_config(ANY_FEATURES)
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_a_pages_links_commands_and_configurations_are_valid(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(linked), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]

    scripts = "".join(text for _, text in blocks(page, "sh"))
    lines = re.findall(r"`streamer ([^`]+)`", prose(page)) + re.findall(r"(?:^| )streamer ([a-z].*)", scripts)
    for line in lines:
        command, words = typer.main.get_command(app), shlex.split(line, comments=True)
        while words and not words[0].startswith("-") and hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        known = {"--help", *(name for each in command.params for name in (*each.opts, *each.secondary_opts))}
        assert {word for word in words if word.startswith("-")} <= known, line

    for _, text in blocks(page, "toml"):
        parse_config(ANY_FEATURES | tomllib.loads(text))


def test_the_worked_example_of_the_join():
    def at(clock):
        hours, minutes, seconds = map(int, clock.split(":"))
        return YEAR_2015 + 1000 * (3600 * hours + 60 * minutes + seconds)

    world, table = World(), rows("docs/join.md", "A worked example")[2:]
    world.send("impressions", [{"id": id_, "time": at(time)} for id_, time, *_ in table])
    clicks = [{"id": row[0], "time": at(time)} for row in table for time in row[2].split(", ") if time]
    world.send("clicks", sorted(clicks, key=lambda click: click["time"]))
    world.settle()
    assert world.labels() == {row[0]: int(row[3]) for row in table if row[3] != "duplicate"}
    assert "read {read} = examples {examples} + duplicates {duplicates}".format(**world.ledger()) in read(
        "docs/join.md"
    )
