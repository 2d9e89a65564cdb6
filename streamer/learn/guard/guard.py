"""Stands between the examples and a model, and between the model and its snapshots.

- After a step in the click rate, the model learns on, and is served at the level before (`level`).
- The examples of a flooded value (`floods`), or without a vanished field (`presence`), are held back.

To use it, learn through `learn`, and predict or export inside `corrected` unless it
`withholds` or `has_suspect`.

Invariant: until an alarm is raised, the model is bit for bit what it would be without a guard.
"""

import copy
import json
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from streamer.config import Config
from streamer.events.encoding import value_at
from streamer.events.examples import Examples
from streamer.features.batch import Features
from streamer.formats.alarms import Alarm, Cause
from streamer.kernels import F64, I32
from streamer.learn.guard.correction import recalibrate, shifted, undo_clicks
from streamer.learn.guard.floods import NONE, SILENT, SUSPECT, most_silent
from streamer.learn.guard.level import MEASURED_TICKS, Level, Mode
from streamer.learn.guard.probe import Probe
from streamer.learn.guard.reference import ALL_TRAFFIC, PRIOR_EVIDENCE, appeals, slots_of
from streamer.learn.guard.watch import (
    FIELD_VANISHED,
    LEARNED,
    News,
    Watch,
    arrays_of,
    new_watch,
    restart_level,
    scan,
)
from streamer.models.model import Model

#: The correction is measured on this many of the latest examples, and needs at least a tenth of them.
_PROBE_EXAMPLES = 2000
#: So many ticks after a step, as its size becomes clearer, the model is moved to the new level.
_RECALIBRATION_TICKS = (4, 8, 16, MEASURED_TICKS)
#: A flood's first clicks are undone on this many of its examples, or on those that came in so many ticks.
_UNDO_EXAMPLES = 64
_UNDO_TICKS = 4
#: Snapshots wait for a suspect value for at most this many ticks after its last click.
_SUSPECT_TICKS = 4
_MAX_VALUE_CHARACTERS = 60
#: An alarm that has ended is still reported for this long in event time, if it is among the last few.
_ENDED_MS = 86_400_000
_MAX_ENDED = 8
#: The highest mean probability that a model is corrected to.
_MAX_RATE = 0.99


class Flood(msgspec.Struct):
    """A value whose examples are held back: it is flooded, or else silent."""

    alarm: Alarm
    began_tick: int
    #: Clicks that were learned before the flood was evident, and are not undone yet.
    excess: float
    #: Its latest examples. They are kept while there is an excess, and for a flood on all traffic.
    probe: Probe
    clicks: int = 0
    negatives: int = 0


class Holds(msgspec.Struct):
    """The guard's state, apart from the arrays of its watch."""

    level: Level = msgspec.field(default_factory=Level)
    probe: Probe = Probe()
    #: By slot of the reference, and by group.
    floods: dict[int, Flood] = {}
    vanished: dict[int, Alarm] = {}
    #: From a state of format 1 whose gate was closed.
    inherited: Alarm | None = None
    ended: list[Alarm] = []
    event_ms: int = 0
    #: When a hold that the wall clock can end was first seen, by that clock.
    seen_ms: int | None = None


class StoredGuard(msgspec.Struct):
    holds: Holds
    arrays: dict[str, bytes]


class Part(NamedTuple):
    """Consecutive examples, less those held back, and what the model predicted before it learned them."""

    examples: Examples
    predictions: F64
    #: How many were held back, by reason.
    held: dict[str, int]


