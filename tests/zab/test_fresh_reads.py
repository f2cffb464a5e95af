"""A `sync` is answered without the log, and a read after it is still never stale."""

import pytest

from coordkit.member.connection import Connection
from coordkit.member.syncs import Syncs
from coordkit.testing.linearizability import Violation
from coordkit.testing.simulator.plan import Fault
from coordkit.testing.simulator.run import run_seed
from coordkit.zab import messages as m
from coordkit.zab.confirmations import Confirmations
from coordkit.zab.peer import Peer
from tests.support.planting import Edit, plant
from tests.support.scenarios import create, history, reconfig, role, running


def fresh_look(client, path):
    """The read, and the sync that goes before it."""
    sync = client.submit(client.requests.sync("/"))
    return client.submit(client.requests.exists(path)), sync


def is_answered(sync):
    return sync.done and sync.error is None


@pytest.mark.parametrize(("voters", "via"), [(1, 1), (3, 1), (3, 3), (3, 4), (5, 1), (5, 5)])
def test_rule_10_a_sync_touches_no_disk(voters, via):
    scenario, steps = running(voters, observers=1), []
    client = scenario.client(via)
    scenario.run(2)
    for process in scenario.cluster.processes.values():
        process.disk.before_step = lambda *step: steps.append(step)
    calls = [client.submit(client.requests.sync(f"/{number}")) for number in range(3)]
    assert scenario.until(lambda: calls[-1].done) < 0.0061
    assert [call.result() for call in calls] == ["/0", "/1", "/2"] and not steps


def test_rule_10_a_deposed_leader_and_its_minority_answer_no_sync():
    scenario = running(5, observers=1)
    clients = [scenario.client(member) for member in (1, 5, 6)]
    for client in clients:  # so that there are confirmations from before
        client.do(client.requests.sync("/"))
    scenario.cluster.partition([1, 5, 6], [2, 3, 4])
    for member in 1, 5, 6:
        scenario.cluster.pause(member)
    scenario.until(lambda: scenario.cluster.leader() == 4)
    create(scenario, 4, "/x")
    for member in 1, 5, 6:
        scenario.cluster.resume(member)
    looks = [fresh_look(client, "/x") for client in clients]
    scenario.run(0.1)
    assert role(scenario, 5).serving and not any(is_answered(sync) for _, sync in looks)
    scenario.cluster.heal()
    scenario.until(lambda: all(read.done for read, _ in looks))
    assert all(read.result() for read, _ in looks)


def test_rule_10_a_sync_sees_a_write_that_a_follower_committed_before_the_leader():
    scenario = running()
    writer, reader = scenario.client(1), scenario.client(2)
    scenario.cluster.processes[2].disk_latency = lambda: 0.2
    scenario.cluster.processes[1].disk_latency = lambda: 0.01
    write = writer.submit(writer.requests.create("/x"))
    scenario.run(0.005)
    scenario.cluster.partition(1, 3, one_way=True)
    scenario.until(lambda: write.done)
    assert history(scenario, 3).committed < write.zxid
    read, _ = fresh_look(reader, "/x")
    scenario.until(lambda: read.done)
    assert read.result()


def test_rule_10_during_a_change_of_membership_both_majorities_confirm():
    scenario = running(3, observers=2)
    admin, client = scenario.client(3, admin=True), scenario.client(3)
    admin.submit(reconfig(admin, 3, 4, 5))
    scenario.until(lambda: history(scenario, 3).membership.is_joint)
    scenario.cluster.partition(3, [4, 5])
    _, sync = fresh_look(client, "/")
    scenario.run(0.2)
    assert role(scenario, 3)._confirmations.questions and not sync.done
    scenario.cluster.heal()
    scenario.until(lambda: is_answered(sync))


def test_rule_10_an_answer_covers_no_sync_that_came_after_its_question():
    scenario = running()
    writer, reader = scenario.client(3), scenario.client(1)
    reader.submit(reader.requests.sync("/"))
    scenario.until(lambda: scenario.cluster.member(1).clients.syncs.asked)
    scenario.cluster.network.latency = lambda sender: (
        0.1 if (sender.node, sender.other.node) == (3, 1) else 0.001
    )
    scenario.run(0.002)
    scenario.cluster.network.latency = lambda sender: (
        0.2 if (sender.node, sender.other.node) == (3, 1) else 0.001
    )
    writer.do(writer.requests.create("/x"))
    read, _ = fresh_look(reader, "/x")
    scenario.until(lambda: read.done)
    assert read.result()


