"""Sends impressions and clicks to their topics, merged by event time."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from confluent_kafka import KafkaError, KafkaException, Message
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from streamer.config import Config
from streamer.errors import StreamerError
from streamer.events.batch import Batch
from streamer.events.times import to_iso
from streamer.kafka.clients import REQUEST_TIMEOUT_S, producer
from streamer.logs import get_logger
from streamer.threads import one_ahead
from streamer_replay.log import Events, LogRows
from streamer_replay.records import OutgoingRecords, merge_logs, merge_rows
from streamer_replay.topics import REPLAY_HEADER, prepare_topics

#: A paced replay sleeps at least this long, so that it sends batches and not single records.
_MIN_SLEEP_S = 0.02
# The values of `produce` for "choose by the key" and "stamp with the present time".
_ANY_PARTITION = -1
_NOW = 0
_HEADERS: dict[str, str | bytes | None] = {REPLAY_HEADER: b""}
_log = get_logger(__name__)


@dataclass(frozen=True)
class Sent:
    impressions: int
    clicks: int


def send(
    rows: Iterable[LogRows],
    config: Config,
    *,
    speed: float | None = None,
    total: int | None = None,
    progress: bool = True,
) -> Sent:
    """Send an impression for each row and a click for each positive one. Returns once all are stored.

    `speed` is a multiple of real time; None is flat out. `total` is the number of rows, for the progress bar.
    """
    return _send(merge_rows(rows, config), config, speed, total, progress)


def send_logs(
    impressions: Iterable[Events],
    clicks: Iterable[Events],
    config: Config,
    *,
    speed: float | None = None,
    total: int | None = None,
    progress: bool = True,
) -> Sent:
    """Like `send`, for separate logs. Repeats and orphans go out too."""
    return _send(merge_logs(impressions, clicks, config), config, speed, total, progress)


def _send(
    merged: Iterator[OutgoingRecords], config: Config, speed: float | None, total: int | None, progress: bool
) -> Sent:
    if speed is not None and not speed > 0:
        raise StreamerError(f"the speed must be above zero, not {speed:g}. Leave it out to send flat out.")
    replayed_ms = prepare_topics(config)
    writer = _RecordWriter(config)
    console = Console(stderr=True)
    impressions = 0
    clicks = 0
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, disable=not progress, redirect_stdout=False) as bar:
        task = bar.add_task("Impressions", total=total)
        for records in one_ahead(merged) if speed is None else _paced(merged, speed):
            is_first = not impressions and not clicks
            if is_first and records.time_ms[0] < replayed_ms - config.join.window:
                _log.warning(
                    f"The topics hold an earlier replay up to {to_iso(replayed_ms)}, and this log starts at "
                    f"{to_iso(int(records.time_ms[0]))}. The service skips impressions that come so late: "
                    "give each log its own topics and `name`."
                )
            writer.write(records)
            clicked = int(records.is_click.sum())
            clicks += clicked
            impressions += len(records) - clicked
            bar.update(task, completed=impressions)
        writer.finish()
    return Sent(impressions, clicks)


def _paced(merged: Iterator[OutgoingRecords], speed: float) -> Iterator[OutgoingRecords]:
    """Cut the records into pieces, and yield each when it is due."""
    first_ms = None
    for records in merged:
        if first_ms is None:
            first_ms = int(records.time_ms[0])
            started_s = time.monotonic()
        due_s = started_s + np.maximum.accumulate(records.time_ms - first_ms) / (1000 * speed)
        done = 0
        while done < len(records):
            if (wait_s := due_s[done] - time.monotonic()) > 0:
                time.sleep(min(max(wait_s, _MIN_SLEEP_S), 1))
                continue
            stop = int(np.searchsorted(due_s, time.monotonic(), "right"))
            yield records.slice(done, stop)
            done = stop


class _RecordWriter:
    """A producer that stops at the first record which Kafka did not store."""

    def __init__(self, config: Config) -> None:
        self._topics = np.array([config.impressions.topic, config.clicks.topic], object)
        self._failure: str | None = None
        self._producer = producer(
            {"linger.ms": 20, "delivery.timeout.ms": 60_000, **config.kafka, "on_delivery": self._report},
            delivery_report_only_error=True,
        )
        # Look both topics up now. Otherwise the client may learn of one a second after the other,
        # and its first records would arrive that much out of order.
        for topic in self._topics:
            self._producer.list_topics(topic, REQUEST_TIMEOUT_S)

    def write(self, records: OutgoingRecords) -> None:
        produce = self._producer.produce
        headers = _HEADERS
        topics = self._topics[records.is_click].tolist()
        for topic, value, key in zip(topics, _as_list(records.values), _as_list(records.keys), strict=True):
            while True:
                try:
                    # Arguments go by position: with keywords, the call takes half as long again.
                    produce(topic, value, key, _ANY_PARTITION, None, None, _NOW, headers)
                    break
                except BufferError:
                    # The client's queue is full. Let it drain.
                    self._check(0.01)
                except KafkaException as error:
                    raise _stopped(f"{topic} ({error.args[0].str()}; {len(value):,} bytes)") from None
        self._check(0)

    def finish(self) -> None:
        while self._producer.flush(0.2):
            self._check(0)
        self._check(0)

    def _report(self, error: KafkaError | None, message: Message) -> None:
        if error is not None:
            self._failure = self._failure or f"{message.topic()} ({error.str()})"

    def _check(self, wait_s: float) -> None:
        self._producer.poll(wait_s)
        if self._failure:
            self._producer.purge()
            raise _stopped(self._failure)


def _as_list(batch: Batch) -> list[bytes]:
    """As `list(batch)`, in a third of the time."""
    buffers = [None, pa.py_buffer(batch.bounds), pa.py_buffer(batch.data)]
    return list(pa.Array.from_buffers(pa.large_binary(), len(batch), buffers).to_numpy(zero_copy_only=False))


def _stopped(where: str) -> StreamerError:
    return StreamerError(
        f"Kafka did not store a record for {where}. The topics hold only a part of the log: "
        "delete them before you replay it again."
    )
