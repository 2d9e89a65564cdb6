"""Holds a first start at which clicks flow and not one of them matches: the ids are probably misread.

No rate is known then, so the search for a shortfall has nothing to compare with. Impressions wait for
`join.late`, in which the configuration can be mended without a loss. After that they are skipped.
"""

from enum import Enum, auto

from streamer.config.schema import Join
from streamer.faults.shortfall import EVIDENT
from streamer.formats.alarms import Alarm, Cause
from streamer.formats.positions import NEVER
from streamer.join.waiting import JoinerQueue


class FirstMatchAction(Enum):
    LABEL = auto()
    READ_ON = auto()
    HOLD = auto()
    SKIP = auto()


class FirstMatch:
    def __init__(self, join: Join, waiting: dict[int, JoinerQueue]) -> None:
        self.alarm: Alarm | None = None
        self._join = join
        self._waiting = waiting
        self._held_since_ms = NEVER
        self._is_settled = False

    def accept(self) -> None:
        """An operator says that clicks really are this rare."""
        self._is_settled = self.alarm is not None
        self.alarm = None

    def next_action(
        self, has_clicks: bool, assumed_rate: float, lookahead_bytes: int, now_ms: int
    ) -> FirstMatchAction:
        """For due impressions, once `JoinerQueue.match` has run."""
        queues = self._waiting.values()
        if self._is_settled or any(waiting.has_match for waiting in queues):
            self.alarm = None
            return FirstMatchAction.LABEL
        # The first few may be too few to show a fault, and once they have left, no click would be expected.
        if any(waiting.can_read_on(lookahead_bytes) for waiting in queues):
            return FirstMatchAction.READ_ON
        if not has_clicks:
            return FirstMatchAction.LABEL  # Whether they are missing is for `MissingClicks` to say.
        if self.alarm is None:
            if sum(map(len, queues)) * assumed_rate < EVIDENT:
                return FirstMatchAction.LABEL
            since_ms = min(waiting.times().oldest_ms for waiting in queues)
            self.alarm = Alarm(Cause.CLICKS_UNMATCHED, since_ms, partitions=tuple(sorted(self._waiting)))
            self._held_since_ms = now_ms
        has_waited_enough = now_ms - self._held_since_ms >= self._join.late
        return FirstMatchAction.SKIP if has_waited_enough else FirstMatchAction.HOLD
