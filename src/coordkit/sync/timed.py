"""The blocking wrappers of what goes by the ensemble's clock: schedules and rate limits."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar, cast, overload

import anyio.to_thread

from coordkit.recipes import rate_limit, schedule
from coordkit.recipes.schedule_leader import Firing, job_name
from coordkit.recipes.work import offering_hold, refuse_generator
from coordkit.sync.bridge import PathWrapper, blocking, plain
from coordkit.sync.callbacks import plain_function
from coordkit.sync.holds import Runner, make_blocking, start

F = TypeVar("F", bound=Callable[..., Any])
P = ParamSpec("P")


class Schedule(PathWrapper[schedule.Schedule]):
    """`run(function)`, on any number of replicas, calls the function on one of them for each firing."""

    cancel = plain(schedule.Schedule.cancel)
    history = blocking(schedule.Schedule.history)
    next_due = blocking(schedule.Schedule.next_due)
    pause = blocking(schedule.Schedule.pause)
    resume = blocking(schedule.Schedule.resume)
    run_now = blocking(schedule.Schedule.run_now)
    status = blocking(schedule.Schedule.status)

    @overload
    def run(self, function: Callable[P, object], *args: P.args, **kwargs: P.kwargs) -> None: ...

    @overload
    def run(
        self, function: Callable[Concatenate[Firing, P], object], *args: P.args, **kwargs: P.kwargs
    ) -> None: ...

    def run(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        """Take part until `cancel()`. A function that needs one more argument gets the `Firing` first.

        An exception from the function is logged and recorded, and the schedule goes on. A run that is
        interrupted, as by the death of its replica, is started again.
        """
        self._run(self._inner.run, self._job(function, args, kwargs))

    def start(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Runner:
        """`run` in a thread, for as long as the client is open, or until `cancel()`."""
        return start(self, self._inner.start, self._job(function, args, kwargs))

    def _job(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Callable[[Firing], object]:
        call = offering_hold(plain_function(function), args, kwargs, Firing)

        def fire(firing: Firing) -> object:
            make_blocking(firing._held, self._run)
            return call(firing)

        fire.__qualname__ = job_name(function, args)
        return fire


class RateLimit(PathWrapper[rate_limit.RateLimit]):
    """Entering its block waits until the rate allows it. Nothing is held, so a block may take any time."""

    acquire = blocking(rate_limit.RateLimit.acquire)

    def __enter__(self) -> None:
        self.acquire()

    def __exit__(self, *exc_info: object) -> None:
        pass

    def __call__(self, function: F) -> F:
        """As a decorator: each call of the `def` or `async def` passes first."""
        refuse_generator(function)

        def limited(*args: Any, **kwargs: Any) -> Any:
            self.acquire()
            return function(*args, **kwargs)

        async def limited_async(*args: Any, **kwargs: Any) -> Any:
            await anyio.to_thread.run_sync(self.acquire, abandon_on_cancel=True)
            return await function(*args, **kwargs)

        return cast(
            F, functools.wraps(function)(limited_async if inspect.iscoroutinefunction(function) else limited)
        )
