"""What the committed log should make of the tree, worked out without the store's code.

Members that share a bug agree with each other, so equal trees do not prove right ones. This model is plain
and slow, shares with the store only the layout of an entry, and knows only what the workload asks for.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from io import BytesIO
from struct import Struct, calcsize, unpack
from typing import Any, NamedTuple

import attrs

from coordkit.base.model import Permissions
from coordkit.store import commands
from coordkit.testing.linearizability import Violation
from coordkit.wire.codes import CreateMode, Op

_STAT = Struct(">qqqqiiiqiiq")
_EPHEMERAL = (CreateMode.EPHEMERAL, CreateMode.EPHEMERAL_SEQUENTIAL)
_SEQUENTIAL = (CreateMode.SEQUENTIAL, CreateMode.EPHEMERAL_SEQUENTIAL, CreateMode.TTL_SEQUENTIAL)
_CREATES = (Op.CREATE, Op.CREATE2, Op.CREATE_CONTAINER, Op.CREATE_TTL)
_LEAVE_THE_TREE_ALONE = (Op.SYNC, Op.RECONFIG, Op.HAND_OVER)
_SYSTEM = b"/zookeeper"  # what is under it is not modelled


class _Refused(Exception):
    pass


def _require(condition: object) -> None:
    if not condition:
        raise _Refused


class _Record(BytesIO):
    def fields(self, layout: str) -> tuple[Any, ...]:
        return unpack(layout, self.read(calcsize(layout)))

    def number(self, layout: str = ">i") -> int:
        return int(self.fields(layout)[0])

    def buffer(self) -> bytes:
        return self.read(max(0, self.number()))


class _Command(NamedTuple):
    time_ms: int
    rules: int
    max_path_depth: int
    kind: int
    session: int
    stamp: int
    number: int
    body: bytes


def _commands(payload: bytes) -> Iterator[_Command]:
    entry = _Record(payload)
    time_ms, minus_rules = entry.fields(commands.PREAMBLE.format)
    *limits, in_sync_count = entry.fields(commands.LIMITS.format)
    depth = commands.Limits(*limits).path_depth  # no run comes near the other limits
    entry.read(4 * in_sync_count)
    while entry.tell() < len(payload):
        end = entry.fields(commands.SUBMISSION.format)[1] + entry.tell()
        while entry.tell() < end:
            kind, session, stamp, number, size = entry.fields(commands.COMMAND.format)
            yield _Command(time_ms, -minus_rules, depth, kind, session, stamp, number, entry.read(size))


@attrs.frozen(kw_only=True)
class _Node:
    data: bytes = b""
    allowed: int = int(Permissions.ALL)  # to anyone
    owner: int = 0
    is_container: bool = False
    is_line: bool = False  # it goes with its last child
    outlasts_sessions: bool = False  # but not if that went with its session
    ttl_ms: int = 0
    czxid: int = 0
    mzxid: int = 0
    pzxid: int = 0
    ctime: int = 0
    mtime: int = 0
    version: int = 0
    cversion: int = 0
    children: int = 0
    children_ever: int = 0

    def as_read(self) -> bytes:
        """The body of the reply to a getData."""
        size = len(self.data)
        history = self.czxid, self.mzxid, self.ctime, self.mtime, self.version, self.cversion, 0
        return (
            size.to_bytes(4) + self.data + _STAT.pack(*history, self.owner, size, self.children, self.pzxid)
        )


@attrs.define
class _Session:
    password: bytes
    connected_at: int  # a zxid, as is the next
    last_active: int
    ending: bool = False
    committed: set[bytes] = attrs.Factory(set)  # tokens


def _parent(path: bytes) -> bytes:
    return path[: path.rindex(b"/")] or b"/"


class TreeModel:
    def __init__(self, reached: Counter[str]) -> None:
        self._reached = reached
        self._nodes = {b"/": _Node(cversion=-1, children=1)}
        self._sessions: dict[int, _Session] = {}
        self._zxid = self._time_ms = self._session = self._max_path_depth = self._rules = 0
        self._may_use_ttl = False

    def check(self, nodes: Mapping[bytes, bytes], sessions: Mapping[int, object]) -> None:
        actual = {path: node for path, node in nodes.items() if not path.startswith(_SYSTEM)}
        expected = {path: node.as_read() for path, node in self._nodes.items()}
        if actual != expected:
            paths = sorted(path for path in {*actual, *expected} if actual.get(path) != expected.get(path))
            raise Violation("model", f"at {self._zxid:#x} the tree differs from the model's in {paths}")
        if strays := sessions.keys() ^ self._sessions.keys():
            raise Violation("model", f"at {self._zxid:#x} the model differs on session {min(strays):#x}")

    def lapsed(self, time_ms: int) -> list[bytes]:
        """The nodes that the leader should remove."""
        return [
            path
            for path, node in self._nodes.items()
            if not node.children
            and (node.children_ever if node.is_container else 0 < node.ttl_ms < time_ms - node.mtime)
        ]

    def apply(self, previous_zxid: int, payload: bytes) -> None:
        self._zxid = previous_zxid
        for command in _commands(payload) if payload else ():
            self._time_ms, self._session = command.time_ms, command.session
            self._max_path_depth, self._rules = command.max_path_depth, command.rules
            if command.kind == commands.CommandKind.WRITES:
                self._apply_writes(command)
                continue
            self._zxid += 1
            if command.kind == commands.CommandKind.OPEN and command.stamp < self._zxid:
                self._connect(command.body)
            elif command.kind == commands.CommandKind.REMOVE_EPHEMERALS:
                self._continue_ending(command)
            elif command.kind == commands.CommandKind.EXPIRE and self._lives(command.session):
                if command.stamp in (-1, self._sessions[command.session].last_active):
                    self._end_session()
                else:
                    self._reached["expiry voided by a write"] += 1
            elif command.kind == commands.CommandKind.REAP and command.body in self.lapsed(command.time_ms):
                self._reached[
                    "TTL node removed" if self._nodes[command.body].ttl_ms else "container removed"
                ] += 1
                self._remove(command.body)

    # Sessions

    def _connect(self, password: bytes) -> None:
        known = self._sessions.get(self._session)
        if not self._session or (known and known.password == password and not known.ending):
            committed = known.committed if known else set()
            self._sessions[self._session or self._zxid] = _Session(
                password, self._zxid, self._zxid, committed=committed
            )

    def _lives(self, session: int) -> bool:
        return session in self._sessions and not self._sessions[session].ending

    def _owned(self) -> list[bytes]:
        return [path for path, node in self._nodes.items() if node.owner == self._session]

    def _end_session(self) -> None:
        if len(self._owned()) > commands.EPHEMERALS_PER_STEP:
            self._sessions[self._session].ending = True
            self._reached["session ending in steps"] += 1
            return
        del self._sessions[self._session]
        for path in self._owned():
            self._remove(path)
            self._end_line(_parent(path), with_session=True)

    def _continue_ending(self, command: _Command) -> None:
        if self._session in self._sessions and not self._lives(self._session):
            body = _Record(command.body)
            for path in [body.buffer() for _ in range(command.number)]:
                if path in self._owned():
                    self._remove(path)
                    self._end_line(_parent(path), with_session=True)
            if not self._owned():
                del self._sessions[self._session]

    def _apply_writes(self, command: _Command) -> None:
        last = self._zxid + command.number
        session = self._sessions.get(command.session)
        if session and not session.ending and session.connected_at == command.stamp:
            session.last_active = self._zxid + 1
            body = _Record(command.body)
            self._may_use_ttl = body.fields(commands.RIGHTS.format)[0]
            body.buffer()  # its identities
            while self._zxid < last and self._lives(command.session):
                self._zxid += 1
                self._apply_request(_Record(body.buffer()))
        elif session:
            self._reached["write from an old connection"] += 1
        self._zxid = last

    # Requests

    def _apply_request(self, request: _Record) -> None:
        _, opcode = request.fields(">ii")
        if opcode == Op.CLOSE_SESSION:
            self._end_session()
        elif opcode not in _LEAVE_THE_TREE_ALONE:
            before = self._nodes.copy()
            try:
                _require(self._rules >= 3 or opcode not in (Op.LINE_UP, Op.COMMIT))
                if opcode == Op.COMMIT:
                    self._commit(request)
                elif opcode == Op.MULTI:
                    self._multi(request)
                else:
                    self._write(opcode, request)
            except _Refused:
                self._nodes = before
            for path in [path for path, node in self._nodes.items() if node.pzxid == self._zxid]:
                self._end_line(path, with_session=False)

    def _multi(self, request: _Record) -> None:
        while not (header := request.fields(">i?i"))[1]:
            self._write(header[0], request)

    def _commit(self, request: _Record) -> None:
        """A client never repeats one that it has asked to forget, so the model forgets none."""
        token, committed = request.getvalue()[-16:], self._sessions[self._session].committed
        if token in committed:
            self._reached["commit repeated"] += 1
        else:
            self._multi(request)
            committed.add(token)

    def _end_line(self, path: bytes, with_session: bool) -> None:
        node = self._nodes.get(path)
        if node and node.is_line and not node.children and not (with_session and node.outlasts_sessions):
            self._reached["line removed"] += 1
            self._remove(path)
            self._end_line(_parent(path), with_session)

    def _write(self, opcode: int, request: _Record) -> None:
        path = request.buffer()
        if opcode in _CREATES:
            self._create(opcode, path, request)
            self._change(_parent(path), is_line=False)
        elif opcode == Op.LINE_UP:
            self._line_up(path, request)
        elif opcode == Op.CHECK_UNCHANGED:
            _require(self._find(path, Permissions.READ).mzxid == request.number(">q"))
        elif opcode == Op.ADD:
            amount, default = request.fields(">qq")
            old = self._find(path, Permissions.READ | Permissions.WRITE).data
            self._set(path, str(int(old or default) + amount).encode(), -1)
        elif opcode == Op.SET_DATA:
            self._set(path, request.buffer(), request.number())
        elif opcode == Op.DELETE:
            self._find(_parent(path), Permissions.DELETE)
            _require(not self._find(path, 0, request.number()).children)
            self._remove(path)
        elif opcode == Op.CHECK:
            self._find(path, Permissions.READ, request.number())
        else:
            raise NotImplementedError(f"the model does not know opcode {opcode}")

    def _set(self, path: bytes, data: bytes, expected: int) -> None:
        version = self._find(path, Permissions.WRITE, expected).version + 1
        self._change(path, data=data, version=version, mzxid=self._zxid, mtime=self._time_ms, is_line=False)

    def _line_up(self, prefix: bytes, request: _Record) -> None:
        parent, start = _parent(prefix), request.tell()
        request.buffer()
        acl_and_rest = request.read()
        for end in [end for end in range(1, len(parent) + 1) if prefix[end : end + 1] == b"/"]:
            if (path := prefix[:end]) not in self._nodes:
                self._create(Op.CREATE, path, _Record(bytes(4) + acl_and_rest), persistent=True)
                if path == parent:
                    self._change(path, is_line=True, outlasts_sessions=bool(acl_and_rest[-1]))
                else:
                    self._change(_parent(path), is_line=False)
        self._find(parent, Permissions.READ | Permissions.DELETE)
        request.seek(start)
        self._create(Op.CREATE, prefix, request)

    def _find(self, path: bytes, needed: int, version: int = -1) -> _Node:
        _require(path in self._nodes)
        node = self._nodes[path]
        _require(node.allowed & needed == needed and version in (-1, node.version))
        return node

    def _create(self, opcode: int, path: bytes, request: _Record, persistent: bool = False) -> None:
        data = request.buffer()
        [(allowed, _, _)] = [
            (request.number(), request.buffer(), request.buffer()) for _ in range(request.number())
        ]
        mode = CreateMode.PERSISTENT if persistent else request.number()
        ttl_ms = request.number(">q") if opcode == Op.CREATE_TTL else 0
        parent = self._find(_parent(path), Permissions.CREATE)
        if mode in _SEQUENTIAL:
            path += str(parent.children_ever).zfill(10).encode()
        _require(path not in self._nodes and not parent.owner and (self._may_use_ttl or not ttl_ms))
        _require(path.count(b"/") <= self._max_path_depth)
        self._nodes[path] = _Node(
            data=data,
            allowed=allowed,
            owner=self._session if mode in _EPHEMERAL else 0,
            is_container=mode == CreateMode.CONTAINER,
            ttl_ms=ttl_ms,
            czxid=self._zxid,
            mzxid=self._zxid,
            pzxid=self._zxid,
            ctime=self._time_ms,
            mtime=self._time_ms,
        )
        self._change(_parent(path), children_ever=parent.children_ever + 1)
        self._count_child(_parent(path), +1)

    def _remove(self, path: bytes) -> None:
        del self._nodes[path]
        self._count_child(_parent(path), -1)

    def _count_child(self, path: bytes, change: int) -> None:
        node = self._nodes[path]
        self._change(path, children=node.children + change, cversion=node.cversion + 1, pzxid=self._zxid)

    def _change(self, path: bytes, **fields: Any) -> None:
        self._nodes[path] = attrs.evolve(self._nodes[path], **fields)
