"""All of a member's client connections: who is let in, and what becomes of them without a leader.

Without a leader nothing is served. Connections are held for a moment, since most elections take
milliseconds, and then closed so that their clients look elsewhere.
"""

from collections import Counter, OrderedDict
from itertools import chain
from math import inf
from typing import TYPE_CHECKING

from coordkit.base.address import Address
from coordkit.errors import ConfigurationError, ProtocolError
from coordkit.member import four_letter_words
from coordkit.member.budget import Budget
from coordkit.member.connection import Connection
from coordkit.member.flow_control import TURN_LOAD_BYTES, FlowControl
from coordkit.member.logins import Logins
from coordkit.member.reconfig import check_reconfig
from coordkit.member.submitter import MAX_PENDING_BYTES, Submitter
from coordkit.member.syncs import Syncs
from coordkit.store import commands
from coordkit.store.access import SUPER
from coordkit.store.machine import LOGGED_OPCODES
from coordkit.store.refusal import Refusal
from coordkit.store.state import StoredSession
from coordkit.store.tree import CONFIG
from coordkit.store.versions import EXTENDED_RULES
from coordkit.store.watches import WatchManager
from coordkit.wire.codes import Code, Op
from coordkit.wire.handshake import PASSWORD_BYTES
from coordkit.wire.jute import LONG, Reader, pack_buffer

if TYPE_CHECKING:
    from coordkit.member.core import MemberCore

MAX_HOLD_SECONDS = 1.0
LEAST_SILENCE_SECONDS = 2.0  # a busy machine can stall a member for less, however short its ticks
FEW_WATCHERS = 16
ACTIVE_SECONDS = 0.05  # a client that spoke this recently may well speak again at once
READ_ONLY_SESSION = 1 << 62  # marks ids that only this member knows; replicated ones are zxids


