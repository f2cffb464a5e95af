"""Waiting on a non-blocking socket, under Trio and any asyncio loop.

asyncio's default loop on Windows cannot say that a socket is ready, and only completes whole operations.
AnyIO makes up for that with one thread for the process, which a socket closed at the wrong moment ends. So
there the loop's own operations are used. A cancelled one may have moved bytes.
"""

import contextlib
import os
import socket
import sys
from typing import TYPE_CHECKING, Any

import anyio
import sniffio

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

RECEIVE_BYTES = 1 << 16


def completing_loop() -> "AbstractEventLoop | None":
    """The running loop, if it is of that kind."""
    if sniffio.current_async_library() != "asyncio":
        return None
    loop: AbstractEventLoop = sys.modules[
        "asyncio"
    ].get_running_loop()  # a program on Trio need not import it
    try:
        with contextlib.suppress(ValueError):  # from any loop that knows the call
            loop.add_reader(-1, print)
    except NotImplementedError:
        return loop
    return None


async def connect(connection: socket.socket, target: Any) -> None:
    if loop := completing_loop():
        return await loop.sock_connect(connection, target)
    try:
        connection.connect(target)
    except BlockingIOError:
        await anyio.wait_writable(connection)
    if code := connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
        raise OSError(code, os.strerror(code))


async def receive(connection: socket.socket, size: int = RECEIVE_BYTES) -> bytes:
    """Nothing means the end."""
    if loop := completing_loop():
        return await loop.sock_recv(connection, size)
    while True:
        await anyio.wait_readable(connection)
        with contextlib.suppress(BlockingIOError):
            return connection.recv(size)


async def send_all(connection: socket.socket, data: bytes) -> None:
    if loop := completing_loop():
        return await loop.sock_sendall(connection, data)
    rest = memoryview(data)
    while rest:
        await anyio.wait_writable(connection)
        with contextlib.suppress(BlockingIOError):
            rest = rest[connection.send(rest) :]
