"""Who is elected, and when. The numbers are those of the rules in CONTRIBUTING.md."""

from itertools import permutations

import pytest

from coordkit.sim.cluster import server_for
from coordkit.testing.simulator.scenario import Scenario
from coordkit.zab import messages as m
from coordkit.zab.leader import LeaderPhase
from coordkit.zab.learner import SyncPhase
from tests.support.scenarios import (
    Puppet,
    create,
    dismiss_checker,
    force_to_lead,
    has,
    history,
    role,
    running,
    said,
)


def start_one(scenario, member):
    """The state and vote of every member that is up, a moment after this one starts."""
    scenario.cluster.start(member)
    scenario.run(0.1)
    up = [m for m, process in scenario.cluster.processes.items() if process.member]
    return {m: (role(scenario, m).state.name, role(scenario, m).vote) for m in up}


@pytest.mark.parametrize("bootstrap", ["all", "majority"])
def test_started_in_order_3_leads_and_4_and_5_follow_it(bootstrap):
    scenario = Scenario(5, bootstrap=bootstrap)
    assert start_one(scenario, 1) == {1: ("LOOKING", 1)}
    assert start_one(scenario, 2) == {1: ("LOOKING", 2), 2: ("LOOKING", 2)}
    led = {1: ("FOLLOWING", 3), 2: ("FOLLOWING", 3), 3: ("LEADING", 3)}
    assert start_one(scenario, 3) == led
    assert start_one(scenario, 4) == {**led, 4: ("FOLLOWING", 3)}
    assert start_one(scenario, 5) == {**led, 4: ("FOLLOWING", 3), 5: ("FOLLOWING", 3)}


@pytest.mark.parametrize(("second", "third"), list(permutations(range(1, 5), 2)))
@pytest.mark.parametrize("bootstrap", ["all", "majority"])
def test_started_first_5_leads_as_soon_as_any_two_others_are_up(second, third, bootstrap):
    scenario = Scenario(5, bootstrap=bootstrap)
    start_one(scenario, 5)
    assert start_one(scenario, second) == {5: ("LOOKING", 5), second: ("LOOKING", 5)}
    assert start_one(scenario, third) == {
        5: ("LEADING", 5),
        second: ("FOLLOWING", 5),
        third: ("FOLLOWING", 5),
    }
    assert scenario.cluster.leader() == (5 if bootstrap == "majority" else None)
    scenario.start()
    assert scenario.cluster.leader() == 5


def test_a_later_history_beats_a_higher_id():
    scenario = running()
    scenario.cluster.crash(2)
    create(scenario, 1, "/x")
    scenario.cluster.crash(3)
    scenario.start(2)
    assert scenario.cluster.leader() == 1


def lone_candidate():
    scenario = running()
    scenario.cluster.crash(1)
    scenario.cluster.crash(2)
    scenario.run(0.1)
    force_to_lead(scenario, 3)
    return scenario


def test_rule_01_a_new_epoch_is_above_all_that_the_quorum_has_accepted():
    follower = Puppet(lone_candidate(), 1, 3)
    follower.join(accepted_epoch=7)
    assert m.NewEpoch(8) in follower.heard


def test_rule_01_a_repeated_promise_of_the_same_epoch_does_not_count():
    scenario = lone_candidate()
    fresh, promised_to_a_rival = Puppet(scenario, 1, 3), Puppet(scenario, 2, 3)
    fresh.join(accepted_epoch=1)
    promised_to_a_rival.join(accepted_epoch=2)
    assert m.NewEpoch(2) in promised_to_a_rival.heard
    promised_to_a_rival.send(m.AckEpoch())
    assert role(scenario, 3).phase is LeaderPhase.DISCOVERY
    fresh.send(m.AckEpoch())
    assert role(scenario, 3).phase is LeaderPhase.SYNCHRONISATION


