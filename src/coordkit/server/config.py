"""Everything that a member is told before it starts."""

import math
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias

import attrs

from coordkit.base.address import Address, is_ip
from coordkit.errors import ConfigurationError
from coordkit.member.settings import CommonSettings, Settings
from coordkit.store.commands import NO_LIMITS
from coordkit.store.versions import COMMON_RULES, NEWEST_RULES
from coordkit.zab.addresses import check_server
from coordkit.zab.discovery import DiscoverySettings
from coordkit.zab.membership import MAX_MEMBER_ID, MAX_MEMBERS, Server

LOOPBACK = "127.0.0.1"
_PathLike: TypeAlias = str | os.PathLike[str]
_MAY_BE_ZERO = {"snapshots_kept", "max_connections_per_host", "log_cache_bytes"}
_MAX_REQUEST_BYTES = 64 << 20  # with its batch, it must fit in one message between members
_BRIEF_FOUNDING_WAIT_SECONDS = 3.0
_MAX_SESSION_SECONDS = (2**31 - 1) / 1000  # the handshake carries 32 bits of milliseconds


def absolute_path(value: _PathLike) -> Path:
    if not os.fspath(value) or "\0" in os.fspath(value):
        raise ValueError(f"{value!r} is not a path")
    # A later chdir must not move the data, and neither must a directory named "~" below the working one.
    return Path(os.path.expanduser(value)).absolute()


def _optional_path(value: _PathLike | None) -> Path | None:
    return None if value is None else absolute_path(value)


def _address(value: str | tuple[str, int]) -> Address:
    if isinstance(value, tuple):
        value = str(Address(*value))
    if not isinstance(value, str):
        raise ValueError(f"{value!r} is not host:port")
    return Address.parse(value)


def _optional_address(value: str | tuple[str, int] | None) -> Address | None:
    return None if value is None else _address(value)


def _peers(value: Mapping[int, str | Address | Server]) -> Mapping[int, Server]:
    if not isinstance(value, Mapping):
        raise ValueError(f"{value!r} is not a mapping such as {{1: 'host:2888'}}")
    for member in value:
        if type(member) is not int or not 0 <= member <= MAX_MEMBER_ID:
            raise ValueError(f"the id {member!r} is not a whole number from 0 to {MAX_MEMBER_ID}")
    servers = {m: s if isinstance(s, Server) else Server.parse(str(s)) for m, s in sorted(value.items())}
    for server in servers.values():
        Server.parse(str(server))  # it must be readable once it is in the log
    return servers


def discovery_addresses(value: str | Iterable[str | Address] | None) -> tuple[Address, ...]:
    entries = [value] if isinstance(value, Address) else value or ()
    if isinstance(entries, str):
        entries = entries.replace(",", " ").split()
    addresses = tuple(dict.fromkeys(map(_address, entries)))
    if len(addresses) > MAX_MEMBERS:
        raise ValueError(f"an ensemble has at most {MAX_MEMBERS} members")
    for address in addresses:
        check_server(Server(address))
    return addresses


def _own_client_address(config: "MemberConfig") -> Address:
    own = config.peers.get(config.id) if isinstance(config.id, int) else None
    return (own and own.client_address) or Address(LOOPBACK, 0)


def _name_errors(_cls: type, fields: list["attrs.Attribute[Any]"]) -> list["attrs.Attribute[Any]"]:
    def naming(name: str, convert: Callable[..., Any]) -> Callable[[Any], Any]:
        def converter(value: Any) -> Any:
            try:
                return convert(value)
            except (ValueError, TypeError) as error:
                raise ConfigurationError(f"{name}: {error}") from None

        return converter

    return [f.evolve(converter=naming(f.name, f.converter)) if callable(f.converter) else f for f in fields]


