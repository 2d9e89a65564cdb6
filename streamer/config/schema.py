"""Every configuration key, with its default and its limits."""

import re
from datetime import date, datetime
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from msgspec import Meta, field

from streamer.config.expressions import WILDCARD, Expression
from streamer.config.features import FeatureSpec
from streamer.config.models import Admission, AdPredictor, Blend, Ftrl
from streamer.config.sources import Clicks, Impressions, check_record_field
from streamer.config.values import Duration, Name, Section

OwnTopic = Literal["examples", "rejects", "snapshots", "checkpoints", "control"]


DEFAULT_MODEL = "default"


def challenger_topic(snapshots_topic: str, model: str) -> str:
    """Where a model's snapshots go while it is not the live one."""
    check_topic_part("model", model)
    return f"{snapshots_topic}.{model}"


def check_topic_part(key: str, value: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9_-][A-Za-z0-9._-]{0,99}", value):
        raise ValueError(f"{key} {value!r} must be up to 100 letters, digits, '.', '_' or '-'")


class Join(Section, frozen=True):
    window: Duration = Duration.parse("15m")
    early: Duration = Duration.parse("1m")
    grace: Duration = Duration.parse("1m")
    late: Duration = Duration.parse("1h")
    #: How soon an impression first counts, with the clicks that it has by then. 0 waits for its label.
    first_look: Duration = Duration.parse("20s")
    start: Any = "earliest"
    max_clicks: Annotated[int, Meta(ge=1000, le=500_000_000)] = 4_000_000

    def __post_init__(self) -> None:
        if self.window <= 0:
            raise ValueError("window must be longer than zero")
        if self.start not in ("earliest", "latest"):
            self.start_time()

    @property
    def has_first_look(self) -> bool:
        """A look after the window has ended would be the final label."""
        return 0 < self.first_look < self.window

    def start_time(self) -> datetime:
        """`start`, when it is neither "earliest" nor "latest"."""
        try:
            text = self.start.isoformat() if isinstance(self.start, date) else self.start
            return datetime.fromisoformat(text)
        except (TypeError, ValueError):
            raise ValueError(
                f'start must be "earliest", "latest" or an ISO 8601 time, not {self.start!r}'
            ) from None


class ExamplesTopic(Section, frozen=True):
    retention: Duration = Duration.parse("3d")
    #: Fields that are removed from an impression before it is written to the examples topic.
    drop: tuple[Name, ...] = ()
    #: If it names any fields, all others are removed too, except the id and the time.
    keep: tuple[Name, ...] = ()
    #: The share of the impressions without a click that is kept.
    negatives: Annotated[float, Meta(ge=1e-4, le=1)] = 1.0

    def __post_init__(self) -> None:
        if self.retention < Duration.parse("1m"):
            raise ValueError("retention must be at least one minute")
        if wild := [name for name in self.keep if name.endswith(WILDCARD)]:
            raise ValueError(f"keep takes no wildcard such as {wild[0]!r}. A map's name keeps all its fields")


class Snapshots(Section, frozen=True):
    every: Duration = Duration.parse("10s")
    full_every: Duration = Duration.parse("10m")
    keep: Duration = Duration.parse("1h")
    #: Publish every row as 32-bit floats, without pruning or rounding.
    exact: bool = False

    def __post_init__(self) -> None:
        if self.every < 100:
            raise ValueError("every must be at least 100ms")


class Gate(Section, frozen=True):
    patience: Duration = Duration.parse("1d")


class Checkpoints(Section, frozen=True):
    every: Duration = Duration.parse("1h")


class Monitoring(Section, frozen=True):
    host: str = "127.0.0.1"
    #: None takes the first free port from 9464 on; 0 serves nothing.
    port: Annotated[int, Meta(ge=0, le=65535)] | None = None
    slices: Annotated[tuple[Name, ...], Meta(max_length=8)] = ()


class ServedFields(Section, frozen=True):
    """The fields in which impressions log the answer that the ad server got."""

    probability: Name | None = None
    model: Name | None = None

    @property
    def fields(self) -> tuple[str, ...]:
        return tuple(name for name in (self.probability, self.model) if name)


