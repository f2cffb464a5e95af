"""A copy of a data directory is no second vote, and one that has moved still works (rule 41)."""

import attrs
import pytest

from coordkit.base.address import Address
from coordkit.sim.cluster import server_for
from coordkit.testing.simulator.old_copies import copy_of, write_copy
from coordkit.testing.simulator.replicas import address_of
from coordkit.testing.simulator.scenario import Scenario
from coordkit.zab.membership import EnsembleMembership, Server
from coordkit.zab.places import own_directory_id, same_directory
from tests.support.scenarios import create, cut_links, has, history, reconfig, role, running, said
from tests.zab.test_discovery import started

TWIN_OF_2 = 102


def twin_of(scenario, member, *, cloned=True, own_address=True):
    """Another machine with the member's id, not yet started. Without `own_address` nobody can call it."""
    cluster, original = scenario.cluster, scenario.cluster.processes[member]
    settings, address = original.settings, address_of(original)
    if own_address:
        own = Server(Address(f"10.1.0.{member}", address.port))
        settings = attrs.evolve(settings, servers={**settings.servers, settings.id: own})
    twin = cluster.add(settings, node=100 + member)
    cluster.by_address[address] = member
    if cloned:
        write_copy(twin.disk, copy_of(original.disk))
    return twin.id


def part(scenario, twin, companion):
    """Leaves the twin with one other voter, which is no majority. Its original has the third."""
    cluster = scenario.cluster
    others = [member for member in (1, 2, 3) if member != companion]
    cluster.partition([twin, companion], others)
    cluster.start()
    scenario.run(30)
    assert cluster.serving() == others
    create(scenario, others[0], "/acknowledged")
    cluster.heal()
    scenario.until(lambda: {1, 2, 3} <= {*cluster.serving()})
    assert has(scenario, companion, "/acknowledged")


@pytest.mark.parametrize("own_address", [False, True])
@pytest.mark.parametrize(("member", "with_leader"), [(2, False), (2, True), (3, False)])
def test_rule_41_twins_that_never_meet_give_one_leader(member, with_leader, own_address):
    scenario = running()
    part(scenario, twin_of(scenario, member, own_address=own_address), 3 if with_leader else 1)


@pytest.mark.parametrize("meet", [False, True])
@pytest.mark.parametrize(("place", "companion"), [(2, 1), (2, 3), (3, 1)])
def test_rule_41_a_replica_that_is_cloned_to_scale_up_is_no_second_vote(place, companion, meet):
    fleet = started(3)
    twin = twin_of(fleet, place)
    fleet.listed.add(twin)
    if meet:
        fleet.cluster.start(twin)
        fleet.run(10)
        assert said(fleet, companion, "duplicate id")
        assert "a copy" in fleet.problem(twin) or "duplicate id" in fleet.problem(twin)
    part(fleet, twin, companion)


def with_a_twin_that_the_leader_calls(*, cloned):
    """Member 2 still follows, so it keeps its seat."""
    scenario = running()
    cluster, address = scenario.cluster, server_for(2).address
    cluster.start(twin_of(scenario, 2, cloned=cloned))
    scenario.run(1)
    del cluster.by_address[address]
    for end in [end for end in cluster.network.ends if end.node == 3]:
        if end.tag == cluster.member(3).peer.mesh.contacts[2].link:
            end.reset()
    scenario.run(1)
    cluster.by_address[address] = 2
    assert [learner.answers for learner in role(scenario, 3).learners.values()] == [True] * 3
    return scenario


@pytest.mark.parametrize("cloned", [False, True])
@pytest.mark.parametrize("side", [1, 3])
def test_rule_33_a_twin_that_has_synced_makes_no_majority(side, cloned):
    part(with_a_twin_that_the_leader_calls(cloned=cloned), TWIN_OF_2, side)


