"""Founding a new ensemble on a backup, or on the files of a lost ensemble's survivor.

The new ensemble has a new id, so the old one's members cannot mix with it, and none of its sessions.
Only an import keeps them: it holds every write, so what their clients believe is still true.

A fencing token is a zxid, so the new epoch must be above every epoch that the lost ensemble reached,
and above those of earlier restores. No file knows those. The clock does: the new epoch is the number
of seconds since 2024, and an ensemble holds far fewer elections than one a second.
"""

import contextlib
import math
import os
import re
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from coordkit.admin.stored import Stored, read_backup
from coordkit.base import lasting_promise
from coordkit.base.model import epoch_of, make_zxid
from coordkit.disk.files import Directory, locked_directories
from coordkit.disk.storage import Storage
from coordkit.errors import ConfigurationError, StartupError
from coordkit.server.config import MemberConfig
from coordkit.server.own_identity import new_member_id
from coordkit.server.restore_marker import IN_PLACE_MARKER, MARKER, refuse_if_marked
from coordkit.store.state import Database
from coordkit.zab.founding import CLOCK_ORIGIN, MAX_EPOCH
from coordkit.zab.interfaces import BeginSnapshot, Epochs, FinishSnapshot, SnapshotChunk
from coordkit.zab.membership import EnsembleMembership, Server, format_servers

CLOCK_SKEW_SECONDS = 300
EPOCH_MARGIN = 100  # for the elections after the source, where the clock says nothing of them
_MEMBER_FILE = re.compile(r"(identity|(log|snapshot)\.[0-9]{10})(\.tmp)?")
_PathLike = str | os.PathLike[str]
_Progress = Callable[[int], object]


class Restored(NamedTuple):
    """What a restore or a recovery wrote."""

    source_zxid: int
    """The id of the last write in the source."""
    epoch: int
    """The leader's term that the new data starts from."""
    znodes: int
    """How many nodes it has."""
    sessions_dropped: int
    """How many of the source's sessions were left out."""
    ephemerals_dropped: int
    """How many ephemeral nodes went with them."""
    old_files: str | None = None
    """After a recovery in place: the folder that keeps the survivor's files."""


def restore(
    backup: _PathLike, config: MemberConfig, *, above_token: int = 0, progress: _Progress = lambda size: None
) -> Restored:
    """Fill one member's empty data directory from a backup. `config.peers` is the new membership.

    With `discover`, the member is at first the only one, and takes on the empty replicas that it finds.
    Fencing tokens will also be above `above_token`. `progress` is called with the size of each piece written.
    """
    return found_ensemble(read_backup(Path(backup)), config, above_token, progress)


def fresh_epoch(stored: Stored, above_token: int, now: float) -> int:
    if (behind := stored.state.time_ms / 1000 - now) > CLOCK_SKEW_SECONDS and not above_token:
        raise ConfigurationError(
            f"this machine's clock is {behind:.0f} s behind the last stored write; "
            "set it right, since new fencing tokens depend on it, or give the highest one (--above-token)"
        )
    by_clock = math.ceil(now) - CLOCK_ORIGIN
    # A margin must not itself put the epoch ahead of the clock, or the next founding would start below it.
    margin = EPOCH_MARGIN if stored.epoch > by_clock + EPOCH_MARGIN else 1
    epoch = max(by_clock, stored.epoch + margin, epoch_of(above_token) + 1)
    if epoch > MAX_EPOCH:
        raise ConfigurationError(f"epoch {epoch} is over the limit; is the clock or the given token wrong?")
    return epoch


def found_ensemble(
    stored: Stored,
    config: MemberConfig,
    above_token: int,
    progress: _Progress,
    *,
    keep_sessions: bool = False,
) -> Restored:
    member, servers = founder(config)
    epoch = fresh_epoch(stored, above_token, now := time.time())
    with locked_directories(config.data_dir, config.log_dir) as (data, logs):
        refuse_if_marked(data, (IN_PLACE_MARKER,))
        if not member_files(data):  # or else it is refused, and the sessions stay
            lasting_promise.withdraw(config.data_dir)
        restored = found(
            data, logs, stored, member, servers, epoch, os.urandom, progress, keep_sessions=keep_sessions
        )
    use_up_the_second(now)
    return restored


