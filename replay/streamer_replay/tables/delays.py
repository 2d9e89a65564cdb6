"""The delays of a log's clicks, with the fields of their impressions."""

from collections.abc import Sequence

import numpy as np

from streamer.faults.lateness import Delays
from streamer_replay.database import Database
from streamer_replay.tables.fields import Fields
from streamer_replay.tables.sheet import Sheet

#: A part with 3% of so many clicks still shows a late share to a point or two.
_SAMPLED_CLICKS = 20_000


def sample_delays(database: Database, clicked: str, names: Sequence[str]) -> Delays:
    """`clicked` is a query for `delay_ms`, a unique `position`, and the fields as f0, f1 and so on."""
    texts = "".join(f", coalesce(left(f{i}::VARCHAR, 200), '')" for i in range(len(names)))
    rows = database.rows(
        f"SELECT delay_ms{texts} FROM ({clicked}) WHERE delay_ms IS NOT NULL "
        f"ORDER BY hash(position) LIMIT {_SAMPLED_CLICKS}"
    )
    fields = {name: [row[i] for row in rows] for i, name in enumerate(names, 1)}
    return Delays(np.array([row[0] for row in rows], np.int64), np.ones(len(rows)), fields)


def delays_in_sheet(sheet: Sheet, delay_ms: str, fields: Fields) -> Delays:
    """`delay_ms` is SQL, which gives NULL for a row without a click."""
    selected = ", ".join([f"{delay_ms} AS delay_ms", "rowid AS position", *fields.selected])
    return sample_delays(sheet.database, f"SELECT {selected} FROM {sheet.table}", fields.names)