class Config(Section, frozen=True, kw_only=True):
    name: str = "ads"
    model: str = DEFAULT_MODEL
    state_dir: Path = Path("state")
    kafka: dict[str, Any] = field(default_factory=dict)
    schema_registry: dict[str, Any] = field(default_factory=dict)
    impressions: Impressions = Impressions()
    clicks: Clicks = Clicks()
    join: Join = Join()
    examples: ExamplesTopic = ExamplesTopic()
    features: FeatureSpec
    ftrl: Ftrl = Ftrl()
    adpredictor: AdPredictor = AdPredictor()
    admission: Admission = Admission()
    blend: Blend = Blend()
    snapshots: Snapshots = Snapshots()
    gate: Gate = Gate()
    checkpoints: Checkpoints = Checkpoints()
    monitoring: Monitoring = Monitoring()
    served: ServedFields = ServedFields()

    def __post_init__(self) -> None:
        check_topic_part("name", self.name)
        check_topic_part("model", self.model)
        own = [self.topic(kind) for kind in get_args(OwnTopic)]
        if {self.impressions.topic, self.clicks.topic} & set(own):
            raise ValueError("impressions and clicks cannot come from Streamer's own topics")
        if self.shares_a_topic:
            self._check_kinds_differ()
        if len(self.impressions.id_paths) != len(self.clicks.id_paths):
            raise ValueError("impressions.id and clicks.id must have the same number of parts")
        self.features.check_timezone()
        self.features.check_position()
        for name in self.learned_paths:
            check_record_field(name)
        for dropped in self.examples.drop:
            for name in self.learned_paths:
                if name == dropped or name.startswith(dropped + "."):
                    raise ValueError(f"examples.drop removes {name!r}, which the learner needs")
        if self.examples.keep:
            self._check_keep()

    @property
    def shares_a_topic(self) -> bool:
        return self.impressions.topic == self.clicks.topic

    @property
    def learned_paths(self) -> tuple[str, ...]:
        """The fields of an impression that the learner reads."""
        sliced = [path for name in self.monitoring.slices for path in Expression.parse(name).paths]
        return (*self.features.paths, *sliced, *self.served.fields)

    @property
    def kept_paths(self) -> tuple[str, ...]:
        """The only fields that the examples topic holds. It is empty if that holds them all."""
        if not self.examples.keep:
            return ()
        # A field that is really called `hour(time)` counts before the function, for a scorer too.
        spelled = [name for name in self._learned_names if Expression.parse(name).paths != (name,)]
        return (*self.examples.keep, *self.impressions.id_paths, self.impressions.time, *spelled)

    def stores(self, field: str) -> bool:
        """Whether the examples topic holds this field of an impression."""
        dotted = f"{field}."
        is_kept = not self.kept_paths or dotted.startswith(tuple(f"{name}." for name in self.kept_paths))
        return is_kept and not dotted.startswith(tuple(f"{name}." for name in self.examples.drop))

    @property
    def _learned_names(self) -> tuple[str, ...]:
        """Features and slices as they are written."""
        return (*self.features.fields, *self.monitoring.slices)

    def _check_keep(self) -> None:
        """A scorer gets whole events, so all that a wildcard can match must reach the learner too."""
        named = (*self.examples.keep, *self.impressions.id_paths, self.impressions.time)
        kept = tuple(f"{name}." for name in named)
        for name in self.learned_paths:
            if not f"{name}.".startswith(kept):
                raise ValueError(f"examples.keep leaves out {name!r}, which the learner needs")
        for name in self._learned_names:
            for argument in Expression.parse(name).arguments:
                if argument.endswith(WILDCARD) and not argument.startswith(kept):
                    raise ValueError(
                        f"examples.keep leaves out fields that {name!r} may match. "
                        "Keep the map that holds them, list the fields in its place, or use examples.drop"
                    )

    def _check_kinds_differ(self) -> None:
        """Otherwise an impression would be its own click, or each click an impression too."""
        impressions = self.impressions
        clicks = self.clicks
        filters_differ = (impressions.where, impressions.unless) != (clicks.where, clicks.unless)
        if clicks.is_plain or impressions.is_plain or not filters_differ:
            raise ValueError(
                "impressions and clicks must be different topics, or be told apart: "
                'give each a filter, such as where = { type = "click" }'
            )

    def topic(self, kind: OwnTopic) -> str:
        return f"{self.name}.{kind}"

    def challenger_topic(self, model: str) -> str:
        return challenger_topic(self.topic("snapshots"), model)

    @property
    def checkpoint_every_ms(self) -> int:
        """`checkpoints.every`, but at most a quarter of the examples topic's retention.

        A learner with an empty disk starts from the last checkpoint, and needs every example since then.
        """
        return min(self.checkpoints.every, self.examples.retention // 4)

    @property
    def join_group(self) -> str:
        return f"{self.name}.join"

    @property
    def learn_group(self) -> str:
        return f"{self.name}.learn.{self.model}"

    def __repr__(self) -> str:
        # The [kafka] table holds passwords.
        return f"Config(name={self.name!r}, model={self.model!r})"
