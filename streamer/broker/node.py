"""Starts and stops one KRaft node."""

import base64
import socket
import subprocess
import time
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from streamer.broker.runtime import java_command
from streamer.errors import StreamerError
from streamer.kafka.clients import BrokerError, connect

_HOST = "127.0.0.1"
_START_TIMEOUT_S = 120
_STOP_TIMEOUT_S = 30
_JAVA_OPTIONS = [
    "-Xmx1g",
    "-XX:+UseSerialGC",
    "-Djava.net.preferIPv4Stack=true",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
]
# Java takes over the shell's process id, and is stopped when standard input closes. That also happens
# when this process is killed outright, so no broker is ever left behind.
_TETHER = ["/bin/sh", "-c", 'exec 3<&0; (read _ <&3; kill $$) & exec "$@"', "sh"]


def free_port() -> int:
    with socket.create_server((_HOST, 0)) as server:
        return int(server.getsockname()[1])


class LocalBroker:
    """Keeps its data in `folder`. `settings` are further broker properties; `scram` are users to add."""

    def __init__(
        self,
        folder: Path,
        port: int | None = None,
        settings: Mapping[str, object] = {},
        scram: Sequence[str] = (),
    ) -> None:
        self.folder = folder.absolute()
        self.port = port or free_port()
        self.address = f"{_HOST}:{self.port}"
        self._settings = settings
        self._scram = scram
        self._log = self.folder / "broker.log"
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        try:
            socket.create_server((_HOST, self.port)).close()
        except OSError as error:
            raise StreamerError(
                f"cannot listen on {self.address}: {error.strerror}. Choose another port."
            ) from None
        java = [*java_command(), *_JAVA_OPTIONS]
        properties = str(self._write_properties())
        with self._log.open("ab") as output:
            if not (self.folder / "data" / "meta.properties").exists():
                cluster = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
                users = [f"--add-scram={user}" for user in self._scram]
                tool = [
                    "kafka.tools.StorageTool",
                    "format",
                    f"--cluster-id={cluster}",
                    "-c",
                    properties,
                    *users,
                ]
                if subprocess.run(
                    [*java, "-XX:TieredStopAtLevel=1", *tool], stdout=output, stderr=output
                ).returncode:
                    raise self._failure("could not prepare its folder")
            self._process = subprocess.Popen(
                [*_TETHER, *java, "kafka.Kafka", properties],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        try:
            self._await_answer(self._process)
        except BaseException:
            self.stop(abruptly=True)
            raise

    def wait(self) -> None:
        """Block while the broker runs. It never ends by itself unless something is wrong."""
        if self._process is not None:
            self._process.wait()
            raise self._failure("stopped")

    def stop(self, abruptly: bool = False) -> None:
        process, self._process = self._process, None
        if process is None:
            return
        try:
            if abruptly:
                process.kill()
            process.communicate(timeout=_STOP_TIMEOUT_S)
        finally:
            process.kill()
            process.wait()

    def _write_properties(self) -> Path:
        controller = f"{_HOST}:{free_port()}"
        settings = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": "PLAINTEXT://{address},CONTROLLER://{controller}",
            "log.dir": self.folder / "data",
            "auto.create.topics.enable": "false",
            "group.initial.rebalance.delay.ms": 0,
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "share.coordinator.state.topic.replication.factor": 1,
            "share.coordinator.state.topic.min.isr": 1,
            "broker.heartbeat.interval.ms": 500,
            "broker.session.timeout.ms": 6000,
            **self._settings,
        }
        settings["listeners"] = str(settings["listeners"]).format(address=self.address, controller=controller)
        self.folder.mkdir(parents=True, exist_ok=True)
        path = self.folder / "broker.properties"
        # Java reads this file as Latin-1 with \u escapes.
        path.write_bytes(
            b"".join(
                f"{k}={v}".encode("unicode_escape").replace(b"\\x", b"\\u00") + b"\n"
                for k, v in settings.items()
            )
        )
        return path

    def _await_answer(self, process: subprocess.Popen[bytes]) -> None:
        deadline_s = time.monotonic() + _START_TIMEOUT_S
        while process.poll() is None and time.monotonic() < deadline_s:
            try:
                socket.create_connection((_HOST, self.port), timeout=1).close()
                if connect({"bootstrap.servers": self.address}, 2).list_topics(timeout=5).brokers:
                    return
            except (OSError, BrokerError):
                pass
            time.sleep(0.1)
        raise self._failure("did not start")

    def _failure(self, what: str) -> StreamerError:
        lines = self._log.read_text(errors="replace").splitlines()
        causes = (
            [line for line in lines if "Exception" in line and not line.startswith("\t")] or lines or [""]
        )
        return StreamerError(f"the broker {what}: {causes[-1][:300]} (see {self._log})")
