"""`streamer examples --output FILE.parquet`: a column for each field of the events.

Events have no schema, and a field may first appear in the last of them. So they go through a temporary
file of JSON Lines, from all of which DuckDB takes the columns and their types.
"""

from pathlib import Path
from typing import Any

import duckdb

from streamer.admin.examples import examples_between, whole_events
from streamer.config import Config
from streamer.errors import StreamerError
from streamer.events.encoding import to_json_lines
from streamer.events.examples import NO_DELAY, Examples
from streamer.whole_files import check_target, draft_of
from streamer_replay.database import TemporaryDatabase, as_pattern, first_line, literal

#: The columns beside the events' own fields. Those could have any plain name.
LABEL = "_label"
TIME = "_time"
CLICK_TIME = "_click_time"
#: The impressions that a row stands for, which is above 1 for a sampled negative.
WEIGHT = "_weight"
_PARQUET_MAGIC = b"PAR1"


def write_parquet(config: Config, path: Path, from_ms: int | None, to_ms: int | None) -> int:
    """Returns the number of examples. The file takes the place of `path` only once it is whole."""
    check_target(path, _PARQUET_MAGIC, "Parquet file")
    with TemporaryDatabase() as database, draft_of(path) as draft:
        lines = database.folder / "examples.jsonl"
        with lines.open("wb") as file:
            for examples in examples_between(config, from_ms, to_ms):
                file.write(to_json_lines(_rows(examples)))
        if not lines.stat().st_size:
            raise StreamerError(f"{config.topic('examples')!r} has no examples in that range of time.")
        # Text that looks like a date stays text, since a scorer would be given it so.
        options = "format = 'newline_delimited', sample_size = -1, dateformat = '-', timestampformat = '-'"
        options += (
            ", field_appearance_threshold = 0, map_inference_threshold = 2048, hive_partitioning = false"
        )
        times = ", ".join(
            f"to_timestamp({column}::BIGINT / 1000) AS {column}" for column in (TIME, CLICK_TIME)
        )
        try:
            query = f"SELECT * REPLACE ({times}) FROM read_json({literal(as_pattern(lines))}, {options})"
            return database.write_parquet(query, draft)
        except duckdb.Error as error:
            raise StreamerError(f"cannot write {path}: {first_line(error)}.") from None


def _rows(examples: Examples) -> list[dict[str, Any]]:
    rows = whole_events(examples)
    delays_ms = [NO_DELAY] * len(rows) if examples.delay_ms is None else examples.delay_ms.tolist()
    for row, label, time_ms, delay_ms in zip(
        rows, examples.labels.tolist(), examples.time_ms.tolist(), delays_ms, strict=True
    ):
        row[LABEL] = label
        row[TIME] = time_ms
        row[CLICK_TIME] = None if delay_ms == NO_DELAY else time_ms + delay_ms
        row[WEIGHT] = 1.0 if label else 1 / examples.negatives
    return rows
