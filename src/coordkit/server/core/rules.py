"""Reads the member lines of reconfig requests for the store."""

from collections.abc import Sequence

from coordkit.errors import ConfigurationError
from coordkit.store.refusal import Refusal
from coordkit.wire.codes import Code
from coordkit.zab.membership import Membership, format_servers, parse_servers

MAX_MEMBERS = 100


def _items(text: str) -> list[str]:
    items = [item.strip() for item in text.replace("\n", ",").split(",") if item.strip()]
    if len(items) > MAX_MEMBERS:
        raise Refusal(Code.BAD_ARGUMENTS)
    return items


class MembershipRules:
    def changed(
        self, current: str, joining: str, leaving: str, replacement: str, in_sync: Sequence[int]
    ) -> str:
        if (replacement and (joining or leaving)) or not all(
            map(str.isascii, (joining, leaving, replacement))
        ):
            raise Refusal(Code.BAD_ARGUMENTS)
        try:
            servers = parse_servers(_items(replacement or current))
            for member in _items(leaving):
                if not member.isdecimal() or len(member) > 10:
                    raise Refusal(Code.BAD_ARGUMENTS)
                servers.pop(int(member), None)
            servers |= parse_servers(_items(joining))
        except ConfigurationError:
            raise Refusal(Code.BAD_ARGUMENTS) from None
        membership = Membership(servers)
        addresses = {server.address for server in servers.values()}
        if not membership.voters or not len(addresses) == len(servers) <= MAX_MEMBERS:
            raise Refusal(Code.BAD_ARGUMENTS)
        if not membership.is_quorum(in_sync):
            raise Refusal(Code.NEW_CONFIG_NO_QUORUM)
        return format_servers(servers)

    def is_voter(self, current: str, member: int) -> bool:
        return member in Membership(parse_servers(current.splitlines())).voters
