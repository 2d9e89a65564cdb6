"""What a check says."""

import json
from typing import Literal, NamedTuple


class Finding(NamedTuple):
    #: A fault loses or spoils examples. A warning may be intended, or rests on too few events to be sure.
    level: Literal["ok", "warning", "fault"]
    #: What was checked, in a word, such as "id" or "retention".
    check: str
    message: str
    fix: str = ""


def ok(check: str, message: str) -> Finding:
    return Finding("ok", check, message)


def warning(check: str, message: str, fix: str) -> Finding:
    return Finding("warning", check, message, fix)


def fault(check: str, message: str, fix: str) -> Finding:
    return Finding("fault", check, message, fix)


def quoted(text: str) -> str:
    """As it would be written in the configuration."""
    return json.dumps(text, ensure_ascii=False)


def inert(text: str) -> str:
    """Control and direction characters as JSON's escapes, so that users' bytes cannot act on a terminal."""
    return "".join(c if c.isprintable() else json.dumps(c)[1:-1].replace("\x7f", r"\u007f") for c in text)
