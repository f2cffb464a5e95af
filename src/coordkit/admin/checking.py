"""Saying what is damaged in a backup or in a stopped member's files."""

import contextlib
import os
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import attrs

from coordkit.admin.stored import Stored, read_backup, read_member, stopped_directories
from coordkit.disk import layout
from coordkit.disk.files import Directory
from coordkit.disk.log import LogReader
from coordkit.disk.snapshot import SnapshotReader
from coordkit.errors import DamagedDataError, StartupError


@attrs.frozen(kw_only=True)
class Contents:
    """What a data directory or a backup holds."""

    member_id: int | None
    """The member that it belongs to, if it says."""
    ensemble_id: int | None
    """The ensemble that it belongs to, if it says."""
    epoch: int
    """The number of the leader's term."""
    zxid: int
    """The id of the last write."""
    time_ms: int
    """The time of the last write, in milliseconds since 1970."""
    znodes: int
    """How many nodes there are."""
    sessions: int
    """How many sessions are open."""
    members: dict[int, str]
    """Each member's server line, by id."""


@attrs.frozen(kw_only=True)
class Findings:
    """What `check` found."""

    files: list[str]
    """A line about each file that was read."""
    problems: list[str]
    """What is wrong. It is empty if all is well."""
    contents: Contents | None
    """What the files hold, or None if that cannot be read."""


def check(
    path: str | os.PathLike[str],
    log_dir: str | os.PathLike[str] | None = None,
    *,
    progress: Callable[[int], object] = lambda files: None,
) -> Findings:
    """Read every file, the older generations too, and then load the state. Nothing is changed."""
    path = Path(path)
    problems: dict[str, None] = {}
    contents = None
    if not path.is_dir():
        path.stat()  # a wrong name is no damage
        with _noting(problems):
            contents = _contents(read_backup(path))
        return Findings(files=[str(path)], problems=list(problems), contents=contents)
    with stopped_directories(path, None if log_dir is None else Path(log_dir)) as (data, logs):
        checks = _file_checks(data, logs)
        for check_file in checks.values():
            with _noting(problems):
                check_file()
            progress(1)
        with _noting(problems):
            stored = read_member(data, logs)
            layout.check_identified(data, stored.zxid)
            contents = _contents(stored)
    return Findings(files=list(checks), problems=list(problems), contents=contents)


@contextlib.contextmanager
def _noting(problems: dict[str, None]) -> Iterator[None]:
    try:
        yield
    except (DamagedDataError, StartupError) as error:
        problems[str(error)] = None


def _file_checks(data: Directory, logs: Directory) -> dict[str, Callable[[], object]]:
    checks: dict[str, Callable[[], object]] = {}
    for name in map(layout.snapshot_name, layout.generations(data, "snapshot")):
        checks[data.describe(name)] = partial(_read_through, data, name)
    for name in map(layout.log_name, layout.generations(logs, "log")):
        checks[logs.describe(name)] = partial(_read_through, logs, name)
    return checks


def _read_through(directory: Directory, name: str) -> None:
    with contextlib.closing(directory.open(name)) as file:
        place = directory.describe(name)
        parts = (
            LogReader(file, place).records()
            if name.startswith("log")
            else SnapshotReader(file, place).chunks()
        )
        deque(parts, maxlen=0)


def _contents(stored: Stored) -> Contents:
    membership, state = stored.membership, stored.state
    return Contents(
        member_id=stored.member_id,
        ensemble_id=(membership and membership.ensemble_id) or None,
        epoch=stored.epoch,
        zxid=stored.zxid,
        time_ms=state.time_ms,
        znodes=len(state.tree.nodes),
        sessions=len(state.sessions),
        members={member: str(server) for member, server in membership.servers.items()} if membership else {},
    )
