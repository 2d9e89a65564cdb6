"""What the service has refused. The rejects topic only points at messages, so those are fetched."""

from collections import Counter, deque
from contextlib import suppress
from typing import Any, TypedDict

import msgspec
from confluent_kafka import KafkaException, Message

from streamer.config import Config, Source
from streamer.errors import check_format
from streamer.events.encoding import to_json
from streamer.events.redact import Redactor
from streamer.events.times import to_iso
from streamer.formats.rejects import REJECTS_FORMAT, RejectEntry
from streamer.ingest.sampling import Sampler
from streamer.ingest.shapes import decoded, detect_format, is_readable, problems_of
from streamer.kafka.cluster import Cluster
from streamer.kafka.errors import BrokerError, MissingTopic, describe
from streamer.kafka.pipeline import KafkaPipeline
from streamer.kafka.reader import value_of

#: Only the latest so many are counted, so that the command answers within seconds.
_MAX_COUNTED = 1_000_000
_PREVIEW_BYTES = 200


class RejectCount(TypedDict):
    topic: str
    reason: str
    detail: str
    count: int


class ShownReject(TypedDict):
    rejected_at: str
    topic: str
    partition: int
    offset: int
    reason: str
    #: The event, or else a note on why it cannot be shown.
    event: Any
    note: str | None


class RejectsReport(TypedDict):
    total: int
    #: False if older rejects were not counted.
    complete: bool
    counts: list[RejectCount]
    latest: list[ShownReject]


def read_rejects(config: Config, last: int = 10) -> RejectsReport:
    """Counts by topic and reason, and the `last` rejects."""
    cluster = Cluster.connect(config.kafka)
    name = config.topic("rejects")
    if not cluster.exists(name):
        raise BrokerError(f"the topic {name!r} does not exist: the service has not run yet.")
    counts = Counter[tuple[str, str, str]]()
    latest = deque[tuple[RejectEntry, int]](maxlen=last)
    decode = msgspec.json.Decoder(RejectEntry).decode
    with KafkaPipeline(config, cluster).open("rejects") as log:
        first_offset = log.extent().first_offset
        end_offset = log.committed_end_offset()
        for record in log.scan(max(first_offset, end_offset - _MAX_COUNTED), end_offset):
            with suppress(msgspec.DecodeError, UnicodeDecodeError):
                reject = decode(record.value)
                check_format(f"a message of {name!r}", reject.format, REJECTS_FORMAT)
                counts[reject.topic, reject.reason, reject.detail] += 1
                latest.append((reject, record.arrival_ms))
    shown = [_shown(reject, time_ms) for reject, time_ms in latest]
    for source in (config.impressions, config.clicks):
        if wanted := [each for each in shown if each["topic"] == source.topic]:
            _fetch_originals(config, source, cluster, wanted)
    return RejectsReport(
        total=counts.total(),
        complete=end_offset - first_offset <= _MAX_COUNTED,
        counts=[
            RejectCount(topic=topic, reason=reason, detail=detail, count=count)
            for (topic, reason, detail), count in counts.most_common()
        ],
        latest=shown,
    )


def _shown(reject: RejectEntry, time_ms: int) -> ShownReject:
    return ShownReject(
        rejected_at=to_iso(time_ms),
        topic=reject.topic,
        partition=reject.partition,
        offset=reject.offset,
        reason=reject.reason,
        event=None,
        note="no longer in its topic",
    )


def _fetch_originals(config: Config, source: Source, cluster: Cluster, rejects: list[ShownReject]) -> None:
    with suppress(MissingTopic), Sampler(config, source, cluster) as sampler:
        for reject in rejects:
            partition, offset = reject["partition"], reject["offset"]
            if offset in sampler.extent.get(partition, ()):
                for message in sampler.messages({partition: range(offset, offset + 1)}):
                    reject["event"], reject["note"] = _event_or_note(sampler, message)


def _event_or_note(sampler: Sampler, message: Message) -> tuple[Any, str | None]:
    value = value_of(message)
    config = sampler.config
    # What the join reads is shown too, since it is why the event was refused.
    kept = config.kept_paths and (*config.kept_paths, *sampler.source.paths)
    redactor = Redactor(config.examples.drop, kept)
    try:
        events = sampler.event_source.events([message])
    except KafkaException as error:
        return None, describe(error)
    if is_readable(problems_of(events, sampler.source))[0]:
        return msgspec.json.decode(to_json(decoded(redactor.redact(events).event(0)))), None
    note = f"{len(value):,} bytes"
    if (actual := detect_format([value], sampler.source)) not in (None, sampler.source.format):
        note += f" of {actual}"
    if value and (config.examples.drop or kept):
        return None, f"{note}, not shown: they may hold fields that [examples] leaves out"
    return None, f"{note}: {repr(value[:_PREVIEW_BYTES])[1:]}" if value else note
