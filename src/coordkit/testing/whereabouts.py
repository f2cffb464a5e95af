"""Which simulated process is running, and at which line of the application a task stands."""

import functools
import gc
import os
import sys
import sysconfig
from collections.abc import Iterator
from contextvars import ContextVar
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from coordkit.testing.processes import Life

current_life: ContextVar["Life | None"] = ContextVar("coordkit.life", default=None)

_MACHINERY = {"coordkit", "anyio", "trio", "outcome", "pytest_trio", "pytest_asyncio", "_pytest"}
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
_TURNS_OF_A_LOOP = "_run_once", "unrolled_run"
_WRAPPERS = "async_generator_asend", "async_generator_athrow", "coroutine_wrapper"


class Line(NamedTuple):
    file: str
    number: int
    function: str

    def __str__(self) -> str:
        return f"{os.path.basename(self.file)}:{self.number} in {self.function}"


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


@functools.cache
def _closeness(file: str, package: str) -> int:
    """2 for the application's own code, 1 for an installed package, which it may be too, or else 0."""
    if package in _MACHINERY:
        return 0
    if "site-packages" in file or "dist-packages" in file:
        return 1
    return 0 if file.startswith((_STANDARD_LIBRARY, "<frozen", "<attrs")) else 2


def own_frame(frames: list[FrameType]) -> FrameType | None:
    """The innermost of the application's. The frames come innermost first."""
    found = None
    for frame in frames:
        if (closeness := _closeness(frame.f_code.co_filename, package_of(frame))) == 2:
            return frame
        if closeness and found is None:
            found = frame
    return found


def line_of(frame: FrameType | None) -> Line | None:
    return frame and Line(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)


def running_frames() -> list[FrameType]:
    """Those of the task or callback that is running, innermost first."""
    frames = []
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_name not in _TURNS_OF_A_LOOP:
        frames.append(frame)
        frame = frame.f_back
    return frames


def waiting_line(coroutine: Any) -> Line | None:
    """Where the application waits in this coroutine. None if only libraries do."""
    return line_of(own_frame(list(_waiting_frames(coroutine))[::-1]))


def _waiting_frames(awaited: Any) -> Iterator[FrameType]:
    while awaited is not None:
        if frame := getattr(awaited, "cr_frame", None):
            awaited = awaited.cr_await
        elif frame := getattr(awaited, "gi_frame", None):
            awaited = awaited.gi_yieldfrom
        elif frame := getattr(awaited, "ag_frame", None):
            awaited = awaited.ag_await
        elif type(awaited).__name__ in _WRAPPERS:  # no attribute leads to what they wrap
            awaited = next(iter(gc.get_referents(awaited)), None)
            continue
        else:
            return
        yield frame
