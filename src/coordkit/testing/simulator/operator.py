"""What an operator does: asks for changes, and brings back an ensemble that has lost its majority."""

from typing import Any

from coordkit.client.core.calls import Call
from coordkit.sim.cluster import SimCluster, server_for
from coordkit.sim.process import Process
from coordkit.testing.simulator.checker import InvariantChecker
from coordkit.testing.simulator.client import SimClient
from coordkit.testing.simulator.plan import SUPER_CREDENTIAL, Plan
from coordkit.wire import encode_requests
from coordkit.wire.codes import Op
from coordkit.wire.jute import LONG
from coordkit.zab.membership import format_servers


class Operator:
    def __init__(self, cluster: SimCluster, plan: Plan, checker: InvariantChecker) -> None:
        self._cluster, self._plan, self._checker = cluster, plan, checker
        self._rng = cluster.scheduler.rng
        self.admin: SimClient | None = None

    def _ask(self, what: str, opcode: int, body: bytes) -> None:
        plan = self._plan
        if self.admin is None:
            self.admin = SimClient(self._cluster, "admin", plan.members, 10 * plan.tick_seconds)
            self.admin.submit(self.admin.requests.add_auth("digest", SUPER_CREDENTIAL))

        def answered(call: Call[Any]) -> None:
            self._cluster.record("admin", f"{what}: {type(call.error).__name__ if call.error else 'done'}")
            if call.error is None:
                self._checker.reached[f"{what.split()[0]} granted"] += 1

        self.admin.submit(self.admin.requests.raw(opcode, body), answered)

    def hand_over(self, process: Process) -> None:
        successor = self._rng.choice((-1, process.id))
        self._ask(f"hand-over to {successor}", Op.HAND_OVER, LONG.pack(successor))

    def reconfigure(self, process: Process) -> None:
        rng, members = self._rng, self._plan.members
        chosen = rng.sample(members, rng.randint(1, len(members))) if rng.random() < 0.5 else [process.id]
        servers = {m: server_for(m, observer=rng.random() < 0.25) for m in chosen}
        lines, ids = format_servers(servers), ",".join(map(str, chosen))
        change = rng.choice([(lines, None, None), (None, ids, None), (None, None, lines)])
        self._ask(f"reconfig {change}", Op.RECONFIG, encode_requests.reconfig(*change, -1))
