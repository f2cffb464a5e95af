"""Writes that happen exactly once, even if their reply is lost."""

import contextlib
import uuid
from collections.abc import Callable, Iterator, Sequence
from math import inf
from typing import Any, Self, TypeVar

from coordkit.base.paths import child_of
from coordkit.client.core.calls import Call
from coordkit.client.core.receipts import receipt_name
from coordkit.client.core.requests import Guard
from coordkit.client.fence import fenced_by
from coordkit.client.session import Job, Session
from coordkit.errors import (
    ConnectionClosedError,
    LockLostError,
    NoAuthError,
    NodeExistsError,
    NoNodeError,
    OutcomeUnknownError,
    SessionExpiredError,
    UnimplementedError,
    ZookeeperError,
    error_for,
)

T = TypeVar("T")

_RECEIPT_PARTS = 3
_NO_ROOM_FOR_RECEIPT = (
    "a write that happens exactly once needs the CREATE and DELETE permissions here, for its receipt"
)


async def commit(session: Session, parts: Sequence[Call[Any]], guard: Guard | None = None) -> bytes:
    """A transaction that the session remembers, so that a repeat gets the first answer.

    Raises UnimplementedError, and changes nothing, unless the member has coordkit's extensions.
    """
    with committing(session, parts, guard) as call:
        return await session.call(call)


@contextlib.contextmanager
def committing(session: Session, parts: Sequence[Call[Any]], guard: Guard | None) -> Iterator[Call[bytes]]:
    """Gives the call of a `commit`, for the block to send, and says what the error that it raises means."""
    requests, token = session.requests, uuid.uuid4().bytes
    if not requests.extended:
        raise UnimplementedError
    call = requests.guarded(requests.commit(parts, token), guard).repeating()
    try:
        yield call
    except ZookeeperError as error:
        if error.operation is not None and error.code is not None:
            raise error_for(error.code, error.path) from None
        if not isinstance(error, LockLostError):  # a guard is checked only if there was no earlier success
            raise_if_in_doubt(call)
        raise
    finally:
        requests.settled.append(token)


class Receipt:
    """A node that exists only if a transaction did. It goes at the end of its block, or with its session."""

    def __init__(
        self, session: Session, parent: str, parts: Sequence[Call[Any]], guard: Guard | None
    ) -> None:
        self._session, requests = session, session.requests
        self.path = child_of(parent, receipt_name(uuid.uuid4()))
        self.parent, self._parts = parent, parts
        self.is_spent = False  # whether its deletion has been seen to
        # This fails if the ACL would keep the receipt from being deleted again.
        create = requests.create(self.path, ephemeral=True)
        self.creation = requests.multi(
            [create, requests.delete(self.path), create, *parts], guard
        ).repeating()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        if self.creation.was_submitted and not self.is_spent:
            self._session.start(self._removal())

    async def remove(self) -> None:
        """Now, so that it is in nobody's way once the caller has its answer."""
        self.is_spent = True
        with contextlib.suppress(ConnectionClosedError):  # which would deny that the transaction happened
            await self._session.settle(self._removal())

    def _removal(self) -> Job:
        session = self._session
        yield self.creation
        if self.creation.error is None or self.creation.in_doubt:
            yield from session.retry_until_writable(lambda: session.requests.delete(self.path).repeating())

    async def commit(self) -> None:
        """Carry out the transaction once. If the session ends while the reply is missing, nobody can tell."""
        session, parts = self._session, self._parts
        try:
            await session.call(self.creation)
        except ZookeeperError as error:
            part, target = error.operation if error.code else None, parts[0].path if parts else self.parent
            if part is not None and part >= _RECEIPT_PARTS:
                raise error_for(error.code or 0, parts[part - _RECEIPT_PARTS].path) from None
            if part is not None and isinstance(error, NodeExistsError):
                return
            if self.creation.in_doubt and not isinstance(error, NoNodeError):
                # It was refused before the receipt was looked at, which says nothing about a first attempt.
                with contextlib.suppress(ZookeeperError):
                    look: Call[Any] = session.requests.exists(self.path)
                    if not isinstance(error, OutcomeUnknownError) and await read_current(session, look):
                        return
                raise OutcomeUnknownError(self.creation.path) from error
            if part is None:
                raise
            if isinstance(error, NoAuthError):
                raise NoAuthError(self.parent, _NO_ROOM_FOR_RECEIPT) from None
            raise error_for(error.code or 0, target) from None


async def commit_once(
    session: Session, parts: Sequence[Call[Any]], receipt_parent: str, guard: Guard | None = None
) -> None:
    """A `commit`, or on ZooKeeper a transaction with a receipt, which refuses a repeat."""
    with contextlib.suppress(UnimplementedError):
        await commit(session, parts, guard)
        return
    with Receipt(session, receipt_parent, parts, guard) as receipt:
        await receipt.commit()


async def read_current(session: Session, read: Call[T], deadline: float = inf) -> T:
    """A read that includes every write that had finished before it.

    It follows a transaction that changes nothing. A sync would not do: Apache ZooKeeper's leader answers
    one without asking a quorum whether it still leads.
    """
    requests = session.requests
    while True:
        quorum = requests.multi([requests.check(read.path or "/")]).repeating()
        with fenced_by(()):  # it is only a read
            await session.call_all([quorum, read], deadline)
        if quorum.error is None or quorum.error.operation is not None:
            return read.result()
        if isinstance(quorum.error, ConnectionClosedError) or not isinstance(
            quorum.error, OutcomeUnknownError | SessionExpiredError
        ):
            raise quorum.error
        read.result()
        read = Call(read.op, read.body, read.decode, read.path)


def raise_if_in_doubt(write: Call[Any]) -> None:
    """A repeat that was turned away, as by a read-only member, says nothing about the first attempt."""
    if write.in_doubt and write.error is not None:
        raise OutcomeUnknownError(write.path) from write.error


async def find_child(session: Session, parent: str, prefix: str, deadline: float = inf) -> str | None:
    """After a lost reply: the path of the child whose name starts with a prefix that only we use."""
    listing = session.requests.get_children(parent)
    catch_up = session.requests.sync(parent)
    await session.call_all([catch_up, listing], deadline)
    catch_up.result()
    if isinstance(listing.error, NoNodeError):
        return None
    return next((child_of(parent, name) for name in listing.result() if name.startswith(prefix)), None)


async def create_findable(session: Session, make: Callable[[], Call[str]], parent: str, prefix: str) -> str:
    while True:
        try:
            return await session.call(make())
        except OutcomeUnknownError as unknown:
            try:
                if found := await find_child(session, parent, prefix):
                    return found
            except ZookeeperError:
                raise unknown from None


def check_ancestors(creates: Sequence[Call[Any]]) -> None:
    """Raise whatever kept pipelined creates of ancestors from making their last node exist.

    A server checks permission before existence, so NoAuthError matters only if the node below it
    finds no parent. Any other NoNodeError means that one of them was deleted meanwhile.
    """
    refusal = None
    for create in creates:
        error = create.error
        if isinstance(error, NoNodeError):
            if refusal is not None:
                raise refusal
            return
        if error is not None and not isinstance(error, NodeExistsError | NoAuthError):
            raise_if_in_doubt(create)
            raise error
        refusal = error if isinstance(error, NoAuthError) else None
