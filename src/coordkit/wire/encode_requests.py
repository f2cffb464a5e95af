"""The bodies of a client's requests. A `packed_path` has its length in front already."""

from collections.abc import Iterable, Iterator
from struct import Struct

from coordkit.wire.codes import Op
from coordkit.wire.jute import INT, LONG, MULTI_END, MULTI_HEADER, pack_buffer, pack_text, pack_vector

_FLAGS_AND_TTL = Struct(">iq")
WATCH_CHUNK_BYTES = 32 * 1024


def create(packed_path: bytes, data: bytes | None, packed_acl: bytes, mode: int, ttl_ms: int | None) -> bytes:
    tail = INT.pack(mode) if ttl_ms is None else _FLAGS_AND_TTL.pack(mode, ttl_ms)
    return b"".join((packed_path, pack_buffer(data), packed_acl, tail))


def set_data(packed_path: bytes, data: bytes | None, version: int) -> bytes:
    return b"".join((packed_path, pack_buffer(data), INT.pack(version)))


def multi(parts: Iterable[tuple[int, bytes]]) -> bytes:
    return b"".join([MULTI_HEADER.pack(op, False, -1) + body for op, body in parts]) + MULTI_END


def auth(scheme: str, credential: bytes) -> bytes:
    return INT.pack(0) + pack_text(scheme) + pack_buffer(credential)


def reconfig(joining: str | None, leaving: str | None, members: str | None, from_config: int) -> bytes:
    return pack_text(joining) + pack_text(leaving) + pack_text(members) + LONG.pack(from_config)


def set_watches(zxid: int, watches: Iterable[tuple[int, str]]) -> Iterator[tuple[int, bytes]]:
    """Opcodes and bodies that set `watches` again, in chunks that any server accepts.

    A watch is a path and the index of its list: data, exist, child, persistent or recursive.
    """
    lists: list[list[bytes]] = [[], [], [], [], []]
    size = 0
    for index, path in watches:
        lists[index].append(packed := pack_text(path))
        size += len(packed)
        if size >= WATCH_CHUNK_BYTES:
            yield _watch_chunk(zxid, lists)
            lists, size = [[], [], [], [], []], 0
    if size:
        yield _watch_chunk(zxid, lists)


def _watch_chunk(zxid: int, lists: list[list[bytes]]) -> tuple[int, bytes]:
    # Servers before 3.6 know only the first three lists.
    op, used = (Op.SET_WATCHES2, lists) if lists[3] or lists[4] else (Op.SET_WATCHES, lists[:3])
    return op, LONG.pack(zxid) + b"".join(map(pack_vector, used))
