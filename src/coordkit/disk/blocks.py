"""What all our files are made of: a header with the format version, then checksummed blocks."""

from struct import Struct
from zlib import crc32

from coordkit.disk.files import File
from coordkit.errors import DamagedDataError, LaterFormatError

FORMAT_VERSION = 2
OLDEST_FORMAT_VERSION = 1
_MAGIC = Struct(">8s4sI")  # "coordkit", the kind of file, the format version
_BLOCK = Struct(">II")  # length, checksum
MAGIC_BYTES = _MAGIC.size
BLOCK_OVERHEAD = _BLOCK.size


def magic(kind: bytes) -> bytes:
    return _MAGIC.pack(b"coordkit", kind, FORMAT_VERSION)


def _checksum(offset: int, body: bytes) -> int:
    # Covers the length, and the position, so that neither zeros nor a misplaced block pass.
    return crc32(body, crc32(b"%d %d" % (offset, len(body))))


def block(offset: int, body: bytes) -> bytes:
    return _BLOCK.pack(len(body), _checksum(offset, body)) + body


class BlockReader:
    def __init__(self, file: File, name: str, kind: bytes) -> None:
        self._file = file
        self._name = name
        self.size = file.size()
        self.offset = 0
        head = file.read_at(0, MAGIC_BYTES)
        if len(head) < MAGIC_BYTES or head[:-4] != magic(kind)[:-4]:
            raise self.damage("it does not start as coordkit's files of this kind do")
        self.version: int = _MAGIC.unpack(head)[2]
        if not OLDEST_FORMAT_VERSION <= self.version <= FORMAT_VERSION:
            readable = f"{OLDEST_FORMAT_VERSION} to {FORMAT_VERSION}"
            error = self.damage(f"its format version is {self.version}, and this coordkit reads {readable}")
            raise LaterFormatError(*error.args) if self.version > FORMAT_VERSION else error
        self.offset = MAGIC_BYTES

    def damage(self, problem: str) -> DamagedDataError:
        return DamagedDataError(f"{self._name} cannot be read at offset {self.offset}: {problem}")

    def next_if_whole(self) -> bytes | None:
        start = self.offset + _BLOCK.size
        if start > self.size:
            return None
        length, checksum = _BLOCK.unpack(self._file.read_at(self.offset, _BLOCK.size))
        if start + length > self.size:
            return None
        body = self._file.read_at(start, length)
        if _checksum(self.offset, body) != checksum:
            return None
        self.offset = start + length
        return body

    def next(self) -> bytes:
        body = self.next_if_whole()
        if body is None:
            raise self.damage("a block is cut short or fails its checksum")
        return body

    def next_fields(self, layout: Struct) -> tuple[int, ...]:
        body = self.next()
        if len(body) != layout.size:
            raise self.damage("a header has the wrong size")
        return layout.unpack(body)
