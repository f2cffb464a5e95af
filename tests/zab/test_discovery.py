"""Replicas that find each other and manage their own membership, in virtual time."""

import pytest

from coordkit.base.address import Address
from coordkit.member.core import MemberCore
from coordkit.member.settings import Settings
from coordkit.testing.simulator.plan import DISCOVER, IDS_PER_GENERATION
from coordkit.testing.simulator.replicas import Replicas
from coordkit.testing.simulator.scenario import Scenario
from coordkit.zab.autopilot import Health, wanted_servers
from coordkit.zab.discovery import DiscoverySettings
from coordkit.zab.membership import Server
from tests.support.scenarios import create, has, said

FOUNDING_WAIT, REPLACE_AFTER = 3.0, 30.0


class Fleet(Scenario):
    """Replicas in places 1, 2, ..., not yet started. DNS lists `listed`, or what `told` has for a place."""

    def __init__(self, size):
        super().__init__(0)
        self.listed, self.told = set(range(1, size + 1)), {}
        discovery = DiscoverySettings((DISCOVER,), 3, REPLACE_AFTER, FOUNDING_WAIT)
        for place in sorted(self.listed):
            member = IDS_PER_GENERATION + place
            servers = {member: Server(Address(f"10.0.0.{place}", DISCOVER.port))}
            self.cluster.add(Settings(id=member, servers=servers, discovery=discovery), node=place)
        self.replicas = Replicas(self.cluster, self.checker, 3)
        self.cluster.dns[DISCOVER.host] = lambda place: self.replicas.ips(self.told.get(place, self.listed))

    @property
    def membership(self):
        return self.cluster.member(self.cluster.leader()).history.committed_membership

    @property
    def voters(self):
        return {member % IDS_PER_GENERATION for member in self.membership.voters}

    def stop(self, *places):
        for place in places:
            self.cluster.stop(place)
        return self.until(lambda: not any(self.cluster.processes[place].member for place in places))

    def problem(self, place):
        return self.cluster.member(place).status().problem

    def stays_down(self):
        return not self.cluster.scheduler.run_until(self.cluster.serving, 4 * FOUNDING_WAIT)


def started(size):
    fleet = Fleet(size)
    fleet.start()
    create(fleet, 1, "/kept")
    return fleet


def test_replicas_that_start_together_found_one_ensemble_in_which_three_vote():
    fleet = started(5)
    fleet.until(fleet.replicas.settled, timeout=1)
    assert len(fleet.voters) == 3


def test_rule_38_disjoint_partial_answers_found_nothing():
    fleet = Fleet(4)
    fleet.told = {1: [1, 2], 2: [1, 2], 3: [3, 4], 4: [3, 4]}
    fleet.cluster.start()
    assert fleet.stays_down()
    assert "needs 3 replicas" in fleet.problem(1)
    fleet.told = {}
    fleet.until(fleet.replicas.settled)


def test_replicas_that_were_left_out_of_the_founding_join_it():
    fleet = Fleet(5)
    fleet.told = {place: [1, 2, 3] for place in (1, 2, 3)} | {4: [4, 5], 5: [4, 5]}
    fleet.cluster.start()
    fleet.run(4 * FOUNDING_WAIT)
    assert fleet.cluster.serving() == [1, 2, 3]
    fleet.told = {}
    fleet.until(fleet.replicas.settled)


def test_disjoint_answers_that_grow_within_the_wait_give_one_ensemble():
    fleet = Fleet(6)
    fleet.told = {place: [1, 2, 3] if place <= 3 else [4, 5, 6] for place in fleet.listed}
    fleet.cluster.start()
    fleet.run(FOUNDING_WAIT - 0.6)
    fleet.told = {}
    fleet.until(fleet.replicas.settled)


def test_groups_that_were_told_of_each_other_only_before_one_had_started_give_one_ensemble():
    fleet = Fleet(6)
    fleet.cluster.start(1, 2, 3)
    fleet.run(1)
    fleet.told = {place: [1, 2, 3] if place <= 3 else [4, 5, 6] for place in fleet.listed}
    fleet.run(1)
    fleet.cluster.start(4, 5, 6)
    fleet.run(4 * FOUNDING_WAIT)
    assert len(fleet.membership.servers) == 6


