"""Can the tables be read, and do the impressions find their rows and their history?"""

from collections.abc import Iterator
from contextlib import closing

from streamer.config import Config, FeatureSpec
from streamer.doctor.findings import Finding, fault, ok, warning
from streamer.errors import ConfigError
from streamer.events.examples import Examples
from streamer.features.rules import Rules
from streamer.features.survey import Survey
from streamer.formats.lookups import Reading, TableReport
from streamer.kafka.cluster import Cluster
from streamer.lookups.enriching import ASKED, LACKING, Enricher
from streamer.lookups.rows import MAX_ROW_BYTES
from streamer.lookups.writer import Tables
from streamer.monitoring.text import as_toml
from streamer.service.join_topics import KafkaFeed
from streamer.service.table_reader import TableReader

#: Some keys always lack a row, such as those of anonymous users.
_MOST_LACKING_SHARE = 0.5
#: Refusing more than this share of the records points to the configuration.
_MOST_REFUSED_SHARE = 0.1
_WAIT_S = 0.5


def read_tables(config: Config, cluster: Cluster, tables: Tables) -> Iterator[Finding]:
    """Fill the tables from their topics, as the service would."""
    for name, rows in tables.items():
        report = TableReport()
        with closing(KafkaFeed(config, config.tables[name], cluster)) as feed:
            reader = TableReader(config, name, feed, rows, Reading(), report)
            try:
                while not reader.is_read:
                    reader.fetch(_WAIT_S)
                    reader.apply_all()
            except ConfigError as error:
                message, _, fix = str(error).partition(". ")
                yield fault("tables", message, fix)
                continue
        yield _judge_table(name, len(rows), report.refused)


def _judge_table(name: str, rows: int, refused: int) -> Finding:
    if refused > _MOST_REFUSED_SHARE * rows:
        return fault(
            "tables",
            f"{refused:,} records of the table {name!r} have no id, cannot be read or are over "
            f"{MAX_ROW_BYTES >> 10} KiB, and it has {rows:,} rows",
            f"Check tables.{name}.format, id and value.",
        )
    if not rows:
        return warning("tables", f"the table {name!r} has no rows", f"Check tables.{name}.topic and value.")
    return ok("tables", f"the table {name!r} has {rows:,} rows")


def check_keys(config: Config, impressions: Examples, tables: Tables) -> Iterator[Finding]:
    enriched = Enricher(Rules.of(config)).enrich(impressions, tables.lookups)
    uses = {table.key: f"tables.{name}.key" for name, table in config.tables.items()}
    uses |= dict.fromkeys(config.history.paths, "[history]")
    for report in Survey(FeatureSpec(categorical=tuple(uses)), Rules.of(config)).report(enriched.examples):
        if report.is_absent or report.is_unusable:
            why = (
                report.why
                if report.is_unusable
                else f"none of {len(impressions):,} sampled impressions has it"
            )
            yield fault("keys", f"{uses[report.name]} names {as_toml(report.name)}, but {why}", "Correct it.")
    for (name, rows), counts in zip(tables.items(), enriched.counts.tolist(), strict=True):
        if len(rows) and counts[ASKED]:
            share = counts[LACKING] / counts[ASKED]
            message = f"the table {name!r} lacks {share:.1%} of the sampled impressions' keys"
            fix = f"Check that tables.{name}.key and tables.{name}.id hold the same ids."
            judge = fault if share == 1 else warning
            yield judge("keys", message, fix) if share > _MOST_LACKING_SHARE else ok("keys", message)
    if config.history.paths:
        yield ok("history", f"it adds {', '.join(config.history.features)}")
