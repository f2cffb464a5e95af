"""Host and port pairs, as text and as values."""

import ipaddress
import re
from typing import NamedTuple, Self

from coordkit.errors import ConfigurationError

HOST_PATTERN = r"(?:\[[0-9A-Za-z:.%]+\]|[\w.-]{1,253})"
REFUSED = "connection refused"  # why a link closed, if its address is up and nothing listens there
_ADDRESS = re.compile(rf"({HOST_PATTERN})(?::([0-9]{{1,5}}))?")


class Address(NamedTuple):
    """A host and a port."""

    host: str
    """A name or an IP address, without brackets."""
    port: int
    """The TCP port."""

    @classmethod
    def parse(cls, text: str, default_port: int | None = None) -> Self:
        """Read `host:port` or `[IPv6]:port`. Raises ConfigurationError on anything else."""
        found = _ADDRESS.fullmatch(text.strip())
        port = (int(found[2]) if found[2] else default_port) if found else None
        if found is None or port is None or port > 0xFFFF:
            raise ConfigurationError(f"{text!r} is not host:port (an IPv6 host goes in brackets)")
        return cls(found[1].strip("[]"), port)

    @property
    def is_loopback(self) -> bool:
        """Whether only this machine can reach it."""
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host.lower() == "localhost"

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def is_ip(host: str) -> bool:
    """Whether `host` is an IP address, which needs no lookup."""
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True
