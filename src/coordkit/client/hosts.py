"""Connect strings, and the order and pace in which their hosts are tried."""

from collections.abc import Callable, Sequence

from coordkit.address import Address
from coordkit.errors import ConfigurationError
from coordkit.model import path_problem

DEFAULT_PORT = 2181
FIRST_PAUSE_SECONDS = 0.01
LONGEST_PAUSE_SECONDS = 1.0


def parse_hosts(hosts: str | Sequence[str]) -> tuple[list[Address], str]:
    """The addresses and the chroot, which is empty or has no slash at its end."""
    text = hosts if isinstance(hosts, str) else ",".join(hosts)
    names, slash, rest = text.strip().partition("/")
    chroot = (slash + rest).rstrip("/")
    if chroot and (problem := path_problem(chroot)):
        raise ConfigurationError(f"the chroot {chroot!r} is not a path: {problem}")
    addresses = [Address.parse(name, DEFAULT_PORT) for name in names.split(",") if name.strip()]
    if not addresses:
        raise ConfigurationError(f"the connect string {text!r} names no host")
    return addresses, chroot


class Rotation:
    """Tries every host once without a pause, then pauses for longer after each round that fails."""

    def __init__(self, hosts: Sequence[Address], random: Callable[[], float], shuffle: bool) -> None:
        self._random = random
        self._shuffle = shuffle
        self.failures = 0
        self.replace(hosts)

    def replace(self, hosts: Sequence[Address]) -> None:
        self.hosts = sorted(hosts, key=lambda _: self._random()) if self._shuffle else list(hosts)
        self._next = 0

    def take(self) -> Address:
        host = self.hosts[self._next]
        self._next = (self._next + 1) % len(self.hosts)
        return host

    def prefer(self, host: Address) -> None:
        if host in self.hosts:
            self._next = self.hosts.index(host)

    def failed(self, longest: float) -> float:
        """Count a failure, and return the pause before the next attempt."""
        self.failures += 1
        rounds, within = divmod(self.failures, len(self.hosts))
        if within:
            return 0.0
        pause = min(FIRST_PAUSE_SECONDS * 1.5 ** min(rounds - 1, 20), longest, LONGEST_PAUSE_SECONDS)
        return pause * (1 + self._random()) / 2
