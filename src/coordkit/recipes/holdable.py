"""Acquiring, holding and releasing, for every recipe that can be held."""

import contextlib
import uuid
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from math import inf
from types import TracebackType
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, cast, overload

from coordkit.client.closing import AsyncBlock
from coordkit.client.core.requests import normal_path
from coordkit.client.fence import OUTAGES, fenced_by, fences, stems_from
from coordkit.client.operations import Operations
from coordkit.client.session import Flag, log
from coordkit.client.subtree import names_below, read_children
from coordkit.errors import (
    CancelledError,
    ConnectionClosedError,
    ConnectionLoss,
    LockLostError,
    LockReentryError,
    LockTimeout,
    NotReadOnlyCallError,
    OperationTimeoutError,
    OutcomeUnknownError,
    SessionExpiredError,
    ThrottledError,
)
from coordkit.recipes.block import Block
from coordkit.recipes.caller import Caller, current_caller
from coordkit.recipes.contender import Contender, ContenderGoneError, WouldWaitError
from coordkit.recipes.held import CANCELLED, Held
from coordkit.recipes.identity import default_identifier
from coordkit.recipes.runner import Runner
from coordkit.recipes.work import call_under, holding, offering_hold

F = TypeVar("F", bound=Callable[..., Awaitable[Any]])
H = TypeVar("H", bound=Held)
P = ParamSpec("P")
T = TypeVar("T")

_STALLED_RUNS = 3
_KEEPS_STALLING = (
    f"{_STALLED_RUNS} runs in a row lost their hold to a stall of this process; if the work blocks the event "
    "loop, make it a plain function or use held.to_thread(); if it holds the GIL, raise the session timeout"
)


