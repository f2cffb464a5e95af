"""The leader's side of one follower or observer: what it has been sent, and what it has logged."""

import enum
from collections.abc import Iterator
from typing import TYPE_CHECKING

from coordkit.zab import messages as m
from coordkit.zab.history import weight
from coordkit.zab.membership import EnsembleMembership

if TYPE_CHECKING:
    from coordkit.zab.peer import Peer

WINDOW_BYTES = 4 << 20  # sent and not yet on the learner's disk
SNAPSHOT_CHUNKS_PER_TURN = 8
# Writes slow down for a joiner that they would outrun, but never below this: a slow link stops nobody else.
MIN_PACED_BYTES_PER_SECOND = 16 << 20


class SyncPhase(enum.IntEnum):
    """Only ever advances. The message that enters each phase is beside it."""

    JOINED = enum.auto()  # Join
    OFFERED_EPOCH = enum.auto()  # NewEpoch
    EPOCH_ACCEPTED = enum.auto()  # AckEpoch
    STREAMING = enum.auto()  # Diff, Trunc or Snap
    OFFERED_LEADERSHIP = enum.auto()  # NewLeader
    SYNCED = enum.auto()  # AckNewLeader; from here on a voter's acknowledgements count
    UP_TO_DATE = enum.auto()  # UpToDate; from here on it may forward writes


class Learner:
    def __init__(self, peer: "Peer", link: int, member: int, join: m.Join) -> None:
        self._peer = peer
        self._history = peer.history
        self.link = link
        self.id = member
        self.directory_id = peer.mesh.visitors[link].directory_id  # a voter counts only with the seated one
        self._incarnation = peer.mesh.visitors[link].incarnation
        self.answers = False  # this very process has answered the leader's call, as no copy of it can
        self.version = 0  # the newest of the peer protocol that it speaks, once it answers
        self.asked_round = self.confirmed_round = 0  # the last Confirm and Confirmed
        self.join = join  # its epochs and last zxid when it joined
        self.own_line = ""  # what it has said of its addresses
        self.sync_phase = SyncPhase.JOINED
        self.heard_at = peer.now  # its last byte
        self.ponged_at = peer.now  # its last Pong, which has the news of its sessions
        # 0: it counts in discovery. Otherwise it is offered the epoch once this zxid, yet to be chosen
        # if None, has committed without it.
        self.admit_at: int | None = None
        self.sent = self.logged = 0  # the last zxids sent to it and on its disk; logged <= sent
        self.sent_bytes = self.logged_bytes = 0  # running totals; sending pauses while WINDOW_BYTES apart
        self.catching_up = False  # from the start of its sync until it has first been sent the whole log
        self.snapshot_bytes = 0  # sent so far
        self._paced_from: tuple[float, int, int] | None = None  # the time, `logged_bytes` and bytes proposed
        self.told_absent: tuple[int, ...] = ()  # the last AbsentVoters
        self._sync_target = 0  # the leader's last zxid when the sync began; NewLeader follows it
        self._snapshot: Iterator[bytes] | None = None  # the chunks still to send; entries wait for them
        self._told_committed = self._told_once_logged = 0  # the last Commit

    def send(self, message: m.Message) -> None:
        self._peer.network.send(self.link, message)

    def check_answer(self) -> None:
        contact = self._peer.mesh.contacts.get(self.id)
        if contact and contact.status and contact.status.incarnation == self._incarnation:
            self.answers, self.version = True, contact.status.version

    def counts(self, membership: EnsembleMembership) -> bool:
        """Whether its word is its voter's, if it is one (rules 33 and 41)."""
        return self.answers and membership.seats(self.id, self.directory_id)

    def begin_sync(self) -> None:
        history, join = self._history, self.join
        # A log from a founding that never committed shares nothing with ours, whatever its zxids.
        last = join.last_zxid if join.ensemble_id == history.membership.ensemble_id else 0
        if last:
            self.send(m.LeaderHistory(history.last_zxid, history.membership.encode()))
        self.sync_phase, self.catching_up = SyncPhase.STREAMING, True
        self._sync_target = history.last_zxid
        if last < history.first_zxid:
            self.sent = history.committed
            self._snapshot = self._peer.application.snapshot()
            self.send(m.Snap(history.committed, history.committed_membership.encode()))
        else:
            self.sent = history.boundary_at(last)
            self.send(m.Diff() if self.sent == join.last_zxid else m.Trunc(self.sent))

    def stream(self, once_logged: int) -> None:
        """Send what the window allows, then news of commits."""
        history = self._history
        if self._snapshot is not None and not self._stream_snapshot(self._snapshot):
            return
        while self.sent < history.last_zxid and self.sent_bytes - self.logged_bytes < WINDOW_BYTES:
            entry = history.entry_after(self.sent)
            self.send(entry)
            self.sent = entry.zxid
            self.sent_bytes += weight(entry)
        if self.sent == history.last_zxid:
            self.catching_up = False
        if self.sync_phase is SyncPhase.STREAMING and self.sent >= self._sync_target:
            self.sync_phase = SyncPhase.OFFERED_LEADERSHIP
            self.send(m.NewLeader())
        committed = history.committed if history.committed < self.sent else self.sent
        if once_logged > self._told_once_logged or self._told_committed < committed > self._told_once_logged:
            self._told_committed = committed
            self._told_once_logged = max(once_logged, self._told_once_logged)
            self.send(m.Commit(committed, self._told_once_logged))

    def is_outrun(self, proposed_bytes: int) -> bool:
        """Whether writes should wait. To catch up, it must log twice as much as is proposed meanwhile."""
        now = self._peer.now
        if self._paced_from is None:
            self._paced_from = now, self.logged_bytes, proposed_bytes
        since, logged_then, proposed_then = self._paced_from
        allowed = max((self.logged_bytes - logged_then) / 2, (now - since) * MIN_PACED_BYTES_PER_SECOND)
        return proposed_bytes - proposed_then > allowed

    def _stream_snapshot(self, chunks: Iterator[bytes]) -> bool:
        """True once all is sent. It goes no faster than the learner writes it (rule 19)."""
        for _ in range(SNAPSHOT_CHUNKS_PER_TURN):
            if self.sent_bytes - self.logged_bytes >= WINDOW_BYTES:
                break
            chunk = next(chunks, None)
            if chunk is None:
                self._snapshot = None
                self.send(m.SnapEnd())
                return True
            self.send(m.SnapChunk(chunk))
            self.sent_bytes += len(chunk)
            self.snapshot_bytes += len(chunk)
        return False
