"""What can be checked of the deployment files without a container engine."""

import json
import os
import re
import subprocess
from pathlib import Path

import kubernetes_validate
import pytest
import typer
import yaml

from streamer.cli import app
from streamer.config import load_config
from tests.monitoring.stand_in import program

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"


def run(name, *arguments, ok=True, **environment):
    command, environment = [program(name), *arguments], os.environ | environment
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert (done.returncode == 0) == ok, done.stdout + done.stderr
    return done.stdout if ok else done.stderr


def assert_parses(arguments):
    command = typer.main.get_command(app).commands[arguments[0]]
    assert command.make_context(arguments[0], arguments[1:]).args == []


@pytest.fixture(scope="module")
def compose():
    arguments = ["-f", "deploy/compose/compose.yaml", "config", "--format", "json"]
    return json.loads(run("docker-compose", *arguments, STREAMER_SERVE_TOKEN="a-token"))["services"]


@pytest.fixture(scope="module")
def resources():
    return list(yaml.safe_load_all(run("kustomize", "build", "deploy/kubernetes")))


def test_compose_runs_real_commands_with_files_that_exist(compose):
    for name in ("joiner", "learner", "scorer"):
        assert_parses(compose[name]["command"])
    mounts = [volume for service in compose.values() for volume in service.get("volumes", [])]
    assert all(Path(volume["source"]).is_file() for volume in mounts if volume["type"] == "bind")


def test_compose_opens_ports_to_this_machine_only(compose):
    assert {port["host_ip"] for each in compose.values() for port in each.get("ports", [])} == {"127.0.0.1"}


def test_compose_has_no_default_token():
    arguments = ["-f", "deploy/compose/compose.yaml", "config"]
    assert "STREAMER_SERVE_TOKEN" in run("docker-compose", *arguments, ok=False, STREAMER_SERVE_TOKEN="")


def test_prometheus_scrapes_the_ports_that_the_stack_serves(compose):
    run("promtool", "check", "config", "--syntax-only", "deploy/prometheus/prometheus.yml")
    jobs = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())["scrape_configs"]
    targets = {target for job in jobs for target in job["static_configs"][0]["targets"]}
    assert targets == {
        f"{name}:{compose[name]['ports'][0]['target']}" for name in ("joiner", "learner", "scorer")
    }
    assert f"joiner:{load_config(DEPLOY / 'compose/streamer.toml').monitoring.port}" in targets


def test_kubernetes_resources_fit_their_schemas(resources):
    assert {"Deployment", "StatefulSet", "ConfigMap"} < {resource["kind"] for resource in resources}
    for resource in resources:
        kubernetes_validate.validate(resource, "1.33", strict=True)


def test_every_pod_is_probed_limited_and_unprivileged(resources):
    pods = [each["spec"]["template"]["spec"] for each in resources if "template" in each.get("spec", {})]
    assert len(pods) == 3
    for pod in pods:
        (container,) = pod["containers"]
        assert_parses(container["args"])
        assert pod["securityContext"]["runAsNonRoot"]
        assert container["securityContext"]["readOnlyRootFilesystem"]
        assert container["resources"]["limits"]["memory"]
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            assert container[probe]["httpGet"]["port"] == container["ports"][0]["name"]


def test_each_learner_keeps_its_state_on_its_own_volume(resources):
    config = load_config(DEPLOY / "kubernetes/streamer.toml")
    (learners,) = [each["spec"] for each in resources if each["kind"] == "StatefulSet"]
    (container,) = learners["template"]["spec"]["containers"]
    claim = learners["volumeClaimTemplates"][0]["metadata"]["name"]
    assert {"name": claim, "mountPath": str(config.state_dir)} in container["volumeMounts"]
    assert (config.monitoring.host, config.monitoring.port) == (
        "0.0.0.0",
        container["ports"][0]["containerPort"],
    )


def test_the_build_context_has_every_file_that_the_image_needs():
    kept = {line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")}
    needed = set(re.findall(r"/src/(\S+)", (DEPLOY / "Dockerfile").read_text())) | {
        "pyproject.toml",
        "README.md",
    }
    assert needed <= kept
    assert [name for name in needed if not (ROOT / name).exists()] == []


def test_actionlint_accepts_the_workflow():
    assert run("actionlint", ".github/workflows/ci.yml") == ""
