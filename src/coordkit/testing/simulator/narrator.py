"""Turns what happens in a SimCluster into a Trace."""

from collections.abc import Callable

from coordkit.base.model import counter_of, epoch_of
from coordkit.sim.cluster import Happening, SimCluster
from coordkit.sim.network import End, Node
from coordkit.sim.process import Process
from coordkit.sim.trace import Trace
from coordkit.wire.codes import Code, Op, Xid
from coordkit.wire.framing import Inbox
from coordkit.wire.handshake import ConnectReply
from coordkit.wire.jute import Reader
from coordkit.zab import messages as m

_ROUTINE = (m.Hello, m.Poll, m.Status, m.Ping, m.Pong, m.AbsentVoters, m.LeaderHistory, m.OwnLine)
_OPCODE_NAMES, _CODE_NAMES = (
    {number: name.lower() for name, number in vars(codes).items() if name.isupper()} for codes in (Op, Code)
)


def zxid_text(zxid: int) -> str:
    return f"{epoch_of(zxid)}.{counter_of(zxid)}"


def describe(message: m.Message) -> str | None:
    """None for heartbeats, and for the statuses whose effect shows as a member's vote."""
    name = type(message).__name__
    match message:
        case m.Join():
            detail = f"epoch {message.current_epoch}, last {zxid_text(message.last_zxid)}"
        case m.Commit() if message.once_logged > message.zxid:
            detail = f"{zxid_text(message.once_logged)} once logged"
        case m.Entry() if message.is_membership:
            detail = f"{zxid_text(message.zxid)}, membership"
        case m.Entry() | m.Commit() | m.Ack() | m.Trunc() | m.Snap() | m.UpToDate() | m.Logged() | m.Latest():
            detail = zxid_text(message.zxid)
        case m.AckAlsoTo():
            detail = f"M{message.member}, {zxid_text(message.zxid)}"
        case m.NewEpoch(number) | m.HandOver(number):
            detail = str(number)
        case _:
            return None if isinstance(message, _ROUTINE) else name
    return f"{name}({detail})"


def describe_with_votes(message: m.Message) -> str | None:
    if isinstance(message, m.Status) and message.state == m.ServerState.LOOKING:
        history = f"epoch {message.current_epoch}, last {zxid_text(message.last_zxid)}"
        return f"Status({history}, {_vote_text(message.vote)})"
    return (
        f"Status({m.ServerState(message.state).name})" if isinstance(message, m.Status) else describe(message)
    )


def _vote_text(vote: int) -> str:
    return f"votes for {'nobody' if vote == m.NOBODY else actor(vote)}"


def _describe_client_frame(body: bytes, *, is_request: bool, is_first: bool) -> str | None:
    if is_first:
        return "connect" if is_request else "connected" if ConnectReply.parse(body).timeout_ms else "expired"
    reader = Reader(body)
    xid = reader.int32()
    if xid == Xid.PING:
        return None
    if is_request:
        return _OPCODE_NAMES[reader.int32()]
    zxid, code = reader.int64(), reader.int32()
    return "event" if xid == Xid.EVENT else f"{_CODE_NAMES[code]}({zxid_text(zxid)})"


def actor(node: Node | None) -> str:
    return f"M{node}" if isinstance(node, int) else node or "network"


def narrate(cluster: SimCluster, describe: Callable[[m.Message], str | None] = describe) -> Trace:
    """Record messages, changes of role and vote, faults, and what members log. Call it before any starts."""
    trace = Trace(cluster.scheduler, describe=lambda label: label, actors=map(actor, cluster.processes))
    inboxes: dict[End, Inbox] = {}
    greeted: set[End] = set()
    on_turn, on_event = cluster.on_turn, cluster.on_event

    def tap(sender: End, data: bytes) -> None:
        record = trace.message if sender.other.open else trace.drop
        for body in inboxes.setdefault(sender, Inbox(m.MAX_MESSAGE_BYTES)).frames(data):
            if sender.is_peer:
                label = describe(m.MESSAGES.parse(body))
            else:
                is_request, is_first = isinstance(sender.node, str), sender not in greeted
                label = _describe_client_frame(body, is_request=is_request, is_first=is_first)
                greeted.add(sender)
            record(actor(sender.node), actor(sender.other.node), label)

    def note(happening: Happening) -> None:
        trace.note(actor(happening.node), happening.text)
        on_event(happening)

    def note_state(process: Process) -> None:
        if process.member:
            role = process.member.peer.role
            details = {m.ServerState.LOOKING: f", {_vote_text(role.vote)}", m.ServerState.LEADING: ""}
            trace.state(actor(process.id), role.state.name + details.get(role.state, f" {actor(role.vote)}"))
        on_turn(process)

    cluster.network.tap, cluster.on_event, cluster.on_turn = tap, note, note_state
    return trace
