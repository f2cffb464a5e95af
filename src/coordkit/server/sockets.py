"""Non-blocking links and listeners on a Reactor."""

import contextlib
import errno
import logging
import os
import socket
import ssl
import sys
from collections.abc import Callable
from selectors import EVENT_READ, EVENT_WRITE
from typing import Any, Protocol

from coordkit.base.address import REFUSED, Address
from coordkit.base.clock import monotonic
from coordkit.base.resolver import socket_address
from coordkit.base.tls import TlsLayer
from coordkit.errors import StartupError
from coordkit.server.ports import check_unshared
from coordkit.server.reactor import Reactor

logger = logging.getLogger("coordkit.server")

CLOSING_SECONDS = 2.0
MAX_CLOSING_BYTES = 16 << 20  # unsent output of all closed links, besides that of the first
ACCEPTS_PER_TURN = 64
SPARE_DESCRIPTORS = 64  # left by clients for peers and files; peers leave half of them
WARN_EVERY_SECONDS = 10.0
_WINDOWS_SELECT_LIMIT = 512
_WOULD_BLOCK = {0, errno.EINPROGRESS, errno.EWOULDBLOCK}


class LinkEvents(Protocol):
    def received(self, link: int, data: bytes) -> None: ...

    def closed(self, link: int, reason: str) -> None: ...

    def backlog(self, link: int, size: int) -> None: ...


