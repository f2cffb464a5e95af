"""What it means to hold something: a token, a guard for writes, and a signal on loss."""

import contextlib
import inspect
import threading
from collections.abc import Callable
from functools import partial
from math import inf
from typing import Any, ParamSpec, Self, TypeVar

import anyio
import anyio.to_thread

from coordkit.client.core.calls import Hold
from coordkit.client.core.machine import RAN_OUT, UNCONFIRMED
from coordkit.client.fence import fenced_by, fences
from coordkit.client.session import Flag, Job, Session
from coordkit.errors import ConnectionClosedError, LockLostError
from coordkit.recipes.caller import Caller
from coordkit.recipes.contender import NODE_DELETED, Contender

P = ParamSpec("P")
T = TypeVar("T")

CANCELLED = "cancel() was called"
_RELEASED = "it was released"


def refuse_unrun(result: T) -> T:
    if inspect.iscoroutine(result):
        result.close()
    elif not (inspect.isgenerator(result) or inspect.isasyncgen(result)):
        return result
    raise TypeError(f"the function returned {result!r}, whose work has not run; is an `await` missing?")


class Held:
    """A hold on a lock or another recipe. Pass it as `guard=` to fence a write from outside its block."""

    _interchangeable = True  # whether a caller that has several may be left to release any of them

    _owner: Caller | None = None  # from its start until its release
    _reason: str | None = None
    _unfinished = ""  # why its work must not be recorded as done
    _has_ended = _is_removed = _block_failed = False
    _fences_writes = True
    _threads = 0  # calls of `to_thread` whose function has not ended
    _threads_must_stop = False

    def __init__(self, contender: Contender) -> None:
        self._contender = contender
        self.path = contender.path
        """The node that stands for this hold."""
        self.token = contender.token
        """Larger than the token of every earlier holder that this one had to wait for."""
        self._reactions: list[Callable[[], object]] = []  # run at once on loss; they must not block
        self._session = contender.session
        self._hold = Hold(contender.confirmation, self._lose, inf)
        self._sleepers: list[threading.Event] = []
        self._threads_ended = Flag()

    @property
    def _server_path(self) -> str:
        """The node's path, with the chroot."""
        return self._session.requests.server_path(self.path)

    @property
    def reason(self) -> str | None:
        """Why it was lost, or None. It reads the clock, so it is right even after the process was paused."""
        return self._loss or (_RELEASED if self._threads and self._threads_must_stop else None)

    @property
    def lost(self) -> bool:
        """Whether work that relies on it must stop."""
        return self.reason is not None

    def check(self) -> None:
        """Raise LockLostError unless it is still held."""
        if reason := self.reason or (self._has_ended and _RELEASED):
            raise LockLostError(self._contender.parent, f"no longer held: {reason}")

    async def release(self) -> bool:
        """Release this very hold, from any task. False if it had been lost or released."""
        self._session.refuse_if_forked()
        return await self._release()

    def on_lost(self, callback: Callable[[Self], object]) -> None:
        """Call `callback(held)` on loss, in a task or thread of its own."""
        reaction = partial(self._tell, callback)
        with self._session.lock:
            if self._reason is None:
                self._reactions.append(reaction)
            else:
                reaction()

    def _tell(self, callback: Callable[[Self], object]) -> None:
        with fenced_by(()):  # the callback is outside the block, wherever the loss was noticed
            self._session.from_any_thread(partial(self._session.tell_at_once, callback, self))

    def wait_lost(self, timeout: float | None = None) -> bool:
        """For a thread: sleep, but wake at once on loss. Returns `lost`."""
        if not (self._session.callers.blocking or self._session.is_outside_loop):
            raise RuntimeError("wait_lost() blocks; async code is cancelled on loss, or can use on_lost()")
        self._sleepers.append(woken := threading.Event())
        try:
            if not self.lost:
                woken.wait(timeout)
        finally:
            self._sleepers.remove(woken)
        return self.lost

    async def to_thread(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call a blocking function in a thread, and keep the node until the function has ended.

        A thread cannot be cancelled. It finds `lost` true once the hold is lost or its block is over.
        """
        return await self._in_thread(partial(function, *args, **kwargs))

    async def _in_thread(self, function: Callable[[], T], limiter: anyio.CapacityLimiter | None = None) -> T:
        await self._thread_begins()
        turn = threading.Lock()  # taken by the thread, or by a caller that is cancelled before it starts

        def work() -> T:
            if not turn.acquire(blocking=False):
                raise LockLostError(self._contender.parent, "the call was cancelled")
            try:
                return self._call_fenced(function)
            finally:
                with contextlib.suppress(RuntimeError):  # the loop has ended
                    self._session.loop.soon_from_any_thread(self._thread_ends)

        try:
            return await anyio.to_thread.run_sync(work, abandon_on_cancel=True, limiter=limiter)
        finally:
            if turn.acquire(blocking=False):
                self._thread_ends()

    async def _thread_begins(self) -> None:
        self.check()
        self._threads_ended.clear()
        self._threads += 1
        self._session.open_blocks += 1

    def _call_fenced(self, function: Callable[[], T]) -> T:
        self.check()
        with fenced_by((*(hold for hold in fences.get() if hold is not self), self)):
            result = function()
        try:
            return refuse_unrun(result)
        except TypeError:  # a pool may keep the error to itself
            self._unfinished = "to_thread() was given an async function or a generator"
            raise

    def _thread_ends(self) -> None:
        with self._session.lock:
            self._threads -= 1
            self._session.open_blocks -= 1
            if not self._threads:
                self._threads_ended.set()

    # For the client's fence

    def _write_refusal(self) -> LockLostError | None:
        reason = self.reason or (self._block_failed and "its block has failed")
        if reason and self._fences_writes and not self._session.forked:
            return LockLostError(
                self._contender.parent, f"no longer held, so the write was refused: {reason}"
            )
        return None

    def _guards_writes_of(self, session: Session) -> bool:
        return session is self._session and self._fences_writes and not self._has_ended

    def _yields_to(self, later: "Held") -> bool:
        """Whether a task that has outlived this block drops its fence. It may take the same thing afresh."""
        return self._has_ended and (
            not self._write_refusal() or self._contender.parent == later._contender.parent
        )

    # For recipes

    @property
    def _loss(self) -> str | None:
        """Like `reason`, without the request that threads stop for a release."""
        session = self._session
        if self._reason is not None or self._has_ended:
            return self._reason
        if session.forked:
            return "it is held by the parent process"
        if session.machine.vouches_for(self._hold, now := session.now()):
            return None
        return RAN_OUT if now >= self._hold.until else UNCONFIRMED

    @property
    def _stopped_in_order(self) -> bool:
        """Whether it was given up on purpose, so that nobody else can have it before it is released."""
        return self._reason in (CANCELLED, "the client was closed")

    @property
    def _grace(self) -> float:
        """Seconds for clean-up after a loss: less than the session still has if the holder is cut off."""
        return self._session.machine.timeout / 5

    @property
    def _seconds_left(self) -> float:
        """Until it is lost, unless the session is confirmed again."""
        until = min(self._session.machine.lease.until, self._hold.until)
        return 0.0 if self.lost else max(0.0, until - self._session.now())

    @property
    def _awaits_release(self) -> bool:
        """Whether its node stays in the way until the holder releases it."""
        return not self._contender.is_gone

    def _begin(self, owner: Caller, holders: dict[Any, None], path: str) -> None:
        self._holders, self._key = holders, (self._session, path)
        self._owner = owner
        holders[self] = None
        owner.holds.setdefault(self._key, []).append(self)
        self._contender.on_gone = self._lose
        self._contender.watch_self()
        self._session.hold(self._hold)

    def _lose(self, reason: str) -> None:
        """Tell the holder to stop. Its node stays until it has, so that nobody else enters early."""
        if self._reason is None and not self._has_ended:
            self._reason = reason
            self._session.machine.unhold(self._hold)
            self._wake_sleepers()
            for reaction in list(self._reactions):
                reaction()

    def _wake_sleepers(self) -> None:
        for sleeper in list(self._sleepers):
            sleeper.set()

    def _stop_threads(self) -> None:
        self._threads_must_stop = True
        if self._threads:
            self._unfinished = "a thread that still worked under it was told to stop"
            self._wake_sleepers()

    async def _join_threads(self) -> None:
        self._stop_threads()
        with contextlib.suppress(ConnectionClosedError):
            await self._session.wait(self._threads_ended)

    async def _conclude(self) -> None:
        """Raise unless the work ran to its end, with every write. The hold may then serve other work."""
        if self._threads:
            await self._join_threads()
            self._threads_must_stop = self._has_ended or self._threads > 0
        if self._unfinished:
            raise LockLostError(
                self._contender.parent, f"the work does not count as done: {self._unfinished}"
            )

    async def _release(self) -> bool:
        if self._owner is None:
            return False
        try:
            self._disown()
            if not self.lost:
                await self._session.settle(self._removal())
                self._is_removed = True
                if self._contender.gone:
                    self._reason = NODE_DELETED
                if self._contender.refusal is not None:
                    raise self._contender.refusal
        finally:
            self._abandon()
        return self._reason is None

    def _abandon(self) -> None:
        """Release without waiting. It may be repeated, and follow any interrupt."""
        if not self._is_removed:
            self._disown()
            self._session.start(self._removal())
            self._is_removed = True

    def _disown(self) -> None:
        self._end()
        if (owner := self._owner) is not None:
            self._holders.pop(self, None)
            if others := [held for held in owner.holds.get(self._key, ()) if held is not self]:
                owner.holds[self._key] = others
            else:
                owner.holds.pop(self._key, None)
            self._owner = None

    def _end(self) -> None:
        self._reason = self._loss
        self._has_ended = True
        self._session.machine.unhold(self._hold)
        self._stop_threads()

    def _removal(self) -> Job:
        """Delete the node, once no thread works under it."""
        if self._threads:
            yield self._threads_ended.next_set()
        yield from self._contender.removal()

    def __repr__(self) -> str:
        standing = "lost" if self.lost else "released" if self._has_ended else "held"
        return f"<{type(self).__name__} {self.path!r} token={self.token} {standing}>"
