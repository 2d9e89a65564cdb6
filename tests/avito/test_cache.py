import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from streamer.errors import StreamerError
from streamer_replay.avito import build, cache, open_avito
from tests.avito.folders import MAY_1, column, search, shown, write_folder

pytestmark = pytest.mark.slow


@pytest.fixture
def folder(tmp_path):
    return write_folder(tmp_path / "avito", SearchInfo=[search(1, MAY_1)], trainSearchStream=[shown(1)])


@pytest.fixture
def builds(monkeypatch):
    calls = []
    real = build.build

    def counted(*arguments):
        calls.append(arguments)
        return real(*arguments)

    monkeypatch.setattr(build, "build", counted)
    return calls


def test_one_build_serves_every_selection_and_concurrent_readers(folder, builds):
    with ThreadPoolExecutor(3) as pool:
        logs = pool.map(lambda n: open_avito(folder, seed=n, window_ms=n, start="2015-04-30"), [1, 2, 3])
        assert [len(log) for log in logs] == [1, 1, 1]
    assert len(builds) == 1


def test_a_changed_file_or_release_replaces_the_cache(folder, builds, monkeypatch):
    first = open_avito(folder).cache.path
    write_folder(folder, trainSearchStream=[shown(1, click=1)])
    assert column(open_avito(folder), "label") == [1]
    assert not first.exists()
    monkeypatch.setattr(cache, "VERSION", cache.VERSION + 1)
    open_avito(folder)
    assert len(builds) == 3


def test_a_killed_build_is_not_taken_for_whole(folder, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", interrupt)
        # A killed process tidies nothing away.
        patch.setattr(cache.shutil, "rmtree", lambda *_, **__: None)
        with pytest.raises(KeyboardInterrupt):
            open_avito(folder)
    assert not list(folder.glob("streamer-cache/joined-*"))
    assert column(open_avito(folder), "id") == [1001]
    assert not (folder / "streamer-cache" / "unfinished").exists()


def test_a_read_only_folder_is_cached_elsewhere(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    folder.chmod(0o555)
    log = open_avito(folder)
    folder.chmod(0o755)
    assert len(log) == 1
    assert log.cache.path.is_relative_to(tmp_path / "home")
    assert len(list(folder.iterdir())) == 2


def test_a_named_cache_folder_keeps_its_other_contents(folder, tmp_path):
    other = write_folder(tmp_path / "other", SearchInfo=[search(2, MAY_1)], trainSearchStream=[shown(2)])
    own = tmp_path / "cache" / "unfinished"
    own.mkdir(parents=True)
    logs = [open_avito(source, own.parent) for source in (folder, other)]
    assert [column(log, "id") for log in logs] == [[1001], [2001]]
    assert own.exists()


@pytest.mark.parametrize("name", ["train-00000.parquet", "clicks.parquet", "counts.json"])
def test_a_damaged_cache_says_how_to_mend_it(folder, name):
    (open_avito(folder).cache.path / name).write_bytes(b"PAR")
    with pytest.raises(StreamerError, match=r"is damaged.*Delete it"):
        list(open_avito(folder))
