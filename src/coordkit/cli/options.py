"""What every command that talks to an ensemble shares."""

import dataclasses
import functools
import math
import os
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import anyio
import click

import coordkit
from coordkit.base.model import path_problem
from coordkit.base.peer_tls import AS_CLIENT, AS_SUPER_USER, PeerCredentials
from coordkit.base.typed_text import slip_in
from coordkit.base.user_files import load_authorities, load_identity, read_text
from coordkit.client.connect import DEFAULT_HOSTS, DEFAULT_TIMEOUT, ClientOptions
from coordkit.client.link import TcpDialer
from coordkit.client.peer_port import peer_port_dialer
from coordkit.client.sasl import SaslOptions
from coordkit.embed.attach.attachment import Attachment
from coordkit.embed.attach.directory import SharedDirectory
from coordkit.errors import ConfigurationError
from coordkit.wire.codes import MAX_FRAME_BYTES


def znode_path(text: str) -> str:
    # Stricter than the client, which takes "" for "/": an unset shell variable must not mean the root.
    path = text if text == "/" else text.removesuffix("/")
    if problem := path_problem(path):
        raise click.BadParameter(f"{text!r} is not a node's path: {problem}")
    return path


def seconds(text: str) -> float:
    number: float = click.FLOAT(text)
    if not 0 <= number < math.inf:
        raise click.BadParameter(f"{text!r} is not a number of seconds")
    return number


