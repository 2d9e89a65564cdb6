import resource
import subprocess
import sys
from pathlib import Path

import pytest

from streamer.config import parse_config
from streamer.errors import ConfigError, FormatError, StreamerError
from streamer.service import offline
from streamer.service.store import Store
from streamer.training.blocks import learn_blocks
from streamer.training.state import encode_header, fingerprint
from streamer.training.trainer import Trainer
from tests.learning import FEATURES, block

WIDE = {**FEATURES, "categorical": ["ad", "id"], "bits": 14}


def configure(folder, **settings):
    return parse_config({"features": WIDE, **settings}, Path(folder))


def learn_and_save(config, *blocks):
    with Store(config) as store:
        store.load(trainer := Trainer(config))
        for each in blocks:
            learn_blocks(trainer, [(trainer.journal.next_offset, each)])
            store.save(trainer)
    return trainer


def size(folder):
    return sum(path.stat().st_size for path in folder.rglob("*"))


def test_saving_and_loading_between_any_blocks_equals_one_run(tmp_path):
    blocks = [
        block(count, count, 5000 * number) for number, count in enumerate([3000, 1, 700, 2500, 4000, 9, 1500])
    ]
    for each in blocks:
        resumed = learn_and_save(configure(tmp_path), each)
    straight = Trainer(configure(tmp_path))
    learn_blocks(straight, list(enumerate(blocks)))
    assert fingerprint(resumed) == fingerprint(straight)
    # Absent fields are counted in a sample of each call's examples, so the journal depends on the calls.
    straight = Trainer(configure(tmp_path))
    for each in enumerate(blocks):
        learn_blocks(straight, [each])
    assert resumed.journal == straight.journal


@pytest.mark.slow
def test_the_folder_stays_a_small_multiple_of_the_state(tmp_path):
    config = configure(tmp_path, features={**WIDE, "bits": 12})
    trainer = learn_and_save(config, *(block(4000, number, 4000 * number) for number in range(40)))
    assert size(tmp_path) < 6 * (trainer.model.table.nbytes + len(encode_header(trainer)))
    assert fingerprint(learn_and_save(config)) == fingerprint(trainer)


def test_examples_from_source_offsets_already_seen_are_counted_and_not_learned(tmp_path):
    trainer = learn_and_save(configure(tmp_path), block(100), block(150))
    assert (trainer.examples, trainer.journal.passed_over) == (150, {"repeated": 100})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"features": {**WIDE, "bits": 15}}, "bits changed from 14 to 15.*models promote"),
        ({"features": {**WIDE, "numeric": ["cost"]}}, r"'cost'\] was added.*'price'\] was removed"),
        ({"ftrl": {"alpha": 0.3}}, "settings changed"),
        ({"name": "other"}, "belongs to model 'default' of the pipeline 'ads'"),
    ],
)
def test_a_state_of_something_else_is_named_and_left_alone(tmp_path, change, message):
    before = fingerprint(learn_and_save(configure(tmp_path), block(100)))
    with pytest.raises(ConfigError, match=message):
        learn_and_save(configure(tmp_path, **change), block(100, first=100))
    reordered = {**WIDE, "categorical": ["id", "ad"]}
    assert fingerprint(learn_and_save(configure(tmp_path, features=reordered))) == before


def test_a_folder_has_one_writer_but_can_be_inspected(tmp_path):
    config = configure(tmp_path)
    learn_and_save(config, block(5000))
    with Store(config):
        with pytest.raises(StreamerError, match="another process is using"):
            Store(config)
        assert offline.inspect(config)["groups"][0]["name"] == "ad"


@pytest.mark.parametrize("pattern", ["*.blob", "*.sst", "MANIFEST*", "CURRENT"])
@pytest.mark.parametrize("harm", ["flipped", "deleted"])
def test_a_damaged_file_is_named_and_nothing_is_overwritten(tmp_path, pattern, harm):
    config = configure(tmp_path)
    learn_and_save(config, block(3000))
    path = max((tmp_path / "state/default").glob(pattern), key=lambda each: each.stat().st_size)
    data = bytearray(path.read_bytes())
    data[len(data) * 3 // 4 if pattern == "MANIFEST*" else len(data) // 20] ^= 0x55
    path.unlink()
    if harm == "flipped":
        path.write_bytes(data)
    blobs = {each: each.read_bytes() for each in path.parent.glob("*.blob")}
    with pytest.raises(FormatError, match="damaged or unreadable"):
        learn_and_save(config)
    assert blobs == {each: each.read_bytes() for each in path.parent.glob("*.blob")}


@pytest.mark.slow
def test_a_disk_that_takes_no_more_is_named_and_the_last_checkpoint_stays(tmp_path):
    before = fingerprint(learn_and_save(configure(tmp_path), block(100)))
    code = f"from tests.training.test_store import *; c = configure({str(tmp_path)!r}); "
    code += "learn_and_save(c, block(100)); limit(); learn_and_save(c, block(30_000, first=100))"
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=Path(__file__).parents[2], capture_output=True, text=True
    )
    assert "is full" in done.stderr.splitlines()[-1]
    assert fingerprint(learn_and_save(configure(tmp_path))) == before


def limit():
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
