"""Clients' writes, carried out on the tree.

The log holds requests as clients sent them, and every member runs this code on them in the same
order. So nothing here may depend on anything but the tree and the `Caller`, and what a request
does is part of the disk format. Errors come in the order in which ZooKeeper checks for them.
"""

from collections.abc import Callable
from typing import TypeAlias

from coordkit.base.model import path_problem
from coordkit.errors import ProtocolError
from coordkit.store import access, quotas
from coordkit.store import tree as t
from coordkit.store.commands import NO_LIMITS
from coordkit.store.node import (
    MAX_CREATES,
    STAT_BYTES,
    aversion_of,
    creates_under,
    data_length_of,
    next_version,
    owner_of,
    version_of,
)
from coordkit.store.refusal import Refusal
from coordkit.store.tree import Tree
from coordkit.store.versions import EXTENDED_RULES, NEWEST_RULES
from coordkit.wire.codes import Code, CreateMode, Op
from coordkit.wire.jute import INT, MULTI_END, MULTI_HEADER, Reader, pack_buffer

MAX_TTL_MS = 2**40 - 1
# Both are part of the rules; see `_drains`.
DELETING_MULTI_ALLOWANCE = 2048
ROOM_FOR_CLAIMS = 1 << 20
_SLASH = ord("/")  # to look for bytes, `in` first raises and clears an error
_SEQUENTIAL = CreateMode.SEQUENTIAL, CreateMode.EPHEMERAL_SEQUENTIAL, CreateMode.TTL_SEQUENTIAL
_EPHEMERAL = CreateMode.EPHEMERAL, CreateMode.EPHEMERAL_SEQUENTIAL
_unpack_int = INT.unpack_from


class Caller:
    """Who makes a write, and when."""

    __slots__ = (
        "enforce_quota", "identities", "max_path_depth", "may_reconfigure", "may_use_ttl", "outcomes",
        "quota_warning", "rules", "session_id", "time_ms", "zxid",
    )  # fmt: skip

    def __init__(self) -> None:
        self.rules = NEWEST_RULES  # the version that the write is applied under; see versions.py
        self.max_path_depth = NO_LIMITS.path_depth
        self.enforce_quota = False
        self.quota_warning = ""  # left by a write that met a quota, for the member's log
        self.identities = b""
        self.outcomes: dict[bytes, bytes] = {}  # its session's
        self.may_reconfigure = self.may_use_ttl = False
        self.session_id = self.time_ms = self.zxid = 0


Write: TypeAlias = Callable[[Tree, Caller, Reader], bytes]  # returns the reply's body
Parts: TypeAlias = dict[int, tuple[Write, int]]  # by opcode, each with the opcode of its result


def _check_path(path: bytes) -> None:
    if path_problem(path.decode(errors="replace")):
        raise Refusal(Code.BAD_ARGUMENTS)


def parent_of(path: bytes) -> bytes:
    if _SLASH not in path or 0 in path:
        raise Refusal(Code.BAD_ARGUMENTS)
    return path.rpartition(b"/")[0] or t.ROOT


def find(tree: Tree, path: bytes, needed: int, caller: Caller) -> bytes:
    if path not in tree.nodes:
        _check_path(path)
    return tree.find(path, needed, caller.identities)


def _check_version(actual: int, expected: int) -> None:
    if expected not in (-1, actual):
        raise Refusal(Code.BAD_VERSION)


def _check_quota(tree: Tree, caller: Caller, path: bytes, more_nodes: int, more_bytes: int) -> None:
    if caller.rules < 2:
        return
    for hard, quota in tree.excesses(path, more_nodes, more_bytes):
        if hard and caller.enforce_quota:
            caller.quota_warning = f"refused a write for {quota}"
            raise Refusal(Code.QUOTA_EXCEEDED)
        caller.quota_warning = f"a write is past {quota}" + hard * ", but the leader has enforce_quota off"


def read_packed_data(reader: Reader) -> bytes:
    return pack_buffer(reader.nullable_buffer())


def _ttl(mode: int, ttl_ms: int, caller: Caller) -> int | None:
    has_ttl = mode in (CreateMode.TTL, CreateMode.TTL_SEQUENTIAL)
    if has_ttl and not caller.may_use_ttl:
        raise Refusal(Code.UNIMPLEMENTED)
    if not 0 <= mode <= CreateMode.TTL_SEQUENTIAL or not (
        0 < ttl_ms <= MAX_TTL_MS if has_ttl else ttl_ms < 0
    ):
        raise Refusal(Code.BAD_ARGUMENTS)
    return ttl_ms if has_ttl else None


