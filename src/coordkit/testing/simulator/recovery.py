"""What the manual tells an operator to do when most disks are lost, and what must hold afterwards."""

from contextlib import suppress

import attrs

from coordkit.admin.recovering import recover_in_place
from coordkit.admin.stored import Stored, read_member
from coordkit.errors import DamagedDataError
from coordkit.sim.cluster import SimCluster, server_for
from coordkit.sim.process import Process
from coordkit.testing.linearizability import Violation
from coordkit.testing.simulator.calm import Calm
from coordkit.testing.simulator.checker import InvariantChecker
from coordkit.testing.simulator.plan import Plan
from coordkit.testing.simulator.replicas import Replicas
from coordkit.testing.simulator.workload import REGISTERS

OUTAGE_SECONDS = 3600  # on the wall clock


class Recovery:
    def __init__(
        self,
        cluster: SimCluster,
        plan: Plan,
        checker: InvariantChecker,
        calm: Calm,
        replicas: Replicas | None,
    ) -> None:
        self._cluster, self._plan, self._checker = cluster, plan, checker
        self._calm, self._replicas, self._rng = calm, replicas, cluster.scheduler.rng

    def run(self) -> None:
        """Recover from a survivor, or else start afresh. Either way, fencing tokens must go on growing."""
        cluster, checker = self._cluster, self._checker
        if self._best_survivor()[0]:
            self._calm.wait("a member to say how to recover", self._is_explained)
        checker.dismiss()
        cluster.close()
        cluster.heal()
        cluster.scheduler.run_for(2 * self._plan.tick_seconds)  # what they last sent goes nowhere
        cluster.wall_time_at_zero += OUTAGE_SECONDS
        survivor, stored = self._best_survivor()
        if self._rng.random() < 0.3:
            survivor = stored = None
        kept = {path: stored and stored.state.tree.nodes.get(path.encode()) for path in REGISTERS}
        for process in cluster.processes.values():
            self._prepare(process, survivor)
        if survivor:
            cluster.record(survivor.id, "is recovered from")
            disk, settings, now = (
                survivor.disk,
                survivor.settings,
                cluster.wall_time_at_zero + cluster.scheduler.now,
            )
            recover_in_place(disk.data, disk.logs, settings.id, settings.servers, now, cluster.random_bytes)
        zxid = self._calm.restart_and_write([*cluster.processes], "/recovered-")
        if zxid <= checker.committed:
            raise Violation(
                "fencing tokens", f"after {checker.committed:#x}, a recovery goes on from {zxid:#x}"
            )
        if kept != {
            path: cluster.member(1).machine.state.tree.nodes.get(path.encode()) for path in REGISTERS
        }:
            raise Violation("recovery", "the recovered tree is not the survivor's")
        checker.reached["recovery from a survivor" if survivor else "fresh start"] += 1

    def _is_explained(self) -> bool:
        statuses = [process.member.status() for process in self._cluster.processes.values() if process.member]
        return any(status.problem is None or "coordkit recover" in status.problem for status in statuses)

    def _best_survivor(self) -> tuple[Process, Stored] | tuple[None, None]:
        readable = []
        for process in self._cluster.processes.values():
            with suppress(DamagedDataError):
                if (stored := read_member(process.disk.data, process.disk.logs)).membership:
                    readable.append((process, stored))
        return max(readable, key=lambda pair: pair[1].zxid) if readable else (None, None)

    def _prepare(self, process: Process, survivor: Process | None) -> None:
        """With `peers`, all are given one list, in which the survivor votes."""
        if self._replicas is None:
            voters = {*range(1, self._plan.voters + 1), survivor.id if survivor else 1}
            servers = {
                member: server_for(member, observer=member not in voters) for member in self._plan.members
            }
            process.settings = attrs.evolve(process.settings, servers=servers, join=False)
        if process is not survivor:
            self._replicas.replace(process) if self._replicas else self._cluster.wipe(process.id)
