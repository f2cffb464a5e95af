"""Linux, macOS and their like."""

import sys

assert sys.platform != "win32"

import contextlib
import fcntl
import io
import os
import signal
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from typing import TYPE_CHECKING, Any

# Applications often have a resource.py of their own, which a plain import would find first.
_spec = PathFinder.find_spec("resource", [path for path in sys.path if str(path).endswith("lib-dynload")])
if TYPE_CHECKING or not _spec:  # it is built in
    import resource
else:
    _spec.loader.exec_module(resource := module_from_spec(_spec))

if sys.platform == "linux":
    SINCE_BOOT = time.CLOCK_BOOTTIME
elif sys.platform == "darwin":
    SINCE_BOOT = time.CLOCK_MONOTONIC_RAW
else:
    SINCE_BOOT = time.CLOCK_MONOTONIC

_MAX_SOCKET_PATH_BYTES = 100  # the systems' limits are from 104 to 108
_USUAL_FILES = 1024  # own_process.py raises the soft limit; this is for a hard one that was lowered
# The limits that can stop a member, by their options of `ulimit`.
_LIMITS = {
    "-t": resource.RLIMIT_CPU,
    "-f": resource.RLIMIT_FSIZE,
    "-d": resource.RLIMIT_DATA,
    "-v": resource.RLIMIT_AS,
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


def shed_habits() -> None:
    """Drop the priority and limits that this process inherited, as far as it may.

    Call it before any thread starts, since on Linux each has a priority of its own.
    """
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    with contextlib.suppress(OSError):
        os.setpriority(os.PRIO_PROCESS, 0, min(0, os.getpriority(os.PRIO_PROCESS, 0)))
    if sys.platform == "linux":
        _shed_disk_priority()
        with contextlib.suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
    for limit in (*_LIMITS.values(), resource.RLIMIT_NPROC):
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(limit, (resource.getrlimit(limit)[1],) * 2)
    if 0 <= resource.getrlimit(resource.RLIMIT_NOFILE)[1] < _USUAL_FILES:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (_USUAL_FILES, _USUAL_FILES))


def habits() -> list[str]:
    """Those of this process that it takes a privilege to shed."""
    hard = {option: resource.getrlimit(limit)[1] for option, limit in _LIMITS.items()}
    found = [f"ulimit {option}" for option in hard if hard[option] != resource.RLIM_INFINITY]
    if 0 <= (files := resource.getrlimit(resource.RLIMIT_NOFILE)[1]) < _USUAL_FILES:
        found.append(f"ulimit -n {files}")
    with contextlib.suppress(OSError):  # a sandbox may hide these
        if (niceness := os.getpriority(os.PRIO_PROCESS, 0)) > 0:
            found.append(f"nice {niceness}")
        if sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_IDLE:
            found.append("chrt --idle")
    return found


def _shed_disk_priority() -> None:
    """Python has no call for it, and importing psutil would slow every start."""
    import ctypes

    if sys.maxsize > 2**32 and (ioprio_set := {"x86_64": 251, "aarch64": 30}.get(os.uname().machine)):
        ctypes.CDLL(None).syscall(*map(ctypes.c_long, (ioprio_set, 1, 0, 0)))  # this process, to the default


def check_command(argv: Sequence[str]) -> None:
    """Raise ConfigurationError if the program would not get these arguments as they are."""


# Files

CAN_REMOVE_OPEN_FILES = True
NO_FOLLOW = os.O_NOFOLLOW


def open_private(path: str | os.PathLike[str], flags: int) -> int:
    """An `opener` for `open`. A file that it creates is this user's alone."""
    return os.open(path, flags, 0o600)


def duplicate(descriptor: int) -> int:
    """At a number that neither a stray `print` nor a shell's redirection would hit."""
    return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 10)


def restrict_folder(path: str) -> None:
    """Keep other users out of it."""
    os.chmod(path, 0o700)


def other_owner(path: str) -> str | None:
    """Who owns it, unless this user does."""
    return None if (owner := os.lstat(path).st_uid) == os.geteuid() else str(owner)


def is_root() -> bool:
    return os.geteuid() == 0


# Locks. One lasts until its file is closed by all who have inherited it, as it is when they die.


def try_lock(file: io.FileIO, *, shared: bool) -> bool:
    try:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def wait_for_lock(file: io.FileIO) -> None:
    """Block until nobody has an exclusive lock on it."""
    fcntl.flock(file, fcntl.LOCK_SH)


def unlock(file: io.FileIO) -> None:
    fcntl.flock(file, fcntl.LOCK_UN)


def share_folder(path: str | os.PathLike[str]) -> None:
    """Hold a shared lock on it until this process ends. It waits while a cleaner is at work there."""
    fcntl.flock(os.open(path, os.O_RDONLY), fcntl.LOCK_SH)


# Sockets that are found by a path, and are for those who may read its folder. Where the system does not see
# to that, each has a secret, which local_sockets.py checks.


def listen_at(path: str) -> tuple[socket.socket, bytes]:
    """A listening socket in place of any that was there, and its secret."""
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(socket.socket(socket.AF_UNIX))
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
        with _shortened(path) as short:
            listener.bind(short)
        listener.listen(4096)
        stack.pop_all()
    return listener, b""


def dial(path: str) -> tuple[socket.socket, Any, bytes]:
    """A non-blocking socket, the address that it has yet to connect to if any, and the secret.

    Raises FileNotFoundError, ConnectionError or BlockingIOError if nobody takes the call.
    """
    with contextlib.ExitStack() as stack:
        connection = stack.enter_context(socket.socket(socket.AF_UNIX))
        connection.setblocking(False)
        with _shortened(path) as short:
            connection.connect(short)  # it is accepted or refused at once
        stack.pop_all()
    return connection, None, b""


def is_listening(path: str) -> bool:
    try:
        dial(path)[0].close()
    except (FileNotFoundError, ConnectionError, BlockingIOError):
        return False
    return True


@contextlib.contextmanager
def _shortened(path: str) -> Iterator[str]:
    folder, name = os.path.split(path)
    with contextlib.ExitStack() as stack:
        if len(os.fsencode(path)) <= _MAX_SOCKET_PATH_BYTES:
            short = folder
        elif sys.platform == "linux":
            stack.callback(os.close, descriptor := os.open(folder, os.O_PATH))
            short = f"/proc/self/fd/{descriptor}"
        else:
            os.symlink(folder, short := f"/tmp/coordkit-{os.urandom(8).hex()}")
            stack.callback(os.unlink, short)
        yield os.path.join(short, name)
