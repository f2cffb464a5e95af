"""The client's side of the protocol, as a state machine without I/O.

Its driver reports calls, bytes, connections and the time. After each report it sends what
`data_to_send` returns, carries out `take_effects` in order, and calls `tick` no later than
`deadline`. The first `tick` asks for the first connection.

A connection goes through the phases WAITING, DIALING, GREETING, LOGGING_IN (with SASL only) and OPEN, and
back to WAITING on any failure. Reads and repeatable writes are then sent again, and other unanswered writes
end in OutcomeUnknownError. After a goodbye everything is sent again.

The session outlives connections, and is replaced only when a server says that it has expired, or when logins
have failed for a whole timeout. Watches and credentials outlive sessions.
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
from coordkit.client.core.inbound import ConnectionEnded, Inbound, SessionClosed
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
    ConnectionLoss,
    ProtocolError,
    SessionExpiredError,
    ThrottledError,
    UnimplementedError,
    ZookeeperError,
)
from coordkit.wire import decode_replies as replies
from coordkit.wire.codes import MAX_FRAME_BYTES, Op, Xid
from coordkit.wire.framing import Inbox
from coordkit.wire.handshake import PASSWORD_BYTES, ConnectReply, ConnectRequest
from coordkit.wire.jute import INT, REQUEST_HEADER, pack_text
from coordkit.wire.lasting import LASTING_TIMEOUT_MS

Effect = Call[Any] | Notice | Lapse | State | Dial | HangUp | SaslStep

UNCONFIRMED = "no quorum confirmed the session in time, so it may expire"
RAN_OUT = "its time ran out"
PROMISE_BROKEN = "the directory no longer keeps its session"
MAX_REPLY_BYTES = 256 << 20
_MAX_GREETING_BYTES = 1024
_NO_PASSWORD = bytes(PASSWORD_BYTES)
_EXTENSIONS = (Op.LINE_UP, Op.GET_LINE, Op.COMMIT, Op.FIND_RECIPES)
_END_TRIAL = REQUEST_HEADER.pack(8, 1, Op.CLOSE_SESSION)

# Shares of the session timeout. A holder gives up on a silent member sooner, to find another in time.
PING_EVERY = 1 / 3
READ_TIMEOUT, HOLDER_READ_TIMEOUT = 2 / 3, 2 / 5
LAST_CHANCE_SECONDS = 0.25  # to read what came while the client itself was not running


class ConnectionPhase(enum.Enum):
    WAITING = enum.auto()
    DIALING = enum.auto()
    GREETING = enum.auto()
    LOGGING_IN = enum.auto()
    OPEN = enum.auto()
    CLOSED = enum.auto()


_CONNECTING = (ConnectionPhase.DIALING, ConnectionPhase.GREETING, ConnectionPhase.LOGGING_IN)
_RECEIVING = (ConnectionPhase.GREETING, ConnectionPhase.LOGGING_IN, ConnectionPhase.OPEN)


class ClientMachine:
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
        self.is_in_place: Callable[[], bool] = lambda: True  # the directory of one with a timeout
        self.rests_on: list[str] = []  # files without which its holds are lost, for a command's watchdog
        self.session_closed = False  # the member has answered the request to close it
        self._timeouts_in_a_row = 0  # of attempts to connect; a host that refuses does not end the row
        self._failures: dict[Host, str] = {}  # since the last connection that opened
        self._effects: list[Effect] = []
        emit = self._effects.append
        self.pipeline = Pipeline(emit)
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

    # What callers ask for

    def submit(self, call: Call[Any], now: float) -> None:
        call.submitted_at = now
        # While holders wind down, they may still write down how their work ended.
        is_last_word = call.patient and call.repeatable and not self._close_sent
        if self._closing and not (is_last_word and call.writes and self.phase is not ConnectionPhase.CLOSED):
            call.error, call.done = ConnectionClosedError(call.path), True
        else:
            self.pipeline.queued.append(call)

    def withdraw(self, call: Call[Any]) -> None:
        """Nobody waits for this call any more. If it has not been sent, it never will be."""
        call.watcher = None
        call.patient = call.repeatable = False
        if not call.done and not call.xid:
            self.pipeline.fail(call, ConnectionLoss(call.path, "the request was withdrawn"))

    def hold(self, hold: Hold) -> None:
        """Keep the session confirmed, and emit a Lapse for `hold` before it could expire."""
        self._holds[hold] = None

    def unhold(self, hold: Hold) -> None:
        self._holds.pop(hold, None)

    @property
    def holding(self) -> bool:
        return bool(self._holds)

    def vouches_for(self, hold: Hold, now: float) -> bool:
        """Right even when `tick` is overdue. Once false it stays false."""
        in_time = now < min(self.lease.until, hold.until) and hold in self._holds
        return in_time and (self.still_lasts() if self.lasting else self.is_in_place())

    def close(self, now: float) -> None:
        """End the session after the calls already made. The state becomes CLOSED, if need be by `abort`."""
        if not self._close_sent and self.phase is not ConnectionPhase.CLOSED:
            self._close_sent = True
            self.pipeline.queued.append(call := Call(Op.CLOSE_SESSION, b"", replies.nothing))
            call.submitted_at = now
            self.wind_down()
            self.rotation.failures = 0
            if self.phase is ConnectionPhase.WAITING:
                self._phase_ends_at = now
            if self.phase is not ConnectionPhase.OPEN and not self.session_id:
                self.abort()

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

    # What goes out

    def take_effects(self) -> list[Effect]:
        effects = self._effects.copy()
        self._effects.clear()
        return effects

    def data_to_send(self, now: float) -> bytes:
        if self.phase is not ConnectionPhase.OPEN:
            greeting, self._greeting = self._greeting, b""
            return greeting
        pipeline = self.pipeline
        if not pipeline.can_send:
            return b""
        before = self.lease.sent_at
        data = pipeline.encode(now, self.lease.sending(now))
        if pipeline.wrote:
            self.lease.asked_at = now
        elif not data:
            self.lease.sent_at = before
        return data

    # Time

    @property
    def deadline(self) -> float:
        """When `tick` is next due. Submitting a call never brings it forward."""
        if self.phase is ConnectionPhase.CLOSED:
            return inf
        if self.phase is ConnectionPhase.OPEN:
            due = min(self.lease.sent_at + self.timeout * PING_EVERY, self._read_deadline())
            due = min(due, self.pipeline.widens_at, self._promise_deadline())
            due = min(due, self._ticked_at + self._promised_silence)  # for a call yet to be submitted
            if self._holds:
                due = min(due, self.lease.confirmation_due)
        else:
            oldest = next((call for call in self.pipeline.queued if not (call.patient or call.done)), None)
            due = min(self._phase_ends_at, self._gives_up_at(oldest) if oldest else inf)
        if self._holds:
            due = min(due, self.lease.until, *(hold.until for hold in self._holds))
        return due

    def _gives_up_at(self, call: Call[Any]) -> float:
        return max(call.submitted_at, self._inbound.progress_at) + self.timeout

    def _read_deadline(self) -> float:
        """Counted from the oldest request too: the client's own stall is not the member's silence."""
        waiting = self.pipeline.sent or self.pipeline.sent_auth
        if not waiting:
            return inf
        read_timeout = self.timeout * (HOLDER_READ_TIMEOUT if self._holds else READ_TIMEOUT)
        return max(self._heard_at + read_timeout, waiting[0].sent_at + read_timeout / 2)

    def _promise_deadline(self) -> float:
        """The end of the promised silence, and after that of the last chance."""
        if not self.pipeline.sent or len(self.rotation.hosts) < 2:
            return inf
        if self._last_chance[0] > self._heard_at:
            return self._last_chance[1]
        return max(self._heard_at, self.pipeline.sent[0].sent_at) + self._promised_silence

    def tick(self, now: float) -> None:
        self._ticked_at = now
        if self.lasting and self.phase is not ConnectionPhase.CLOSED and not self.still_lasts():
            self._lapse_all(PROMISE_BROKEN)
            self.connection_lost(now, PROMISE_BROKEN)
            self._expire()
        if now >= self.lease.until:
            self._lapse_all(UNCONFIRMED)
        for hold in [hold for hold in self._holds if now >= hold.until]:
            self.unhold(hold)
            self._effects.append(Lapse(hold, RAN_OUT))
        if self.phase is ConnectionPhase.OPEN:
            self._keep_alive(now)
        elif self.phase in _CONNECTING and now >= self._phase_ends_at:
            self._timeouts_in_a_row += 1
            self.connection_lost(now, "no answer in time")
        if self.phase is ConnectionPhase.WAITING and now >= self._phase_ends_at:
            self._dial(now)
        if self.phase is not ConnectionPhase.OPEN:
            detail = f"no member answered for {self.timeout:g} s ({self.last_failures})"
            self._give_up(now, lambda path: ConnectionLoss(path, detail))
        elif now >= self.pipeline.widens_at:
            self.pipeline.widen(now)
            self._give_up(now, ThrottledError)

    def _give_up(self, now: float, error: Callable[[str | None], ZookeeperError]) -> None:
        self.pipeline.fail_queued(lambda call: not call.patient and now >= self._gives_up_at(call), error)

    def _keep_alive(self, now: float) -> None:
        if now >= (due := self._promise_deadline()) and self._last_chance[0] <= self._heard_at:
            # If this tick is late, the machine is busy, and the member may be on it too.
            self._last_chance = now, now + LAST_CHANCE_SECONDS + (now - due)
        if now >= min(self._read_deadline(), self._promise_deadline()):
            self.connection_lost(now, f"silent for {now - self._heard_at:.1f} s")
        elif self._holds and now >= self.lease.confirmation_due:
            self.pipeline.add_own(next(reversed(self._holds)).confirmation())
        elif now >= self.lease.sent_at + self.timeout * PING_EVERY:
            self.pipeline.add_own(Call(Op.PING, b"", replies.nothing), Xid.PING)

    # What comes in

    def receive(self, data: bytes, now: float) -> None:
        if self._holds and now >= self.lease.until:
            self._lapse_all(UNCONFIRMED)
        try:
            data = self._inbox.take(data)
            offset = self._read_greeting(data, now) if self.phase is ConnectionPhase.GREETING else 0
            if self._login and self.phase is ConnectionPhase.LOGGING_IN:
                offset = self._login.read(data, offset)
                if self._login.done:
                    self._open(now)
            if self.phase is ConnectionPhase.OPEN:
                self._heard_at = now
                offset = self._inbound.read(data, offset, now, self.state)
            if offset < len(data) and self.phase in _RECEIVING:
                self._inbox.keep(data, offset)
        except SaslError as error:
            self._give_up_login(error, now)
        except SessionClosed:
            self.session_closed = True
            self.abort()
        except ConnectionEnded as ended:
            self.connection_lost(now, ended.reason, ended.nothing_happened)
        except ProtocolError as error:
            inbound = self._inbound
            inbound.progress_at = min(inbound.progress_at, self._greeted_at - 1e-6)  # so that it backs off
            self.connection_lost(now, str(error))
