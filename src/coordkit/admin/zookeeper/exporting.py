"""Writing a directory that ZooKeeper starts from: one snapshot that is not fuzzy, and the epochs.

The snapshot opens a new epoch, chosen as for a restore, so zxids go on above all that clients have seen.
"""

import contextlib
import errno
import os
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from coordkit.admin.recovering import read_survivor
from coordkit.admin.restoring import fresh_epoch
from coordkit.admin.stored import read_backup
from coordkit.admin.zookeeper import format as zk
from coordkit.base.model import Stat, make_zxid
from coordkit.base.private_file import create_private
from coordkit.disk.files import RealDirectory
from coordkit.errors import ConfigurationError
from coordkit.store.node import STAT_BYTES, creates_under
from coordkit.store.state import Database
from coordkit.store.tree import CONFIG, CONTAINER, ROOT
from coordkit.wire.jute import INT, LONG, STAT, pack_buffer

_DEFAULT_JUTE_MAXBUFFER = 0xFFFFF
_YEARS_APART = 1 << 55  # in a session id, the top bit of the time at which its server started


class Exported(NamedTuple):
    """What `export_zookeeper` wrote."""

    source_zxid: int
    """The id of the last write that was kept."""
    epoch: int
    """The leader's term that the new data starts from."""
    znodes: int
    """How many nodes it has."""
    sessions: int
    """How many sessions it has."""
    resumable_sessions: int
    """Those whose password ZooKeeper will accept. The others last for their timeout."""
    warnings: tuple[str, ...]
    """What the operator should know before starting ZooKeeper."""


def export_zookeeper(
    source: str | os.PathLike[str],
    directory: str | os.PathLike[str],
    *,
    log_dir: str | os.PathLike[str] | None = None,
    resume_sessions: bool | None = None,
    above_token: int = 0,
    progress: Callable[[int], object] = lambda size: None,
) -> Exported:
    """Write a backup, or a stopped member's data directory, as a `dataDir` for Apache ZooKeeper.

    `log_dir` is that member's, if it is separate. The data appears in `directory` whole or not at all, and
    never replaces any. `resume_sessions` lets clients resume the sessions that began on ZooKeeper, which is
    safe only if the source holds every write. It is the default for a data directory, and not for a backup.
    Other sessions keep their ephemeral nodes for one timeout. `progress` is called with the size of each
    piece written.
    """
    target, is_backup = Path(directory), not Path(source).is_dir()
    if target.name != zk.SUBDIRECTORY:
        target /= zk.SUBDIRECTORY
    if any(target.resolve().is_relative_to(Path(own).resolve()) for own in (source, log_dir or source)):
        raise ConfigurationError(f"{directory} is the member's own directory; export into a new one")
    if target.exists() and any(target.iterdir()):
        raise FileExistsError(errno.EEXIST, "it holds data already", str(target))
    stored = read_backup(Path(source)) if is_backup else read_survivor(source, log_dir)
    state, epoch = stored.state, fresh_epoch(stored, above_token, time.time())
    resumable = [key for key, held in state.sessions.items() if held.password == zk.session_password(key)]
    resumes = not is_backup if resume_sessions is None else resume_sessions
    new_ids = {} if resumes else _new_ids(state, resumable)
    with _new_directory(target) as unfinished:
        with create_private(unfinished / f"snapshot.{make_zxid(epoch, 0):x}") as file:
            checksum = zlib.adler32(b"")
            for piece in _snapshot(state, new_ids):
                checksum = zlib.adler32(piece, checksum)
                progress(file.write(piece))
            # No digest follows: 3.9 cannot read one while its digests are turned off.
            file.write(LONG.pack(checksum) + zk.END_MARK)
        for name in zk.EPOCH_FILES:
            with create_private(unfinished / name) as file:
                file.write(b"%d" % epoch)
    warnings = tuple(_warnings(state, bool(new_ids) and resume_sessions is None))
    counts = len(state.tree.nodes), len(state.sessions), len(resumable) - len(new_ids)
    return Exported(stored.zxid, epoch, *counts, warnings)


def _new_ids(state: Database, sessions: list[int]) -> dict[int, int]:
    """ZooKeeper computes a password from the id, so only another id keeps a session's client out."""
    taken, new_ids = {0, *state.sessions, *state.tree.ephemerals}, {}
    for old in sessions:
        new = old ^ _YEARS_APART
        while new in taken:
            new += 1
        taken.add(new)
        new_ids[old] = new
    return new_ids


@contextlib.contextmanager
def _new_directory(target: Path) -> Iterator[Path]:
    target.parent.mkdir(0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="export-unfinished-", dir=target.parent) as scratch:
        unfinished = Path(scratch) / target.name
        unfinished.mkdir(0o700)
        yield unfinished
        RealDirectory(unfinished).sync()
        with contextlib.suppress(FileNotFoundError):
            target.rmdir()
        unfinished.rename(target)
    RealDirectory(target.parent).sync()


def _snapshot(state: Database, new_ids: Mapping[int, int]) -> Iterator[bytes]:
    tree = state.tree
    yield zk.FILE_HEADER.pack(zk.SNAPSHOT_MAGIC, zk.FILE_VERSION, zk.EXPORTED) + INT.pack(len(state.sessions))
    for key, session in state.sessions.items():
        yield zk.SESSION.pack(new_ids.get(key, key), session.timeout_ms)
    numbers = {acl: number for number, acl in enumerate(dict.fromkeys(tree.acls.values()), 1)}
    yield INT.pack(len(numbers))
    yield from (LONG.pack(number) + acl for acl, number in numbers.items())
    for path in sorted(tree.nodes):  # which puts parents first
        node = tree.nodes[path]
        stat = Stat._make(STAT.unpack(node[-STAT_BYTES:]))
        owner, lifetime = new_ids.get(stat.ephemeralOwner, stat.ephemeralOwner), tree.lifetimes.get(path)
        if lifetime is not None:
            owner = zk.CONTAINER_OWNER if lifetime == CONTAINER else zk.TTL_OWNER + lifetime
        yield (
            pack_buffer(b"" if path == ROOT else path)
            + (pack_buffer(b"") if path == CONFIG else node[:-STAT_BYTES])  # ZooKeeper lists its own members
            + LONG.pack(numbers[tree.acls[path]] if path in tree.acls else zk.OPEN_ACL_NUMBER)
            + zk.STORED_STAT.pack(*stat[:5], creates_under(node), stat.aversion, owner, stat.pzxid)
        )
    yield zk.END_MARK


def _warnings(state: Database, could_resume: bool) -> Iterator[str]:
    if could_resume:
        yield (
            "A backup may lack locks that clients hold, so its sessions will expire. "
            "If nothing was written after it, export it with --resume-sessions."
        )
    if any(state.tree.lifetimes.values()):
        yield "The tree has TTL nodes. Start ZooKeeper with extendedTypesEnabled=true, or they never lapse."
    if (largest := max(map(len, state.tree.nodes.values()))) > _DEFAULT_JUTE_MAXBUFFER:
        yield f"Some nodes are large: start ZooKeeper with -Djute.maxbuffer={largest + 1024}."
