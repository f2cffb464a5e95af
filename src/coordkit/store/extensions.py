"""The writes that coordkit adds to ZooKeeper's, from version 3 of the rules. wire/codes.py has their layout.

They let the server say outright what a recipe would otherwise have to infer.
"""

import re
from itertools import islice

from coordkit.errors import ProtocolError
from coordkit.store import access, lines, writes
from coordkit.store import tree as t
from coordkit.store.node import STAT_BYTES, data_length_of, mzxid_of
from coordkit.store.refusal import Refusal
from coordkit.store.tree import Tree
from coordkit.store.versions import EXTENDED_RULES
from coordkit.store.writes import Caller, Write
from coordkit.wire.codes import TOKEN_BYTES, Code, CreateMode, Op
from coordkit.wire.jute import INT, MULTI_END, MULTI_HEADER, Reader, pack_buffer
from coordkit.wire.line import Line, pack_line

# These three are part of the rules.
MAX_NEW_ANCESTORS = 16
MAX_OUTCOMES = 2048  # for each session; twice what a client leaves unanswered
_LONGEST_OUTCOME = 128

_NO_DATA = pack_buffer(b"")
_NOBODY_ELSE = pack_line(Line(0, 0, b"", []))
_NO_TOKEN = bytes(TOKEN_BYTES)
_INTEGER = re.compile(rb"-?[0-9]{1,18}")


def _require_rules(caller: Caller) -> None:
    if caller.rules < EXTENDED_RULES:
        raise Refusal(Code.UNIMPLEMENTED)


def line_up(tree: Tree, caller: Caller, reader: Reader) -> bytes:
    """Create a contender, and what is missing above it. A new parent goes with its last child."""
    _require_rules(caller)
    prefix, data, acl = reader.buffer(), writes.read_packed_data(reader), access.read_packed_acl(reader)
    mode, mark, outlasts_sessions = reader.int32(), reader.buffer(), reader.boolean()
    if mode != CreateMode.EPHEMERAL_SEQUENTIAL:
        raise Refusal(Code.BAD_ARGUMENTS)
    parent = writes.parent_of(prefix)
    was_uniform = tree.uniform.get(parent) == mark
    if parent in tree.nodes:
        path, node = _join(tree, caller, parent, prefix, data, acl)
    else:
        ceiling, fits = max(tree.size, tree.max_size), False
        tree.begin(reader.end - reader.offset)
        try:
            _create_ancestors(tree, caller, parent, acl)
            tree.put_line(parent, t.UNTIL_LEFT if outlasts_sessions else t.UNTIL_EMPTY)
            path, node = _join(tree, caller, parent, prefix, data, acl)
            if not (fits := tree.size <= ceiling):
                raise Refusal(Code.QUOTA_EXCEEDED)
        finally:
            tree.end(keep=fits)
    name = t.split(path)[1]
    if (
        was_uniform
        and mark in name
        and next(islice(reversed(tree.children[parent]), 1, 2))[-10:] < name[-10:]
    ):
        tree.uniform[parent] = mark
    reply = pack_buffer(path) + node[-STAT_BYTES:]
    if len(tree.children[parent]) == 1:
        return reply + _NOBODY_ELSE
    # Every member does this, so a long walk is left to a read.
    if lines.is_quick(tree, parent, mark):
        reply += pack_line(lines.line_of(tree, parent, name, mark))
    return reply


def _create_ancestors(tree: Tree, caller: Caller, parent: bytes, acl: bytes) -> None:
    missing = [parent]
    while (above := writes.parent_of(missing[-1])) not in tree.nodes:
        if len(missing) > MAX_NEW_ANCESTORS:
            raise Refusal(Code.NO_NODE)
        missing.append(above)
    for path in reversed(missing):
        writes.make_node(tree, caller, path, _NO_DATA, acl, CreateMode.PERSISTENT, None, path == parent)


def _join(
    tree: Tree, caller: Caller, parent: bytes, prefix: bytes, data: bytes, acl: bytes
) -> tuple[bytes, bytes]:
    if parent in tree.acls:
        for needed in (t.READ, t.DELETE):  # to see the line, and to leave it
            tree.find(parent, needed, caller.identities)
    return writes.make_node(tree, caller, prefix, data, acl, CreateMode.EPHEMERAL_SEQUENTIAL, None, True)


def check_unchanged(tree: Tree, caller: Caller, reader: Reader) -> bytes:
    """Unlike a version, an mzxid does not come again when a node is deleted and created anew."""
    path, mzxid = reader.buffer(), reader.int64()
    if mzxid_of(writes.find(tree, path, t.READ, caller)) != mzxid:
        raise Refusal(Code.BAD_VERSION)
    return b""


def add(tree: Tree, caller: Caller, reader: Reader) -> bytes:
    """Add to a node's decimal integer. Any other data, or a longer number, is left to the client."""
    path, amount, default = reader.buffer(), reader.int64(), reader.int64()
    for needed in (t.READ, t.WRITE):
        writes.find(tree, path, needed, caller)
    node = tree.whole(path)
    old = node[4 : 4 + min(data_length_of(node), 20)] or b"%d" % default
    if not _INTEGER.fullmatch(old):
        raise Refusal(Code.BAD_ARGUMENTS)
    total = pack_buffer(b"%d" % (int(old) + amount))
    writes.set_data(tree, caller, Reader(pack_buffer(path) + total + INT.pack(-1)))
    return total


_PARTS: dict[int, tuple[Write, int]] = {
    **writes.PARTS,
    Op.SET_ACL: (writes.set_acl, Op.SET_ACL),
    Op.CHECK_UNCHANGED: (check_unchanged, Op.CHECK),
    Op.ADD: (add, Op.ADD),
}


def commit(tree: Tree, caller: Caller, reader: Reader) -> bytes:
    """A multi whose success its session remembers by a token, so that a repeat has no second effect."""
    _require_rules(caller)
    request, outcomes, token_at = reader.data, caller.outcomes, reader.end - TOKEN_BYTES
    count = INT.unpack_from(request, token_at - 4)[0] if token_at - 4 >= reader.offset else -1
    reader.end = token_at - 4 - count * TOKEN_BYTES
    if not reader.offset <= reader.end <= token_at - 4:
        raise ProtocolError("a commit's tokens do not fit its record")
    for at in range(reader.end, token_at - 4, TOKEN_BYTES):
        outcomes.pop(request[at : at + TOKEN_BYTES], None)
    token = request[token_at : token_at + TOKEN_BYTES]
    if (outcome := outcomes.get(token)) is None:
        results, failed = writes.run_parts(tree, caller, reader, _PARTS)
        if failed:
            return b"".join(results) + MULTI_END
        is_short = results and len(results[-1]) <= _LONGEST_OUTCOME
        outcome = results[-1][MULTI_HEADER.size :] if is_short else b""
        if token != _NO_TOKEN:
            outcomes[token] = outcome
            if len(outcomes) > MAX_OUTCOMES:
                del outcomes[next(iter(outcomes))]
    return MULTI_END + outcome


EXTENSIONS: dict[int, Write] = {Op.LINE_UP: line_up, Op.COMMIT: commit}
