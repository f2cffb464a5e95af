"""A member whose history or tree is unlike its ensemble's does not serve, and says why."""

import copy

import pytest

from coordkit.member.audit import Audit
from coordkit.store import commands
from coordkit.store.machine import Machine
from coordkit.testing.simulator.scenario import Scenario
from coordkit.zab import lineage
from coordkit.zab import messages as m
from tests.support.planting import Edit, plant
from tests.support.scenarios import create, dismiss_checker, has, history, is_down, role, said


def unchecked(*arguments, **settings):
    scenario = Scenario(*arguments, **settings)
    dismiss_checker(scenario)
    scenario.cluster.start()
    scenario.run(2)
    assert scenario.cluster.leader() == 3
    return scenario


def stopped(scenario):
    return {member: str(p.failure) for member, p in scenario.cluster.processes.items() if p.failure}


def right(scenario):
    """Those that serve with /x as it was created."""
    trees = {
        member: scenario.cluster.member(member).machine.state.tree for member in scenario.cluster.serving()
    }
    return [member for member, tree in trees.items() if tree.nodes[b"/x"].startswith(bytes(4))]


def spoil(scenario, member):
    """As any bug might."""
    tree = scenario.cluster.member(member).machine.state.tree
    tree.set_data(b"/x", tree.nodes[b"/x"], b"\0\0\0\1%d" % member, -1, 0, 0)


def fork(writes_before, writes_after, **settings):
    """Members 2 and 3 go back to old copies and repeat an epoch. Then member 1 returns from the first."""
    scenario = unchecked(**settings)
    cluster = scenario.cluster

    def crash_all():
        for member in (1, 2, 3):
            cluster.crash(member)

    def run_an_epoch(members, paths):
        cluster.start(*members)
        scenario.run(3)
        create(scenario, 3, *paths)
        scenario.run(1)
        return history(scenario, 3).current_epoch

    crash_all()
    copies = {member: copy.deepcopy(cluster.processes[member].disk) for member in (2, 3)}
    epoch = run_an_epoch((1, 2, 3), [f"/first{n}" for n in range(writes_before)])
    crash_all()
    for member, disk in copies.items():
        cluster.processes[member].disk = disk
    assert run_an_epoch((2, 3), [f"/other{n}" for n in range(writes_after)]) == epoch
    cluster.start(1)
    served = scenario.cluster.scheduler.run_until(lambda: 1 in cluster.serving(), 10)
    return scenario, served


@pytest.mark.parametrize(
    ("before", "after", "settings"),
    [(3, 3, {}), (3, 9, {}), (9, 3, {}), (3, 9, {"log_cache_bytes": 0})],
    ids=["equal zxids", "DIFF", "TRUNC", "SNAP"],
)
def test_rule_34_a_member_from_another_history_never_serves_and_keeps_its_data(before, after, settings):
    scenario, served = fork(before, after, **settings)
    assert not served and scenario.cluster.serving() == [2, 3]
    assert "different writes for epoch 2" in stopped(scenario)[1]
    scenario.cluster.start(1)
    assert has(scenario, 1, "/first0")
    scenario.run(5)
    assert is_down(scenario, 1)
    assert not scenario.cluster.processes[1].mender.done
    scenario.cluster.wipe(1)
    scenario.cluster.start(1)
    scenario.until(lambda: 1 in scenario.cluster.serving())
    assert has(scenario, 1, "/other0")


def test_planted_bug_histories_are_not_compared(monkeypatch):
    plant(monkeypatch, Edit(lineage.conflict, "in own:", "in ():"))
    scenario, _ = fork(3, 3)
    assert "its tree differs" in stopped(scenario)[1]  # the second line of defence


def test_commits_that_a_later_epoch_left_out_are_a_conflict():
    first, second, third = (lineage.Epoch(n, 7, (n - 1) << 32 | 5) for n in (1, 2, 3))
    assert lineage.conflict([first], 1 << 32 | 5, [first, second], 2 << 32 | 1) is None
    assert lineage.conflict([first], 1 << 32 | 6, [first, second], 2 << 32 | 1)
    assert lineage.conflict([first], 1 << 32 | 6, [first], 1 << 32 | 5)
    skipping = [first, third._replace(previous=1 << 32 | 5)]
    assert lineage.conflict([first, second], 1 << 32 | 5, skipping, 3 << 32 | 1) is None
    assert lineage.conflict([first, second], 2 << 32 | 1, skipping, 3 << 32 | 1)


