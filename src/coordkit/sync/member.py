"""One member inside a blocking application."""

from typing import Unpack

from coordkit.client.connect import ClientOptions
from coordkit.embed.background import OnFailure, Running
from coordkit.embed.host import EXPLANATION_SECONDS, MemberHost, MemberView
from coordkit.embed.member import Member as AsyncMember
from coordkit.member.status import MemberStatus
from coordkit.server.config import MemberConfig
from coordkit.sync.bridge import SyncWrapper, blocking
from coordkit.sync.client import Client, connect
from coordkit.sync.loops import on_a_loop
from coordkit.sync.origin import Origin


class Member(MemberView, Running, SyncWrapper[AsyncMember]):
    """The methods of `coordkit.Member` without `await`. Any number of threads may share it."""

    def __init__(self, host: MemberHost) -> None:
        MemberView.__init__(self, host)
        SyncWrapper.__init__(self, AsyncMember(host), on_a_loop)
        Running.__init__(self, host)

    hand_over = blocking(AsyncMember.hand_over)
    reconfigure = blocking(AsyncMember.reconfigure)
    backup = blocking(AsyncMember.backup)

    def ready(self, timeout: float | None = None) -> None:
        """Wait until the member is part of a quorum."""
        serving = self._host.serving()
        if not serving.block(timeout):
            (status := self._host.status()).block(EXPLANATION_SECONDS)
            raise self._host.not_ready(timeout, status)
        serving.result()

    def status(self) -> MemberStatus:
        """What the member says about itself and its ensemble."""
        return self._host.status().get_blocking()

    def wait(self, timeout: float | None = None) -> bool:
        """Sleep until the member is closed (True) or the timeout passes. Raises at once if it fails."""
        self._host.refuse_if_forked()
        if stopped := self._host.stopped.block(timeout):
            self._host.stopped.result()
        return stopped

    def client(self, **options: Unpack[ClientOptions]) -> Client:
        """A client of this member that fails over to the others. Opening it does not wait for a quorum."""
        failover, arguments = self._host.client_arguments(options)
        client = connect(failover.connect_string(), **arguments)
        failover.follow(client._session)
        return client._made_by(Origin(self.client, (), options))


def open_member(
    config: MemberConfig, *, process: bool = False, on_failure: OnFailure | None = None
) -> Member:
    """Run a member on a thread, or in a child process. Use it in a `with` block, or `close()` it.

    This waits for the ports and the data, but not for a quorum. If the member fails, its methods and the end
    of the block raise MemberFailedError. With `on_failure`, that is called at once, on another thread.
    """
    return Member(MemberHost(config, process, on_failure))
