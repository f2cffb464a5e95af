"""One run's faults: how a seed chooses them, and what each does at the moment that it lands on.

A moment is a request, or the end of an await in a process. Moments lie side by side on a line, and a seed
picks points on it. Most are 1 wide. In a process, the nth at a place has 1/n of the first's
width, so that a loop which polls does not draw the faults away from a line that runs once.

Each fault is something that can really happen, and each ends by itself, so right code passes.
"""

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from random import Random
from typing import TYPE_CHECKING, NamedTuple

import anyio

from coordkit.client.connect import DEFAULT_TIMEOUT
from coordkit.ensemble.client_proxy import ClientProxy, Request
from coordkit.sim.cluster import Happening
from coordkit.sim.network import Node
from coordkit.testing.chaos.narrator import RECORDING, Narrator, Origin
from coordkit.testing.chaos.timeline import Timeline, is_housekeeping
from coordkit.testing.processes import ROUND_TRIP_SECONDS, Life
from coordkit.testing.whereabouts import Line
from coordkit.wire.codes import Op

if TYPE_CHECKING:
    from coordkit.testing.virtual import VirtualBackend

NOTICE_SECONDS = 0.01  # how much sooner than the others a client hears of its own expiry
_RECOVERY_POLL_SECONDS = 0.25

# A seed's last two digits say how long a line its faults are spread over, as a power of this.
_SPREAD = 1.2
_FAULTS_IN_A_RUN = (1, 1, 2, 2, 3, 4)
_WEIGHTS = {
    "lost_reply": 4, "lost_request": 1, "delay": 3, "expiry": 3,
    "cut_off": 3, "partition": 1, "crash": 1, "election": 1,
}  # fmt: skip

_OF_PROCESSES = "kill", "pause"
# Of a moment under a hold, and of a process's request that follows its own code. Most bugs are there.
_WIDE = 5

Target = tuple[str, object, int]  # a client or process, an opcode or a place, and its how-manyth there


class Fault(NamedTuple):
    kind: str
    # A point on the line of moments, or else a Target, which holds up better when other faults are left out.
    at: float | Target
    length: float  # from 0 to 1, within the range that suits the kind
    late: bool  # whether the request gets through first
    bystander: int = 0  # unless 0, chooses another client or process to suffer it
    of_process: str = "kill"  # its kind if it lands on an await
    prefers_process: bool = False  # whether that is also its kind at a process's request


def seed_for(run: int, requests: float) -> int:
    """The seed of a run, for a test whose moments are so wide in all without faults. Run 0 has none."""
    return 100 * run + min(99, math.ceil(math.log(max(requests, 1), _SPREAD))) if run else 0


def faults_of(seed: int) -> list[Fault]:
    if seed < 100:
        return []
    random, requests = Random(seed), round(_SPREAD ** (seed % 100))
    kinds = random.choices(list(_WEIGHTS), list(_WEIGHTS.values()), k=random.choice(_FAULTS_IN_A_RUN))
    faults: list[Fault] = []
    at = 0
    for kind in kinds:
        # A fault often follows another closely, to land on the recovery from it.
        at = at + random.randint(1, 4) if faults and random.random() < 0.4 else random.randrange(requests)
        bystander = random.randint(1, 60) if random.random() < 0.4 else 0
        faults.append(Fault(kind, at, random.random(), random.random() < 0.5, bystander))
    within = {fault.at: random.random() for fault in faults}
    return [
        fault._replace(
            at=fault.at + within[fault.at],  # type: ignore[operator]
            of_process=random.choice(_OF_PROCESSES),
            prefers_process=random.random() < 0.6,
        )
        for fault in faults
    ]


