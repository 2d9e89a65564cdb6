"""`--predictions`: a line of CSV for each example."""

from typing import TextIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from streamer.admin.examples import ids_of, whole_events
from streamer.compiled.kernels import F64
from streamer.config import Config
from streamer_replay.encode import id_parts
from streamer_replay.evaluation.outputs import PREDICTIONS
from streamer_replay.evaluation.protocol import Step

#: A spreadsheet runs a cell that begins like this, unless an apostrophe stands before it. -7 is harmless.
_FORMULA = r"^([=+@\t\r]|-.*\D)"


class PredictionsFile:
    def __init__(self, file: TextIO, config: Config) -> None:
        self._file = file.buffer
        self._config = config
        self._file.write(PREDICTIONS.encode())

    def add(self, step: Step, blend: F64) -> None:
        """NaN, for an example that no model had been published for, leaves its cell empty."""
        examples = step.examples
        columns = [self._ids(step), examples.time_ms, examples.labels, pa.array(blend, from_pandas=True)]
        table = pa.table(columns, names=PREDICTIONS.strip().split(","))
        pyarrow.csv.write_csv(table, self._file, pyarrow.csv.WriteOptions(include_header=False))

    def _ids(self, step: Step) -> pa.Array:
        """The parts of a compound id are joined by slashes."""
        if step.ids is None:
            parts = [pa.array(map(str, part)) for part in ids_of(whole_events(step.examples), self._config)]
        else:
            parts = [part.cast(pa.string()) for part in id_parts(step.ids)]
        return pc.replace_substring_regex(pc.binary_join_element_wise(*parts, "/"), _FORMULA, r"'\1")
