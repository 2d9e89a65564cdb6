import os
import re
import signal
import socket

import pytest

from benchmarks.rig import until
from streamer.broker.cluster import LocalCluster
from streamer.broker.node import free_port
from streamer.errors import StreamerError
from streamer.kafka import topics
from tests.chaos.brokers import PATIENCE_S
from tests.pipeline import Pipeline


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_a_controller_port_that_cannot_be_had_is_named(tmp_path):
    with pytest.raises(StreamerError, match="at least 3 apart"):
        LocalCluster(tmp_path, 9092, nodes=3, controller_port=9094)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        (node,) = LocalCluster(tmp_path, controller_port=port).nodes
        with pytest.raises(StreamerError, match=f"cannot listen on 127.0.0.1:{port}"):
            node.prepare([], "any", [])


@pytest.mark.slow
def test_three_nodes_outlive_the_loss_of_one_and_keep_their_data_over_a_restart(pipeline, tmp_path):
    ports = [free_port() for _ in range(6)]
    while ports[5] != ports[0] + 5:
        ports = [*ports[1:], free_port()]

    def start(*options):
        command = pipeline.start("broker", "--nodes", 3, "--port", ports[0], *options)
        until(lambda: "Node 3" in command.log.read_text() or command.poll() is not None, PATIENCE_S)
        assert command.poll() is None, command.log.read_text()
        return command

    command = start("--controller-port", ports[3])
    assert all(map(is_listening, ports))
    address = re.search(r"ready at (\S+)", command.log.read_text())[1]
    user = Pipeline(address, tmp_path, "user")
    name = user.config.clicks.topic
    topics.create_topic(user.cluster, name, 1)
    user.send("clicks", [b"before"])
    leader = user.cluster.describe(name).partitions[0].leader.id
    os.kill(int(re.search(rf"Node {leader} .* process (\d+)", command.log.read_text())[1]), signal.SIGKILL)
    until(lambda: "the others go on" in command.log.read_text())
    user.send("clicks", [b"after"])
    command.send_signal(signal.SIGINT)
    assert command.wait(PATIENCE_S) == 0
    assert not any(map(is_listening, ports))

    assert "Give --nodes 3" in pipeline.run("broker", "--port", ports[0], ok=False).stderr
    start()
    # A leader that has restarted shows no record until its followers have caught up.
    until(lambda: user.extent(name) == (0, 2), PATIENCE_S)
    assert [message.value() for message in user.messages(name)] == [b"before", b"after"]
