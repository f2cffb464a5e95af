"""Runs the client's coroutines in the threads that call them.

A calling thread steps the coroutine under the session's lock, and so writes its own requests to the
socket. Where a task would wait, the coroutine yields a function, which is called without the lock.
One background thread reads the replies and keeps time; another runs callbacks.
"""

import concurrent.futures
import contextlib
import inspect
import queue
import threading
import time
import types
from collections.abc import Awaitable, Callable, Generator, Sequence
from functools import partial
from math import inf
from typing import Any, TypeVar

import anyio

from coordkit.client.calls import Signal
from coordkit.client.opening import ClientOptions, open_session
from coordkit.client.runtime import Scope
from coordkit.client.session import Session, log

R = TypeVar("R")


class _NoScope(contextlib.nullcontext[None]):
    def cancel(self) -> None:
        """A thread cannot be interrupted."""


@types.coroutine
def _unlocked(function: Callable[[], Any]) -> Generator[Callable[[], Any], Any, Any]:
    return (yield function)


class ThreadCallers:
    blocking = True

    def wait(self, signal: Signal, deadline: float = inf) -> Awaitable[object]:
        gate = threading.Lock()
        gate.acquire()
        signal.wake = gate.release
        if deadline == inf:
            return _unlocked(gate.acquire)
        seconds = min(max(0.0, deadline - time.monotonic()), threading.TIMEOUT_MAX)
        return _unlocked(partial(gate.acquire, True, seconds))

    async def stop_if_cancelled(self) -> None:
        pass

    def current(self) -> object:
        return threading.current_thread()

    def scope(self) -> Scope:
        return _NoScope()

    async def run_user_code(self, function: Callable[..., Any], *args: Any) -> Any:
        return _not_async(await _unlocked(partial(function, *args)))


def _not_async(result: R) -> R:
    if inspect.iscoroutine(result):
        result.close()
        raise TypeError(f"{result.__qualname__} is async; the blocking client calls plain functions")
    return result


class SessionThreads:
    """A session and the threads behind it. They are daemons, so they never keep a program from ending."""

    def __init__(self, hosts: str | Sequence[str], options: ClientOptions) -> None:
        self._callbacks: queue.SimpleQueue[tuple[Callable[[Any], object], Any] | None] = queue.SimpleQueue()
        self._callback_thread: threading.Thread | None = None
        self._stop: concurrent.futures.Future[None] = concurrent.futures.Future()
        opened: concurrent.futures.Future[Session] = concurrent.futures.Future()
        self._io_thread = threading.Thread(
            target=lambda: anyio.run(self._serve, hosts, options, opened),
            name="coordkit-client",
            daemon=True,
        )
        self._io_thread.start()
        try:
            self.session = opened.result()
        except BaseException:
            self._stop.set_result(None)
            raise

    async def _serve(
        self, hosts: str | Sequence[str], options: ClientOptions, opened: concurrent.futures.Future[Session]
    ) -> None:
        try:
            async with open_session(hosts, options, (ThreadCallers(), self._tell)) as session:
                opened.set_result(session)
                stopped = anyio.Event()
                self._stop.add_done_callback(lambda _: session.loop.soon_from_any_thread(stopped.set))
                await stopped.wait()
        except Exception as error:
            if opened.done():
                log.exception("the client's thread failed")
            else:
                opened.set_exception(error)
        finally:
            self._callbacks.put(None)

    def _tell(self, callback: Callable[[Any], object], news: Any) -> None:
        self._callbacks.put((callback, news))
        if self._callback_thread is None:
            self._callback_thread = threading.Thread(
                target=self._call_back, name="coordkit-callbacks", daemon=True
            )
            self._callback_thread.start()

    def _call_back(self) -> None:
        for callback, news in iter(self._callbacks.get, None):
            try:
                _not_async(callback(news))
            except Exception:
                log.exception("a watch or state callback failed")

    def run(self, function: Callable[..., Awaitable[R]], /, *args: Any, **kwargs: Any) -> R:
        session = self.session
        session.refuse_if_forked()  # before the lock, which a thread of the parent may have held
        steps = function(*args, **kwargs).__await__()
        step: Callable[[Any], Callable[[], Any]] = steps.send
        value = None
        try:
            while True:
                with session.lock:
                    pause = step(value)
                try:
                    step, value = steps.send, pause()
                except BaseException as error:  # Ctrl-C too: the coroutine cleans up as if cancelled
                    if session.forked:
                        raise
                    step, value = steps.throw, error
        except StopIteration as stop:
            result: R = stop.value
            return result
        except BaseException:
            if not session.forked:
                with session.lock:  # Ctrl-C between two steps must not leave the clean-up to the collector
                    steps.close()
            raise

    def close(self) -> None:
        if not self.session.forked:
            with contextlib.suppress(concurrent.futures.InvalidStateError):
                self._stop.set_result(None)
            self._io_thread.join()
