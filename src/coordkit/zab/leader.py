"""Leading: discovery, synchronisation, and then broadcast.

Discovery picks an epoch above any that a quorum has accepted, and checks that nobody in the quorum
has a better history. Synchronisation copies this member's history to a quorum, which commits it.
Only then does the leader propose. Its first entry restates the membership.

Here and in the other modules, "rule N" is one of the numbered rules in CONTRIBUTING.md.
"""

import enum
from collections.abc import Collection
from typing import TYPE_CHECKING

from coordkit.base.model import epoch_of, make_zxid
from coordkit.errors import ProtocolError
from coordkit.zab import messages as m
from coordkit.zab.autopilot import Autopilot
from coordkit.zab.broadcast import Broadcast
from coordkit.zab.confirmations import Confirmations
from coordkit.zab.election import rank
from coordkit.zab.founding import clock_zxid
from coordkit.zab.hand_over import Succession
from coordkit.zab.learner import Learner, SyncPhase
from coordkit.zab.lineage import Epoch, extended
from coordkit.zab.membership import VACANT, EnsembleMembership, Server
from coordkit.zab.moves import Moves
from coordkit.zab.quorums import Voice, can_decide, is_first_election
from coordkit.zab.role import Role
from coordkit.zab.seats import next_seats, seats_at_opening, seats_for_change

if TYPE_CHECKING:
    from coordkit.zab.peer import Peer

FIRST_COUNTER = 1
MAX_WRITES_PER_SUBMISSION = 1 << 20


class LeaderPhase(enum.IntEnum):
    GATHERING = enum.auto()  # until a quorum has sent Join
    DISCOVERY = enum.auto()  # until a quorum has accepted the new epoch
    SYNCHRONISATION = enum.auto()  # until a quorum has this member's history on disk
    BROADCAST = enum.auto()  # `established`


