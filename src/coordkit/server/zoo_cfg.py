"""ZooKeeper's configuration file, with ZooKeeper's defaults, as a MemberConfig."""

import difflib
import logging
import os
import re
from pathlib import Path
from typing import Any

from coordkit.base.address import Address
from coordkit.base.user_files import read_text
from coordkit.errors import ConfigurationError
from coordkit.server.config import LOOPBACK, MemberConfig, discovery_addresses
from coordkit.server.properties import Properties
from coordkit.zab.membership import MAX_MEMBER_ID, Server

logger = logging.getLogger("coordkit.server")

_SECURITY_KEY = re.compile(
    r"ssl|tls|sasl|kerberos|jaas|kinit|auth|secur|skipACL|superUser|portUnification|certReload|audit|fips",
    re.IGNORECASE,
)
_QUORUM_KEY = re.compile(r"(group|weight)\.|oraclePath")
_MEMBERSHIP_KEYS = ("server.N", "dynamicConfigFile", "coordkit.join", "coordkit.discover")
_TYPO_LIKENESS = 0.85
_OFF = {"", "false", "no"}
_BUILT_IN_PROVIDER = re.compile(
    r"org\.apache\.zookeeper\.server\.auth\.(X509|Digest|IP)AuthenticationProvider"
)
_SASL_PROVIDER = "org.apache.zookeeper.server.auth.SASLAuthenticationProvider"
_TLS_VERSIONS = ("TLSv1.2", "TLSv1.3")
# For MemberConfig's own errors, which name its fields.
_KEY_OF_FIELD = {
    "id": "myid",
    "peers": "server.N",
    "join": "coordkit.join",
    "discover": "coordkit.discover",
    "voters": "coordkit.voters",
    "replace_after": "coordkit.replaceAfterMs",
    "peer_listen_address": "coordkit.peerListenAddress",
    "bootstrap": "coordkit.bootstrap",
    "key_file": "coordkit.keyFile",
    "insecure_peers": "coordkit.insecurePeers",
    "peer_certificate": "ssl.quorum.keyStore.location",
    "super_digests": "DigestAuthenticationProvider.superDigest",
    "jaas_file": "coordkit.jaasFile",
    "required_auth": "enforce.auth.schemes",
    "min_session_timeout": "minSessionTimeout",
    "max_session_timeout": "maxSessionTimeout",
}


def read_zoo_cfg(path: str | os.PathLike[str]) -> MemberConfig:
    """As in ZooKeeper, relative paths in the file start from the working directory."""
    cfg = Properties(Path(path))
    try:
        fields = _storage(cfg) | _timing(cfg) | _limits(cfg) | _features(cfg) | _peer_security(cfg)
        fields |= _discovery(cfg) | _authentication(cfg)
        if fields["discover"]:
            fields |= _listeners(cfg, Server(fields["discover"][0]))
        else:
            fields |= _members(cfg, fields["data_dir"])
            fields |= _listeners(cfg, fields["peers"][fields["id"]])
        if fields["secure_client_address"]:
            fields |= _client_security(cfg)
        _judge_leftovers(cfg, path)
        return _build(fields)
    except ConfigurationError as error:
        raise ConfigurationError(f"{path}: {error}") from None


def _build(fields: dict[str, Any]) -> MemberConfig:
    try:
        return MemberConfig(**{name: value for name, value in fields.items() if value is not None})
    except ConfigurationError as error:
        message = re.sub(r"^\w+|\w+_\w+", lambda name: _KEY_OF_FIELD.get(name[0], name[0]), str(error))
        raise ConfigurationError(message) from None


