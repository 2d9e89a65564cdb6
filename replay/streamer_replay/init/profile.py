"""What a column's name and a sample of its values say about its use."""

import re
from typing import Any, Literal

import numpy as np

from streamer_replay.sheet import Scratch
from streamer_replay.spellings import NUMBERS

Use = Literal["categorical", "numeric", "text"]

#: With fewer values than this, it may be chance that none repeats.
_ENOUGH = 50
_CODE_WORDS = re.compile(
    r"ids?|key|code|hash|type|category|zip|postcode|ip|version|pos|position|slot|hour|day|weekday|month|year"
    r"|ad|app|os|device|channel|user|item|site|campaign|advertiser|creative|region|city|country|width|height"
)
_AMOUNT_WORDS = re.compile(
    r"price|cost|bid|floor|amount|count|cnt|num|n|total|score|rate|ctr|age|duration|length|distance|views"
    r"|visits|days|seconds|ms"
)
_TEXT_WORDS = re.compile(r"query|title|description|text|keywords|headline")


def words(name: str) -> list[str]:
    """Splits "slot.floorPrice" and "AdID" alike."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()) or [""]


class Profile:
    """One column of the table `sample`, which also has `label`."""

    def __init__(self, scratch: Scratch, name: str, sql: str) -> None:
        self._scratch, self._words = scratch, words(name)
        self._sql, self._text = sql, f"nullif({sql}::VARCHAR, '')"
        self.type = str(scratch.db.sql(f"SELECT {sql} FROM sample").types[0])
        self.rows, self.present, self.distinct = self._row(
            f"count(*), count({self._text}), count(DISTINCT {self._text})"
        )

    @property
    def is_unique(self) -> bool:
        return bool(self.present >= _ENOUGH and self.distinct >= 0.95 * self.present)

    @property
    def is_list_of_maps(self) -> bool:
        return self.share(r"\[\s*[{\[].*") > 0.5

    def share(self, pattern: str) -> float:
        """Of the values that are present."""
        return float(self._row(f"avg(regexp_full_match({self._text}, $1)::INTEGER)", pattern)[0] or 0)

    def use(self) -> Use:
        is_code = _CODE_WORDS.fullmatch(self._words[-1])
        if self.share("|".join(NUMBERS.values())) == 1 and not self.share(r"0\d.*|\d+[eE]\d+"):
            if is_code:
                return "categorical"
            if any(map(_AMOUNT_WORDS.fullmatch, self._words)) or self.share(r".*[.,]\d*[1-9].*"):
                return "numeric"
            return "numeric" if self.type != "VARCHAR" and self._is_count() else "categorical"
        if self.type == "VARCHAR" and not is_code and not self.share(r"[\[{].*[\]}]") > 0.5:
            is_prose = self.distinct >= 20 and self.share(r"\S+\s+\S.*") > 0.5
            if is_prose or _TEXT_WORDS.fullmatch(self._words[-1]):
                return "text"
        return "categorical"

    def gives_label_away(self) -> bool:
        """Whether it is filled in only after a click, or has other values for clicks than for the rest."""
        by_label = "count(*) FILTER (label = 0), count(*) FILTER (label = 1)"
        groups = self._scratch.db.sql(f"SELECT {by_label} FROM sample GROUP BY {self._text}").fetchall()
        counts = np.array(groups, np.int64)
        totals = counts.sum(axis=0)
        if totals.min() < 3 or totals.sum() < 10:
            return False
        if len(counts) <= min(20, totals.sum() // 4) and not counts.min(axis=1).any():
            return True
        for usual, other, needed in ((0, 1, 0.05), (1, 0, 0.99)):
            # The rows that lack the value which nearly all rows of one label have.
            rest = totals - counts[counts[:, usual].argmax()]
            is_pure = rest[usual] <= 0.01 * min(rest[other], totals[usual])
            if is_pure and rest[other] >= max(needed * totals[other], min(totals[other], 10)):
                return True
        return False

    def _is_count(self) -> bool:
        """Counts start near zero, thin out smoothly and have a long tail. Codes are frequent at random."""
        low, (median, tail), high, frequencies = self._row(
            f"min({self._sql}), quantile_disc({self._sql}, [0.5, 0.99]), max({self._sql}), "
            f"[{', '.join(f'count_if({self._sql} = {value})' for value in range(12))}]"
        )
        if self.present < _ENOUGH or low < -9 or high < 3 * max(median, 1):
            return False
        if self.distinct >= 500 and tail >= 20 * median and low <= 1:
            return True
        # One hump has a variation of twice its height.
        variation = np.abs(np.diff([0, *frequencies, 0])).sum()
        return all(frequencies[1:4]) and bool(
            variation <= 2.3 * max(frequencies) + 3 * np.sqrt(sum(frequencies))
        )

    def _row(self, selected: str, *parameters: object) -> Any:
        return self._scratch.row(f"SELECT {selected} FROM sample", *parameters)
