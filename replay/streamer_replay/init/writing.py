"""A proposal as a commented TOML file."""

import json
from collections.abc import Sequence
from pathlib import Path

from streamer.config import Source
from streamer.errors import ConfigError
from streamer_replay.init.proposal import Proposal
from streamer_replay.sheet import fold

_USES = {
    "categorical": "Each value is a category. A list gives one for each item.",
    "numeric": "Amounts, put into buckets on a log scale.",
    "text": "Free text, split into words.",
}


def write_config(proposal: Proposal, path: Path) -> None:
    """Write a new file. One that exists is left as it is."""
    text = _render(proposal)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise already_exists(path) from None


def already_exists(path: Path) -> ConfigError:
    return ConfigError(f"{path} exists already. Remove it, or name another file with -c FILE.")


def _render(proposal: Proposal) -> str:
    live = proposal.live
    impressions, clicks = (
        (_found(live.impressions, proposal), _found(live.clicks, proposal)) if live else _guessed(proposal)
    )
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
        "",
        "[clicks]  # A click carries the id of its impression.",
        *clicks,
        "",
        "[join]",
        f'window = "{live.join.window if live else "15m"}"'
        "  # A click counts up to this long after its impression.",
        "",
        "[features]",
    ]
    for use, comment in _USES.items():
        names = [name for name in proposal.features if proposal.features[name] == use]
        lines += [f"# {comment}", f"{use} = {_column(names)}"]
    lines += ['# Fields whose combination matters, like [["ad_id", "position"]].', "crosses = []"]
    if proposal.left_out:
        lines += ["", "# Left out:"]
        lines += [f"#   {_quote(name)}: {reason}" for name, reason in proposal.left_out.items()]
    return "\n".join(lines) + "\n"


def _guessed(proposal: Proposal) -> tuple[list[str], list[str]]:
    taken = {fold(name) for name in (*proposal.features, *proposal.left_out)}
    no_id = "" if proposal.id else "  # No column was found. Replay makes ids up."
    no_time = "" if proposal.time else "  # No column was found. Replay makes times up."
    source = [
        f'format = "{"json" if proposal.is_json_events else "msgpack"}"  # "msgpack", "json" or "avro"',
        f"id = {_id(proposal.id or (_unused('id', taken),))}{no_id}",
        f"time = {_quote(proposal.time or _unused('time', taken))}{no_time}",
    ]
    return ['topic = "impressions"', *source], ['topic = "clicks"', *source]


def _found(source: Source, proposal: Proposal) -> list[str]:
    return [
        f"topic = {_quote(source.topic)}",
        f"format = {_quote(source.format)}",
        f"id = {_id(source.id_paths)}"
        + ("" if proposal.matched else "  # A guess: no sampled click matched."),
        f"time = {_quote(source.time)}",
    ]


def _id(names: Sequence[str]) -> str:
    return _quote(names[0]) if len(names) == 1 else f"[{', '.join(map(_quote, names))}]"


def _unused(name: str, taken: set[str]) -> str:
    return _unused(f"event_{name}", taken) if name in taken else name


def _column(names: Sequence[str]) -> str:
    return "[\n" + "".join(f"    {_quote(name)},\n" for name in names) + "]" if names else "[]"


def _quote(text: str) -> str:
    """JSON's strings are TOML's, but for one control character."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")
