"""What an evaluation is to measure, and the variants of the configuration that this takes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from streamer.config import Config, FeatureSpec
from streamer.errors import StreamerError
from streamer.events.labels import LabelWindow
from streamer.models import NAMES
from streamer_replay.evaluation.results import Section

#: Avito's field for an ad's place and the layout of its page. The contest's ladder shows what it adds.
POSITION_FACTOR = "PositionFactor"
#: Batch baselines learn only from the warm-up, so by default they get most of the data.
_BASELINE_WARM_UP = 0.8


@dataclass(frozen=True, kw_only=True)
class EvaluationPlan:
    #: The learner that differences, slices and a submission are about.
    model: str = "blend"
    #: A field that holds an existing prediction. For Avito, HistCTR by default.
    given: str | None = None
    #: The share of examples that is learned but not scored. By default none, or 0.8 with `baselines`.
    warm_up: float | None = None
    #: Avito's protocol: learn all but the hold-out, then score that without learning.
    contest: bool = False
    baselines: bool = False
    ablate: bool = False
    #: Other configurations, by name.
    compare: Mapping[str, Config] = field(default_factory=dict)
    #: Fields to break the loss down by. None takes the categorical features that have few values.
    slices: tuple[str, ...] | None = ()
    #: The field that the impressions of one page share. With `curves`, a compound id's first part by default.
    page: str | None = None
    #: Whether to keep what charts are drawn from.
    curves: bool = True
    #: Where to write each example's prediction.
    predictions: Path | None = None

    def __post_init__(self) -> None:
        if self.model not in NAMES:
            raise StreamerError(f"--model is one of {', '.join(NAMES)}, not {self.model!r}.")
        if self.warm_up is not None and not 0 <= self.warm_up < 1:
            raise StreamerError(f"--warm-up is a share from 0 up to 1, like 0.5, not {self.warm_up}.")
        if self.contest and self.warm_up is not None:
            raise StreamerError("give --contest or --warm-up, not both: each chooses the rows to score.")
        if self.baselines and self.warm_up == 0:
            raise StreamerError("--baselines are fitted on the warm-up, so --warm-up must be above 0.")
        if "" in (self.given, self.page, *(self.slices or ())):
            raise StreamerError("--given, --page and --slice need the name of a field.")

    @property
    def has_variants(self) -> bool:
        return bool(self.compare) or self.ablate or self.contest

    @property
    def warm_up_share(self) -> float:
        if self.warm_up is None:
            return _BASELINE_WARM_UP if self.baselines and not self.contest else 0.0
        return self.warm_up


class Variant(NamedTuple):
    """Another configuration to run on the same examples."""

    section: Section
    name: str
    config: Config


def reading_config(config: Config, plan: EvaluationPlan) -> Config:
    """The configuration to open a source with: it lists every field that the evaluation will read.

    It has the longest of the compared windows, whose labels all are then scored against.
    """
    for name, other in plan.compare.items():
        ours = config.examples.negatives
        if other.examples.negatives != ours:
            raise StreamerError(
                f"{name} has examples.negatives = {other.examples.negatives}, not {ours}. That gives other "
                "examples, so the losses cannot be paired. Make them equal, or evaluate it by itself."
            )
        if _choice_of_events(other) != _choice_of_events(config):
            raise StreamerError(
                f"{name} has another impressions.where, unless or each. That gives other examples, so the "
                "losses cannot be paired. Make them equal, or evaluate it by itself."
            )
        if ours < 1 and LabelWindow.of(other.join) != LabelWindow.of(config.join):
            raise StreamerError(
                f"{name} has another join.window or join.early, so other negatives would be sampled. "
                "Compare them with examples.negatives = 1."
            )
    specs = [config.features, *(other.features for other in plan.compare.values())]
    numeric = {name for spec in specs for name in spec.numeric} | ({plan.given} if plan.given else set())
    others = {name for spec in specs for name in spec.fields} | set(plan.slices or ())
    others |= {*config.served.fields, *({plan.page} - {*config.impressions.id_paths} if plan.page else ())}
    wanted = FeatureSpec(categorical=tuple(sorted(others - numeric)), numeric=tuple(sorted(numeric)))
    joins = [config.join, *(other.join for other in plan.compare.values())]
    join = replace(
        config.join, window=max(each.window for each in joins), early=max(each.early for each in joins)
    )
    dropped = tuple(name for name in config.examples.drop if not wanted.reads(name))
    return replace(config, join=join, features=wanted, examples=replace(config.examples, drop=dropped))


def _choice_of_events(config: Config) -> object:
    impressions = config.impressions
    rules = impressions.required, impressions.excluded
    return impressions.each, [{path: set(values) for path, values in rule.items()} for rule in rules]


def variants(config: Config, plan: EvaluationPlan) -> Iterator[Variant]:
    spec = config.features
    for name, other in plan.compare.items():
        yield Variant("comparisons", name, other)
    if plan.contest and POSITION_FACTOR not in spec.fields:
        added = replace(spec, categorical=(*spec.categorical, POSITION_FACTOR))
        yield Variant("ladder", "with", replace(config, features=added))
    elif plan.contest and (rest := _without_field(spec, POSITION_FACTOR)):
        yield Variant("ladder", "without", _with_features(config, rest))
    if not plan.ablate:
        return
    for name in spec.fields:
        if rest := _without_field(spec, name):
            yield Variant("ablation", name, _with_features(config, rest))
    for cross in spec.crosses if len(spec.groups) > 1 else ():
        rest = replace(spec, crosses=tuple(other for other in spec.crosses if other != cross))
        yield Variant("ablation", " × ".join(cross), _with_features(config, rest))


def _with_features(config: Config, spec: FeatureSpec) -> Config:
    """A backtest ranks nothing, so it needs no position field, which may be the one that is left out."""
    return replace(config, features=replace(spec, position=""))


def _without_field(spec: FeatureSpec, name: str) -> FeatureSpec | None:
    """The features without a field or its crosses, which would stand in for it. None if none are left."""
    if all(name in group.fields for group in spec.groups):
        return None
    return replace(
        spec,
        categorical=tuple(other for other in spec.categorical if other != name),
        numeric=tuple(other for other in spec.numeric if other != name),
        text=tuple(other for other in spec.text if other != name),
        vectors=tuple(other for other in spec.vectors if other != name),
        crosses=tuple(cross for cross in spec.crosses if name not in cross),
    )
