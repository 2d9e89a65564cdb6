"""The account of every impression read, summed over partitions."""

from collections import Counter
from collections.abc import Iterable
from typing import TypedDict

from streamer.formats.positions import Position


class ClickLedger(TypedDict):
    read: int
    matched: int
    #: Among the clicks whose impressions have had their turn. None before there are any.
    matched_share: float | None
    rejected_by_reason: dict[str, int]
    #: Events that `where` or `unless` left out, which are not part of `read`.
    left_out: int
    #: Clicks on impressions that were left out. They count as neither matched nor unmatched.
    of_left_out: int
    #: Joined by their records' timestamps, because their own times were wrong.
    wrong_clock: int


class Ledger(TypedDict):
    """read = examples + duplicates + rejected + skipped + sampled_out."""

    read: int
    examples: int
    duplicates: int
    rejected: int
    skipped: int
    sampled_out: int
    rejected_by_reason: dict[str, int]
    skipped_by_reason: dict[str, int]
    positives: int
    #: By `where` or `unless`. They are no impressions, and so no part of `read`.
    left_out: int
    wrong_clock: int
    #: Deleted from their topic, and so never read.
    expired_unread: int
    clicks: ClickLedger


def total_counts(positions: Iterable[Position]) -> Counter[str]:
    return sum((Counter(position.counts) for position in positions), Counter[str]())


def clicks_due(counts: Counter[str], waiting_clicks: int) -> int:
    """A click is read a window before its impression leaves. Until then it is one of `waiting_clicks`."""
    return counts["clicks.read"] - counts["clicks.of_left_out"] - waiting_clicks


def ledger(counts: Counter[str], waiting_clicks: int = 0) -> Ledger:
    def by_reason(prefix: str) -> dict[str, int]:
        return {
            key.removeprefix(prefix): count for key, count in sorted(counts.items()) if key.startswith(prefix)
        }

    rejected = by_reason("rejected.")
    skipped = by_reason("skipped.")
    due_clicks = clicks_due(counts, waiting_clicks)
    return Ledger(
        read=counts["read"],
        examples=counts["examples"],
        duplicates=counts["duplicates"],
        rejected=sum(rejected.values()),
        skipped=sum(skipped.values()),
        sampled_out=counts["sampled_out"],
        rejected_by_reason=rejected,
        skipped_by_reason=skipped,
        positives=counts["positives"],
        left_out=counts["left_out"],
        wrong_clock=counts["wrong_clock"],
        expired_unread=counts["expired"],
        clicks=ClickLedger(
            read=counts["clicks.read"],
            matched=counts["clicks.matched"],
            matched_share=min(counts["clicks.matched"] / due_clicks, 1) if due_clicks > 0 else None,
            rejected_by_reason=by_reason("clicks.rejected."),
            left_out=counts["clicks.left_out"],
            of_left_out=counts["clicks.of_left_out"],
            wrong_clock=counts["clicks.wrong_clock"],
        ),
    )
