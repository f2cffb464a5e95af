"""Reading a stopped ZooKeeper's directories: its newest snapshot, and the log from there on."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

from coordkit.admin.stored import Stored
from coordkit.admin.zookeeper import format as zk
from coordkit.admin.zookeeper.files import Progress, SnapshotEnd, read_log, read_snapshot
from coordkit.admin.zookeeper.replay import Replay
from coordkit.base.model import epoch_of, make_zxid
from coordkit.errors import DamagedDataError, ProtocolError, StartupError

_NAMES = {
    "snapshot": re.compile(r"snapshot\.([0-9a-f]{1,16})(\.gz|\.snappy)?"),
    "log": re.compile(r"log\.([0-9a-f]{1,16})"),
}
_USE_ANOTHER = "Import another member's directory that is as recent"


class _File(NamedTuple):
    zxid: int
    path: Path


def files_directory(directory: Path) -> Path:
    """Either a dataDir or the version-2 directory in it may be named."""
    inner = directory / zk.SUBDIRECTORY
    return (inner if inner.is_dir() else directory).resolve(strict=True)


def read_directories(
    data: Path, logs: Path, *, with_log: bool, check_digest: bool, progress: Progress
) -> tuple[Stored, bool]:
    """What they hold, and whether ZooKeeper's digest confirmed it."""
    with _unchanged(data, logs):
        snapshots, log_files, epoch = _files(data, "snapshot"), _files(logs, "log"), _epoch(data)
        if not snapshots:
            raise DamagedDataError(f"{data} holds no snapshot: is it the dataDir of ZooKeeper 3.5 or later?")
        snapshot, replay = snapshots[-1], Replay()
        advice = f"{_USE_ANOTHER}, or move this file away to start from the snapshot before it"
        with _naming(snapshot.path, advice):
            end = read_snapshot(snapshot.path, replay, progress)
        never_started = end.exported and epoch == epoch_of(snapshot.zxid)
        if with_log and not log_files and not never_started:
            raise DamagedDataError(
                f"{logs} holds no transaction log. Name ZooKeeper's dataLogDir with --log-dir; "
                "or use --no-log, if the snapshot is all that there is"
            )
        last = _replay_log(replay, snapshot, end, log_files if with_log else [], progress)
    if not with_log:
        replay.accept_fuzzy(end.zxid)
    if replay.zxid < end.zxid:
        raise DamagedDataError(
            f"{snapshot.path} holds writes up to zxid {end.zxid:#x}, and the log ends at {replay.zxid:#x}. "
            f"{_USE_ANOTHER}"
        )
    sources = snapshot.path if last == snapshot.path else f"{snapshot.path} with the log up to {last}"
    checked = check_digest and replay.expected_digest is not None
    if checked and not replay.matches_digest():
        raise DamagedDataError(
            f"{sources} gives a tree that does not match ZooKeeper's digest at zxid {replay.zxid:#x}. "
            f"{_USE_ANOTHER}, or accept this tree with --ignore-digest"
        )
    with _naming(sources, _USE_ANOTHER):
        return Stored(replay.finish(), replay.zxid, max(epoch, epoch_of(replay.zxid)), None), checked


def _replay_log(
    replay: Replay, snapshot: _File, end: SnapshotEnd, logs: list[_File], progress: Progress
) -> Path:
    """Returns the last file that added something."""
    replay.zxid, last = snapshot.zxid, snapshot.path
    if end.zxid == replay.zxid:
        replay.expected_digest = end.digest
    first = max((index for index, log in enumerate(logs) if log.zxid <= snapshot.zxid + 1), default=0)
    for _, path in logs[first:]:
        with _naming(path, _USE_ANOTHER):
            for zxid, transaction in read_log(path, progress):
                if zxid <= snapshot.zxid:
                    continue
                # A server that was sent a snapshot goes on in the same log, after a hole.
                opens_epoch = zxid == make_zxid(epoch_of(zxid), 1)
                if zxid <= replay.zxid or not (zxid == replay.zxid + 1 or opens_epoch):
                    raise ProtocolError(
                        f"it goes on at zxid {zxid:#x} after {replay.zxid:#x} in {last.name}, "
                        "so a log or a later snapshot is missing"
                    )
                replay.apply(transaction)
                last = path
                if zxid == end.zxid and replay.expected_digest is None:
                    replay.expected_digest = end.digest
    return last


@contextlib.contextmanager
def _naming(source: object, advice: str) -> Iterator[None]:
    try:
        yield
    except ProtocolError as error:
        raise DamagedDataError(f"{source} cannot be imported: {error}. {advice}") from error


def _files(directory: Path, kind: str) -> list[_File]:
    """Oldest first. A .tmp file is a snapshot that ZooKeeper had not finished receiving."""
    files = []
    for path in directory.glob(f"{kind}.*"):
        if found := _NAMES[kind].fullmatch(path.name):
            files.append(_File(int(found[1], 16), path))
        elif path.suffix != ".tmp":
            raise DamagedDataError(f"{path} is not a kind of {kind} that ZooKeeper 3.5 to 3.9 writes")
    return sorted(files)


def _epoch(data: Path) -> int:
    epochs = [0]
    for path in filter(Path.exists, (data / name for name in zk.EPOCH_FILES)):
        with path.open("rb") as file:
            text = file.read(20).strip()
        if not text.isdigit():
            raise DamagedDataError(f"{path} cannot be imported: it does not hold a number")
        epochs.append(int(text))
    return max(epochs)


@contextlib.contextmanager
def _unchanged(*directories: Path) -> Iterator[None]:
    """ZooKeeper takes no lock. A running one shows by the log that it has open, or by writing."""

    def listing() -> dict[Path, int]:
        return {path: path.lstat().st_mtime_ns for directory in directories for path in directory.iterdir()}

    before = listing()
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            for file in process.open_files() if process.name().startswith("java") else ():
                if Path(file.path) in before:
                    raise StartupError(f"{file.path} is open in process {process.pid}; stop ZooKeeper first")
    yield
    if changed := listing().items() ^ before.items():
        raise StartupError(f"{min(changed)[0]} changed while it was read; stop ZooKeeper first")
