"""Finding the other members by address alone, agreeing on who founds an ensemble, and taking leave.

Every address that `discover` stands for is called with a Hello to nobody. The answer is a Card with an id,
and from then on the mesh keeps in touch as with any member. Cards also go wherever a Status does.
The rules for a founding are in rosters.py.
"""

from math import inf
from typing import TYPE_CHECKING, NamedTuple

from coordkit.base.address import Address, is_ip
from coordkit.errors import ProtocolError
from coordkit.zab import rosters
from coordkit.zab.copies import Listing
from coordkit.zab.membership import MAX_MEMBERS, Server
from coordkit.zab.messages import NOBODY, Card, Message, ServerState
from coordkit.zab.moves import publishable
from coordkit.zab.quorums import is_first_election

if TYPE_CHECKING:
    from coordkit.zab.peer import Peer

MAX_ROUND_SECONDS = 0.5  # so that several rounds fit in the founding wait
SPLIT_WARNING_SECONDS = 60.0
LEAVE_SECONDS = 3.0  # for handing a vote on; the rest of an orderly stop's time is for leadership


class DiscoverySettings(NamedTuple):
    addresses: tuple[Address, ...]  # each host may stand for many members
    voters: int
    replace_after: float
    founding_wait: float


class _Answer(NamedTuple):
    ips: tuple[str, ...] = ()  # of the last lookup that worked
    at: float = -inf  # of the last lookup, if that one worked


