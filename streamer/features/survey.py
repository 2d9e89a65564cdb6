"""Tells for each configured name whether events give it a value, lack it, or have one that is of no use.

The extractor itself decides. A name is *used* in an event if, extracted alone, it gives a word. Where it
gives none, the fields behind it are extracted as plain categories, which nearly any value is. If they give
words, the event has a value that the configured reading cannot use. Only one such event is decoded, to show.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from streamer.compiled.kernels import U64, Mask
from streamer.config import FeatureSpec
from streamer.config.expressions import FUNCTIONS, WILDCARD, Expression, Function
from streamer.config.features import Group
from streamer.events.encoding import to_json
from streamer.events.examples import Examples
from streamer.features.absence import missing_hashes
from streamer.features.extractor import Extractor
from streamer.features.rules import FEATURES_FORMAT, Rules
from streamer.features.shown import raw_value, shown_value
from streamer.features.vectors import MAX_DIMENSIONS

#: A few bad values are dirt in the data. Above this share of a field's values, the reading is wrong.
_MAX_UNUSABLE_SHARE = 0.1
_MAX_SHOWN_CHARACTERS = 60
#: The key of `[features]` that lists each kind of group.
_SPEC_KEYS = {"categorical": "categorical", "numeric": "numeric", "text": "text", "vector": "vectors"}


class FieldReport(NamedTuple):
    name: str
    #: Numbers of events.
    used: int
    unusable: int
    absent: int
    #: An unusable value and what is wrong with it. For a name that is never there, a hint or nothing.
    why: str

    @property
    def is_unusable(self) -> bool:
        return self.unusable > _MAX_UNUSABLE_SHARE * (self.used + self.unusable)

    @property
    def is_absent(self) -> bool:
        return not self.used and not self.unusable


class Survey:
    def __init__(self, spec: FeatureSpec, rules: Rules, categories: Sequence[str] = ()) -> None:
        """`categories` are further names to survey, such as those of slices."""
        self._rules = rules
        listed = [group for group in spec.groups if group.kind != "cross"]
        others = sorted({*spec.fields, *categories} - {group.name for group in listed})
        self._groups = listed + [Group("categorical", (name,)) for name in others]
        self._extractors: dict[tuple[FeatureSpec, int], tuple[Extractor, U64]] = {}

    def report(self, examples: Examples) -> list[FieldReport]:
        """One for each listed name, and each that is only in crosses. A refused event counts as absent."""
        return [self._report(group, examples) for group in self._groups]

    def _report(self, group: Group, examples: Examples) -> FieldReport:
        alone = msgspec.convert({_SPEC_KEYS[group.kind]: group.fields}, FeatureSpec)
        used = self._gives_words(alone, self._rules.format, examples)
        unusable = ~used
        arguments = Expression.parse(group.name).arguments
        hint = _hint(group.name)
        for argument in arguments if unusable.any() else ():
            there = self._has_value(argument, examples)
            unusable &= there
            if len(arguments) > 1 and not there.any():
                hint = f"no event has {argument}"
        why = hint if not used.any() else ""
        if unusable.any():
            why = self._explain(group, examples.to_python(int(unusable.argmax())))
        return FieldReport(
            group.name, int(used.sum()), int(unusable.sum()), int((~used & ~unusable).sum()), why
        )

    def _has_value(self, path: str, examples: Examples) -> Mask:
        """Whether each event has any scalar at or under the path. For `user.*`, one at `user` counts too."""
        whole = path.removesuffix(f".{WILDCARD}")
        names = (path,) if whole.endswith(WILDCARD) else (whole, f"{whole}.{WILDCARD}")
        return self._gives_words(FeatureSpec(categorical=names), FEATURES_FORMAT, examples)

    def _gives_words(self, spec: FeatureSpec, features_format: int, examples: Examples) -> Mask:
        if (spec, features_format) not in self._extractors:
            extractor = Extractor(spec, msgspec.structs.replace(self._rules, format=features_format))
            self._extractors[spec, features_format] = extractor, missing_hashes(spec)
        extractor, missing = self._extractors[spec, features_format]
        features, _ = extractor.extract_examples(examples)
        words_before = np.append(0, np.cumsum(features.hashes != np.take(missing, features.groups)))
        return np.diff(words_before[features.bounds]) > 0

    def _explain(self, group: Group, event: object) -> str:
        function, arguments = Expression.parse(group.name)
        paths = [argument.removesuffix(f".{WILDCARD}") for argument in arguments]
        values = [raw_value(event, path, self._rules) for path in paths]
        if function == Function.DOT and self._rules.format > 1:
            faults = (
                f"{path}: {fault}"
                for path, value in zip(paths, values, strict=True)
                for fault in _faults(value)
            )
            sizes = " and ".join(str(len(value)) for value in values if isinstance(value, list))
            return next(faults, f"the vectors have {sizes} numbers, which must be equally many")
        value = values[0]
        if self._rules.format == 1 and shown_value(event, group.name, self._rules) is None:
            return (
                f"{_show(value)} is read only by a model begun with release 0.2 or later. Start a new model"
            )
        if group.kind == "vector":
            return next(_faults(value), f"{_show(value)} is not one list of finite numbers")
        if arguments[0].endswith(WILDCARD) and not isinstance(value, dict | list):
            return f"{_show(value)} has no fields for the wildcard to match"
        items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        if not arguments[0].endswith(WILDCARD) and any(isinstance(item, dict | list) for item in items):
            return f'{_show(value)} holds maps or lists. Name a field in it, or all with "{paths[0]}.*"'
        return f"{_show(value)} {_complaint(function, group)}"


def _complaint(function: Function, group: Group) -> str:
    if function in (Function.HOUR, Function.WEEKDAY):
        return "is not a time"
    if function == Function.HOST:
        return "is not a URL with a host"
    return {"numeric": "is not a number", "text": "has no words"}.get(group.kind, "is not a category")


def _faults(vector: object) -> Iterator[str]:
    if not isinstance(vector, list):
        yield f"{_show(vector)} is not a list of numbers"
    elif len(vector) > MAX_DIMENSIONS:
        yield f"a vector has {len(vector):,} numbers, and may have {MAX_DIMENSIONS}"
    else:
        odd = (item for item in vector if not isinstance(item, int | float) or not np.isfinite(float(item)))
        yield from (f"a vector holds {_show(item)}, which is not a finite number" for item in odd)


def _hint(name: str) -> str:
    """What may be wrong with a name that no event has."""
    arguments = Expression.parse(name).arguments
    if any(WILDCARD in argument[:-1] for argument in arguments):
        return "a wildcard can stand only at the end of a name"
    if any(re.fullmatch(r"\w+\(.*\)", argument) for argument in arguments):
        return f"the functions are {', '.join(FUNCTIONS)}; dot takes two fields, and the others one"
    return "the wildcard matches no field" if arguments[0].endswith(WILDCARD) else ""


def _show(value: object) -> str:
    text = to_json(value).decode()
    return text if len(text) <= _MAX_SHOWN_CHARACTERS else f"{text[:_MAX_SHOWN_CHARACTERS]}…"
