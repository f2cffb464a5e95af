"""A result that one thread produces and that threads, Trio tasks and asyncio tasks can all wait for."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

import anyio

from coordkit.client.runtime import current_loop

T = TypeVar("T")


class Promise(Generic[T]):
    """The first outcome stands. Unlike a concurrent Future, it forgets a waiter that gives up."""

    _value: T

    def __init__(self) -> None:
        self.error: BaseException | None = None
        self._settled = threading.Event()
        self._lock = threading.Lock()
        self._listeners: list[Callable[[], object]] = []

    @property
    def done(self) -> bool:
        return self._settled.is_set()

    def keep(self, value: T) -> None:
        with self._lock:
            if not self.done:
                self._value = value
                self._settle()

    def fail(self, error: BaseException) -> None:
        with self._lock:
            if not self.done:
                self.error = error
                self._settle()

    def _settle(self) -> None:
        self._settled.set()
        for listener in self._listeners:
            listener()

    def result(self) -> T:
        if self.error is not None:
            raise self.error.with_traceback(None)
        return self._value

    @contextmanager
    def when_done(self, function: Callable[[], object]) -> Iterator[None]:
        """Within the block, have the calling task's event loop run `function` once there is an outcome."""
        soon = current_loop().soon_from_any_thread

        def listener() -> None:
            soon(function)

        with self._lock:
            self._listeners.append(listener)
            if self.done:
                listener()
        try:
            yield
        finally:
            with self._lock:
                self._listeners.remove(listener)

    def block(self, timeout: float | None = None) -> bool:
        """Whether there is an outcome within `timeout` seconds."""
        return self._settled.wait(timeout)

    async def wait(self, timeout: float | None = None) -> bool:
        arrived = anyio.Event()
        with self.when_done(arrived.set), anyio.move_on_after(timeout):
            await arrived.wait()
        return self.done

    async def get(self) -> T:
        await self.wait()
        return self.result()

    def get_blocking(self) -> T:
        self.block()
        return self.result()