class Holdable(AsyncBlock, Generic[H]):
    """A recipe says who wins, in `_wait_until_held`. Many tasks or threads may share one object."""

    _mark = ""  # what the names of its contenders have in common
    _excludes_itself = False
    _runs_users_code = True  # or else `run` is given a coroutine function of a recipe's own
    _young_run_seconds = 600.0  # a later stall does not count: a leader's machine may be paused now and then

    def __init__(self, zk: Operations, path: str, identifier: str | None, timeout: float | None) -> None:
        if not isinstance(identifier, str | None):
            raise TypeError(f"an identifier must be a str, not {type(identifier).__name__}")
        self.path = normal_path(path)
        """The node under which contenders line up."""
        self._identifier = identifier
        self._zk = zk
        self._session = zk._session
        self._timeout = timeout
        self._waiting: set[Contender] = set()
        self._holders: dict[H, None] = {}
        self._blocks: dict[Block, None] = {}  # also those that were released before their end
        self._runs: dict[Block, None] = {}
        self._cancellations = 0
        self._cancels_next_run = False

    def _prefix(self, unique: uuid.UUID) -> str:
        return unique.hex + self._mark

    async def _wait_until_held(self, contender: Contender) -> H:
        raise NotImplementedError

    async def _finish(self, held: H) -> None:
        """A block has ended well, and is still held. This is the time to record that."""

    def _give_up(self, held: H, error: BaseException | None) -> None:
        """Called in place of `_finish`, before the node is removed."""

    @property
    def identifier(self) -> str:
        """The name under which others see this contender: by default, HOST:PID:PROGRAM."""
        return default_identifier() if self._identifier is None else self._identifier

    @property
    def held(self) -> H | None:
        """What the calling task or thread holds through this object, or else its only hold."""
        with self._session.lock:
            if len(self._holders) <= 1:
                return next(iter(self._holders), None)
            mine: list[Any] = self._own_holds() or [held for held in fences.get() if held in self._holders]
            return mine[-1] if mine else None

    def _own_holds(self) -> list[H]:
        caller = current_caller(self._session.callers)
        holds = caller.holds.get((self._session, self.path), ())
        return [held for held in holds if held._owner is caller and held in self._holders]

    @property
    def is_acquired(self) -> bool:
        """Whether anybody holds something through this object that is not lost."""
        return any(not held.lost for held in list(self._holders))

    # Acquiring

    def acquire(self, blocking: bool = True, timeout: float | None = None) -> Coroutine[Any, Any, H | None]:
        """None if it is taken and `blocking` is off. Raises LockTimeout when the timeout passes.

        Nothing is cancelled on loss: watch the result's `lost`, or prefer a `with` block.
        """
        # Not `async def`, because `wait_for` runs the coroutine in a task that cannot tell who made it.
        owner = current_caller(self._session.callers)
        owner.asked = self
        return self._acquire_for(owner, blocking, self._timeout if timeout is None and blocking else timeout)

    async def _acquire_for(self, owner: Caller, blocking: bool, timeout: float | None) -> H | None:
        try:
            return await self._acquire(timeout, None, owner if owner.runner else None, blocking)
        except WouldWaitError:
            return None

    async def _acquire(
        self,
        timeout: float | None,
        block: Block | None = None,
        owner: Caller | None = None,
        blocking: bool = True,
    ) -> H:
        session, caller = self._session, current_caller(self._session.callers)
        cancellations, self._cancels_next_run = self._cancellations, False
        deadline = inf if timeout == 0 else session.deadline(timeout)
        contender = held = None
        try:
            while held is None:
                if cancellations != self._cancellations:
                    raise CancelledError(self.path)
                may_wait = blocking and timeout != 0 and not self._is_in_own_way(caller)
                contender = Contender(session, self.path, self._prefix(uuid.uuid4()), deadline, may_wait)
                try:
                    # Lining up overwrites nothing, so a block that is lost may do it, as for its clean-up.
                    with fenced_by(()) if fences.get() else contextlib.nullcontext():
                        held = await self._attempt(contender)
                except WouldWaitError:
                    await session.settle(contender.removal())
                    contender = None
                    if not blocking:
                        raise
                    if timeout == 0:
                        raise LockTimeout(self.path, "it cannot be had without waiting") from None
                    if self._is_in_own_way(caller):
                        raise LockReentryError(self.path) from None
            if block is not None:
                block.held, block.runner = held, caller.runner
            held._begin(owner or caller, self._holders, self.path)
            return held
        except BaseException:
            if held is not None:
                held._abandon()
            elif contender is not None:
                session.start(contender.removal())
            raise

    def _is_in_own_way(self, caller: Caller) -> bool:
        holds = caller.holds.get((self._session, self.path))
        return bool(holds and self._excludes_itself and any(held._awaits_release for held in holds))

    async def _attempt(self, contender: Contender) -> H | None:
        """None if it has to start again with a new contender."""
        self._waiting.add(contender)
        try:
            held = await self._wait_until_held(contender)
            await contender.prove()
            return held
        except OperationTimeoutError:
            raise LockTimeout(self.path) from None
        except ConnectionClosedError:
            raise
        except (ContenderGoneError, SessionExpiredError, OutcomeUnknownError):
            self._session.start(contender.removal())
            return None
        finally:
            self._waiting.discard(contender)

    @contextlib.contextmanager
    def _waiting_as(self, contender: Contender) -> Iterator[Contender]:
        """For a wait on the side, which `cancel()` ends too."""
        self._waiting.add(contender)
        try:
            yield contender
        finally:
            self._waiting.discard(contender)
            self._session.start(contender.removal())

    # Releasing

    async def release(self) -> bool:
        """Release the hold that this task or thread asked for. False if it had been lost, or it got none.

        Any other caller gets RuntimeError while somebody holds through this object: use `held.release()`.
        """
        self._session.refuse_if_forked()
        caller = current_caller(self._session.callers)
        has_asked, caller.asked = caller.asked is self, None
        return (held := self._releasable(has_asked)) is not None and await held._release()

    def _releasable(self, may_have_none: bool = False) -> H | None:
        own = self._own_holds()
        if len(own) > 1 and not own[0]._interchangeable and all(b.held is not own[-1] for b in self._blocks):
            raise RuntimeError(
                f"{self.path!r} has {len(own)} holds through this object, and any could be meant; "
                "call held.release(), or use one object for each"
            )
        if self._holders and not (own or may_have_none):
            raise RuntimeError(
                f"{self.path!r} is held by another task or thread; to release that hold, call held.release()"
            )
        return own[-1] if own else None

    def _abandon(self, block: Block) -> None:
        """Undo whatever is left of a block, without waiting. It may be repeated, and follow any interrupt."""
        block.leave()
        self._blocks.pop(block, None)
        if block.held is not None:
            block.held._abandon()
        block.tripwire = None

    # Blocks

    async def __aenter__(self) -> H:
        return await self._enter(Block())

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        await self._exit(None, error)

    def __call__(self, function: F) -> F:
        """As a decorator: each call of the `async def` runs in a block of this."""
        return cast(F, holding(self, function))

    async def _enter(self, block: Block) -> H:
        held = await self._acquire(self._timeout, block)
        self._blocks[block] = None
        block.enter(self._session, held)
        return held

    def _innermost_block(self) -> Block:
        """A generator or a fixture may be closed by another task or thread than the one that entered."""
        if len(self._blocks) == 1:
            return next(iter(self._blocks))
        if not self._blocks:
            raise RuntimeError(f"no block of {self.path!r} is open")
        runner, around = self._session.callers.current(), fences.get()
        return max(reversed(self._blocks), key=lambda block: (block.runner is runner, block.held in around))

    async def _exit(self, block: Block | None, error: BaseException | None) -> None:
        block = block or self._innermost_block()
        held: Any = block.held
        try:
            if held is None:  # a `once` that had nothing to do
                return
            held._block_failed = error is not None
            if held in self._holders and (error is not None or held.lost):
                self._give_up(held, error)
            interrupted = block.close_scope(error)
            if interrupted or error is None or isinstance(error, Exception):
                if held._threads:
                    await held._join_threads()
                block.leave()
                if error is None and not held.lost and held in self._holders:
                    await self._finish(held)
                await held._release()
        finally:
            self._abandon(block)
        if (error is None or interrupted) and held.lost:
            held.check()

    # Standing again

    @overload
    async def run(
        self, function: Callable[P, Awaitable[T]], *args: P.args, **kwargs: P.kwargs
    ) -> T | None: ...

    @overload
    async def run(
        self, function: Callable[Concatenate[H, P], Awaitable[T]], *args: P.args, **kwargs: P.kwargs
    ) -> T | None: ...

    @overload
    async def run(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T | None: ...

    @overload
    async def run(
        self, function: Callable[Concatenate[H, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T | None: ...

    async def run(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Acquire, call `function`, release, and return its result. After any loss, start again.

        A function that needs one more argument than it is given gets the hold first. An async function is
        cancelled on loss. A plain one runs in a thread, and must watch the hold and return. It waits through
        outages, and returns None after `cancel()`.
        """
        cancellations = self._cancellations
        try:
            return await self._run(offering_hold(function, args, kwargs), cancellations)
        except CancelledError:
            if cancellations == self._cancellations:
                raise
            return None

    def start(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Runner:
        """`run` in the background, for as long as the client is open, or until `cancel()`.

        Whenever the function ends, it stands again after a pause. A failure is logged, and the pause grows.
        """
        call, cancellations = offering_hold(function, args, kwargs), self._cancellations

        async def serve(runner: Runner) -> None:
            try:
                await self._run(call, cancellations)
            finally:
                if cancellations != self._cancellations:
                    runner._stopping.set()

        return Runner(self._session, self.path, serve, self.cancel)

    async def _run(self, function: Callable[[H], Any], cancellations: int) -> Any:
        session, stalled_runs, stalls = self._session, 0, inf
        if self._cancels_next_run:
            self._cancels_next_run = False
            self._cancellations += 1
        while cancellations == self._cancellations:
            block, disconnected = Block(), Flag()
            try:
                self._runs[block] = None
                try:
                    held = await self._enter(block)
                except (ConnectionLoss, NotReadOnlyCallError, ThrottledError):
                    await session.sleep(session.machine.timeout / 10)
                    continue
                # Only now has the client had the time to notice a stall at the very end of the last run.
                stalled_runs = stalled_runs + 1 if session.stalls > stalls else 0
                if stalled_runs == _STALLED_RUNS:
                    raise LockLostError(self.path, _KEEPS_STALLING)
                began, stalls = session.now(), session.stalls
                session.observers[disconnected.set] = None
                try:
                    try:
                        work = call_under(held, function, held) if self._runs_users_code else function(held)
                        result = await work
                    except BaseException as error:
                        await self._exit(block, error)
                        raise
                    await self._exit(block, None)
                    return result
                except Exception as error:
                    # A request can fail in an outage well before the hold is given up.
                    expected = (LockLostError, *OUTAGES) if held.lost else OUTAGES
                    if not ((held.lost or disconnected.is_set) and stems_from(error, expected)):
                        raise
                    log.info("standing again for %r: %s", self.path, held.reason or error)
                    if session.now() - began >= self._young_run_seconds:
                        stalls = inf
            finally:
                self._abandon(block)
                self._runs.pop(block, None)
                session.observers.pop(disconnected.set, None)
        raise CancelledError(self.path)

    def cancel(self) -> None:
        """End every wait through this object with CancelledError, and end every `run`.

        If the object is idle, this ends the next `run`, whose task or thread may not have begun yet.
        """
        self._session.from_any_thread(self._cancel)

    def _cancel(self) -> None:
        self._cancellations += 1
        self._cancels_next_run = not (self._runs or self._waiting or self._holders)
        for contender in self._waiting:
            contender.cancelled = True
            contender.changed.set()
        for block in list(self._runs):
            if block.held is not None:
                block.held._lose(CANCELLED)

    async def _identifiers(self, names: list[str]) -> list[str]:
        nodes = await read_children(self._session, self.path, names)
        return [data.decode(errors="replace") for data, _ in nodes.values()]

    async def _names(self) -> list[str]:
        return await names_below(self._session, self.path)
