"""The `coordkit` command. A subcommand's module is imported only when it is wanted."""

import atexit
import gc
import pkgutil
from typing import Any

import click

from coordkit.cli.failures import reporting_mistakes
from coordkit.cli.output import use_utf8

COMMANDS = {
    "serve": "coordkit.cli.serve:serve",
    "keygen": "coordkit.cli.keygen:keygen",
    "ls": "coordkit.cli.reading:ls",
    "tree": "coordkit.cli.reading:tree",
    "get": "coordkit.cli.reading:get",
    "set": "coordkit.cli.writing:set_data",
    "create": "coordkit.cli.writing:create",
    "rm": "coordkit.cli.writing:rm",
    "watch": "coordkit.cli.watch:watch",
    "top": "coordkit.cli.top:top",
    "locks": "coordkit.cli.holds:locks",
    "unlock": "coordkit.cli.holds:unlock",
    "jobs": "coordkit.cli.jobs:jobs",
    "lock": "coordkit.cli.locks:lock",
    "dump": "coordkit.cli.dump:dump",
    "load": "coordkit.cli.load:load",
    "status": "coordkit.cli.status:status",
    "members": "coordkit.cli.members:members",
    "hand-over": "coordkit.cli.members:hand_over",
    "backup": "coordkit.cli.backups:backup",
    "restore": "coordkit.cli.backups:restore",
    "recover": "coordkit.cli.backups:recover",
    "set-aside": "coordkit.cli.backups:set_aside",
    "import": "coordkit.cli.migrating:import_zookeeper",
    "export": "coordkit.cli.migrating:export_zookeeper",
    "check": "coordkit.cli.backups:check",
    "explain": "coordkit.cli.explain:explain",
    "simulate": "coordkit.cli.simulate:simulate",
}


class _LazyGroup(click.Group):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        atexit.register(gc.freeze)  # or Python's last collections would take a sixth of a short command
        use_utf8()
        # On Windows click would expand wildcards and variables, in a node's data and a lock's command too.
        return super().__call__(*args, **{"windows_expand_args": False, **kwargs})

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        command: click.Command | None = (
            pkgutil.resolve_name(COMMANDS[cmd_name]) if cmd_name in COMMANDS else None
        )
        return command

    def invoke(self, ctx: click.Context) -> Any:
        with reporting_mistakes():
            return super().invoke(ctx)


@click.group(
    cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="coordkit", prog_name="coordkit")
def main() -> None:
    """Run a coordkit ensemble, and work with it or with Apache ZooKeeper."""
