"""Finds a published version of a model. It may be in the live model's topic, or in the model's own."""

from collections.abc import Iterator
from contextlib import suppress

from streamer.errors import StreamerError
from streamer.events.times import to_iso
from streamer.formats.chunks import EncodedSnapshot
from streamer.kafka.ports import Log, Pipeline
from streamer.kafka.snapshots import chain_of_version, newest_chain
from streamer.serving.model import ServedModel


def find_model(
    pipeline: Pipeline, name: str | None = None, version: int | None = None, at_ms: int | None = None
) -> ServedModel:
    """By default the newest. Without a `name`, it is that of whichever model was live."""
    chains: list[list[EncodedSnapshot]] = []
    for log in logs_of(pipeline, [name] if name else []):
        chain = newest_chain(log, at_ms) if version is None else chain_of_version(log, version, name)
        if chain and name in (None, chain[-1].metadata.model):
            chains.append(chain)
    if not chains:
        what = "model" if version is None else f"version {version}"
        what += f" named {name!r}" if name else ""
        what += f" from before {to_iso(at_ms)}" if at_ms is not None else ""
        raise StreamerError(
            f"the snapshots hold no whole {what}. `streamer models list` shows those that are left, and "
            "snapshots.keep says how long they stay."
        )
    return ServedModel.of_chain(max(chains, key=lambda chain: chain[-1].metadata.newest_version))


def logs_of(pipeline: Pipeline, challengers: list[str]) -> Iterator[Log]:
    """The live model's topic, and then these models' own. Each is open until the next is asked for."""
    with pipeline.open("snapshots") as log:
        yield log
    for name in challengers:
        own = None
        # Kafka does not say whether a topic exists to a user who may not see it.
        with suppress(StreamerError):
            own = pipeline.open_challenger(name)
        if own:
            with own:
                yield own
