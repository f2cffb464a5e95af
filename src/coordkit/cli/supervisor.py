"""Run a command so that neither it nor its children outlive the block that runs it."""

import contextlib
import os
import signal
import subprocess
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence

import anyio

from coordkit.cli.failures import Failure

# The pipe ends when this process does, even by SIGKILL, and then the watchdog kills the group.
_WATCHDOG = 'read group && { read _; kill -s KILL -- "-$group"; }'
_ENDING = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2")
_POLL_SECONDS = 0.01


class Supervisor:
    """Signals go to the command while it runs. Before that they cancel `scope`."""

    def __init__(self, scope: anyio.CancelScope) -> None:
        self._scope = scope
        self._process: subprocess.Popen[bytes] | None = None
        self.exit_code = 0  # as a shell would report it

    async def run(self, command: Sequence[str], environment: Mapping[str, str], grace: float) -> None:
        """On cancellation the command gets SIGTERM, and SIGKILL after `grace` seconds."""
        await anyio.lowlevel.checkpoint()
        with _watchdog() as watchdog_pipe:
            self._process = process = _spawn(command, environment, watchdog_pipe)
            try:
                code = await anyio.to_thread.run_sync(process.wait, abandon_on_cancel=True)
                self.exit_code = 128 - code if code < 0 else code
            finally:
                with anyio.CancelScope(shield=True):
                    await _stop_group(process, grace)

    async def handle(self, signals: AsyncIterator[signal.Signals]) -> None:
        async for number in signals:
            if self._process is None and number.name in _ENDING:
                self.exit_code = 128 + number
                self._scope.cancel()
            elif self._process and self._process.returncode is None and number != signal.SIGTSTP:
                _signal_group(self._process.pid, number)


@contextlib.asynccontextmanager
async def supervising() -> AsyncIterator[Supervisor]:
    if os.name != "posix":
        raise Failure("running a command under a lock needs a POSIX system")
    # nohup's ignored SIGHUP stays ignored. Ctrl-Z is swallowed: it would stop us and not the command.
    wanted = [signal.Signals[name] for name in (*_ENDING, "SIGWINCH", "SIGTSTP")]
    with anyio.open_signal_receiver(*(n for n in wanted if signal.getsignal(n) != signal.SIG_IGN)) as signals:
        async with anyio.create_task_group() as tasks:
            supervisor = Supervisor(tasks.cancel_scope)
            tasks.start_soon(supervisor.handle, signals)
            yield supervisor
            tasks.cancel_scope.cancel()


def _spawn(
    command: Sequence[str], environment: Mapping[str, str], watchdog_pipe: int
) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(
            command,
            env={**os.environ, **environment},
            # A session rather than a mere group, which would be stopped on reading from the terminal.
            start_new_session=True,
            # The child reports itself, so the command never runs unwatched.
            preexec_fn=lambda: os.write(watchdog_pipe, b"%d\n" % os.getpid()),
        )
    except OSError as error:
        code = 127 if isinstance(error, FileNotFoundError) else 126
        raise Failure(f"cannot run {command[0]}: {error.strerror}", code) from error


@contextlib.contextmanager
def _watchdog() -> Iterator[int]:
    with subprocess.Popen(
        ["/bin/sh", "-c", _WATCHDOG],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as watchdog:
        assert watchdog.stdin is not None
        try:
            yield watchdog.stdin.fileno()
        finally:
            watchdog.kill()


async def _stop_group(process: subprocess.Popen[bytes], grace: float) -> None:
    with anyio.move_on_after(grace):
        alive = _signal_group(process.pid, signal.SIGTERM)
        while alive:
            await anyio.sleep(_POLL_SECONDS)
            alive = _signal_group(process.pid, 0)
        return
    _signal_group(process.pid, signal.SIGKILL)
    await anyio.to_thread.run_sync(process.wait)


def _signal_group(group: int, number: int) -> bool:
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):  # macOS says the latter of a group of zombies
        return False
    return True
