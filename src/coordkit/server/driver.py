"""Runs the pure member on real sockets, disks and clocks."""

import os
import socket
import ssl
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import Self

import attrs
import trio

from coordkit.base import lasting_promise
from coordkit.base.address import Address
from coordkit.base.clock import monotonic
from coordkit.base.model import Id
from coordkit.base.peer_tls import AS_SUPER_USER
from coordkit.base.resolver import Answer, Resolver, socket_address
from coordkit.base.tls import TlsLayer
from coordkit.disk.files import locked_directories
from coordkit.disk.layout import generations
from coordkit.disk.storage import Storage
from coordkit.errors import DamagedDataError, DivergedError, MemberFailedError, StartupError, WrongTreeError
from coordkit.member.connection import Connection
from coordkit.member.core import MemberCore
from coordkit.member.kin import Kin
from coordkit.member.links import TurnEffects
from coordkit.member.mending import Mender
from coordkit.member.settings import Settings
from coordkit.member.turns import Turns
from coordkit.server import own_identity
from coordkit.server.config import MemberConfig
from coordkit.server.disk_worker import DiskWorker
from coordkit.server.member_log import MemberLog, logger
from coordkit.server.own_names import OwnNames
from coordkit.server.reactor import Reactor
from coordkit.server.restore_marker import refuse_if_marked
from coordkit.server.sasl import SaslService
from coordkit.server.sockets import Listener, MemberSocket, count_descriptors
from coordkit.server.tls import contexts, member_tls
from coordkit.server.tls.member_tls import MemberTls
from coordkit.server.tls.peer_names import PeerNames, names_in
from coordkit.store.access import SUPER

_Stopping = OSError | DivergedError | DamagedDataError  # the last, as it rebuilds its tree
_abandoned: list[ExitStack] = []  # directories that must stay locked, because a write to them hangs


