"""Whether a voter's directory at a new address has moved there, or may be a copy (rule 41).

Usually nobody needs to know: a majority of the others hands it the seat (seats.py). These rules are for an
election that needs its vote. They give the model's `vouched_for`, and ask for a sign that the original is
gone. Refused calls alone are none: a firewall refuses them too, and a member that crashed will be back.
"""

from collections.abc import Collection
from typing import NamedTuple

from coordkit.base.address import Address
from coordkit.zab.membership import EnsembleMembership
from coordkit.zab.quorums import has_moved


class Signs(NamedTuple):
    """What a member with `peers` knows of another that has moved, or is a copy."""

    in_peers: bool  # its `peers` has the new address, and was read after the seat last changed
    refused: bool  # the old address refuses calls
    took_leave: bool  # the original's last word was that it was stopping
    has_twin: bool  # it has heard both processes at once


class Listing(NamedTuple):
    """What a member with `discover` knows of the addresses."""

    listed: Collection[Address] | None  # None while DNS does not answer
    tenants: Collection[tuple[Address, int]]  # each directory that answers, and where
    own_address: Address


def seats_address(membership: EnsembleMembership, voter: int) -> Address:
    return (membership.old_servers | membership.servers)[voter].address


def may_be_a_copy_with_peers(
    membership: EnsembleMembership, member: int, directory_id: int, signs: Signs
) -> bool:
    assert has_moved(membership, member, directory_id), "no sign vouches for another directory"
    # Two voters are both in every quorum, so the one that stayed keeps a copy and its original apart.
    is_gone = signs.refused and (signs.took_leave or len(membership.voters) <= 2)
    return signs.has_twin or not (signs.in_peers or is_gone)


def may_be_a_copy_with_discover(
    membership: EnsembleMembership, member: int, directory_id: int, address: Address | None, listing: Listing
) -> bool:
    assert has_moved(membership, member, directory_id), "no sign vouches for another directory"
    old = seats_address(membership, member)
    if address == old:
        return False
    if tenants := [tenant for at, tenant in listing.tenants if at == old]:
        return membership.directories[member] in tenants
    return old != listing.own_address and (listing.listed is None or old in listing.listed)


def backers_vouch(
    membership: EnsembleMembership, membership_zxid: int, backers_zxids: Collection[int]
) -> bool:
    """A copy's own `peers` vouch for it. So a candidate also needs a backer that knows where its seat was."""
    return len(membership.voters) == 1 or max(backers_zxids, default=0) >= membership_zxid
