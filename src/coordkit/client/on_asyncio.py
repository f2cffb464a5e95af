"""The client's runtime on asyncio."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from math import inf
from typing import Any

from anyio.lowlevel import checkpoint_if_cancelled

from coordkit.base.clock import monotonic
from coordkit.client.asyncio_scope import AsyncioScope
from coordkit.client.core.calls import Signal
from coordkit.client.runtime import Scope, TaskCallers


def _resolve(future: "asyncio.Future[None]") -> None:
    if not future.done():
        future.set_result(None)


class AsyncioLoop(TaskCallers):
    def __init__(self) -> None:
        self._loop = loop = asyncio.get_running_loop()
        self.now: Callable[[], float] = loop.time
        # Another kind of loop may run on virtual time, which says nothing of a suspend.
        is_stock = getattr(loop.time, "__func__", None) is asyncio.BaseEventLoop.time
        self.awake: Callable[[], float] | None = loop.time if is_stock else monotonic
        if hasattr(loop.time, "autojump_threshold"):
            self.awake = None
        self.soon: Callable[[Callable[[], object]], object] = loop.call_soon
        self.soon_from_any_thread: Callable[[Callable[[], object]], object] = loop.call_soon_threadsafe

    def wait(self, signal: Signal, deadline: float = inf) -> Awaitable[object]:
        future: asyncio.Future[None] = self._loop.create_future()
        signal.wake = partial(_resolve, future)
        if deadline != inf:
            timer = self._loop.call_at(deadline, _resolve, future)
            future.add_done_callback(lambda _: timer.cancel())
        return future

    def stop_if_cancelled(self) -> Awaitable[None]:
        return checkpoint_if_cancelled()

    def scope(self, hold: Any) -> Scope:
        return AsyncioScope(hold)

    def current(self) -> object:
        return asyncio.current_task()

    async def on_readable(self, socket: Any, read: Callable[[], bool]) -> None:
        ended: asyncio.Future[None] = self._loop.create_future()

        def readable() -> None:
            try:
                if not ended.done() and not read():
                    _resolve(ended)
            except Exception as error:
                if not ended.done():
                    ended.set_exception(error)

        self._loop.add_reader(socket, readable)
        try:
            await ended
        finally:
            self._loop.remove_reader(socket)
