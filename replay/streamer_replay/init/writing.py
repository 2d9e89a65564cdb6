"""A proposal as a commented TOML file."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from streamer.config import Source
from streamer.config.schema import Join
from streamer.errors import ConfigError
from streamer.monitoring.text import as_toml
from streamer_replay.init.proposal import Proposal
from streamer_replay.spellings import fold_name

_COMMENTS_BY_USE = {
    "categorical": "Each value is a category. A list gives one for each item.",
    "numeric": "Amounts, put into buckets on a log scale.",
    "text": "Free text, split into words.",
    "vectors": "Lists of numbers in which the place matters, such as embeddings.",
}


def write_config(proposal: Proposal, path: Path) -> None:
    """Write a new file. One that exists is left as it is."""
    text = _render(proposal, path.parent)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise already_exists(path) from None


def already_exists(path: Path) -> ConfigError:
    return ConfigError(f"{path} exists already. Remove it, or name another file with -c FILE.")


def _render(proposal: Proposal, folder: Path) -> str:
    live = proposal.live
    if live:
        impressions = _sampled_source(live.impressions, proposal, folder)
        clicks = _sampled_source(live.clicks, proposal, folder)
    else:
        impressions = _source_for_file("impressions", proposal)
        clicks = _source_for_file("clicks", proposal)
    window = live.join.window if live else proposal.window or Join().window
    if click_file := proposal.click_file:
        of_clicks = replace(
            proposal, id=click_file.id, time=click_file.time, is_json_events=click_file.is_json
        )
        clicks = _source_for_file("clicks", of_clicks)
        window = click_file.window
    servers = live.kafka["bootstrap.servers"] if live else "127.0.0.1:9092"
    registry = live and live.schema_registry.get("url")
    lines = [
        "# Proposed by `streamer init` from a sample. Check it against what you know of your events.",
        f"name = {as_toml(live.name if live else 'ads')}"
        "  # The prefix of the topics and consumer groups that Streamer creates.",
        "",
        "[kafka]  # Any librdkafka property. Variables like STREAMER_KAFKA_SASL_PASSWORD add to these.",
        f'"bootstrap.servers" = {as_toml(servers)}',
        "",
        *(["[schema_registry]", f"url = {as_toml(registry)}", ""] if registry else []),
        "[impressions]  # In live events, a time is an epoch number or ISO 8601 text.",
        *impressions,
        *_impression_rules(proposal),
        "",
        "[clicks]  # A click carries the id of its impression.",
        *clicks,
        "",
        "[join]",
        f'window = "{window}"  # A click counts up to this long after its impression.',
        "",
        "[features]",
    ]
    for use, comment in _COMMENTS_BY_USE.items():
        names = [name for name in proposal.features if proposal.features[name] == use]
        lines += [f"# {comment}", f"{use} = {_one_per_line(names)}"]
    lines += ['# Fields whose combination matters, like [["ad_id", "site"]]. More are found.', "crosses = []"]
    if proposal.position:
        lines += [
            "# The field that `rank` sets to each slot's position.",
            f"position = {as_toml(proposal.position)}",
        ]
    if name := proposal.served_probability:
        lines += ["", "[served]  # What scorers answered, as logged.", f"probability = {as_toml(name)}"]
    if proposal.to_check:
        lines += ["", "# To check:"]
        lines += [f"#   {as_toml(name)}: {question}" for name, question in proposal.to_check.items()]
    if proposal.left_out:
        lines += ["", "# Left out:"]
        lines += [f"#   {as_toml(name)}: {reason}" for name, reason in proposal.left_out.items()]
    return "\n".join(lines) + "\n"


def _source_for_file(topic: str, proposal: Proposal) -> Iterator[str]:
    taken = {fold_name(name) for name in (*proposal.features, *proposal.left_out)}
    no_id = "" if proposal.id else "  # No column was found. Replay makes ids up."
    no_time = "" if proposal.time else "  # No column was found. Replay makes times up."
    yield f"topic = {as_toml(topic)}"
    yield f'format = "{"json" if proposal.is_json_events else "msgpack"}"  # "msgpack", "json" or "avro"'
    yield f"id = {as_toml(proposal.id or _unused_name('id', taken))}{no_id}"
    yield f"time = {as_toml(proposal.time or _unused_name('time', taken))}{no_time}"


def _impression_rules(proposal: Proposal) -> Iterator[str]:
    if proposal.each:
        yield f"each = {as_toml(proposal.each)}  # Each item of this list is one impression."
    if proposal.unless:
        yield f"unless = {_conditions(proposal.unless)}  # Bots and tests are counted, and not learned."


def _conditions(conditions: Mapping[str, Sequence[object]]) -> str:
    """Values compare as categories, so the text "1" stands for the number too."""
    texts = {name: list(map(str, values)) for name, values in conditions.items()}
    return "{ " + ", ".join(f"{as_toml(name)} = {as_toml(values)}" for name, values in texts.items()) + " }"


def _sampled_source(source: Source, proposal: Proposal, folder: Path) -> Iterator[str]:
    yield f"topic = {as_toml(source.topic)}"
    yield f"format = {as_toml(source.format)}"
    if source.descriptor and source.message:
        yield f"descriptor = {as_toml(os.path.relpath(source.descriptor, folder))}"
        yield f"message = {as_toml(source.message)}"
    if source.where:
        yield f"where = {_conditions(source.required)}"
    guess = "" if proposal.matched else "  # A guess: no sampled click matched."
    yield f"id = {as_toml(source.id_paths)}{guess}"
    yield f"time = {as_toml(source.time)}"


def _unused_name(name: str, taken: set[str]) -> str:
    """A name for a made-up id or time that does not overwrite one of the table's columns."""
    return _unused_name(f"event_{name}", taken) if name in taken else name


def _one_per_line(names: Sequence[str]) -> str:
    return "[\n" + "".join(f"    {as_toml(name)},\n" for name in names) + "]" if names else "[]"