class Chaos:
    """Watches the moments of one run, and brings its faults on them."""

    def __init__(self, seed: int, faults: Sequence[Fault] | None = None) -> None:
        self.seed = seed
        self.requests = 0.0  # the width of the moments so far that a fault could land on
        self.landed: list[tuple[Fault, str]] = []  # each with its Target, and in words
        self.timeline = Timeline()
        self.traffic = hashlib.sha256()  # of every request, its bytes and its time
        self.calm_blocks = 1  # fixtures run in one
        self._faults = {fault.at: fault for fault in (faults_of(seed) if faults is None else faults)}
        self._sent: Counter[tuple[str, object]] = Counter()
        self.disturbed_until = 0.0  # when the faults so far end, by the members' clock
        self._recovered_by = 0.0
        self._open_clients: set[str] = set()
        self._longest_timeout = 0.0

    @contextmanager
    def watching(self, backend: "VirtualBackend") -> Iterator[None]:
        self._board, self._cluster, self._scheduler = (
            backend.board,
            backend.cluster,
            backend.cluster.scheduler,
        )
        self._owners, self._host = backend.owners, backend.host
        self._board.on_request, self._board.on_reply = self._see, self.timeline.answered
        self.timeline.name_of = self._name_of
        self._narrator = Narrator(self._board, self._tell)
        log = self._cluster.on_event

        def on_event(happening: Happening) -> None:
            self.timeline.happened(happening)
            log(happening)

        self._cluster.on_event = on_event
        with self._narrator.listening():
            yield

    def _name_of(self, client: str) -> str:
        return self._owners[client].name if client in self._owners else client

    def _tell(self, client: str, words: str) -> None:
        self.timeline.told(self._host.backend.now(), client, words)

    def _see(self, proxy: ClientProxy, request: Request) -> None:
        now = self._scheduler.now
        self.traffic.update(f"{now:.6f} {proxy.client} {request}".encode())
        self._open_clients.add(proxy.client)
        if request.opcode == Op.CLOSE_SESSION:
            self._open_clients.remove(proxy.client)
        self._longest_timeout = max(self._longest_timeout, proxy.timeout)
        if is_housekeeping(request):
            return
        origin, life = self._narrator.origin_of(proxy, request), self._owners.get(proxy.client)
        self.timeline.asked(now, proxy, request, origin)
        if self.calm_blocks or (life and not life.runs):
            return
        name = self._name_of(proxy.client)
        place = (request.opcode, origin.line, origin.doing == RECORDING) if life else request.opcode
        fault = self._fault_at(name, place, life, origin.follows_own_code if life else origin.is_holding)
        if fault is None or not proxy.is_open:
            return
        if life and (fault.prefers_process or fault.kind in _OF_PROCESSES):
            self._strike(life, fault, origin, proxy)
        elif fault.kind not in _OF_PROCESSES:
            words = getattr(self, f"_{fault.kind}")(proxy, request, fault)
            self._land(fault, words, f"{name}{origin}: {words}")

    def waking(self, life: Life, line: Line, is_holding: bool) -> None:
        """A task of this process is about to go on from an await."""
        if fault := self._fault_at(life.name, line, life, is_holding):
            self._strike(life, fault, Origin(line), None)

    def _fault_at(self, who: str, place: object, life: Life | None, is_wide: bool) -> Fault | None:
        self._sent[who, place] += 1
        target = who, place, self._sent[who, place]
        start = self.requests
        self.requests += (_WIDE if is_wide else 1) / (target[2] if life else 1)
        for at, fault in self._faults.items():
            if at == target if isinstance(at, tuple) else start <= at < self.requests:
                return fault._replace(at=target)
        return None

    def _land(self, fault: Fault, words: str, in_full: str) -> None:
        self.timeline.struck(self._scheduler.now, words)
        self.landed.append((fault, in_full))
        self._lasts(0)

    def _lasts(self, seconds: float) -> None:
        """Recovery may take an election, a reconnection, and the expiry of a session that was left behind."""
        end = self._scheduler.now + seconds
        self.disturbed_until = max(self.disturbed_until, end + NOTICE_SECONDS)
        self._recovered_by = max(self._recovered_by, end + 5 + 1.5 * self._longest_timeout)

    async def recovery(self) -> None:
        """Wait until the faults so far are over, and members and clients are back together."""
        while self._scheduler.now < self._recovered_by:
            await anyio.sleep(max(0, self.disturbed_until - self._scheduler.now) + _RECOVERY_POLL_SECONDS)
            if self._has_recovered():
                self._recovered_by = 0.0

    def _has_recovered(self) -> bool:
        cluster, leader = self._cluster, self._cluster.leader()
        if leader is None or self._is_disturbed():
            return False
        connected = [proxy.client for proxy in self._board.latest_proxies.values() if proxy.is_open]
        sessions = cluster.member(leader).machine.state.sessions
        dead = [client for client, life in self._owners.items() if life.is_dead]
        return self._open_clients.issubset(connected + dead) and len(sessions) == len(connected)

    def _is_disturbed(self) -> bool:
        cluster = self._cluster
        return self._scheduler.now < self.disturbed_until or len(cluster.serving()) < len(cluster.processes)

    def _block(self, routes: Iterable[tuple[Node, Node]]) -> Callable[[], None]:
        """Returns the undoing, which leaves the test's own partitions alone."""
        network = self._cluster.network
        added = set(routes) - network.blocked
        network.blocked |= added
        return lambda: network.unblock(added)

    def _block_for(self, seconds: float, routes: Iterable[tuple[Node, Node]]) -> None:
        self._scheduler.call_later(seconds, self._block(routes))
        self._lasts(seconds)

    def _when(self, fault: Fault, action: Callable[[], object]) -> None:
        self._scheduler.call_later(1.5 * ROUND_TRIP_SECONDS if fault.late else 0, action)

    def _victim(self, proxy: ClientProxy, fault: Fault) -> ClientProxy:
        """A holder at work may send nothing, so faults also reach it through the requests of others."""
        others = [
            other for other in self._board.latest_proxies.values() if other.is_open and other is not proxy
        ]
        return others[fault.bystander % len(others)] if fault.bystander and others else proxy

    # Processes

    def _strike(self, life: Life, fault: Fault, origin: Origin, proxy: ClientProxy | None) -> None:
        """`proxy` has the request that the process is sending, if it is."""
        others = [other for other in self._host.lives if other.runs and other is not life]
        if fault.bystander % 2 and others:  # one that sleeps for long has no moments of its own
            life, proxy = others[fault.bystander // 2 % len(others)], None
            origin = Origin(life.line())
        where = str(origin)
        is_unsent = proxy is not None and not (fault.late and fault.bystander)  # mostly: an await comes next
        if proxy:
            where += f", just {'before' if is_unsent else 'after'} a request goes out"
        if (fault.kind if fault.kind in _OF_PROCESSES else fault.of_process) == "kill":
            life.die(loses_sent=is_unsent)
            self.start_again(life, 0.1 + 2 * fault.length)
            words = f"{life.name} is killed"
        else:
            timeout = max((known.timeout for known in life.proxies), default=0) or DEFAULT_TIMEOUT
            seconds = timeout * (0.5 + 1.5 * math.sqrt(fault.length))
            life.pause()
            if proxy and is_unsent:
                self._block_for(seconds, [(proxy.client, proxy.member)])
            self._scheduler.call_later(seconds, self._wake, life)
            self._lasts(seconds)
            words = f"{life.name} is paused for {seconds:.1f} s"
        self._land(fault, words, words + where)

    def _wake(self, life: Life) -> None:
        if life not in self._host.paused_by_test:
            life.resume()

    def start_again(self, life: Life, seconds: float) -> None:
        self._scheduler.call_later(seconds, life.start_again)
        self._lasts(seconds)

    # The network and the members. Each returns what it did, in words.

    def _lost_reply(self, proxy: ClientProxy, request: Request, fault: Fault) -> str:
        proxy.lose_reply(request.xid)
        return "a request is carried out, but the reply is lost"

    def _lost_request(self, proxy: ClientProxy, request: Request, fault: Fault) -> str:
        proxy.hang_up()
        return "the connection breaks before a request arrives"

    def _delay(self, proxy: ClientProxy, request: Request, fault: Fault) -> str:
        seconds = 0.005 * 400**fault.length
        route = (proxy.member, proxy.client) if fault.late else (proxy.client, proxy.member)
        self._block_for(seconds, [route])
        return f"{'a reply' if fault.late else 'a request'} is held up for {seconds:.3f} s"

    def _cut_off(self, proxy: ClientProxy, request: Request, fault: Fault) -> str:
        proxy = self._victim(proxy, fault)
        seconds, members = proxy.timeout * (0.2 + 1.8 * fault.length), list(self._cluster.processes)
        self._block_for(seconds, [(member, proxy.client) for member in members])
        self._when(fault, lambda: self._block_for(seconds, [(proxy.client, member) for member in members]))
        return f"{self._name_of(proxy.client)} is cut off for {seconds:.1f} s, {_order(fault)}"

    def _expiry(self, proxy: ClientProxy, request: Request, fault: Fault) -> str:
        """A holder knows before a real expiry. This one is sudden, so the others hear of it later."""
        board, cluster = self._board, self._cluster
        if self._is_disturbed():
            return self._cut_off(proxy, request, fault._replace(length=0.6 + 0.4 * fault.length))
        victim = self._victim(proxy, fault)
        others = [name for name in board.clients if name != victim.client]
        session, give_up_at = victim.session, self._scheduler.now + victim.timeout

        def expire() -> None:
            victim.hang_up()
            if (leader := cluster.leader()) is not None:
                undo = self._block((member, name) for member in cluster.processes for name in others)
                cluster.processes[leader].call(lambda: cluster.member(leader).expire_session(session[0]))
                end_when_told(undo)

        def end_when_told(undo: Callable[[], None]) -> None:
            self._lasts(2 * NOTICE_SECONDS)
            if session in board.expired or self._scheduler.now > give_up_at:
                self._scheduler.call_later(NOTICE_SECONDS, undo)
            else:
                self._scheduler.call_later(NOTICE_SECONDS, end_when_told, undo)

        if fault.late and victim is proxy:
            proxy.lose_reply(request.xid)
        self._when(fault, expire)
        return f"the session of {self._name_of(victim.client)} expires, {_order(fault)}"

    def _partition(self, proxy: ClientProxy, request: Request, fault: Fault) -> str:
        seconds, member = 0.5 + 8 * fault.length, proxy.member
        others = [other for other in self._cluster.processes if other != member]
        routes = [route for other in others for route in ((member, other), (other, member))]
        self._when(fault, lambda: self._block_for(seconds, routes))
        return f"member {member} is cut off from the other members for {seconds:.1f} s, {_order(fault)}"

    def _crash(self, proxy: ClientProxy, request: Request, fault: Fault) -> str:
        return f"member {proxy.member} {self._take_down(proxy.member, proxy, request, fault)}"

    def _election(self, proxy: ClientProxy, request: Request, fault: Fault) -> str:
        leader = self._cluster.leader() or proxy.member
        return f"the leader, member {leader}, {self._take_down(leader, proxy, request, fault)}"

    def _take_down(self, member: int, proxy: ClientProxy, request: Request, fault: Fault) -> str:
        cluster, seconds = self._cluster, 0.1 + 5 * fault.length

        def crash() -> None:
            if cluster.processes[member].member:
                cluster.crash(member)
                self._scheduler.call_later(seconds, cluster.start, member)
                self._lasts(seconds)

        if fault.late:
            proxy.lose_reply(request.xid)
        self._when(fault, crash)
        return f"is down for {seconds:.1f} s, {_order(fault)}"


def _order(fault: Fault) -> str:
    return "just after the request arrives" if fault.late else "before the request arrives"
