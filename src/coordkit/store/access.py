"""ACLs: who may do what. Both ACLs and a connection's identities stay in their wire encoding."""

import ipaddress
import re
from collections.abc import Iterable
from functools import lru_cache

from coordkit.model import ACL, ANYONE, OPEN_ACL_UNSAFE, Id
from coordkit.store.refusal import Refusal
from coordkit.wire.codes import Code
from coordkit.wire.jute import Reader, pack_acl, pack_id, pack_vector

OPEN_ACL = pack_acl(OPEN_ACL_UNSAFE)
SUPER = Id("super", "")
# Every member checks ACLs as it applies a write, so one must never take long. Both count `auth` filled in.
MAX_ACL_ENTRIES = 256
MAX_ACL_BYTES = 32 << 10
_MAX_NETWORK_LENGTH = 64
_PROVEN_SCHEMES = ("digest", "x509")  # the identities that an `auth` entry stands for


def pack_identities(identities: Iterable[Id]) -> bytes:
    return pack_vector([pack_id(identity) for identity in identities])


def read_identities(identities: bytes) -> list[Id]:
    reader = Reader(identities)
    return reader.vector(reader.identity)


@lru_cache(maxsize=1024)
def permissions(acl: bytes, identities: bytes) -> int:
    """All that `acl` grants to `identities`."""
    held = {ANYONE, *read_identities(identities)}
    if SUPER in held:
        return -1
    addresses = [network for scheme, name in held if scheme == "ip" and (network := _network(name))]
    granted = 0
    for perms, identity in Reader(acl).acl():
        if identity.scheme == "ip":
            network = _network(identity.id)
            matches = network is not None and any(address[0] in network for address in addresses)
        else:
            matches = identity in held
        if matches:
            granted |= perms
    return granted


@lru_cache(maxsize=1024)
def _network(text: str) -> ipaddress.IPv4Network | ipaddress.IPv6Network | None:
    # The pattern keeps out what only some versions of `ipaddress` accept: members must all agree.
    if re.fullmatch(r"[0-9A-Fa-f:.]+(/[0-9]{1,3})?", text):
        try:
            return ipaddress.ip_network(text, strict=False)
        except ValueError:
            pass
    return None


def _is_valid(identity: Id) -> bool:
    match identity.scheme:
        case "digest":
            return identity.id.rstrip(":").count(":") == 1
        case "ip":
            return len(identity.id) <= _MAX_NETWORK_LENGTH and _network(identity.id) is not None
        case "x509":
            return "=" in identity.id
    return identity == ANYONE


def resolve(requested: bytes, identities: bytes) -> bytes:
    """The ACL to store for a requested one: checked, without repeats, and with `auth` filled in."""
    if requested == OPEN_ACL:
        return OPEN_ACL
    if len(requested) > MAX_ACL_BYTES:
        raise Refusal(Code.INVALID_ACL)
    entries: list[ACL] = []
    for entry in dict.fromkeys(Reader(requested).acl()):
        if entry.id.scheme == "auth" and (proven := _proven(identities)):
            entries += [ACL(entry.perms, identity) for identity in proven]
        elif _is_valid(entry.id):
            entries.append(entry)
        else:
            raise Refusal(Code.INVALID_ACL)
        if len(entries) > MAX_ACL_ENTRIES:
            raise Refusal(Code.INVALID_ACL)
    if not entries or len(acl := pack_acl(entries)) > MAX_ACL_BYTES:
        raise Refusal(Code.INVALID_ACL)
    return acl


def _proven(identities: bytes) -> list[Id]:
    return [identity for identity in read_identities(identities) if identity.scheme in _PROVEN_SCHEMES]


def without_digests(acl: bytes) -> bytes:
    return pack_acl(
        ACL(perms, Id(scheme, name.partition(":")[0] + ":x" if scheme == "digest" else name))
        for perms, (scheme, name) in Reader(acl).acl()
    )


def read_packed_acl(reader: Reader) -> bytes:
    start = reader.offset
    if reader.data.startswith(OPEN_ACL, start, reader.end):
        reader.offset += len(OPEN_ACL)
        return OPEN_ACL
    reader.acl()
    return reader.data[start : reader.offset]
