"""Does once all that a scorer can do. The library gets the kernels that this calls, with those types."""

import io
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from streamer.config import FeatureSpec
from streamer.events.batch import Batch
from streamer.features.rules import Rules
from streamer.formats.chunks import EncodedSnapshot, SnapshotMetadata
from streamer.formats.head import HEAD_FORMAT, Head, Priors, Weight
from streamer.formats.snapshots import Snapshot
from streamer.models.blend import INPUTS
from streamer.models.serving_rows import SERVING_WIDTH
from streamer.serving.keeper import write_file
from streamer.serving.lines import score_lines
from streamer.serving.model import ServedModel
from streamer.serving.scorer import Scorer

_SPEC = FeatureSpec(categorical=("ads.id", "hour(time)"), numeric=("dot(style, style)", "price"), bits=8)
_EVENT = {"ads": [{"id": "a"}], "time": 1, "style": [1.0], "price": 2}


def exercise_scorer() -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_file(Path(folder, "mapped"), _untrained_model())
        # The scorer follows its file, and would warn if that were gone.
        _exercise(Scorer.load(Path(folder, "mapped")))


def _exercise(scorer: Scorer) -> None:
    scorer.explain(_EVENT)
    scorer.score_each(_EVENT)
    score_lines(scorer, io.BytesIO(b'{"price": 1}\n{"price": NaN}\n'), io.BytesIO())
    Batch.of([b""]).take(np.zeros(1, np.int64))
    if find_spec("pyarrow"):
        import pyarrow as pa

        scorer.score_many(pa.Table.from_pylist([_EVENT]))


def _untrained_model() -> ServedModel:
    head = Head(
        format=HEAD_FORMAT,
        bits=_SPEC.bits,
        priors=[Priors(1.0, 1.0, 1.0)] * len(_SPEC.groups),
        bias=Weight(0.0, 1.0, 0.0, 1.0),
        slopes=[],
        noise=1.0,
        base=0.0,
        blend=(0.0,) * INPUTS,
    )
    rows = np.ones((1, SERVING_WIDTH), np.float32)
    snapshot = Snapshot(_SPEC, head, np.zeros(1, np.int64), rows, Rules(each="ads"))
    metadata = SnapshotMetadata(model="", version=0, newest_version=0, created_ms=0, examples=0)
    return ServedModel.of(EncodedSnapshot.wrap(metadata, snapshot.encode(exact=False)))
