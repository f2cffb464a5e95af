"""The running side of an embedded member, the same on a thread and in a child process."""

from collections.abc import Callable, Iterable
from typing import Protocol

import attrs
import trio

from coordkit.base.address import Address
from coordkit.base.forks import kept_from_forks, watched_by
from coordkit.member.status import MemberStatus
from coordkit.server.config import MemberConfig
from coordkit.server.driver import Driver
from coordkit.server.reactor import SteadyClock
from coordkit.zab.membership import Server


@attrs.frozen
class Endpoints:
    """What the application knows of its member without asking."""

    client_address: Address | None
    secure_client_address: Address | None
    serving: bool
    other_client_addresses: list[Address]
    id: int | None = None  # None until it has started
    peer_address: Address | None = None
    # Where its own clients may go meanwhile: only to addresses of its own ensemble.
    fallback_client_addresses: list[Address] = attrs.Factory(list)
    fallback_peer_addresses: list[Address] = attrs.Factory(list)
    fallback_discover: list[Address] = attrs.Factory(list)


class RunnerListener(Protocol):
    def changed(self, endpoints: Endpoints) -> None:
        """First called once the member has its ports and its data."""

    def answered(self, status: MemberStatus) -> None: ...

    def ended(self, error: Exception | None) -> None:
        """The ports and the data directory are free again."""


class Service:
    """`run` blocks its thread. Any other thread may call `ask_status` and `stop`."""

    def __init__(self, config: MemberConfig, listener: RunnerListener, attached: bool = False) -> None:
        self._attached = attached
        self._config = config
        self._listener = listener
        self._driver: Driver | None = None
        self._stopping = False
        self._endpoints: Endpoints | None = None

    @property
    def driver(self) -> Driver:
        """There is one from `on_start` on."""
        assert self._driver
        return self._driver

    def run(self, on_start: Callable[[], object] = lambda: None) -> None:
        failure = None
        try:
            with (
                Driver(self._config, self._announce, lambda: self._stopping, self._attached) as driver,
                kept_from_forks(watched_by(driver.reactor.selector)),
            ):
                self._driver = driver
                if self._stopping:
                    driver.stop()
                on_start()
                self._announce()
                trio.run(driver.run, clock=SteadyClock())
        except Exception as error:
            failure = error
        self._listener.ended(failure)

    def ask_status(self) -> None:
        driver = self.driver
        driver.reactor.call_soon(lambda: self._listener.answered(driver.member.status()))

    def stop(self) -> None:
        self._stopping = True
        if self._driver:
            self._driver.stop()

    def _announce(self) -> None:
        driver = self.driver
        driver.kin.review(driver.member)
        others = {m: s for m, s in driver.member.history.membership.servers.items() if m != driver.id}
        kin = [server for member, server in others.items() if driver.kin.includes(member)]
        endpoints = Endpoints(
            _dialable(driver.client_address),
            _dialable(driver.secure_client_address),
            driver.member.peer.role.serving,
            _client_addresses(others.values()),
            driver.id,
            _dialable(driver.member.settings.servers[driver.id].address),
            _client_addresses(kin),
            [server.address for server in kin if _dialable(server.address) == server.address],
            list(self._config.discover) if driver.kin.includes_any_replica else [],
        )
        if endpoints != self._endpoints:
            self._endpoints = endpoints
            self._listener.changed(endpoints)


def _client_addresses(servers: Iterable[Server]) -> list[Address]:
    return [address for s in servers if (address := _dialable(s.client_address, s.address.host))]


def _dialable(address: Address | None, machine: str | None = None) -> Address | None:
    """A wildcard says where to listen. To connect takes the name of the machine, by default this one."""
    loopback = {"0.0.0.0": "127.0.0.1", "::": "::1"}
    if address is None or not address.port:
        return None
    if address.host not in loopback:
        return address
    return None if machine in loopback else Address(machine or loopback[address.host], address.port)
