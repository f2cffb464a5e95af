"""Telling a data directory from its copy (rule 41).

Nothing on the disk can, since a copy may be equal to the byte. But two processes do not answer at one
address. So the id that a member goes by is made of its directory's and its address, and a copy elsewhere is
one more process that lacks the voter's seat. So is a directory that has moved, until the seat follows it.
"""

from zlib import crc32

from coordkit.base.address import Address
from coordkit.zab.addresses import is_wildcard
from coordkit.zab.membership import VACANT, EnsembleMembership

_ADDRESS_BITS = 24


def placed_id(stored_id: int, address: Address) -> int:
    """The low bits are the address's."""
    return (stored_id ^ crc32(str(address).encode()) % (1 << _ADDRESS_BITS)) or stored_id


def same_directory(one: int, other: int) -> bool:
    """Whether two ids differ in their address at most."""
    return VACANT not in (one, other) and one >> _ADDRESS_BITS == other >> _ADDRESS_BITS


def own_directory_id(
    stored_id: int, member: int, address: Address, membership: EnsembleMembership, *, discovers: bool
) -> int:
    """The id that a member goes by until it stops. Release 0.2.0 knows only `stored_id`."""
    servers = membership.old_servers | membership.servers
    if servers.keys() == {member} and not discovers:
        return stored_id  # nobody calls it, so its address means nothing
    logged = servers.get(member)
    has_stayed = logged is not None and (logged.address == address or is_wildcard(address))
    if has_stayed and membership.directories.get(member) == stored_id:
        return stored_id
    return placed_id(stored_id, address)
