"""With `discover`, what no setting says: a member's id, and which of the addresses is its own."""

import secrets
from collections.abc import Callable

from coordkit.base.address import Address
from coordkit.disk.files import Directory
from coordkit.disk.layout import stored_member_id
from coordkit.errors import DamagedDataError, StartupError
from coordkit.server.config import MemberConfig
from coordkit.server.own_names import OwnNames
from coordkit.zab.addresses import is_wildcard
from coordkit.zab.membership import MAX_MEMBER_ID, Server


def member_id(config: MemberConfig, data: Directory, logs: Directory) -> int:
    """An id that is not configured belongs to the data directory, so an empty one is a new member."""
    try:
        known = stored_member_id(data, logs) if config.id is None else config.id
    except DamagedDataError:
        known = None  # the member meets the damage again as it reads its files
    return new_member_id() if known is None else known


def new_member_id() -> int:
    return 1 + secrets.randbelow(MAX_MEMBER_ID)


def take_address(config: MemberConfig, names: OwnNames, listen: Callable[[Address], object]) -> Address:
    """Listen for peers, and return where they can call. Replicas on one machine each take a free address."""
    if given := config.peer_listen_address:
        listen(given)
        if is_wildcard(given):
            here = names.listed_here(config.discover)
            return min(here, key=lambda address: address.port != given.port)._replace(port=given.port)
        return names.listed_here([given])[0]
    here = names.listed_here(config.discover)
    *others, last = (address for address in here if (":" in address.host) == (":" in here[0].host))
    for address in others:
        try:
            listen(address)
        except StartupError:
            continue
        return address
    listen(last)
    return last


def own_line(address: Address, client: Address | None) -> Server:
    """A client port on loopback is of no use to other machines."""
    hidden = client is None or (client.is_loopback and not address.is_loopback)
    return Server(address, client_address=None if hidden else client)
