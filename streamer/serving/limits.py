"""What one request to a scorer may ask for. Each limit is checked before the work is done.

A small request can stand for much work: every event gets the features of the shared context, and a cross
multiplies them. So the work is bounded, and not only the bytes.
"""

#: A request may give this many features, which take some 50 ms to score, or else so many for each event.
_FEATURES = 500_000
_FEATURES_PER_EVENT = 100
#: A wildcard is sought in the context again for each event. This bounds the bytes that are read so.
MAX_WILDCARD_BYTES = 32 << 20
#: A position is written into every candidate.
MAX_POSITION_BYTES = 256
#: So is the name of its field, and the name of a bid's or a reserve's field is sought in every candidate.
MAX_FIELD_NAME_CHARS = 256
#: Any number of events without a context are scored so many at a time, which bounds the memory.
CHUNK_EVENTS = 1024


def most_features(events: int) -> int:
    return max(_FEATURES, _FEATURES_PER_EVENT * events)


def check_field_name(name: str, option: str) -> None:
    if len(name) > MAX_FIELD_NAME_CHARS:
        raise ValueError(f"{option}: a field's name may have {MAX_FIELD_NAME_CHARS} characters at most")
