"""Starting one of coordkit's own programs: a member or a watchdog.

Each is run as `python -P -m MODULE ...`. A PyInstaller build has no Python to run, so there the application's
executable takes that same command line, and a hook (see `coordkit.pyinstaller`) runs the module in its place.
"""

import contextlib
import os
import re
import socket
import subprocess
import sys
from collections.abc import Sequence
from importlib.machinery import PathFinder
from typing import Any, NamedTuple

from coordkit.base import system
from coordkit.base.forks import no_forks
from coordkit.errors import StartupError

PROGRAMS = "coordkit.base.watchdog", "coordkit.embed.child", "coordkit.embed.attach.member_process"

_HOME = os.path.abspath(os.path.join(__file__, "..", "..", ".."))  # the folder or archive with coordkit in it
_STANDARD_LIBRARY = r"lib-dynload|DLLs|python\d+\w*\.zip"
_APPLICATION_VARIABLES = "PYTHONINSPECT", "PYTHONWARNINGS"  # the second can name a module to import
_SECOND_START = "COORDKIT_SECOND_START"


class Installation(NamedTuple):
    """All that it takes to run a copy of coordkit."""

    python: str
    import_path: list[str]


def this_installation() -> Installation:
    """Raises StartupError if this process has no Python to start."""
    if not _is_frozen():
        return Installation(_python(), _import_path())
    if not hasattr(sys, "_runs_coordkit_programs"):
        raise StartupError(
            f"coordkit cannot start a process of its own: {sys.executable} is a frozen application without "
            "coordkit's hook, which PyInstaller adds by itself; use connect(), or open_member() in a thread"
        )
    return Installation(sys.executable, [])


def _is_frozen() -> bool:
    return bool(getattr(sys, "frozen", False)) or "__compiled__" in globals()  # the second is Nuitka's


def _python() -> str:
    """Where Python is embedded, as in uWSGI, `sys.executable` is the host or a guess."""
    if sys.orig_argv and re.search("python|pypy", os.path.basename(sys.executable or ""), re.IGNORECASE):
        return sys.executable
    candidates = [*system.pythons_below(sys.exec_prefix), *system.pythons_below(sys.base_exec_prefix)]
    for path in candidates:
        if os.access(path, os.X_OK):
            return path
    raise StartupError(
        f"coordkit cannot start a process of its own: Python is embedded in {sys.executable or 'a program'}, "
        f"and there is no {candidates[-1]}"
    )


def _import_path() -> list[str]:
    """The standard library, then installed packages, then PYTHONPATH. The script's folder is left out."""
    entries = _absolute(sys.path)
    standard = [
        entry
        for entry in entries
        if entry == os.path.dirname(os.__file__) or re.fullmatch(_STANDARD_LIBRARY, os.path.basename(entry))
    ]
    installed = [entry for entry in entries if entry == _HOME or _has_packages(entry)]
    asked_for = _absolute(list(filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))))
    hooked = [] if _HOME in entries else [_HOME]  # as by an editable install
    others = [entry for entry in asked_for if entry in entries and not _runs_at_start(entry)]
    return list(dict.fromkeys([*standard, *hooked, *installed, *others]))


def _runs_at_start(entry: str) -> bool:
    """Python imports these unasked. They are the application's, or those of an agent that wraps it."""
    return any(PathFinder.find_spec(name, [entry]) for name in ("sitecustomize", "usercustomize"))


def _absolute(paths: Sequence[str]) -> list[str]:
    absolute = []
    for path in paths:
        with contextlib.suppress(FileNotFoundError):  # a deploy has removed the working directory
            absolute.append(os.path.abspath(path))
    return absolute


def _has_packages(entry: str) -> bool:
    try:
        return entry.endswith((".egg", ".whl")) or any(n.endswith(".dist-info") for n in os.listdir(entry))
    except OSError:
        return False


def start(
    program: str, arguments: Sequence[str] = (), installation: Installation | None = None, **options: Any
) -> "subprocess.Popen[bytes]":
    """`options` are those of `Popen`. Raises StartupError."""
    assert program in PROGRAMS
    python, import_path = installation or this_installation()
    environment = {name: value for name, value in os.environ.items() if name not in _APPLICATION_VARIABLES}
    environment["PYTHONPATH"] = os.pathsep.join(import_path)
    try:
        with no_forks():  # `Popen` waits for the end of a pipe, which a fork would keep open
            return subprocess.Popen([python, "-P", "-m", program, *arguments], env=environment, **options)
    except OSError as error:
        raise StartupError(f"cannot start {python}: {error.strerror}") from error


def start_with_line(
    program: str,
    arguments: Sequence[str],
    installation: Installation | None = None,
    *,
    files: Sequence[int] = (),
    keeps_terminal: bool = False,
    **options: Any,
) -> tuple["subprocess.Popen[bytes]", socket.socket]:
    """Start it out of reach of Ctrl-C, with a non-blocking socket to it that ends when it does.

    Its last arguments are its own numbers for the open `files`, and for its end of the socket.
    """
    with no_forks():
        ours, theirs = socket.socketpair()
        with theirs:
            try:
                handles = [*map(system.handle_of, files), theirs.fileno()]
                options = system.apart(handles, keeps_terminal=keeps_terminal) | options
                process = start(program, [*arguments, *map(str, handles)], installation, **options)
            except BaseException:
                ours.close()
                raise
    ours.setblocking(False)
    return process, ours


def open_line(inherited: int) -> socket.socket:
    """The program's end. As a copy it has a number low enough for `select`, and is known to Winsock."""
    line = socket.socket(fileno=socket.dup(inherited))
    with contextlib.suppress(OSError):
        socket.close(inherited)
    return line


def leave_starter(program: str) -> None:
    """For a program that is to outlive its starter, whose child ends here. Call it before other imports."""
    if os.environ.pop(_SECOND_START, None):
        return

    def start_again(**options: Any) -> None:
        # A one-file build unpacks itself anew, since the application's copy goes with the application.
        environment = {**os.environ, _SECOND_START: "1", "PYINSTALLER_RESET_ENVIRONMENT": "1"}
        command = [sys.executable, "-P", "-m", program, *sys.argv[1:]]
        subprocess.Popen(command, env=environment, close_fds=False, **options)

    system.leave_parent(start_again if _is_frozen() or not hasattr(os, "fork") else None)
