"""Backtests: the production features and learners over recorded traffic, beside simpler methods.

`plan` says what to measure, and `protocol` which examples are learned and which scored. `main_pass` feeds
them to the `methods` and to `served`, and `variants` to other configurations. `scores`, `curves`, `slices`
and `pages` sum up the predictions as a `Result`. `tables` and `charts` lay that out for the `terminal` and
for the HTML `report`.
"""

from streamer_replay.evaluation.plan import EvaluationPlan
from streamer_replay.evaluation.results import Result
from streamer_replay.evaluation.run import evaluate

__all__ = ["EvaluationPlan", "Result", "evaluate"]
