"""Moving a member's files into a folder of their own directory. Nothing here ever deletes one.

A folder is `KIND.N`. Its note is written last, so one without a note is unfinished, and is gone on with.
`identity` is copied and not moved: without it, what a crash left might pass for an older history.
"""

import re
from contextlib import closing, suppress

from coordkit.disk import layout
from coordkit.disk.files import Directory
from coordkit.disk.log import LogReader
from coordkit.disk.snapshot import SnapshotReader
from coordkit.errors import DamagedDataError, ProtocolError
from coordkit.zab.interfaces import Epochs, Remains
from coordkit.zab.membership import EnsembleMembership
from coordkit.zab.messages import Entry

SET_ASIDE = "set-aside"  # by a member that rejoins empty
BEFORE_RECOVERY = "before-recovery"
NOTE = "why.txt"
_HISTORY_FILE = re.compile(r"(log|snapshot)\.[0-9]{10}(\.tmp)?")


def folders(data: Directory, kind: str) -> list[str]:
    """The finished ones, oldest first."""
    matches = (re.fullmatch(rf"{kind}\.([0-9]+)", name) for name in data.names())
    numbers = sorted(int(found[1]) for found in matches if found)
    return [f"{kind}.{n}" for n in numbers if NOTE in data.folder(f"{kind}.{n}").names()]


def next_folder(data: Directory, kind: str) -> str:
    return f"{kind}.{max((int(name.partition('.')[2]) for name in folders(data, kind)), default=0) + 1}"


def set_aside(data: Directory, logs: Directory, name: str, why: str) -> None:
    """A log that is kept apart gets a folder of the same name in its own directory."""
    for directory in (logs, data):
        folder = directory.folder(name)
        directory.sync()
        for file in sorted(filter(_HISTORY_FILE.fullmatch, directory.names())):
            directory.rename(file, f"{name}/{file}")
        folder.sync()
        directory.sync()
    if layout.IDENTITY in data.names():
        with closing(data.open(layout.IDENTITY)) as identity:
            save(folder, layout.IDENTITY, identity.read_at(0, identity.size()))
    save(folder, NOTE, f"{why}\n".encode(errors="backslashreplace"))


def save(directory: Directory, name: str, content: bytes) -> None:
    """It appears whole or not at all."""
    with closing(directory.create(name + layout.UNFINISHED)) as file:
        file.write_at(0, content)
        file.sync()
    directory.rename(name + layout.UNFINISHED, name)
    directory.sync()


def remains(data: Directory, logs: Directory) -> Remains:
    """Reads each file as far as it can be read."""
    membership, epoch = None, 0
    snapshots, present = layout.generations(data, "snapshot"), layout.generations(logs, "log")
    for generation in sorted({*snapshots, *present}):
        if generation in snapshots:
            name = layout.snapshot_name(generation)
            with suppress(DamagedDataError), closing(data.open(name)) as file:
                membership = SnapshotReader(file, name).membership
        if generation in present:
            name = layout.log_name(generation)
            with suppress(DamagedDataError, ProtocolError), closing(logs.open(name)) as file:
                for record in LogReader(file, name).records():
                    if isinstance(record, Epochs):
                        epoch = record.current
                    elif isinstance(record, Entry) and record.is_membership:
                        membership = EnsembleMembership.decode(record.payload)
    return Remains(membership, epoch)
