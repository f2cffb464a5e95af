"""Holds back the tasks of a simulated process that is paused or dead. Neither loop has a public way.

A task belongs to the process in whose context it runs, and so does an asyncio callback.
"""

import asyncio
import inspect
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from contextvars import Context
from typing import TYPE_CHECKING, Any
from unittest.mock import patch

import trio
from trio._core._traps import WaitTaskRescheduled

from coordkit.testing.whereabouts import current_life

if TYPE_CHECKING:
    from coordkit.testing.processes import Life

Main = Callable[[], Coroutine[Any, Any, None]]


class AsyncioGate:
    """All that a loop runs is a Handle."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()

    @contextmanager
    def installed(self) -> Iterator[None]:
        run = asyncio.Handle._run

        def run_if_admitted(handle: Any) -> None:
            life = handle._context.get(current_life)
            # One that comes again is a socket's, which would keep the loop busy. The kernel would read too.
            if life is None or life.gate is not self or handle in life.held_back:
                return run(handle)
            task = getattr(handle._callback, "__self__", None)
            if is_task := isinstance(task, asyncio.Task):
                self._note(life, task)
            if life.admits(task.get_coro() if is_task else None, handle._context):  # type: ignore[union-attr]
                return run(handle)
            life.held_back[handle] = None

        with patch.object(asyncio.Handle, "_run", run_if_admitted):
            yield

    def _note(self, life: "Life", task: "asyncio.Task[Any]") -> None:
        if task not in life.tasks and not task.done():
            life.tasks[task] = None
            task.add_done_callback(life.tasks.pop, context=Context())

    def start(self, life: "Life", main: Main, context: Context) -> None:
        task = self._loop.create_task(main(), name=life.name, context=context)
        self._note(life, task)
        life.cancel = task.cancel

    def release(self, life: "Life") -> None:
        handles, life.held_back = life.held_back, {}
        vars(self._loop)["_ready"].extend(handles)

    def cancel_all(self, life: "Life") -> None:
        for task in life.tasks:
            _close_if_unstarted(task.get_coro())
            task.cancel()
            task.add_done_callback(lambda task: task.cancelled() or task.exception())


def _close_if_unstarted(coroutine: Any) -> None:
    """What it would have awaited, as anyio's wrapper does, or Python warns that nobody has."""
    if inspect.iscoroutine(coroutine) and inspect.getcoroutinestate(coroutine) == inspect.CORO_CREATED:
        for argument in inspect.getcoroutinelocals(coroutine).values():
            inner = getattr(argument, "_coro", None) if "anyio" in type(argument).__module__ else argument
            if inspect.iscoroutine(inner) and inspect.getcoroutinestate(inner) == inspect.CORO_CREATED:
                inner.close()


class TrioGate(trio.abc.Instrument):
    """A task that may not run is put back to sleep, and later gets what it would have been woken with."""

    @contextmanager
    def installed(self) -> Iterator[None]:
        trio.lowlevel.add_instrument(self)
        try:
            yield
        finally:
            trio.lowlevel.remove_instrument(self)

    def task_spawned(self, task: trio.lowlevel.Task) -> None:
        # Trio's callbacks have no context, so a task that one starts goes by its nursery.
        if task.parent_nursery and (life := task.parent_nursery.parent_task.context.get(current_life)):
            task.context.run(current_life.set, life)
        if (life := task.context.get(current_life)) and life.gate is self:
            life.tasks[task] = None

    def task_exited(self, task: trio.lowlevel.Task) -> None:
        if life := task.context.get(current_life):
            life.tasks.pop(task, None)

    def before_task_step(self, task: Any) -> None:
        life = task.context.get(current_life)
        if life and life.gate is self and not life.admits(task.coro, task.context):
            life.held_back[task] = task._next_send_fn, task._next_send
            task._next_send_fn = lambda _: WaitTaskRescheduled(lambda _: trio.lowlevel.Abort.FAILED)

    def start(self, life: "Life", main: Main, context: Context) -> None:
        scope = trio.CancelScope()

        async def run() -> None:
            with scope:
                await main()

        trio.lowlevel.spawn_system_task(run, name=life.name, context=context)
        life.cancel = scope.cancel

    def release(self, life: "Life") -> None:
        tasks, life.held_back = life.held_back, {}
        for task, (send, value) in tasks.items():
            trio.lowlevel.reschedule(task)
            task._next_send_fn, task._next_send = send, value

    def cancel_all(self, life: "Life") -> None:
        life.cancel()
