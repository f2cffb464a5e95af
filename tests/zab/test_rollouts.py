"""With `discover`, an orchestrator stops the next replica as soon as a newcomer serves."""

import attrs
import pytest

from coordkit.testing.simulator.plan import SUPER_DIGESTS
from coordkit.testing.simulator.replicas import address_of
from coordkit.wire import encode_requests
from coordkit.wire.codes import Op
from tests.support.scenarios import has, history
from tests.zab.test_discovery import REPLACE_AFTER, Fleet, started


def renew(fleet, place):
    fleet.stop(place)
    fleet.replicas.replace(fleet.cluster.processes[place])


def hide(fleet, place):
    """It can call out, and nobody can call it, until the result is called."""
    by_address, address = fleet.cluster.by_address, address_of(fleet.cluster.processes[place])
    del by_address[address]
    return lambda: by_address.update({address: place})


def three_of_four():
    fleet = Fleet(4)
    fleet.listed.remove(4)
    fleet.start(1, 2, 3)
    fleet.listed.add(4)
    return fleet, min({1, 2, 3} - {fleet.cluster.leader()})


@pytest.mark.parametrize("fsync_seconds", [0.01, 0.4, 1.6])
def test_a_newcomer_serves_only_once_it_has_the_absent_voters_vote(fsync_seconds):
    fleet = started(3)
    cluster = fleet.cluster
    for process in cluster.processes.values():
        process.disk_latency = lambda: fsync_seconds
    for place in sorted(fleet.listed, key=lambda place: place == cluster.leader()):
        renew(fleet, place)
        cluster.start(place)
        fleet.until(lambda: place in cluster.serving())  # noqa: B023
        membership = history(fleet, place).committed_membership
        assert membership.voters == fleet.checker.ids(fleet.listed)
    fleet.until(fleet.replicas.settled)
    assert has(fleet, 1, "/kept")


@pytest.mark.parametrize("replaces_a_voter", [True, False])
def test_a_newcomer_that_cannot_be_called_does_not_serve_and_says_why(replaces_a_voter):
    fleet, voter = three_of_four()
    if replaces_a_voter:
        fleet.stop(voter)
    show = hide(fleet, 4)
    fleet.cluster.start(4)
    assert not fleet.cluster.scheduler.run_until(lambda: 4 in fleet.cluster.serving(), 20)
    assert "once the leader can call it at 10.0.0.4:2888" in fleet.problem(4)
    show()
    fleet.until(lambda: 4 in fleet.cluster.serving(), timeout=3)
    assert (4 in fleet.voters) == replaces_a_voter


def test_a_newcomer_waits_for_the_vote_of_a_voter_that_has_just_lost_power():
    fleet, voter = three_of_four()
    fleet.cluster.crash(voter, power_cut=True)
    fleet.cluster.start(4)
    fleet.run(REPLACE_AFTER / 2)
    assert f"waits until voters [100{voter}] are back" in fleet.problem(4)
    fleet.until(lambda: 4 in fleet.cluster.serving())
    assert 4 in fleet.voters


def test_an_observer_that_is_no_newcomer_serves_while_a_voter_is_absent():
    fleet = started(4)
    (observer,) = fleet.listed - fleet.voters
    fleet.cluster.crash(fleet.cluster.leader(), power_cut=True)
    fleet.cluster.restart(observer)
    fleet.until(lambda: observer in fleet.cluster.serving(), timeout=REPLACE_AFTER / 3)
    assert observer not in fleet.voters


def test_a_reconfig_is_not_taken_for_the_change_that_the_leader_is_making():
    fleet = Fleet(4)
    cluster = fleet.cluster
    for process in cluster.processes.values():
        process.settings = attrs.evolve(process.settings, super_digests=SUPER_DIGESTS)
        process.disk_latency = lambda: 0.01
    fleet.start()
    leader = cluster.leader()
    admin = fleet.client(leader, admin=True)
    cluster.stop(min(fleet.voters - {leader}))
    fleet.until(lambda: history(fleet, leader).membership.is_joint)
    change = encode_requests.reconfig("server.77=10.9.9.9:2888:0:observer", None, None, -1)
    assert b"server.77" in admin.do(admin.requests.raw(Op.RECONFIG, change))
