"""The znodes.

Each is one immutable bytes value, as node.py describes. Paths are UTF-8 bytes. What few nodes have,
such as children or an ACL other than the open one, is kept in tables of its own.

Two sums follow every change. `size` is the memory that the tables take, by fixed weights, so that it is
the same on every member. `digest` adds up checksums of all that they hold, so that members can compare it.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeAlias, TypeVar

from xxhash import xxh3_64_intdigest as checksum

from coordkit.base.model import READ_ACL_UNSAFE, Permissions
from coordkit.store import quotas
from coordkit.store.access import OPEN_ACL, permissions
from coordkit.store.commands import NO_LIMITS
from coordkit.store.node import (
    CHILD_FIELDS,
    CHILD_FIELDS_AT,
    DATA_FIELDS,
    KEPT_BY_SET,
    MAX_CREATES,
    STAT_BYTES,
    aversion_of,
    data_length_of,
    fixed_node,
    next_version,
    owner_of,
    version_of,
    with_aversion,
    with_data,
)
from coordkit.store.refusal import Refusal
from coordkit.wire.codes import Code, Event
from coordkit.wire.jute import LONG, STAT, pack_acl, pack_buffer

Key = TypeVar("Key")

ROOT = b"/"
CONFIG = b"/zookeeper/config"
RESERVED = frozenset({ROOT, b"/zookeeper", b"/zookeeper/quota", CONFIG})
CONTAINER = 0  # as a lifetime; any other is a TTL in milliseconds
# A line goes with its last child: however that goes, or only if a request deletes it.
UNTIL_EMPTY, UNTIL_LEFT = 0, 1
_COPIED_BYTES = 4096
_INDEXED_NAMES = frozenset({quotas.LIMITS_NAME, b"entries", b"clock"})
MAX_MULTI_ACL_BYTES = 4 << 20  # that one multi may store or be checked against, beyond its own size

# What CPython spends besides the bytes themselves. They decide refusals, so they are part of the rules.
_NODE_WEIGHT = 280  # three objects, and a row each in `nodes` and in its parent's children
_ROW_WEIGHT = 160  # in `acls`, `lifetimes`, `lines` or `ephemerals`
_GROUP_WEIGHT = 340  # the table of one node's children, or of one session's ephemerals
_MOST_WEIGHT = _NODE_WEIGHT + 2 * _ROW_WEIGHT + 2 * _GROUP_WEIGHT

READ, WRITE, CREATE, DELETE, ADMIN = (
    int(Permissions[name]) for name in ("READ", "WRITE", "CREATE", "DELETE", "ADMIN")
)


# Something that watches may want to hear of: the event, the path and its ACL. A NamedTuple would cost a call.
Change: TypeAlias = tuple[int, bytes, bytes | None]


def split(path: bytes) -> tuple[bytes, bytes]:
    parent, _, name = path.rpartition(b"/")
    return parent or ROOT, name


class Tree:
    """Mutators assume that the request has been checked."""

    def __init__(self) -> None:
        self.nodes: dict[bytes, bytes] = {}
        self.acls: dict[bytes, bytes] = {}
        self.lifetimes: dict[bytes, int] = {}
        self.changed_lifetimes: dict[bytes, None] | None = None  # added, emptied or dropped; None if unwanted
        self.lines: dict[bytes, int] = {}  # parents that lining up made, and that nothing else created under
        self.uniform: dict[bytes, bytes] = {}  # parents whose children are in order, and all have this mark
        self.children: dict[bytes, dict[bytes, None]] = {}
        self.ephemerals: dict[int, dict[bytes, None]] = {}  # by session
        self.quotas: set[bytes] = set()  # the paths that have a limits node
        self.landmarks: set[bytes] = set()  # the paths that end like those in a queue or a schedule
        self.counts_quotas = True  # not under version 1 of the rules
        self.size = self.digest = 0
        self.max_size = NO_LIMITS.tree_bytes  # no write grows `size` past it; a multi checks for itself
        self.changes: list[Change] = []
        self.watched = False  # whether anyone wants `changes`
        self._undo: dict[bytes, tuple[bytes | None, bytes | None, int | None, int | None]] | None = None
        self._granted_in_multi: dict[bytes, int] = {}  # by ACL
        self._acl_allowance = self._recounted = 0
        self._set_aside: dict[
            bytes, bytes
        ] = {}  # in a multi: large parents, whose entry in `nodes` is only the Stat

    def plant(self) -> None:
        """Add the nodes that a new ensemble starts with."""
        self.put(ROOT, fixed_node(1), None, None)
        self.put(b"/zookeeper", fixed_node(2), None, None)
        self.put(CONFIG, fixed_node(0), pack_acl(READ_ACL_UNSAFE), None)
        self.put(b"/zookeeper/quota", fixed_node(0), None, None)

    def approximate_bytes(self) -> int:
        """Of all paths and data."""
        nodes = self.nodes
        return sum(map(len, nodes)) + sum(map(len, nodes.values())) - (4 + STAT_BYTES) * len(nodes)

    def find(self, path: bytes, needed: int, identities: bytes) -> bytes:
        """The node, provided that `identities` hold one of the `needed` permissions on it."""
        node = self.nodes.get(path)
        if node is None:
            raise Refusal(Code.NO_NODE)
        if path in self.acls and not self._granted(self.acls[path], identities) & needed:
            raise Refusal(Code.NO_AUTH)
        return node

    def _granted(self, acl: bytes, identities: bytes) -> int:
        if self._undo is None:
            return permissions(acl, identities)
        if acl not in self._granted_in_multi:
            self._count_acl(acl)
            self._granted_in_multi[acl] = permissions(acl, identities)
        return self._granted_in_multi[acl]

    def put(self, path: bytes, node: bytes, acl: bytes | None, lifetime: int | None) -> bytes:
        """Enter a node in every table, without touching its parent's Stat. Returns the parent's path."""
        self.nodes[path] = node
        if acl:
            self.put_acl(path, acl)
        if lifetime is not None:
            self.put_lifetime(path, lifetime)
        if owner := owner_of(node):
            self.size += _ROW_WEIGHT if owner in self.ephemerals else _ROW_WEIGHT + _GROUP_WEIGHT
            self.ephemerals.setdefault(owner, {})[path] = None
        parent, name = split(path)
        if name in _INDEXED_NAMES:
            if name != quotas.LIMITS_NAME:
                self.landmarks.add(path)
            elif subject := quotas.subject_of(path):
                self.quotas.add(subject)
        if parent in self.children:
            if parent in self.uniform:
                del self.uniform[parent]
            if name:
                self.children[parent][name] = None
        elif name:
            self.children[parent] = {name: None}
            self.size += _GROUP_WEIGHT + len(parent)
        self.size += _NODE_WEIGHT + len(path) + len(name) + len(node)
        self.digest += checksum(node, checksum(path))
        return parent

    def _replace(self, path: bytes, old: bytes, new: bytes) -> None:
        self.nodes[path], seed = new, checksum(path)
        self.digest += checksum(new, seed) - checksum(old, seed)

    def put_acl(self, path: bytes, acl: bytes) -> None:
        self.acls[path] = acl
        self._count_row(path, acl, 1)

    def put_lifetime(self, path: bytes, lifetime: int) -> None:
        self.lifetimes[path] = lifetime
        self._count_row(path, LONG.pack(lifetime), 1)
        if self.changed_lifetimes is not None:
            self.changed_lifetimes[path] = None

    def put_line(self, path: bytes, kind: int) -> None:
        self.lines[path] = kind
        self._count_row(path, LONG.pack(kind), 1)

    def drop_line(self, path: bytes) -> None:
        """It is a plain node from now on."""
        self._count_row(path, LONG.pack(self.lines.pop(path)), -1)

    def end_line(self, path: bytes, zxid: int, *, with_session: bool = False) -> None:
        """Delete a line that is empty, unless somebody has set its data or its ACL."""
        while path in self.lines and path not in self.children:
            if version_of(node := self.nodes[path]) or aversion_of(node):
                return self.drop_line(path)
            if with_session and self.lines[path] == UNTIL_LEFT:
                return
            path = self._unlink(path)
            self._count_children(path, -1, zxid)

    def _count_row(self, path: bytes, value: bytes, sign: int) -> None:
        self.size += sign * (_ROW_WEIGHT + len(path) + len(value))
        self.digest += sign * checksum(value, checksum(path))

    def _drop_acl(self, path: bytes) -> None:
        if path in self.acls:
            self._count_row(path, self.acls.pop(path), -1)

    def _check_room(self, growth: int) -> None:
        if self.size + growth > self.max_size and growth > 0 and self._undo is None:
            raise Refusal(Code.QUOTA_EXCEEDED)

    def _drop(self, path: bytes) -> bytes:
        node = self.nodes.pop(path)
        self._drop_acl(path)
        if path in self.lines:
            self.drop_line(path)
        if path in self.lifetimes:
            self._count_row(path, LONG.pack(self.lifetimes.pop(path)), -1)
            if self.changed_lifetimes is not None:
                self.changed_lifetimes[path] = None
        if owner := owner_of(node):
            self.size -= _ROW_WEIGHT + _GROUP_WEIGHT * _discard(self.ephemerals, owner, path)
        parent, name = split(path)
        if name in _INDEXED_NAMES:
            if name != quotas.LIMITS_NAME:
                self.landmarks.discard(path)
            elif subject := quotas.subject_of(path):
                self.quotas.discard(subject)
        if name and _discard(self.children, parent, name):
            self.size -= _GROUP_WEIGHT + len(parent)
            self.uniform.pop(parent, None)
            if parent in self.lifetimes and self.changed_lifetimes is not None:
                self.changed_lifetimes[parent] = None
        self.size -= _NODE_WEIGHT + len(path) + len(name) + len(node)
        self.digest -= checksum(node, checksum(path))
        return parent

    def create(
        self, path: bytes, data: bytes, acl: bytes, owner: int, lifetime: int | None, zxid: int, time_ms: int
    ) -> bytes:
        """`data` is packed, here and in `set_data`. Returns the node."""
        if self._undo is not None:
            self._count_acl(acl)
            self._remember(path)
        node = data + STAT.pack(zxid, zxid, time_ms, time_ms, 0, 0, 0, owner, len(data) - 4, 0, zxid)
        self._check_room(_MOST_WEIGHT + 4 * len(path) + len(node) + len(acl))  # the most that it can weigh
        self._count_children(self.put(path, node, None if acl == OPEN_ACL else acl, lifetime), 1, zxid)
        if self.quotas:
            self._count_usage(path, 1, len(data) - 4)
        if self.watched:
            self._note_with_parent(Event.CREATED, path)
        return node

    def delete(self, path: bytes, zxid: int) -> None:
        self._count_children(parent := self._unlink(path), -1, zxid)
        if parent in self.lines and self._undo is None:  # a multi's lines end after its last part
            self.end_line(parent, zxid)

    def delete_all(self, paths: Iterable[bytes], zxid: int) -> None:
        """For the end of a session. Each parent, with its data, is copied once."""
        parents = Counter(map(self._unlink, paths))
        for parent, count in parents.items():
            self._count_children(parent, -count, zxid)
        for parent in parents:  # only now, since the end of one line may take another's parent with it
            self.end_line(parent, zxid, with_session=True)

    def _unlink(self, path: bytes) -> bytes:
        """Returns the parent's path."""
        if self._undo is not None:
            self._remember(path)
            self.whole(path)
        if self.watched:
            self._note_with_parent(Event.DELETED, path)
        if self.quotas:
            self._count_usage(path, -1, -data_length_of(self.nodes[path]))
        return self._drop(path)

    def _note_with_parent(self, event: int, path: bytes) -> None:
        parent, acls = split(path)[0], self.acls
        self.changes += (
            (event, path, acls.get(path)),
            (Event.CHILDREN_CHANGED, parent, acls.get(parent)),
        )

    def _count_children(self, path: bytes, added: int, zxid: int) -> None:
        old = node = self.nodes[path]
        if self._undo is not None:
            self._remember(path)
            if len(node) > _COPIED_BYTES:  # or each child of a multi would copy the data
                self._set_aside[path], node = node, node[-STAT_BYTES:]
        cversion, middle, children, _ = CHILD_FIELDS.unpack_from(node, CHILD_FIELDS_AT)
        exhausted = added > 0 and (cversion + children) & 0xFFFFFFFF == 2 * MAX_CREATES
        cversion = (cversion + (-1 if exhausted else abs(added))) & 0xFFFFFFFF  # rule 30: it never wraps
        fields = CHILD_FIELDS.pack(cversion, middle, children + added, zxid)
        self._replace(path, old, node[:CHILD_FIELDS_AT] + fields)

    def set_data(
        self, path: bytes, node: bytes, data: bytes, expected: int, zxid: int, time_ms: int
    ) -> bytes:
        """Returns the new Stat. The version is checked here, where it is unpacked anyway."""
        czxid, ctime, version, middle, rest = KEPT_BY_SET.unpack_from(node, -STAT_BYTES)
        if expected != version and expected != -1:
            raise Refusal(Code.BAD_VERSION)
        if self._undo is not None:
            self._remember(path)
            node = self.whole(path)
        version = version + 1 if 0 <= version < 2147483647 else next_version(version)
        stat = DATA_FIELDS.pack(czxid, zxid, ctime, time_ms, version, middle, len(data) - 4, rest)
        new = data + stat
        if growth := len(new) - len(node):
            if path != CONFIG:  # a full tree must not hold up a change of membership
                self._check_room(growth)
            self.size += growth
        self.nodes[path], seed = new, checksum(path)  # `_replace`, without the call
        self.digest += checksum(new, seed) - checksum(node, seed)
        if growth and self.quotas:
            self._count_usage(path, 0, growth)
        if self.watched:
            self.changes.append((Event.DATA_CHANGED, path, self.acls.get(path)))
        return stat

    def set_acl(self, path: bytes, acl: bytes, aversion: int) -> bytes:
        if self._undo is not None:
            self._count_acl(acl)
            self._remember(path)
            self.whole(path)
        if acl != OPEN_ACL:
            known = self.acls.get(path)
            self._check_room(len(acl) - len(known) if known else _ROW_WEIGHT + len(path) + len(acl))
        old = self.nodes[path]
        self._replace(path, old, node := with_aversion(old, aversion))
        self._drop_acl(path)
        if acl != OPEN_ACL:
            self.put_acl(path, acl)
        return node[-STAT_BYTES:]

    # As in ZooKeeper, a quota's stats change without a new version and without an event.

    def _count_usage(self, path: bytes, more_nodes: int, more_bytes: int) -> None:
        if not self.counts_quotas:
            return
        for subject in quotas.covering(path, self.quotas, self.nodes):
            used = quotas.fields_of(self.whole(quotas.stats_path(subject)))
            self._set_usage(subject, used.get(b"count", 0) + more_nodes, used.get(b"bytes", 0) + more_bytes)
        if more_nodes > 0 and (described := quotas.subject_of(path)):
            self.recount(described)

    def recount(self, subject: bytes) -> None:
        """Fill in a quota's stats afresh, if it has both of its nodes."""
        if subject in self.quotas and quotas.stats_path(subject) in self.nodes:
            if self._undo is not None and self._recounted > quotas.MAX_MULTI_RECOUNT:
                raise Refusal(Code.BAD_ARGUMENTS)
            self.whole(quotas.stats_path(subject))
            count, size = quotas.measure(subject, self.nodes, self.children)
            self._recounted += count
            self._set_usage(subject, count, size)

    def _set_usage(self, subject: bytes, count: int, size: int) -> None:
        path = quotas.stats_path(subject)
        if self._undo is not None:
            self._remember(path)
        old = self.nodes[path]
        self._replace(path, old, new := with_data(old, pack_buffer(b"count=%d,bytes=%d" % (count, size))))
        self.size += len(new) - len(old)

    def excesses(self, path: bytes, more_nodes: int, more_bytes: int) -> list[tuple[bool, str]]:
        """The limits of the nearest quota that a write to `path` would leave exceeded."""
        for subject in list(quotas.covering(path, self.quotas, self.nodes))[-1:]:
            limits, stats = map(self.whole, (quotas.limits_path(subject), quotas.stats_path(subject)))
            return list(quotas.excesses(subject, limits, stats, more_nodes, more_bytes))
        return []

    # A multi is all or nothing, and comes from one caller.

    def begin(self, request_bytes: int) -> None:
        self._undo = {}
        self._acl_allowance, self._recounted = MAX_MULTI_ACL_BYTES + request_bytes, 0

    @contextmanager
    def many_reads(self) -> Iterator[None]:
        """Bound the work on ACLs for one request, as in a multi."""
        self.begin(0)
        try:
            yield
        finally:
            self.end(keep=True)

    def nodes_added(self, ephemeral: bool) -> int:
        """Of one kind, by the multi so far, less those that it has deleted."""
        assert self._undo is not None
        changed = [(self.nodes.get(path), old) for path, (old, *_) in self._undo.items()]
        signed = [(node, sign) for new, old in changed for node, sign in ((new, 1), (old, -1))]
        return sum(sign for node, sign in signed if node and bool(owner_of(node)) == ephemeral)

    def _count_acl(self, acl: bytes) -> None:
        self._acl_allowance -= len(acl)
        if self._acl_allowance < 0:
            raise Refusal(Code.BAD_ARGUMENTS)

    def _remember(self, path: bytes) -> None:
        assert self._undo is not None
        if path not in self._undo:
            node, acl = self.nodes.get(path), self.acls.get(path)
            self._undo[path] = node, acl, self.lifetimes.get(path), self.lines.get(path)

    def whole(self, path: bytes) -> bytes:
        """The node with its data, which a multi may have set aside."""
        if path in self._set_aside:
            stat = self.nodes[path]
            self._replace(path, stat, self._set_aside.pop(path)[:-STAT_BYTES] + stat)
        return self.nodes[path]

    def end(self, *, keep: bool) -> Iterable[bytes]:
        """Returns the paths that it touched. Unless it is kept, each goes back as it was (rule 25)."""
        while self._set_aside:
            self.whole(next(reversed(self._set_aside)))
        undo, self._undo = self._undo, None
        self._granted_in_multi.clear()
        if undo and not keep:
            self.changes.clear()
            for path, (node, acl, lifetime, line) in undo.items():
                if path in self.nodes:
                    self._drop(path)
                if node is not None:
                    self.put(path, node, acl, lifetime)
                if line is not None:
                    self.put_line(path, line)
        return undo or ()


def _discard(table: dict[Key, dict[bytes, None]], key: Key, item: bytes) -> bool:
    """Whether it was the last of its group."""
    items = table[key]
    del items[item]
    if not items:
        del table[key]
    return not items
