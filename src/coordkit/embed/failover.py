"""Where a member's own client goes while that member is away. It imports nothing of the server."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from coordkit.base.address import Address
from coordkit.base.model import Stat
from coordkit.base.peer_tls import PeerCredentials
from coordkit.client.core.calls import Call, State
from coordkit.client.link import Dialer, Link, TcpDialer
from coordkit.client.peer_port import peer_port_dialer
from coordkit.client.session import Session
from coordkit.errors import ConfigurationError

_CONFIG = "/zookeeper/config"


class Failover(TcpDialer):
    """Keeps one session's hosts in step with the membership, and dials each in the way that it needs.

    The local member tells of the others. While the session is elsewhere, so does `/zookeeper/config`.
    """

    def __init__(
        self, local: Address, usual: Dialer, dial_local: Callable[[], Awaitable[Link]] | None = None
    ) -> None:
        super().__init__()
        self.hosts = [local]
        self._given = [local]  # to the session
        self._local, self._dial_local, self._usual = local, dial_local, usual
        self._session: Session | None = None
        self._credentials: PeerCredentials | None = None
        self._keyed: TcpDialer | None = None
        self._discover: Sequence[Address] = ()
        self._offered: list[Address] = []  # by the local member
        self._knows_better = False  # than a local member that is out of touch

    def needs_lookup(self, name: str) -> bool:
        return not (self._dial_local and name == self._local.host) and super().needs_lookup(name)

    async def dial_ip(self, address: Address, ip: str) -> Link:
        if address == self._local and self._dial_local:
            return await self._dial_local()
        if not self._is_peer_port(address):
            usual = self._usual
            return await (usual.dial_ip(address, ip) if isinstance(usual, TcpDialer) else usual(address))
        try:
            return await self._with_key().dial_ip(address, ip)
        except ConfigurationError as error:
            raise OSError(str(error)) from None

    def _is_peer_port(self, address: Address) -> bool:
        """One that has just left the list still is, and must not be sent a password in the clear."""
        if self._credentials is None or address == self._local:
            return False
        return address in self.hosts or not (self._session and self._has_own_hosts(self._session))

    def _has_own_hosts(self, session: Session) -> bool:
        """Whether the application has called `set_hosts`."""
        with session.lock:
            return {host.address for host in session.machine.rotation.hosts} != set(self._given)

    def _with_key(self) -> TcpDialer:
        assert self._credentials
        self._keyed = self._keyed or peer_port_dialer(self._credentials)
        return self._keyed

    def connect_string(self) -> str:
        """For opening the session."""
        self._given = self.hosts
        return ",".join(map(str, self._given))

    def follow(self, session: Session) -> None:
        with session.lock:
            self._session = session
            session.observers[self._read_membership] = None
            self._give_hosts(session)
            self._read_membership()

    def use_client_ports(self, others: Sequence[Address]) -> None:
        self._credentials = None
        self._replace(others)

    def use_peer_ports(
        self,
        credentials: PeerCredentials,
        members: Sequence[Address],
        discover: Sequence[Address],
        serving: bool,
    ) -> None:
        """`discover` comes last, in case all of the `members` have gone."""
        if credentials != self._credentials:
            self._credentials, self._keyed = credentials, None
        with suppress(ConfigurationError):
            self._with_key()  # early, to have something to keep if the files are later found half written
        withdrawn = {*self._offered} - {*members, *discover}
        self._discover, self._offered = discover, [*members, *discover]
        if serving or withdrawn or not self._knows_better:  # what it withdraws may be another ensemble's
            self._knows_better = False
            self._replace(self._offered)

    def _replace(self, others: Sequence[Address]) -> None:
        self.hosts = list(dict.fromkeys([self._local, *others]))
        if self._session:
            self._give_hosts(self._session)

    def _give_hosts(self, session: Session) -> None:
        with session.lock:
            if self.hosts != self._given and not self._has_own_hosts(session):
                self._given = self.hosts
                session.machine.rotation.replace(self._given)

    def _read_membership(self, _: object = None) -> None:
        session = self._session
        assert session
        machine = session.machine
        if self._credentials and machine.state is State.CONNECTED and machine.address != self._local:
            session.send(session.requests.get(_CONFIG, self._read_membership), self._note_membership)

    def _note_membership(self, call: Call[tuple[bytes, Stat]]) -> None:
        from coordkit.zab.membership import parse_servers

        if call.error is None and self._credentials:
            lines = call.value[0].decode(errors="replace").splitlines()
            try:
                servers = parse_servers(line for line in lines if line.startswith("server."))
            except ConfigurationError:  # a super user has written something else there
                return
            if servers:
                self._knows_better = True
                self._replace([*(server.address for server in servers.values()), *self._discover])
