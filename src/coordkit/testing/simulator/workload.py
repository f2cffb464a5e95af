"""Clients that make random requests, and keep the records that the checks need."""

from collections.abc import Callable
from functools import partial
from itertools import count
from math import inf
from typing import Any

from coordkit.base.model import OPEN_ACL_UNSAFE, READ_ACL_UNSAFE, Stat
from coordkit.client.core.calls import Call, Hold, WatchedEvent
from coordkit.errors import BadVersionError, OutcomeUnknownError
from coordkit.sim.cluster import SimCluster
from coordkit.testing.linearizability import Action, Operation, Outcome, Tenure, Violation
from coordkit.testing.simulator.checker import LOCK
from coordkit.testing.simulator.client import SimClient
from coordkit.testing.simulator.plan import LARGE_VALUE_BYTES, Plan
from coordkit.wire.codes import TOKEN_BYTES

REGISTERS = ("/a", "/b")


class Workload:
    def __init__(self, cluster: SimCluster, plan: Plan) -> None:
        self.cluster, self.plan = cluster, plan
        self.operations: list[Operation] = []
        self.tenures: list[Tenure] = []
        self.safe_until: dict[int, float] = {}  # by session: a timeout after its last answered write was sent
        self.running = True
        self.watch_events = 0
        self.numbers = count(1)
        self.users: list[User] = []
        for _ in range(plan.clients):
            self.add_user()

    def add_user(self) -> "User":
        self.users.append(user := User(self, f"client{len(self.users) + 1}"))
        return user

    @property
    def active(self) -> list["User"]:
        return [user for user in self.users if user.active]