_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_OPTIONS: dict[str, dict[str, Any]] = {
    "hosts": {
        "default": DEFAULT_HOSTS,
        "metavar": "HOST:PORT,...",
        "help": "Members, and perhaps a /chroot.",
    },
    "dir": {
        "type": click.Path(file_okay=False),
        "help": "In place of --hosts: attach to this directory's member, and start it if need be.",
    },
    "discover": {
        "metavar": "HOST:PORT,...",
        "help": "In place of --hosts: the members' peer ports, or a name for them. It needs --key-file.",
    },
    "key_file": {
        "type": click.Path(dir_okay=False),
        "help": "The members' shared key. On the command line it makes --hosts peer ports too.",
    },
    "timeout": {
        "type": seconds,
        "default": DEFAULT_TIMEOUT,
        "help": "For connecting, and for the session. With --dir, a session has one only if this is given.",
    },
    "auth": {
        "metavar": "digest|sasl:USER:PASSWORD",
        "help": "Others can see arguments: prefer the variable.",
    },
    "auth_file": {"type": _FILE, "help": "Credentials, one a line."},
    "kerberos": {"is_flag": True, "help": "Log in with the ticket from kinit."},
    "jaas_file": {"type": _FILE, "help": "Log in with SASL as its Client section says."},
    "kerberos_service": {
        "default": "zookeeper",
        "metavar": "NAME",
        "help": "The servers' principal, or its first part.",
    },
    "tls": {"is_flag": True, "help": "Use TLS. The other --tls options imply it."},
    "tls_ca": {"type": _FILE, "help": "Trust these authorities, not the system's."},
    "tls_cert": {"type": _FILE, "help": "This client's certificate."},
    "tls_key": {"type": _FILE, "help": "Its key, if that is a separate file."},
    "max_request_bytes": {
        "type": click.IntRange(1024),
        "default": MAX_FRAME_BYTES,
        "metavar": "N",
        "help": "The servers' jute.maxbuffer.",
    },
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Target:
    """The ensemble that a command works on, and how to reach it."""

    hosts: str
    directory: str | None  # if given, it stands in for `hosts`
    key_file: str | None  # if given, `hosts` are peer ports
    timeout: float
    timeout_given: bool = True
    auth_data: list[tuple[str, str | bytes]] = dataclasses.field(repr=False)
    sasl_options: SaslOptions | None = None
    tls: ssl.SSLContext | None
    max_request_bytes: int

    def dialer(self, *, as_admin: bool = False) -> TcpDialer:
        """For `hosts`."""
        if self.key_file is None:
            return TcpDialer(self.tls)
        return peer_port_dialer(PeerCredentials(self.key_file), AS_SUPER_USER if as_admin else AS_CLIENT)

    @asynccontextmanager
    async def connect(
        self, *, as_admin: bool = False, may_create: bool = False
    ) -> AsyncIterator[coordkit.Client]:
        """With `as_admin`, a directory's owner is a super user, and so is a holder of the key.

        Without `may_create` a directory must be in use, or a mistyped one would be backed up as empty.
        """
        options: ClientOptions = {
            "timeout": self.timeout,
            "auth_data": self.auth_data,
            "sasl_options": self.sasl_options,
            "tls": self.tls,
            "max_request_bytes": self.max_request_bytes,
        }
        if self.directory is None:
            options["dialer"] = self.dialer(as_admin=as_admin)
            async with coordkit.connect(self.hosts, **options) as zk:
                yield zk
        else:
            if not may_create:
                SharedDirectory(self.directory).check_exists()
            if not self.timeout_given:
                del options["timeout"]
            async with Attachment(self.directory, options, visitor=True).open_client() as zk:
                if as_admin:
                    await zk.add_auth(*SharedDirectory(self.directory).admin_login())
                yield zk


def with_target(command: Callable[..., Awaitable[None]]) -> Callable[..., None]:
    """Give `async def command(target, ...)` the shared options, and run it. Put this decorator last."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        shared = {name: arguments.pop(name) for name in _OPTIONS}
        _refuse_slips(shared)
        shared |= _place(*(shared.pop(name) for name in ("hosts", "dir", "discover", "key_file")))
        source = click.get_current_context().get_parameter_source("timeout")
        shared["timeout_given"] = source is not click.core.ParameterSource.DEFAULT
        auth_data = _credentials(shared.pop("auth"), shared.pop("auth_file"))
        shared["sasl_options"] = _sasl(*map(shared.pop, ("kerberos", "jaas_file", "kerberos_service")))
        tls = _tls_context(*(shared.pop(name) for name in ("tls", "tls_ca", "tls_cert", "tls_key")))
        if tls and shared["key_file"] is not None:
            raise click.UsageError("the peer port takes --key-file, and none of the --tls options")
        anyio.run(functools.partial(command, Target(auth_data=auth_data, tls=tls, **shared), **arguments))

    for name, details in reversed(_OPTIONS.items()):
        flag, variable = f"--{name.replace('_', '-')}", f"COORDKIT_{name.upper()}"
        click.option(flag, envvar=variable, show_envvar=True, show_default=True, **details)(run)
    return run


def _is_from_a_variable(name: str) -> bool:
    return click.get_current_context().get_parameter_source(name) is click.core.ParameterSource.ENVIRONMENT


def _refuse_slips(shared: dict[str, Any]) -> None:
    """Another directory or chroot would mean another lock. A list of hosts may be spaced out."""
    for name in filter(_is_from_a_variable, ("hosts", "dir", "discover", "key_file", "kerberos_service")):
        text = shared[name]
        is_list = name == "discover" or (name == "hosts" and "/" not in text)
        if slip := slip_in(" ".join(text.split()) if is_list else text):
            raise ConfigurationError(f"COORDKIT_{name.upper()}: {text!r} has {slip}")


def _place(hosts: str, directory: str | None, discover: str | None, key_file: str | None) -> dict[str, Any]:
    """An option overrides the others' variables. Two of a kind could mean two different locks.

    COORDKIT_DISCOVER and COORDKIT_KEY_FILE also configure a member, so they count only if nothing else does.
    """
    source, sources = click.get_current_context().get_parameter_source, click.core.ParameterSource
    given = (
        [name for name in ("dir", "hosts", "discover") if source(name) is sources.COMMANDLINE]
        or [name for name in ("dir", "hosts") if source(name) is sources.ENVIRONMENT]
        or ["hosts" if discover is None else "discover"]
    )
    if len(given) > 1:
        first, second = (f"--{name} (COORDKIT_{name.upper()})" for name in given[:2])
        raise click.UsageError(f"give either {first} or {second}, not both")
    if given == ["dir"]:
        return {"hosts": hosts, "directory": directory, "key_file": None}
    if given == ["discover"]:
        if key_file is None:
            raise click.UsageError(
                "--discover (COORDKIT_DISCOVER) needs --key-file; or give --hosts or --dir"
            )
        hosts = ",".join((discover or "").replace(",", " ").split())
    elif source("key_file") is not sources.COMMANDLINE:
        key_file = None
    return {"hosts": hosts, "directory": None, "key_file": key_file and os.path.expanduser(key_file)}


def _credentials(auth: str | None, auth_file: Path | None) -> list[tuple[str, str | bytes]]:
    logins = []
    if auth:
        typed = _is_from_a_variable("auth")
        logins.append(_credential(auth, "COORDKIT_AUTH" if typed else "--auth", verbatim=not typed))
    for number, line in enumerate(read_text(auth_file).splitlines() if auth_file else [], 1):
        if line.strip() and not line.lstrip().startswith("#"):
            logins.append(_credential(line.lstrip(), f"{auth_file}, line {number}", verbatim=False))
    return logins


def _credential(text: str, source: str, *, verbatim: bool) -> tuple[str, str | bytes]:
    """Any digest password is accepted, so a slip would silently log in as somebody else."""
    scheme, _, credential = text.partition(":")
    user, colon, password = credential.partition(":")
    if scheme not in ("digest", "sasl") or not colon:
        raise ConfigurationError(
            f"{source}: a credential must have the form digest:USER:PASSWORD or sasl:USER:PASSWORD"
        )
    for part, slip in ("user", slip_in(user)), ("password", slip_in(password, secret=True)):
        if slip and not verbatim:
            raise ConfigurationError(
                f"{source}: the {part} has {slip}. If that is meant, give it with --auth"
            )
    return scheme, credential.encode(errors="surrogateescape")


def _sasl(kerberos: bool, jaas_file: Path | None, service: str) -> SaslOptions | None:
    if kerberos and jaas_file:
        raise click.UsageError("give either --kerberos or --jaas-file, not both")
    if jaas_file:
        return {"jaas_file": jaas_file, "service": service}
    return {"mechanism": "GSSAPI", "service": service} if kerberos else None


def _tls_context(wanted: bool, ca: Path | None, cert: Path | None, key: Path | None) -> ssl.SSLContext | None:
    if key and not cert:
        raise ConfigurationError("--tls-key needs --tls-cert")
    if not (wanted or ca or cert):
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if ca:
        load_authorities(context, "--tls-ca", ca)
    else:
        context.load_default_certs()
    if cert:
        load_identity(context, "--tls-cert", cert, key, os.environ.get("COORDKIT_TLS_KEY_PASSWORD"))
    return context
