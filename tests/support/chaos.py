"""Plays a story in virtual time, on Trio or asyncio, under a seed's faults and with one await cancelled."""

import asyncio
import contextlib
import types
from collections import Counter

import anyio
import trio
import trio.testing

import coordkit
from coordkit.testing.chaos.faults import Chaos
from coordkit.testing.chaos.runs import exposed
from coordkit.testing.chaos.seeding import seeded_numbers, seeded_tasks
from coordkit.testing.clocks import on_trio, virtual_time
from coordkit.testing.virtual import running_virtual_ensemble
from coordkit.testing.whereabouts import current_life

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


class Inside:
    """Counts who works under each name. The dead do not, nor does one whose hold ran out in a pause."""

    def __init__(self, was_paused):
        self._was_paused, self._entries = was_paused, {}

    @contextlib.contextmanager
    def __call__(self, held, *names):
        self._entries[key := object()] = current_life.get(), held, names
        try:
            yield
        finally:
            del self._entries[key]

    def counts(self):
        return Counter(
            name
            for life, held, names in self._entries.values()
            if not (life and (life.is_dead or (self._was_paused(life) and held.lost)))
            for name in names
        )

    def __getitem__(self, name):
        return self.counts()[name]


class Story:
    """Each client plays `act`. What the recipe guarantees is asserted on the way, and in `verify`."""

    clients = 3

    def __init__(self, sim, chaos, canceller):
        self.sim, self.chaos, self.call = sim, chaos, canceller.call
        self.inside = Inside(self.was_paused)

    def was_paused(self, life):
        return life and any(words.startswith(f"{life.name} is paused") for _, words in self.chaos.landed)

    def check_after_pause(self, held):
        """No signal is in time for a process that wakes. Only `check` is."""
        if self.was_paused(current_life.get()):
            held.check()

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
                await self.conclude(director, clients, observers)

    async def perform_in_processes(self):
        """Each client is a process, which plays `act` anew whenever it is started."""
        through = {}

        async def player(me):
            opening = coordkit.connect if me % 2 else coordkit.attach
            async with opening("elsewhere", timeout=TIMEOUT) as zk:
                await self.act(zk, me)
                through[me] = current_life.get(), zk
                await anyio.sleep_forever()

        async def all_are_through():
            while sum(life.runs for life, _ in through.values()) < self.clients:
                await anyio.sleep(0.25)

        async with contextlib.AsyncExitStack() as stack:
            async with self.sim.calm():
                director = await stack.enter_async_context(self.sim.client(timeout=TIMEOUT))
                observers = len(director._session.observers)
                await self.prepare(director)
            for me in range(self.clients):
                self.sim.spawn(player, me, name=f"player {me}")
            await self.direct(director)
            await all_are_through()
            async with self.sim.calm():
                await all_are_through()
                await self.conclude(director, [zk for _, zk in through.values()], observers)

    async def conclude(self, director, clients, observers):
        await anyio.sleep(0.1)  # a cancelled call cleans up in the background
        await self.verify(director)
        for zk in clients:
            assert await zk.get_ephemerals() == []
            session = zk._session
            assert len(session.observers) == observers and not session.open_blocks
            assert not list(session.machine.watches.listed())


def play(story, loop, seed=0, *, faults=None, cancel_at=None, in_processes=False):
    """Returns the run's Chaos, and the moments that it had at which to cancel."""
    chaos, canceller, unhandled = Chaos(seed, faults), Canceller(cancel_at), []

    async def main():
        if loop == "asyncio":
            asyncio.get_running_loop().set_exception_handler(lambda _, context: unhandled.append(context))
        with virtual_time():
            async with seeded_tasks(seed), running_virtual_ensemble(chaos) as sim:
                playing = story(sim, chaos, canceller)
                async with sim._backend.host.supervising():
                    await exposed(
                        playing.perform_in_processes if in_processes else playing.perform, chaos, 300
                    )()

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
