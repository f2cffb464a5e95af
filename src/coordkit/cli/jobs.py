"""`coordkit jobs`."""

import click

from coordkit import Client
from coordkit.admin.survey import survey
from coordkit.base.printable import printable
from coordkit.cli.failures import ExitCode, Failure
from coordkit.cli.options import Target, with_target, znode_path
from coordkit.cli.output import echo_json, echo_table, json_option
from coordkit.cli.top_view import schedules_section, statuses_json, warn_of_hidden
from coordkit.recipes.schedule import ScheduleStatus
from coordkit.recipes.schedule_leader import CANDIDATE_MARK

_path_argument = click.argument("path", type=znode_path)


@click.group()
def jobs() -> None:
    """List, run, pause and resume schedules."""


@jobs.command("list")
@click.argument("path", type=znode_path, default="/")
@json_option
@with_target
async def list_jobs(target: Target, path: str, as_json: bool) -> None:
    """Show the schedules at or below PATH."""
    async with target.connect() as zk:
        seen = await survey(zk._session, path)
    warn_of_hidden(seen)
    if as_json:
        echo_json(statuses_json(seen.schedules))
    else:
        echo_table(*schedules_section(seen)[1:])


@jobs.command()
@_path_argument
@with_target
async def run(target: Target, path: str) -> None:
    """Ask for one extra run, even while paused. It does not wait for the run."""
    async with target.connect() as zk:
        job = await _steerable(zk, path)
        if job.leader is None:
            raise Failure(f"no replica takes part in {path}, so nothing would run it", ExitCode.CONFLICT)
        await zk.schedule(path).run_now()
    _say(f"{job.leader} is asked to run {path}{', after the run under way' if job.is_running else ''}.")


@jobs.command()
@_path_argument
@with_target
async def pause(target: Target, path: str) -> None:
    """Let firings pass, on every replica and across restarts."""
    async with target.connect() as zk:
        job = await _steerable(zk, path)
        await zk.schedule(path).pause()
    _say(f"{path} is paused.{' The run under way goes on.' if job.is_running else ''}")


@jobs.command()
@_path_argument
@with_target
async def resume(target: Target, path: str) -> None:
    """Undo a pause."""
    async with target.connect() as zk:
        job = await _steerable(zk, path, by_any_release=True)
        await zk.schedule(path).resume()
    _say(f"{path} is resumed." if job.paused else f"{path} was not paused.")


def _say(text: str) -> None:
    click.echo(printable(text))


async def _steerable(zk: Client, path: str, by_any_release: bool = False) -> ScheduleStatus:
    seen = await survey(zk._session, path)
    if path not in seen.schedules:
        warn_of_hidden(seen)
        below = f"; name one below it, such as {min(seen.schedules)}" if seen.schedules else ""
        raise Failure(f"no schedule has run at {path}{below}", ExitCode.NOT_FOUND)
    leaders = [line.parties[0] for line in seen.lines if (line.path, line.kind) == (path, "schedule")]
    if not by_any_release and any(CANDIDATE_MARK not in leader.node for leader in leaders):
        raise Failure(f"the leader of {path} is of release 0.2.0, and would not heed this", ExitCode.CONFLICT)
    return seen.schedules[path]
