"""Opening connections, and the session that runs over them. ClientMachine builds on it.

A connection goes through the phases WAITING, DIALING, GREETING, LOGGING_IN (with SASL only) and OPEN, and
back to WAITING on any failure. The session outlives connections, and is replaced only when a server says that
it has expired, or when logins have failed for a whole timeout. Watches and credentials outlive sessions.
"""

import enum
from collections.abc import Callable, Sequence
from math import inf
from typing import Any

from coordkit.base.address import Address
from coordkit.base.model import ACL, OPEN_ACL_UNSAFE
from coordkit.base.sasl.exchange import MAX_TOKEN_BYTES, Exchange, SaslError
from coordkit.client.core.calls import Call, Dial, HangUp, Hold, Lapse, Notice, State
from coordkit.client.core.hosts import Host, Rotation
from coordkit.client.core.inbound import Inbound
from coordkit.client.core.login import Login, SaslStep
from coordkit.client.core.pipeline import Pipeline
from coordkit.client.core.requests import Requests
from coordkit.client.core.rewatch import Rewatcher
from coordkit.client.core.session_lease import SessionLease
from coordkit.client.core.session_timeout import SessionTimeout
from coordkit.client.core.watches import ClientWatches
from coordkit.errors import (
    AuthFailedError,
    ConnectionClosedError,
    ProtocolError,
    SessionExpiredError,
    UnimplementedError,
)
from coordkit.wire import decode_replies as replies
from coordkit.wire.codes import MAX_FRAME_BYTES, Op
from coordkit.wire.framing import Inbox
from coordkit.wire.handshake import PASSWORD_BYTES, ConnectReply, ConnectRequest
from coordkit.wire.jute import INT, REQUEST_HEADER, pack_text
from coordkit.wire.lasting import LASTING_TIMEOUT_MS

Effect = Call[Any] | Notice | Lapse | State | Dial | HangUp | SaslStep

PROMISE_BROKEN = "the directory no longer keeps its session"
MAX_REPLY_BYTES = 256 << 20
_MAX_GREETING_BYTES = 1024
_NO_PASSWORD = bytes(PASSWORD_BYTES)
_EXTENSIONS = (Op.LINE_UP, Op.GET_LINE, Op.COMMIT, Op.FIND_RECIPES)
_END_TRIAL = REQUEST_HEADER.pack(8, 1, Op.CLOSE_SESSION)


class ConnectionPhase(enum.Enum):
    WAITING = enum.auto()
    DIALING = enum.auto()
    GREETING = enum.auto()
    LOGGING_IN = enum.auto()
    OPEN = enum.auto()
    CLOSED = enum.auto()


