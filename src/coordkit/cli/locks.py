"""`coordkit lock`."""

import contextlib
import os
import socket

import click

from coordkit.cli.options import Target, seconds, with_target, znode_path
from coordkit.cli.signals import relaying_signals
from coordkit.recipes.lock import Compat


class _CommandFailedError(Exception):
    """Ends the block of --once without a success."""


@click.command()
@click.argument("path", type=znode_path)
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
@click.option("--wait", type=seconds, help="Give up after so long; 0 does not wait. The default is for ever.")
@click.option("--shared", is_flag=True, help="Take a read lock.")
@click.option("--identifier", help="What `top` shows. The default is HOST:PID.")
@click.option("--compat", type=click.Choice(["kazoo", "curator"]), help="Share the lock with these clients.")
@click.option("--kill-after", type=seconds, help="From SIGTERM to SIGKILL. The default is timeout / 40.")
@click.option("--once", "key", metavar="KEY", help="Do nothing if a run with this key has exited with 0.")
@click.option("--forget-after", type=seconds, help="With --once: forget this key after so long.")
@with_target
async def lock(
    target: Target,
    path: str,
    command: tuple[str, ...],
    wait: float | None,
    shared: bool,
    identifier: str | None,
    compat: Compat,
    kill_after: float | None,
    key: str | None,
    forget_after: float | None,
) -> None:
    """Run a command while holding a lock, and exit with its code.

    The command finds the fencing token in COORDKIT_LOCK_TOKEN. If the lock is lost, it and its children are
    stopped and the exit code is 76. If --wait runs out, the exit code is 75.
    """
    if key is None and forget_after is not None:
        raise click.UsageError("--forget-after needs --once")
    if key == "":  # as from an unset variable, after which the command would never run again
        raise click.UsageError("the key of --once is empty")
    if key is not None and compat == "curator":
        raise click.UsageError("--once keeps its keys below PATH, where Curator takes them for contenders")
    identifier = os.fsencode(identifier or f"{socket.gethostname()}:{os.getpid()}").decode(errors="replace")
    async with relaying_signals() as relay, target.connect(may_create=True) as zk:
        recipe = zk.read_lock if shared else zk.lock
        once = (
            None if key is None else zk.once(path, key, identifier, timeout=wait, forget_after=forget_after)
        )
        if once is None or not await once.is_done():
            with contextlib.suppress(_CommandFailedError):
                async with (
                    recipe(path, identifier, timeout=wait, compat=compat) as held,
                    contextlib.nullcontext(True) if once is None else once as first,
                ):
                    if first:
                        await relay.run(held, command, kill_after)
                    if relay.exit_code:
                        raise _CommandFailedError
    raise click.exceptions.Exit(relay.exit_code)
