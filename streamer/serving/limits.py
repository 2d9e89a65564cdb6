"""What one request to a scorer may ask for. Each limit is checked before the work is done.

A small request can stand for much work: every event gets the features of the shared context, and a cross
multiplies them. So the work is bounded, and not only the bytes.
"""

from streamer.compiled.kernels import inline

#: A request may give this many features, which take some 50 ms to score, or else so many for each event.
_FEATURES = 500_000
_FEATURES_PER_EVENT = 100
#: A wildcard or a `dot` reads the context again for each event. This bounds the bytes that are read so.
MAX_REREAD_BYTES = 32 << 20
#: A `dot` reads only its two fields, so its bytes count this much.
DOT_SHARE = 0.25
#: Each line of an explanation may seek its value among all of the event's, at some 0.4 µs a step.
MAX_EXPLAINING_STEPS = 1_200_000
#: Showing what a function such as `lower` makes of one value takes as long as so many steps.
FUNCTION_STEPS = 25
#: A dotted name is copied for each value under it, and so many characters count as a step.
_CHARS_PER_STEP = 64
#: A position is written into every candidate.
MAX_POSITION_BYTES = 256
#: So is the name of its field, and the name of a bid's or a reserve's field is sought in every candidate.
MAX_FIELD_NAME_CHARS = 256
#: What may come from outside the process, over HTTP or through C. A request holds up its worker.
MAX_BODY_BYTES = 1 << 20
MAX_EVENTS = 5000


@inline
def most_features(events: int) -> int:
    return max(_FEATURES, _FEATURES_PER_EVENT * events)


def check_field_name(name: str, option: str) -> None:
    if len(name) > MAX_FIELD_NAME_CHARS:
        raise ValueError(f"{option}: a field's name may have {MAX_FIELD_NAME_CHARS} characters at most")


def steps_to_walk(value: object) -> int:
    """The work of going once through a decoded event: a step for each value, and more for long names."""
    steps = 0
    left = [(value, 0)]
    while left:
        each, name_chars = left.pop()
        steps += 1 + name_chars // _CHARS_PER_STEP
        if isinstance(each, dict):
            left.extend((item, name_chars + len(str(key))) for key, item in each.items())
        elif isinstance(each, list):
            left.extend((item, name_chars) for item in each)
    return steps
