"""Stands between the examples and a model, and decides which of them it learns.

Every value, and all traffic, is in one `State`. It leaves FOLLOWED only on evidence of a mechanism:

    FALLEN    by a fall that `falls` takes for a fault    until the clicks are back, or the patience is over
    SCRIPTED  by clicks at one delay                      until they stop
    ROBOT     by a user's clicks                          until they stop

Rises are followed, and large ones are noted. A field that vanishes is reported, and learning goes on without
it: its weights keep, and waiting for it would cost all else that there is to learn. `accept` ends every hold.

Invariant: the guard only chooses examples, so until it holds something the model is bit for bit what it would
be without it.
"""

import copy
import json
import math
from collections.abc import Callable
from typing import Self

import msgspec
import numpy as np
from msgspec.structs import replace

from streamer.compiled.kernels import Mask
from streamer.config import Config
from streamer.events.encoding import value_at
from streamer.faults.change_point import ChangePoint
from streamer.faults.detectors import Signal, new_detectors
from streamer.faults.falls import DAY_MS, HOUR_MS, Fall, NoFault, judge_fall, take_as_usual, update_lows
from streamer.faults.fates import Judgement, Labels
from streamer.faults.mix import Shown, expected_share, gain_of_field
from streamer.faults.scan import scan
from streamer.faults.values import ALL_TRAFFIC, FALL, ONE_DELAY, RISE, TOO_KEEN, State, odds_of
from streamer.features.batch import Features
from streamer.formats.alarms import Alarm, Cause

_HOUSEKEEPING_MS = HOUR_MS // 4
#: In thin traffic, lows wait for so many clicks.
_HOUSEKEEPING_CLICKS = 100
#: At each housekeeping, earlier clicks count for this much in a value's popularity.
_POPULARITY_KEPT = 0.9
#: A script that has not clicked for this long has stopped.
_SCRIPT_SILENCE_MS = HOUR_MS // 2
#: A field carries real weight if it saves this much log loss for each click, as values that spread by 50% do.
_REAL_GAIN = 0.08
#: What was shown before a change is judged by up to so many clicks.
_COMPARED_CLICKS = 3000
#: A fall that cannot be judged yet is judged again when its evidence has made up for this.
_EVIDENCE_KEPT_WHILE_WAITING = 0.7
#: With under this share of the clicks to be expected, other things are being shown.
_OTHER_TRAFFIC = 0.6
#: A rise is noted from this factor on. One of a value must be that much beyond the rise of all traffic.
_NOTED_RISE = 2.0
#: It must be so many standard errors too. Of hundreds of values, one often seems to have doubled by chance.
_NOTED_SIGMAS = 5.0
_NOTED_SIGMAS_OVERALL = 3.0
#: Of each cause so many alarms are reported, and so many that have ended within a day.
_MOST_REPORTED = 4
_MOST_ENDED = 8
_MOST_VALUE_CHARACTERS = 60


class Holds(msgspec.Struct):
    """The guard's state, apart from the arrays of its detectors."""

    #: The alarm of each value that is held, by its slot, and of each field that has vanished, by its column.
    values: dict[int, Alarm] = {}
    fields: dict[int, Alarm] = {}
    ended: list[Alarm] = []
    notes: list[Alarm] = []
    lows_updated_ms: int = 0
    #: How often somebody has accepted them all.
    acceptances: int = 0


class StoredGuard(msgspec.Struct):
    holds: Holds
    arrays: dict[str, bytes]


