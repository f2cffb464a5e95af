"""A second machine beside a member, under the same id: an empty one, or a clone."""

import attrs

from coordkit.base.address import Address
from coordkit.sim.cluster import SimCluster
from coordkit.sim.disk import Disk, VolatileDirectory
from coordkit.sim.process import Process
from coordkit.testing.simulator.checker import InvariantChecker
from coordkit.testing.simulator.losses import Losses
from coordkit.testing.simulator.old_copies import copy_of, write_copy
from coordkit.testing.simulator.plan import Fault, Plan
from coordkit.testing.simulator.replicas import Replicas

TWIN = 100  # added to a process's number


class Twins:
    """A run has one at most. It may take the seat and then vanish, so it counts as a lost disk.

    If all signs say that a member has left its address, nothing tells its clone from the member that
    has moved. docs/guarantees.md excludes that, so `original` must stay where it is. It also excludes a
    clone of the only voter, which asks nobody.
    """

    def __init__(
        self,
        cluster: SimCluster,
        plan: Plan,
        checker: InvariantChecker,
        losses: Losses,
        replicas: Replicas | None,
    ) -> None:
        self._cluster, self._checker, self._losses, self._replicas = cluster, checker, losses, replicas
        # Refused calls pass for a move after an orderly stop, or among two voters. Then it refuses none.
        self.refusals_mislead = plan.voters <= 2 or Fault.RECONFIG in plan.faults
        self._twin: Process | None = None
        self._cloned_id: int | None = None
        self.original: Process | None = None  # while it has a clone at another address

    def add(self, original: Process, *, cloned: bool) -> Process | None:
        """It is not yet started. Some have the very same settings, so that nobody can dial them."""
        cluster, checker, settings = self._cluster, self._checker, original.settings
        if checker.reused_id is not None or not checker.committed:
            return None
        if (cloned and not self._may_clone(original)) or not self._losses.take(original):
            return None
        checker.reused_id, line = settings.id, settings.servers[settings.id]
        if self._replicas or cluster.scheduler.rng.random() < 0.7:
            own = line._replace(address=Address(f"10.1.0.{original.id}", line.address.port))
            settings = attrs.evolve(settings, servers={**settings.servers, settings.id: own})
            self.original = original if cloned else None
        disk = Disk(*(VolatileDirectory() for _ in original.disk.directories))
        self._twin = twin = cluster.add(settings, disk, original.id + TWIN)
        cluster.by_address[line.address] = original.id
        if cloned:
            self._cloned_id = settings.id
            write_copy(disk, copy_of(original.disk))
            if original.id in checker.damaged:
                checker.damaged.add(twin.id)
        cluster.record(twin.id, f"is {'a clone' if cloned else 'given the id'} of member {original.id}")
        return twin

    def clones_a_sole_voter(self) -> bool:
        """Or will, once a change of membership that has begun is complete."""
        return self._cloned_id is not None and {self._cloned_id} in self._checker.deciding_sets

    def _may_clone(self, original: Process) -> bool:
        """All must know that it is at its address."""
        if {original.settings.id} in self._checker.deciding_sets:
            return False
        member, own_id = original.member, original.settings.id
        if not (member and member.peer.role.serving and member.history.membership_settled):
            return False
        if member.clients.retiring:
            return False
        logged = member.history.membership.servers.get(own_id, member.peer.own_server)
        others = [other.member for other in self._cluster.processes.values() if other is not original]
        return logged.address == member.peer.own_server.address and all(
            own_id in other.peer.mesh.statuses() for other in others if other
        )

    def empty_a_deposed_original(self) -> None:
        """The others' `peers` still list its address, and so would vouch for it beside the clone."""
        original, ledger = self.original, self._checker.ledger
        if original and not self._replicas and ledger.has_lost_seat(original.settings.id, original.id):
            self.original = None
            self._cluster.wipe(original.id)

    def remove(self) -> None:
        """If the seat has left the original, or may, that is an old copy from now on, and is emptied."""
        cluster, twin, original = self._cluster, self._twin, self.original
        assert twin
        self._twin = self._cloned_id = self.original = None
        cluster.crash(twin.id)
        del cluster.processes[twin.id]
        voters_change = len(self._checker.deciding_sets) > 1
        if original and (
            voters_change or self._checker.ledger.has_lost_seat(original.settings.id, original.id)
        ):
            self._replicas.replace(original) if self._replicas else cluster.wipe(original.id)
