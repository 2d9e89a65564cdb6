"""The file that `streamer follow` keeps, as Python reads it. tests/library has C's side."""

import hashlib
import os
import threading
from contextlib import contextmanager

import pytest

from streamer import Scorer
from streamer.errors import FormatError, StreamerError
from streamer.serving.engine.arrays import EXAMPLE_MODEL
from streamer.serving.keeper import keep_file, write_file
from streamer.serving.mapped import writing
from streamer.serving.mapped.format import EXAMPLE_SERVED, MAPPED_FORMAT
from streamer.serving.mapped.reading import read_newest
from streamer.serving.mapped.writing import MappedFile
from streamer.serving.model import ServedModels
from tests.learning import events
from tests.pipeline import wait_until
from tests.serving.versions import split_between, versions

EVENTS = events(30, seed=5)[0]


def test_every_version_scores_as_its_source_however_many_come_after_it(tmp_path):
    path = tmp_path / "file"
    first, *later = versions(6)
    file = MappedFile(path, [first])
    mappings = [read_newest(path)]
    # A keeper may miss a version, and may be behind the follower, whose rows it shares.
    for model in later[::2]:
        assert file.add([model])
        mappings.append(read_newest(path, mappings[-1]))
    assert all(mapping.memory is mappings[0].memory for mapping in mappings)
    for mapping, source in zip([*mappings, read_newest(path)], [first, *later[::2], later[-1]], strict=True):
        assert mapping.models.main.metadata == source.metadata
        assert mapping.models.main.estimate_many(EVENTS) == source.estimate_many(EVENTS)
        assert mapping.models.main.as_full_model() == source.as_full_model()


def test_a_split_is_followed(tmp_path):
    live, challenger = split_between("next", {"late": 0.3, "next": 0.3})
    MappedFile(tmp_path / "file", [live, challenger])
    scorer = Scorer.load(tmp_path / "file")
    assert {scorer.model_for(key).name for key in range(30)} == {"default", "next"}
    assert scorer.models[1].score_many(EVENTS) == challenger.score_many(EVENTS)


@contextmanager
def keeping(path, source):
    stopping = threading.Event()
    thread = threading.Thread(target=keep_file, args=(path, source, stopping))
    thread.start()
    try:
        wait_until(path.exists)
        yield
    finally:
        stopping.set()
        thread.join()


def test_a_reader_follows_through_new_files_and_keeps_its_model_without_one(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "_SPARE_BYTES", 10_000)
    path = tmp_path / "file"
    first, *later = versions(8, full_at=6)
    source = Scorer(first)
    with keeping(path, source):
        reader = Scorer.load(path)
        for model in later:
            source._swap(ServedModels(model, {}))
            wait_until(lambda model=model: reader.version == model.version)
            assert reader.score_many(EVENTS) == model.score_many(EVENTS)
        path.unlink()
        wait_until(path.exists)
        with pytest.raises(StreamerError, match="another `streamer follow` keeps"):
            write_file(path, first)
    for harm in (path.unlink, lambda: path.write_bytes(b"damaged")):
        harm()
        reader._check()
        assert reader.score_many(EVENTS) == later[-1].score_many(EVENTS)
    write_file(path, first)
    wait_until(lambda: reader.version == first.version)


def test_a_file_that_is_someone_elses_is_left_alone(tmp_path, model):
    model.save(tmp_path / "model")
    with pytest.raises(StreamerError, match="some other file"):
        write_file(tmp_path / "model", model)
    assert Scorer.load(tmp_path / "model").version == model.version


@pytest.mark.parametrize(
    ("at", "message"), [(8, "another release"), (16, "damaged"), (100, "damaged"), (-100, "damaged")]
)
def test_a_damaged_file_is_refused(tmp_path, model, at, message):
    write_file(tmp_path / "file", model)
    content = bytearray((tmp_path / "file").read_bytes())
    content[at if at > 0 else len(content.rstrip(b"\0")) + at] ^= 0x40
    (tmp_path / "copy").write_bytes(content)
    with pytest.raises(FormatError, match=message):
        Scorer.load(tmp_path / "copy")
    os.truncate(tmp_path / "copy", 1000)
    with pytest.raises(FormatError):
        Scorer.load(tmp_path / "copy")


def test_the_format_rises_when_the_arrays_change():
    def shape(example):
        if isinstance(example, tuple):
            return [(name, shape(part)) for name, part in example._asdict().items()]
        return example.dtype.descr, example.ndim

    digest = hashlib.sha256(repr([shape(EXAMPLE_SERVED), shape(EXAMPLE_MODEL)]).encode()).hexdigest()
    assert (MAPPED_FORMAT, digest[:16]) == (1, "9ef3c79c78fea280")
