"""A pipeline that a release left in mid-stream goes on under this code, on that release's own Kafka data."""

import json
import shutil
import tarfile

import pytest

from benchmarks.rig import until
from streamer import Scorer
from streamer.broker.cluster import LocalCluster
from streamer.formats.examples import Block
from streamer.service.store import Store
from streamer.training.blocks import learn_blocks
from streamer.training.state import fingerprint
from streamer.training.trainer import Trainer
from tests.pipeline import Pipeline
from tests.upgrade import make

RELEASES = sorted(path.name.removesuffix(".tar.xz") for path in make.FOLDER.glob("*.tar.xz"))


@pytest.fixture(params=RELEASES)
def stopped(request, tmp_path):
    with tarfile.open(make.FOLDER / f"{request.param}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    broker = LocalCluster(tmp_path / "kafka", settings=make.BROKER_SETTINGS)
    broker.start()
    try:
        with Pipeline(broker.address, tmp_path, "ads") as pipeline:
            pipeline.configure(**make.SETTINGS)
            yield pipeline
    finally:
        broker.stop(abruptly=True)


def test_the_first_release_is_among_the_fixtures():
    assert "0.1.0" in RELEASES


@pytest.mark.parametrize("disk", ["old", "none"])
@pytest.mark.slow
def test_every_impression_is_learned_once_and_old_models_score_as_before(stopped, disk):
    expected = json.loads((stopped.folder / "expected.json").read_text())
    old_scores = pytest.approx(expected["scores"], rel=1e-9)
    old_learner = expected["status"]["learners"]["default"]
    if disk == "none":
        shutil.rmtree(stopped.config.state_dir)
    clean = Trainer(stopped.config)
    with Store(stopped.config) as store:
        store.load(clean)
    assert Scorer.load(stopped.folder / "model").score_many(make.EVENTS) == old_scores

    with stopped.scorer() as scorer:
        assert scorer.score_many(make.EVENTS) == old_scores
        make.send(stopped, make.PARTS[2])
        trainer = stopped.drain()["learners"]["default"]
        until(lambda: scorer.model.metadata.examples == trainer["examples"])
        assert scorer.model.metadata.version > old_learner["version"]

    records = stopped.messages(stopped.config.topic("examples"))
    blocks = [(record.offset(), Block.decode(record.value())) for record in records]
    labels = sorted(pair for _, block in blocks for pair in labels_of(block))
    clicked = make.clicked_numbers()
    assert labels == [(number, number in clicked) for number in range(make.PARTS[-1].stop)]
    assert (trainer["examples"], trainer["lost_offsets"]) == (len(labels), 0)

    learn_blocks(clean, [(offset, block) for offset, block in blocks if offset >= clean.journal.next_offset])
    assert trainer["fingerprint"] == fingerprint(clean)


def labels_of(block):
    numbers = (block.examples.time_ms - make.START_MS) // make.SPACING_MS
    return zip(numbers.tolist(), block.examples.labels.astype(bool).tolist(), strict=True)
