"""`coordkit status`."""

import sys

import anyio
import attrs
import click

from coordkit.admin.probing import SERVING_ROLES, Reading, probe
from coordkit.base.address import Address
from coordkit.cli.failures import ExitCode
from coordkit.cli.options import Target, seconds, with_target
from coordkit.cli.output import echo_json, echo_table, json_option
from coordkit.client.core.hosts import parse_hosts
from coordkit.client.link import Link, SocketLink, TcpDialer
from coordkit.embed.attach.directory import CLIENTS, SharedDirectory

SHORTEST_INTERVAL_SECONDS = 0.05


@click.command()
@click.option("--watch", "-w", is_flag=True, help="Ask again and again, and print each change.")
@click.option("--interval", type=seconds, default=1.0, show_default=True, help="Between rounds of --watch.")
@click.option("--ready", is_flag=True, help="For probes: exit with 0 if the hosts serve, whoever is absent.")
@json_option
@with_target
async def status(target: Target, watch: bool, interval: float, ready: bool, as_json: bool) -> None:
    """Show each host's role, epoch, lag and sessions.

    It needs no session, and works on Apache ZooKeeper too. The exit code is 0 if all the hosts serve in
    one ensemble and none of its voters is absent, 6 if no host serves, and otherwise 1.
    With --dir it starts no member.
    """
    shown = None
    while True:
        readings = await read_members(target)
        if readings != shown:
            if watch and not as_json and sys.stdout.isatty():
                click.clear()
            _show(shown := readings, as_json)
        if not watch:
            break
        await anyio.sleep(max(interval, SHORTEST_INTERVAL_SECONDS))
    serving = [reading.role in SERVING_ROLES for reading in readings]
    if not all(serving) or (not ready and any(reading.problem for reading in readings)):
        raise click.exceptions.Exit(ExitCode.FAILED if any(serving) else ExitCode.UNREACHABLE)


class _DirectoryDialer(TcpDialer):
    """Every address leads to the directory's socket."""

    def __init__(self, directory: SharedDirectory) -> None:
        super().__init__()
        self._directory = directory

    async def dial_ip(self, address: Address, ip: str) -> Link:
        try:
            return SocketLink(await self._directory.connect(CLIENTS), None)
        except (FileNotFoundError, ConnectionRefusedError):
            raise ConnectionError("no attached member runs there") from None


async def read_members(target: Target) -> list[Reading]:
    if target.directory is None:
        return await probe(parse_hosts(target.hosts)[0], target.dialer(), target.timeout)
    directory = SharedDirectory(target.directory)
    (reading,) = await probe([Address("127.0.0.1", 0)], _DirectoryDialer(directory), target.timeout)
    return [attrs.evolve(reading, host=directory.path)]


def _show(readings: list[Reading], as_json: bool) -> None:
    rows = [attrs.asdict(reading) for reading in readings]
    if as_json:
        echo_json(rows)
        return
    for row in rows:
        del row["ensemble"], row["incarnation"]  # the problem says so, when there are two
        row.update(zxid=row["zxid"] and hex(row["zxid"]), problem=row["problem"] or "")
    columns = [name for name in rows[0] if name != "problem" or any(row[name] for row in rows)]
    echo_table(
        [name.upper() for name in columns],
        [["-" if row[name] is None else row[name] for name in columns] for row in rows],
    )
