"""What the pure member needs to know. `MemberConfig` validates it."""

import json
import re
from collections.abc import Iterable, Mapping

import attrs

from coordkit.store.versions import NEWEST_RULES
from coordkit.wire.codes import MAX_FRAME_BYTES
from coordkit.zab.discovery import DiscoverySettings
from coordkit.zab.founding import Bootstrap
from coordkit.zab.membership import Server


def _comma_separated(value: str | Iterable[str]) -> frozenset[str]:
    words = value.split(",") if isinstance(value, str) else value
    return frozenset(map(str.strip, words)) - {""}


def _digests(value: str | Iterable[str]) -> frozenset[str]:
    digests = _comma_separated(value)
    if not all(re.fullmatch(r"[^:]+:[A-Za-z0-9+/]{27}=", digest) for digest in digests):
        raise ValueError("each must be user:base64(sha1(user:password))")  # it may be a password: no echo
    return digests


def _schemes(value: str | Iterable[str]) -> frozenset[str]:
    schemes = _comma_separated(value)
    if unknown := schemes - {"digest", "ip", "sasl", "x509"}:
        raise ValueError(f"{min(unknown)!r} is not sasl, x509, digest or ip")
    return schemes


def _passwords(value: str | Mapping[str, str]) -> Mapping[str, str]:
    """Text, as in the environment, is a JSON object: a password may hold any character."""
    try:
        users = json.loads(value) if isinstance(value, str) else value
        if all(user and (user + password).encode() for user, password in users.items()):
            return dict(users)
    except (ValueError, TypeError, AttributeError):
        pass
    raise ValueError('it must map names to passwords, as in {"ann": "secret"}')  # no echo


@attrs.frozen(kw_only=True)
class CommonSettings:
    """The fields that pass unchanged from `MemberConfig` to the member. Times are in seconds."""

    join: bool = False
    """Never found an ensemble: wait for an existing one."""
    bootstrap: Bootstrap = "all"
    """The voters that a new ensemble must have heard to be empty: `"all"` or a `"majority"`."""

    tick: float = 0.5
    """The unit of the limits below. Heartbeats go out twice a tick."""
    init_limit: int = 20
    """Ticks that a sync may go without progress."""
    sync_limit: int = 4
    """Ticks of silence after which a peer counts as gone."""
    min_session_timeout: float = 1.0
    """The shortest session timeout granted."""
    max_session_timeout: float = 60.0
    """The longest session timeout granted."""
    reap_interval: float = attrs.Factory(lambda settings: settings.tick, takes_self=True)
    """The time between sweeps for empty containers and lapsed TTL nodes. By default, a tick."""

    snapshot_count: int = 100_000
    """Writes between snapshots."""
    snapshot_log_bytes: int = 64 << 20
    """Log between snapshots, if that comes first."""
    log_cache_bytes: int = 8 << 20
    """Recent log kept in memory to catch a follower up."""

    rules_version: int = NEWEST_RULES
    """The newest rules that this member offers to move to."""

    # While this member leads, these four hold for the whole ensemble.
    max_tree_bytes: int = 1 << 30
    """Writes that would grow the tree past this are refused."""
    max_path_depth: int = 2000
    """The most names in a new node's path."""
    max_sessions: int = 100_000
    """The most sessions in the ensemble."""
    enforce_quota: bool = True
    """Refuse writes that would pass a hard quota. Otherwise they are only logged."""

    max_request_bytes: int = MAX_FRAME_BYTES
    """The largest request."""
    max_connections: int = 10_000
    """The most client connections to this member."""
    max_connections_per_host: int = 0
    """The most connections from one address. 0 sets no limit of its own."""
    max_watches: int = 1_000_000
    """The most watches on one connection."""
    max_watch_bytes: int = 1 << 30
    """Memory for the watches of all connections together."""
    max_buffered_bytes: int = 256 << 20
    """Memory for the unparsed requests and unread replies of all connections together."""
    handshake_timeout: float = 10.0
    """The time that a new connection has to introduce itself."""

    read_only_mode: bool = False
    """Without a quorum, serve reads to clients that allow it."""
    ttl_nodes: bool = True
    """Allow nodes with a `ttl`."""
    reconfig: bool = True
    """Allow changes of membership."""
    super_digests: frozenset[str] = attrs.field(default=frozenset(), converter=_digests, repr=False)
    """Users who pass every ACL, each as `user:base64(sha1(user:password))`."""
    sasl_users: Mapping[str, str] = attrs.field(factory=dict, converter=_passwords, repr=False)
    """The password of each user who may log in with DIGEST-MD5."""
    sasl_super_users: frozenset[str] = attrs.field(default=frozenset(), converter=_comma_separated)
    """The `sasl` ids that pass every ACL."""
    required_auth: frozenset[str] = attrs.field(default=frozenset(), converter=_schemes)
    """Schemes, such as `"sasl"`. A client must prove an identity in one of them before any other request."""
    # "*" allows all.
    four_letter_words: frozenset[str] = attrs.field(
        default=frozenset({"ruok", "srvr"}), converter=_comma_separated
    )
    """The status commands that are answered."""


@attrs.frozen(kw_only=True)
class Settings(CommonSettings):
    """Adds what is worked out from the rest of a `MemberConfig`."""

    id: int
    discovery: DiscoverySettings | None = None  # with it, `servers` has only this member
    servers: Mapping[int, Server]  # founds the ensemble; afterwards only says whom to dial
    founding_wait: float = 0.0  # after the start, for a call from an ensemble that `servers` does not name
    lone: bool = False  # it has no port, so all its clients are on its machine, and no peer can follow it
    description: Mapping[str, str] = attrs.field(factory=dict)  # extra lines for `conf`
