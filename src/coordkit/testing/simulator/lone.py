"""A machine whose member is attached and alone, and so does not sync its locks (rule 43).

The member may be killed while its clients live on. A power cut takes them all. What counts as data is
read from the tree after each entry, and owes nothing to how the member tells it from a lock.
"""

import errno
from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import count
from math import inf
from typing import Any

from coordkit.client.core.calls import Call, Hold
from coordkit.member.core import MemberCore
from coordkit.sim.cluster import SimCluster
from coordkit.sim.process import Crash, Process
from coordkit.store.node import STAT_BYTES, mzxid_of, owner_of
from coordkit.testing.linearizability import Violation
from coordkit.testing.simulator.client import SimClient
from coordkit.wire.codes import TOKEN_BYTES
from coordkit.wire.lasting import LASTING_TIMEOUT_MS, UNSEEN_SECONDS
from coordkit.zab.messages import Entry

TIMEOUT = 4.0
_LOCKS = ("/lock", "/keys/a", "/lock/nested/lock")


class _WatchedMember(MemberCore):
    def __init__(self, machine: "LoneMachine", *arguments: Any) -> None:
        self._machine: LoneMachine | None = None
        super().__init__(*arguments)
        self._machine = machine
        self.owner_lives = machine.owner_lives
        machine.started(self)

    def apply(self, entry: Entry) -> None:
        super().apply(entry)
        if self._machine:
            self._machine.applied(self, entry.zxid)


class LoneMachine:
    def __init__(self, seed: int, reached: Counter[str]) -> None:
        self.reached = reached
        self.cluster = cluster = SimCluster.of(
            1,
            seed=seed,
            lone=True,
            tick=2.0,
            snapshot_count=(10, 40, 1000)[seed % 3],
            max_session_timeout=LASTING_TIMEOUT_MS / 1000,
        )
        self.scheduler, self.rng = cluster.scheduler, cluster.scheduler.rng
        self.users: list[_User] = []
        self.numbers = count(1)
        self.running = True
        self.promise = 0  # another each time that it is withdrawn
        self.tokens: dict[str, int] = {}  # the last of each lock
        self.sequential_names: set[str] = set()
        self._process = process = cluster.processes[1]
        self._data: object = None
        self._applied = 0  # the last zxid that a client may have heard of
        self._data_changed = 0  # the last of those that changed more than a lock
        self._may_forget_locks = False  # since the member last ran
        cluster.make_member = partial(_WatchedMember, self)
        cluster.on_turn = self._after_turn
        cluster.network.latency = lambda sender: 0.002 * self.rng.random()
        process.on_failed_sync = self._on_failed_sync
        process.turn_delay = self.rng.choice((0, 0.002))
        if self.rng.random() < 0.5:
            process.disk_latency = lambda: 0.02 * self.rng.random()

    def run(self) -> None:
        self._boot()
        for _ in range(8):
            self.scheduler.run_for(self.rng.uniform(0.05, 0.6))
            self.rng.choice((self._kill, self._cut_power, self._crash_at_a_step, self._fail_a_sync))()
        self._process.disk.before_step = None
        self.running = False
        if not self.scheduler.run_until(self._only_the_living_are_left, UNSEEN_SECONDS + 2 * TIMEOUT):
            raise Violation("progress", "the lone member is down, or keeps a session of an earlier boot")

    def owner_lives(self, session_id: int) -> bool:
        return any(user.client.machine.session_id == session_id for user in self.users)

    def _only_the_living_are_left(self) -> bool:
        member = self._process.member
        return bool(
            member and member.peer.role.serving and all(map(self.owner_lives, member.machine.state.sessions))
        )

    # Faults

    def _boot(self) -> None:
        self.users = [_User(self, lasting) for lasting in (True, True, self.rng.random() < 0.5)]
        self.cluster.start()

    def _kill(self) -> None:
        if self._process.member:
            self.cluster.crash(1)

    def _cut_power(self) -> None:
        self._end_the_boot()
        self.cluster.crash(1, power_cut=True)

    def _end_the_boot(self) -> None:
        for user in self.users:
            user.client.die()
        self.users, self._may_forget_locks = [], True

    def _crash_at_a_step(self) -> None:
        steps, disk = count(-self.rng.randrange(12)), self._process.disk

        def before_step(operation: str, name: str) -> None:
            if not next(steps):
                if power_cut := self.rng.random() < 0.5:
                    self._end_the_boot()
                raise Crash(power_cut)

        disk.before_step = before_step

    def _fail_a_sync(self) -> None:
        disk = self._process.disk

        def before_step(operation: str, name: str) -> None:
            if operation == "sync" and name.startswith("log"):
                disk.before_step = None
                self.scheduler.call_later(0, disk.drop_clean_pages)
                raise OSError(errno.EIO, "Input/output error", name)

        disk.before_step = before_step

    def _on_failed_sync(self) -> None:
        self.promise += 1
        self._may_forget_locks = True
        self.reached["promise withdrawn"] += 1

    def _after_turn(self, process: Process) -> None:
        if process.member is None:
            self.scheduler.call_later(0.01, lambda: self.cluster.start() if self.users else self._boot())

    # Checks

    def started(self, member: MemberCore) -> None:
        found = member.history.last_zxid
        if found < (self._data_changed if self._may_forget_locks else self._applied):
            raise Violation(
                "durability", f"the lone member had applied {self._applied:#x}, and has {found:#x}"
            )
        self.reached["unsynced locks forgotten"] += found < self._applied
        self._applied, self._may_forget_locks = min(found, self._applied), False

    def applied(self, member: MemberCore, zxid: int) -> None:
        state = member.machine.state
        timed = {i for i, session in state.sessions.items() if session.timeout_ms != LASTING_TIMEOUT_MS}
        nodes = {
            path: (node[:-STAT_BYTES], mzxid_of(node))
            for path, node in state.tree.nodes.items()
            if path not in state.tree.lines and owner_of(node) in (0, *timed)
        }
        data = nodes, {i: session.attached_at for i, session in state.sessions.items()}
        if zxid > self._applied:  # or else it is read from the log again
            if data != self._data:
                self._data, self._data_changed = data, zxid
            self._applied = zxid


