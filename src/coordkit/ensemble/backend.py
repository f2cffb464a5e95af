"""A SimCluster that follows an outside clock, and takes questions from the application between its steps."""

import heapq
import logging
import os
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar

import attrs

from coordkit.base.address import Address
from coordkit.disk.files import locked_directories
from coordkit.disk.memory import MemoryDirectory
from coordkit.embed.background import Background, logger
from coordkit.embed.future import SharedFuture
from coordkit.ensemble.client_proxy import ClientId, SessionRegistry
from coordkit.errors import ConfigurationError, OperationTimeoutError, StartupError
from coordkit.member.settings import CommonSettings, Settings
from coordkit.server.config import MemberConfig
from coordkit.sim.cluster import Happening, SimCluster, server_for
from coordkit.sim.disk import Disk
from coordkit.sim.scheduler import Timer
from coordkit.store.node import STAT_BYTES, owner_of
from coordkit.store.tree import RESERVED, Tree
from coordkit.zab.membership import MAX_MEMBERS, format_servers

T = TypeVar("T")

REPORTED_EVENTS = 50
REPORTED_NODES = 100
REPORTED_BYTES = 60
_SETTINGS = attrs.fields_dict(CommonSettings).keys() - {"id", "join"}


def plan(size: int, observers: int, settings: Mapping[str, Any]) -> list[Settings]:
    """Each member's settings, checked as MemberConfig checks them."""
    if type(size) is not int or type(observers) is not int or not 0 < size <= size + observers <= MAX_MEMBERS:
        raise ConfigurationError(
            f"an ensemble has at least one voter and at most {MAX_MEMBERS} members, "
            f"not {size!r} voters and {observers!r} observers"
        )
    if unknown := settings.keys() - _SETTINGS:
        raise ConfigurationError(f"{min(unknown)}: an ensemble's settings are {', '.join(sorted(_SETTINGS))}")
    peers = {member: server_for(member, observer=member > size) for member in range(1, size + observers + 1)}
    chosen: dict[str, Any] = {"four_letter_words": "*", **settings}
    first = MemberConfig(id=1, peers=peers, data_dir=os.sep, **chosen)._settings()
    # These members start together, so no older ensemble can call them.
    return [attrs.evolve(first, id=member, description={}, founding_wait=0.0) for member in peers]


