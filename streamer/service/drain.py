"""The checks that keep `--drain` from inventing negatives, since it cannot wait for missing clicks."""

from collections import Counter

from streamer.compiled.kernels import U8
from streamer.config import Config
from streamer.errors import StreamerError
from streamer.formats.ledger import ledger
from streamer.join.feeds import EndOffsets
from streamer.join.joiner import Joiner
from streamer.join.unmatched import ENOUGH_CLICKS
from streamer.prepare.keys import is_refused

#: The topics must be seen not to grow for this long, before a label may rest on where they end.
_STILL_MS = 1000


class Drain:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._first: EndOffsets | None = None
        self._last_asked_ms = 0
        #: Of the clicks that the group had counted before the present joiner began, and those read since.
        self._usable_clicks = 0
        self._refused_clicks = 0

    def begin(self, earlier_counts: Counter[str]) -> None:
        clicks = ledger(earlier_counts)["clicks"]
        self._refused_clicks = sum(clicks["rejected_by_reason"].values())
        self._usable_clicks = clicks["read"] - self._refused_clicks

    def count_clicks(self, problems: U8) -> None:
        self._usable_clicks += int((problems == 0).sum())
        self._refused_clicks += int(is_refused(problems).sum())

    @property
    def has_seen_them_still(self) -> bool:
        return self._first is not None and self._last_asked_ms - self._first.asked_ms >= _STILL_MS

    def check_ends(self, ends: EndOffsets) -> None:
        self._first = self._first or ends
        self._last_asked_ms = ends.asked_ms
        if (ends.impressions, ends.clicks) != (self._first.impressions, self._first.clicks):
            raise StreamerError(
                "--drain takes the topics as complete, but they are still growing, so impressions "
                "whose clicks are yet to come would be learned as negatives. "
                "Stop their producers, or run without --drain."
            )

    def check_clicks(self, joiner: Joiner) -> None:
        """Where a running service would hold for the configuration to be mended, a drain stops."""
        topic = self._config.clicks.topic
        advice = "Check format, id and time under [clicks]; `streamer doctor` names the fault."
        if joiner.clicks.complete and not self._usable_clicks and self._refused_clicks >= ENOUGH_CLICKS:
            raise StreamerError(
                f"no click in {topic!r} can be read, so every impression would be a negative. {advice}"
            )
        if joiner.release.first_match.alarm:
            raise StreamerError(
                f"no click in {topic!r} matches an impression, so all would be negatives. {advice}"
            )