def founder(config: MemberConfig) -> tuple[int, Mapping[int, Server]]:
    """The member's id, and the new ensemble's members."""
    member = new_member_id() if config.id is None else config.id
    # With `discover` it is the only voter, and puts its own address right once it runs.
    servers = config.peers or {member: Server(config.listen_address)}
    if servers[member].observer:
        raise ConfigurationError(f"member {member} is an observer; restore on a voter")
    return member, servers


def use_up_the_second(now: float) -> None:
    """So that no later restore takes its epoch from the same one."""
    time.sleep(max(0.0, math.ceil(now) - max(now, time.time())))


def found(
    data: Directory,
    logs: Directory,
    stored: Stored,
    member_id: int,
    servers: Mapping[int, Server],
    epoch: int,
    random_bytes: Callable[[int], bytes],
    progress: _Progress,
    *,
    keep_sessions: bool = False,
) -> Restored:
    state = stored.state
    sessions, nodes = len(state.sessions), len(state.tree.nodes)
    membership = EnsembleMembership(servers, int.from_bytes(random_bytes(7)) + 1)
    if not keep_sessions:
        drop_sessions(state, make_zxid(epoch, 0))
    _name_members(state, membership, make_zxid(epoch, 0))
    install(data, logs, member_id, state, membership, epoch, progress, random_bytes)
    left = len(state.tree.nodes)
    return Restored(stored.zxid, epoch, left, sessions - len(state.sessions), nodes - left)


def drop_sessions(state: Database, zxid: int) -> None:
    state.sessions.clear()
    for path in [path for paths in state.tree.ephemerals.values() for path in paths]:
        state.tree.delete(path, zxid)


def _name_members(state: Database, membership: EnsembleMembership, zxid: int) -> None:
    state.config_node.wanted = format_servers(membership.servers)
    state.config_node.take_effect(state.tree, state.config_node.wanted, zxid, state.time_ms)


def install(
    data: Directory,
    logs: Directory,
    member_id: int,
    state: Database,
    membership: EnsembleMembership,
    epoch: int,
    progress: _Progress,
    random_bytes: Callable[[int], bytes] = os.urandom,
) -> None:
    """A crash leaves the directories untouched, or marked as unfinished, or complete."""
    _clear_the_way(data, logs)
    with contextlib.closing(Storage(data, logs, member_id, snapshots_kept=1)) as storage:
        storage.open(random_bytes)
        storage.write([Epochs(epoch, epoch), BeginSnapshot(make_zxid(epoch, 0), membership.encode(), None)])
        for chunk in state.chunks():
            storage.write([SnapshotChunk(chunk)])
            progress(len(chunk))
        storage.write([FinishSnapshot()])
    data.remove(MARKER)
    data.sync()


def _clear_the_way(data: Directory, logs: Directory) -> None:
    """Mark the directory, or remove what an interrupted restore into the same two places wrote."""
    log_place = (
        logs.describe("").encode(errors="surrogateescape") if logs.describe("") != data.describe("") else b""
    )
    interrupted = False
    if MARKER in data.names():
        with contextlib.closing(data.open(MARKER)) as marker:
            interrupted = marker.read_at(0, marker.size()) == log_place
    for directory in (data, logs):
        for name in member_files(directory):
            if not interrupted:
                raise StartupError(
                    f"{directory.describe(name)} exists, and a restore or import never overwrites data; "
                    "`coordkit set-aside` moves the member's files out of the way"
                )
            directory.remove(name)
        directory.sync()
    if not interrupted:
        with contextlib.closing(data.create(MARKER)) as marker:
            marker.write_at(0, log_place)
            marker.sync()
        data.sync()


def member_files(directory: Directory) -> list[str]:
    return sorted(filter(_MEMBER_FILE.fullmatch, directory.names()))
