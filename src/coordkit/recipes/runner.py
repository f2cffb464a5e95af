"""What `start` gives: a recipe's `run` in the background, which outlasts every failure of its work."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator
from contextvars import ContextVar

import anyio
from anyio.lowlevel import checkpoint

from coordkit.client.driver import CLOSE_SECONDS
from coordkit.client.fence import stems_from
from coordkit.client.session import Flag, Session, log
from coordkit.errors import CancelledError, ConnectionClosedError, LockLostError

FIRST_PAUSE = 0.5
LONGEST_PAUSE = 30.0

_current: ContextVar["Runner | None"] = ContextVar("coordkit.runner", default=None)


class Runner:
    """Work that goes on in the background until `stop()`, or its client's close. Get one from `start`."""

    def __init__(
        self,
        session: Session,
        path: str,
        serve: Callable[["Runner"], Awaitable[object]],
        cancel: Callable[[], object],
    ) -> None:
        """`serve` is called again when it ends, unless it has set `_stopping`. `cancel` ends it at once."""
        session.refuse_if_forked()
        if session.is_closing:
            raise ConnectionClosedError(path)
        self.path = path
        """The path of its recipe."""
        self.last_error: BaseException | None = None
        """The latest exception from the work, or None if it has never failed."""
        self._session, self._serve, self._cancel = session, serve, cancel
        self._stopping, self._idle, self._ended = Flag(), Flag(True), Flag()
        self._is_serving, self._pause = False, FIRST_PAUSE
        if not session.callers.blocking:  # or else its twin gives it a thread
            session.tell_at_once(Runner._live_as_task, self)
        session.finishers[self._wind_down] = None

    @property
    def running(self) -> bool:
        """Whether it takes part: it works, waits for its turn or a quorum, or pauses after a failure."""
        return not (self._ended.is_set or self._session.forked)

    async def stop(self, timeout: float | None = None) -> None:
        """Take no new work, and wait for the end. It also ends any other `run` or wait of its recipe object.

        A firing or an item in progress is interrupted after `timeout` seconds, by default the client's
        `finish_timeout`. Any other function is interrupted at once. Either has 3 s more to clean up.
        """
        session = self._session
        deadline = session.deadline(session.finish_timeout if timeout is None else timeout)
        self._wind_down()
        if _current.get() is not self:  # the work itself cannot wait for its own end
            with contextlib.suppress(ConnectionClosedError):
                await self._finish(deadline)
                await session.wait(self._ended, session.now() + CLOSE_SECONDS)

    # For recipes

    @contextlib.contextmanager
    def _working(self) -> Iterator[None]:
        """Around one piece of work and the record of its end, which a stop gives time to finish."""
        self._idle.clear()
        self._pause = FIRST_PAUSE  # items and firings pace themselves, and one must not slow the others
        try:
            yield
        finally:
            self._idle.set()
            if self._stopping.is_set:
                self._interrupt()

    def _failed(self, error: BaseException) -> None:
        self.last_error = error

    # Its life

    def _wind_down(self) -> bool:
        """Whether work is still in progress."""
        self._stopping.set()
        if self._idle.is_set:
            self._interrupt()
        return self._is_serving

    async def _finish(self, deadline: float) -> None:
        await self._session.wait(self._idle, deadline)
        self._interrupt()

    def _interrupt(self) -> None:
        if self._is_serving:
            self._is_serving = False
            self._cancel()

    async def _live_as_task(self) -> None:
        with anyio.CancelScope(shield=True):  # a client whose block is cancelled still closes in order
            await self._live()

    async def _live(self) -> None:
        session = self._session
        _current.set(self)
        try:
            while not self._stopping.is_set:
                began, error = session.now(), await self._serve_once()
                if error is None or session.now() - began > 2 * LONGEST_PAUSE:
                    self._pause = FIRST_PAUSE
                pause = self._pause
                if error is not None:
                    self._failed(error)
                    plan = "stops" if self._stopping.is_set else f"starts again in {pause:g} s"
                    log.error("the work under %r failed, and %s", self.path, plan, exc_info=error)
                await session.wait(self._stopping, session.now() + pause)
                self._pause = min(2 * pause, LONGEST_PAUSE) if error else pause
        except ConnectionClosedError:
            pass
        finally:
            session.finishers.pop(self._wind_down, None)
            self._ended.set()

    async def _serve_once(self) -> BaseException | None:
        """The failure, if it ended in one."""
        failure = None
        self._is_serving = True
        try:
            await self._serve(self)
        except BaseException as error:
            is_ctrl_c = isinstance(error, KeyboardInterrupt) and not self._session.callers.blocking
            if is_ctrl_c or isinstance(error, GeneratorExit):  # the end of a program, that only landed here
                raise
            failure = error
        finally:
            self._is_serving = False
        if not self._session.callers.blocking:
            # The work may have cancelled its own task. A loop that ends does so too, and closes the client.
            with contextlib.suppress(asyncio.CancelledError):
                await checkpoint()
            while asyncio._get_running_loop() and (task := asyncio.current_task()) and task.uncancel():
                pass
        is_orderly = isinstance(failure, asyncio.CancelledError) or stems_from(
            failure, (CancelledError, ConnectionClosedError, LockLostError)
        )
        return None if self._stopping.is_set and is_orderly else failure

    def __repr__(self) -> str:
        return f"<Runner {self.path!r} {'running' if self.running else 'stopped'}>"
