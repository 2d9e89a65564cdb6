"""Starts and stops the process of one Kafka node."""

import itertools
import os
import re
import socket
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from streamer.errors import StreamerError
from streamer.kafka.cluster import Cluster
from streamer.kafka.errors import BrokerError

HOST = "127.0.0.1"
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
_TETHER = ["/bin/sh", "-c", 'exec 3<&0; (read _ <&3; kill -9 $$) & exec "$@"', "sh"]
#: Below the ports that the system gives to outgoing connections, which could take that of a stopped node.
_PORTS = range(20_000, 32_000)
#: Each process starts somewhere else, so that two of them do not pick the same port before either listens.
_port_numbers = itertools.count(os.getpid() * 101)


def free_port() -> int:
    while True:
        port = _PORTS[next(_port_numbers) % len(_PORTS)]
        with suppress(OSError), socket.create_server((HOST, port)):
            return port


def _check_port(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except (OSError, OverflowError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise StreamerError(f"cannot listen on {HOST}:{port}: {cause}. Choose another port.") from None


class Node:
    """In `settings`, "{address}" and "{controller}" under "listeners" stand for this node's own."""

    def __init__(
        self, folder: Path, node_id: int, port: int, controller_port: int, settings: Mapping[str, object]
    ) -> None:
        self.folder = folder
        self.id = node_id
        self.port = port
        self.address = f"{HOST}:{port}"
        self._controller_port = controller_port
        self.process: subprocess.Popen[bytes] | None = None
        controller = f"{HOST}:{controller_port}"
        listeners = str(settings["listeners"]).format(address=self.address, controller=controller)
        self._settings = {**settings, "node.id": node_id, "listeners": listeners, "log.dir": folder / "data"}
        self._properties = folder / "broker.properties"
        self._log = folder / "broker.log"
        self._java: list[str] = []

    @property
    def is_running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def cluster_id(self) -> str | None:
        """None until the folder is formatted."""
        stored = self.folder / "data" / "meta.properties"
        found = re.search(r"cluster\.id=(\S+)", stored.read_text()) if stored.exists() else None
        return found[1] if found else None

    def prepare(self, java: Sequence[str], cluster_id: str, scram: Sequence[str]) -> None:
        """Write the node's settings, and format its folder if that is new."""
        _check_port(self.port)
        _check_port(self._controller_port)
        self._java = [*java, *_JAVA_OPTIONS]
        self.folder.mkdir(parents=True, exist_ok=True)
        # Java reads this file as Latin-1 with \u escapes.
        lines = [f"{key}={value}".encode("unicode_escape") for key, value in self._settings.items()]
        self._properties.write_bytes(b"\n".join(lines).replace(b"\\x", b"\\u00"))
        if self.cluster_id():
            return
        tool = [*self._java, "-XX:TieredStopAtLevel=1", "kafka.tools.StorageTool", "format"]
        options = [f"--cluster-id={cluster_id}", "-c", str(self._properties)]
        users = [f"--add-scram={user}" for user in scram]
        with self._log.open("ab") as output:
            if subprocess.run([*tool, *options, *users], stdout=output, stderr=output).returncode:
                raise self.failure("could not prepare its folder")

    def launch(self) -> None:
        with self._log.open("ab") as output:
            self.process = subprocess.Popen(
                [*_TETHER, *self._java, "kafka.Kafka", str(self._properties)],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def await_answer(self) -> None:
        deadline_s = time.monotonic() + _START_TIMEOUT_S
        while self.is_running and time.monotonic() < deadline_s:
            with suppress(OSError, BrokerError):
                socket.create_connection((HOST, self.port), timeout=1).close()
                Cluster.connect({"bootstrap.servers": self.address}, timeout_s=2)
                return
            time.sleep(0.1)
        raise self.failure("did not start")

    def stop(self, abruptly: bool = False) -> None:
        process = self.process
        self.process = None
        if process is None:
            return
        if not abruptly:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(_STOP_TIMEOUT_S)
        process.kill()
        process.communicate()

    def failure(self, what: str) -> StreamerError:
        lines = self._log.read_text(errors="replace").splitlines() or [""]
        exceptions = [line for line in lines if "Exception" in line and not line.startswith("\t")]
        cause = (exceptions or lines)[-1]
        return StreamerError(f"the broker {what}: {cause[:300]} (see {self._log})")