def test_rule_01_a_promise_is_durable_before_it_is_sent():
    scenario = running()
    scenario.cluster.processes[1].disk_latency = lambda: 0.05
    scenario.cluster.crash(3)
    scenario.until(
        lambda: any(
            f.sync_phase >= SyncPhase.EPOCH_ACCEPTED
            for f in getattr(role(scenario, 2), "learners", {}).values()
        )
    )
    scenario.cluster.crash(1, power_cut=True)
    scenario.cluster.start(1)
    assert history(scenario, 1).accepted_epoch == 2


def test_rule_02_a_stale_winner_gives_up_in_discovery():
    scenario = running()
    scenario.cluster.crash(1)
    create(scenario, 2, "/x")
    scenario.cluster.crash(3)
    scenario.cluster.start(1)
    force_to_lead(scenario, 1)
    scenario.settle()
    assert said(scenario, 1, "member 2 has a later history")
    assert scenario.cluster.leader() == 2
    assert has(scenario, 1, "/x")


@pytest.mark.parametrize("sides", [(3, [1, 2]), ([1, 2], 3)], ids=["mute", "deaf"])
def test_rule_12_a_leader_steps_down_in_a_one_way_partition(sides):
    scenario = running()
    scenario.cluster.partition(*sides, one_way=True)
    scenario.until(lambda: scenario.cluster.serving() == [1, 2] and scenario.cluster.leader() == 2, timeout=3)


def test_rule_12_a_leader_steps_down_for_a_member_with_a_higher_accepted_epoch():
    scenario = running()
    scenario.cluster.processes[1].call(lambda: history(scenario, 1).save_epochs(7, 1))
    scenario.run(0)
    scenario.cluster.crash(1)
    scenario.start(1)
    assert history(scenario, 1).current_epoch == 8


def test_rule_13_a_crashed_leader_is_replaced_without_any_timeout():
    scenario = running(5)
    scenario.cluster.crash(5)
    assert scenario.until(lambda: scenario.cluster.leader() == 4) < 0.02


def test_rule_13_a_silent_voter_is_given_a_short_grace():
    scenario = running(5)
    scenario.cluster.pause(1)
    scenario.cluster.crash(5)
    assert 0.2 <= scenario.until(lambda: scenario.cluster.leader() == 4) < 0.25


def test_rule_13_one_followers_reset_deposes_nobody():
    scenario = running()
    leader = role(scenario, 3)
    for end in [end for end in scenario.cluster.network.ends if (end.node, end.other.node) == (2, 3)]:
        end.reset()
    scenario.until(lambda: not role(scenario, 2).serving)
    scenario.settle()
    assert role(scenario, 3) is leader


def test_rule_13_a_follower_turns_a_would_be_follower_away():
    scenario = running()
    scenario.cluster.crash(1)
    hopeful = Puppet(scenario, 1, 2)
    hopeful.join(accepted_epoch=1)
    assert (hopeful.heard[-1].state, hopeful.heard[-1].vote) == (m.ServerState.FOLLOWING, 3)
    assert not hopeful.end.open


def test_rule_17_a_wiped_member_and_a_lagging_one_do_not_elect():
    scenario = running()
    scenario.cluster.crash(1)
    create(scenario, 2, "/acknowledged")
    scenario.cluster.wipe(2)
    scenario.cluster.crash(3)
    scenario.cluster.start(1, 2)
    scenario.run(60)
    assert scenario.cluster.serving() == []
    scenario.start(3)
    assert all(has(scenario, member, "/acknowledged") for member in (1, 2, 3))


def test_rule_17_a_wiped_member_syncs_from_a_sitting_leader():
    scenario = running()
    create(scenario, 2, "/x")
    scenario.cluster.wipe(2)
    scenario.start(2)
    assert has(scenario, 2, "/x")
    assert history(scenario, 2).current_epoch == 1


