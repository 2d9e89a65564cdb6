"""Backtests: the production features and learners over recorded traffic, beside simpler methods."""

from streamer_replay.evaluation.plan import Plan
from streamer_replay.evaluation.run import evaluate

__all__ = ["Plan", "evaluate"]
