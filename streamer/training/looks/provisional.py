"""Keeps the looks in step with the final labels, and keeps faults in the data out of them.

A fault reaches the looks a window before it reaches the final labels. So first looks pass a guard of their
own, which begins as a copy of the learner's. A look is learned only if that guard finds nothing about it.
When it finds a fall, the looks so far are taken out, since the latest were misled.

The final labels have the last word: a hold of the copy ends once they have passed it and hold nothing.
"""

from collections.abc import Callable, Sequence

import numpy as np

from streamer.config import Config
from streamer.events.examples import NO_DELAY
from streamer.faults.fates import Fate, Labels
from streamer.faults.guard import Guard
from streamer.features.batch import Features
from streamer.formats.alarms import Alarm, Cause
from streamer.models.layers import keep_only
from streamer.models.model import Model
from streamer.models.overlay import Overlay
from streamer.models.state import CLICKS, NON_CLICKS
from streamer.training.looks.looking import PROGRESS, Looking, look_until
from streamer.training.looks.pending import Impressions, Pending
from streamer.training.looks.schedule import BASE_RATE_CLICKS, new_schedule, set_shares

#: One goes when the final labels reach its middle, so at most a 32nd of a window is missing, or there twice.
_LAYERS_PER_WINDOW = 16
#: The final labels get as long again as the looks took to find a fault, and at least this long.
_CONFIRMING_MS = 5 * 60_000
#: A model from `train` has a base rate, of which the first look is taken to see at least this share.
_LEAST_EARLY_SHARE = 0.25
_NEVER = NO_DELAY


class ProvisionalLabels:
    """`add` the impressions that `pending` samples, `follow` whenever the model has learned, and `look`."""

    def __init__(self, config: Config, model: Model, guard: Guard) -> None:
        self._final_guard = guard
        self._guard: Guard | None = None
        self._totals = model.learned.totals
        self._looks = new_schedule(config.join)
        self.overlay = Overlay(model)
        self.pending = Pending(self._looks, model.setup.groups)
        self._progress_array = np.zeros(1, PROGRESS)
        self._progress = self._progress_array[0]
        self._progress["layer_ms"] = max(config.join.window // _LAYERS_PER_WINDOW, 1)
        self._progress["first_layer"] = -_NEVER
        #: The start of the last fault that was found, and the time by which final labels must confirm it.
        self._fault_ms = -_NEVER
        self._confirm_by_ms = -_NEVER
        self._has_slow_script = False

    @property
    def revision(self) -> int:
        """It rises whenever the overlay changes."""
        return int(self._progress["changes"])

    @property
    def clicks(self) -> int:
        """How many clicks the looks have learned."""
        return int(self._progress["clicks"])

    @property
    def pause(self) -> str:
        """Why looks are not learned, or nothing."""
        falls = _falls(self._guard.lasting) if self._guard else []
        if not falls:
            return ""
        return (
            f"clicks are missing from the latest impressions{falls[0].subject and f' of {falls[0].subject}'}"
        )

    @property
    def looking(self) -> Looking:
        """It holds until anything but a look changes."""
        return Looking(self.overlay.view, self._looks, self.pending.queue, self._progress_array)

    def add(self, records: Impressions, features: Features, event_at: Callable[[int], object]) -> None:
        """`event_at` is as for `Guard.judge`."""
        if not len(records):
            return
        guard = self._own_guard()
        is_clicked = records["delay_ms"] <= self._looks["age_ms"][0]
        labels = Labels.of(is_clicked, records["delay_ms"], records["time_ms"], records["negatives"])
        fates, _ = guard.judge(features, labels, event_at)
        records["is_left_out"] = fates != Fate.USUAL
        for alarm in _falls(guard.alarms):
            if alarm.since_ms > self._fault_ms:
                is_held = np.isin(fates, (Fate.IN_A_FALL, Fate.MAKING_UP, Fate.THINNED))
                first = np.append(np.flatnonzero(is_held & (records["time_ms"] >= alarm.since_ms)), -1)[0]
                records["takes_all_out"][first] = True
                found_ms = int(records["time_ms"][first])
                self._fault_ms = alarm.since_ms
                self._confirm_by_ms = found_ms + max(found_ms - alarm.since_ms, _CONFIRMING_MS)
        # A script that waits longer than the first look shows only in the final labels.
        is_scripted = self._final_guard.has_scripted_value(features) & ~guard.has_scripted_value(features)
        records["is_left_out"] |= is_scripted
        has_slow_script = bool(is_scripted.any())
        if has_slow_script and not self._has_slow_script:
            records["takes_all_out"][0] = True
        self._has_slow_script = has_slow_script or (self._has_slow_script and bool(self._final_guard.lasting))
        self.pending.add(records, features)

    def follow(self, settled_ms: int, final_delays_ms: Sequence[int]) -> None:
        """The model has learned the final labels up to this event time, and their clicks had these delays."""
        if not len(self._looks):
            return
        progress = self._progress
        layer_ms = int(progress["layer_ms"])
        first_layer = (settled_ms + layer_ms // 2) // layer_ms
        if progress["changes"] and settled_ms >= progress["newest_ms"]:
            progress["changes"] += keep_only(self.overlay.layers, 0, 0, 0)
        elif first_layer > progress["first_layer"]:
            progress["changes"] += keep_only(self.overlay.layers, first_layer, _NEVER, 0)
        progress["first_layer"] = first_layer
        self.renew_shares(final_delays_ms)
        self._obey_final_labels()

    def renew_shares(self, final_delays_ms: Sequence[int]) -> None:
        set_shares(self._looks, final_delays_ms, self._totals)

    def look(self, now_ms: int) -> None:
        """Take the looks that are due. Every click up to this event time must be in `pending`."""
        look_until(self.looking, now_ms)

    def _own_guard(self) -> Guard:
        """The copy is made afresh if the final labels have overtaken it, as they do in a backlog."""
        if self._guard is None or self._guard.now_ms < self._final_guard.now_ms:
            clicks, negatives = self._totals[[CLICKS, NON_CLICKS]]
            base_odds = _LEAST_EARLY_SHARE * clicks / max(negatives, 1) if clicks >= BASE_RATE_CLICKS else 0.0
            self._guard = self._final_guard.for_early_clicks(float(self._looks["by"][0]) or 1.0, base_odds)
        return self._guard

    def _obey_final_labels(self) -> None:
        guard = self._guard
        final = self._final_guard
        if guard is None:
            return
        if guard.holds.acceptances < final.holds.acceptances:
            guard.accept()
        elif self.pause and final.now_ms >= self._confirm_by_ms and not _falls(final.lasting):
            guard.accept_faults()


def _falls(alarms: Sequence[Alarm]) -> list[Alarm]:
    return [alarm for alarm in alarms if alarm.cause is Cause.CLICK_RATE_FELL]
