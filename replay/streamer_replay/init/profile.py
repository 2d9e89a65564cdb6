"""What a field's name and a sample of its values say about its use. These are rules of thumb."""

import re
from collections.abc import Sequence
from functools import cached_property
from itertools import compress
from typing import Literal

import numpy as np

from streamer.compiled.kernels import I64
from streamer.ingest.detection import (
    MIN_VALUES,
    FieldCounts,
    is_usual_id_name,
    is_usual_time_name,
    looks_like_time,
    name_words,
)
from streamer_replay.spellings import LABELS, NUMBERS

#: The keys of [features].
Use = Literal["categorical", "numeric", "text", "vectors"]

# These match one word of a field's name.
_CODE_WORD = re.compile(
    r"ids?|key|code|hash|type|category|zip|postcode|ip|version|pos|position|slot|hour|day|weekday|month|year"
    r"|ad|app|os|device|channel|user|item|site|campaign|advertiser|creative|region|city|country|width|height"
)
_AMOUNT_WORD = re.compile(
    r"price|cost|bid|floor|amount|count|cnt|num|n|total|score|rate|ctr|age|duration|length|distance|views"
    r"|visits|days|seconds|ms"
)
_TEXT_WORD = re.compile(r"query|title|description|text|keywords|headline")
_PREDICTION_WORD = re.compile(r"[pe](ctr|cvr)|pclick|ecpm|pred(s|icted|ictions?)?|prob(a|ability)?|logit")
_BOT_WORD = re.compile(r"(is)?(bot|robot|crawler|spider|fraud|[gs]?ivt)")
# These match the words of a name, run together.
_PREDICTION_NAME = re.compile(
    r".*(model|ml|rank|ranker|ranking|ctr|click)score|(.*(est|estimated|expected|model)|p|e)(ctr|cvr|click)"
)
_TEST_NAME = re.compile(r"(is)?(test|internal)(traffic|request)?|(is)?invalidtraffic")

# These match a whole value.
_NUMBER = re.compile("|".join(NUMBERS.values()), re.ASCII)
#: Such as 007, or the hexadecimal 12e45.
_CODE_THAT_PARSES_AS_NUMBER = re.compile(r"0\d.*|\d+[eE]\d+", re.ASCII)
_FRACTION = re.compile(r".*[.,]\d*[1-9].*", re.ASCII)
_DECIMAL = re.compile(r"-?\d+\.\d*[1-9]", re.ASCII)
_SEVERAL_WORDS = re.compile(r"\S+\s+\S.*", re.ASCII)
_LIST_OR_MAP = re.compile(r"[\[{].*[\]}]")
_NESTED_LIST = re.compile(r"\[\s*[{\[].*")
#: Four or more numbers, of which the first or second has a fraction.
_VECTOR = re.compile(r"\[([-\d]+, ?)?-?\d+\.\d[-+eE\d]*(, ?[-+.eE\d]+){3,}\]", re.ASCII)
_DATE = re.compile(r".*\d[-/:.]\w+[-/:. ]\d.*", re.ASCII)
_CLOCK = re.compile(r"\d\d?:[\d:.,]+( ?[AP]M)?", re.ASCII)
# A value of over 60 characters is not a time, even if it mentions one.
_DATE_WITH_YEAR = re.compile(r"(?=.{6,60}$)(?=.*\d\D+\d).*(?<!\d)(19|20)\d\d(?!\d).*", re.ASCII)
_DATE_AND_CLOCK = re.compile(r"(?=.{6,60}$).*\d.*[ T]\d\d?:\d\d:\d\d.*", re.ASCII)
#: Such as 7 or 7,12, but not 7,05 or 7.12.
_IDS_OR_DECIMAL_COMMA = re.compile(r"\d+(,[1-9]\d*)*", re.ASCII)

#: A flag says yes, no or unknown.
_MAX_FLAG_VALUES = 3
#: Fewer different phrases than this are the names of categories, such as "New York".
_MIN_PHRASES = 20

#: With fewer rows of either label, or in all, any field can separate the labels by chance.
_MIN_ROWS_OF_EACH_LABEL = 3
_MIN_LABELLED_ROWS = 10
#: A field with more values than this, or with fewer rows for each, can do so too.
_MAX_SEPARATING_VALUES = 20
_MIN_ROWS_PER_VALUE = 4
#: A leak may have this share of exceptions, as when a few clicks were logged without their label.
_MAX_EXCEPTION_SHARE = 0.01

