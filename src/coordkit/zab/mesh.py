"""The links between members: dialling, redialling, and the last Status heard from each peer."""

from typing import TYPE_CHECKING

import attrs

from coordkit.base.address import REFUSED, Address
from coordkit.errors import ConfigurationError, ProtocolError
from coordkit.zab.membership import MAX_MEMBER_ID
from coordkit.zab.messages import (
    NOBODY,
    OLDEST_PROTOCOL_VERSION,
    PROTOCOL_VERSION,
    Card,
    Hello,
    Message,
    Poll,
    Status,
)
from coordkit.zab.quorums import has_moved

if TYPE_CHECKING:
    from coordkit.zab.peer import Peer

FIRST_BACKOFF_SECONDS = 0.002
MAX_BACKOFF_SECONDS = 0.5  # a member that has lost its disk listens for calls only briefly
MAX_VISITORS = 256


@attrs.define
class Contact:
    """A peer that this member dials."""

    id: int
    addresses: list[Address] = attrs.Factory(list)
    link: int | None = None
    status: Status | None = None
    card: Card | None = None  # only from members with `discover`
    gone: bool = False  # False with no status means not yet known
    dialled_at: float = 0.0
    dialled_address: Address | None = None
    asked_at: float | None = None  # of the oldest unanswered Hello or Poll
    retry_at: float = 0.0
    backoff: float = 0.0
    vacated: set[Address] = attrs.Factory(set)  # where the last call was refused, since nothing listens
    farewell: Status | None = None  # the last word from its seat, if that was that it cannot lead
    has_twin: bool = False  # it has answered from its seat while a copy of it was calling


@attrs.define
class Visitor:
    """A peer that has dialled this member. It has no id until its Hello."""

    since: float
    source: str  # the host that it calls from
    heard_at: float = 0.0
    id: int | None = None
    directory_id: int = 0
    incarnation: int = 0
    named_as_duplicate: bool = False
    address: Address | None = None


def _parse_address(text: bytes) -> Address:
    try:
        return Address.parse(text.decode(errors="replace"))
    except ConfigurationError as error:
        raise ProtocolError(str(error)) from error


