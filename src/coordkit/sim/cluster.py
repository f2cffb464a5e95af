"""A whole ensemble of production members in one thread, on fake links and disks and a virtual clock.

Nothing happens unless the scheduler runs, and nothing goes wrong unless it is asked to. Latencies
start at zero, so `advance_to(now)` carries out all that can be done without a timeout.
"""

from collections import deque
from collections.abc import Callable, Iterable
from itertools import product
from typing import Any, NamedTuple, Self

import attrs

from coordkit.base.address import Address
from coordkit.member.core import MemberCore
from coordkit.member.settings import Settings
from coordkit.sim.disk import Disk, VolatileDirectory
from coordkit.sim.network import End, Handler, Network, Node
from coordkit.sim.process import Process
from coordkit.sim.scheduler import Scheduler
from coordkit.zab.founding import CLOCK_ORIGIN
from coordkit.zab.interfaces import Recovered
from coordkit.zab.membership import Server
from coordkit.zab.messages import ServerState

RECENT_EVENTS = 200
MemberFactory = Callable[[Settings, Recovered, Callable[[int], bytes], float], MemberCore]


class Happening(NamedTuple):
    time: float
    node: Node | None  # None for the network as a whole
    text: str
    warning: bool = False

    def __str__(self) -> str:
        who = f"member {self.node}: " if isinstance(self.node, int) else f"{self.node}: " if self.node else ""
        return f"{self.time:9.3f} s  {who}{self.text}"


def server_for(member: int, *, observer: bool = False) -> Server:
    return Server(Address(f"member{member}", 2888), observer)


def _nodes(side: Node | Iterable[Node]) -> list[Node]:
    return [side] if isinstance(side, int | str) else list(side)


