"""Users' callbacks, for a blocking client. Nothing that a callback raises can end the client."""

import inspect
import queue
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from coordkit.base.threads import start_thread
from coordkit.client.callbacks import CALLBACK_FAILED
from coordkit.client.session import log
from coordkit.recipes.work import name_of

R = TypeVar("R")


def _is_async(what: object) -> TypeError:
    return TypeError(f"{name_of(what)} is async; the blocking client calls plain functions")


def plain_function(function: Callable[..., R]) -> Callable[..., R]:
    """Refuses at once what would otherwise fail when its turn comes, perhaps hours later."""
    if inspect.iscoroutinefunction(function):
        raise _is_async(function)
    return function


def not_async(result: R) -> R:
    if inspect.iscoroutine(result):
        result.close()
        raise _is_async(result)
    return result


def _survive(callback: Callable[[Any], object], news: Any) -> None:
    try:
        not_async(callback(news))
    except BaseException:
        log.exception(CALLBACK_FAILED)


class CallbackThread:
    """The thread starts with the first callback."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._waiting: queue.SimpleQueue[tuple[Callable[[Any], object], Any] | None] = queue.SimpleQueue()
        self._started = threading.Lock()
        self._thread: threading.Thread | None = None

    def tell(self, callback: Callable[[Any], object], news: Any) -> None:
        """Call it after those that came before."""
        self._waiting.put((callback, news))
        if self._thread is None and self._started.acquire(blocking=False):
            try:
                self._thread = start_thread(self._name, self._run)
            except RuntimeError:  # there are too many, or the program is ending; the next call tries again
                self._started.release()

    def tell_at_once(self, callback: Callable[[Any], object], news: Any) -> None:
        """Call it on a thread of its own."""
        try:
            start_thread(self._name, partial(_survive, callback, news))
        except RuntimeError:
            self.tell(callback, news)

    def _run(self) -> None:
        for callback, news in iter(self._waiting.get, None):
            _survive(callback, news)

    def finish(self) -> None:
        """End the thread after the callbacks that are waiting."""
        self._waiting.put(None)

    def join(self, timeout: float) -> None:
        """After `finish`. If the thread could not start, the caller does its work."""
        if self._thread is None:
            if self._started.acquire(blocking=False):
                self._run()
        elif self._thread is not threading.current_thread():
            self._thread.join(timeout)