class EnsembleBackend(Background):
    """A subclass brings the clock and the clients' connections. Only it may touch the SimCluster directly."""

    def __init__(self, members: list[Settings], seed: int | None = None) -> None:
        """With a seed, passwords, identities and the wall clock are the same in every run."""
        super().__init__("the ensemble")
        self.members = members
        self.addresses: dict[int, Address] = {}
        self.cluster = SimCluster(seed or 0)
        if seed is None:
            self.cluster.random_bytes = os.urandom
            self.cluster.wall_time_at_zero = time.time()
        self.cluster.on_event = _log
        self.board = SessionRegistry(self.cluster)
        self.known_sessions: dict[int, tuple[object, ClientId]] = {}  # by the id() of a client, which is kept
        self._questions: dict[SharedFuture[Any], tuple[Callable[[], Any], Timer]] = {}
        self._last_tree: Tree | None = None

    def soon(self, function: Callable[[], None]) -> None:
        """Run `function` where the SimCluster may be touched, with `advance` before and after."""
        raise NotImplementedError

    def populate(self, stack: ExitStack, data_dir: Path | None) -> None:
        """Start the members. On return all serve, at the SimCluster's time zero unless it had to wait."""
        cluster = self.cluster
        for settings in self.members:
            if data_dir is None:
                cluster.add(settings, Disk(MemoryDirectory()))
            else:
                cluster.add(
                    settings, Disk(*stack.enter_context(locked_directories(data_dir / str(settings.id))))
                )
        stack.callback(self._close_cluster)
        for member in cluster.processes:
            cluster.start(member)
            self._check_recovered(member, data_dir)
        everybody = len(self.members)
        if not cluster.scheduler.run_until(lambda: len(cluster.serving()) == everybody, 30):
            raise StartupError(f"the members did not form an ensemble:\n{self.describe()}")
        rules = min(settings.rules_version for settings in self.members)  # they move there within a heartbeat
        cluster.scheduler.run_until(
            lambda: all(cluster.member(m).machine.state.rules >= rules for m in cluster.serving()), 30
        )

    def _check_recovered(self, member: int, data_dir: Path | None) -> None:
        process = self.cluster.processes[member]
        if process.failure:
            raise StartupError(f"the data directory {data_dir} cannot be used: {process.failure}")
        found, asked = self.cluster.member(member).history.membership.servers, process.settings.servers
        if format_servers(found) != format_servers(asked):
            observers = sum(server.observer for server in found.values())
            raise ConfigurationError(
                f"data_dir: {data_dir} holds another ensemble, "
                f"with {len(found) - observers} voters and {observers} observers"
            )

    def _close_cluster(self) -> None:
        self._last_tree = self._freshest_tree()
        self.cluster.close()

    # Questions

    def ask(self, question: Callable[[], T | None], timeout: float, problem: str) -> SharedFuture[T]:
        """The first answer that is not None. The question is put again after every step of the SimCluster."""
        answer: SharedFuture[T] = self.future()
        late = OperationTimeoutError(None, f"after {timeout:g} s, {problem}")

        def begin() -> None:
            timer = self.cluster.scheduler.call_later(max(timeout, 1e-6), answer.fail, late)  # ask once first
            self._questions[answer] = question, timer

        self.soon(begin)
        return answer

    def advance(self, now: float) -> None:
        cluster = self.cluster
        cluster.advance_to(now)
        while self._questions:
            self._answer()
            if cluster.next_time() > now:
                break
            cluster.advance_to(now)

    def _answer(self) -> None:
        for answer, (question, timer) in list(self._questions.items()):
            try:
                if not answer.done and (value := question()) is not None:
                    answer.set_result(value)
            except Exception as error:
                answer.fail(error)
            if answer.done:
                timer.cancel()
                del self._questions[answer]

    def is_quiet(self) -> bool:
        """Whether all that follows at once from a fault has happened, and clients have seen it."""
        return self.cluster.next_time() > self.cluster.scheduler.now and not self.board.unnoticed

    def with_leader(self) -> list[int]:
        """The members that are running, serve under the latest leader and can reach it."""
        cluster, leader = self.cluster, self.cluster.leader()
        return [
            member
            for member in cluster.serving()
            if not cluster.processes[member].paused
            and cluster.member(member).peer.role.vote == leader
            and not {(member, leader), (leader, member)} & cluster.network.blocked
        ]

    def leader(self) -> int | None:
        """Unlike the SimCluster's, this one is running and in touch with a quorum."""
        leader, present = self.cluster.leader(), self.with_leader()
        if leader is None or leader not in present:
            return None
        return leader if self.cluster.member(leader).history.membership.is_quorum(present) else None

    # The report

    def _freshest_tree(self) -> Tree | None:
        running = [process.member for process in self.cluster.processes.values() if process.member]
        freshest = max(running, key=lambda member: member.history.committed, default=None)
        return freshest.machine.state.tree if freshest else self._last_tree

    def describe(self) -> str:
        events = map(str, list(self.cluster.events)[-REPORTED_EVENTS:])
        return "\n".join(["Recent events:", *events, "", self.describe_tree()])

    def describe_tree(self) -> str:
        lines = ["Tree:"]
        if (tree := self._freshest_tree()) is None:
            return "\n".join([*lines, "  no member is running"])
        owners = {session: name for (session, _), name in self.board.names.items()}
        paths = tree.nodes.keys() - RESERVED
        for path in heapq.nsmallest(REPORTED_NODES, paths, key=lambda path: path.split(b"/")):
            node = tree.nodes[path]
            data, owner = node[4:-STAT_BYTES], owner_of(node)
            shown = f" = {data[:REPORTED_BYTES]!r}{'...' * (len(data) > REPORTED_BYTES)}" if data else ""
            held = f" (ephemeral: {owners.get(owner, hex(owner))})" if owner else ""
            lines.append(f"  {path.decode(errors='replace')!r}{shown}{held}")
        if len(paths) > REPORTED_NODES:
            lines.append(f"  and {len(paths) - REPORTED_NODES} more")
        return "\n".join(lines if paths else [*lines, "  empty"])


def _log(happening: Happening) -> None:
    level = logging.WARNING if happening.warning else logging.INFO
    node = happening.node
    logger.log(
        level, "%s: %s", f"member {node}" if isinstance(node, int) else node or "network", happening.text
    )
