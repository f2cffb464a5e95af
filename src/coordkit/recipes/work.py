"""Calling a user's function under a hold, and telling whether it ran to its end."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import anyio

from coordkit.recipes.held import Held, refuse_unrun

T = TypeVar("T")


async def call_under(held: Held, call: Callable[[T], Any], offered: T) -> Any:
    """A plain function would stall an event loop, and with it the hold, so there it goes to a thread."""
    session = held._session
    # Virtual time does not pass in a stall, and would race ahead of a thread.
    if session.callers.blocking or session.loop.awake is None or inspect.iscoroutinefunction(call):
        return refuse_unrun(await session.callers.run_user_code(call, offered))
    [result] = await held._in_thread(lambda: [call(offered)], anyio.CapacityLimiter(1))
    return refuse_unrun(await result if inspect.isawaitable(result) else result)


async def perform(held: Held, call: Callable[[T], Any], offered: T) -> Any:
    """For work that is then recorded as done. LockLostError if it is not, even though it returned."""
    held._unfinished = ""
    result = await call_under(held, call, offered)
    await held._conclude()
    return result


def offering_hold(
    function: Callable[..., Any], args: Any, kwargs: Any, kind: type = Held
) -> Callable[[Any], Any]:
    """The call that `run` makes. The hold, or other `kind`, goes first if it is asked for or needed."""
    refuse_generator(function)
    takes_hold = _takes_hold(function, args, kwargs, kind)

    def call(held: Any) -> Any:
        return function(held, *args, **kwargs) if takes_hold else function(*args, **kwargs)

    async def call_async(held: Any) -> Any:
        return await call(held)

    return call_async if inspect.iscoroutinefunction(function) else call


def holding(recipe: Any, function: Callable[..., Any]) -> Any:
    """`function` in a block of `recipe`. It is skipped if the block is given False, as by `once`."""
    refuse_generator(function)
    if not inspect.iscoroutinefunction(function):
        raise TypeError(f"{name_of(function)} is not an `async def`; blocking code uses `coordkit.sync`")

    @functools.wraps(function)
    async def call(*args: Any, **kwargs: Any) -> Any:
        async with recipe as given:
            return None if given is False else refuse_unrun(await function(*args, **kwargs))

    return call


def refuse_generator(function: Callable[..., Any]) -> None:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(f"{name_of(function)} has a `yield`, so calling it would run none of its work")


def name_of(function: object) -> str:
    return getattr(function, "__qualname__", None) or repr(function)


def _takes_hold(function: Callable[..., Any], args: Any, kwargs: Any, kind: type) -> bool:
    try:
        called, written = inspect.signature(function, follow_wrapped=False), inspect.signature(function)
    except ValueError:  # some built-ins have none
        return False
    if not _accepts(called, args, kwargs):
        called.bind(None, *args, **kwargs)  # a TypeError, before anything is acquired
        return True
    # A default or a decorator can hide the need, and a decorator may also supply an argument itself.
    first = next(iter(written.parameters.values()), None)
    if first is None or (args and isinstance(args[0], kind)):
        return False
    is_annotated = isinstance(first.annotation, type) and issubclass(first.annotation, kind)
    asks = is_annotated or first.name == kind.__name__.lower()
    return asks and all(_accepts(signature, (None, *args), kwargs) for signature in (called, written))


def _accepts(signature: inspect.Signature, args: Any, kwargs: Any) -> bool:
    try:
        signature.bind(*args, **kwargs)
    except TypeError:
        return False
    return True
