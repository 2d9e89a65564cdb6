"""What a check says."""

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
