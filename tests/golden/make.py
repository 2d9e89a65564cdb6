"""Writes one small sample of every stored format into a new folder.

    python -m tests.golden.make tests/golden/NAME

A folder is written once, when a format changes, and never again: every later release must open it.
"""

import json
import shutil
import sys
from pathlib import Path

import msgspec

from streamer.config import parse_config
from streamer.formats.chunks import EncodedSnapshot, SnapshotMetadata
from streamer.formats.control import Live, Point, Points, Struck
from streamer.formats.model_files import write_model_file
from streamer.service.leader import status_of
from streamer.service.store import Store
from streamer.serving.model import ServedModel
from streamer.training import state
from streamer.training.blocks import learn_blocks
from streamer.training.changes import TOUCHED
from streamer.training.trainer import Trainer
from tests.simulation.world import YEAR_2015, World, traffic

FOLDERS = sorted(Path(__file__).parent.glob("[0-9]"))
#: What the first release stored.
FOLDER = FOLDERS[0]
SETTINGS = {
    "features": {"categorical": ["ad"], "numeric": ["price"], "crosses": [["ad", "price"]], "bits": 8}
}
EVENTS = [{"ad": 1, "price": 5}, {"ad": 6, "price": 90}, {}]
PAGE = {"id": 0, "time": YEAR_2015, "user": 7, "ads": [{"id": 1}, {"id": 2}]}


def make(folder):
    folder.mkdir()
    world = World(**SETTINGS)
    impressions, clicks = traffic(YEAR_2015, 200, 1000, one_in=4)
    world.send("impressions", [{**event, "price": 3 ** event["ad"]} for event in impressions] + [b"\xc1"])
    world.send("clicks", clicks)
    world.drain()
    (block,) = world.cluster.blocks
    (folder / "block").write_bytes(*block.encode())
    (folder / "position").write_text(world.cluster.commits[0].metadata)

    config = parse_config(SETTINGS, folder)
    trainer = Trainer(config)
    snapshots = []
    with Store(config) as store:
        for version, rows in enumerate([range(150), range(150, 200)], 1):
            learn_blocks(trainer, [(version, block.take(list(rows)))])
            store.save(trainer)
            parent = snapshots[-1].digest if snapshots else None
            metadata = SnapshotMetadata(
                model="default",
                version=version,
                newest_version=version,
                parent=parent,
                created_ms=0,
                examples=trainer.examples,
            )
            snapshots.append(
                EncodedSnapshot.wrap(metadata, trainer.snapshot(full=not snapshots).encode(exact=False))
            )
    for needless in [*store.folder.glob("LOG*"), *store.folder.glob("*lock"), store.folder / "LOCK"]:
        needless.unlink()
    write_model_file(folder / "model", "ads.snapshots", snapshots)
    (folder / "checkpoint-header").write_bytes(state.encode_header(trainer))
    (folder / "checkpoint-rows").write_bytes(*state.encode_rows(trainer, trainer.changed_slots(TOUCHED)))

    point = Point(
        next_offset=3,
        struck=[],
        created_ms=0,
        examples=200,
        slot=0,
        start_offset=0,
        parts=2,
        header_parts=1,
        crc32=0,
    )
    entries = [
        Live(model="default", changed_ms=0),
        Struck(topic_id="t", spans=[(3, 9)]),
        Points(topic_id="t", origin="", definition=trainer.definition, points=[point]),
        status_of(trainer, None, 0),
    ]
    (folder / "control.json").write_bytes(msgspec.json.encode({entry.key(): entry for entry in entries}))
    expected = {
        "fingerprint": state.fingerprint(trainer),
        "clicks": len(clicks),
        "counts": world.positions()[0].counts,
        "scores": ServedModel.of_chain(snapshots).score_many(EVENTS),
    }
    (folder / "expected.json").write_text(json.dumps(expected, indent=2) + "\n")


def make_pages(folder):
    world = World(sources={"impressions": {"each": "ads", "id": "ads.id"}})
    world.send("impressions", [PAGE])
    world.send("clicks", [{"id": 2, "time": YEAR_2015}])
    world.drain()
    (block,) = world.cluster.blocks
    (folder / "page-block").write_bytes(*block.encode())


def copy_state(target, folder=FOLDER):
    shutil.copytree(folder / "state", target / "state")
    return parse_config(SETTINGS, target)


if __name__ == "__main__":
    make(Path(sys.argv[1]))
    make_pages(Path(sys.argv[1]))
