"""An ensemble on its event loop's clock, with clients on in-memory links. Waiting is free."""

import asyncio
import errno
import itertools
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager, nullcontext
from functools import partial
from typing import Any, TypeVar, TypeVarTuple, Unpack

import anyio
import anyio.lowlevel
import trio

from coordkit.api import Client
from coordkit.base.address import Address
from coordkit.client.closing import Opening, opens
from coordkit.client.connect import ClientOptions
from coordkit.client.driver import plain_task_group
from coordkit.client.link import Dialer
from coordkit.client.runtime import current_loop
from coordkit.embed.background import running
from coordkit.embed.future import SharedFuture
from coordkit.ensemble.backend import EnsembleBackend, plan
from coordkit.ensemble.client_proxy import ClientProxy
from coordkit.ensemble.ensemble import Ensemble
from coordkit.errors import ConfigurationError
from coordkit.member.settings import Settings
from coordkit.testing.chaos.faults import Chaos
from coordkit.testing.clocks import AsyncioAlarm, TrioAlarm, has_real_trio_clock, on_trio, virtual_time
from coordkit.testing.processes import ROUND_TRIP_SECONDS, Host, Life, Process
from coordkit.testing.redirects import to_virtual
from coordkit.testing.whereabouts import current_life

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

OTHER_LOOP = (
    "this ensemble runs on the test's event loop, and is being used from another. Under pytest-asyncio, "
    "give the fixture and the test the same loop_scope"
)


def _running_loop() -> object:
    return trio.lowlevel.current_trio_token() if on_trio() else asyncio.get_running_loop()


class _Inbox:
    """The member's way back to a client."""

    def __init__(self) -> None:
        self.pieces: list[bytes] = []
        self.closed = False
        self.changed = anyio.Event()

    def send(self, data: bytes) -> None:
        self.pieces.append(data)
        self.changed.set()

    def close(self) -> None:
        self.closed = True
        self.changed.set()

    def set_reading(self, reading: bool) -> None:
        """A client's own window limits what it sends."""


class _MemoryLink:
    def __init__(self, backend: "VirtualBackend", member: int, client: str) -> None:
        self._backend = backend
        self._inbox = _Inbox()
        self._proxy = ClientProxy(backend.board, member, self._inbox, client)
        backend.inboxes[self._inbox] = None
        self._life = backend.owners.get(client)
        if self._life:
            self._life.proxies[self._proxy] = None

    def send(self, data: bytes) -> None:
        if not (self._life and self._life.is_dead):
            self._backend.soon(partial(self._proxy.from_client, data))

    async def pump(self, deliver: Callable[[bytes], None]) -> None:
        inbox = self._inbox
        try:
            while inbox.pieces or not inbox.closed:
                await inbox.changed.wait()
                inbox.changed = anyio.Event()
                pieces, inbox.pieces = inbox.pieces, []
                deliver(b"".join(pieces))
        finally:
            del self._backend.inboxes[inbox]
            self._backend.soon(self._proxy.client_gone)


