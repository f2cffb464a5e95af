"""Sends an application's own `attach` and `connect` to a test's ensemble."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, cast
from unittest.mock import patch
from weakref import WeakSet

from coordkit.client import redirect
from coordkit.client.connect import ClientOptions
from coordkit.client.core.hosts import parse_hosts
from coordkit.client.core.machine import ClientMachine
from coordkit.client.redirect import Hosts, Target
from coordkit.errors import ConfigurationError
from coordkit.testing.whereabouts import current_life, own_frame, running_frames

if TYPE_CHECKING:
    from coordkit.ensemble.ensemble import EnsembleView
    from coordkit.testing.virtual import VirtualEnsemble

_OF_THE_REAL_NETWORK = {"tls", "server_hostname", "key_file", "sasl_options"}
BLOCKING = (
    "a blocking client cannot run in virtual time; test it on coord_ensemble, "
    "with @pytest.mark.coord(redirect=True)"
)
REAL_MEMBER = (
    "attach() would start a real member, which virtual time does not wait for. To attach to the test's "
    "ensemble, run the application with coord_sim.spawn(), or add @pytest.mark.coord(redirect=True)"
)
OPENED_EARLIER = (
    "this client does not reach the test's ensemble, because it was opened earlier: at import, in a wider "
    "fixture or in another test. Open it during the test, and clear any cache that keeps it"
)


def _aimed_at(ensemble: "EnsembleView", hosts: Hosts | None, options: ClientOptions) -> Target:
    kept: dict[str, Any] = {name: options[name] for name in options if name not in _OF_THE_REAL_NETWORK}  # type: ignore[literal-required]
    return ensemble.hosts + ("" if hosts is None else parse_hosts(hosts)[1]), cast(ClientOptions, kept)


@contextmanager
def _installed(rule: Callable[[Hosts | None, ClientOptions, bool], Target | None]) -> Iterator[None]:
    redirect.rules.append(rule)
    try:
        yield
    finally:
        redirect.rules.remove(rule)


@contextmanager
def _refusing_older_clients(applies: Callable[[], bool]) -> Iterator[None]:
    """They would change a real ensemble unseen, or wait for ever for that of another test."""
    initialize, submit = ClientMachine.__init__, ClientMachine.submit
    newer: WeakSet[ClientMachine] = WeakSet()

    def initialize_and_note(machine: ClientMachine, *args: Any, **options: Any) -> None:
        initialize(machine, *args, **options)
        newer.add(machine)

    def submit_if_newer(machine: ClientMachine, *args: Any) -> None:
        # What a client does by itself, as for a watch, goes on.
        if machine not in newer and applies() and own_frame(running_frames()):
            raise ConfigurationError(OPENED_EARLIER)
        submit(machine, *args)

    with patch.multiple(ClientMachine, __init__=initialize_and_note, submit=submit_if_newer):
        yield


@contextmanager
def to_real(ensemble: "EnsembleView") -> Iterator[None]:
    """For every thread."""

    def rule(hosts: Hosts | None, options: ClientOptions, blocking: bool) -> Target | None:
        if hosts is not None and set(parse_hosts(hosts)[0]) <= set(ensemble._backend.addresses.values()):
            return None
        return _aimed_at(ensemble, hosts, options)

    with _installed(rule), _refusing_older_clients(lambda: True):
        yield


@contextmanager
def to_virtual(ensemble: "VirtualEnsemble", everybody: bool) -> Iterator[None]:
    """For the ensemble's processes, or for everybody."""
    backend, own_thread = ensemble._backend, threading.get_ident()

    def applies() -> bool:
        return everybody or bool((life := current_life.get()) and life.gate is backend.host.gate)

    def rule(hosts: Hosts | None, options: ClientOptions, blocking: bool) -> Target | None:
        if not applies():
            if hosts is None and not (blocking or current_life.get()) and threading.get_ident() == own_thread:
                raise ConfigurationError(REAL_MEMBER)
            return None
        if blocking:
            raise ConfigurationError(BLOCKING)
        hosts_there, options = _aimed_at(ensemble, hosts, options)
        return hosts_there, {**options, "dialer": backend.dialer(is_attached=hosts is None)}

    # Chaos has patched the same method, so both are undone by one stack.
    backend._resources.enter_context(_refusing_older_clients(applies))
    with _installed(rule):
        yield
