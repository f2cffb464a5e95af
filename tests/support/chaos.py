"""Plays a story in virtual time, on Trio or asyncio, under a seed's faults and with one await cancelled."""

import asyncio
import contextlib
import types

import anyio
import trio
import trio.testing

import coordkit
from coordkit.testing.chaos.faults import Chaos
from coordkit.testing.chaos.runs import exposed
from coordkit.testing.chaos.seeding import seeded_numbers, seeded_tasks
from coordkit.testing.clocks import on_trio, virtual_time
from coordkit.testing.virtual import running_virtual_ensemble

LOOPS = ["trio", "asyncio"]
TIMEOUT = 4
NOT_DONE = coordkit.ConnectionLoss, coordkit.SessionExpiredError
INTERRUPTIONS = *NOT_DONE, coordkit.OutcomeUnknownError, coordkit.LockLostError


class CutShortError(Exception):
    """The call was cancelled."""


class Canceller:
    """Counts the awaits of all calls that go through it. Each has two moments: going to sleep, and waking."""

    def __init__(self, moment=None):
        self.moments = []  # for each, the lines that were awaiting
        self._chosen = moment

    def _is_due(self, coroutine, waking):
        lines = [waking]
        while frame := getattr(coroutine, "cr_frame", None):
            lines.append((frame.f_code, frame.f_lasti))
            coroutine = coroutine.cr_await
        self.moments.append(tuple(lines))
        return len(self.moments) - 1 == self._chosen

    @types.coroutine
    def _stepping(self, coroutine, cancel):
        resume, value = coroutine.send, None
        while True:
            try:
                awaited = resume(value)
            except StopIteration as stop:
                return stop.value
            if self._is_due(coroutine, False):
                cancel()
            cancel_on_waking = self._is_due(coroutine, True)
            if cancel_on_waking and asyncio.isfuture(
                awaited
            ):  # it gets its result, and the task never sees it
                awaited.add_done_callback(lambda _: cancel())
                cancel_on_waking = False
            try:
                resume, value = coroutine.send, (yield awaited)
            except BaseException as error:
                resume, value = coroutine.throw, error
            if cancel_on_waking:
                cancel()

    async def call(self, coroutine):
        if on_trio():
            with trio.CancelScope() as scope:
                return await self._stepping(coroutine, scope.cancel)
            raise CutShortError

        async def stepping():
            return await self._stepping(coroutine, asyncio.current_task().cancel)

        try:
            return await asyncio.create_task(stepping())
        except asyncio.CancelledError:
            if asyncio.current_task().cancelling():
                raise
            raise CutShortError from None


class Story:
    """Each client plays `act`. What the recipe guarantees is asserted on the way, and in `verify`."""

    clients = 3

    def __init__(self, sim, chaos, canceller):
        self.sim, self.chaos, self.call = sim, chaos, canceller.call

    async def prepare(self, zk):
        pass

    async def act(self, zk, me):
        raise NotImplementedError

    async def direct(self, zk):
        """Runs beside the clients, with a client of its own."""

    async def verify(self, zk):
        pass

    async def insist(self, function, *args):
        while True:
            with contextlib.suppress(CutShortError, *INTERRUPTIONS):
                return await self.call(function(*args))

    async def linger(self, seconds=0.05):
        """Stay for as long as a fault lasts, so that only the signal of loss can prevent an overlap."""
        await anyio.sleep(seconds)
        while (left := self.chaos.disturbed_until - self.sim._cluster.scheduler.now) > 0:
            await anyio.sleep(left + 0.01)

    async def perform(self):
        async with contextlib.AsyncExitStack() as stack:
            async with self.sim.calm():
                director, *clients = [
                    await stack.enter_async_context(self.sim.client(timeout=TIMEOUT))
                    for _ in range(self.clients + 1)
                ]
                observers = len(director._session.observers)  # the client's own
                await self.prepare(director)
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self.direct, director)
                for me, zk in enumerate(clients):
                    tasks.start_soon(self.act, zk, me)
            async with self.sim.calm():
                await anyio.sleep(0.1)  # a cancelled call cleans up in the background
                await self.verify(director)
                for zk in clients:
                    assert await zk.get_ephemerals() == []
                    session = zk._session
                    assert len(session.observers) == observers and not session.open_blocks
                    assert not list(session.machine.watches.listed())


def play(story, loop, seed=0, *, faults=None, cancel_at=None):
    """Returns the run's Chaos, and the moments that it had at which to cancel."""
    chaos, canceller, unhandled = Chaos(seed, faults), Canceller(cancel_at), []

    async def main():
        if loop == "asyncio":
            asyncio.get_running_loop().set_exception_handler(lambda _, context: unhandled.append(context))
        with virtual_time():
            async with seeded_tasks(seed), running_virtual_ensemble(chaos) as sim:
                await exposed(story(sim, chaos, canceller).perform, chaos, 300)()

    try:
        with seeded_numbers(seed):
            if loop == "trio":
                trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))
            else:
                asyncio.run(main())
        assert not unhandled
    except Exception as error:
        error.add_note(f"{chaos.timeline}\n{story.__name__} on {loop}: seed {seed}, {faults=}, {cancel_at=}")
        raise
    return chaos, canceller.moments