def test_replicas_that_are_only_called_by_others_found_no_second_ensemble():
    fleet = Fleet(6)
    fleet.cluster.start()
    fleet.run(1)
    fleet.told = {place: [1, 2, 3] if place <= 3 else [4, 5, 6] for place in fleet.listed}
    fleet.cluster.partition([1, 2, 3], [4, 5, 6], one_way=True)
    fleet.run(6 * FOUNDING_WAIT)
    assert fleet.cluster.serving() == [4, 5, 6]
    fleet.cluster.heal()
    fleet.settle()


def test_two_ensembles_under_one_name_keep_saying_so_until_one_is_stopped():
    fleet = Fleet(6)
    # Without the checker, which would stop the run at the second leader.
    fleet.cluster.make_member = MemberCore
    fleet.cluster.on_turn = fleet.cluster.on_event = lambda _: None
    fleet.told = {place: [1, 2, 3] if place <= 3 else [4, 5, 6] for place in fleet.listed}
    fleet.cluster.start()
    fleet.until(lambda: len(fleet.cluster.serving()) == 6)
    fleet.told = {}
    fleet.run(2)
    assert all(said(fleet, place, "TWO ENSEMBLES") for place in fleet.listed)
    assert said(fleet, 1, "that of 10.0.0.4:2888, 10.0.0.5:2888, 10.0.0.6:2888")

    def warnings():
        return sum(event.node == 1 and "TWO ENSEMBLES" in event.text for event in fleet.cluster.events)

    fleet.run(61)
    assert warnings() == 2 and len(fleet.cluster.serving()) == 6
    fleet.stop(4, 5, 6)
    fleet.run(61)
    assert warnings() == 2


def test_a_listed_address_that_is_silent_holds_up_a_founding():
    fleet = Fleet(4)
    fleet.cluster.start(1, 2, 3)
    assert fleet.stays_down()
    assert "no answer from 10.0.0.4:2888" in fleet.problem(1)
    fleet.listed.remove(4)
    fleet.settle()


def test_a_founding_waits_for_what_any_replica_has_been_told_of():
    fleet = Fleet(4)
    fleet.told = {2: [1, 2, 3], 3: [1, 2, 3]}
    fleet.cluster.start(1, 2, 3)
    assert fleet.stays_down()


def test_a_founding_needs_every_replica_on_the_roster_to_follow():
    fleet = Fleet(4)
    fleet.cluster.processes[1].disk_latency = lambda: 100.0
    fleet.cluster.start()
    assert fleet.stays_down()


def test_no_ensemble_is_founded_while_dns_fails():
    fleet = Fleet(3)
    fleet.cluster.start()
    fleet.run(1)
    fleet.listed = set()
    assert fleet.stays_down()
    assert "waits for DNS" in fleet.problem(1)


def test_rule_39_a_silent_voter_is_replaced_after_replace_after_and_no_sooner():
    fleet = started(4)
    voter = min(fleet.voters - {fleet.cluster.leader()})
    fleet.cluster.crash(voter, power_cut=True)
    waited = fleet.until(lambda: voter not in fleet.voters)
    assert REPLACE_AFTER <= waited < REPLACE_AFTER + 3
    assert len(fleet.voters) == len(fleet.membership.servers) == 3
    fleet.start(voter)
    fleet.until(fleet.replicas.settled)
    assert voter not in fleet.voters


def test_a_dead_voter_that_dns_has_dropped_is_replaced_at_once():
    fleet = started(4)
    voter = min(fleet.voters - {fleet.cluster.leader()})
    fleet.cluster.crash(voter)
    fleet.listed.remove(voter)
    assert fleet.until(lambda: voter not in fleet.voters) < 2


