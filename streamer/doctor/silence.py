"""Have clicks stopped, in the whole topic or in one partition?

Silence is measured in the clicks that should have come, by event time, so thin traffic and old logs pass.
"""

from collections.abc import Iterator

import numpy as np

from streamer.doctor.cohort import Cohort
from streamer.doctor.findings import Finding, fault, ok, warning
from streamer.durations import spell_duration
from streamer.events.times import to_iso
from streamer.faults.mix import SAMPLED_IMPRESSIONS, Shown, expected_share
from streamer.faults.shortfall import EVIDENT
from streamer.features.extractor import Extractor
from streamer.ingest.sampling import MEDIAN_RECORDS, Sampler
from streamer.join.shown import EXPLAINING_SHARE

#: The expected clicks are a rough estimate here, so it takes a quarter more than in the join.
_MAX_MISSED_CLICKS = 1.25 * EVIDENT
#: Even at one click in a thousand, so many impressions draw some.
_IMPRESSIONS_FOR_A_CLICK = 20_000
#: How many clicks from before a partition fell silent are read, to learn how often it used to get some.
_HISTORY_CLICKS = 20_000
#: With fewer runs of clicks in that history, their rate is not known well enough to accuse the partition.
_MIN_RUNS = 10
#: Each suspect costs several reads, so only those that have been silent longest are examined.
_MAX_SUSPECTS = 4


def check_no_clicks(impressions: Sampler, clicks: Sampler) -> Finding:
    """For a click topic that is empty."""
    join = impressions.config.join
    latest_ms = int(np.median(impressions.decode(impressions.tail).time_ms))
    ended = impressions.count_between(0, latest_ms - join.window - join.grace)
    return (fault if ended >= _IMPRESSIONS_FOR_A_CLICK else warning)(
        "clicks",
        f"{clicks.source.topic!r} holds no clicks, "
        f"though the windows of about {ended:,} impressions have ended",
        "Check clicks.topic, and that its producer runs.",
    )


def check_stopped(cohort: Cohort, impressions: Sampler, delay_ms: int) -> Finding:
    """Impressions of the last `delay_ms` are not expected to have been clicked yet."""
    start_ms = cohort.last_click_ms + cohort.config.join.grace
    end_ms = cohort.last_impression_ms - delay_ms
    unclicked = impressions.count_between(start_ms, end_ms) if start_ms < end_ms else 0
    missed_clicks = unclicked * cohort.click_rate
    if missed_clicks <= _MAX_MISSED_CLICKS:
        return ok("clicks", f"they keep up with impressions; the last is from {to_iso(cohort.last_click_ms)}")
    silence = spell_duration(cohort.last_impression_ms - cohort.last_click_ms)
    return fault(
        "clicks",
        f"clicks have stopped: the last is from {to_iso(cohort.last_click_ms)}, and the impressions of the "
        f"{silence} since should have drawn about {missed_clicks:,.0f}",
        f"Restart the producer of {cohort.config.clicks.topic!r} and send the missed clicks; until then the "
        "joiner holds those impressions. If it does run, its clock or time zone is behind.",
    )


def check_partitions(impressions: Sampler, clicks: Sampler, last_click_ms: int) -> Iterator[Finding]:
    """A partition is at fault if, by its earlier pattern, it should have had many clicks since its last."""
    tail = clicks.decode(clicks.tail)
    grace_ms = clicks.config.join.grace
    last_ms = {
        partition: int(tail.time_ms[tail.partitions == partition].max())
        for partition in np.unique(tail.partitions).tolist()
    }
    extent_now = clicks.current_extent()
    suspects = [
        partition
        for partition in sorted(last_ms, key=last_ms.__getitem__)
        if extent_now[partition].stop == clicks.extent[partition].stop
        and last_ms[partition] + grace_ms < last_click_ms
    ]
    for partition in suspects[:_MAX_SUSPECTS]:
        elsewhere = clicks.count(clicks.after(last_ms[partition] + grace_ms))
        if elsewhere <= _MAX_MISSED_CLICKS:
            continue
        is_silent = elsewhere * _runs_per_click(clicks, partition, last_ms[partition]) > _MAX_MISSED_CLICKS
        if (
            is_silent
            and _expected_share(impressions, clicks, partition, last_ms[partition]) >= EXPLAINING_SHARE
        ):
            yield fault(
                "partitions",
                f"partition {partition} of {clicks.source.topic!r} has been silent "
                f"since {to_iso(last_ms[partition])}, while the others got about {elsewhere:,} clicks. "
                "Until it is back, the joiner holds impressions or loses their clicks",
                "Check the producer, and any mirror, that writes this partition.",
            )


def _expected_share(impressions: Sampler, clicks: Sampler, partition: int, last_ms: int) -> float:
    """The share of a partition's clicks that the impressions since its last one should draw."""
    config = clicks.config
    window_ms = config.join.window
    before = impressions.sample_between(
        last_ms - 2 * window_ms, last_ms - window_ms // 2, 5 * SAMPLED_IMPRESSIONS
    )
    after = impressions.sample_between(last_ms, last_ms + window_ms, SAMPLED_IMPRESSIONS)
    own = clicks.sample_between(last_ms - 2 * window_ms, last_ms + 1, 5 * SAMPLED_IMPRESSIONS, partition)
    extractor = Extractor.of(config)
    clicked = np.isin(before.keys.ids, own.keys.ids)
    return expected_share(Shown.of(extractor, before, clicked), Shown.of(extractor, after))


def _runs_per_click(clicks: Sampler, suspect: int, last_ms: int) -> float:
    """How often a partition got a run of clicks before `last_ms`, for each click that went elsewhere.

    Runs count, not clicks, because a producer without keys stays with one partition for hundreds of records.
    """
    per_partition = clicks.affordable(_HISTORY_CLICKS) // len(clicks.extent) + 1
    before = {
        partition: range(clicks.extent[partition].start, later.start)
        for partition, later in clicks.after(last_ms + 1).items()
    }
    sample = clicks.read({partition: offsets[-per_partition:] for partition, offsets in before.items()})
    # The sample of a busy partition reaches less far back. Use only the time that all of them cover.
    first_times_ms = [
        sample.time_ms[sample.partitions == partition][:MEDIAN_RECORDS]
        for partition, offsets in before.items()
        if len(offsets) > per_partition
    ]
    start_ms = max((np.median(time_ms) for time_ms in first_times_ms if len(time_ms)), default=0)
    order = np.lexsort((sample.partitions, sample.time_ms))
    is_suspect = sample.partitions[order][sample.time_ms[order] >= start_ms] == suspect
    runs = int(np.sum(is_suspect[1:] & ~is_suspect[:-1]))
    return runs / int(np.sum(~is_suspect)) if runs >= _MIN_RUNS else 0
