"""Which files a data directory holds, and reading a member's state back from them.

Files are numbered by generation. `log.N` continues from the zxid of `snapshot.N`, and generation 0
needs no snapshot. A member's own snapshot starts the new log first and is written alongside, so
until it is complete the older generation still leads up to the new log. A snapshot from a leader
is written first, then its log is created, and renaming the snapshot makes both take effect.

`identity` names the member and the newest log in effect, so that losing that log is noticed. It also has the
directory's random id, which tells a voter from another process that uses its member id.

Reading changes nothing on disk. The log is read twice, so that it is never all in memory: first to
check it and find which entries were not truncated, then to hand those over one at a time.
"""

import re
from array import array
from collections.abc import Iterator
from contextlib import closing
from struct import Struct
from typing import NamedTuple

from coordkit.base.model import counter_of
from coordkit.disk.blocks import BlockReader
from coordkit.disk.files import Directory
from coordkit.disk.log import LogReader
from coordkit.disk.snapshot import SnapshotReader
from coordkit.errors import DamagedDataError, StartupError
from coordkit.zab.interfaces import Epochs, Recovered, Truncate
from coordkit.zab.messages import Entry

IDENTITY = "identity"
IDENTITY_FIELDS = Struct(">qqq")
_IDENTITY_FIELDS_OF_VERSION_1 = Struct(">qq")
UNFINISHED = ".tmp"
OUR_UNFINISHED_FILE = re.compile(r"(identity|(log|snapshot)\.[0-9]{10})\.tmp")


def log_name(generation: int) -> str:
    return f"log.{generation:010}"


def snapshot_name(generation: int) -> str:
    return f"snapshot.{generation:010}"


def generations(directory: Directory, kind: str) -> list[int]:
    matches = (re.fullmatch(rf"{kind}\.([0-9]{{10}})", name) for name in directory.names())
    return sorted(int(found[1]) for found in matches if found)


class Survey(NamedTuple):
    recovered: Recovered
    generation: int  # of the log to go on with; -1 in a new directory
    log_length: int
    identified: bool  # the identity file is up to date
    last_zxid: int


def is_blank(data: Directory, logs: Directory) -> bool:
    """Whether a member has started here, and has promised and logged nothing.

    Its ids are then not worth keeping: every machine made from one image would have them.
    """
    if generations(data, "snapshot") or generations(logs, "log") != [0] or _read_identity(data)[1] > 0:
        return False
    with closing(logs.open(log_name(0))) as file:
        records = LogReader(file, logs.describe(log_name(0))).records()
        return all(record == Epochs(0, 0) for record in records)


def stored_member_id(data: Directory, logs: Directory) -> int | None:
    """A first start that was cut short leaves a log, and no identity."""
    if is_blank(data, logs):
        return None
    member_id, present = _read_identity(data)[0], generations(logs, "log")
    if member_id is not None or not present:
        return member_id
    with closing(logs.open(name := log_name(present[0]))) as file:
        return LogReader(file, logs.describe(name)).header.member_id


def _read_identity(data: Directory) -> tuple[int | None, int, int]:
    """The member's id, the newest generation, and the directory's id or 0."""
    if IDENTITY not in data.names():
        return None, -1, 0
    with closing(data.open(IDENTITY)) as file:
        reader = BlockReader(file, data.describe(IDENTITY), b"self")
        if reader.version == 1:
            member_id, newest, directory_id = *reader.next_fields(_IDENTITY_FIELDS_OF_VERSION_1), 0
        else:
            member_id, newest, directory_id = reader.next_fields(IDENTITY_FIELDS)
    return member_id, newest, directory_id


