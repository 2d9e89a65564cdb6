"""Keeps the looks in step with the final labels, and keeps faults in the data out of them.

A fault reaches the looks a window before the guard can see it. So they pass a watch of their own, which
begins as a copy of the guard's. Provisional evidence is cheap, so the answer to any alarm is to drop the
latest of it. After that a flooded value is left out, and for any other fault the looks pause. They go on once
the clicks are back, or once the final labels have passed the fault and the guard has found nothing.

Invariant: while the guard corrects or withholds the model, the overlay is empty.
"""

from collections.abc import Sequence

import numpy as np

from streamer.config import Config
from streamer.events.examples import NO_DELAY
from streamer.learn.guard.floods import SUSPECT
from streamer.learn.guard.guard import Guard
from streamer.learn.guard.level import Level, Mode
from streamer.learn.guard.reference import ALL_TRAFFIC
from streamer.learn.guard.watch import News
from streamer.learn.looks.looking import PROGRESS, SILENCE, Looking, look_until
from streamer.learn.looks.pending import Pending
from streamer.learn.looks.schedule import new_looks, set_shares
from streamer.models.layers import keep_only
from streamer.models.model import Model
from streamer.models.overlay import Overlay

#: One goes when the final labels reach its middle, so at most a 32nd of a window is missing, or there twice.
_LAYERS_PER_WINDOW = 16
#: An alarm drops the looks at the impressions of at least this long.
_DROPPED_MS = 30 * 60_000
#: A model that has no final label yet is published from so many clicks on.
FIRST_MODEL_CLICKS = 20
_NEVER = NO_DELAY


class Lookout:
    """Add impressions to `pending`, call `follow` whenever the model has learned, and then `look`."""

    def __init__(self, config: Config, model: Model, guard: Guard) -> None:
        self._join = config.join
        self._guard = guard
        self._totals = model.learned.totals
        self._looks = new_looks(config.join)
        self.overlay = Overlay(model)
        self.pending = Pending(self._looks, model.setup.groups)
        self._progress_array = np.zeros(1, PROGRESS)
        self._progress = self._progress_array[0]
        self._progress["layer_ms"] = max(config.join.window // _LAYERS_PER_WINDOW, 1)
        self._progress["first_layer"] = -_NEVER
        self._removals = 0
        self._flood_ms = -_NEVER
        self._settled_ms = -_NEVER
        self._copy_watch()

    @property
    def revision(self) -> int:
        """It rises whenever the overlay changes."""
        return int(self._progress["looks"]) + self._removals

    @property
    def clicks(self) -> int:
        """How many clicks the looks have learned."""
        return int(self._progress["clicks"])

    @property
    def pause(self) -> str:
        """Why looks are not learned, or nothing."""
        if not self._guard.is_calm:
            return "the guard holds the model"
        if self._progress["silent"]:
            return "next to no clicks match the latest impressions"
        if self._level.mode == Mode.HELD:
            return f"the click rate {'fell' if self._level.factor < 1 else 'rose'} in the latest impressions"
        if self._watch.reference.values[ALL_TRAFFIC]["held"]:
            return "the latest impressions are flooded with clicks"
        if self._watch.fields["vanished"].any():
            return "a field has vanished from the latest impressions"
        return ""

    @property
    def clears_suspects(self) -> bool:
        """Whether a flood that the guard suspects would have shown in the looks, which are a window ahead."""
        has_looked = self.clicks and self._progress["newest_ms"] > self._settled_ms + self._join.window // 2
        had_flood = self._flood_ms >= self._settled_ms - _DROPPED_MS
        if not has_looked or had_flood or self.pause:
            return False
        return bool(self._watch.reference.values[self._watch.state[0]["slot"]]["score"] <= SUSPECT)

    @property
    def looking(self) -> Looking:
        """It holds until anything but a look changes."""
        return Looking(self.overlay.view, self._watch, self._looks, self.pending.queue, self._progress_array)

    def follow(self, settled_ms: int, final_delays_ms: Sequence[int]) -> None:
        """The model has learned the final labels up to this event time, and their clicks had these delays."""
        if not len(self._looks):
            return
        progress = self._progress
        self._settled_ms = settled_ms
        layer_ms = int(progress["layer_ms"])
        first_layer = (settled_ms + layer_ms // 2) // layer_ms
        if progress["looks"] and settled_ms >= progress["newest_ms"]:
            self._keep(0, 0)
        elif first_layer > progress["first_layer"]:
            self._keep(first_layer, _NEVER)
        progress["first_layer"] = first_layer
        self.renew_shares(final_delays_ms)
        if self._decisions() != self._copied_decisions or settled_ms >= self._paused_ms:
            self._copy_watch()

    def renew_shares(self, final_delays_ms: Sequence[int]) -> None:
        set_shares(self._looks, final_delays_ms, self._totals)

    def look(self, now_ms: int) -> None:
        """Take the looks that are due. Every click up to this event time must be in `pending`."""
        while news := look_until(self.looking, now_ms):
            self.take_news(news, now_ms)

    def take_news(self, news: int, now_ms: int) -> None:
        """From `look_until`."""
        watch = self._watch
        level = self._level
        if news & News.STEP:
            level.note_step(watch, now_ms)
        if news & (News.STEP | News.TICK):
            level.note_tick(watch, now_ms)
        if level.mode == Mode.SETTLING:
            level.mode = Mode.FREE
        if news & News.FLOOD_BEGAN:
            self._flood_ms = now_ms
        was_paused = self._progress["paused"]
        self._instruct(now_ms)
        if news & (News.FLOOD_BEGAN | SILENCE) or (self._progress["paused"] and not was_paused):
            since_ms = min(now_ms - _DROPPED_MS, level.since_ms if level.mode == Mode.HELD else _NEVER)
            self._keep(-_NEVER, since_ms // int(self._progress["layer_ms"]))

    def _decisions(self) -> object:
        """It changes when the guard begins, ends or accepts a hold."""
        return self._guard.is_calm, self._guard.revision, set(self._guard.holds.floods)

    def _copy_watch(self) -> None:
        self._watch = self._guard.copy_of_watch()
        self._copied_decisions = self._decisions()
        self._level = Level(
            accepted_factor=self._guard.holds.level.accepted_factor,
            accepted_ms=self._guard.holds.level.accepted_ms,
        )
        #: When the looks' own watch paused them.
        self._paused_ms = _NEVER
        self._instruct(self._guard.holds.event_ms)
        if not self._guard.is_calm:
            self._keep(0, 0)

    def _instruct(self, now_ms: int) -> None:
        watch = self._watch
        state = watch.state[0]
        has_vanished = watch.fields["vanished"].any()
        is_faulty = (
            self._level.mode == Mode.HELD or has_vanished or watch.reference.values[ALL_TRAFFIC]["held"]
        )
        state["holds_examples"] = has_vanished or watch.reference.values["held"].any()
        state["reports_ticks"] = self._level.mode == Mode.HELD
        state["rightful_level"] = self._level.rightful(now_ms, watch)
        self._progress["paused"] = is_faulty or not self._guard.is_calm
        self._paused_ms = min(self._paused_ms, now_ms) if is_faulty and self._guard.is_calm else _NEVER

    def _keep(self, first_layer: int, stop_layer: int) -> None:
        self._removals += keep_only(self.overlay.layers, first_layer, stop_layer, 0)


def awaits_verdict(guard: Guard, lookout: Lookout | None) -> bool:
    """Whether snapshots had better wait, because a flood may be beginning in the final labels."""
    return guard.has_suspect and not (lookout and lookout.clears_suspects)
