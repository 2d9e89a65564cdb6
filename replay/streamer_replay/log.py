"""What every source of recorded traffic yields."""

from dataclasses import dataclass

import pyarrow as pa

from streamer.compiled.kernels import I64, U8


@dataclass(frozen=True)
class LogRows:
    """Consecutive impressions of a labelled log, in time order."""

    #: What each impression carries. Never the label, nor the time of the click.
    fields: pa.RecordBatch
    #: Text or integers; for a compound id, a struct with one member a part.
    ids: pa.Array
    time_ms: I64
    labels: U8
    #: Meaningful only where the label is 1.
    click_time_ms: I64

    def slice(self, start: int, stop: int) -> "LogRows":
        rows = slice(start, stop)
        return LogRows(
            self.fields[rows], self.ids[rows], self.time_ms[rows], self.labels[rows], self.click_time_ms[rows]
        )

    def __len__(self) -> int:
        return len(self.time_ms)


#: The name by which the manual of 0.2.0 knows it.
Rows = LogRows


@dataclass(frozen=True)
class Events:
    """Consecutive impressions, or consecutive clicks, of a log without labels, in time order."""

    fields: pa.RecordBatch | None
    ids: pa.Array
    time_ms: I64
