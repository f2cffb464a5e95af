"""A member's epochs and log as they stand in memory, and the disk writes that make them durable.

Memory runs ahead of the disk. Whoever acknowledges something to a peer waits with `once_durable`.
Only committed entries are applied, so truncation never touches the application's state (rule 6).
"""

from bisect import bisect_right
from collections import deque
from collections.abc import Callable

from coordkit.errors import ProtocolError
from coordkit.zab.interfaces import Application, DiskWrite, Epochs, Recovered, Truncate
from coordkit.zab.membership import EnsembleMembership
from coordkit.zab.messages import Entry

ENTRY_OVERHEAD_BYTES = 256
MAX_RETAINED_BYTES = 128 << 20  # for learners that lag; beyond it they start again from a snapshot


def weight(entry: Entry) -> int:
    return len(entry.payload) + ENTRY_OVERHEAD_BYTES


class History:
    def __init__(self, application: Application, initial: EnsembleMembership, cache_bytes: int) -> None:
        self._application = application
        self._cache_bytes = cache_bytes
        self.accepted_epoch = 0  # the highest accepted from a leader; never below `current_epoch`
        self.current_epoch = 0  # of the last leader whose history this log holds; 0 means "empty"
        self.first_zxid = 0  # the entries in memory come after this
        self.last_zxid = 0  # logged or on its way to the disk
        self.committed = 0  # and applied; first_zxid <= committed <= last_zxid
        self.applied_bytes = self.applied_writes = 0  # since the last snapshot began
        self.committed_membership = initial
        self.membership = initial  # the latest in the log, which is the one in force
        self._committed_membership_zxid = 0  # or that of the snapshot which has it
        self._pending_memberships: dict[int, EnsembleMembership] = {}  # uncommitted, by zxid
        self._entries: list[Entry] = []
        self._zxids: list[int] = []  # of `_entries`, for bisection
        self._applied_count = 0  # how many of `_entries` are committed
        self._held_bytes = 0  # their weight, committed or not

        self.writes: list[DiskWrite] = []  # that the driver has yet to take
        self.writes_issued = self.writes_done = 0  # counts; the disk works in order
        self._waiters: deque[tuple[int, Callable[[], None]]] = deque()  # each for a `writes_done`

    def recover(self, recovered: Recovered) -> None:
        """The log may be ahead of the epochs, since a sync writes it first (rule 4)."""
        self.accepted_epoch, self.current_epoch = recovered.epochs
        if recovered.membership is not None:
            restorer = self._application.restorer()
            for chunk in recovered.chunks:
                restorer.feed(chunk)
            restorer.install(recovered.snapshot_zxid, recovered.membership)
            self.reset(recovered.snapshot_zxid, recovered.membership)
        for entry in recovered.entries:
            self._remember(entry)
            self.commit(recovered.committed)
            if self.overfull:
                self.trim(self.committed)
        self.trim(self.committed)

    @property
    def founded(self) -> bool:
        return self.committed_membership.ensemble_id != 0

    @property
    def membership_settled(self) -> bool:
        return not self._pending_memberships and not self.membership.is_joint

    @property
    def membership_zxid(self) -> int:
        """A log that reaches this far has the membership in force."""
        return max(self._pending_memberships, default=self._committed_membership_zxid)

    # The disk

    def write(self, write: DiskWrite) -> None:
        self.writes.append(write)
        self.writes_issued += 1

    def once_durable(self, action: Callable[[], None]) -> None:
        """Run `action` when everything written so far is on disk, unless the role ends first (rule 20)."""
        if self.writes_done == self.writes_issued:
            action()
        else:
            self._waiters.append((self.writes_issued, action))

    def forget_waiters(self) -> None:
        self._waiters.clear()

    def disk_done(self, count: int) -> None:
        self.writes_done += count
        waiters = self._waiters
        while waiters and waiters[0][0] <= self.writes_done:
            waiters.popleft()[1]()

    def save_epochs(self, accepted: int, current: int) -> None:
        assert accepted >= self.accepted_epoch, "rule 1: an accepted epoch is never taken back"
        if (accepted, current) != (self.accepted_epoch, self.current_epoch):
            self.accepted_epoch, self.current_epoch = accepted, current
            self.write(Epochs(accepted, current))

    # The log

    def append(self, entry: Entry) -> None:
        self._remember(entry)
        self.write(entry)

    def _remember(self, entry: Entry) -> None:
        if entry.previous != self.last_zxid or entry.zxid <= entry.previous:  # rule 5
            raise ProtocolError(f"entry {entry.zxid:#x} does not follow {self.last_zxid:#x}")
        if entry.is_membership:
            self.membership = self._pending_memberships[entry.zxid] = EnsembleMembership.decode(entry.payload)
        self._entries.append(entry)
        self._zxids.append(entry.zxid)
        self._held_bytes += weight(entry)
        self.last_zxid = entry.zxid

    def truncate(self, zxid: int) -> None:
        if zxid < self.committed or self.boundary_at(zxid) != zxid:
            raise ProtocolError(f"cannot truncate to {zxid:#x}; {self.committed:#x} is committed")
        keep = bisect_right(self._zxids, zxid)
        for entry in self._entries[keep:]:
            self._held_bytes -= weight(entry)
            self._pending_memberships.pop(entry.zxid, None)
        del self._entries[keep:], self._zxids[keep:]
        self.membership = next(reversed(self._pending_memberships.values()), self.committed_membership)
        self.last_zxid = zxid
        self.write(Truncate(zxid))

    def reset(self, zxid: int, membership: EnsembleMembership) -> None:
        """Start again from a snapshot."""
        self.first_zxid = self.last_zxid = self.committed = self._committed_membership_zxid = zxid
        self.membership = self.committed_membership = membership
        self._pending_memberships.clear()
        self._entries, self._zxids = [], []
        self._applied_count = self._held_bytes = self.applied_bytes = self.applied_writes = 0

    def commit(self, zxid: int) -> None:
        entries = self._entries
        while self._applied_count < len(entries) and (entry := entries[self._applied_count]).zxid <= zxid:
            self._applied_count += 1
            self.committed = entry.zxid
            self.applied_bytes += len(entry.payload)
            if entry.is_membership:
                self.committed_membership = self._pending_memberships.pop(entry.zxid)
                self._committed_membership_zxid = entry.zxid
                self._application.apply_membership(entry.zxid, self.committed_membership)
            else:
                self.applied_writes += entry.zxid - entry.previous
                self._application.apply(entry)

    def boundary_at(self, zxid: int) -> int:
        """The end of the last entry that is not after `zxid`."""
        index = bisect_right(self._zxids, zxid)
        return self._zxids[index - 1] if index else self.first_zxid

    def entry_after(self, zxid: int) -> Entry:
        return self._entries[bisect_right(self._zxids, zxid)]

    def uncommitted(self) -> tuple[Entry, ...]:
        return tuple(self._entries[self._applied_count :])

    @property
    def overfull(self) -> bool:
        return 4 * self._held_bytes > 5 * self._cache_bytes

    @property
    def crowded(self) -> bool:
        """Whether half of what may be kept for learners that lag is taken."""
        return self._held_bytes > self._cache_bytes + MAX_RETAINED_BYTES // 2

    def forget_applied(self) -> None:
        """Whoever needs those entries gets a snapshot instead."""
        del self._entries[: self._applied_count], self._zxids[: self._applied_count]
        self.first_zxid, self._applied_count = self.committed, 0
        self._held_bytes = sum(map(weight, self._entries))

    def trim(self, needed_after: int, extra_bytes: int = 0) -> None:
        """Forget old applied entries, sparing those after `needed_after` while memory allows."""
        count = 0
        while count < self._applied_count and self._held_bytes > self._cache_bytes:
            entry = self._entries[count]
            if entry.zxid > needed_after and self._held_bytes <= MAX_RETAINED_BYTES + extra_bytes:
                break
            self._held_bytes -= weight(entry)
            self.first_zxid = entry.zxid
            count += 1
        del self._entries[:count], self._zxids[:count]
        self._applied_count -= count
