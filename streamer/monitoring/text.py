"""Figures and tables as text, for the terminal, the live page and an evaluation's report."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from streamer.formats.quality import Measures


@dataclass(frozen=True)
class TextTable:
    title: str
    note: str
    header: list[str]
    rows: list[list[str]]
    #: The rows to highlight.
    flagged: Sequence[int] = ()


def figure(value: float | None, form: str, otherwise: str = "-") -> str:
    return otherwise if value is None else format(value, form)


def figures(measures: Measures, digits: Sequence[int], otherwise: str = "-") -> list[str]:
    """Log loss, NE, AUC and calibration, each with its number of `digits`."""
    values = measures["log_loss"], measures["ne"], measures["auc"], measures["calibration"]
    return [figure(value, f".{count}f", otherwise) for value, count in zip(values, digits, strict=True)]


def percent(share: float) -> str:
    return f"{100 * share:g}%"


def as_toml(texts: str | Sequence[str]) -> str:
    """A text, or several, as a configuration spells it. JSON escapes the same characters, except for DEL."""
    value = texts[0] if len(texts) == 1 else texts
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")


def inert(text: str) -> str:
    """Control and direction characters as JSON's escapes, so that users' bytes cannot act on a terminal."""
    return "".join(c if c.isprintable() else json.dumps(c)[1:-1].replace("\x7f", r"\u007f") for c in text)