def test_a_dead_voter_keeps_its_place_until_there_is_a_successor():
    fleet = started(3)
    voter = min(fleet.voters - {fleet.cluster.leader()})
    fleet.cluster.crash(voter)
    fleet.run(REPLACE_AFTER + 5)
    assert voter in fleet.voters


def test_a_dead_observer_is_forgotten():
    fleet = started(4)
    (observer,) = fleet.listed - fleet.voters
    fleet.cluster.crash(observer)
    assert fleet.until(lambda: len(fleet.membership.servers) == 3) >= REPLACE_AFTER


def test_an_observer_that_is_back_before_its_old_link_times_out_stays_a_member():
    fleet = started(4)
    (observer,) = fleet.listed - fleet.voters
    fleet.cluster.crash(observer, power_cut=True)
    fleet.listed.remove(observer)
    fleet.replicas.move(fleet.cluster.processes[observer])
    fleet.listed.add(observer)
    fleet.start(observer)
    fleet.run(5)
    assert fleet.replicas.settled()


def test_all_voters_can_stop_at_once_while_there_are_observers():
    fleet = started(6)
    voters = fleet.voters
    assert fleet.stop(*voters) < 1
    fleet.until(fleet.cluster.leader, timeout=1)
    assert fleet.voters == fleet.listed - voters
    assert all(has(fleet, place, "/kept") for place in fleet.voters)


def test_a_whole_ensemble_stops_at_once_and_comes_back_at_new_addresses():
    fleet = started(5)
    assert fleet.stop(*fleet.listed) < 1
    for process in fleet.cluster.processes.values():
        fleet.replicas.move(process)
    fleet.cluster.start()
    fleet.until(fleet.replicas.settled)
    assert has(fleet, 1, "/kept")


@pytest.mark.parametrize("move", [True, False])
@pytest.mark.parametrize("orderly", [True, False])
def test_three_replicas_are_replaced_one_by_one_as_fast_as_they_serve(move, orderly):
    fleet = started(3)
    for place in 2 * [1, 2, 3]:
        fleet.stop(place) if orderly else fleet.cluster.crash(place)
        fleet.replicas.replace(fleet.cluster.processes[place], move=move)
        fleet.cluster.start(place)
        fleet.until(lambda: place in fleet.cluster.serving(), timeout=5)  # noqa: B023
        if not orderly:
            fleet.until(fleet.replicas.settled, timeout=2)
    fleet.until(fleet.replicas.settled, timeout=1)
    assert has(fleet, 1, "/kept")


def test_after_a_lost_majority_it_stays_down_and_says_how_to_recover():
    fleet = started(4)
    survivor = min(fleet.voters)
    empty = sorted(fleet.listed - {survivor})
    for place in empty:
        fleet.replicas.replace(fleet.cluster.processes[place])
    fleet.told = dict.fromkeys(empty, empty)
    fleet.until(lambda: not fleet.cluster.serving())
    fleet.cluster.start()
    assert fleet.stays_down()
    assert all("coordkit recover" in fleet.problem(place) for place in fleet.listed)
    fleet.cluster.crash(survivor)
    assert fleet.stays_down()


LOST, STOPPING, SILENT, SERVING = Health


@pytest.mark.parametrize(
    ("voting", "observing", "voters", "observers"),
    [
        ([SERVING, SERVING, SILENT], [SERVING], {0, 1, 2}, {3}),
        ([SERVING, SERVING, LOST], [SILENT, STOPPING], {0, 1, 2}, {3}),
        ([SERVING, STOPPING, LOST], [SERVING], {0, 1, 3}, set()),
        ([SERVING], [SERVING, LOST, SERVING, SERVING], {0, 1, 3}, {4}),
        ([SERVING, SILENT, SERVING, SERVING, SERVING], [], {0, 2, 3}, {1, 4}),
    ],
)
def test_who_votes(voting, observing, voters, observers):
    health = dict(enumerate(voting + observing))
    servers = {member: Server(Address("host", member), member >= len(voting)) for member in health}
    wanted = wanted_servers(servers, {}, health, 3)
    assert {member for member, server in wanted.items() if not server.observer} == voters
    assert wanted.keys() - voters == observers
