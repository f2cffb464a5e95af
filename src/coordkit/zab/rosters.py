"""Who founds an ensemble with `discover` (rule 38). docs/guarantees.md has the assumption.

Until there is an ensemble, a member's *roster* is itself, all whom it has found and all who call it. It
vouches for that roster once it has `voters` members, every listed address has answered, nobody has been
heard to have an ensemble, and none of this has changed for the founding wait. A member with no log may
lead only while everyone on its roster vouches for the same one. A lookup after the wait must agree too.

The first entry is written only once they all follow that leader and have its epoch on disk. So the founders
are a closed group: for the whole wait, none was told of any other replica, or reached by one. Every replica
calls every address that it has been told of since it started, so one true answer joins two groups.
"""

from collections.abc import Collection, Mapping, Set
from hashlib import blake2b

from coordkit.base.address import Address
from coordkit.zab.membership import EnsembleMembership, Server

NO_ROSTER = 0  # in place of a roster's id


def is_complete(roster: Set[int], callers: Set[int], unanswered: Collection[Address], voters: int) -> bool:
    return callers <= roster and not unanswered and len(roster) >= voters


def vouched_id(roster: Collection[int], unchanged_for: float, founding_wait: float) -> int:
    """The id under which a member vouches for a complete roster, once it does."""
    if not roster or unchanged_for < founding_wait:
        return NO_ROSTER
    return int.from_bytes(blake2b(str(sorted(roster)).encode(), digest_size=7).digest()) + 1


def is_agreed(own_id: int, others_ids: Collection[int]) -> bool:
    return own_id != NO_ROSTER and all(other == own_id for other in others_ids)


def founders(roster: Mapping[int, Address], member: int, own: Server, voters: int) -> EnsembleMembership:
    """For this member's first entry, should it be elected."""
    assert member in roster, "a member is on its own roster"
    assert len(roster) >= voters, "rule 38: only a complete roster founds an ensemble"
    voting = [member, *sorted(roster.keys() - {member})][:voters]
    servers = {one: Server(address, one not in voting) for one, address in roster.items()}
    return EnsembleMembership(servers | {member: own})
