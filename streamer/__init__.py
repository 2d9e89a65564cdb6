"""Streamer learns ad click-through rates from Kafka. An ad server needs only `Scorer`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from streamer.errors import EventError as EventError
from streamer.errors import StreamerError as StreamerError

if TYPE_CHECKING:
    from streamer.serving.auction import Placement as Placement
    from streamer.serving.model import ServedModel as ServedModel
    from streamer.serving.scorer import NoModelError as NoModelError
    from streamer.serving.scorer import Scorer as Scorer
    from streamer.serving.scoring import Estimate as Estimate
    from streamer.serving.scoring import Explanation as Explanation

# Imported on first use, so that `streamer --help` does not wait for Numba.
_MODULES = {
    "Estimate": "scoring",
    "Explanation": "scoring",
    "NoModelError": "scorer",
    "Placement": "auction",
    "Scorer": "scorer",
    "ServedModel": "model",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'streamer' has no attribute {name!r}")
    return getattr(import_module(f"streamer.serving.{_MODULES[name]}"), name)
