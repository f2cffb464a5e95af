"""The pure member. Production and the simulator drive this same object. turns.py says how."""

from collections.abc import Callable, Iterator
from math import inf

import attrs

from coordkit.base.address import Address
from coordkit.base.model import Id
from coordkit.errors import ConfigurationError, DivergedError, ProtocolError, WrongTreeError
from coordkit.member.audit import REPORT, Audit, Report
from coordkit.member.clients import Clients
from coordkit.member.connection import Connection
from coordkit.member.expiry import Expiry
from coordkit.member.links import Links, TurnEffects
from coordkit.member.mending import Probation, Screen
from coordkit.member.names import PeerAddresses
from coordkit.member.peer_links import PeerLink, PeerNetwork
from coordkit.member.reconfig import MembershipRules
from coordkit.member.scrub import Scrub
from coordkit.member.settings import Settings
from coordkit.member.status import MemberStatus, status_of
from coordkit.member.submitter import SUBMISSION_BYTES
from coordkit.member.warning_limiter import WarningLimiter
from coordkit.store import commands
from coordkit.store.fleeting import is_fleeting
from coordkit.store.machine import Machine, Requester
from coordkit.store.state import Database
from coordkit.store.versions import COMMON_RULES, EXTENDED_RULES, NEWEST_RULES
from coordkit.wire.jute import LONG, Reader
from coordkit.zab.compaction import Compactor
from coordkit.zab.history import History
from coordkit.zab.interfaces import DiskWrite, Recovered, Timing, Unsynced
from coordkit.zab.leader import Leader
from coordkit.zab.membership import EnsembleMembership, format_servers, parse_servers
from coordkit.zab.messages import NOBODY, Entry
from coordkit.zab.moves import publishable
from coordkit.zab.peer import Peer

MAX_FINALIZE_WAIT_SECONDS = 0.2


