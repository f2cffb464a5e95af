"""What a write waits for, in round trips and fsyncs, and what a follower may conclude from its witnesses."""

import pytest

from coordkit.testing.simulator.scenario import LATENCY
from coordkit.zab import messages as m
from tests.support.scenarios import Puppet, has, history, reconfig, role, running

FSYNC = 2 * LATENCY
FLOOR = 2 * LATENCY + FSYNC


def with_slow_disks(voters):
    scenario = running(voters)
    for process in scenario.cluster.processes.values():
        process.disk_latency = lambda: FSYNC
    return scenario


def floors_for_a_write(scenario, client):
    scenario.run(0.02)
    call = client.submit(client.requests.set("/", b"x"))
    return (scenario.until(lambda: call.done) - 2 * LATENCY) / FLOOR


@pytest.mark.parametrize(("voters", "floors"), [(3, 1), (4, 1.25), (5, 1.25), (7, 1.25)])
def test_a_write_through_a_follower_waits_for_one_fsync_and_no_relay(voters, floors):
    scenario = with_slow_disks(voters)
    for member in range(1, voters):
        assert floors_for_a_write(scenario, scenario.client(member)) == pytest.approx(floors)


def test_a_witness_that_stops_costs_one_relay_and_is_replaced():
    for stopped in (2, 3, 4):
        scenario = with_slow_disks(5)
        client = scenario.client(1)
        scenario.cluster.pause(stopped)
        assert floors_for_a_write(scenario, client) <= 1.5001
        assert floors_for_a_write(scenario, client) == pytest.approx(1.25)


def test_a_witness_gives_up_a_dead_link_to_the_follower_and_dials_again():
    scenario = with_slow_disks(5)
    cluster, client = scenario.cluster, scenario.client(1)
    cluster.partition((2, 3, 4), 1, one_way=True)
    witness, _ = witness_for_a_write(scenario, client, "/a")
    peer = cluster.member(witness).peer
    scenario.until(lambda: peer.mesh.contacts[1].status is None, timeout=2 * peer.timing.sync_timeout)
    cluster.network.unblock({(member, 1) for member in (2, 3, 4)})
    scenario.until(lambda: peer.mesh.contacts[1].status)
    assert floors_for_a_write(scenario, client) == pytest.approx(1.25)


def logged_by_two_of_five():
    """Only the leader and member 1 have /a on disk."""
    scenario = running(5)
    client = scenario.client(1)
    scenario.run(0.02)
    for member in (2, 3, 4):
        scenario.cluster.pause(member)
    client.submit(client.requests.create("/a"))
    scenario.run(0.02)
    own = history(scenario, 1)
    assert own.last_zxid > own.committed
    return scenario, m.Logged(own.current_epoch, scenario.cluster.member(5).peer.incarnation, own.last_zxid)


def test_rule_40_a_witness_counts_only_under_the_same_leader():
    scenario, news = logged_by_two_of_five()
    witness = Puppet(scenario, 2, 1)
    witness.send(news._replace(epoch=news.epoch + 1, zxid=news.zxid + (1 << 32)))
    witness.send(news._replace(leader_incarnation=news.leader_incarnation + 1))
    assert not has(scenario, 1, "/a")
    scenario.checker.ledger.logged(scenario.cluster.member(2).directory, history(scenario, 1).uncommitted())
    witness.send(news)
    assert has(scenario, 1, "/a")


def test_rule_40_a_witness_counts_only_from_its_seat():
    scenario, news = logged_by_two_of_five()
    stranger = Puppet(scenario, 2, 1)
    scenario.cluster.member(1).peer.mesh.visitors[stranger.end.other.tag].directory_id += 1
    stranger.send(news)
    assert not has(scenario, 1, "/a")


def test_rule_40_witnesses_need_both_majorities_during_a_change_of_membership():
    scenario = running(5, 2)
    client, admin = scenario.client(1), scenario.client(5, admin=True)
    admin.submit(reconfig(admin, 3, 4, 5, 6, 7, observers=(1, 2)))
    scenario.until(lambda: history(scenario, 5).membership.is_joint)
    for member in (3, 4, 6, 7):
        scenario.cluster.pause(member)
    client.submit(client.requests.create("/a"))
    scenario.run(0.1)
    assert history(scenario, 2).last_zxid == history(scenario, 5).last_zxid
    assert not has(scenario, 1, "/a")


def witness_for_a_write(scenario, client, path):
    """The witness and the call, as soon as it is asked. Its disk must be slow."""
    scenario.run(0.02)
    call = client.submit(client.requests.create(path))

    def asked():
        return [member for member in (2, 3, 4) if role(scenario, member)._witnesses.owed]

    scenario.until(asked)
    return asked()[0], call


def test_rule_40_a_write_that_the_leader_never_logged_outlives_it_and_the_follower_that_answered():
    scenario = with_slow_disks(5)
    cluster, client = scenario.cluster, scenario.client(1)
    scenario.run(0.02)
    cluster.processes[5].disk_latency = lambda: 1.0
    cluster.partition((2, 3, 4), 5, one_way=True)
    first, call = witness_for_a_write(scenario, client, "/a")
    cluster.network.unblock({(min({2, 3, 4} - {first}), 5)})  # so that it is the next witness
    scenario.run(0.02)
    assert not call.done
    second, _ = witness_for_a_write(scenario, client, "/b")
    scenario.run(0.02)
    assert second != first
    assert call.done
    assert role(scenario, 5)._broadcast.logged < history(scenario, 1).committed
    assert not has(scenario, 5, "/a")
    for member in (1, 5):
        cluster.crash(member, power_cut=True)
    scenario.until(lambda: cluster.leader() in (2, 3, 4))
    assert has(scenario, cluster.leader(), "/a")


def test_rule_40_a_witness_that_has_left_its_leader_says_nothing_of_a_late_fsync():
    scenario = with_slow_disks(5)
    cluster, client = scenario.cluster, scenario.client(1)
    for member in (2, 3, 4):
        cluster.processes[member].disk_latency = lambda: 0.05
    witness, call = witness_for_a_write(scenario, client, "/a")
    cluster.partition((2, 3, 4), 5, one_way=True)
    cluster.processes[witness].call(lambda: cluster.member(witness).peer.start_election("forced"))
    scenario.run(0.1)
    assert history(scenario, witness).writes_done == history(scenario, witness).writes_issued
    assert not call.done


def test_rule_40_a_write_committed_under_the_old_voters_outlives_a_change_that_the_follower_missed():
    scenario = running(5, 2)
    cluster, client, admin = scenario.cluster, scenario.client(1), scenario.client(5, admin=True)
    scenario.run(0.02)
    cluster.partition((2, 3, 4), 1, one_way=True)
    call = client.submit(client.requests.create("/a"))
    own = history(scenario, 1)
    scenario.until(lambda: own.last_zxid > own.committed)
    scenario.run(LATENCY / 2)  # for the leader's word on its own disk
    cluster.partition(5, 1, one_way=True)
    admin.do(reconfig(admin, 5, 6, 7, observers=(1, 2, 3, 4)))
    scenario.until(lambda: history(scenario, 5).membership_settled)
    cluster.crash(5, power_cut=True)
    assert not call.done
    cluster.network.unblock({(member, 1) for member in (2, 3, 4)})
    scenario.run(0.005)
    assert call.done
    assert own.membership.voters == {1, 2, 3, 4, 5}
    scenario.until(lambda: cluster.leader() in (6, 7))
    assert has(scenario, cluster.leader(), "/a")
