"""`sequence`, `count` and `overlap`, and the functions that need a whole page."""

import json
import random

import msgpack
import numpy as np
import pytest

import streamer
from streamer.config import FeatureSpec, parse_config
from streamer.errors import ConfigError, StreamerError
from streamer.events.batch import Batch
from streamer.features.extractor import Extractor
from streamer.features.rules import Rules
from streamer.features.shown import shown_value
from streamer.prepare.keys import KeyReader
from streamer.prepare.page_functions import with_page_fields
from streamer_replay.sources import SourceOptions, open_source
from streamer_replay.tables import TableOptions

SETTINGS = {
    "impressions": {"each": "ads", "id": ["page", "ads.id"]},
    "clicks": {"id": ["page", "ad"]},
    "features": {
        "categorical": ["index(ads)", "sequence(ads.kind)"],
        "numeric": ["count(ads)", "rank_in_page(ads.price)", "over_median(ads.price)"],
        "position": "",
        "bits": 12,
    },
}
CONFIG = parse_config(SETTINGS)


def feature(name, event, context=None, kind="categorical", rules=None):
    shared = () if context is None else (Batch.of([msgpack.packb(context)]), np.zeros(1, np.int32))
    features, problems = Extractor(FeatureSpec(**{kind: (name,)}), rules).extract(
        Batch.of([msgpack.packb(event)]), *shared
    )
    assert not problems.any()
    return features.hashes.tolist()


@pytest.mark.parametrize("kind", ["categorical", "numeric"])
@pytest.mark.parametrize(
    ("name", "event", "context", "number"),
    [
        ("count(a)", {"a": [5, 5, None]}, None, 3),
        ("count(a)", {"a": []}, None, 0),
        ("count(a)", {}, {"a": [1]}, 1),
        ("count(a.b)", {"a": [{"b": 1}, {"c": 1}, {"b": 2}]}, None, 2),
        ("count(a)", {}, None, None),
        ("overlap(a, b)", {"a": "Red shoes, red SALE", "b": "sale: red boots"}, None, 2),
        ("overlap(a, b)", {"b": "Красные туфли"}, {"a": "туфли красные женские"}, 2),
        ("overlap(a, b)", {}, {"a": "x y", "b": "y"}, 1),
        ("overlap(a, b)", {"a": ["new york", 7, 8], "b": ["New Jersey", "7", 9]}, None, 1),
        ("overlap(a, b)", {"a": "ad-17", "b": ["ad-16", "ad-17"]}, None, 1),
        ("overlap(a, b)", {"a": "ad-17", "b": ["ad-16"]}, None, 0),
        ("overlap(a, b.tag)", {"a": "Red shoe sale", "b": [{"tag": "red"}, {"tag": "shoe"}]}, None, 2),
        ("overlap(a, b)", {"a": "alone"}, None, None),
    ],
)
def test_a_count_is_the_feature_of_that_number(name, event, context, number, kind):
    assert feature(name, event, context, kind) == feature(name, {name: number}, None, kind)
    assert shown_value((context or {}) | event, name, Rules()) == number


def test_a_sequence_is_one_category_in_which_order_counts():
    lists = [[1, 2], [2, 1], [1, 2, 2], [1, None, 2], [12], []]
    features = [feature("sequence(a.b)", {"a": [{"b": [item]} for item in items]}) for items in lists]
    assert len({each for (each,) in features}) == len(lists)
    assert feature("sequence(a.b)", {}, {"a": {"b": ["1", 2.0]}}) == features[0]
    assert feature("sequence(a.b)", {}) == features[-1]


def test_a_model_of_an_earlier_format_takes_the_new_names_for_fields():
    old = Rules(format=2)
    assert feature("count(a)", {"a": [1]}, rules=old) == feature("count(a)", {}, rules=old)


def items_of(pages, config=CONFIG):
    examples = KeyReader(config.impressions).items(Batch.of(list(map(msgpack.packb, pages)))).examples
    return with_page_fields(config.page_functions, examples)


