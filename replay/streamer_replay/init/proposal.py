"""Decides, for each field of a sample, whether it is a feature and of which kind."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from streamer.config import Config, Duration
from streamer.config.features import MAX_GROUPS
from streamer.config.sources import is_record_field
from streamer.ingest.detection import MAX_NAME_CHARACTERS, IdFields, envelope_fields, guess_ids, name_words
from streamer_replay.init.profile import Profile, Use

#: Matches the words of a name, run together.
_LABEL_NAME = re.compile(r"(is|was|has)?(click|clicked|attributed|converted|conversion)|label|target|y")

#: Likewise, the likeliest first.
_POSITION_NAMES = tuple(
    re.compile(rf"(ad|banner|item|display|page)?({name})(index|idx|number|no)?")
    for name in ("position", "pos", "slot", "rank")
)
#: A field with more values, such as the id of a slot on some site, is no place on a page.
_MAX_POSITIONS = 200
_PROBABILITY_NAME = re.compile(r"(served|pred|predicted|p)(ctr|click|prob|probability)")


@dataclass(frozen=True)
class ClickFile:
    """What a separate log of clicks showed."""

    impression_id: IdFields
    id: IdFields
    time: str
    is_json: bool
    window: Duration
    matched: int


@dataclass
class Proposal:
    label: str | None
    id: tuple[str, ...]
    time: str | None
    #: The list whose items are the impressions.
    each: str | None = None
    #: The flags for bots and tests, with the values that mark them.
    unless: dict[str, list[str]] = field(default_factory=dict)
    #: A column that was left out, and that --click-time could name.
    click_time: str | None = None
    #: Whether the file looks like events from a topic, and not like a labelled table.
    is_json_events: bool = False
    features: dict[str, Use] = field(default_factory=dict)
    #: Every other field, with the reason.
    left_out: dict[str, str] = field(default_factory=dict)
    #: Features whose kind is a guess that the user should check, with the reason.
    to_check: dict[str, str] = field(default_factory=dict)
    #: The feature that holds an ad's place on its page.
    position: str | None = None
    #: The field in which the log has the probability that was served.
    served_probability: str | None = None
    #: From the delays in a column of click times.
    window: Duration | None = None
    click_file: ClickFile | None = None
    #: If topics were sampled: the whole configuration but for the features.
    live: Config | None = None
    #: How many sampled clicks matched an impression by the ids of `live` or `click_file`.
    matched: int = 0

    def explain_no_features(self, sample_name: str) -> str:
        reasons = "; ".join(f"{name!r}: {reason}" for name, reason in list(self.left_out.items())[:10])
        return f"{sample_name} has no column that can be a feature ({reasons})."


def is_named_like_label(name: str) -> bool:
    return bool(_LABEL_NAME.fullmatch(_run_together(name)))


def _run_together(name: str) -> str:
    return "".join(name_words(name.rpartition(".")[2]))


def _position(features: Sequence[Profile]) -> str | None:
    for pattern in _POSITION_NAMES:
        found = [
            profile.name
            for profile in features
            if pattern.fullmatch(_run_together(profile.name)) and profile.counts.distinct <= _MAX_POSITIONS
        ]
        if found:
            return found[0] if len(found) == 1 else None
    return None


def _unique_to_pages(profiles: Sequence[Profile], id_fields: IdFields, each: str) -> set[str]:
    """The fields that never recur, although all the ads of one page share their value."""
    shared = [profile for profile in profiles if not f"{profile.name}.".startswith(f"{each}.")]
    page_ids = [profile for profile in shared if profile.name in id_fields or profile.names_a_request]
    pages = max((profile.counts.distinct for profile in page_ids), default=0)
    return {
        counts.name
        for counts in (profile.counts for profile in shared)
        if counts._replace(present=counts.present * pages // counts.events).is_unique
    }


def propose_fields(
    profiles: Sequence[Profile],
    *,
    label: str | None,
    id_fields: tuple[str, ...],
    time: str | None,
    label_like: Collection[str],
    time_like: Collection[str],
    each: str | None = None,
    kinds: Collection[str] = (),
) -> Proposal:
    """`profiles` are of every field but the label. With no `id_fields`, the id is guessed.

    `label_like` and `time_like` name all the fields that hold labels and times, chosen or not. `kinds`
    name those that `where` tests.
    """
    if not id_fields:
        id_fields = guess_ids([profile.counts for profile in profiles if profile.name not in time_like], each)
    proposal = Proposal(label, id_fields, time, each)
    envelope = envelope_fields([profile.name for profile in profiles])
    # The most varied part of a compound id names the request. The others, such as a slot or an ad, recur.
    id_parts = [profile.counts for profile in profiles if profile.name in id_fields]
    request = max(id_parts, key=lambda counts: counts.distinct).name if id_parts else None
    unique_to_pages = _unique_to_pages(profiles, id_fields, each) if each else set()
    if label:
        proposal.left_out[label] = "it is the label"
    for profile in profiles:
        name = profile.name
        use = profile.use()
        is_leak = profile.gives_label_away()
        if is_leak and name in time_like:
            proposal.click_time = proposal.click_time or name
        if marked := profile.marked_values:
            proposal.unless[name] = marked
        # The first that holds is the one given.
        reasons = {
            "it is the id": (name,) == id_fields,
            "it is a part of the id": name == request,
            "it is the time": name == time,
            "it tells the kinds of event apart": name in kinds,
            "it belongs to Kafka Connect's envelope": name in envelope,
            "it looks like another model's prediction": profile.is_prediction,
            "it marks bots or tests": profile.is_bot_flag,
            "it is a part of the Kafka record, which a scorer does not get": is_record_field(name),
            "it gives the label away": is_leak,
            "it looks like another label": name in label_like,
            "it holds times, which do not recur": name in time_like,
            "it is always empty": not profile.counts.present,
            "it is a list of maps or lists; if its items are ads, name it in `each`": profile.is_list_of_maps,
            "nearly every row has its own value": use == "categorical" and profile.counts.is_unique,
            "nearly every page has its own value": use == "categorical" and name in unique_to_pages,
            "it names a request, which does not recur": profile.names_a_request,
            "its name is empty or too long": not 0 < len(name) <= MAX_NAME_CHARACTERS,
            f"there are {MAX_GROUPS} features already": len(proposal.features) == MAX_GROUPS,
        }
        if reason := next((reason for reason, holds in reasons.items() if holds), None):
            proposal.left_out[name] = reason
        else:
            proposal.features[name] = use
            if value := profile.ambiguous_comma:
                proposal.to_check[name] = (
                    f"{value!r} may be several ids or one number. It is taken for a category; "
                    "if it is an amount, list it as numeric"
                )
        if profile.is_prediction and _PROBABILITY_NAME.fullmatch(_run_together(name)):
            proposal.served_probability = name
    proposal.position = _position([profile for profile in profiles if profile.name in proposal.features])
    return proposal
