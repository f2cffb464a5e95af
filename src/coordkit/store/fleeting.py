"""Telling the entries that matter only for as long as this machine stays up (rule 43).

They add, change or remove a lasting session's own ephemeral nodes, and the lines that those stand in.
An entry is judged before it is applied, so each test here holds whatever other such writes come first.
"""

from coordkit.errors import ProtocolError
from coordkit.store import access
from coordkit.store import commands as c
from coordkit.store.node import owner_of
from coordkit.store.state import Database
from coordkit.store.tree import Tree, split
from coordkit.wire.codes import CreateMode, Op
from coordkit.wire.jute import INT, MULTI_HEADER, REQUEST_HEADER, Reader
from coordkit.wire.lasting import LASTING_TIMEOUT_MS

_IN_SYNC_AT = c.PREAMBLE.size + c.LIMITS.size


def is_fleeting(state: Database, payload: bytes) -> bool:
    """`payload` is a batch that this member has made."""
    at = _IN_SYNC_AT + 4 * INT.unpack_from(payload, _IN_SYNC_AT - 4)[0]
    submission_end, size, reader = at, len(payload), Reader(payload)
    try:
        while at < size:
            if at == submission_end:
                submission_end += c.SUBMISSION.size + c.SUBMISSION.unpack_from(payload, at)[1]
                at += c.SUBMISSION.size
            kind, session_id, _, count, _ = c.COMMAND.unpack_from(payload, at)
            session = state.sessions.get(session_id)
            if kind != c.CommandKind.WRITES or not session or session.timeout_ms != LASTING_TIMEOUT_MS:
                return False
            at += c.COMMAND.size + c.RIGHTS.size
            at += 4 + INT.unpack_from(payload, at)[0]  # the identities
            for _ in range(count):
                length, _, opcode = REQUEST_HEADER.unpack_from(payload, at)
                reader.offset = at + 12
                reader.end = at = at + 4 + length
                if not _is_fleeting_write(state.tree, session_id, opcode, reader):
                    return False
    except ProtocolError:
        return False
    return True


def _is_fleeting_write(tree: Tree, session_id: int, opcode: int, reader: Reader) -> bool:
    if opcode == Op.LINE_UP:  # unless it may have to create a plain node above the line
        line = split(reader.buffer())[0]
        if line in tree.nodes and line not in tree.lines:
            return _stays(tree, line)
        return _stays(tree, split(line)[0])
    if opcode not in (Op.MULTI, Op.COMMIT):
        return _is_fleeting_part(tree, session_id, opcode, reader)
    while not (header := reader.unpack(MULTI_HEADER))[1]:
        if not _is_fleeting_part(tree, session_id, header[0], reader):
            return False
    return True


def _is_fleeting_part(tree: Tree, session_id: int, opcode: int, reader: Reader) -> bool:
    if opcode in (Op.DELETE, Op.SET_DATA, Op.CHECK):
        if reader.buffer() not in tree.ephemerals.get(session_id, ()) and opcode != Op.CHECK:
            return False
        if opcode == Op.SET_DATA:
            reader.buffer()
        reader.offset += 4  # the version
        return True
    if opcode in (Op.CREATE, Op.CREATE2):  # not with a sequence number, which may be somebody's token
        reader.buffer(), reader.buffer(), access.read_packed_acl(reader)
        return reader.int32() == CreateMode.EPHEMERAL
    return False


def _stays(tree: Tree, path: bytes) -> bool:
    return path in tree.nodes and path not in tree.lines and not owner_of(tree.nodes[path])
