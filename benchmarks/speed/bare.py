"""The floor: a consume() loop that only takes the values. Arguments: broker, topic, partitions, count."""

import gc
import sys

from confluent_kafka import OFFSET_BEGINNING, Consumer, Message, TopicPartition


def consume(broker: str, topic: str, partitions: int, count: int) -> int:
    # Without these two, the loop would wait for its own queue, and be an easier mark.
    tuning = {"fetch.queue.backoff.ms": 10, "fetch.wait.max.ms": 100}
    consumer = Consumer(
        {"bootstrap.servers": broker, "group.id": "bare", "enable.auto.commit": False, **tuning}
    )
    consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in range(partitions)])
    taken = 0
    while taken < count:
        taken += len(list(map(Message.value, consumer.consume(min(10_000, count - taken), 0.1))))
    return taken


if __name__ == "__main__":
    gc.disable()
    print(consume(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])))
