"""The application's side of an embedded member. Nothing here waits, so async and blocking code share it."""

import inspect
import secrets
from collections import deque
from weakref import WeakKeyDictionary

import attrs

from coordkit.base.address import Address
from coordkit.base.model import digest_id
from coordkit.client.connect import ClientOptions, default_dialer
from coordkit.client.peer_port import peer_port_dialer
from coordkit.embed.background import Background, OnFailure, refuse_under_gevent
from coordkit.embed.child import ChildService
from coordkit.embed.failover import Failover
from coordkit.embed.future import SharedFuture
from coordkit.embed.service import Endpoints, Service
from coordkit.errors import ConfigurationError, OperationTimeoutError
from coordkit.member.status import MemberStatus
from coordkit.server.config import MemberConfig
from coordkit.server.tls.contexts import peer_credentials

EXPLANATION_SECONDS = 0.5  # how long a member that is not ready has to say why


class MemberHost(Background):
    def __init__(self, config: MemberConfig, process: bool, on_failure: OnFailure | None) -> None:
        if not isinstance(config, MemberConfig):
            raise TypeError(f"open_member() takes a MemberConfig, not {type(config).__name__}")
        if inspect.iscoroutinefunction(on_failure):
            raise TypeError("on_failure runs on another thread, so it must be a plain function")
        if not process:
            refuse_under_gevent("a member", "pass process=True")
        super().__init__(config.name, on_failure)
        self.config = config
        self.endpoints = Endpoints(None, None, False, [])
        self._peer_credentials = peer_credentials(config)
        self._clients: WeakKeyDictionary[Failover, ClientOptions] = WeakKeyDictionary()
        self._serving: SharedFuture[None] = self.future()
        self._questions: deque[SharedFuture[MemberStatus]] = deque()
        # Whoever runs a member has its data anyway. Nobody else ever learns this password.
        self._credential = f"embedder:{secrets.token_urlsafe(32)}"
        digests = config.super_digests | {digest_id(self._credential.encode()).id}
        self._service = (ChildService if process else Service)(
            attrs.evolve(config, super_digests=digests), self
        )
        self.start_thread(self._service.run)

    # The service's listener

    def changed(self, endpoints: Endpoints) -> None:
        if self._serving.done and not endpoints.serving:
            self._serving = self.future()
        self.endpoints = endpoints
        for reference in self._clients.keyrefs():  # a copy, since other threads add to it
            if (failover := reference()) is not None:
                self._update_hosts(failover)
        self.started.set_result(None)
        if endpoints.serving:
            self._serving.set_result(None)

    def answered(self, status: MemberStatus) -> None:
        self._questions.popleft().set_result(status)

    # For the application

    @property
    def pid(self) -> int:
        return (isinstance(self._service, ChildService) and self._service.pid) or self._process

    def serving(self) -> SharedFuture[None]:
        self.check()
        return self._serving

    def not_ready(self, timeout: float | None, status: SharedFuture[MemberStatus]) -> OperationTimeoutError:
        problem = (
            (status.result().problem or "it has only just begun") if status.done else "it does not answer"
        )
        return OperationTimeoutError(None, f"{self.name} did not serve within {timeout} s: {problem}")

    def status(self) -> SharedFuture[MemberStatus]:
        answer: SharedFuture[MemberStatus] = self.future()
        self._questions.append(answer)
        self._service.ask_status()
        return answer

    def hosts(self, tls: bool) -> list[Address]:
        """This member first. A server line names one client port, which counts as plain unless none is."""
        endpoints = self.endpoints
        own = endpoints.secure_client_address if tls else endpoints.client_address
        if own is None:
            if not (self.config.plain_clients or self.config.secure_client_address):
                raise ConfigurationError(f"{self.name} has no client port")
            problem = "has no secure_client_address" if tls else "takes only TLS clients, so pass tls="
            raise ConfigurationError(f"{self.name} {problem}")
        return [own] if tls and self.config.plain_clients else [own, *endpoints.other_client_addresses]

    def _way_in(self, options: ClientOptions) -> tuple[Address, ClientOptions]:
        """Where this member takes such a client, and the options to dial it with."""
        if "key_file" in options:
            raise TypeError("a member's client has no option 'key_file'; it uses the member's")
        own = self.endpoints.peer_address
        if (
            own
            and self._peer_credentials
            and not (self.config.plain_clients or _keeps_to_client_ports(options))
        ):
            return own, {**options, "dialer": peer_port_dialer(self._peer_credentials)}
        return self.hosts(bool(options.get("tls")))[0], options

    def client_arguments(self, options: ClientOptions) -> tuple[Failover, ClientOptions]:
        """Open a session with the failover's `connect_string`, then have it `follow` the session."""
        own, dialling = self._way_in(options)
        failover = Failover(own, default_dialer(**dialling))
        self._clients[failover] = options
        self._update_hosts(failover)
        # Waiting for a quorum here would deadlock a rollout that starts one replica at a time.
        defaults: ClientOptions = {"randomize_hosts": False, "connect_timeout": 0}
        return failover, {**defaults, **options, "dialer": options.get("dialer") or failover}

    def _update_hosts(self, failover: Failover) -> None:
        options, endpoints = self._clients[failover], self.endpoints
        if self._peer_credentials and not _keeps_to_client_ports(options):
            others, discover = endpoints.fallback_peer_addresses, endpoints.fallback_discover
            failover.use_peer_ports(self._peer_credentials, others, discover, endpoints.serving)
        else:
            own, *others = self.hosts(bool(options.get("tls")))
            failover.use_client_ports([own, *(a for a in others if a in endpoints.fallback_client_addresses)])

    def admin_arguments(self, options: ClientOptions) -> tuple[str, ClientOptions]:
        """Only this member knows the password."""
        self.check()
        own, options = self._way_in(options)
        return str(own), {**options, "auth_data": [("digest", self._credential)]}

    def stop(self) -> None:
        self._service.stop()

    def finish(self) -> None:
        super().finish()
        if isinstance(self._service, ChildService):
            self._service.kill()  # in case it has not stopped


def _keeps_to_client_ports(options: ClientOptions) -> bool:
    """On the peer port it would lose the identity in its certificate, or go round its own dialer."""
    return bool(options.get("tls") or options.get("dialer"))


class MemberView:
    """What the async and the blocking member share."""

    def __init__(self, host: MemberHost) -> None:
        self._host = host

    @property
    def id(self) -> int:
        """The member's id in its ensemble."""
        member = self._host.endpoints.id
        assert member is not None
        return member

    @property
    def config(self) -> MemberConfig:
        """The settings that it was started with."""
        return self._host.config

    @property
    def pid(self) -> int:
        """The process that the member runs in."""
        return self._host.pid

    @property
    def hosts(self) -> str:
        """A connect string: this member, then the others whose client addresses are known."""
        return ",".join(map(str, self._host.hosts(tls=not self.config.plain_clients)))

    @property
    def serving(self) -> bool:
        """Whether the member is part of a quorum. It never waits, so a readiness probe can use it."""
        return self._host.endpoints.serving and not self._host.stopped.done

    def check(self) -> None:
        """Raise MemberFailedError if the member has stopped."""
        self._host.check()

    def __repr__(self) -> str:
        return f"<Member {self.id} {'serving' if self.serving else 'not serving'}>"