class Guard:
    def __init__(self, config: Config) -> None:
        self._detectors = new_detectors(config.features)
        self._groups = [config.features.groups[number] for number in self._detectors.groups]
        self._patience_ms: float = int(config.gate.patience)
        self.holds = Holds()

    def stored(self) -> StoredGuard:
        return StoredGuard(
            self.holds, {name: array.tobytes() for name, array in self._detectors.arrays.items()}
        )

    def load(self, stored: StoredGuard) -> None:
        self.holds = stored.holds
        arrays = self._detectors.arrays
        for name, data in stored.arrays.items():
            arrays[name][...] = np.frombuffer(data, arrays[name].dtype).reshape(arrays[name].shape)

    def for_early_clicks(self, share: float, base_odds: float) -> Self:
        """A copy for labels that have only this share of the clicks. It has no patience of its own.

        If this guard has seen no clicks, the copy goes by the model's `base_odds`, unless that is 0.
        """
        early = copy.deepcopy(self)
        early._patience_ms = math.inf
        detectors = early._detectors
        records = detectors.values.records
        if base_odds and not records[ALL_TRAFFIC]["clicks"]:
            records["clicks"][ALL_TRAFFIC] = _HOUSEKEEPING_CLICKS
            records["negatives"][ALL_TRAFFIC] = _HOUSEKEEPING_CLICKS / base_odds
        for odds in (records["low"], records["earlier"], detectors.values.lows):
            odds *= share
        for negatives in (records["negatives"], records["new_negatives"]):
            negatives /= share
        for weights in (detectors.rows["weight"], detectors.rows["unheld_weight"]):
            weights[~detectors.rows["clicked"]] /= share
        detectors.values.tests["evidence"][:, [FALL, RISE]] = 0
        return early

    @property
    def now_ms(self) -> int:
        """The event time that it has reached."""
        return int(self._detectors.progress[0]["now_ms"])

    @property
    def lasting(self) -> list[Alarm]:
        records = self._detectors.values.records
        reported: list[Alarm] = []
        for slot, alarm in self.holds.values.items():
            if alarm.cause is Cause.CLICK_RATE_FELL:
                alarm = replace(
                    alarm, ratio=round(float(odds_of(records[slot]) / records[slot]["earlier"]), 2)
                )
            if sum(each.cause is alarm.cause for each in reported) < _MOST_REPORTED:
                reported.append(alarm)
        return sorted([*reported, *self.holds.fields.values()], key=lambda alarm: not alarm.pages)

    @property
    def alarms(self) -> list[Alarm]:
        """Those that last, and then the last day's others and its notes."""
        past = (*self.holds.ended, *self.holds.notes)
        return [*self.lasting, *(alarm for alarm in past if (alarm.until_ms or 0) > self.now_ms - DAY_MS)]

    def judge(self, features: Features, labels: Labels, event_at: Callable[[int], object]) -> Judgement:
        """`event_at` decodes one of the examples, to name a value."""
        count = len(labels.clicked)
        judgement = Judgement(np.empty(count, np.uint8), np.empty(count))
        progress = self._detectors.progress[0]
        stop = 0
        while stop < count:
            stop = scan(self._detectors, features, labels, stop, judgement)
            if progress["signal"]:
                self._take_signal(Signal(progress["signal"]), int(progress["subject"]), event_at, stop - 1)
                self._instruct_scan()
        return judgement

    def has_scripted_value(self, features: Features) -> Mask:
        """Which events have a value that a script clicks, or a user who is one."""
        values = self._detectors.values
        scripted = [slot for slot in self.holds.values if self._state_of(slot) != State.FALLEN]
        if not scripted or ALL_TRAFFIC in scripted:
            return np.full(len(features.bounds) - 1, bool(scripted))
        so_far = np.append(0, np.cumsum(np.isin(features.hashes, values.hashes[scripted])))
        return np.diff(so_far[features.bounds]) > 0

    def accept(self) -> None:
        """Take all that is held as real."""
        self.holds.acceptances += 1
        for slot in list(self.holds.values):
            if self._state_of(slot) != State.FALLEN:
                self._detectors.values.records[slot]["is_cleared"] = True
                self._release(slot)
        self.accept_faults()

    def accept_faults(self, before_ms: float = math.inf) -> None:
        """Take the falls and the vanished fields that began before a time as real."""
        for slot, alarm in list(self.holds.values.items()):
            if self._state_of(slot) == State.FALLEN and alarm.since_ms <= before_ms:
                take_as_usual(self._detectors.values, slot)
                self._release(slot)
        for column, alarm in list(self.holds.fields.items()):
            if alarm.since_ms <= before_ms:
                self._detectors.fields[column]["rows"] = 0
                self._release_field(column)
        self._instruct_scan()

    def hold_fall(self, fall: Fall, alarm: Alarm) -> None:
        """Keep a value at its earlier odds."""
        values = self._detectors.values
        record = values.records[fall.slot]
        record["state"] = State.FALLEN
        record["earlier"] = fall.earlier_odds
        record["clicks"] = fall.clicks
        record["negatives"] = fall.negatives
        values.tests["evidence"][fall.slot, [FALL, RISE]] = 0
        values.records["new_clicks"] = 0
        values.records["new_negatives"] = 0
        self.holds.values[fall.slot] = alarm
        self._instruct_scan()

    def column_of(self, group: int) -> int | None:
        """A group's place among the tested fields."""
        return next((column for column, each in enumerate(self._detectors.groups) if each == group), None)

    def report_field(self, column: int, alarm: Alarm) -> None:
        self._detectors.fields[column]["has_vanished"] = True
        self.holds.fields[column] = alarm
        self._instruct_scan()

    def _take_signal(
        self, signal: Signal, subject: int, event_at: Callable[[int], object], example: int
    ) -> None:
        def name(slot: int) -> str:
            return "" if slot == ALL_TRAFFIC else self._name(slot, event_at(example))

        match signal:
            case Signal.TIME_IS_DUE:
                self._keep_house()
            case Signal.FELL:
                self._take_fall(subject, name)
            case Signal.ROSE:
                self._take_rise(subject, name)
            case Signal.SCRIPT_FOUND:
                self._hold_script(subject, State.SCRIPTED, Cause.CLICKS_SCRIPTED, name(subject))
            case Signal.ROBOT_FOUND:
                self._hold_script(subject, State.ROBOT, Cause.USER_SCRIPTED, name(subject))
            case Signal.RECOVERED:
                self._release(subject)
            case Signal.FIELD_VANISHED:
                self._take_vanished_field(subject)
            case Signal.FIELD_RETURNED:
                self._release_field(subject)

    def _take_fall(self, slot: int, name: Callable[[int], str]) -> None:
        """A detector has signalled a fall. Hold it, follow it, or wait for more clicks."""
        test = self._detectors.values.tests[slot, FALL]
        change = ChangePoint.step_of(self._detectors, slot, FALL)
        if self._state_of(slot) == State.FALLEN:
            if expected_share(*change.sides(slot, _COMPARED_CLICKS)) < _OTHER_TRAFFIC:
                self._release(slot)  # Its earlier level says nothing of what is shown now.
            self._follow(slot, change)
            return
        verdict = judge_fall(self._detectors, slot, change)
        if verdict is NoFault.WAIT:
            test["evidence"] *= _EVIDENCE_KEPT_WHILE_WAITING
        elif verdict is NoFault.FOLLOW:
            self._follow(slot, change)
        else:
            # Otherwise the values that come with it would be found to have fallen too.
            change.thin(verdict.slot, (verdict.clicks + 0.5) / verdict.negatives / verdict.earlier_odds)
            missed = verdict.negatives * verdict.earlier_odds - verdict.clicks
            self._detectors.values.records[verdict.slot]["to_undo"] = missed
            self.hold_fall(verdict, Alarm(Cause.CLICK_RATE_FELL, change.since_ms, subject=name(verdict.slot)))

    def _take_rise(self, slot: int, name: Callable[[int], str]) -> None:
        """A rise is always followed. A large one is noted, for the part that rose."""
        change = ChangePoint.step_of(self._detectors, slot, RISE)
        factor, log_error = _rise_of(*change.sides(slot, _COMPARED_CLICKS))
        if slot == ALL_TRAFFIC:
            least = max(_NOTED_RISE, math.exp(_NOTED_SIGMAS_OVERALL * log_error))
        else:
            overall, _ = _rise_of(*change.all_traffic(slot, _COMPARED_CLICKS))
            least = max(overall, 1) * max(_NOTED_RISE, math.exp(_NOTED_SIGMAS * log_error))
        self._follow(slot, change)
        if any(self._state_of(held) == State.FALLEN for held in self.holds.values):
            return  # It may be a repair.
        if factor >= least:
            note = Alarm(
                Cause.CLICK_RATE_ROSE,
                change.since_ms,
                self.now_ms,
                ratio=round(factor, 1),
                subject=name(slot),
            )
            self.holds.notes = [*self.holds.notes, note][-_MOST_REPORTED:]

    def _follow(self, slot: int, change: ChangePoint) -> None:
        """Take the value's odds since the change point as its recent ones."""
        values = self._detectors.values
        _, after = change.sides(slot, 0)
        values.records[slot]["clicks"] = after.clicks
        values.records[slot]["negatives"] = after.negatives
        values.records[slot]["stepped_row"] = self._detectors.progress[0]["rows"]
        values.tests["evidence"][slot, [FALL, RISE]] = 0

    def _hold_script(self, slot: int, state: State, cause: Cause, name: str) -> None:
        values = self._detectors.values
        record = values.records[slot]
        record["state"] = state
        record["scripted_ms"] = self.now_ms
        record["to_undo"] = values.tests[slot, TOO_KEEN if state == State.ROBOT else ONE_DELAY]["hits"]
        # The values that came with it have had the same clicks.
        values.tests["evidence"][values.records["state"] != State.SCRIPTED, ONE_DELAY] = 0
        self.holds.values[slot] = Alarm(cause, self.now_ms, subject=name)

    def _take_vanished_field(self, column: int) -> None:
        change = ChangePoint(self._detectors, int(self._detectors.field_tests[column]["since"]))
        before, after = change.sides(ALL_TRAFFIC, _COMPARED_CLICKS)
        # House ads have no price, but nothing is broken. The fields that are still there tell.
        others = self._detectors.field_tests["evidence"] < self._detectors.field_tests[column]["evidence"] / 2
        share = expected_share(*(side._replace(tags=side.tags[:, others]) for side in (before, after)))
        if share < _OTHER_TRAFFIC:
            self._detectors.fields[column]["rows"] = 0
            self._detectors.field_tests[column]["evidence"] = 0
            return
        group = self._groups[column]
        cause = Cause.FIELD_NOT_A_NUMBER if group.kind == "numeric" else Cause.FIELD_VANISHED
        mattered = gain_of_field(before, column) >= _REAL_GAIN
        self.report_field(column, Alarm(cause, change.since_ms, subject=group.name, mattered=mattered))

    def _keep_house(self) -> None:
        """Update the usual levels, and end the holds whose time is over."""
        values = self._detectors.values
        everything = values.records[ALL_TRAFFIC]
        everything["first_ms"] = min(everything["first_ms"] or self.now_ms, self.now_ms)
        if everything["new_clicks"] >= _HOUSEKEEPING_CLICKS:
            update_lows(values, self.now_ms, max(self.now_ms - self.holds.lows_updated_ms, 0))
            self.holds.lows_updated_ms = self.now_ms
            values.records["popularity"] *= _POPULARITY_KEPT
        for slot in list(self.holds.values):
            is_script = self._state_of(slot) != State.FALLEN
            if is_script and self.now_ms - values.records[slot]["scripted_ms"] >= _SCRIPT_SILENCE_MS:
                self._release(slot)
        values.records["is_cleared"] &= self.now_ms - values.records["scripted_ms"] < DAY_MS
        self.accept_faults(self.now_ms - self._patience_ms)

    def _instruct_scan(self) -> None:
        """Tell the kernel whether it may leave out negatives, and when next to signal the time."""
        falls = [alarm for alarm in self.holds.values.values() if alarm.cause is Cause.CLICK_RATE_FELL]
        faults = [*falls, *self.holds.fields.values()]
        progress = self._detectors.progress[0]
        progress["holds_negatives"] = bool(falls)
        housekeeping_ms = (self.now_ms // _HOUSEKEEPING_MS + 1) * _HOUSEKEEPING_MS
        progress["due_ms"] = min([housekeeping_ms, *(alarm.since_ms + self._patience_ms for alarm in faults)])

    def _state_of(self, slot: int) -> State:
        return State(self._detectors.values.records[slot]["state"])

    def _release(self, slot: int) -> None:
        values = self._detectors.values
        if self._state_of(slot) == State.FALLEN:
            # The other values have seen the repair as a rise.
            values.tests["evidence"][:, RISE] = 0
            values.records[slot]["new_clicks"] = 0
            values.records[slot]["new_negatives"] = 0
        values.records[slot]["state"] = State.FOLLOWED
        values.tests["evidence"][slot] = 0
        self._end(self.holds.values.pop(slot))

    def _release_field(self, column: int) -> None:
        self._detectors.fields[column]["has_vanished"] = False
        self._detectors.field_tests[column]["evidence"] = 0
        self._end(self.holds.fields.pop(column))

    def _end(self, alarm: Alarm) -> None:
        self.holds.ended = [*self.holds.ended, replace(alarm, until_ms=self.now_ms)][-_MOST_ENDED:]

    def _name(self, slot: int, event: object) -> str:
        """The field, and its value if that is a scalar. `examples.drop` may name a part of a map."""
        group = self._groups[self._detectors.values.records[slot]["column"]]
        values = [value_at(event, name) for name in group.fields]
        if group.kind == "numeric" or not all(isinstance(value, str | int | float) for value in values):
            return f"a value of {group.name}"
        text = " × ".join(json.dumps(value, ensure_ascii=False) for value in values)
        if len(text) > _MOST_VALUE_CHARACTERS:
            text = text[: _MOST_VALUE_CHARACTERS - 1] + "…"
        return f"{group.name} = {text}"


def _rise_of(before: Shown, after: Shown) -> tuple[float, float]:
    """The factor by which the odds have risen, and the standard error of its log."""
    counts = np.array([np.bincount(side.clicked, minlength=2) for side in (before, after)])
    if not counts.all():
        return 1.0, 0.0
    factor = after.clicks * before.negatives / (before.clicks * after.negatives)
    return factor, math.sqrt((1 / counts).sum())
