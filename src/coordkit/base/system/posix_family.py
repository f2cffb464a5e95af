"""A command and its descendants, for the watchdog.

On Linux the watchdog adopts the command's orphans. So it can find every descendant, whichever process group
or session that has moved to.
"""

import sys

assert sys.platform != "win32"

import contextlib
import ctypes
import fcntl
import os
import signal
import socket
import subprocess
from collections.abc import Callable

import psutil

_PR_SET_CHILD_SUBREAPER = 36


class Family:
    """`terminate`, `kill` and `any_left` say whether any of it was left."""

    def __init__(self, holder: int, line: socket.socket, lifelines: list[int], waker: socket.socket) -> None:
        """Something is sent on `waker` when the command may have ended."""
        self.code: int | None = None
        self._holder, self._line, self._lifelines = holder, line, lifelines
        self._seen: set[psutil.Process] = set()
        self._shell: subprocess.Popen[bytes] | None = None
        signal.set_wakeup_fd(waker.fileno(), warn_on_full_buffer=False)
        # Service managers signal every process. Unlike ignoring a signal, a handler is not inherited.
        for number in (signal.SIGCHLD, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM):
            if number == signal.SIGCHLD or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())  # a server's threads may block them all
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))

    def holder_has_died(self) -> bool:
        """Its socket may not tell, since a fork can keep that open."""
        return os.getppid() != self._holder

    def start(self, command: list[str], environment: dict[str, str]) -> None:
        self._command = subprocess.Popen(
            command,
            env=environment,
            pass_fds=self._lifelines,
            # A session rather than a mere group, which would be stopped on reading from the terminal.
            start_new_session=True,
            preexec_fn=self._last_resort(),
        )

    def _last_resort(self) -> Callable[[], object]:
        """For when this process is killed too, as by `killall -9 python`. A pipe then ends.

        The command calls the result before it starts, so it never runs unwatched.
        """
        if sys.platform == "linux":  # whichever end closes first, the kernel signals the other's owner
            ends = os.pipe()
            for end in ends:
                fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
                fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)
            return lambda: [fcntl.fcntl(end, fcntl.F_SETOWN, -os.getpid()) for end in ends]
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", 'read group && { read _; kill -s KILL -- "-$group"; }'],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[self._line.fileno(), *self._lifelines],  # so that the holder waits for it
        )
        assert self._shell.stdin
        pipe = self._shell.stdin.fileno()
        return lambda: os.write(pipe, b"%d\n" % os.getpid())

    def reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._command.pid:
                    self.code = self._command.returncode = os.waitstatus_to_exitcode(ended[1])

    def pass_on(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._command.pid, number)

    def terminate(self) -> bool:
        return self._signal_all(signal.SIGTERM)

    def kill(self) -> bool:
        return self._signal_all(signal.SIGKILL)

    def any_left(self) -> bool:
        return self._signal_all(0)

    def _signal_all(self, number: int) -> bool:
        """Another user's processes are beyond reach, and do not count."""
        self._seen = {*filter(psutil.Process.is_running, self._seen), *psutil.Process().children(True)}
        if sys.platform != "linux":  # orphans go to init, and only their session still tells
            for process in psutil.process_iter():
                with contextlib.suppress(OSError):
                    if os.getsid(process.pid) == self._command.pid:
                        self._seen.add(process)
        reached = False
        for process in self._seen:
            if not (self._shell and process.pid == self._shell.pid):
                with contextlib.suppress(psutil.Error):
                    process.send_signal(number)
                    reached = True
        self.reap()  # only now: a zombie may have left a child that the search has missed
        return reached

    def close(self) -> None:
        if self._shell:
            self._shell.kill()
            self._shell.wait()
