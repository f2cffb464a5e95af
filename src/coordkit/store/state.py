"""Everything that is replicated, and its encoding as a snapshot."""

from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise, starmap
from struct import Struct, pack
from typing import Final

import attrs
from xxhash import xxh3_64_intdigest as checksum

from coordkit.errors import ProtocolError, WrongTreeError
from coordkit.store.config_node import ConfigNode
from coordkit.store.node import STAT_BYTES
from coordkit.store.tree import RESERVED, Tree
from coordkit.wire.jute import INT, LONG, Reader, pack_text

CHUNK_BYTES = 128 << 10
_SESSION = Struct(">iqq16s")
ENDING = -1  # as `attached_at`: no connection may have the session, which waits for its ephemerals to go


@attrs.define
class StoredSession:
    timeout_ms: int
    attached_at: int  # the zxid that gave it to its present connection
    last_active: int  # the zxid of its latest command
    password: bytes = attrs.field(repr=False)
    outcomes: dict[bytes, bytes] = attrs.field(factory=dict, repr=False)  # of its commits, by token
    seal: int = attrs.field(init=False, repr=False)  # since the digest, which members compare, omits sessions

    def __attrs_post_init__(self) -> None:
        self.seal = _seal(self.timeout_ms, self.attached_at, self.password)

    def begin_ending(self) -> None:
        self.seal += _seal(self.timeout_ms, ENDING, self.password)
        self.seal -= _seal(self.timeout_ms, self.attached_at, self.password)
        self.attached_at = ENDING


def _seal(timeout_ms: int, attached_at: int, password: bytes) -> int:
    return checksum(_SESSION.pack(timeout_ms, attached_at, 0, password))


class _Table:
    """The first byte of a chunk. The rest is a count, the lengths, then keys and values in turn."""

    GENERAL: Final = 0
    SESSIONS: Final = 1
    NODES: Final = 2
    ACLS: Final = 3
    LIFETIMES: Final = 4
    LINES: Final = 5  # these two are empty before version 3 of the rules
    OUTCOMES: Final = 6


