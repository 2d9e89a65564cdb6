"""Reads small tables as replay does."""

import msgpack

from streamer.config import parse_config
from streamer_replay.encode import to_examples
from streamer_replay.tables import TableOptions, open_table


def configured(**settings):
    return parse_config({"features": {"categorical": ["ad"]}, **settings})


def decoded(log, config):
    """(event, label) for every row."""
    batches = [to_examples(rows, config) for rows in log]
    return [
        (msgpack.unpackb(event), label)
        for examples in batches
        for event, label in zip(examples.events, examples.labels.tolist(), strict=True)
    ]


def write(folder, content, name="log.csv"):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def read(folder, content, config=None, **options):
    config = config or configured()
    with open_table(write(folder, content), TableOptions(**{"label": "click", **options}), config) as table:
        return decoded(table, config)
