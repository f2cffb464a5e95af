"""A child process that runs under a hold, and is gone before the hold is."""

import os
from collections.abc import Sequence
from math import inf

import anyio

from coordkit.base.lifelines import is_gone
from coordkit.base.supervisor import SupervisedCommand
from coordkit.base.system import machine_time
from coordkit.client.core.machine import PROMISE_BROKEN, UNCONFIRMED
from coordkit.client.core.session_lease import CLOCK_DRIFT, CONFIRM_EVERY
from coordkit.client.driver import plain_task_group
from coordkit.errors import ConfigurationError, LockLostError
from coordkit.recipes.held import Held

Argv = Sequence[str | os.PathLike[str]]


def check_command(argv: Argv, kill_after: float | None) -> None:
    """Refuse bad arguments before the wait for a hold, which may take days."""
    SupervisedCommand(argv)
    if kill_after is not None and not (isinstance(kill_after, int | float) and 0 <= kill_after < inf):
        raise ConfigurationError(f"kill_after is a number of seconds, not {kill_after!r}")


class HeldCommand:
    """Its watchdog knows the hold's deadline, and stops it then even if this process has stalled."""

    def __init__(self, held: Held, argv: Argv, kill_after: float | None) -> None:
        self._held, self._session = held, held._session
        variables = {"COORDKIT_LOCK_TOKEN": str(held.token), "COORDKIT_LOCK_NODE": held.path}
        self._command = SupervisedCommand(argv, variables)
        self.send_signal = self._command.send_signal
        # The client gives a hold up this share of a timeout early, and the command must go within it.
        self._grace = self._session.machine.timeout * CLOCK_DRIFT / 2 if kill_after is None else kill_after

    async def run(self) -> int:
        """The command's `returncode`."""
        self._command.stop_without(files := self._session.machine.rests_on)
        async with plain_task_group() as tasks:
            if self._session.loop.awake is not None:  # virtual time says nothing to a real process
                self._tell_deadline()
                tasks.start_soon(self._keep_telling)
            code, overdue = await self._command.run(self._grace)
        if overdue:
            # Even if the session has just been confirmed after all: the command did not run to its end.
            reason = PROMISE_BROKEN if any(map(is_gone, files)) else UNCONFIRMED
            with self._session.lock:
                self._held._lose(reason)
                self._session.dispatch(self._session.now())
            raise LockLostError(self._held._contender.parent, f"no longer held: {self._held.reason}")
        return code

    def _tell_deadline(self) -> None:
        # Read in this order, a delay between the clocks makes it earlier.
        self._command.stop_at(machine_time() + self._held._seconds_left)

    async def _keep_telling(self) -> None:
        clock = self._session.clock
        while True:
            with clock.move_on_at(clock.now() + self._session.machine.timeout * CONFIRM_EVERY / 2):
                await anyio.sleep_forever()
            self._tell_deadline()


async def run_command(held: Held, argv: Argv, kill_after: float | None) -> int:
    return await HeldCommand(held, argv, kill_after).run()
