"""Do clicks find their impressions, and in time?"""

import json
import math
from collections.abc import Iterator

import numpy as np

from streamer.doctor.cohort import Cohort, Matches, Names
from streamer.doctor.findings import Finding, fault, ok, span, warning
from streamer.kernels import Mask

_ENOUGH_CLICKS = 20
_MOST_CUT_OFF = 0.1
_LEAST_DISTINCT = 0.6


def spelled(names: Names) -> str:
    """As the configuration has it."""
    return json.dumps(names[0] if len(names) == 1 else names, ensure_ascii=False)


def check_matches(cohort: Cohort) -> tuple[list[Finding], Matches]:
    config = cohort.config
    shown = cohort.impression_ids(config.impressions.id_paths)
    matches = cohort.match(shown, cohort.click_ids(config.clicks.id_paths))
    timely, found = cohort.merit(matches)
    share = min(matches.weights.sum() / max(cohort.expected, 1), 1)
    repeats = len(shown.hashes) >= 100 and shown.distinct_share < _LEAST_DISTINCT
    ids = f"impressions.id = {spelled(config.impressions.id_paths)}, "
    ids += f"clicks.id = {spelled(config.clicks.id_paths)}"
    trouble = f"{'few' if found else 'no'} clicks match an impression by id ({ids})"
    if repeats:
        trouble = f"{1 - shown.distinct_share:.0%} of impressions repeat an id, and would be dropped ({ids})"

    if (repeats or share < 0.5 or timely < 0.8 * found) and (best := cohort.best_ids()):
        left, right, better = best
        if repeats or not found or cohort.merit(better)[0] > max(2 * timely + 4, len(better.delay_ms) / 2):
            fix = f"Set impressions.id = {spelled(left)} and clicks.id = {spelled(right)}"
            return [fault("id", trouble, f"{fix}: {len(better.delay_ms):,} sampled clicks match so.")], better
    if repeats:
        return [
            fault("id", trouble, "Name a field, or a list of fields, that no two impressions share.")
        ], matches
    if cohort.expected >= _ENOUGH_CLICKS and share < 0.2:
        # In the first minutes of a topic, its clicks are for impressions from before it began.
        is_young = cohort.last_click_ms - cohort.impressions.time_ms.min() < config.join.window
        fix = (
            "No other field matches. Check that clicks carry the same id, and that both topics' clocks agree."
        )
        return [(warning if is_young else fault)("id", trouble, fix)], matches
    if not found:
        message = "there are too few clicks yet to tell whether they match"
        return [warning("id", message, "Run this again when more have come.")], matches
    matching = ok("id", f"{found:,} of {len(cohort.impressions):,} sampled impressions have a click")
    if cohort.expected >= 10 * _ENOUGH_CLICKS and share < 0.35:
        fix = "Check that the impression topic has all the traffic that the click topic has."
        matching = warning("id", f"only about {share:.0%} of clicks match an impression", fix)
    return [matching, *_check_delays(cohort, matches)], matches


def delay_quantile_ms(matches: Matches, quantile: float) -> int:
    return int(np.quantile(matches.delay_ms, quantile, weights=matches.weights, method="inverted_cdf"))


def _check_delays(cohort: Cohort, matches: Matches) -> Iterator[Finding]:
    join, weights = cohort.config.join, matches.weights
    late, early = matches.delay_ms > join.window, matches.delay_ms < -join.early

    def share(cut: Mask) -> float:
        return float(weights[cut].sum() / weights.sum())

    def is_too_many(cut: Mask) -> bool:
        """Beyond what chance in the sample explains."""
        least = weights[cut].sum() - 2 * math.sqrt(np.square(weights[cut]).sum())
        return bool(least > _MOST_CUT_OFF * weights.sum())

    if is_too_many(early):
        yield fault(
            "clocks",
            f"{share(early):.0%} of clicks come over join.early = {join.early} before their impression, "
            f"by up to {span(-delay_quantile_ms(matches, 0.02))}, and do not count",
            "Check the time fields and time zones of both topics, or raise join.early.",
        )
    longest_ms, median_ms = delay_quantile_ms(matches, 0.98), delay_quantile_ms(matches, 0.5)
    if is_too_many(late):
        yield fault(
            "window",
            f"the window of {join.window} is too short: it cuts off {share(late):.0%} of clicks, whose "
            f"impressions are learned as negatives. The median delay is {span(median_ms)}",
            f'Set join.window = "{math.ceil(longest_ms / 60_000)}m" or more, which holds 98% of those seen.',
        )
    else:
        yield ok(
            "window",
            f"the median delay is {span(median_ms)}; "
            f"{share(late):.0%} of clicks miss the window of {join.window}",
        )
