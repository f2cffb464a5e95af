"""Checks a caller's arguments and turns them into calls for the state machine."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from math import ceil
from typing import Any, Protocol, TypeVar

from coordkit.base.model import ACL, OPEN_ACL_UNSAFE, Id, Stat, path_problem
from coordkit.client.core import guards
from coordkit.client.core.calls import Call, Watcher
from coordkit.client.core.receipts import may_name_a_receipt, without_receipts
from coordkit.client.core.watches import CHILD, DATA, PERSISTENT, RECURSIVE, ClientWatches
from coordkit.errors import (
    BadArgumentsError,
    DataTooLargeError,
    ProtocolError,
    error_for,
)
from coordkit.wire import decode_replies as replies
from coordkit.wire import encode_requests as bodies
from coordkit.wire.codes import MAX_FRAME_BYTES, TOKEN_BYTES, Code, CreateMode, Op
from coordkit.wire.jute import INT, LONG, MULTI_END, Reader, pack_acl, pack_text
from coordkit.wire.line import Line, read_line

T = TypeVar("T")

_REMEMBERED_PATHS = 4096
_LONGEST_REMEMBERED_PATH = 256
_MOST_ANCESTOR_BYTES = 32 << 20
_HEADER_BYTES = 8
_FORGOTTEN_A_COMMIT = 8
_CREATES = (Op.CREATE, Op.CREATE2, Op.CREATE_CONTAINER, Op.CREATE_TTL)
_VERBS: dict[int, str] = {Op.DELETE: "delete", Op.SET_DATA: "set_data", Op.CHECK: "check"}
_RESULT_TYPES: dict[int, type] = {Op.DELETE: bool, Op.SET_DATA: Stat, Op.CHECK: bool}


class Guard(Protocol):
    """What `guard=` takes: anything that a recipe holds."""

    @property
    def _server_path(self) -> str: ...

    def check(self) -> None:
        """Raise LockLostError unless it is still held."""


def normal_path(path: str, sequence: bool = False) -> str:
    """Forgives missing and doubled slashes, as kazoo does, and refuses what no node can be called."""
    if not isinstance(path, str):
        raise TypeError(f"a path must be a str, not {type(path).__name__}")
    suffix = "0" if sequence else ""
    if path_problem(path + suffix) is None:
        return path
    tidy = "/" + "/".join(filter(None, (path + suffix).split("/")))
    if problem := path_problem(tidy):
        raise BadArgumentsError(path, f"not a path: {problem}")
    return tidy.removesuffix(suffix)


def _checked_data(path: str, value: bytes | None) -> bytes | None:
    if value is None or isinstance(value, bytes):
        return value
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    raise TypeError(f"the value for {path!r} must be bytes, not {type(value).__name__}")


def _checked_version(path: str, version: int) -> int:
    if not isinstance(version, int) or not -(2**31) <= version < 2**31:
        raise BadArgumentsError(path, f"a version is a 32-bit integer, not {version!r}")
    return version


def _create_mode(path: str, ephemeral: bool, sequence: bool, container: bool, ttl: float | None) -> int:
    if container and (ephemeral or sequence or ttl is not None):
        raise BadArgumentsError(path, "a container cannot be ephemeral or sequential, or have a ttl")
    if ttl is None:
        return CreateMode.CONTAINER if container else bool(ephemeral) + 2 * bool(sequence)
    if ephemeral or not 0 < ttl < 2**40 / 1000:
        raise BadArgumentsError(
            path, "a ttl is a positive number of seconds, for a node that is not ephemeral"
        )
    return CreateMode.TTL_SEQUENTIAL if sequence else CreateMode.TTL


def _visible_names(data: bytes, start: int, end: int) -> list[str]:
    names = replies.names(data, start, end)
    return without_receipts(names) if may_name_a_receipt(data, start, end) else names


def _visible_names_and_stat(data: bytes, start: int, end: int) -> tuple[list[str], Stat]:
    names, stat = replies.names_and_stat(data, start, end)
    return without_receipts(names) if may_name_a_receipt(data, start, end) else names, stat


def _each_result(parts: Sequence[Call[Any]], data: bytes, start: int, end: int) -> list[Any]:
    if len(results := replies.multi(data, start, end)) != len(parts):
        raise ProtocolError(f"a multi of {len(parts)} parts got {len(results)} results")
    return results


def _results(parts: Sequence[Call[Any]], data: bytes, start: int, end: int) -> list[Any]:
    """Raises the error of the part that was refused."""
    for index, result in enumerate(results := _each_result(parts, data, start, end)):
        if type(result) is replies.FailedOp and result.code != Code.OK:
            error = error_for(result.code, parts[index].path)
            error.operation = index
            if len(parts) > 1:
                verb = _VERBS.get(parts[index].op, "create")
                error.detail += f" (operation {index + 1} of {len(parts)}, {verb}; nothing was changed)"
            raise error
    return results


class Requests:
    def __init__(
        self,
        watches: ClientWatches,
        chroot: str = "",
        default_acl: Sequence[ACL] = OPEN_ACL_UNSAFE,
        max_request_bytes: int = MAX_FRAME_BYTES,
    ) -> None:
        self.chroot = chroot
        self._watches = watches
        self._default_acl = pack_acl(default_acl)
        self.max_request_bytes = max_request_bytes
        self.extended = True  # whether the member offers coordkit's extensions; assumed until one is met
        self.settled: list[bytes] = []  # the tokens of commits that will never be sent again
        self._known: dict[str, tuple[str, bytes]] = {}

    def server_path(self, path: str) -> str:
        return self.chroot + path if path != "/" else self.chroot or path

    def client_path(self, path: str) -> str | None:
        """None for a path outside the chroot."""
        if path == self.chroot:
            return "/"
        return path[len(self.chroot) :] if path.startswith(self.chroot + "/") else None

    def _located(self, path: str) -> tuple[str, bytes]:
        """The tidy path, and the packed one for the server."""
        tidy = normal_path(path)
        found = tidy, pack_text(self.server_path(tidy))
        if len(path) > _LONGEST_REMEMBERED_PATH or self.max_request_bytes < MAX_FRAME_BYTES:
            self._fitted(tidy, found[1] + bytes(4))
        if len(path) <= _LONGEST_REMEMBERED_PATH:
            if len(self._known) >= _REMEMBERED_PATHS:
                self._known.clear()
            self._known[path] = found
        return found

    def _fitted(self, path: str | None, body: bytes) -> bytes:
        size = len(body) + _HEADER_BYTES
        if size > self.max_request_bytes:
            detail = (
                f"the request has {size} bytes and the limit is {self.max_request_bytes} (max_request_bytes)"
            )
            raise DataTooLargeError(path and path[:1000], detail)
        return body

    def _watch_flag(self, kind: int, path: str) -> bytes:
        # ZooKeeper 3.8 keeps one watch a path for each session, so a one-shot watch would replace a
        # persistent one. The persistent one's events serve both.
        has = self._watches.has
        return b"\0" if has(PERSISTENT, path) or (kind == DATA and has(RECURSIVE, path)) else b"\1"

    def raw(self, op: int, body: bytes) -> Call[bytes]:
        """Never repeated; and it never renews the session lease, since it may be answered locally."""
        call = Call(op, self._fitted(None, body), replies.raw)
        call.repeatable = False
        return call

    def on_path(
        self, op: int, path: str, tail: bytes, decode: Callable[[bytes, int, int], T], writes: bool = False
    ) -> Call[T]:
        """Any request that starts with a path."""
        path, packed = self._known.get(path) or self._located(path)
        return Call(op, self._fitted(path, packed + tail), decode, path, writes)

    def read(
        self, op: int, path: str, decode: Callable[[bytes, int, int], T], watcher: Watcher | None = None
    ) -> Call[T]:
        path, packed = self._known.get(path) or self._located(path)
        if watcher is None:
            return Call(op, packed + b"\0", decode, path)
        flag = self._watch_flag(DATA if op in (Op.GET_DATA, Op.EXISTS) else CHILD, path)
        return Call(op, packed + flag, decode, path, False, watcher)

    def get(self, path: str, watcher: Watcher | None = None) -> Call[tuple[bytes, Stat]]:
        return self.read(Op.GET_DATA, path, replies.data_and_stat, watcher)

    def exists(self, path: str, watcher: Watcher | None = None) -> Call[Stat | None]:
        return self.read(Op.EXISTS, path, replies.stat, watcher)

    def get_children(self, path: str, watcher: Watcher | None = None) -> Call[list[str]]:
        return self.read(Op.GET_CHILDREN, path, _visible_names, watcher)

    def get_children_and_receipts(self, path: str) -> Call[list[str]]:
        return self.read(Op.GET_CHILDREN, path, replies.names)

    def get_children_and_stat(
        self, path: str, watcher: Watcher | None = None
    ) -> Call[tuple[list[str], Stat]]:
        return self.read(Op.GET_CHILDREN2, path, _visible_names_and_stat, watcher)

    def get_acls(self, path: str) -> Call[tuple[list[ACL], Stat]]:
        return self.on_path(Op.GET_ACL, path, b"", replies.acl_and_stat)

    def sync(self, path: str) -> Call[str]:
        return self.on_path(Op.SYNC, path, b"", self._read_path)

    def who_am_i(self) -> Call[list[Id]]:
        return Call(Op.WHO_AM_I, b"", replies.identities)

    def add_auth(self, scheme: str, credential: str | bytes) -> Call[None]:
        secret = credential.encode() if isinstance(credential, str) else credential
        return Call(Op.AUTH, self._fitted(None, bodies.auth(scheme, secret)), replies.nothing)

    def set(self, path: str, value: bytes | None, version: int = -1) -> Call[Stat]:
        path, packed = self._known.get(path) or self._located(path)
        body = bodies.set_data(packed, _checked_data(path, value), _checked_version(path, version))
        return Call(Op.SET_DATA, self._fitted(path, body), replies.stat, path, True)

    def delete(self, path: str, version: int = -1) -> Call[None]:
        return self.on_path(Op.DELETE, path, INT.pack(_checked_version(path, version)), replies.nothing, True)

    def check(self, path: str, version: int = -1) -> Call[None]:
        """Only for use in a multi."""
        return self.on_path(Op.CHECK, path, INT.pack(_checked_version(path, version)), replies.nothing, True)

    def check_unchanged(self, path: str, stat: Stat) -> Call[None]:
        """Only for use in a commit, as is `add`."""
        return self.on_path(Op.CHECK_UNCHANGED, path, LONG.pack(stat.mzxid), replies.nothing, True)

    def add(self, path: str, amount: int, default: int) -> Call[None]:
        return self.on_path(Op.ADD, path, LONG.pack(amount) + LONG.pack(default), replies.nothing, True)

    def set_acls(self, path: str, acls: Sequence[ACL], version: int = -1) -> Call[Stat]:
        tail = pack_acl(acls) + INT.pack(_checked_version(path, version))
        return self.on_path(Op.SET_ACL, path, tail, replies.stat, True)

    def create(
        self,
        path: str,
        value: bytes | None = b"",
        acl: Sequence[ACL] | None = None,
        ephemeral: bool = False,
        sequence: bool = False,
        container: bool = False,
        ttl: float | None = None,
    ) -> Call[str]:
        path = normal_path(path, sequence)
        mode = _create_mode(path, ephemeral, sequence, container, ttl)
        return self._create(
            path, self.chroot + path if sequence else self.server_path(path), value, acl, mode, ttl
        )

    def _create(
        self,
        path: str,
        full: str,
        value: bytes | None,
        acl: Sequence[ACL] | None,
        mode: int,
        ttl: float | None,
    ) -> Call[str]:
        op = Op.CREATE_CONTAINER if mode == CreateMode.CONTAINER else Op.CREATE_TTL if ttl else Op.CREATE
        packed_acl = self._default_acl if acl is None else pack_acl(acl)
        ttl_ms = None if ttl is None else ceil(ttl * 1000)
        body = bodies.create(pack_text(full), _checked_data(path, value), packed_acl, mode, ttl_ms)
        return Call(op, self._fitted(path, body), self._read_path, path, True)

    def with_stat(self, create: Call[str]) -> Call[Any]:
        """The same create, answered with the path and the Stat. With a guard, ZooKeeper gives no Stat."""
        op = Op.CREATE2 if create.op == Op.CREATE else create.op
        return Call(op, create.body, self._read_created, create.path, True)

    def line_up(
        self, prefix: str, data: bytes, mark: str, outlasts_sessions: bool, watcher: Watcher
    ) -> Call[Any]:
        """Answered with the new node's path and Stat, and then the Line if that is quick to tell."""
        body = self.create(prefix, data, ephemeral=True, sequence=True).body + pack_text(mark)
        body = self._fitted(prefix, body + bytes([outlasts_sessions]))
        return Call(Op.LINE_UP, body, self._read_created, prefix, True, watcher)

    def get_line(self, parent: str, name: str, mark: str, watcher: Watcher | None) -> Call[Line[str]]:
        call = self.read(Op.GET_LINE, parent, lambda *span: read_line(Reader(*span)), watcher)
        call.body += pack_text(name) + pack_text(mark)
        return call

    def create_ancestors(self, path: str, acl: Sequence[ACL] | None = None) -> list[Call[str]]:
        """Creates for `path` and all its ancestors, top first."""
        names = self.server_path(normal_path(path)).split("/")[1:]
        if sum(accumulate(len(name) + 1 for name in names)) > _MOST_ANCESTOR_BYTES:
            detail = f"the paths of its {len(names)} levels add up to more than {_MOST_ANCESTOR_BYTES} bytes"
            raise DataTooLargeError(path[:100], detail)
        return [
            self._create(
                self.client_path(full) or "/", full, b"", acl, CreateMode.PERSISTENT, None
            ).repeating()
            for full in accumulate("/" + name for name in names if name)
        ]

    def _read_path(self, data: bytes, start: int, end: int) -> str:
        return self._inside(replies.text(data, start, end))

    def _read_created(self, data: bytes, start: int, end: int) -> tuple[str, Stat | None, Line[str] | None]:
        reader = Reader(data, start, end)
        path, stat = self._inside(reader.text()), None if reader.exhausted else reader.stat()
        return path, stat, None if reader.exhausted else read_line(reader)

    def _inside(self, path: str) -> str:
        if (inside := self.client_path(path)) is None:
            raise ProtocolError("a reply names a path outside the chroot")
        return inside

    def multi(self, parts: Sequence[Call[Any]], guard: Guard | None = None) -> Call[list[Any]]:
        """All of `parts` or none. The call fails with the error of the part that was refused."""

        def decode(data: bytes, start: int, end: int) -> list[Any]:
            return list(map(self._part, parts, _results(parts, data, start, end)))

        return self.guarded(self._transaction(Op.MULTI, parts, b"", decode), guard)

    def commit(self, parts: Sequence[Call[Any]], token: bytes = bytes(TOKEN_BYTES)) -> Call[bytes]:
        """A multi that succeeds once for each token. Gives the last part's result, if that is short."""

        def decode(data: bytes, start: int, end: int) -> bytes:
            if not data.startswith(MULTI_END, start):
                _results(parts, data, start, end)
                raise ProtocolError("a commit neither succeeded nor failed")
            return data[start + len(MULTI_END) : end]

        forgotten = self.settled[-_FORGOTTEN_A_COMMIT:]
        del self.settled[-_FORGOTTEN_A_COMMIT:]
        tail = b"".join(forgotten) + INT.pack(len(forgotten)) + token
        return self._transaction(Op.COMMIT, parts, tail, decode)

    def _transaction(
        self, op: int, parts: Sequence[Call[Any]], tail: bytes, decode: Callable[[bytes, int, int], T]
    ) -> Call[T]:
        path = parts[-1].path if parts else None
        body = bodies.multi([(part.op, part.body) for part in parts]) + tail
        return Call(op, self._fitted(path, body), decode, path, True)

    def _part(self, part: Call[Any], result: Any) -> Any:
        if type(result) is not _RESULT_TYPES.get(part.op, str):
            raise ProtocolError("a multi has a result of the wrong type")
        return self._inside(str(result)) if part.op in _CREATES else result

    def guarded(self, call: Call[T], guard: Guard | None) -> Call[T]:
        """The same write, carried out only while the guard's node exists."""
        if guard is not None:
            guard.check()
            self.add_guard(call, guard._server_path)
        return call

    def add_guard(self, call: Call[Any], server_path: str) -> None:
        if checked := guards.with_check(call, server_path, self.client_path(server_path), self.extended):
            op, body, decode = checked
            call.op, call.body, call.decode = op, self._fitted(call.path, body), decode

    def multi_read(self, parts: Sequence[Call[Any]]) -> Call[list[Any]]:
        """Reads of one state of the tree. A part that fails has its error in its place."""

        def decode(data: bytes, start: int, end: int) -> list[Any]:
            results = _each_result(parts, data, start, end)
            for index, (part, result) in enumerate(zip(parts, results, strict=True)):
                if type(result) is replies.FailedOp:
                    results[index] = error_for(result.code, part.path)
                elif type(result) is list:
                    results[index] = without_receipts(result)
            return results

        body = bodies.multi([(part.op, part.body) for part in parts])
        return Call(Op.MULTI_READ, self._fitted(None, body), decode)
