"""One participant in ZAB: its history, its links and its current role.

Events only record what happened. `step` then acts on all of them at once, so that a turn makes one
proposal, one disk write and one acknowledgement however many messages it brought.
"""

from collections.abc import Collection, Mapping
from functools import cached_property

from coordkit.base.address import Address
from coordkit.errors import ProtocolError
from coordkit.zab import copies
from coordkit.zab.compaction import Compactor
from coordkit.zab.discovery import Discovery, DiscoverySettings
from coordkit.zab.election import FastLeaderElection
from coordkit.zab.follower import Follower
from coordkit.zab.founding import Bootstrap, Founding
from coordkit.zab.history import History
from coordkit.zab.interfaces import Application, PeerNetwork, Timing
from coordkit.zab.leader import Leader
from coordkit.zab.membership import EnsembleMembership, Server
from coordkit.zab.mesh import Mesh
from coordkit.zab.messages import (
    NOBODY,
    PROTOCOL_VERSION,
    Card,
    Hello,
    Logged,
    Message,
    Poll,
    ServerState,
    Status,
)
from coordkit.zab.places import own_directory_id
from coordkit.zab.quorums import Voice, has_moved, is_first_election
from coordkit.zab.role import Role

SUCCESSION_SECONDS = 2.0


class Peer:
    def __init__(
        self,
        *,
        member_id: int,
        seeds: Mapping[int, Server],
        join: bool,
        bootstrap: Bootstrap,
        founds_after: float,
        discovery: DiscoverySettings | None,
        directory_id: int,
        incarnation: int,
        timing: Timing,
        history: History,
        compactor: Compactor,
        network: PeerNetwork,
        application: Application,
    ) -> None:
        self.id = member_id
        self.own_server = seeds[member_id]  # as configured, which the membership may not know yet
        self._seeds = seeds
        self._stored_id = directory_id
        self._seats_at_start: Mapping[int, int] = {}
        self.incarnation = incarnation  # random for each start; also the id of an ensemble that it founds
        self.founding = Founding(self, bootstrap, founds_after)
        self.timing = timing
        self.history = history
        self.compactor = compactor
        self.network = network
        self.application = application
        self.now = 0.0
        self.wall_time = 0.0  # in seconds since 1970, for a founding
        self.timer_at = 0.0  # the next heartbeat, or sooner if a role asks
        self.dirty = True  # whether anything has happened since the last step
        self.retiring = False  # it is stopping, and never stands for election again
        self._succession_ends_at = 0.0  # how long a retiring leader stays for its successor's quorum
        self.disk_stalled = False  # a write is overdue, so it neither leads nor follows
        self._join = join  # it never founds an ensemble
        self.heartbeat_at = 0.0
        self._disk_progress = 0, 0.0  # a write that was outstanding, and when that was seen
        self._targeted_membership: EnsembleMembership | None = None  # the one that the mesh dials
        self._strangers: set[int] = set()  # members with another ensemble's data, already warned of
        self.mesh = Mesh(self, {member: server.address for member, server in seeds.items()})
        self.discovery = Discovery(self, discovery, join=join) if discovery else None
        self.role: Role = FastLeaderElection(self)

    @cached_property
    def directory_id(self) -> int:
        """Fixed by the first Hello or Status, when the history has been recovered."""
        address, membership = self.own_server.address, self.history.membership
        return own_directory_id(self._stored_id, self.id, address, membership, discovers=bool(self.discovery))

    # Events

    def received(self, link: int, message: Message) -> None:
        """Raises ProtocolError for a message that has no place here; the caller then hangs up."""
        mesh, self.dirty = self.mesh, True
        if visitor := mesh.visitors.get(link):
            visitor.heard_at = self.now
            if visitor.id is None or type(message) in (Hello, Poll):
                mesh.heard_visitor(link, visitor, message)
            elif type(message) is Logged:
                self.role.hear_witness(visitor.id, visitor.directory_id, message)
            elif isinstance(self.role, Leader):
                self.role.receive(link, message)
            else:
                self.network.send(link, self.status())
                self.hang_up(link, "this member does not lead")
        elif contact := mesh.dialled.get(link):
            if isinstance(message, Status):
                if not 0 <= message.state < len(ServerState):
                    raise ProtocolError(f"an unknown state {message.state}")
                mesh.heard_status(contact, message)
                self.role.statuses_changed()
            elif isinstance(message, Card):
                mesh.heard_card(link, contact, message)
                self.role.statuses_changed()
            else:
                self.role.receive(link, message)
        elif self.discovery and link in self.discovery.probes:
            self.discovery.probe_answered(link, message)

    def bytes_arrived(self, link: int, *, mid_message: bool) -> None:
        """On a slow link the answer to a Poll, too, may be far behind other data."""
        contact = self.mesh.dialled.get(link)
        if contact and contact.status and contact.asked_at is not None:
            contact.asked_at = self.now
        self.role.bytes_arrived(link, mid_message=mid_message)

    def link_closed(self, link: int, reason: str) -> None:
        self.dirty = True
        if self.discovery:
            self.discovery.probes.pop(link, None)
        self.mesh.forget(link, reason)
        self.role.link_closed(link, reason)

    def disk_done(self, count: int) -> None:
        self.dirty = True
        self.history.disk_done(count)

    def submit(self, writes: int, payload: bytes) -> None:
        self.dirty = True
        self.role.submit(writes, payload)

    def step(self) -> None:
        history, self.dirty = self.history, False
        if self.now >= self.timer_at:
            self._on_timer()
        if self.discovery:
            self.discovery.step()
        role = None
        while role is not self.role:
            if history.membership is not self._targeted_membership:
                if self._targeted_membership is None:
                    self._seats_at_start = history.membership.directories
                self._targeted_membership = history.membership
                self.mesh.retarget()
                self.mesh.publish()
            role = self.role
            role.flush()
        if self.discovery and not self.retiring and self.discovery.may_leave:
            self._step_down()
        if history.overfull:
            history.trim(role.oldest_needed_zxid(), role.extra_retained_bytes())
        if self.compactor.has_work:
            self.wake_at(self.now + 1e-6)  # later, so that sockets get a turn between slices

    def _on_timer(self) -> None:
        heartbeat = self.now >= self.heartbeat_at
        if heartbeat:
            self.heartbeat_at = self.now + self.timing.heartbeat
        self.timer_at = self.heartbeat_at
        if heartbeat:
            self._watch_disk()
            self.role.on_heartbeat()
            self.mesh.publish()
        if self.discovery:
            self.discovery.on_timer()
        self.mesh.on_timer()
        if self.compactor.has_work:
            self.compactor.work()

    def _watch_disk(self) -> None:
        history = self.history
        awaited, since = self._disk_progress
        if history.writes_done >= awaited:
            self._disk_progress, self.disk_stalled = (history.writes_issued, self.now), False
        elif self.now - since > self.timing.init_timeout and not self.disk_stalled:
            self.disk_stalled = True
            self.start_election(f"the disk has not finished a write for {self.now - since:.1f} s")

    # For the roles

    def wake_at(self, when: float) -> None:
        self.timer_at = min(self.timer_at, when)

    def hang_up(self, link: int, reason: str) -> None:
        self.network.close(link)
        self.link_closed(link, reason)

    def can_lead(self) -> bool:
        history = self.history
        if self.retiring or self.disk_stalled or (self._join and not history.last_zxid):
            return False
        if self.discovery and is_first_election(history.last_zxid) and not self.discovery.may_lead_first:
            return False
        if (history.last_zxid and not history.current_epoch) or (
            self.founding.survivors and not history.last_zxid
        ):
            return False
        if self.may_be_a_copy(self.id, self.directory_id):
            return False
        # Until its removal commits, a member may hold the only log that can finish that change.
        return self.id in history.membership.voters or self.id in history.committed_membership.voters

    @property
    def is_seated(self) -> bool:
        return self.history.membership.seats(self.id, self.directory_id)

    def voice(self, member: int, directory_id: int, current_epoch: int) -> Voice:
        return Voice(member, directory_id, current_epoch, not self.may_be_a_copy(member, directory_id))

    def own_voice(self, current_epoch: int, backers_zxids: Collection[int]) -> Voice:
        if self.discovery:
            return self.voice(self.id, self.directory_id, current_epoch)
        vouched = copies.backers_vouch(self.history.membership, self.history.membership_zxid, backers_zxids)
        return Voice(self.id, self.directory_id, current_epoch, vouched)

    def may_be_a_copy(self, member: int, directory_id: int) -> bool:
        """Whether it has a voter's directory at a new address, while that voter may still be at the old."""
        membership = self.history.membership
        if not has_moved(membership, member, directory_id):
            return False
        if self.discovery:
            at = self.own_server.address if member == self.id else self.mesh.contacts[member].dialled_address
            listing = self.discovery.listing()
            return copies.may_be_a_copy_with_discover(membership, member, directory_id, at, listing)
        if member == self.id:
            return False  # its backers are the judges
        return copies.may_be_a_copy_with_peers(membership, member, directory_id, self._signs_of(member))

    def _signs_of(self, member: int) -> copies.Signs:
        membership, contact = self.history.membership, self.mesh.contacts[member]
        old = copies.seats_address(membership, member)
        listed = contact.dialled_address == (self._seeds[member].address if member in self._seeds else old)
        return copies.Signs(
            in_peers=listed and self._seats_at_start.get(member) == membership.directories[member],
            refused=old in contact.vacated,
            took_leave=bool(contact.farewell and membership.seats(member, contact.farewell.directory_id)),
            has_twin=contact.has_twin,
        )

    def directories_at(self, member: int, address: Address) -> set[int]:
        """Of the process that answers there as this member, or else of those that say they are there."""
        contact = self.mesh.contacts.get(member)
        if contact and contact.status and contact.dialled_address == address:
            return {contact.status.directory_id}
        return {v.directory_id for v in self.mesh.visitors.values() if (v.id, v.address) == (member, address)}

    def status(self) -> Status:
        history, role = self.history, self.role
        leader = self.mesh.contacts.get(role.vote) if role.serving else None
        return Status(
            role.state,
            role.vote,
            role.established,
            self.can_lead(),
            history.accepted_epoch,
            history.current_epoch,
            # Only elections compare this, and a settled member would republish it for every write.
            0 if role.established or role.serving else history.last_zxid,
            history.membership.ensemble_id,
            history.founded,
            self.directory_id,
            self.incarnation,
            PROTOCOL_VERSION,
            str(leader.addresses[0]).encode() if leader else b"",
        )

    def strangers(self) -> set[int]:
        """The members in touch that hold another ensemble's data than this one."""
        own = self.history.membership.ensemble_id
        statuses = self.mesh.statuses() if self.history.founded else {}
        return {member for member, status in statuses.items() if status.founded and status.ensemble_id != own}

    def trusted_statuses(self) -> dict[int, Status]:
        """The statuses of the peers that this member could follow: no copy, and none of another ensemble."""
        history = self.history
        statuses = {
            member: status
            for member, status in self.mesh.statuses().items()
            if status.established or not self.may_be_a_copy(member, status.directory_id)
        }
        if history.founded:
            own = history.membership.ensemble_id
            strangers = self.strangers()
            for member in sorted(strangers - self._strangers):
                self.application.report(f"member {member} holds another ensemble's data", warning=True)
            self._strangers = strangers
            return {member: status for member, status in statuses.items() if status.ensemble_id == own}
        if self._join or history.last_zxid:
            return {member: status for member, status in statuses.items() if status.current_epoch}
        return statuses

    def start_election(self, reason: str, successor: int = NOBODY) -> None:
        if self.role.serving or isinstance(self.role, Leader):
            self.application.report(f"LOOKING: {reason}")
        self._become(FastLeaderElection(self, successor))

    def lead(self, reason: str, passed_over: Collection[int] = ()) -> None:
        self._become(Leader(self, reason, passed_over))

    def follow(self, leader: int) -> None:
        link = self.mesh.contacts[leader].link
        assert link is not None
        self._become(Follower(self, leader, link))

    def _become(self, role: Role) -> None:
        old, self.role = self.role, role
        self.history.forget_waiters()
        old.stop()
        role.start()
        if not isinstance(role, FastLeaderElection):  # which publishes once it has a vote
            self.mesh.publish()
        if old.serving:
            self.application.serving_changed()

    def start_serving(self, reason: str) -> None:
        self.role.serving = True
        self.application.report(f"{self.role.state.name} in epoch {self.history.current_epoch}: {reason}")
        self.mesh.publish()
        self.application.serving_changed()

    def retire(self) -> None:
        """Begin to stop. With `discover`, its vote goes to an observer before all else."""
        if self.discovery:
            self.discovery.begin_leaving()
        else:
            self._step_down()

    def _step_down(self) -> None:
        """Give up leadership, if there is someone to take it, and never stand again."""
        self.retiring = self.dirty = True
        self.mesh.publish()
        if isinstance(self.role, Leader):
            if self.role.established:
                self._succession_ends_at = self.now + min(self.timing.sync_timeout, SUCCESSION_SECONDS)
            self.role.hand_over()

    @property
    def retired(self) -> bool:
        role = self.role
        if not self.retiring or (
            isinstance(role, Leader) and role.established and role.possible_successors()
        ):
            return False
        # A successor may count on its old leader for a quorum until the other voters have joined it.
        return self.now >= self._succession_ends_at or not any(
            status.can_lead and (status.vote == self.id or not (status.established or status.leader_address))
            for status in self.trusted_statuses().values()
        )
