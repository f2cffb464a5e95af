"""The process that stands between a holder and its command. `supervisor.py` starts it.

It is the command's parent, and it is still there when the holder has stalled or been killed.

The two talk in lines of JSON. The holder sends the command, then orders: a signal to pass on, a later
deadline, files that must stay, or to stop everything. Hanging up kills everything at once. The one answer is
sent when all the processes have gone.

The arguments are the holder's process id, its lifelines (see lifelines.py) and the socket. The lifelines
are kept so that an attached holder's session does not end early while any of these processes is left.
"""

import contextlib
import json
import os
import select
import signal
import socket
import sys
import time
from math import inf
from typing import Any

from coordkit.base.launcher import open_line
from coordkit.base.lifelines import is_gone
from coordkit.base.system import machine_time

if sys.platform == "win32":
    from coordkit.base.system.windows_family import Family
else:
    from coordkit.base.system.posix_family import Family

_POLL_SECONDS = 0.005
_HOLDER_POLL_SECONDS = 0.1  # this also bounds how late a deadline is noticed after a suspend


class _Watchdog:
    def __init__(self, line: socket.socket, holder: int, lifelines: list[int]) -> None:
        self._line = line
        self._woken, self._waker = socket.socketpair()
        self._waker.setblocking(False)
        self._family = Family(holder, line, lifelines, self._waker)
        self._unread = b""
        self._request: list[Any] = []
        self._signals: list[int] = []
        self._deadline = inf
        self._needed: dict[str, os.stat_result | None] = {}
        self._told_to_stop = self._holder_is_gone = False

    def _take_orders(self, timeout: float = 0) -> None:
        """All that have come, so that no deadline counts while a later one lies unread."""
        while not self._holder_is_gone and (
            ready := select.select([self._line, self._woken], [], [], timeout)[0]
        ):
            timeout = 0
            if self._woken in ready:
                self._woken.recv(4096)
            if self._line in ready:
                self._read()
        self._holder_is_gone |= self._family.holder_has_died()

    def _read(self) -> None:
        data = b""
        with contextlib.suppress(ConnectionError):
            data = self._line.recv(1 << 16)
        self._holder_is_gone = not data
        *orders, self._unread = (self._unread + data).split(b"\n")
        for order in orders:
            match json.loads(order):
                case ["run", *request]:
                    self._request = request
                case ["signal", number]:
                    self._signals.append(number)
                case ["deadline", moment]:
                    self._deadline = moment
                case ["needs", *paths]:
                    self._needed = dict.fromkeys(paths)
                    with contextlib.suppress(OSError):
                        self._needed = {path: os.stat(path) for path in paths}
                case ["stop"]:
                    self._told_to_stop = True

    def _must_stop(self) -> bool:
        lost = machine_time() >= self._deadline or any(is_gone(*file) for file in self._needed.items())
        return self._told_to_stop or self._holder_is_gone or lost

    def _watch(self) -> dict[str, int | None]:
        self._take_orders()
        while not (self._request or self._holder_is_gone):
            self._take_orders(_HOLDER_POLL_SECONDS)
        if self._must_stop():
            return {"code": -signal.SIGTERM, "stopped": True}
        family, (command, environment, grace) = self._family, self._request
        try:
            family.start(command, environment)
        except OSError as error:
            return {"errno": error.errno}
        try:
            while family.code is None and not self._must_stop():
                while self._signals:
                    family.pass_on(self._signals.pop(0))
                self._take_orders(max(0, min(_HOLDER_POLL_SECONDS, self._deadline - machine_time())))
                family.reap()
            stopped = family.code is None
        finally:
            self._stop(grace)
        return {"code": family.code, "stopped": stopped}

    def _stop(self, grace: float) -> None:
        family = self._family
        # If the deadline was noticed late, as after a suspend, part of the grace is already spent.
        kill_at = min(machine_time(), self._deadline) + grace
        left = self._holder_is_gone or family.terminate()
        while left or family.code is None:
            time.sleep(_POLL_SECONDS)
            self._take_orders()
            left = family.kill() if self._holder_is_gone or machine_time() >= kill_at else family.any_left()

    def run(self) -> None:
        answer = self._watch()
        self._family.close()
        with contextlib.suppress(OSError):
            self._line.sendall(json.dumps(answer).encode())
            self._line.shutdown(socket.SHUT_WR)
        while not self._holder_is_gone:  # ending with an order unread could reset the line, answer and all
            self._take_orders(_HOLDER_POLL_SECONDS)


def main() -> None:
    holder, *lifelines, inherited = map(int, sys.argv[1:])
    _Watchdog(open_line(inherited), holder, lifelines).run()
    os._exit(0)  # the holder waits for this


if __name__ == "__main__":
    main()
