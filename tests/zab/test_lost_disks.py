"""An ensemble that may lack acknowledged writes stays down. The numbers are those of CONTRIBUTING.md."""

import attrs
import pytest

from coordkit.sim.cluster import server_for
from coordkit.testing.simulator.scenario import Scenario
from tests.support.scenarios import create, cut_links, has, history, reconfig, running
from tests.zab.test_changes import with_spares


@pytest.mark.parametrize("voters", [(1, 2, 3, 4, 5), (2, 3, 4, 5, 6)])
def test_rule_17_every_voter_of_a_stale_membership_elects_nobody(voters):
    scenario = running()
    cluster, added = scenario.cluster, [voter for voter in voters if voter > 3]
    with_spares(scenario, *added)
    cluster.crash(1)
    admin = scenario.client(3, admin=True)
    admin.do(reconfig(admin, *voters))
    create(scenario, 3, "/acknowledged")
    scenario.settle()
    for member in (2, 3):
        cluster.wipe(member)
        process = cluster.processes[member]
        process.settings = attrs.evolve(
            process.settings, servers={m: server_for(m) for m in voters}, join=True
        )
    cluster.partition([1, 2, 3], added)
    cluster.start()
    scenario.run(20)
    assert {1, 2, 3}.isdisjoint(cluster.serving())
    cluster.heal()
    scenario.until(lambda: {*voters} <= {*cluster.serving()})
    assert all(has(scenario, member, "/acknowledged") for member in voters)


def test_rule_17_a_namesake_does_not_stand_in_for_a_voter_that_is_down():
    scenario = running()
    cluster = scenario.cluster
    cluster.crash(1)
    create(scenario, 3, "/acknowledged")
    cluster.wipe(2)
    cluster.crash(3)
    namesake = cluster.add_namesake(3).id
    cluster.start(1, 2, namesake)
    scenario.run(20)
    assert cluster.serving() == []
    cluster.start(3)
    scenario.until(lambda: cluster.serving() == [1, 2, 3])
    assert all(has(scenario, member, "/acknowledged") for member in (1, 2, 3))


def test_rule_17_a_member_that_missed_the_first_entry_and_a_wiped_one_do_not_elect():
    scenario = Scenario(3)
    cluster = scenario.cluster
    cluster.start()
    scenario.until(lambda: history(scenario, 1).current_epoch)
    assert history(scenario, 1).last_zxid == 0
    cluster.crash(1)
    create(scenario, 3, "/acknowledged")
    cluster.wipe(2)
    cluster.crash(3)
    cluster.start(1, 2)
    scenario.run(20)
    assert cluster.serving() == []


@pytest.mark.parametrize(("voters", "lost"), [(2, [1]), (4, [1, 4])])
def test_rule_17_half_of_the_disks_are_no_majority(voters, lost):
    scenario = running(voters)
    for member in lost:
        scenario.cluster.wipe(member)
    scenario.cluster.start()
    scenario.run(20)
    assert scenario.cluster.serving() == []
    problem = scenario.cluster.member(2).status().problem
    assert f"members {lost} may lack acknowledged writes" in problem
    assert "coordkit recover" in problem


def test_rule_11_old_and_new_voters_that_are_parted_give_one_leader():
    scenario = with_spares(running(), 4, 5)
    admin, cluster = scenario.client(3, admin=True), scenario.cluster
    admin.submit(reconfig(admin, 3, 4, 5))
    scenario.until(lambda: 5 in history(scenario, 3).membership.voters)
    cluster.partition([1, 2], [3, 4, 5])
    cut_links(scenario, 1)
    cut_links(scenario, 2)
    scenario.run(20)
    assert cluster.serving() == [1, 2]
