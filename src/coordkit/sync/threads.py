"""Runs the client's coroutines in the threads that call them.

A calling thread steps the coroutine under the session's lock, and so writes its own requests to the
socket. Where a task would wait, the coroutine yields a function, which is called without the lock.
One background thread reads the replies and keeps time; another runs callbacks.

The application's code must neither run under that lock nor hold up the first thread. So log records go
to a third thread. Signal handlers and finalizers cannot be kept out, so `run` and `close` look out for them.
"""

import atexit
import contextlib
import contextvars
import logging
import threading
import types
import warnings
from collections.abc import Awaitable, Callable, Generator
from functools import partial
from math import inf
from typing import Any, TypeVar

import anyio

from coordkit.base import clock
from coordkit.base.threads import cannot_wait, start_thread
from coordkit.client.callbacks import Callbacks
from coordkit.client.core.calls import Signal
from coordkit.client.driver import CLOSE_SECONDS
from coordkit.client.fence import fences
from coordkit.client.runtime import Callers, Scope
from coordkit.client.session import Session, log
from coordkit.embed.future import SharedFuture
from coordkit.errors import ConnectionClosedError, CoordkitError, LockLostError, StartupError
from coordkit.recipes.held import Held
from coordkit.sync.callbacks import CallbackThread, not_async
from coordkit.sync.loops import run_loop

R = TypeVar("R")
SessionOpener = Callable[[tuple[Callers, Callbacks]], contextlib.AbstractAsyncContextManager[Session]]

LAST_LOG_SECONDS = 1.0
# Methods that let go of something, and are as good a moment later.
_CAN_BE_PUT_OFF = {"__aexit__", "_exit", "abandon", "cancel", "release", "resign"}
_acting_for: contextvars.ContextVar[threading.Thread | None] = contextvars.ContextVar("caller", default=None)
_running: set["SessionThreads"] = set()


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
        seconds = min(max(0.0, deadline - clock.monotonic()), threading.TIMEOUT_MAX)
        return _unlocked(partial(gate.acquire, True, seconds))

    async def stop_if_cancelled(self) -> None:
        pass

    def current(self) -> object:
        return _acting_for.get() or threading.current_thread()

    def scope(self, hold: Any) -> Scope:
        return _NoScope()

    async def run_user_code(self, function: Callable[..., Any], *args: Any) -> Any:
        return not_async(await _unlocked(partial(function, *args)))


def _is_left_behind() -> bool:
    """Whether this is a daemon thread of a program that is ending."""
    return threading.current_thread().daemon and not threading.main_thread().is_alive()


def _log_elsewhere(record: logging.LogRecord) -> bool:
    for threads in list(_running):
        if threads.is_inside():
            threads.logs.tell(log.handle, record)
            return False
    return True


log.addFilter(_log_elsewhere)