def test_rule_33_a_change_of_membership_does_not_open_a_seat_to_a_twin():
    scenario = with_a_twin_that_the_leader_calls(cloned=True)
    admin = scenario.client(3, admin=True)
    admin.do(reconfig(admin, 1, 2, 3, observers=[4]))
    part(scenario, TWIN_OF_2, 3)


def test_rule_33_a_new_leader_does_not_give_a_twin_the_seat():
    scenario = running()
    cluster, twin = scenario.cluster, twin_of(scenario, 2, cloned=False)
    cluster.crash(2)
    cluster.crash(3)
    cluster.network.latency = lambda sender: 0.05 if sender.node == 1 else 0.001
    cluster.start(3, twin)
    scenario.until(lambda: role(scenario, 3).established)
    part(scenario, twin, 3)


def test_rule_33_a_twin_gets_no_seat_that_a_majority_has_not_vacated():
    scenario = running()
    cluster, seats = scenario.cluster, history(scenario, 3).membership.directories
    cluster.crash(2)
    cluster.start(twin_of(scenario, 2))
    scenario.until(lambda: history(scenario, 3).membership.directories != seats)
    cut_links(scenario, 1)
    part(scenario, TWIN_OF_2, 3)


def test_rule_41_an_original_whose_copy_has_the_seat_is_no_second_vote():
    scenario = running()
    cluster = scenario.cluster
    cluster.crash(2)
    scenario.start(twin_of(scenario, 2))
    cluster.partition([1, 2], [3, TWIN_OF_2])
    cluster.start(2)
    scenario.run(30)
    assert cluster.serving() == [3, TWIN_OF_2]


def test_rule_41_a_member_that_knows_no_seats_does_not_elect_a_copy():
    scenario = Scenario(3)
    scenario.cluster.start()
    scenario.until(lambda: history(scenario, 1).current_epoch)
    scenario.cluster.crash(1)
    create(scenario, 3, "/x")
    part(scenario, twin_of(scenario, 2), 1)


def move(scenario, member, *, told):
    """Stops it, and gives it another address in the `peers` of these members."""
    cluster, old = scenario.cluster, address_of(scenario.cluster.processes[member])
    new = server_for(member)._replace(address=Address(f"elsewhere{member}", 2888))
    cluster.crash(member)
    cluster.by_address.pop(old, None)
    cluster.by_address[new.address] = member
    for process in map(cluster.processes.get, told):
        process.settings = attrs.evolve(process.settings, servers={**process.settings.servers, member: new})


def test_rule_41_a_voter_that_moves_gets_its_seat_back_from_the_others():
    scenario = running()
    move(scenario, 2, told=[2])
    scenario.start()
    scenario.cluster.crash(3)
    create(scenario, 2, "/x")


@pytest.mark.parametrize(
    ("moved", "up"), [([1, 2, 3], [1, 2, 3]), ([1, 2], [1, 2]), ([2], [1, 2]), ([1], [1, 2])]
)
def test_rule_41_voters_that_peers_lists_at_their_new_addresses_elect(moved, up):
    scenario = running()
    create(scenario, 1, "/x")
    scenario.cluster.close()
    for member in moved:
        move(scenario, member, told=[1, 2, 3])
    scenario.start(*up)
    assert has(scenario, 1, "/x")


def stop(scenario, member):
    scenario.cluster.stop(member)
    scenario.until(lambda: scenario.cluster.processes[member].member is None)


@pytest.mark.parametrize(("member", "down"), [(1, 3), (2, 3), (3, 1)])
def test_rule_41_a_moved_voter_counts_if_it_was_seen_to_stop(member, down):
    scenario = running()
    scenario.cluster.crash(down)
    stop(scenario, member)
    move(scenario, member, told=[member])
    scenario.start(member)
    create(scenario, member, "/x")


@pytest.mark.parametrize("member", [1, 2])
def test_rule_41_a_stop_vouches_for_one_move_only(member):
    scenario = running()
    scenario.cluster.crash(3)
    stop(scenario, member)
    move(scenario, member, told=[member])
    scenario.start(member)
    twin = twin_of(scenario, member)
    scenario.cluster.crash(member)
    scenario.cluster.start(twin)
    scenario.run(30)
    assert scenario.cluster.serving() == []