class _User:
    def __init__(self, machine: LoneMachine, lasting: bool) -> None:
        self._machine, self._rng = machine, machine.rng
        self.client = SimClient(machine.cluster, f"process{next(machine.numbers)}", [1], TIMEOUT)
        self._requests = self.client.requests
        self._promises: dict[int, int] = {}  # by session: the one that it rests on
        self.client.machine.asks_to_last = lasting
        self.client.machine.still_lasts = self._promise_stands
        self._place: tuple[str, str, int] | None = None  # the lock, the node and the token
        self._hold: Hold | None = None
        self._act()

    def _promise_stands(self) -> bool:
        promise = self._machine.promise
        return self._promises.setdefault(self.client.machine.session_id, promise) == promise

    def holds(self, lock: str) -> bool:
        if not (self._hold and self._place and self._place[0] == lock):
            return False
        return self.client.machine.vouches_for(self._hold, self._machine.scheduler.now)

    def _act(self) -> None:
        if self.client.alive and self._machine.running:
            if self.client.machine.session_id and self._promise_stands() and self.client.idle:
                self._use_a_lock() if self._rng.random() < 0.8 else self._write()
            self._machine.scheduler.call_later(self._rng.expovariate(1 / 0.04), self._act)

    def _use_a_lock(self) -> None:
        requests = self._requests
        if self._place is None:
            lock = self._rng.choice((*_LOCKS, *_LOCKS, f"/new{next(self._machine.numbers)}/lock"))
            call = requests.line_up(f"{lock}/place-", b"", "place-", False, id)
            self.client.submit(call, partial(self._lined_up, lock))
        elif self._rng.random() < 0.4:
            self.client.submit(requests.delete(self._place[1]).repeating())
            self._let_go()

    def _lined_up(self, lock: str, call: Call[Any]) -> None:
        machine, now = self._machine, self._machine.scheduler.now
        if call.error or not self.client.alive:
            return
        path, stat, line = call.value
        self._place = lock, path, stat.czxid
        if line.ahead or now >= self.client.machine.lease.until:
            return
        if rivals := [user.client.name for user in machine.users if user.holds(lock)]:
            raise Violation("lock exclusion", f"{self.client.name} takes {lock} from {rivals[0]}")
        if stat.czxid <= machine.tokens.get(lock, 0):
            raise Violation("fencing tokens", f"{lock} is held with {stat.czxid:#x} after a larger token")
        machine.tokens[lock] = stat.czxid
        confirmation: Callable[[], Call[Any]] = partial(self._requests.multi, [self._requests.check(path)])
        self._hold = Hold(confirmation, self._let_go, inf)
        self.client.machine.hold(self._hold)

    def _let_go(self, reason: str = "") -> None:
        if self._hold:
            self.client.machine.unhold(self._hold)
        self._hold = self._place = None

    def _write(self) -> None:
        requests, rng, number = self._requests, self._rng, next(self._machine.numbers)
        path = rng.choice(("/a", "/b"))  # now a plain node, now somebody's ephemeral one
        makers: list[Callable[[], Call[Any]]] = [
            partial(requests.create, path),
            partial(requests.create, path, ephemeral=True),
            partial(requests.set, path, b"%d" % number),
            partial(requests.delete, path),
        ]
        parts, form = [make() for make in rng.choices(makers, k=rng.randint(1, 2))], rng.randrange(4)
        if form == 0:
            self.client.submit(requests.multi(parts))
        elif form == 1 and requests.extended:
            self.client.submit(requests.commit(parts, number.to_bytes(TOKEN_BYTES)))
        elif form == 2:
            self.client.submit(requests.create("/number-", ephemeral=True, sequence=True), self._numbered)
        else:
            for call in parts:
                self.client.submit(call)

    def _numbered(self, call: Call[str]) -> None:
        if call.error is None:
            if call.value in self._machine.sequential_names:
                raise Violation("fencing tokens", f"{call.value} is created for a second time")
            self._machine.sequential_names.add(call.value)
