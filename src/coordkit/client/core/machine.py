"""The client's side of the protocol, as a state machine without I/O.

Its driver reports calls, bytes, connections and the time. After each report it sends what
`data_to_send` returns, carries out `take_effects` in order, and calls `tick` no later than
`deadline`. The first `tick` asks for the first connection.

When a connection is lost, reads and repeatable writes are sent again, and other unanswered writes
end in OutcomeUnknownError. After a goodbye everything is sent again. connector.py opens connections
and sessions, and inbound.py reads the replies.
"""

from collections.abc import Callable
from math import inf
from typing import Any

from coordkit.base.sasl.exchange import SaslError
from coordkit.client.core.calls import Call, Hold, Lapse
from coordkit.client.core.connector import ConnectionPhase, Connector, Effect
from coordkit.client.core.inbound import ConnectionEnded, SessionClosed
from coordkit.errors import (
    ConnectionClosedError,
    ConnectionLoss,
    ProtocolError,
    ThrottledError,
    ZookeeperError,
)
from coordkit.wire import decode_replies as replies
from coordkit.wire.codes import Op, Xid

UNCONFIRMED = "no quorum confirmed the session in time, so it may expire"
RAN_OUT = "its time ran out"

# Shares of the session timeout. A holder gives up on a silent member sooner, to find another in time.
PING_EVERY = 1 / 3
READ_TIMEOUT, HOLDER_READ_TIMEOUT = 2 / 3, 2 / 5
LAST_CHANCE_SECONDS = 0.25  # to read what came while the client itself was not running


_CONNECTING = (ConnectionPhase.DIALING, ConnectionPhase.GREETING, ConnectionPhase.LOGGING_IN)
_RECEIVING = (ConnectionPhase.GREETING, ConnectionPhase.LOGGING_IN, ConnectionPhase.OPEN)


class ClientMachine(Connector):
    """Calls, holds and the time. It extends its Connector, so that a request costs no further lookup."""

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
        return in_time and (not self.lasting or self.still_lasts())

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
                due = min(due, self.confirmation_due)
        else:
            oldest = next((call for call in self.pipeline.queued if not (call.patient or call.done)), None)
            due = min(self._phase_ends_at, self._gives_up_at(oldest) if oldest else inf)
        if self._holds:
            due = min(due, self.lease.until, *(hold.until for hold in self._holds))
        return due

    @property
    def confirmation_due(self) -> float:
        return self.lease.confirmation_due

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
        self._drop_if_promise_broken(now)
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
        elif self._holds and now >= self.confirmation_due:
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
