"""Streamer learns ad click-through rates from Kafka. An ad server needs only `Scorer`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from streamer.errors import EventError, StreamerError

if TYPE_CHECKING:
    from streamer.serving.model import ServedModel
    from streamer.serving.scorer import NoModelError, Scorer

__all__ = ["EventError", "NoModelError", "Scorer", "ServedModel", "StreamerError"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `streamer --help` does not wait for Numba.
    if name not in __all__:
        raise AttributeError(f"module 'streamer' has no attribute {name!r}")
    return getattr(import_module("streamer.serving.scorer"), name)
