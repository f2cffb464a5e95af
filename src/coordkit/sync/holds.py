"""The blocking wrappers of holds, and of the recipes that give them."""

import threading
import weakref
from collections.abc import Awaitable, Callable
from functools import partial
from types import TracebackType
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, TypeVar, cast, overload

from coordkit.base.threads import start_thread
from coordkit.recipes import barrier, held, holdable, lease, partitioner, queue_delivery, runner
from coordkit.recipes.block import Block
from coordkit.recipes.work import offering_hold
from coordkit.sync import bridge
from coordkit.sync.bridge import PathWrapper, SyncWrapper, blocking, plain
from coordkit.sync.callbacks import plain_function
from coordkit.sync.decorator import holding

F = TypeVar("F", bound=Callable[..., Any])
P = ParamSpec("P")
T = TypeVar("T")


class Held(held.Held):
    """`coordkit.Held`, with methods that block."""

    _run: bridge.Runner

    def release(self) -> bool:  # type: ignore[override]
        """Release this very hold, from any thread. False if it had been lost or released."""
        return self._run(super().release)

    def to_thread(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:  # type: ignore[override]
        """Call a function here, as part of the hold: `pool.submit(held.to_thread, function)`.

        Its writes are fenced, and the node is kept until it has ended.
        """
        self._run(self._thread_begins)
        try:
            return self._call_fenced(partial(function, *args, **kwargs))
        finally:
            if not self._session.forked:
                self._thread_ends()


class HeldLease(Held, lease.HeldLease):
    """A lease that is held."""


class Item(Held, queue_delivery.Item):
    """A queue's item that is being worked on."""


class Round(Held, barrier.Round):
    """A place in one round of a double barrier."""


class Share(Held, partitioner.Share):
    """One member's items."""


_WRAPPERS: list[type[Held]] = [Held, *Held.__subclasses__()]
_BLOCKING_CLASSES = {wrapper.__bases__[-1]: wrapper for wrapper in _WRAPPERS}
H = TypeVar("H", bound=Held)


def make_blocking(hold: held.Held | None, run: bridge.Runner) -> Any:
    """In place, because the recipe, `guard=` and `on_lost` all know a hold by its identity."""
    if hold is not None and (wrapper := _BLOCKING_CLASSES.get(type(hold))):
        cast(Held, hold)._run = run
        hold.__class__ = wrapper
    return hold


class Runner(PathWrapper[runner.Runner]):
    """Work that goes on in a thread until `stop()`, or until its client closes. Get one from `start`."""

    stop = blocking(runner.Runner.stop)

    @property
    def running(self) -> bool:
        """Whether it takes part: it works, waits for its turn or a quorum, or pauses after a failure."""
        return self._inner.running

    @property
    def last_error(self) -> BaseException | None:
        """The latest exception from the work, or None if it has never failed."""
        return self._inner.last_error


def start(
    wrapper: SyncWrapper[Any], make: Callable[..., runner.Runner], function: Callable[..., Any]
) -> Runner:
    """Call a recipe's `start`, and give the runner its thread."""

    async def start() -> runner.Runner:
        return make(function)

    from coordkit.sync.ending import live  # late, so that a short script loads no thread pools

    inner = wrapper._run(start)
    start_thread(f"coordkit {inner.path}", partial(live, inner, wrapper._run))
    return Runner(inner, wrapper._run)


class _Statement(threading.local):
    """The `with` statement that this thread is about to enter."""

    exit: Callable[[], "partial[None] | None"] = staticmethod(lambda: None)


_statement = _Statement()


class _ExitOfEachStatement:
    """Gives each `with` statement an `__exit__` of its own, which it fetches before it calls `__enter__`.

    So a block releases its own hold, on whichever thread it ends. And an exception from a signal handler can
    come before the first line of `__exit__`, where no `try` helps: then the statement drops its `__exit__`,
    and that releases the hold.
    """

    def __get__(self, wrapper: "Blocks | None", owner: type["Blocks"]) -> Callable[..., None]:
        if wrapper is None:  # as ExitStack asks
            return lambda wrapper, *exc_info: owner._exit(wrapper, None, wrapper._recipe, *exc_info)
        exit = partial(owner._exit, wrapper, Block(), wrapper._recipe)  # a fork gives the wrapper another
        _statement.exit = weakref.ref(exit)
        return exit


class Blocks(SyncWrapper[Any]):
    """The `with` statements of a recipe, which leave nothing held wherever an interrupt lands."""

    @property
    def _recipe(self) -> holdable.Holdable[Any]:
        return cast("holdable.Holdable[Any]", self._inner)

    def _enter(self, enter: Callable[[Block], Awaitable[T]]) -> T:
        recipe, block, exit = self._recipe, Block(), _statement.exit()
        if exit is not None and exit.args[0] is self and exit.args[1].runner is None:
            block = exit.args[1]
            block.tripwire = weakref.ref(exit, lambda _: self._abandon(block, recipe))
        del exit  # a traceback would keep it alive
        try:
            return self._run(enter, block)
        except BaseException:
            self._abandon(block, recipe)
            raise

    def _exit(
        self, block: Block | None, recipe: holdable.Holdable[Any], kind: object, error: Any, _: object
    ) -> None:
        if not recipe._session.forked:
            if kind is None or block or recipe._blocks:  # or else an ExitStack of the parent's unwinds
                self._run(recipe._exit, block if block and block.runner else None, error)
        elif kind is None:
            recipe._session.refuse_if_forked()

    def _abandon(self, block: Block, recipe: holdable.Holdable[Any]) -> None:
        async def abandon() -> None:
            recipe._abandon(block)

        if not recipe._session.forked:
            self._run(abandon)

    if TYPE_CHECKING:

        def __exit__(
            self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
        ) -> None: ...
    else:
        __exit__ = _ExitOfEachStatement()


class Holdable(Blocks, Generic[H]):
    """A block cannot be interrupted. Once the hold is lost, its writes and its end raise LockLostError."""

    _inner: holdable.Holdable[Any]

    release = blocking(holdable.Holdable.release)
    cancel = plain(holdable.Holdable.cancel)

    @property
    def path(self) -> str:
        """The node under which contenders line up."""
        return self._inner.path

    @property
    def identifier(self) -> str:
        """The name under which others see this contender."""
        return self._inner.identifier

    @property
    def held(self) -> H | None:
        """What the calling thread holds through this object, or else its only hold."""
        return self._blocking(self._inner.held)

    @property
    def is_acquired(self) -> bool:
        """Whether anybody holds something through this object that is not lost."""
        return self._inner.is_acquired

    def _blocking(self, hold: Any) -> H:
        return cast(H, make_blocking(hold, self._run))

    def acquire(self, blocking: bool = True, timeout: float | None = None) -> H | None:
        """None if it is taken and `blocking` is off. Raises LockTimeout when the timeout passes."""
        return self._blocking(self._run(self._inner.acquire, blocking, timeout))

    @overload
    def run(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T | None: ...

    @overload
    def run(
        self, function: Callable[Concatenate[H, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T | None: ...

    def run(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Acquire, call `function`, release, and return its result. After any loss, start again.

        A function that needs one more argument than it is given gets the hold first. It must watch the hold
        and return once that is lost. `run` waits through outages, and returns None after `cancel()`.
        """
        call = offering_hold(plain_function(function), args, kwargs)
        return self._run(self._inner.run, lambda hold: call(self._blocking(hold)))

    def start(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Runner:
        """`run` in a thread, for as long as the client is open, or until `cancel()`.

        Whenever the function ends, it stands again after a pause. A failure is logged, and the pause grows.
        """
        call = offering_hold(plain_function(function), args, kwargs)
        return start(self, self._inner.start, lambda hold: call(self._blocking(hold)))

    def __call__(self, function: F) -> F:
        """As a decorator: each call of the `def` or `async def` runs in a block of this."""
        return cast(F, holding(self, lambda: self._recipe._session, function))

    def __enter__(self) -> H:
        return self._blocking(self._enter(self._inner._enter))