class Mesh:
    def __init__(self, peer: "Peer", seeds: dict[int, Address]) -> None:
        self._peer = peer
        self._seeds = seeds
        self._hints: dict[int, Address] = {}
        self._published: Status | None = None
        self._served_at = 0.0
        self.contacts: dict[int, Contact] = {}
        self.dialled: dict[int, Contact] = {}  # by link
        self.visitors: dict[int, Visitor] = {}  # by link

    def statuses(self) -> dict[int, Status]:
        return {member: contact.status for member, contact in self.contacts.items() if contact.status}

    def retarget(self) -> None:
        """Work out whom to dial. Where sources disagree on an address, dials take each in turn."""
        peer = self._peer
        membership = peer.history.membership
        found = peer.discovery.found if peer.discovery else {}
        sources = [
            *((member, server.address) for member, server in membership.servers.items()),
            *((member, server.address) for member, server in membership.old_servers.items()),
            *self._seeds.items(),
            *self._hints.items(),
            *((member, address) for address, member in found.items()),
            *((v.id, v.address) for v in self.visitors.values() if v.id is not None and v.address),
        ]
        wanted: dict[int, list[Address]] = {}
        for member, address in sources:
            if member != peer.id and address not in wanted.setdefault(member, []):
                wanted[member].append(address)
        for member, addresses in wanted.items():
            contact = self.contacts.setdefault(member, Contact(member))
            if set(addresses) != set(contact.addresses):
                contact.addresses, contact.retry_at = addresses, peer.now
        for member in [m for m, contact in self.contacts.items() if m not in wanted and contact.link is None]:
            del self.contacts[member]
        peer.wake_at(peer.now)

    def on_timer(self) -> None:
        peer = self._peer
        for contact in list(self.contacts.values()):
            if contact.link is None and contact.retry_at <= peer.now:
                self._dial(contact)
            elif contact.link is None:
                peer.wake_at(contact.retry_at)
            elif contact.asked_at is not None and peer.now - contact.asked_at > peer.timing.sync_timeout:
                peer.hang_up(contact.link, "it does not answer")
        for link, visitor in list(self.visitors.items()):
            if visitor.id is None and peer.now - visitor.since > peer.timing.init_timeout:
                peer.hang_up(link, "it sent no Hello")
        if peer.role.serving:
            self._served_at = peer.now
        for visitor in list(self.visitors.values()):
            named = self.contacts.get(NOBODY if visitor.id is None else visitor.id)
            if named and named.status and named.status.incarnation != visitor.incarnation:
                self._meet_namesake(visitor, named, named.status)

    def _meet_namesake(self, visitor: Visitor, contact: Contact, status: Status) -> None:
        """One process calls under an id, and another answers to it. After a restart, one is dead."""
        peer, sync_timeout = self._peer, self._peer.timing.sync_timeout
        if visitor.heard_at - visitor.since > 2 * sync_timeout and not visitor.named_as_duplicate:
            visitor.named_as_duplicate = True
            peer.application.report(
                f"duplicate id: two processes run as member {contact.id}. One answers at "
                f"{contact.dialled_address} with data directory {status.directory_id:x}, and one calls from "
                f"{visitor.source} with data directory {visitor.directory_id:x}",
                warning=True,
            )
        if visitor.address != contact.dialled_address and contact.link is not None and not status.established:
            # Listen to the one in the voter's seat. If that leads nowhere, our idea of the seat may be old.
            seats = peer.history.membership.seats
            misled = seats(contact.id, visitor.directory_id) and not seats(contact.id, status.directory_id)
            since = contact.dialled_at if misled else max(contact.dialled_at, self._served_at) + sync_timeout
            if peer.now - since > sync_timeout:
                contact.addresses.sort(key=lambda address: address != visitor.address)
                peer.hang_up(contact.link, "another process has its id")

    def _dial(self, contact: Contact) -> None:
        peer = self._peer
        contact.link = link = peer.network.dial(contact.addresses[0])
        contact.dialled_address = contact.addresses[0]
        contact.dialled_at = contact.asked_at = peer.now
        self.dialled[link] = contact
        peer.network.send(link, self.hello(contact.id))

    def hello(self, recipient: int) -> Hello:
        peer = self._peer
        own_address = str(self._seeds[peer.id]).encode()
        about = peer.directory_id, peer.incarnation, peer.history.founded, OLDEST_PROTOCOL_VERSION
        return Hello(PROTOCOL_VERSION, peer.id, recipient, *about, own_address)

    def poll(self, contact: Contact) -> None:
        """Find out whether a quiet link still works."""
        if contact.link is not None and contact.asked_at is None:
            contact.asked_at = self._peer.now
            self._peer.network.send(contact.link, Poll())

    def poll_all(self) -> None:
        for contact in self.contacts.values():
            self.poll(contact)

    def publish(self) -> None:
        status = self._peer.status()
        if status != self._published:
            self._published = status
            self.tell_visitors(status)

    def tell_visitors(self, news: Status | Card) -> None:
        for link, visitor in self.visitors.items():
            if visitor.id is not None:
                self._peer.network.send(link, news)

    def accepted(self, link: int, source: str) -> None:
        if len(self.visitors) >= MAX_VISITORS:
            # The oldest stranger makes room, so that idle sockets cannot lock real peers out.
            stranger = next((old for old, visitor in self.visitors.items() if visitor.id is None), link)
            self._peer.hang_up(stranger, "there are too many peer links")
            if stranger == link:
                return
        self.visitors[link] = Visitor(self._peer.now, source)

    def heard_status(self, contact: Contact, status: Status) -> None:
        leader_address = _parse_address(status.leader_address) if status.leader_address else None
        contact.status, contact.gone, contact.asked_at = status, False, None
        self._peer.founding.heard(contact.id, founded=status.founded)
        contact.vacated -= {contact.dialled_address}
        membership = self._peer.history.membership
        if membership.seats(contact.id, status.directory_id):
            contact.farewell = None if status.can_lead else status
            callers = [v.directory_id for v in self.visitors.values() if v.id == contact.id]
            contact.has_twin |= any(has_moved(membership, contact.id, caller) for caller in callers)
        leader = self.contacts.get(status.vote)
        if leader_address and (leader is None or leader_address not in leader.addresses):
            self._hints = {status.vote: leader_address}
            self.retarget()

    def heard_card(self, link: int, contact: Contact, card: Card) -> None:
        if card.id != contact.id:
            self._peer.hang_up(link, "another member has its address")
        elif self._peer.discovery:
            contact.card = card
            self._peer.discovery.heard(card)

    def heard_visitor(self, link: int, visitor: Visitor, message: Message) -> None:
        peer = self._peer
        if isinstance(message, Hello) and visitor.id is None:
            if peer.discovery and message.recipient != peer.id:  # a probe, or a call for a former tenant
                if message.founded:
                    peer.founding.heard(message.sender, founded=True)
                peer.network.send(link, peer.discovery.card)
                peer.hang_up(link, "it has been told who is here")
                return
            self._greet(visitor, message)
        elif visitor.id is None or not isinstance(message, Poll):
            raise ProtocolError(f"an unexpected {type(message).__name__}")
        self.publish()
        peer.network.send(link, peer.status())
        if peer.discovery and isinstance(message, Hello):
            peer.network.send(link, peer.discovery.card)

    def _greet(self, visitor: Visitor, hello: Hello) -> None:
        peer = self._peer
        if hello.version < OLDEST_PROTOCOL_VERSION or hello.oldest_version > PROTOCOL_VERSION:
            raise ProtocolError(
                f"it speaks version {hello.version} of the peer protocol, "
                f"which cannot mix with this member's {PROTOCOL_VERSION}"
            )
        if hello.recipient != peer.id or hello.sender == peer.id or not 0 <= hello.sender <= MAX_MEMBER_ID:
            raise ProtocolError(f"member {hello.sender} meant to dial member {hello.recipient}")
        address = _parse_address(hello.address)
        for link, other in list(self.visitors.items()):
            if (other.id, other.incarnation) == (hello.sender, hello.incarnation):
                peer.hang_up(link, "it has dialled again")
            elif other.id == hello.sender:
                # It may be alive, and the rightful one. If it is dead, sending makes its link fail.
                peer.network.send(link, peer.status())
        visitor.id, visitor.address = hello.sender, address
        visitor.directory_id, visitor.incarnation = hello.directory_id, hello.incarnation
        if hello.founded:
            peer.founding.heard(hello.sender, founded=True)
        self.retarget()
        contact = self.contacts[hello.sender]
        contact.gone, contact.backoff, contact.retry_at = False, 0.0, peer.now
        contact.vacated.discard(address)
        last = contact.farewell
        if last and last.directory_id == hello.directory_id and last.incarnation != hello.incarnation:
            contact.farewell = None  # it has started again
        self.poll(contact)

    def forget(self, link: int, reason: str) -> None:
        peer = self._peer
        self.visitors.pop(link, None)
        if contact := self.dialled.pop(link, None):
            contact.vacated -= {contact.dialled_address}
            if contact.status is None and contact.dialled_address and reason == REFUSED:
                contact.vacated.add(contact.dialled_address)
            if contact.status is None:
                contact.addresses.append(contact.addresses.pop(0))
            elif peer.now - contact.dialled_at > peer.timing.heartbeat:
                contact.backoff = 0.0
            contact.link = contact.status = contact.card = contact.asked_at = None
            contact.gone = True
            contact.retry_at = peer.now + contact.backoff
            longest = min(2 * peer.timing.heartbeat, MAX_BACKOFF_SECONDS)
            contact.backoff = min(max(2 * contact.backoff, FIRST_BACKOFF_SECONDS), longest)
        self.retarget()
