"""A scorer inside Python's usual servers, on a real broker. They all follow one topic."""

import os
import signal
import subprocess
import sys
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

from benchmarks.rig import until
from streamer import Scorer
from streamer.broker.node import free_port
from tests.pipeline import Pipeline
from tests.serving.topic import Topic

GUNICORN = "gunicorn hosted:wsgi --bind 127.0.0.1:{port} --no-control-socket"
UWSGI = "uwsgi --module hosted:wsgi --http-socket 127.0.0.1:{port} --need-app --die-on-term"
#: The last is that of a uWSGI worker.
CLEAN_EXITS = (0, -signal.SIGTERM, 30)
#: Each with its number of workers.
HOSTS = {
    "gunicorn": (GUNICORN, 1),
    "gunicorn-preload": (f"{GUNICORN} --preload --workers 2", 2),
    # gevent patches the worker before Streamer is imported, and with --preload after it.
    "gunicorn-gevent": (f"{GUNICORN} --worker-class gevent", 1),
    "gunicorn-gevent-preload": (f"{GUNICORN} --worker-class gevent --preload", 1),
    "uwsgi-no-master": (f"{UWSGI} --processes 2", 2),
    "uwsgi-lazy": (f"{UWSGI} --master --lazy-apps", 1),
    "uvicorn": ("uvicorn hosted:asgi --host 127.0.0.1 --port {port} --lifespan off", 1),
}


@pytest.fixture(scope="module")
def topic(kafka, tmp_path_factory):
    with Pipeline(kafka, tmp_path_factory.mktemp("hosts"), f"t{uuid.uuid4().hex[:10]}") as pipeline:
        made = Topic(pipeline)
        made.send()
        pipeline.scorer().close()  # Compiles the kernels, if need be.
        yield made


class Host:
    def __init__(self, process, client, topic):
        self.process, self.client, self.topic = process, client, topic

    def ask(self):
        """The worker that answered, and its version."""
        assert self.process.poll() is None
        with suppress(httpx.TransportError):
            return tuple(map(int, self.client.get("/").raise_for_status().text.split()))

    def await_newest(self, workers):
        seen = set()

        def have_all_answered():
            if (answer := self.ask()) and answer[1] == len(self.topic.snapshots):
                seen.add(answer[0])
            return len(seen) == workers

        until(have_all_answered)

    def check_following(self, workers):
        self.await_newest(workers)
        self.topic.send()
        self.await_newest(workers)


@contextmanager
def hosting(command, topic, **variables):
    port = free_port()
    program, *options = command.format(port=port).split()
    address = topic.pipeline.config.kafka["bootstrap.servers"]
    process = subprocess.Popen(
        [Path(sys.executable).with_name(program), *options],
        cwd=Path(__file__).parent,
        env=os.environ | {"TOPIC": topic.name, "KAFKA": address} | variables,
        start_new_session=True,
    )
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client:
            yield Host(process, client, topic)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.mark.parametrize("name", HOSTS)
def test_every_worker_follows_the_topic(topic, name, capfd):
    command, workers = HOSTS[name]
    with hosting(command, topic) as host:
        host.check_following(workers)
        host.process.terminate()
        assert host.process.wait(20) in CLEAN_EXITS
    output = capfd.readouterr().err
    assert "Traceback" not in output
    assert "--enable-threads" not in output


def test_uwsgi_forks_from_a_process_with_no_thread_of_ours_and_a_later_worker_catches_up(topic):
    with hosting(f"{UWSGI} --master --processes 2", topic) as host:
        host.check_following(2)
        assert "rdk:main\n" not in {
            path.read_text() for path in Path(f"/proc/{host.process.pid}/task").glob("*/comm")
        }
        os.kill(until(host.ask)[0], signal.SIGKILL)
        host.check_following(2)


def test_a_worker_follows_even_if_no_hook_tells_it_of_the_fork(topic):
    with hosting(f"{UWSGI} --master", topic, OWN_HOOK="1") as host:
        host.check_following(1)


def test_a_uwsgi_without_threads_gets_a_warning(monkeypatch, caplog):
    """Since 2.0.27 they cannot be turned off, so this stands in for the module of an older release."""
    older = SimpleNamespace(has_threads=0, worker_id=lambda: 0, masterpid=os.getpid)
    monkeypatch.setitem(sys.modules, "uwsgi", older)
    Scorer.follow("ads.snapshots", {}).close()
    assert "--enable-threads" in caplog.text
