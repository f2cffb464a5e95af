"""Linux, macOS and their like."""

import sys

assert sys.platform != "win32"

import contextlib
import fcntl
import os
import resource
import signal
import time
from collections.abc import Callable, Sequence
from typing import Any

if sys.platform == "linux":
    SINCE_BOOT = time.CLOCK_BOOTTIME
elif sys.platform == "darwin":
    SINCE_BOOT = time.CLOCK_MONOTONIC_RAW
else:
    SINCE_BOOT = time.CLOCK_MONOTONIC

# The limits that can stop a member, by their options of `ulimit`.
_LIMITS = {
    "-t": resource.RLIMIT_CPU,
    "-f": resource.RLIMIT_FSIZE,
    "-d": resource.RLIMIT_DATA,
    "-v": resource.RLIMIT_AS,
    "-u": resource.RLIMIT_NPROC,
}


def machine_time() -> float:
    """Seconds on a clock that all processes share, and that goes on in a suspend."""
    return time.clock_gettime(SINCE_BOOT)


# Processes


def pythons_below(prefix: str) -> list[str]:
    """Where an installation or a virtual environment keeps this version's interpreter."""
    name = f"python{sys.version_info.major}.{sys.version_info.minor}"
    return [os.path.join(prefix, "bin", name + sys.abiflags), os.path.join(prefix, "bin", name)]


def apart(handles: Sequence[int], *, keeps_terminal: bool) -> dict[str, Any]:
    """Options of `Popen` for a child that inherits `handles`, and that Ctrl-C does not reach."""
    return {"pass_fds": handles, "start_new_session": True}


def handle_of(descriptor: int) -> int:
    """The number by which a child knows an open file that it inherits."""
    return descriptor


def leave_parent(start_again: Callable[..., object] | None) -> None:
    """End this process, and go on in a new one that is nobody's child to reap or to kill.

    That is a fork, unless `start_again` is given. It takes options of `Popen`.
    """
    if start_again:
        start_again()
    if start_again or os.fork():
        os._exit(0)


def shed_habits() -> list[str]:
    """Drop the priority and soft limits that this process inherited. Returns those that remain.

    Call it before any thread starts, since on Linux each has a priority of its own.
    """
    import psutil

    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    kept = []
    with contextlib.suppress(OSError):
        os.setpriority(os.PRIO_PROCESS, 0, min(0, os.getpriority(os.PRIO_PROCESS, 0)))
    if (niceness := os.getpriority(os.PRIO_PROCESS, 0)) > 0:
        kept.append(f"nice {niceness}")
    if sys.platform == "linux":
        with contextlib.suppress(OSError, psutil.Error):  # a sandbox may hide these
            if psutil.Process().ionice().ioclass == psutil.IOPRIO_CLASS_IDLE:
                psutil.Process().ionice(psutil.IOPRIO_CLASS_NONE)
        with contextlib.suppress(OSError):
            if os.sched_getscheduler(0) in (os.SCHED_IDLE, os.SCHED_BATCH):
                kept.append("a background scheduling policy")
                os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
                kept.pop()
    for option, limit in _LIMITS.items():
        hard = resource.getrlimit(limit)[1]
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(limit, (hard, hard))
        # Most systems limit the number of processes, for everyone.
        if resource.getrlimit(limit)[0] != resource.RLIM_INFINITY and limit != resource.RLIMIT_NPROC:
            kept.append(f"ulimit {option}")
    return kept


def check_command(argv: Sequence[str]) -> None:
    """Raise ConfigurationError if the program would not get these arguments as they are."""


# Files


def duplicate(descriptor: int) -> int:
    """At a number that neither a stray `print` nor a shell's redirection would hit."""
    return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 10)