class MemberSocket:
    """Sends at once if it can, and keeps the rest. It starts without a socket: `adopt` or `connect`."""

    def __init__(
        self,
        reactor: Reactor,
        events: LinkEvents,
        link: int,
        registry: dict[int, "MemberSocket"],
        tls: TlsLayer | None = None,
        on_tls: Callable[[int, TlsLayer | ssl.SSLError], None] | None = None,
    ) -> None:
        self._reactor = reactor
        self._events = events
        self._id = link
        self._registry = registry
        self.tls = tls
        self._on_tls = on_tls  # told when the handshake ends, or TLS fails
        self._socket: socket.socket | None = None
        self._targets: list[tuple[int, Any]] = []
        self._dial_errors: set[int] = set()
        self._connected = self._closing = self._input_ended = False
        self._reading = True
        self._mask = 0
        self._unsent = bytearray()
        registry[link] = self

    def adopt(self, connected: socket.socket) -> None:
        self._socket, self._connected = connected, True
        with contextlib.suppress(OSError):  # macOS refuses options on a socket that is already reset
            connected.setblocking(False)
            connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._watch()

    def renumber(self, link: int) -> None:
        """From here on its events are another link's."""
        self._registry[link] = self._registry.pop(self._id)
        self._id = link

    @property
    def fits_a_client(self) -> bool:
        """Whether it leaves as many descriptors as a client must."""
        return bool(self._socket and _leaves_descriptors(self._reactor, self._socket, SPARE_DESCRIPTORS))

    def connect(self, targets: list[tuple[int, Any]]) -> None:
        """Try each address family and socket address in turn."""
        self._targets = targets
        while self._targets and self._id in self._registry:
            family, target = self._targets.pop(0)
            self._drop_socket()
            error = 0
            with contextlib.suppress(OSError):
                self._socket = socket.socket(family)
                self._socket.setblocking(False)
                if (error := self._socket.connect_ex(target)) in _WOULD_BLOCK:
                    self._watch()
                    return
            self._dial_errors.add(error)
        self._fail(REFUSED if self._dial_errors == {errno.ECONNREFUSED} else "it cannot be reached")

    def _watch(self) -> None:
        if self._socket is None:
            return
        mask = EVENT_WRITE if self._unsent or not self._connected else 0
        if self._connected and (self._reading or self._closing) and not self._input_ended:
            mask |= EVENT_READ
        selector = self._reactor.selector
        if mask and self._mask:
            selector.modify(self._socket, mask, self._on_ready)
        elif mask:
            selector.register(self._socket, mask, self._on_ready)
        elif self._mask:
            selector.unregister(self._socket)
        self._mask = mask

    def _on_ready(self, events: int) -> None:
        connection = self._socket
        if connection is None:
            return
        try:
            if not self._connected:
                if code := connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                    self._dial_errors.add(code)
                    self.connect(self._targets)
                    return
                self.adopt(connection)
            if events & EVENT_READ:
                scratch = self._reactor.scratch
                data = scratch[: connection.recv_into(scratch)].tobytes()
                if not data and self._closing and self._unsent:  # half closed, as by `nc`
                    self._input_ended = True
                    self._watch()
                    return
                if not data:
                    self._fail("the connection was closed")
                    return
                if self.tls and not self._closing:
                    data = self._decrypt(self.tls, data)
                if data and not self._closing:
                    self._events.received(self._id, data)
            if events & EVENT_WRITE and self._socket:
                self._flush(connection)
        except BlockingIOError:
            pass
        except OSError as error:
            self._fail(error.strerror or str(error))

    def _decrypt(self, tls: TlsLayer, data: bytes) -> bytes:
        was_ready = tls.ready
        try:
            data = tls.decrypt(data)
        except ssl.SSLError as error:
            if self._on_tls:
                self._on_tls(self._id, error)
            raise
        finally:
            self.send(b"")  # the handshake's next step, or an alert
        if tls.ready and not was_ready and self._on_tls:
            self._on_tls(self._id, tls)
        return data

    def send(self, data: bytes) -> None:
        try:
            if self.tls and not (data := self.tls.outgoing(data)):
                return
            sent = self._socket.send(data) if self._connected and self._socket and not self._unsent else 0
        except BlockingIOError:
            sent = 0
        except OSError as error:
            self._fail(error.strerror or str(error))
            return
        if sent < len(data):
            self._unsent += memoryview(data)[sent:]
            self._watch()
            self._events.backlog(self._id, len(self._unsent))

    def _flush(self, connection: socket.socket) -> None:
        if self._unsent:
            with contextlib.suppress(BlockingIOError):
                del self._unsent[: connection.send(self._unsent)]
        self._events.backlog(self._id, len(self._unsent))
        if not self._unsent and self._input_ended:
            self.abort()
        elif not self._unsent:
            self._watch()
            if self._closing:
                connection.shutdown(socket.SHUT_WR)

    def set_reading(self, reading: bool) -> None:
        self._reading = reading
        self._watch()

    def close(self) -> None:
        """Closing with unread input would reset the link and lose the last output, so read to the end."""
        if self._socket is None or not self._connected:
            self.abort()
            return
        if self._unsent:
            closing = self._reactor.closing_bytes
            if closing and sum(closing.values()) + len(self._unsent) > MAX_CLOSING_BYTES:
                self.abort()
                return
            closing[self] = len(self._unsent)
        self._closing = True
        self._reactor.call_later(CLOSING_SECONDS, self.abort)
        self._watch()
        self._on_ready(EVENT_WRITE)

    def _fail(self, reason: str) -> None:
        if self._id in self._registry:
            self.abort()
            self._events.closed(self._id, reason)

    def abort(self) -> None:
        self._registry.pop(self._id, None)
        self._reactor.cancel(self.abort)
        self._reactor.closing_bytes.pop(self, None)
        self._unsent.clear()
        self._drop_socket()

    def _drop_socket(self) -> None:
        if self._socket is not None:
            if self._mask:
                self._reactor.selector.unregister(self._socket)
            self._socket.close()
            self._socket, self._mask = None, 0


