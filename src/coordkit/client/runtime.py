"""The few things that the client needs from Trio, asyncio or threads.

Everything that waits, recipes included, waits through a `Callers`. That is why one copy of the code
serves all three, and why a request costs no task, event or cancel scope.
"""

import inspect
from collections.abc import Awaitable, Callable
from math import inf
from typing import Any, Protocol

import sniffio

from coordkit.client.core.calls import Signal


class Scope(Protocol):
    """The part of a cancel scope that a holder needs."""

    def __enter__(self) -> object: ...

    def __exit__(self, kind: Any, error: Any, traceback: Any, /) -> bool | None: ...

    def cancel(self) -> None: ...


class Callers(Protocol):
    """The tasks or threads that use a client."""

    blocking: bool

    def wait(self, signal: Signal, deadline: float = inf) -> Awaitable[object]:
        """Until the signal fires or the deadline passes. The signal must not be done yet."""

    def stop_if_cancelled(self) -> Awaitable[None]: ...

    def current(self) -> object:
        """The task or thread that is calling."""

    def scope(self, hold: Any) -> Scope: ...

    def run_user_code(self, function: Callable[..., Any], *args: Any) -> Awaitable[Any]: ...


class Loop(Callers, Protocol):
    """The event loop that does a client's I/O. Its tasks are the callers, unless those are threads."""

    now: Callable[[], float]
    awake: Callable[[], float] | None  # real time that stops in a suspend; None if `now` is virtual
    soon: Callable[[Callable[[], object]], object]
    soon_from_any_thread: Callable[[Callable[[], object]], object]

    async def on_readable(self, socket: Any, read: Callable[[], bool]) -> None:
        """Call `read` whenever the socket is readable, until it returns False or raises."""


class TaskCallers:
    """What Trio and asyncio have in common."""

    blocking = False

    async def run_user_code(self, function: Callable[..., Any], *args: Any) -> Any:
        result = function(*args)
        return await result if inspect.isawaitable(result) else result


def current_loop() -> Loop:
    # Imported here, so that a program loads only the library that it runs on.
    if sniffio.current_async_library() == "trio":
        from coordkit.client.on_trio import TrioLoop

        return TrioLoop()
    from coordkit.client.on_asyncio import AsyncioLoop

    return AsyncioLoop()
