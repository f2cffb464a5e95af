"""Cancels an asyncio task as `asyncio.timeout` does, so that its clean-up can await.

One cancellation is easily swallowed, so a block that is still open after a grace is cancelled again.
"""

import asyncio
import sys
import traceback
from contextvars import ContextVar
from typing import Any

from coordkit.client.fence import OUTAGES, stems_from
from coordkit.client.session import log
from coordkit.errors import LockLostError

_nest: ContextVar[list["AsyncioScope"]] = ContextVar("coordkit.scopes")  # of one task, outermost first
_MESSAGE = "the hold was lost"
_NOBODY_TOLD = (
    "task %s was cancelled because a generator that it read lost its hold %r; "
    "read the generator in `contextlib.aclosing`, and the task gets LockLostError instead"
)
# Before Python 3.13, a TaskGroup whose child fails after its body has ended leaves the task cancelling.
_COUNT_CAN_BE_STALE = sys.version_info < (3, 13)


class AsyncioScope:
    """Nested scopes share one cancellation, so a second loss does not cut short the first one's clean-up."""

    def __init__(self, hold: Any) -> None:
        task = asyncio.current_task()
        assert task is not None
        self._task, self.hold = task, hold
        self._requests_before_ours = self._earlier_requests = task.cancelling()
        self._timer: asyncio.TimerHandle | None = None
        self._wanted = False  # cancel() was called
        self._requested = False  # one of the task's cancel requests is this scope's to take back
        self._unwinding = False  # a cancellation is on its way out through this scope

    def __enter__(self) -> None:
        if not (nest := _nest.get([])) or nest[0]._task is not self._task:
            _nest.set(nest := [])
        self._nest: list[AsyncioScope] = nest
        self._nest.append(self)

    def cancel(self) -> None:
        # Not at once: a task that cancels itself and then leaves the scope would stay cancelled.
        loop = self._task.get_loop()
        if self._timer is None and self in self._nest:
            self._timer = loop.call_later(self.hold._grace, self._insist)
        # A task that somebody else has cancelled is cleaning up, and an orderly stop can wait for that.
        if not (self.hold._stopped_in_order and self._task.cancelling() > self._earlier_requests):
            self._wanted = True
            loop.call_soon(self._deliver)

    def _insist(self) -> None:
        if self._task.done():  # the block is in a generator that nobody has closed
            return
        self._timer = self._task.get_loop().call_later(self.hold._grace / 10, self._insist)
        self._wanted = True
        self._task.cancel(_MESSAGE)
        if any(scope._requested for scope in self._nest):
            self._task.uncancel()  # it is the same request
        else:
            self._own_request()

    def _deliver(self) -> None:
        if self in self._nest and not self._unwinding:
            inner = self._nest[self._nest.index(self) :]
            if any(scope._requested for scope in inner):
                return
            if self._task.cancelling() != self._requests_before_ours:
                # Let those land first, or one CancelledError would stand for them and for ours.
                self._requests_before_ours = self._task.cancelling()
                self._task.get_loop().call_soon(self._deliver)
            elif self._task.cancel(_MESSAGE):
                self._own_request()

    def _own_request(self) -> None:
        self._requested = True
        for scope in self._nest[self._nest.index(self) :]:
            scope._unwinding = True

    def __exit__(self, kind: object, error: BaseException | None, traceback: object, /) -> bool:
        """True if this scope's cancellation, and nobody else's, ended the block."""
        task, nest = self._task, self._nest
        waiting = [scope for scope in nest[: nest.index(self)] if scope._wanted and not scope._unwinding]
        nest.remove(self)
        if self._timer is not None:
            self._timer.cancel()
        cancelled = isinstance(error, asyncio.CancelledError)
        # Callers take these endings as a reason to try again, so none may hide a cancellation.
        lost = self._requested if error is None else stems_from(error, (LockLostError, *OUTAGES))
        lost |= self._timer is not None and isinstance(error, GeneratorExit)
        if self._requested and waiting and (cancelled or lost):
            waiting[-1]._requests_before_ours = self._requests_before_ours
            waiting[-1]._own_request()
        elif self._requested:
            task.uncancel()
            for scope in waiting:
                scope.cancel()
        if task is not asyncio.current_task():  # a generator or fixture that another task closes
            if self._requested and task.cancelled():
                log.error(_NOBODY_TOLD, task.get_name(), self.hold.path)
            return False
        for _ in range(_forgotten_requests(error, task)):
            task.uncancel()
        if task.cancelling() <= self._earlier_requests or self._others_are_stale(error):
            return cancelled and self._requested
        if lost and not cancelled:
            raise asyncio.CancelledError from error
        return False

    def _others_are_stale(self, error: BaseException | None) -> bool:
        """Whether the task's other cancel requests had no part in this error.

        A request that is still meant is on its way out, so its CancelledError is in the error's context.
        """
        if not _COUNT_CAN_BE_STALE or error is None or isinstance(error, GeneratorExit):
            return False
        if self._requested and self._task.cancelling() > self._requests_before_ours:
            return False
        chain: list[BaseException] = []
        while error is not None and error not in chain:
            chain.append(error)
            error = error.__context__
        return not any(
            isinstance(link, BaseExceptionGroup)  # a TaskGroup drops a CancelledError for its errors
            or (isinstance(link, asyncio.CancelledError) and link.args != (_MESSAGE,))
            for link in chain
        )


def _forgotten_requests(error: BaseException | None, task: "asyncio.Task[Any]") -> int:
    """The stale requests of the TaskGroups that raised this error. Nothing public reveals them."""
    if not _COUNT_CAN_BE_STALE or not isinstance(error, BaseExceptionGroup):
        return 0
    forgotten = sum(_forgotten_requests(member, task) for member in error.exceptions)
    *_, (origin, _) = (None, 0), *traceback.walk_tb(error.__traceback__)
    names = origin.f_locals if origin else {}
    group: Any = names.get("self")
    if isinstance(group, asyncio.TaskGroup) and names.get("et") is None:
        state = vars(group)
        if state["_parent_task"] is task and state["_parent_cancel_requested"]:
            state["_parent_cancel_requested"] = False  # or an outer scope would count it again
            forgotten += 1
    return forgotten
