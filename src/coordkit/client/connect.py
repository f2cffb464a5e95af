"""From a connect string and options to a running session."""

import contextlib
import os
import random
import ssl
import uuid
from collections.abc import AsyncIterator, Callable, Sequence
from typing import TypedDict, Unpack

from coordkit.base.model import ACL, OPEN_ACL_UNSAFE
from coordkit.base.peer_tls import PeerCredentials
from coordkit.client.callbacks import Callbacks, CallbackTask
from coordkit.client.core.calls import State
from coordkit.client.core.hosts import parse_hosts
from coordkit.client.core.machine import ClientMachine
from coordkit.client.driver import SessionDriver, plain_task_group
from coordkit.client.link import Dialer, TcpDialer
from coordkit.client.peer_port import peer_port_dialer
from coordkit.client.runtime import Callers, current_loop
from coordkit.client.sasl import SaslOptions, exchanges
from coordkit.client.session import Flag, Session, log
from coordkit.errors import AuthFailedError, ConfigurationError, ConnectionLoss
from coordkit.wire.codes import MAX_FRAME_BYTES

DEFAULT_HOSTS = "127.0.0.1:2181"
DEFAULT_TIMEOUT = 10.0
DEFAULT_FINISH_TIMEOUT = 20.0  # with the close itself, inside the 30 s of Kubernetes and gunicorn
_LONGEST_TIMEOUT = (2**31 - 1) // 1000


class ClientOptions(TypedDict, total=False):
    """The keyword arguments of `connect`. docs/client.md describes them."""

    timeout: float
    """The session timeout to ask for, in seconds. The default is 10, except with `attach`."""
    connect_timeout: float | None
    """Seconds to wait for the first connection: by default `timeout`. 0 does not wait."""
    finish_timeout: float
    """Seconds that closing gives a started job's firing or item to finish. The default is 20."""
    auth_data: Sequence[tuple[str, str | bytes]]
    """Credentials such as `[("digest", "user:password")]`, sent first on every connection."""
    sasl_options: SaslOptions | None
    """A SASL login for every connection, such as `{"mechanism": "GSSAPI"}`."""
    default_acl: Sequence[ACL] | None
    """For nodes created without `acl=`. By default they are open to all."""
    client_id: tuple[int, bytes] | None
    """Another client's `client_id`, to take over its session."""
    read_only: bool
    """Accept a member that has no quorum and serves only reads."""
    randomize_hosts: bool
    """False tries the hosts in the order given."""
    max_request_bytes: int
    """The largest request to send. Raise it along with the servers' limit."""
    tls: ssl.SSLContext | bool | None
    """True for TLS with the system's certificates, or a context of your own."""
    server_hostname: str | None
    """The name to expect in the server's certificate. By default, the host dialled."""
    key_file: str | os.PathLike[str] | None
    """The members' shared key. With it, the hosts are their peer ports."""
    dialer: Dialer | None
    """Replaces the network, for tests."""


def default_dialer(**options: Unpack[ClientOptions]) -> Dialer:
    """The dialer that `connect` would use with these options."""
    if dialer := options.get("dialer"):
        return dialer
    tls = options.get("tls")
    if (key_file := options.get("key_file")) is not None:
        if tls:
            raise ConfigurationError("key_file: give either this or tls, not both")
        return peer_port_dialer(PeerCredentials(os.path.abspath(os.path.expanduser(key_file))))
    if not isinstance(tls, ssl.SSLContext | bool | None):
        raise ConfigurationError(f"tls must be True or an ssl.SSLContext, not {type(tls).__name__}")
    return TcpDialer(
        ssl.create_default_context() if tls is True else tls or None, options.get("server_hostname")
    )


def _machine(hosts: str | Sequence[str], options: ClientOptions) -> ClientMachine:
    if unknown := options.keys() - ClientOptions.__optional_keys__:
        raise TypeError(f"connect() has no option {min(unknown)!r}")
    timeout = options.get("timeout", DEFAULT_TIMEOUT)
    if not isinstance(timeout, int | float) or not 0.001 <= timeout <= _LONGEST_TIMEOUT:
        raise ConfigurationError(
            f"timeout must be a number of seconds from 0.001 to {_LONGEST_TIMEOUT:.0f}, not {timeout!r}"
        )
    if not isinstance(finish := options.get("finish_timeout", 0), int | float) or not finish >= 0:
        raise ConfigurationError(f"finish_timeout must be a number of seconds, not {finish!r}")
    addresses, chroot = parse_hosts(hosts)
    return ClientMachine(
        addresses,
        timeout,
        random.Random(uuid.uuid4().int).random,  # a chaos test seeds uuid4
        chroot=chroot,
        client_id=options.get("client_id"),
        read_only=options.get("read_only", False),
        randomize_hosts=options.get("randomize_hosts", True),
        default_acl=options.get("default_acl") or OPEN_ACL_UNSAFE,
        max_request_bytes=options.get("max_request_bytes", MAX_FRAME_BYTES),
        sasl=exchanges(options.get("sasl_options"), options.get("auth_data", ())),
    )


def _timeout_reporter(machine: ClientMachine) -> Callable[[State], None]:
    asked = shortest = machine.timeout

    def report(_: State) -> None:
        nonlocal shortest
        if machine.timeout < shortest - 0.001:  # it travels in milliseconds
            shortest = machine.timeout
            log.warning(
                "the session timeout is %g s, not the %g s asked for: that is the most that %s allows",
                shortest,
                asked,
                machine.address,
            )

    return report


@contextlib.asynccontextmanager
async def open_session(
    hosts: str | Sequence[str],
    options: ClientOptions,
    threads: tuple[Callers, Callbacks] | None = None,
) -> AsyncIterator[Session]:
    """A session that connects in the background. `threads` stands in for this loop's tasks as its callers."""
    loop = current_loop()
    async with plain_task_group() as tasks:
        on_tasks = CallbackTask(loop, tasks, lambda: session.is_closing)
        callers, callbacks = threads or (loop, on_tasks)
        session: Session = Session(_machine(hosts, options), loop, callers, callbacks.tell)
        session.finish_timeout = options.get("finish_timeout", DEFAULT_FINISH_TIMEOUT)
        session.observers[_timeout_reporter(session.machine)] = None
        driver = SessionDriver(session, default_dialer(**options))
        session.tell_at_once, session.close = callbacks.tell_at_once, driver.close
        tasks.start_soon(driver.run)
        tasks.start_soon(on_tasks.run)
        try:
            yield session
        finally:
            await driver.close()


async def first_connection(session: Session, options: ClientOptions) -> None:
    """Send the credentials ahead of all else, and wait for as long as `connect_timeout` says."""
    machine, timeout = session.machine, options.get("connect_timeout")
    timeout = machine.timeout if timeout is None else timeout
    deadline = session.deadline(timeout)
    changed = Flag()
    logins = [
        session.send(session.requests.add_auth(*login), changed.set)
        for login in options.get("auth_data", ())
        if login[0] != "sasl"
    ]
    machine.refusal.wake = changed.set
    session.observers[changed.set] = None
    try:
        while timeout and not (
            machine.state in (State.CONNECTED, State.READ_ONLY) and all(c.done for c in logins)
        ):
            changed.clear()
            if not await session.wait(changed, deadline):
                raise (AuthFailedError if machine.login_failed else ConnectionLoss)(
                    None, f"could not connect within {timeout:g} s ({machine.last_failures})"
                )
            for login in (*logins, machine.refusal):
                if login.error is not None:
                    raise login.error
    finally:
        del session.observers[changed.set]