def _create(tree: Tree, caller: Caller, reader: Reader, opcode: int) -> tuple[bytes, bytes]:
    path, data, acl = reader.buffer(), read_packed_data(reader), access.read_packed_acl(reader)
    mode = reader.int32()
    lifetime = _ttl(mode, reader.int64() if opcode == Op.CREATE_TTL else -1, caller)
    if tree is _NO_TREE:
        raise Refusal(Code.RUNTIME_INCONSISTENCY)  # before the ACL, which may be much work
    if opcode == Op.CREATE_CONTAINER:  # ZooKeeper goes by the opcode here, whatever the flags say
        lifetime = t.CONTAINER
    path, node = make_node(tree, caller, path, data, acl, mode, lifetime, False)
    return pack_buffer(path), node[-STAT_BYTES:]


def make_node(
    tree: Tree, caller: Caller, path: bytes, data: bytes, acl: bytes, mode: int, lifetime: int | None,
    lines_up: bool,
) -> tuple[bytes, bytes]:  # fmt: skip
    """Returns the path and the node."""
    parent_path = parent_of(path)
    acl = access.resolve(acl, caller.identities, caller.rules)
    parent = tree.find(parent_path, t.CREATE, caller.identities)
    if mode in _SEQUENTIAL:
        sequence = creates_under(parent)
        if sequence >= MAX_CREATES:
            raise Refusal(Code.BAD_ARGUMENTS)
        path += b"%010d" % sequence
    _check_path(path)
    if path in tree.nodes:
        raise Refusal(Code.NODE_EXISTS)
    if owner_of(parent):
        raise Refusal(Code.NO_CHILDREN_FOR_EPHEMERALS)
    if len(path) > caller.max_path_depth and path.count(b"/") > caller.max_path_depth:
        raise Refusal(Code.QUOTA_EXCEEDED)
    if tree.quotas:
        _check_quota(tree, caller, path, 1, len(data) - 4)
    if len(path) > 2 * quotas.MAX_QUOTA_DEPTH and caller.rules >= 2 and quotas.is_too_deep(path):
        raise Refusal(Code.BAD_ARGUMENTS)
    is_ephemeral = lifetime is None and mode in _EPHEMERAL
    owner = caller.session_id if is_ephemeral else 0
    node = tree.create(path, data, acl, owner, lifetime, caller.zxid, caller.time_ms)
    if parent_path in tree.lines and not lines_up:
        tree.drop_line(parent_path)  # others count on it: kazoo creates a lock's node only once
    return path, node


def create(tree: Tree, caller: Caller, reader: Reader) -> bytes:
    return _create(tree, caller, reader, Op.CREATE)[0]


def create2(tree: Tree, caller: Caller, reader: Reader) -> bytes:
    return b"".join(_create(tree, caller, reader, Op.CREATE2))


def create_container(tree: Tree, caller: Caller, reader: Reader) -> bytes:
    return b"".join(_create(tree, caller, reader, Op.CREATE_CONTAINER))


def create_ttl(tree: Tree, caller: Caller, reader: Reader) -> bytes:
    return b"".join(_create(tree, caller, reader, Op.CREATE_TTL))


def delete(tree: Tree, caller: Caller, reader: Reader) -> bytes:
    path, version = reader.buffer(), reader.int32()
    if path in t.RESERVED:
        raise Refusal(Code.BAD_ARGUMENTS)
    tree.find(parent_of(path), t.DELETE, caller.identities)
    if path not in tree.nodes:
        raise Refusal(Code.NO_NODE)
    _check_version(version_of(tree.nodes[path]), version)
    if path in tree.children:
        raise Refusal(Code.NOT_EMPTY)
    tree.delete(path, caller.zxid)
    return b""


def set_data(tree: Tree, caller: Caller, reader: Reader) -> bytes:
    # The commonest write, so it reads the record by offsets. A null path or data has length -1.
    request, start, end = reader.data, reader.offset + 4, reader.end
    if start + 8 > end or not -1 <= (size := _unpack_int(request, start - 4)[0]) <= end - start - 8:
        raise ProtocolError("a path does not fit its record")
    data_start = start + size if size > 0 else start
    if not -1 <= (size := _unpack_int(request, data_start)[0]) <= end - data_start - 8:
        raise ProtocolError("data does not fit its record")
    data_end = data_start + 4 + size if size > 0 else data_start + 4
    reader.offset = data_end + 4
    path = request[start:data_start]
    node = tree.nodes.get(path)
    if node is None or path in tree.acls:
        node = find(tree, path, t.WRITE, caller)
    if tree.quotas:
        _check_quota(tree, caller, path, 0, data_end - data_start - 4 - data_length_of(node))
    version = _unpack_int(request, data_end)[0]
    return tree.set_data(path, node, request[data_start:data_end], version, caller.zxid, caller.time_ms)


def set_acl(tree: Tree, caller: Caller, reader: Reader) -> bytes:
    path, acl, version = reader.buffer(), access.read_packed_acl(reader), reader.int32()
    _check_path(path)
    acl = access.resolve(acl, caller.identities, caller.rules)
    aversion = aversion_of(tree.find(path, t.ADMIN, caller.identities))
    _check_version(aversion, version)
    return tree.set_acl(path, acl, next_version(aversion))


