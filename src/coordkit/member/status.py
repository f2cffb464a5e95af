"""What a member can say about itself."""

from typing import TYPE_CHECKING

import attrs

from coordkit.zab.follower import Follower
from coordkit.zab.leader import Leader
from coordkit.zab.learner import SyncPhase
from coordkit.zab.messages import NOBODY
from coordkit.zab.quorums import has_moved, is_first_election, remembers

if TYPE_CHECKING:
    from coordkit.member.core import MemberCore

_TWO_ENSEMBLES = (
    "only one ensemble's data can stay: stop each member that has the other's, run `coordkit set-aside` "
    "there, and start it again"
)
_RECOVERY = (
    "if most voters are lost for good, stop every replica, run `coordkit recover` on one survivor and "
    "`coordkit set-aside` on the others"
)


@attrs.frozen(kw_only=True)
class MemberStatus:
    """What a member says about itself and its ensemble, at one moment."""

    id: int
    """The member's id."""
    state: str
    """LOOKING, FOLLOWING, LEADING or OBSERVING."""
    serving: bool
    """Whether it is part of a quorum, and so serves clients."""
    leader: int | None
    """The leader's id. None unless it is serving."""
    problem: str | None
    """Why it does not serve."""
    vote: int | None
    """The member that it votes for or follows."""
    epoch: int
    """The number of the leader's term."""
    zxid: int
    """The id of the last write applied."""
    ensemble_id: int
    """Random, and the same on all members of one ensemble. It is 0 until that is founded."""
    absent_voters: tuple[int, ...]
    """While it serves: the voters that do not serve under its leader."""
    members: dict[int, str]
    """Each member's server line, as in zoo.cfg."""
    lag: dict[int, int]
    """On the leader: the writes that each synced member has yet to log."""
    sessions: int
    """Sessions in the whole ensemble."""
    connections: int
    """Client connections to this member."""
    znodes: int
    """Nodes in the tree."""
    tree_bytes: int
    """The size of the tree, as `max_tree_bytes` counts it."""
    rules_version: int
    """The rules that the latest write was applied under."""
    ephemerals: int
    """Ephemeral nodes in the tree."""
    watches: int
    """Watches set on this member."""
    requests: int
    """Requests received since this member started."""
    outstanding: int
    """Requests that await their reply."""


def status_of(member: "MemberCore") -> MemberStatus:
    role, history, clients, state = member.peer.role, member.history, member.clients, member.machine.state
    learners = role.learners.values() if isinstance(role, Leader) and role.serving else ()
    opening = history.last_zxid & ~0xFFFFFFFF
    return MemberStatus(
        id=member.settings.id,
        state=role.state.name,
        serving=role.serving,
        leader=role.vote if role.serving else None,
        problem=None if role.serving else problem_of(member),
        vote=None if role.vote == NOBODY else role.vote,
        epoch=history.current_epoch,
        zxid=history.committed,
        ensemble_id=history.committed_membership.ensemble_id,
        absent_voters=role.absent_voters if role.serving else (),
        members={member_id: str(server) for member_id, server in history.membership.servers.items()},
        lag={
            learner.id: history.last_zxid - max(learner.logged, opening)
            for learner in learners
            if learner.sync_phase >= SyncPhase.SYNCED
            and history.membership.seats(learner.id, learner.directory_id)
        },
        sessions=len(state.sessions),
        connections=len(clients.connections),
        znodes=len(state.tree.nodes),
        tree_bytes=state.tree.size,
        rules_version=state.rules,
        ephemerals=sum(map(len, state.tree.ephemerals.values())),
        watches=member.machine.watches.count,
        requests=clients.received_by_closed + sum(connection.received for connection in clients.connections),
        outstanding=sum(connection.queued for connection in clients.connections),
    )


def problem_of(member: "MemberCore") -> str:
    """Why a member does not serve, as far as it can tell."""
    silent = [contact for contact in member.peer.mesh.contacts.values() if contact.status is None]
    hosts = sorted({address.host for contact in silent for address in contact.addresses})
    if discovery := member.settings.discovery:
        hosts += [address.host for address in discovery.addresses]
    return "; ".join([_obstacle(member), *filter(None, map(member.names.problem, hosts))])


