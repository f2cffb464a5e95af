"""Carries ZAB's messages over byte links."""

from typing import TYPE_CHECKING

from coordkit.base.address import Address
from coordkit.errors import ProtocolError
from coordkit.member.links import MemberLink
from coordkit.zab.messages import MAX_HELLO_BYTES, MAX_MESSAGE_BYTES, MESSAGES, Message

if TYPE_CHECKING:
    from coordkit.member.core import MemberCore


class PeerLink(MemberLink):
    __slots__ = ("_member", "_name")

    def __init__(self, member: "MemberCore", name: str) -> None:
        # Each direction opens with one small message, and waits for the other's before it sends more.
        super().__init__(member.links, MAX_HELLO_BYTES)
        self._member = member
        self._name = name

    def receive(self, data: bytes) -> None:
        member = self._member
        peer = member.peer
        try:
            for body in self.inbox.frames(data):
                if self.closed:
                    return
                message = MESSAGES.parse(body)
                if member.screen and (message := member.screen(self.id, message)) is None:
                    return self.lost("this member is mending itself")
                peer.received(self.id, message)
                self.inbox.limit = MAX_MESSAGE_BYTES
        except ProtocolError as error:
            self._member.warn_rate_limited(f"closed the peer link with {self._name}: {error}")
            self.lost(str(error))
        if not self.closed:
            peer.bytes_arrived(self.id, mid_message=len(self.inbox) > 0)

    def lost(self, reason: str) -> None:
        self._member.peer.hang_up(self.id, reason)

    def backlog_changed(self, size: int) -> None:
        if size > 2 * MAX_MESSAGE_BYTES:
            self.lost("it does not read what it is sent")


class _DialledLink(PeerLink):
    __slots__ = ("address", "held")

    def __init__(self, member: "MemberCore", address: Address) -> None:
        super().__init__(member, str(address))
        self.address = address
        self.held: list[bytes] | None = []  # what is sent while its host is looked up

    def start(self) -> None:
        held, self.held = self.held or [], None
        self.links.effects.dials.append((self.id, self.address))
        for data in held:
            self.send(data)

    def send(self, data: bytes) -> None:
        if self.held is None:
            MemberLink.send(self, data)
        else:
            self.held.append(data)

    def release(self) -> None:
        if not self.closed and self.inbox.limit == MAX_HELLO_BYTES:  # no message ever came
            self._member.names.led_nowhere(self.address.host)
        super().release()


class PeerNetwork:
    def __init__(self, member: "MemberCore") -> None:
        self._member = member
        self._open = member.links.open

    def dial(self, address: Address) -> int:
        link, names = _DialledLink(self._member, address), self._member.names
        if names.ips(address.host):
            link.start()
        names.look_up(address.host)
        return link.id

    def look_up(self, host: str) -> None:
        self._member.names.look_up(host)

    def looked_up(self, host: str, ips: tuple[str, ...], error: str | None) -> None:
        member = self._member
        member.names.answered(host, ips, error)
        if member.peer.discovery:
            member.peer.discovery.looked_up(host, ips, error)
        for contact in list(member.peer.mesh.dialled.values()):
            link = self._open.get(contact.link or 0)
            if isinstance(link, _DialledLink) and link.held is not None and link.address.host == host:
                if error:
                    link.lost(error)
                else:
                    contact.asked_at = member.now  # the wait for the answer was not the peer's silence
                    link.start()

    def send(self, link: int, message: Message) -> None:
        if link in self._open:
            self._open[link].send(MESSAGES.frame(message))

    def close(self, link: int) -> None:
        if link in self._open:
            self._open[link].release()
