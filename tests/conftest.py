import gc
import os
import subprocess
import sys
import uuid
from itertools import groupby
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from streamer.broker.cluster import LocalCluster
from tests.pipeline import Pipeline

LONGEST_FILES = {
    "test_storm.py",
    "test_walkthroughs.py",
    "test_fuzz.py",
    "test_failover.py",
    "test_replication.py",
    "test_managed.py",
    "test_secured.py",
    "test_doctor.py",
    "test_learners.py",
}

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")
# No test's broker lives long enough to gain what optimising its code would cost, and its classes are Kafka's.
os.environ.setdefault(
    "JDK_JAVA_OPTIONS",
    "-XX:TieredStopAtLevel=1 -XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote",
)
# Simulations keep every event as a dict. At the usual threshold the collector walks them again and again.
gc.set_threshold(50_000)


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session):
    """With several workers, compile the kernels once for them all."""
    if session.config.getoption("numprocesses", None):
        subprocess.run([sys.executable, "-m", "streamer", "compile"], check=True)


def pytest_itemcollected(item):
    if "kafka" in item.fixturenames:
        item.add_marker("broker")
    elif "real_data" not in item.fixturenames and not item.get_closest_marker("slow"):
        item.add_marker("quick")


def pytest_collection_modifyitems(items):
    """Start the longest files first, or one of them would still run when the other workers have finished.

    Then the folders take turns. Some mostly wait for a broker, and would otherwise leave the cores idle.
    """
    folders = groupby(sorted({item.path for item in items}), lambda path: path.parent)
    turns = {path: turn for _, paths in folders for turn, path in enumerate(paths)}
    items.sort(key=lambda item: -1 if item.path.name in LONGEST_FILES else turns[item.path])


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("STREAMER_TEST_DATA")
    if not folder:
        pytest.skip("set STREAMER_TEST_DATA to the folder of public click logs")
    return Path(folder)


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    """The address of this worker's real broker, or of the running one that STREAMER_TEST_BROKER names."""
    if address := os.environ.get("STREAMER_TEST_BROKER"):
        yield address
        return
    broker = LocalCluster(tmp_path_factory.mktemp("kafka"))
    broker.start()
    yield broker.address
    broker.stop(abruptly=True)


@pytest.fixture
def pipeline(kafka, tmp_path):
    with Pipeline(kafka, tmp_path, f"t{uuid.uuid4().hex[:10]}") as made:
        yield made
