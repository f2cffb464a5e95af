"""Writing down that a job has ended, so that nobody runs it again."""

from collections.abc import Awaitable, Callable
from typing import Any

from coordkit.client.core.calls import Call
from coordkit.client.session import Flag, Job, Session
from coordkit.errors import (
    ConnectionClosedError,
    OutcomeUnknownError,
    SessionExpiredError,
    ThrottledError,
    ZookeeperError,
)


def record(
    session: Session, make: Callable[[], Call[Any]], mend: Callable[[ZookeeperError], bool] = lambda _: False
) -> Awaitable[Call[Any]]:
    """Send at once a write that is harmless to repeat. Awaiting the result gives its last attempt.

    The work is done, so the write goes on through cancellation, outages and new sessions. It is queued ahead
    of the release that follows, so the next holder sees it. Only the wait ends, after a session timeout.
    `mend` is told of a refusal, and says whether `make` now has another write to try.
    """
    answered, attempts = Flag(), []

    def insist() -> Job:
        while True:
            attempts.append((yield from session.retry_until_writable(lambda: make().repeating())))
            error = attempts[-1].error
            unanswered = isinstance(error, OutcomeUnknownError | SessionExpiredError | ThrottledError)
            if error is None or isinstance(error, ConnectionClosedError) or not (unanswered or mend(error)):
                return

    async def last_attempt() -> Call[Any]:
        if not await session.wait(answered, session.now() + session.machine.timeout):
            raise OutcomeUnknownError(
                make().path, "the job has ended, but that is not yet known to be recorded"
            )
        return attempts[-1]

    session.start(insist(), answered.set)
    return last_attempt()
