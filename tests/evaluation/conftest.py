import pytest

from tests.evaluation.logs import traffic, write_csv


@pytest.fixture(scope="session")
def rows():
    return traffic(6000)


@pytest.fixture(scope="session")
def table(rows, tmp_path_factory):
    return write_csv(tmp_path_factory.mktemp("evaluation") / "log.csv", rows)
