"""What an earlier release stored opens whole, and what a later one stored is refused by name."""

import base64
import hashlib
import json
import zlib

import msgpack
import msgspec
import pytest
import rocksdict
import zstandard

from streamer import Scorer
from streamer.errors import NewerFormatError
from streamer.formats.chunks import Assembler
from streamer.formats.control import Live, Points, Status, Struck
from streamer.formats.examples import Block
from streamer.formats.model_files import read_model_file
from streamer.formats.positions import Position
from streamer.service.store import Store
from streamer.training import state
from streamer.training.changes import TOUCHED
from streamer.training.trainer import Trainer
from streamer.training.upgrade import format_1_parts
from tests.golden.make import EVENTS, FOLDER, FOLDERS, PAGE, copy_state


@pytest.fixture(params=FOLDERS, ids=lambda folder: folder.name)
def folder(request):
    return request.param


@pytest.fixture
def expected(folder):
    return json.loads((folder / "expected.json").read_text())


def newer(packed):
    return msgpack.packb({**msgpack.unpackb(packed), "format": 99, "something": "new"})


def fingerprint_in(folder, trainer):
    """`state.fingerprint` as the release of that format took it, over the numbers that it had."""
    if folder.name != "1":
        return state.fingerprint(trainer)
    model = trainer.model
    arrays = {f"model.{name}": model.dense[name][index] for name, index in format_1_parts(model).items()}
    arrays |= {f"metrics.{name}": array for name, array in trainer.metrics.dense.items()}
    parts = [*state.encode_rows(trainer, trainer.changed_slots(TOUCHED))]
    parts += [array.tobytes() for _, array in sorted(arrays.items())]
    return hashlib.sha256(b"".join(parts)).hexdigest()[:32]


def test_rocksdb_state_opens_and_learns_on(folder, expected, tmp_path):
    trainer = Trainer(copy_state(tmp_path, folder))
    with Store(trainer.config) as store:
        store.load(trainer)
    assert fingerprint_in(folder, trainer) == expected["fingerprint"]
    trainer.learn(Block.decode((folder / "block").read_bytes()).examples)
    assert trainer.examples == 400


def test_a_checkpoint_opens(folder, expected, tmp_path):
    trainer = Trainer(copy_state(tmp_path, folder))
    header = state.decode_header((folder / "checkpoint-header").read_bytes(), "it")
    state.check_owner(header, trainer, "it")
    state.load_header(trainer, header)
    state.load_rows(trainer, (folder / "checkpoint-rows").read_bytes())
    assert fingerprint_in(folder, trainer) == expected["fingerprint"]


def test_examples_positions_and_snapshots_open(folder, expected):
    block = Block.decode((folder / "block").read_bytes())
    assert (len(block), block.examples.labels.sum()) == (200, expected["clicks"])
    assert Position.decode(0, (folder / "position").read_text()).counts == expected["counts"]
    assert Scorer.load(folder / "model").score_many(EVENTS) == pytest.approx(expected["scores"], rel=1e-9)


@pytest.mark.parametrize("kind", [Live, Struck, Points, Status])
def test_control_entries_open(folder, kind):
    stored = json.loads((folder / "control.json").read_text())[kind.key()]
    assert json.loads(msgspec.json.encode(msgspec.convert(stored, kind))).items() >= stored.items()


@pytest.mark.parametrize("folder", FOLDERS[1:], ids=lambda folder: folder.name)
def test_a_block_of_pages_opens(folder):
    block = Block.decode((folder / "page-block").read_bytes())
    assert [block.examples.to_python(index) for index in range(2)] == [
        PAGE | {"ads": ad} for ad in PAGE["ads"]
    ]
    assert (block.examples.labels.tolist(), block.places.tolist()) == ([0, 1], [0, 1])


def open_newer_rocksdb(folder):
    config = copy_state(folder)
    db = rocksdict.Rdict(str(config.state_dir / "default"), rocksdict.Options(raw_mode=True))
    db[b"record"] = newer(db[b"record"])
    db.close()
    Store(config)


def open_newer_position(_):
    packed = zlib.decompress(base64.b64decode((FOLDER / "position").read_text()))
    Position.decode(0, base64.b64encode(zlib.compress(newer(packed))).decode())


def open_newer_checkpoint(_):
    packed = zstandard.decompress((FOLDER / "checkpoint-header").read_bytes())
    state.decode_header(zstandard.compress(newer(packed)), "it")


@pytest.mark.parametrize(
    "attempt",
    [
        open_newer_rocksdb,
        open_newer_position,
        open_newer_checkpoint,
        lambda _: Block.decode(newer((FOLDER / "block").read_bytes())),
        lambda _: Assembler().add(newer(*read_model_file(FOLDER / "model")[1][0].chunks())),
    ],
)
def test_a_newer_format_is_refused_by_name(attempt, tmp_path):
    with pytest.raises(NewerFormatError, match=r"format version 99.*later release of streamer-ctr"):
        attempt(tmp_path)
