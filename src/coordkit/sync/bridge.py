"""Gives an async object a blocking wrapper, with the same signatures and no logic of its own.

    class Door(SyncWrapper[AsyncDoor]):
        open = blocking(AsyncDoor.open)

A wrapper's runner decides where the coroutines run: in the calling thread for a client (threads.py), or
on any event loop through a portal.
"""

import functools
from collections.abc import Awaitable, Callable
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar

from coordkit.sync.origin import Origin, Remakable, call_method

Inner = TypeVar("Inner", covariant=True)
A = TypeVar("A")
F = TypeVar("F", bound=Remakable)
P = ParamSpec("P")
R = TypeVar("R")


class Runner(Protocol):
    def __call__(self, function: Callable[..., Awaitable[R]], /, *args: Any, **kwargs: Any) -> R: ...


class SyncWrapper(Remakable, Generic[Inner]):
    def __init__(self, inner: Inner, run: Runner) -> None:
        self._inner = inner
        self._run = run


class _HasPath(Protocol):
    path: str


AtPath = TypeVar("AtPath", bound=_HasPath, covariant=True)


class PathWrapper(SyncWrapper[AtPath]):
    """The wrapper of a recipe or a stream."""

    @property
    def path(self) -> str:
        """The node that it works on."""
        return self._inner.path


def blocking(
    method: Callable[Concatenate[A, P], Awaitable[R]],
) -> Callable[Concatenate[SyncWrapper[A], P], R]:
    """The wrapper of an async method."""
    name = method.__name__

    @functools.wraps(method)
    def method_of_wrapper(wrapper: SyncWrapper[A], /, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = wrapper._run(getattr(wrapper._inner, name), *args, **kwargs)
        return result

    return method_of_wrapper


def plain(method: Callable[Concatenate[A, P], R]) -> Callable[Concatenate[SyncWrapper[A], P], R]:
    """For a method that does not wait. It too goes through the runner, which makes it thread-safe."""

    @functools.wraps(method)
    async def call(inner: A, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return method(inner, *args, **kwargs)

    @functools.wraps(method)
    def method_of_wrapper(wrapper: SyncWrapper[A], /, *args: P.args, **kwargs: P.kwargs) -> R:
        return wrapper._run(call, wrapper._inner, *args, **kwargs)

    return method_of_wrapper


def wrapped(
    method: Callable[Concatenate[A, P], Any], wrap: Callable[[Any, Runner], F]
) -> Callable[Concatenate[SyncWrapper[A], P], F]:
    """The wrapper of a method that makes another async object, which gets the wrapper `wrap`."""

    @functools.wraps(method)
    def method_of_wrapper(wrapper: SyncWrapper[A], /, *args: P.args, **kwargs: P.kwargs) -> F:
        made = wrap(method(wrapper._inner, *args, **kwargs), wrapper._run)
        return made._made_by(Origin(call_method, (wrapper, method.__name__, *args), kwargs))

    return method_of_wrapper
