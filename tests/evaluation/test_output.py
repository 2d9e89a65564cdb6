import json
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import pytest
from typer.testing import CliRunner

from benchmarks.rig import to_toml
from streamer.cli import app
from streamer.errors import StreamerError
from streamer_replay.evaluation.report import write_report
from streamer_replay.evaluation.terminal import print_result
from tests.evaluation.logs import backtest, configuration, traffic, write_csv

FIELD = "</script><img src=x onerror=f()>"
GIVEN = '<a href="//x/">[/red]</a>'
VALUES = ["<b>bold</b> &amp; {{7*7}}", "[link=x]:smile:[/]", "\"'><script>f()</script>", "\x1b[2J\u202e"]


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    log = [row | {FIELD: VALUES[row["ad"] % 4], GIVEN: row["chance"]} for row in traffic(1500)]
    path = write_csv(tmp_path_factory.mktemp("hostile") / "<i>[b].csv", log)
    config = configuration(features={"categorical": [FIELD, "position"], "bits": 12})
    return backtest(path, config, given=GIVEN, ablate=True, slices=(FIELD,), compare={"<u>[i]": config})


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags = []
        self.text = {}
        self.attributes = set()
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes.update(attributes)

    def handle_data(self, data):
        self.text.setdefault(self.tags[-1] if self.tags else "", []).append(data)


def test_users_text_stays_text_in_the_terminal(hostile, capsys):
    print_result(hostile)
    shown = capsys.readouterr().out
    assert all(
        text in shown for text in (FIELD, GIVEN, *VALUES[:3], "<i>[b].csv", "<u>[i]", r"\x1b[2J\u202e")
    )
    assert shown.replace("\n", "").isprintable()


def test_users_text_stays_text_in_the_page_and_it_refers_to_nothing_outside(hostile, tmp_path):
    write_report(hostile, tmp_path / "report.html")
    page = Page((tmp_path / "report.html").read_text("utf-8"))
    assert page.tags.count("script") == 2
    assert not {"img", "a", "i", "u", "b"} & set(page.tags)
    assert {FIELD, GIVEN, *VALUES[:3], "<u>[i]"} <= set(page.text["td"])
    assert [value for name, value in page.attributes if name in ("src", "href")] == ["data:,"]
    assert any(value.startswith("default-src 'none'") for name, value in page.attributes if name == "content")


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
@pytest.mark.slow
def test_a_browser_draws_every_chart_with_users_text_as_text(hostile, tmp_path):
    report = tmp_path / "report.html"
    write_report(hostile, report)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync enable-logging=stderr dump-dom"
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags += " no-sandbox"
    command = [
        "chromium",
        *(f"--{flag}" for flag in flags.split()),
        f"--user-data-dir={tmp_path / 'profile'}",
    ]
    done = subprocess.run(
        [*command, report.as_uri()], capture_output=True, text=True, timeout=200, check=True
    )
    # Script errors and requests that the page's policy blocks both go to the console.
    assert not re.findall(r".*CONSOLE.*", done.stderr)
    page = Page(done.stdout)
    assert done.stdout.count('class="js-plotly-plot"') == 6
    assert {FIELD, GIVEN, *VALUES[:3]} <= set(page.text["text"])
    assert not {"img", "a", "i", "u", "b"} & set(page.tags)


def test_a_report_replaces_only_an_earlier_report(hostile, table, tmp_path):
    before = table.read_bytes()
    with pytest.raises(StreamerError, match="no earlier result"):
        write_report(hostile, table)
    assert table.read_bytes() == before
    for name in ("first", "second"):
        write_report(hostile | {"source": name}, tmp_path / "report.html")
    assert "<h1>second</h1>" in (tmp_path / "report.html").read_text("utf-8")
    assert [path.name for path in tmp_path.iterdir()] == ["report.html"]


@pytest.mark.parametrize("count", [1, 3, 400])
def test_the_command_prints_the_contracts_json_and_writes_a_report_of_any_log(count, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    log = [row | {"click": int(row["id"] % 3 == 1)} for row in traffic(count)]
    write_csv(tmp_path / "log.csv", log)
    (tmp_path / "streamer.toml").write_text(
        to_toml({"features": {"categorical": ["ad", "noise"], "bits": 10}})
    )
    monkeypatch.setattr("streamer.logs.configure_logging", lambda: None)
    arguments = ["evaluate", "log.csv", "--label", "click", "--json", "--report", "report.html"]
    result = json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)
    assert (result["examples"], result["clicks"]) == (count, sum(row["click"] for row in log))
    assert {name: list(found) for name, found in result["models"].items()} == {
        name: ["log_loss", "ne", "auc", "calibration"] for name in ("ftrl", "adpredictor", "blend")
    }
    assert "<h2>Feature ablation</h2>" in (tmp_path / "report.html").read_text("utf-8")
