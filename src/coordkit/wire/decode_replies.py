"""The bodies of a server's replies.

Each decoder reads `data[start:end]`, and raises ProtocolError if that is not a whole record. The
busiest ones do without a Reader.
"""

from collections.abc import Callable
from struct import Struct
from typing import Any, NamedTuple

from coordkit.base.model import ACL, Id, Stat
from coordkit.errors import ProtocolError
from coordkit.wire.codes import Op
from coordkit.wire.jute import INT, MULTI_HEADER, STAT, Reader

_EVENT = Struct(">ii")
_STAT_BYTES = STAT.size
_int_at = INT.unpack_from
_stat_at = STAT.unpack_from
_new_tuple = tuple.__new__


class FailedOp(NamedTuple):
    """A part of a multi that was not carried out."""

    code: int


def nothing(data: bytes, start: int, end: int) -> None:
    return None


def raw(data: bytes, start: int, end: int) -> bytes:
    return data[start:end]


def stat(data: bytes, start: int, end: int) -> Stat:
    if end - start < _STAT_BYTES:
        raise ProtocolError("a Stat ends too early")
    return _new_tuple(Stat, _stat_at(data, start))


def data_and_stat(data: bytes, start: int, end: int) -> tuple[bytes, Stat]:
    """Null data comes back empty."""
    if end - start >= 4 + _STAT_BYTES:
        size = _int_at(data, start)[0]
        start += 4
        stop = start if size == -1 else start + size
        if start <= stop <= end - _STAT_BYTES:
            return data[start:stop], _new_tuple(Stat, _stat_at(data, stop))
    raise ProtocolError("a node's data does not fit its record")


def nullable_data_and_stat(data: bytes, start: int, end: int) -> tuple[bytes | None, Stat]:
    reader = Reader(data, start, end)
    return reader.nullable_buffer(), reader.stat()


def _names_of_one_length(reader: Reader, count: int) -> list[str] | None:
    """The long lists, a lock's waiters or a queue's entries, can be split without a loop."""
    size = _int_at(reader.data, reader.offset)[0]
    end = reader.offset + count * (4 + size)
    if not size > 0 or end > reader.end or not (block := reader.data[reader.offset : end]).isascii():
        return None
    found = block.decode().split(block[:4].decode())[1:]
    if len(found) != count or set(map(len, found)) != {size}:
        return None
    reader.offset = end
    return found


def _names(reader: Reader) -> list[str]:
    count = reader.int32()
    if 4 < count <= reader.end - reader.offset and (alike := _names_of_one_length(reader, count)):
        return alike
    data, offset, end = reader.data, reader.offset, reader.end
    found = []
    for _ in range(count):
        start = offset + 4
        offset = start + _int_at(data, offset)[0] if start <= end else -1
        if not start <= offset <= end:
            raise ProtocolError("a name does not fit its record")
        found.append(data[start:offset].decode("utf-8", "replace"))
    reader.offset = offset
    return found


def names(data: bytes, start: int, end: int) -> list[str]:
    return _names(Reader(data, start, end))


def names_and_stat(data: bytes, start: int, end: int) -> tuple[list[str], Stat]:
    reader = Reader(data, start, end)
    return _names(reader), reader.stat()


def text(data: bytes, start: int, end: int) -> str:
    return Reader(data, start, end).text()


def buffer(data: bytes, start: int, end: int) -> bytes:
    return Reader(data, start, end).buffer()


def number(data: bytes, start: int, end: int) -> int:
    return Reader(data, start, end).int32()


def acl_and_stat(data: bytes, start: int, end: int) -> tuple[list[ACL], Stat]:
    reader = Reader(data, start, end)
    return reader.acl(), reader.stat()


def identities(data: bytes, start: int, end: int) -> list[Id]:
    reader = Reader(data, start, end)
    return reader.vector(reader.identity)


def event(data: bytes, start: int, end: int) -> tuple[int, int, str]:
    """Type, state and path."""
    reader = Reader(data, start, end)
    kind, state = reader.unpack(_EVENT)
    return kind, state, reader.text()


def _created(reader: Reader) -> str:
    path = reader.text()
    reader.stat()  # only some kinds of node come with one, so nobody can rely on it
    return path


_PARTS: dict[int, Callable[[Reader], Any]] = {
    Op.CREATE: Reader.text,
    Op.CREATE2: _created,
    Op.DELETE: lambda reader: True,
    Op.CHECK: lambda reader: True,
    Op.SET_DATA: Reader.stat,
    Op.GET_DATA: lambda reader: (reader.buffer(), reader.stat()),
    Op.GET_CHILDREN: _names,
    Op.ERROR: lambda reader: FailedOp(reader.int32()),
}


def multi(data: bytes, start: int, end: int) -> list[Any]:
    reader = Reader(data, start, end)
    results: list[Any] = []
    while True:
        op, done, _ = reader.unpack(MULTI_HEADER)
        if done:
            return results
        if op not in _PARTS:
            raise ProtocolError(f"a multi has a part of the unknown type {op}")
        results.append(_PARTS[op](reader))
