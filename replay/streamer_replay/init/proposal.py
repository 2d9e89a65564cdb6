"""Finds a table's label, id and time, and decides on each other column."""

import re
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from streamer.config import Config
from streamer.config.schema import MAX_GROUPS
from streamer_replay import spellings
from streamer_replay.fields import Fields
from streamer_replay.files import load
from streamer_replay.init.profile import Profile, Use, words
from streamer_replay.sheet import Scratch, Sheet, TableError
from streamer_replay.table_options import TableOptions

_SAMPLE_ROWS = 200_000
# Patterns for a name's words, run together.
_LABEL = re.compile(r"(is|was|has)?(click|clicked|attributed|converted|conversion)|label|target|y")
_ID = re.compile(r"(impression|imp|event|bid|auction|request|req|row|log)?(id|uuid|guid)")
_OWNER = re.compile(r"user|device|cookie|session|visitor|customer|ad|item")
_BEST_TIME = re.compile(r"(impression|imp|event|request|shown|served)?(time|timestamp|datetime|ts|at)(ms)?")
_TIME_WORD = re.compile(r"\w*(time|timestamp|date)|ts|at|t|dt|hour|day|when|epoch|created")


@dataclass
class Proposal:
    label: str | None
    id: tuple[str, ...]
    time: str | None
    #: A column that was left out, and that --click-time could name.
    click_time: str | None = None
    #: Whether the file looks like events from a topic, and not like a labelled table.
    is_json_events: bool = False
    features: dict[str, Use] = field(default_factory=dict)
    #: Every other column, with the reason.
    left_out: dict[str, str] = field(default_factory=dict)
    #: If topics were sampled: all but the features, and how many clicks matched by its ids.
    live: Config | None = None
    matched: int = 0


def propose(path: str | Path, options: TableOptions) -> Proposal:
    """Whatever `options` does not name is guessed from names and values."""
    with closing(Scratch()) as scratch:
        return _propose(load(Path(path), scratch, "log", options), options)


def _propose(sheet: Sheet, options: TableOptions) -> Proposal:
    rows = sheet.count()
    if not rows:
        raise TableError(f"{sheet.path} has no rows.")
    labels = _labels(sheet)
    label = sheet.require(options.label, "--label") if options.label else next(iter(labels), None)
    fields = Fields(sheet, options, withheld=[label] if label else [])
    selected = [f"{spellings.label(sheet, label) if label else 'NULL'} AS label", *fields.selected]
    sheet.scratch.db.execute(
        f"CREATE TABLE sample AS SELECT {', '.join(selected)} FROM {sheet.table} "
        f"WHERE hash(rowid) % {max(rows // _SAMPLE_ROWS, 1)} = 0"
    )
    profiles = {name: Profile(sheet.scratch, name, f"f{i}") for i, name in enumerate(fields.names)}
    times = [name for name in profiles if _is_time(sheet, name, profiles[name], options)]
    leaks = [name for name in profiles if profiles[name].gives_label_away()]

    time = sheet.require(options.time, "--time") if options.time else _best_time(profiles, times, leaks)
    if time:
        spellings.time_ms(sheet, time, options.time_format)
    ids = tuple(sheet.require(name, "--id") for name in options.id) or _best_id(profiles, times)
    proposal = Proposal(label, ids, time, is_json_events=sheet.is_json and not label)
    proposal.click_time = next((name for name in leaks if name in times), None)
    if label:
        proposal.left_out[label] = "it is the label"
    for name, profile in profiles.items():
        use = profile.use()
        reasons = {
            "it is the id": (name,) == ids,
            "it is the time": name == time,
            "it gives the label away": name in leaks,
            "it looks like another label": name in labels and sheet.has_header,
            "it holds times, which do not recur": name in times,
            "it is always empty": not profile.present,
            "nearly every row has its own value": use == "categorical" and profile.is_unique,
            "it is a list of maps or lists": profile.is_list_of_maps,
            "its name is empty or too long": not 0 < len(name) <= 200,
            f"there are {MAX_GROUPS} features already": len(proposal.features) == MAX_GROUPS,
        }
        if reason := next((reason for reason, holds in reasons.items() if holds), None):
            proposal.left_out[name] = reason
        else:
            proposal.features[name] = use
            # Numbers that replay would find ambiguous are refused now.
            spellings.value(sheet, name, options, numeric=use == "numeric")
    if not proposal.features:
        listed = "; ".join(f"{name!r}: {reason}" for name, reason in list(proposal.left_out.items())[:10])
        raise TableError(f"{sheet.path} has no column that can be a feature ({listed}).")
    return proposal


def _joined(name: str) -> str:
    return "".join(words(name))


def _labels(sheet: Sheet) -> list[str]:
    """Columns with a label's name and values. A file without a header may have its label first."""
    named = [name for name in sheet.columns if _LABEL.fullmatch(_joined(name.rpartition(".")[2]))]
    found = []
    for name in named if sheet.has_header else list(sheet.columns)[:1]:
        with suppress(TableError):
            spellings.label(sheet, name)
            found.append(name)
    return found


def _is_time(sheet: Sheet, name: str, profile: Profile, options: TableOptions) -> bool:
    """A number could be anything, so it takes a fitting name as well."""
    could_be = any(map(_TIME_WORD.fullmatch, words(name))) or profile.share(r".*\d[-/:.]\w+[-/:. ]\d.*") > 0.5
    is_version = "version" in words(name)
    return could_be and not is_version and spellings.starts_with_time(sheet, name, options.time_format)


def _best_time(profiles: dict[str, Profile], times: list[str], leaks: list[str]) -> str | None:
    filled = [
        name for name in times if name not in leaks and profiles[name].present > 0.9 * profiles[name].rows
    ]
    return max(
        filled,
        key=lambda name: (bool(_BEST_TIME.fullmatch(_joined(name))), profiles[name].distinct),
        default=None,
    )


def _best_id(profiles: dict[str, Profile], times: list[str]) -> tuple[str, ...]:
    def rank(name: str) -> int:
        profile, parts = profiles[name], words(name)
        if name in times or parts[-1] not in ("id", "uuid", "guid", _joined(name)):
            return 0
        if _ID.fullmatch(_joined(name)) and profile.distinct > profile.rows / 2:
            return 2
        is_filled = profile.present == profile.rows
        return (
            _joined(name).endswith("id") and is_filled and profile.is_unique and not _OWNER.search(parts[0])
        )

    best = max(profiles, key=lambda name: (rank(name), profiles[name].distinct), default=None)
    return (best,) if best and rank(best) else ()
