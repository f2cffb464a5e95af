"""ZooKeeper's tree, as its snapshot and transactions describe it.

A snapshot is fuzzy: it is written while transactions go on, so each node in it is from a moment of its own.
But a transaction states the values that result from it. Applying all of them from the snapshot's start, to
whichever nodes are there, therefore leaves every field as its last writer did. On the way a node may lack
its parent or its ACL, so those are checked only at the end.
"""

from collections import Counter, defaultdict
from functools import lru_cache
from struct import Struct

from coordkit.admin.zookeeper import format as zk
from coordkit.admin.zookeeper.format import STORED_STAT, StoredStat
from coordkit.base.model import ACL, Id, path_problem
from coordkit.errors import ProtocolError
from coordkit.store.access import OPEN_ACL, read_packed_acl
from coordkit.store.node import MAX_CREATES
from coordkit.store.state import Database, StoredSession
from coordkit.store.tree import CONTAINER, RESERVED, ROOT, Tree, split
from coordkit.wire.codes import Op
from coordkit.wire.jute import INT, LONG, STAT, Reader, pack_acl, pack_buffer

TRANSACTION_HEADER = Struct(">qiqqi")  # session id, xid, zxid, time, opcode
_DIGEST = Struct(">iq")  # version, value
_CREATE_SESSION, _DELETE_CONTAINER = -10, 20  # opcodes that no client sends
_CREATES = (Op.CREATE, Op.CREATE2, Op.CREATE_CONTAINER, Op.CREATE_TTL)
# For a node whose ACL is newer than the snapshot's table of them. It admits only the super user.
LOST_ACL = pack_acl([ACL(0, Id("world", "anyone"))])
_UNUSED_STAT = bytes(STORED_STAT.size)


@lru_cache(maxsize=1024)
def _normalized(acl: bytes) -> bytes:
    """Without null strings. To ZooKeeper, an empty ACL is an open one."""
    entries = Reader(acl).acl()
    return pack_acl(entries) if entries else OPEN_ACL


def read_acl(reader: Reader) -> bytes:
    return _normalized(read_packed_acl(reader))