class SessionThreads:
    """A session and the threads behind it."""

    warns_if_dropped = True

    def __init__(self, open_session: SessionOpener) -> None:
        self.logs = CallbackThread("coordkit-logs")
        self._callbacks = CallbackThread("coordkit-callbacks")
        self._opened: SharedFuture[Session] = SharedFuture()
        self._stop: SharedFuture[None] = SharedFuture()
        self._abandoned: SharedFuture[None] = SharedFuture()  # as by Ctrl-C, while it was opening
        self._stopping: SharedFuture[None] = SharedFuture()  # holders have been told
        self._stopped: SharedFuture[None] = SharedFuture()
        self._io_thread = start_thread("coordkit-client", partial(self._do_io, open_session))
        try:
            self._opened.get_blocking()
        except BaseException:
            self._stop.set_result(None)
            self._abandoned.set_result(None)
            raise
        atexit.register(self.close)

    def _do_io(self, open_session: SessionOpener) -> None:
        self._io_ident = threading.get_ident()
        try:
            run_loop(partial(self._serve, open_session))
        except BaseException as error:
            if self._opened.done:
                log.exception("the client's thread failed")
            elif isinstance(error, CoordkitError | TypeError | ValueError):
                self._opened.fail(error)
            else:
                failure = StartupError(f"the client's thread cannot start: {error!r}")
                failure.__cause__ = error
                self._opened.fail(failure)
        finally:
            _running.discard(self)
            atexit.unregister(self.close)
            self._callbacks.finish()
            self.logs.finish()
            self._stopping.set_result(None)
            self._stopped.set_result(None)

    async def _serve(self, open_session: SessionOpener) -> None:
        with anyio.CancelScope() as scope, self._abandoned.when_done(scope.cancel):
            async with open_session((ThreadCallers(), self._callbacks)) as session:
                self.session = session
                self._holds_lock: Callable[[], bool] = session.lock._is_owned  # type: ignore[attr-defined]
                _running.add(self)
                self._opened.set_result(session)
                await self._stop.wait()
                session.loop.soon(partial(self._stopping.set_result, None))

    def is_inside(self) -> bool:
        """Whether this thread is in the middle of the client's own code, which cannot go on if it waits."""
        if self._holds_lock():
            return not self.session.forked
        return threading.get_ident() == self._io_ident and not (self._stopped.done or self.session.forked)

    def _run_later(self, function: Callable[..., Awaitable[Any]], *args: Any, **kwargs: Any) -> None:
        if function.__name__ not in _CAN_BE_PUT_OFF:
            raise RuntimeError(
                f"{function.__name__}() cannot wait here, in a signal handler, finalizer or dialer that has "
                "interrupted the client; call it from another thread. close(), release() and cancel() work"
            )
        context = contextvars.copy_context()
        context.run(_acting_for.set, threading.current_thread())
        call = partial(self.run, function, *args, **kwargs)
        with contextlib.suppress(RuntimeError):  # the loop has ended, and the session with it
            self.session.loop.soon_from_any_thread(partial(self._callbacks.tell_at_once, context.run, call))

    def run(self, function: Callable[..., Awaitable[R]], /, *args: Any, **kwargs: Any) -> R:
        session = self.session
        session.refuse_if_forked()  # before the lock, which a thread of the parent may have held
        if self.is_inside() or cannot_wait():
            return self._run_later(function, *args, **kwargs)  # type: ignore[func-returns-value,return-value]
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
        except BaseException as error:
            if not session.forked:
                with session.lock:  # Ctrl-C between two steps must not leave the clean-up to the collector
                    steps.close()
            if (
                self._stop.done
                and isinstance(error, ConnectionClosedError | LockLostError)
                and _is_left_behind()
            ):
                raise SystemExit from error  # which ends a thread without a traceback
            raise

    def _is_open_block(self, hold: object) -> bool:
        return isinstance(hold, Held) and hold._contender.session is self.session and not hold._has_ended

    @property
    def is_closing(self) -> bool:
        return self._stop.done

    def drop(self) -> None:
        """For a finalizer, so it does not wait."""
        if not (self.is_closing or self.session.forked):
            self._stop.set_result(None)
            if self.warns_if_dropped:
                warnings.warn("a coordkit client was dropped without close()", ResourceWarning, stacklevel=1)

    def close(self) -> None:
        """Where this cannot wait for the end of the session, that comes in the background."""
        if self.session.forked:
            return
        self._stop.set_result(None)
        if self.is_inside() or cannot_wait():
            return
        if any(map(self._is_open_block, fences.get())):
            self._stopping.block(CLOSE_SECONDS)  # the end of the session waits for the caller's own block
            return
        patience = self.session.finish_timeout if self.session.finishers else 0
        # Bounded, since a finalizer may have interrupted something that the thread is waiting for.
        if self._stopped.block(min(2 * CLOSE_SECONDS + patience, threading.TIMEOUT_MAX)):
            self._io_thread.join(LAST_LOG_SECONDS)
            self.logs.join(LAST_LOG_SECONDS)
