"""Do the events decode, and do they have the fields that the configuration names?"""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from confluent_kafka import Message

from streamer.config import Config, Source
from streamer.config.expressions import Expression
from streamer.doctor.findings import Finding, fault, ok, warning
from streamer.events.batch import Batch
from streamer.events.examples import Examples
from streamer.events.limits import Problem
from streamer.events.redact import Redactor
from streamer.features.rules import Rules
from streamer.features.survey import FieldReport, Survey
from streamer.ingest.decoders import explain_ids_in_headers
from streamer.ingest.sampling import Sampler
from streamer.ingest.shapes import (
    detect_format,
    detect_time,
    fields_of,
    is_readable,
    nearest,
    show_unread_time,
)
from streamer.kafka.reader import value_of
from streamer.monitoring.text import as_toml
from streamer.prepare.keys import KeyReader, is_left_out
from streamer.prepare.pages import split_pages

#: Rejecting more than this share of events points to the configuration, and not to a few bad events.
_MAX_REFUSED_SHARE = 0.1
_MAX_LISTED_FIELDS = 20


def check_decoding(sampler: Sampler, table: str) -> Finding:
    """`table` is the source's name in the configuration."""
    source = sampler.source
    if not sampler.tail:
        return warning("format", f"{source.topic!r} holds no events to check", "Run this again when it does.")
    items = KeyReader(source).items(sampler.event_source.events(sampler.tail))
    wanted = np.flatnonzero(~is_left_out(items.keys.problems))
    problems = items.keys.problems[wanted]
    latest = [sampler.tail[index] for index in items.message_of[wanted]]
    if not problems.any():
        return ok("format", f"the latest {len(latest):,} {table} are {source.format}, with an id and a time")
    events = items.examples.take(wanted).whole_events()
    # If both id and time are wrong, report the time: only once that is right can a matching id be found.
    time_problems = sampler.items(sampler.tail).keys.problems[wanted]
    if np.mean(time_problems != 0) > 0.5:
        problems = time_problems
    refused = np.flatnonzero(problems)
    problem = Problem(Counter(problems[refused].tolist()).most_common(1)[0][0])
    message = f"{len(refused):,} of the latest {len(latest):,} {table} would be rejected: {problem.detail}"
    see_rejects = "`streamer rejects` shows such events."
    # In a small topic, one or two bad events are over the share but prove nothing.
    if len(refused) <= max(_MAX_REFUSED_SHARE * len(latest), min(2, len(latest) / 2)):
        return warning("format", message, see_rejects)
    readable = events.take(np.flatnonzero(is_readable(problems)))
    if problem in (Problem.NO_ID, Problem.BAD_ID):
        return _wrong_id(message, source, table, readable)
    if problem in (Problem.NO_TIME, Problem.BAD_TIME):
        return _wrong_time(message, source, table, readable)
    if problem in (Problem.MALFORMED, Problem.NOT_A_MAP):
        return _wrong_format(message, source, table, [latest[index] for index in refused])
    return fault("format", message, see_rejects)


def _wrong_id(message: str, source: Source, table: str, events: Batch) -> Finding:
    known = fields_of(events)
    name = next((name for name in source.id_paths if name not in known), source.id_paths[0])
    near = nearest(name, known.keys() - {name})
    fix = f"Did you mean {as_toml(near)}?" if near else f"Correct {table}.id. {_listing(known)}"
    return fault("id", f"{message} ({table}.id names {as_toml(name)})", fix)


def _wrong_time(message: str, source: Source, table: str, events: Batch) -> Finding:
    found = detect_time(events, source)
    fix = f"Set {table}.time = {as_toml(found)}." if found else f"Correct it. {_listing(fields_of(events))}"
    unread = "" if found else show_unread_time(events, source)
    return fault("time", f"{message} ({table}.time is {as_toml(source.time)})", unread + fix)


def _wrong_format(message: str, source: Source, table: str, refused: list[Message]) -> Finding:
    actual = detect_format(list(map(value_of, refused)), source)
    if actual not in ("msgpack", "json") and (cause := explain_ids_in_headers(refused, source)):
        fix = cause
    elif source.descriptor and actual in (None, "protobuf"):
        fix = f"They do not fit {source.message}. Check {table}.message and {table}.descriptor."
    elif actual is None:
        fix = "They are not maps in msgpack, JSON or Confluent's Avro. Check the topic's name and producer."
        fix += f' Protobuf needs {table}.format = "protobuf" and a descriptor.'
    elif actual != source.format:
        fix = f'Set {table}.format = "{actual}"{", with [schema_registry]" if actual == "avro" else ""}.'
    else:
        fix = f"The registry has no {actual.title()} schema that fits them. Check schema_registry.url."
    return fault("format", f'{message} ({table}.format is "{source.format}")', fix)


def check_fields(config: Config, impressions: Batch) -> Iterator[Finding]:
    """An absent field may just be rare. It is a fault only if another is named alike, or all are absent."""
    known = fields_of(impressions)
    reports = _survey(config, impressions)
    absent = [report.name for report in reports if report.is_absent]
    read = {path for report in reports for path in Expression.parse(report.name).paths}
    unused = known.keys() - read - {*config.impressions.id_paths, config.impressions.time}
    for report in reports:
        field = f"the field {as_toml(report.name)}"
        if report.is_unusable:
            share = f"{report.unusable:,} of {report.used + report.unusable:,} sampled impressions with it"
            yield (warning if report.used else fault)(
                "fields",
                f"{field} is unusable in {share}: {report.why}",
                "Correct the field, or how it is listed.",
            )
        elif report.is_absent:
            lacking = [path for path in Expression.parse(report.name).paths if path not in known]
            near = nearest(lacking[0], unused) if lacking else None
            yield (fault if near or len(absent) == len(reports) else warning)(
                "fields",
                f"{field} never appears in {len(impressions):,} sampled impressions"
                + (f": {report.why}" if report.why else ""),
                f"Did you mean {as_toml(near)}?" if near else f"Correct or remove it. {_listing(known)}",
            )
    for name in config.examples.drop:
        if len(Redactor([name]).redact(impressions).used) == len(impressions.used):
            absent.append(name)
            near = nearest(name, unused - set(config.examples.drop))
            yield (fault if near else warning)(
                "fields",
                f"examples.drop names {as_toml(name)}, "
                f"which none of {len(impressions):,} sampled impressions has",
                f"Did you mean {as_toml(near)}? That field is kept." if near else "Check its spelling.",
            )
    if not absent and not any(report.is_unusable for report in reports):
        yield ok("fields", "every configured field appears")


def _survey(config: Config, impressions: Batch) -> list[FieldReport]:
    """The features and slices, in the impressions as a learner would get them."""
    events = Redactor(config.examples.drop).redact(impressions)
    contexts = context_of = None
    if config.impressions.each:
        events, contexts, context_of, _, _ = split_pages(events, config.impressions.each)
    unlabelled = np.zeros(len(events), np.int64), np.zeros(len(events), np.uint8)
    examples = Examples(events, *unlabelled, contexts=contexts, context_of=context_of)
    return Survey(config.features, Rules.of(config), config.monitoring.slices).report(examples)


def _listing(known: dict[str, list[object]]) -> str:
    names = ", ".join(map(as_toml, list(known)[:_MAX_LISTED_FIELDS]))
    return f"The events have {names}{' and more' if len(known) > _MAX_LISTED_FIELDS else ''}."
