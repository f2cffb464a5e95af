"""Every rule of the model is needed. Without it Spin finds a lost write, and so does the real code."""

from functools import partial

import pytest

from coordkit.testing.linearizability import Violation
from coordkit.zab import founding, places, quorums, seats
from coordkit.zab.election import FastLeaderElection
from coordkit.zab.leader import Leader
from coordkit.zab.learner import Learner
from coordkit.zab.peer import Peer
from tests.model.spin import RULES, SEARCHES, search
from tests.support.planting import Edit, plant
from tests.zab import test_copies as copies
from tests.zab import test_election, test_founding
from tests.zab import test_lost_disks as losses

twins_apart = partial(copies.test_rule_41_twins_that_never_meet_give_one_leader, member=2)

# For each rule: the search that needs it, the scenario that tells its counterexample, and its removal.
COUNTEREXAMPLES = {
    "BEST_HISTORY": (
        "three",
        test_election.test_a_later_history_beats_a_higher_id,
        Edit(
            FastLeaderElection._best_candidate,
            "rank(member, status)",
            "(own.current_epoch, own.last_zxid, member)",
        ),
        Edit(Leader._is_behind, "return (join", "return False and (join"),
    ),
    "HISTORY": (
        "founding",
        losses.test_rule_17_a_member_that_missed_the_first_entry_and_a_wiped_one_do_not_elect,
        Edit(quorums.remembers, "voice.current_epoch > 0 and ", ""),
    ),
    "EVERY_VOTER": (
        "restoring",
        losses.test_rule_17_a_member_that_missed_the_first_entry_and_a_wiped_one_do_not_elect,
        Edit(quorums.can_decide, "membership.voters <= present", "membership.is_quorum(present)"),
    ),
    "FIRST_ELECTION_ONLY": (
        "growing to five",
        partial(losses.test_rule_17_every_voter_of_a_stale_membership_elects_nobody, voters=(1, 2, 3, 4, 5)),
        Edit(quorums.can_decide, "if not is_first_election(last_zxid):", "if False:"),
    ),
    "HEARING_ALL": (
        "founding",
        partial(test_founding.test_rule_32_an_empty_majority_waits_for_the_survivor, survivor=1),
        Edit(founding.may_found, "not not_heard_empty(others, statuses) and ", ""),
    ),
    "ADDRESSES": (
        "three",
        partial(twins_apart, own_address=True, with_leader=False),
        Edit(places.placed_id, "str(address).encode()", 'b""'),
    ),
    "VOUCHING": (
        "three",
        partial(twins_apart, own_address=True, with_leader=False),
        Edit(Peer.may_be_a_copy, "if not has_moved(membership, member, directory_id):", "if True:"),
    ),
    "ANSWERING": (
        "three",
        partial(twins_apart, own_address=False, with_leader=True),
        Edit(Learner.counts, "self.answers and ", ""),
    ),
    "SEATS_IN_ELECTIONS": (
        "three",
        partial(copies.test_rule_33_a_twin_that_has_synced_makes_no_majority, cloned=False, side=1),
        Edit(quorums.remembers, " and holds_seat", ""),
    ),
    "SEATS_IN_COMMITS": (
        "three",
        partial(copies.test_rule_33_a_twin_that_has_synced_makes_no_majority, cloned=True, side=3),
        Edit(Learner.counts, " and membership.seats(self.id, self.directory_id)", ""),
    ),
    "VACANCY": (
        "three",
        copies.test_rule_33_a_twin_gets_no_seat_that_a_majority_has_not_vacated,
        Edit(seats.next_seats, "seats[voter] = VACANT", "seats[voter] = claims[voter]"),
    ),
    "KEEPING_SEATS_AT_OPENING": (
        "three",
        copies.test_rule_33_a_new_leader_does_not_give_a_twin_the_seat,
        Edit(seats.seats_at_opening, " if membership.seats(v.member, v.directory_id)", ""),
    ),
    "KEEPING_SEATS_IN_CHANGES": (
        "moving among five",
        copies.test_rule_33_a_change_of_membership_does_not_open_a_seat_to_a_twin,
        Edit(seats.seats_for_change, "old.directories | new", "new"),
    ),
    "JOINT_MEMBERSHIP": (
        "moving among five",
        losses.test_rule_11_old_and_new_voters_that_are_parted_give_one_leader,
        Edit(Leader.reconfigure, "old.ensemble_id, old.servers", "old.ensemble_id, {}"),
    ),
    "ONE_AT_A_TIME": (
        "moving among five",
        losses.test_rule_11_old_and_new_voters_that_are_parted_give_one_leader,
        Edit(
            Leader._settle,
            "if history.committed_membership is not membership:",
            "if not membership.is_joint and not history.membership_settled:",
        ),
    ),
}


def test_each_rule_of_the_model_is_listed():
    assert sorted(COUNTEREXAMPLES) == RULES


@pytest.mark.slow
@pytest.mark.model
@pytest.mark.parametrize("rule", COUNTEREXAMPLES)
def test_without_a_rule_the_model_loses_a_write(tmp_path, rule):
    constants = SEARCHES[COUNTEREXAMPLES[rule][0]]
    report = search(tmp_path, "ensemble.pml", constants, without=rule, flags=("-O0",))
    print(report)
    assert "is elected without entry" in report


@pytest.mark.parametrize("rule", COUNTEREXAMPLES)
def test_without_a_rule_the_code_fails_its_scenario(monkeypatch, rule):
    _, scenario, *edits = COUNTEREXAMPLES[rule]
    scenario()
    plant(monkeypatch, *edits)
    with pytest.raises((AssertionError, Violation)) as failure:
        scenario()
    print(failure.value)
    assert getattr(failure.value, "check", None) != "progress"
