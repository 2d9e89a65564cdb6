"""Ordinary business, which the guard must follow, and faults, which it must keep from scorers."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from benchmarks.guard.market import KNOWN_ADS, Minute, Script, Story
from streamer.formats.alarms import Cause

DAY = 1440
#: Before anything happens, the model learns for so many minutes.
QUIET = 180
SMALL_AD = 7
NEW_AD = 60
HOUSE_AD = 999

#: Alters a minute, given how many have passed since it began.
Event = Callable[[Minute, int], None]


class Scenario(NamedTuple):
    family: str
    name: str
    event: Event
    #: How many minutes it lasts, and how many are watched after that.
    minutes: int = 120
    after: int = 60
    #: The value that it is about, if not all traffic.
    part: tuple[str, int] | None = None
    #: For a fault: what the guard should say.
    cause: Cause | None = None
    #: What goes on all the time.
    background: Story = lambda minute: None
    quiet: int = QUIET

    def story(self, minute: Minute) -> None:
        self.background(minute)
        if 0 <= minute.number - self.quiet < self.minutes:
            self.event(minute, minute.number - self.quiet)


def _ramp(passed: int, minutes: int, factor: float) -> float:
    return float(factor ** min(passed / max(minutes, 1), 1) if minutes else factor)


def scale(level: float, traffic: float = 1.0, ramp: int = 0) -> Event:
    def event(minute: Minute, passed: int) -> None:
        minute.level *= _ramp(passed, ramp, level)
        minute.traffic *= _ramp(passed, ramp, traffic)

    return event


def viral(ad: int, factor: float) -> Event:
    def event(minute: Minute, passed: int) -> None:
        minute.ad_appeals[ad] *= factor

    return event


def redesign(minute: Minute, passed: int) -> None:
    minute.site_appeals[0] *= 5


def small_placement(minute: Minute) -> None:
    minute.site_shares[0] = 0.2


def campaign(share: float, appeal: float, ad: int = NEW_AD, delay_ms: int | None = None) -> Event:
    def event(minute: Minute, passed: int) -> None:
        minute.launch(ad, share, appeal)
        if delay_ms:
            minute.delays_ms[ad] = delay_ms

    return event


def fading_story(minute: Minute, passed: int) -> None:
    minute.launch(NEW_AD, 0.2, 0.5 + 6 * np.exp(-passed / 20))


def campaign_ends(minute: Minute, passed: int) -> None:
    minute.ad_shares[NEW_AD] = 0


def moved_down(minute: Minute, passed: int) -> None:
    """The traffic moves from the best placements to the worst."""
    minute.site_shares[4:] *= 0.1


def house_ads(minute: Minute, passed: int) -> None:
    minute.ad_shares[:] = 0
    minute.ad_shares[HOUSE_AD] = 1
    minute.ad_appeals[HOUSE_AD] = 0.08


def drop(name: str) -> Event:
    def event(minute: Minute, passed: int) -> None:
        minute.dropped = (name,)

    return event


def both(*events: Event) -> Event:
    def event(minute: Minute, passed: int) -> None:
        for each in events:
            each(minute, passed)

    return event


def lose(share: float, *values: tuple[str, int]) -> Event:
    def event(minute: Minute, passed: int) -> None:
        minute.arriving_of |= dict.fromkeys(values, 1 - share)
        minute.arriving *= 1 if values else 1 - share

    return event


def scripted(script: Script) -> Event:
    def event(minute: Minute, passed: int) -> None:
        if script.ad == NEW_AD:
            minute.launch(NEW_AD, 0.04, 1)
        minute.script = script

    return event


def faded_rise(minute: Minute) -> None:
    if 60 <= minute.number < 180:
        minute.level *= 1 + 0.4 * (180 - minute.number) / 120


def seasons(minute: Minute) -> None:
    """Nights with a tenth of the traffic at 0.6 of the rate, a weekly cycle, and a campaign every 5 hours."""
    days = minute.number / DAY
    daylight = np.clip(0.6 - 1.2 * np.cos(2 * np.pi * (days - 0.1)), 0, 1)
    minute.traffic *= 0.1 + 0.9 * daylight
    minute.level *= (0.6 + 0.4 * daylight) * (1 + 0.1 * np.sin(2 * np.pi * days / 7))
    minute.site_shares[:4] *= 1 + 0.5 * np.cos(2 * np.pi * days)
    for number in range(max(minute.number - DAY, 0) // 300 + 1, minute.number // 300 + 1):
        # Irrational multiples spread the campaigns' sizes and appeals evenly.
        share = 0.02 + 0.2 * (number * 0.618 % 1)
        minute.launch(KNOWN_ADS + 20 + number % 900, share, 4 ** (number * 0.414 % 1 * 2 - 1))


def business() -> Iterator[Scenario]:
    for factor in (1.5, 2.5, 4):
        yield Scenario("sale", f"{factor} times the rate", scale(factor))
    yield Scenario("sale", "a push message", scale(3, traffic=5), minutes=30)
    yield Scenario("sale", "sixfold for good", scale(6), after=0)
    yield Scenario("sale", "builds up for 4 hours, and ends", scale(1.45, ramp=240), minutes=240, after=120)
    yield Scenario("drift", "up 30% in half an hour", scale(1.3, ramp=30), after=0)
    yield Scenario("drift", "down 40% in 2 hours", scale(0.6, ramp=120), minutes=180, after=0)
    for ramp in (0, 60):
        yield Scenario("drift", f"night falls in {ramp} minutes", scale(0.6, 0.1, ramp), minutes=420)
    for factor in (3, 6):
        yield Scenario("viral", f"an ad, {factor} times", viral(SMALL_AD, factor), part=("ad", SMALL_AD))
    yield Scenario("viral", "a placement, 5 times", redesign, part=("site", 0), background=small_placement)
    large = campaign(0.3, 3)
    yield Scenario("mix", "a large campaign ends", campaign_ends, background=lambda minute: large(minute, 0))
    yield Scenario("mix", "house ads", house_ads)
    yield Scenario("mix", "house ads without a price", both(house_ads, drop("price")))
    yield Scenario("mix", "poorer placements", moved_down)
    yield Scenario(
        "field", "a weak one is dropped", both(drop("format"), campaign(0.1, 3)), part=("ad", NEW_AD)
    )
    for share, appeal in ((0.4, 4), (0.3, 10), (0.5, 0.2)):
        name = f"{share:.0%} of the traffic at {appeal} times"
        yield Scenario("new", name, campaign(share, appeal), minutes=60, part=("ad", NEW_AD))
    yield Scenario("new", "quick clicks", campaign(0.1, 3, delay_ms=3000), minutes=60, part=("ad", NEW_AD))
    yield Scenario("new", "a story that fades", fading_story, part=("ad", NEW_AD))


def faults() -> Iterator[Scenario]:
    fell = Cause.CLICK_RATE_FELL
    for share in (0.3, 0.5, 0.8):
        yield Scenario("lost", f"{share:.0%} of all clicks", lose(share), cause=fell)
    for share in (0.3, 0.4):
        name = f"{share:.0%}, hours after a rise"
        yield Scenario("lost", name, lose(share), cause=fell, background=faded_rise, quiet=360)
    for device in (0, 2):
        part = ("device", device)
        yield Scenario("lost", f"80% of device {device}", lose(0.8, part), part=part, cause=fell)
    yield Scenario(
        "lost", "all of two sites", lose(1, ("site", 6), ("site", 7)), part=("site", 7), cause=fell
    )
    for ad, which in ((NEW_AD, "a new ad"), (SMALL_AD, "a known ad"), (None, "all ads")):
        part = None if ad is None else ("ad", ad)
        for name, script, cause in (
            ("after 0.5 s", Script(ad, 0.3, delay_ms=500), Cause.CLICKS_SCRIPTED),
            ("after 45 s", Script(ad, 0.3, delay_ms=45_000), Cause.CLICKS_SCRIPTED),
            ("by 5 users", Script(ad, 0.3, users=5), Cause.USER_SCRIPTED),
        ):
            yield Scenario("script", f"on {which}, {name}", scripted(script), 60, 30, part, cause)
    yield Scenario("field", "the ad's id vanishes", drop("ad"), cause=Cause.FIELD_VANISHED)


def month(seed: int, days: int = 30) -> Story:
    """The seasons, with two of the business events a day, at random times. They may overlap."""
    random = np.random.default_rng(seed)
    events = [each for each in business() if each.after and each.event is not campaign_ends]
    starts = np.sort(random.integers(QUIET, days * DAY, 2 * days))
    chosen = [events[number] for number in random.permutation(np.arange(len(starts)) % len(events))]

    def story(minute: Minute) -> None:
        seasons(minute)
        for i in range(*starts.searchsorted([minute.number - DAY // 2, minute.number], "right")):
            if minute.number - starts[i] < chosen[i].minutes:
                chosen[i].event(minute, minute.number - int(starts[i]))

    return story
