"""Turns a write into a transaction that first checks a hold's node, with the same result or error."""

from collections.abc import Callable
from functools import partial
from typing import Any

from coordkit.client.core.calls import Call
from coordkit.errors import LockLostError, ProtocolError, error_for
from coordkit.wire import encode_requests as bodies
from coordkit.wire.codes import TOKEN_BYTES, Code, Op
from coordkit.wire.jute import INT, MULTI_END, MULTI_HEADER, pack_text

Decode = Callable[[bytes, int, int], Any]

_PARTS = frozenset({Op.CREATE, Op.CREATE2, Op.CREATE_CONTAINER, Op.CREATE_TTL, Op.DELETE, Op.SET_DATA})
_NO_TOKENS = bytes(INT.size + TOKEN_BYTES)


def with_check(
    call: Call[Any], server_path: str, path: str | None, extended: bool
) -> tuple[int, bytes, Decode] | None:
    """The new opcode, body and decoder. None for what no transaction can hold."""
    op, body, decode = call.op, call.body, call.decode
    if op in _PARTS or (op == Op.SET_ACL and extended):
        body, decode = bodies.multi([(op, body)]), partial(_only_result, decode, call.path)
        op, body = (Op.MULTI, body) if op in _PARTS else (Op.COMMIT, body + _NO_TOKENS)
    elif op not in (Op.MULTI, Op.COMMIT):
        return None
    check = MULTI_HEADER.pack(Op.CHECK, False, -1) + pack_text(server_path) + INT.pack(-1)
    return op, check + body, partial(_after_check, decode, path)


def _next_result(data: bytes, start: int, end: int) -> tuple[int, int]:
    """The error code of the next result, and the offset after its header and that code."""
    after = start + MULTI_HEADER.size
    if after + MULTI_HEADER.size > end:
        raise ProtocolError("a multi has too few results")
    if MULTI_HEADER.unpack_from(data, start)[0] != Op.ERROR:
        return Code.OK, after
    return INT.unpack_from(data, after)[0], after + INT.size


def _after_check(decode: Decode, path: str | None, data: bytes, start: int, end: int) -> Any:
    if not data.startswith(MULTI_END, start):  # as a commit does that succeeded
        code, start = _next_result(data, start, end)
        if code in (Code.NO_NODE, Code.SESSION_EXPIRED):
            raise LockLostError(path, "the hold's node is gone, so the write was refused")
        if code:
            raise error_for(code, path)
    return decode(data, start, end)


def _only_result(decode: Decode, path: str | None, data: bytes, start: int, end: int) -> Any:
    if data.startswith(MULTI_END, start):
        return decode(data, start + len(MULTI_END), end)
    code, start = _next_result(data, start, end)
    if code:
        raise error_for(code, path)
    return decode(data, start, end - len(MULTI_END))