@pytest.mark.parametrize("odd", [1, 3, 4], ids=["follower", "leader", "observer"])
@pytest.mark.parametrize("busy", [False, True])
def test_rule_35_the_member_whose_tree_differs_rebuilds_it(odd, busy):
    scenario = unchecked(3, 1)
    client = scenario.client(2)
    client.do(client.requests.create("/x"))
    scenario.run(1)
    spoil(scenario, odd)
    for _ in range(200):
        if busy:
            client.submit(client.requests.create("/n", sequence=True))
        scenario.run(0.005)
    assert list(stopped(scenario)) == [odd] and "its tree differs" in stopped(scenario)[odd]
    scenario.run(5)
    assert right(scenario) == [1, 2, 3, 4] and said(scenario, odd, "rebuilds from its own disk")


@pytest.mark.parametrize("missed", [[], ["/y", "/z"]])
def test_rule_35_a_member_that_starts_with_a_wrong_tree_never_serves_it(missed):
    scenario = unchecked()
    create(scenario, 3, "/x")
    create(scenario, 3, "/later")
    scenario.run(1)
    scenario.cluster.crash(1)
    create(scenario, 3, *missed)
    scenario.cluster.start(1)
    spoil(scenario, 1)
    scenario.until(lambda: 1 in scenario.cluster.serving())
    assert right(scenario) == [1, 2, 3]
    assert list(stopped(scenario)) == [1] and "its tree differs" in stopped(scenario)[1]


def test_a_joiner_whose_difference_is_written_over_serves_in_the_end(monkeypatch):
    scenario = unchecked()
    create(scenario, 3, "/x")
    create(scenario, 3, "/later")
    scenario.cluster.crash(1)
    scenario.cluster.start(1)
    spoil(scenario, 1)
    with monkeypatch.context() as patch:
        patch.setattr(Audit, "heard", lambda *_: None)  # as when the leader does not serve yet
        scenario.until(lambda: role(scenario, 1).differs_since is not None)
        client = scenario.client(3)
        client.do(client.requests.delete("/x"))
        scenario.run(0.1)
    scenario.until(lambda: 1 in scenario.cluster.serving())


@pytest.mark.parametrize("odd", [1, 3], ids=["follower", "leader"])
def test_without_a_verdict_both_sides_rebuild(odd):
    scenario = unchecked()
    create(scenario, 3, "/x")
    scenario.cluster.crash(2)
    spoil(scenario, odd)
    scenario.run(5)
    assert list(stopped(scenario)) == right(scenario) == [1, 3]


def test_a_copy_of_the_leaders_tree_is_no_witness_for_it():
    scenario = unchecked(log_cache_bytes=0)
    scenario.cluster.crash(2)
    create(scenario, 3, "/x")
    spoil(scenario, 3)
    scenario.cluster.start(2)
    scenario.run(20)
    assert said(scenario, 2, "synced by SNAP") and right(scenario) == [1, 2, 3]


def test_planted_bug_the_leader_is_always_right(monkeypatch):
    plant(monkeypatch, Edit(Audit._judge, "if membership.is_quorum(others):", "if False:"))
    with pytest.raises(AssertionError):
        test_rule_35_the_member_whose_tree_differs_rebuilds_it(3, False)


def test_rule_35_a_member_that_cannot_apply_an_entry_stops_there():
    scenario = unchecked()
    for member in (2, 3):  # they know one more kind of command
        machine = scenario.cluster.member(member).machine
        machine._apply_other = lambda kind, *rest, m=machine: (
            kind == 99 or Machine._apply_other(m, kind, *rest)
        )
    unknown = commands.submission(commands.NO_ORIGIN, [commands.COMMAND.pack(99, 0, 0, 0, 0)])
    scenario.cluster.processes[3].call(lambda: scenario.cluster.member(3).peer.submit(1, unknown))
    scenario.run(0.1)
    assert list(stopped(scenario)) == [1] and "a command of unknown kind 99" in stopped(scenario)[1]
    create(scenario, 3, "/after")


@pytest.mark.parametrize(
    "commands_sent",
    [[commands.COMMAND.pack(99, 0, 0, 0, 0)], [commands.reap(b"/a")[:-1]], [commands.reap(b"/a")] * 2, []],
)
def test_a_leader_does_not_log_what_would_stop_every_member(commands_sent):
    scenario = unchecked()
    forward = m.Forward(1, commands.submission(commands.NO_ORIGIN, commands_sent))
    network, link = scenario.cluster.member(1).peer.network, role(scenario, 1).link
    before = history(scenario, 3).last_zxid
    scenario.cluster.processes[1].call(lambda: network.send(link, forward))
    scenario.run(2)
    assert history(scenario, 3).last_zxid == before and scenario.cluster.serving() == [1, 2, 3]