class Database:
    def __init__(self) -> None:
        self.tree = Tree()
        self.sessions: dict[int, StoredSession] = {}
        self.config_node = ConfigNode()
        self.time_ms = 0  # of the latest entry
        self.rules = 1  # the version that the latest entry was applied under

    @property
    def digest(self) -> int:
        """Equal on all members that have applied the same entries. It takes constant time."""
        return (self.tree.digest + (len(self.sessions) << 32) + self.config_node.version) % 2**63

    def forget_extensions(self) -> None:
        """Leave nothing that an earlier version of the rules does not know."""
        for path in list(self.tree.lines):
            self.tree.drop_line(path)
        for session in self.sessions.values():
            session.outcomes.clear()

    def chunks(self) -> Iterator[bytes]:
        """The state as it is now. Only shallow copies are made at once.

        The tree's digest is worked out afresh on the way. If it is not the one that the writes have added up
        to, this raises WrongTreeError in place of its end, so that nobody takes the chunks for a whole.
        """
        config_node, tree = self.config_node, self.tree
        general = LONG.pack(self.time_ms) + LONG.pack(config_node.version)
        general += pack_text(config_node.current) + pack_text(config_node.wanted) + INT.pack(self.rules)
        sessions = [
            (session_id, s.timeout_ms, s.attached_at, s.last_active, s.password, s.seal)
            for session_id, s in self.sessions.items()
        ]
        tables: dict[int, Iterable[tuple[bytes, bytes]]] = {
            _Table.GENERAL: [(b"", general)],
            _Table.SESSIONS: starmap(_session_row, sessions),
            _Table.NODES: tree.nodes.copy().items(),
            _Table.ACLS: tree.acls.copy().items(),
            _Table.LIFETIMES: ((path, LONG.pack(ttl)) for path, ttl in tree.lifetimes.copy().items()),
            _Table.LINES: ((path, LONG.pack(kind)) for path, kind in tree.lines.copy().items()),
            _Table.OUTCOMES: [
                (LONG.pack(session_id) + token, outcome)
                for session_id, session in self.sessions.items()
                for token, outcome in session.outcomes.items()
            ],
        }
        return _checked_chunks(tables, tree.digest)

    def restore(self, chunk: bytes) -> None:
        """Add one chunk to a state that started empty."""
        reader = Reader(chunk)
        table, count = reader.take(1)[0], reader.int32()
        if count % 2 or not 0 <= count <= len(chunk):
            raise ProtocolError("a snapshot chunk has an impossible count")
        bounds = list(accumulate(reader.unpack(Struct(f">{count}I")), initial=5 + 4 * count))
        if bounds[-1] != len(chunk):
            raise ProtocolError("a snapshot chunk has the wrong size")
        cells = iter([chunk[start:end] for start, end in pairwise(bounds)])
        rows = zip(cells, cells, strict=True)
        if table == _Table.NODES:
            put = self.tree.put
            for path, node in rows:
                if len(node) < 4 + STAT_BYTES:
                    raise ProtocolError("a node in a snapshot is too short")
                put(path, node, None, None)
        else:
            for key, value in rows:
                self._restore_row(table, key, Reader(value))

    def _restore_row(self, table: int, key: bytes, value: Reader) -> None:
        if table == _Table.GENERAL:
            self.time_ms, self.config_node.version = value.int64(), value.int64()
            self.config_node.current, self.config_node.wanted = value.text(), value.text()
            self.rules = 1 if value.exhausted else value.int32()
        elif table == _Table.SESSIONS:
            self.sessions[Reader(key).int64()] = StoredSession(*value.unpack(_SESSION))
        elif table == _Table.ACLS and key in self.tree.nodes:
            self.tree.put_acl(key, value.rest())
        elif table == _Table.LIFETIMES and key in self.tree.nodes:
            self.tree.put_lifetime(key, value.int64())
        elif table == _Table.LINES and key in self.tree.nodes:
            self.tree.put_line(key, value.int64())
        elif table == _Table.OUTCOMES and (session := self.sessions.get(Reader(key).int64())):
            session.outcomes[key[LONG.size :]] = value.rest()
        else:
            raise ProtocolError("a snapshot has a row that belongs nowhere")

    def check_restored(self) -> None:
        nodes = self.tree.nodes.keys()
        if not nodes >= RESERVED or not nodes >= self.tree.children.keys():
            raise ProtocolError("a snapshot lacks some of its nodes")


def _session_row(
    session_id: int, timeout_ms: int, attached_at: int, last_active: int, password: bytes, seal: int
) -> tuple[bytes, bytes]:
    if seal != _seal(timeout_ms, attached_at, password):
        raise WrongTreeError(f"session {session_id:#x} in its memory no longer matches its own checksum")
    return LONG.pack(session_id), _SESSION.pack(timeout_ms, attached_at, last_active, password)


def _checked_chunks(tables: dict[int, Iterable[tuple[bytes, bytes]]], digest: int) -> Iterator[bytes]:
    for table, rows in tables.items():
        for cells in _cells_by_chunk(rows):
            yield pack(f">Bi{len(cells)}I", table, len(cells), *map(len, cells)) + b"".join(cells)
            if table in (_Table.NODES, _Table.ACLS, _Table.LIFETIMES, _Table.LINES):
                digest -= sum(map(checksum, cells[1::2], map(checksum, cells[::2])))
    if digest:
        raise WrongTreeError("its tree in memory no longer matches its own digest")


def _cells_by_chunk(rows: Iterable[tuple[bytes, bytes]]) -> Iterator[list[bytes]]:
    cells: list[bytes] = []
    size = 0
    for row in rows:
        cells += row
        size += len(row[0]) + len(row[1])
        if size >= CHUNK_BYTES:
            yield cells
            cells, size = [], 0
    if cells:
        yield cells
