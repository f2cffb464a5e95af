"""Hand-over and reconfiguration. The numbers are those of the rules in CONTRIBUTING.md."""

from itertools import count

import pytest

from coordkit.errors import NewConfigNoQuorumError, ReconfigInProcessError
from coordkit.member.settings import Settings
from coordkit.sim.cluster import server_for
from coordkit.testing.simulator.plan import SUPER_DIGESTS
from coordkit.wire.codes import Op
from coordkit.wire.jute import LONG
from tests.support.scenarios import create, has, history, is_down, reconfig, running, said


def with_spares(scenario, *members):
    for member in members:
        servers = {m: server_for(m) for m in (1, member)}
        scenario.cluster.add(Settings(id=member, servers=servers, join=True, super_digests=SUPER_DIGESTS))
    scenario.start()
    return scenario


def moving_to_3_4_5(seed=0):
    """The change is in the leader's log, and nowhere else yet."""
    scenario = with_spares(running(seed=seed), 4, 5)
    admin = scenario.client(3, admin=True)
    call = admin.submit(reconfig(admin, 3, 4, 5))
    scenario.until(lambda: history(scenario, 3).membership.is_joint)
    return scenario, call


@pytest.mark.parametrize("silent", [(1, 2), (4, 5)], ids=["old", "new"])
def test_rule_11_a_pending_change_commits_only_with_both_majorities(silent):
    scenario, call = moving_to_3_4_5()
    for member in silent:
        scenario.cluster.pause(member)
    scenario.run(1)
    assert history(scenario, 3).committed < history(scenario, 3).last_zxid
    assert not call.done
    scenario.cluster.resume(silent[0])
    scenario.until(lambda: call.done)
    assert b"server.5" in call.result()


@pytest.mark.parametrize("down", [(1, 2), (4, 5)], ids=["old", "new"])
def test_rule_11_a_pending_change_elects_only_with_both_majorities(down):
    scenario, _ = moving_to_3_4_5()
    for member in (*down, 3):
        scenario.cluster.crash(member)
    scenario.cluster.start(3)
    scenario.run(30)
    assert scenario.cluster.leader() is None
    scenario.start(down[0])
    assert history(scenario, 3).membership.voters == {3, 4, 5}


def test_rule_11_a_second_change_is_refused_while_one_is_pending():
    scenario = running()
    first, second = scenario.client(1, admin=True), scenario.client(2, admin=True)
    calls = first.submit(reconfig(first, 2, 3)), second.submit(reconfig(second, 1, 3))
    scenario.until(lambda: all(call.done for call in calls))
    assert calls[0].error is None
    assert isinstance(calls[1].error, ReconfigInProcessError)


def test_rule_11_a_leader_that_crashes_at_any_point_leaves_a_change_that_is_finished():
    for steps in count(0, 2):
        scenario, call = moving_to_3_4_5(seed=steps)
        taken = count()
        scenario.until(lambda: next(taken) == steps)  # noqa: B023
        finished = call.done
        scenario.cluster.crash(3, power_cut=True)
        scenario.until(scenario.cluster.leader)
        create(scenario, scenario.cluster.leader(), "/x")
        scenario.start(3)
        assert all(history(scenario, m).membership.voters == {3, 4, 5} for m in range(1, 6))
        assert has(scenario, 3, "/x")
        if finished:
            assert steps > 10
            return


def test_a_change_that_would_lose_the_quorum_is_refused():
    scenario = running()
    admin = scenario.client(3, admin=True)
    with pytest.raises(NewConfigNoQuorumError):
        admin.do(reconfig(admin, 3, 4, 5))


@pytest.mark.parametrize("comes_back", [False, True])
def test_an_accepted_change_whose_voters_have_gone_does_not_stop_the_ensemble(comes_back):
    scenario = with_spares(running(), 4)
    admin, before = scenario.client(1, admin=True), scenario.checker.committed
    call = admin.submit(reconfig(admin, 1, 4))
    scenario.until(lambda: history(scenario, 1).last_zxid > before)
    scenario.cluster.crash(3)
    scenario.cluster.crash(4)
    scenario.until(lambda: scenario.cluster.leader() == 2)
    create(scenario, 2, "/still-serving")
    if comes_back:
        scenario.start(4)
    scenario.until(lambda: call.done)
    scenario.settle()
    assert type(call.error) is (type(None) if comes_back else NewConfigNoQuorumError)
    assert history(scenario, 2).membership.voters == ({1, 4} if comes_back else {1, 2, 3})
    admin.do(reconfig(admin, 1, 2))


def test_a_leader_that_removes_itself_hands_over():
    scenario = running()
    admin = scenario.client(1, admin=True)
    admin.do(reconfig(admin, 1, 2))
    scenario.until(lambda: scenario.cluster.leader() == 2)
    assert said(scenario, 3, "handed over to 2")


def test_rule_14_a_hand_over_goes_to_the_member_named_and_fails_no_write():
    scenario = running()
    admin, writer = scenario.client(3, admin=True), scenario.client(2)
    scenario.cluster.processes[1].disk_latency = lambda: 0.005
    calls = []
    for number in range(50):
        if number == 10:
            admin.submit(admin.requests.raw(Op.HAND_OVER, LONG.pack(1)))
        calls.append(writer.submit(writer.requests.create("/n", sequence=True)))
        scenario.run(0.001)
    scenario.until(lambda: writer.idle)
    assert scenario.cluster.leader() == 1
    assert [call.result() for call in calls] == [f"/n{number:010}" for number in range(50)]


def test_rule_14_a_hand_over_is_given_up_at_its_deadline():
    scenario = running()
    admin = scenario.client(3, admin=True)
    scenario.cluster.processes[1].disk_latency = lambda: 8
    admin.do(admin.requests.raw(Op.HAND_OVER, LONG.pack(1)))
    call = admin.submit(admin.requests.create("/x"))
    assert 2 <= scenario.until(lambda: call.done) < 2.5
    assert call.result() == "/x"
    assert scenario.cluster.leader() == 3
    assert said(scenario, 3, "did not catch up")


def test_a_leader_that_is_stopped_stays_until_its_successor_can_do_without_it():
    scenario = running()
    scenario.cluster.network.latency = lambda sender: 0.02 if sender.node == 1 else 0.001
    scenario.cluster.stop(3)
    scenario.until(lambda: is_down(scenario, 3))
    assert scenario.cluster.serving() == [1, 2]
    assert history(scenario, 2).current_epoch == 2


def test_a_voter_that_restarts_on_its_way_to_being_the_only_one_keeps_its_seat():
    scenario = running()
    cluster, admin = scenario.cluster, scenario.client(3, admin=True)
    scenario.settle()
    admin.submit(reconfig(admin, 3))
    scenario.until(lambda: history(scenario, 3).membership.is_joint)
    for member in (1, 2, 3):
        cluster.crash(member)
    scenario.start(2, 3)
    assert history(scenario, 3).membership.voters == {3}
