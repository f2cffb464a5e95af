"""What a request will cost in time beyond its size, foreseen from the tree.

A small request can be slow: its node has a long ACL or many watchers, or its parent has a large value.
Once a write is in the log every member must apply it before any later one, so the only place to keep
a pipeline of those from holding others up is where it is let in. Costs are in bytes' worth of time,
and are only estimates: a malformed request costs what could be read of it.
"""

import struct
from itertools import islice

from coordkit.store.access import OPEN_ACL
from coordkit.store.extensions import MAX_NEW_ANCESTORS
from coordkit.store.lines import SHORT_LINE
from coordkit.store.quotas import QUOTAS
from coordkit.store.tree import ROOT, Tree
from coordkit.store.watches import WatchManager
from coordkit.wire.codes import Op
from coordkit.wire.jute import INT, MULTI_HEADER

RECOUNT_BYTES_PER_NODE = 64
PART_BYTES = 200  # of a multi, like a request of its own
COPIED_BYTES_PER_BYTE = 64  # copying or checksumming is this much quicker than parsing
EVENT_BYTES = 32  # for each watcher
NEW_ACL_WEIGHT = 8  # it is parsed, checked and packed again
_CREATES = frozenset({Op.CREATE, Op.CREATE2, Op.CREATE_CONTAINER, Op.CREATE_TTL, Op.LINE_UP})
_CHILD_WRITES = _CREATES | {Op.DELETE}
_COPYING = _CHILD_WRITES | {Op.SET_ACL}
_WITH_AN_ACL = _CREATES | {Op.SET_ACL}
_WITH_A_PATH = _COPYING | {
    Op.SET_DATA, Op.CHECK, Op.EXISTS, Op.GET_DATA, Op.GET_ACL, Op.GET_CHILDREN, Op.GET_CHILDREN2,
    Op.GET_LINE,
}  # fmt: skip
_MULTIS = frozenset({Op.MULTI, Op.MULTI_READ, Op.COMMIT})
_WATCH_LISTS = frozenset({Op.SET_WATCHES, Op.SET_WATCHES2})
_LAST_FIELD_BYTES: dict[int, int] = {  # otherwise 4
    Op.GET_DATA: 1, Op.GET_CHILDREN: 1, Op.CREATE_TTL: 12, Op.CHECK_UNCHANGED: 8, Op.ADD: 16,
}  # fmt: skip
COSTLY_WITHOUT_ACLS = _COPYING | {Op.MULTI, Op.COMMIT}
_int_at = INT.unpack_from


def extra_cost(
    tree: Tree, identities: bytes, opcode: int, request: bytes, at: int, watches: WatchManager | None = None
) -> int:
    """The body is `request[at:]`. Events count only if `watches` is given."""
    total = 0
    try:
        if opcode in _MULTIS:
            while not (header := MULTI_HEADER.unpack_from(request, at))[1]:
                start = at + MULTI_HEADER.size
                cost, at = _weigh(tree, identities, header[0], request, start, watches)
                total += PART_BYTES + cost
                if header[0] in (Op.SET_DATA, Op.DELETE):  # a multi that fails can do this again and again
                    node = tree.nodes.get(request[start + 4 : _after_buffer(request, start)], b"")
                    total += len(node) // COPIED_BYTES_PER_BYTE
        elif opcode in _WATCH_LISTS:
            at += 8
            for _ in range(3):  # those that are compared with the tree
                count, at = _int_at(request, at)[0], at + 4
                for _ in range(count):
                    start, at = at + 4, _after_buffer(request, at)
                    total += len(tree.acls.get(request[start:at], b""))
        elif opcode in _WITH_A_PATH:
            total = _weigh(tree, identities, opcode, request, at, watches)[0]
            if opcode == Op.LINE_UP:
                total += _weigh_line(tree, identities, request, at)
    except struct.error:
        pass
    return total


def _weigh(
    tree: Tree, identities: bytes, opcode: int, request: bytes, at: int, watches: WatchManager | None
) -> tuple[int, int]:
    """The cost of one operation, and where it ends."""
    start, at = at + 4, _after_buffer(request, at)
    path = request[start:at]
    cost = EVENT_BYTES * watches.count_persistent(path) if watches else 0
    if opcode in _CHILD_WRITES:
        if path.startswith(QUOTAS):  # it may have a subtree counted
            cost += RECOUNT_BYTES_PER_NODE * len(tree.nodes)
        path = path.rpartition(b"/")[0]
    path = path or ROOT
    cost += len(tree.acls.get(path, b""))
    if opcode in _CREATES or opcode == Op.SET_DATA:
        at = _after_buffer(request, at)
    if opcode in _COPYING:
        cost += len(tree.nodes.get(path, b"")) // COPIED_BYTES_PER_BYTE
    if opcode in _WITH_AN_ACL and request.startswith(OPEN_ACL, at):
        at += len(OPEN_ACL)
    elif opcode in _WITH_AN_ACL:
        start, count, at = at, _int_at(request, at)[0], at + 4
        for _ in range(count):
            at = _after_buffer(request, _after_buffer(request, at + 4))
        cost += NEW_ACL_WEIGHT * (at - start + len(identities))  # `auth` stands for the identities
    return cost, at + _LAST_FIELD_BYTES.get(opcode, 4)


def _weigh_line(tree: Tree, identities: bytes, request: bytes, at: int) -> int:
    """The names that the reply may hold, or else the creation of each missing ancestor."""
    parent = request[at + 4 : _after_buffer(request, at)].rpartition(b"/")[0] or ROOT
    if parent in tree.nodes:
        return (
            sum(map(len, islice(tree.children.get(parent, ()), SHORT_LINE)))
            if parent not in tree.uniform
            else 0
        )
    cost = 0
    for _ in range(MAX_NEW_ANCESTORS + 1):
        cost += PART_BYTES + NEW_ACL_WEIGHT * (len(request) + len(identities))
        if (parent := parent.rpartition(b"/")[0] or ROOT) in tree.nodes:
            break
    return cost + len(tree.acls.get(parent, b"")) + len(tree.nodes.get(parent, b"")) // COPIED_BYTES_PER_BYTE


def _after_buffer(request: bytes, at: int) -> int:
    size: int = _int_at(request, at)[0]
    return at + 4 + size if size > 0 else at + 4
