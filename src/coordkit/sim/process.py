"""One production member on the fake network: what server/driver.py is to real sockets, disks and clocks."""

from collections.abc import Callable
from functools import partial
from math import inf
from typing import TYPE_CHECKING

from coordkit.base.address import Address
from coordkit.disk.storage import Storage
from coordkit.errors import MemberFailedError, WrongTreeError
from coordkit.member.core import MemberCore
from coordkit.member.links import TurnEffects
from coordkit.member.mending import Mender
from coordkit.member.settings import Settings
from coordkit.member.turns import Turns
from coordkit.sim.disk import Disk
from coordkit.sim.network import End
from coordkit.sim.scheduler import Scheduler, Timer
from coordkit.zab.interfaces import DiskWrite, Unsynced

if TYPE_CHECKING:
    from coordkit.sim.cluster import SimCluster

_CLIENT_ADDRESS = Address("127.0.0.1", 1)


class Crash(Exception):
    """Raise this from `Disk.before_step` to end the process at that very step."""

    def __init__(self, power_cut: bool = True) -> None:
        self.power_cut = power_cut


class _DiskWriter:
    """Finishes within the turn, or after the process's `disk_latency`."""

    def __init__(
        self, process: "Process", scheduler: Scheduler, storage: Storage, member: MemberCore
    ) -> None:
        self.busy = False
        self.timer: Timer | None = None
        self._process, self._scheduler, self._storage, self._member = process, scheduler, storage, member

    def start(self, writes: list[DiskWrite]) -> None:
        if (latency := self._process.disk_latency) and type(writes) is not Unsynced:
            self.busy = True
            self.timer = self._scheduler.call_later(latency(), self._write_late, writes)
        else:
            self._storage.write(writes)
            self._member.disk_done(len(writes))

    def _write_late(self, writes: list[DiskWrite]) -> None:
        try:
            self._storage.write(writes)
        except (Crash, OSError) as error:
            self._process.fail(error)
        else:
            self._process.call(partial(self._finish, len(writes)))

    def _finish(self, count: int) -> None:
        self.busy = False
        self._member.disk_done(count)


