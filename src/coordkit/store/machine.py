"""Applying committed entries to the state. Every member does the same, and one of them answers.

Requests are checked as they are applied, not when they are proposed. So there are no pending
changes to track or to drop, and an error is as committed and as ordered as a success (rule 24).
"""

import hmac
from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

from coordkit.errors import DivergedError, ProtocolError
from coordkit.store import commands as c
from coordkit.store import tree as t
from coordkit.store.config_node import Rules
from coordkit.store.extensions import EXTENSIONS, line_up
from coordkit.store.node import creates_under, mtime_of
from coordkit.store.refusal import Refusal
from coordkit.store.state import ENDING, Database, StoredSession
from coordkit.store.versions import EXTENDED_RULES, NEWEST_RULES
from coordkit.store.watches import WatchManager
from coordkit.store.writes import WRITES, Caller
from coordkit.wire.codes import Code, Op
from coordkit.wire.handshake import PASSWORD_BYTES
from coordkit.wire.jute import LONG, REQUEST_HEADER, Reader

LOGGED_OPCODES = frozenset({*WRITES, *EXTENSIONS, Op.CLOSE_SESSION, Op.RECONFIG, Op.HAND_OVER})


class Requester(Protocol):
    """The connection that a command came from."""

    def answer(self, xid: int, zxid: int, code: int, body: bytes) -> None: ...

    def await_reconfig(self, xid: int) -> None: ...

    def watch(self, path: bytes) -> None: ...

    def attached(self, session_id: int, session: StoredSession | None) -> None:
        """None: there is no such session, or the password is wrong."""

    def refuse_session(self, max_sessions: int) -> None: ...

    def close(self, reason: str, *, warn: bool) -> None: ...


class MachineOwner(Protocol):
    def claim(self, origin: int, payload: bytes, start: int) -> Iterator[Requester] | None:
        """If this member made the submission at `start`, who asked for each of its commands."""

    def session_detached(self, session_id: int, reason: str) -> None: ...

    def hand_over_requested(self, successor: int) -> None: ...

    def reconfig_abandoned(self) -> None: ...

    def rules_changed(self, old: int, new: int) -> None: ...

    def limit_reached(self) -> None:
        """A write from one of this member's clients was refused for a limit, or left a `quota_warning`."""


