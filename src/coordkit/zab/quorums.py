"""Who may choose a leader and its history. tests/model/rules.pml says the same, for the model checker."""

from collections.abc import Collection
from typing import NamedTuple

from coordkit.base.model import counter_of
from coordkit.zab.membership import EnsembleMembership
from coordkit.zab.places import same_directory


class Voice(NamedTuple):
    """One process that takes part in choosing a leader."""

    member: int
    directory_id: int
    current_epoch: int
    vouched_for: bool = False  # if it has moved, nothing is left at its old address


def is_first_election(last_zxid: int) -> bool:
    """Whether a log holds no leader's entry: it is empty, or as a restore, recovery or import wrote it."""
    return counter_of(last_zxid) == 0


def has_moved(membership: EnsembleMembership, member: int, directory_id: int) -> bool:
    """Whether it has the seated directory, or a copy of it, at another address."""
    holder = membership.directories.get(member, directory_id)
    return holder != directory_id and same_directory(holder, directory_id)


def remembers(membership: EnsembleMembership, voice: Voice) -> bool:
    """Whether it has all that its voter has promised and acknowledged (rules 17, 33 and 41)."""
    seat = voice.member, voice.directory_id
    holds_seat = membership.seats(*seat) or (voice.vouched_for and has_moved(membership, *seat))
    return voice.current_epoch > 0 and holds_seat


def can_decide(membership: EnsembleMembership, last_zxid: int, voices: Collection[Voice]) -> bool:
    """Whether these processes may elect a candidate that has this membership and this log."""
    present = {voice.member for voice in voices}
    remembering = {voice.member for voice in voices if remembers(membership, voice)}
    if membership.is_quorum(remembering):
        return True
    if not is_first_election(last_zxid):
        return False
    assert not membership.is_joint, "only a leader changes the voters"
    if membership.voters.isdisjoint(remembering):
        return not membership.ensemble_id and membership.is_quorum(present)  # founding.py asks for more
    return membership.voters <= present  # any that is missing may have gone on from here