class Process:
    """It outlives restarts. `member` is None while it is down."""

    def __init__(self, cluster: "SimCluster", settings: Settings, disk: Disk) -> None:
        self.id = settings.id
        self.settings = settings
        self.disk = disk
        self.member: MemberCore | None = None
        self.failure: OSError | MemberFailedError | None = (
            None  # the last since `start`, even if it has mended
        )
        self.mender: Mender | None = None
        self.paused = False
        self.snapshots_kept = 2
        self.disk_latency: Callable[[], float] | None = None  # None: writes finish within the turn
        self.on_failed_sync: Callable[[], None] = lambda: None
        self.turn_delay = 0.0  # as on a busy machine: all that arrives meanwhile shares one turn
        self.clock_rate = 1.0  # change it only while the member is down
        self.wall_clock_offset = 0.0
        self.lookup_seconds = 0.0
        self.lookups_fail = False
        self._cluster = cluster
        self._scheduler = cluster.scheduler
        self._storage: Storage | None = None
        self._ends: dict[int, End] = {}
        self._inputs: list[Callable[[], object]] = []
        self._woken = False  # a turn is scheduled, apart from the timer
        self._timer: Timer | None = None
        self._timer_at = self._due_at = inf  # the timer may be early, as it is not moved for every turn
        self._writer: _DiskWriter | None = None
        self._turns: Turns | None = None

    # Life and death

    def start(self) -> None:
        cluster = self._cluster
        cluster.network.powered_off.discard(self.id)
        self.failure = None
        storage = Storage(self.disk.data, self.disk.logs, self.settings.id, self.snapshots_kept)
        storage.on_failed_sync = self.on_failed_sync
        self.mender = Mender(self.settings, storage, cluster.make_member, cluster.random_bytes)
        self._run(storage, self.mender.start)

    def _run(self, storage: Storage, make_member: Callable[[float], MemberCore]) -> None:
        cluster, self._storage = self._cluster, storage
        try:
            self.member = make_member(self._scheduler.now * self.clock_rate)
        except (Crash, OSError, MemberFailedError) as error:
            self.fail(error)
            return
        self._writer = _DiskWriter(self, self._scheduler, storage, self.member)
        self._turns = Turns(self.member, self._writer, self._carry_out)
        for is_peer in (True, False):
            cluster.network.listeners[self.id, is_peer] = self._accept
        self.wake()

    def kill(self, *, power_cut: bool = False) -> None:
        network, rng = self._cluster.network, self._scheduler.rng
        for is_peer in (True, False):
            network.listeners.pop((self.id, is_peer), None)
        for end in [end for end in network.ends if end.node == self.id]:
            end.vanish() if power_cut else end.close()
        for timer in (self._timer, self._writer and self._writer.timer):
            if timer:
                timer.cancel()
        if self._storage:
            self._storage.close()
        if power_cut:
            network.powered_off.add(self.id)
            self.disk.lose_power(rng, rng.choice((0.0, 0.5, 0.9)))
        self.member = self._storage = self._timer = self._writer = self._turns = None
        self._ends, self._inputs, self.paused = {}, [], False
        self._timer_at = self._due_at = inf
        self._cluster.on_turn(self)

    def fail(self, error: Crash | OSError | MemberFailedError) -> None:
        """End on what the disk or the member has raised, unless the member can mend itself."""
        if isinstance(error, WrongTreeError) and not (self._turns and self._turns.retiring):
            storage, mender, self.failure = self._storage, self.mender, error
            assert storage and mender
            self.kill()
            self._run(storage, partial(mender.mend, error))
            return
        if isinstance(error, MemberFailedError):
            self.failure = error
            self._cluster.record(self.id, f"stopped by itself: {error}", warning=True)
        elif isinstance(error, OSError):
            self.failure = error
            self._cluster.record(self.id, f"stopped on a disk error: {error.strerror}", warning=True)
        else:
            self._cluster.record(self.id, "crashed in the middle of a disk write")
        self.kill(power_cut=isinstance(error, Crash) and error.power_cut)

    def retire(self) -> None:
        if self._turns:
            self._cluster.network.listeners.pop((self.id, False), None)
            self.call(self._turns.retire)

    def resume(self) -> None:
        if self.paused:
            self.paused = False
            self.wake()

    # Input

    def call(self, action: Callable[[], object]) -> None:
        """Run `action` within the member's next turn, as anything that changes the member must be."""
        self._inputs.append(action)
        self.wake()

    def wake(self) -> None:
        if not self._woken and self.member:
            self._woken = True
            self._scheduler.call_at(self._scheduler.now + self.turn_delay, self._turn)

    def _set_timer(self, time: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer_at, self._timer = time, self._scheduler.call_at(time, self._on_timer)

    def _on_timer(self) -> None:
        self._timer, self._timer_at = None, inf
        if self._due_at > self._scheduler.now:
            self._set_timer(self._due_at)
        elif not self._woken:
            self._turn()

    def _accept(self, end: End) -> None:
        end.handler = self
        self.call(partial(self._adopt, end))

    def _adopt(self, end: End) -> None:
        assert self.member
        end.tag = (self.member.accept_peer if end.is_peer else self.member.accept_client)(_CLIENT_ADDRESS)
        self._ends[end.tag] = end

    def connected(self, end: End) -> None:
        pass

    def received(self, end: End, data: bytes) -> None:
        self.call(partial(self._tell, "received", end, data))

    def closed(self, end: End, reason: str) -> None:
        self.call(partial(self._tell, "closed", end, reason))

    def backlog(self, end: End, size: int) -> None:
        self.call(partial(self._tell, "backlog", end, size))

    def _tell(self, event: str, end: End, detail: object) -> None:
        # The link's id is looked up only now, because the link may be accepted in this same turn.
        getattr(self.member, event)(end.tag, detail)

    # Turns

    def _turn(self) -> None:
        turns, cluster, time = self._turns, self._cluster, self._scheduler.now
        self._woken = False
        if self.paused or turns is None:
            return
        now = time * self.clock_rate
        if now < turns.due_at < now + 1e-9:  # rounding has woken it just before its time
            now = turns.due_at
        turns.begin(now, cluster.wall_time_at_zero + time + self.wall_clock_offset)
        try:
            if self._inputs:
                inputs, self._inputs = self._inputs, []
                for action in inputs:
                    action()
            self._due_at = due = time + (turns.end() - now) / self.clock_rate
        except (Crash, OSError, MemberFailedError) as error:
            self.fail(error)
            return
        cluster.on_turn(self)
        if self._turns is not turns:
            return
        if turns.retiring and turns.may_stop():
            cluster.record(self.id, "stopped")
            self.kill()
        elif due < self._timer_at:
            self._set_timer(due)

    def _look_up(self, host: str) -> None:
        member = self.member
        assert member

        def answer() -> None:
            dns = self._cluster.dns
            ips = () if self.lookups_fail else dns[host](self.id) if host in dns else (host,)
            error = None if ips else f"the DNS lookup of {host} failed"
            if self.member is member:
                self.call(partial(member.looked_up, host, ips, error))

        self._scheduler.call_later(self.lookup_seconds, answer)

    def _carry_out(self, effects: TurnEffects) -> None:
        cluster, ends = self._cluster, self._ends
        for host in effects.lookups:
            self._look_up(host)
        for link, address in effects.dials:
            remote = cluster.by_address.get(address, str(address))
            ends[link] = end = cluster.network.dial(self.id, remote, self, is_peer=True)
            end.tag = link
        effects.act_on(ends)
        for link in effects.closes:
            ends.pop(link, None)
        for warning, text in effects.reports:
            cluster.record(self.id, text, warning=warning)
