"""How the tables and the history are doing, from their last update."""

from typing import TypedDict

from streamer.clock import now_ms
from streamer.config import Config
from streamer.events.times import to_iso
from streamer.formats.lookups import Update
from streamer.kafka.cluster import Cluster
from streamer.kafka.lookups import newest_update
from streamer.kafka.pipeline import KafkaPipeline


class TableStatus(TypedDict):
    rows: int
    megabytes: float
    #: Records that had no id, or could not be read.
    refused: int
    #: Of the keys that recent impressions had. None if they had none.
    lacking_share: float | None


class HistoryStatus(TypedDict):
    records: int
    max_records: int
    #: It has every record that has had an impression since. None before the first impression.
    reaches_back_to: str | None
    #: Whether records have had to make way before they expired.
    is_full: bool


class LookupsStatus(TypedDict):
    #: Since the last update was written.
    age_s: float
    tables: dict[str, TableStatus]
    history: HistoryStatus | None


def read_lookups_status(config: Config, cluster: Cluster) -> LookupsStatus | None:
    if not config.lookup_paths or not cluster.exists(config.topic("lookups")):
        return None
    with KafkaPipeline(config, cluster).open("lookups") as log:
        update = newest_update(log)
    if update is None:
        return None
    tables = {
        name: TableStatus(
            rows=report.rows,
            megabytes=round(report.bytes / 2**20, 1),
            refused=report.refused,
            lacking_share=report.lacking / report.asked if report.asked else None,
        )
        for name, report in update.writer.tables.items()
    }
    return LookupsStatus(
        age_s=max(now_ms() - update.writer.written_ms, 0) / 1000,
        tables=tables,
        history=_history_status(config, update) if config.history.paths else None,
    )


def _history_status(config: Config, update: Update) -> HistoryStatus:
    writer = update.writer
    expired_ms = update.stamp_ms - config.history.keep
    since_ms = max(writer.began_ms, writer.dropped_until_ms, expired_ms)
    return HistoryStatus(
        records=writer.records,
        max_records=config.history.max_records,
        reaches_back_to=to_iso(since_ms) if writer.began_ms else None,
        is_full=writer.dropped_until_ms > max(expired_ms, 0),
    )
