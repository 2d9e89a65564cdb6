"""The project's Markdown pages, taken apart."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("schemas/**/*.md")])
_FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, *languages):
    """Each fenced block in one of these languages, as its language and its text."""
    return [(language, text) for language, text in _FENCED.findall(read(page)) if language in languages]


def prose(page):
    return _FENCED.sub("", read(page))


def rows(page, heading=None):
    """The cells of the tables' rows, in the whole page or up to the heading after this one."""
    text = prose(page)
    if heading:
        text = re.split(rf"^#+ {heading}\n", text, flags=re.MULTILINE)[1].partition("\n#")[0]
    lines = [line.strip("|").split("|") for line in text.splitlines() if line.startswith("|")]
    return [[cell.strip() for cell in line] for line in lines]


def keys(page, heading):
    return [row[0].strip("`") for row in rows(page, heading) if row[0].startswith("`")]
