"""Joins a client's connection to a member of the SimCluster, and reads just enough of it to aim faults.

A client is known by its session, so any ZooKeeper client can be isolated or lose a reply. All the
connections of one session are one node of the SimCluster's network.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeAlias

from coordkit.errors import ProtocolError
from coordkit.sim.cluster import SimCluster
from coordkit.sim.network import SOCKET_BUFFER_BYTES, End
from coordkit.sim.scheduler import Timer
from coordkit.wire.codes import Op
from coordkit.wire.handshake import ConnectReply, ConnectRequest
from coordkit.wire.jute import INT, MULTI_END, MULTI_HEADER, REPLY_HEADER, REQUEST_HEADER

ClientId: TypeAlias = tuple[int, bytes]  # a session's id, which another ensemble may use too, and password

NOTICE_SECONDS = 1.0
_MAX_HELLO_BYTES = 1024
_CHANGES = frozenset(
    {Op.CREATE, Op.CREATE2, Op.CREATE_CONTAINER, Op.CREATE_TTL, Op.DELETE, Op.SET_DATA, Op.SET_ACL}
    | {Op.MULTI, Op.RECONFIG, Op.LINE_UP, Op.COMMIT}
)
_CHECK = MULTI_HEADER.pack(Op.CHECK, False, -1)


class Request(NamedTuple):
    xid: int
    opcode: int
    body: bytes


class Wire(Protocol):
    """The way back to the client."""

    def send(self, data: bytes) -> None: ...

    def set_reading(self, reading: bool) -> None: ...

    def close(self) -> None: ...


class SessionRegistry:
    """What the proxies of one SimCluster have in common."""

    def __init__(self, cluster: SimCluster) -> None:
        self.cluster = cluster
        self.names: dict[ClientId, str] = {}
        self.expired: set[ClientId] = set()  # sessions whose clients have been told so
        self.losing_a_reply: set[ClientId] = set()
        self.unnoticed: dict[object, Timer] = {}  # what has been done to clients, until they react
        self.clients: dict[str, None] = {}  # the names of all that have dialled
        self.on_request: Callable[[ClientProxy, Request], None] | None = None  # before it goes to the member
        self.on_reply: Callable[[ClientProxy, int, int], None] | None = None  # with its xid and error code
        self.latest_proxies: dict[ClientId, ClientProxy] = {}  # while their connections last
        self._newcomers = 0

    def name_for(self, session: ClientId) -> str:
        if session in self.names:
            return self.names[session]
        self._newcomers += 1
        name = f"client {self._newcomers}"
        if session[0]:
            self.names[session] = name
        return name

    def expect_reaction(self, cause: object) -> None:
        self.noticed(cause)
        self.unnoticed[cause] = self.cluster.scheduler.call_later(NOTICE_SECONDS, self.noticed, cause)

    def noticed(self, cause: object) -> None:
        if timer := self.unnoticed.pop(cause, None):
            timer.cancel()


class ClientProxy:
    def __init__(self, board: SessionRegistry, member: int, wire: Wire, client: str = "") -> None:
        """Without a name for the client, it gets that of its session."""
        self.member = member
        self.client = client
        self.timeout = 0.0  # the session's, in seconds
        self._board = board
        self._wire = wire
        self._end: End | None = None
        self._early: bytearray | None = bytearray()  # until the member accepts, as with TCP's handshake
        self._unread = bytearray()
        self._framed = False  # whether this is the client protocol, and not a four-letter word or junk
        self._greeted = self._told_of_expiry = False
        self.session: ClientId = 0, b""
        self._doomed_xid: int | None = None

    # Faults

    @property
    def is_open(self) -> bool:
        return self._end is not None and self._end.open

    def lose_reply(self, xid: int) -> None:
        """Hang up in place of this reply, unless an earlier one is to be lost."""
        if self._doomed_xid is None:
            self._doomed_xid = xid

    def hang_up(self) -> None:
        """Break the connection, and lose what is on its way."""
        if self._end and self._end.open:
            self._end.reset()
            self._end.close()
            self.closed(self._end, "")

    # From the client

    def from_client(self, data: bytes) -> None:
        if self._end is None:
            self._read_hello(data)
        elif self._framed:
            self._read_requests(data)
        if self._early is None:
            assert self._end
            self._end.send(data)
        else:
            self._early += data
            if len(self._early) > SOCKET_BUFFER_BYTES:
                self._wire.set_reading(False)

    def _read_hello(self, data: bytes) -> None:
        unread = self._unread
        unread += data
        if len(unread) < 4:
            return
        end = 4 + INT.unpack_from(unread)[0]
        if len(unread) < end <= _MAX_HELLO_BYTES:
            return
        try:
            if 4 < end <= _MAX_HELLO_BYTES:
                hello = ConnectRequest.parse(bytes(unread[4:end]))
                self.session, self._framed = (hello.session_id, hello.password), True
                del unread[:end]
        except ProtocolError:
            pass  # the member will say so
        self.client = self.client or self._board.name_for(self.session)
        self._board.clients[self.client] = None
        self._end = self._board.cluster.connect(self.client, self.member, self)

    def _read_requests(self, data: bytes) -> None:
        unread, offset, losing = self._unread, 0, self._board.losing_a_reply
        on_request = self._board.on_request
        unread += data
        while offset + REQUEST_HEADER.size <= len(unread):
            length, xid, opcode = REQUEST_HEADER.unpack_from(unread, offset)
            end = offset + 4 + max(length, 8)
            if end > len(unread):
                break
            if losing or on_request:
                request = Request(xid, opcode, bytes(unread[offset + 12 : end]))
                if self.session in losing and changes_something(request):
                    losing.remove(self.session)
                    self._doomed_xid = xid
                if on_request:
                    on_request(self, request)
            offset = end
        del unread[:offset]

    def client_backlog(self, size: int) -> None:
        if self._end and self._end.open:
            self._end.set_reading(size < SOCKET_BUFFER_BYTES)

    def client_gone(self) -> None:
        if self._end:
            self._end.close()
        self._board.noticed(self)
        if self._board.latest_proxies.get(self.session) is self:
            del self._board.latest_proxies[self.session]
        if self._told_of_expiry:
            self._board.noticed(self.session)

    # From the member, which sends only whole frames

    def connected(self, end: End) -> None:
        early, self._early = self._early, None
        self._wire.set_reading(True)
        end.send(bytes(early or b""))

    def received(self, end: End, data: bytes) -> None:
        offset, on_reply = 0, self._board.on_reply
        if self._framed and not self._greeted:
            self._read_greeting(end, data)
            offset = 4 + INT.unpack_from(data)[0]
        while (on_reply or self._doomed_xid is not None) and offset + REPLY_HEADER.size <= len(data):
            length, xid, _, code = REPLY_HEADER.unpack_from(data, offset)
            if xid == self._doomed_xid:
                self._board.cluster.record(end.node, "loses a reply, and its connection")
                self._wire.send(data[:offset])
                end.close()
                self.closed(end, "")
                return
            if on_reply:
                on_reply(self, xid, code)
            offset += 4 + length
        self._wire.send(data)

    def _read_greeting(self, end: End, data: bytes) -> None:
        self._greeted = True
        reply = ConnectReply.parse(data[4 : 4 + INT.unpack_from(data)[0]])
        self._told_of_expiry = reply.timeout_ms <= 0
        if self._told_of_expiry:
            self._board.expired.add(self.session)
            self._board.cluster.record(end.node, f"learns that session {self.session[0]:#x} has expired")
        else:
            self.session = reply.session_id, reply.password
            self.timeout = reply.timeout_ms / 1000
            self._board.names[self.session] = self.client
            self._board.latest_proxies[self.session] = self
            self._board.cluster.record(end.node, f"session {self.session[0]:#x} is on member {self.member}")

    def closed(self, end: End, reason: str) -> None:
        if self._greeted:
            self._board.expect_reaction(self)
        self._wire.close()

    def backlog(self, end: End, size: int) -> None:
        self._wire.set_reading(not size)


def changes_something(request: Request) -> bool:
    """A transaction of one check does not: it is how a lock's holder confirms its session."""
    _, opcode, body = request
    if opcode == Op.MULTI and body.startswith(_CHECK) and len(body) >= len(_CHECK) + 4:
        path_bytes: int = INT.unpack_from(body, len(_CHECK))[0]
        return len(body) != len(_CHECK) + 4 + path_bytes + 4 + len(MULTI_END)
    return opcode in _CHANGES
