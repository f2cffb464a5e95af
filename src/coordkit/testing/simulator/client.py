"""The production client's state machine, driven by a SimCluster."""

from collections.abc import Callable, Iterable
from math import inf
from typing import Any, TypeVar

from coordkit.base.address import Address
from coordkit.client.core.calls import Call, Dial, HangUp, Lapse, Notice
from coordkit.client.core.machine import ClientMachine, Effect
from coordkit.sim.cluster import SimCluster
from coordkit.sim.network import End
from coordkit.sim.scheduler import Timer

T = TypeVar("T")


def _hosts(members: Iterable[int]) -> list[Address]:
    return [Address("member", member) for member in members]


class SimClient:
    def __init__(
        self, cluster: SimCluster, name: str, members: Iterable[int], timeout: float, **options: Any
    ) -> None:
        self.name = name
        self.machine = ClientMachine(_hosts(members), timeout, cluster.scheduler.rng.random, **options)
        self.requests = self.machine.requests
        self.end: End | None = None
        self.alive = True
        self._cluster = cluster
        self._scheduler = cluster.scheduler
        self._timer: Timer | None = None
        self._timer_at = inf
        self._wake_at(cluster.scheduler.now)

    @property
    def idle(self) -> bool:
        return all(call.done for call in (*self.machine.pipeline.queued, *self.machine.pipeline.sent))

    def submit(self, call: Call[T], then: Callable[[Call[T]], object] | None = None) -> Call[T]:
        """Calls submitted together go out together."""
        if then is not None:
            call.wake = lambda: then(call)
        self.machine.submit(call, self._scheduler.now)
        if call.done:
            call.fire()
        self._wake_at(self._scheduler.now)
        return call

    def do(self, call: Call[T]) -> T:
        """Run the cluster until the call ends. Not for use within a callback."""
        self.submit(call)
        self._scheduler.run_until(lambda: call.done, 10 * self.machine.timeout)
        return call.result()

    def move_to(self, *members: int) -> None:
        """Drop the connection, and from now on dial only these."""
        self.machine.rotation.replace(_hosts(members))
        self.machine.connection_lost(self._scheduler.now, "it was told to move")
        self._pump()

    def close(self) -> None:
        """As the real driver does, it gives up if no member can be told in time."""
        self.machine.close(self._scheduler.now)
        self._scheduler.call_later(self.machine.timeout, self.die)
        self._wake_at(self._scheduler.now)

    def die(self) -> None:
        """Stop for good, without closing the session."""
        self.alive = False
        if self.end:
            self.end.close()

    def connected(self, end: End) -> None:
        self.machine.connection_made(self._scheduler.now)
        self._pump()

    def received(self, end: End, data: bytes) -> None:
        self.machine.receive(data, self._scheduler.now)
        self._pump()

    def closed(self, end: End, reason: str) -> None:
        self.machine.connection_lost(self._scheduler.now, reason)
        self._pump()

    def backlog(self, end: End, size: int) -> None:
        pass

    def _wake_at(self, time: float) -> None:
        if time < self._timer_at:
            if self._timer:
                self._timer.cancel()
            self._timer_at, self._timer = time, self._scheduler.call_at(time, self._tick)

    def _tick(self) -> None:
        self._timer, self._timer_at = None, inf
        if self.alive:
            self.machine.tick(self._scheduler.now)
            self._pump()

    def _pump(self) -> None:
        machine = self.machine
        while effects := machine.take_effects():
            for effect in effects:
                self._carry_out(effect)
        if (data := machine.data_to_send(self._scheduler.now)) and self.end:
            self.end.send(data)
        self._wake_at(machine.deadline)

    def _carry_out(self, effect: Effect) -> None:
        if isinstance(effect, Call):
            effect.fire()
        elif isinstance(effect, Notice):
            effect.watcher(effect.event)
        elif isinstance(effect, Lapse):
            effect.hold.lose(effect.reason)
        elif isinstance(effect, Dial):
            self.end = self._cluster.connect(self.name, effect.address.port, self)
        elif isinstance(effect, HangUp) and self.end:
            self.end.close()
            self.end = None
