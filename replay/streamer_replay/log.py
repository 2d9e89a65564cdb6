"""What every source of recorded traffic yields."""

from dataclasses import dataclass

import pyarrow as pa

from streamer.kernels import I64, U8


@dataclass(frozen=True)
class Rows:
    """Consecutive impressions of a labelled log, in time order."""

    #: What each impression carries. Never the label, nor the time of the click.
    fields: pa.RecordBatch
    ids: pa.Array
    time_ms: I64
    labels: U8
    #: Meaningful only where the label is 1.
    click_time_ms: I64
