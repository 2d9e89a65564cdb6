"""A real Prometheus, with the shipped rules, watches a real service."""

import json
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import pytest

from benchmarks.rig import until
from streamer.broker.node import free_port
from tests.monitoring.stand_in import get, program

DEPLOY = Path(__file__).parents[2] / "deploy"


class Prometheus:
    def __init__(self):
        self.address, self.target_port = f"127.0.0.1:{free_port()}", free_port()

    def query(self, expression):
        """The series found, or None if Prometheus does not answer, or refuses the expression."""
        with suppress(OSError):
            status, text, _ = get(f"http://{self.address}/api/v1/query?query={quote(expression)}")
            return json.loads(text)["data"]["result"] if status == 200 else None

    def value(self, expression):
        found = self.query(expression)
        return float(found[0]["value"][1]) if found else None


@pytest.fixture
def prometheus(tmp_path):
    server = Prometheus()
    settings = {
        "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
        "rule_files": [str(DEPLOY / "prometheus" / "alerts.yml")],
        "scrape_configs": [
            {"job_name": "any", "static_configs": [{"targets": [f"127.0.0.1:{server.target_port}"]}]}
        ],
    }
    (tmp_path / "prometheus.yml").write_text(json.dumps(settings))
    options = [
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=tsdb",
        f"--web.listen-address={server.address}",
    ]
    with subprocess.Popen(
        [program("prometheus"), *options], cwd=tmp_path, stderr=subprocess.DEVNULL
    ) as process:
        yield server
        process.kill()


def test_prometheus_sees_the_ledger_the_model_and_a_planted_mistake(prometheus, pipeline):
    pipeline.configure(
        join={"window": "2s", "grace": "1s"},
        snapshots={"every": "1s"},
        monitoring={"port": prometheus.target_port, "slices": ["ad"]},
    )
    pipeline.create_topics()
    start_ms = int(time.time() * 1000) - 60_000
    events = [{"id": i, "time": start_ms + i, "ad": i % 2} for i in range(2000)]
    pipeline.send("clicks", events[::10])
    pipeline.send("impressions", events)
    pipeline.start("run")

    until(
        lambda: prometheus.value("streamer_learned_examples_total == 2000 and streamer_snapshot_version"), 240
    )
    # The joiner counts a transaction once it is confirmed, and the learner may have read it by then.
    until(lambda: prometheus.value("streamer_impressions_read_total") == 2000, 10)
    assert prometheus.value("streamer_clicks_matched_total / streamer_clicks_read_total") == 1
    assert prometheus.value('streamer_click_delay_seconds_bucket{le="0.25"}') == 200
    assert prometheus.value('streamer_slice_clicks{field="ad",value="0"}') == pytest.approx(200, rel=0.01)
    assert prometheus.value("min(streamer_healthy * streamer_ready)") == 1

    pipeline.send("impressions", [json.dumps(event).encode() for event in events[:500]])
    alerts = until(lambda: prometheus.query(f'ALERTS{{pipeline="{pipeline.config.name}"}}'))
    assert [alert["metric"]["alertname"] for alert in alerts] == ["StreamerImpressionsRejected"]

    for panel in json.loads((DEPLOY / "grafana" / "dashboard.json").read_text())["panels"]:
        for target in panel["targets"]:
            expression = (
                target["expr"].replace("$pipeline", pipeline.config.name).replace("$model", "default")
            )
            found = prometheus.query(expression.replace("$__rate_interval", "1m"))
            assert found is not None, expression
            assert found or "streamer_scorer_" in expression or expression.endswith("> 0"), expression
