import msgspec
import numpy as np
import pytest
import zstandard

from examples import standalone_scorer
from streamer.errors import FormatError, NewerFormatError
from streamer.formats import chunks
from streamer.formats.chunks import Assembler
from streamer.formats.model_files import read_model_file, write_model_file
from streamer.formats.snapshots import Snapshot
from streamer.serving.model import ServedModel
from streamer.training.exporter import NotFiniteError
from tests.learning import FEATURES, Publishing, block, events, examples, predict

PROBES = [*events(200, seed=99)[0], {}, {"ad": "new", "price": [1, 1e9], "tags": [1, 1]}]
EXACT = {"snapshots": {"exact": True}}


def scores(model):
    return np.array([model.score_many(PROBES, model=name) for name in ("ftrl", "adpredictor", "blend")]).T


@pytest.mark.parametrize("bits", [4, 12])
def test_the_learner_a_full_snapshot_and_an_older_one_with_deltas_score_alike(bits):
    source = Publishing({**FEATURES, "bits": bits}, **EXACT)
    for count in (3000, 50, 1, 2000):
        source.learn(count).publish()
    by_deltas = ServedModel.of_chain(source.snapshots)
    full = ServedModel.of(source.publish(full=True))
    np.testing.assert_array_equal(scores(by_deltas), scores(full))
    np.testing.assert_allclose(scores(full), predict(source.trainer, PROBES), rtol=0, atol=1e-6)


@pytest.mark.parametrize("exact", [True, False])
def test_a_weight_that_returns_to_zero_is_taken_back_by_a_delta(exact):
    source = Publishing({"categorical": ["ad"]}, ftrl={"alpha": 0.5, "l1": 2}, snapshots={"exact": exact})

    def teach(*pairs):
        made = [{"ad": ad, "time": 1} for ad, _ in pairs]
        source.trainer.learn(examples(made, np.array([label for _, label in pairs], np.uint8)))
        source.publish()
        return (
            ServedModel.of_chain(source.snapshots)
            .explain({"ad": "a"}, model="ftrl")
            .contributions[0]
            .log_odds
        )

    assert teach(*[("a", 1), ("b", 0)] * 10) > 0
    weights = [teach(("a", 0), ("b", 1)) for _ in range(10)]
    assert 0 in weights
    source.trainer.model.forget(0, 0)
    source.publish()
    assert not len(Snapshot.decode(ServedModel.of_chain(source.snapshots).as_full_model()[1]).slots)


def test_the_default_snapshot_is_small_and_nearly_as_good():
    source = Publishing().learn(20_000)
    small = ServedModel.of(source.publish())
    held_out = events(20_000, seed=7)

    def loss(probabilities):
        return -np.log(np.where(held_out[1], probabilities, 1 - np.array(probabilities))).mean()

    assert loss(small.score_many(held_out[0])) <= 1.001 * loss(predict(source.trainer, held_out[0])[:, 2])
    assert Snapshot.decode(source.snapshots[0].data).rows.shape[0] <= source.trainer.model.fill()["used"]


def test_a_delta_holds_only_what_changed():
    source = Publishing(**EXACT).learn(3000)
    full = source.publish()
    delta = source.learn(1).publish()
    features = 8 + len(source.trainer.model.found_crosses())
    assert len(Snapshot.decode(delta.data).slots) <= features < 50 < len(Snapshot.decode(full.data).slots)


def test_an_older_handle_keeps_its_scores_through_any_number_of_deltas():
    source = Publishing().learn(500)
    models = [ServedModel.of(source.publish())]
    seen = [scores(models[0])]
    for _ in range(40):
        models.append(ServedModel.of(source.learn(300).publish(), models[-1]))
        seen.append(scores(models[-1]))
    for model, before in zip(models, seen, strict=True):
        np.testing.assert_array_equal(scores(model), before)
    np.testing.assert_array_equal(scores(ServedModel.of_chain(source.snapshots)), seen[-1])
    assert models[-1].rows.values is not models[0].rows.values, "the table was never rebuilt"


