"""Disks that misbehave: one that forgets what was not synced, and a wrapper that makes any disk fail."""

import errno
from collections.abc import Callable
from random import Random

from coordkit.disk import aside
from coordkit.disk.files import Directory, File
from coordkit.disk.memory import MemoryDirectory, MemoryFile

SECTOR_BYTES = 512


class VolatileFile(MemoryFile):
    """`content` is what the page cache shows; `durable` is what is certain to be on the disk."""

    def __init__(self) -> None:
        super().__init__()
        self.durable = MemoryFile()
        self._unsynced: list[tuple[int, bytes | None]] = []  # a write, or a new length

    def write_at(self, offset: int, data: bytes) -> None:
        super().write_at(offset, data)
        self._unsynced.append((offset, data))

    def truncate(self, size: int) -> None:
        super().truncate(size)
        self._unsynced.append((size, None))

    def sync(self) -> None:
        for offset, data in self._unsynced:
            if data is None:
                self.durable.truncate(offset)
            else:
                self.durable.write_at(offset, data)
        self._unsynced.clear()

    def fail_sync(self) -> None:
        """As on Linux, the writes stay readable, and no later sync takes them to the disk."""
        self._unsynced = [(size, data) for size, data in self._unsynced if data is None]

    def drop_clean_pages(self) -> None:
        """What a failed sync left readable is gone."""
        self.content, unsynced, self._unsynced = self.durable.content.copy(), self._unsynced, []
        for offset, data in unsynced:
            self.truncate(offset) if data is None else self.write_at(offset, data)

    def lose_power(self, rng: Random, survival: float) -> None:
        for offset, data in self._unsynced:
            if data is None:
                if rng.random() < survival:
                    self.durable.truncate(offset)
                continue
            start, end = offset, offset + len(data)
            while start < end:
                stop = min(end, start - start % SECTOR_BYTES + SECTOR_BYTES)
                self._land(rng, survival, start, data[start - offset : stop - offset])
                start = stop
        self._unsynced.clear()
        self.content = self.durable.content.copy()

    def _land(self, rng: Random, survival: float, offset: int, piece: bytes) -> None:
        """A piece that overwrites bytes lands whole or not at all. A new one may be cut, or be junk."""
        if rng.random() < survival:
            self.durable.write_at(offset, piece)
        elif survival and offset >= self.durable.size() and rng.random() < 0.5:
            kept = rng.randrange(len(piece))
            self.durable.write_at(offset, piece[:kept] + rng.choice([b"", rng.randbytes(len(piece) - kept)]))


class VolatileDirectory(MemoryDirectory):
    """Each unsynced change of names survives a power cut or not, on its own. A rename is atomic."""

    def __init__(self) -> None:
        super().__init__()
        self._durable: dict[str, MemoryFile] = {}
        self._unsynced: list[tuple[str | None, str | None, MemoryFile]] = []  # old name, new name, file

    def create(self, name: str) -> MemoryFile:
        self.files[name] = file = VolatileFile()
        self._unsynced.append((None, name, file))
        return file

    def rename(self, old: str, new: str) -> None:
        super().rename(old, new)
        self._unsynced.append((old, new, self.files[new]))

    def remove(self, name: str) -> None:
        self._unsynced.append((name, None, self.files.pop(name)))

    def sync(self) -> None:
        self._durable = self.files.copy()
        self._unsynced.clear()

    def lose_power(self, rng: Random, survival: float) -> None:
        """Each unsynced piece survives with the chance `survival`."""
        for old, new, file in self._unsynced:
            if rng.random() < survival:
                if old is not None and self._durable.get(old) is file:
                    del self._durable[old]
                if new is not None:
                    self._durable[new] = file
        self.files = self._durable.copy()
        self._unsynced.clear()
        for file in self.files.values():
            assert isinstance(file, VolatileFile)
            file.lose_power(rng, survival)


class Disk:
    """A member's directories, with a switch for a full disk and a hook before every change.

    `before_step` is told the operation and the file's name. What it raises comes out of the operation.
    """

    def __init__(self, data: Directory, logs: Directory | None = None) -> None:
        self.directories = [data] if logs is None or logs is data else [data, logs]
        self.data: Directory = _HookedDirectory(self, data)
        self.logs: Directory = _HookedDirectory(self, self.directories[-1])
        self.full = False
        self.before_step: Callable[[str, str], None] | None = None

    def step(self, operation: str, name: str) -> None:
        if self.before_step:
            self.before_step(operation, name)
        if self.full and operation in ("create", "write"):
            raise OSError(errno.ENOSPC, "No space left on device", name)

    def lose_power(self, rng: Random, survival: float) -> None:
        """Only a VolatileDirectory loses anything."""
        for directory in self.directories:
            if isinstance(directory, VolatileDirectory):
                directory.lose_power(rng, survival)

    def drop_clean_pages(self) -> None:
        for directory in self.directories:
            for file in directory.files.values() if isinstance(directory, VolatileDirectory) else ():
                assert isinstance(file, VolatileFile)
                file.drop_clean_pages()

    def wipe(self) -> None:
        for directory in self.directories:
            for name in directory.names():
                if name.startswith((aside.SET_ASIDE, aside.BEFORE_RECOVERY)):
                    folder = directory.folder(name)
                    for file in folder.names():
                        folder.remove(file)
                elif name != "lock":
                    directory.remove(name)
            directory.sync()


class _HookedFile:
    def __init__(self, disk: Disk, file: File, name: str) -> None:
        self._step, self._file, self._name = disk.step, file, name

    def read_at(self, offset: int, size: int) -> bytes:
        return self._file.read_at(offset, size)

    def write_at(self, offset: int, data: bytes) -> None:
        self._step("write", self._name)
        self._file.write_at(offset, data)

    def size(self) -> int:
        return self._file.size()

    def truncate(self, size: int) -> None:
        self._step("truncate", self._name)
        self._file.truncate(size)

    def reserve(self, size: int) -> None:
        self._file.reserve(size)

    def sync(self) -> None:
        try:
            self._step("sync", self._name)
        except OSError:
            if isinstance(self._file, VolatileFile):
                self._file.fail_sync()
            raise
        self._file.sync()

    def close(self) -> None:
        self._file.close()


class _HookedDirectory:
    def __init__(self, disk: Disk, directory: Directory) -> None:
        self._disk, self._directory = disk, directory

    def describe(self, name: str) -> str:
        return self._directory.describe(name)

    def names(self) -> list[str]:
        return self._directory.names()

    def create(self, name: str) -> File:
        self._disk.step("create", name)
        return _HookedFile(self._disk, self._directory.create(name), name)

    def open(self, name: str) -> File:
        return _HookedFile(self._disk, self._directory.open(name), name)

    def rename(self, old: str, new: str) -> None:
        self._disk.step("rename", old)
        self._directory.rename(old, new)

    def remove(self, name: str) -> None:
        self._disk.step("remove", name)
        self._directory.remove(name)

    def folder(self, name: str) -> Directory:
        return _HookedDirectory(self._disk, self._directory.folder(name))

    def sync(self) -> None:
        self._disk.step("sync", "")
        self._directory.sync()
