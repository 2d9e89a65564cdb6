"""How well a model predicts, in the shapes that status entries and `--json` output have."""

from typing import TypedDict


class Measures(TypedDict):
    """One predictor's figures. Each is None until there are enough examples to compute it."""

    log_loss: float | None
    #: Normalised entropy: log loss divided by that of always predicting the average click rate.
    ne: float | None
    auc: float | None
    #: Predicted clicks divided by real clicks. 1 is right.
    calibration: float | None


class Quality(TypedDict):
    examples: int
    clicks: int
    #: By predictor, such as "blend".
    models: dict[str, Measures]


class SliceMeasures(TypedDict):
    log_loss: float
    calibration: float | None


class SliceQuality(TypedDict):
    """The recent examples in which one field has one value. Older examples count for less."""

    field: str
    value: str
    impressions: float
    clicks: float
    models: dict[str, SliceMeasures]


class TableFill(TypedDict):
    """How many of the rows of a model's table are in use."""

    used: int
    slots: int
    #: `used / slots`, which is also the chance that a new feature collides with an old one.
    share: float
    #: What to do about a table that is too full, or None.
    advice: str | None


class Interval(TypedDict):
    """An estimate and its 95% confidence interval."""

    value: float
    low: float
    high: float


class Arm(TypedDict):
    """The impressions that one model was served for. A figure is None until it can be computed."""

    model: str
    impressions: int
    clicks: int
    click_rate: Interval | None
    #: These two are of the probabilities that the impressions logged.
    calibration: Interval | None
    log_loss: Interval | None
    #: Less those of the first arm, at the times when both were served. See `training.arms`.
    click_rate_change: Interval | None
    log_loss_change: Interval | None


class Arms(TypedDict):
    #: The event time at which the newest arm began. Every arm is counted from then on.
    since_ms: int
    #: The largest first.
    arms: list[Arm]
