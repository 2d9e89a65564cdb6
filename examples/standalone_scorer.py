"""A scorer that knows only schemas/ and generic libraries. It is a model for one in another language.

pip install confluent-kafka msgpack xxhash zstandard
echo '{"ad_id": 7}' | python examples/standalone_scorer.py 127.0.0.1:9092 ads.snapshots
"""

import hashlib
import itertools
import json
import math
import re
import struct
import sys
import time
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import msgpack
import xxhash
import zstandard
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, TopicPartition

Map = dict[str, Any]
#: A value's word, and its magnitude if it is a number.
Word = tuple[int, float | None]

# ---- schemas/features.md

CHARACTERS = json.loads((Path(__file__).parents[1] / "streamer/features/characters.json").read_bytes())
CLASSES = {
    chr(code): kind
    for kind in ("letter", "ideograph", "symbol")
    for first, last in CHARACTERS[kind]
    for code in range(first, last + 1)
}
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
FOLDS = {code: "".join(map(chr, folded)) for code, *folded in CHARACTERS["fold"]}


def hashed(text: str | bytes) -> int:
    return xxhash.xxh64_intdigest(text if isinstance(text, bytes) else text.encode())


def combine(seed: int, word: int) -> int:
    return xxhash.xxh64_intdigest(struct.pack("<Q", word), seed)


def spelling(value: object) -> str | bytes:
    """The text of a scalar."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str | bytes):
        return value
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer() and abs(value) < 2**64):
        return str(int(value))
    if isinstance(value, float) and abs(value) < 1e15:
        for places in range(1, 16):
            digits = math.floor(abs(value) * 10.0**places + 0.5)
            if digits < 10**15 and digits / 10.0**places == abs(value):
                return f"{'-' * (value < 0)}{digits // 10**places}.{digits % 10**places:0{places}}"
    return ""


def category(value: object) -> int:
    """A value's word as a category. 0 means missing."""
    if text := spelling(value):
        return hashed(text)
    if isinstance(value, float) and not math.isnan(value):
        return combine(0, *struct.unpack("<Q", struct.pack("<d", value)))
    return 0


def respelled(value: object) -> object:
    """From format 2 on, the text of a boolean or a padded decimal is that value, and binary is its digits."""
    raw = value.encode() if isinstance(value, str) else value
    if isinstance(raw, bytes) and len(raw) == 16 and not all(0x20 <= byte <= 0x7F for byte in raw):
        return str(uuid.UUID(bytes=raw))
    if isinstance(raw, bytes) and len(raw) <= 64 and raw.decode(errors="ignore").encode() != raw:
        return raw.hex()
    text = value.decode("latin-1") if isinstance(value, bytes) else value
    if isinstance(text, str) and re.fullmatch("true|false", text, re.ASCII | re.IGNORECASE):
        return text.lower()
    if isinstance(text, str) and re.fullmatch(r"-?(0|[1-9]\d*)\.\d+", text, re.ASCII):
        text = text.rstrip("0").removesuffix(".")
        return "0" if text == "-0" else text
    return value


def one_text(value: object, may_be_binary: bool) -> object:
    """From format 3 on, a time, a duration, a 32-bit float and binary each have one text."""
    raw = value.encode() if isinstance(value, str) else value
    amount = value if isinstance(value, float) else math.nan
    if isinstance(value, msgpack.Timestamp):
        amount = value.to_unix_nano() // 10**6
    elif isinstance(raw, bytes):
        if may_be_binary and len(raw) == 16 and not all(0x20 <= byte <= 0x7F for byte in raw):
            return str(uuid.UUID(bytes=raw))
        if may_be_binary and raw.decode(errors="ignore").encode() != raw:
            return raw.hex()
        if re.fullmatch(rb"\d\d:\d\d:\d\d\.\d+", raw):
            return raw.rstrip(b"0").removesuffix(b".")
        amount = amount_in(raw.decode("latin-1"))
    return (math.isfinite(amount) and spelling(shortest_single(float(amount)))) or value


