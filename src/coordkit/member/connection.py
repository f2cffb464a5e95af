"""One client's requests, from bytes in to bytes out.

Replies keep request order (rule 26). Writes go to the log at once. A read is answered at once unless one of
this connection's writes or syncs is still on its way; then it waits in the queue, and runs right after that
is answered and before the next write is applied. syncs.py has the syncs that have no write around them.

`FlowControl` decides how much is taken on at a time.
"""

from collections import deque
from collections.abc import Iterator
from math import inf
from struct import Struct
from typing import TYPE_CHECKING, TypeAlias

from coordkit.base.address import Address
from coordkit.base.model import Id
from coordkit.errors import ProtocolError
from coordkit.member.costs import COSTLY_WITHOUT_ACLS, extra_cost
from coordkit.member.flow_control import HIGH_LOAD_BYTES, REQUEST_OVERHEAD_BYTES, TURN_LOAD_BYTES, FlowControl
from coordkit.store import commands
from coordkit.store.access import pack_identities
from coordkit.store.machine import LOGGED_OPCODES
from coordkit.store.reads import READS
from coordkit.store.refusal import Refusal
from coordkit.store.state import StoredSession
from coordkit.store.watches import DATA, TooManyWatches, event_frame
from coordkit.wire.codes import EXTENDED, NOT_EXTENDED, Code, Event, KeeperState, Op, Xid
from coordkit.wire.handshake import PASSWORD_BYTES, ConnectReply, ConnectRequest
from coordkit.wire.jute import INT, REPLY_HEADER, REQUEST_HEADER, Reader

if TYPE_CHECKING:
    from coordkit.member.clients import Clients

MAX_HANDSHAKE_BYTES = 1024
SHOW_LIFE_AFTER = 1 / 8  # of the session timeout
WATCH_BYTES = 400  # in the tables, besides its path
# These may take long and yet have a short reply.
_SEARCHES = {
    Op.GET_ALL_CHILDREN_NUMBER: HIGH_LOAD_BYTES,
    Op.FIND_RECIPES: HIGH_LOAD_BYTES,
    Op.GET_EPHEMERALS: HIGH_LOAD_BYTES // 8,
    Op.MULTI_READ: HIGH_LOAD_BYTES // 8,
    Op.GET_LINE: HIGH_LOAD_BYTES // 64,
}
_LOGINS = frozenset({Op.AUTH, Op.SASL})
_LAST_FOR_NOW = frozenset({Op.CLOSE_SESSION, Op.RECONFIG})
_STILL_HERE = event_frame(Event.NONE, b"")
_GOODBYE = event_frame(Event.NONE, b"", state=KeeperState.DISCONNECTED)
_PATH_LENGTH = Struct(">12xi")

WatchKey: TypeAlias = tuple[int, bytes]  # kind, path


def _is_just_a_path(frame: bytes) -> bool:
    return len(frame) >= _PATH_LENGTH.size and _PATH_LENGTH.unpack_from(frame) == (
        len(frame) - _PATH_LENGTH.size,
    )