class Listener:
    """Listens on each of `ips` that this machine has. Without them, the host must be an IP address."""

    def __init__(
        self,
        reactor: Reactor,
        address: Address,
        purpose: str,
        on_accept: Callable[[socket.socket, Address], None],
        ips: tuple[str, ...] = (),
    ) -> None:
        self._reactor = reactor
        self._on_accept = on_accept
        self._sockets: list[socket.socket] = []
        self._watching = False
        self._spare = SPARE_DESCRIPTORS // 2 if purpose == "peers" else SPARE_DESCRIPTORS
        self._warn_at = 0.0
        self.address = self._bind(address, purpose, ips)
        self._watch()

    def _bind(self, address: Address, purpose: str, ips: tuple[str, ...]) -> Address:
        port = address.port
        try:
            check_unshared(ips or [address.host], port)
            for ip in ips or [address.host]:
                family, (host, _, *scope) = socket_address(Address(ip, port))
                try:
                    both = host == "::" and socket.has_dualstack_ipv6()
                    listener = socket.create_server(
                        (host, port, *scope), family=family, backlog=4096, dualstack_ipv6=both
                    )
                except OSError as error:
                    if error.errno not in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):
                        raise
                    continue  # such as localhost's ::1 where IPv6 is off
                listener.setblocking(False)
                self._sockets.append(listener)
                port = listener.getsockname()[1]
        except OSError as error:
            self.close()
            reason = "the port is in use" if error.errno == errno.EADDRINUSE else error.strerror
            raise StartupError(f"cannot listen for {purpose} on {address}: {reason}") from error
        if not self._sockets:
            raise StartupError(f"cannot listen for {purpose} on {address}: it is not this machine's address")
        return Address(address.host, port)

    def _watch(self) -> None:
        self._watching = True
        for listener in self._sockets:
            self._reactor.selector.register(listener, EVENT_READ, self._accept)

    def _unwatch(self) -> None:
        if self._watching:
            self._watching = False
            for listener in self._sockets:
                self._reactor.selector.unregister(listener)

    def _accept(self, events: int) -> None:
        for listener in self._sockets:
            for _ in range(ACCEPTS_PER_TURN):
                try:
                    connection, remote = listener.accept()
                    host, port, *_ = remote if isinstance(remote, tuple) else self.address
                except BlockingIOError:
                    break
                except ConnectionError:
                    continue
                except OSError:  # out of descriptors: the socket stays readable, so do not spin on it
                    self._warn_of_descriptors()
                    self._unwatch()
                    self._reactor.call_later(0.1, self._watch)
                    return
                if _leaves_descriptors(self._reactor, connection, self._spare):
                    self._on_accept(connection, Address(host.removeprefix("::ffff:"), port))
                else:
                    connection.close()
                    self._warn_of_descriptors()

    def _warn_of_descriptors(self) -> None:
        if monotonic() >= self._warn_at:
            self._warn_at = monotonic() + WARN_EVERY_SECONDS
            logger.warning("refusing connections on %s: too many open files (see ulimit -n)", self.address)

    def close(self) -> None:
        self._reactor.cancel(self._watch)
        self._unwatch()
        while self._sockets:
            self._sockets.pop().close()


def _leaves_descriptors(reactor: Reactor, connection: socket.socket, spare: int) -> bool:
    """A member that cannot open its next log file has to stop."""
    if sys.platform == "win32":
        return len(reactor.selector.get_map()) + spare < _WINDOWS_SELECT_LIMIT
    limit = os.sysconf("SC_OPEN_MAX")
    return limit < 0 or connection.fileno() + spare < limit  # it got the lowest free number


def resolve(address: Address) -> list[tuple[int, Any]]:
    """Blocks."""
    found = socket.getaddrinfo(address.host.encode(), address.port, type=socket.SOCK_STREAM)
    return list(dict.fromkeys((family, target) for family, _, _, _, target in found))


def count_descriptors() -> tuple[int, int] | None:
    """How many this process has open, and may have. None where the system does not say."""
    if sys.platform == "win32":
        return None
    try:
        return len(os.listdir("/dev/fd")), os.sysconf("SC_OPEN_MAX")
    except OSError:
        return None
