"""What a learner reports, and when."""

from msgspec.structs import replace

from streamer.formats.control import Status
from streamer.kafka.control import Control
from tests.simulation.cluster import Group
from tests.simulation.learners import LearnerProcess
from tests.simulation.world import SECOND, World


def turn_with_its_lease(process):
    process.member.known = process.group.leases[process.member]
    process.loop.turn()


def test_a_learner_that_takes_over_reports_that_it_runs_without_waiting_for_its_heartbeat(tmp_path):
    world = World(features={"categorical": ["ad"], "bits": 8}, state_dir=str(tmp_path))
    group = Group(world.cluster, lambda: 1)
    world.cluster.groups.append(group)
    processes = [
        LearnerProcess(world, group, replace(world.config, state_dir=tmp_path / name)) for name in "ab"
    ]
    for process in processes:
        turn_with_its_lease(process)
    standby, leader = sorted(processes, key=lambda process: process.loop.report.active)
    leader.loop.finish()
    leader.stop()
    control = Control(world.cluster.own.open("control"))
    control.sync()
    assert not control.get(Status, "default").running

    world.cluster.now_ms += 2 * SECOND
    turn_with_its_lease(standby)
    control.sync()
    assert control.get(Status, "default").running
    standby.stop()
