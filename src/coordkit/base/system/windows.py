"""Windows. What each name is for is said in posix.py."""

import sys

assert sys.platform == "win32"

import ctypes
import msvcrt
import os
import re
import subprocess
import time
from collections.abc import Callable, Sequence
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPVOID
from functools import partial
from typing import Any

from coordkit.errors import ConfigurationError

kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)

# Locks keep readers out here, so they lie far past a file's end. A child does not inherit one, and takes
# the second byte instead.
_OWNER_BYTE, _HEIRS_BYTE = 1 << 30, (1 << 30) + 1
_FAIL_AT_ONCE, _EXCLUSIVE = 1, 2
_ERROR_LOCK_VIOLATION = 33


def declare(library: ctypes.CDLL, name: str, *arguments: Any, result: Any = BOOL) -> Any:
    """A function of the system that raises OSError where it would return zero."""

    def check(value: Any, *_: object) -> Any:
        if not value:
            raise ctypes.WinError(ctypes.get_last_error())
        return value

    function = library[name]
    function.argtypes, function.restype, function.errcheck = arguments, result, check
    return function


class _Overlapped(ctypes.Structure):
    _fields_ = (("status", LPVOID), ("size", LPVOID), ("offset", DWORD), ("high", DWORD), ("event", HANDLE))


_lock_file = declare(kernel32, "LockFileEx", HANDLE, DWORD, DWORD, DWORD, DWORD, ctypes.POINTER(_Overlapped))

SINCE_BOOT = None  # the loops' own clock counts a suspend
machine_time: Callable[[], float] = partial(time.monotonic)  # out of freezegun's sight


# Processes


def pythons_below(prefix: str) -> list[str]:
    return [os.path.join(prefix, "Scripts", "python.exe"), os.path.join(prefix, "python.exe")]


def apart(handles: Sequence[int], *, keeps_terminal: bool) -> dict[str, Any]:
    for handle in handles:
        os.set_handle_inheritable(handle, True)
    return {
        "startupinfo": subprocess.STARTUPINFO(lpAttributeList={"handle_list": list(handles)}),
        "creationflags": subprocess.CREATE_NEW_PROCESS_GROUP
        | (0 if keeps_terminal else subprocess.CREATE_NO_WINDOW),
        # `Popen` hands on all three streams only if it is given one.
        "stdin": 0 if keeps_terminal and sys.__stdin__ else subprocess.DEVNULL,
    }


def handle_of(descriptor: int) -> int:
    return msvcrt.get_osfhandle(descriptor)


def leave_parent(start_again: Callable[..., object] | None) -> None:
    assert start_again
    flags = subprocess.NORMAL_PRIORITY_CLASS
    try:
        start_again(stdout=1, creationflags=flags | subprocess.CREATE_BREAKAWAY_FROM_JOB)
    except PermissionError:  # the starter's job lets nobody out, so another attacher may have to restart it
        start_again(stdout=1, creationflags=flags)
    os._exit(0)


def shed_habits() -> list[str]:
    return []  # `leave_parent` has done it


def check_command(argv: Sequence[str]) -> None:
    is_batch = argv[0].rstrip(". ").lower().endswith((".bat", ".cmd"))
    if is_batch and (found := re.search(r'["%!^&|<>\r\n]', "".join(argv))):
        raise ConfigurationError(f"cmd.exe runs {argv[0]}, and would act on the {found[0]!r} in its command")


# Files


def duplicate(descriptor: int) -> int:
    return os.dup(descriptor)


def inherit_lock(handle: int) -> None:
    _lock_file(handle, 0, 0, 1, 0, _Overlapped(offset=_HEIRS_BYTE))
