"""Do clicks find their impressions by the configured ids, and inside the window?"""

import math
from collections.abc import Iterator

import numpy as np

from streamer.compiled.kernels import Mask
from streamer.config import Source
from streamer.doctor.cohort import Cohort, SampledMatches
from streamer.doctor.findings import Finding, fault, ok, warning
from streamer.durations import spell_duration
from streamer.events.encoding import value_at
from streamer.faults.lateness import WINDOW_QUANTILE, Delays, find_late_part
from streamer.ingest.sampling import Sample
from streamer.ingest.shapes import decoded
from streamer.monitoring.text import as_toml

# Ids count as repeating if a sample of at least this size has under this share of different ones.
# Producers' retries repeat far fewer.
_MIN_IDS = 100
_MIN_DISTINCT_SHARE = 0.6

# The share of the expected clicks that match is a rough estimate, so these limits are far below 1.
#: Below this, other fields are tried as the id.
_SUSPECT_MATCHED_SHARE = 0.5
#: Below this, some of the clicks' impressions are probably in another topic. It takes many clicks to tell.
_LOW_MATCHED_SHARE = 0.35
_MANY_CLICKS = 200
#: Below this, the ids do not match. A few clicks are enough to tell.
_FAILED_MATCHED_SHARE = 0.2
_FEW_CLICKS = 20

#: With fewer matches inside the window, they may be chance, so other fields are tried as the id.
_SUSPECT_TIMELY_SHARE = 0.8
#: Every window cuts off some clicks. Over this share, predictions are noticeably too low.
_MAX_CUT_OFF_SHARE = 0.1


def check_matches(cohort: Cohort) -> tuple[list[Finding], SampledMatches]:
    """The findings, and the matches by the configured ids, or by better ones if those were found."""
    config = cohort.config
    impression_ids = cohort.impression_ids(config.impressions.id_paths)
    matches = cohort.match(impression_ids, cohort.click_ids(config.clicks.id_paths))
    matched = len(matches.delay_ms)
    timely = cohort.count_in_window(matches)
    matched_share = min(matches.weights.sum() / max(cohort.expected_clicks, 1), 1)
    ids_repeat = (
        len(impression_ids.hashes) >= _MIN_IDS and impression_ids.distinct_share < _MIN_DISTINCT_SHARE
    )

    ids = f"impressions.id = {as_toml(config.impressions.id_paths)}, "
    ids += f"clicks.id = {as_toml(config.clicks.id_paths)}"
    if ids_repeat:
        trouble = f"{1 - impression_ids.distinct_share:.0%} of impressions repeat an id, and would be dropped"
    else:
        trouble = f"{'few' if matched else 'no'} clicks match an impression by id"
    trouble += f" ({ids})"

    is_suspect = matched_share < _SUSPECT_MATCHED_SHARE or timely < _SUSPECT_TIMELY_SHARE * matched
    best = cohort.best_ids() if ids_repeat or is_suspect else None
    if best and (ids_repeat or not matched or _is_clearly_better(cohort, best.matches, timely)):
        fix = (
            f"Set impressions.id = {as_toml(best.impression_fields)} and "
            f"clicks.id = {as_toml(best.click_fields)}: "
            f"{len(best.matches.delay_ms):,} sampled clicks match so."
        )
        return [fault("id", trouble, fix)], best.matches
    if ids_repeat:
        fix = "Name a field, or a list of fields, that no two impressions share."
        return [fault("id", trouble, fix)], matches
    if cohort.expected_clicks >= _FEW_CLICKS and matched_share < _FAILED_MATCHED_SHARE:
        # In the first minutes of a topic, its clicks are for impressions from before it began.
        is_young = cohort.last_click_ms - cohort.impressions.time_ms.min() < config.join.window
        fix = (
            f"No other field matches. An impression has {_first_id(cohort.impressions, config.impressions)}, "
            f"and a click {_first_id(cohort.clicks, config.clicks)}. Check that clicks carry the same id, "
            "that no long number is rounded on the way, and that both topics' clocks agree."
        )
        return [(warning if is_young else fault)("id", trouble, fix)], matches
    if not matched:
        message = "there are too few clicks yet to tell whether they match"
        return [warning("id", message, "Run this again when more have come.")], matches
    if cohort.expected_clicks >= _MANY_CLICKS and matched_share < _LOW_MATCHED_SHARE:
        fix = "Check that the impression topic has all the traffic that the click topic has."
        finding = warning("id", f"only about {matched_share:.0%} of clicks match an impression", fix)
    else:
        finding = ok("id", f"{matched:,} of {len(cohort.impressions):,} sampled impressions have a click")
    return [finding, *_check_delays(cohort, matches)], matches


def delay_quantile_ms(matches: SampledMatches, quantile: float) -> int:
    return Delays(matches.delay_ms, matches.weights, {}).quantile_ms(quantile)


def _is_clearly_better(cohort: Cohort, rival: SampledMatches, timely: int) -> bool:
    """Whether other ids have most of their matches in the window, and well over twice the `timely` ones."""
    # The 4 keeps a handful of chance matches from beating one or none.
    return cohort.count_in_window(rival) > max(2 * timely + 4, len(rival.delay_ms) / 2)


def _check_delays(cohort: Cohort, matches: SampledMatches) -> Iterator[Finding]:
    join = cohort.config.join
    weights = matches.weights
    early = matches.delay_ms < cohort.window.min_delay_ms
    late = matches.delay_ms > cohort.window.max_delay_ms

    def share(cut_off: Mask) -> float:
        return float(weights[cut_off].sum() / weights.sum())

    def is_too_many(cut_off: Mask) -> bool:
        """Over the limit by two standard errors, so that chance in the sample does not explain it."""
        standard_error = math.sqrt(np.square(weights[cut_off]).sum())
        return bool(weights[cut_off].sum() - 2 * standard_error > _MAX_CUT_OFF_SHARE * weights.sum())

    if is_too_many(early):
        lead = spell_duration(-delay_quantile_ms(matches, 0.02))
        yield fault(
            "clocks",
            f"{share(early):.0%} of clicks come over join.early = {join.early} before their impression, "
            f"by up to {lead}, and do not count",
            "Check the time fields and time zones of both topics, or raise join.early.",
        )
    median = spell_duration(delay_quantile_ms(matches, 0.5))
    if is_too_many(late):
        minutes = math.ceil(delay_quantile_ms(matches, WINDOW_QUANTILE) / 60_000)
        yield fault(
            "window",
            f"the window of {join.window} is too short: it cuts off {share(late):.0%} of clicks, whose "
            f"impressions are learned as negatives. The median delay is {median}",
            f'Set join.window = "{minutes}m" or more, which holds {WINDOW_QUANTILE:.0%} of those seen.',
        )
    elif part := find_late_part(cohort.delays(matches), join.window):
        yield fault("window", part.message(join.window), part.fix)
    else:
        message = (
            f"the median delay is {median}; {share(late):.0%} of clicks miss the window of {join.window}"
        )
        yield ok("window", message)


def _first_id(sample: Sample, source: Source) -> str:
    event = decoded(sample.events.event(0))
    return ", ".join(repr(value_at(event, name))[:80] for name in source.id_paths)