#: Counts have few values below zero, which are markers such as -1 for "unknown".
_LOWEST_COUNT = -9
#: The shape of a distribution is judged by how often these values occur.
_SMALL_COUNTS = range(12)


class Profile:
    """One field of a sample."""

    def __init__(
        self, name: str, values: Sequence[str | None], rows: I64, clicks: I64 | None, *, is_text: bool
    ) -> None:
        """`values` are the different values as text, with None for a missing one.

        `rows` says how many rows have each, and `clicks` how many of those were clicked, if that is known.
        `is_text` is False where the values have a type of their own, such as number or boolean.
        """
        self.name = name
        self._words = name_words(name)
        self._is_text = is_text
        self._by_label = None if clicks is None else np.column_stack([rows - clicks, clicks])
        is_present = np.array([value is not None for value in values])
        self.values = [value for value in values if value is not None]
        self._rows = rows[is_present]
        self.counts = FieldCounts(name, int(rows.sum()), int(self._rows.sum()), len(self.values))

    @property
    def is_list_of_maps(self) -> bool:
        return self._mostly(_NESTED_LIST)

    @cached_property
    def is_written_as_date(self) -> bool:
        return self._mostly(_DATE)

    @cached_property
    def is_spelled_as_time(self) -> bool:
        """Whether a person would take the values for times, even if Streamer cannot read them."""
        if not self._is_text or self._mostly(_NUMBER) or self._mostly(_LIST_OR_MAP):
            return False
        has_time_name = looks_like_time(self.name, is_written_as_date=False)
        return self._mostly(_DATE_AND_CLOCK) or (has_time_name and self._mostly(_DATE_WITH_YEAR))

    @property
    def is_named_as_the_time(self) -> bool:
        """Whether it has the name and the variety of an impression's time, and is not just a time of day."""
        is_varied = self.counts.distinct >= max(MIN_VALUES, self.counts.present / 2)
        return is_usual_time_name(self.name) and is_varied and not self._mostly(_CLOCK)

    @property
    def may_be_id(self) -> bool:
        """Ids that were rounded to 8.2949e+18 count, so that the failure to match them can say so."""
        return bool(self.values) and not (
            self._mostly(_DECIMAL) or self._mostly(_LIST_OR_MAP) or self.is_spelled_as_time
        )

    @property
    def names_a_request(self) -> bool:
        """Such as `request_id`, which the ads of one page share, and which no later page has."""
        return is_usual_id_name(self.name) and self.counts.distinct >= MIN_VALUES

    @property
    def is_prediction(self) -> bool:
        """Whether it seems to be another model's output, which will be gone when that model is."""
        last_words = name_words(self.name.rpartition(".")[2])
        is_named_so = any(map(_PREDICTION_WORD.fullmatch, self._words)) or any(
            _PREDICTION_NAME.fullmatch("".join(words)) for words in (self._words, last_words)
        )
        if not (is_named_so or last_words == ["score"]) or not self._holds_numbers():
            return False
        # A bare "score" may be a rating, unless it stays below 1. A predicted age is a whole number.
        return self._any(_FRACTION) and (is_named_so or all(value.startswith("0") for value in self.values))

    @property
    def is_bot_flag(self) -> bool:
        """Whether it marks traffic from bots or tests, which is better left out than learned."""
        last_words = name_words(self.name.rpartition(".")[2])
        is_named_so = any(map(_BOT_WORD.fullmatch, self._words)) or _TEST_NAME.fullmatch("".join(last_words))
        return bool(is_named_so) and self.counts.distinct <= _MAX_FLAG_VALUES

    @cached_property
    def ambiguous_comma(self) -> str | None:
        """A value such as 13866,13403, if nothing tells whether the field holds lists of ids or fractions."""
        is_amount = any(map(_AMOUNT_WORD.fullmatch, self._words))
        if is_amount or not all(map(_IDS_OR_DECIMAL_COMMA.fullmatch, self.values)):
            return None
        return min((value for value in self.values if "," in value), default=None)

    @property
    def marked_values(self) -> list[str]:
        """The values by which a bot flag marks traffic, if that is the smaller part of it."""
        is_marked = np.array(
            [
                LABELS.get(value.lower()) == 1 or bool(_BOT_WORD.fullmatch(value.lower()))
                for value in self.values
            ],
            np.bool_,
        )
        if not self.is_bot_flag or self._rows[is_marked].sum() > self.counts.events / 2:
            return []
        return list(compress(self.values, is_marked))

    def use(self) -> Use:
        if self._mostly(_VECTOR):
            return "vectors"
        if _CODE_WORD.fullmatch(self._words[-1]) or self.ambiguous_comma:
            return "categorical"
        if self._holds_numbers():
            is_amount = any(map(_AMOUNT_WORD.fullmatch, self._words)) or self._any(_FRACTION)
            return "numeric" if is_amount or self._is_spread_like_counts() else "categorical"
        if not self._is_text or self._mostly(_LIST_OR_MAP):
            return "categorical"
        is_prose = self.counts.distinct >= _MIN_PHRASES and self._mostly(_SEVERAL_WORDS)
        return "text" if is_prose or _TEXT_WORD.fullmatch(self._words[-1]) else "categorical"

    def gives_label_away(self) -> bool:
        """Whether the field is known only after a click, and so could not be given to a scorer."""
        by_label = self._by_label
        if by_label is None:
            return False
        totals = by_label.sum(axis=0)
        if totals.min() < _MIN_ROWS_OF_EACH_LABEL or totals.sum() < _MIN_LABELLED_ROWS:
            return False
        has_few_values = len(by_label) <= min(_MAX_SEPARATING_VALUES, totals.sum() // _MIN_ROWS_PER_VALUE)
        no_value_has_both_labels = not by_label.min(axis=1).any()
        return (
            (has_few_values and no_value_has_both_labels)
            # Such as the amount spent, which is 0 without a click and also after most clicks.
            or _varies_only_for(by_label, label=1, min_share=0.05)
            # Such as the reason for skipping an ad. Clicks are few and may all share a value by chance, so
            # nearly all other rows must differ from it.
            or _varies_only_for(by_label, label=0, min_share=0.99)
        )

    def _any(self, pattern: re.Pattern[str]) -> bool:
        return any(map(pattern.fullmatch, self.values))

    def _mostly(self, pattern: re.Pattern[str]) -> bool:
        """Whether over half the rows that have a value match."""
        matches = np.fromiter(map(bool, map(pattern.fullmatch, self.values)), np.bool_, len(self.values))
        return bool(self._rows[matches].sum() > self.counts.present / 2)

    def _holds_numbers(self) -> bool:
        all_parse = bool(self.values) and all(map(_NUMBER.fullmatch, self.values))
        return all_parse and not self._any(_CODE_THAT_PARSES_AS_NUMBER)

    def _is_spread_like_counts(self) -> bool:
        """Counts start near zero, thin out smoothly and have a long tail. Codes are frequent at random."""
        if self._is_text or self.counts.present < MIN_VALUES:
            return False
        numbers = np.array(self.values, np.float64)
        median, top_percentile = np.quantile(numbers, [0.5, 0.99], weights=self._rows, method="inverted_cdf")
        has_tail = numbers.max() >= 3 * max(median, 1)
        if numbers.min() < _LOWEST_COUNT or not has_tail:
            return False
        # Counts in the thousands are too thinly spread to show a shape near zero. Their tail gives them away.
        if self.counts.distinct >= 500 and top_percentile >= 20 * median and numbers.min() <= 1:
            return True
        frequencies = [int(self._rows[numbers == count].sum()) for count in _SMALL_COUNTS]
        # Going up and down one hump covers twice its height. Allow a little more, and the sample's noise.
        climbed = np.abs(np.diff([0, *frequencies, 0])).sum()
        is_one_hump = climbed <= 2.3 * max(frequencies) + 3 * np.sqrt(sum(frequencies))
        return all(frequencies[1:4]) and bool(is_one_hump)


def _varies_only_for(by_label: I64, *, label: int, min_share: float) -> bool:
    """Whether nearly all rows of the other label share one value, and `min_share` of this label's lack it.

    `by_label` has a row for each value and a column for each label.
    """
    other = 1 - label
    totals = by_label.sum(axis=0)
    lacking = totals - by_label[by_label[:, other].argmax()]
    is_nearly_constant = lacking[other] <= _MAX_EXCEPTION_SHARE * min(lacking[label], totals[other])
    needed = max(min_share * totals[label], min(totals[label], _MIN_LABELLED_ROWS))
    return bool(is_nearly_constant and lacking[label] >= needed)
