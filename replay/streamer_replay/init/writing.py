"""A proposal as a commented TOML file."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from streamer.config import Source
from streamer.config.schema import Join
from streamer.errors import ConfigError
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
        f"name = {_quote(live.name if live else 'ads')}"
        "  # The prefix of the topics and consumer groups that Streamer creates.",
        "",
        "[kafka]  # Any librdkafka property. Variables like STREAMER_KAFKA_SASL_PASSWORD add to these.",
        f'"bootstrap.servers" = {_quote(servers)}',
        "",
        *(["[schema_registry]", f"url = {_quote(registry)}", ""] if registry else []),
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
            f"position = {_quote(proposal.position)}",
        ]
    if name := proposal.served_probability:
        lines += ["", "[served]  # What scorers answered, as logged.", f"probability = {_quote(name)}"]
    if proposal.doubts:
        lines += ["", "# To check:"]
        lines += [f"#   {_quote(name)}: {doubt}" for name, doubt in proposal.doubts.items()]
    if proposal.left_out:
        lines += ["", "# Left out:"]
        lines += [f"#   {_quote(name)}: {reason}" for name, reason in proposal.left_out.items()]
    return "\n".join(lines) + "\n"


def _source_for_file(topic: str, proposal: Proposal) -> list[str]:
    taken = {fold_name(name) for name in (*proposal.features, *proposal.left_out)}
    no_id = "" if proposal.id else "  # No column was found. Replay makes ids up."
    no_time = "" if proposal.time else "  # No column was found. Replay makes times up."
    return [
        f"topic = {_quote(topic)}",
        f'format = "{"json" if proposal.is_json_events else "msgpack"}"  # "msgpack", "json" or "avro"',
        f"id = {_one_or_list(proposal.id or (_unused_name('id', taken),))}{no_id}",
        f"time = {_quote(proposal.time or _unused_name('time', taken))}{no_time}",
    ]


def _impression_rules(proposal: Proposal) -> Iterator[str]:
    if proposal.each:
        yield f"each = {_quote(proposal.each)}  # Each item of this list is one impression."
    if proposal.unless:
        yield f"unless = {_conditions(proposal.unless)}  # Bots and tests are counted, and not learned."


def _conditions(conditions: Mapping[str, Sequence[object]]) -> str:
    """Values compare as categories, so the text "1" stands for the number too."""
    texts = {name: list(map(str, values)) for name, values in conditions.items()}
    return (
        "{ " + ", ".join(f"{_quote(name)} = {_one_or_list(values)}" for name, values in texts.items()) + " }"
    )


def _protobuf_keys(source: Source, folder: Path) -> Iterator[str]:
    if source.descriptor and source.message:
        yield f"descriptor = {_quote(os.path.relpath(source.descriptor, folder))}"
        yield f"message = {_quote(source.message)}"


def _sampled_source(source: Source, proposal: Proposal, folder: Path) -> list[str]:
    return [
        f"topic = {_quote(source.topic)}",
        f"format = {_quote(source.format)}",
        *_protobuf_keys(source, folder),
        *([f"where = {_conditions(source.required)}"] if source.where else []),
        f"id = {_one_or_list(source.id_paths)}"
        + ("" if proposal.matched else "  # A guess: no sampled click matched."),
        f"time = {_quote(source.time)}",
    ]


def _one_or_list(names: Sequence[str]) -> str:
    return _quote(names[0]) if len(names) == 1 else f"[{', '.join(map(_quote, names))}]"


def _unused_name(name: str, taken: set[str]) -> str:
    """A name for a made-up id or time that does not overwrite one of the table's columns."""
    return _unused_name(f"event_{name}", taken) if name in taken else name


def _one_per_line(names: Sequence[str]) -> str:
    return "[\n" + "".join(f"    {_quote(name)},\n" for name in names) + "]" if names else "[]"


def _quote(text: str) -> str:
    """A TOML string. JSON escapes the same characters, except for DEL."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")
