"""Noticing another server on a member's port, where binding does not.

Linux refuses a port if any listener's address overlaps. macOS, the BSDs and Windows refuse only the very same
address, and give a connection to the more exact of two listeners. So a member could take over some of
another server's clients, or lose its own.
"""

import errno
import os
import socket
import sys
from collections.abc import Collection

from coordkit.base.address import Address
from coordkit.base.resolver import socket_address

_WILDCARDS = "0.0.0.0", "::"


def check_unshared(hosts: Collection[str], port: int) -> None:
    """Raise OSError if somebody listens at an address that overlaps one of these IP addresses."""
    if sys.platform == "linux" or not port:
        return
    for host in _overlapping(hosts):
        family, target = socket_address(Address(host, port))
        try:
            with socket.socket(family) as probe:
                if os.name == "posix":  # or connections that have closed would count
                    probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                probe.bind(target)
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                raise


def _overlapping(hosts: Collection[str]) -> list[str]:
    import psutil

    # A listener on :: usually takes IPv4 too, as Java's do.
    families = {socket.AF_INET, socket.AF_INET6} if "::" in hosts else {socket.AF_INET}
    if not any(host in _WILDCARDS for host in hosts):
        return list(_WILDCARDS) if any(":" not in host for host in hosts) else ["::"]
    own = [each for card in psutil.net_if_addrs().values() for each in card if each.family in families]
    return [*_WILDCARDS, *(each.address for each in own if "%" not in each.address)]