class User:
    def __init__(self, workload: Workload, name: str) -> None:
        plan, self._scheduler = workload.plan, workload.cluster.scheduler
        self._workload, self._rng = workload, self._scheduler.rng
        self.client = SimClient(
            workload.cluster, name, plan.members, plan.session_timeout * plan.tick_seconds
        )
        self._requests = self.client.requests
        self.active = True
        self.has_registers = False
        self._versions = dict.fromkeys(REGISTERS, 0)  # the latest seen
        self._watched: dict[str, int] = {}  # the version at which a watch was set that has yet to fire
        self._changed_since: dict[str, int] = {}  # the version that an event has said is out of date
        self._seeks_lock = False
        self._held: tuple[Hold, float, int] | None = None  # since when, and the token
        self._create_registers()

    def _create_registers(self) -> None:
        def created(call: Call[Any]) -> None:
            self.has_registers = self.has_registers or hasattr(call, "zxid")
            if self.has_registers:
                self._later(self._act)
            else:
                self._later(self._create_registers)

        self.client.submit(self._requests.multi([self._requests.create(path) for path in REGISTERS]), created)

    def _later(self, action: Callable[[], object]) -> None:
        plan = self._workload.plan
        self._scheduler.call_later(self._rng.expovariate(1 / plan.request_gap) * plan.tick_seconds, action)

    def _act(self) -> None:
        if self.active and self._workload.running:
            actions, weights = zip(*self._ACTIONS, strict=True)
            for action in self._rng.choices(actions, weights, k=self._rng.choice((1, 1, 2, 5))):
                if self.active:
                    action(self)
            self._later(self._act)

    # Registers

    def _begin(self, action: Action, path: str, **fields: Any) -> Operation:
        operation = Operation(self.client.name, action, path, self._scheduler.now, **fields)
        self._workload.operations.append(operation)
        return operation

    def write(self) -> Operation:
        path = self._rng.choice(REGISTERS)
        value = b"%d" % next(self._workload.numbers) + bytes(self._workload.plan.value_bytes)
        version = self._versions[path] if self._rng.random() < 0.3 else -1
        operation = self._begin(Action.WRITE, path, value=value, expected_version=version)
        self.client.submit(self._requests.set(path, value, version), partial(self._written, operation))
        return operation

    def _written(self, operation: Operation, call: Call[Stat]) -> None:
        now, machine = self._scheduler.now, self.client.machine
        if call.error is None:
            operation.succeed(now, call.value.version, call.value.mzxid)
            self._saw(operation.path, call.value.version)
            self._tell_another(operation.path)
            if machine.session_id and self.active:
                safe_until, until = self._workload.safe_until, call.sent_at + 0.95 * machine.timeout
                safe_until[machine.session_id] = max(until, safe_until.get(machine.session_id, 0))
        elif isinstance(call.error, BadVersionError):
            operation.end, operation.outcome = now, Outcome.BAD_VERSION
        elif not isinstance(call.error, OutcomeUnknownError):
            operation.end, operation.outcome = now, Outcome.NOT_DONE

    def _tell_another(self, path: str) -> None:
        """Just after a write is when another member is likeliest to lag."""
        others = [user for user in self._workload.active if user is not self and user.has_registers]
        if others and self._workload.running and self._rng.random() < 0.3:
            # A moment later, since operations that touch in time count as concurrent.
            self._scheduler.call_later(1e-9, partial(self._rng.choice(others).read, path, synced=True))

    def read(self, path: str | None = None, *, synced: bool = False, watch: bool = False) -> Operation:
        path = path or self._rng.choice(REGISTERS)
        operation = self._begin(Action.READ, path)
        sync = self.client.submit(self._requests.sync(path)) if synced else None

        def done(call: Call[tuple[bytes, Stat]]) -> None:
            if call.error is None:
                value, stat = call.value
                if sync and sync.done and sync.error is None:
                    operation.action = Action.SYNCED_READ
                operation.succeed(self._scheduler.now, stat.version, stat.mzxid, value)
                self._saw(path, stat.version)
                if watch:
                    self._watched[path] = stat.version

        self.client.submit(self._requests.get(path, self._on_event if watch else None), done)
        return operation

    def _saw(self, path: str, version: int) -> None:
        name, self._versions[path] = self.client.name, version
        if version > self._watched.get(path, inf):
            raise Violation("watch order", f"{name} sees version {version} of {path} before its watch fires")
        if version <= self._changed_since.get(path, -1):
            raise Violation(
                "watch order", f"{name} sees version {version} of {path} after it was told of a change"
            )

    def _on_event(self, event: WatchedEvent) -> None:
        self._workload.watch_events += 1
        self._changed_since[event.path] = self._watched.pop(event.path)

    # The rest of the tree, which the model checks

    def _create_ephemeral(self) -> None:
        self.client.submit(self._requests.create("/ephemeral-", ephemeral=True, sequence=True))

    def create_large_node(self) -> None:
        self.client.submit(self._requests.create("/large", bytes(LARGE_VALUE_BYTES)))

    def _churn(self) -> None:
        requests, rng = self._requests, self._rng
        ttl = rng.choice((1, 4)) * self._workload.plan.tick_seconds
        parts: list[Call[Any]] = [
            requests.create("/box", container=True),
            requests.create("/box/item"),
            requests.delete("/box/item"),
            requests.create("/brief", acl=rng.choice((READ_ACL_UNSAFE, OPEN_ACL_UNSAFE)), ttl=ttl),
            requests.set("/brief", b"renewed"),
            requests.create("/brief/item", ephemeral=True),
        ]
        chosen = [parts[index] for index in sorted(rng.sample(range(len(parts)), rng.randint(1, 3)))]
        if rng.random() < 0.5:
            self.client.submit(requests.multi(chosen))
        else:
            for call in chosen:
                self.client.submit(call)

    def _line_up(self) -> None:
        """Lines come and go with their sessions, and now and then something makes one stay."""
        requests, rng = self._requests, self._rng
        line = rng.choice(("/lines/a", "/lines/a/b", f"/lines/{next(self._workload.numbers)}"))
        self.client.submit(requests.line_up(f"{line}/place-", b"", "place-", rng.random() < 0.3, id))
        others: list[Call[Any]] = [
            requests.delete(f"{line}/place-0000000000"),
            requests.set(line, b"kept"),
            requests.create(f"{line}/other"),
            requests.delete(f"{line}/other"),
            requests.delete(line),
        ]
        chosen = rng.choices(others, (4, 1, 1, 1, 1), k=rng.randint(1, 2))
        self.client.submit(requests.multi(chosen) if len(chosen) > 1 else chosen[0])

    def _count(self) -> None:
        requests = self._requests

        def add(look: Call[Stat | None]) -> None:
            if look.error is None and self.active and self._workload.running:
                parts: list[Call[Any]] = [requests.add("/count", 1, 0)]
                if look.value is None:
                    parts.insert(0, requests.create("/count"))
                elif self._rng.random() < 0.5:
                    parts.insert(0, requests.check_unchanged("/count", look.value))
                token = next(self._workload.numbers).to_bytes(TOKEN_BYTES)
                for _ in range(self._rng.randint(1, 2)):
                    self.client.submit(requests.commit(parts, token).repeating())

        self.client.submit(requests.exists("/count"), add)

    # A lock

    def _use_lock(self) -> None:
        if self._held:
            self._let_go()
            self.client.submit(self._requests.delete(LOCK))
        elif not self._seeks_lock:
            self._seeks_lock = True
            self.client.submit(self._requests.create(LOCK, ephemeral=True))
            self.client.submit(self._requests.exists(LOCK), self._looked_at_lock)

    def _looked_at_lock(self, call: Call[Stat | None]) -> None:
        machine, now, self._seeks_lock = self.client.machine, self._scheduler.now, False
        stat = call.value if call.error is None else None
        if stat and stat.ephemeralOwner == machine.session_id and now < machine.lease.until and self.active:
            hold = Hold(lambda: self._requests.multi([self._requests.check(LOCK)]), self._let_go, inf)  # type: ignore[arg-type,return-value]
            self._held = hold, now, stat.czxid
            machine.hold(hold)

    def _let_go(self, reason: str = "") -> None:
        if self._held:
            (hold, since, token), self._held = self._held, None
            self.client.machine.unhold(hold)
            tenures = self._workload.tenures
            if tenures and tenures[-1].token == token and tenures[-1].holder == self.client.name:
                since = tenures.pop().start  # it found its own node again, so nobody can have come between
            tenures.append(Tenure(self.client.name, since, self._scheduler.now, token))

    # The end

    def leave(self, *, politely: bool) -> None:
        self._let_go()
        self.active = False
        if politely:
            self._workload.safe_until.pop(self.client.machine.session_id, None)
            self.client.close()
        else:
            self.client.die()

    def _make_way(self) -> None:
        self.leave(politely=self._rng.random() < 0.5)
        self._workload.add_user()

    _ACTIONS: tuple[tuple[Callable[["User"], object], float], ...] = (
        (write, 10),
        (read, 3),
        (partial(read, synced=True), 3),
        (partial(read, watch=True), 3),
        (_create_ephemeral, 1),
        (_churn, 2),
        (_line_up, 1),
        (_count, 1),
        (_use_lock, 2),
        (_make_way, 0.4),
    )