def amount_in(text: str) -> float:
    """The number that a decimal, a date or a duration stands for, or NaN."""
    if re.fullmatch(r"-?((0|[1-9]\d{0,6})\.\d+|\d(\.\d+)?[eE][+-]\d+)", text, re.ASCII):
        return float(text)
    if re.match(r"\d{4}-\d\d-\d\d", text, re.ASCII):
        with suppress(ValueError):
            moment = datetime.fromisoformat(text)
            return (moment.replace(tzinfo=moment.tzinfo or UTC) - EPOCH) // timedelta(milliseconds=1)
    part = r"(?:(\d+(?:\.\d+)?){})?".format
    if found := re.fullmatch(f"(-?)P(?=.){part('D')}(?:T(?=.){''.join(map(part, 'HMS'))})?", text, re.ASCII):
        sign, *counts = found.groups("0")
        units = 86_400e6, 3600e6, 60e6, 1e6
        seconds = sum(round(float(count) * unit) for count, unit in zip(counts, units, strict=True)) / 1e6
        return -seconds if sign else seconds
    return math.nan


def shortest_single(value: float) -> float:
    if abs(value) < 2**23 and not (single := float32(value)).is_integer():
        decimals = (round(single * 10.0**places) / 10.0**places for places in range(1, 16))
        if abs(single - value) <= 1e-15 * abs(value):
            return next((each for each in decimals if float32(each) == single), value)
    return value


def as_float(value: object) -> float:
    """NaN for what is no number."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, str) and re.fullmatch(r" *[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)? *", value, re.ASCII):
        return float(value)
    return float(value) if isinstance(value, int | float) else math.nan


def float32(value: float) -> float:
    return struct.unpack("f", struct.pack("f", value))[0]


def number(value: object) -> Word:
    """A value's bucket and magnitude as a number."""
    value = as_float(value)
    if math.isnan(value):
        return 0, None
    size = min(abs(value), sys.float_info.max)
    if size < sys.float_info.min:
        return 1, None
    mantissa, exponent = math.frexp(size)
    half_octave = 2 * (exponent + 1022) + (2 * mantissa >= math.sqrt(2))
    return 2 * half_octave + (value < 0), float32(math.log2(size))


def words(value: object) -> Iterator[str]:
    text = spelling(value)
    text = text.decode(errors="replace") if isinstance(text, bytes) else text
    for kind, characters in itertools.groupby(text, CLASSES.get):
        run = "".join(characters)
        if kind == "letter":
            yield run[:64].translate(FOLDS)
        elif kind == "ideograph":
            yield from (run[i : i + 2] for i in range(max(len(run) - 1, 1)))
        elif kind == "symbol":
            yield from run


def as_text(value: object) -> str:
    """A scalar's text, in which bytes that are not UTF-8 survive."""
    text = spelling(value)
    return text.decode(errors="surrogateescape") if isinstance(text, bytes) else text


def as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def host(url: str) -> str:
    authority = re.match(r"(?:(?:[^/\\?#]*:)?//)?([^/\\?#]*)", url.strip(" "))[1].rpartition("@")[2]
    name = authority[1:].partition("]")[0] if authority.startswith("[") else authority.partition(":")[0]
    return "" if " " in name else name.removesuffix(".")


