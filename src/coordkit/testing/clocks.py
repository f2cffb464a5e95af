"""Virtual clocks for a loop that is already running, as a pytest plugin's is, and alarms that follow them.

No library fits for asyncio. looptime loads a pytest plugin that needs pluggy 1.2, async-solipsism is a loop
of its own, and aiotools fires timers a millisecond early, which is a whole request here.
"""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from math import inf
from typing import Any
from unittest.mock import patch

import sniffio
import trio
from trio.testing import MockClock

from coordkit.errors import ConfigurationError
from coordkit.sim.scheduler import Scheduler
from coordkit.testing.threads import POLL_SECONDS, Pace, Workers

MAX_LEAP_SECONDS = 60.0
# An asyncio loop may never be idle: tasks poll with sleep(0), and anyio repeats a cancellation at every turn.
BUSY_TURNS_A_MILLISECOND = 100


class _JumpingClock:
    """Where an asyncio loop would sleep until its next timer, this moves the time there."""

    autojump_threshold = 0  # as on Trio's MockClock, which is how a client knows a virtual clock

    def __init__(self, select: Callable[[float | None], list[Any]]) -> None:
        self._select = select
        self._now = 0.0
        self._busy_turns = 0
        self.workers = Workers()

    def __call__(self) -> float:
        return self._now

    def select(self, timeout: float | None) -> list[Any]:
        if (pace := self.workers.settle()) is not Pace.JUMPING:
            seconds = POLL_SECONDS if timeout is None else min(timeout, POLL_SECONDS)
            if pace is Pace.STILL:
                return self._select(seconds)
            time.sleep(timeout := seconds)
        events = self._select(None if timeout is None else 0)
        self._busy_turns += 1
        if timeout and not events:
            self._now, self._busy_turns = self._now + timeout, 0
        elif self._busy_turns == BUSY_TURNS_A_MILLISECOND:
            self._now, self._busy_turns = self._now + 0.001, 0
        return events


@contextmanager
def _asyncio_time() -> Iterator[None]:
    loop: Any = asyncio.get_running_loop()
    if not isinstance(loop, asyncio.BaseEventLoop):
        raise ConfigurationError(
            f"virtual time needs asyncio's own event loop, not {type(loop).__module__}'s"
        )
    if isinstance(loop.time, _JumpingClock):
        yield
        return
    selector = vars(loop)["_selector"]
    clock = _JumpingClock(selector.select)
    with (
        patch.object(loop, "time", clock),
        patch.object(selector, "select", clock.select),
        # A loop runs timers early by its real clock's resolution, which can be 16 ms on Windows.
        patch.object(loop, "_clock_resolution", 1e-9),
        clock.workers.of_asyncio(loop),
    ):
        yield


class _Brake(trio.abc.Instrument):
    """Keeps Trio's clock from jumping while threads work."""

    def __init__(self, clock: MockClock) -> None:
        self.workers = Workers()
        self._clock = clock

    def before_io_wait(self, timeout: float) -> None:
        if (pace := self.workers.settle()) is Pace.JUMPING or self._clock.autojump_threshold == inf:
            return
        statistics = trio.lowlevel.current_statistics()
        if not (statistics.tasks_runnable or statistics.run_sync_soon_queue_size):
            time.sleep(seconds := max(0, min(statistics.seconds_to_next_deadline, POLL_SECONDS)))
            self._clock.jump(seconds if pace is Pace.REAL else 0)
        trio.lowlevel.current_trio_token().run_sync_soon(lambda: None)  # so that Trio is not idle


_brake = trio.lowlevel.RunVar[_Brake | None]("brake", default=None)


@contextmanager
def _trio_time() -> Iterator[None]:
    with ExitStack() as stack:
        if not isinstance(clock := trio.lowlevel.current_clock(), MockClock):
            # Trio takes a clock only at its start, and anyio's plugin has started it by now.
            runner, clock = trio.lowlevel.current_task()._runner, MockClock(autojump_threshold=0)
            stack.enter_context(patch.object(runner, "clock", clock))
            stack.enter_context(patch.object(runner, "clock_autojump_threshold", 0))
        if _brake.get() is None:
            stack.callback(_brake.reset, _brake.set(brake := _Brake(clock)))
            stack.enter_context(brake.workers.of_trio())
            trio.lowlevel.add_instrument(brake)
            stack.callback(trio.lowlevel.remove_instrument, brake)
        yield


def has_real_trio_clock() -> bool:
    return on_trio() and not isinstance(trio.lowlevel.current_clock(), MockClock)


def on_trio() -> bool:
    return sniffio.current_async_library() == "trio"


@contextmanager
def virtual_time() -> Iterator[None]:
    """In the block, the loop's clock starts at zero and jumps ahead whenever all tasks and threads wait."""
    with _trio_time() if on_trio() else _asyncio_time():
        yield


class AsyncioAlarm:
    """Wakes a backend when its members next have something to do."""

    def __init__(self, run: Callable[[Callable[[], None]], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._run = run
        self._timer: asyncio.TimerHandle | None = None
        self._due = inf

    def set(self, due: float) -> None:
        if due != self._due:
            self.stop()
            self._due, self._timer = due, None if due == inf else self._loop.call_at(due, self._ring)

    def _ring(self) -> None:
        self._due = inf
        self._run(lambda: None)

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()


class _OtherTasks(trio.abc.Instrument):
    """Notices any sign of life in a task other than the one that made it."""

    def __init__(self) -> None:
        self.dirty = False
        self._own = trio.lowlevel.current_task()

    def task_scheduled(self, task: trio.lowlevel.Task) -> None:
        self.dirty = self.dirty or task is not self._own

    before_task_step = task_scheduled


class TrioAlarm:
    """The same for Trio, where it takes a task."""

    def __init__(
        self, run: Callable[[Callable[[], None]], None], scheduler: Scheduler, is_asked: Callable[[], bool]
    ) -> None:
        self._run = run
        self._scheduler = scheduler
        self._is_asked = is_asked
        self._scope = trio.CancelScope(deadline=0, shield=True)
        self._stopped = False

    def set(self, due: float) -> None:
        self._scope.deadline = due

    def stop(self) -> None:
        self._stopped = True
        self._scope.cancel()

    async def keep_ringing(self) -> None:
        """Shielded, so that clients can still end their sessions when the block is cancelled."""
        clock, others = trio.lowlevel.current_clock(), _OtherTasks()
        trio.lowlevel.add_instrument(others)
        try:
            while not self._stopped:
                others.dirty = False
                with self._scope:
                    await trio.sleep_forever()
                self._scope = trio.CancelScope(shield=True)
                self._run(lambda: None)
                if isinstance(clock, MockClock) and clock.autojump_threshold == clock.rate == 0:
                    self._run(lambda: self._run_ahead(clock, others))
        finally:
            trio.lowlevel.remove_instrument(others)

    def _run_ahead(self, clock: MockClock, others: _OtherTasks) -> None:
        """While only members are busy, Trio would jump from one heartbeat to the next. This is quicker."""
        statistics = trio.lowlevel.current_statistics()
        if others.dirty or statistics.run_sync_soon_queue_size or self._is_asked():
            return
        if (brake := _brake.get()) and brake.workers.jobs:
            return
        scheduler = self._scheduler
        start = scheduler.now
        end = start + min(statistics.seconds_to_next_deadline, MAX_LEAP_SECONDS) - 1e-6
        while not others.dirty and (due := scheduler.next_time()) < end:
            scheduler.advance_to(due)
        clock.jump(scheduler.now - start)
