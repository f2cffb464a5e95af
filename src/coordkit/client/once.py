"""Writes that happen exactly once, even if their reply is lost."""

import uuid
from collections.abc import Callable, Sequence
from math import inf
from typing import Any

from coordkit.client.calls import Call
from coordkit.client.receipts import receipt_name
from coordkit.client.requests import Guard
from coordkit.client.session import Job, Session
from coordkit.client.watches import child_of
from coordkit.errors import (
    ConnectionLoss,
    LockLostError,
    NoAuthError,
    NodeExistsError,
    NoNodeError,
    OutcomeUnknownError,
    SessionExpiredError,
    ZookeeperError,
    error_for,
)


async def commit_once(
    session: Session, parts: Sequence[Call[Any]], receipt_parent: str, guard: Guard | None = None
) -> None:
    """Commit `parts` together with a short-lived receipt node, so that a repeat is refused.

    The receipt is ephemeral, to leave nothing behind. So if the session ends while the reply is
    missing, nobody can tell any more, and the error is OutcomeUnknownError.
    """
    requests = session.requests
    receipt = child_of(receipt_parent, receipt_name(uuid.uuid4()))
    call = requests.multi([requests.create(receipt, ephemeral=True), *parts], guard).repeating()

    def remove_receipt() -> Job:
        if call.was_submitted:
            yield call
            if call.error is None or call.in_doubt:
                yield from session.insist(lambda: requests.delete(receipt).repeating())

    try:
        await session.call(call)
    except (LockLostError, SessionExpiredError) as error:
        # The guard is checked before the receipt, so its refusal says nothing about a first attempt.
        if not call.in_doubt:
            raise
        await session.call_all([look := requests.exists(receipt)])
        if look.error is not None or look.value is None:
            raise OutcomeUnknownError(call.path) from error
    except ZookeeperError as error:
        if error.operation is None or error.code is None:
            raise
        if error.operation > 0 or not isinstance(error, NodeExistsError):
            raise error_for(error.code, parts[max(error.operation - 1, 0)].path) from None
    finally:
        session.start(remove_receipt())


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
            except (ConnectionLoss, SessionExpiredError):
                raise unknown from None


def check_lineage(creates: Sequence[Call[Any]]) -> None:
    """Raise whatever kept pipelined creates of ancestors from making their last node exist.

    A server checks permission before existence, so NoAuthError matters only if the node below it
    finds no parent. Any other NoNodeError means that an empty container was reaped meanwhile.
    """
    refusal = None
    for create in creates:
        error = create.error
        if isinstance(error, NoNodeError):
            if refusal is not None:
                raise refusal
            return
        if error is not None and not isinstance(error, NodeExistsError | NoAuthError):
            raise error
        refusal = error if isinstance(error, NoAuthError) else None
