"""Refuses the writes of a block whose hold is lost.

A context variable names the holds of the blocks that code runs in, so child tasks inherit them. A write
is checked when it is made, failed if a hold is lost while it is queued, and guarded on the server.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

from coordkit.client.core.calls import Call
from coordkit.errors import (
    ConnectionLoss,
    LockLostError,
    NotReadOnlyCallError,
    OutcomeUnknownError,
    ProtocolError,
    SessionExpiredError,
    SessionMovedError,
    error_for,
)
from coordkit.wire.codes import Code, Op
from coordkit.wire.jute import INT, MULTI_END, MULTI_HEADER, REQUEST_HEADER, pack_text

if TYPE_CHECKING:
    from coordkit.client.session import Session

OUTAGES = (ConnectionLoss, NotReadOnlyCallError, OutcomeUnknownError, SessionExpiredError, SessionMovedError)
# A multi cannot change an ACL, or answer a create with its Stat.
_GUARDABLE = frozenset({Op.CREATE, Op.CREATE_CONTAINER, Op.CREATE_TTL, Op.DELETE, Op.SET_DATA, Op.MULTI})
_REFUSED = -1  # in place of the opcode, in every result of a multi that failed


class Fence(Protocol):
    """What the client needs to know of a hold."""

    _reactions: list[Callable[[], object]]

    @property
    def _server_path(self) -> str: ...

    def _write_refusal(self) -> LockLostError | None: ...

    def _guards_writes_of(self, session: "Session") -> bool: ...

    def _spoil(self, reason: str) -> None: ...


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
                _guard(call, hold._server_path, session)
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
        hold._spoil("one of its writes was refused")


def _guard(call: Call[Any], server_path: str, session: "Session") -> None:
    """Turn a write into a multi that first checks the node, with the same result or error as before."""
    if call.op not in _GUARDABLE:
        return
    check = MULTI_HEADER.pack(Op.CHECK, False, -1) + pack_text(server_path) + INT.pack(-1)
    is_multi = call.op == Op.MULTI
    body = check + (call.body if is_multi else MULTI_HEADER.pack(call.op, False, -1) + call.body + MULTI_END)
    if len(body) + REQUEST_HEADER.size - INT.size <= session.requests.max_request_bytes:
        decode = call.decode if is_multi else partial(_only_result, call.decode, call.path)
        call.op, call.body = Op.MULTI, body
        call.decode = partial(_after_check, decode, session.requests.client_path(server_path))


def _next_result(data: bytes, start: int, end: int) -> tuple[int, int]:
    """The error code of a multi's next result, and the offset after its header and that code."""
    after = start + MULTI_HEADER.size
    if after + MULTI_HEADER.size > end:
        raise ProtocolError("a multi has too few results")
    if MULTI_HEADER.unpack_from(data, start)[0] != _REFUSED:
        return Code.OK, after
    return INT.unpack_from(data, after)[0], after + INT.size


def _after_check(
    decode: Callable[[bytes, int, int], Any], path: str | None, data: bytes, start: int, end: int
) -> Any:
    code, start = _next_result(data, start, end)
    if code in (Code.NO_NODE, Code.SESSION_EXPIRED):
        raise LockLostError(path, "the hold's node is gone, so the write was refused")
    if code:
        raise error_for(code, path)
    return decode(data, start, end)


def _only_result(
    decode: Callable[[bytes, int, int], Any], path: str | None, data: bytes, start: int, end: int
) -> Any:
    code, start = _next_result(data, start, end)
    if code:
        raise error_for(code, path)
    return decode(data, start, end - len(MULTI_END))
