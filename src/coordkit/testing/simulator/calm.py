"""Checks that need calm weather, in which any election or expiry is the ensemble's own doing."""

from collections.abc import Callable
from typing import Any

from coordkit.client.core.calls import Call, State
from coordkit.sim.cluster import Happening, SimCluster
from coordkit.testing.linearizability import Violation
from coordkit.testing.simulator import flips
from coordkit.testing.simulator.checker import InvariantChecker
from coordkit.testing.simulator.client import SimClient
from coordkit.testing.simulator.old_copies import at_rest, copy_of, put_back
from coordkit.testing.simulator.plan import LARGE_VALUE_BYTES, Plan

Wait = Callable[[str, Callable[[], object]], None]  # runs the cluster until the condition holds


class Calm:
    def __init__(self, cluster: SimCluster, plan: Plan, checker: InvariantChecker, wait: Wait) -> None:
        self._cluster, self._plan, self._checker, self.wait = cluster, plan, checker, wait
        self._scheduler, self._rng = cluster.scheduler, cluster.scheduler.rng

    def _rest(self) -> None:
        cluster = self._cluster
        self.wait(
            "the members to come to rest", lambda: at_rest(cluster, self._checker, [*cluster.processes])
        )

    def _connect(self, name: str, members: list[int], ticks: float) -> SimClient:
        client = SimClient(self._cluster, name, members, ticks * self._plan.tick_seconds)
        self.wait(f"{name} to connect", lambda: client.machine.state is State.CONNECTED)
        return client

    def _do(self, client: SimClient, call: Call[Any]) -> None:
        client.submit(call)
        self.wait(f"a request of {client.name} to end", lambda: call.done)

    def check_that_pings_keep_a_session(self) -> None:
        self._rest()
        client = self._connect("pinger", [self._rng.choice(self._plan.members)], 4)
        session, until = client.machine.session_id, self._scheduler.now + 1.5 * client.machine.timeout
        self.wait("a session's timeout to pass", lambda: self._scheduler.now > until)
        if session in self._checker.session_ended_at:
            raise Violation("session lifetime", f"{session:#x} ended while its client was pinging")
        self._checker.reached["session kept by pings"] += 1
        client.close()

    def check_that_a_large_write_deposes_nobody(self) -> None:
        """It takes longer to cross a link than a peer may be silent."""
        self._rest()
        cluster = self._cluster
        client = self._connect("bulk writer", [self._rng.choice(self._plan.members)], 50)
        roles = {member: cluster.member(member).peer.role for member in cluster.processes}
        self._do(client, client.requests.create("/large-", bytes(LARGE_VALUE_BYTES), sequence=True))
        self._rest()
        if upset := [
            member for member, role in roles.items() if cluster.member(member).peer.role is not role
        ]:
            raise Violation("progress", f"a large write on slow links made members {upset} leave their roles")
        self._checker.reached["large write on slow links"] += 1
        client.close()

    def check_that_only_a_wrong_tree_is_mended(self) -> None:
        """It may reach the member's own snapshots. The others, who are a majority, must not be upset."""
        self._rest()
        cluster, checker = self._cluster, self._checker
        victim = cluster.processes[self._rng.choice(self._plan.members)]
        history, tree = cluster.member(victim.id).history, cluster.member(victim.id).machine.state.tree
        others = set(cluster.processes) - {victim.id}
        if not history.membership.is_quorum(checker.ids(others)):
            return
        right, client = tree.nodes[flips.NODE], self._connect("writer", sorted(others), 50)
        checker.dismiss()
        # A member that took its tree from the leader is no witness for it, so the leader may rebuild too.
        may_tie = any(getattr(cluster.member(m).peer.role, "synced_by", "") == "SNAP" for m in others)

        def heard(event: Happening) -> None:
            if f"leader {victim.settings.id}, synced by SNAP" in event.text and isinstance(event.node, int):
                checker.damaged.add(event.node)
            if not (may_tie and "rebuilds" in event.text):
                checker.heard(event)

        cluster.on_event = heard
        cluster.record(victim.id, "a bit flips in a write")
        checker.spoil(victim, flips.in_a_write)
        for _ in range(self._rng.choice((0, 4))):
            self._do(client, client.requests.create("/later-", sequence=True))
        client.die()
        self.wait("the wrong tree to be mended", lambda: self._serve_one_tree([*cluster.processes]))
        if cluster.member(victim.id).machine.state.tree.nodes[flips.NODE] != right:
            raise Violation("equal trees", f"all have taken over the wrong tree of member {victim.id}")
        checker.reached["wrong tree mended"] += 1

    def check_that_a_fork_is_noticed(self) -> None:
        """All but one member go back to old copies, and give the zxids that they forgot to other writes.

        That loses writes, so it ends the checker's work. Still, members must not go on serving two trees.
        """
        self._rest()
        cluster, survivor = self._cluster, self._rng.choice(self._plan.members)
        others = [member for member in cluster.processes if member != survivor]
        if not cluster.member(survivor).history.membership.is_quorum(others):
            return
        self._checker.dismiss()
        copies = {member: copy_of(cluster.processes[member].disk) for member in others}
        self.restart_and_write([survivor, *others], "/first-")
        for member, copy in copies.items():
            put_back(cluster, member, copy)
        self.restart_and_write(others, "/second-")
        cluster.start(survivor)
        self.wait("members with different histories to stop or to agree", self._fork_has_ended)
        failure = cluster.processes[survivor].failure
        if failure and "its history differs" not in str(failure):  # a member that mends would drop its writes
            raise Violation("forks", f"member {survivor} takes another history for damage: {failure}")
        self._checker.reached["fork ended by a stop" if failure else "fork ended by a sync"] += 1

    def restart_and_write(self, members: list[int], path: str) -> int:
        """Returns the last zxid."""
        cluster = self._cluster
        for member in cluster.processes:
            cluster.crash(member)
        cluster.start(*members)
        self.wait("the restarted members to serve", lambda: len(cluster.serving()) == len(members))
        client = self._connect(f"writer of {path}", members, 50)
        for _ in range(self._rng.randint(1, 3)):
            self._do(client, client.requests.create(path, sequence=True))
        client.die()
        self.wait("the writes to reach all", lambda: self._serve_one_tree(members))
        return cluster.member(members[0]).history.committed

    def _serve_one_tree(self, members: list[int]) -> bool:
        if not set(members) <= set(self._cluster.serving()):
            return False
        trees = [self._cluster.member(member).machine.state.tree.nodes for member in members]
        return all(tree == trees[0] for tree in trees)

    def _fork_has_ended(self) -> bool:
        cluster = self._cluster
        has_stopped = any(process.failure for process in cluster.processes.values())
        return self._serve_one_tree(cluster.serving() if has_stopped else [*cluster.processes])
