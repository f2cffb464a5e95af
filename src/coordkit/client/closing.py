"""Lets any task close a client, a member or an ensemble.

Task groups and cancel scopes must be left by the task that entered them. Trio programs are built that way.
asyncio programs are not: fixtures, notebooks and start-up hooks open in one task and close in another. So
under asyncio the block that keeps a thing open runs in a task of its own, its keeper.

To offer both `async with f()` and `await f()`, write `f` with `@opens` as for `asynccontextmanager`, and
have it yield a `Closable`.
"""

import asyncio
import contextlib
import contextvars
import functools
from collections.abc import AsyncIterator, Callable, Generator
from contextlib import AbstractAsyncContextManager
from types import TracebackType
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Self, TypeVar

import anyio
import sniffio

P = ParamSpec("P")
T = TypeVar("T", bound="Closable")

_NOT_OPEN = "this opens with `async with`; for blocking code, use the same name in `coordkit.sync`"

_keepers: set["asyncio.Task[None]"] = set()  # asyncio holds its tasks only weakly
_kept_by: contextvars.ContextVar[tuple[object, ...]] = contextvars.ContextVar("coordkit keepers", default=())


class AsyncBlock:
    """Tells whoever writes a plain `with` what is wrong."""

    if not TYPE_CHECKING:  # type checkers go on refusing this mistake

        def __enter__(self, *_):
            if path := getattr(self, "path", None):
                raise TypeError(f"write `async with` for {path!r}; blocking code uses `coordkit.sync`")
            raise TypeError(_NOT_OPEN)

        __exit__ = __enter__


class Closable:
    """What `connect`, `open_member` and `open_ensemble` give."""

    _keeper: "_Keeper[Any] | None" = None

    async def _close(self) -> None:
        """Stop for good. It may be called again, and by any task."""
        raise NotImplementedError

    async def aclose(self) -> None:
        """Close it, from any task. This also happens at the end of an `async with` block."""
        if self._keeper is None or self._keeper.runs_caller:
            await self._close()
        if self._keeper is not None:
            await self._keeper.dismiss()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        await self.aclose()
        if kind is None and self._keeper and self._keeper.failure:
            raise self._keeper.failure


class _Keeper(Generic[T]):
    def __init__(self, block: AbstractAsyncContextManager[T]) -> None:
        loop = asyncio.get_running_loop()
        self.failure: Exception | None = None
        self.on_failure: Callable[[], object] = lambda: None
        self._opened: asyncio.Future[T] = loop.create_future()
        self._dismissed = asyncio.Event()
        self._opening = anyio.CancelScope()
        self._task = loop.create_task(self._keep(block), name="coordkit")
        _keepers.add(self._task)
        self._task.add_done_callback(_keepers.discard)

    async def _keep(self, block: AbstractAsyncContextManager[T]) -> None:
        _kept_by.set((*_kept_by.get(), self))
        try:
            with self._opening:
                async with block as value:
                    self._opened.set_result(value)
                    await self._dismissed.wait()
        except Exception as error:
            self.failure = error
            if not self._dismissed.is_set():
                self.on_failure()

    async def open(self) -> T:
        either: list[asyncio.Future[Any]] = [self._opened, self._task]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            self._opening.cancel()
            await self.dismiss()
            raise
        if self._task.done():
            raise self.failure or asyncio.CancelledError()
        value = self._opened.result()
        value._keeper = self
        return value

    @property
    def runs_caller(self) -> bool:
        """Whether the caller is one of the block's own tasks, such as a callback, which it waits for."""
        return self in _kept_by.get()

    async def dismiss(self) -> None:
        self._dismissed.set()
        if not self.runs_caller and not self._task.done():
            with anyio.CancelScope(shield=True):
                await asyncio.wait([self._task])


class Opening(AsyncBlock, Generic[T]):
    """Use it in an `async with` block. Under asyncio you may instead await it, and `aclose()` the result."""

    def __init__(self, block: AbstractAsyncContextManager[T]) -> None:
        self._block = block
        self._used = False
        self._keeper: _Keeper[T] | None = None
        self._interrupted: asyncio.Task[Any] | None = None

    def _use(self) -> None:
        if self._used:
            raise RuntimeError("this opens only once; call the function again for another")
        self._used = True

    if not TYPE_CHECKING:  # type checkers go on refusing this mistake

        def __getattr__(self, name):
            raise AttributeError(f"there is no {name!r} yet: {_NOT_OPEN}")

    def __await__(self) -> Generator[Any, None, T]:
        if sniffio.current_async_library() != "asyncio":
            raise RuntimeError(
                "under Trio, background tasks need a block: write `async with ... as zk` in place of "
                "`zk = await ...`, or pass this to the `enter_async_context` of an AsyncExitStack"
            )
        self._use()
        return _Keeper(self._block).open().__await__()

    async def __aenter__(self) -> T:
        self._use()
        if sniffio.current_async_library() != "asyncio":
            return await self._block.__aenter__()
        self._keeper = keeper = _Keeper(self._block)
        value = await keeper.open()
        keeper.on_failure = functools.partial(self._interrupt, asyncio.current_task())
        return value

    def _interrupt(self, task: "asyncio.Task[Any] | None") -> None:
        if task is not None and task.cancel():
            self._interrupted = task

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if (keeper := self._keeper) is None:
            if await self._block.__aexit__(kind, error, traceback):
                raise AssertionError("a block that opens something must not swallow exceptions")
            return
        # As in `asyncio.timeout`: a cancellation that somebody else also asked for goes on.
        only_ours = self._interrupted is not None and self._interrupted.uncancel() == 0
        await keeper.dismiss()
        if keeper.failure and (kind is None or (only_ours and isinstance(error, asyncio.CancelledError))):
            raise keeper.failure


def opens(function: Callable[P, AsyncIterator[T]]) -> Callable[P, Opening[T]]:
    """`asynccontextmanager`, for something that any task may close."""
    block = contextlib.asynccontextmanager(function)

    @functools.wraps(function)
    def opening(*args: P.args, **kwargs: P.kwargs) -> Opening[T]:
        return Opening(block(*args, **kwargs))

    return opening