def check(tree: Tree, caller: Caller, reader: Reader) -> bytes:
    path, version = reader.buffer(), reader.int32()
    _check_version(version_of(find(tree, path, t.READ, caller)), version)
    return b""


def check_alone(tree: Tree, caller: Caller, reader: Reader) -> bytes:
    path = Reader(reader.data, reader.offset, reader.end).buffer()
    return check(tree, caller, reader) + tree.nodes[path][-STAT_BYTES:]


def sync(tree: Tree, caller: Caller, reader: Reader) -> bytes:
    """For one that passes through the log, that is all it takes: a quorum round begun after it arrived."""
    return read_packed_data(reader)


PARTS: Parts = {
    Op.CREATE: (create, Op.CREATE),
    Op.CREATE2: (create2, Op.CREATE2),
    Op.CREATE_CONTAINER: (create_container, Op.CREATE2),
    Op.CREATE_TTL: (create_ttl, Op.CREATE2),
    Op.DELETE: (delete, Op.DELETE),
    Op.SET_DATA: (set_data, Op.SET_DATA),
    Op.CHECK: (check, Op.CHECK),
}


def failed_part(code: int) -> bytes:
    return MULTI_HEADER.pack(Op.ERROR, False, code) + INT.pack(code)


def _asks_for_container(reader: Reader) -> bool:
    ahead = Reader(reader.data, reader.offset, reader.end)
    ahead.buffer(), ahead.buffer(), access.read_packed_acl(ahead)
    return ahead.int32() == CreateMode.CONTAINER


def _part(opcode: int, reader: Reader, parts: Parts) -> tuple[Write, int]:
    if opcode not in parts:
        raise ProtocolError(f"opcode {opcode} cannot be part of a multi")
    # Inside a multi, ZooKeeper goes by the flags too.
    if opcode in (Op.CREATE, Op.CREATE2) and _asks_for_container(reader):
        return PARTS[Op.CREATE_CONTAINER]
    return parts[opcode]


def _drains(tree: Tree, caller: Caller, size_before: int) -> bool:
    """A small multi may pass the limit to delete, or for the claim that a queue's consumer needs first."""
    if tree.size - size_before > DELETING_MULTI_ALLOWANCE:
        return False
    if (persistent := tree.nodes_added(ephemeral=False)) or caller.rules < EXTENDED_RULES:
        return persistent < 0
    return tree.nodes_added(ephemeral=True) > 0 and tree.size <= tree.max_size + ROOM_FOR_CLAIMS


def multi(tree: Tree, caller: Caller, reader: Reader) -> bytes:
    return b"".join(run_parts(tree, caller, reader, PARTS)[0]) + MULTI_END


def run_parts(tree: Tree, caller: Caller, reader: Reader, parts: Parts) -> tuple[list[bytes], bool]:
    """Each one's result, and whether they failed."""
    results: list[bytes] = []
    failed = keep = False
    size_before, first_past = tree.size, None
    ceiling = max(size_before, tree.max_size)
    tree.begin(reader.end - reader.offset)
    try:
        while not (header := reader.unpack(MULTI_HEADER))[1]:
            write, result_opcode = _part(header[0], reader, parts)
            try:
                # Each write reads its whole record first, so an empty tree serves to skip one.
                result = write(_NO_TREE if failed else tree, caller, reader)
                results.append(MULTI_HEADER.pack(result_opcode, False, Code.OK) + result)
                if first_past is None and tree.size > ceiling:
                    first_past = len(results) - 1
            except Refusal as refusal:
                if not failed:
                    results = [failed_part(Code.OK)] * len(results)
                results.append(failed_part(Code.RUNTIME_INCONSISTENCY if failed else refusal.code))
                failed = True
        # The limit holds for the multi as a whole, which may make room after it has taken some.
        if (
            not failed
            and first_past is not None
            and tree.size > ceiling
            and not _drains(tree, caller, size_before)
        ):
            failed, later = True, [Code.RUNTIME_INCONSISTENCY] * (len(results) - first_past - 1)
            results = [*map(failed_part, [Code.OK] * first_past + [Code.QUOTA_EXCEEDED] + later)]
        keep = not failed
    finally:
        touched = tree.end(keep=keep)
    if keep and tree.lines:
        for path in touched:
            tree.end_line(path, caller.zxid)
    return results, failed


_NO_TREE = Tree()

WRITES: dict[int, Write] = {
    **{opcode: write for opcode, (write, _) in PARTS.items()},
    Op.CHECK: check_alone,
    Op.SET_ACL: set_acl,
    Op.MULTI: multi,
    Op.SYNC: sync,
}