class VirtualBackend(EnsembleBackend):
    def __init__(self, members: list[Settings], chaos: Chaos | None) -> None:
        super().__init__(members, chaos.seed if chaos else None)
        self.addresses = {settings.id: Address(f"member{settings.id}.invalid", 2181) for settings in members}
        self.chaos = chaos
        self.inboxes: dict[_Inbox, None] = {}
        self.owners: dict[str, Life] = {}  # by the names of clients
        self.host = Host(self)
        self._loop = _running_loop()
        self._numbers = itertools.count(1)
        self.cluster.network.latency = lambda sender: (
            0 if isinstance(sender.node, int) else ROUND_TRIP_SECONDS
        )
        self._resources = ExitStack()
        self.populate(self._resources, None)
        self._now = current_loop().now
        self._zero = self._now() - self.cluster.scheduler.now
        self.alarm = (
            TrioAlarm(self.soon, self.cluster.scheduler, lambda: bool(self._questions))
            if on_trio()
            else AsyncioAlarm(self.soon)
        )
        if chaos:
            self._resources.enter_context(chaos.watching(self))
        self.started.set_result(None)
        self.soon(lambda: None)

    def now(self) -> float:
        """By the members' clock. The nudge keeps rounding from leaving us just short of what was due."""
        return max(self._now() - self._zero + 2e-9, self.cluster.scheduler.now)

    def check_loop(self) -> None:
        if _running_loop() is not self._loop:
            raise ConfigurationError(OTHER_LOOP)

    def ask(self, question: Callable[[], T | None], timeout: float, problem: str) -> SharedFuture[T]:
        self.check_loop()
        return super().ask(question, timeout, problem)

    def dialer(self, is_attached: bool = False) -> Dialer:
        """For one client, which belongs to the process that opens it."""
        self.check_loop()
        client = f"client {next(self._numbers)}"

        async def dial(address: Address) -> _MemoryLink:
            if client not in self.board.clients and (life := current_life.get()):
                self.owners[client] = life
                if is_attached:
                    life.attached.add(client)
            return await self.dial(client, address)

        return dial

    async def dial(self, client: str, address: Address) -> _MemoryLink:
        await anyio.lowlevel.checkpoint()
        member = next((member for member, known in self.addresses.items() if known == address), None)
        if member is None or self.stopped.done:
            raise ConnectionRefusedError(errno.ECONNREFUSED, "connection refused")
        return _MemoryLink(self, member, client)

    def soon(self, function: Callable[[], object]) -> None:
        if self.stopped.done:
            return
        caller = current_life.set(None)  # what the members set off must not stop with a process
        try:
            self.advance(self.now())
            function()
            self.advance(self.cluster.scheduler.now)
            self.alarm.set(self.cluster.next_time() + self._zero)
        except Exception as error:
            self.stop(error)
        finally:
            current_life.reset(caller)

    def stop(self, error: Exception | None = None) -> None:
        if not self.stopped.done:
            self._resources.close()
            for inbox in self.inboxes:
                inbox.close()
            self.ended(error)
            self.alarm.stop()


class VirtualEnsemble(Ensemble):
    """What `coord_sim` and `open_virtual_ensemble` give."""

    _backend: VirtualBackend

    def client(self, *members: int, **options: Unpack[ClientOptions]) -> Opening[Client]:
        """A client of all members, or of only these, in this order. Reports number clients from 1."""
        options.setdefault("dialer", self._backend.dialer())
        return super().client(*members, **options)

    def spawn(
        self, main: Callable[[*Arguments], Awaitable[T]], *args: *Arguments, name: str | None = None
    ) -> Process[T]:
        """Run `main(*args)` as if it were a process, which the test and chaos can kill and pause.

        In it, `coordkit.attach` and `coordkit.connect` reach this ensemble. An exception that ends it goes
        to whoever is in `wait()`, or else fails the test.
        """
        return self._backend.host.spawn(main, args, name)

    @asynccontextmanager
    async def calm(self) -> AsyncIterator[None]:
        """A block without chaos, for set-up or for checks. It waits for earlier faults to pass."""
        if (chaos := self._backend.chaos) is None:
            yield
            return
        chaos.calm_blocks += 1
        try:
            await chaos.recovery()
            yield
        finally:
            chaos.calm_blocks -= 1


@asynccontextmanager
async def running_virtual_ensemble(
    chaos: Chaos | None, /, size: int = 3, *, observers: int = 0, redirect: bool = False, **settings: Any
) -> AsyncIterator[VirtualEnsemble]:
    """On the loop's clock as it is."""
    backend = VirtualBackend(plan(size, observers, settings), chaos)
    ensemble = VirtualEnsemble(backend)
    with to_virtual(ensemble, everybody=redirect):
        try:
            async with plain_task_group() as tasks, running(backend):
                if isinstance(backend.alarm, TrioAlarm):
                    tasks.start_soon(backend.alarm.keep_ringing)
                yield ensemble
        finally:
            await backend.host.aclose()
    backend.host.raise_failure()


@opens
async def open_virtual_ensemble(
    size: int = 3, *, observers: int = 0, **settings: Any
) -> AsyncIterator[VirtualEnsemble]:
    """`open_ensemble` without threads or sockets. Only its own clients and processes can reach it.

    On asyncio it makes the loop's clock virtual while it is open. Give Trio a `MockClock`.

    Args:
        size: How many members vote.
        observers: How many more members follow without voting.
        **settings: Timings and limits, named as in `MemberConfig`.
    """
    with nullcontext() if has_real_trio_clock() else virtual_time():
        async with (
            running_virtual_ensemble(None, size, observers=observers, **settings) as ensemble,
            ensemble._backend.host.supervising(),
        ):
            yield ensemble