class Discovery:
    def __init__(self, peer: "Peer", settings: DiscoverySettings, *, join: bool) -> None:
        self._peer = peer
        self.settings = settings
        self._join = join
        self._answers = {
            a.host: _Answer((a.host,), inf) if is_ip(a.host) else _Answer() for a in settings.addresses
        }
        self.listed: list[Address] = []  # what the answers come to
        # What they came to earlier, while there was no ensemble. These are called too, but not waited for.
        self._dropped: list[Address] = []
        self.found: dict[Address, int] = {}  # who last answered at each of those
        self.probes: dict[int, tuple[Address, float]] = {}  # by link: where to, and since when
        self.stopping: set[int] = set()  # whose last Card said so; falling silent changes nothing
        self._round_at = 0.0
        self._roster: dict[int, Address] = {}  # the last complete one, since `listed` last changed
        self._roster_since = 0.0
        self.card = Card(peer.id, False, rosters.NO_ROSTER)
        self.may_found = False
        self._is_newcomer = False  # it has not served since it was last outside the membership
        self.may_lead_restored = False
        self._alone_since = inf  # since when no other ensemble has been in sight, with DNS answering
        self._leave_by = inf
        self._split_warned_at = -inf
        self._list()

    # Finding

    def looked_up(self, host: str, ips: tuple[str, ...], error: str | None) -> None:
        if host in self._answers:
            self._answers[host] = _Answer(self._answers[host].ips) if error else _Answer(ips, self._peer.now)
            before, self._peer.dirty = self.listed, True
            self._list()
            if self.listed != before:
                self._roster = {}
                self._peer.mesh.retarget()
                self._probe()

    def _list(self) -> None:
        is_v6 = ":" in self._peer.own_server.address.host  # a member listens in one family only
        named = (Address(ip, a.port) for a in self.settings.addresses for ip in self._answers[a.host].ips)
        known = [] if self._peer.history.founded else [*self.listed, *self._dropped]
        self.listed = sorted({address for address in named if (":" in address.host) == is_v6})
        self._dropped = [address for address in known if address not in self.listed][:MAX_MEMBERS]
        self.found = {address: member for address, member in self.found.items() if self._calls(address)}

    def _calls(self, address: Address) -> bool:
        return address in self.listed or address in self._dropped

    def on_timer(self) -> None:
        peer = self._peer
        if peer.now >= self._round_at:
            pace = 2 if peer.role.serving else 1
            self._round_at = peer.now + pace * min(2 * peer.timing.heartbeat, MAX_ROUND_SECONDS)
            for link, (_, since) in list(self.probes.items()):
                if peer.now - since > peer.timing.sync_timeout:
                    peer.hang_up(link, "it does not answer")
            for host in self._answers:
                peer.network.look_up(host)
            peer.mesh.poll_all()  # a machine that has lost power closes no link
            self._probe()
            self._warn_of_split()
        peer.wake_at(self._round_at)

    def _warn_of_split(self) -> None:
        """Neither side stops: a wrong answer from DNS must not be able to harm an ensemble."""
        peer = self._peer
        if not peer.role.serving or peer.now < self._split_warned_at + SPLIT_WARNING_SECONDS:
            return
        if rivals := sorted(
            str(contact.dialled_address)
            for contact in peer.mesh.contacts.values()
            if (status := contact.status)
            and status.founded
            and status.ensemble_id != peer.history.membership.ensemble_id
            and (status.established or status.leader_address)
        ):
            self._split_warned_at = peer.now
            peer.application.report(
                f"TWO ENSEMBLES serve under one name, and each gives out the same locks: this one, and that "
                f"of {', '.join(rivals)}. Stop the replicas of one, run `coordkit set-aside` on each, "
                "and start them",
                warning=True,
            )

    def unanswered(self) -> list[Address]:
        """The listed addresses at which this member is in touch with nobody."""
        return self._out_of_touch(self.listed)

    def _out_of_touch(self, addresses: list[Address]) -> list[Address]:
        peer = self._peer
        live = {
            contact.id: contact.dialled_address for contact in peer.mesh.contacts.values() if contact.status
        }
        return [
            address
            for address in addresses
            if address not in (peer.own_server.address, *live.values())
            and self.found.get(address) not in (peer.id, *live)
        ]

    def _probe(self) -> None:
        peer, probed = self._peer, {address for address, _ in self.probes.values()}
        for address in self.unanswered()[:MAX_MEMBERS] + self._out_of_touch(self._dropped):
            if address not in probed:
                link = peer.network.dial(address)
                self.probes[link] = address, peer.now
                peer.network.send(link, peer.mesh.hello(NOBODY))

    def probe_answered(self, link: int, message: Message) -> None:
        if not isinstance(message, Card) or message.id < 0:
            raise ProtocolError(f"an unexpected {type(message).__name__}")
        address, _ = self.probes[link]
        if self._calls(address):
            self.found[address] = message.id
        self._peer.hang_up(link, "it has said who it is")

    def heard(self, card: Card) -> None:
        if card.stopping:
            self.stopping.add(card.id)
        else:
            self.stopping.discard(card.id)
        peer = self._peer
        self.stopping &= {peer.id, *peer.mesh.contacts}

    def has_left(self, member: int, server: Server) -> bool:
        """Whether it cannot be called, and its address is no longer listed or is someone else's."""
        peer = self._peer
        contact = peer.mesh.contacts.get(member)
        if not (contact and contact.gone) or self._answered_at == -inf:
            return False
        holders = [
            c.id for c in peer.mesh.contacts.values() if c.status and c.dialled_address == server.address
        ]
        return server.address not in self.listed or server.address == peer.own_server.address or bool(holders)

    def listing(self) -> Listing:
        contacts = self._peer.mesh.contacts.values()
        return Listing(
            None if self._answered_at == -inf else self.listed,
            [(c.dialled_address, c.status.directory_id) for c in contacts if c.status and c.dialled_address],
            self._peer.own_server.address,
        )

    @property
    def _answered_at(self) -> float:
        return min(answer.at for answer in self._answers.values())

    # Deciding, once a turn

    def step(self) -> None:
        peer, history = self._peer, self._peer.history
        if peer.role.serving:
            self._is_newcomer = False
        elif not (history.founded and peer.id in history.committed_membership.servers):
            self._is_newcomer = True
        if history.last_zxid and is_first_election(history.last_zxid):
            self._look_for_other_ensembles()
        roster_id = rosters.NO_ROSTER if history.founded else self._consider_founding()
        if (card := Card(peer.id, peer.id in self.stopping, roster_id)) != self.card:
            self.card = card
            peer.mesh.tell_visitors(card)

    @property
    def may_lead_first(self) -> bool:
        """Whether this member may be its ensemble's first leader."""
        return self.may_lead_restored if self._peer.history.last_zxid else self.may_found

    def _look_for_other_ensembles(self) -> None:
        """A restored member is its own majority, so each replica that was restored would be an ensemble."""
        peer = self._peer
        if self._answered_at == -inf or peer.strangers():
            self._alone_since = inf
        else:
            self._alone_since = min(self._alone_since, peer.now)
        self.may_lead_restored = peer.now >= self._alone_since + self.settings.founding_wait

    def _complete_roster(self) -> dict[int, Address]:
        peer = self._peer
        if self._join or peer.founding.survivors or self._answered_at == -inf:
            return {}
        roster = {
            c.id: c.dialled_address for c in peer.mesh.contacts.values() if c.status and c.dialled_address
        }
        roster[peer.id] = peer.own_server.address
        lately = peer.now - peer.timing.sync_timeout
        callers = {v.id for v in peer.mesh.visitors.values() if v.id is not None and v.heard_at > lately}
        complete = rosters.is_complete(roster.keys(), callers, self.unanswered(), self.settings.voters)
        return roster if complete else {}

    def _consider_founding(self) -> int:
        """Returns the id of the roster that this member vouches for."""
        peer, history = self._peer, self._peer.history
        roster = self._complete_roster()
        if roster and roster != self._roster:
            self._roster, self._roster_since = roster, peer.now
        unchanged_for = min(peer.now, self._answered_at) - self._roster_since
        roster_id = rosters.vouched_id(roster, unchanged_for, self.settings.founding_wait)
        cards = [peer.mesh.contacts[member].card for member in roster if member != peer.id]
        agreed = rosters.is_agreed(roster_id, [card.roster if card else rosters.NO_ROSTER for card in cards])
        if (agreed := agreed and not history.last_zxid) != self.may_found:
            self.may_found = agreed
            if peer.role.state == ServerState.LEADING and not history.last_zxid:
                peer.start_election("the members that were found have changed")
            if agreed:
                first = rosters.founders(roster, peer.id, publishable(peer.own_server), self.settings.voters)
                history.membership = history.committed_membership = first
        return roster_id

    def founding_obstacle(self) -> str:
        peer, voters = self._peer, self.settings.voters
        if unknown := [host for host, answer in self._answers.items() if answer.at == -inf]:
            return f"a new ensemble waits for DNS to answer for {', '.join(unknown)}"
        if silent := ", ".join(map(str, self.unanswered())):
            return (
                f"a new ensemble waits to hear that every replica is empty, and has no answer from {silent}"
            )
        if (count := len(peer.mesh.statuses()) + 1) < voters:
            return f"a new ensemble needs {voters} replicas (`voters`), and there are {count} so far"
        return "a new ensemble waits until every replica has found the same others for a while"

    # Arriving and leaving

    def arrival_obstacle(self) -> str | None:
        """Why a newcomer that has caught up does not serve yet. A rollout goes on once it does."""
        peer, membership = self._peer, self._peer.history.membership
        if not self._is_newcomer:
            return None
        if not peer.history.membership_settled:
            return "it is new, and waits for a change of membership to commit"
        if peer.id not in membership.servers and len(membership.servers) < MAX_MEMBERS:
            return f"it is new, and becomes a member once the leader can call it at {peer.own_server.address}"
        present = peer.mesh.statuses().keys() - self.stopping - set(peer.role.absent_voters)
        if peer.id not in membership.voters and (absent := sorted(membership.voters - present)):
            return f"it is new, and waits until voters {absent} are back or their votes have been handed on"
        return None

    def begin_leaving(self) -> None:
        peer = self._peer
        self.stopping.add(peer.id)
        self._leave_by, peer.dirty = min(self._leave_by, peer.now + LEAVE_SECONDS), True

    @property
    def may_leave(self) -> bool:
        """Whether this member is stopping, and has handed on its vote or cannot."""
        peer, history = self._peer, self._peer.history
        if peer.id not in self.stopping:
            return False
        if peer.now >= self._leave_by or not history.founded:
            return True
        peer.wake_at(self._leave_by)
        membership = history.membership
        staying = {m: status for m, status in peer.mesh.statuses().items() if m not in self.stopping}
        if not history.membership_settled:
            return not staying
        if peer.id not in membership.voters:
            # The leader may be promoting it, until it has heard that it is stopping, and so removes it.
            return peer.id not in membership.servers or peer.role.state == ServerState.LOOKING
        return not any(
            member not in membership.voters
            and (status.state != ServerState.LOOKING or status.ensemble_id == membership.ensemble_id)
            for member, status in staying.items()
        )
