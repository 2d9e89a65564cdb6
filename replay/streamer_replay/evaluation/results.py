"""What an evaluation returns. These are dictionaries, and `--json` prints them as they are, less `curves`."""

from typing import Literal, NotRequired, TypedDict

from streamer.formats.alarms import AlarmJson
from streamer.formats.quality import Arms, Measures, Quality

#: None where a point is undefined, such as the NE of a stretch before the first click.
Points = list[float | None]
#: The parts of a result that hold other configurations' figures.
Section = Literal["ablation", "comparisons", "ladder"]


class Difference(TypedDict):
    """One log loss less another, on the same examples."""

    log_loss: float
    #: The 95% interval. None with too few clicks.
    low: float | None
    high: float | None


class VariantResult(TypedDict):
    """Another configuration, run on the same examples."""

    name: str
    models: dict[str, Measures]
    #: By model: this configuration's loss less the main one's.
    differences: dict[str, Difference]


class AsServed(Quality):
    """What scorers would have answered, over the examples for which they had a model."""

    #: The other methods on the same examples. They learn each label at once.
    references: dict[str, Measures]
    #: The same examples, with each label learned at once.
    at_once: dict[str, Measures]
    #: By model: what the delay costs.
    differences: dict[str, Difference]
    window: str
    grace: str
    #: None if no first look was taken. That may be for lack of the clicks' times.
    first_look: str | None
    lacks_click_times: bool
    #: What the guard raised in the log's last day.
    alarms: list[AlarmJson]


class Compared(Quality):
    """The main configuration as its variants are measured: as served, if the result has that."""

    #: All are scored against the clicks within this window, the longest of theirs.
    window: str


class PageMeasures(TypedDict):
    """Means over the pages."""

    #: How often the impression with the highest prediction was clicked.
    top_clicked: float
    #: One over the rank of the highest impression that was clicked.
    reciprocal_rank: float
    auc: float


class PageRanking(TypedDict):
    field: str
    #: Those with both a click and an impression without one.
    pages: int
    methods: dict[str, PageMeasures]


class GivenField(TypedDict):
    field: str
    #: Scored examples without a number there. The constant stands in for them.
    missing: int


class SliceResult(TypedDict):
    #: Empty where the field is missing, and None for all the rarer values together.
    value: str | None
    impressions: int
    clicks: int
    log_loss: float
    ne: float | None
    calibration: float | None


class LearningCurve(TypedDict):
    """A point for each of several consecutive stretches of examples."""

    #: How many were scored by the stretch's end.
    examples: list[float]
    ne: Points
    ne_so_far: Points


class CalibrationCurve(TypedDict):
    """Click rates, for groups of examples with similar predictions."""

    predicted: Points
    observed: Points


class RocCurve(TypedDict):
    false_positive_rate: Points
    true_positive_rate: Points


class MethodCurves(TypedDict):
    learning: LearningCurve
    calibration: CalibrationCurve
    roc: RocCurve


class Result(Quality):
    """`examples` and `clicks` count what was scored, and `models` has Streamer's own learners.

    Those, `references` and `differences` are for labels that are learned at once. Curves, slices, pages and
    variants are as served, if there is `as_served`.
    """

    #: The other methods, such as "constant".
    references: dict[str, Measures]
    #: The model that `differences` and `slices` are about.
    model: str
    #: By method: its loss less that of `model`.
    differences: dict[str, Difference]
    source: str
    synthetic: bool
    protocol: Literal["contest", "progressive"]
    #: How many examples were learned, the warm-up included.
    learned: int
    #: The share of negatives that was kept.
    negatives: float
    #: Examples that the service would refuse too, by reason.
    refused: dict[str, int]
    #: Impressions at the log's end that were left out, since their clicks were still to come.
    unfinished: int
    #: A sentence about a part of the traffic whose clicks come after the window.
    late_part: str | None
    #: By method. Empty unless there are examples of both labels.
    curves: dict[str, MethodCurves]
    given: NotRequired[GivenField]
    #: For synthetic data, by method: its loss less that of the true probabilities.
    above_best: NotRequired[dict[str, Difference]]
    as_served: NotRequired[AsServed]
    #: Why there is no `as_served`.
    not_served: NotRequired[str]
    arms: NotRequired[Arms]
    pages: NotRequired[PageRanking]
    compared: NotRequired[Compared]
    #: By field.
    slices: NotRequired[dict[str, list[SliceResult]]]
    ablation: NotRequired[list[VariantResult]]
    comparisons: NotRequired[list[VariantResult]]
    #: The contest's one variant, named "with" or "without" for whether it has PositionFactor.
    ladder: NotRequired[list[VariantResult]]
