"""A client's state and listeners, which take no request."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from coordkit.base.address import Address
from coordkit.client.core.calls import State, WatchedEvent
from coordkit.client.core.hosts import parse_hosts
from coordkit.client.session import Session
from coordkit.errors import (
    ConfigurationError,
)

Listener = Callable[[State], object]


@dataclasses.dataclass(frozen=True, slots=True)
class Relay:
    """A user's callback as a watcher. Equal callbacks make equal relays, so each is told once."""

    tell: Callable[[Callable[[Any], object], Any], None]
    callback: Callable[[Any], object]

    def __call__(self, news: WatchedEvent | State) -> None:
        self.tell(self.callback, news)


class SessionView:
    """What a client knows without asking. The async and the blocking client share it."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._requests = session.requests

    @property
    def state(self) -> State:
        """Where the client stands with the ensemble."""
        return self._session.machine.state

    @property
    def connected(self) -> bool:
        """Whether a member serves this client, if only for reads."""
        return self.state in (State.CONNECTED, State.READ_ONLY)

    @property
    def ready(self) -> bool:
        """Whether a member with a quorum serves this client, and it is not closing. For a readiness probe."""
        return self.state is State.CONNECTED and not self._session.is_closing

    @property
    def client_id(self) -> tuple[int, bytes] | None:
        """The session's id and password, or None while there is no session."""
        machine = self._session.machine
        return (machine.session_id, machine.password) if machine.session_id else None

    @property
    def session_timeout(self) -> float:
        """In seconds, as the server granted it. Infinite for a session that lasts as long as its process."""
        machine = self._session.machine
        return float("inf") if machine.lasting else machine.timeout

    @property
    def address(self) -> Address | None:
        """The member that the client is connected to."""
        return self._session.machine.address if self.connected else None

    @property
    def chroot(self) -> str:
        """The prefix that every path gets on the server, or an empty string."""
        return self._requests.chroot

    @property
    def last_zxid(self) -> int:
        """The id of the latest write that this client has seen."""
        return self._session.machine.last_zxid

    def add_listener(self, listener: Listener) -> None:
        """Call `listener` on each change of `state`.

        Args:
            listener: A function that takes the new `State`.
        """
        self._session.observers[self._relay(listener)] = None

    def remove_listener(self, listener: Listener) -> None:
        """Stop calling `listener`. One that was never added is ignored.

        Args:
            listener: A function that takes the new `State`.
        """
        self._session.observers.pop(self._relay(listener), None)

    def set_hosts(self, hosts: str | Sequence[str]) -> None:
        """Use these members from the next connection on.

        Args:
            hosts: `host:port` pairs, as a list or separated by commas, then an optional chroot such as
                `/app`.
        """
        addresses, chroot = parse_hosts(hosts)
        if chroot not in ("", self.chroot):
            raise ConfigurationError(f"a client cannot change its chroot from {self.chroot!r} to {chroot!r}")
        with self._session.lock:
            self._session.machine.rotation.replace(addresses)

    def _relay(self, callback: Callable[[Any], object]) -> Relay:
        if not callable(callback):
            raise TypeError(f"a watch or listener must be callable, not {type(callback).__name__}")
        hash(callback)  # fails here, and not later in the client's own loop
        return Relay(self._session.tell, callback)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} session={self._session.machine.session_id:#x} {self.state}>"