class Replay:
    """What it cannot read or make sense of raises ProtocolError."""

    def __init__(self) -> None:
        self.sessions: dict[int, int] = {}  # their timeouts
        self.zxid = self.time_ms = 0  # of the latest transaction
        self.expected_digest: int | None = None  # ZooKeeper's, for the tree as it is now
        self._data: dict[bytes, bytes | None] = {}
        self._stats: dict[bytes, bytes] = {}
        self._acls: dict[bytes, bytes | None] = {}  # None: newer than the snapshot's table of ACLs
        self._owned: defaultdict[int, set[bytes]] = defaultdict(set)

    def put(self, path: bytes, data: bytes | None, acl: bytes | None, stat: bytes) -> None:
        if path in self._stats:
            self._drop(path)
        self._data[path], self._stats[path] = data, stat
        if acl != OPEN_ACL:
            self._acls[path] = acl
        if owner := LONG.unpack_from(stat, 44)[0]:
            self._owned[owner].add(path)

    def _drop(self, path: bytes) -> None:
        if stat := self._stat(path):
            del self._data[path], self._stats[path]
            self._acls.pop(path, None)
            if stat.owner:
                self._owned[stat.owner].remove(path)
                if not self._owned[stat.owner]:
                    del self._owned[stat.owner]

    def _stat(self, path: bytes) -> StoredStat | None:
        packed = self._stats.get(path)
        return StoredStat._make(STORED_STAT.unpack(packed)) if packed else None

    # Transactions

    def apply(self, transaction: bytes) -> None:
        reader = Reader(transaction)
        session_id, _, self.zxid, self.time_ms, opcode = reader.unpack(TRANSACTION_HEADER)
        if opcode == _CREATE_SESSION:
            self.sessions[session_id] = reader.int32()
        elif opcode == Op.CLOSE_SESSION:
            self._close_session(session_id, reader)
        elif opcode == Op.MULTI:
            parts = reader.vector(lambda: (reader.int32(), reader.buffer()))
            if all(part_opcode != Op.ERROR for part_opcode, _ in parts):
                for part_opcode, body in parts:
                    self._write(session_id, part_opcode, Reader(body))
        else:
            self._write(session_id, opcode, reader)
        if not reader.exhausted:
            version, digest = reader.unpack(_DIGEST)
            self.expected_digest = digest if version == zk.DIGEST_VERSION else None
        if not reader.exhausted:
            raise ProtocolError(f"a transaction of type {opcode} has fields that are not known")

    def _write(self, session_id: int, opcode: int, reader: Reader) -> None:
        if opcode == Op.ERROR:
            reader.int32()
            return
        if opcode == Op.CHECK:
            reader.buffer(), reader.int32()
            return
        self.expected_digest = None
        if opcode in _CREATES:
            self._create(session_id, opcode, reader)
        elif opcode in (Op.DELETE, _DELETE_CONTAINER):
            self._delete(reader.buffer())
        elif opcode in (Op.SET_DATA, Op.RECONFIG):
            path, data, version = reader.buffer(), reader.nullable_buffer(), reader.int32()
            if stat := self._stat(path):
                stat = stat._replace(mzxid=self.zxid, mtime=self.time_ms, version=version)
                self._data[path], self._stats[path] = data, STORED_STAT.pack(*stat)
        elif opcode == Op.SET_ACL:
            path, acl, version = reader.buffer(), read_acl(reader), reader.int32()
            if stat := self._stat(path):
                self.put(path, self._data[path], acl, STORED_STAT.pack(*stat._replace(aversion=version)))
        else:
            raise ProtocolError(f"a transaction is of the unknown type {opcode}")

    def _create(self, session_id: int, opcode: int, reader: Reader) -> None:
        path, data, acl = reader.buffer(), reader.nullable_buffer(), read_acl(reader)
        if opcode == Op.CREATE_CONTAINER:
            creates, owner = reader.int32(), zk.CONTAINER_OWNER
        elif opcode == Op.CREATE_TTL:
            creates, owner = reader.int32(), zk.TTL_OWNER + reader.int64() % zk.TTL_LIMIT
        else:
            owner, creates = session_id if reader.boolean() else 0, reader.int32()
        zxid, time_ms = self.zxid, self.time_ms
        self.put(path, data, acl, STORED_STAT.pack(zxid, zxid, time_ms, time_ms, 0, 0, 0, owner, zxid))
        if creates >= 0:  # once the counter has overflowed, ZooKeeper leaves the parent as it is
            self._touch_parent(path, creates)

    def _delete(self, path: bytes) -> None:
        self._drop(path)
        self._touch_parent(path, -(2**31))

    def _touch_parent(self, path: bytes, creates: int) -> None:
        parent = split(path)[0]
        if stat := self._stat(parent):
            stat = stat._replace(creates=max(stat.creates, creates), pzxid=max(stat.pzxid, self.zxid))
            self._stats[parent] = STORED_STAT.pack(*stat)

    def _close_session(self, session_id: int, reader: Reader) -> None:
        # From 3.6 its ephemerals are listed, unless that is turned off. No list is as long as a lone digest
        # and also starts like one.
        rest = reader.data[reader.offset :]
        unlisted = not rest or (len(rest) == _DIGEST.size and rest.startswith(INT.pack(zk.DIGEST_VERSION)))
        listed = [] if unlisted else reader.vector(reader.buffer)
        self.sessions.pop(session_id, None)
        for path in {*listed, *self._owned.get(session_id, ())}:
            self.expected_digest = None
            self._delete(path)

    def accept_fuzzy(self, end_zxid: int) -> None:
        """There is no log to even the snapshot out, so each node stays as it was when it was written."""
        stats = filter(None, map(self._stat, self._stats.keys() - RESERVED | {ROOT}))
        reached = max(end_zxid, self.zxid, *(max(stat.mzxid, stat.pzxid) for stat in stats))
        if reached > self.zxid:
            self.zxid, self.expected_digest = reached, None  # the digest is of no tree that the file holds
        for path in [path for path, acl in self._acls.items() if acl is None]:
            self._acls[path] = LOST_ACL

    # The result

    def matches_digest(self) -> bool:
        """ZooKeeper sums paths in its JVM's default encoding, which the files do not name."""
        return any(
            self._digest(code) == self.expected_digest for code in ("utf-8", "ascii", "latin-1", "cp1252")
        )

    def _digest(self, encoding: str) -> int:
        total = 0
        for path, stat in self._stats.items():
            name = path if path.isascii() else path.decode(errors="replace").encode(encoding, "replace")
            total += zk.node_digest(name, self._data[path] or b"", stat)
        return total

    def finish(self) -> Database:
        """Move it all into a Database, node by node, so that it is never held twice."""
        for path in sorted(RESERVED - self._stats.keys()):  # before 3.5 there is no /zookeeper/config
            self.put(path, b"", OPEN_ACL, _UNUSED_STAT)
        children = Counter(split(path)[0] for path in self._stats if path != ROOT)
        if orphaned := children.keys() - self._stats.keys():
            raise ProtocolError(f"{_shown(min(orphaned))} has children, and is itself missing")
        state = Database()
        state.time_ms = self.time_ms
        for session_id, timeout_ms in self.sessions.items():
            password = zk.session_password(session_id)
            state.sessions[session_id] = StoredSession(timeout_ms, self.zxid, self.zxid, password)
        for path in list(self._stats):
            self._move(path, children.get(path, 0), state.tree)
        for subject in state.tree.quotas:  # ZooKeeper logs no changes to their stats, and counts as it starts
            state.tree.recount(subject)
        return state

    def _move(self, path: bytes, children: int, tree: Tree) -> None:
        data, acl = self._data.pop(path), self._acls.pop(path, OPEN_ACL)
        *head, creates, aversion, owner, pzxid = STORED_STAT.unpack(self._stats.pop(path))
        if problem := path_problem(path.decode(errors="replace")):
            raise ProtocolError(f"{_shown(path)} is not a node's path: {problem}")
        if acl is None:
            raise ProtocolError(f"the ACL of {_shown(path)} is missing")
        if max(head[1], pzxid) > self.zxid and path not in RESERVED:
            raise ProtocolError(f"{_shown(path)} was changed after zxid {self.zxid:#x}, where the log ends")
        lifetime = self._lifetime(owner) if owner else None
        cversion = (2 * (creates if creates >= 0 else MAX_CREATES) - children + 2**31) % 2**32 - 2**31
        owner = owner if lifetime is None else 0
        stat = STAT.pack(*head, cversion, aversion, owner, len(data or b""), children, pzxid)
        tree.put(path, pack_buffer(data) + stat, None if acl == OPEN_ACL else acl, lifetime)

    def _lifetime(self, owner: int) -> int | None:
        """A session's id may have any bits set, so the sessions decide first."""
        if owner in self.sessions:
            return None
        if owner == zk.CONTAINER_OWNER:
            return CONTAINER
        for base in (zk.TTL_OWNER, zk.CONTAINER_OWNER):  # 3.5.3 added a TTL to the latter
            if 0 < owner - base < zk.TTL_LIMIT:
                return owner - base
        return None


def _shown(path: bytes) -> str:
    return repr(path.decode(errors="replace")[:200])
