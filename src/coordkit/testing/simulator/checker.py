"""The promises that can be checked from inside the members, after every turn and every entry applied."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

from coordkit.member.core import MemberCore
from coordkit.member.settings import Settings
from coordkit.member.syncs import Syncs
from coordkit.sim.cluster import Happening, SimCluster
from coordkit.sim.process import Process
from coordkit.store.node import owner_of
from coordkit.store.state import ENDING, Database
from coordkit.store.tree import Tree
from coordkit.testing.linearizability import Violation
from coordkit.testing.simulator import flips
from coordkit.testing.simulator.ledger import Ledger, RealDirectory
from coordkit.testing.simulator.model import TreeModel
from coordkit.zab.follower import Follower
from coordkit.zab.interfaces import DiskWrite, Recovered
from coordkit.zab.leader import Leader, LeaderPhase
from coordkit.zab.membership import VACANT, EnsembleMembership
from coordkit.zab.messages import USE_THE_LOG, Entry
from coordkit.zab.role import Role

LOCK = "/lock"
_DELETED_BY_CLIENTS = LOCK.encode(), b"/lines/"  # no other ephemeral node is
_NEVER_AMONG_HONEST_MEMBERS = (
    "closed the peer link",
    "skipped the rest",
    "did not expect",
    "another ensemble's data",
)
_ONLY_WHEN_DAMAGED = ("stopped by itself", "rebuilds from its own disk", "leaves its files as they are")


def _voter_sets(membership: EnsembleMembership) -> set[frozenset[int]]:
    return {
        EnsembleMembership(servers).voters
        for servers in (membership.servers, membership.old_servers)
        if servers
    }


class _Picture(NamedTuple):
    """A replicated state, with the tables derived from it."""

    nodes: dict[bytes, bytes]
    sessions: dict[int, tuple[int, int, int, bytes]]
    children: dict[bytes, dict[bytes, None]]
    ephemerals: dict[int, dict[bytes, None]]
    acls: dict[bytes, bytes]
    lifetimes: dict[bytes, int]
    rest: tuple[Any, ...]

    @classmethod
    def view(cls, state: Database) -> "_Picture":
        tree, config_node = state.tree, state.config_node
        sessions = {
            i: (s.timeout_ms, s.attached_at, s.last_active, s.password) for i, s in state.sessions.items()
        }
        rest = state.time_ms, config_node.current, config_node.wanted, config_node.version, tree.lines.copy()
        return cls(tree.nodes, sessions, tree.children, tree.ephemerals, tree.acls, tree.lifetimes, rest)

    def living_sessions(self) -> set[int]:
        return {session for session, (_, attached_at, _, _) in self.sessions.items() if attached_at != ENDING}

    def copy(self) -> "_Picture":
        return self._replace(
            nodes=self.nodes.copy(),
            children={path: names.copy() for path, names in self.children.items()},
            ephemerals={owner: paths.copy() for owner, paths in self.ephemerals.items()},
            acls=self.acls.copy(),
            lifetimes=self.lifetimes.copy(),
        )


class _WatchedSyncs(Syncs):
    """A stale answer counts even if no client's read happens to show it."""

    def __init__(self, checker: "InvariantChecker") -> None:
        super().__init__()
        self._checker = checker
        self._committed_when_asked = 0

    def ask(self, role: Role) -> None:
        if not self.asked:
            self._committed_when_asked = self._checker.committed
        super().ask(role)

    def hear(self, zxid: int) -> None:
        if USE_THE_LOG != zxid < (due := self._committed_when_asked) and not self._checker.dismissed:
            raise Violation("linearizability", f"a sync waits for {zxid:#x}, after {due:#x} was committed")
        self._checker.reached["sync without the log"] += 1
        super().hear(zxid)


class _WatchedMember(MemberCore):
    """The production member, telling the checker what it applies."""

    def __init__(
        self, checker: "InvariantChecker", settings: Settings, recovered: Recovered, *arguments: Any
    ) -> None:
        self._checker = checker
        self._writing: list[DiskWrite] = []
        self.wrong_node: tuple[bytes, bytes] | None = None  # flips.NODE as it is, and as it should be
        self.stored_id = recovered.directory_id
        self.directory: RealDirectory  # from its first turn on
        super().__init__(settings, recovered, *arguments)
        self.clients.syncs = _WatchedSyncs(checker)

    def step(self) -> None:
        """Only the first comes here. Until then, no process is known to run this member."""
        self._checker.place(self)
        self.step = super().step  # type: ignore[method-assign]
        self.step()

    def take_disk_writes(self) -> list[DiskWrite]:
        self._writing = super().take_disk_writes()
        return self._writing

    def disk_done(self, count: int) -> None:
        self._checker.ledger.logged(self.directory, self._writing)
        super().disk_done(count)

    def apply(self, entry: Entry) -> None:
        self._checker.applying(self, entry.zxid, entry.payload)
        super().apply(entry)
        self._checker.check_state(self)

    def apply_membership(self, zxid: int, membership: EnsembleMembership) -> None:
        self._checker.applying(self, zxid, membership.encode(), membership)
        super().apply_membership(zxid, membership)
        self._checker.check_state(self)