def _storage(cfg: Properties) -> dict[str, Any]:
    data_dir = cfg.path("dataDir")
    if data_dir is None:
        raise ConfigurationError("dataDir: it is required")
    kept = cfg.number("autopurge.snapRetainCount", least=0)
    interval = cfg.text("autopurge.purgeInterval")
    if interval is not None and not re.fullmatch(r"-?[0-9]+(ms|[smhd])?", interval, re.IGNORECASE):
        raise ConfigurationError(f"autopurge.purgeInterval: {interval!r} is not a number of hours")
    never_purge = interval is not None and re.match(r"-|0+(?![0-9])", interval)
    log_kib = cfg.number("snapSizeLimitInKb", least=-1)
    return {
        "data_dir": data_dir,
        "log_dir": cfg.path("dataLogDir"),
        "snapshots_kept": 0 if never_purge else None if kept is None else max(kept, 3),  # ZooKeeper's floor
        "snapshot_count": cfg.number("snapCount"),
        "snapshot_log_bytes": log_kib << 10 if log_kib and log_kib > 0 else None,
        "log_cache_bytes": cfg.number("coordkit.logCacheBytes", least=0),
    }


def _timing(cfg: Properties) -> dict[str, Any]:
    tick_ms = cfg.number("tickTime") or 3000

    def session_timeout(key: str, default_ticks: int) -> float:
        if cfg.left.get(key) == "-1":
            del cfg.left[key]
        return cfg.seconds(key) or default_ticks * tick_ms / 1000

    return {
        "tick": tick_ms / 1000,
        "init_limit": cfg.number("initLimit"),
        "sync_limit": cfg.number("syncLimit"),
        "min_session_timeout": session_timeout("minSessionTimeout", 2),
        "max_session_timeout": session_timeout("maxSessionTimeout", 20),
        "reap_interval": cfg.seconds("znode.container.checkIntervalMs") or 60.0,
        "handshake_timeout": cfg.seconds("coordkit.handshakeTimeoutMs"),
    }


def _limits(cfg: Properties) -> dict[str, Any]:
    per_host = cfg.number("maxClientCnxns", least=0)
    return {
        "max_connections_per_host": 60 if per_host is None else per_host,
        "max_connections": cfg.number("maxCnxns", least=0) or None,
        "max_request_bytes": cfg.number("jute.maxbuffer"),
        "max_tree_bytes": cfg.number("coordkit.maxTreeBytes", most=2**50),
        "max_path_depth": cfg.number("coordkit.maxPathDepth"),
        "max_sessions": cfg.number("coordkit.maxSessions"),
        "enforce_quota": cfg.flag("enforceQuota"),
        "rules_version": cfg.number("coordkit.rulesVersion"),
        "max_watches": cfg.number("coordkit.maxWatches"),
        "max_watch_bytes": cfg.number("coordkit.maxWatchBytes", most=2**40),
        "max_buffered_bytes": cfg.number("coordkit.maxBufferedBytes", most=2**40),
    }


def _features(cfg: Properties) -> dict[str, Any]:
    read_only = cfg.flag("readonlymode.enabled")
    always_allowed = {"srvr", "isro"} if read_only else {"srvr"}
    cfg.choice("DigestAuthenticationProvider.enabled", ["true"])
    cfg.choice("DigestAuthenticationProvider.digestAlg", ["SHA1", "SHA-1"])
    return {
        "read_only_mode": read_only,
        "ttl_nodes": cfg.flag("extendedTypesEnabled"),
        "reconfig": cfg.flag("reconfigEnabled"),
        "four_letter_words": cfg.words("4lw.commands.whitelist") | always_allowed,
        "super_digests": cfg.text("DigestAuthenticationProvider.superDigest"),
        "join": cfg.flag("coordkit.join"),
        "bootstrap": cfg.choice("coordkit.bootstrap", ("all", "majority")) or "all",
    }


def _discovery(cfg: Properties) -> dict[str, Any]:
    text = cfg.text("coordkit.discover")
    try:
        addresses = discovery_addresses(text)
    except ValueError as error:
        raise ConfigurationError(f"coordkit.discover: {error}") from None
    if text is not None and not addresses:  # an unset variable in a template must not leave a lone member
        raise ConfigurationError("coordkit.discover: it is empty")
    if addresses and (_take_servers(cfg) or cfg.path("dynamicConfigFile")):
        raise ConfigurationError("coordkit.discover: it takes the place of the server.N lines")
    return {
        "discover": addresses,
        "voters": cfg.number("coordkit.voters"),
        "replace_after": cfg.seconds("coordkit.replaceAfterMs"),
    }


