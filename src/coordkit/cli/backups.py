"""`coordkit backup`, `restore`, `recover`, `set-aside` and `check`."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import attrs
import click

from coordkit import admin
from coordkit.base.printable import printable
from coordkit.cli.failures import ExitCode
from coordkit.cli.options import Target, with_target
from coordkit.cli.output import echo_json, json_option, progress
from coordkit.cli.serve import read_config
from coordkit.server.config import MemberConfig

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
DIRECTORY = click.Path(exists=True, file_okay=False, path_type=Path)
log_dir_option = click.option("--log-dir", type=DIRECTORY, help="Its log's directory, if that is separate.")
above_token_option = click.option(
    "--above-token", type=click.IntRange(0), default=0, metavar="N", help="Keep fencing tokens above N too."
)


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--overwrite", is_flag=True, help="Replace FILE once the new backup is whole.")
@json_option
@with_target
async def backup(target: Target, file: Path, overwrite: bool, as_json: bool) -> None:
    """Save a running ensemble's whole tree to FILE.

    It is the state at one moment, with every write acknowledged before. It needs the super user.
    """
    async with target.connect(as_admin=True) as zk:
        with progress("Bytes saved") as advance:
            saved = await admin.backup(zk, file, overwrite=overwrite, progress=advance)
    if as_json:
        echo_json({"path": str(saved.path), "zxid": saved.zxid, "size": saved.size})
    else:
        click.echo(f"Saved zxid {saved.zxid:#x} to {printable(str(file))} ({saved.size:,} bytes).")


@click.command()
@click.argument("file", type=FILE)
@click.argument("config", type=FILE, required=False)
@above_token_option
@json_option
def restore(file: Path, config: Path | None, above_token: int, as_json: bool) -> None:
    """Found a new ensemble on the backup in FILE.

    Run it for one member only. CONFIG is its zoo.cfg or .toml, and its data directory must be empty.
    Without CONFIG it reads the environment, as `serve` does.
    """
    _found(partial(admin.restore, file, above_token=above_token), read_config(config), as_json)


@click.command()
@click.argument("directory", type=click.Path(exists=True, path_type=Path), required=False)
@click.argument("config", type=FILE, required=False)
@log_dir_option
@above_token_option
@json_option
def recover(
    directory: Path | None, config: Path | None, log_dir: Path | None, above_token: int, as_json: bool
) -> None:
    """Found a new ensemble on a stopped survivor's data.

    This is for a majority that is lost for good. Run it for one member only. CONFIG is its zoo.cfg or .toml;
    without one it reads the environment, as `serve` does. It works in place, and keeps the old files in a
    folder of the data directory. Given another DIRECTORY, it only reads that, and fills an empty one.
    """
    if directory and not directory.is_dir():
        if config:
            raise click.BadParameter(f"{printable(str(directory))} is not a directory")
        directory, config = None, directory
    member = read_config(config)
    work = partial(
        admin.recover, directory or member.data_dir, survivor_log_dir=log_dir, above_token=above_token
    )
    _found(work, member, as_json)


@click.command("set-aside")
@click.argument("config", type=FILE, required=False)
@json_option
def set_aside(config: Path | None, as_json: bool) -> None:
    """Have a stopped member start empty, and keep its files.

    They move to a folder of its data directory. CONFIG is its zoo.cfg or .toml; without one it reads the
    environment, as `serve` does.
    """
    folder = admin.set_aside(read_config(config))
    if as_json:
        echo_json({"folder": folder and str(folder)})
    else:
        click.echo(
            f"The files are now in {printable(str(folder))}." if folder else "The member has no files."
        )


def _found(work: Callable[..., admin.Restored], config: MemberConfig, as_json: bool) -> None:
    with progress("Bytes written") as advance:
        restored = work(config, progress=advance)
    if as_json:
        echo_json(restored._asdict())
        return
    click.echo(
        f"{config.name[0].upper()}{config.name[1:]} holds {restored.znodes} nodes "
        f"as of zxid {restored.source_zxid:#x}, in a new ensemble at epoch {restored.epoch}.\n"
        f"Dropped {restored.sessions_dropped} sessions and {restored.ephemerals_dropped} ephemeral nodes."
    )
    if restored.old_files:
        click.echo(f"The old files are in {printable(restored.old_files)}.")
    echo_how_to_start(config)


def echo_how_to_start(config: MemberConfig) -> None:
    if config.discover:
        click.echo("Start it, and the other replicas with empty data directories (see `coordkit set-aside`).")
    elif others := [member for member in config.peers if member != config.id]:
        click.echo(
            f"Start it, and start members {others} with empty data directories (see `coordkit set-aside`). "
            "It serves once every voter is up."
        )


@click.command()
@click.argument("path", type=click.Path(exists=True, path_type=Path), required=False)
@log_dir_option
@json_option
def check(path: Path | None, log_dir: Path | None, as_json: bool) -> None:
    """Check a backup, or a stopped member's data directory.

    It changes nothing. The exit code is 1 if anything is damaged. Without PATH it takes the member's
    directories from the environment, as `serve` does.
    """
    if path is None:
        config = read_config(None)
        path, log_dir = config.data_dir, log_dir or config.log_dir
    with progress("Files read") as advance:
        findings = admin.check(path, log_dir, progress=advance)
    if as_json:
        echo_json(attrs.asdict(findings))
    else:
        click.echo("\n".join(map(printable, _describe(findings))))
    if findings.problems:
        raise click.exceptions.Exit(ExitCode.FAILED)


def _describe(findings: admin.Findings) -> list[str]:
    lines = [f"DAMAGED: {problem}" for problem in findings.problems]
    held = findings.contents
    if held is None:
        return [*lines, "This data cannot be loaded."]
    if held.member_id is not None:
        ensemble = f"ensemble {held.ensemble_id:#x}" if held.ensemble_id else "no ensemble yet"
        lines.append(f"Member {held.member_id} of {ensemble}")
    when = f", written {datetime.fromtimestamp(held.time_ms / 1000, UTC):%Y-%m-%d %H:%M:%S} UTC"
    lines.append(f"Epoch {held.epoch}, last zxid {held.zxid:#x}{when if held.time_ms else ''}")
    lines.append(f"{held.znodes} nodes, {held.sessions} sessions, members {list(held.members)}")
    verdict = (
        "The current state does not need the damaged files." if findings.problems else "No damage found."
    )
    return [*lines, verdict]
