"""Carrying out a member's disk writes, in order. It blocks, and one thread at a time may use it."""

import os
from collections.abc import Callable, Iterable
from contextlib import closing

from coordkit.disk import aside, layout
from coordkit.disk.blocks import MAGIC_BYTES, block, magic
from coordkit.disk.files import Directory
from coordkit.disk.layout import UNFINISHED, log_name, snapshot_name
from coordkit.disk.log import LogHeader, LogWriter, Record
from coordkit.disk.snapshot import SnapshotWriter
from coordkit.zab.interfaces import (
    BeginSnapshot,
    DiskWrite,
    Epochs,
    FinishSnapshot,
    Recovered,
    Remains,
    SetAside,
    SnapshotChunk,
    Unsynced,
)
from coordkit.zab.messages import Entry


class Storage:
    """After an OSError the state on disk is unknown, and only `close` may be called."""

    def __init__(self, data: Directory, logs: Directory, member_id: int, snapshots_kept: int = 2) -> None:
        # Whatever was written to the log and not yet synced may be gone after that, even without a power cut.
        self.on_failed_sync: Callable[[], None] = lambda: None
        self._data = data
        self._logs = logs
        self._member_id = member_id
        self._snapshots_kept = snapshots_kept  # 0 keeps all
        self._directory_id = 0
        self._generation = -1
        self._epochs = Epochs(0, 0)
        self._log: LogWriter | None = None
        self._snapshot: SnapshotWriter | None = None
        self._snapshot_generation = 0
        self._snapshot_zxid = 0

    def open(self, random_bytes: Callable[[int], bytes] = os.urandom) -> Recovered:
        """A directory that has no id yet, or is blank, is given one."""
        if layout.is_blank(self._data, self._logs):
            for directory, name in (self._data, layout.IDENTITY), (self._logs, log_name(0)):
                if name in directory.names():
                    directory.remove(name)
                directory.sync()
        found = layout.survey(self._data, self._logs, self._member_id)
        layout.check_identified(self._data, found.last_zxid)
        self._generation, self._epochs = found.generation, found.recovered.epochs
        self._directory_id = found.recovered.directory_id or _new_directory_id(random_bytes)
        for generation in layout.generations(self._logs, "log"):
            if generation > self._generation:
                self._logs.remove(log_name(generation))
        # A killed process may have left renames that are visible but not yet durable.
        for directory in (self._logs, self._data):
            directory.sync()
            for name in filter(layout.OUR_UNFINISHED_FILE.fullmatch, directory.names()):
                directory.remove(name)
        if self._generation < 0:
            self._start_log(0, (), needs_snapshot=False)
        else:
            name = log_name(self._generation)
            self._log = LogWriter.resume(
                self._logs.open(name), self._logs.describe(name), found.log_length, self.on_failed_sync
            )
        if not found.identified:
            self._write_identity()
        return found.recovered._replace(directory_id=self._directory_id)

    def open_as_empty(self, random_bytes: Callable[[int], bytes] = os.urandom) -> Recovered:
        """Touches nothing. The first write must be a SetAside."""
        self._generation, self._epochs = -1, Epochs(0, 0)
        self._directory_id = _new_directory_id(random_bytes)
        return Recovered(self._epochs, 0, None, iter(()), [], 0, self._directory_id)

    def remains(self) -> Remains:
        return aside.remains(self._data, self._logs)

    def set_aside_folders(self) -> list[str]:
        return [self._data.describe(name) for name in aside.folders(self._data, aside.SET_ASIDE)]

    def next_folder(self) -> str:
        return self._data.describe(aside.next_folder(self._data, aside.SET_ASIDE))

    def _set_aside(self, why: str) -> None:
        assert self._generation < 0, "only a storage that was opened as empty"
        aside.set_aside(self._data, self._logs, aside.next_folder(self._data, aside.SET_ASIDE), why)
        self._write_identity()  # first, so that the empty log never stands under the old directory's id
        self._start_log(0, (), needs_snapshot=False)

    def _write_identity(self) -> None:
        fields = layout.IDENTITY_FIELDS.pack(self._member_id, max(self._generation, 0), self._directory_id)
        with closing(self._data.create(layout.IDENTITY + UNFINISHED)) as file:
            file.write_at(0, magic(b"self") + block(MAGIC_BYTES, fields))
            file.sync()
        _put_in_place(self._data, layout.IDENTITY)

    def write(self, writes: Iterable[DiskWrite]) -> None:
        """Neighbouring log records share one block and one sync. A failure is never retried (rule 16)."""
        records: list[Record] = []
        for write in writes:
            if type(write) is Entry:
                records.append(write)
            elif isinstance(write, SnapshotChunk):
                assert self._snapshot
                self._snapshot.add(write.data)
            elif isinstance(write, BeginSnapshot):
                self._append(records)
                self._begin_snapshot(write)
            elif isinstance(write, FinishSnapshot):
                self._append(records)
                self._finish_snapshot()
            elif isinstance(write, SetAside):
                self._set_aside(write.why)
            else:
                records.append(write)
                if isinstance(write, Epochs):
                    self._epochs = write
        self._append(records, sync=type(writes) is not Unsynced)

    def _append(self, records: list[Record], *, sync: bool = True) -> None:
        if records:
            assert self._log
            self._log.append(records, sync=sync)
            records.clear()

    def _start_log(self, base_zxid: int, tail: Iterable[Record], *, needs_snapshot: bool) -> None:
        if self._log:
            self._log.finish()
            self._log.close()
        self._generation += 1
        name = log_name(self._generation)
        header = LogHeader(self._member_id, self._generation, base_zxid, needs_snapshot)
        with closing(self._logs.create(name + UNFINISHED)) as file:
            length = LogWriter.start(file, header, [self._epochs, *tail])
        _put_in_place(self._logs, name)
        self._log = LogWriter(self._logs.open(name), length, self.on_failed_sync)

    def _begin_snapshot(self, begin: BeginSnapshot) -> None:
        if self._snapshot:
            self._snapshot.close()
            self._data.remove(snapshot_name(self._snapshot_generation) + UNFINISHED)
        self._snapshot_generation, self._snapshot_zxid = self._generation + 1, begin.zxid
        if begin.tail is not None:
            self._start_log(begin.zxid, begin.tail, needs_snapshot=False)
            self._write_identity()
        file = self._data.create(snapshot_name(self._snapshot_generation) + UNFINISHED)
        self._snapshot = SnapshotWriter(file, begin.zxid, begin.membership)

    def _finish_snapshot(self) -> None:
        assert self._snapshot
        self._snapshot.finish()
        self._snapshot.close()
        self._snapshot = None
        from_leader = self._snapshot_generation > self._generation
        if from_leader:
            self._data.sync()  # the unfinished snapshot is what marks the new log as not yet in effect
            self._start_log(self._snapshot_zxid, (), needs_snapshot=True)
        _put_in_place(self._data, snapshot_name(self._snapshot_generation))
        if from_leader:
            self._write_identity()
        if self._snapshots_kept:
            self._purge()

    def _purge(self) -> None:
        """Only once a snapshot is durable (rule 18)."""
        oldest_kept = layout.generations(self._data, "snapshot")[-self._snapshots_kept :][0]
        for directory, kind, name in (self._data, "snapshot", snapshot_name), (self._logs, "log", log_name):
            for generation in layout.generations(directory, kind):
                if generation < oldest_kept:
                    directory.remove(name(generation))

    def close(self) -> None:
        for writer in (self._log, self._snapshot):
            if writer:
                writer.close()
        self._log = self._snapshot = None


def _new_directory_id(random_bytes: Callable[[int], bytes]) -> int:
    return int.from_bytes(random_bytes(7)) + 1


def _put_in_place(directory: Directory, name: str) -> None:
    directory.rename(name + UNFINISHED, name)
    directory.sync()
