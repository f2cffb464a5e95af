"""Waiting for the names that a member listens on. A new container's name may reach DNS after it has
started, or stand for its predecessor's address for a while."""

import ipaddress
import itertools
import socket
import threading
import time
from collections.abc import Callable, Sequence

from coordkit.base.address import Address, is_ip
from coordkit.base.resolver import Resolver, socket_address
from coordkit.errors import StartupError

WAIT_SECONDS = 60.0  # twice as long as Kubernetes caches an answer, or the lack of one
RETRY_SECONDS = 0.25


class OwnNames:
    def __init__(self, resolver: Resolver, warn: Callable[[str], None], stopping: Callable[[], bool]) -> None:
        self._resolver = resolver
        self._warn = warn
        self._stopping = stopping

    def wait_for(self, address: Address, purpose: str) -> tuple[str, ...]:
        """Block until the host stands for this machine, and return its IP addresses."""
        host = address.host
        if is_ip(host):
            return (host,)
        deadline, answered = time.monotonic() + WAIT_SECONDS, threading.Event()
        while not any(map(_is_local, (answer := self._resolver.known(host)).ips)):
            if answer.error:
                problem = str(answer.error)
            elif answer.ips:
                problem = (
                    f"DNS says that {host} is {', '.join(answer.ips)}, which is not this machine's address"
                )
            else:
                problem = f"the DNS lookup of {host} has not finished"
            if self._stopping() or time.monotonic() > deadline:
                raise StartupError(f"cannot listen for {purpose} on {address}: {problem}")
            if answered.is_set():
                self._warn(f"waiting up to {WAIT_SECONDS:g} s to listen for {purpose}: {problem}")
                time.sleep(RETRY_SECONDS)
            answered.clear()
            self._resolver.look_up(host, lambda _: answered.set())
            answered.wait(RETRY_SECONDS)
        return answer.ips

    def listed_here(self, listed: Sequence[Address]) -> list[Address]:
        """Block until some of what `listed` stands for is this machine's, and return that, IPv4 first."""
        deadline = time.monotonic() + WAIT_SECONDS
        for attempt in itertools.count():
            for address in listed:
                self._resolver.look_up(address.host)
            time.sleep(min(0.002 * 2 ** min(attempt, 10), RETRY_SECONDS))
            answers = {address: self._resolver.known(address.host) for address in listed}
            found = [Address(ip, address.port) for address, answer in answers.items() for ip in answer.ips]
            if own := [address for address in found if _is_local(address.host)]:
                break
            errors = "".join(f"; {answer.error}" for answer in answers.values() if answer.error)
            problem = f"none of the addresses found, {list(map(str, found))}, is this machine's{errors}"
            if self._stopping() or time.monotonic() > deadline:
                raise StartupError(
                    f"cannot listen for peers: {problem}. DNS must also list replicas that are not ready, "
                    "or peer_listen_address must say which address is this one's"
                )
            if attempt > 10:
                self._warn(f"waiting up to {WAIT_SECONDS:g} s to listen for peers: {problem}")
        if all(address.is_loopback for address in own) and not all(address.is_loopback for address in found):
            self._warn(
                f"it finds itself at the loopback address {own[0]}, which members on other machines cannot "
                "reach; correct /etc/hosts or DNS, or set peer_listen_address"
            )
        return sorted(own, key=lambda address: ":" in address.host)

    def check_reachable(self, own: Address, peers: list[Address]) -> None:
        """Debian's /etc/hosts, for one, gives a machine's own name the address 127.0.1.1."""
        ips = self._resolver.known(own.host).ips
        hidden = not own.is_loopback and all(ipaddress.ip_address(ip).is_loopback for ip in ips)
        if hidden and any(not peer.is_loopback and peer.host != own.host for peer in peers):
            self._warn(
                f"its name {own.host} resolves to the loopback address {', '.join(ips)}, which members on "
                "other machines cannot reach; correct /etc/hosts or DNS, or set peer_listen_address"
            )


def _is_local(ip: str) -> bool:
    """Under Linux's `ip_nonlocal_bind` any address can be bound, so the routes are asked too.

    Connecting a datagram socket sends nothing. IPv4 has no route from an address that is not local.
    IPv6 does not check that, but picks a local destination as its own source (RFC 6724, rule 1).
    """
    try:
        family, source = socket_address(Address(ip, 0))
        _, target = socket_address(Address(ip, 9))  # any port but 0
        with socket.socket(family, socket.SOCK_DGRAM) as bound:
            bound.bind(source)
            bound.connect(target)
            if family == socket.AF_INET:
                return True
            with socket.socket(family, socket.SOCK_DGRAM) as unbound:
                unbound.connect(target)
                return bool(unbound.getsockname()[0] == bound.getpeername()[0])
    except OSError:
        return False
