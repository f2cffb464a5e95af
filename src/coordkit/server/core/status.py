"""What a member can say about itself."""

from typing import TYPE_CHECKING

import attrs

from coordkit.zab.leader import Leader
from coordkit.zab.learner import Stage
from coordkit.zab.messages import NOBODY

if TYPE_CHECKING:
    from coordkit.server.core.member import Member


@attrs.frozen(kw_only=True)
class MemberStatus:
    id: int
    state: str  # LOOKING, FOLLOWING, LEADING or OBSERVING
    serving: bool
    leader: int | None  # None unless serving
    vote: int | None
    epoch: int
    zxid: int  # the last one applied
    members: dict[int, str]  # as in zoo.cfg's server lines
    lag: dict[int, int]  # on the leader: the writes that each synced member has yet to log
    sessions: int  # in the whole ensemble
    connections: int
    znodes: int
    ephemerals: int
    watches: int
    requests: int  # since this member started
    outstanding: int


def status_of(member: "Member") -> MemberStatus:
    role, history, clients, state = member.peer.role, member.history, member.clients, member.machine.state
    learners = role.learners.values() if isinstance(role, Leader) and role.serving else ()
    opening = history.last_zxid & ~0xFFFFFFFF
    return MemberStatus(
        id=member.settings.id,
        state=role.state.name,
        serving=role.serving,
        leader=role.vote if role.serving else None,
        vote=None if role.vote == NOBODY else role.vote,
        epoch=history.current_epoch,
        zxid=history.committed,
        members={member_id: str(server) for member_id, server in history.membership.servers.items()},
        lag={
            learner.id: history.last_zxid - max(learner.logged, opening)
            for learner in learners
            if learner.stage >= Stage.SYNCED
        },
        sessions=len(state.sessions),
        connections=len(clients.connections),
        znodes=len(state.tree.nodes),
        ephemerals=sum(map(len, state.tree.ephemerals.values())),
        watches=member.machine.watches.count,
        requests=clients.received_by_closed + sum(connection.received for connection in clients.connections),
        outstanding=sum(connection.queued for connection in clients.connections),
    )
