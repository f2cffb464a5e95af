"""`coordkit top`."""

import sys
import time
from math import inf

import anyio
import click

from coordkit import Client, errors
from coordkit.admin.probing import Reading
from coordkit.admin.survey import Survey, survey
from coordkit.cli.options import Target, seconds, with_target, znode_path
from coordkit.cli.output import echo_json, echo_table, json_option
from coordkit.cli.status import SHORTEST_INTERVAL_SECONDS, read_members
from coordkit.cli.top_view import duration, hidden_warning, sections, view_json, warn_of_hidden

_OUTAGES = (
    errors.ConnectionLoss,
    errors.SessionExpiredError,
    errors.OperationTimeoutError,
    errors.NotReadOnlyCallError,
    errors.ThrottledError,
    ConnectionError,
    TimeoutError,
)
_PATIENCE_SECONDS = 1
_REST = 4  # times the CPU time of a survey, so that the walk of a large tree does not keep a server busy


@click.command()
@click.argument("path", type=znode_path, default="/")
@click.option("--interval", type=seconds, default=2.0, show_default=True, help="Between views on a terminal.")
@json_option
@with_target
async def top(target: Target, path: str, interval: float, as_json: bool) -> None:
    """Show the members, and the holds, queues and schedules at or below PATH.

    On a terminal it is live until Ctrl-C. A pipe or --json gets one view, with nothing cut.
    """
    if sys.stdout.isatty() and not as_json:
        return await _LiveView(target, path, max(interval, SHORTEST_INTERVAL_SECONDS)).run()
    try:
        async with target.connect() as zk:  # first, since it may start the member
            seen, readings = await survey(zk._session, path), await read_members(target)
    except _OUTAGES:
        _echo(await read_members(target), None, as_json)  # which say why
        raise
    _echo(readings, seen, as_json)
    warn_of_hidden(seen)


def _echo(readings: list[Reading], seen: Survey | None, as_json: bool) -> None:
    if as_json:
        return echo_json(view_json(readings, seen))
    for index, section in enumerate(sections(readings, seen)):
        click.echo("\n" * bool(index) + section.title + ("" if section.rows else ": none"))
        if section.rows:
            echo_table(section.headings, section.rows)


class _LiveView:
    """The members are asked apart from the tree, so that they are shown while there is no quorum."""

    def __init__(self, target: Target, path: str, interval: float) -> None:
        from rich.live import Live

        self._target, self._path, self._interval = target, path, interval
        self._live = Live(screen=True, auto_refresh=False)
        self._readings: list[Reading] = []
        self._seen: Survey | None = None
        self._problem = "The tree has not been read yet."
        self._asked_at = inf  # while a survey is under way

    async def run(self) -> None:
        with self._live:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._follow_members)
                await self._follow_tree()

    def _draw(self) -> None:
        from coordkit.cli.top_screen import Screen

        when, shown = self._seen.time if self._seen else time.time(), sections(self._readings, self._seen)
        waited = time.time() - self._asked_at
        late = f"The tree has not answered for {duration(waited)}." if waited > _PATIENCE_SECONDS else ""
        self._live.update(Screen(self._path, when, shown, self._problem or late), refresh=True)

    async def _follow_members(self) -> None:
        self._draw()
        while True:
            self._readings = await read_members(self._target)
            self._draw()
            await anyio.sleep(self._interval)

    async def _follow_tree(self) -> None:
        while True:
            try:
                async with self._target.connect() as zk:
                    while True:
                        await anyio.sleep(await self._look(zk))
            except _OUTAGES as error:
                old = "The tree is shown as it last was. " if self._seen else ""
                self._problem = f"{old}No member serves: {error}"
                self._draw()
                await anyio.sleep(self._interval)

    async def _look(self, zk: Client) -> float:
        """Returns how long to rest."""
        began, self._asked_at = time.thread_time(), time.time()
        try:
            seen = await survey(zk._session, self._path)
        except errors.NoNodeError:  # a lock's node goes with its last contender
            self._seen, self._problem = None, f"There is no node at {self._path}."
        else:
            seen.follow(self._seen)
            self._seen, self._problem = seen, hidden_warning(seen)
        self._asked_at = inf
        self._draw()
        return max(self._interval, _REST * (time.thread_time() - began))
