"""Hearing that the program is to stop, without taking the signal away from its own handler."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any


@contextlib.contextmanager
def hearing_stop_signals() -> Iterator[list[signal.Signals]]:
    """Gives a list, to which SIGTERM and SIGINT are added as they come.

    A server's handler, such as uvicorn's, only sets a flag, which it does not look at until start-up is over.
    """
    heard: list[signal.Signals] = []

    def overhear(number: signal.Signals, theirs: Callable[..., Any]) -> None:
        def ours(_: int, frame: FrameType | None) -> None:
            heard.append(number)
            theirs(number, frame)

        undo.callback(lambda: signal.getsignal(number) is ours and signal.signal(number, theirs))
        signal.signal(number, ours)

    with contextlib.ExitStack() as undo:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGINT):
                if callable(handler := signal.getsignal(number)):
                    with contextlib.suppress(ValueError):  # a subinterpreter has no handlers
                        overhear(number, handler)
        yield heard
