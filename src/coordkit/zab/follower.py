"""Following or observing: accept the epoch, take over the leader's history, then log what it sends.

    Join -> NewEpoch -> AckEpoch -> Diff | Trunc | Snap, entries -> NewLeader -> AckNewLeader -> UpToDate

Each acknowledgement waits for the disk, and the disk works in order. So the history is durable
before the epoch that vouches for it, and that epoch before AckNewLeader (rule 3).
"""

import enum
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from coordkit.base.model import epoch_of
from coordkit.errors import DivergedError, ProtocolError, WrongTreeError
from coordkit.zab import messages as m
from coordkit.zab.history import weight
from coordkit.zab.interfaces import BeginSnapshot, FinishSnapshot, Restorer, SnapshotChunk
from coordkit.zab.lineage import conflict
from coordkit.zab.membership import EnsembleMembership
from coordkit.zab.role import OVERDUE_HEARTBEATS, Role
from coordkit.zab.witnesses import Witnesses

if TYPE_CHECKING:
    from coordkit.zab.peer import Peer


class FollowerPhase(enum.IntEnum):
    JOINING = enum.auto()  # until NewEpoch
    EPOCH_ACCEPTED = enum.auto()  # until Diff, Trunc or Snap
    RESTORING = enum.auto()  # only after Snap, until SnapEnd
    CATCHING_UP = enum.auto()  # until NewLeader
    SYNCED = enum.auto()


_RECEIVING = (FollowerPhase.CATCHING_UP, FollowerPhase.SYNCED)


