"""The model's own text decides as the Python does, on every small input."""

from functools import cache
from types import SimpleNamespace

import pytest

from coordkit.sim.cluster import server_for
from coordkit.zab.founding import may_found
from coordkit.zab.learner import Learner
from coordkit.zab.membership import VACANT, EnsembleMembership
from coordkit.zab.places import placed_id
from coordkit.zab.quorums import Voice, can_decide
from coordkit.zab.seats import next_seats, seats_at_opening, seats_for_change
from tests.model.spin import is_exhaustive_and_clean, search

pytestmark = [pytest.mark.slow, pytest.mark.model, pytest.mark.timeout(300)]

# By the model's numbers. It has 0 for a seat that is not listed.
DIRECTORIES = {1: VACANT} | {
    2 * disk + place: placed_id(disk << 40, server_for(place).address) for disk in (1, 2) for place in (0, 1)
}


@cache
def elements(mask):
    return frozenset(number for number in range(8) if mask >> number & 1)


@cache
def servers(mask):
    return {member: server_for(member) for member in elements(mask)}


def seats(numbers, voters):
    return {voter: DIRECTORIES[numbers[voter]] for voter in voters if numbers[voter]}


def statuses(members, with_history=frozenset(), rivals=frozenset()):
    return {m: SimpleNamespace(current_epoch=int(m in with_history), can_lead=m in rivals) for m in members}


def compare(line, count):
    inputs, seated, directories, decisions, *next_memberships = (
        [int(word) for word in part.split()] for part in line.split(";")
    )
    new, old, founded, first, *sets = inputs
    present, with_history, vouched_for = map(elements, sets)
    membership = EnsembleMembership(servers(new), founded, servers(old), seats(seated, range(count)))
    own = {process: DIRECTORIES[number] for process, number in enumerate(directories) if number}
    voices = [Voice(p % count, own[p], int(p in with_history), p in vouched_for) for p in sorted(present)]
    learners = [SimpleNamespace(id=0, directory_id=own[0], answers=answers) for answers in (False, True)]
    assert decisions == [
        membership.is_quorum(present),
        can_decide(membership, (1 << 32) + 1 - first, voices),
        may_found(elements(new), statuses(present, with_history), ()),
        may_found(elements(new), statuses(present, rivals=with_history), ()),
        *(Learner.counts(learner, membership) for learner in learners),
    ], line

    def agrees(found, index, voters=membership.voters):
        return {voter: found[voter] for voter in voters if voter in found} == seats(
            next_memberships[index], voters
        )

    answering = {member: own[member] for member in range(count)}
    if count not in present or seated[0]:  # or else either twin may get the seat
        assert agrees(seats_at_opening(membership, voices, {}), 0), line
        assert agrees(seats_at_opening(membership, voices, answering), 1), line
    if not old:
        everyone, synced = servers((1 << count) - 1), {m: answering[m] for m in present - {count}}
        assert agrees(seats_for_change(membership, everyone, synced), 2, everyone), line
        assert agrees(next_seats(membership, {0: own[0]}, ()), 3), line
        assert agrees(next_seats(membership, {0: own[0]}, membership.directories.items()), 4), line


@pytest.mark.parametrize(
    ("count", "seated", "joint", "twin"),
    [(2, 2, 1, 0), (2, 1, 1, 1), (3, 1, 1, 0), (4, 0, 1, 0), (5, 0, 0, 0)],
)
def test_the_model_and_the_code_decide_alike(tmp_path, count, seated, joint, twin):
    """The first `seated` members have every kind of seat and directory, and the others no seat yet."""
    constants = {"N": count, "SEATED": seated, "JOINT": joint, "TWIN": twin}
    report = search(tmp_path, "inputs.pml", constants, flags=("-O0", "-DPRINTF"))
    assert is_exhaustive_and_clean(report)
    lines = {line[1:] for line in report.splitlines() if line.startswith(">")}
    assert len(lines) > 3000
    for line in lines:
        compare(line, count)