class Clients:
    def __init__(self, member: "MemberCore") -> None:
        self._member = member
        self.links = member.links
        self.settings = member.settings
        self.machine = member.machine
        self.submitter = Submitter(int.from_bytes(member.random_bytes(7)) + 1)
        self.syncs = Syncs()
        self.logins = Logins(member)
        self.now = 0.0
        self.accepting = False  # whether requests are being parsed
        self.retiring = False
        self.extended = False  # whether clients have been offered the extensions
        self.hold_until: float | None = None  # None while serving, and once the hold has run out
        self.connections: dict[Connection, None] = {}
        self.by_session: dict[int, Connection] = {}
        self.touched: set[int] = set()  # sessions heard from since the leader was last told
        self.last_speaker: Connection | None = None
        self.other_heard_at = -inf  # when any connection but the last speaker spoke
        self.stalled: dict[FlowControl, None] = {}
        self.resumable: OrderedDict[FlowControl, None] = OrderedDict()
        self.buffers = Budget(
            "max_buffered_bytes",
            self.settings.max_buffered_bytes,
            self.connections,
            Connection.buffered_bytes,
            Connection.blame_for_buffers,
        )
        self.watches = Budget(
            "max_watch_bytes", self.settings.max_watch_bytes, self.connections, Connection.watched_bytes
        )
        self.reconfig_requester: tuple[Connection, int] | None = None
        self.received_by_closed = 0
        self._per_host: Counter[str] = Counter()
        self._unattached: dict[Connection, None] = {}
        self._held: dict[Connection, None] = {}  # handshakes that wait for a leader
        self.widely_watched: WatchManager | None = None  # set while a write may have to notify many
        self.was_congested = False  # so that stalled writes are resumed when it no longer is

    def accept(self, address: Address) -> int:
        connection, settings, host = Connection(self, address), self.settings, address.host
        self.connections[connection] = self._unattached[connection] = None
        self._per_host[host] += 1
        if len(self.connections) > settings.max_connections:
            connection.close(f"the limit of {settings.max_connections} connections is reached", warn=True)
        elif 0 < settings.max_connections_per_host < self._per_host[host]:
            connection.close(f"its host has {settings.max_connections_per_host} already", warn=True)
        return connection.id

    def closed(self, connection: Connection, reason: str, warn: bool) -> None:
        if warn:
            self._member.warn_rate_limited(f"closed the connection from {connection.host}: {reason}")
        for table in (self.connections, self._unattached, self._held, self.stalled, self.resumable):
            table.pop(connection, None)
        self.logins.underway.pop(connection, None)
        if self.by_session.get(connection.session_id) is connection:
            del self.by_session[connection.session_id]
        self._per_host[connection.host] -= 1
        if not self._per_host[connection.host]:
            del self._per_host[connection.host]
        self.received_by_closed += connection.received
        self.machine.watches.remove_all(connection)

    # Handshakes

    def answer_word(self, connection: Connection, word: str) -> None:
        connection.send(four_letter_words.answer(self._member, word).encode())
        connection.close("it sent a four-letter word")

    def greet(self, connection: Connection) -> None:
        hello, settings = connection.hello, self.settings
        assert hello
        timeout_ms = int(
            min(
                max(hello.timeout_ms, 1000 * settings.min_session_timeout),
                1000 * settings.max_session_timeout,
            )
        )
        # Rule 31: a new password is random, and reaches every member through the log.
        password = hello.password if hello.session_id else self._member.random_bytes(PASSWORD_BYTES)
        if self.retiring:
            connection.close("this member is stopping")
        elif self.accepting:
            command = commands.open_session(hello.session_id, password, timeout_ms, hello.last_zxid)
            self.submitter.add(command, 1, connection)
        elif self.hold_until is not None:
            self._held[connection] = None
        elif self.serves_read_only and hello.read_only and hello.last_zxid <= self.machine.caller.zxid:
            self._greet_read_only(connection, hello.session_id, StoredSession(timeout_ms, 0, 0, password))
        elif self.serves_read_only and hello.read_only:
            seen, own = hello.last_zxid, self.machine.caller.zxid
            connection.close(f"the client has seen zxid {seen:#x}, and this member is at {own:#x}", warn=True)
        else:
            connection.close("this member has no quorum")

    @property
    def serves_read_only(self) -> bool:
        without_leader = not self.accepting and self.hold_until is None and not self.retiring
        return self.settings.read_only_mode and without_leader and self._member.history.founded

    def _greet_read_only(self, connection: Connection, session_id: int, session: StoredSession) -> None:
        connection.read_only = True
        known = self.machine.state.sessions.get(session_id)
        if session_id == 0:
            connection.attached(READ_ONLY_SESSION | self.settings.id << 32 | connection.id, session)
        elif known is None and session_id & READ_ONLY_SESSION:  # an imported id may have any bit set
            connection.attached(0, None)
        elif known is not None and known.password == session.password:
            self.session_detached(session_id, "the session has moved to another connection")
            connection.attached(session_id, session)
        else:
            connection.close("only a quorum can say whether its session has expired")

    def silence_to_promise(self, timeout_ms: int) -> int:
        """In milliseconds: after this long without a sign of life, a client may try another member.

        By then the other members give this one up too. 0 if they cannot do without it, or if the session
        is too short to wait here until a member that is cut off closes its connections.
        """
        tick = self.settings.tick
        silence = max(tick * self.settings.sync_limit, 4 * tick, LEAST_SILENCE_SECONDS)
        replaceable = len(self._member.history.membership.voters) > 2
        return int(1000 * silence) if replaceable and 3000 * (silence + 1.5 * tick) <= timeout_ms else 0

    def attached(self, connection: Connection) -> None:
        self.by_session[connection.session_id] = connection
        del self._unattached[connection]

    def session_detached(self, session_id: int, reason: str) -> None:
        if connection := self.by_session.get(session_id):
            connection.close(reason)

    # Requests that are not the store's

    def may_log_reconfig(self, request: Reader) -> bool:
        """One that may not is answered like a read, by `unusual_request`."""
        try:
            if self.settings.reconfig:  # or else the log refuses it unread
                check_reconfig(self.machine.state.config_node.current, request)
        except (ConfigurationError, ProtocolError) as error:
            self._member.warn_rate_limited(f"refused a change of membership: {error!s:.400}")
            return False
        return True

    def unusual_request(self, connection: Connection, opcode: int) -> bytes:
        if opcode == Op.CLOSE_SESSION:  # of a read-only session, or it would have been logged
            return b""
        if opcode == Op.RECONFIG and not connection.read_only:
            raise Refusal(Code.BAD_ARGUMENTS)
        if opcode in LOGGED_OPCODES:
            raise Refusal(Code.NOT_READ_ONLY)
        if opcode == Op.LEADER:
            return LONG.pack(self._member.peer.role.vote)
        if opcode != Op.BACKUP:
            raise Refusal(Code.UNIMPLEMENTED)
        if SUPER not in connection.identity_list:
            raise Refusal(Code.NO_AUTH)
        if connection.backup is None:
            connection.backup = chain([LONG.pack(self.machine.caller.zxid)], self.machine.state.chunks())
        chunk = next(connection.backup, b"")
        if not chunk:
            connection.backup = None
        return pack_buffer(chunk)

    def reconfig_abandoned(self) -> None:
        if self.reconfig_requester:
            (connection, xid), self.reconfig_requester = self.reconfig_requester, None
            connection.answer(xid, self.machine.caller.zxid, Code.NEW_CONFIG_NO_QUORUM, b"")

    def membership_applied(self) -> None:
        state = self.machine.state
        if self.reconfig_requester and not state.config_node.wanted:
            (connection, xid), self.reconfig_requester = self.reconfig_requester, None
            connection.answer(xid, self.machine.caller.zxid, Code.OK, state.tree.nodes[CONFIG])

    # Turns

    @property
    def congested(self) -> bool:
        return self.submitter.pending_bytes > MAX_PENDING_BYTES

    @property
    def has_bystander(self) -> bool:
        """Whether there is an active client besides one that waits for its own write."""
        speaker, since = self.last_speaker, self.now - ACTIVE_SECONDS
        if speaker is None or speaker.heard_at <= since:
            return False
        return self.other_heard_at > since or not speaker.waits_for_commit

    def review_offer(self) -> bool:
        """Tell clients if the rules have moved. Returns whether they have the extensions."""
        if self.extended != (self.machine.state.rules >= EXTENDED_RULES):
            self.extended = not self.extended
            for connection in list(self.by_session.values()):
                connection.offer_extensions(self.extended)
        return self.extended

    def step(self) -> None:
        if self.extended != (self.machine.state.rules >= EXTENDED_RULES):
            self.review_offer()
        if self.submitter.pending_bytes > MAX_PENDING_BYTES:
            self.was_congested = True
        elif self.was_congested:
            self.was_congested = False
            self.resumable.update(self.stalled)
        if self.resumable:
            for _ in range(len(self.resumable)):
                if self.resumable and self.links.turn_load < 2 * TURN_LOAD_BYTES:
                    self.resumable.popitem(last=False)[0].resume()
            self.was_congested = self.was_congested or self.congested

    @property
    def has_work(self) -> bool:
        return bool(self.resumable or self.links.effects.closes) or (
            self.was_congested and not self.congested
        )

    def on_timer(self) -> None:
        watches = self.machine.watches
        many = len(self.connections) > FEW_WATCHERS and watches.any_persistent
        self.widely_watched = watches if many else None
        if self.hold_until is not None and self.now >= self.hold_until:
            self.hold_until = None
            self.drop_sessions("this member has no quorum")
            self._greet_held()
        for connection in list(self._unattached):
            if self.now - connection.heard_at > self.settings.handshake_timeout:
                connection.close("its handshake took too long", warn=connection.hello is None)
        if self.accepting:
            # Their pings wait behind their writes, through no fault of theirs.
            if self.stalled:
                self.touched.update(c.session_id for c in self.stalled if c.waits_for_commit)
            waiting = [c for c in self.by_session.values() if c.inbox or c.queued]
            in_touch = bool(waiting) and self._member.peer.role.in_touch()
            for connection in waiting:
                if in_touch or connection.silence_ms:
                    connection.show_life()
        elif self.hold_until is None:
            self.touched.clear()
            for connection in list(self.by_session.values()):
                if connection.read_only and 1000 * (self.now - connection.heard_at) > connection.timeout_ms:
                    connection.close("the read-only session expired")

    def hold(self) -> None:
        self.accepting = False
        self.hold_until = self.now + min(self.settings.tick, MAX_HOLD_SECONDS)

    def serve(self) -> None:
        self.accepting, self.hold_until = not self.retiring, None
        self.submitter.send_all_again()
        for connection in [c for c in self.by_session.values() if c.read_only]:
            connection.say_goodbye("this member has a quorum again")
        self.resumable.update(self.stalled)
        self._greet_held()

    def _greet_held(self) -> None:
        held, self._held = self._held, {}
        for connection in held:
            self.greet(connection)

    def drop_sessions(self, reason: str) -> None:
        for connection in list(self.connections):
            if connection.hello is not None and connection not in self._held:
                connection.say_goodbye(reason)
        self.submitter.abandon()
        self.reconfig_requester = None

    def retire(self) -> None:
        """Take no more requests, and part with each connection once its writes are answered."""
        self.retiring, self.accepting = True, False
        for connection in list(self.connections):
            if not connection.queued:
                connection.say_goodbye("this member is stopping")
