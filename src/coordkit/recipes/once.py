"""Work that must succeed once, whoever tries.

    running/KEY/    a lock
    done/KEY        the mark of a success. It holds the runner's identifier, and its ctime says when.

A runner marks and releases in one transaction. That frees more room than the mark needs, so a full tree
cannot refuse it, and the next runner's member has the mark as soon as it has the release.

A mark with `forget_after` is a TTL node. Where the servers have none, a NUL and the seconds follow the
identifier, and now and then a success removes the marks that are past theirs.
"""

import contextlib
import zlib
from collections.abc import Awaitable, Callable, Coroutine
from math import inf
from types import TracebackType
from typing import Any, Concatenate, ParamSpec, TypeVar, cast, overload

from coordkit.base.model import Stat
from coordkit.base.paths import child_of, parent_of
from coordkit.base.stop_signals import hearing_stop_signals
from coordkit.client.closing import AsyncBlock
from coordkit.client.core.calls import Call
from coordkit.client.core.requests import normal_path
from coordkit.client.exactly_once import read_current
from coordkit.client.operations import Operations
from coordkit.client.subtree import read_children
from coordkit.errors import (
    CancelledError,
    ConfigurationError,
    LockTimeout,
    NodeExistsError,
    NoNodeError,
    UnimplementedError,
    ZookeeperError,
)
from coordkit.recipes.block import Block
from coordkit.recipes.contender import Contender
from coordkit.recipes.held import Held
from coordkit.recipes.keys import node_name
from coordkit.recipes.lock import BaseLock
from coordkit.recipes.outcome import record
from coordkit.recipes.work import holding, offering_hold

P = ParamSpec("P")
T = TypeVar("T")

_LONGEST_TTL = 1e9  # a TTL has 40 bits of milliseconds. A mark that asks for more is kept for ever.
_LOOKS_EVERY = 0.05
_READS_A_SUCCESS = 8  # on average, where the servers have no TTL nodes


class AlreadyDoneError(Exception):
    """The key has its mark, so there is nothing to hold."""


