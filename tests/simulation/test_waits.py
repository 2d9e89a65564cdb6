"""A loop that is outside its group must wait in every turn, or it keeps a core busy until Kafka is back."""

from unittest.mock import Mock

from tests.simulation.cluster import Group
from tests.simulation.learners import LearnerProcess
from tests.simulation.logs import MemoryLog
from tests.simulation.world import MINUTE, NOW, World, traffic


def test_a_joiner_that_loses_its_lease_waits_in_every_turn():
    world = World()
    world.run(MINUTE, turns=20)
    ((member, loop),) = world.loops.items()
    assert loop._assignment.joiner
    member.lease = Mock(return_value=None)
    for _ in range(3):
        member.lease.reset_mock()
        loop.turn()
        assert sum(call.args[0] for call in member.lease.call_args_list) >= 0.1


def test_a_learner_that_loses_its_lease_during_an_upload_waits_in_every_turn(tmp_path, monkeypatch):
    world = World(features={"categorical": ["ad"], "bits": 8}, state_dir=str(tmp_path))
    world.live(*traffic(NOW, 500, 10))
    world.settle()
    group = Group(world.cluster, lambda: 1)
    world.cluster.groups.append(group)
    process = LearnerProcess(world, group, world.config)
    loop = process.loop
    # The upload never gets on, and the leader's next report fails, since the group has given up on it.
    monkeypatch.setattr(loop._publisher, "send_some", Mock())
    while not loop._publisher.is_sending:
        process.turn()
    process.member.deaf = True
    group.expel(process.member)
    world.cluster.now_ms += MINUTE
    process.turn()
    process.member.known = None

    waits_s = []
    read = MemoryLog.read
    monkeypatch.setattr(
        MemoryLog, "read", lambda log, *arguments: waits_s.append(arguments[-1]) or read(log, *arguments)
    )
    for _ in range(3):
        waits_s.clear()
        loop.turn()
        assert sum(waits_s) >= 0.1
    process.stop()
