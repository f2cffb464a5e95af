"""Acquiring, holding and releasing, for every recipe that can be held."""

import uuid
from collections.abc import Callable
from math import inf
from types import TracebackType
from typing import Any, Generic, TypeVar

from coordkit.client.operations import Operations
from coordkit.client.requests import normal_path
from coordkit.client.runtime import Scope
from coordkit.client.session import Flag, log
from coordkit.client.watches import child_of
from coordkit.errors import (
    CancelledError,
    ConnectionClosedError,
    ConnectionLoss,
    LockLostError,
    LockReentryError,
    LockTimeout,
    NoNodeError,
    NotReadOnlyCallError,
    OperationTimeoutError,
    OutcomeUnknownError,
    SessionExpiredError,
)
from coordkit.recipes.held import Held
from coordkit.recipes.ticket import Ticket, TicketGoneError, WouldWaitError

H = TypeVar("H", bound=Held)


class Holdable(Generic[H]):
    """A recipe says how a ticket wins, in `_win`. One object may be shared by many tasks or threads."""

    _excludes_itself = False

    def __init__(self, zk: Operations, path: str, identifier: str | None, timeout: float | None) -> None:
        if not isinstance(identifier, str | None):
            raise TypeError(f"an identifier must be a str, not {type(identifier).__name__}")
        self.path = normal_path(path)
        self.identifier = identifier or ""
        self._zk = zk
        self._session = zk.session
        self._timeout = timeout
        self._waiting: set[Ticket] = set()
        self._holders: dict[H, object] = {}
        self._blocks: dict[object, list[tuple[H, Scope]]] = {}
        self._running: set[H] = set()
        self._cancellations = 0

    def _prefix(self, unique: uuid.UUID) -> str:
        raise NotImplementedError

    async def _win(self, ticket: Ticket) -> H:
        raise NotImplementedError

    async def _finish(self, held: H) -> None:
        """The last step of a block that ended well, while it is still held."""

    @property
    def held(self) -> H | None:
        """What the calling task or thread holds through this object, or else its only hold."""
        with self._session.lock:
            holders = list(self._holders.items())
        if len(holders) == 1:
            return holders[0][0]
        caller = self._session.callers.current()
        return next((held for held, holder in reversed(holders) if holder is caller), None)

    @property
    def is_acquired(self) -> bool:
        return any(not held.lost for held in list(self._holders))

    async def acquire(self, blocking: bool = True, timeout: float | None = None) -> H | None:
        """None if it is taken and `blocking` is off. Raises LockTimeout when the timeout passes.

        Nothing is cancelled on loss: watch the result's `lost`, or prefer a `with` block.
        """
        try:
            return await self._acquire(0 if not blocking else self._timeout if timeout is None else timeout)
        except LockTimeout:
            if blocking:
                raise
            return None

    async def _acquire(self, timeout: float | None) -> H:
        session = self._session
        caller = session.callers.current()
        if self._excludes_itself and (self.path, caller) in session.owners:
            raise LockReentryError(self.path)
        deadline = inf if timeout == 0 else session.deadline(timeout)
        cancellations, held = self._cancellations, None
        while held is None:
            if cancellations != self._cancellations:
                raise CancelledError(self.path)
            ticket = Ticket(session, self.path, self._prefix(uuid.uuid4()), deadline, may_wait=timeout != 0)
            held = await self._attempt(ticket)
        self._holders[held] = caller
        if self._excludes_itself:
            session.owners.add((self.path, caller))
        return held

    async def _attempt(self, ticket: Ticket) -> H | None:
        self._waiting.add(ticket)
        try:
            held = await self._win(ticket)
            await ticket.prove()
            held.begin()
            return held
        except WouldWaitError:
            await self._session.settle(ticket.removal())
            raise LockTimeout(self.path, "it cannot be had without waiting") from None
        except BaseException as error:
            self._session.start(ticket.removal())
            if isinstance(error, OperationTimeoutError):
                raise LockTimeout(self.path) from None
            restarts = isinstance(error, TicketGoneError | SessionExpiredError | OutcomeUnknownError)
            if not restarts or isinstance(error, ConnectionClosedError):
                raise
            return None
        finally:
            self._waiting.discard(ticket)

    async def release(self) -> bool:
        """False if nothing was held, or it had been lost. Without a connection, it is finished later."""
        self._session.refuse_if_forked()
        if (held := self._releasable()) is None:
            return False
        await self._release(held, wait=True)
        return not held.lost

    def _releasable(self) -> H | None:
        """Never the hold of another caller's block, which would run on unawares beside the next holder."""
        held, caller = self.held, self._session.callers.current()
        others = (block for owner, blocks in self._blocks.items() if owner is not caller for block in blocks)
        return None if any(held is theirs for theirs, _ in others) else held

    async def _release(self, held: H, wait: bool) -> None:
        if held not in self._holders:
            return
        caller = self._holders.pop(held)
        if self._excludes_itself:
            self._session.owners.discard((self.path, caller))
        held.end()
        if wait and not held.lost:
            await self._session.settle(held.ticket.removal())
            if held.ticket.gone:
                held.found_missing()
        else:
            self._session.start(held.ticket.removal())

    async def __aenter__(self) -> H:
        return self._enter(await self._acquire(self._timeout))

    def _enter(self, held: H) -> H:
        scope = self._session.callers.scope()
        scope.__enter__()
        held.reactions.append(scope.cancel)
        self._session.open_blocks += 1
        self._blocks.setdefault(self._session.callers.current(), []).append((held, scope))
        return held

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        caller = self._session.callers.current()
        caller = caller if caller in self._blocks else next(iter(self._blocks))  # a fixture may switch tasks
        held, scope = self._blocks[caller].pop()
        if not self._blocks[caller]:
            del self._blocks[caller]
        self._session.open_blocks -= 1
        wait = False
        try:
            interrupted = scope.__exit__(kind, error, traceback)
            if kind is None and not held.lost and held in self._holders:
                await self._finish(held)
            wait = error is None or isinstance(error, Exception)
        finally:
            await self._release(held, wait)
        if held.lost and (kind is None or interrupted):
            held.check()

    async def run(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Acquire, call `function`, release, and return its result. After any loss, start again.

        An async function is cancelled on loss; a blocking one must watch `held` and return. It waits
        through outages, and returns None after `cancel()`.
        """
        cancellations = self._cancellations
        try:
            return await self._run(lambda held: function(*args, **kwargs), cancellations)
        except CancelledError:
            if cancellations == self._cancellations:
                raise
            return None

    async def _run(self, function: Callable[[H], Any], cancellations: int, internal: bool = False) -> Any:
        session = self._session
        while cancellations == self._cancellations:
            try:
                held = await self._acquire(self._timeout)
            except (ConnectionLoss, NotReadOnlyCallError):
                await session.wait(Flag(), session.now() + session.machine.timeout / 10)
                continue
            self._running.add(held)
            try:
                async with _Block(self, held):
                    return await (
                        function(held) if internal else session.callers.run_user_code(function, held)
                    )
            except LockLostError as error:
                if not held.lost:
                    raise
                log.info("standing again for %s", error)
            finally:
                self._running.discard(held)
        raise CancelledError(self.path)

    def cancel(self) -> None:
        """End every wait through this object with CancelledError, and end every `run`."""
        self._cancellations += 1
        for ticket in self._waiting:
            ticket.cancelled = True
            ticket.changed.set()
        for held in list(self._running):
            held.lose("cancel() was called")

    async def _identifiers(self, names: list[str]) -> list[str]:
        reads = [self._session.requests.get(child_of(self.path, name)) for name in names]
        await self._session.call_all(reads)
        present = [read for read in reads if not isinstance(read.error, NoNodeError)]
        return [read.result()[0].decode(errors="replace") for read in present]

    async def _names(self) -> list[str]:
        try:
            return await self._zk.get_children(self.path)
        except NoNodeError:
            return []


class _Block(Generic[H]):
    """The `with` block for something that is acquired already."""

    def __init__(self, recipe: Holdable[H], held: H) -> None:
        self._recipe = recipe
        self._held = held

    async def __aenter__(self) -> None:
        self._recipe._enter(self._held)

    async def __aexit__(self, *exc_info: Any) -> None:
        await self._recipe.__aexit__(*exc_info)
