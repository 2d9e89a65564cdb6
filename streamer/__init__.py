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
    from streamer_replay.notebook import Evaluation as Evaluation
    from streamer_replay.notebook import evaluate as evaluate
    from streamer_replay.notebook import train as train

# Imported on first use, so that `streamer --help` does not wait for Numba.
_MODULES = {
    "Estimate": "streamer.serving.scoring",
    "Explanation": "streamer.serving.scoring",
    "NoModelError": "streamer.serving.scorer",
    "Placement": "streamer.serving.auction",
    "Scorer": "streamer.serving.scorer",
    "ServedModel": "streamer.serving.model",
    **dict.fromkeys(("Evaluation", "evaluate", "train"), "streamer_replay.notebook"),
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'streamer' has no attribute {name!r}")
    try:
        return getattr(import_module(_MODULES[name]), name)
    except ModuleNotFoundError as error:
        from streamer.distribution import how_to_install

        if (command := how_to_install(error.name)) is None:
            raise
        raise ImportError(f"streamer.{name} needs {error.name}. Install it with: {command}") from None
