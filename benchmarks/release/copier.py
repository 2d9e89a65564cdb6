"""Kafka's part of a joiner's work: it reads the impressions, and writes their bytes in transactions.

It uses the joiner's own client and settings, and looks into no event. So no joiner can be faster. It runs in
a pipeline's folder, and prints how many impressions it copied. Its argument is how many there are.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from streamer.config import Config, load_config
from streamer.formats.examples import BLOCK_BYTES
from streamer.join.feeder import FETCH_RECORDS
from streamer.join.joiner import Joiner
from streamer.kafka.cluster import Cluster
from streamer.kafka.column_reader import ColumnReader
from streamer.kafka.columns import Parts
from streamer.kafka.ports import Outgoing
from streamer.kafka.topics import create_own_topics
from streamer.kafka.transactions import KafkaWriter
from streamer.service.join_topics import FEED_TUNING


def copy(config: Config, count: int) -> int:
    cluster = Cluster.connect(config.kafka)
    create_own_topics(cluster, config, {"examples"})
    topic = cluster.topic(config.impressions.topic)
    reader = ColumnReader(cluster.properties, topic.name, config.name, FEED_TUNING, Parts.NONE)
    reader.read_from(dict.fromkeys(topic.partitions, 0))
    writer = KafkaWriter(cluster.properties, config.name)
    thread = ThreadPoolExecutor(1)
    sending = thread.submit(int)
    copied = 0
    while copied < count:
        blocks: list[Outgoing] = []
        size_bytes = 0
        while size_bytes < Joiner.step_bytes and copied < count:
            for columns in reader.read_columns(FETCH_RECORDS, 0.1)[0].values():
                data = columns.values.used
                for start in range(0, len(data), BLOCK_BYTES):
                    blocks.append(
                        Outgoing(config.topic("examples"), data[start : start + BLOCK_BYTES].tobytes())
                    )
                size_bytes += len(data)
                copied += len(columns.offsets)
        sending.result()
        sending = thread.submit(writer.commit, blocks)
    sending.result()
    return copied


if __name__ == "__main__":
    print(copy(load_config(Path("streamer.toml")), int(sys.argv[1])), flush=True)
    os._exit(0)
