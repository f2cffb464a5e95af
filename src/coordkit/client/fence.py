"""Refuses the writes of a block whose hold is lost.

A context variable names the holds of the blocks that code runs in, so child tasks inherit them. A write
is checked when it is made, failed if a hold is lost while it is queued, and guarded on the server.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Protocol

from coordkit.client.core.calls import Call
from coordkit.errors import (
    ConnectionLoss,
    LockLostError,
    NotReadOnlyCallError,
    OutcomeUnknownError,
    SessionExpiredError,
    SessionMovedError,
)

if TYPE_CHECKING:
    from coordkit.client.session import Session

OUTAGES = (ConnectionLoss, NotReadOnlyCallError, OutcomeUnknownError, SessionExpiredError, SessionMovedError)


class Fence(Protocol):
    """What the client needs to know of a hold."""

    _reactions: list[Callable[[], object]]
    _unfinished: str

    @property
    def _server_path(self) -> str: ...

    def _write_refusal(self) -> LockLostError | None: ...

    def _guards_writes_of(self, session: "Session") -> bool: ...


fences: ContextVar[tuple[Fence, ...]] = ContextVar("coordkit.fences", default=())


@contextlib.contextmanager
def fenced_by(holds: tuple[Fence, ...]) -> Iterator[None]:
    token = fences.set(holds)
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):  # the collector closes a coroutine in any context
            fences.reset(token)


def stems_from(error: BaseException | None, kinds: tuple[type[Exception], ...]) -> bool:
    """Whether the error, or every error of a group, is of these kinds or was raised from one."""
    seen = set()
    while error is not None and error not in seen:
        if isinstance(error, BaseExceptionGroup):
            return all(stems_from(member, kinds) for member in error.exceptions)
        if isinstance(error, kinds):
            return True
        seen.add(error)
        error = error.__cause__
    return False


@contextlib.contextmanager
def fencing(session: "Session", calls: Sequence[Call[Any]]) -> Iterator[Sequence[Call[Any]]]:
    """Gives the calls that may be sent, and watches over their writes until the block ends."""
    holds, writes = fences.get(), [call for call in calls if call.writes]

    def refusal() -> LockLostError | None:
        return next(filter(None, (hold._write_refusal() for hold in holds)), None)

    def fail_unsent() -> None:
        with session.lock:
            for call in writes:
                if not (call.done or call.xid) and (error := refusal()):
                    _spoil(holds)
                    session.machine.pipeline.fail(call, error)
                    call.fire()

    def fail_unsent_soon() -> None:
        """Another client's hold is lost on another thread, perhaps."""
        with contextlib.suppress(RuntimeError):  # the loop has ended
            session.loop.soon_from_any_thread(fail_unsent)

    if not writes:
        yield calls
        return
    if refusal():
        _spoil(holds)
        for call in writes:
            call.error, call.done = refusal(), True
        yield [call for call in calls if not call.writes]
        return
    reactions = []
    for hold in holds:
        if is_guard := hold._guards_writes_of(session):
            for call in writes:
                session.requests.add_guard(call, hold._server_path)
        reactions.append((hold, fail_unsent if is_guard else fail_unsent_soon))
    try:
        for hold, reaction in reactions:
            hold._reactions.append(reaction)
        yield calls
    finally:
        for hold, reaction in reactions:
            with contextlib.suppress(ValueError):  # interrupted before it was added
                hold._reactions.remove(reaction)
    for call in writes:
        if isinstance(call.error, ConnectionLoss | SessionExpiredError):
            call.error = refusal() or call.error
        if isinstance(call.error, LockLostError):
            _spoil(holds)


def _spoil(holds: Sequence[Fence]) -> None:
    """The work in the lost hold's block is incomplete. A block around that one hears of the loss itself."""
    for hold in holds[next((depth for depth, hold in enumerate(holds) if hold._write_refusal()), 0) :]:
        hold._unfinished = "one of its writes was refused"