def _obstacle(member: "MemberCore") -> str:
    peer, history = member.peer, member.history
    if member.probation:
        return member.probation.problem
    if peer.disk_stalled:
        return "its disk does not finish a write"
    statuses, membership = peer.mesh.statuses(), history.membership
    servers = membership.old_servers | membership.servers
    if peer.discovery and not (history.last_zxid or member.settings.join or isinstance(peer.role, Follower)):
        if not peer.founding.survivors:
            return peer.discovery.founding_obstacle()
        return (
            f"it is empty, and waits for members {sorted(peer.founding.survivors)}, which have an ensemble's "
            f"data, to elect a leader ({_RECOVERY}; if no data is left, restart this replica)"
        )
    is_new = not (history.current_epoch or member.settings.join or peer.founding.hears_of_history)
    if is_new and peer.founding.survivors:
        return (
            f"it is empty, and founds no ensemble because members {sorted(peer.founding.survivors)} have one "
            f"({_RECOVERY})"
        )
    if is_new and (unheard := peer.founding.unheard_voters()):
        names = ", ".join(f"member {m} at {servers[m].address}" for m in unheard)
        return f"a new ensemble waits to hear that every voter is empty, and has no answer from {names}"
    if is_new and peer.now < peer.founding.listens_until:
        return "it is empty, and listens for an existing ensemble before it founds one"
    if isinstance(peer.role, Follower) and has_moved(membership, peer.id, peer.directory_id):
        return (
            f"its data directory has moved or is a copy, and takes the place of voter {peer.id} once nothing "
            f"answers at {servers[peer.id].address}; to add a member, start it with an empty directory"
        )
    if isinstance(peer.role, Follower) and not peer.is_seated and peer.id in servers:
        return (
            f"its data directory {peer.directory_id:x} is not that of voter {peer.id}; it takes that voter's "
            f"place once the other is gone and the leader finds this one at {servers[peer.id].address}"
        )
    if isinstance(peer.role, Follower):
        arriving = peer.role.caught_up and peer.discovery and peer.discovery.arrival_obstacle()
        return arriving or f"it is syncing with leader {peer.role.vote}"
    if isinstance(peer.role, Leader) and is_new and member.settings.bootstrap == "all":
        followers = {peer.id, *(learner.id for learner in peer.role.learners.values())}
        if aloof := sorted(membership.voters - followers):
            return f"a new ensemble waits for members {aloof}, which answer but do not call this one"
    if isinstance(peer.role, Leader):
        return "it is elected, and waits for a quorum to sync"
    if any(status.vote == peer.id and status.leader_address for status in statuses.values()):
        return (
            f"duplicate id: the others follow another process as member {peer.id}; "
            "to add a member, start it with an empty directory and an id of its own"
        )
    others = sorted(membership.voters - {peer.id})
    strangers = peer.strangers()
    faults = [f"member {m} at {servers[m].address} does not answer" for m in others if m not in statuses]
    faults += [f"member {m} holds another ensemble's data" for m in sorted(strangers)]
    present = {peer.id, *statuses}.difference(strangers)
    heard = {m: statuses.get(m, peer.status()) for m in sorted(present & membership.voters)}
    voices = [peer.voice(m, status.directory_id, status.current_epoch) for m, status in heard.items()]
    copies = [voice.member for voice in voices if not voice.vouched_for]
    empty = [voice.member for voice in voices if voice.vouched_for and not remembers(membership, voice)]
    faults += [
        f"member {m} has moved or is a copy, and does not count while {servers[m].address} is listed for it"
        for m in copies
    ]
    first = is_first_election(max([history.last_zxid, *(status.last_zxid for status in heard.values())]))
    advice = f" ({_TWO_ENSEMBLES if strangers else _RECOVERY})"
    if member.settings.join and not history.last_zxid and not any(s.current_epoch for s in statuses.values()):
        summary = "it is set to join, and has found no ensemble"
        if member.screen:
            summary = (
                "it has found no ensemble, and founds none while it has a set-aside folder (if no member "
                "has data left, stop one, and run `coordkit set-aside` and then `restore` or `recover "
                "FOLDER` there; to begin with an empty tree, move those folders away, and restart)"
            )
    elif first and history.last_zxid and peer.discovery and not peer.discovery.may_lead_restored:
        summary = "it was restored, and serves once no other ensemble is in sight"
        summary += advice if strangers else ""
    elif not membership.is_quorum(present):
        summary = f"no majority of the voters {sorted(membership.voters)} is in reach{advice}"
    elif first and faults and 0 < len(empty) < len(voices):
        summary = f"members {empty} are empty, so an election needs every voter"
    elif not first and not membership.is_quorum(present.difference(doubtful := sorted(empty + copies))):
        summary = f"members {doubtful} may lack acknowledged writes, and the others are no majority{advice}"
    else:
        summary = "no leader has been elected yet"
    return "; ".join([summary, *faults])
