"""What an attached member tells its attachers, in lines of JSON."""

import contextlib
import itertools
import json
import logging
import socket
from functools import partial

from coordkit.base.launcher import open_line
from coordkit.embed.service import Service
from coordkit.server.sockets import MemberSocket

MAX_UNSENT_BYTES = 64 << 10


class Controls(logging.Handler):
    """The attachers' control connections. All hear of the member's state, and one gets its log."""

    def __init__(self, service: Service) -> None:
        super().__init__()
        self._service = service
        self._links: dict[int, MemberSocket] = {}
        self._stuck: set[int] = set()
        self._ids = itertools.count()
        self._state = b""

    def accept(self, connection: socket.socket) -> None:
        link = MemberSocket(self._service.driver.reactor, self, next(self._ids), self._links)
        link.adopt(connection)
        link.send(self._state)

    def announce(self, state: dict[str, object]) -> None:
        self._state = _line("state", state)
        for link in list(self._links.values()):
            link.send(self._state)

    def emit(self, record: logging.LogRecord) -> None:
        if self._links:
            line = _line("log", record.levelno, self.format(record))
            self._service.driver.reactor.call_soon(partial(self._send_to_one, line))

    def _send_to_one(self, line: bytes) -> None:
        if readers := self._links.keys() - self._stuck:
            self._links[min(readers)].send(line)

    def say_last(self, text: str) -> None:
        """Once the reactor has closed."""
        with contextlib.suppress(ValueError, OSError, KeyError):
            self._send_to_one(_line("log", logging.ERROR, text))

    # For the links

    def received(self, link: int, data: bytes) -> None:
        """Attachers have nothing to say."""

    def closed(self, link: int, reason: str) -> None:
        self._stuck.discard(link)

    def backlog(self, link: int, size: int) -> None:
        if size > MAX_UNSENT_BYTES:  # it is paused, and will connect again
            self._links[link].abort()
        (self._stuck.add if 0 < size <= MAX_UNSENT_BYTES else self._stuck.discard)(link)


class Starter:
    """The attacher that waits to hear, once, how the start went."""

    def __init__(self, descriptor: int) -> None:
        self._line = open_line(descriptor)

    def tell(self, *message: object) -> None:
        with contextlib.suppress(OSError), self._line:
            self._line.sendall(_line(*message))


def _line(*message: object) -> bytes:
    return json.dumps(message).encode() + b"\n"
