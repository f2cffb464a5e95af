"""A blocking client's recipe as a decorator."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, cast

import anyio

from coordkit.base.threads import start_thread
from coordkit.client.fence import fenced_by, fences
from coordkit.client.runtime import current_loop
from coordkit.client.session import Session
from coordkit.embed.future import SharedFuture
from coordkit.recipes.caller import current_caller
from coordkit.recipes.held import Held, refuse_unrun
from coordkit.recipes.work import refuse_generator


def holding(recipe: Any, session: Callable[[], Session], function: Callable[..., Any]) -> Any:
    """`function` in a block of `recipe`. It is skipped if the block is given False, as by `once`."""
    refuse_generator(function)

    def plain(*args: Any, **kwargs: Any) -> Any:
        with recipe as given:
            return refuse_unrun(function(*args, **kwargs)) if given else None

    async def asynchronous(*args: Any, **kwargs: Any) -> Any:
        return await _await_holding(recipe, session, functools.partial(function, *args, **kwargs))

    return functools.wraps(function)(asynchronous if inspect.iscoroutinefunction(function) else plain)


async def _await_holding(recipe: Any, session: Callable[[], Session], call: Callable[[], Any]) -> Any:
    """A thread has the block, so that waiting for it does not stall the event loop."""
    entered, left = SharedFuture[Held | None](), SharedFuture[None]()
    ended, lost = SharedFuture[BaseException | None](), SharedFuture[None]()
    holds = current_caller(current_loop()).holds

    def keep() -> None:
        try:
            current_caller(session().callers).holds = holds  # so that it is refused if it waits for this task
            leave = recipe.__exit__
            held = cast(Held, fences.get()[-1]) if recipe.__enter__() else None
            entered.set_result(held)
            error = ended.get_blocking()
            leave(None if error is None else type(error), error, None)
        except BaseException as error:
            entered.fail(error)
            left.fail(error)
        left.set_result(None)

    start_thread("coordkit-holder", keep)
    result = None
    try:
        if (held := await entered.get()) is not None:
            scope = current_loop().scope(held)
            held._reactions.append(functools.partial(lost.set_result, None))
            held.check()
            with lost.when_done(scope.cancel), fenced_by((*fences.get(), held)), scope:
                result = refuse_unrun(await call())
    except BaseException as error:
        if entered.done and not entered.error and (held := entered.result()):
            held._block_failed = True
        ended.set_result(error)
        raise
    finally:
        ended.set_result(None)
        if entered.done:  # or else it lets go as soon as its turn comes
            with anyio.CancelScope(shield=True):
                await left.wait()
    left.result()
    return result