class SimCluster:
    def __init__(self, seed: int = 0) -> None:
        self.scheduler = Scheduler(seed)
        self.network = Network(self.scheduler)
        self.processes: dict[int, Process] = {}
        self.by_address: dict[Address, int] = {}
        self.dns: dict[str, Callable[[int], tuple[str, ...]]] = {}  # by name: its answer to each process
        self.events: deque[Happening] = deque(maxlen=RECENT_EVENTS)
        self.wall_time_at_zero = float(CLOCK_ORIGIN)  # so that epochs start small
        self.random_bytes: Callable[[int], bytes] = self.scheduler.rng.randbytes
        self.make_member: MemberFactory = MemberCore
        self.on_event: Callable[[Happening], None] = lambda happening: None
        self.on_turn: Callable[[Process], None] = lambda process: None  # also when it goes down
        self._clients: dict[Node, None] = {}
        self._isolated: dict[Node, None] = {}

    @classmethod
    def of(cls, voters: int = 3, observers: int = 0, *, seed: int = 0, **settings: Any) -> Self:
        """Members 1, 2, ..., not yet started. `settings` are fields of Settings."""
        cluster = cls(seed)
        servers = {m: server_for(m, observer=m > voters) for m in range(1, voters + observers + 1)}
        for member in servers:
            cluster.add(Settings(id=member, servers=servers, **settings))
        return cluster

    def add(self, settings: Settings, disk: Disk | None = None, node: int | None = None) -> Process:
        """Here it goes by `node`, which is by default its id."""
        process = Process(self, settings, disk or Disk(VolatileDirectory()))
        process.id = node = settings.id if node is None else node
        self._meet(node)
        self.processes[node] = process
        self.by_address[settings.servers[settings.id].address] = node
        return process

    def add_namesake(self, member: int, *, own_address: bool = True) -> Process:
        """Another machine that is given this member's id, and an empty disk. Here it goes by the id plus 100.

        Without `own_address` it has a copy of the member's settings, so nobody can dial it.
        """
        node, settings = member + 100, self.processes[member].settings
        if own_address:
            own = settings.servers[member]._replace(address=server_for(node).address)
            settings = attrs.evolve(settings, servers={**settings.servers, member: own})
            self.by_address[own.address] = node
        self._meet(node)
        self.processes[node] = process = Process(self, settings, Disk(VolatileDirectory()))
        process.id = node
        return process

    def connect(self, client: str, member: int, handler: Handler) -> End:
        """Dial a member's client port. The handler hears `connected` or `closed`, or nothing if cut off."""
        if client not in self._clients:
            self._meet(client)
            self._clients[client] = None
        return self.network.dial(client, member, handler)

    def _meet(self, node: Node) -> None:
        for isolated in self._isolated:
            if isolated != node:
                self.network.blocked |= {(node, isolated), (isolated, node)}

    def record(self, node: Node | None, text: str, *, warning: bool = False) -> None:
        self.events.append(happening := Happening(self.scheduler.now, node, text, warning))
        self.on_event(happening)

    # Time

    def next_time(self) -> float:
        return self.scheduler.next_time()

    def advance_to(self, time: float) -> None:
        self.scheduler.advance_to(time)

    # Looking

    def member(self, member: int) -> MemberCore:
        running = self.processes[member].member
        if running is None:
            raise LookupError(f"member {member} is down")
        return running

    def serving(self) -> list[int]:
        return [
            m for m, process in self.processes.items() if process.member and process.member.peer.role.serving
        ]

    def leader(self) -> int | None:
        """The serving leader of the latest epoch. One that is cut off counts until it finds out."""
        leaders = [m for m in self.serving() if self.member(m).peer.role.state == ServerState.LEADING]
        return max(leaders, key=lambda m: self.member(m).history.current_epoch, default=None)

    # Members

    def start(self, *members: int) -> None:
        """Start those that are down: these members, or all."""
        for member in members or self.processes:
            if self.processes[member].member is None:
                self.record(member, "starts")
                self.processes[member].start()

    def crash(self, member: int, *, power_cut: bool = False) -> None:
        """As SIGKILL. A power cut also loses or tears unsynced data, and closes no link."""
        self.record(member, "loses power" if power_cut else "crashes")
        self.processes[member].kill(power_cut=power_cut)

    def stop(self, member: int) -> None:
        """As SIGTERM: it hands over and sees its clients off, which takes turns of the scheduler."""
        self.record(member, "is asked to stop")
        self.processes[member].retire()

    def restart(self, member: int) -> None:
        if self.processes[member].member:
            self.crash(member)
        self.start(member)

    def pause(self, member: int) -> None:
        """As SIGSTOP."""
        if self.processes[member].member:
            self.record(member, "is paused")
            self.processes[member].paused = True

    def resume(self, member: int) -> None:
        if self.processes[member].paused:
            self.record(member, "resumes")
            self.processes[member].resume()

    def fill_disk(self, member: int, full: bool = True) -> None:
        """The member stops at its next write, and cannot start until there is room again."""
        self.record(member, "its disk is full" if full else "its disk has room")
        self.processes[member].disk.full = full

    def wipe(self, member: int) -> None:
        """Crash it and empty its disk."""
        self.record(member, "loses its disk")
        self.processes[member].kill()
        self.processes[member].disk.wipe()

    def close(self) -> None:
        """Close every file."""
        for process in self.processes.values():
            process.kill()

    # The network

    def partition(
        self, one: Node | Iterable[Node], other: Node | Iterable[Node], *, one_way: bool = False
    ) -> None:
        """Hold back all that `one` sends to `other`, and unless `one_way` the reverse, until `heal`."""
        senders, receivers = _nodes(one), _nodes(other)
        self.record(None, f"{senders} cannot reach {receivers}" + ("" if one_way else ", nor the reverse"))
        self.network.blocked |= set(product(senders, receivers))
        if not one_way:
            self.network.blocked |= set(product(receivers, senders))

    def isolate(self, node: Node) -> None:
        """Cut a member or a client off from all others, those yet to come included."""
        self._isolated[node] = None
        self.partition(node, [other for other in (*self.processes, *self._clients) if other != node])

    def heal(self) -> None:
        """End all partitions. What they held back arrives."""
        self.record(None, "the network heals")
        self._isolated.clear()
        self.network.unblock(self.network.blocked)