def _members(cfg: Properties, data_dir: Path) -> dict[str, Any]:
    servers = _take_servers(cfg)
    if dynamic_path := cfg.path("dynamicConfigFile"):
        if servers:
            raise ConfigurationError("dynamicConfigFile: the server.N lines belong in that file alone")
        dynamic = Properties(dynamic_path)
        servers = _take_servers(dynamic)
        dynamic.text("version")
        if dynamic.left or not servers:
            raise ConfigurationError(f"dynamicConfigFile: {dynamic_path} must hold server.N lines only")
    member = _read_myid(data_dir / "myid") if len(servers) > 1 or (data_dir / "myid").exists() else None
    if member is None:
        member = next(iter(servers), 1)
    servers = servers or {member: Server(Address(LOOPBACK, 0))}
    if member not in servers:
        raise ConfigurationError(f"{data_dir / 'myid'} says {member}, but there is no server.{member} line")
    peer_type = cfg.choice("peerType", ("participant", "observer"))
    if peer_type and (peer_type == "observer") != servers[member].observer:
        # The others count votes by the server lines, so those win, as in ZooKeeper.
        logger.warning("peerType=%s is overruled by server.%d=%s", peer_type, member, servers[member])
    return {"id": member, "peers": servers}


def _take_servers(cfg: Properties) -> dict[int, Server]:
    servers = {}
    # A mistyped line is caught too: skipping it could leave a member that elects itself.
    for key in [key for key in cfg.left if re.match(r"\W*servers?(\b|[0-9_])", key, re.IGNORECASE)]:
        found = re.fullmatch(r"server\.([0-9]{1,10})", key)
        if found is None or int(found[1]) > MAX_MEMBER_ID or int(found[1]) in servers:
            raise ConfigurationError(f"{key!r} is not server.N, with its own N from 0 to {MAX_MEMBER_ID}")
        try:
            servers[int(found[1])] = Server.parse(cfg.left.pop(key))
        except ConfigurationError as error:
            raise ConfigurationError(f"{key}: {error}") from None
    return servers


def _read_myid(path: Path) -> int:
    text = read_text(path).strip()
    if not re.fullmatch(r"[0-9]{1,10}", text):
        raise ConfigurationError(f"{path} must hold this member's number, not {text[:40]!r}")
    return int(text)


def _listeners(cfg: Properties, own: Server) -> dict[str, Any]:
    plain = _listener(cfg, "clientPort", own)
    secure = _listener(cfg, "secureClientPort", None)
    peer = cfg.address("coordkit.peerListenAddress")
    if cfg.flag("quorumListenOnAllIPs") and peer is None:
        peer = Address("::" if ":" in own.address.host else "0.0.0.0", own.address.port)
    metrics = cfg.address("coordkit.metricsAddress")
    if metrics is None and cfg.left.get("metricsProvider.className", "").endswith(
        "PrometheusMetricsProvider"
    ):
        cfg.text("metricsProvider.className")
        port = cfg.number("metricsProvider.httpPort", 0, 0xFFFF)
        metrics = Address(cfg.host("metricsProvider.httpHost") or LOOPBACK, 7000 if port is None else port)
    return {
        "client_address": plain,
        "plain_clients": plain is not None or secure is None,
        "secure_client_address": secure,
        "peer_listen_address": peer,
        "metrics_address": metrics,
    }


def _listener(cfg: Properties, key: str, own: Server | None) -> Address | None:
    port, host = cfg.number(key, 0, 0xFFFF), cfg.host(f"{key}Address")
    if own and (advertised := own.client_address):
        if host is None and advertised.host == own.address.host and not advertised.is_loopback:
            _warn_of_narrower_port(key, f"{advertised} and on localhost")
        if port not in (None, advertised.port):
            raise ConfigurationError(f"{key}: {port} differs from {advertised} in this member's server line")
        return Address(host or advertised.host, advertised.port)
    if port is None and host is not None:
        raise ConfigurationError(f"{key}Address: it needs {key} too")
    if port is not None and host is None:
        _warn_of_narrower_port(key, f"{LOOPBACK}:{port}")
    return None if port is None else Address(host or LOOPBACK, port)


