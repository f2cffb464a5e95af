"""The client's one way to the network. Tests pass a dialer of their own, or wrap this one."""

import contextlib
import socket
import ssl
import threading
from collections.abc import Awaitable, Callable
from typing import Any, Protocol

import anyio

from coordkit.base import waiting
from coordkit.base.address import Address, is_ip
from coordkit.base.resolver import Answer, Resolver, socket_address
from coordkit.base.tls import TlsLayer
from coordkit.client.runtime import current_loop


class Link(Protocol):
    def send(self, data: bytes) -> None:
        """Take all of `data` without blocking or raising. A blocking client calls this from any thread."""

    async def pump(self, deliver: Callable[[bytes], None]) -> None:
        """Hand received bytes to `deliver`. Return, or raise OSError, when the connection ends.

        Called once, straight after the dial. However it ends, cancellation included, it closes the link.
        """


Dialer = Callable[[Address], Awaitable[Link]]


class TcpDialer:
    """With a context, the link is TLS. The certificate must match the name, not the address it led to."""

    def __init__(
        self,
        tls: ssl.SSLContext | Callable[[], ssl.SSLContext] | None = None,
        server_hostname: str | None = None,
    ) -> None:
        """A function for `tls` is asked at each dial."""
        self.resolver = Resolver()
        self._tls = tls
        self._server_hostname = server_hostname

    async def __call__(self, address: Address) -> Link:
        """Look the name up, and connect to the first of its addresses that accepts."""
        ips, failure = await self.look_up(address.host)
        for ip in ips:
            try:
                return await self.dial_ip(address, ip)
            except OSError as error:
                failure = error
        assert failure is not None
        raise failure

    async def dial_ip(self, address: Address, ip: str) -> Link:
        """Connect to one of the addresses that the name stands for."""
        hostname = self._server_hostname or address.host
        context = self._tls() if callable(self._tls) else self._tls
        tls = TlsLayer(context, server_side=False, hostname=hostname) if context else None
        return SocketLink(await _connect(*socket_address(Address(ip, address.port))), tls)

    def needs_lookup(self, name: str) -> bool:
        """Whether DNS has to say where the name leads."""
        return not is_ip(name)

    async def look_up(self, name: str) -> Answer:
        """Wait for a fresh lookup. Cancelling the wait leaves the lookup running."""
        ended, loop = anyio.Event(), current_loop()

        def done(_: Answer) -> None:
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.soon_from_any_thread(ended.set)

        self.resolver.look_up(name, done)
        await ended.wait()
        return self.resolver.known(name)


async def _connect(family: int, target: Any) -> socket.socket:
    connection = socket.socket(family, socket.SOCK_STREAM)
    try:
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        await waiting.connect(connection, target)
    except BaseException:
        connection.close()
        raise
    return connection


class SocketLink:
    """Sends from the caller's own task or thread. Only what the socket refuses is left to a task."""

    def __init__(self, connection: socket.socket, tls: TlsLayer | None) -> None:
        self._socket = connection
        self._tls = tls
        self._loop = current_loop()
        self._lock = threading.Lock()
        self._backlog = bytearray()
        self._backlogged = anyio.Event()
        self._failure: OSError | None = None

    def send(self, data: bytes) -> None:
        with self._lock:
            if self._tls is not None:
                try:
                    data = self._tls.outgoing(data)
                except ssl.SSLError:
                    return  # reading reports it
            if self._backlog:
                self._backlog += data
            elif data and (sent := self._write(data)) < len(data):
                self._backlog += memoryview(data)[sent:]
                self._loop.soon_from_any_thread(self._backlogged.set)

    def _write(self, data: bytes) -> int:
        try:
            return self._socket.send(data)
        except BlockingIOError:
            return 0
        except OSError:
            return len(data)  # reading reports it, after any replies that came first

    async def _drain(self) -> None:
        while True:
            await self._backlogged.wait()
            with self._lock:
                data = bytes(self._backlog)
            with contextlib.suppress(OSError):  # reading reports it
                await waiting.send_all(self._socket, data)
            with self._lock:
                del self._backlog[: len(data)]
                if not self._backlog:
                    self._backlogged = anyio.Event()

    async def pump(self, deliver: Callable[[bytes], None]) -> None:
        def read(data: bytes | None = None) -> bool:
            try:
                if data is None:
                    data = self._socket.recv(waiting.RECEIVE_BYTES)
                plain = data if self._tls is None else self._decrypt(self._tls, data)
            except BlockingIOError:
                return True
            except OSError as error:
                self._failure = error
                return False
            if plain:
                deliver(plain)
            return bool(data)

        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._drain)
                if waiting.completing_loop():
                    while read(await self._receive()):
                        pass
                else:
                    await self._loop.on_readable(self._socket, read)
                tasks.cancel_scope.cancel()
        except BaseException:
            self._close()
            raise
        # After the driver has heard, so that a member that sees the close knows that no write will follow.
        self._loop.soon(self._close)
        if self._failure is not None:
            raise self._failure

    async def _receive(self) -> bytes:
        try:
            return await waiting.receive(self._socket)
        except OSError as error:
            self._failure = error
            return b""

    def _close(self) -> None:
        with self._lock:
            self._socket.close()

    def _decrypt(self, tls: TlsLayer, data: bytes) -> bytes:
        with self._lock:
            plain = tls.decrypt(data)
        self.send(b"")  # the handshake's next step
        return plain