@attrs.frozen(kw_only=True, field_transformer=_name_errors)
class MemberConfig(CommonSettings):
    """One member of an ensemble. Times are in seconds; port 0 means any free port."""

    # Who the members are: `id` and `peers`, or else `discover`.
    id: int | None = None
    """This member's key in `peers`. Leave it out with `discover`."""
    peers: Mapping[int, Server] = attrs.field(factory=dict, converter=_peers)
    """Every member by id, this one included, such as `{1: "a:2888", 2: "b:2888"}`."""
    discover: tuple[Address, ...] = attrs.field(default=(), converter=discovery_addresses)
    """A DNS name with a port, or a list of `host:port`, in place of `id` and `peers`."""
    voters: int = 3
    """With `discover`: how many members vote. The others observe."""
    replace_after: float = 30.0
    """With `discover`: the silence after which an observer takes a voter's place."""

    data_dir: Path = attrs.field(converter=absolute_path)
    """Where the member keeps its data."""
    log_dir: Path | None = attrs.field(default=None, converter=_optional_path)
    """A separate place for the log. By default it is in `data_dir`."""
    snapshots_kept: int = 2
    """Older snapshots and their log are purged. 0 keeps all."""

    client_address: Address = attrs.field(
        default=attrs.Factory(_own_client_address, takes_self=True), converter=_address
    )
    """Where clients connect: by default as in this member's server line, or a free loopback port."""
    plain_clients: bool = True
    """False does not open `client_address`. Clients then use `secure_client_address` or the peer port."""
    secure_client_address: Address | None = attrs.field(default=None, converter=_optional_address)
    """Where clients connect with TLS."""
    peer_listen_address: Address | None = attrs.field(default=None, converter=_optional_address)
    """Where to listen for peers, if not at this member's address in `peers`."""
    metrics_address: Address | None = attrs.field(default=None, converter=_optional_address)
    """Where Prometheus scrapes. It needs `coordkit[metrics]`."""

    # Links between members: one shared key file, or certificates, or neither.
    key_file: Path | None = attrs.field(default=None, converter=_optional_path)
    """A file from `coordkit keygen` that all members share."""
    peer_certificate: Path | None = attrs.field(default=None, converter=_optional_path)
    """This member's certificate chain for its peers, in place of `key_file`."""
    peer_private_key: Path | None = attrs.field(default=None, converter=_optional_path)
    """Its key, unless that is in the certificate's file."""
    peer_key_password: str | None = attrs.field(default=None, repr=False)
    """The password of that key, if it is encrypted."""
    peer_ca: Path | None = attrs.field(default=None, converter=_optional_path)
    """The authorities for the peers' certificates."""
    verify_peer_hostnames: bool = True
    """Whether a `peer_certificate` must name its member's host."""
    reverse_peer_lookups: bool = True
    """Whether reverse DNS may match a peer to its wildcard certificate."""
    insecure_peers: bool = False
    """Allow links between machines with neither encryption nor authentication."""

    # The secure client port.
    server_certificate: Path | None = attrs.field(default=None, converter=_optional_path)
    """The certificate chain that clients see."""
    server_private_key: Path | None = attrs.field(default=None, converter=_optional_path)
    """Its key, unless that is in the certificate's file."""
    server_key_password: str | None = attrs.field(default=None, repr=False)
    """The password of that key, if it is encrypted."""
    client_ca: Path | None = attrs.field(default=None, converter=_optional_path)
    """The authorities for clients' certificates."""
    client_auth: Literal["need", "want", "none"] = "need"
    """Whether a client must, may or does not show a certificate."""
    min_client_tls: Literal["TLSv1.2", "TLSv1.3"] = "TLSv1.2"
    """The oldest version of TLS that a client may use."""

    # SASL, beside `sasl_users`.
    jaas_file: Path | None = attrs.field(default=None, converter=_optional_path)
    """A JAAS file with DIGEST-MD5 users, a Kerberos keytab, or both."""
    jaas_section: str = "Server"
    """The section to read in it."""
    kerberos_keytab: Path | None = attrs.field(default=None, converter=_optional_path)
    """This member's Kerberos keys. It needs `coordkit[kerberos]`."""
    kerberos_principal: str | None = None
    """The principal that clients must ask for. By default, any in the keytab."""
    kerberos_remove_host: bool = False
    """Leave the `/host` of a client's principal out of its `sasl` id."""
    kerberos_remove_realm: bool = False
    """Leave the `@REALM` out, if it is this member's own."""

    def __attrs_post_init__(self) -> None:
        for field in attrs.fields(MemberConfig):
            _check_scalar(field, getattr(self, field.name))
        if self.discover:
            self._check_discover()
        else:
            self._check_peers()
        self._check_security()
        if self.min_session_timeout > self.max_session_timeout:
            raise ConfigurationError("min_session_timeout: it is above max_session_timeout")
        if not COMMON_RULES <= self.rules_version <= NEWEST_RULES:
            raise ConfigurationError(f"rules_version: this coordkit offers {COMMON_RULES} to {NEWEST_RULES}")
        for name, most in zip(("max_tree_bytes", "max_path_depth", "max_sessions"), NO_LIMITS, strict=False):
            if getattr(self, name) > most:
                raise ConfigurationError(f"{name}: the limit is {most}")
        if self.max_request_bytes > _MAX_REQUEST_BYTES:
            raise ConfigurationError(f"max_request_bytes: the limit is {_MAX_REQUEST_BYTES}")
        if self.max_buffered_bytes < 2 * self.max_request_bytes:
            raise ConfigurationError("max_buffered_bytes: it must be at least twice max_request_bytes")
        if self.max_session_timeout > _MAX_SESSION_SECONDS:
            raise ConfigurationError(f"max_session_timeout: the limit is {_MAX_SESSION_SECONDS} seconds")

    def _check_discover(self) -> None:
        if self.id is not None or self.peers:
            raise ConfigurationError("discover: it takes the place of id and peers, so leave those out")
        if self.bootstrap != "all":
            raise ConfigurationError(
                "bootstrap: with discover, a new ensemble always waits for every replica"
            )
        if self.voters > MAX_MEMBERS:
            raise ConfigurationError(f"voters: an ensemble has at most {MAX_MEMBERS} members")
        if all(is_ip(address.host) for address in self.discover) and len(self.discover) < self.voters:
            raise ConfigurationError(f"voters: {self.voters} are more than the addresses in discover")
        if self.peer_listen_address and not self.peer_listen_address.port:
            raise ConfigurationError("peer_listen_address: with discover, it needs a port other than 0")

    def _check_peers(self) -> None:
        for name, missing in ("id", self.id is None), ("peers", not self.peers):
            if missing:
                raise ConfigurationError(f"{name}: it is required, unless discover is given")
        if type(self.id) is not int or self.id < 0:
            raise ConfigurationError(f"id: {self.id!r} is not a whole number of at least 0")
        for field in attrs.fields(MemberConfig).voters, attrs.fields(MemberConfig).replace_after:
            if getattr(self, field.name) != field.default:
                raise ConfigurationError(f"{field.name}: it applies only with discover")
        if self.id not in self.peers:
            raise ConfigurationError(f"id: {self.id} is not among the peers, which are {list(self.peers)}")
        if all(server.observer for server in self.peers.values()):
            raise ConfigurationError("peers: all are observers, and an ensemble needs a voter")
        if self.join and len(self.peers) == 1:
            raise ConfigurationError("join: the peers name no other member to join")
        owners: dict[Address, int] = {}
        for member, server in self.peers.items():
            if server.address.port and (owner := owners.setdefault(server.address, member)) != member:
                raise ConfigurationError(f"peers: members {owner} and {member} are both at {server.address}")

    def _check_security(self) -> None:
        if self.key_file and self.peer_certificate:
            raise ConfigurationError("key_file: give either this or peer_certificate, not both")
        if self.insecure_peers and (self.key_file or self.peer_certificate):
            raise ConfigurationError("insecure_peers: it contradicts key_file and peer_certificate")
        if not (self.plain_clients or self.secure_client_address or self.key_file or self.peer_certificate):
            raise ConfigurationError(
                "plain_clients: turning it off needs secure_client_address, key_file or peer_certificate"
            )
        has_sasl = self.sasl_users or self.jaas_file or self.kerberos_keytab
        if self.required_auth == {"sasl"} and not has_sasl:
            raise ConfigurationError("required_auth: nobody could log in without jaas_file or SASL users")
        if self.required_auth == {"x509"} and not self.client_ca:
            raise ConfigurationError("required_auth: nobody could log in without TLS client certificates")
        if self.kerberos_principal and not (self.kerberos_keytab or self.jaas_file):
            raise ConfigurationError("kerberos_principal: it needs kerberos_keytab too")
        # Half a TLS set-up must not end as a plain port.
        for given, needed in [
            ("peer_certificate", "peer_ca"),
            ("peer_ca", "peer_certificate"),
            ("peer_private_key", "peer_certificate"),
            ("secure_client_address", "server_certificate"),
            ("server_certificate", "secure_client_address"),
            ("server_private_key", "server_certificate"),
            ("client_ca", "secure_client_address"),
        ]:
            if getattr(self, given) and not getattr(self, needed):
                raise ConfigurationError(f"{given}: it needs {needed} too")
        if self.secure_client_address and self.client_auth != "none" and not self.client_ca:
            raise ConfigurationError("client_ca: it is needed to check clients, unless client_auth is none")

    @property
    def name(self) -> str:
        """What messages call this member before it has started."""
        return f"the member in {self.data_dir}" if self.id is None else f"member {self.id}"

    @property
    def listen_address(self) -> Address:
        """Where this member listens for its peers. A name in `discover` stands for its own address there."""
        return self.peer_listen_address or (
            self.discover[0] if self.id is None else self.peers[self.id].address
        )

    @property
    def local_client_address(self) -> Address | None:
        """A `;port` in the server line also answers on localhost, where probes expect it."""
        if self.id is None:
            return None
        own, local = self.peers[self.id], Address(LOOPBACK, self.client_address.port)
        if not self.client_address == own.client_address == (own.address.host, local.port):
            return None
        taken = {server.client_address for server in self.peers.values()}
        return local if local.port and taken.isdisjoint({local, Address("localhost", local.port)}) else None

    def _settings(self, found: Mapping[int, Server] | None = None) -> Settings:
        """The part that the pure member needs. With `discover`, `found` has this member's id and line."""
        description = {"dataDir": str(self.data_dir), "dataLogDir": str(self.log_dir or self.data_dir)}
        common = {name: getattr(self, name) for name in attrs.fields_dict(CommonSettings)}
        if self.id is None:
            assert found
            discovery = DiscoverySettings(self.discover, self.voters, self.replace_after, self._redial)
            common["reconfig"] = False  # the leader would undo it
            return Settings(
                id=min(found), servers=found, discovery=discovery, description=description, **common
            )
        return Settings(
            id=self.id,
            servers=self.peers,
            description=description,
            founding_wait=self._founding_wait,
            **common,
        )

    @property
    def _redial(self) -> float:
        """How long another member may take to give up a dead link, and dial again."""
        return (self.sync_limit + 2) * self.tick

    @property
    def _founding_wait(self) -> float:
        """How long members that `peers` does not name, if any were added, may take to call this one."""
        if self.id is None or not self.peers[self.id].address.port:
            return 0.0
        if self.reconfig and (self.super_digests or self.sasl_super_users):
            return self._redial
        # It cannot grow under these settings, but a lone member may have grown under others.
        return min(self._redial, _BRIEF_FOUNDING_WAIT_SECONDS) if len(self.peers) == 1 else 0.0

    @property
    def _secrets(self) -> list[str]:
        """The names of the secret fields that are set."""
        return [
            field.name for field in attrs.fields(type(self)) if not field.repr and getattr(self, field.name)
        ]

    def to_dict(self) -> dict[str, Any]:
        """Values that JSON can carry, secrets included. `from_dict` reads them back."""
        from coordkit.server import config_sources

        return config_sources.unstructure(self)

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """Read what `to_dict` returns, or the same with text for numbers and flags."""
        from coordkit.server import config_sources

        return config_sources.structure(cls, values)

    @classmethod
    def from_env(cls, prefix: str = "COORDKIT_", **overrides: Any) -> Self:
        """Read each field from its upper-case name: COORDKIT_ID=1, COORDKIT_PEERS=1=a:2888,2=b:2888."""
        from coordkit.server import config_sources

        return config_sources.read_env(cls, prefix, overrides)

    @classmethod
    def from_toml(cls, path: _PathLike, table: str = "", **overrides: Any) -> Self:
        """Read a table such as "tool.app": by default [coordkit], or the whole file if it has none."""
        from coordkit.server import config_sources

        return config_sources.read_toml(cls, Path(path), table, overrides)


def _check_scalar(field: "attrs.Attribute[Any]", value: Any) -> None:
    if field.type in (str, str | None) and not isinstance(value, str | None):
        raise ConfigurationError(f"{field.name}: it must be text")  # a password: no echo
    expected = None
    if field.type is bool and not isinstance(value, bool):
        expected = "true or false"
    elif field.type is int:
        least = 0 if field.name in _MAY_BE_ZERO else 1
        if type(value) is not int or value < least:
            expected = f"a whole number of at least {least}"
    elif field.type is float and not (type(value) in (int, float) and 0 < value < math.inf):
        expected = "a positive number"
    elif getattr(field.type, "__origin__", None) is Literal:
        choices = getattr(field.type, "__args__", ())
        expected = None if value in choices else f"one of {', '.join(choices)}"
    if expected:
        raise ConfigurationError(f"{field.name}: {value!r} is not {expected}")