@pytest.mark.parametrize("member", [1, 2])
def test_rule_41_one_of_two_voters_moves_after_a_crash(member):
    scenario = running(2)
    create(scenario, 1, "/x")
    scenario.cluster.close()
    move(scenario, member, told=[member])
    scenario.start()
    assert has(scenario, member, "/x")


@pytest.mark.parametrize("restarted", [False, True])
def test_rule_41_a_firewall_that_refuses_calls_is_no_sign_of_a_move(restarted):
    scenario = running()
    cluster = scenario.cluster
    if restarted:
        stop(scenario, 2)
        scenario.start(2)
    twin = twin_of(scenario, 2)
    del cluster.by_address[server_for(2).address]
    cluster.partition([1, twin], [2, 3])
    cluster.start(twin)
    scenario.run(30)
    assert cluster.serving() == [2, 3]


def test_rule_41_a_copy_does_not_stand_in_for_an_original_that_has_crashed():
    scenario = running()
    cluster, twin = scenario.cluster, twin_of(scenario, 2)
    cluster.crash(1)
    create(scenario, 3, "/acknowledged")
    cluster.crash(2)
    cluster.crash(3)
    cluster.start(1, twin)
    scenario.run(30)
    assert cluster.serving() == []
    scenario.start(3)
    assert has(scenario, 1, "/acknowledged")


def test_rule_41_old_peers_do_not_vouch_for_an_original_that_is_heard_beside_its_copy():
    scenario = running()
    cluster = scenario.cluster
    cluster.crash(2)
    scenario.start(twin_of(scenario, 2))
    cluster.crash(1)
    cluster.start(1, 2)
    scenario.run(5)
    cluster.partition([1, 2], [3, TWIN_OF_2])
    scenario.run(30)
    assert cluster.serving() == [3, TWIN_OF_2]


def test_rule_41_a_known_copy_does_not_count_when_its_original_stops():
    scenario = running()
    scenario.cluster.start(twin_of(scenario, 2))
    scenario.run(1)
    scenario.cluster.crash(3)
    stop(scenario, 2)
    scenario.run(30)
    assert scenario.cluster.serving() == []


def test_rule_41_a_moved_voter_whose_old_address_is_silent_waits_until_peers_lists_it():
    scenario = running()
    scenario.cluster.crash(3)
    scenario.cluster.network.powered_off.add(str(server_for(2).address))
    move(scenario, 2, told=[2])
    scenario.cluster.start(2)
    scenario.run(20)
    assert scenario.cluster.serving() == []
    assert "member 2 has moved or is a copy" in scenario.cluster.member(1).status().problem
    move(scenario, 2, told=[1, 2])
    scenario.cluster.crash(1)
    scenario.start(1, 2)


@pytest.mark.parametrize("up", [[1, 2, 3], [1, 2]])
def test_rule_41_replicas_that_all_restart_at_new_addresses_elect(up):
    fleet = started(3)
    fleet.cluster.close()
    for place in up:
        fleet.replicas.move(fleet.cluster.processes[place])
    fleet.start(*up)
    assert has(fleet, 1, "/kept")


def test_a_restart_keeps_the_seat():
    scenario = running()
    seats = history(scenario, 1).membership.directories
    scenario.cluster.close()
    scenario.start()
    assert history(scenario, 1).membership.directories == seats


def test_a_seat_that_an_earlier_release_gave_holds_only_at_its_address():
    stored = 0xABCDEF12345678
    membership = EnsembleMembership({m: server_for(m) for m in (1, 2, 3)}, 1, directories={2: stored})
    here, elsewhere = (
        own_directory_id(stored, 2, server_for(place).address, membership, discovers=False)
        for place in (2, 9)
    )
    assert here == stored != elsewhere
    assert same_directory(stored, elsewhere)