class Guard:
    def __init__(self, config: Config, model: Model) -> None:
        self._groups = config.features.groups
        self._patience_ms = int(config.gate.patience)
        self._model = model
        self._watch = new_watch(config.features)
        self._state = self._watch.state[0]
        self.holds = Holds()
        #: Rises when what is served changes although nothing was learned.
        self.revision = 0

    def stored(self) -> StoredGuard:
        return StoredGuard(
            self.holds, {name: array.tobytes() for name, array in arrays_of(self._watch).items()}
        )

    def load(self, stored: StoredGuard) -> None:
        """Without arrays, the watch starts afresh."""
        self.holds = stored.holds
        self._state["reports_ticks"] = stored.holds.inherited is not None
        arrays = arrays_of(self._watch)
        for name, data in stored.arrays.items():
            arrays[name][...] = np.frombuffer(data, arrays[name].dtype).reshape(arrays[name].shape)

    @property
    def lasting(self) -> list[Alarm]:
        holds = self.holds
        # A silent value is reported from its first held example on, which gives its name.
        floods = [
            flood.alarm for slot, flood in holds.floods.items() if flood.alarm.subject or slot == ALL_TRAFFIC
        ]
        return [
            alarm
            for alarm in (holds.inherited, *holds.vanished.values(), *floods, holds.level.alarm)
            if alarm
        ]

    @property
    def alarms(self) -> list[Alarm]:
        """Those that last, and then those that have lately ended."""
        oldest_ms = self.holds.event_ms - _ENDED_MS
        return [*self.lasting, *(alarm for alarm in self.holds.ended if (alarm.until_ms or 0) > oldest_ms)]

    @property
    def withholds(self) -> bool:
        """Whether scorers are better off with the model that they have."""
        holds = self.holds
        if holds.inherited or holds.vanished or ALL_TRAFFIC in holds.floods:
            return True
        # These last a few ticks: a correction that cannot be measured yet, and a flood's first clicks.
        if holds.level.mode != Mode.FREE and len(holds.probe) < _PROBE_EXAMPLES // 10:
            return True
        return any(flood.excess for flood in holds.floods.values())

    @property
    def has_suspect(self) -> bool:
        """Whether a flood may be beginning. Snapshots had better wait, if more examples will come to tell."""
        suspect = self._watch.reference.values[self._state["slot"]]
        is_recent = self._state["ticks"] - self._state["suspect_tick"] <= _SUSPECT_TICKS
        return bool(is_recent and suspect["score"] > SUSPECT and not suspect["held"])

    @property
    def is_calm(self) -> bool:
        """Whether the model is served as it is."""
        return self.holds.level.mode == Mode.FREE and not self.withholds

    def copy_of_watch(self) -> Watch:
        return copy.deepcopy(self._watch)

    def corrected(self) -> AbstractContextManager[None]:
        """Meanwhile the model predicts, and exports, what should be served. It must not learn."""
        holds = self.holds
        if holds.level.mode == Mode.FREE or not len(holds.probe):
            return nullcontext()
        return shifted(self._model, holds.probe, self._rightful_rate(holds.probe))

    def learn(self, features: Features, examples: Examples) -> Iterator[Part]:
        """Teach the model what is fit to learn. The iterator must be used up."""
        held_by = np.empty(len(examples), np.int32)
        start = 0
        while start < len(examples):
            stop, news = scan(self._watch, features, examples, start, held_by)
            own = features.slice(start, stop)
            part = examples.slice(start, stop)
            yield self._learn_part(own, part, held_by[start:stop])
            self.holds.event_ms = int(part.time_ms[-1])
            if news:
                self._take_news(news, own, part)
            start = stop

    def accept(self) -> None:
        """Take all that is held as real."""
        holds = self.holds
        self._accept_level()
        for slot in list(holds.floods):
            self._accept_flood(slot)
        if holds.vanished:
            # Without the field's weights, appeals are on another scale.
            self._restart_level(1.0)
        for group in list(holds.vanished):
            self._watch.fields[group]["vanished"] = False
            self._watch.fields[group]["rounds"] = 0
            self._end(holds.vanished.pop(group))
        self._instruct_watch()

    def note_wall_clock(self, now_ms: int) -> None:
        """Patience runs out by the wall clock too, for the holds that leave the model itself alone."""
        holds = self.holds
        if not (holds.inherited or holds.level.alarm):
            holds.seen_ms = None
        elif holds.seen_ms is None:
            holds.seen_ms = now_ms
        elif now_ms - holds.seen_ms >= self._patience_ms:
            self._accept_level()

    def _learn_part(self, features: Features, examples: Examples, held_by: I32) -> Part:
        holds = self.holds
        held: Counter[str] = Counter()
        if self._state["holds_examples"]:
            for slot, flood in holds.floods.items():
                own = np.flatnonzero(held_by == slot)
                is_silent = flood.alarm.cause == Cause.VALUE_SILENT
                held["clicks_missing" if is_silent else "click_flood"] += len(own)
                if is_silent and len(own) and not flood.alarm.subject:
                    subject = self._name(slot, features.take(own[:1]), examples.to_python(own[0]))
                    flood.alarm = replace(flood.alarm, subject=subject)
                clicks = np.count_nonzero(examples.labels[own])
                flood.clicks += int(clicks)
                flood.negatives += int(len(own) - clicks)
                if flood.excess or slot == ALL_TRAFFIC:
                    flood.probe = flood.probe.extended(features, examples, own, _UNDO_EXAMPLES)
            held["field_vanished"] = int(np.count_nonzero(held_by == FIELD_VANISHED))
            held = +held
        if held:
            kept = np.flatnonzero(held_by == LEARNED)
            features = features.take(kept)
            examples = examples.take(kept)
        if not len(examples):
            return Part(examples, np.empty((0, 0)), held)
        if holds.level.mode != Mode.FREE:
            holds.probe = holds.probe.extended(features, examples, np.arange(len(examples)), _PROBE_EXAMPLES)
        return Part(examples, self._model.learn(features, examples), held)

    def _take_news(self, news: News, features: Features, examples: Examples) -> None:
        """The news came with the last of these examples."""
        holds = self.holds
        slot = int(self._state["slot"])
        if News.FLOOD_BEGAN in news:
            self._begin_flood(slot, features, examples)
        if News.FLOOD_ENDED in news:
            self._undo(holds.floods[slot])
            self._end(holds.floods.pop(slot).alarm)
        if News.FIELDS in news:
            self._note_fields()
        alarm = holds.level.alarm
        if News.STEP in news:
            holds.level.note_step(self._watch, holds.event_ms)
        if news & (News.STEP | News.TICK):
            holds.level.note_tick(self._watch, holds.event_ms)
            if alarm and not holds.level.alarm:
                self._end(alarm)
            self._note_tick()
            if holds.level.mode == Mode.HELD and holds.level.factor < 1:
                self._hold_silent_value()
        self._instruct_watch()

    def _note_tick(self) -> None:
        holds = self.holds
        level = holds.level
        ticks = int(self._state["ticks"])
        for slot, flood in list(holds.floods.items()):
            if len(flood.probe) >= _UNDO_EXAMPLES or ticks - flood.began_tick >= _UNDO_TICKS:
                self._undo(flood)
            if slot != ALL_TRAFFIC and self._has_outlasted_patience(flood.alarm.since_ms):
                self._accept_flood(slot)
        if any(
            alarm and self._has_outlasted_patience(alarm.since_ms) for alarm in (holds.inherited, level.alarm)
        ):
            self._accept_level()
        if level.mode == Mode.FREE or len(holds.probe) < _PROBE_EXAMPLES // 10:
            return
        since_step = ticks - int(self._state["first_tick"])
        has_settled = level.mode == Mode.SETTLING and since_step >= MEASURED_TICKS
        if since_step in _RECALIBRATION_TICKS or has_settled:
            recalibrate(self._model, holds.probe, self._rate_at(level.present(self._watch), holds.probe))
        if has_settled:
            level.mode = Mode.FREE

    def _hold_silent_value(self) -> None:
        values = self._watch.reference.values
        slot = most_silent(values)
        if slot == NONE:
            return
        # The values that come with it have missed the same clicks.
        values["overdue"] = 0
        values[slot]["held"] = SILENT
        values[slot]["score"] = 0
        alarm = Alarm(Cause.VALUE_SILENT, self.holds.level.since_ms)
        self.holds.floods[slot] = Flood(alarm, int(self._state["ticks"]), 0.0, Probe())

    def _instruct_watch(self) -> None:
        holds = self.holds
        is_correcting = holds.level.mode != Mode.FREE
        if not is_correcting:
            holds.probe = Probe()
        self._state["holds_examples"] = bool(holds.floods or holds.vanished)
        self._state["reports_ticks"] = bool(is_correcting or holds.floods or holds.inherited)
        self._state["rightful_level"] = holds.level.rightful(holds.event_ms, self._watch)

    def _has_outlasted_patience(self, since_ms: int) -> bool:
        return self.holds.event_ms - since_ms >= self._patience_ms

    def _rightful_rate(self, probe: Probe) -> float:
        return self._rate_at(self.holds.level.served(self._watch), probe)

    def _rate_at(self, level: float, probe: Probe) -> float:
        expected = appeals(self._watch.reference, probe.features) * level
        return min(float(np.average(expected, weights=probe.impressions)), _MAX_RATE)

    def _begin_flood(self, slot: int, features: Features, examples: Examples) -> None:
        last = np.array([len(examples) - 1])
        probe = Probe().extended(features, examples, last, _UNDO_EXAMPLES)
        if slot == ALL_TRAFFIC:
            # A few clicks that are spread over all traffic move nothing, and need no undoing.
            alarm = Alarm(Cause.CLICK_FLOOD, self.holds.event_ms)
            excess = 0.0
        else:
            subject = self._name(slot, probe.features, examples.to_python(len(examples) - 1))
            alarm = Alarm(Cause.VALUE_FLOODED, self.holds.event_ms, subject=subject)
            excess = float(self._watch.reference.values[slot]["excess"])
        self.holds.floods[slot] = Flood(alarm, int(self._state["ticks"]), excess, probe)

    def _name(self, slot: int, features: Features, event: object) -> str:
        """The field, and its value if that is a scalar. `examples.drop` may name a part of a map."""
        slots = slots_of(self._watch.reference, features).tolist()
        group = self._groups[features.groups[slots.index(slot)]]
        values = [value_at(event, name) for name in group.fields]
        if not all(isinstance(value, str | int | float) for value in values):
            return f"a value of {group.name}"
        text = " × ".join(json.dumps(value, ensure_ascii=False) for value in values)
        if len(text) > _MAX_VALUE_CHARACTERS:
            text = text[: _MAX_VALUE_CHARACTERS - 1] + "…"
        return f"{group.name} = {text}"

    def _undo(self, flood: Flood) -> None:
        if flood.excess:
            rate = self._rightful_rate(flood.probe)
            undo_clicks(self._model, flood.probe, flood.excess, rate, self.holds.event_ms)
            flood.excess = 0.0
            flood.probe = Probe()

    def _accept_flood(self, slot: int) -> None:
        flood = self.holds.floods.pop(slot)
        self._end(flood.alarm)
        value = self._watch.reference.values[slot]
        value["held"] = 0
        value["score"] = 0
        if slot != ALL_TRAFFIC:
            # It is learned afresh, like a new value.
            value["evidence"] = PRIOR_EVIDENCE
            value["exposure"] = 0
            return
        negatives_weight = float(flood.probe.impressions.max())
        rate = (flood.clicks + 1) / (flood.clicks + 1 + flood.negatives * negatives_weight)
        self._restart_level(rate / self._rightful_rate(flood.probe))

    def _restart_level(self, factor: float) -> None:
        """An accepted change has made earlier levels useless, and multiplied the clicks by `factor`."""
        self.holds.level.restart(factor, self.holds.event_ms)
        self.revision += 1
        restart_level(self._watch)

    def _accept_level(self) -> None:
        holds = self.holds
        for alarm in (holds.inherited, holds.level.alarm):
            if alarm:
                self._end(alarm)
                self.revision += 1
        holds.inherited = None
        holds.level.accept(self._watch, holds.event_ms)
        self._instruct_watch()

    def _note_fields(self) -> None:
        holds = self.holds
        for group, vanished in enumerate(self._watch.fields["vanished"]):
            if vanished and group not in holds.vanished:
                cause = (
                    Cause.FIELD_NOT_A_NUMBER
                    if self._groups[group].kind == "numeric"
                    else Cause.FIELD_VANISHED
                )
                holds.vanished[group] = Alarm(cause, holds.event_ms, subject=self._groups[group].name)
            elif not vanished and group in holds.vanished:
                self._end(holds.vanished.pop(group))

    def _end(self, alarm: Alarm) -> None:
        holds = self.holds
        if alarm.cause == Cause.VALUE_SILENT and not alarm.subject:
            return  # It was never reported.
        holds.ended = [*holds.ended, replace(alarm, until_ms=holds.event_ms)][-_MAX_ENDED:]
        if not (holds.inherited or holds.level.alarm):
            holds.seen_ms = None
