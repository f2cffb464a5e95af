"""A command and its descendants, for the watchdog: a job, which the system kills if the watchdog dies.

What each name is for is said in posix_family.py.
"""

import sys

assert sys.platform == "win32"

import contextlib
import ctypes
import os
import signal
import socket
import subprocess
from ctypes.wintypes import DWORD, HANDLE, LPVOID, UINT

import psutil

from coordkit.base.system.windows import apart, inherit_lock
from coordkit.base.system.windows_api import declare, kernel32
from coordkit.base.threads import start_thread

_CREATE_SUSPENDED = 0x4
_KILL_ON_JOB_CLOSE = 0x2000
_ACCOUNTING, _EXTENDED_LIMITS = 1, 9

_create_job = declare(kernel32, "CreateJobObjectW", LPVOID, LPVOID, result=HANDLE)
_set_job = declare(kernel32, "SetInformationJobObject", HANDLE, ctypes.c_int, LPVOID, DWORD)
_query_job = declare(kernel32, "QueryInformationJobObject", HANDLE, ctypes.c_int, LPVOID, DWORD, LPVOID)
_join_job = declare(kernel32, "AssignProcessToJobObject", HANDLE, HANDLE)
_terminate_job = declare(kernel32, "TerminateJobObject", HANDLE, UINT)


class _ExtendedLimits(ctypes.Structure):
    _fields_ = (
        ("times", ctypes.c_int64 * 2),
        ("flags", DWORD),
        ("working_set", ctypes.c_size_t * 2),
        ("processes", DWORD),
        ("affinity", ctypes.c_size_t),
        ("classes", DWORD * 2),
        ("io", ctypes.c_uint64 * 6),
        ("memory", ctypes.c_size_t * 4),
    )


class _Accounting(ctypes.Structure):
    _fields_ = (("times", ctypes.c_int64 * 4), ("totals", DWORD * 2), ("active", DWORD), ("killed", DWORD))


class Family:
    def __init__(self, holder: int, line: socket.socket, lifelines: list[int], waker: socket.socket) -> None:
        self.code: int | None = None
        self._waker = waker
        for handle in lifelines:
            inherit_lock(handle)
        signal.signal(signal.SIGBREAK, signal.SIG_IGN)
        self._job = _create_job(None, None)
        limits = _ExtendedLimits(flags=_KILL_ON_JOB_CLOSE)
        _set_job(self._job, _EXTENDED_LIMITS, ctypes.byref(limits), ctypes.sizeof(limits))

    def holder_has_died(self) -> bool:
        return False  # its socket tells

    def start(self, command: list[str], environment: dict[str, str]) -> None:
        options = apart([], keeps_terminal=True)
        options["creationflags"] |= _CREATE_SUSPENDED  # so that it never runs outside the job
        self._command = subprocess.Popen(command, env=environment, **options)
        try:
            _join_job(self._job, int(vars(self._command)["_handle"]))
            psutil.Process(self._command.pid).resume()
        except BaseException:
            self._command.kill()
            raise
        start_thread("coordkit-command", self._wait)

    def _wait(self) -> None:
        self.code = self._command.wait()
        self._waker.send(b"\0")

    def reap(self) -> None:
        """A thread does it."""

    def pass_on(self, number: int) -> None:
        """Ctrl-Break is all that one group of a console can be sent."""
        with contextlib.suppress(OSError, SystemError):  # there is no console
            os.kill(self._command.pid, signal.CTRL_BREAK_EVENT)

    def terminate(self) -> bool:
        if left := self.any_left():
            self.pass_on(signal.SIGTERM)
        return left

    def kill(self) -> bool:
        _terminate_job(self._job, 1)
        return self.any_left()

    def any_left(self) -> bool:
        counts = _Accounting()
        _query_job(self._job, _ACCOUNTING, ctypes.byref(counts), ctypes.sizeof(counts), None)
        return bool(counts.active)

    def close(self) -> None:
        """The job goes with this process."""
