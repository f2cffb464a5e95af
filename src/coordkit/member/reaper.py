"""A leader's sweeps for empty containers and lapsed TTL nodes."""

from math import inf

from sortedcontainers import SortedList

from coordkit.store import commands
from coordkit.store.machine import Machine
from coordkit.store.node import mtime_of
from coordkit.store.tree import CONTAINER

CHECKS_PER_TURN = 5000


class Reaper:
    """Keeps the nodes in order of deadline, so that a sweep does not look at those with time left.

    A write moves a TTL node's deadline without notice. That is found out when the old one has passed.
    A node with children is left out until the tree reports it emptied.
    """

    def __init__(self, machine: Machine, now: float, interval: float) -> None:
        self._machine, self._tree = machine, machine.state.tree
        self._interval = interval
        self._sweep_at = now + interval
        self._to_check: list[tuple[int, bytes]] = []  # what is left of the sweep under way
        self._in_order: SortedList[tuple[int, bytes]] = SortedList()  # deadline in milliseconds, and path
        self._deadline_of: dict[bytes, int] = {}  # the same, by path
        self._to_file = self._tree.changed_lifetimes = dict.fromkeys(self._tree.lifetimes)

    def stop(self) -> None:
        self._tree.changed_lifetimes = None

    def wake_at(self, now: float) -> float:
        if self._to_check or self._to_file:
            return now
        return self._sweep_at if self._in_order else inf

    def due(self, now: float, time_ms: int) -> list[bytes]:
        """The commands to submit."""
        for _ in range(min(CHECKS_PER_TURN, len(self._to_file))):
            self._file(self._to_file.popitem()[0], time_ms)
        if now >= self._sweep_at and self._in_order and not self._to_check:
            self._sweep_at = now + self._interval
            self._to_check = self._in_order[: self._in_order.bisect_left((time_ms, b""))]
        due = []
        for _ in range(min(CHECKS_PER_TURN, len(self._to_check))):
            _, path = self._to_check.pop()
            if self._machine.is_reapable(path, time_ms):
                due.append(commands.reap(path))  # it stays filed, since the command may turn out void
            else:
                self._file(path, time_ms)
        return due

    def _file(self, path: bytes, time_ms: int) -> None:
        if path in self._deadline_of:
            self._in_order.remove((self._deadline_of.pop(path), path))
        lifetime = self._tree.lifetimes.get(path)
        if lifetime is None or path in self._tree.children:
            return
        if lifetime != CONTAINER:
            # If an earlier leader's clock was ahead of ours, a write brings the deadline forward.
            deadline = min(mtime_of(self._tree.nodes[path]), time_ms) + lifetime
        elif self._machine.is_reapable(path, time_ms):
            deadline = 0
        else:
            return  # it has not had a child yet
        self._deadline_of[path] = deadline
        self._in_order.add((deadline, path))
