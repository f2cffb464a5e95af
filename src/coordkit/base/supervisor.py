"""Run a command so that neither it nor any of its descendants outlives the call that runs it."""

import contextlib
import json
import os
import socket
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import anyio

from coordkit.base import launcher, lifelines, system, waiting
from coordkit.base.forks import no_forks
from coordkit.errors import ConfigurationError, CoordkitError


class Ending(NamedTuple):
    code: int  # the command's `returncode`
    overdue: bool  # whether it was stopped at its deadline


class SupervisedCommand:
    """It touches no signal handler and no thread pool, so it may run inside any application."""

    def __init__(self, argv: Sequence[str | os.PathLike[str]], environment: Mapping[str, str] = {}) -> None:
        """`environment` is added to this process's own."""
        if isinstance(argv, str | bytes) or not argv:
            raise TypeError(f"a command is a list of a program and its arguments, not {argv!r}")
        self._argv = [os.fsdecode(argument) for argument in argv]
        if any("\0" in argument for argument in self._argv):
            raise ConfigurationError(f"a command cannot have a null character: {self._argv!r}")
        system.check_command(self._argv)
        self._installation = launcher.this_installation()
        self._environment = {**os.environ, **environment}
        self._line: socket.socket | None = None
        self._unsent = bytearray()

    async def run(self, grace: float) -> Ending:
        """Raises OSError if the command cannot be started.

        On cancellation, at the deadline, and when the command ends, all that is left gets SIGTERM, then
        SIGKILL after `grace` seconds. However this call ends, it does so only once they have gone.
        """
        await anyio.lowlevel.checkpoint()
        with no_forks(), lifelines.duplicates() as held:
            watchdog, line = launcher.start_with_line(
                "coordkit.base.watchdog",
                [str(os.getpid())],
                self._installation,
                files=held,
                keeps_terminal=True,
            )
        with line, watchdog:  # its end waits for the process
            try:
                self._send("run", self._argv, self._environment, grace)
                await self._flush(line)
                self._line = line
                try:
                    answer = json.loads(await _read_to_end(line) or "{}")
                except anyio.get_cancelled_exc_class():
                    await self._stop(line)
                    raise
            finally:
                self._line = None
                with contextlib.suppress(OSError):  # unlike closing, this also works if a fork has a copy
                    line.shutdown(socket.SHUT_RDWR)
        if "errno" in answer:
            raise OSError(answer["errno"], os.strerror(answer["errno"]), self._argv[0])
        if "code" not in answer:
            raise CoordkitError(f"the process that watched over {self._argv[0]} has died")
        return Ending(answer["code"], answer["stopped"])

    async def _stop(self, line: socket.socket) -> None:
        self._send("stop")
        with anyio.CancelScope(shield=True):
            while True:
                with contextlib.suppress(anyio.get_cancelled_exc_class()):  # asyncio's pass through a shield
                    await self._flush(line)
                    await _read_to_end(line)
                    return

    def stop_at(self, deadline: float) -> None:
        """By `system.machine_time`, in place of the last deadline. It holds even if this process stalls."""
        self._send("deadline", deadline)

    def stop_without(self, paths: Sequence[str]) -> None:
        """Once any of these files is removed or replaced. That too holds if this process stalls."""
        self._send("needs", *paths)

    def send_signal(self, number: int) -> None:
        """To the command's process group, as a terminal would."""
        self._send("signal", number)

    def _send(self, *order: object) -> None:
        """What the socket does not take goes with the next order."""
        self._unsent += json.dumps(order).encode() + b"\n"
        if self._line:
            with contextlib.suppress(OSError):  # reading reports an end
                del self._unsent[: self._line.send(self._unsent)]

    async def _flush(self, line: socket.socket) -> None:
        self._line = None  # so that no order cuts in
        while data := bytes(self._unsent):
            self._unsent.clear()
            with contextlib.suppress(ConnectionError):
                await waiting.send_all(line, data)


async def _read_to_end(line: socket.socket) -> bytes:
    answer = b""
    with contextlib.suppress(ConnectionError):  # it was killed with an order unread
        while data := await waiting.receive(line):
            answer += data
    return answer
