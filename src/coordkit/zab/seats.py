"""Which data directory holds each voter's seat, as the leader decides it (rule 33).

A voter is an id together with a data directory at an address (places.py). Any other process with that id may
copy the log, but counts for nothing, as what the voter accepted and acknowledged is not on its disk.

A seat changes hands in two entries: the first leaves it vacant, and once that is committed the second
fills it. A vacant seat is still one of those that a quorum is a majority of. So the quorums before and
after each entry overlap, and the old directory and the new never both count.
"""

from collections.abc import Collection, Mapping

from coordkit.zab.membership import VACANT, EnsembleMembership, Server
from coordkit.zab.quorums import Voice, remembers


def seats_at_opening(
    membership: EnsembleMembership, synced: Collection[Voice], heard: Mapping[int, int]
) -> dict[int, int]:
    """The seats for a new leader's first entry. `heard` has the directory that answers under each id."""
    seated = {v.member: v.directory_id for v in synced if membership.seats(v.member, v.directory_id)}
    seats = {**heard, **membership.directories, **seated}
    if not membership.is_quorum(seated):  # so no vacancy could commit, and moved voters have elected it
        seats |= {v.member: v.directory_id for v in synced if remembers(membership, v)} | seated
    return seats


def seats_for_change(
    old: EnsembleMembership, servers: Mapping[int, Server], synced: Mapping[int, int]
) -> dict[int, int]:
    """The seats for a change to `servers`. `synced` has the directories that could take a new one."""
    assert not old.is_joint, "rule 11: one change at a time"
    new = {voter: synced.get(voter, VACANT) for voter in EnsembleMembership(servers).voters - old.voters}
    return old.directories | new


def next_seats(
    membership: EnsembleMembership, claims: Mapping[int, int], present: Collection[tuple[int, int]]
) -> dict[int, int]:
    """One step towards seating each directory in `claims`, unless the seat's holder is `present`."""
    assert not membership.is_joint, "rule 11: one change at a time"
    seats = dict(membership.directories)
    for voter in sorted(membership.voters & claims.keys()):
        holder = seats.get(voter, VACANT)
        if holder == VACANT:
            seats[voter] = claims[voter]
        elif holder != claims[voter] and (voter, holder) not in present:
            seats[voter] = VACANT
    return seats
