import numpy as np
import pyarrow as pa
import pytest

from streamer.errors import StreamerError
from streamer_replay.avito import generate, generator, open_avito
from streamer_replay.avito.files import TABLES
from tests.avito.folders import HEADERS, MAY_12, events, read_table, write_folder

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    """The columns of 160,000 impressions, with `p` for the true probability."""
    log = open_avito(generate(tmp_path_factory.mktemp("sample"), searches=100_000))
    assert log.synthetic
    table = pa.Table.from_batches(rows.fields for rows in log)
    columns = {name: table[name].to_numpy() for name in table.column_names}
    for name, source in (("p", "true_probability"), ("label", "labels"), ("time_ms", "time_ms")):
        columns[name] = np.concatenate([getattr(rows, source) for rows in log])
    return columns


def test_the_statistics_are_near_the_real_ones(sample):
    assert sample["p"].mean() == pytest.approx(0.00603, rel=0.05)
    assert np.median(sample["HistCTR"]) == pytest.approx(0.005, rel=0.05)
    assert sample["HistCTR"].mean() / sample["p"].mean() == pytest.approx(1.7, rel=0.15)
    assert np.equal(sample["SearchQuery"], None).mean() == pytest.approx(0.865, abs=0.01)
    assert sample["IsUserLoggedOn"].mean() == pytest.approx(0.32, abs=0.06)
    assert len(sample["p"]) / len(set(sample["UserID"])) == pytest.approx(44, rel=0.2)
    assert set(sample["Position"]) == {1, 7}
    assert 0.3 < np.corrcoef(np.log(sample["HistCTR"]), np.log(sample["p"]))[0, 1] < 0.7


def test_most_pairs_of_user_and_ad_are_seen_once(sample):
    _, counts = np.unique(sample["UserID"].astype(np.int64) << 32 | sample["AdID"], return_counts=True)
    assert 0.5 < (counts == 1).mean() < 0.9


def test_clicks_are_drawn_with_the_true_probability(sample):
    # Bands that expect equally many clicks, so that each has enough for the normal approximation.
    order = np.argsort(sample["p"])
    mass = sample["p"][order].cumsum()
    for rows in np.split(order, np.searchsorted(mass, mass[-1] * np.array([0.2, 0.4, 0.6, 0.8]))):
        expected = sample["p"][rows].sum()
        assert abs(sample["label"][rows].sum() - expected) < 4 * expected**0.5


def test_the_planted_effects_show_in_the_fields(sample):
    def ratio(more, less):
        return np.exp(np.log(sample["p"][more]).mean() - np.log(sample["p"][less]).mean())

    assert ratio(sample["Position"] == 1, sample["Position"] == 7) > 1.4
    assert ratio(sample["PositionFactor"] == "1:30030", sample["PositionFactor"] == "1:32131") > 3
    assert ratio(sample["UserAdImpressions"] == 0, sample["UserAdImpressions"] > 3) > 2
    assert ratio(sample["QueryTitleOverlap"] > 0, sample["QueryTitleOverlap"] == 0) > 2
    visits = sample["UserVisits"] / (1 + sample["UserImpressions"])
    assert ratio(visits > 2, visits < 0.7) > 2


def test_drift_moves_the_appeal_of_categories(sample, tmp_path):
    steady = open_avito(generate(tmp_path, searches=100_000, drift=0))
    change = np.log(sample["p"] / np.concatenate([rows.true_probability for rows in steady]))
    assert change[-20_000:].std() > 1.5 * change[:20_000].std() > 0


def test_the_files_have_the_real_format_and_its_traps(tmp_path, monkeypatch):
    monkeypatch.setattr(generator, "_BATCH", 4000)
    generate(tmp_path, searches=10_000)
    tables = {table.name: read_table(tmp_path, table.name) for table in TABLES}
    searches = tables["SearchInfo"]
    stream = tables["trainSearchStream"]
    assert [int(row["SearchID"]) for row in searches] == sorted([10, *range(1, 10_001)])
    assert (tmp_path / "SearchInfo.tsv").read_text(encoding="utf-8").count("SearchDate") == 2
    dates = [row["SearchDate"] for row in searches]
    assert dates != sorted(dates)
    assert (min(dates)[:10], max(dates)[:10], dates[0][19:]) == ("2015-04-25", "2015-05-20", ".0")
    places = [(int(row["SearchID"]), int(row["Position"])) for row in stream]
    assert sorted(places, key=lambda place: place[0]) == places != sorted(places)
    shares = np.bincount([int(row["ObjectType"]) for row in stream])[1:] / len(stream)
    assert shares == pytest.approx([0.415, 0.101, 0.485], abs=0.015)
    context = {row["AdID"] for row in tables["AdsInfo"] if row["IsContext"] == "1" and not row["LocationID"]}
    for row in stream:
        assert (row["ObjectType"] == "3") == (row["AdID"] in context) == bool(row["IsClick"] + row["HistCTR"])
    assert not context & {row["AdID"] for row in tables["VisitsStream"]}
    assert any(row["Title"].count('"') == 1 for row in tables["AdsInfo"])
    assert any(row["Params"].count("'") % 2 for row in tables["AdsInfo"])
    assert [int(row["ID"]) for row in tables["testSearchStream"]] == [
        n + 1 for n in range(len(tables["testSearchStream"]))
    ]


def test_test_rows_are_last_sessions_from_12_may(small_log):
    last_training_ms = {event["UserID"]: event["time_ms"] for event in events(small_log)}
    for event in events(small_log.part("test")):
        assert event["time_ms"] >= max(MAY_12 * 1000, last_training_ms.get(event["UserID"], 0) + 1_800_000)


def test_the_seed_decides_the_files(tmp_path):
    def contents(name, seed):
        return {path.name: path.read_bytes() for path in generate(tmp_path / name, 100, seed).iterdir()}

    assert contents("a", 1) == contents("b", 1) == contents("a", 1) != contents("c", 2)


def test_other_avito_files_are_never_overwritten_or_marked(tmp_path):
    write_folder(tmp_path, Category=[])
    with pytest.raises(StreamerError, match="already holds"):
        generate(tmp_path, 100)
    assert [path.read_text().split() for path in tmp_path.iterdir()] == [HEADERS["Category"]]
