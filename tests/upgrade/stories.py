"""What happens to the pipeline of each release, before and after it is stopped. The traffic is synthetic.

A story must not change once its archive is written.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field

from streamer.kafka import clients

START_MS = 1_767_225_600_000
#: What the release's models score, and the users that it splits between them.
EVENTS = [{"ad": 0, "price": 5}, {"ad": 3, "price": 90}, {"ad": 99}, {}]
KEYS = list(range(100))
_SETTINGS = {"snapshots": {"every": "200ms"}, "checkpoints": {"every": "2s"}, "monitoring": {"port": 0}}
_FEATURES = {
    "default": {"categorical": ["ad"], "numeric": ["price"], "crosses": [["ad", "price"]], "bits": 10},
    "next": {"categorical": ["ad"], "bits": 10},
}
#: In impressions.
_LONGEST_DELAY = 40


def fields_of(number):
    return {"ad": number % 7, "price": 3 ** (number % 5)}


def click_rate(number):
    """While no clicks are lost."""
    return (5 + 4 * (number % 7)) / 97


@dataclass(frozen=True)
class Story:
    """Impressions are numbered. The release learns most of `learned`, and joins some of `joined` too."""

    learned: range
    joined: range
    #: What comes after the upgrade. The service is stopped again after each part.
    later: list[range]
    spacing_ms: int
    #: For an impression, how many impressions later its click comes, or None.
    click_delay: Callable[[int], int | None]
    split: dict[str, float] = field(default_factory=dict)

    @property
    def models(self):
        return ["default", *self.split]

    @property
    def may_wait(self):
        """A joiner that is not drained may keep so many of the last impressions waiting."""
        return 80 * 60_000 // self.spacing_ms

    def configure(self, pipeline, model="default"):
        return pipeline.configure(model=model, features=_FEATURES[model], **_SETTINGS)

    def clicks(self, part):
        """The clicks that come in a part, as the numbers of their own moment and of their impression.

        A service that is drained waits for no more clicks, so none is sent for what it has labelled.
        """
        first = part.start if part in self.later[1:] else max(part.start - _LONGEST_DELAY, 0)
        delays = {number: self.click_delay(number) for number in range(first, part.stop)}
        clicks = [(number + delay, number) for number, delay in delays.items() if delay is not None]
        return sorted(click for click in clicks if click[0] in part)

    def clicked(self):
        return {
            number for part in (self.learned, self.joined, *self.later) for _, number in self.clicks(part)
        }

    def send(self, pipeline, part):
        impressions = [{"id": number, "time": self._time_ms(number), **fields_of(number)} for number in part]
        clicks = [{"id": number, "time": self._time_ms(moment)} for moment, number in self.clicks(part)]
        # The archive's compression does much better on records that have had none.
        producer = clients.producer(pipeline.config.kafka, compression_type="none")
        pipeline.send("impressions", impressions, producer)
        pipeline.send("clicks", clicks, producer)

    def _time_ms(self, number):
        return START_MS + number * self.spacing_ms


def _regular_clicks(number):
    return _LONGEST_DELAY if number * 2654435761 % 97 < 5 + 4 * (number % 7) else None


#: Under 0.2.0, the impressions that lose half of their clicks.
LOSS = range(13_000, 26_000)


def _clicks_with_a_loss(number):
    """They come after varied delays, or the guard would take them for a script's."""
    draws = hashlib.sha256(str(number).encode()).digest()
    rate = click_rate(number) / 2 if number in LOSS else click_rate(number)
    return 1 + draws[2] % _LONGEST_DELAY if int.from_bytes(draws[:2]) < rate * 2**16 else None


STORIES = {
    "0.1.0": Story(range(1500), range(1500, 2500), [range(2500, 4000)], 5000, _regular_clicks),
    "0.2.0": Story(
        learned=range(19_000),
        joined=range(19_000, 20_000),
        later=[range(20_000, 21_000), range(21_000, LOSS.stop), range(LOSS.stop, 34_000)],
        spacing_ms=2000,
        click_delay=_clicks_with_a_loss,
        split={"next": 0.3},
    ),
}
