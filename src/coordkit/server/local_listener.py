"""Listening for attachers, at a path. base/local_sockets.py is the other end."""

import contextlib
import hmac
import socket
from collections.abc import Callable
from functools import partial
from selectors import EVENT_READ

from coordkit.base import system
from coordkit.base.address import Address
from coordkit.base.local_sockets import halves
from coordkit.server.reactor import Reactor
from coordkit.server.sockets import ACCEPTS_PER_TURN, Listener

MAX_UNPROVEN = 2 * ACCEPTS_PER_TURN  # then the oldest goes, so that silent strangers keep nobody out


class LocalListener(Listener):
    """It takes the place of any that was left at `path`. Callers count as loopback's."""

    def __init__(
        self, reactor: Reactor, path: str, on_accept: Callable[[socket.socket, Address], None]
    ) -> None:
        self._path = path
        self._admit = on_accept
        self._unproven: dict[socket.socket, None] = {}
        super().__init__(reactor, Address("127.0.0.1", 0), "attachers", self._challenge)

    def _bind(self, address: Address, purpose: str, ips: tuple[str, ...]) -> Address:
        listener, self._secret = system.listen_at(self._path)
        listener.setblocking(False)
        self._sockets.append(listener)
        return address

    def _challenge(self, connection: socket.socket, remote: Address) -> None:
        if not self._secret:
            return self._admit(connection, remote)
        if len(self._unproven) == MAX_UNPROVEN:
            self._take_oldest().close()
        connection.setblocking(False)
        self._unproven[connection] = None
        self._reactor.selector.register(connection, EVENT_READ, partial(self._check, connection, remote))

    def _take_oldest(self) -> socket.socket:
        return self._take(next(iter(self._unproven)))

    def _take(self, connection: socket.socket) -> socket.socket:
        del self._unproven[connection]
        self._reactor.selector.unregister(connection)
        return connection

    def _check(self, connection: socket.socket, remote: Address, events: int) -> None:
        if connection not in self._unproven:  # it was closed earlier in this turn
            return
        self._take(connection)
        question, answer = halves(self._secret)
        proven = False
        with contextlib.suppress(OSError):
            if hmac.compare_digest(connection.recv(len(question)), question):
                proven = connection.send(answer) == len(answer)
        if proven:
            self._admit(connection, remote)
        else:
            connection.close()

    def close(self) -> None:
        while self._unproven:
            self._take_oldest().close()
        super().close()
