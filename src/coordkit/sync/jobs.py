"""The blocking wrappers of jobs: work that is done once, and child processes."""

from collections.abc import Callable
from functools import partial
from typing import Any, Concatenate, ParamSpec, TypeVar, cast, overload

import anyio

from coordkit.embed.future import SharedFuture
from coordkit.recipes import once
from coordkit.recipes.command import Argv, run_command
from coordkit.recipes.work import offering_hold
from coordkit.sync.bridge import blocking
from coordkit.sync.callbacks import plain_function
from coordkit.sync.decorator import holding
from coordkit.sync.holds import Blocks, Held, make_blocking
from coordkit.sync.loops import on_a_loop

P = ParamSpec("P")
T = TypeVar("T")


class Once(Blocks):
    """A block of it is given True if the work is still to do, and False once some run has finished well.

    One True block runs at a time. It is a lock's block, and counts as a success unless it raises or is lost.
    """

    _inner: once.Once

    is_done = blocking(once.Once.is_done)
    forget = blocking(once.Once.forget)

    @property
    def held(self) -> Held | None:
        """Inside a block that was given True, the hold, with its token."""
        return cast(Held | None, make_blocking(self._inner.held, self._run))

    def __bool__(self) -> bool:
        return bool(self._inner)

    @property
    def _recipe(self) -> once.KeyLock:
        return self._inner._lock

    def __call__(self, function: Callable[P, T]) -> Callable[P, T | None]:
        """As a decorator: a call runs the function in a block, or returns None if the key is done."""
        return cast(Callable[P, T | None], holding(self, lambda: self._recipe._session, function))

    def __enter__(self) -> bool:
        return self._enter(self._recipe.enter)

    @overload
    def run(self, function: Callable[P, object], *args: P.args, **kwargs: P.kwargs) -> bool: ...

    @overload
    def run(
        self, function: Callable[Concatenate[Held, P], object], *args: P.args, **kwargs: P.kwargs
    ) -> bool: ...

    def run(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> bool:
        """Call `function` unless the key is done, as a lock's `run` does. True if it was called and returned.

        It waits through outages, and starts again after a loss unless another runner has succeeded.
        """
        call = offering_hold(plain_function(function), args, kwargs)
        return self._run(self._inner.run, lambda hold: call(make_blocking(hold, self._run)))


def wait_for_command(held: Held, argv: Argv, kill_after: float | None) -> int | None:
    """A thread cannot be cancelled on loss, so the command gets a task that can."""
    lost: SharedFuture[None] = SharedFuture()

    async def supervise() -> int | None:
        with anyio.CancelScope() as scope, lost.when_done(scope.cancel):
            return None if held.lost else await run_command(held, argv, kill_after)
        return None

    held._reactions.append(partial(lost.set_result, None))
    return on_a_loop(supervise)
