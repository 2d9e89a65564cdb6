"""The sections that set up the learners. What is left out, the learners choose for themselves."""

from typing import Annotated

from msgspec import Meta

from streamer.config.values import Duration, Section

Positive = Annotated[float, Meta(ge=1e-6, le=1e6)]
NotNegative = Annotated[float, Meta(ge=0, le=1e9)]


class Ftrl(Section, frozen=True):
    """Any of the first four keys selects the paper's algorithm, with fixed rates."""

    alpha: Positive | None = None
    beta: NotNegative | None = None
    l1: NotNegative | None = None
    l2: NotNegative | None = None
    #: "0s" means never to forget.
    half_life: Duration | None = None

    @property
    def fixed(self) -> bool:
        """Whether the learner follows its paper, and does not tune itself."""
        return any(value is not None for value in (self.alpha, self.beta, self.l1, self.l2))


class AdPredictor(Section, frozen=True):
    """Either of the first two keys selects the paper's algorithm, with one fixed prior."""

    beta: Positive | None = None
    prior_variance: Positive | None = None
    #: "0s" means never to forget.
    half_life: Duration | None = None

    @property
    def fixed(self) -> bool:
        """Whether the learner follows its paper, and does not tune itself."""
        return self.beta is not None or self.prior_variance is not None


class Admission(Section, frozen=True):
    #: The chance that an impression without a click gives a new feature a weight.
    probability: Annotated[float, Meta(ge=0.001, le=1)] | None = None


class Blend(Section, frozen=True):
    #: Whether a small neural network over each field's evidence is one of the blend's members.
    network: bool = True
