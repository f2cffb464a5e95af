"""A directory that lives in memory, for ensembles that need not outlive their process."""

import errno


class MemoryFile:
    def __init__(self) -> None:
        self.content = bytearray()

    def read_at(self, offset: int, size: int) -> bytes:
        return bytes(self.content[offset : offset + size])

    def write_at(self, offset: int, data: bytes) -> None:
        self.content += bytes(max(0, offset - len(self.content)))
        self.content[offset : offset + len(data)] = data

    def size(self) -> int:
        return len(self.content)

    def truncate(self, size: int) -> None:
        del self.content[size:]

    def reserve(self, size: int) -> None:
        pass

    def sync(self) -> None:
        pass

    def close(self) -> None:
        pass


class MemoryDirectory:
    def __init__(self) -> None:
        self.files: dict[str, MemoryFile] = {}

    def describe(self, name: str) -> str:
        return name

    def names(self) -> list[str]:
        return list(dict.fromkeys(name.partition("/")[0] for name in self.files))

    def create(self, name: str) -> MemoryFile:
        self.files[name] = file = MemoryFile()
        return file

    def open(self, name: str) -> MemoryFile:
        if name not in self.files:
            raise FileNotFoundError(errno.ENOENT, "No such file", name)
        return self.files[name]

    def rename(self, old: str, new: str) -> None:
        self.files[new] = self.files.pop(old)

    def remove(self, name: str) -> None:
        del self.files[name]

    def folder(self, name: str) -> "_MemoryFolder":
        return _MemoryFolder(self, f"{name}/")

    def sync(self) -> None:
        pass


class _MemoryFolder:
    """The files of a MemoryDirectory whose names have one prefix."""

    def __init__(self, top: MemoryDirectory, prefix: str) -> None:
        self._top, self._prefix = top, prefix

    def describe(self, name: str) -> str:
        return self._prefix + name

    def names(self) -> list[str]:
        return [name.removeprefix(self._prefix) for name in self._top.files if name.startswith(self._prefix)]

    def create(self, name: str) -> MemoryFile:
        return self._top.create(self._prefix + name)

    def open(self, name: str) -> MemoryFile:
        return self._top.open(self._prefix + name)

    def rename(self, old: str, new: str) -> None:
        self._top.rename(self._prefix + old, self._prefix + new)

    def remove(self, name: str) -> None:
        self._top.remove(self._prefix + name)

    def folder(self, name: str) -> "_MemoryFolder":
        return self._top.folder(self._prefix + name)

    def sync(self) -> None:
        self._top.sync()
