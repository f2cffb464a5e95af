"""A lock that its holder keeps only for a set time, unless it renews it."""

from coordkit.client.core.calls import Hold
from coordkit.client.operations import Operations
from coordkit.client.session import Job
from coordkit.errors import ConfigurationError
from coordkit.recipes.contender import Contender
from coordkit.recipes.held import Held
from coordkit.recipes.lock import BaseLock


class HeldLease(Held):
    """A lease that is held. It is lost unless `renew()` is called in time."""

    def __init__(self, contender: Contender, duration: float) -> None:
        super().__init__(contender)
        self._duration = duration
        self._hold.until = self._session.now() + duration
        # Unlike a lock, a lease does not wait for a holder that is stuck.
        self._reactions.append(lambda: self._session.start(self._removal()))

    @property
    def remaining(self) -> float:
        """Seconds until it runs out."""
        return 0.0 if self.lost else max(0.0, self._hold.until - self._session.now())

    def renew(self) -> None:
        """Start the full duration again. It costs no request, and raises LockLostError if it is too late."""
        with self._session.lock:
            self.check()
            self._hold.until = self._session.now() + self._duration

    def _removal(self) -> Job:
        """A thread keeps the node only until the time runs out."""
        if self._threads and self._session.now() < self._hold.until:
            over = self._threads_ended.next_set()
            self._session.hold(
                rest := Hold(self._contender.confirmation, lambda _: over.fire(), self._hold.until)
            )
            yield over
            self._session.machine.unhold(rest)
        yield from self._contender.removal()

    @property
    def _awaits_release(self) -> bool:
        return not self.lost and super()._awaits_release


class Lease(BaseLock[HeldLease]):
    """The time is measured on the holder's own monotonic clock, so no two clocks need agree."""

    def __init__(
        self, zk: Operations, path: str, duration: float, identifier: str | None, timeout: float | None,
        key: str | None,
    ) -> None:  # fmt: skip
        super().__init__(zk, path, identifier, timeout, key=key)
        if not isinstance(duration, int | float) or not duration > 0:
            raise ConfigurationError(f"a lease's duration is a positive number of seconds, not {duration!r}")
        self.duration = duration
        """Seconds for which it is held, from its start or its last renewal."""

    async def _wait_until_held(self, contender: Contender) -> HeldLease:
        await self._await_turn(contender)
        await contender.prove()  # before its time starts
        return HeldLease(contender, self.duration)
