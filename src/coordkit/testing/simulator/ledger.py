"""Which data directory has had which entry, and whether those were enough for it to be committed."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from coordkit.testing.linearizability import Violation
from coordkit.zab.interfaces import DiskWrite
from coordkit.zab.membership import VACANT, EnsembleMembership, Server
from coordkit.zab.messages import Entry


class RealDirectory(NamedTuple):
    """As only the simulator knows it: a copy is another directory, and one that has moved is the same."""

    process: int
    member: int
    stored_id: int


class Ledger:
    """It counts for itself, so that a mistake in a membership's own arithmetic cannot hide."""

    def __init__(self) -> None:
        self.membership: EnsembleMembership | None = None  # the one last committed
        self._holders: dict[int, set[RealDirectory]] = defaultdict(set)  # by zxid
        self._named: dict[int, RealDirectory] = {}  # by the id in a seat: the first that went by it

    def opened(self, directory: RealDirectory, directory_id: int) -> None:
        self._named.setdefault(directory_id, directory)

    def logged(self, directory: RealDirectory, writes: Iterable[DiskWrite]) -> None:
        for write in writes:
            if isinstance(write, Entry):
                self._holders[write.zxid].add(directory)

    def members_that_logged(self) -> set[int]:
        return {directory.member for holders in self._holders.values() for directory in holders}

    def has_lost_seat(self, member: int, process: int) -> bool:
        seat = self.membership.directories.get(member) if self.membership else None
        return seat is not None and (seat == VACANT or self._named[seat].process != process)

    def commit(self, zxid: int, new: EnsembleMembership | None, latest: EnsembleMembership) -> None:
        """`new` is the entry, if that is a membership. `latest` is in force already, and may fill a seat."""
        old = self.membership
        if old:
            self._check_durable(zxid, old.servers, old.directories, latest)
        if new:
            for servers in filter(None, (new.servers, new.old_servers)):
                self._check_durable(zxid, servers, new.directories, latest)
            self._check_seats(zxid, old.directories if old else {}, new)
            self.membership = new

    def _check_durable(
        self, zxid: int, servers: Mapping[int, Server], seats: Mapping[int, int], latest: EnsembleMembership
    ) -> None:
        voters = {member for member, server in servers.items() if not server.observer}
        holders = {
            directory.member
            for directory in self._holders[zxid]
            if (member := directory.member) in voters
            and (
                member not in seats
                or self._named.get(seats[member] or latest.directories.get(member, VACANT)) == directory
            )
        }
        if 2 * len(holders) <= len(voters):
            raise Violation(
                "durability",
                f"{zxid:#x} is applied when, of the voters {sorted(voters)}, only {sorted(holders)} "
                "have it in the directory that holds their seat",
            )

    def _check_seats(self, zxid: int, seats: Mapping[int, int], new: EnsembleMembership) -> None:
        """Rule 33. A seat that a membership leaves out is open to any directory, and so is not vacant."""
        for voter in new.voters & seats.keys():
            holder, heir = seats[voter], new.directories.get(voter)
            if heir is None or (VACANT not in (holder, heir) and self._named[holder] != self._named[heir]):
                raise Violation("seats", f"at {zxid:#x} voter {voter}'s seat changes hands with no vacancy")
