"""Recovering from a survivor's files, and setting a member's files aside. Neither deletes a history."""

import contextlib
import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from coordkit.admin import restoring
from coordkit.admin.restoring import Restored
from coordkit.admin.stored import Stored, read_member, stopped_directories
from coordkit.base import lasting_promise
from coordkit.disk import aside
from coordkit.disk.files import Directory, locked_directories
from coordkit.errors import ConfigurationError, DamagedDataError
from coordkit.server.config import MemberConfig
from coordkit.server.restore_marker import IN_PLACE_MARKER, MARKER, refuse_if_marked
from coordkit.zab.membership import Server


def recover(
    survivor_dir: str | os.PathLike[str],
    config: MemberConfig,
    *,
    survivor_log_dir: str | os.PathLike[str] | None = None,
    above_token: int = 0,
    progress: Callable[[int], object] = lambda size: None,
) -> Restored:
    """Like `restore`, from all that a stopped member has logged.

    If `survivor_dir` is `config.data_dir`, it recovers in place, and keeps the old files in a folder there.
    Any other directory is only read.
    """
    if Path(survivor_dir).resolve(strict=True) != config.data_dir.resolve():
        stored = read_survivor(survivor_dir, survivor_log_dir)
        return restoring.found_ensemble(stored, config, above_token, progress)
    own_log_dir = config.log_dir or config.data_dir
    if Path(survivor_log_dir or own_log_dir).resolve(strict=True) != own_log_dir.resolve():
        raise ConfigurationError(f"in place, the log must be the member's own, which is in {own_log_dir}")
    member, servers = restoring.founder(config)
    now = time.time()
    with locked_directories(config.data_dir, config.log_dir) as (data, logs):
        lasting_promise.withdraw(config.data_dir)
        restored = recover_in_place(data, logs, member, servers, now, os.urandom, above_token, progress)
    restoring.use_up_the_second(now)
    return restored


def read_survivor(data_dir: str | os.PathLike[str], log_dir: str | os.PathLike[str] | None) -> Stored:
    with stopped_directories(Path(data_dir), None if log_dir is None else Path(log_dir)) as directories:
        return _read_history(*directories)


def _read_history(data: Directory, logs: Directory) -> Stored:
    stored = read_member(data, logs)
    if stored.membership is None:
        raise DamagedDataError(f"{data.describe('')} holds nothing: its member never joined an ensemble")
    return stored


def recover_in_place(
    data: Directory,
    logs: Directory,
    member_id: int,
    servers: Mapping[int, Server],
    now: float,
    random_bytes: Callable[[int], bytes],
    above_token: int = 0,
    progress: Callable[[int], object] = lambda size: None,
) -> Restored:
    """Nothing moves unless the files can be read. After a crash, it must be run again."""
    why = "coordkit recover founded a new ensemble on these files"
    if folder := _interrupted_folder(data):
        if folder not in aside.folders(data, aside.BEFORE_RECOVERY):
            aside.set_aside(data, logs, folder, why)
        stored = _read_history(data.folder(folder), logs.folder(folder))
        epoch = restoring.fresh_epoch(stored, above_token, now)
    else:
        stored = _read_history(data, logs)
        epoch = restoring.fresh_epoch(stored, above_token, now)
        folder = aside.next_folder(data, aside.BEFORE_RECOVERY)
        aside.save(data, IN_PLACE_MARKER, folder.encode())
        aside.set_aside(data, logs, folder, why)
    _remove_member_files(data, logs)  # the identity, of which the folder has a copy, and any earlier attempt
    restored = restoring.found(data, logs, stored, member_id, servers, epoch, random_bytes, progress)
    data.remove(IN_PLACE_MARKER)
    data.sync()
    return restored._replace(old_files=data.describe(folder))


def _interrupted_folder(data: Directory) -> str | None:
    if IN_PLACE_MARKER not in data.names():
        return None
    with contextlib.closing(data.open(IN_PLACE_MARKER)) as marker:
        return marker.read_at(0, marker.size()).decode()


def _remove_member_files(data: Directory, logs: Directory) -> None:
    for directory in (logs, data):
        for name in restoring.member_files(directory):
            directory.remove(name)
        directory.sync()


def set_aside(config: MemberConfig) -> Path | None:
    """Move a stopped member's files into a folder of its data directory, which is returned.

    The member then starts empty: it joins an ensemble and founds none. None means that it had no files.
    """
    if not config.data_dir.exists():
        return None
    with locked_directories(config.data_dir, config.log_dir) as (data, logs):
        refuse_if_marked(data, (IN_PLACE_MARKER,))
        if MARKER in data.names() or not (restoring.member_files(data) or restoring.member_files(logs)):
            return None  # half a restore is no history, and the next restore clears it
        lasting_promise.withdraw(config.data_dir)
        folder = aside.next_folder(data, aside.SET_ASIDE)
        aside.set_aside(data, logs, folder, "coordkit set-aside was run")
        _remove_member_files(data, logs)
        return Path(data.describe(folder))
