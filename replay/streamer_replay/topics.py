"""Makes sure that replay writes only to topics of its own.

Replayed events in a production topic would be learned as real. So every replayed record has a header, and a
topic that holds any record without it is refused.
"""

import time
from collections.abc import Iterator

from confluent_kafka import OFFSET_BEGINNING, KafkaException, Message

from streamer.config import Config, Source
from streamer.config.sources import is_record_field
from streamer.errors import StreamerError
from streamer.events.batch import Batch
from streamer.events.encoding import from_json
from streamer.kafka.cluster import Cluster
from streamer.kafka.errors import BrokerError, describe
from streamer.kafka.reader import Reader
from streamer.kafka.topics import create_topic
from streamer.prepare.keys import KeyReader

REPLAY_HEADER = "streamer.replay"
#: Of a topic that replay creates: enough to try several joiners.
_PARTITIONS = 4
#: A broker that sends nothing for this long, though records are unread, is taken to be down.
_MAX_SILENCE_S = 30


class ForeignRecords(StreamerError):
    """A topic holds real traffic, which a replay would poison."""


def prepare_topics(config: Config) -> int:
    """Check every record of both topics, then create those that are missing.

    Returns the time of the latest impression of earlier replays, or 0.
    """
    for source in (config.impressions, config.clicks):
        if source.format not in ("msgpack", "json"):
            raise StreamerError(
                f'replay does not write {source.format.title()}. Give it the format "msgpack" or "json".'
            )
        if of_record := next(filter(is_record_field, source.paths), None):
            raise StreamerError(f"replay cannot write {of_record!r}. Give it a field of the event instead.")
    cluster = Cluster.connect(config.kafka)
    try:
        last_values = _check_only_replayed(cluster, config, config.impressions)
        _check_only_replayed(cluster, config, config.clicks)
        for source in (config.impressions, config.clicks):
            create_topic(cluster, source.topic, _PARTITIONS)
    except KafkaException as error:
        raise BrokerError(f"cannot check the topics before replaying: {describe(error)}") from None
    if not last_values:
        return 0
    events = Batch.of(from_json(last_values) if config.impressions.format == "json" else last_values)
    keys = KeyReader(config.impressions).read(events)
    return int(keys.time_ms[keys.problems == 0].max(initial=0))


def _check_only_replayed(cluster: Cluster, config: Config, source: Source) -> list[bytes]:
    """Returns the last value of each partition."""
    last_values = {}
    for message in _records(cluster, config, source.topic):
        if REPLAY_HEADER not in dict(message.headers() or ()):
            raise ForeignRecords(
                f"the topic {source.topic!r} holds records that no replay wrote (partition "
                f"{message.partition()}, offset {message.offset()}), so nothing was sent. "
                "Name other topics under [impressions] and [clicks]; replay creates them."
            )
        last_values[message.partition()] = message
    return [message.value() or b"" for message in last_values.values()]


def _records(cluster: Cluster, config: Config, name: str) -> Iterator[Message]:
    if not cluster.exists(name):
        return
    topic = cluster.topic(name)
    ends = cluster.end_offsets(topic)
    unread = {partition for partition, at in cluster.first_offsets(topic).items() if at < ends[partition]}
    if not unread:
        return
    # Uncommitted records count too: a producer with an open transaction is using the topic.
    everything = {"isolation_level": "read_uncommitted", "auto_offset_reset": "earliest"}
    with Reader(config.kafka, name, f"{config.name}.replay", {}, **everything) as reader:
        reader.read_from(dict.fromkeys(unread, OFFSET_BEGINNING))
        heard_s = time.monotonic()
        while unread:
            messages, ended = reader.read(10_000, 0.1)
            if messages or ended:
                heard_s = time.monotonic()
            elif time.monotonic() - heard_s > _MAX_SILENCE_S:
                raise BrokerError(f"cannot read the topic {name!r} to see who wrote it, so nothing was sent.")
            yield from messages
            unread -= ended.keys()