class Follower(Role):
    def __init__(self, peer: "Peer", leader: int, link: int) -> None:
        super().__init__(peer)
        self.vote = leader
        self.link = link  # to the leader; the role ends with it
        self.phase = FollowerPhase.JOINING  # only ever advances
        self.synced_by = ""  # DIFF, TRUNC or SNAP
        self._heard_at = peer.now  # the leader's last byte
        self._pong_overdue_at = self._overdue_at()  # by then the leader should have had the next Pong
        # While RESTORING: what takes the snapshot's chunks, and the snapshot's zxid and membership.
        self._restoring: tuple[Restorer, int, EnsembleMembership] | None = None
        self._received_bytes = 0  # a running total of entries and chunks, counted as the leader does
        self._acknowledged_bytes = 0  # how many of those an Ack covers, sent or waiting for the disk
        self._logged = 0  # the zxid of the last Ack sent
        self._commit_once_logged = 0  # up to here, this disk and the leader's make a quorum
        self._serve_at: int | None = None  # from UpToDate: it serves once it has applied this zxid
        self._to_compare: m.UpToDate | None = None  # until its digest has been compared
        status = peer.mesh.dialled[link].status
        assert status, "it follows only a member that has said that it leads"
        self._leader_directory_id = status.directory_id
        self._leader_version = status.version
        self._witnesses = Witnesses(peer, status.incarnation)

    @property
    def state(self) -> m.ServerState:  # type: ignore[override]
        votes = self.peer.id in self.history.membership.voters and self.peer.is_seated
        return m.ServerState.FOLLOWING if votes else m.ServerState.OBSERVING

    def start(self) -> None:
        history = self.history
        epochs = history.accepted_epoch, history.current_epoch
        self._send(m.Join(*epochs, history.last_zxid, history.membership.ensemble_id, history.founded))

    def stop(self) -> None:
        self.peer.hang_up(self.link, "no longer following")

    def _send(self, message: m.Message) -> None:
        self.peer.network.send(self.link, message)

    def submit(self, writes: int, payload: bytes) -> None:
        self._send(m.Forward(writes, payload))

    def ask_latest(self) -> None:
        if self._leader_version >= m.CONFIRMING_VERSION:
            self._send(m.AskLatest())
        else:
            self.peer.application.told_latest(m.USE_THE_LOG)

    def link_closed(self, link: int, reason: str) -> None:
        if link == self.link:
            self.peer.start_election(f"lost leader {self.vote}: {reason}")

    def on_heartbeat(self) -> None:
        self._witnesses.check_links()
        if self.peer.now - self._heard_at > self.peer.timing.sync_timeout:
            self.peer.start_election(f"leader {self.vote} has gone silent")
        elif self.differs_since is not None and (
            self.peer.now - self.differs_since > 3 * self.peer.timing.sync_timeout
        ):
            # No verdict comes if later writes have removed the difference.
            self.peer.start_election("to compare its tree with the leader's again")

    def receive(self, link: int, message: m.Message) -> None:
        phases, handler = self._HANDLERS.get(type(message), ((), None))
        if link != self.link or handler is None or self.phase not in phases:
            raise ProtocolError(f"an unexpected {type(message).__name__}")
        handler(self, message)

    def bytes_arrived(self, link: int, *, mid_message: bool) -> None:
        if link != self.link:
            return
        self._heard_at = now = self.peer.now
        if now > self._pong_overdue_at and self.phase > FollowerPhase.JOINING:
            # The leader's pings are behind what is arriving, and it must still hear of us and our sessions.
            self._on_ping(m.Ping())
            if mid_message and self.phase >= FollowerPhase.RESTORING:
                self._acknowledge()  # nothing new, but a sync that moves is not given up

    def _overdue_at(self) -> float:
        return self.peer.now + OVERDUE_HEARTBEATS * self.peer.timing.heartbeat

    def in_touch(self) -> bool:
        return not self.is_overdue(self._heard_at)

    def _on_new_epoch(self, message: m.NewEpoch) -> None:
        if not max(self.history.accepted_epoch, 1) <= message.epoch < 2**31:
            raise ProtocolError(f"it offers epoch {message.epoch}, after {self.history.accepted_epoch}")
        self.phase = FollowerPhase.EPOCH_ACCEPTED
        self.history.save_epochs(message.epoch, self.history.current_epoch)
        self.history.once_durable(partial(self._send, m.AckEpoch()))  # rule 1

    def _on_leader_history(self, message: m.LeaderHistory) -> None:
        """Rule 34: a member whose history is no part of its leader's stops before it serves."""
        own, leaders = self.history.membership.lineage, EnsembleMembership.decode(message.membership).lineage
        if why := conflict(own, self.history.committed, leaders, message.last_zxid):
            raise DivergedError(
                f"its history differs from leader {self.vote}'s: {why}. "
                f"Were members started from old copies of their directories? Its files may hold the only "
                "copy of acknowledged writes, so it leaves them alone. If its history is the one to keep, "
                "`coordkit recover` from it; if not, run `coordkit set-aside`, and start it"
            )

    def _on_differs(self, message: m.Differs) -> None:
        membership = self.history.membership
        serving = [
            member
            for member, status in self.peer.trusted_statuses().items()
            if status.vote == self.vote and status.leader_address
        ]
        outvoted = membership.is_quorum([self.vote, *serving])
        problem = f"at {message.zxid:#x} its tree differs from leader {self.vote}'s"
        raise WrongTreeError(problem, outvoted=outvoted, tied=not outvoted)

    def _on_diff(self, message: m.Diff) -> None:
        self.phase, self.synced_by = FollowerPhase.CATCHING_UP, "DIFF"

    def _on_trunc(self, message: m.Trunc) -> None:
        self.history.truncate(message.zxid)
        self.phase, self.synced_by = FollowerPhase.CATCHING_UP, "TRUNC"

    def _on_snap(self, message: m.Snap) -> None:
        if message.zxid <= self.history.committed:
            raise ProtocolError("it offers a snapshot from before what is committed")
        if epoch_of(message.zxid) > self.history.accepted_epoch:
            raise ProtocolError("it offers a snapshot from an epoch that was never offered")
        membership = EnsembleMembership.decode(message.membership)
        self.phase, self.synced_by = FollowerPhase.RESTORING, "SNAP"
        self._restoring = self.peer.application.restorer(), message.zxid, membership
        self.peer.compactor.abandon()
        self.history.write(BeginSnapshot(message.zxid, message.membership, None))

    def _on_snap_chunk(self, message: m.SnapChunk) -> None:
        assert self._restoring
        self._restoring[0].feed(message.data)
        self._received_bytes += len(message.data)
        self.history.write(SnapshotChunk(message.data))

    def _on_snap_end(self, message: m.SnapEnd) -> None:
        """Rule 7: the snapshot takes effect whole, and the disk has it before the new epoch."""
        assert self._restoring
        (restorer, zxid, membership), self._restoring = self._restoring, None
        restorer.install(zxid, membership)
        self.history.reset(zxid, membership)
        self.history.write(FinishSnapshot())
        self.phase = FollowerPhase.CATCHING_UP

    def _on_entry(self, entry: m.Entry) -> None:
        if epoch_of(entry.zxid) > self.history.accepted_epoch:
            raise ProtocolError(f"entry {entry.zxid:#x} is from an epoch that was never offered")
        self.history.append(entry)
        self._received_bytes += weight(entry)

    def _on_new_leader(self, message: m.NewLeader) -> None:
        self.phase = FollowerPhase.SYNCED
        self.history.save_epochs(self.history.accepted_epoch, self.history.accepted_epoch)
        self.history.once_durable(partial(self._send, m.AckNewLeader()))
        self._acknowledge()

    def _on_up_to_date(self, message: m.UpToDate) -> None:
        self._serve_at, self._to_compare = message.zxid, message
        self._commit(self.history.committed)
        found_at = self.peer.mesh.dialled[self.link].dialled_address
        self._send(m.OwnLine(f"{self.peer.own_server}\n{found_at}".encode()))

    def _commit(self, zxid: int) -> None:
        history, leaders = self.history, self._to_compare
        if leaders and zxid >= leaders.applied:
            history.commit(leaders.applied)
            self._to_compare = None
            if history.committed == leaders.applied and self.peer.application.digest() != leaders.digest:
                # Either may be the wrong one. The leader finds out which, and meanwhile this one only logs.
                self._serve_at, self.differs_since = None, self.peer.now
                self._on_ping(m.Ping())
        history.commit(zxid)

    def _on_commit(self, message: m.Commit) -> None:
        self._commit_once_logged = message.once_logged
        self._commit(max(message.zxid, min(message.once_logged, self._logged)))

    def _on_ack_also_to(self, message: m.AckAlsoTo) -> None:
        self._witnesses.owed[message.member] = message.zxid

    def _on_leader_logged(self, message: m.Logged) -> None:
        self.hear_witness(self.vote, self._leader_directory_id, message)

    def hear_witness(self, member: int, directory_id: int, news: m.Logged) -> None:
        if self.serving and news.zxid > self.history.committed:
            self._witnesses.hear(member, directory_id, news)
            self._commit(self._witnesses.on_a_quorum(self._logged))

    def _on_latest(self, message: m.Latest) -> None:
        self.peer.application.told_latest(message.zxid)

    def _on_confirm(self, message: m.Confirm) -> None:
        self._send(m.Confirmed(message.round))

    def _on_ping(self, message: m.Ping) -> None:
        self._pong_overdue_at = self._overdue_at()
        self._send(m.Pong(self.peer.application.note_for_leader()))

    def _on_absent_voters(self, message: m.AbsentVoters) -> None:
        try:
            self.absent_voters = tuple(map(int, message.ids.split()))
        except ValueError:
            raise ProtocolError("a list of voters cannot be read") from None

    def _on_hand_over(self, message: m.HandOver) -> None:
        if message.successor == self.peer.id and self.peer.is_seated and self.peer.can_lead():
            self.peer.lead(f"leader {self.vote} handed over")
        else:
            successor = m.NOBODY if message.successor == self.peer.id else message.successor
            self.peer.start_election(f"leader {self.vote} hands over to {message.successor}", successor)

    def flush(self) -> None:
        if self._received_bytes != self._acknowledged_bytes:
            self._acknowledge()
        if not self.serving and self.caught_up:
            discovery = self.peer.discovery
            if not (discovery and discovery.arrival_obstacle()):
                self.peer.start_serving(f"leader {self.vote}, synced by {self.synced_by}")

    @property
    def caught_up(self) -> bool:
        return self._serve_at is not None and self.history.committed >= self._serve_at

    def _acknowledge(self) -> None:
        self._acknowledged_bytes = self._received_bytes
        zxid = self.history.last_zxid if self.phase in _RECEIVING else 0
        self.history.once_durable(partial(self._on_logged, zxid, self._received_bytes))

    def _on_logged(self, zxid: int, received_bytes: int) -> None:
        assert self.peer.role is self, "rule 20: a write that outlasts its role triggers nothing"
        self._logged = zxid
        witnesses = self._witnesses
        if witnesses.owed:
            witnesses.tell(zxid)  # first, since a client waits there
        self._send(m.Ack(zxid, received_bytes))
        if self._commit_once_logged > self.history.committed:
            self._commit(min(self._commit_once_logged, zxid))
        elif witnesses.heard and zxid > self.history.committed:
            self._commit(witnesses.on_a_quorum(zxid))

    _HANDLERS: ClassVar[dict[type, tuple[tuple[FollowerPhase, ...], Callable[[Any, Any], None] | None]]] = {
        m.NewEpoch: ((FollowerPhase.JOINING,), _on_new_epoch),
        m.LeaderHistory: ((FollowerPhase.EPOCH_ACCEPTED,), _on_leader_history),
        m.Differs: ((FollowerPhase.SYNCED,), _on_differs),
        m.Diff: ((FollowerPhase.EPOCH_ACCEPTED,), _on_diff),
        m.Trunc: ((FollowerPhase.EPOCH_ACCEPTED,), _on_trunc),
        m.Snap: ((FollowerPhase.EPOCH_ACCEPTED,), _on_snap),
        m.SnapChunk: ((FollowerPhase.RESTORING,), _on_snap_chunk),
        m.SnapEnd: ((FollowerPhase.RESTORING,), _on_snap_end),
        m.Entry: (_RECEIVING, _on_entry),
        m.Commit: (_RECEIVING, _on_commit),
        m.NewLeader: ((FollowerPhase.CATCHING_UP,), _on_new_leader),
        m.UpToDate: ((FollowerPhase.SYNCED,), _on_up_to_date),
        m.AckAlsoTo: ((FollowerPhase.SYNCED,), _on_ack_also_to),
        m.Logged: ((FollowerPhase.SYNCED,), _on_leader_logged),
        m.Latest: ((FollowerPhase.SYNCED,), _on_latest),
        m.Confirm: ((FollowerPhase.SYNCED,), _on_confirm),
        m.Ping: (tuple(FollowerPhase), _on_ping),
        m.HandOver: (tuple(FollowerPhase), _on_hand_over),
        m.AbsentVoters: ((FollowerPhase.SYNCED,), _on_absent_voters),
    }
