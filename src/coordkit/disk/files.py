"""The file-system seam, and its real implementation. Every failure is an OSError."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Protocol

import filelock

from coordkit.base.fsync import sync_descriptor
from coordkit.base.system import open_private
from coordkit.errors import StartupError

SLOW_TO_FREE_BYTES = 16 << 20


class File(Protocol):
    def read_at(self, offset: int, size: int) -> bytes: ...

    def write_at(self, offset: int, data: bytes) -> None: ...

    def size(self) -> int: ...

    def truncate(self, size: int) -> None: ...

    def reserve(self, size: int) -> None:
        """A hint that the file will grow to `size`. It may be padded with zeros."""

    def sync(self) -> None: ...

    def close(self) -> None: ...


class Directory(Protocol):
    """Creating, renaming and removing are durable only after `sync`."""

    def describe(self, name: str) -> str: ...

    def names(self) -> list[str]: ...

    def create(self, name: str) -> File: ...

    def open(self, name: str) -> File: ...

    def rename(self, old: str, new: str) -> None: ...

    def remove(self, name: str) -> None: ...

    def folder(self, name: str) -> "Directory":
        """It is made if it is missing. A file is moved there by renaming it to `name/file`."""

    def sync(self) -> None: ...


class RealFile:
    def __init__(self, path: Path, mode: str) -> None:
        self._file = open(path, mode, buffering=0, opener=open_private)  # noqa: SIM115
        self._descriptor = self._file.fileno()
        self._name = str(path)

    def read_at(self, offset: int, size: int) -> bytes:
        self._file.seek(offset)
        data: bytes = self._file.read(size)
        return data

    def write_at(self, offset: int, data: bytes) -> None:
        try:
            written = 0
            while written < len(data):
                if sys.platform == "win32":
                    self._file.seek(offset + written)
                    written += self._file.write(data[written:])
                else:
                    written += os.pwrite(self._descriptor, data[written:], offset + written)
        except OSError as error:
            error.filename = self._name
            raise

    def size(self) -> int:
        return os.fstat(self._descriptor).st_size

    def truncate(self, size: int) -> None:
        self._file.truncate(size)

    def reserve(self, size: int) -> None:
        # A sync is cheaper when it does not also have to record a new length.
        if sys.platform == "linux":
            with suppress(OSError):  # not every file system can, and a full one fails the write itself
                start = self.size()
                os.posix_fallocate(self._descriptor, start, size - start)

    def sync(self) -> None:
        try:
            sync_descriptor(self._descriptor)
        except OSError as error:
            error.filename = self._name
            raise

    def close(self) -> None:
        self._file.close()


class RealDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path

    def describe(self, name: str) -> str:
        return str(self.path / name)

    def names(self) -> list[str]:
        return os.listdir(self.path)

    def create(self, name: str) -> File:
        return RealFile(self.path / name, "w+b")

    def open(self, name: str) -> File:
        return RealFile(self.path / name, "r+b")

    def rename(self, old: str, new: str) -> None:
        os.replace(self.path / old, self.path / new)

    def folder(self, name: str) -> Directory:
        (self.path / name).mkdir(0o700, exist_ok=True)
        return type(self)(self.path / name)

    def remove(self, name: str) -> None:
        path = self.path / name
        if sys.platform != "win32" and path.stat().st_size > SLOW_TO_FREE_BYTES:
            # The space is freed at the last close, which would hold up the log for tens of milliseconds.
            file = path.open("rb")
            path.unlink()
            threading.Thread(target=file.close, name="coordkit-purge", daemon=True).start()
        else:
            path.unlink()

    def sync(self) -> None:
        if sys.platform != "win32":  # which cannot open a directory
            descriptor = os.open(self.path, os.O_RDONLY)
            try:
                sync_descriptor(descriptor, with_metadata=True)
            finally:
                os.close(descriptor)


@contextmanager
def locked_directories(data_dir: Path, log_dir: Path | None = None) -> Iterator[tuple[Directory, Directory]]:
    """Create and lock a member's directories for snapshots and for the log, which may be one."""
    paths = Path(data_dir).resolve(), Path(log_dir or data_dir).resolve()
    with ExitStack() as stack:
        for path in dict.fromkeys(paths):
            try:
                _prepare(path)
                stack.enter_context(
                    filelock.FileLock(path / "lock", timeout=0, mode=0o600, thread_local=False)
                )
            except filelock.Timeout:
                raise StartupError(f"the data directory {path} is in use by another member") from None
            except OSError as error:
                raise StartupError(f"the data directory {path} cannot be used: {error.strerror}") from error
        yield RealDirectory(paths[0]), RealDirectory(paths[1])


def _prepare(path: Path) -> None:
    if any((path / "version-2").glob("*")):
        raise StartupError(
            f"the data directory {path} holds Apache ZooKeeper's data; "
            "give the member a new directory, and fill it from this one with `coordkit import`"
        )
    missing = [folder for folder in (path, *path.parents) if not folder.exists()]
    path.mkdir(0o700, parents=True, exist_ok=True)
    for folder in missing:
        RealDirectory(folder.parent).sync()