class Machine:
    def __init__(
        self, host: MachineOwner, rules: Rules, max_watches: int, newest_rules: int = NEWEST_RULES
    ) -> None:
        self.newest_rules = newest_rules
        self._host = host
        self._rules = rules
        self.state = Database()
        self.state.tree.plant()
        self.watches = WatchManager(self.state.tree, max_watches)
        self.caller = Caller()  # its zxid is that of the last write applied
        self.active_sessions: set[int] = set()  # those with a command since the host last cleared this
        # Sessions that are ending, each with the local connection that closed it, if any, and its xid.
        self.ending: dict[int, tuple[Requester | None, int]] = {}
        self._in_sync = b""
        self._terms = b""  # the last preamble without its time; the next is nearly always the same
        self._max_sessions = c.NO_LIMITS.sessions

    def _check_rules(self, rules: int) -> None:
        if rules > self.newest_rules:
            raise DivergedError(
                f"the ensemble's data follows version {rules} of the rules, and this coordkit knows up to "
                f"{self.newest_rules}. Upgrade it; or, to go back, first run the later coordkit on every "
                f"member with rules_version={self.newest_rules}"
            )

    def install(self, state: Database, zxid: int) -> None:
        self._check_rules(state.rules)
        self.state, self.watches.tree, self.caller.zxid = state, state.tree, zxid
        self._terms = b""
        self.ending = {i: (None, 0) for i, session in state.sessions.items() if session.attached_at == ENDING}

    def apply_membership(self, zxid: int, lines: str | None) -> None:
        """`lines` is None for the first half of a change."""
        self.caller.zxid = zxid
        if lines is not None:
            self.state.config_node.take_effect(self.state.tree, lines, zxid, self.state.time_ms)
            self.watches.fire(zxid)

    def apply(self, previous_zxid: int, last_zxid: int, payload: bytes) -> None:
        """Raises DivergedError for rules that it does not know, and ProtocolError for what it cannot read."""
        self.caller.zxid = previous_zxid
        try:
            if payload:
                self._apply_submissions(Reader(payload), last_zxid)
        finally:
            self.caller.zxid = last_zxid

    def _read_preamble(self, reader: Reader) -> None:
        caller, state = self.caller, self.state
        caller.time_ms, number = reader.unpack(c.PREAMBLE)
        state.time_ms = caller.time_ms
        if self._terms and reader.data.startswith(self._terms, LONG.size):
            reader.offset = LONG.size + len(self._terms)
            return
        caller.rules = rules = -number if number < 0 else 1
        if rules != state.rules:
            self._check_rules(rules)
            self._host.rules_changed(state.rules, rules)
            if state.rules < 2:  # until now, the nodes of quotas were like any others
                for subject in sorted(state.tree.quotas):
                    state.tree.recount(subject)
            if rules < EXTENDED_RULES:
                state.forget_extensions()
            state.rules = rules
        state.tree.counts_quotas = rules >= 2
        limits = reader.unpack(c.LIMITS) if number < 0 else (*c.NO_LIMITS, number)
        state.tree.max_size, caller.max_path_depth, self._max_sessions, caller.enforce_quota = limits[:4]
        self._in_sync = reader.take(4 * limits[4])
        self._terms = reader.data[LONG.size : reader.offset]

    def _apply_submissions(self, reader: Reader, last_zxid: int) -> None:
        caller = self.caller
        self._read_preamble(reader)
        while reader.offset < reader.end:
            start = reader.offset
            origin, size = reader.unpack(c.SUBMISSION)
            requesters = self._host.claim(origin, reader.data, start)
            end = reader.offset + size
            while reader.offset < end:
                kind, session_id, stamp, number, size = reader.unpack(c.COMMAND)
                body = reader.take(size)
                requester = next(requesters, None) if requesters else None
                if not 0 < (number if kind == c.CommandKind.WRITES else 1) <= last_zxid - caller.zxid:
                    raise ProtocolError("an entry holds more writes than zxids")
                if kind == c.CommandKind.WRITES:
                    last = caller.zxid + number
                    try:
                        self._apply_writes(session_id, stamp, number, body, requester)
                    except ProtocolError as error:
                        if caller.rules < 2:
                            raise
                        # The leader does not look inside a command, so the rest of it is void for all.
                        self._host.session_detached(session_id, str(error))
                    caller.zxid = last
                else:
                    caller.zxid += 1
                    self._apply_other(kind, session_id, stamp, number, body, requester)

    def _apply_writes(
        self, session_id: int, attached_at: int, count: int, body: bytes, requester: Requester | None
    ) -> None:
        caller, tree = self.caller, self.state.tree
        first, last = caller.zxid + 1, caller.zxid + count
        session = self.state.sessions.get(session_id)
        if session is not None and session.attached_at == attached_at:
            session.last_active = first
            self.active_sessions.add(session_id)
            reader = Reader(body)
            caller.session_id, caller.outcomes = session_id, session.outcomes
            caller.may_use_ttl, caller.may_reconfigure = reader.unpack(c.RIGHTS)
            caller.identities = reader.buffer()
            offset, size, unpack_header = reader.offset, len(body), REQUEST_HEADER.unpack_from
            for zxid in range(first, last + 1):
                if offset + 12 > size:
                    raise ProtocolError("a command holds fewer writes than it says")
                length, xid, opcode = unpack_header(body, offset)
                reader.offset = offset + 12
                reader.end = offset = offset + 4 + length
                if length < 8 or offset > size:
                    raise ProtocolError("a write does not fit its command")
                caller.zxid = zxid
                write = WRITES.get(opcode) or EXTENSIONS.get(opcode)
                try:
                    if write is None:
                        if self._apply_special(opcode, xid, reader, requester):
                            continue
                        break
                    code, reply = Code.OK, write(tree, caller, reader)
                except Refusal as refusal:
                    code, reply = refusal.code, b""
                    if code == Code.QUOTA_EXCEEDED and requester and not caller.quota_warning:
                        self._host.limit_reached()
                except ProtocolError:
                    code, reply = Code.MARSHALLING_ERROR, b""
                if tree.changes:
                    self.watches.fire(zxid)
                if requester is not None:
                    if write is line_up and reply:
                        requester.watch(Reader(reply).buffer())
                    requester.answer(xid, zxid, code, reply)
            if caller.quota_warning:
                if requester:
                    self._host.limit_reached()
                caller.quota_warning = ""

    def _apply_special(self, opcode: int, xid: int, reader: Reader, requester: Requester | None) -> bool:
        """Carry out and answer a write that is not about the tree. False if it ends the session."""
        caller, config_node = self.caller, self.state.config_node
        if opcode == Op.CLOSE_SESSION:
            self._end_session(caller.session_id, "the session was closed", requester, xid)
            return False
        if opcode == Op.RECONFIG:
            config_node.reconfig(self.state.tree, caller, reader, self._rules, self._members_in_sync())
            if requester:
                requester.await_reconfig(xid)
        elif opcode == Op.HAND_OVER:
            successor = reader.int64()
            config_node.check_hand_over(caller, successor, self._rules, self._members_in_sync())
            self._host.hand_over_requested(successor)
            if requester:
                requester.answer(xid, caller.zxid, Code.OK, b"")
        else:
            raise Refusal(Code.UNIMPLEMENTED)
        return True

    def _members_in_sync(self) -> Sequence[int]:
        return [int.from_bytes(self._in_sync[at : at + 4]) for at in range(0, len(self._in_sync), 4)]

    def _apply_other(
        self, kind: int, session_id: int, stamp: int, number: int, body: bytes, requester: Requester | None
    ) -> None:
        if kind == c.CommandKind.OPEN:
            if stamp < self.caller.zxid:
                self._open_session(session_id, body, number, requester)
            elif requester:
                requester.close(
                    f"the client has seen zxid {stamp:#x}, and this ensemble is at {self.caller.zxid:#x}. "
                    "It comes from another ensemble, or from data that was replaced: restart the client, "
                    "or move the data with `coordkit import` or `restore`, which keep zxids growing",
                    warn=True,
                )
        elif kind == c.CommandKind.EXPIRE:
            session = self.state.sessions.get(session_id)
            if session is not None and stamp in (-1, session.last_active) and session_id not in self.ending:
                self._end_session(session_id, "the session expired")
        elif kind == c.CommandKind.REMOVE_EPHEMERALS and self.caller.rules >= 2:
            if session_id in self.ending:
                reader = Reader(body)
                self._remove_ephemerals(session_id, [reader.buffer() for _ in range(number)])
        elif kind == c.CommandKind.REAP:
            if self.is_reapable(body, self.caller.time_ms):
                self.state.tree.delete(body, self.caller.zxid)
                self.watches.fire(self.caller.zxid)
        elif kind == c.CommandKind.ABANDON_RECONFIG:
            self.state.config_node.wanted = ""
            self._host.reconfig_abandoned()
        else:
            raise ProtocolError(f"a command of unknown kind {kind}")

    def _open_session(
        self, session_id: int, password: bytes, timeout_ms: int, requester: Requester | None
    ) -> None:
        zxid, sessions = self.caller.zxid, self.state.sessions
        known = sessions.get(session_id)
        session = None
        if session_id in self.ending:  # its client hears that it has expired only once its nodes are gone
            if requester:
                requester.close("the session is ending", warn=False)
            return
        if known is not None and hmac.compare_digest(known.password, password):
            self._host.session_detached(session_id, "the session has moved to another connection")
            if self.caller.rules >= 2:
                # Rule 37: its client counts on the longer timeout, and may never hear of this one.
                timeout_ms = max(timeout_ms, known.timeout_ms)
        elif session_id == 0 and len(sessions) >= self._max_sessions:
            if requester:
                requester.refuse_session(self._max_sessions)
            return
        elif session_id == 0 and zxid in sessions:
            if requester:
                requester.close("an imported session has the id that was due to it", warn=False)
            return
        elif session_id == 0 and len(password) == PASSWORD_BYTES:
            session_id = zxid
        else:
            session_id = 0
        if session_id:
            outcomes = known.outcomes if known else {}
            sessions[session_id] = session = StoredSession(timeout_ms, zxid, zxid, password, outcomes)
            self.active_sessions.add(session_id)
        if requester:
            requester.attached(session_id, session)

    def _end_session(
        self, session_id: int, reason: str, requester: Requester | None = None, xid: int = 0
    ) -> None:
        """Rule 22: its later writes are void. Its ephemerals go at once, or else as the leader names them."""
        self.state.sessions[session_id].begin_ending()
        self.ending[session_id] = requester, xid
        if requester is None:
            self._host.session_detached(session_id, reason)
        paths = self.state.tree.ephemerals.get(session_id, ())
        if len(paths) <= c.EPHEMERALS_PER_STEP or self.caller.rules < 2:
            self._remove_ephemerals(session_id, paths)

    def _remove_ephemerals(self, session_id: int, paths: Iterable[bytes]) -> None:
        """The session goes with the last of them."""
        tree, zxid = self.state.tree, self.caller.zxid
        owned = tree.ephemerals.get(session_id, ())
        tree.delete_all({path: None for path in paths if path in owned}, zxid)
        self.watches.fire(zxid)
        if session_id not in tree.ephemerals:
            del self.state.sessions[session_id]
            requester, xid = self.ending.pop(session_id)
            if requester:
                requester.answer(xid, zxid, Code.OK, b"")
                self._host.session_detached(session_id, "the session was closed")

    def is_reapable(self, path: bytes, time_ms: int) -> bool:
        tree = self.state.tree
        lifetime = tree.lifetimes.get(path)
        if lifetime is None or path in tree.children:
            return False
        if lifetime == t.CONTAINER:
            return creates_under(tree.nodes[path]) > 0
        mtime = mtime_of(tree.nodes[path])
        return time_ms - mtime > lifetime