class Connection(FlowControl):
    __slots__ = (
        "_attached_at",
        "_credentials",
        "_syncs",
        "admitted",
        "backup",
        "heard_at",
        "hello",
        "host",
        "identity_list",
        "last_opcode",
        "last_xid",
        "opened_at",
        "peer_address",
        "read_only",
        "received",
        "silence_ms",
        "timeout_ms",
        "watch_bytes",
        "watches",
    )  # fmt: skip

    def __init__(self, clients: "Clients", address: Address) -> None:
        super().__init__(clients, MAX_HANDSHAKE_BYTES)
        self.host, self.peer_address = address.host, address
        self.opened_at = self.heard_at = clients.now
        self.received = self.last_opcode = self.last_xid = 0  # of its requests, for the four-letter words
        self.hello: ConnectRequest | None = None  # the handshake, once it has come
        self.timeout_ms = 0  # of its session
        self.silence_ms = 0  # its client was promised a sign of life within this, unless it is 0
        self._attached_at = 0  # when it took the session; an older connection's writes are void (rule 23)
        # Those in the queue that are not in the log, each with its question's number. No write is among them.
        self._syncs: deque[tuple[int, bytes]] = deque()
        self.read_only = False
        self.watches: dict[WatchKey, None] = {}
        self.watch_bytes = 0  # of their paths
        self.backup: Iterator[bytes] | None = None  # the chunks still to send of one that it asked for
        self.identity_list: list[Id] = []
        self.admitted = not clients.settings.required_auth  # or else it may only log in
        self.add_identity(Id("ip", address.host))

    def needs_record_per_frame(self) -> bool:
        """Over TLS, kazoo waits on its socket even when a frame is left in the last record."""
        return self.hello is not None and not self.hello.goodbye_capable

    def watched_bytes(self) -> int:
        return WATCH_BYTES * len(self.watches) + self.watch_bytes

    def add_identity(self, identity: Id) -> None:
        if identity not in self.identity_list:
            self.identity_list.append(identity)
            self.identities = pack_identities(self.identity_list)
            settings = self._clients.settings
            self.admitted |= identity.scheme in settings.required_auth
            self._credentials = commands.credentials(
                self.identities, may_use_ttl=settings.ttl_nodes, may_reconfigure=settings.reconfig
            )

    # Input

    def receive(self, data: bytes) -> None:
        clients = self._clients
        try:
            if self.session_id:
                clients.touched.add(self.session_id)
                self.heard_at = clients.now
                if (other := clients.last_speaker) is not self:
                    clients.last_speaker, clients.other_heard_at = self, other.heard_at if other else -inf
                if not self.stalled and (clients.accepting or self.read_only):
                    self._parse(self.inbox.take(data), self._room(TURN_LOAD_BYTES), len(data))
                    return
            if self.hello is None:
                self._parse_hello(self.inbox.take(data))
            else:
                self.inbox.add(data)
                self._stall()
            clients.buffers.charge(len(data))
        except ProtocolError as error:
            self.close(str(error), warn=True)

    def _parse_hello(self, data: bytes) -> None:
        if len(data) >= 4 and data[:4].isalpha():
            self._clients.answer_word(self, data[:4].decode())
        elif len(data) < 4 or len(data) < (end := 4 + self.inbox.checked(INT.unpack_from(data)[0])):
            self.inbox.keep(data, 0)
        else:
            self.hello = ConnectRequest.parse(data[4:end])
            self.inbox.limit = self._clients.settings.max_request_bytes
            self.inbox.add(data[end:])
            self._stall()
            self._clients.greet(self)

    def resume(self) -> None:
        clients = self._clients
        if self._queue and not self._run_queued_reads():
            return
        if not (self.stalled and self.session_id and (clients.accepting or self.read_only)):
            return
        if (room := self._room(2 * TURN_LOAD_BYTES)) > 0 and not (self.awaits_log and clients.congested):
            self.stalled = self.awaits_log = False
            del clients.stalled[self]
            try:
                self._parse(self.inbox.take(), room, 0)
            except ProtocolError as error:
                self.close(str(error), warn=True)
            if self._paused and not self.closed and not self.stalled:
                self._paused = False
                self.links.effects.reading.append((self.id, True))

    def _parse(self, data: bytes, room: int, new_bytes: int) -> None:
        clients, queue, output = self._clients, self._queue, self.output
        machine = clients.machine
        nodes, acls, zxid = machine.state.tree.nodes, machine.state.tree.acls, machine.caller.zxid
        offset, size, limit, room_before = 0, len(data), self.inbox.limit, room
        admitted = self.admitted
        may_write = admitted and not (self.read_only or clients.congested)
        watches = clients.widely_watched
        any_may_cost_more = len(acls) > 1 or watches  # /zookeeper/config has an ACL
        writes: list[bytes] = []
        count = 0
        while offset + 12 <= size and room > 0:
            length, xid, opcode = REQUEST_HEADER.unpack_from(data, offset)
            end = offset + 4 + length
            if end > size or not 8 <= length <= limit:
                break
            count += 1
            if (
                opcode == 4  # the common case of Op.GET_DATA, inlined: no watch, no ACL, no queue
                and admitted
                and not queue
                and not data[end - 1]
                and (node := nodes.get(path := data[offset + 16 : end - 1])) is not None
                and path not in acls
                and _PATH_LENGTH.unpack_from(data, offset)[0] == length - 13
            ):
                if not output:
                    self.links.with_output.append(self)
                cost = len(node) + 16
                output.append(REPLY_HEADER.pack(cost, xid, zxid, 0))
                output.append(node)
                self._produced += cost
                room -= cost
            elif (
                opcode in LOGGED_OPCODES
                and may_write
                and (opcode != 16 or clients.may_log_reconfig(Reader(data, offset + 12, end)))  # Op.RECONFIG
            ):
                frame = data[offset:end]
                if opcode == 9 and (self._syncs or not queue) and _is_just_a_path(frame):  # Op.SYNC
                    self._syncs.append((clients.syncs.add(self), frame))
                else:
                    if self._syncs:
                        self.log_syncs()
                    writes.append(frame)
                cost = length + REQUEST_OVERHEAD_BYTES
                # A request with nothing before or behind it holds up nothing, whatever it costs.
                if (any_may_cost_more or opcode in COSTLY_WITHOUT_ACLS) and (
                    end < size or queue or self.links.turn_load
                ):
                    cost += extra_cost(machine.state.tree, self.identities, opcode, frame, 12, watches)
                queue.append(cost)
                self._reserved += cost
                room -= cost
                if opcode in _LAST_FOR_NOW:
                    self._barrier = True
                    offset = end
                    break
            elif opcode in _LOGINS or not admitted:
                self._submit(writes)  # under the identities that they were sent with
                clients.logins.handle(self, xid, opcode, Reader(data, offset + 12, end))
                room -= len(self._credentials) + REQUEST_OVERHEAD_BYTES
                admitted = self.admitted
                may_write = admitted and not (self.read_only or clients.congested)
            elif opcode in LOGGED_OPCODES and not (may_write or self.read_only):
                self.awaits_log = clients.was_congested = True
                count -= 1
                break
            elif queue:
                room -= self._enqueue_read(xid, opcode, data[offset + 12 : end])
            else:
                room -= self._read(xid, opcode, Reader(data, offset + 12, end))
            if self.closed:
                return
            offset = end
        if count:
            self.received += count
            self.last_opcode = opcode
            if xid > 0:
                self.last_xid = xid
        if writes:
            self._submit(writes)
        self.links.turn_load += room_before - room
        if offset < size:
            self._keep(data, offset, may_be_whole=room <= 0 or self._barrier or self.awaits_log)
        clients.buffers.charge(new_bytes + room_before - room)

    def _submit(self, writes: list[bytes]) -> None:
        if writes:
            command = commands.writes(self.session_id, self._attached_at, self._credentials, writes)
            self._clients.submitter.add(command, len(writes), self)
            writes.clear()

    def log_syncs(self) -> None:
        frames = [frame for _, frame in self._syncs]
        self._syncs.clear()
        self._submit(frames)

    def answer_syncs(self, question: int, zxid: int) -> None:
        while self._syncs and self._syncs[0][0] <= question:
            frame = self._syncs.popleft()[1]
            self.answer(REQUEST_HEADER.unpack_from(frame)[1], zxid, Code.OK, frame[REQUEST_HEADER.size :])

    def _read(self, xid: int, opcode: int, reader: Reader) -> int:
        clients = self._clients
        machine = clients.machine
        code, body, watches, start = Code.OK, b"", len(self.watches), reader.offset
        try:
            if (read := READS.get(opcode)) is not None:
                body = read(machine.watches, self, reader)
            else:
                body = clients.unusual_request(self, opcode)
        except Refusal as refusal:
            code = refusal.code
        except ProtocolError:
            code = Code.MARSHALLING_ERROR
        except TooManyWatches as error:
            self.close(str(error), warn=True)
        if self.closed:
            machine.watches.remove_all(self)  # those that the request set after it was cut off
            return 0
        if not self.output:
            self.links.with_output.append(self)
        cost = len(body) + 20
        self.output.append(REPLY_HEADER.pack(cost - 4, xid, machine.caller.zxid, code) + body)
        self._produced += cost
        if code == Code.UNIMPLEMENTED or code == Code.MARSHALLING_ERROR:
            self.close(f"a request with opcode {opcode} is unknown or malformed", warn=True)
        elif opcode == Op.CLOSE_SESSION:
            self.close("the read-only session was closed")
        if len(self.watches) > watches:
            clients.watches.charge(WATCH_BYTES * (len(self.watches) - watches) + reader.end - start)
        if len((tree := machine.state.tree).acls) > 1:
            effort = extra_cost(tree, self.identities, opcode, reader.data[start : reader.end], 0)
            self._effort += effort
            cost += effort
        if opcode in _SEARCHES:
            effort = _SEARCHES[opcode] if code == Code.OK else HIGH_LOAD_BYTES
            self._effort += effort
            cost += effort
        return cost

    # Output

    def reply(self, xid: int, zxid: int, code: int, body: bytes) -> None:
        self.notify(REPLY_HEADER.pack(16 + len(body), xid, zxid, code) + body)

    def answer(self, xid: int, zxid: int, code: int, body: bytes) -> None:
        """The oldest write has been applied, or the oldest sync is through."""
        if self.closed:
            return
        queue, output = self._queue, self.output
        if not output:
            self.links.with_output.append(self)
        size = len(body)
        output.append(REPLY_HEADER.pack(16 + size, xid, zxid, code) + body)
        self._produced += size
        self._reserved -= queue.popleft()  # type: ignore[operator]
        if code and code == Code.MARSHALLING_ERROR:
            self.close("a write is malformed", warn=True)
        if not queue:
            self._barrier = False
        elif type(queue[0]) is tuple:
            self._run_queued_reads()

    def show_life(self) -> None:
        """Call this now and then. A client whose write is long on its way would take silence for death."""
        now, tick = self._clients.now, self._clients.settings.tick
        held_up = self.waits_for_commit or (self.silence_ms and self.stalled and not self.backlog)
        if not (held_up or (self.inbox and now - self.heard_at < tick)):
            self._unanswered_since = None
        elif self._unanswered_since is None:
            self._unanswered_since = now
        elif self.silence_ms or now - self._unanswered_since >= SHOW_LIFE_AFTER * self.timeout_ms / 1000:
            if self.hello and self.hello.goodbye_capable:
                self.notify(_STILL_HERE)
            else:
                self._answer_pings_early()

    def _answer_pings_early(self) -> None:
        """Other libraries expect nothing unasked, but match a ping's reply by its own id."""
        for ping in [
            item for item in self._queue if type(item) is tuple and item[1:3] == (Xid.PING, Op.PING)
        ]:
            if not self.closed:
                self._withdraw(ping)
                self.reply(Xid.PING, self._clients.machine.caller.zxid, Code.OK, b"")

    def await_reconfig(self, xid: int) -> None:
        self._clients.reconfig_requester = self, xid

    def watch(self, path: bytes) -> None:
        """For a write that sets a watch, just before its answer."""
        if not self.closed:
            try:
                self._clients.machine.watches.add(DATA, path, self)
            except TooManyWatches as error:
                self.close(str(error), warn=True)
            else:
                self._clients.watches.charge(WATCH_BYTES + len(path))

    def offer_extensions(self, offered: bool) -> None:
        if self.hello and self.hello.goodbye_capable:
            self.notify(event_frame(Event.NONE, (EXTENDED if offered else NOT_EXTENDED).encode()))

    # The session

    def attached(self, session_id: int, session: StoredSession | None) -> None:
        if self.closed:
            return
        assert self.hello
        flag = None if self.hello.read_only is None else self.read_only
        if session is None:
            self.send(ConnectReply(0, 0, bytes(PASSWORD_BYTES), flag).frame())
            self.close("the session has expired")
        else:
            self.session_id, self.timeout_ms, self._attached_at = (
                session_id,
                session.timeout_ms,
                session.attached_at,
            )
            keeps = self.hello.goodbye_capable and self._clients.machine.state.rules >= 2
            if keeps and not self.read_only:
                self.silence_ms = self._clients.silence_to_promise(session.timeout_ms)
            reply = ConnectReply(
                session.timeout_ms,
                session_id,
                session.password,
                flag,
                keeps,
                self.silence_ms,
                self._clients.review_offer(),
            )
            self.send(reply.frame())
            self._clients.attached(self)

    def refuse_session(self, max_sessions: int) -> None:
        reply = ConnectReply.too_many_sessions(max_sessions)
        if not self.closed and self.hello and self.hello.goodbye_capable:
            self.send(reply.frame())
        self.close(reply.refusal, warn=True)

    def say_goodbye(self, reason: str) -> None:
        """Close, telling a client that understands that it may safely send its open requests again."""
        if self.session_id and not self._queue and self.hello and self.hello.goodbye_capable:
            self.notify(_GOODBYE)
        self.close(reason)

    def close(self, reason: str, *, warn: bool = False) -> None:
        if not self.closed:
            self.release()
            self._queue.clear()
            self._syncs.clear()
            self.backup, self.stalled = None, False
            self._clients.closed(self, reason, warn)

    def lost(self, reason: str) -> None:
        self.close(reason)
