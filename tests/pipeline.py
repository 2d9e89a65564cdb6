"""One test's own topics, configuration and processes on a real broker."""

import io
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import msgpack
import msgspec
from confluent_kafka import KafkaError, TopicPartition

from benchmarks.rig import to_toml
from streamer import Scorer
from streamer.admin.examples import write_json_lines
from streamer.admin.models import open_models
from streamer.admin.status import read_status
from streamer.config import load_config
from streamer.kafka import clients, topics
from streamer.kafka.cluster import Cluster
from streamer.run import ROLES, Service


def wait_until(condition, timeout_s=90):
    deadline_s = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline_s, "it did not happen in time"
        time.sleep(0.05)


def read_examples(config):
    """The lines that `streamer examples` prints."""
    lines = io.BytesIO()
    write_json_lines(config, lines)
    return [json.loads(line) for line in lines.getvalue().splitlines()]


class Pipeline:
    def __init__(self, address, folder, name):
        self.folder = folder
        self.path = folder / "streamer.toml"
        self.processes = []
        self.settings = {
            "name": name,
            "kafka": {"bootstrap.servers": address},
            "impressions": {"topic": f"{name}-impressions"},
            "clicks": {"topic": f"{name}-clicks"},
            "features": {"categorical": ["ad"], "bits": 16},
        }
        self.configure()
        self.cluster = Cluster.connect(self.config.kafka)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
            process.wait()

    def configure(self, **changes):
        """Merge keys and tables into streamer.toml. [features] is replaced whole."""
        for key, value in changes.items():
            merge = isinstance(value, dict) and key != "features"
            self.settings[key] = {**self.settings.get(key, {}), **value} if merge else value
        self.path.write_text(to_toml(self.settings), encoding="utf-8")
        self.config = load_config(self.path)
        return self.config

    def create_topics(self, impressions=2, clicks=2):
        topics.create_topic(self.cluster, self.config.impressions.topic, impressions)
        topics.create_topic(self.cluster, self.config.clicks.topic, clicks)

    def extent(self, name):
        """The first and the end offset of a topic with one partition."""
        topic = self.cluster.topic(name)
        return self.cluster.first_offsets(topic)[0], self.cluster.end_offsets(topic)[0]

    def send(self, source, events, producer=None, **where):
        """Produce to "impressions" or "clicks". Dicts are encoded and keyed by id; the rest go as is."""
        source = getattr(self.config, source)
        encode = msgpack.packb if source.format == "msgpack" else json.dumps
        if producer is None:
            producer = clients.producer(self.config.kafka)
        for event in events:
            if isinstance(event, dict):
                producer.produce(source.topic, encode(event), str(event.get("id")), **where)
            else:
                producer.produce(source.topic, event, **where)
            if len(producer) > 50_000:
                producer.flush()
        assert producer.flush(60) == 0

    def messages(self, topic):
        """Every committed message of a topic."""
        first = self.cluster.first_offsets(self.cluster.topic(topic))
        consumer = clients.consumer(self.config.kafka, "tests")
        consumer.assign([TopicPartition(topic, partition, offset) for partition, offset in first.items()])
        found, reading = [], set(first)
        while reading:
            for message in consumer.consume(10_000, 0.05):
                if message.error():
                    assert message.error().code() == KafkaError._PARTITION_EOF, message.error()
                    reading.discard(message.partition())
                else:
                    found.append(message)
        consumer.close()
        return found

    def drain(self, *roles, **changes):
        """Run the service in this process until the topics are worked off. Returns the status."""
        config = msgspec.structs.replace(self.config, **changes)
        Service(config, roles or ROLES, drain=True).run()
        return read_status(config)

    @contextmanager
    def serving(self, *roles, **changes):
        """Run the service in a thread of this process."""
        service = Service(msgspec.structs.replace(self.config, **changes), roles or ROLES)
        with ThreadPoolExecutor() as threads:
            running = threads.submit(service.run)
            try:
                yield service
            finally:
                service.stop()
                running.result()

    def models(self, action, *arguments):
        """Call a method of `ModelAdmin`, as a `streamer models` command does."""
        with open_models(self.config) as models:
            return getattr(models, action)(*arguments)

    def status(self):
        return read_status(self.config)

    def scorer(self, **options):
        return Scorer.subscribe(self.config.topic("snapshots"), self.config.kafka, **options)

    def run(self, *arguments, ok=True, input=None):
        """Run a `streamer` command in this pipeline's folder."""
        command = [sys.executable, "-m", "streamer", *map(str, arguments)]
        done = subprocess.run(
            command, cwd=self.folder, input=input, capture_output=True, text=True, timeout=280
        )
        assert (done.returncode == 0) == ok, done.stderr
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def start(self, *arguments, env=None):
        """Start a `streamer` command; its log goes to `process.log`."""
        log = self.folder / f"process-{len(self.processes)}.log"
        with log.open("w") as output:
            command = [sys.executable, "-m", "streamer", *map(str, arguments)]
            process = subprocess.Popen(command, cwd=self.folder, stderr=output, stdout=output, env=env)
        process.log = log
        self.processes.append(process)
        return process