def assemble(messages):
    assembler = Assembler()
    versions = []
    complaints = 0
    for message in messages:
        try:
            if encoded := assembler.add(message):
                versions.append(encoded.metadata.version)
        except FormatError:
            complaints += 1
    return versions, complaints


@pytest.mark.parametrize(
    ("harm", "versions"),
    [
        (lambda parts: parts, [1, 2, 3, 4, 5]),
        (lambda parts: [parts[0], *parts, *parts], [1, 2, 3, 4, 5]),
        (lambda parts: [*parts[:2], b"junk", b"", *parts[2:]], [1, 2, 3, 4, 5]),
        (lambda parts: parts[:1] + parts[2:], [1, 4, 5]),
        (lambda parts: [], [1, 4, 5]),
        (lambda parts: [parts[0][:-1] + bytes([parts[0][-1] ^ 1]), *parts[1:]], [1, 4, 5]),
    ],
    ids=["whole", "repeated", "stray messages", "chunk missing", "delta missing", "damaged"],
)
def test_after_a_broken_snapshot_nothing_is_taken_until_the_next_full_one(harm, versions, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 200)
    source = Publishing()
    parts = [list(source.learn(500).publish(full=version == 4).chunks()) for version in range(1, 6)]
    parts[1] = harm(parts[1])
    found, complaints = assemble([chunk for each in parts for chunk in each])
    assert found == versions
    assert complaints or len(versions) == 5


@pytest.mark.parametrize("settings", [{}, EXACT])
def test_a_reader_written_from_the_schemas_gives_the_same_scores(settings, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 500)
    source = Publishing({**FEATURES, "bits": 7}, **settings)
    messages = [chunk for count in (3000, 100, 100) for chunk in source.learn(count).publish().chunks()]
    model = standalone_scorer.assemble(messages)
    theirs = [list(standalone_scorer.score(model, event).values()) for event in PROBES]
    np.testing.assert_allclose(theirs, scores(ServedModel.of_chain(source.snapshots)), rtol=1e-6)


@pytest.mark.parametrize("where", ["table", "blend", "rows", "priors", "offsets"])
def test_a_model_that_is_not_finite_gives_no_snapshot(where):
    source = Publishing().learn(1000)
    model = source.trainer.model
    damaged = model.table[np.flatnonzero(model.changed)[0]] if where == "table" else model.dense[where]
    damaged.flat[0] = np.nan
    with pytest.raises(NotFiniteError):
        source.publish()


def test_a_newer_head_is_refused_by_name_whatever_keys_it_has():
    content = msgspec.msgpack.decode(zstandard.decompress(Publishing().learn(100).publish().data))
    content["head"] = {"format": 99, "something": "new"}
    with pytest.raises(NewerFormatError, match="head has format version 99"):
        Snapshot.decode(zstandard.compress(msgspec.msgpack.encode(content)))


def test_wild_numbers_and_empty_events_leave_the_model_finite():
    wild = [float("nan"), float("inf"), -float("inf"), 1e308, -1e308, 5e-324, -3, "12.5", "n/a", None]
    source = Publishing(**EXACT)
    made = [{"time": 1, "price": price, "ad": price} for price in wild * 300] + [{"time": 1}] * 100
    source.trainer.learn(examples(made, block(len(made)).examples.labels))
    assert all(0 < score < 1 for score in ServedModel.of(source.publish()).score_many(made[:10]))


def test_a_model_file_that_is_cut_short_is_refused(tmp_path):
    source = Publishing()
    path = tmp_path / "model"
    write_model_file(path, "topic", [source.learn(100).publish() for _ in range(2)])
    assert read_model_file(path) == ("topic", source.snapshots)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(FormatError, match="not a whole model file"):
        read_model_file(path)
