"""One production member on the fake network: what server/driver.py is to real sockets, disks and clocks."""

from collections.abc import Callable
from functools import partial
from math import inf
from typing import TYPE_CHECKING

from coordkit.address import Address
from coordkit.disk.storage import Storage
from coordkit.server.core.links import Effects
from coordkit.server.core.member import Member
from coordkit.server.core.settings import Settings
from coordkit.testing.disk import Disk
from coordkit.testing.network import End
from coordkit.testing.scheduler import Timer
from coordkit.zab.ports import DiskWrite

if TYPE_CHECKING:
    from coordkit.testing.world import World

STOP_SECONDS = 5.0
_CLIENT_ADDRESS = Address("127.0.0.1", 1)


class Crash(Exception):
    """Raise this from `Disk.before_step` to end the process at that very step."""

    def __init__(self, power_cut: bool = True) -> None:
        self.power_cut = power_cut


class Process:
    """It outlives restarts. `member` is None while it is down."""

    def __init__(self, world: "World", settings: Settings, disk: Disk) -> None:
        self.id = settings.id
        self.settings = settings
        self.disk = disk
        self.member: Member | None = None
        self.failure: OSError | None = None  # the disk error that stopped it
        self.paused = False
        self.snapshots_kept = 2
        self.disk_latency: Callable[[], float] | None = None  # None: writes finish within the turn
        self.clock_rate = 1.0  # change it only while the member is down
        self.wall_clock_offset = 0.0
        self._world = world
        self._scheduler = world.scheduler
        self._storage: Storage | None = None
        self._ends: dict[int, End] = {}
        self._inputs: list[Callable[[], object]] = []
        self._timer: Timer | None = None
        self._disk_timer: Timer | None = None
        self._timer_at = self._stop_at = inf  # on the scheduler's clock
        self._due_at = inf  # on the member's
        self._lost_seconds = 0.0

    # Life and death

    def start(self) -> None:
        world = self._world
        world.network.powered_off.discard(self.id)
        self.failure, self._lost_seconds = None, 0.0
        self._storage = storage = Storage(self.disk.data, self.disk.logs, self.id, self.snapshots_kept)
        now = self._scheduler.now * self.clock_rate
        try:
            self.member = world.make_member(self.settings, storage.open(), world.random_bytes, now)
        except (Crash, OSError) as error:
            self._fail(error)
            return
        for is_peer in (True, False):
            world.network.listeners[self.id, is_peer] = self._accept
        self.wake()

    def kill(self, *, power_cut: bool = False) -> None:
        network, rng = self._world.network, self._scheduler.rng
        for is_peer in (True, False):
            network.listeners.pop((self.id, is_peer), None)
        for end in [end for end in network.ends if end.node == self.id]:
            end.vanish() if power_cut else end.close()
        for timer in (self._timer, self._disk_timer):
            if timer:
                timer.cancel()
        if self._storage:
            self._storage.close()
        if power_cut:
            network.powered_off.add(self.id)
            self.disk.lose_power(rng, rng.choice((0.0, 0.5, 0.9)))
        self.member = self._storage = self._timer = self._disk_timer = None
        self._ends, self._inputs, self.paused = {}, [], False
        self._timer_at = self._stop_at = self._due_at = inf
        self._world.on_turn(self)

    def _fail(self, error: Crash | OSError) -> None:
        if isinstance(error, OSError):
            self.failure = error
            self._world.record(self.id, f"stopped on a disk error: {error.strerror}", warning=True)
        else:
            self._world.record(self.id, "crashed in the middle of a disk write")
        self.kill(power_cut=isinstance(error, Crash) and error.power_cut)

    def retire(self) -> None:
        if self.member:
            self._stop_at = min(self._stop_at, self._scheduler.now + STOP_SECONDS)
            self._world.network.listeners.pop((self.id, False), None)
            self.call(self.member.retire)

    def resume(self) -> None:
        if self.paused:
            self.paused = False
            # As in the driver: peers and clients were not silent just because we were not listening.
            late = self._scheduler.now * self.clock_rate - self._lost_seconds - self._due_at
            self._lost_seconds += max(0.0, late - self.settings.tick)
            self.wake()

    # Input

    def call(self, action: Callable[[], object]) -> None:
        """Run `action` within the member's next turn, as anything that changes the member must be."""
        self._inputs.append(action)
        self.wake()

    def wake(self) -> None:
        if self._timer_at > self._scheduler.now and self.member:
            self._set_timer(self._scheduler.now)

    def _set_timer(self, time: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer_at, self._timer = time, self._scheduler.call_at(time, self._turn)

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
        member, world, time = self.member, self._world, self._scheduler.now
        self._timer, self._timer_at = None, inf
        if self.paused or member is None:
            return
        now = max(time * self.clock_rate - self._lost_seconds, member.now)
        if now < self._due_at < now + 1e-9:  # rounding has woken it just before its time
            now = self._due_at
        member.begin_turn(now, world.wall_time_at_zero + time + self.wall_clock_offset)
        if self._inputs:
            inputs, self._inputs = self._inputs, []
            for action in inputs:
                action()
        member.step()
        while member.history.writes and not self._disk_timer:
            writes = member.take_disk_writes()
            if self.disk_latency:
                self._disk_timer = self._scheduler.call_later(self.disk_latency(), self._write_late, writes)
            elif self._write(writes):
                member.disk_done(len(writes))
                member.step()
            else:
                return
        self._carry_out(member.take_effects())
        world.on_turn(self)
        if self.member is not member:
            return
        if self._stop_at < inf and (member.retired or time >= self._stop_at):
            world.record(self.id, "stopped")
            self.kill()
            return
        self._due_at = member.wake_at
        due = min(time + (self._due_at - now) / self.clock_rate, self._stop_at)
        if due < self._timer_at:
            self._set_timer(due)

    def _write(self, writes: list[DiskWrite]) -> bool:
        assert self._storage
        try:
            self._storage.write(writes)
        except (Crash, OSError) as error:
            self._fail(error)
            return False
        return True

    def _write_late(self, writes: list[DiskWrite]) -> None:
        if self._write(writes):
            self.call(partial(self._finish_write, len(writes)))

    def _finish_write(self, count: int) -> None:
        assert self.member
        self._disk_timer = None
        self.member.disk_done(count)

    def _carry_out(self, effects: Effects) -> None:
        world, ends = self._world, self._ends
        for link, address in effects.dials:
            remote = world.by_address.get(address, str(address))
            ends[link] = end = world.network.dial(self.id, remote, self, is_peer=True)
            end.tag = link
        for link, data in effects.sends:
            if link in ends:
                ends[link].send(data)
        for link, reading in effects.reading:
            if link in ends:
                ends[link].set_reading(reading)
        for link in effects.closes:
            if link in ends:
                ends.pop(link).close()
        for warning, text in effects.reports:
            world.record(self.id, text, warning=warning)