def _warn_of_narrower_port(key: str, where: str) -> None:
    logger.warning(
        "%s is open only on %s, where ZooKeeper would use every interface; %sAddress=0.0.0.0 does that",
        key,
        where,
        key,
    )


def _peer_security(cfg: Properties) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "key_file": cfg.path("coordkit.keyFile"),
        "insecure_peers": cfg.flag("coordkit.insecurePeers"),
    }
    tls = cfg.flag("sslQuorum")
    if tls and (not fields["key_file"] or "ssl.quorum.keyStore.location" in cfg.left):
        _lowest_tls_version(cfg, "ssl.quorum")  # members always agree on 1.3
        cfg.choice("ssl.quorum.clientAuth", ["need"])
        fields |= {
            "peer_certificate": _pem_store(cfg, "ssl.quorum.keyStore"),
            "peer_key_password": _password(cfg, "ssl.quorum.keyStore"),
            "peer_ca": _trust_store(cfg, "ssl.quorum.trustStore"),
            "verify_peer_hostnames": cfg.flag("ssl.quorum.hostnameVerification", default=True),
            # With true, ZooKeeper also accepts a dialled peer by its reverse name, which coordkit never does.
            "reverse_peer_lookups": not cfg.choice("ssl.quorum.allowReverseDnsLookup", ["false"]),
        }
    return fields


def _authentication(cfg: Properties) -> dict[str, Any]:
    own, javas = cfg.path("coordkit.jaasFile"), cfg.path("java.security.auth.login.config")
    require_sasl, enforce = cfg.flag("sessionRequireClientSASLAuth"), cfg.flag("enforce.auth.enabled")
    schemes = cfg.words("enforce.auth.schemes")
    if enforce and not (schemes or require_sasl):
        raise ConfigurationError("enforce.auth.enabled: it needs enforce.auth.schemes too")
    providers = [k for k, v in cfg.left.items() if k.startswith("authProvider.") and v == _SASL_PROVIDER]
    for key in [*providers, *["sessionRequireClientSASLAuth"] * require_sasl]:
        cfg.text(key)
        if not (own or javas):
            raise ConfigurationError(
                f"{key}: add coordkit.jaasFile=PATH, which Java gets as -Djava.security.auth.login.config"
            )
    cfg.text("jaasLoginRenew")  # a member needs no ticket of its own
    super_password = cfg.verbatim("SASLAuthenticationProvider.superPassword", secret=True)
    super_keys = ["superUser", *(key for key in cfg.left if key.startswith("superUser."))]
    return {
        "jaas_file": own or javas,
        "jaas_section": cfg.text("sasl.serverconfig"),
        "sasl_users": {"super": super_password} if super_password else None,
        "sasl_super_users": [cfg.verbatim(key) or "" for key in super_keys],
        "required_auth": {"sasl"} if require_sasl else schemes if enforce else None,
        "kerberos_remove_host": cfg.flag("kerberos.removeHostFromPrincipal"),
        "kerberos_remove_realm": cfg.flag("kerberos.removeRealmFromPrincipal"),
    }


def _client_security(cfg: Properties) -> dict[str, Any]:
    client_auth = cfg.choice("ssl.clientAuth", ("need", "want", "none")) or "need"
    cfg.flag("ssl.hostnameVerification")  # it is about servers' names, which clients check
    cfg.flag("ssl.allowReverseDnsLookup")  # likewise
    cfg.choice("ssl.authProvider", ["x509"])
    trusts = client_auth != "none" or "ssl.trustStore.location" in cfg.left
    return {
        "server_certificate": _pem_store(cfg, "ssl.keyStore"),
        "server_key_password": _password(cfg, "ssl.keyStore"),
        "client_ca": _trust_store(cfg, "ssl.trustStore") if trusts else None,
        "client_auth": client_auth,
        "min_client_tls": _lowest_tls_version(cfg, "ssl"),
    }


