"""The requests that a member answers from its own copy of the tree."""

from collections.abc import Callable
from typing import Protocol, TypeAlias

from coordkit.base.model import Stat
from coordkit.errors import ProtocolError
from coordkit.store import access, finding
from coordkit.store import watches as w
from coordkit.store.lines import line_of
from coordkit.store.node import STAT_BYTES
from coordkit.store.refusal import Refusal
from coordkit.store.tree import ADMIN, READ, ROOT, Tree
from coordkit.store.watches import Watcher, WatchManager
from coordkit.store.writes import failed_part
from coordkit.wire.codes import Code, Event, Op, WatcherType, WatchMode
from coordkit.wire.jute import (
    INT,
    MULTI_END,
    MULTI_HEADER,
    STAT,
    Reader,
    pack_buffers,
    pack_text,
    pack_vector,
)
from coordkit.wire.line import pack_line

MAX_MULTI_READ_BYTES = 32 << 20


class ReadingClient(Watcher, Protocol):
    session_id: int


Read: TypeAlias = Callable[[WatchManager, ReadingClient, Reader], bytes]  # returns the reply's body


def ping(watches: WatchManager, client: ReadingClient, reader: Reader) -> bytes:
    return b""


def exists(watches: WatchManager, client: ReadingClient, reader: Reader) -> bytes:
    path, watch = reader.buffer(), reader.boolean()
    if b"\0" in path:
        raise Refusal(Code.BAD_ARGUMENTS)
    node = watches.tree.nodes.get(path or ROOT) and watches.tree.find(path or ROOT, READ, client.identities)
    if watch:
        watches.add(w.DATA, path, client)
    if node is None:
        raise Refusal(Code.NO_NODE)
    return node[-STAT_BYTES:]


def _read_node(
    watches: WatchManager, client: ReadingClient, reader: Reader, kind: int
) -> tuple[bytes, bytes]:
    path, watch = reader.buffer(), reader.boolean()
    node = watches.tree.find(path or ROOT, READ, client.identities)
    if watch:
        watches.add(kind, path, client)
    return path or ROOT, node


def get_data(watches: WatchManager, client: ReadingClient, reader: Reader) -> bytes:
    return _read_node(watches, client, reader, w.DATA)[1]


def get_children(watches: WatchManager, client: ReadingClient, reader: Reader) -> bytes:
    path, _ = _read_node(watches, client, reader, w.CHILDREN)
    return pack_buffers(watches.tree.children.get(path, ()))


def get_children2(watches: WatchManager, client: ReadingClient, reader: Reader) -> bytes:
    path, node = _read_node(watches, client, reader, w.CHILDREN)
    return pack_buffers(watches.tree.children.get(path, ())) + node[-STAT_BYTES:]


def get_line(watches: WatchManager, client: ReadingClient, reader: Reader) -> bytes:
    tree, parent, watch = watches.tree, reader.buffer(), reader.boolean()
    own, mark = reader.buffer(), reader.buffer()
    tree.find(parent, READ, client.identities)
    if own not in tree.children.get(parent, ()):
        raise Refusal(Code.NO_NODE)
    if watch:
        watches.add(w.CHILDREN, parent, client)
    return pack_line(line_of(tree, parent, own, mark))


def get_acl(watches: WatchManager, client: ReadingClient, reader: Reader) -> bytes:
    path = reader.buffer() or ROOT
    node = watches.tree.find(path, READ | ADMIN, client.identities)
    acl = watches.tree.acls.get(path, access.OPEN_ACL)
    if not access.permissions(acl, client.identities) & ADMIN:
        acl = access.without_digests(acl)
    return acl + node[-STAT_BYTES:]


def get_all_children_number(watches: WatchManager, client: ReadingClient, reader: Reader) -> bytes:
    tree, path = watches.tree, reader.buffer() or ROOT
    tree.find(path, READ, client.identities)
    if path == ROOT:
        return INT.pack(len(tree.nodes) - 1)
    count, parents = 0, [path]
    while parents:
        parent = parents.pop()
        names = tree.children.get(parent, ())
        count += len(names)
        parents += [child for name in names if (child := parent + b"/" + name) in tree.children]
    return INT.pack(count)


def get_ephemerals(watches: WatchManager, client: ReadingClient, reader: Reader) -> bytes:
    prefix = reader.buffer()
    if prefix.strip() in (b"", ROOT):
        prefix = ROOT
    return pack_buffers(p for p in watches.tree.ephemerals.get(client.session_id, ()) if p.startswith(prefix))


def find_recipes(watches: WatchManager, client: ReadingClient, reader: Reader) -> bytes:
    with watches.tree.many_reads():
        return finding.find_recipes(watches.tree, reader.buffer(), client.identities)


def who_am_i(watches: WatchManager, client: ReadingClient, reader: Reader) -> bytes:
    return pack_vector(
        [
            pack_text(scheme) + pack_text(name.partition(":")[0] if scheme == "digest" else name)
            for scheme, name in access.read_identities(client.identities)
        ]
    )


