"""Who asked for a hold. Only that caller's `release()` frees it, and only that caller can be in its way."""

import asyncio
import threading
from contextvars import ContextVar
from typing import Any

import sniffio

from coordkit.client.runtime import Callers


class Caller:
    """A task or thread, in one context. A pool's thread that runs each job in its own is many callers."""

    def __init__(self, runner: object, holds: dict[Any, list[Any]]) -> None:
        self.runner = runner
        self.holds = holds  # by session and path: those that nobody releases while this caller waits
        self.asked: object = None  # the recipe of its last `acquire`, until it calls `release`


_task: ContextVar[Caller | None] = ContextVar("coordkit.task", default=None)
_thread: ContextVar[Caller | None] = ContextVar("coordkit.thread", default=None)
_loop_holds = threading.local()  # a blocking call in one task stops all the tasks of its thread


def current_caller(callers: Callers) -> Caller:
    try:
        variable, runner = _thread if callers.blocking else _task, callers.current()
    except RuntimeError:  # outside the event loop
        return Caller(None, {})
    caller = variable.get()
    if caller is None or caller.runner is not runner:
        blocks_a_loop = callers.blocking and (asyncio._get_running_loop() or sniffio.thread_local.name)
        variable.set(caller := Caller(runner, vars(_loop_holds) if blocks_a_loop else {}))
    return caller
