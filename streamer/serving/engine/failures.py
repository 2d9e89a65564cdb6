"""Why a request got no answer. Kernels return these negative numbers, and C callers see them as they are.

From -1 down come the `Problem`s of an event, negated.
"""

from streamer.events.limits import Problem
from streamer.serving.limits import MAX_BODY_BYTES, MAX_EVENTS, MAX_FIELD_NAME_CHARS, MAX_POSITION_BYTES

BAD_REQUEST = -20
UNKNOWN_KEY = -21
NO_EVENTS = -22
REQUEST_TOO_LARGE = -23
BAD_OPTION = -24
BAD_AMOUNT = -25
BAD_POSITION = -26
UNKNOWN_POSITION_FIELD = -27
TOO_MANY_FEATURES = -28
CONTEXT_TOO_LARGE = -29
#: These are not the request's fault, and streamer.h names them.
NO_ROOM = -100
NO_MEMORY = -101
DAMAGED = -102
#: The workspace is too small. Its owner makes a larger one, and asks again.
NEEDS_WORKSPACE = -200
#: A mapped file has a format that this release does not know.
OTHER_FORMAT = -201

DETAILS = {-problem: problem.detail for problem in Problem if problem} | {
    BAD_REQUEST: "the request is not a map in valid JSON or msgpack, or is nested too deep",
    UNKNOWN_KEY: "the request has an unknown key",
    NO_EVENTS: "the request has no list of events or candidates",
    REQUEST_TOO_LARGE: f"the request is over {MAX_BODY_BYTES >> 20} MiB or {MAX_EVENTS:,} events",
    BAD_OPTION: "model, key, slots, cap, explore, seed or position_field has a value that it cannot have",
    BAD_AMOUNT: "each candidate's bid and reserve, and with a cap its seen, must be a number of zero or more",
    BAD_POSITION: (
        f"a position may take {MAX_POSITION_BYTES} bytes, and its field {MAX_FIELD_NAME_CHARS} characters"
    ),
    UNKNOWN_POSITION_FIELD: 'position_field must name the model\'s field that holds the position, or be ""',
    TOO_MANY_FEATURES: "the request gives too many features. Send fewer events, or shorter texts and lists",
    CONTEXT_TOO_LARGE: "the context is too large for so many events: each wildcard and dot reads it again",
    NO_ROOM: "the answer is longer than the room that was given for it",
    NO_MEMORY: "there is no memory to work in",
    DAMAGED: "the model is damaged",
}
