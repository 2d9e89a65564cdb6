"""Restore points: exact copies of a learner in the checkpoints topic, for an empty disk and for going back.

A copy's messages are keyed by a slot that no listed copy uses, so compaction removes older copies and
half-written ones by itself. A copy exists once the control topic lists it.
"""

import tempfile
import zlib
from collections.abc import Iterator
from itertools import chain, count, islice

from streamer.config import Config
from streamer.errors import FormatError, StreamerError
from streamer.formats.control import Point, Points
from streamer.kafka.control import Control, control_message
from streamer.kafka.ports import Outgoing, Pipeline
from streamer.kafka.restore_points import usable_points
from streamer.kafka.transactions import in_transactions
from streamer.training import state
from streamer.training.changes import TOUCHED
from streamer.training.trainer import Trainer

#: Each holds the whole table, so their number bounds the size of the topic.
_MOST_POINTS = 6
_REACH_MS = 24 * 3_600_000


def thin_out(points: list[Point], now_ms: int) -> list[Point]:
    """Keep a few that reach back a day, closer together towards the present."""
    points = list(points)
    while len(points) > _MOST_POINTS:
        ages_ms = [max(now_ms - point.created_ms, 1) for point in points]
        if ages_ms[1] >= _REACH_MS:
            del points[0]
        else:
            # Drop the point whose two neighbours are the closest in age, as a ratio.
            del points[max(range(1, len(points) - 1), key=lambda i: ages_ms[i + 1] / ages_ms[i - 1])]
    return points


def point_transactions(
    trainer: Trainer, pipeline: Pipeline, control: Control, now_ms: int
) -> Iterator[list[Outgoing]]:
    """The transactions that write a restore point. The last one lists it.

    Under a quota they may take minutes, during which the learner goes on. So its state is first copied to a
    nameless file beside the stored one.
    """
    config = trainer.config
    journal = trainer.journal
    control.sync()
    listed = control.get(Points, config.model)
    taken = {point.slot for point in listed.points} if listed else set()
    slot = next(slot for slot in count() if slot not in taken)
    with pipeline.open("checkpoints") as checkpoints:
        start_offset = checkpoints.extent().end_offset
    header = state.encode_header(trainer)
    header_parts = [header[at : at + state.PART_BYTES] for at in range(0, len(header), state.PART_BYTES)]
    with tempfile.TemporaryFile(dir=config.state_dir / config.model) as copy:
        sizes = []
        crc32 = 0
        try:
            for part in chain(header_parts, state.encode_rows(trainer, trainer.changed_slots(TOUCHED))):
                sizes.append(copy.write(part))
                crc32 = zlib.crc32(part, crc32)
            copy.seek(0)
        except OSError as error:
            where = config.state_dir / config.model
            raise StreamerError(f"cannot copy the model in {where}: {error.strerror}. Make room.") from None
        point = Point(
            next_offset=journal.next_offset,
            struck=list(journal.struck),
            created_ms=now_ms,
            examples=trainer.examples,
            slot=slot,
            start_offset=start_offset,
            parts=len(sizes),
            header_parts=len(header_parts),
            crc32=crc32,
        )
        yield from in_transactions(
            Outgoing(config.topic("checkpoints"), copy.read(size), _key(config, slot, index))
            for index, size in enumerate(sizes)
        )
    usable = usable_points(control, config.model, journal.topic_id)
    older = [old for old in usable.points if old.next_offset < point.next_offset] if usable else []
    entry = Points(
        topic_id=journal.topic_id,
        origin=journal.origin,
        definition=trainer.definition,
        points=thin_out([*older, point], now_ms),
    )
    yield [control_message(config, entry, config.model)]
    control.sync()


def read_point(config: Config, pipeline: Pipeline, point: Point) -> Trainer:
    trainer = Trainer(config)
    where = f"restore point {point.next_offset} in {config.topic('checkpoints')!r}"
    parts = _parts(config, pipeline, point, where)
    header = state.decode_header(b"".join(islice(parts, point.header_parts)), where)
    state.check_owner(header, trainer, where)
    try:
        state.load_header(trainer, header)
        for part in parts:
            state.load_rows(trainer, part)
    except (ValueError, IndexError) as error:
        raise FormatError(f"{where} is damaged: {error}") from None
    return trainer


def _key(config: Config, slot: int, index: int) -> str:
    return f"{config.model}/{slot}/{index}"


def _parts(config: Config, pipeline: Pipeline, point: Point, where: str) -> Iterator[bytes]:
    """The copy's parts in order. Other models' copies may lie between them."""
    index = 0
    crc32 = 0
    with pipeline.open("checkpoints") as checkpoints:
        # A stale end would pass for a damaged copy, and the learner would fall back on an older one.
        extent = checkpoints.extent(known_end_offset=point.start_offset + point.parts)
        for record in checkpoints.scan(max(point.start_offset, extent.first_offset), extent.end_offset):
            if record.key == _key(config, point.slot, index).encode():
                yield record.value
                index += 1
                crc32 = zlib.crc32(record.value, crc32)
                if index == point.parts:
                    break
    if (index, crc32) != (point.parts, point.crc32):
        raise FormatError(f"{where} is incomplete or does not match its checksum")