def time_s(value: object) -> int | None:
    """A time in whole seconds. Of the texts in schemas/events.md, this takes numbers and ISO 8601."""
    count = math.nan if isinstance(value, bool) else as_float(value)
    if isinstance(value, msgpack.Timestamp):
        seconds = value.seconds
    elif 0 <= count < 2**63:
        seconds = int(count) // 1000 ** sum(count >= limit for limit in (1e11, 1e14, 1e17))
    else:
        try:
            moment = datetime.fromisoformat(value)
        except (TypeError, ValueError):
            return None
        seconds = math.floor(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
    return seconds if 0 <= seconds < 253_402_300_800 else None


def apply(function: str, value: object, model: Map) -> object:
    """What `lower`, `host`, `hour` or `weekday` makes of a scalar."""
    if function == "lower":
        return as_bytes(as_text(value).translate(FOLDS))
    if function == "host":
        return as_bytes(host(as_text(value)).translate(FOLDS)) if isinstance(value, str | bytes) else None
    if (seconds := time_s(value)) is None:
        return None
    offsets = [offset for start, offset in model.get("utc_offsets", []) if start <= seconds]
    local = seconds + (offsets[-1] if offsets else 0)
    return local // 3600 % 24 if function == "hour" else (local // 86400 + 3) % 7 + 1


def dot(first: object, second: object) -> float:
    """NaN unless both are vectors of one length."""
    if not (isinstance(first, list) and isinstance(second, list) and 0 < len(first) == len(second) <= 256):
        return math.nan
    total = 0.0
    for left, right in zip(first, second, strict=True):
        total += as_float(left) * as_float(right)
    return total if math.isfinite(total) else math.nan


def vector(value: object) -> Iterator[int]:
    if math.isnan(squares := dot(value, value)):
        return
    root_mean_square = math.sqrt(squares / len(value))
    if len(value) > 16:
        yield number(root_mean_square)[0]
    for place, x in enumerate(map(as_float, value)):
        if len(value) <= 16:
            yield combine(place, number(x)[0])
        marks = math.floor(2 * abs(x) / root_mean_square + 0.5) if root_mean_square else 0
        yield from [combine(place, 3 if x < 0 else 2)] * marks


def find(event: object, name: str) -> Iterator[object]:
    """All values of a dotted name that lie in no list, in the event's order."""
    for key, value in event.items() if isinstance(event, dict) else ():
        key = as_text(key)
        if key == name:
            yield value
        elif name.startswith(key + "."):
            yield from find(value, name[len(key) + 1 :])


def last(name: str, *events: Map) -> list[object]:
    """The value of a name in the first of the events that has it, as a list of one or none."""
    return next((found[-1:] for event in events if (found := list(find(event, name)))), [])


def walk(value: object, dotted: str, model: Map, stop_at: str | None = None) -> Iterator[tuple[str, object]]:
    """The scalars in a value with their names, each with a dot after it. The value `stop_at` stays whole."""
    if dotted.startswith(tuple(f"{name}." for name in model.get("dropped", []))):
        return
    if dotted == stop_at or not isinstance(value, dict | list):
        yield dotted, value
    elif isinstance(value, list):
        for item in value:
            yield from walk(item, dotted, model, stop_at)
    else:
        for key, item in value.items():
            yield from walk(item, f"{dotted}{as_text(key)}.", model, stop_at)


def matches(event: Map, path: str, model: Map) -> list[tuple[int, object]]:
    """The values of a path or wildcard, each with the hash of its name if that is part of its words."""
    if path.endswith("*"):
        named = ((dotted[:-1], value) for dotted, value in walk(event, "", model))
        return [(hashed(as_bytes(name)), value) for name, value in named if name.startswith(path[:-1])]
    found = last(path, event)
    for dot_at in (at for at, character in enumerate(path) if character == "." and not last(path, event)):
        for outer in last(path[:dot_at], event):
            inner = walk(outer, path[: dot_at + 1], model, f"{path}.") if isinstance(outer, list) else ()
            found += [value for dotted, value in inner if dotted == f"{path}."]
    return [(0, value) for value in found]


def value_words(value: object, kind: str, model: Map, function: str = "") -> Iterator[Word]:
    if kind == "vector":
        yield from ((word, None) for word in vector(value))
        return
    for key, item in (
        value.items() if isinstance(value, dict) else enumerate(value if isinstance(value, list) else [value])
    ):
        is_plain_number = kind == "numeric" and not function and isinstance(item, float)
        if model["features_format"] > 2 and function in ("", "lower") and not is_plain_number:
            item = one_text(item, isinstance(item, bytes) or not (kind == "text" or function))
        item = apply(function, item, model) if function else item
        if kind == "text":
            pairs = [(hashed(word), None) for word in words(item)]
        elif kind == "numeric":
            pairs = [number(item)]
        else:
            pairs = [(category(respelled(item) if model["features_format"] > 1 else item), None)]
        for word, magnitude in pairs:
            if word:
                yield combine(category(key), word) if isinstance(value, dict) else word, magnitude


def name_words(events: list[Map], name: str, kind: str, model: Map, now_ms: int | None) -> list[Word]:
    """The words of a configured name. `events` are an event and its context, or the last of them alone."""
    event, *context = events
    if literal := last(name, event):
        return list(value_words(literal[0], kind, model))
    call = re.fullmatch(r"(lower|host|hour|weekday)\(([^,]*[^,\s][^,]*)\)", name)
    function = call[1] if call else ""
    path = call[2].strip() if call else name
    if model["features_format"] == 1:
        found = []
    elif factors := re.fullmatch(r"dot\(\s*([^,]*[^,\s])\s*,\s*([^,]*[^,\s])\s*\)", name):
        if any(last(factor, event) for factor in factors.groups()):
            product = dot(*((last(factor, *events) or [None])[0] for factor in factors.groups()))
            has_slope = kind == "numeric" and not math.isnan(product)
            return [(number(product)[0], float32(clip(product * 1024, 1e15)) if has_slope else None)]
        found = []
    else:
        found = matches(event, path, model)
    if found and context and path.endswith("*"):
        own = {key for key, _ in found}
        found += [(key, value) for key, value in matches(context[0], path, model) if key not in own]
    if not found and context:
        return name_words(context, name, kind, model, now_ms)
    if not found and function in ("hour", "weekday") and model["features_format"] > 1 and path[-1] != "*":
        found = [(0, now_ms)]
    return [
        (combine(key, word) if key else word, magnitude)
        for key, value in found
        for word, magnitude in value_words(value, kind, model, function)
    ]


def features(
    model: Map, event: Map, context: Map | None = None, now_ms: int | None = None
) -> Iterator[tuple[int, int, float | None]]:
    """Each feature's group, hash and magnitude. `model` is a snapshot's content."""
    spec = model["features"]
    lists = {"categorical": "categorical", "numeric": "numeric", "text": "text", "vector": "vectors"}
    groups = [(kind, [name]) for kind, key in lists.items() for name in sorted(spec.get(key, []))]
    first_kinds = {name: kind for kind, (name,) in reversed(groups)}
    groups += [("cross", names) for names in sorted(map(sorted, spec.get("crosses", [])))]
    events = [event] if context is None else [event, context]
    for name, alias in model.get("aliases", []):
        events = [
            each if last(name, each) else each | dict(zip([name], last(alias, each), strict=False))
            for each in events
        ]
    for group, (kind, names) in enumerate(groups):
        fields = []
        for name in names:
            read_as = first_kinds.get(name, "categorical") if kind == "cross" else kind
            found = name_words(events, name, read_as, model, now_ms)
            fields.append(sorted(found, key=lambda pair: (pair[0], pair[1] or 0)) or [(0, None)])
        for choice in itertools.product(*reversed(fields)):
            feature = hashed("\0".join([kind, *names]))
            for word, _ in reversed(choice):
                feature = combine(feature, word)
            yield group, feature, choice[0][1] if kind == "numeric" else None


# ---- schemas/scoring.md


def clip(value: float, limit: float) -> float:
    return max(-limit, min(value, limit))


def inner(a: Iterable[float], b: Iterable[float]) -> float:
    return sum(x * y for x, y in zip(a, b, strict=True))


def network(units: bytes, level: float, by_group: list[list[float]]) -> float:
    inputs = [1, level]
    for w, mu, seen in by_group:
        inputs += [w, mu, 4 - 4 / max(seen, 1) ** 0.25]
    rows = struct.iter_unpack(f"<{1 + len(inputs)}f", units)
    return clip(sum(output * max(inner(weights, inputs), 0) for output, *weights in rows), 4)


def score(model: Map, event: Map, context: Map | None = None) -> dict[str, float]:
    head = model["head"]
    if head["format"] > 2:
        raise ValueError("this reader knows only head formats 1 and 2")
    found = list(features(model, event, context, time.time_ns() // 10**6))
    priors = list(head["priors"])
    sums = [sum(feature for own, feature, _ in found if own == group) % 2**64 for group in range(len(priors))]
    for first, second, own_priors in head.get("found", []):
        found.append((len(priors), combine(sums[first], sums[second]), None))
        priors.append(own_priors)
    # For each group: its sums of x w, of x mu, and of how much is known of its values.
    by_group = [[0.0, 0.0, 0.0] for _ in priors]

    def add(group: int, *terms: float) -> None:
        by_group[group] = [total + term for total, term in zip(by_group[group], terms, strict=True)]

    counts = Counter(feature % 2 ** head["bits"] for _, feature, _ in found)
    # Features that share a slot are one coordinate, with the priors of the lowest group among them.
    groups = {feature % 2 ** head["bits"]: group for group, feature, _ in reversed(found)}
    coordinates = [(1, *head["bias"])]
    for slot, x in counts.items():
        a, b, c, d = model["rows"].get(slot, (0, 0, 0, 0))
        ridge, inverse_alpha, precision = priors[groups[slot]]
        rate = 1 / (ridge + inverse_alpha * b * b)
        s2 = 1 / (precision + d * d)
        w = a * (1 + b * b) * rate
        mu = c * (1 + d * d) * s2
        coordinates.append((x, w, rate, mu, s2))
        add(groups[slot], x * w, x * mu, x * max(1, 2 * d * d / precision))
    for *weights, slope_group, centre, scale in head["slopes"]:
        x = 0
        for group, _, magnitude in found:
            if group == slope_group and magnitude is not None:
                x = clip(x + (magnitude - centre) * scale, 3)
        coordinates.append((x, *weights))
        add(slope_group, x * weights[0], x * weights[2], 0)
    ftrl = clip(sum(x * w for x, w, _, _, _ in coordinates), 35)
    variance = head["noise"] + sum(x * x * s2 for x, _, _, _, s2 in coordinates)
    t = sum(x * mu for x, _, _, mu, _ in coordinates) / math.sqrt(2 * variance)
    adpredictor = clip(math.log(max(math.erfc(-t), 1e-300) / max(math.erfc(t), 1e-300)), 35)
    base = head["base"]
    level = (ftrl + adpredictor) / 2 - base
    members = [ftrl - base, adpredictor - base]
    if head["format"] > 1:
        members.append(network(head["network"], level, by_group))
    blend = base + inner(head["blend"], [1, *members, min(level, 0), min(level + 1.5, 0)])
    log_odds = {"ftrl": ftrl, "adpredictor": adpredictor, "blend": clip(blend, 35)}
    return {name: 1 / (1 + math.exp(-value)) for name, value in log_odds.items()}


# ---- schemas/snapshots.md


def records(planes: bytes, form: str) -> list[tuple[Any, ...]]:
    """Undo the planes, and unpack each record with the `struct` format `form`."""
    count = len(planes) // struct.calcsize(form)
    return [struct.unpack(form, planes[i::count]) for i in range(count)]


def assemble(messages: Iterable[bytes]) -> Map | None:
    """The newest whole model among the topic's messages."""
    model = None
    pieces = {}
    for chunk in map(msgpack.unpackb, messages):
        if chunk["format"] != 1:
            raise ValueError("this reader knows only format 1")
        parts = pieces.get(chunk["digest"], {}) | {chunk["index"]: chunk["data"]}
        pieces = {chunk["digest"]: parts}
        data = b"".join(part for _, part in sorted(parts.items()))
        if len(parts) < chunk["count"] or hashlib.sha256(chunk["label"] + data).digest() != chunk["digest"]:
            continue
        metadata = msgpack.unpackb(chunk["label"])
        content = msgpack.unpackb(zstandard.decompress(data))
        if content["features_format"] > 3:
            raise ValueError("this reader knows only features formats 1 to 3")
        if metadata["parent"] and not (model and model["digest"] == metadata["parent"]):
            continue
        slots = itertools.accumulate((gap for (gap,) in records(content["gaps"], "<I")), initial=-1)
        rows = records(content["rows"], f"<{content['width']}{'e' if content['dtype'] == 'float16' else 'f'}")
        changes = dict(zip(list(slots)[1:], rows, strict=True))
        model = {
            **content,
            **metadata,
            "digest": chunk["digest"],
            "rows": model["rows"] | changes if metadata["parent"] else changes,
        }
    return model


def challenger(key: str, split: dict[str, float]) -> str | None:
    """The model that a split gives a key, or None for the live one."""
    left = 1.0
    for name, share in sorted(split.items()):
        digest = hashlib.sha256(f"{name}\0{key}".encode()).digest()
        if int.from_bytes(digest[:6], "big") / 2**48 * left < share:
            return name
        left -= share
    return None


def read_topic(servers: str, topic: str) -> Iterator[bytes]:
    consumer = Consumer(
        {
            "bootstrap.servers": servers,
            "group.id": "standalone",
            "enable.partition.eof": True,
            "enable.auto.commit": False,
        }
    )
    consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])
    while (message := consumer.poll(30)) is not None and not message.error():
        yield message.value()
    consumer.close()
    if message is None or message.error().code() != KafkaError._PARTITION_EOF:
        raise KafkaException(message.error() if message else "Kafka does not answer")


if __name__ == "__main__":
    newest = assemble(read_topic(*sys.argv[1:]))
    for line in sys.stdin:
        print(
            json.dumps(score(newest, json.loads(line)) | {key: newest[key] for key in ("model", "version")})
        )
