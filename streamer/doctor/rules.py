"""Do `each`, `where` and `unless` fit the events, and is one of them missing?"""

from collections.abc import Iterator

import numpy as np

from streamer.config import Source
from streamer.config.sources import Clicks
from streamer.doctor.findings import Finding, fault, ok, warning
from streamer.ingest.layouts import Fields, holds_pages, kind_filter, list_candidates
from streamer.ingest.sampling import Sampler
from streamer.ingest.shapes import fields_of, is_readable, problems_of
from streamer.monitoring.text import as_toml
from streamer.prepare.keys import Items, is_left_out

_MAX_SHOWN_VALUES = 8


def check_rules(sampler: Sampler, table: str) -> Iterator[Finding]:
    """`table` is the source's name in the configuration."""
    source = sampler.source
    messages = sampler.event_source.events(sampler.tail)
    messages = messages.take(np.flatnonzero(is_readable(problems_of(messages, source))))
    if not len(messages):
        return
    fields = fields_of(messages)
    if not isinstance(source, Clicks):
        yield from _check_each(source.list_path, fields)
    if source.where or source.unless:
        yield from _check_filters(source, table, sampler.items(sampler.tail), fields)
    elif where := kind_filter(fields, of_clicks=isinstance(source, Clicks)):
        ((name, kind),) = where.items()
        yield fault(
            "where",
            f"{source.topic!r} holds several kinds of event, and all are taken for {table}",
            f"Set {table}.where = {{ {as_toml(name)} = {as_toml(kind)} }}.",
        )


def _check_each(each: str | None, fields: Fields) -> Iterator[Finding]:
    lists = list_candidates(fields)
    pages = [name for name in lists if holds_pages(name, fields) and max(map(len, fields[name])) > 1]
    if each is None and pages:
        yield fault(
            "each",
            f"a message holds up to {max(map(len, fields[pages[0]]))} {as_toml(pages[0])}, "
            "but is taken for one impression, so they all get one score",
            f"Set impressions.each = {as_toml(pages[0])}, and add an item's own field to the id.",
        )
    elif each and not any(f"{name}.".startswith(f"{each}.") for name in fields):
        fix = f"Did you mean {as_toml(lists[0])}?" if lists else "Correct or remove it."
        yield fault(
            "each", f"no sampled message has the list {as_toml(each)}, so none gives an impression", fix
        )


def _check_filters(source: Source, table: str, items: Items, of_messages: Fields) -> Iterator[Finding]:
    left_out = is_left_out(items.keys.problems)
    readable = np.flatnonzero(is_readable(items.keys.problems))
    fields = {**of_messages, **fields_of(items.examples.take(readable).whole_events())}
    if len(left_out) and left_out.all():
        seen = "; ".join(_values_of(name, fields) for name in (*source.required, *source.excluded))
        yield fault(
            "where", f"where and unless leave out all of the latest {table}: {seen}", "Correct their values."
        )
        return
    # A flag is often sent only when it is set, so it may just be rare.
    for name in source.excluded.keys() - fields.keys():
        yield warning(
            "where", f"{table}.unless names {as_toml(name)}, which no sampled event has", "Check it."
        )
    yield ok("where", f"{np.count_nonzero(left_out):,} of the latest {len(left_out):,} events are no {table}")


def _values_of(name: str, fields: Fields) -> str:
    values = list(dict.fromkeys(repr(value)[:40] for value in fields.get(name, ())))
    return f"{as_toml(name)} is {', '.join(values[:_MAX_SHOWN_VALUES]) or 'absent'}"
