"""Proposes `[history]` and `[tables]`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from streamer.ingest.detection import name_words
from streamer_replay.init.profile import Profile

#: Each matches the last words of a name, run together. The likeliest come first.
_USER_NAMES = ("user", "visitor", "customer", "member", "uid", "cookie", "anonymous")
_ITEM_NAMES = ("ads?", "item", "creative", "product", "sku", "article", "video", "offer", "listing", "banner")
#: A field with fewer values tells kinds of user apart, and not users.
_LEAST_USERS = 20
_LEAST_ITEMS = 2


@dataclass(frozen=True)
class TableProposal:
    key: str
    id: str
    time: str | None
    is_json: bool
    #: Of the impressions' different keys, the share that has a row.
    matched_share: float


def propose_history(profiles: Sequence[Profile]) -> dict[str, str]:
    """The keys of `[history]`, as far as fields are found for them."""
    found = {
        "user": _named_like(profiles, _USER_NAMES, _LEAST_USERS),
        "item": _named_like(profiles, _ITEM_NAMES, _LEAST_ITEMS),
    }
    return {key: name for key, name in found.items() if name}


def _named_like(profiles: Sequence[Profile], names: Sequence[str], least_values: int) -> str | None:
    ids = [each for each in profiles if each.may_be_id and each.counts.distinct >= least_values]
    for name in names:
        for profile in ids:
            parts = ["".join(name_words(part)) for part in profile.name.split(".")]
            if any(re.fullmatch(f"{name}(id)?", "".join(parts[-count:])) for count in (1, 2)):
                return profile.name
    return None


def match_key(
    name: str, impressions: Sequence[Profile], ids: Sequence[Profile]
) -> tuple[str, str, float] | None:
    """The impressions' field and the table's column that share most values, and the share that match.

    Small numbers match any column of ids, so the share of the table's ids that are used counts too. Among
    equals, the field that is named after the table or its column wins.
    """
    candidates = []
    for column in ids:
        known = set(map(_comparable, column.values))
        for field in impressions:
            keys = set(map(_comparable, field.values))
            if common := len(keys & known):
                is_named = bool({*name_words(field.name)} & {*name_words(column.name), name.lower()} - {"id"})
                fit = common / len(keys | known) * (2 if is_named else 1)
                candidates.append((fit, field.name, column.name, common / len(keys)))
    return max(candidates)[1:] if candidates else None


def _comparable(value: str) -> str:
    return value.lower().removesuffix(".0")
