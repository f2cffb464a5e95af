"""At most so many passes in any period, across all clients, by the ensemble's clock.

    passes      JSON: [milliseconds, how many] for recent passes. The node's own mtime is the latest pass.
    clock       written to read the time, when the limit seems to be reached
    line/       a lock, in which callers wait their turn

A pass is a write of `passes` at the version that was read. That alone keeps the limit: the line only makes
it fair. So a lost reply can waste a pass, and never adds one.
"""

import json
from collections.abc import Callable
from math import ceil, inf
from typing import Any, TypeVar, cast

from coordkit.base.paths import child_of
from coordkit.client.closing import AsyncBlock
from coordkit.client.core.requests import normal_path
from coordkit.client.fence import fenced_by
from coordkit.client.operations import Operations
from coordkit.errors import (
    BadVersionError,
    ConfigurationError,
    InvalidDataError,
    LockTimeout,
    NodeExistsError,
    NoNodeError,
    OperationTimeoutError,
)
from coordkit.recipes.clock import READS_CLOCK_EVERY, ensemble_ms
from coordkit.recipes.lock import Lock
from coordkit.recipes.work import holding

F = TypeVar("F", bound=Callable[..., Any])
Passes = list[tuple[int, int]]

_SLICES = 100  # of a period. Past this many entries, the passes of a slice count as made with its last.


def with_pass(passes: Passes, ms: int, period: int) -> Passes:
    """Without those that this one has outlived."""
    recent = [(when, count) for when, count in passes if when >= ms - period]
    if len(recent) >= _SLICES and recent[-1][0] * _SLICES // period == ms * _SLICES // period:
        when, count = recent.pop()
        return [*recent, (max(when, ms), count + 1)]
    return [*recent, (ms, 1)]


def opens_at(passes: Passes, limit: int, period: int) -> int:
    """The first millisecond at which there may be another pass."""
    for when, count in sorted(passes, reverse=True):
        if (limit := limit - count) <= 0:
            return when + period + 1  # an mtime is rounded down
    return 0


class RateLimit(AsyncBlock):
    """Entering its block waits until the rate allows it. Nothing is held, so a block may take any time."""

    def __init__(self, zk: Operations, path: str, count: int, per: float, timeout: float | None) -> None:
        if not (isinstance(count, int) and count >= 1):
            raise ConfigurationError(f"count is a whole number, at least 1, not {count!r}")
        if not (isinstance(per, int | float) and 0 < per <= 1e9):
            raise ConfigurationError(f"per is a positive number of seconds, not {per!r}")
        self.path = normal_path(path)
        """The node under which it keeps its count."""
        self._session = zk._session
        self._count, self._period, self._timeout = count, ceil(per * 1000), timeout
        self._passes, self._clock = child_of(self.path, "passes"), child_of(self.path, "clock")
        self._line = Lock(zk, child_of(self.path, "line"))

    async def acquire(self, blocking: bool = True, timeout: float | None = None) -> bool:
        """Pass once. False if it would have to wait and `blocking` is off. LockTimeout after `timeout`."""
        session, timeout = self._session, self._timeout if timeout is None else timeout
        waits = blocking and timeout != 0
        deadline = session.deadline(timeout) if waits else inf
        try:
            with fenced_by(()):  # like lining up, it overwrites nothing of the user's
                wait = await self._try(deadline, jumps_line=False)
                while wait == 0 and not waits:
                    wait = await self._try(deadline, jumps_line=False)
                if wait is None or (waits and await self._wait(deadline)):
                    return True
        except OperationTimeoutError:
            pass
        if blocking:
            raise LockTimeout(self.path, "the rate limit let nothing through before the timeout")
        return False

    async def _wait(self, deadline: float) -> bool:
        session = self._session
        turn = await self._line.acquire(timeout=None if deadline == inf else max(0, deadline - session.now()))
        assert turn is not None
        try:
            while (wait := await self._try(deadline, jumps_line=True)) is not None:
                if wait:
                    await session.sleep(min(wait, READS_CLOCK_EVERY), deadline)
                if session.now() >= deadline:
                    return False
            return True
        finally:
            turn._abandon()

    async def _try(self, deadline: float, jumps_line: bool) -> float | None:
        """None if it has passed. Else the seconds to wait, which are 0 if another caller was quicker."""
        session, requests, period = self._session, self._session.requests, self._period
        read, line = requests.get(self._passes), requests.exists(self._line.path)
        await session.call_all([read] if jumps_line else [read, line], deadline)
        if not jumps_line and (waiting := line.result()) and waiting.numChildren:
            return inf
        if isinstance(read.error, NoNodeError):
            await ensemble_ms(session, self._clock, deadline)  # which makes the parent
            return None if await self._write([], None, deadline) else 0
        data, stat = read.result()
        passes = with_pass(self._decode(data), stat.mtime, period)
        if (opens := opens_at(passes, self._count, period)) > stat.mtime:
            now = await ensemble_ms(session, self._clock, deadline)
            if opens > now + 2 * period + 1:  # the clock was set back, so they are taken to have passed now
                await self._write([(min(when, now), count) for when, count in passes], stat.version, deadline)
                return 0
            if opens > now:
                return (opens - now) / 1000
        return None if await self._write(passes, stat.version, deadline) else 0

    def _decode(self, data: bytes) -> Passes:
        try:
            return [(int(when), int(count)) for when, count in json.loads(data)]
        except (ValueError, TypeError) as error:
            raise InvalidDataError(self._passes, f"it is not a rate limit's count: {error!r}") from None

    async def _write(self, passes: Passes, version: int | None, deadline: float) -> bool:
        requests, data = self._session.requests, json.dumps(passes, separators=(",", ":")).encode()
        write = (
            requests.create(self._passes, data)
            if version is None
            else requests.set(self._passes, data, version)
        )
        await self._session.call_all([write.repeating()], deadline)
        if isinstance(write.error, BadVersionError | NodeExistsError | NoNodeError) or (
            write.error and write.in_doubt
        ):
            return False
        write.result()
        return True

    async def __aenter__(self) -> None:
        await self.acquire()

    async def __aexit__(self, *exc_info: object) -> None:
        pass

    def __call__(self, function: F) -> F:
        """As a decorator, it makes each call of an async function pass first."""
        return cast(F, holding(self, function))