class KeyLock(BaseLock[Held]):
    """It cannot be had once the key is marked, and a block that ends well marks it."""

    _container = True
    _young_run_seconds = inf

    def __init__(
        self,
        zk: Operations,
        path: str,
        key: str,
        identifier: str | None,
        timeout: float | None,
        forget_after: float | None,
    ) -> None:
        path, name = normal_path(path), node_name(key)
        if forget_after is not None and not (isinstance(forget_after, int | float) and forget_after > 0):
            raise ConfigurationError(f"forget_after is a positive number of seconds, not {forget_after!r}")
        super().__init__(zk, child_of(path, f"running/{name}"), identifier, timeout)
        self.done = child_of(path, f"done/{name}")
        self._forget_after = (
            max(forget_after, 0.001) if forget_after and forget_after < _LONGEST_TTL else None
        )

    async def _wait_until_held(self, contender: Contender) -> Held:
        session, requests, deadline = self._session, self._session.requests, contender.deadline
        if contender.may_wait and not (session.machine.session_id or session.machine.last_zxid):
            await self._await_first_session(contender)
        # A member that lags may still have a mark that was forgotten. One that it lacks is seen below.
        if await contender.call(requests.exists(self.done)) and await read_current(
            session, requests.exists(self.done), deadline
        ):
            raise AlreadyDoneError
        await self._await_turn(contender)
        look, folder = requests.exists(self.done), requests.exists(parent_of(self.done))
        await session.call_all([look, folder], deadline)
        if look.result():
            raise AlreadyDoneError
        # A mark that would be refused must come to light before the work. The second create undoes it all.
        rehearsal = requests.multi([*contender.deletes(), *[requests.create(self.done)] * 2])
        with contextlib.suppress(NodeExistsError, NoNodeError):
            trial: Call[Any] = rehearsal if folder.result() else requests.create(parent_of(self.done))
            await contender.call(trial.repeating())
        return Held(contender)

    async def _await_first_session(self, contender: Contender) -> None:
        """A replica that gave up at a first boot would take away a member that the others are waiting for."""
        session, machine = self._session, self._session.machine
        with hearing_stop_signals() as heard:
            while not (machine.session_id or machine.login_failed):
                contender.check()
                if heard:
                    raise CancelledError(self.path, f"{heard[0].name} came while it waited for a quorum")
                if session.now() >= contender.deadline:
                    raise LockTimeout(self.path, "the ensemble has no quorum yet")
                await session.sleep(_LOOKS_EVERY, contender.deadline)

    async def _finish(self, held: Held) -> None:
        await held._conclude()
        session, requests, contender = self._session, self._session.requests, held._contender
        data, ttl, release = self.identifier.encode(), self._forget_after, contender.deletes()
        contender.forget_watches()
        held._end()

        def mend(error: ZookeeperError) -> bool:
            nonlocal data, ttl, release
            if isinstance(error, UnimplementedError) and ttl:
                data, ttl = b"%s\0%r" % (data, ttl), None
            elif isinstance(error, NoNodeError) and error.operation == 0 and release:
                release = []
            else:
                if release:
                    session.send(requests.multi(release).repeating())
                return False
            return True

        marking = record(
            session, lambda: requests.multi([*release, requests.create(self.done, data, ttl=ttl)]), mend
        )
        contender.path, contender.creation = "", None  # the node goes with the mark, and never before it
        mark = await marking
        if not isinstance(mark.error, NodeExistsError):
            mark.result()
        if ttl != self._forget_after:
            with contextlib.suppress(ZookeeperError):  # a later success tries again
                await self._sweep()

    async def _sweep(self) -> None:
        session, requests, folder = self._session, self._session.requests, parent_of(self.done)
        stat, (_, newest) = await self._zk.exists(folder), await self._zk.get(self.done)
        if stat and zlib.crc32(b"%d" % newest.czxid) % max(1, stat.numChildren // _READS_A_SUCCESS) == 0:
            marks = await read_children(session, folder, await self._zk.get_children(folder))
            old = [name for name, mark in marks.items() if _expiry(*mark) < newest.ctime]
            await session.call_all([requests.delete(child_of(folder, name)) for name in old])

    async def enter(self, block: Block) -> bool:
        """Open a block. If the key is done, the block holds nothing."""
        try:
            await self._enter(block)
        except AlreadyDoneError:
            block.runner, self._blocks[block] = self._session.callers.current(), None
            return False
        return True


def _expiry(data: bytes, stat: Stat) -> float:
    try:
        return stat.ctime + 1000 * float(data.split(b"\0")[1])
    except (IndexError, ValueError):
        return inf


class Once(AsyncBlock):
    """A block of it is given True if the work is still to do, and False once some run has finished well.

    One True block runs at a time. It is a lock's block, and counts as a success unless it raises or is lost.
    """

    def __init__(self, lock: KeyLock) -> None:
        self._lock, self._session = lock, lock._session

    @property
    def held(self) -> Held | None:
        """Inside a block that was given True, the hold, with its token."""
        return self._lock.held

    def __bool__(self) -> bool:
        # `if zk.once(...):` would otherwise do the work every time, and under no lock.
        raise TypeError("once() answers inside a block: write `with zk.once(...) as first:`, and test that")

    def __call__(self, function: Callable[P, Awaitable[T]]) -> Callable[P, Coroutine[Any, Any, T | None]]:
        """As a decorator: a call runs the `async def` in a block, or returns None if the key is done."""
        return cast(Callable[P, Coroutine[Any, Any, T | None]], holding(self, function))

    async def __aenter__(self) -> bool:
        return await self._lock.enter(Block())

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        await self._lock.__aexit__(kind, error, traceback)

    @overload
    async def run(self, function: Callable[P, object], *args: P.args, **kwargs: P.kwargs) -> bool: ...

    @overload
    async def run(
        self, function: Callable[Concatenate[Held, P], object], *args: P.args, **kwargs: P.kwargs
    ) -> bool: ...

    async def run(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> bool:
        """Call `function` unless the key is done, as a lock's `run` does. True if it was called and returned.

        It waits through outages, and starts again after a loss unless another runner has succeeded.
        """
        try:
            await self._lock._run(offering_hold(function, args, kwargs), self._lock._cancellations)
        except AlreadyDoneError:
            return False
        return True

    async def is_done(self) -> bool:
        """Whether some run has finished well, as of now."""
        return await read_current(self._session, self._session.requests.exists(self._lock.done)) is not None

    async def forget(self) -> None:
        """Remove the key's mark, if it has one, so that the work is done again."""
        with contextlib.suppress(NoNodeError):
            await self._session.call(self._session.requests.delete(self._lock.done))
