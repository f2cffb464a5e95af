"""Users' callbacks, for a client on an event loop. Nothing that a callback raises can end the client."""

import asyncio
import signal
import traceback
from collections import deque
from collections.abc import Callable
from typing import Any, Protocol

import anyio
from anyio.abc import TaskGroup
from anyio.lowlevel import checkpoint

from coordkit.client.fence import fences
from coordkit.client.runtime import Loop
from coordkit.client.session import log

CALLBACK_FAILED = "a callback failed"


def is_failure(error: BaseException) -> bool:
    """Whether users' code failed by itself, and was not stopped by a cancellation, Ctrl-C or a signal."""
    if isinstance(error, BaseExceptionGroup):
        return all(map(is_failure, error.exceptions))
    if isinstance(error, asyncio.CancelledError):
        return not (asyncio._get_running_loop() and (task := asyncio.current_task()) and task.cancelling())
    if isinstance(error, SystemExit):
        handlers = {getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()}
        return not any(frame.f_code in handlers for frame, _ in traceback.walk_tb(error.__traceback__))
    return isinstance(error, Exception)


class Callbacks(Protocol):
    def tell(self, callback: Callable[[Any], object], news: Any) -> None:
        """Call it later, after those that came before."""

    def tell_at_once(self, callback: Callable[[Any], object], news: Any) -> None:
        """Call it on a task or thread of its own."""


class CallbackTask:
    """A callback may be async, and may call the client."""

    def __init__(self, loop: Loop, tasks: TaskGroup, is_closing: Callable[[], bool]) -> None:
        self._is_closing = is_closing
        self._loop = loop
        self._tasks = tasks
        self._waiting: deque[tuple[Callable[[Any], object], Any]] = deque()
        self._arrived = anyio.Event()
        self._open = True

    def tell(self, callback: Callable[[Any], object], news: Any) -> None:
        self._waiting.append((callback, news))
        self._arrived.set()

    def tell_at_once(self, callback: Callable[[Any], object], news: Any) -> None:
        if self._open:
            self._tasks.start_soon(self._survive, callback, news)

    async def run(self) -> None:
        try:
            while True:
                await self._survive(self._call_next)
        finally:
            self._open = False

    async def _call_next(self) -> None:
        while not self._waiting:
            await self._arrived.wait()
            self._arrived = anyio.Event()
        await self._loop.run_user_code(*self._waiting.popleft())

    async def _survive(self, function: Callable[..., object], *args: Any) -> None:
        fences.set(())  # the client may have been opened, or the news noticed, inside a block
        try:
            await self._loop.run_user_code(function, *args)
        except (KeyboardInterrupt, GeneratorExit):  # Ctrl-C, or the end of a program, that only landed here
            raise
        except BaseException as error:
            await checkpoint()  # a loop that ends cancels every task, and the client starts to close
            if not (isinstance(error, asyncio.CancelledError) and self._is_closing()):
                log.error(CALLBACK_FAILED, exc_info=error)
