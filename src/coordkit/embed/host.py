"""The application's side of an embedded member. Nothing here waits, so async and blocking code share it."""

import logging
import os
import secrets
import threading
from collections import deque
from collections.abc import Callable

import attrs

from coordkit.address import Address
from coordkit.client.opening import ClientOptions
from coordkit.embed.child import ChildService
from coordkit.embed.promise import Promise
from coordkit.embed.service import STOP_SECONDS, Presence, Service
from coordkit.errors import ConfigurationError, CoordkitError, MemberFailedError, OperationTimeoutError
from coordkit.model import digest_id
from coordkit.server.config import MemberConfig
from coordkit.server.core.status import MemberStatus

OnFailure = Callable[[CoordkitError], object]

logger = logging.getLogger("coordkit.server")


class Host:
    def __init__(self, config: MemberConfig, process: bool, on_failure: OnFailure | None) -> None:
        if not isinstance(config, MemberConfig):
            raise TypeError(f"open_member() takes a MemberConfig, not {type(config).__name__}")
        self.config = config
        self.started: Promise[None] = Promise()
        self.stopped: Promise[None] = Promise()
        self.presence = Presence(None, None, False, [])
        self._on_failure = on_failure
        self._process = os.getpid()
        self._lock = threading.Lock()
        self._serving: Promise[None] = Promise()
        self._questions: deque[Promise[MemberStatus]] = deque()
        self._ending: CoordkitError | None = None
        # Whoever runs a member has its data anyway. Nobody else ever learns this password.
        self._credential = f"embedder:{secrets.token_urlsafe(32)}"
        digests = config.super_digests | {digest_id(self._credential.encode()).id}
        self._service = (ChildService if process else Service)(
            attrs.evolve(config, super_digests=digests), self
        )
        self._thread = threading.Thread(
            target=self._service.run, name=f"coordkit-member-{config.id}", daemon=True
        )
        self._thread.start()

    # The service's audience

    def changed(self, presence: Presence) -> None:
        self.presence = presence
        self.started.keep(None)
        if presence.serving:
            self._serving.keep(None)
        elif self._serving.done:
            self._serving = Promise()

    def answered(self, status: MemberStatus) -> None:
        self._questions.popleft().keep(status)

    def ended(self, failure: CoordkitError | None) -> None:
        was_running = self.started.done
        with self._lock:
            self._ending = ending = failure or MemberFailedError(f"member {self.config.id} has been closed")
        self.started.fail(ending)
        self._serving.fail(ending)
        for question in self._questions:
            question.fail(ending)
        if failure is None:
            self.stopped.keep(None)
            return
        self.stopped.fail(failure)
        if was_running and self._on_failure:
            try:
                self._on_failure(failure)
            except Exception:
                logger.exception("the on_failure callback of member %d failed", self.config.id)

    # For the application

    @property
    def forked(self) -> bool:
        return os.getpid() != self._process

    @property
    def pid(self) -> int:
        return (isinstance(self._service, ChildService) and self._service.pid) or self._process

    def refuse_if_forked(self) -> None:
        if self.forked:
            raise MemberFailedError(
                f"member {self.config.id} belongs to the parent process; after a fork, use a client"
            )

    def check(self) -> None:
        self.refuse_if_forked()
        if self._ending:
            raise self._ending.with_traceback(None)

    def serving(self) -> Promise[None]:
        serving = self._serving
        self.check()
        return serving

    def not_ready(self, timeout: float | None) -> OperationTimeoutError:
        peers = ", ".join(str(server.address) for server in self.config.peers.values())
        return OperationTimeoutError(
            None, f"member {self.config.id} found no quorum among {peers} within {timeout} s"
        )

    def status(self) -> Promise[MemberStatus]:
        self.refuse_if_forked()
        answer: Promise[MemberStatus] = Promise()
        with self._lock:
            self.check()
            self._questions.append(answer)
            self._service.ask_status()
        return answer

    def hosts(self, tls: bool) -> list[Address]:
        """This member first. A server line names one client port, which counts as plain unless none is."""
        presence = self.presence
        own = presence.secure_client_address if tls else presence.client_address
        if own is None:
            problem = "has no secure_client_address" if tls else "takes only TLS clients, so pass tls="
            raise ConfigurationError(f"member {self.config.id} {problem}")
        return [own] if tls and self.config.plain_clients else [own, *presence.other_client_addresses]

    def client_arguments(self, options: ClientOptions) -> tuple[list[str], ClientOptions]:
        # Waiting for a quorum here would deadlock a rollout that starts one replica at a time.
        defaults: ClientOptions = {"randomize_hosts": False, "connect_timeout": 0}
        return list(map(str, self.hosts(bool(options.get("tls"))))), defaults | options

    def admin_arguments(self, options: ClientOptions) -> tuple[str, ClientOptions]:
        """Only this member knows the password."""
        self.check()
        login: ClientOptions = {"auth_data": [("digest", self._credential)]}
        return str(self.hosts(bool(options.get("tls")))[0]), options | login

    def stop(self) -> float:
        """Begin to stop. Wait for `stopped`, for the seconds returned at most, and then call `finish`."""
        self._service.stop()
        return STOP_SECONDS

    def finish(self) -> None:
        if self.stopped.done:
            if self._thread is not threading.current_thread():
                self._thread.join(1)  # it has only on_failure left to run
            return
        logger.error("member %d did not stop within %g s; its disk may hang", self.config.id, STOP_SECONDS)
        self._on_failure = None
        if isinstance(self._service, ChildService):
            self._service.kill()

    def raise_unreported_failure(self) -> None:
        if self.stopped.done and not self._on_failure and not self.forked:
            self.stopped.result()


class MemberView:
    """What the async and the blocking member share."""

    def __init__(self, host: Host) -> None:
        self._host = host

    @property
    def id(self) -> int:
        return self._host.config.id

    @property
    def config(self) -> MemberConfig:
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
        return self._host.presence.serving and not self._host.stopped.done

    def check(self) -> None:
        """Raise MemberFailedError if the member has stopped."""
        self._host.check()

    def __repr__(self) -> str:
        return f"<Member {self.id} {'serving' if self.serving else 'not serving'}>"