def _read_part(tree: Tree, client: ReadingClient, opcode: int, reader: Reader) -> bytes:
    if opcode not in (Op.GET_DATA, Op.GET_CHILDREN):
        raise ProtocolError(f"opcode {opcode} cannot be part of a multiRead")
    path, _ = reader.buffer() or ROOT, reader.boolean()  # ZooKeeper sets no watch from a multiRead
    try:
        node = tree.find(path, READ, client.identities)
    except Refusal as refusal:
        return failed_part(refusal.code)
    body = node if opcode == Op.GET_DATA else pack_buffers(tree.children.get(path, ()))
    return MULTI_HEADER.pack(opcode, False, Code.OK) + body


def multi_read(watches: WatchManager, client: ReadingClient, reader: Reader) -> bytes:
    parts = []
    size = 0
    with watches.tree.many_reads():
        while not (header := reader.unpack(MULTI_HEADER))[1]:
            parts.append(_read_part(watches.tree, client, header[0], reader))
            size += len(parts[-1])
            if size > MAX_MULTI_READ_BYTES:
                raise Refusal(Code.BAD_ARGUMENTS)
    return b"".join(parts) + MULTI_END


def add_watch(watches: WatchManager, client: ReadingClient, reader: Reader) -> bytes:
    path, mode = reader.buffer(), reader.int32()
    if mode not in (WatchMode.PERSISTENT, WatchMode.RECURSIVE):
        raise Refusal(Code.MARSHALLING_ERROR)
    watches.add(w.RECURSIVE if mode == WatchMode.RECURSIVE else w.PERSISTENT, path, client)
    return INT.pack(Code.OK)


_KINDS_BY_TYPE: dict[int, tuple[int, ...]] = {
    WatcherType.CHILDREN: (w.CHILDREN,),
    WatcherType.DATA: (w.DATA,),
    WatcherType.ANY: tuple(w.KINDS),
    WatcherType.PERSISTENT: (w.PERSISTENT,),
    WatcherType.RECURSIVE: (w.RECURSIVE,),
}


def _selected_watches(client: ReadingClient, reader: Reader) -> list[tuple[int, bytes]]:
    path, watcher_type = reader.buffer(), reader.int32()
    if watcher_type not in _KINDS_BY_TYPE:
        raise Refusal(Code.MARSHALLING_ERROR)
    selected = [(kind, path) for kind in _KINDS_BY_TYPE[watcher_type] if (kind, path) in client.watches]
    if not selected:
        raise Refusal(Code.NO_WATCHER)
    return selected


def check_watches(watches: WatchManager, client: ReadingClient, reader: Reader) -> bytes:
    _selected_watches(client, reader)
    return b""


def remove_watches(watches: WatchManager, client: ReadingClient, reader: Reader) -> bytes:
    for kind, path in _selected_watches(client, reader):
        watches.remove(kind, path, client)
    return b""


def set_watches(watches: WatchManager, client: ReadingClient, reader: Reader) -> bytes:
    """Set a reconnecting client's watches again, firing at once those whose change it missed."""
    seen = reader.int64()
    data, absent, children = (reader.vector(reader.buffer) for _ in range(3))
    lists = (data, w.DATA, True), (absent, w.DATA, False), (children, w.CHILDREN, True)
    with watches.tree.many_reads():
        for paths, kind, existed in lists:
            for path in paths:
                if (event := _missed_event(watches.tree, client, path, kind, existed, seen)) is not None:
                    client.notify(w.event_frame(event, path))
                else:
                    watches.add(kind, path, client)
    return b""


def _missed_event(
    tree: Tree, client: ReadingClient, path: bytes, kind: int, existed: bool, seen: int
) -> int | None:
    if path not in tree.nodes:
        return Event.DELETED if existed else None
    if not existed:
        return Event.CREATED
    event = Event.DATA_CHANGED if kind == w.DATA else Event.CHILDREN_CHANGED
    try:
        stat = Stat._make(STAT.unpack_from(tree.find(path, READ, client.identities), -STAT_BYTES))
    except Refusal:
        # Comparing would give away the node's zxids, and silence would lose a change for a client
        # whose credentials are still on their way. So it is told to look again.
        return event
    return event if (stat.mzxid if kind == w.DATA else stat.pzxid) > seen else None


def set_watches2(watches: WatchManager, client: ReadingClient, reader: Reader) -> bytes:
    set_watches(watches, client, reader)
    for kind in (w.PERSISTENT, w.RECURSIVE):
        for path in reader.vector(reader.buffer):
            watches.add(kind, path, client)
    return b""


READS: dict[int, Read] = {
    Op.PING: ping,
    Op.EXISTS: exists,
    Op.GET_DATA: get_data,
    Op.GET_CHILDREN: get_children,
    Op.GET_CHILDREN2: get_children2,
    Op.GET_LINE: get_line,
    Op.GET_ACL: get_acl,
    Op.GET_ALL_CHILDREN_NUMBER: get_all_children_number,
    Op.GET_EPHEMERALS: get_ephemerals,
    Op.FIND_RECIPES: find_recipes,
    Op.WHO_AM_I: who_am_i,
    Op.MULTI_READ: multi_read,
    Op.ADD_WATCH: add_watch,
    Op.CHECK_WATCHES: check_watches,
    Op.REMOVE_WATCHES: remove_watches,
    Op.SET_WATCHES: set_watches,
    Op.SET_WATCHES2: set_watches2,
}
