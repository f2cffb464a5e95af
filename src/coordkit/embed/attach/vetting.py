"""Finding the faults of a newcomer's configuration while the member that it would replace still works."""

import contextlib
import errno
import os
import socket
from pathlib import Path

from coordkit.base.address import Address
from coordkit.base.clock import monotonic
from coordkit.base.resolver import Resolver, socket_address
from coordkit.disk.files import RealDirectory
from coordkit.disk.layout import stored_member_id
from coordkit.embed.attach.choice import ConfigValues
from coordkit.embed.attach.directory import SharedDirectory
from coordkit.embed.attach.member_config import given_config, remembered_settings
from coordkit.errors import ConfigurationError, StartupError
from coordkit.server.config import MemberConfig
from coordkit.server.own_identity import take_address
from coordkit.server.own_names import OwnNames
from coordkit.server.sasl import SaslService
from coordkit.server.tls.member_tls import MemberTls

NAME_SECONDS = 5.0  # a machine that has a member already has no need to wait for DNS to learn of it


def vet(directory: SharedDirectory, settings: ConfigValues) -> None:
    """Raise what a member with these settings would. It blocks, and takes nothing from the running one."""
    running, wanted = (
        given_config(directory, remembered_settings(directory)),
        given_config(directory, settings),
    )
    MemberTls(wanted)
    SaslService(wanted)
    _check_data(running, wanted)
    _check_addresses(
        wanted, {address.port for address in (running.listen_address, *_ports(running).values())}
    )


def _check_data(running: MemberConfig, wanted: MemberConfig) -> None:
    logs, wanted_logs = (Path(config.log_dir or config.data_dir).resolve() for config in (running, wanted))
    owner = stored_member_id(RealDirectory(running.data_dir), RealDirectory(logs))
    if owner is not None and wanted.id not in (None, owner):
        raise ConfigurationError(f"id: {running.data_dir} is in use by member {owner}, not {wanted.id}")
    if owner is not None and wanted_logs != logs:
        raise ConfigurationError(f"log_dir: the member is writing its log in {logs}, so that cannot move now")


def _ports(config: MemberConfig) -> dict[str, Address]:
    wanted = {
        "peers": None if config.discover else config.listen_address,
        "clients": config.client_address if config.plain_clients else None,
        "TLS clients": config.secure_client_address,
        "metrics": config.metrics_address,
    }
    return {purpose: address for purpose, address in wanted.items() if address and address.port}


def _check_addresses(config: MemberConfig, ports_to_be_freed: set[int]) -> None:
    deadline = monotonic() + NAME_SECONDS
    names = OwnNames(Resolver(), lambda _: None, lambda: monotonic() > deadline)

    def try_port(address: Address, purpose: str = "peers") -> None:
        port = 0 if address.port in ports_to_be_freed else address.port
        errors = [_bind_error(Address(ip, port)) for ip in names.wait_for(address, purpose)]
        foreign = (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT)
        if refusal := next((error for error in errors if error and error.errno not in foreign), None):
            reason = "the port is in use" if refusal.errno == errno.EADDRINUSE else refusal.strerror
        elif all(errors):
            reason = "it is not this machine's address"
        else:
            return
        raise StartupError(f"cannot listen for {purpose} on {address}: {reason}")

    if config.discover:
        take_address(config, names, try_port)
    for purpose, address in _ports(config).items():
        try_port(address, purpose)


def _bind_error(address: Address) -> OSError | None:
    """It does not listen, so it is in the way of no other newcomer and no member."""
    try:
        family, target = socket_address(address)
        with contextlib.closing(socket.socket(family)) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")
            probe.bind(target)
    except OSError as error:
        return error
    return None
