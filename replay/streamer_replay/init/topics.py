"""A proposal from the events in two topics. It needs neither DuckDB nor PyArrow.

`doctor.discovery` finds the formats, times, ids and window. This adds the features.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from streamer.config import Config, parse_config
from streamer.config.sources import HEADERS, KEY, TIMESTAMP
from streamer.doctor.discovery import Detection, discover
from streamer.errors import StreamerError
from streamer.events.encoding import to_json
from streamer.ingest.detection import MAX_MEMBERS, looks_like_time
from streamer.ingest.shapes import decode_spread, time_candidates
from streamer_replay.init.profile import Profile
from streamer_replay.init.proposal import Proposal, is_named_like_label, propose_fields
from streamer_replay.spellings import COMPACT_TIMES, DATE_ORDERS, LABELS

#: Enough to tell ids from categories, and few enough to decode in Python.
_SAMPLE_EVENTS = 20_000
_TIME_OF_DAY = re.compile(r"[ T]\d\d?:.*")

#: One field's values, by the index of each event that has one.
_Values = dict[int, Any]


def propose_from_topics(
    broker: str | None,
    impressions: str,
    clicks: str,
    name: str = "ads",
    registry: str | None = None,
    descriptor: Path | None = None,
) -> Proposal:
    """Logins come from the environment, as they will for the service, and are left out of the proposal."""
    protobuf = {"format": "protobuf", "descriptor": descriptor} if descriptor else {}
    settings = {
        "name": name,
        "kafka": {"bootstrap.servers": broker} if broker else {},
        "schema_registry": {"url": registry} if registry else {},
        # Until the real ones are found, these make a valid configuration.
        "impressions": {"topic": impressions, "where": {"kind": "impression"}, **protobuf},
        "clicks": {"topic": clicks, "where": {"kind": "click"}, **protobuf},
        "features": {"categorical": ["unknown yet"]},
    }
    found = discover(parse_config(settings))
    proposal = propose_from_sample(found)
    config = found.config
    if not found.matched:
        guess = proposal.id or ("id",)
        config = replace(
            config, impressions=replace(config.impressions, id=guess), clicks=replace(config.clicks, id=guess)
        )
    proposal.matched = found.matched
    proposal.live = _without_logins(config)
    return proposal


def propose_from_sample(found: Detection) -> Proposal:
    source = found.config.impressions
    events = decode_spread(found.impressions, _SAMPLE_EVENTS)
    fields = dict(_flatten(dict(enumerate(events)), prefix=""))
    unused = {KEY, TIMESTAMP, HEADERS} - set(source.id_paths)
    fields = {name: values for name, values in fields.items() if name not in unused}
    texts = {name: _as_texts(values, len(events)) for name, values in fields.items()}

    # Impressions that were joined with their outcome upstream carry a label, which must not be a feature.
    label_like = [name for name in fields if is_named_like_label(name) and _holds_labels(texts[name])]
    label = next(iter(label_like), None)
    labels = [LABELS[str(text).lower()] for text in texts[label]] if label else None
    profiles = [_profile(name, fields[name], texts[name], labels) for name in fields if name != label]

    recent = {each.counts.name for each in time_candidates(found.impressions, source) if each.is_recent}
    proposal = propose_fields(
        profiles,
        label=label,
        id_fields=source.id_paths if found.matched else (),
        time=source.time,
        label_like=label_like,
        time_like={source.time, *(profile.name for profile in profiles if _holds_times(profile, recent))},
        each=source.each,
        kinds=source.required,
    )
    if not proposal.features:
        raise StreamerError(proposal.explain_no_features(f"the sample of {source.topic!r}"))
    return proposal


def _without_logins(config: Config) -> Config:
    return replace(
        config,
        kafka={"bootstrap.servers": config.kafka["bootstrap.servers"]},
        schema_registry={key: value for key, value in config.schema_registry.items() if key == "url"},
    )


def _flatten(maps: _Values, prefix: str) -> Iterator[tuple[str, _Values]]:
    """Each member of these maps by its dotted name, going into those that are maps in every event."""
    members: dict[str, _Values] = defaultdict(dict)
    for index, each in maps.items():
        for key, value in each.items():
            members[f"{prefix}{key}"][index] = value
    for name, values in members.items():
        present = {index: value for index, value in values.items() if value is not None}
        are_maps = all(isinstance(value, dict) for value in present.values())
        if are_maps and 0 < len(set().union(*present.values())) <= MAX_MEMBERS:
            yield from _flatten(present, prefix=f"{name}.")
        else:
            yield name, present


def _as_texts(values: _Values, events: int) -> list[str | None]:
    """Each event's value as a JSON file would show it, or None."""
    texts: list[str | None] = [None] * events
    for index, value in values.items():
        text = value if isinstance(value, str) else to_json(value).decode().strip('"')
        # JSON has no NaN, and writes null in its place.
        is_missing = not text or (isinstance(value, float) and text == "null")
        texts[index] = None if is_missing else text
    return texts


def _holds_labels(texts: list[str | None]) -> bool:
    return all(text is not None and text.lower() in LABELS for text in texts)


def _profile(name: str, values: _Values, texts: list[str | None], labels: list[int] | None) -> Profile:
    numbers = {text: number for number, text in enumerate(dict.fromkeys(texts))}
    numbered = [numbers[text] for text in texts]
    clicks = None if labels is None else np.bincount(numbered, labels).astype(np.int64)
    is_text = not all(isinstance(value, int | float) for value in values.values())
    return Profile(name, list(numbers), np.bincount(numbered), clicks, is_text=is_text)


def _holds_times(profile: Profile, recent: set[str]) -> bool:
    """`recent` names the fields that the service reads as recent times. Other spellings count too."""
    if profile.is_spelled_as_time:
        return True
    if not profile.values or not looks_like_time(profile.name, is_written_as_date=profile.is_written_as_date):
        return False
    return profile.name in recent or _is_date(profile.values[0])


def _is_date(text: str) -> bool:
    date = _TIME_OF_DAY.sub("", text)
    compact = [form for form, digits in COMPACT_TIMES.items() if len(date) == digits]
    for form in chain(compact, *DATE_ORDERS):
        with suppress(ValueError):
            if 1990 <= datetime.strptime(date, form).year < 2100:
                return True
    return False
