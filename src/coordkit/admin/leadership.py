"""Asking who leads, and moving leadership."""

import contextlib

import anyio

from coordkit.admin.refusals import RESYNC_SECONDS, explained
from coordkit.client.operations import Operations
from coordkit.errors import BadArgumentsError, OperationTimeoutError, OutcomeUnknownError
from coordkit.wire.codes import Op
from coordkit.wire.jute import Reader

POLL_SECONDS = 0.02
ASK_AGAIN_SECONDS = 5.0  # a leader gives up on a successor that does not catch up


async def leader(zk: Operations) -> int:
    """The id of the leader, which has just committed something."""
    with explained("asking who leads"):
        while True:
            with contextlib.suppress(OutcomeUnknownError):
                await zk.sync()
                return Reader(await zk.request(Op.LEADER)).int64()


async def hand_over(zk: Operations, successor: int | None = None, *, timeout: float = 30.0) -> int:
    """Move leadership to `successor`, or to the best placed voter. Returns its id once it serves."""
    first = current = await leader(zk)
    with anyio.move_on_after(timeout):
        ask_at = started = anyio.current_time()
        while current == first if successor is None else current != successor:
            if anyio.current_time() < ask_at:
                await anyio.sleep(POLL_SECONDS)
            else:
                may_refuse = anyio.current_time() > started + RESYNC_SECONDS
                accepted = await _ask(zk, successor, may_refuse)
                ask_at = anyio.current_time() + (ASK_AGAIN_SECONDS if accepted else POLL_SECONDS)
            current = await leader(zk)
        return current
    raise OperationTimeoutError(None, f"the hand-over took more than {timeout:g} s; member {current} leads")


async def _ask(zk: Operations, successor: int | None, may_refuse: bool) -> bool:
    try:
        with explained("a hand-over"):
            await zk.hand_over(successor)
    except OutcomeUnknownError:
        return False
    except BadArgumentsError:
        if not may_refuse:
            return False
        who = "no other member is" if successor is None else f"member {successor} is not"
        raise BadArgumentsError(None, f"{who} a voter in sync with the leader") from None
    return True