def _pem_store(cfg: Properties, store: str) -> Path:
    kind, path = cfg.choice(f"{store}.type", ["PEM"]), cfg.path(f"{store}.location")
    if path is None:
        raise ConfigurationError(f"{store}.location: TLS is turned on, so it is required")
    if kind is None and path.suffix.lower() in (".jks", ".p12", ".pfx", ".bcfks"):
        raise ConfigurationError(f"{store}.location: only PEM files are supported, so convert {path}")
    return path


def _trust_store(cfg: Properties, store: str) -> Path:
    _password(cfg, store)  # PEM certificates are never encrypted
    return _pem_store(cfg, store)


def _password(cfg: Properties, store: str) -> str | None:
    password, path = cfg.text(f"{store}.password"), cfg.path(f"{store}.passwordPath")
    return read_text(path).rstrip("\r\n") if path else password


def _lowest_tls_version(cfg: Properties, prefix: str) -> str:
    protocol = cfg.choice(f"{prefix}.protocol", ("TLS", *_TLS_VERSIONS))
    enabled = cfg.words(f"{prefix}.enabledProtocols") or {
        protocol if protocol in _TLS_VERSIONS else "TLSv1.2"
    }
    if enabled.isdisjoint(_TLS_VERSIONS):
        raise ConfigurationError(f"{prefix}.enabledProtocols: it must name {' or '.join(_TLS_VERSIONS)}")
    return min(enabled.intersection(_TLS_VERSIONS))


def _judge_leftovers(cfg: Properties, path: str | os.PathLike[str]) -> None:
    """Values are never shown: they may be passwords."""
    for key, value in cfg.left.items():
        if meant := _misspelled_membership_key(key):
            raise ConfigurationError(f"{key!r} is unknown; did you mean {meant}?")
        if key.lower().startswith("coordkit"):
            close = difflib.get_close_matches(key, cfg.known, 1)
            raise ConfigurationError(f"{key!r} is unknown" + "".join(f"; did you mean {k}?" for k in close))
        if _QUORUM_KEY.match(key):
            raise ConfigurationError(f"{key!r} is not supported: a quorum is always a majority of the voters")
        if _SECURITY_KEY.search(key) and not _is_harmless(key, value):
            raise ConfigurationError(f"{key!r} is a security setting that coordkit cannot honour{_why(key)}")
    for key in cfg.left:
        close = difflib.get_close_matches(key.removeprefix("zookeeper."), cfg.known, 1, _TYPO_LIKENESS)
        hint = "".join(f"; did you mean {known}?" for known in close)
        logger.warning("%s: %r means nothing to coordkit and is ignored%s", path, key, hint)


def _misspelled_membership_key(key: str) -> str | None:
    """Skipping one of these would leave a member that founds an empty ensemble of its own."""
    name = re.sub(r"[0-9]+$", "N", key.removeprefix("zookeeper."))
    name = f"coordkit.{name}" if name in ("join", "discover") else name
    return next(iter(difflib.get_close_matches(name, _MEMBERSHIP_KEYS, 1, _TYPO_LIKENESS)), None)


def _is_harmless(key: str, value: str) -> bool:
    return (
        value.lower() in _OFF
        or key.startswith("admin.")  # there is no admin server to protect
        or (key.startswith("authProvider.") and _BUILT_IN_PROVIDER.fullmatch(value) is not None)
    )


def _why(key: str) -> str:
    if re.fullmatch(r"ssl\.(quorum\.)?(keyStore|trustStore)\.(location|type|password|passwordPath)", key):
        return f" without {'sslQuorum=true' if 'quorum' in key else 'secureClientPort'}"
    if key == "requireClientAuthScheme":
        return "; ZooKeeper ignores it, so remove it, or write sessionRequireClientSASLAuth=true"
    return ""