def test_rule_26_a_sync_keeps_its_place_among_reads_and_writes():
    scenario = running(5)
    client = scenario.client(1)
    requests, order = client.requests, []
    client.do(requests.create("/x", b"0"))
    calls = []
    for value in b"1", b"2":
        calls += requests.sync("/"), requests.get("/x"), requests.sync("/"), requests.set("/x", value)
    for call in (calls := [*calls, requests.sync("/"), requests.get("/x")]):
        client.submit(call, order.append)
    scenario.run(0.1)
    assert order == calls and [call.result()[0] for call in calls[1::4]] == [b"0", b"1", b"2"]


@pytest.mark.parametrize("fate", ["crash", "stop"])
def test_rule_10_a_sync_outlasts_its_leader_on_the_same_connection(fate):
    scenario = running()
    client = scenario.client(1)
    end = client.end
    scenario.cluster.partition(1, 3, one_way=True)
    _, sync = fresh_look(client, "/")
    scenario.run(0.01)
    getattr(scenario.cluster, fate)(3)
    scenario.until(lambda: sync.done)
    assert is_answered(sync) and client.end is end


@pytest.mark.parametrize(("old", "via", "logged"), [(3, 1, True), (2, 3, True), (2, 1, False)])
def test_rule_10_a_sync_that_needs_an_earlier_release_goes_through_the_log(monkeypatch, old, via, logged):
    status, received = Peer.status, Peer.received

    def as_of_old(peer, link, message):
        assert peer.id != old or not isinstance(message, m.AskLatest | m.Confirm)
        received(peer, link, message)

    monkeypatch.setattr(Peer, "status", lambda peer: status(peer)._replace(version=2 + (peer.id != old)))
    monkeypatch.setattr(Peer, "received", as_of_old)
    scenario = running()
    client = scenario.client(via)
    scenario.run(2)
    before = history(scenario, 3).last_zxid
    assert client.do(client.requests.sync("/a")) == "/a"
    assert history(scenario, 3).last_zxid == before + logged


NO_CONFIRMATION = Edit(Confirmations.pursue, "if membership.is_quorum(own + loyal):", "if True:")
DEPOSED = test_rule_10_a_deposed_leader_and_its_minority_answer_no_sync
BUGS = {
    "no confirmation": (DEPOSED, NO_CONFIRMATION),
    "an old confirmation counts": (
        DEPOSED,
        Edit(Confirmations.pursue, "confirmed_round >= question.round", "confirmed_round"),
    ),
    "the old voters alone confirm": (
        test_rule_10_during_a_change_of_membership_both_majorities_confirm,
        Edit(Confirmations.pursue, "self._history.membership", "self._history.committed_membership"),
    ),
    "the answer is the leader's last commit": (
        test_rule_10_a_sync_sees_a_write_that_a_follower_committed_before_the_leader,
        Edit(Confirmations.ask, "last_zxid", "committed"),
    ),
    "the member does not wait until it has applied that": (
        test_rule_10_a_sync_sees_a_write_that_a_follower_committed_before_the_leader,
        Edit(Syncs.answer, " and self.told[0][0] <= applied", ""),
    ),
    "a sync joins a question that is under way": (
        test_rule_10_an_answer_covers_no_sync_that_came_after_its_question,
        Edit(Connection.answer_syncs, " and self._syncs[0][0] <= question", ""),
    ),
    "a write passes a sync": (
        test_rule_26_a_sync_keeps_its_place_among_reads_and_writes,
        Edit(Connection._parse, "self.log_syncs()", "pass"),
    ),
}


@pytest.mark.parametrize("bug", BUGS)
def test_a_scenario_catches(bug, monkeypatch):
    scenario, edit = BUGS[bug]
    plant(monkeypatch, edit)
    with pytest.raises((AssertionError, Violation)):
        scenario()


def test_aimed_seeds_catch_a_leader_that_is_not_confirmed(monkeypatch):
    plan = {"voters": 3, "faults": (Fault.DEPOSED_LEADER,), "sync_limit": 4, "fault_gap": 4, "value_bytes": 0}
    with monkeypatch.context() as patch:
        plant(patch, NO_CONFIRMATION)
        caught = next(seed for seed in range(100) if run_seed(seed, **plan).broken == "linearizability")
    assert run_seed(caught, **plan).failure is None
