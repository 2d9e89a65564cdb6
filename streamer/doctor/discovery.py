"""Works out how to read and join topics that have no configuration yet."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from confluent_kafka import Message
from msgspec.structs import replace

from streamer.config import Config, Source
from streamer.config.sources import HEADERS, KEY, TIMESTAMP, Clicks
from streamer.doctor.cohort import Cohort, IdChoice, draw_cohort
from streamer.errors import StreamerError
from streamer.events.batch import Batch
from streamer.faults.lateness import propose_window
from streamer.ingest.decoders import explain_ids_in_headers
from streamer.ingest.layouts import holds_pages, kind_filter, list_candidates
from streamer.ingest.sampling import Sampler
from streamer.ingest.shapes import (
    detect_format,
    detect_time,
    fields_of,
    is_readable,
    problems_of,
    show_unread_time,
)
from streamer.ingest.source import EventSource
from streamer.kafka.cluster import Cluster
from streamer.kafka.reader import value_of
from streamer.prepare.keys import is_left_out

#: Any part of a record may turn out to hold the id, the time or the kind.
_RECORD_FIELDS = (KEY, TIMESTAMP, HEADERS)
#: In a topic of several kinds, this many records have some clicks.
_MIXED_RECORDS = 20_000
#: Read as pages, about as many clicks must match as when read flat. Both shares are rough.
_MIN_SHARE_OF_FLAT_MATCHES = 0.7

_Source = TypeVar("_Source", bound=Source)


@dataclass(frozen=True)
class Detection:
    #: With the formats, kinds, list, times and window that were found, and the ids if any click matched.
    config: Config
    #: How many sampled clicks match an impression by those ids.
    matched: int
    #: A sample, from which to propose features.
    impressions: Batch
    #: The matches, as a share of the clicks that the sample should have drawn.
    matched_share: float = 0


def discover(config: Config) -> Detection:
    """`config` gives the connection, the topics, any descriptor set, and the shortest window to propose."""
    cluster = Cluster.connect(config.kafka)
    impressions, latest = _detect_source(config, config.impressions, cluster)
    if not len(latest):
        raise StreamerError(f"the topic {impressions.topic!r} holds no events to sample yet.")
    clicks, latest_clicks = _detect_source(config, config.clicks, cluster)
    if not len(latest_clicks) and not clicks.descriptor:
        clicks = replace(clicks, format=impressions.format, time=impressions.time)
    config = replace(config, impressions=impressions, clicks=clicks)

    fields = fields_of(latest)
    flat = _join(config, cluster, has_clicks=len(latest_clicks) > 0)
    for name in list_candidates(fields):
        as_pages = replace(config, impressions=replace(impressions, each=name))
        paged = _join(as_pages, cluster, has_clicks=len(latest_clicks) > 0)
        names_an_item = any(f"{path}.".startswith(f"{name}.") for path in paged.config.impressions.id_paths)
        is_likely = holds_pages(name, fields) or (paged.matched and names_an_item)
        if is_likely and paged.matched_share >= _MIN_SHARE_OF_FLAT_MATCHES * flat.matched_share:
            return paged
    return flat


def _join(config: Config, cluster: Cluster, has_clicks: bool) -> Detection:
    with Sampler(config, config.impressions, cluster, more_paths=_RECORD_FIELDS) as impressions:
        if not has_clicks:
            return Detection(config, 0, impressions.decode(impressions.tail).events)
        with Sampler(config, config.clicks, cluster, more_paths=_RECORD_FIELDS) as clicks:
            cohort = draw_cohort(impressions, clicks)
    if (best := cohort.best_ids()) is None:
        return Detection(config, 0, cohort.impressions.events)
    share = float(best.matches.weights.sum() / max(cohort.expected_clicks, 1))
    return Detection(_with_ids(cohort, best), len(best.matches.delay_ms), cohort.impressions.events, share)


def _with_ids(cohort: Cohort, best: IdChoice) -> Config:
    config = cohort.config
    window = propose_window(config.join.window, cohort.delays(best.matches))
    return replace(
        config,
        impressions=replace(config.impressions, id=best.impression_fields),
        clicks=replace(config.clicks, id=best.click_fields),
        join=replace(config.join, window=window),
    )


def _detect_source(config: Config, source: _Source, cluster: Cluster) -> tuple[_Source, Batch]:
    """The source with its format, kind and time, and its latest events. Those are none in an empty topic."""
    source = replace(source, where={})
    with Sampler(config, source, cluster) as sampler:
        messages = sampler.latest(_MIXED_RECORDS) if config.shares_a_topic else sampler.tail
    if not messages:
        return source, Batch.of([])
    source, events = _detect_format(config, source, messages)

    where = kind_filter(fields_of(events, len(events)), of_clicks=isinstance(source, Clicks))
    if config.shares_a_topic and not where:
        kind = "clicks" if isinstance(source, Clicks) else "impressions"
        raise StreamerError(
            f"found no field or header that marks the {kind} among the latest events of {source.topic!r}. "
            "Write the configuration by hand, with a `where` for each kind, and run `streamer doctor`."
        )
    source = replace(source, where=where)
    events = events.take(np.flatnonzero(~is_left_out(problems_of(events, source))))
    time = detect_time(events, source)
    if time is None and (unread := show_unread_time(events, source)):
        raise StreamerError(
            f"found no time in the events of {source.topic!r}. {unread}"
            f'Write the configuration by hand, with time = "{TIMESTAMP}" if no field will do.'
        )
    return replace(source, time=time or TIMESTAMP), events


def _detect_format(config: Config, source: _Source, messages: Sequence[Message]) -> tuple[_Source, Batch]:
    """The source with its format, and the messages that it can read."""
    source = _with_format(config, source, messages)
    events = EventSource(config, source, _RECORD_FIELDS).events(messages)
    events = events.take(np.flatnonzero(is_readable(problems_of(events, source))))
    if not len(events):
        raise StreamerError(f"the schema registry has no schema that fits the events in {source.topic!r}.")
    return source, events


def _with_format(config: Config, source: _Source, messages: Sequence[Message]) -> _Source:
    values = list(map(value_of, messages))
    # A click may be no more than a key.
    found = detect_format(values, source) if any(values) else "json"
    if found in ("msgpack", "json"):
        return replace(source, format=found, descriptor=None, message=None)
    if cause := explain_ids_in_headers(messages, source):
        raise StreamerError(f"cannot read the events in {source.topic!r}. {cause}")
    if source.descriptor:
        from streamer.ingest.protobuf import detect_message  # It needs its extra.

        if (message := source.message or detect_message(source.descriptor, values)) is None:
            raise StreamerError(
                f"no message type in {source.descriptor} fits the events in {source.topic!r}."
            )
        return replace(source, message=message)
    if found is None:
        raise StreamerError(
            f"the events in {source.topic!r} are not maps in msgpack, JSON or Confluent's Avro. "
            "If they are Protobuf, give --descriptor FILE."
        )
    if not config.schema_registry.get("url"):
        raise StreamerError(
            f"the events in {source.topic!r} are Avro or Protobuf. Give --schema-registry URL."
        )
    from streamer.ingest.registry import TopicSchemas  # It needs one of the two extras.

    return replace(source, format=TopicSchemas(config.schema_registry, source.topic).format_of(values))
