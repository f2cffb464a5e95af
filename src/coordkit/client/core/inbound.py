"""What arrives on an open connection: replies, matched to their calls, and events."""

from collections.abc import Callable
from math import inf
from typing import Any

from coordkit.client.core import watches as kinds
from coordkit.client.core.calls import Call, Notice, State
from coordkit.client.core.pipeline import Pipeline
from coordkit.client.core.requests import Requests
from coordkit.client.core.rewatch import Rewatcher
from coordkit.client.core.session_lease import SessionLease
from coordkit.errors import ProtocolError, ZookeeperError, error_for
from coordkit.wire import decode_replies as replies
from coordkit.wire.codes import EXTENDED, NOT_EXTENDED, Code, Event, KeeperState, Op, Xid
from coordkit.wire.jute import REPLY_HEADER

_header_at = REPLY_HEADER.unpack_from


class ConnectionEnded(Exception):
    """What arrived means that the connection cannot go on."""

    def __init__(self, reason: str, nothing_happened: bool = False) -> None:
        self.reason = reason
        self.nothing_happened = nothing_happened  # to any request that is still unanswered


class SessionClosed(Exception):
    """The member has confirmed the end of the session."""


class Inbound:
    def __init__(
        self,
        pipeline: Pipeline,
        requests: Requests,
        rewatcher: Rewatcher,
        lease: SessionLease,
        emit: Callable[[Call[Any] | Notice], None],
    ) -> None:
        self.last_zxid = 0
        self.progress_at = -inf  # when a caller last got an answer
        self.credentials: dict[bytes, None] = {}  # those that a member has accepted
        self._pipeline = pipeline
        self._requests = requests
        self._rewatcher = rewatcher
        self._watches = rewatcher.watches
        self._lease = lease
        self._emit = emit

    def read(self, data: bytes, offset: int, now: float, state: State) -> int:
        """Handle every whole frame from `offset` on, and return where the rest begins."""
        pipeline, emit, size = self._pipeline, self._emit, len(data)
        sent, deferred = pipeline.sent, pipeline.deferred
        while offset + 20 <= size:
            length, xid, zxid, code = _header_at(data, offset)
            start, end = offset + 20, offset + 4 + length
            if end > size:
                break
            if length < 16:
                raise ProtocolError(f"a reply of {length} bytes is too short")
            offset = end
            if not sent or sent[0].xid != xid:
                self._read_unordered(xid, code, data, start, end, state)
                continue
            call = sent[0]
            if (code or deferred) and self._put_off(call, code, now):
                continue
            if not code:
                try:
                    call.value = call.decode(data, start, end)
                except ZookeeperError as refusal:
                    call.error = refusal
                else:
                    if call.writes:
                        self._lease.confirmed(call.floor)
            elif code == Code.NO_NODE and call.op == Op.EXISTS:
                call.value = None
            else:
                call.error = error_for(code, call.path)
            sent.popleft()
            pipeline.sent_bytes -= len(call.body)
            if call.done:  # our own; its zxid may be ahead of watches that are still to be set again
                self._own_answered(call, zxid)
                continue
            call.done, call.zxid, self.progress_at = True, zxid, now
            if zxid > self.last_zxid:
                self.last_zxid = zxid
            emit(call)
            if call.watcher is not None:
                self._register(call, code)
            elif call.op == Op.CLOSE_SESSION:
                raise SessionClosed
        return offset

    def _put_off(self, call: Call[Any], code: int, now: float) -> bool:
        """Whether the call is to be sent again, in place of ending with this reply."""
        if code in (Code.CONNECTION_LOSS, Code.SESSION_EXPIRED, Code.SESSION_MOVED):
            if code != Code.CONNECTION_LOSS:  # refused for certain, so it waits like a call never sent
                self._pipeline.defer_oldest()
            raise ConnectionEnded(error_for(code, None).detail)
        return not call.done and self._pipeline.defer_if_throttled(code, now)

    def _own_answered(self, call: Call[Any], zxid: int) -> None:
        if call.op == Op.SYNC:
            if call.error is not None:
                raise ConnectionEnded(f"the member refused to catch up: {call.error}")
            self.last_zxid = min(self.last_zxid, zxid)  # lower if the ensemble was restored
        elif call.xid == Xid.SET_WATCHES and call.error is not None:
            self._rewatcher.refused()

    def _register(self, call: Call[Any], code: int) -> None:
        assert call.path is not None and call.watcher is not None
        if call.error is None and call.op == Op.LINE_UP:
            self._watches.add(kinds.DATA, call.value[0], call.watcher)
        elif call.error is None:
            on_data = call.op in (Op.GET_DATA, Op.EXISTS)
            self._watches.add(
                kinds.EXIST if code else kinds.DATA if on_data else kinds.CHILD, call.path, call.watcher
            )

    def _read_unordered(self, xid: int, code: int, data: bytes, start: int, end: int, state: State) -> None:
        if xid == Xid.EVENT:
            kind, keeper_state, server_path = replies.event(data, start, end)
            if kind == Event.NONE and keeper_state == KeeperState.DISCONNECTED:
                raise ConnectionEnded("the member said goodbye", nothing_happened=True)
            if kind == Event.NONE and server_path in (EXTENDED, NOT_EXTENDED):
                self._requests.extended = server_path == EXTENDED
            elif (path := self._requests.client_path(server_path)) is not None:
                for notice in self._watches.trigger(kind, path, state):
                    self._emit(notice)
        elif xid == Xid.AUTH and self._pipeline.sent_auth:
            self._authenticated(self._pipeline.sent_auth.popleft(), code)
        else:
            raise ProtocolError(f"a reply has the id {xid}, which is not the next request's")

    def _authenticated(self, call: Call[None], code: int) -> None:
        if not call.done:
            call.value, call.error, call.done = None, error_for(code, None) if code else None, True
            self._emit(call)
        if code:
            self.credentials.pop(call.body, None)
            raise ConnectionEnded("the member refused a credential")
        self.credentials[call.body] = None
