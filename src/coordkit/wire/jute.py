"""Jute, ZooKeeper's encoding: big-endian numbers, and buffers and vectors behind a length."""

from collections.abc import Callable, Collection, Iterable
from struct import Struct
from typing import Any, TypeVar

from coordkit.base.model import ACL, Id, Stat
from coordkit.errors import ProtocolError

T = TypeVar("T")

INT = Struct(">i")
LONG = Struct(">q")
STAT = Struct(">qqqqiiiqiiq")
REQUEST_HEADER = Struct(">iii")  # frame length, xid, opcode
REPLY_HEADER = Struct(">iiqi")  # frame length, xid, zxid, error code
MULTI_HEADER = Struct(">i?i")  # opcode, done, error code
MULTI_END = MULTI_HEADER.pack(-1, True, -1)
NULL = INT.pack(-1)


def pack_buffer(data: bytes | None) -> bytes:
    return NULL if data is None else INT.pack(len(data)) + data


def pack_text(text: str | None) -> bytes:
    return NULL if text is None else pack_buffer(text.encode())


def pack_vector(packed_items: Collection[bytes]) -> bytes:
    return INT.pack(len(packed_items)) + b"".join(packed_items)


def pack_buffers(items: Iterable[bytes]) -> bytes:
    pack = INT.pack
    return pack_vector([pack(len(item)) + item for item in items])


def pack_id(identity: Id) -> bytes:
    return pack_text(identity.scheme) + pack_text(identity.id)


def pack_acl(acl: Iterable[ACL]) -> bytes:
    return pack_vector([INT.pack(entry.perms) + pack_id(entry.id) for entry in acl])


class Reader:
    """A cursor over `data[offset:end]`. Reading past the end raises ProtocolError."""

    __slots__ = ("data", "end", "offset")

    def __init__(self, data: bytes, offset: int = 0, end: int | None = None) -> None:
        self.data = data
        self.offset = offset
        self.end = len(data) if end is None else end

    @property
    def exhausted(self) -> bool:
        return self.offset >= self.end

    def unpack(self, layout: Struct) -> tuple[Any, ...]:
        start = self.offset
        self.offset = start + layout.size
        if self.offset > self.end:
            raise ProtocolError("a record ends too early")
        return layout.unpack_from(self.data, start)

    def take(self, size: int) -> bytes:
        start = self.offset
        self.offset = stop = start + size
        if size < 0 or stop > self.end:
            raise ProtocolError(f"a length of {size} does not fit its record")
        return self.data[start:stop]

    def rest(self) -> bytes:
        return self.take(self.end - self.offset)

    def int32(self) -> int:
        value: int = self.unpack(INT)[0]
        return value

    def int64(self) -> int:
        value: int = self.unpack(LONG)[0]
        return value

    def boolean(self) -> bool:
        return self.take(1) != b"\0"

    def nullable_buffer(self) -> bytes | None:
        start = self.offset
        return self.buffer() or (None if self.data.startswith(NULL, start) else b"")

    def buffer(self) -> bytes:
        start = self.offset + 4
        if start <= self.end and 0 <= (size := INT.unpack_from(self.data, start - 4)[0]) <= self.end - start:
            self.offset = stop = start + size
            return self.data[start:stop]
        return b"" if (size := self.int32()) == -1 else self.take(size)

    def text(self) -> str:
        return self.buffer().decode(errors="replace")

    def vector(self, read_item: Callable[[], T]) -> list[T]:
        count = self.int32()
        if not -1 <= count <= self.end - self.offset:
            raise ProtocolError(f"a count of {count} does not fit its record")
        return [read_item() for _ in range(count)]

    def stat(self) -> Stat:
        return Stat._make(self.unpack(STAT))

    def identity(self) -> Id:
        return Id(self.text(), self.text())

    def acl(self) -> list[ACL]:
        return self.vector(lambda: ACL(self.int32(), self.identity()))
