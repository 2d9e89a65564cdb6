import json

from streamer.admin.rejects import read_rejects
from streamer.run import Service
from tests.doctor.traffic import fill, traffic


def test_rejects_are_counted_and_shown_without_dropped_fields_or_control_characters(pipeline):
    impressions, clicks = traffic(count=50)
    fill(pipeline, impressions, clicks, partitions=1)
    person = {"email": "private@example.test", "country": "fr\x1b[2J\x9b\u202e"}
    pipeline.send("impressions", [{"shown_at": 5, "user": person}, b'{"user": {"email": "private@exam', None])
    pipeline.send("clicks", [b"\x1b]0;title\x07"])
    config = pipeline.configure(examples={"drop": ["user.email"]})
    Service(config, ["join"], drain=True).run()

    output = pipeline.run("rejects").stdout
    assert "4 rejected" in output
    assert "private" not in output
    assert r'"country": "fr\u001b[2J\u009b\u202e"' in output
    assert output.replace("\n", "").isprintable()

    report = read_rejects(config)
    assert "private" not in json.dumps(report)
    assert sorted(
        (row["topic"].rpartition("-")[2], row["reason"], row["count"]) for row in report["counts"]
    ) == [
        ("clicks", "malformed", 1),
        ("impressions", "empty", 1),
        ("impressions", "malformed", 1),
        ("impressions", "no_id", 1),
    ]
    assert len(read_rejects(config, last=1)["latest"]) == 1

    topic = pipeline.cluster.topic(config.impressions.topic)
    (deleted,) = pipeline.cluster.admin.delete_records(topic.at({0: 53})).values()
    deleted.result()
    notes = [row["note"] for row in read_rejects(pipeline.configure(examples={"drop": []}))["latest"]]
    assert sorted(notes) == [r"10 bytes: '\x1b]0;title\x07'", *["no longer in its topic"] * 3]


def test_rejects_show_only_the_kept_fields_and_those_that_the_join_reads(pipeline):
    fill(pipeline, *traffic(count=50), partitions=1)
    config = pipeline.configure()
    config = pipeline.configure(examples={"keep": list(config.learned_paths)})
    impression = {config.impressions.time: 5, "email": "private@example.test"}
    pipeline.send("impressions", [impression, b'{"email": "private@exam'])
    pipeline.send("clicks", [{config.clicks.time: 6, "ip": "private"}])
    Service(config, ["join"], drain=True).run()

    report = read_rejects(config)
    assert "private" not in json.dumps(report)
    shown = sorted(
        (row["event"] for row in report["latest"] if row["event"]), key=lambda event: [*event.values()]
    )
    assert shown == [{config.impressions.time: 5}, {config.clicks.time: 6}]
