"""Pages followed word for word in an empty folder. Only ports differ, and the install is left out."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from streamer import Scorer
from streamer.broker.node import free_port
from tests.manual.pages import ROOT, blocks

AWAIT_KAFKA = 'until grep -q "Kafka is ready" output; do sleep 0.2; done\n'

pytestmark = pytest.mark.slow


def follow(folder, steps):
    """Returns what the commands printed."""
    kafka, script = free_port(), "set -e\n"
    for language, text in steps:
        if language == "python":
            script += f"python <<'PYTHON'\n{text}PYTHON\n"
        elif "uv venv" not in text:
            # What a page says to run in another terminal, or to wait for.
            script += re.sub(r"^(streamer broker [^&#\n]*).*\n", rf"\1 &\n{AWAIT_KAFKA}", text, flags=re.M)
    script = re.sub(r'(shop_traffic.py" \w+)', r"\1 127.0.0.1:9092", script)
    script = script.replace("9092", str(kafka)).replace("8080", str(free_port()))
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "STREAMER": str(ROOT),
        "STREAMER_KAFKA_BOOTSTRAP_SERVERS": f"127.0.0.1:{kafka}",
        "no_proxy": "127.0.0.1",
    }
    with (folder / "output").open("a") as output:
        shell = subprocess.Popen(
            ["bash", "-c", script], cwd=folder, env=environment, stdout=output, process_group=0
        )
    try:
        assert shell.wait(280) == 0, (folder / "output").read_text()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    return (folder / "output").read_text()


@pytest.mark.skipif(not shutil.which("curl"), reason="the tutorial uses curl")
def test_the_tutorial_ends_in_a_scored_request(tmp_path):
    output = follow(tmp_path, blocks("docs/tutorial.md", "sh", "python"))
    assert "Each item of 'ads' is one impression" in output
    assert "with the id in 'view_uid' and 'position'" in output
    scores = json.loads(re.search(r'"scores":(\[.*?\])', output)[1])
    assert [0 < score["probability"] < 1 for score in scores] == [True, True]
    assert re.search(r"^3 \d 0\.\d+ 0\.\d+$", output, re.MULTILINE)


def test_a_log_is_evaluated_replayed_and_served_as_the_pages_say(tmp_path):
    lines = [f"{i % 13},{i % 3},{int((i % 13 == 7 and i % 4 == 0) or i % 97 == 0)}\n" for i in range(5000)]
    (tmp_path / "log.csv").write_text("".join(["ad_id,position,click\n", *lines]))
    steps = [
        *blocks("docs/evaluation.md", "sh"),
        ("sh", "rm streamer.toml\n"),
        blocks("docs/replay.md", "sh")[0],
        *blocks("docs/serving.md", "python"),
    ]
    assert "{'ad_id': 7, 'bid': 0.5} 1 0." in follow(tmp_path, steps)
    assert (tmp_path / "report.html").stat().st_size


def test_generated_avito_files_run_through_kafka_to_a_scorer(tmp_path):
    steps = [
        *blocks("docs/avito.md", "sh"),
        ("sh", "streamer status --json > status; echo {} | streamer score\n"),
    ]
    output = follow(tmp_path, steps)
    status = json.loads((tmp_path / "status").read_text())
    assert (
        f"Sent {status['examples']:,} synthetic impressions to avito.impressions and {status['clicks']:,} "
        in output
    )
    assert status["models"]["blend"]["ne"] < 0.95
    assert 0 < json.loads(output.splitlines()[-1])["blend"] < 0.1


def test_a_frame_becomes_the_warm_start_of_the_service(tmp_path):
    output = follow(tmp_path, blocks("docs/notebook.md", "sh", "python"))
    from_file, from_kafka = map(json.loads, re.findall(r'^\{"ftrl".*', output, re.MULTILINE))
    assert from_file["blend"] == from_kafka["blend"] == pytest.approx(0.2, abs=0.03)
    assert Scorer.load(tmp_path / "ads.model").score({"ad": 19, "position": 1}) == from_kafka["blend"]


def test_the_demo_learns_and_ranks(tmp_path):
    output = follow(tmp_path, [("sh", "streamer demo --seconds 8\n")])
    assert "synthetic" in output
    assert "Watch it live at http://127.0.0.1:" in output
    assert (
        float(re.findall(r"^ +[\d,]+ +[\d,]+ +\S+ +(\S+) ", output.partition("A scorer")[0], re.M)[-1]) < 0.95
    )
    assert len(re.findall(r"^ *\d +\d+ +\S+ +\S+% +\S+ *$", output, re.MULTILINE)) == 6