class Driver:
    """`with Driver(config) as driver: trio.run(driver.run)`, on a thread that does nothing else.

    Entering takes the ports and the data directory, and reads the data. Other threads may use only
    `stop` and `reactor.call_soon`. Entering may wait for DNS, and gives up once `stopping()` is true.
    """

    def __init__(
        self,
        config: MemberConfig,
        on_report: Callable[[], None] = lambda: None,
        stopping: Callable[[], bool] = lambda: False,
        attached: bool = False,
    ) -> None:
        """An `attached` member opens no address with port 0, and can see which of its clients live."""
        self.config = config
        self._attached = attached
        self.client_address: Address | None = None
        self.secure_client_address: Address | None = None
        self.metrics_address: Address | None = None
        self._on_report = on_report  # called after each change of role, among other times
        self._resolver = Resolver()
        self._own_names = OwnNames(
            self._resolver, lambda text: self._log.write(text, True, time.monotonic()), stopping
        )
        self._tls = MemberTls(config)
        self._peer_names = PeerNames(config.reverse_peer_lookups)
        self._sasl = SaslService(config)
        self._links: dict[int, MemberSocket] = {}
        self._client_listeners: list[Listener] = []
        self._peers_compared = False
        self.kin = Kin()

    def __enter__(self) -> Self:
        config = self.config
        with ExitStack() as stack:
            self._files = stack.enter_context(ExitStack())
            directories = self._files.enter_context(locked_directories(config.data_dir, config.log_dir))
            refuse_if_marked(directories[0])
            # Without a log it knows no locks, and `rm data/*` leaves the promise behind.
            if not self._attached or not generations(directories[1], "log"):
                lasting_promise.withdraw(config.data_dir)
            self.id = own_identity.member_id(config, *directories)
            self._log = MemberLog(self.id)
            self._storage = self._files.enter_context(
                closing(Storage(*directories, self.id, config.snapshots_kept))
            )
            self._storage.on_failed_sync = self._withdraw_promise
            self.reactor = stack.enter_context(closing(Reactor()))
            if config.metrics_address:
                self._serve_metrics(stack, config.metrics_address)
            self._mender = Mender(self._listen(stack), self._storage, MemberCore, os.urandom)
            stack.enter_context(closing(self._sasl))
            try:
                self._drive(self._mender.start(monotonic()))
            except (OSError, DivergedError) as error:
                raise self._failure(error) from error
            self._resources = stack.pop_all()
        return self

    def _withdraw_promise(self) -> None:
        """The next member may lack locks that were not synced, so their holders must know (rule 43)."""
        with suppress(OSError):  # where nothing can be removed, no member can start
            lasting_promise.withdraw(self.config.data_dir)

    def _drive(self, member: MemberCore) -> None:
        self.member = member
        member.count_descriptors = count_descriptors
        self._disk = DiskWorker(
            self._storage, self.reactor, member.disk_done, member.only_awaits_disk, f"coordkit-disk-{self.id}"
        )
        self._sasl.serve(member, self.reactor)
        self._turns = Turns(member, self._disk, self._carry_out)

    def _let_go(self) -> bool:
        """Of the member's links and its disk. False if a write hangs."""
        for link in list(self._links.values()):
            link.abort()
        return self._disk.close()

    def __exit__(self, *exc_info: object) -> None:
        if not self._let_go():
            _abandoned.append(self._files.pop_all())
        self._resources.close()

    def _listen(self, stack: ExitStack) -> Settings:
        def listen(
            address: Address, purpose: str, accept: Callable[[socket.socket, Address], None]
        ) -> Listener:
            ips = self._own_names.wait_for(address, purpose)
            return stack.enter_context(closing(Listener(self.reactor, address, purpose, accept, ips)))

        config, description = self.config, {}
        servers, listen_for_peers = (
            dict(config.peers),
            partial(listen, purpose="peers", accept=self._accept_peer),
        )
        if config.discover:
            own_address = own_identity.take_address(config, self._own_names, listen_for_peers)
        else:
            if (port := config.listen_address.port) or not self._attached:
                port = listen_for_peers(config.listen_address).address.port
            own = servers[self.id]
            others = [server.address for member, server in servers.items() if member != self.id]
            self._own_names.check_reachable(config.listen_address, others)
            servers[self.id] = own._replace(address=Address(own.address.host, own.address.port or port))
        if config.plain_clients and (config.client_address.port or not self._attached):
            self._client_listeners.append(listen(config.client_address, "clients", self.accept_client))
            self.client_address = self._client_listeners[-1].address
            description["clientPort"] = str(self.client_address.port)
            if local := config.local_client_address:
                with suppress(StartupError):  # it is covered already, or another member here has it
                    self._client_listeners.append(listen(local, "clients", self.accept_client))
        if config.secure_client_address:
            accept = partial(self.accept_client, secure=True)
            self._client_listeners.append(listen(config.secure_client_address, "TLS clients", accept))
            self.secure_client_address = self._client_listeners[-1].address
            description["secureClientPort"] = str(self.secure_client_address.port)
        if config.discover:
            for_clients = self.client_address if config.plain_clients else self.secure_client_address
            servers[self.id] = own_identity.own_line(own_address, for_clients)
        settings = config._settings(servers)
        has_port = self._client_listeners or config.discover or config.listen_address.port
        description = {**settings.description, **description}
        return attrs.evolve(
            settings, servers=servers, lone=self._attached and not has_port, description=description
        )

    def _serve_metrics(self, stack: ExitStack, address: Address) -> None:
        from coordkit.server.metrics import measure, serving_metrics

        self.metrics_address = stack.enter_context(
            serving_metrics(
                address,
                self.reactor.call_soon,
                lambda: measure(self.member, self._mender, self._turns.stalled_seconds),
            )
        )

    async def run(self) -> None:
        """Returns after `stop`. Raises MemberFailedError if the member cannot go on."""
        failure: Exception | None = None
        history = self.member.history
        logger.info(
            "member %d: LOOKING: started in epoch %d at zxid %#x",
            self.id,
            history.current_epoch,
            history.last_zxid,
        )
        async with trio.open_nursery() as self._nursery:
            if self._tls.peers or self._tls.clients:
                self._nursery.start_soon(self._reload_tls)
            try:
                await self._run_and_mend()
            except Exception as error:
                failure = error
            self._nursery.cancel_scope.cancel()
        if isinstance(failure, _Stopping):  # sockets keep their errors to themselves
            error_to_raise = self._failure(failure)
            logger.error("%s", error_to_raise)
            raise error_to_raise from failure
        if failure:
            logger.error("member %d has stopped on an internal error", self.id, exc_info=failure)
            raise MemberFailedError(f"member {self.id} has stopped on {failure!r}") from failure

    async def _run_and_mend(self) -> None:
        """The ports stay open, and `member` becomes another object."""
        while self.reactor.running:
            try:
                await self.reactor.run(self)
            except WrongTreeError as error:
                if self._turns.retiring or not self._let_go():
                    raise
                self.member.peer.role.serving = False
                self._on_report()  # at once, since reading the files may take long
                self.member.machine.state.tree.nodes.clear()  # or there would be two trees in memory
                mended = self._mender.mend(error, monotonic())
                mended.owner_lives = self.member.owner_lives
                mended.offer_rules(self.member.settings.rules_version)
                self._drive(mended)
                self.reactor.call_soon(self._on_report)  # which also wakes the calls that were cut short

    def _failure(self, error: _Stopping) -> MemberFailedError:
        if not isinstance(error, OSError):
            return MemberFailedError(f"member {self.id} has stopped: {error}")
        place = error.filename or self.config.log_dir or self.config.data_dir
        reason = error.strerror or error
        return MemberFailedError(f"member {self.id} has stopped on a disk error in {place}: {reason}")

    def stop(self) -> None:
        """Hand over, see clients off, and end `run`, in bounded time."""
        self.reactor.call_soon(self._retire)

    def _retire(self) -> None:
        if not self._turns.retiring:
            logger.info("member %d: stopping, as asked", self.id)
        for listener in self._client_listeners:
            listener.close()
        self._turns.retire()

    # Turns

    def begin_turn(self) -> None:
        self._now = monotonic()
        if stall := self._turns.begin(self._now, time.time()):
            logger.warning(
                "member %d was stalled for %.2f s (a paused process, a hung disk or a thread with the GIL)",
                self.id,
                stall,
            )

    def end_turn(self) -> float:
        member, turns = self.member, self._turns
        due_at = turns.end()
        if member.history.committed_membership is not self._log.membership:
            self._log.note_membership(member, self._now)
            self._compare_peers()
            self._on_report()
        if not member.peer.role.serving:
            self._log.explain_outage(member, self._now)
            if self.kin.review(member):
                self._on_report()
        if turns.retiring and turns.may_stop(still_sending=bool(self._links.keys() - member.links.open)):
            self.reactor.running = False
        return due_at

    def _compare_peers(self) -> None:
        """Editing `peers` adds nobody, and its author would count on a fault tolerance that is not there."""
        membership = self.member.history.committed_membership
        if self._peers_compared or not membership.ensemble_id:
            return
        self._peers_compared = True
        if not self.config.join and (others := sorted(self.config.peers.keys() - membership.servers.keys())):
            text = (
                f"its peers name {others}, which are not members; only {sorted(membership.servers)} are. "
                "To add them, start them and run `coordkit members add`"
            )
            self._log.write(text, True, self._now)

    def _carry_out(self, effects: TurnEffects) -> None:
        for host in effects.lookups:
            self._look_up(host)
        for link, address in effects.dials:
            self._dial(link, address)
        effects.act_on(self._links)
        for step in effects.sasl_steps:
            self._sasl.step(*step)
        if effects.reports:
            for warning, text in effects.reports:
                self._log.write(text, warning, self._now)
            if self.member.peer.role.serving:
                self._log.end_outage()
            self._on_report()

    # Links

    def _new_link(self, link: int, tls: TlsLayer | None, remote: Address) -> MemberSocket:
        return MemberSocket(self.reactor, self.member, link, self._links, tls, partial(self._on_tls, remote))

    def _on_tls(self, remote: Address, link: int, outcome: TlsLayer | ssl.SSLError) -> None:
        if isinstance(outcome, ssl.SSLError):
            distrusted = getattr(outcome, "reason", None) in (
                "CERTIFICATE_VERIFY_FAILED",
                "TLSV1_ALERT_UNKNOWN_CA",
            )
            hint = "; do both ends have the same key_file, or authority?" if distrusted else ""
            self.member.warn_rate_limited(f"TLS with {remote.host} failed: {outcome}{hint}")
        elif isinstance(connection := self.member.links.open.get(link), Connection):
            outcome.record_per_frame = connection.needs_record_per_frame
            if subject := contexts.x509_identity(outcome.session):
                self.member.identify(link, Id("x509", subject))
        elif connection and outcome.session.server_side and self._tls.peers:
            if self._tls.peers.dialling.check_hostname:
                self._check_peer_name(link, remote.host, outcome.session)
            if not connection.closed and (protocol := outcome.session.selected_alpn_protocol()):
                self._admit_as_client(link, remote, protocol)

    def _admit_as_client(self, link: int, remote: Address, protocol: str) -> None:
        """It has proved that it could be a member. From here on it counts as any other client."""
        self.member.closed(link, "it is a client")
        if not self._links[link].fits_a_client:
            self.member.warn_rate_limited(f"refused {remote.host}: too many open files (see ulimit -n)")
            return
        self._links[link].renumber(client := self.member.accept_client(remote))
        if protocol == AS_SUPER_USER:
            self.member.identify(client, SUPER)

    async def _reload_tls(self) -> None:
        while True:
            await trio.sleep(member_tls.POLL_SECONDS)
            await trio.to_thread.run_sync(self._tls.poll, abandon_on_cancel=True)
            if self._tls.withdrawn_keys:
                self.reactor.call_soon(self._close_withdrawn)

    def _close_withdrawn(self) -> None:
        """One peer link at a time, so that each is back before the next goes."""
        peers = []
        for link, known in list(self.member.links.open.items()):
            carrier = self._links.get(link)
            if carrier and carrier.tls and carrier.tls.ready and self._tls.is_withdrawn(carrier.tls.session):
                if isinstance(known, Connection):
                    known.say_goodbye("its key was withdrawn")
                else:
                    peers.append(link)
        if peers:
            self.member.closed(peers[0], "its key was withdrawn")

    def _check_peer_name(self, link: int, source: str, session: ssl.SSLObject) -> None:
        names = names_in(session.getpeercert() or {})
        servers = *self.config.peers.values(), *self.member.history.membership.servers.values()
        if not self._peer_names.admits(names, source, (server.address.host for server in servers)):
            self.member.warn_rate_limited(
                f"refused a peer from {source}: its certificate is for {list(names)}, which is no member's "
                "host; it can join once one of those is found to be its address"
            )
            self.member.closed(link, "its certificate is for another host")
            self._nursery.start_soon(self._peer_names.look_up, names, source)

    def accept_client(self, connection: socket.socket, remote: Address, secure: bool = False) -> None:
        """Take on a connected socket, within a turn."""
        context = self._tls.clients if secure else None
        tls = TlsLayer(context, server_side=True) if context else None
        self._new_link(self.member.accept_client(remote), tls, remote).adopt(connection)

    def _accept_peer(self, connection: socket.socket, remote: Address) -> None:
        tls = TlsLayer(peers.accepting, server_side=True) if (peers := self._tls.peers) else None
        self._new_link(self.member.accept_peer(remote), tls, remote).adopt(connection)

    def _dial(self, link_id: int, address: Address) -> None:
        """Addresses come from the log, so one that could stop a member would stop all, at every start."""
        try:
            tls = self._tls_for(address)
            ips = self.member.names.ips(address.host)
            targets = [socket_address(Address(ip, address.port)) for ip in ips]
        except (OSError, ValueError) as error:
            self.member.warn_rate_limited(f"not dialling {address}: {error}")
            tls, targets = None, []
        self._new_link(link_id, tls, address).connect(targets)

    def _tls_for(self, address: Address) -> TlsLayer | None:
        if peers := self._tls.peers:
            context = peers.dialling
            hostname = address.host if context.check_hostname else None
            return TlsLayer(context, server_side=False, hostname=hostname)
        if not (address.is_loopback or self.config.insecure_peers):
            raise PermissionError("links that leave this machine need a key_file")
        return None

    def _look_up(self, host: str) -> None:
        member = self.member

        def done(answer: Answer) -> None:
            error = str(answer.error) if answer.error else None
            self.reactor.call_soon(partial(member.looked_up, host, answer.ips, error))

        self._resolver.look_up(host, done)
