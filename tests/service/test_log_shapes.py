"""Usual shapes of ad logs go from `init` to a scorer, with no code between. All but EB-NeRD are synthetic."""

import csv
import gzip
import json
import random
import uuid
from itertools import groupby
from operator import itemgetter

import msgpack
import pytest

from streamer.config import load_config
from streamer.kafka import clients, topics
from tests.pipeline import Pipeline, read_examples
from tests.protos import DESCRIPTOR_SET, BidRequest, Click

START_MS = 1_773_388_800_000
#: Each ad's true click rate.
RATES = [0.2, 0.007, 0.05, 0.1]


def create_topics(pipeline, partitions=2):
    """The records carry their events' old times, so a broker would otherwise delete them at once."""
    for source in (pipeline.config.impressions, pipeline.config.clicks):
        topics.create_topic(pipeline.cluster, source.topic, partitions, {"retention.ms": -1})


def send(pipeline, records):
    """Each record is a time, a topic, a value, and the other arguments of `produce`."""
    producer = clients.producer(pipeline.config.kafka)
    for time_ms, topic, value, more in sorted(records, key=itemgetter(0)):
        producer.produce(topic, value, timestamp=time_ms, **more)
        if len(producer) > 50_000:
            producer.flush()
    assert producer.flush(60) == 0


def init(pipeline, *options, clicks=None):
    config = pipeline.config
    pipeline.path.unlink()
    pipeline.run(
        *("init", "--name", config.name, "--broker", config.kafka["bootstrap.servers"]),
        *("--impressions", config.impressions.topic, "--clicks", clicks or config.clicks.topic, *options),
    )
    pipeline.config = load_config(pipeline.path)
    findings = json.loads(pipeline.run("doctor", "--json").stdout)["findings"]
    assert [each for each in findings if each["level"] != "ok" and each["check"] != "replication"] == []
    return pipeline.config


def labels_of(config, key):
    examples = list(read_examples(config))
    labels = {key(example["event"]): example["label"] for example in examples}
    assert len(labels) == len(examples)
    return labels


def assert_true_rates(scores):
    assert scores == pytest.approx(RATES, rel=0.2, abs=0.004)


def test_json_pages_of_0_to_50_ads(pipeline):
    create_topics(pipeline)
    config = pipeline.config
    rng = random.Random(0)
    records = []
    labels = {}
    for number in range(2500):
        time_ms = START_MS + 2000 * number
        page_id = str(uuid.UUID(int=rng.getrandbits(128)))
        ads = [
            {"slot": slot, "ad_id": rng.randrange(4), "pctr": round(rng.random(), 4)}
            for slot in range(rng.randint(0, 50))
        ]
        page = {"page_id": page_id, "time": time_ms, "country": rng.choice(["de", "fr"]), "ads": ads}
        records.append((time_ms, config.impressions.topic, json.dumps(page), {}))
        for ad in ads:
            labels[page_id, ad["slot"]] = int(rng.random() < RATES[ad["ad_id"]])
            if labels[page_id, ad["slot"]]:
                click = {"page": page_id, "position": ad["slot"], "time": time_ms + rng.randrange(60_000)}
                records.append((click["time"], config.clicks.topic, json.dumps(click), {"key": page_id}))
    send(pipeline, records)

    source = {"format": "json", "id": "page_id"}
    pipeline.configure(
        impressions=source, clicks=source | {"id": "page"}, features={"categorical": ["country"]}
    )
    assert 'Set impressions.each = "ads"' in " ".join(pipeline.run("doctor", ok=False).stdout.split())

    config = init(pipeline)
    assert config.impressions.each == "ads"
    assert set(config.features.fields) == {"country", "ads.slot", "ads.ad_id"}
    assert pipeline.drain()["ledger"]["read"] == len(labels)
    assert labels_of(config, lambda event: (event["page_id"], event["ads"]["slot"])) == labels
    with pipeline.scorer() as scorer:
        ads = [{"slot": slot, "ad_id": ad} for ad in range(4) for slot in range(20)]
        scores = scorer.score_each({"country": "de", "ads": ads})
    assert_true_rates([sum(scores[first : first + 20]) / 20 for first in range(0, 80, 20)])


def test_openrtb_like_protobuf(pipeline):
    create_topics(pipeline)
    config = pipeline.config
    (pipeline.folder / "rtb.desc").write_bytes(DESCRIPTOR_SET)
    rng = random.Random(1)
    records = []
    labels = {}
    for number in range(20_000):
        time_ms = START_MS + 300 * number
        imps = [{"id": str(place + 1), "tagid": rng.randrange(4)} for place in range(rng.randint(1, 3))]
        request = BidRequest(id=f"{rng.getrandbits(64):x}", imp=imps, device={"devicetype": rng.randrange(2)})
        request.shown_at.FromMilliseconds(time_ms)
        records.append((time_ms, config.impressions.topic, request.SerializeToString(), {}))
        for imp in imps:
            labels[request.id, imp["id"]] = int(rng.random() < RATES[imp["tagid"]])
            if labels[request.id, imp["id"]]:
                click = Click(
                    request_id=request.id, imp_id=imp["id"], time_ms=time_ms + rng.randrange(60_000)
                )
                records.append(
                    (click.time_ms, config.clicks.topic, click.SerializeToString(), {"key": request.id})
                )
    send(pipeline, records)

    config = init(pipeline, "--descriptor", "rtb.desc")
    assert (config.impressions.message, config.clicks.message) == ("rtb.BidRequest", "rtb.Click")
    pipeline.drain()
    assert labels_of(config, lambda event: (event["id"], event["imp"]["id"])) == labels
    with pipeline.scorer() as scorer:
        request = BidRequest(imp=[{"id": "1", "tagid": ad} for ad in range(4)], device={})
        assert_true_rates(scorer.score_each(request))


