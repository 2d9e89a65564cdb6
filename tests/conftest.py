import os
import uuid
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from streamer.broker.node import LocalBroker
from tests.pipeline import Pipeline

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("STREAMER_TEST_DATA")
    if not folder:
        pytest.skip("set STREAMER_TEST_DATA to the folder of public click logs")
    return Path(folder)


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    """The address of a real broker. STREAMER_TEST_BROKER names a running one, to save its start."""
    if address := os.environ.get("STREAMER_TEST_BROKER"):
        yield address
        return
    broker = LocalBroker(tmp_path_factory.mktemp("kafka"))
    broker.start()
    yield broker.address
    broker.stop(abruptly=True)


@pytest.fixture
def pipeline(kafka, tmp_path):
    with Pipeline(kafka, tmp_path, f"t{uuid.uuid4().hex[:10]}") as made:
        yield made