class MemberCore:
    newest_rules = NEWEST_RULES

    def __init__(
        self, settings: Settings, recovered: Recovered, random_bytes: Callable[[int], bytes], now: float
    ) -> None:
        self.settings = settings
        self.random_bytes = random_bytes
        self.started_at = self.now = now
        self.wall_time = 0.0
        self.count_descriptors: Callable[[], tuple[int, int] | None] = lambda: None  # open, and the limit
        self.owner_lives: Callable[[int], bool] = lambda session_id: False  # of a lasting session
        self.probation: Probation | None = None  # the Mender sets these three
        self.screen: Screen | None = None
        self.fresh_until = -inf  # until then, its tree counts as just rebuilt from its disk
        self._scrub = Scrub(self.snapshot, now)
        self.links = Links()
        self.names = PeerAddresses(self.links)
        self._network = PeerNetwork(self)
        self.machine = Machine(self, MembershipRules(), settings.max_watches, self.newest_rules)
        self.clients = Clients(self)
        founders = {member: publishable(server) for member, server in settings.servers.items()}
        self.history = History(self, EnsembleMembership(founders), settings.log_cache_bytes)
        self._expiry: Expiry | None = None
        self._audit: Audit | None = None
        self._tie: WrongTreeError | None = None  # it outlasts the leadership, which the tie may end
        self._limits = commands.Limits(
            settings.max_tree_bytes, settings.max_path_depth, settings.max_sessions, settings.enforce_quota
        )
        self._rules_moved_back = False
        self._timer_at = now
        self._warnings = WarningLimiter()
        tick = settings.tick
        # Members snapshot at different moments, so that a quorum is never busy with it at once.
        snapshot_count = max(1, settings.snapshot_count * (256 + random_bytes(1)[0]) // 512)
        self.peer = Peer(
            member_id=settings.id,
            seeds=settings.servers,
            join=settings.join,
            bootstrap=settings.bootstrap,
            founds_after=now + settings.founding_wait,
            discovery=settings.discovery,
            directory_id=recovered.directory_id,
            incarnation=int.from_bytes(random_bytes(7)) + 1,
            timing=Timing(
                tick / 2,
                tick * settings.sync_limit,
                tick * settings.init_limit,
                min(tick, MAX_FINALIZE_WAIT_SECONDS),
            ),
            history=self.history,
            compactor=Compactor(self.history, self, snapshot_count, settings.snapshot_log_bytes),
            network=self._network,
            application=self,
        )
        self.begin_turn(now, 0.0)
        self.history.recover(recovered)
        self.clients.hold()

    # For the driver

    def begin_turn(self, now: float, wall_time: float) -> None:
        """`now` never goes back. `wall_time`, in seconds since 1970, stamps writes and foundings."""
        self.now = self.peer.now = self.clients.now = self.clients.submitter.now = now
        self.wall_time = self.peer.wall_time = wall_time

    def accept_client(self, address: Address) -> int:
        return self.clients.accept(address)

    def accept_peer(self, address: Address) -> int:
        link = PeerLink(self, address.host)
        self.peer.mesh.accepted(link.id, address.host)
        return link.id

    def identify(self, link: int, identity: Id) -> None:
        """A client has proved an identity outside the protocol, as with a certificate."""
        if isinstance(connection := self.links.open.get(link), Connection):
            connection.add_identity(identity)

    def received(self, link: int, data: bytes) -> None:
        if known := self.links.open.get(link):
            known.receive(data)

    def closed(self, link: int, reason: str) -> None:
        if known := self.links.open.get(link):
            known.lost(reason)

    def backlog(self, link: int, size: int) -> None:
        """How many sent bytes the link has yet to take. Until told, the member assumes none."""
        if known := self.links.open.get(link):
            known.backlog_changed(size)

    def looked_up(self, host: str, ips: tuple[str, ...], error: str | None) -> None:
        """The answer to one of `Effects.lookups`: IP addresses, or else what went wrong."""
        self._network.looked_up(host, ips, error)

    def disk_done(self, count: int) -> None:
        self.peer.disk_done(count)

    def step(self) -> None:
        peer, clients, syncs = self.peer, self.clients, self.clients.syncs
        if self.now >= self._timer_at:
            self._on_timer()
        elif not (
            peer.dirty
            or self.now >= peer.timer_at
            or clients.submitter.has_unsent
            or syncs.waiting
            or clients.has_work
        ):
            return  # a turn of nothing but reads
        while True:
            clients.step()
            role = peer.role
            if syncs.waiting and role.serving:
                syncs.ask(role)
            if role.serving and clients.submitter.has_unsent:
                clients.submitter.send(role)
            if self._expiry and isinstance(role, Leader) and self.machine.state.config_node.wanted:
                self._pursue_reconfig(role, self._expiry)
            committed = self.history.committed
            peer.step()
            if syncs.told:
                syncs.answer(self.history.committed)
            changed = (
                peer.role is not role or clients.submitter.has_unsent or (syncs.waiting and not syncs.asked)
            )
            reconfigures = self.history.committed != committed and self.machine.state.config_node.wanted
            if not (peer.role.serving and (changed or reconfigures)):
                break
        if clients.retiring:
            clients.retire()

    def _pursue_reconfig(self, leader: Leader, expiry: Expiry) -> None:
        """The new voters were in touch when the change was accepted, but may have gone since."""
        if expiry.abandons_reconfig:
            return
        try:
            servers = parse_servers(self.machine.state.config_node.wanted.splitlines())
        except ConfigurationError as error:  # a log of version 1 can hold such a change
            self._abandon_reconfig(expiry, str(error))
            return
        leader.reconfigure(servers)
        if not self.history.membership_settled or self.peer.role is not leader:
            expiry.reconfig_stuck_since = None
        elif expiry.reconfig_stuck_since is None:
            expiry.reconfig_stuck_since = self.now
        elif self.now - expiry.reconfig_stuck_since > self.peer.timing.sync_timeout:
            self._abandon_reconfig(expiry, "too few of its voters are in touch")

    def _abandon_reconfig(self, expiry: Expiry, reason: str) -> None:
        expiry.abandons_reconfig = True
        self.report(f"dropping a change of membership: {reason}", warning=True)
        self._submit_unasked([commands.abandon_reconfig()])

    def take_disk_writes(self) -> list[DiskWrite]:
        writes, self.history.writes = self.history.writes, []
        return Unsynced(writes) if self.settings.lone and self._are_fleeting(writes) else writes

    def _are_fleeting(self, writes: list[DiskWrite]) -> bool:
        """Rule 43. Under earlier rules, the next member here may be of a release that does not keep it."""
        state, applied = self.machine.state, self.history.committed
        if state.rules < EXTENDED_RULES or len(self.history.membership.servers) > 1:
            return False
        for write in writes:
            if type(write) is not Entry or write.previous != applied or write.is_membership:
                return False
            if not (write.payload and is_fleeting(state, write.payload)):
                return False
            applied = write.zxid
        return True

    def only_awaits_disk(self) -> bool:
        """Whether a short wait for the disk would probably hold up nothing but the one write in the log."""
        history = self.history
        return history.last_zxid - history.committed <= 1 and not self.clients.has_bystander

    def take_effects(self) -> TurnEffects:
        return self.links.take_effects()

    @property
    def wake_at(self) -> float:
        has_work = self.peer.dirty or self.clients.has_work  # as when a send has failed
        own, peers = self._timer_at, self.peer.timer_at
        return self.now if has_work else own if own < peers else peers

    def status(self) -> MemberStatus:
        return status_of(self)

    def retire(self) -> None:
        """Begin an orderly stop. The driver waits for `retired`, though not for ever."""
        self.peer.retire()
        self.clients.retire()

    @property
    def retired(self) -> bool:
        return self.peer.retired and not self.clients.connections

    def offer_rules(self, version: int) -> None:
        """In place of the `rules_version` that it started with."""
        if version != self.settings.rules_version:
            self.settings = attrs.evolve(self.settings, rules_version=version)
            if self._audit:
                self._audit.own_rules = version

    @property
    def rules_to_replay(self) -> int:
        """The newest version that a restart may meet. A move back counts once its snapshot is on disk."""
        unsure = self._rules_moved_back or self.peer.compactor.busy
        return self.newest_rules if unsure else self.machine.state.rules

    def expire_session(self, session_id: int) -> None:
        """End a session now. Only a serving member can."""
        self._submit_unasked([commands.expire(session_id, -1)])

    # Timers

    def _on_timer(self) -> None:
        if self._tie:
            raise self._tie
        clients, machine = self.clients, self.machine
        self._warnings.reset()
        clients.on_timer()
        # In step with the heartbeat, so that an idle member wakes once for both.
        self._timer_at = min(self.now + self.peer.timing.heartbeat, clients.hold_until or inf)
        if self.peer.heartbeat_at > self.now:
            self._timer_at = min(self._timer_at, self.peer.heartbeat_at)
        if self._expiry:
            role = self.peer.role
            self._expiry.keep_time(self.now, stand_still=isinstance(role, Leader) and role.awaits_notes())
            self._expiry.touch(machine.active_sessions | clients.touched, self.now)
            clients.touched.clear()
            self._submit_unasked(self._expiry.due(self.now, int(1000 * self.wall_time), self.owner_lives))
            self._timer_at = min(self._timer_at, self._expiry.wake_at(self.now) + 1e-6)
        machine.active_sessions.clear()
        self._scrub.work(self.now)
        if self._audit:
            self._audit.review()
            self._tie = self._audit.tie
        if self._rules_moved_back and self.peer.role.serving:
            self._rules_moved_back = False
            self.peer.compactor.start_afresh()  # an earlier release cannot replay the later rules

    def _submit_unasked(self, due: list[bytes]) -> None:
        batch: list[bytes] = []
        size = 0
        for count, command in enumerate(due, 1):
            batch.append(command)
            size += len(command)
            if size >= SUBMISSION_BYTES or count == len(due):
                self.peer.submit(len(batch), commands.submission(commands.NO_ORIGIN, batch))
                batch, size = [], 0

    # For ZAB

    def apply(self, entry: Entry) -> None:
        try:
            self.machine.apply(entry.previous, entry.zxid, entry.payload)
        except ProtocolError as error:
            if self.machine.state.rules >= 2:
                raise DivergedError(f"it cannot apply entry {entry.zxid:#x}: {error}") from error
            self.warn_rate_limited(f"skipped the rest of entry {entry.zxid:#x}, as version 1 did: {error}")
        if self._audit:
            self._audit.note_own_digest()

    def apply_membership(self, zxid: int, membership: EnsembleMembership) -> None:
        self.machine.apply_membership(
            zxid, None if membership.is_joint else format_servers(membership.servers)
        )
        self.clients.membership_applied()
        if self._audit:
            self._audit.note_own_digest()

    def snapshot(self) -> Iterator[bytes]:
        return self.machine.state.chunks()

    def restorer(self) -> "_Restorer":
        return _Restorer(self)

    def preamble(self, in_sync: list[int]) -> bytes:
        rules = self._audit.rules if self._audit else max(self.machine.state.rules, COMMON_RULES)
        return commands.preamble(int(1000 * self.wall_time), in_sync, rules, self._limits)

    def check_submission(self, writes: int, payload: bytes) -> None:
        commands.check_submission(writes, payload)

    def wants_reconfig(self) -> bool:
        return bool(self.machine.state.config_node.wanted)

    def serving_changed(self) -> None:
        role = self.peer.role
        if self._expiry:
            self._expiry.reaper.stop()
        self._expiry = self._audit = None
        if role.serving and isinstance(role, Leader):
            self._expiry = Expiry(self.machine, self.now, self.settings.reap_interval)
            self._audit = Audit(role, self.machine.state, self.settings.rules_version, self.fresh_until)
        self.clients.syncs.start_again()
        if role.serving:
            self.clients.serve()
        else:
            self.clients.hold()
        self._timer_at = self.now

    def told_latest(self, zxid: int) -> None:
        self.clients.syncs.hear(zxid)

    def digest(self) -> int:
        return self.machine.state.digest

    def note_for_leader(self) -> bytes:
        """A Report, and the sessions heard from."""
        role = self.peer.role
        zxid = self.history.committed if role.serving or role.differs_since is not None else 0
        note = REPORT.pack(self.settings.rules_version, zxid, self.machine.state.digest)
        if self.clients.touched:
            note += b"".join(map(LONG.pack, sorted(self.clients.touched)))
            self.clients.touched.clear()
        return note

    def note_from_follower(self, link: int, note: bytes) -> None:
        reader = Reader(note)
        report, sessions = Report(*reader.unpack(REPORT)), reader.rest()
        if len(sessions) % LONG.size:
            raise ProtocolError("a list of sessions has the wrong size")
        if self._expiry and self._audit:
            if sessions:
                self._expiry.touch((session_id for (session_id,) in LONG.iter_unpack(sessions)), self.now)
            self._audit.heard(link, report)

    def report(self, text: str, *, warning: bool = False) -> None:
        self.links.effects.reports.append((warning, text))

    def warn_rate_limited(self, text: str) -> None:
        """A warning that others can cause at will, and so is rationed."""
        if self._warnings.admits(text):
            self.report(text, warning=True)

    # For the store

    def claim(self, origin: int, payload: bytes, start: int) -> Iterator[Requester] | None:
        submitter = self.clients.submitter
        if origin != submitter.origin:
            return None
        requesters = submitter.claim(payload, start)
        if requesters is None:
            self.warn_rate_limited("the log holds a submission in this member's name that it did not expect")
            self.clients.drop_sessions("its writes may have been altered")
        return requesters

    def session_detached(self, session_id: int, reason: str) -> None:
        self.clients.session_detached(session_id, reason)

    def reconfig_abandoned(self) -> None:
        if self._expiry:
            self._expiry.abandons_reconfig, self._expiry.reconfig_stuck_since = False, None
        self.clients.reconfig_abandoned()

    def rules_changed(self, old: int, new: int) -> None:
        self._rules_moved_back = self._rules_moved_back or new < old
        if max(old, new) > COMMON_RULES:
            self.report(f"the ensemble moves from version {old} of the rules to version {new}")

    def limit_reached(self) -> None:
        tree, depth = self.machine.state.tree, self.machine.caller.max_path_depth
        self.warn_rate_limited(
            self.machine.caller.quota_warning
            or f"refused a write for a limit: the tree takes {tree.size} bytes, "
            f"and the leader has max_tree_bytes={tree.max_size} and max_path_depth={depth}"
        )

    def hand_over_requested(self, successor: int) -> None:
        if self._expiry and isinstance(role := self.peer.role, Leader):
            role.hand_over(NOBODY if successor == -1 else successor)


class _Restorer:
    def __init__(self, member: MemberCore) -> None:
        self._member = member
        self._state = Database()

    def feed(self, chunk: bytes) -> None:
        self._state.restore(chunk)

    def install(self, zxid: int, membership: EnsembleMembership) -> None:
        self._state.check_restored()
        # The replies and events between the old state and this one are lost.
        self._member.clients.drop_sessions("this member was sent a snapshot")
        self._member.machine.install(self._state, zxid)