def survey(data: Directory, logs: Directory, member_id: int) -> Survey:
    """The snapshot's chunks and the log's entries are read as they are consumed, so write nothing before."""
    owner, newest, directory_id = _read_identity(data)
    _check_owner(owner, member_id, data.describe(IDENTITY))
    snapshots, present = generations(data, "snapshot"), generations(logs, "log")
    if owner is None and not snapshots and not present:
        return Survey(Recovered(Epochs(0, 0), 0, None, iter(()), [], 0), -1, 0, False, 0)
    first = max(snapshots, default=0)
    last = max([first, *present])
    if last > first and snapshot_name(last) + UNFINISHED in data.names():
        with closing(logs.open(log_name(last))) as file:
            if LogReader(file, logs.describe(log_name(last))).header.needs_snapshot:
                last -= 1  # a leader's snapshot that never took effect
    last = max(last, newest)
    replay = _Replay(logs, range(first, last + 1))
    for generation in range(first, last + 1):
        name = log_name(generation)
        if generation not in present:
            also = f", or {data.describe(snapshot_name(present[0]))}," if present and not snapshots else ""
            raise DamagedDataError(f"{logs.describe(name)}{also} is missing")
        with closing(logs.open(name)) as file:
            reader = LogReader(file, logs.describe(name))
            _check_owner(reader.header.member_id, member_id, logs.describe(name))
            if reader.header.needs_snapshot and generation != first:
                raise DamagedDataError(f"{data.describe(snapshot_name(generation))} is missing")
            replay.read(reader, generation, is_first=generation == first)
    recovered = Recovered(
        replay.epochs, replay.base_zxid, None, iter(()), replay, replay.committed, directory_id
    )
    if snapshots:
        recovered = _with_snapshot(recovered, data, snapshot_name(first))
    return Survey(recovered, last, reader.offset, newest == last and directory_id != 0, replay.last_zxid)


def check_identified(data: Directory, last_zxid: int) -> None:
    """With a new id it would hold no seat, and a member without peers could never be given one."""
    if IDENTITY not in data.names() and counter_of(last_zxid):
        raise DamagedDataError(
            f"{data.describe(IDENTITY)} is missing, so newer logs may be too; `coordkit recover` goes on "
            "from what is left"
        )


def _check_owner(owner: int | None, member_id: int, name: str) -> None:
    if owner not in (None, member_id):
        raise StartupError(f"{name} belongs to member {owner}, and this is member {member_id}")


def _with_snapshot(recovered: Recovered, data: Directory, name: str) -> Recovered:
    def chunks() -> Iterator[bytes]:
        with closing(data.open(name)) as file:
            yield from SnapshotReader(file, data.describe(name)).chunks()

    with closing(data.open(name)) as file:
        reader = SnapshotReader(file, data.describe(name))
    if reader.zxid != recovered.snapshot_zxid:
        raise reader.damage(
            f"it ends at {reader.zxid:#x}, and its log starts at {recovered.snapshot_zxid:#x}"
        )
    return recovered._replace(membership=reader.membership, chunks=chunks())


class _Replay:
    """`read` each generation in turn, then iterate over the entries that stand."""

    def __init__(self, logs: Directory, generations: range) -> None:
        self._logs = logs
        self._generations = generations
        self.epochs = Epochs(0, 0)
        self.base_zxid = self.committed = 0
        self._entries_read = 0
        # Of each entry that stands. A zxid may be logged twice, with a truncation between.
        self._zxids, self._positions = array("q"), array("q")

    def __iter__(self) -> Iterator[Entry]:
        logged = enumerate(self._logged_entries())
        for wanted in self._positions:
            entry = next((entry for position, entry in logged if position == wanted), None)
            if entry is None:
                raise DamagedDataError(f"the log in {self._logs.describe('')} changed while it was read")
            yield entry

    def _logged_entries(self) -> Iterator[Entry]:
        for name in map(log_name, self._generations):
            with closing(self._logs.open(name)) as file:
                records = LogReader(file, self._logs.describe(name)).records()
                yield from (record for record in records if isinstance(record, Entry))

    @property
    def last_zxid(self) -> int:
        return self._zxids[-1] if self._zxids else self.base_zxid

    def read(self, reader: LogReader, generation: int, *, is_first: bool) -> None:
        header = reader.header
        if header.generation != generation:
            raise reader.damage(f"it is generation {header.generation} under another name")
        if is_first:
            self.base_zxid = header.base_zxid
        self._truncate(reader, header.base_zxid)
        self.committed = max(self.committed, header.base_zxid)
        for record in reader.records():
            if isinstance(record, Epochs):
                self.epochs = record
            elif isinstance(record, Truncate):
                self._truncate(reader, record.zxid)
            elif record.previous == self.last_zxid:
                self._zxids.append(record.zxid)
                self._positions.append(self._entries_read)
                self._entries_read += 1
                self.committed = max(self.committed, record.committed)
            else:
                raise reader.damage(f"entry {record.zxid:#x} does not follow {self.last_zxid:#x}")

    def _truncate(self, reader: LogReader, zxid: int) -> None:
        while self._zxids and self.last_zxid > zxid:
            del self._zxids[-1], self._positions[-1]
        if self.last_zxid != zxid:
            raise reader.damage(f"it continues from {zxid:#x}, which the log before it does not reach")
