"""The client's runtime on Trio."""

from collections.abc import Awaitable, Callable
from functools import partial
from math import inf
from typing import Any

import trio
from trio.lowlevel import Abort, current_task, reschedule, wait_task_rescheduled

from coordkit.base.clock import monotonic
from coordkit.client.core.calls import Signal
from coordkit.client.runtime import Scope, TaskCallers


def _abort(signal: Signal, _: object) -> Abort:
    signal.wake = None
    return Abort.SUCCEEDED


class TrioLoop(TaskCallers):
    def __init__(self) -> None:
        clock = trio.lowlevel.current_clock()
        self.now: Callable[[], float] = clock.current_time
        self.awake: Callable[[], float] | None = None if hasattr(clock, "autojump_threshold") else monotonic
        if type(clock).__name__ == "SystemClock":
            self.awake = self.now
        self.soon: Callable[[Callable[[], object]], object] = trio.lowlevel.current_trio_token().run_sync_soon
        self.soon_from_any_thread: Callable[[Callable[[], object]], object] = self.soon

    def wait(self, signal: Signal, deadline: float = inf) -> Awaitable[object]:
        if deadline != inf:
            return self._wait_until(signal, deadline)

        signal.wake = partial(reschedule, current_task())
        return wait_task_rescheduled(partial(_abort, signal))

    async def _wait_until(self, signal: Signal, deadline: float) -> None:
        with trio.move_on_at(deadline):
            await self.wait(signal)

    def stop_if_cancelled(self) -> Awaitable[None]:
        return trio.lowlevel.checkpoint_if_cancelled()

    def scope(self, hold: Any) -> Scope:
        return trio.CancelScope()

    def current(self) -> object:
        return current_task()

    async def on_readable(self, socket: Any, read: Callable[[], bool]) -> None:
        while True:
            await trio.lowlevel.wait_readable(socket)
            if not read():
                return
