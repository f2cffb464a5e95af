"""Which disks may be lost, and whether an ensemble that has lost some still owes progress."""

from coordkit.sim.cluster import SimCluster
from coordkit.sim.process import Process
from coordkit.testing.simulator.checker import InvariantChecker
from coordkit.testing.simulator.plan import Plan
from coordkit.zab.membership import EnsembleMembership


class Losses:
    def __init__(
        self, cluster: SimCluster, plan: Plan, checker: InvariantChecker, unlisted: set[int]
    ) -> None:
        self._cluster, self._plan, self._checker = cluster, plan, checker
        self._unlisted = unlisted  # processes that DNS does not tell of
        self.count = 0  # since the ensemble was last whole

    def take(self, process: Process) -> bool:
        """Count its data as lost, unless this seed keeps its majority or docs/guarantees.md excludes it."""
        checker = self._checker
        empty = checker.empty | {process.settings.id}
        keeps_majority = checker.committed and all(
            2 * len(voters - empty) > len(voters) for voters in checker.deciding_sets
        )
        if not (keeps_majority or self._plan.may_lose_majority):
            return False
        if checker.committed and not self._founding_is_barred(process, empty):
            return False
        if not checker.committed:
            checker.leaders.clear()  # a founding that left no trace may be repeated under the same epoch
        checker.empty = empty
        self.count += 1
        return True

    def _founding_is_barred(self, process: Process, empty: set[int]) -> bool:
        """Members that find only empty ones found a new ensemble, unless they are set to `join`."""
        processes = self._cluster.processes.values()
        # One may have served before its first fsync, and so have kept nothing.
        empty = empty | (
            self._checker.ids(self._cluster.processes) - self._checker.ledger.members_that_logged()
        )
        if self._plan.discover:
            return bool(self._checker.ids(set(self._plan.members) - self._unlisted) - empty)
        running = [other.member.settings for other in processes if other.member and other is not process]
        return all(
            settings.join or EnsembleMembership(settings.servers).voters - empty
            for settings in running + [other.settings for other in processes]
        )

    def owes_progress(self) -> bool:
        """Whether each membership that a leader may need has a majority of voters that kept their data."""
        committed = self._checker.ledger.membership
        if not self.count or not committed:
            return not self.count
        members = [process.member for process in self._cluster.processes.values() if process.member]
        up_to_date = [m.history for m in members if m.history.last_zxid >= self._checker.committed]

        def has_quorum(membership: EnsembleMembership) -> bool:
            peers = (member.peer for member in members if member.history.current_epoch)
            return membership.is_quorum([p.id for p in peers if membership.seats(p.id, p.directory_id)])

        return has_quorum(committed) and all(has_quorum(history.membership) for history in up_to_date)