def test_one_topic_of_several_kinds_with_ids_in_keys_and_headers_and_bots(pipeline):
    topic = pipeline.config.impressions.topic
    create_topics(pipeline, 3)
    rng = random.Random(2)
    records = []
    labels = {}
    bots = 0
    bot_clicks = 0
    for number in range(40_000):
        time_ms = START_MS + 150 * number
        id_ = str(uuid.UUID(int=rng.getrandbits(128)))
        # A bot's clicks are sure to be counted only if an impression before it waits for its window.
        may_be_bot = number >= 50
        shown = {"type": "impression", "ad": rng.randrange(4), "is_bot": rng.random() < 0.15 and may_be_bot}
        records.append((time_ms, topic, json.dumps(shown), {"key": id_}))
        is_clicked = rng.random() < (0.5 if shown["is_bot"] else RATES[shown["ad"]])
        if is_clicked:
            more = {"key": f"user{rng.randrange(500)}", "headers": {"impression": id_}}
            records.append((time_ms + rng.randrange(60_000), topic, json.dumps({"type": "click"}), more))
        if number % 5 == 0:
            records.append((time_ms, topic, json.dumps({"type": "page_view"}), {"key": str(number)}))
        bots += shown["is_bot"]
        bot_clicks += shown["is_bot"] and is_clicked
        if not shown["is_bot"]:
            labels[id_] = int(is_clicked)
    send(pipeline, records)

    config = init(pipeline, clicks=topic)
    assert (config.impressions.id_paths, config.clicks.id_paths) == (("$key",), ("$headers.impression",))
    assert config.features.fields == ("ad",)
    status = pipeline.drain()
    assert labels_of(config, itemgetter("$key")) == labels
    ledger = status["ledger"]
    assert (ledger["read"], ledger["left_out"]) == (len(labels), len(records) - len(labels))
    assert (ledger["clicks"]["of_left_out"], ledger["clicks"]["matched_share"]) == (bot_clicks, 1)
    assert status["alarms"] == []
    with pipeline.scorer() as scorer:
        assert_true_rates(scorer.score_many([{"ad": ad} for ad in range(4)]))


def test_ebnerd_as_pages_gives_the_labels_and_loss_that_it_gives_flat_in_less_room(
    kafka, real_data, tmp_path
):
    with gzip.open(real_data / "ebnerd.csv.gz", "rt") as file:
        rows = list(csv.DictReader(file))
    shared = ["user_id", "page", "device_type", "shown", "is_sso_user", "is_subscriber", "gender", "age"]
    results = []
    for each in (None, "ads"):
        with Pipeline(kafka, tmp_path, f"t{uuid.uuid4().hex[:10]}") as pipeline:
            config = pipeline.configure(
                state_dir=f"state-{each}",
                impressions={"id": ["slate", "ads.item"]} | ({"each": each} if each else {}),
                clicks={"id": ["slate", "item"]},
                features={"categorical": ["ads.item", *shared], "bits": 20},
            )
            create_topics(pipeline, 1)
            send(pipeline, ebnerd_records(rows, config, shared))
            status = pipeline.drain()
            assert status["alarms"] == []
            size = sum(map(len, pipeline.messages(config.topic("examples"))))
            labels = [(example["id"], example["label"]) for example in read_examples(config)]
            results.append((labels, status["models"]["blend"]["ne"], size))
    (flat_labels, flat_ne, flat_size), (labels, ne, size) = results
    print(f"NE {flat_ne} flat and {ne} as pages; {flat_size:,} bytes and {size:,}")
    assert len(labels) == len({(row["slate"], row["item"]) for row in rows})
    assert labels == flat_labels
    assert ne == pytest.approx(flat_ne, rel=1e-9)
    assert size < flat_size / 2


def ebnerd_records(rows, config, shared):
    for slate, group in groupby(rows, itemgetter("slate")):
        shown = list(group)
        time_ms = int(shown[0]["time"]) * 1000
        context = {"slate": slate, "time": time_ms} | {name: shown[0][name] for name in shared}
        items = [{"item": row["item"]} for row in shown]
        for ads in [items] if config.impressions.each else items:
            yield time_ms, config.impressions.topic, msgpack.packb(context | {"ads": ads}), {}
        for row in shown:
            if row["clicked_at"]:
                click = {"slate": slate, "item": row["item"], "time": int(float(row["clicked_at"]) * 1000)}
                yield click["time"], config.clicks.topic, msgpack.packb(click), {}