class Connector:
    def __init__(
        self,
        hosts: Sequence[Address],
        timeout: float,
        random: Callable[[], float],
        *,
        chroot: str = "",
        client_id: tuple[int, bytes] | None = None,
        read_only: bool = False,
        randomize_hosts: bool = True,
        default_acl: Sequence[ACL] = OPEN_ACL_UNSAFE,
        max_request_bytes: int = MAX_FRAME_BYTES,
        sasl: Callable[[str], Exchange] | None = None,  # makes an exchange for a host's name
    ) -> None:
        self.watches = ClientWatches()
        self.requests = Requests(self.watches, chroot, default_acl, max_request_bytes)
        self.rotation = Rotation(hosts, random, randomize_hosts)
        self.lease = SessionLease()
        self.state = State.SUSPENDED
        self.phase = ConnectionPhase.WAITING
        self.host = self.rotation.hosts[0]  # the one dialled last
        self.timeout = timeout  # the server's figure, once there is one
        self.session_id, self.password = client_id or (0, _NO_PASSWORD)
        self.asks_to_last = False  # whether a new session should last as long as this process
        self.lasting = False  # whether this one does; then `timeout` only paces calls and pings
        self.still_lasts: Callable[[], bool] = lambda: False  # whether the member's promise of that stands
        self.session_closed = False  # the member has answered the request to close it
        self._timeouts_in_a_row = 0  # of attempts to connect; a host that refuses does not end the row
        self._failures: dict[Host, str] = {}  # since the last connection that opened
        self._effects: list[Effect] = []
        self.pipeline = Pipeline(self._effects.append)
        emit = self._effects.append
        self.rewatcher = Rewatcher(self.watches, self.requests, self.pipeline, lambda: self.state, emit)
        self._inbound = Inbound(self.pipeline, self.requests, self.rewatcher, self.lease, emit)
        self._session_timeout = SessionTimeout(timeout)
        self._allow_read_only = read_only
        self._inbox = Inbox(_MAX_GREETING_BYTES)
        self._greeting = b""  # what is sent before the connection is open
        self._sasl = sasl
        self._login: Login | None = None
        self.login_failed = False  # since the last connection that opened
        self.refusal: Call[None] = Call(Op.SASL, b"", replies.nothing)  # fails once no host is left to try
        self._logins_fail_since = inf
        self._session_was_open = self._member_read_only = False
        self._holds: dict[Hold, None] = {}
        self._expired_at_zxid = 0
        self._hid_zxid = self._on_trial = False
        self._closing = self._close_sent = False
        self._phase_ends_at = -inf
        self._greeted_at = self._heard_at = self._ticked_at = -inf
        self._promised_silence = inf  # the member shows life within this while a request waits
        self._last_chance = -inf, inf  # when it was found to have broken that promise, and when to leave

    @property
    def address(self) -> Address:
        return self.host.address

    @property
    def last_zxid(self) -> int:
        return self._inbound.last_zxid

    @last_zxid.setter
    def last_zxid(self, zxid: int) -> None:
        self._inbound.last_zxid = zxid

    # The end of holds, and of the client

    def _lapse_all(self, reason: str) -> None:
        self._effects.extend(Lapse(hold, reason) for hold in self._holds)
        self._holds.clear()

    def wind_down(self) -> None:
        """Tell holders to stop, and take no more calls."""
        self._closing = True
        self._lapse_all("the client was closed")

    def abort(self) -> None:
        if self.phase is not ConnectionPhase.CLOSED:
            self.phase = ConnectionPhase.CLOSED
            self.lease.until = -inf
            self._effects.append(HangUp("the client was closed"))
            self.wind_down()
            self.pipeline.recall(nothing_happened=False)
            self.pipeline.fail_queued(lambda call: True, ConnectionClosedError)
            self._become(State.CLOSED)

    # Connections

    def _dial(self, now: float) -> None:
        self.phase = ConnectionPhase.DIALING
        self._phase_ends_at = now + self._attempt_timeout()
        self.host = self.rotation.take()
        self._effects.append(Dial(*self.host))

    def _attempt_timeout(self) -> float:
        """Short, so that a silent host leaves time for the others, unless all of them are that slow."""
        hosts = len(self.rotation.hosts)
        return self.timeout / (2 if self._timeouts_in_a_row >= hosts else min(max(hosts, 2), 5))

    def resolved(self, name: str, ips: Sequence[str], now: float) -> None:
        """DNS has answered. If that is news, no pause and no dial of an outdated address goes on."""
        if self.rotation.resolved(name, ips):
            if self.phase is ConnectionPhase.WAITING:
                self._phase_ends_at = now
            elif self.phase is ConnectionPhase.DIALING and self.host not in self.rotation.hosts:
                self._dial_again(now, "its name has new addresses")

    def _dial_again(self, now: float, reason: str) -> None:
        self.phase, self._phase_ends_at = ConnectionPhase.WAITING, now
        self._effects.append(HangUp(reason))
        self.rotation.prefer(self.host)

    def connection_made(self, now: float) -> None:
        # Members refuse a client that is ahead of them without a word, and an ensemble that was
        # restored stays behind for good. So after a long outage the zxid is left out: then either the
        # session has expired, or a sync brings the member up to date before anything else is asked.
        self._hid_zxid = now - self._heard_at > 2 * self.timeout and self.last_zxid > 0
        zxid = 0 if self._hid_zxid else self.last_zxid
        self._on_trial = self._needs_trial(now)
        session = (0, _NO_PASSWORD) if self._on_trial else (self.session_id, self.password)
        asks_to_last = self.asks_to_last and not self.session_id
        timeout_ms = LASTING_TIMEOUT_MS if asks_to_last else round(self._session_timeout.to_ask * 1000)
        request = ConnectRequest(zxid, timeout_ms, *session, self._allow_read_only, True)
        self.phase = ConnectionPhase.GREETING
        self._inbox = Inbox(_MAX_GREETING_BYTES)
        self._greeting = request.frame() + (_END_TRIAL if self._on_trial else b"")
        self._greeted_at = now

    def _needs_trial(self, now: float) -> bool:
        """Either a trial comes first, or the lease is cut to what resuming here leaves certain."""
        if self._session_timeout.may_shrink:
            timeout = self._session_timeout.resuming_at(self.host, now)
            if timeout is None and self._holds:
                return True
            self.lease.restarted(now, timeout or 0)
        return False

    def connection_lost(self, now: float, reason: str, nothing_happened: bool = False) -> None:
        if self.phase in (ConnectionPhase.WAITING, ConnectionPhase.CLOSED):
            return
        worked = self.phase is ConnectionPhase.OPEN and (
            self._inbound.progress_at >= self._greeted_at or now > self._greeted_at + 1
        )
        if self.phase is ConnectionPhase.OPEN:
            self._timeouts_in_a_row = 0
        was_logging_in = self.phase is ConnectionPhase.LOGGING_IN
        self.phase = ConnectionPhase.WAITING
        self._greeting, self._login = b"", None
        self._failures[self.host] = reason
        if self.login_failed and not self.refusal.done and self._failures.keys() >= set(self.rotation.hosts):
            self.pipeline.fail(self.refusal, AuthFailedError(None, self.last_failures))
        self._effects.append(HangUp(reason))
        if self.state is not State.LOST:
            self._become(State.SUSPENDED)
        self.pipeline.recall(nothing_happened)
        if worked:
            self.rotation.failures = 0
        self._phase_ends_at = now if worked else now + self.rotation.failed(self.timeout / 20)
        if self._closing and self.rotation.failures >= len(self.rotation.hosts):
            self.abort()
        elif was_logging_in and self._session_was_open:
            self._logins_fail_since = min(self._logins_fail_since, now)
            if now > self._logins_fail_since + self.timeout:
                self._expire()  # or each attempt would keep alive the locks that this client cannot release

    @property
    def last_failures(self) -> str:
        failures = self._failures or {self.host: "no answer yet"}
        return "; ".join(f"{host}: {reason}" for host, reason in failures.items())

    def _become(self, state: State) -> None:
        if state is not self.state:
            self.state = state
            self._effects.append(state)

    def _drop_if_promise_broken(self, now: float) -> None:
        if self.lasting and self.phase is not ConnectionPhase.CLOSED and not self.still_lasts():
            self._lapse_all(PROMISE_BROKEN)
            self.connection_lost(now, PROMISE_BROKEN)
            self._expire()

    def _expire(self) -> None:
        self.session_id, self.password = 0, _NO_PASSWORD
        self._session_was_open = self.lasting = False
        self._session_timeout.forget_session()
        self._expired_at_zxid, self.last_zxid = self.last_zxid or self._expired_at_zxid, 0
        self.lease.until = -inf
        self._lapse_all("the session expired")
        # A write may rest on something that the old session held.
        self.pipeline.fail_queued(lambda call: call.writes, SessionExpiredError)
        if self._closing:
            self.abort()
        else:
            self._become(State.LOST)

    def _greeted(self, reply: ConnectReply, now: float) -> None:
        if self._on_trial and reply.timeout_ms > 0:
            self._session_timeout.tried(self.host, reply, now)
            self._dial_again(now, "its session timeout is known")
            return
        if reply.timeout_ms <= 0:
            if self.session_id and not self._on_trial:
                self._expire()
                self.rotation.failures = 0
                self.rotation.prefer(self.host)
            self.connection_lost(now, reply.refusal)
            return
        if reply.read_only and not self._allow_read_only:
            raise ProtocolError("the member is read-only")
        if not reply.read_only:  # a read-only member's session means nothing to the others
            if self.session_id not in (0, reply.session_id) or not reply.session_id:
                raise ProtocolError("the member answered for another session")
            self.session_id, self.password = reply.session_id, reply.password
        granted = self._session_timeout.granted(reply)
        self.lasting = self._session_timeout.lasting
        self.timeout = self._session_timeout.configured if self.lasting else granted
        self.lease.connected(self._greeted_at, granted)
        self._member_read_only = bool(reply.read_only)
        self.requests.extended = reply.extended
        self._promised_silence = reply.silence_ms / 1000 or inf
        if self._sasl is None:
            self._open(now)
        else:
            self.phase, self._phase_ends_at = ConnectionPhase.LOGGING_IN, now + self._attempt_timeout()
            self._inbox.limit = MAX_TOKEN_BYTES
            self._login = Login(self._sasl(self.address.host), self._send_early, self._effects.append)
            self._login.step(b"")

    def _send_early(self, frame: bytes) -> None:
        self._greeting += frame

    def sasl_stepped(self, exchange: Exchange, outcome: bytes | SaslError | None, now: float) -> None:
        """The outcome of a SaslStep, whose connection may be gone."""
        if self.phase is ConnectionPhase.LOGGING_IN and self._login and self._login.exchange is exchange:
            try:
                self._login.stepped(outcome)
            except SaslError as error:
                self._give_up_login(error, now)

    def _give_up_login(self, error: SaslError, now: float) -> None:
        self.login_failed = True
        self.connection_lost(now, f"SASL failed: {error}")

    def _open(self, now: float) -> None:
        self.phase, self._login, self._session_was_open = ConnectionPhase.OPEN, None, True
        self._failures.clear()
        self.login_failed, self._logins_fail_since = False, inf
        self._inbox.limit = MAX_REPLY_BYTES
        self._heard_at = self._ticked_at = now
        if not self.requests.extended:  # they were made for another member, and this one would hang up
            self.pipeline.fail_queued(lambda call: call.op in _EXTENSIONS, UnimplementedError)
        self._become(State.READ_ONLY if self._member_read_only else State.CONNECTED)
        for credential in self._inbound.credentials:
            self.pipeline.add_own(Call(Op.AUTH, credential, replies.nothing))
        if self._hid_zxid and not self._member_read_only:
            self.pipeline.add_own(Call(Op.SYNC, pack_text("/"), replies.nothing))
        self.rewatcher.connected(self.last_zxid or self._expired_at_zxid)

    def _read_greeting(self, data: bytes, now: float) -> int:
        if len(data) < 4 or (end := 4 + self._inbox.checked(INT.unpack_from(data)[0])) > len(data):
            return 0
        self._greeted(ConnectReply.parse(data[4:end]), now)
        return end
