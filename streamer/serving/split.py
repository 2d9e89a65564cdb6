"""Which model a key goes to, when traffic is split. schemas/snapshots.md defines it for other languages.

Each challenger draws for itself, from a hash of its name and the key. So raising a share keeps the keys that
a model had, and the users of one experiment are not those of the next.
"""

import hashlib
from collections.abc import Mapping

Key = str | int | bytes


def challenger_for(key: Key, split: Mapping[str, float]) -> str | None:
    """None stands for the live model. 7 and "7" are one key."""
    text = key if isinstance(key, bytes) else str(key).encode(errors="replace")
    left = 1.0
    for model in sorted(split):
        digest = hashlib.sha256(model.encode() + b"\0" + text).digest()
        if int.from_bytes(digest[:6]) / 2**48 * left < split[model]:
            return model
        left -= split[model]
    return None
