"""When empty members found an ensemble. The numbers are those of the rules in CONTRIBUTING.md."""

import attrs
import pytest

from coordkit import MemberConfig
from coordkit.member.settings import Settings
from coordkit.sim.cluster import server_for
from coordkit.testing.simulator.plan import SUPER_DIGESTS
from coordkit.testing.simulator.scenario import Scenario
from tests.support.scenarios import (
    create,
    cut_links,
    dismiss_checker,
    has,
    history,
    reconfig,
    role,
    running,
    said,
)

WAIT = MemberConfig(id=1, peers={1: "a:2888"}, data_dir="unused")._settings().founding_wait


def problem(scenario, member):
    return scenario.cluster.member(member).status().problem


def test_rule_32_a_new_ensemble_keeps_its_leader_and_says_whom_it_waits_for():
    scenario = Scenario(3, observers=1)
    scenario.cluster.start(1, 2)
    scenario.run(1)
    leader = role(scenario, 2)
    scenario.run(60)
    assert [history(scenario, member).accepted_epoch for member in (1, 2)] == [0, 0]
    assert all(
        problem(scenario, member).endswith("no answer from member 3 at member3:2888") for member in (1, 2)
    )
    scenario.start(3)
    assert role(scenario, 2) is leader
    assert scenario.cluster.leader() == 2


@pytest.mark.parametrize("survivor", [1, 3])
def test_rule_32_an_empty_majority_waits_for_the_survivor(survivor):
    scenario = running()
    create(scenario, 1, "/x")
    scenario.cluster.isolate(survivor)
    for member in {1, 2, 3} - {survivor}:
        scenario.cluster.wipe(member)
    scenario.cluster.start()
    scenario.run(60)
    assert scenario.cluster.serving() == []
    scenario.cluster.heal()
    scenario.run(60)
    assert scenario.cluster.serving() == []
    assert has(scenario, survivor, "/x")
    assert "may lack acknowledged writes" in problem(scenario, survivor)
    assert all("coordkit recover" in problem(scenario, member) for member in (1, 2, 3))


def test_rule_32_empty_members_never_pass_over_the_only_survivor():
    scenario = running(5)
    for member in (1, 2, 3, 4):
        scenario.cluster.wipe(member)
    scenario.cluster.start(1, 2, 3)
    scenario.run(30)
    assert [role(scenario, member).vote for member in (1, 2, 3)] == [5, 5, 5]
    assert not any(said(scenario, member, "passing over") for member in (1, 2, 3))


def test_rule_32_a_survivor_that_falls_silent_is_not_forgotten():
    scenario = running(bootstrap="majority")
    scenario.cluster.wipe(1)
    scenario.cluster.wipe(2)
    scenario.cluster.start(1)
    scenario.run(1)
    scenario.cluster.start(2)
    scenario.until(lambda: scenario.cluster.member(2).peer.founding.survivors)
    scenario.cluster.crash(3)
    scenario.run(60)
    assert scenario.cluster.serving() == []
    assert "members [3] have one" in problem(scenario, 1)


def test_rule_32_a_voter_that_is_set_to_join_counts_as_heard():
    scenario = Scenario(3)
    scenario.cluster.processes[3].settings = attrs.evolve(scenario.cluster.processes[3].settings, join=True)
    scenario.start()
    assert scenario.cluster.leader() == 2


def test_rule_32_a_founding_that_was_cut_short_is_finished_by_the_member_that_began_it():
    scenario = Scenario(3)
    scenario.cluster.start()
    scenario.until(lambda: history(scenario, 3).current_epoch)
    scenario.cluster.isolate(3)
    cut_links(scenario, 3)
    scenario.until(lambda: role(scenario, 2).state.name == "LEADING")
    scenario.cluster.heal()
    scenario.settle()


def grown(founders, voters):
    """The founders' settings still name only themselves, and the others were never set to join."""
    scenario = running(founders, founding_wait=WAIT)
    servers = {member: server_for(member) for member in range(1, voters + 1)}
    for member in range(founders + 1, voters + 1):
        scenario.cluster.add(Settings(id=member, servers=servers, super_digests=SUPER_DIGESTS))
    scenario.start()
    admin = scenario.client(1, admin=True)
    admin.do(reconfig(admin, *servers))
    admin.close()
    create(scenario, 1, "/x")
    return scenario


@pytest.mark.parametrize(("founders", "voters"), [(1, 3), (3, 7)])
@pytest.mark.parametrize("down_for", [0, 0.7, 3.1, 30])
@pytest.mark.parametrize("power_cut", [False, True])
def test_rule_32_wiped_founders_rejoin_the_ensemble_that_outgrew_them(founders, voters, down_for, power_cut):
    scenario = grown(founders, voters)
    for member in range(1, founders + 1):
        scenario.cluster.crash(member, power_cut=power_cut)
        scenario.cluster.wipe(member)
    scenario.run(down_for)
    scenario.start()
    assert has(scenario, 1, "/x")


def test_rule_32_a_founder_that_lost_power_as_a_follower_is_called_again():
    scenario = grown(1, 3)
    scenario.cluster.stop(1)
    scenario.until(lambda: scenario.cluster.processes[1].member is None)
    scenario.start()
    scenario.cluster.crash(1, power_cut=True)
    scenario.cluster.wipe(1)
    scenario.run(30)
    scenario.start()
    assert has(scenario, 1, "/x")


@pytest.mark.parametrize("voters", [1, 3])
@pytest.mark.parametrize(("elections", "lifetime"), [(0, 0.1), (3, 5)])
def test_rule_42_tokens_grow_when_an_ensemble_is_founded_again(voters, elections, lifetime):
    scenario = Scenario(voters)
    dismiss_checker(scenario)
    cluster, last = scenario.cluster, 0
    cluster.wall_time_at_zero = 1_800_000_000.0
    for _ in range(3):
        cluster.start()
        scenario.until(lambda: len(cluster.serving()) == voters)
        assert history(scenario, 1).committed > last
        for _ in range(elections):
            cluster.restart(cluster.leader())
            scenario.until(lambda: len(cluster.serving()) == voters)
        create(scenario, 1, "/x")
        scenario.run(lifetime)
        last = history(scenario, 1).committed
        for member in cluster.processes:
            cluster.wipe(member)


@pytest.mark.parametrize("wall_time", [0.0, 1e12])
def test_rule_42_a_clock_that_is_far_off_still_founds_an_ensemble(wall_time):
    scenario = Scenario(3)
    scenario.cluster.wall_time_at_zero = wall_time
    scenario.start()
    create(scenario, 1, "/x")
    assert 0 < history(scenario, 1).committed < 2**62


def test_only_a_member_that_others_could_call_waits_before_it_founds():
    def wait(peers, **settings):
        return MemberConfig(id=1, peers=peers, data_dir="unused", **settings)._settings().founding_wait

    three = {1: "a:2888", 2: "b:2888", 3: "c:2888"}
    assert wait({1: "127.0.0.1:0"}) == wait(three) == 0
    assert wait({1: "a:2888"}) == wait(three, super_digests=SUPER_DIGESTS) == 3
    usual = {"tick": 2.0, "sync_limit": 5}  # as in most zoo.cfg files
    assert wait({1: "a:2888"}, **usual) == 3
    assert wait({1: "a:2888"}, super_digests=SUPER_DIGESTS, **usual) == 14
