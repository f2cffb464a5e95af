"""A session's time, which goes on while the machine is suspended, as the ensemble's does.

Event loops run on a clock that stops in a suspend. A session's clock is its loop's plus the time spent
suspended, so a virtual clock stays virtual. A loop's real clock that a test freezes counts as suspended too.
"""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from math import inf

import anyio

from coordkit.base import clock, system
from coordkit.client.runtime import current_loop

# A loop's timers are late by the length of a suspend, so a holder's client looks at the time this often.
HOLDER_LOOKS_EVERY = 0.1
_SHORTEST_SUSPEND = 0.001


class SessionClock:
    def __init__(self, loop_time: Callable[[], float], awake: Callable[[], float] | None) -> None:
        """`awake` is real time without suspends, or None if the loop's time is known to be virtual."""
        self._loop_time = loop_time
        self._suspended = 0.0
        self.longest_wait_of_holder = inf if awake is None else HOLDER_LOOKS_EVERY
        self.now = loop_time
        self._loop_is_real = awake == loop_time
        if awake is not None and system.SINCE_BOOT is not None:
            self.now = self._counting_suspends(loop_time, awake, system.SINCE_BOOT)

    def _counting_suspends(
        self, loop_time: Callable[[], float], awake: Callable[[], float], since_boot: int
    ) -> Callable[[], float]:
        if sys.platform == "win32":
            return loop_time
        # Read in these two orders, a delay between the clocks never looks like a suspend.
        at_start = min(-awake() + time.clock_gettime(since_boot) for _ in range(3))

        if self._loop_is_real:
            return lambda: time.clock_gettime(since_boot) - at_start

        def now() -> float:
            suspended = time.clock_gettime(since_boot) - awake() - at_start
            if suspended - self._suspended > _SHORTEST_SUSPEND:
                self._suspended = suspended
            return loop_time() + self._suspended

        return now

    def on_loop(self, deadline: float) -> float:
        """The same moment by the loop's clock."""
        if self._loop_is_real and deadline != inf:
            return deadline - self.now() + self._loop_time()
        return deadline - self._suspended

    @property
    def loop_is_frozen(self) -> bool:
        return self._loop_is_real and self._loop_time is not clock.monotonic and clock.is_frozen()

    @contextmanager
    def move_on_at(self, deadline: float, shield: bool = False) -> Iterator[None]:
        """As Trio's, and it also works while the loop's timers are frozen."""
        if deadline == inf or not self.loop_is_frozen:
            with anyio.CancelScope(deadline=self.on_loop(deadline), shield=shield):
                yield
            return
        soon, scope = current_loop().soon_from_any_thread, anyio.CancelScope(shield=shield)

        def ring() -> None:
            with suppress(RuntimeError):  # the loop has ended
                soon(scope.cancel)

        timer = threading.Timer(min(deadline - self.now(), threading.TIMEOUT_MAX), ring)
        timer.daemon = True
        timer.start()
        try:
            with scope:
                yield
        finally:
            timer.cancel()
