"""The sections that set up the learners."""

from typing import Annotated

from msgspec import Meta

from streamer.config.values import Duration, Section

Positive = Annotated[float, Meta(gt=0, le=1e9)]
NotNegative = Annotated[float, Meta(ge=0, le=1e9)]


class Ftrl(Section, frozen=True):
    alpha: Positive | None = None
    beta: NotNegative | None = None
    l1: NotNegative | None = None
    l2: NotNegative | None = None


class AdPredictor(Section, frozen=True):
    beta: Positive | None = None
    prior_variance: Positive | None = None
    half_life: Duration | None = None
