"""`streamer init`: a first configuration."""

import shlex
from collections import Counter
from dataclasses import astuple
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streamer.cli.option_groups import with_option_groups
from streamer.cli.options import DEFAULT_CONFIG, option_in
from streamer.cli.source_options import ColumnArguments
from streamer.errors import StreamerError

if TYPE_CHECKING:
    from streamer.config import Config
    from streamer_replay.init import Proposal


_topics = partial(option_in, "To sample topics instead of a file")


@with_option_groups
def init(
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="A table, or sample events as JSON Lines.")
    ] = None,
    out: Annotated[
        Path, typer.Option("--config", "-c", metavar="FILE", help="The file to write. It must not exist.")
    ] = DEFAULT_CONFIG,
    clicks: Annotated[
        str | None,
        typer.Option(metavar="FILE|TOPIC", help="The clicks: a log that goes with FILE, or else a topic."),
    ] = None,
    *,
    table: ColumnArguments,
    impressions: Annotated[str | None, _topics("--impressions", "TOPIC", "The topic of impressions.")] = None,
    broker: Annotated[str | None, _topics("--broker", "HOST:PORT", "Default: 127.0.0.1:9092.")] = None,
    registry: Annotated[str | None, _topics("--schema-registry", "URL", "For Avro or Protobuf.")] = None,
    descriptor: Annotated[Path | None, _topics("--descriptor", "FILE", "A Protobuf descriptor set.")] = None,
    name: Annotated[str | None, _topics("--name", "NAME", "The pipeline's name. Default: ads.")] = None,
) -> None:
    """Write a new configuration that fits a table, sample events, two logs or two topics."""
    from streamer_replay.init import propose, write_config
    from streamer_replay.init.topics import propose_from_topics
    from streamer_replay.init.writing import already_exists

    if out.exists():
        raise already_exists(out)
    if file and not any((impressions, broker, registry, descriptor, name)):
        proposal = propose(file, table.table_options(), clicks)
    elif impressions and clicks and not file and not any(astuple(table)):
        proposal = propose_from_topics(broker, impressions, clicks, name or "ads", registry, descriptor)
    else:
        raise StreamerError("give either a FILE with its options, or --impressions TOPIC and --clicks TOPIC.")
    write_config(proposal, out)

    uses = ", ".join(f"{count} {use}" for use, count in sorted(Counter(proposal.features.values()).items()))
    print(f"Wrote {out} with these features: {uses}.")
    if proposal.each:
        print(f"Each item of {proposal.each!r} is one impression.")
    if proposal.position:
        print(f"{proposal.position!r} is taken for an ad's position on its page.")
    for flag, values in proposal.unless.items():
        print(f"Impressions whose {flag!r} is {' or '.join(values)} are not learned.")
    for column, reason in proposal.left_out.items():
        print(f"Left out {column!r}: {reason}.")
    for column, question in proposal.to_check.items():
        print(f"Check {column!r}: {question}.")
    config_option = [] if out == DEFAULT_CONFIG else ["-c", str(out)]
    if proposal.live:
        _describe_topics(proposal.live, proposal.matched)
        print(f"Next: streamer {shlex.join(['doctor', *config_option])}")
        return
    _describe_table(proposal)
    if proposal.label or clicks:
        needed = {
            "--clicks": clicks,
            "--label": proposal.label,
            "--click-time": proposal.window and proposal.click_time,
            "--columns": table.columns,
            "--time-format": table.time_format,
            "--decimal": table.decimal,
        }
        words = [word for option, value in needed.items() if value for word in (option, value)]
        print(f"Next: streamer evaluate {shlex.join([str(file), *words, *config_option])}")


def _describe_topics(config: "Config", matched: int) -> None:
    for source in (config.impressions, config.clicks):
        ids = " and ".join(map(repr, source.id_paths))
        kinds = "".join(f" where {name!r} is {values[0]!r}" for name, values in source.required.items())
        print(
            f"{source.topic}{kinds}: {source.format}, with the id in {ids} and the time in {source.time!r}."
        )
    if matched:
        print(f"{matched:,} sampled clicks match an impression. The window is {config.join.window}.")
    else:
        print("No sampled click matches an impression: the ids are a guess.")


def _describe_table(proposal: "Proposal") -> None:
    for role, found in (("id", proposal.id), ("time", proposal.time)):
        if not found:
            print(f"Found no {role} column; replay and evaluate make {role}s up. --{role} names one.")
    if click_file := proposal.click_file:
        print(
            f"{proposal.matched:,} clicks match an impression, with the id in "
            f"{' and '.join(map(repr, click_file.id))}. The window is {click_file.window}."
        )
    if proposal.window:
        print(
            f"{proposal.click_time!r} is taken for the time of the click: see --click-time. "
            f"The window is {proposal.window}."
        )
