"""The scorer's formulas on given rows and features, without a request around them."""

import msgspec
import numpy as np

from streamer.compiled.kernels import kernel
from streamer.formats.head import Head
from streamer.models.crosses import with_crosses
from streamer.models.predictor import NO_SEED, new_predictor, new_scratch, predict_events
from streamer.models.slots import new_marks


@kernel
def _predict(predictor, scratch, rows, row_of, features, out, details):
    return predict_events(predictor, scratch, rows, row_of, features, NO_SEED, out, details)


def predict_from(head, rows, row_of, features):
    """None if the kernel finds them damaged."""
    predictor = new_predictor(head)
    out = np.empty((len(features.bounds) - 1, 3))
    scratch = new_scratch(None, predictor, new_marks())
    return out if _predict(predictor, scratch, rows, row_of, features, out, np.empty((0, 0))) else None


def serve(head, rows, features):
    """With the head as it is sent, and a row for every slot."""
    head = Head.decode(msgspec.msgpack.encode(head))
    features = with_crosses(features, new_predictor(head).crosses, len(head.priors))
    return predict_from(head, rows, (features.hashes % len(rows)).astype(np.int32), features)
