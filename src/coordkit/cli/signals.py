"""What `coordkit lock` does with signals, before its command starts and while it runs."""

import contextlib
import signal
from collections.abc import AsyncIterator, Sequence
from functools import partial

import anyio

from coordkit.base.waiting import completing_loop
from coordkit.cli.failures import Failure
from coordkit.client.runtime import current_loop
from coordkit.recipes.command import HeldCommand
from coordkit.recipes.held import Held

# No system has all of these.
_ENDING = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGBREAK")
_OTHERS = ("SIGWINCH", "SIGTSTP")


class SignalRelay:
    """Signals go to the command while it runs. Before that they cancel `scope`."""

    def __init__(self, scope: anyio.CancelScope) -> None:
        self._scope = scope
        self._command: HeldCommand | None = None
        self.exit_code = 0  # as a shell would report it

    async def run(self, held: Held, command: Sequence[str], kill_after: float | None) -> None:
        """On cancellation the command gets SIGTERM, and SIGKILL after `kill_after` seconds."""
        self._command = HeldCommand(held, command, kill_after)
        try:
            code = await self._command.run()
        except OSError as error:
            code = 127 if isinstance(error, FileNotFoundError) else 126
            raise Failure(f"cannot run {command[0]}: {error.strerror}", code) from error
        self.exit_code = 128 - code if code < 0 else code

    def handle(self, number: signal.Signals) -> None:
        if self._command is None and number.name in _ENDING:
            self.exit_code = 128 + number
            self._scope.cancel()
        elif self._command and number.name != "SIGTSTP":  # Ctrl-Z would stop us and not the command
            self._command.send_signal(number)

    async def handle_all(self, signals: AsyncIterator[signal.Signals]) -> None:
        async for number in signals:
            self.handle(number)


@contextlib.asynccontextmanager
async def relaying_signals() -> AsyncIterator[SignalRelay]:
    known = [number for number in signal.Signals if number.name in (*_ENDING, *_OTHERS)]
    wanted = [number for number in known if signal.getsignal(number) != signal.SIG_IGN]  # as under nohup
    with contextlib.ExitStack() as stack:
        async with anyio.create_task_group() as tasks:
            relay = SignalRelay(tasks.cancel_scope)
            if completing_loop():  # which takes no signal handlers, but is woken by a signal
                soon = current_loop().soon_from_any_thread
                for number in wanted:
                    before = signal.signal(
                        number, lambda n, _: soon(partial(relay.handle, signal.Signals(n)))
                    )
                    stack.callback(signal.signal, number, before)
            else:
                tasks.start_soon(relay.handle_all, stack.enter_context(anyio.open_signal_receiver(*wanted)))
            yield relay
            tasks.cancel_scope.cancel()
