"""What a check says."""

import json
from typing import Literal, NamedTuple


class Finding(NamedTuple):
    #: A fault loses or spoils examples. A warning may be meant, or rests on too little to be sure.
    level: Literal["ok", "warning", "fault"]
    check: str
    message: str
    fix: str = ""


def ok(check: str, message: str) -> Finding:
    return Finding("ok", check, message)


def warning(check: str, message: str, fix: str) -> Finding:
    return Finding("warning", check, message, fix)


def fault(check: str, message: str, fix: str) -> Finding:
    return Finding("fault", check, message, fix)


def span(duration_ms: float) -> str:
    """A measured length of time, rounded for reading."""
    for unit, unit_ms in (("days", 86_400_000), ("h", 3_600_000), ("min", 60_000)):
        if abs(duration_ms) >= 2 * unit_ms:
            return f"{duration_ms / unit_ms:.0f} {unit}"
    return f"{duration_ms / 1000:.3g} s"


def inert(text: str) -> str:
    """Control and direction characters as JSON's escapes, so that users' bytes cannot act on a terminal."""
    return "".join(c if c.isprintable() else json.dumps(c)[1:-1].replace("\x7f", r"\u007f") for c in text)