class Leader(Role):
    state = m.ServerState.LEADING

    def __init__(self, peer: "Peer", reason: str, passed_over: Collection[int]) -> None:
        super().__init__(peer)
        self.vote = peer.id
        self.phase = LeaderPhase.GATHERING  # only ever advances
        self.epoch = 0  # chosen once, at the end of GATHERING
        self.learners: dict[int, Learner] = {}  # by link: all that have sent Join, voters or not
        self._reason = reason  # why it leads, for the log
        self._passed_over = passed_over  # candidates that reached no quorum; their histories depose nobody
        self._epoch_at_start = self.history.current_epoch  # of its history, before it claims a new one
        self._progress_at = peer.now  # the last new phase or Ack; a phase that makes none times out
        self._own_step_durable = False  # this phase's epochs are on its own disk, so it may count itself
        self._unsettled = True  # something besides proposals and acks needs attention
        self._in_sync: list[int] = []  # this member first; no learner that lacks its seat
        # Links of those who make a quorum with the leader alone, and so may commit on their own fsync.
        # Empty during a change of membership.
        self._partners: frozenset[int] = frozenset()
        self._opening_zxid = 0  # the epoch's first entry; it serves once that is committed
        self._asked_by: Learner | None = None  # the last to forward a write, which is sent news first
        self._broadcast = Broadcast(self)
        self._confirmations = Confirmations(self)
        self._succession = Succession(self)
        self._moves = Moves(peer)
        self._autopilot = Autopilot(peer, peer.discovery) if peer.discovery else None
        self._publishing = False  # submissions wait for a membership of its own making to be proposed

    def stop(self) -> None:
        for link in list(self.learners):
            self.peer.hang_up(link, "no longer leading")

    # Messages

    def receive(self, link: int, message: m.Message) -> None:
        learner = self.learners.get(link)
        if learner is None:
            if not isinstance(message, m.Join) or link not in self.peer.mesh.visitors:
                raise ProtocolError(f"an unexpected {type(message).__name__}")
            self._on_join(link, message)
            return
        match message:
            case m.Ack() if message.zxid <= learner.sent and message.received_bytes <= learner.sent_bytes:
                learner.logged, learner.logged_bytes = message
                self._progress_at = self.peer.now
                self._broadcast.acks_changed = True
            case m.Forward() if (
                learner.sync_phase is SyncPhase.UP_TO_DATE and 0 < message.writes <= MAX_WRITES_PER_SUBMISSION
            ):
                self.peer.application.check_submission(*message)
                self._broadcast.submissions.append((link, *message))
                self._asked_by = learner
            case m.AskLatest() if learner.sync_phase is SyncPhase.UP_TO_DATE:
                self._confirmations.ask(learner)
            case m.Confirmed() if message.round <= learner.asked_round:
                learner.confirmed_round = message.round
            case m.Pong(note):
                learner.ponged_at = self.peer.now
                self.peer.application.note_from_follower(link, note)
            case m.OwnLine(text) if learner.sync_phase is SyncPhase.UP_TO_DATE:
                learner.own_line = text.decode(errors="replace")
                self._moves.heard(learner.id, learner.own_line)
                self._unsettled = True
            case m.AckEpoch() if learner.sync_phase is SyncPhase.OFFERED_EPOCH:
                learner.sync_phase, self._unsettled = SyncPhase.EPOCH_ACCEPTED, True
            case m.AckNewLeader() if learner.sync_phase is SyncPhase.OFFERED_LEADERSHIP:
                learner.sync_phase, self._unsettled = SyncPhase.SYNCED, True
            case _:
                raise ProtocolError(f"an unexpected {type(message).__name__}")

    def bytes_arrived(self, link: int, *, mid_message: bool) -> None:
        if learner := self.learners.get(link):
            learner.heard_at = self.peer.now

    def _heard_lately(self) -> list[Learner]:
        return [
            learner for learner in self._reached(SyncPhase.SYNCED) if not self.is_overdue(learner.heard_at)
        ]

    def in_touch(self) -> bool:
        heard = [learner.id for learner in self._heard_lately()]
        return self.history.membership.is_quorum([self.peer.id, *heard])

    def awaits_notes(self) -> bool:
        """Whether a learner's news of its sessions is held up behind other data that it is sending."""
        late = [learner for learner in self.learners.values() if self.is_overdue(learner.ponged_at)]
        return bool(late) and any(learner in late for learner in self._heard_lately())

    def _on_join(self, link: int, join: m.Join) -> None:
        peer, history = self.peer, self.history
        member = peer.mesh.visitors[link].id
        assert member is not None
        if join.founded and join.ensemble_id != history.membership.ensemble_id:
            raise ProtocolError(f"member {member} belongs to another ensemble")
        if not 0 <= join.current_epoch <= join.accepted_epoch < 2**31 - 1:
            raise ProtocolError(f"member {member} has impossible epochs")
        self.learners[link] = learner = Learner(peer, link, member, join)
        self._unsettled = True
        if self.epoch and join.accepted_epoch > self.epoch:  # rule 12
            peer.start_election(f"member {member} has accepted the later epoch {join.accepted_epoch}")
        elif not self.established and member in history.membership.voters and self._is_behind(join):
            # Rule 2: it never counts towards this quorum. If it cannot lead either, it waits to be admitted.
            status = peer.trusted_statuses().get(member)
            heard = status and status.directory_id == learner.directory_id
            if status and heard and status.can_lead and member not in self._passed_over:
                peer.start_election(f"member {member} has a later history")
        elif self.phase is LeaderPhase.GATHERING or join.current_epoch:
            learner.admit_at = 0

    def _is_behind(self, join: m.Join) -> bool:
        return (join.current_epoch, join.last_zxid) > (self._epoch_at_start, self.history.last_zxid)

    def link_closed(self, link: int, reason: str) -> None:
        if learner := self.learners.pop(link, None):
            self._broadcast.drop_submissions(link)
            self._confirmations.questions.pop(learner, None)
            self._unsettled = True
            namesake = next((other for other in self.learners.values() if other.id == learner.id), None)
            if namesake is None:
                self._moves.forget(learner.id)
            elif namesake.own_line not in ("", learner.own_line):  # a copy may have had the last word
                self._moves.heard(namesake.id, namesake.own_line)
            self._succession.forget(learner)

    def statuses_changed(self) -> None:
        self._unsettled = True
        if self.established:
            return
        own = self._epoch_at_start, self.history.last_zxid, self.peer.id
        for member, status in self.peer.trusted_statuses().items():
            if status.state == m.ServerState.LEADING and (
                status.current_epoch >= self.history.accepted_epoch
                if status.established
                else self.phase is LeaderPhase.GATHERING and rank(member, status) > own
            ):
                self.peer.start_election(f"member {member} leads")
                return

    def on_heartbeat(self) -> None:
        peer, timing = self.peer, self.peer.timing
        for learner in list(self.learners.values()):
            if peer.now - learner.heard_at > timing.sync_timeout:
                peer.hang_up(learner.link, "it has gone silent")
            else:
                learner.send(m.Ping())
        # A voter that lost power closed no link. If it lost its disk too, it needs to be called anew.
        overdue = [learner.id for learner in self.learners.values() if self.is_overdue(learner.heard_at)]
        for voter in (*self.absent_voters, *overdue):
            if contact := peer.mesh.contacts.get(voter):
                peer.mesh.poll(contact)
        if not self.established:
            peer.mesh.poll_all()  # a founder must not wait on the last status of one that has lost power
        self._succession.give_up_if_late()
        self._unsettled = True
        limit = timing.sync_timeout if self.phase is LeaderPhase.GATHERING else timing.init_timeout
        if not self.established and peer.now - self._progress_at > limit:
            peer.start_election(f"no quorum completed {self.phase.name.lower()}")

    # Discovery and synchronisation

    def _reached(self, sync_phase: SyncPhase) -> list[Learner]:
        return [learner for learner in self.learners.values() if learner.sync_phase >= sync_phase]

    def _answering(self) -> list[Learner]:
        return [learner for learner in self._reached(SyncPhase.SYNCED) if learner.answers]

    def _can_decide(self, learners: Collection[Learner]) -> bool:
        # Rule 1: one that had accepted this epoch before may have accepted it from a rival.
        repeats_count = self.phase is not LeaderPhase.DISCOVERY
        counted = [
            learner
            for learner in learners
            if learner.admit_at == 0
            and learner.answers
            and (repeats_count or learner.join.accepted_epoch < self.epoch)
        ]
        if self.peer.discovery and not self.history.last_zxid:
            # Rosters differ from one attempt to the next, so a majority of this one would prove nothing.
            backers = {learner.id for learner in learners if not self._is_behind(learner.join)}
            if self.history.membership.servers.keys() - backers - {self.peer.id}:
                return False
        return can_decide(self.history.membership, self.history.last_zxid, self._voices(counted))

    def _voices(self, learners: Collection[Learner]) -> list[Voice]:
        """Theirs as they joined, and this member's as it was elected."""
        peer = self.peer
        own = peer.own_voice(self._epoch_at_start, [learner.join.last_zxid for learner in learners])
        return [*(peer.voice(one.id, one.directory_id, one.join.current_epoch) for one in learners), own]

    def _enter(self, phase: LeaderPhase, current_epoch: int) -> None:
        self.phase, self._progress_at, self._own_step_durable = phase, self.peer.now, False
        self.history.save_epochs(self.epoch, current_epoch)
        self.history.once_durable(self._on_own_step_durable)

    def _on_own_step_durable(self) -> None:
        self._own_step_durable = self._unsettled = True

    def _advance_phase(self) -> None:
        peer, history = self.peer, self.history
        followers = [learner.id for learner in self.learners.values() if learner.admit_at == 0]
        if not history.last_zxid and peer.founding.survivors:
            peer.start_election(f"members {sorted(peer.founding.survivors)} have an ensemble's data")
        elif not self._can_decide(self.learners.values()):
            if self.phase is not LeaderPhase.GATHERING:
                peer.start_election(f"lost the quorum during {self.phase.name.lower()}")
        elif self.phase is LeaderPhase.GATHERING and not (
            history.current_epoch or peer.founding.may_begin(followers)
        ):
            if not peer.founding.hears_of_history:  # or else a better candidate needs another election
                self._progress_at = peer.now
        elif self.phase is LeaderPhase.GATHERING:
            accepted = [learner.join.accepted_epoch for learner in self.learners.values()]
            lowest = make_zxid(max([history.accepted_epoch, *accepted]) + 1, FIRST_COUNTER)  # rule 1
            by_clock = clock_zxid(peer.wall_time) if is_first_election(history.last_zxid) else 0  # rule 42
            self._opening_zxid = max(lowest, by_clock)
            self.epoch = epoch_of(self._opening_zxid)
            self._enter(LeaderPhase.DISCOVERY, history.current_epoch)
        elif not self._own_step_durable:
            pass
        elif self.phase is LeaderPhase.DISCOVERY and self._can_decide(
            self._reached(SyncPhase.EPOCH_ACCEPTED)
        ):
            self._enter(LeaderPhase.SYNCHRONISATION, self.epoch)
        elif self.phase is LeaderPhase.SYNCHRONISATION and self._can_decide(self._reached(SyncPhase.SYNCED)):
            assert history.accepted_epoch == history.current_epoch == self.epoch, "rule 1"
            self.phase, self.established = LeaderPhase.BROADCAST, True
            history.commit(history.last_zxid)
            ensemble_id = history.membership.ensemble_id or peer.incarnation
            heard = {member: status.directory_id for member, status in peer.mesh.statuses().items()}
            seats = seats_at_opening(history.membership, self._voices(self._answering()), heard)
            opening = EnsembleMembership(history.membership.servers, ensemble_id, directories=seats)
            self._propose_membership(opening, self._opening_zxid)
            peer.mesh.publish()

    def _advance_learner(self, learner: Learner) -> None:
        history = self.history
        if learner.admit_at is None and self.established and self._broadcast.has_room(1):
            # Rule 17: an empty member may have helped to elect a later leader before it was wiped. It gets
            # nothing until a quorum without it has shown that this leader is still the latest.
            learner.admit_at = history.last_zxid + 1
            self._broadcast.propose(learner.admit_at, b"")
        if learner.sync_phase is SyncPhase.JOINED and self.epoch:
            if learner.admit_at is not None and learner.admit_at <= history.committed:
                learner.sync_phase = SyncPhase.OFFERED_EPOCH
                learner.send(m.NewEpoch(self.epoch))
        elif learner.sync_phase is SyncPhase.EPOCH_ACCEPTED and self.phase >= LeaderPhase.SYNCHRONISATION:
            learner.begin_sync()
        elif (
            learner.sync_phase is SyncPhase.SYNCED and self.established and self._is_seated_for_good(learner)
        ):
            learner.sync_phase = SyncPhase.UP_TO_DATE
            learner.send(m.UpToDate(history.last_zxid, history.committed, self.peer.application.digest()))

    def _is_seated(self, learner: Learner) -> bool:
        return learner.counts(self.history.membership)

    def _is_seated_for_good(self, member: "Learner | Peer") -> bool:
        """Until then it does not serve, so that nobody takes it for a voter to rely on."""
        history, seat = self.history, (member.id, member.directory_id)
        return history.membership.seats(*seat) and history.committed_membership.seats(*seat)

    def _tell_absent_voters(self) -> None:
        serving = self._reached(SyncPhase.UP_TO_DATE)
        present = {learner.id for learner in serving if learner.answers and self._is_seated_for_good(learner)}
        if self._is_seated_for_good(self.peer):
            present.add(self.peer.id)
        self.absent_voters = tuple(sorted(self.history.membership.voters - present))
        for learner in serving:
            if learner.told_absent != self.absent_voters:
                learner.told_absent = self.absent_voters
                learner.send(m.AbsentVoters(b" ".join(b"%d" % voter for voter in self.absent_voters)))

    def _settle(self) -> None:
        peer, history = self.peer, self.history
        self._unsettled = False
        # A reconfig request that was logged between the halves of another change would take it for its own.
        self._publishing = history.membership.is_joint and not peer.application.wants_reconfig()
        for learner in self.learners.values():
            learner.check_answer()
        if not self.established:
            self._advance_phase()
        for learner in list(self.learners.values()):
            if peer.role is self:
                self._advance_learner(learner)
        if peer.role is not self or not self.established:
            return
        seated = list(filter(self._is_seated, self._reached(SyncPhase.SYNCED)))
        self._in_sync = list(dict.fromkeys([peer.id, *(learner.id for learner in seated)]))
        self._broadcast.acks_changed = True
        membership = history.membership
        if not membership.is_quorum(self._in_sync if peer.is_seated else self._in_sync[1:]):  # rule 12
            peer.start_election(f"only {sorted(self._in_sync)} are in touch, which is no quorum")
            return
        partners = seated if history.membership_settled and peer.is_seated else []
        self._partners = frozenset(p.link for p in partners if membership.is_quorum((peer.id, p.id)))
        self._tell_absent_voters()
        if not self.serving and history.committed >= self._opening_zxid and self._is_seated_for_good(peer):
            peer.start_serving(self._reason)
        if history.committed_membership is not membership:
            return
        seats = membership.directories if membership.is_joint else self._next_seats()
        if membership.is_joint or seats != membership.directories:
            if self._broadcast.has_room(1):
                self._propose_membership(
                    EnsembleMembership(membership.servers, membership.ensemble_id, directories=seats)
                )
        elif peer.retiring or peer.id not in membership.voters:
            self.hand_over()
        elif self.serving and not peer.application.wants_reconfig():
            self._tend_membership()

    def _next_seats(self) -> dict[int, int]:
        peer, statuses = self.peer, self.peer.mesh.statuses()
        claims = {
            learner.id: learner.directory_id
            for learner in self._answering()
            if learner.id in statuses and statuses[learner.id].directory_id == learner.directory_id
        }
        present = {(learner.id, learner.directory_id) for learner in self.learners.values()}
        return next_seats(self.history.membership, claims | {peer.id: peer.directory_id}, present)

    def _candidates_at(self, servers: dict[int, Server]) -> dict[int, int]:
        """The directory of each synced member. Of namesakes, it is the one at the given address."""
        found = {self.peer.id: self.peer.directory_id}
        for learner in self._reached(SyncPhase.SYNCED):
            if learner.id in servers:
                at_address = self.peer.directories_at(learner.id, servers[learner.id].address)
                if learner.directory_id in at_address or not at_address:  # an address has many spellings
                    found[learner.id] = learner.directory_id
        return found

    def _tend_membership(self) -> None:
        """Follow new addresses and, with `discover`, the members that come and go."""
        peer, history = self.peer, self.history
        membership = history.membership
        servers = self._moves.corrected(self.learners.values())
        if self._autopilot:
            servers = self._autopilot.wanted(servers, self._moves.own_lines, self.learners.values())
        if servers == membership.servers:
            return
        # A reconfig request that is logged and not yet applied would take this change for its own.
        self._publishing = history.committed < history.last_zxid
        if self._publishing:
            return
        if EnsembleMembership(servers).voters != membership.voters:
            self.reconfigure(servers)
        elif self._broadcast.has_room(1):
            for member, server in servers.items():
                if server != membership.servers.get(member):
                    peer.application.report(f"publishing member {member} as {server}")
            self._propose_membership(
                EnsembleMembership(servers, membership.ensemble_id, directories=membership.directories)
            )

    # Broadcast

    def submit(self, writes: int, payload: bytes) -> None:
        self._broadcast.submissions.append((None, writes, payload))

    def ask_latest(self) -> None:
        self._confirmations.ask(None)

    def reconfigure(self, servers: dict[int, Server]) -> None:
        """Start a change of membership, unless one is under way, or could not commit for want of members.

        Rule 11: this proposes the joint membership. Once that commits, `_settle` proposes the new one alone.
        """
        history = self.history
        if not history.membership_settled:
            return
        old = history.membership
        seats = seats_for_change(old, servers, self._candidates_at(servers))
        seated = [member for member in self._in_sync if seats.get(member) != VACANT]
        if EnsembleMembership(servers).is_quorum(seated) and self._broadcast.has_room(1):
            self._propose_membership(EnsembleMembership(servers, old.ensemble_id, old.servers, seats))

    def _propose_membership(self, membership: EnsembleMembership, zxid: int = 0) -> None:
        own_epoch = Epoch(self.epoch, self.peer.incarnation, self.history.last_zxid)
        membership.lineage = extended(self.history.membership.lineage, own_epoch)
        self._broadcast.propose(zxid or self.history.last_zxid + 1, membership.encode(), is_membership=True)
        self._partners, self._unsettled = frozenset(), True

    def flush(self) -> None:
        peer, history, broadcast = self.peer, self.history, self._broadcast
        while peer.role is self:
            if broadcast.acks_changed and self.established and broadcast.advance_commit(self._publishing):
                self._unsettled = True
            if not self._unsettled:
                break
            self._settle()
        if (
            broadcast.submissions
            and not (self._succession.successor or self._publishing)
            and peer.role is self
        ):
            broadcast.propose_submissions(self._in_sync)
        learners = list(self.learners.values())
        if learners and learners[-1] is self._asked_by:
            learners.reverse()  # a client waits there
        for learner in learners:
            if learner.sync_phase < SyncPhase.STREAMING or peer.role is not self:
                continue
            if learner.sent < history.first_zxid:
                peer.hang_up(learner.link, "it has fallen too far behind")
                peer.wake_at(peer.now)
            else:
                learner.stream(broadcast.logged if learner.link in self._partners else 0)
        if self._confirmations.questions and peer.role is self:
            self._confirmations.pursue()
        if self._succession.successor:
            self._succession.finish_if_caught_up()

    def oldest_needed_zxid(self) -> int:
        return min(
            (learner.sent for learner in self._reached(SyncPhase.STREAMING)), default=self.history.committed
        )

    def extra_retained_bytes(self) -> int:
        """So a joiner whose link is faster than the writes finishes, however large its snapshot is."""
        learners = self.learners.values()
        return max((learner.snapshot_bytes for learner in learners if learner.catching_up), default=0)

    # Hand-over

    def possible_successors(self) -> list[Learner]:
        return self._succession.candidates()

    def hand_over(self, successor: int = m.NOBODY) -> None:
        """Pause proposals until the successor has the whole log, then have it run discovery."""
        self._succession.begin(successor)