def test_each_item_gets_the_results_for_its_page():
    prices = [[30, 10, "20", None, 20], [5], [0, 0, 3]]
    pages = [{"ads": [{"price": price, "kind": price == 20} for price in page]} for page in prices]
    items = [msgpack.unpackb(event) for event in items_of([*pages, pages[0]]).events]

    def column(name):
        return [item[name] for item in items]

    assert column("index(ads)")[:9] == [0, 1, 2, 3, 4, 0, 0, 1, 2]
    assert column("count(ads)")[:9] == [5, 5, 5, 5, 5, 1, 3, 3, 3]
    assert column("rank_in_page(ads.price)")[:9] == [4, 1, 2, None, 2, 1, 1, 1, 3]
    assert column("over_median(ads.price)")[:9] == [1.5, 0.5, 1, None, 1, 1, None, None, None]
    assert len(set(column("sequence(ads.kind)"))) == 3
    assert items[9:] == items[:5]


def pages(count):
    """The cheapest ad of a page is the one that is clicked."""
    rng = random.Random(0)
    for page in range(count):
        scale = rng.choice([1, 10, 100])
        ads = [
            {"id": ad, "price": scale * rng.randrange(1, 99), "kind": rng.choice("ab")}
            for ad in range(rng.randint(2, 5))
        ]
        cheapest = min(ad["price"] for ad in ads)
        for ad in ads:
            ad["clicked"] = int(rng.random() < (0.6 if ad["price"] == cheapest else 0.05))
        yield {"page": page, "time": 1_700_000_000 + page, "ads": ads}


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    path = tmp_path_factory.mktemp("pages") / "log.jsonl"
    path.write_text("\n".join(map(json.dumps, pages(6000))))
    return path


def test_a_file_and_its_replay_give_the_features_of_a_topic(log):
    with open_source(log, CONFIG, SourceOptions(table=TableOptions(label="ads.clicked"))) as source:
        from_file = Batch.concatenate(examples.events for examples in source)
    extractor = Extractor.of(CONFIG)
    expected = extractor.extract_examples(items_of(pages(6000)))[0].hashes
    assert np.array_equal(extractor.extract(from_file)[0].hashes, expected)
    replayed = items_of(map(msgpack.unpackb, from_file))
    assert np.array_equal(extractor.extract_examples(replayed)[0].hashes, expected)


def test_rank_chooses_without_the_page_and_gives_the_probabilities_on_the_page_that_it_made(log, caplog):
    scorer = streamer.train(log, SETTINGS, label="ads.clicked")
    ads = [{"id": ad, "price": price, "kind": "a"} for ad, price in enumerate([50, 40, 30, 1, 2])]
    candidates = [{"ads": ad, "bid": 10 - ad["id"]} for ad in ads]
    for _ in range(500):
        winners = scorer.rank(candidates, slots=3)
    # Among the candidates the last two are the cheapest, which must not help them.
    assert [each.index for each in winners] == [0, 1, 2]
    assert [each.score / each.bid for each in winners] == pytest.approx([scorer.score(candidates[0])] * 3)
    assert [each.probability for each in winners] == scorer.score_each({"ads": ads[:3]})
    assert winners[2].probability > 5 * winners[0].probability
    assert not any(absence.is_skewed for absence in scorer.model.absences.values())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"features": {"numeric": ["rank_in_page(price)"]}}, "needs a page. Set impressions.each"),
        (SETTINGS | {"features": {"numeric": ["over_median(ad.price)"]}}, "a field of its own items"),
        ({"features": {"numeric": ["sequence(a)"]}}, "list it under categorical"),
        ({"features": {"numeric": ["count(a.*)"]}}, "takes no wildcard"),
    ],
)
def test_a_function_that_cannot_work_is_refused(settings, message):
    with pytest.raises(ConfigError, match=message):
        parse_config(settings)


def test_a_log_with_a_row_for_each_ad_has_no_pages(tmp_path):
    (tmp_path / "log.csv").write_text("page,ads.id,ads.price,clicked\n1,1,5,0\n1,2,6,1\n")
    with pytest.raises(StreamerError, match="needs whole pages"):
        streamer.train(tmp_path / "log.csv", SETTINGS, label="clicked")
