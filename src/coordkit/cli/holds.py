"""`coordkit locks` and `coordkit unlock`."""

import click

from coordkit.admin.holds import Line, Party, key_of, take_away, would_be_told
from coordkit.admin.survey import Survey, survey
from coordkit.base.printable import printable
from coordkit.cli.failures import ExitCode, Failure
from coordkit.cli.options import Target, with_target, znode_path
from coordkit.cli.output import echo_json, echo_table, json_option
from coordkit.cli.top_view import name_of, party_json, warn_of_hidden
from coordkit.recipes.keys import node_name

_MOST_NAMED = 5


@click.command()
@click.argument("path", type=znode_path, default="/")
@json_option
@with_target
async def locks(target: Target, path: str, as_json: bool) -> None:
    """Show who holds and who waits for each lock and election at or below PATH.

    Those of kazoo, Curator and aiozk are shown too.
    """
    async with target.connect() as zk:
        seen = await survey(zk._session, path)
    warn_of_hidden(seen)
    lines = [line for line in seen.lines if line.kind not in ("group", "barrier", "item")]
    rows = [{"lock": line.parent, **party_json(party)} for line in lines for party in line.parties]
    if as_json:
        echo_json(rows)
    else:
        columns = ["lock", "state", "mode", "token", "session", "since", "identifier"]
        cells = (["?" if row[column] is None else row[column] for column in columns] for row in rows)
        echo_table([column.upper() for column in columns], cells)


@click.command()
@click.argument("path", type=znode_path)
@click.option("--key", help="The hold with this key, as `top` shows it.")
@click.option("--token", type=int, metavar="N", help="Only the holder with this token, as `top` shows it.")
@click.option("--force", is_flag=True, help="Even from a holder of another library, which is not told.")
@with_target
async def unlock(target: Target, path: str, key: str | None, token: int | None, force: bool) -> None:
    """Take a hold away from its holder, who is told.

    The next in line enters at once, without waiting for that holder to stop.
    """
    async with target.connect() as zk:
        line, holder = _the_one_meant(await survey(zk._session, path), path, key, token)
        if not (force or would_be_told(line, holder)):
            raise Failure(
                f"{name_of(holder)} holds {path} through another library, and would go on without being "
                "told; stop that process, or give --force",
                ExitCode.CONFLICT,
            )
        if not await take_away(zk._session, line, holder):
            raise Failure(f"{name_of(holder)} has let go of {path} meanwhile", ExitCode.NOT_FOUND)
    click.echo(printable(f"Took {path} from {_describe(line, holder)}."))


def _the_one_meant(seen: Survey, path: str, key: str | None, token: int | None) -> tuple[Line, Party]:
    def is_meant(line: Line, holder: Party) -> bool:
        if key is not None:
            return line.key in (key, key_of(node_name(key))) and token in (None, holder.token)
        return holder.token == token if token is not None else line.key is None or path == line.parent

    holds = [
        (line, party) for line in seen.lines if path in (line.path, line.parent) for party in line.holders
    ]
    meant = [hold for hold in holds if is_meant(*hold)]
    if len(meant) == 1:
        return meant[0]
    warn_of_hidden(seen)
    if not holds:
        below = min({line.path for line in seen.lines} - {path}, default="")
        raise Failure(
            f"nobody holds {path}{below and f'; name a hold below it, such as {below}'}", ExitCode.NOT_FOUND
        )
    named = meant or holds
    more = f", and {len(named) - _MOST_NAMED} more" if len(named) > _MOST_NAMED else ""
    choices = ", ".join(_describe(*hold) for hold in named[:_MOST_NAMED]) + more
    if meant or (key is None and token is None):
        raise Failure(f"say which hold of {path}, with --token or --key: {choices}", ExitCode.USAGE)
    raise Failure(f"no such hold of {path}, which is held by {choices}", ExitCode.NOT_FOUND)


def _describe(line: Line, holder: Party) -> str:
    return f"{name_of(holder)} ({'' if line.key is None else f'key {line.key}, '}token {holder.token})"
