import pytest

from streamer.serving.model import ServedModel
from tests.learning import Publishing


@pytest.fixture(scope="session")
def model():
    return ServedModel.of(Publishing(snapshots={"exact": True}).learn(30_000).publish()).warmed_up()
