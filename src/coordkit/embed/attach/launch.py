"""Starting the member as a process that belongs to no attacher."""

import contextlib
import json
import os
import re
import socket
import subprocess
import time
from collections.abc import AsyncGenerator
from typing import Any

from coordkit import errors
from coordkit.base import launcher, waiting
from coordkit.base.printable import printable
from coordkit.base.threads import start_thread
from coordkit.base.version import VERSION
from coordkit.embed.attach.choice import Attacher, ConfigValues
from coordkit.embed.attach.directory import SharedDirectory, open_private
from coordkit.store.versions import NEWEST_RULES


def _installed_at() -> int:
    """0 in an archive or a frozen application."""
    return int(os.stat(__file__).st_mtime) if os.path.exists(__file__) else 0


# Read at import: an upgrade in place must not make this process pass for the new release.
_LIBRARY = [*map(int, re.findall(r"\d+", VERSION)[:3]), _installed_at()]
_LAST_WORDS_BYTES = 2000
_LOG_LINE = re.compile(r"\d{4}-\d\d-\d\d ")  # as opposed to the end of a traceback


def this_process(settings: ConfigValues | None) -> Attacher:
    return Attacher(_LIBRARY, NEWEST_RULES, *launcher.this_installation(), settings, time.monotonic_ns())


class LaunchError(Exception):
    """The member did not start, with these settings if it came far enough to choose any."""

    def __init__(
        self, error: errors.CoordkitError, settings: ConfigValues | None = None, *, killed: bool = False
    ) -> None:
        self.error, self.settings, self.killed = error, settings, killed


async def launch(directory: SharedDirectory, like: Attacher) -> None:
    """Start a member, and wait until it listens or has found that another does."""
    with open_private(directory.log_file, os.O_APPEND) as log:
        log_size = log.seek(0, os.SEEK_END)
        try:
            child, line = launcher.start_with_line(
                "coordkit.embed.attach.member_process",
                [directory.path, json.dumps(like.library), "-"],  # in place of a lock that it is passed
                launcher.Installation(like.python, like.import_path),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd="/",
            )
        except errors.StartupError as error:
            raise LaunchError(error) from error
    start_thread("coordkit-launch", child.wait)  # it ends at once, and the member goes on as nobody's child
    with line:
        async with contextlib.aclosing(messages(line)) as answers:
            match await anext(answers, None):
                case ["started"]:
                    return
                case ["failed", kind, text, settings]:
                    raise LaunchError(getattr(errors, kind, errors.StartupError)(text), settings)
    with open(directory.log_file, "rb") as file:
        file.seek(max(log_size, file.seek(0, os.SEEK_END) - _LAST_WORDS_BYTES))
        last_words = printable(file.read().decode(errors="replace").strip().rpartition("\n")[2])
    problem = f"the member's process ended as it started: {last_words or 'killed'} (see {directory.log_file})"
    raise LaunchError(
        errors.StartupError(problem), killed=not last_words or bool(_LOG_LINE.match(last_words))
    )


async def messages(connection: socket.socket) -> AsyncGenerator[Any, None]:
    """What the member sends, until it hangs up."""
    rest = b""
    while True:
        try:
            data = await waiting.receive(connection)
        except ConnectionError:
            return
        if not data:
            return
        *lines, rest = (rest + data).split(b"\n")
        for line in lines:
            yield json.loads(line)