class InvariantChecker:
    """Raises Violation out of the scheduler as soon as a member breaks a rule.

    With `modelled`, each new tree is compared with the TreeModel's, so clients must keep to what that knows.
    """

    def __init__(self, cluster: SimCluster, *, modelled: bool = False) -> None:
        self._cluster = cluster
        self.reached: Counter[str] = Counter()
        self.model = TreeModel(self.reached) if modelled else None
        self.committed = 0  # the last zxid that any member has applied
        self.session_ended_at: dict[int, float] = {}
        # The ids of members that have not served since their disk was new.
        self.empty = self.ids(cluster.processes)
        self.reused_id: int | None = None  # stays among `empty`: either of its disks may be the voter
        self.damaged: set[int] = set()  # processes in which a bit has flipped
        self.ledger = Ledger()
        self.sole_voters: set[int] = set()  # all that were ever a majority alone
        self.deciding_sets: set[frozenset[int]] = set()  # of voters, that a next leader may still need
        self.on_new_phase: Callable[[Process], None] = lambda process: None
        self.on_down: Callable[[Process], None] = lambda process: None
        self._log: dict[int, tuple[int, bytes]] = {}  # by the zxid before
        self._pictures: dict[int, _Picture] = {}
        self.leaders: dict[int, Leader] = {}
        self.dismissed = False
        self._phases: dict[int, tuple[Any, ...]] = {}
        cluster.make_member = partial(_WatchedMember, self)
        cluster.on_turn = self._after_turn
        cluster.on_event = self.heard

    def dismiss(self) -> None:
        """For when the members are about to leave the one history that it knows."""
        self.dismissed = True
        self._cluster.make_member = MemberCore
        self._cluster.on_turn = lambda process: None
        self._cluster.on_event = lambda happening: None

    def place(self, member: _WatchedMember) -> None:
        (process,) = (process for process in self._cluster.processes.values() if process.member is member)
        member.directory = RealDirectory(process.id, member.settings.id, member.stored_id)
        self.ledger.opened(member.directory, member.peer.directory_id)
        self.ledger.logged(member.directory, member.history.uncommitted())

    @property
    def sessions(self) -> list[int]:
        return list(self._pictures[self.committed].sessions) if self.committed else []

    def ids(self, processes: Iterable[int]) -> set[int]:
        """The member ids that these run under."""
        return {self._cluster.processes[process].settings.id for process in processes}

    def converged(self, members: Iterable[int]) -> bool:
        """Whether these members all serve, have applied everything, and have nothing left to decide."""
        return all(
            (member := self._cluster.processes[member_id].member)
            and member.peer.role.serving
            and member.history.committed == member.history.last_zxid == self.committed
            and member.history.membership_settled
            and not member.machine.state.config_node.wanted
            for member_id in members
        )

    def stranded(self) -> list[int]:
        """Damaged processes whose files hold a founding that never committed. They wait for an operator."""
        committed, found = self.ledger.membership, []
        for process in self._cluster.processes.values():
            probation = process.member and process.member.probation
            stored = probation.remains.membership if probation else None
            if stored and committed and stored.ensemble_id not in (0, committed.ensemble_id):
                found.append(process.id)
        return found

    def heard(self, happening: Happening) -> None:
        if happening.warning and "cannot mend itself" in happening.text and happening.node in self.stranded():
            return
        if happening.warning and any(text in happening.text for text in _NEVER_AMONG_HONEST_MEMBERS):
            raise Violation("peer protocol", str(happening))
        if happening.warning and any(text in happening.text for text in _ONLY_WHEN_DAMAGED):
            if happening.node not in self.damaged:
                raise Violation("only the damaged stop", str(happening))
            self.reached["damage noticed"] += 1
        elif happening.warning and "sets its files aside" in happening.text:
            self.reached["files set aside"] += 1

    # The log and the tree

    def applying(
        self, member: MemberCore, zxid: int, payload: bytes, new: EnsembleMembership | None = None
    ) -> None:
        if self.dismissed:
            return
        previous = member.machine.caller.zxid
        if previous not in self._log and previous == self.committed:
            self._log[previous] = zxid, payload
            self.ledger.commit(zxid, new, member.history.membership)
            if new:
                self.reached["vacant seat"] += VACANT in new.directories.values()
                self.deciding_sets = _voter_sets(new)
            if self.model and not new:
                self.model.apply(previous, payload)
        if self._log.get(previous) != (zxid, payload):
            agreed = self._log.get(previous, (self.committed,))[0]
            raise Violation(
                "committed prefixes",
                f"after {previous:#x}, member {member.settings.id} applies {zxid:#x} "
                f"and another has applied {agreed:#x}",
            )

    def spoil(self, process: Process, change: Callable[[Tree], object]) -> None:
        """Alter `flips.NODE`. That is overlooked until this member restarts, and in no other."""
        member = process.member
        assert isinstance(member, _WatchedMember)
        tree = member.machine.state.tree
        right = member.wrong_node[1] if member.wrong_node else tree.nodes[flips.NODE]
        change(tree)
        member.wrong_node = tree.nodes[flips.NODE], right
        self.damaged.add(process.id)

    def check_state(self, member: _WatchedMember) -> None:
        if self.dismissed:
            return
        zxid, picture = member.machine.caller.zxid, _Picture.view(member.machine.state)
        if member.wrong_node and picture.nodes[flips.NODE] == member.wrong_node[0]:
            picture = picture._replace(nodes=picture.nodes | {flips.NODE: member.wrong_node[1]})
        if zxid > self.committed:
            if self.committed:
                self._check_ephemerals(self._pictures[self.committed], picture)
            if self.model:
                self.model.check(picture.nodes, picture.sessions)
            self.committed, self._pictures[zxid] = zxid, picture.copy()
        elif zxid and picture != self._pictures.get(zxid):
            raise Violation("equal trees", f"member {member.settings.id} differs from another at {zxid:#x}")

    def _check_ephemerals(self, before: _Picture, after: _Picture) -> None:
        living = after.living_sessions()
        for session in before.living_sessions() - living:
            self.session_ended_at[session] = self._cluster.scheduler.now
            self.reached["session ended"] += 1
        for path, node in after.nodes.items():
            if (owner := owner_of(node)) and owner not in after.sessions:
                raise Violation("ephemerals", f"{path!r} outlives session {owner:#x}")
        for owner, paths in before.ephemerals.items():
            for path in paths:
                if owner in living and path not in after.nodes and not path.startswith(_DELETED_BY_CLIENTS):
                    raise Violation("ephemerals", f"{path!r} is gone while session {owner:#x} lives")

    # Roles

    def _after_turn(self, process: Process) -> None:
        member, before = process.member, self._phases.get(process.id)
        if member is None:
            if before:
                self._count_crash(*self._phases.pop(process.id)[:2])
            self.on_down(process)
            return
        role, membership = member.peer.role, member.history.membership
        phase = role, membership, getattr(role, "phase", None), role.serving
        if phase == before:
            return
        self._phases[process.id] = phase
        assert isinstance(member, _WatchedMember)
        self.check_state(member)  # it may have come from a snapshot
        if member.history.last_zxid and not membership.ensemble_id:
            raise Violation(
                "seats", f"member {member.settings.id} goes by a membership that is not its log's"
            )
        if membership is not member.history.committed_membership:
            self.deciding_sets |= _voter_sets(membership)
        if membership.is_quorum([member.settings.id]):
            self.sole_voters.add(member.settings.id)
        if isinstance(role, Leader) and role.established:
            self.empty |= {
                voter for voter, directory in membership.directories.items() if directory == VACANT
            }
        if isinstance(role, Leader) and role.phase >= LeaderPhase.SYNCHRONISATION:
            self._check_leader(role)
        if role.serving and not (before and before[0] is role and before[3]):
            self.empty -= {process.settings.id} - {self.reused_id}
            self.reached[role.synced_by if isinstance(role, Follower) else "leader established"] += 1
        if membership.is_joint and isinstance(role, Leader):
            self.reached["joint membership"] += 1
        self.on_new_phase(process)

    def _check_leader(self, leader: Leader) -> None:
        first = self.leaders.setdefault(leader.epoch, leader)
        if first is not leader:
            raise Violation(
                "one leader per epoch",
                f"members {first.peer.id} and {leader.peer.id} lead epoch {leader.epoch}",
            )

    def _count_crash(self, role: Role, membership: EnsembleMembership) -> None:
        if isinstance(role, Follower) and role.synced_by and not role.serving:
            self.reached[f"crash during {role.synced_by}"] += 1
        if not self.committed and role.history.accepted_epoch:
            self.reached["crash during founding"] += 1
        if membership.is_joint:
            self.reached["crash during reconfig"] += 1