def test_rule_17_members_started_to_join_never_found_an_ensemble():
    scenario = Scenario(3, join=True)
    scenario.cluster.start()
    scenario.run(60)
    assert [history(scenario, member).accepted_epoch for member in (1, 2, 3)] == [0, 0, 0]


def test_rule_17_a_member_keeps_its_data_from_another_ensemble():
    other = running(seed=1)
    create(other, 1, "/theirs")
    other.cluster.close()
    scenario = running(seed=2)
    create(scenario, 1, "/ours")
    scenario.cluster.crash(1)
    scenario.cluster.processes[1].disk = other.cluster.processes[1].disk
    dismiss_checker(scenario)
    scenario.cluster.start(1)
    scenario.run(60)
    assert scenario.cluster.serving() == [2, 3]
    assert has(scenario, 1, "/theirs")
    assert said(scenario, 1, "holds another ensemble's data")


@pytest.mark.parametrize("ahead", [False, True])
@pytest.mark.parametrize("neighbour", [1, 3])
def test_a_candidate_that_reaches_no_majority_does_not_hold_up_one_that_does(neighbour, ahead):
    scenario = running(5)
    client = scenario.client(5)
    scenario.cluster.partition(5, [1, 2, 3, 4])
    if ahead:
        client.submit(client.requests.create("/unreplicated"))
        scenario.run(0.01)
    scenario.cluster.crash(4)
    scenario.cluster.crash(5, power_cut=True)
    scenario.cluster.heal()
    scenario.cluster.partition(5, {1, 2, 3} - {neighbour})
    scenario.cluster.pause(2)
    scenario.cluster.start(5)
    scenario.run(3)
    scenario.cluster.resume(2)
    scenario.until(lambda: scenario.cluster.leader() == 3, timeout=10)


def test_a_member_that_cannot_be_dialled_does_not_depose_every_candidate():
    scenario = running()
    client = scenario.client(3)
    scenario.cluster.partition(3, [1, 2])
    client.submit(client.requests.create("/unreplicated"))
    scenario.run(0.01)
    scenario.cluster.crash(3, power_cut=True)
    scenario.cluster.heal()
    del scenario.cluster.by_address[server_for(3).address]
    scenario.cluster.start(3)
    scenario.until(lambda: scenario.cluster.leader() == 2, timeout=10)
    scenario.settle()
    assert role(scenario, 3).synced_by == "TRUNC"


def test_a_candidate_that_was_passed_over_gets_another_turn():
    scenario = running(5)
    client, slow = scenario.client(5), scenario.cluster.processes[3]
    slow.disk_latency = lambda: 60
    client.do(client.requests.create("/x"))
    scenario.until(lambda: scenario.cluster.member(3).peer.disk_stalled, timeout=30)
    slow.disk_latency = None
    # 3 looks but cannot vote yet, and 2 reaches only 4. So 4 gives up on 5, whom 3 will then vote for.
    scenario.cluster.crash(1)
    scenario.cluster.partition(2, [3, 5])
    scenario.until(lambda: said(scenario, 4, "passing over member 5"), timeout=30)
    scenario.until(lambda: scenario.cluster.leader() is not None, timeout=120)
    create(scenario, 4, "/y")


def test_a_member_that_missed_the_first_entry_counts_towards_passing_a_candidate_over():
    scenario = Scenario(5)
    cluster = scenario.cluster
    cluster.start()
    scenario.until(lambda: cluster.member(1).history.current_epoch)
    cluster.crash(1)
    cluster.start(1)
    cluster.partition(1, [2, 3, 4, 5])
    scenario.until(lambda: cluster.leader() == 5 and cluster.member(3).history.founded)
    assert cluster.member(1).history.current_epoch and not cluster.member(1).history.founded
    # 5 stays the best candidate, and reaches only 4, who must give up on it.
    cluster.crash(2)
    cluster.crash(5)
    cluster.heal()
    cluster.partition(5, [1, 3])
    cluster.start(5)
    scenario.until(lambda: cluster.leader() == 4, timeout=30)
