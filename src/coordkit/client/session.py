"""What callers and recipes do with the state machine: send calls, wait, and leave jobs behind.

All state is guarded by `lock`. Tasks of the client's own loop need not take it. A thread holds it
while it runs the client's code and drops it while it waits, so it behaves just like a task.
"""

import logging
import os
import threading
from collections.abc import Awaitable, Callable, Generator, Sequence
from math import inf
from numbers import Real
from typing import Any, NoReturn, TypeVar

from coordkit.client.core.calls import Call, Hold, Lapse, Notice, Signal, State, Watcher
from coordkit.client.core.machine import ClientMachine
from coordkit.client.fence import fences, fencing
from coordkit.client.link import Link
from coordkit.client.runtime import Callers, Loop
from coordkit.client.session_clock import SessionClock
from coordkit.errors import ConnectionClosedError, NotReadOnlyCallError, OperationTimeoutError
from coordkit.wire.codes import Op

T = TypeVar("T")
Job = Generator[Signal, None, None]
"""Work that goes on without a caller. It yields what it waits for, and cannot be cancelled."""

log = logging.getLogger("coordkit.client")

# Enough to keep the member busy while the next are made.
CALLS_A_SEND = 64


class Flag:
    """An event that can be cleared. Its `set` also serves as a watcher."""

    __slots__ = ("is_set", "waiters")

    def __init__(self, is_set: bool = False) -> None:
        self.is_set = is_set
        self.waiters: list[Signal] = []

    def set(self, _: object = None) -> None:
        self.is_set = True
        for waiter in self.waiters:
            waiter.fire()

    def clear(self) -> None:
        self.is_set = False

    def next_set(self) -> Signal:
        """For a job to wait on."""
        self.waiters.append(signal := Signal())
        return signal


class Session:
    def __init__(
        self,
        machine: ClientMachine,
        loop: Loop,
        callers: Callers,
        tell: Callable[[Callable[[Any], object], Any], None],
    ) -> None:
        self.machine = machine
        self.requests = machine.requests
        self.loop = loop
        self.clock = SessionClock(loop.now, loop.awake)
        self.now = self.clock.now
        self.callers = callers
        self.tell = tell  # runs a user's callback later, in order, where it may call the client
        self.lock = threading.RLock()
        self.link: Link | None = None
        self.observers: dict[Callable[[State], object], None] = {}
        self.stalls = 0  # how often the process stood still for long enough to endanger a hold
        self.is_closing = False
        self.finish_timeout = 0.0
        self.finishers: dict[Callable[[], bool], None] = {}  # each stops taking work, and says if it has any
        self.open_blocks = 0  # `with` blocks of holders
        # `open_session` and the driver fill these in.
        self.tell_at_once = tell  # the same as `tell`, but it waits behind no other callback
        self.close: Callable[[], Awaitable[None]]
        self.steer: Callable[[Any], None] = lambda effect: None
        self.hang_up: Callable[[str], None] = lambda reason: None
        self.timer_due = -inf
        self.wake_timer: Callable[[], object] = lambda: None
        self._process, self._thread = os.getpid(), threading.get_ident()
        self._flush_due = False
        self._dispatching = False
        self._sleepers: dict[Signal, None] = {}

    @property
    def forked(self) -> bool:
        return os.getpid() != self._process

    @property
    def is_outside_loop(self) -> bool:
        """Whether a thread calls the async client, as a plain function does that `run` was given."""
        return not self.callers.blocking and threading.get_ident() != self._thread

    def from_any_thread(self, function: Callable[[], object]) -> None:
        """Call it at once if this thread may touch the session, and otherwise on its loop."""
        if not self.is_outside_loop:
            function()
        elif self.machine.state is not State.CLOSED:
            self.loop.soon_from_any_thread(function)

    def refuse_if_forked(self) -> None:
        if os.getpid() != self._process:
            raise ConnectionClosedError(None, "this is the parent process's; open it again after a fork")

    def __reduce__(self) -> NoReturn:
        raise TypeError("only the clients and recipes of `coordkit.sync` can be pickled")

    def deadline(self, timeout: float | None) -> float:
        if timeout is None:
            return inf
        if not (is_number := isinstance(timeout, Real)) or not timeout >= 0:
            raise (ValueError if is_number else TypeError)(
                f"a timeout is a number of seconds, not {timeout!r}"
            )
        return self.now() + timeout

    # Calls

    async def call(self, call: Call[T], deadline: float = inf) -> T:
        """Without a deadline, a call fails once an outage has lasted for the session timeout."""
        if deadline != inf or (call.writes and fences.get()):
            await self.call_all((call,), deadline)
            return call.result()
        if os.getpid() != self._process:
            self.refuse_if_forked()
        if call.writes:
            await self.callers.stop_if_cancelled()
        now = self.now()
        self.machine.submit(call, now)
        try:
            self._send_when_best(now)
            if not call.done:
                await self.callers.wait(call)
        except BaseException:
            self._withdraw((call,))
            raise
        if call.error is not None:
            raise call.error
        return call.value

    async def call_all(self, calls: Sequence[Call[Any]], deadline: float = inf) -> None:
        """Pipeline `calls` and wait for them all. Each keeps its own result or error."""
        self.refuse_if_forked()
        await self.callers.stop_if_cancelled()
        if fences.get():
            if not self.requests.extended and any(call.op == Op.SET_ACL for call in calls):
                calls = await self._guard_ahead_of_acls(calls, deadline)
            with fencing(self, calls) as allowed:
                await self._pipeline(allowed, deadline)
        else:
            await self._pipeline(calls, deadline)

    async def _guard_ahead_of_acls(self, calls: Sequence[Call[Any]], deadline: float) -> list[Call[Any]]:
        """No multi can set an ACL, so the guard goes alone. Gives the calls that it has not refused."""
        await self.call_all([guard := self.requests.multi([]).repeating()], deadline)
        for call in calls:
            if guard.error is not None and call.op == Op.SET_ACL:
                call.error, call.done = guard.error, True
        return [call for call in calls if not call.done]

    async def _pipeline(self, calls: Sequence[Call[Any]], deadline: float) -> None:
        now, submit = self.now(), self.machine.submit
        try:
            for call in calls:
                if deadline != inf:
                    call.patient = True
                submit(call, now)
            self._send_when_best(now)
            for call in reversed(calls):
                if not call.done:
                    await self._wait_for(call, deadline)
                    if not call.done:
                        raise OperationTimeoutError(call.path)
        except BaseException:
            self._withdraw(calls)
            raise

    def _withdraw(self, calls: Sequence[Call[Any]]) -> None:
        for call in calls:
            call.wake = None
            self.machine.withdraw(call)

    def send(self, call: Call[T], then: Callable[[Call[T]], object] | None = None) -> Call[T]:
        """Send a call that outlasts any outage, without waiting for it."""
        call.patient = True
        self.machine.submit(call, now := self.now())
        if then is not None and not call.done:
            call.wake = lambda: then(call)
        if not self._dispatching:  # which ends with a flush
            self._send_when_best(now)
        return call

    def retry_until_writable(self, make: Callable[[], Call[T]]) -> Generator[Signal, None, Call[T]]:
        """For a job: send a call, and again later if a read-only member refuses it. Returns the last one."""
        while True:
            yield (call := self.send(make()))
            if not isinstance(call.error, NotReadOnlyCallError):
                return call
            moved = Flag()
            self.observers[moved.set] = None
            yield moved.next_set()
            del self.observers[moved.set]

    def start(self, job: Job, then: Callable[[], object] | None = None) -> None:
        def step() -> None:
            for signal in job:
                if not signal.done:
                    signal.wake = step
                    return
            if then is not None:
                then()

        if not self.forked:
            step()

    def _send_when_best(self, now: float) -> None:
        """At once on an idle connection. On a busy one, together with the rest of this loop turn."""
        pipeline = self.machine.pipeline
        if not pipeline.sent or self.callers.blocking or len(pipeline.queued) >= CALLS_A_SEND:
            self.flush(now)
        elif not self._flush_due:
            self.flush_soon()

    def flush_soon(self) -> None:
        if self._dispatching or self._flush_due or self.machine.state is State.CLOSED:
            return
        if self.callers.blocking:
            self.flush(self.now())
        else:
            self._flush_due = True
            self.loop.soon(self._flush_late)

    def _flush_late(self) -> None:
        self._flush_due = False
        self.flush(self.now())

    def flush(self, now: float) -> None:
        try:
            if (data := self.machine.data_to_send(now)) and self.link is not None:
                self.link.send(data)
        except BaseException:
            # Ctrl-C may have cut a frame short, and nothing must follow it on this connection.
            self.link = None
            self.loop.soon_from_any_thread(lambda: self.hang_up("a send was interrupted"))
            raise

    def dispatch(self, now: float) -> None:
        """Carry out the machine's effects. Only the client's loop does this."""
        self._dispatching = True
        try:
            while effects := self.machine.take_effects():
                for effect in effects:
                    if type(effect) is Call:
                        if effect.wake is not None:
                            effect.fire()
                    elif type(effect) is Notice:
                        effect.watcher(effect.event)
                    elif type(effect) is Lapse:
                        effect.hold.lose(effect.reason)
                    elif type(effect) is State:
                        self._announce(effect)
                    else:
                        self.steer(effect)
        finally:
            self._dispatching = False
        self.flush(now)

    def _announce(self, state: State) -> None:
        machine = self.machine
        if state is State.LOST:
            log.warning("the session expired, says %s; starting a new one", machine.address)
        else:
            where = machine.last_failures if state is State.SUSPENDED else machine.address
            log.info("session %#x is %s (%s)", machine.session_id, state, where)
        for observer in list(self.observers):
            observer(state)
        if state is State.CLOSED:
            for sleeper in list(self._sleepers):
                sleeper.fire()
        self.wake_timer()

    # Waiting

    def _wait_for(self, signal: Signal, deadline: float) -> Awaitable[object]:
        if deadline != inf and self.clock.loop_is_frozen:
            return self._wait_while_frozen(signal, deadline)
        return self.callers.wait(signal, self.clock.on_loop(deadline))

    async def _wait_while_frozen(self, signal: Signal, deadline: float) -> None:
        with self.clock.move_on_at(deadline):
            await self.callers.wait(signal)

    async def wait(self, flag: Flag, deadline: float = inf) -> bool:
        """Whether the flag was set before the deadline. Raises if the client closes first."""
        self.refuse_if_forked()
        if not flag.is_set and self.machine.state is not State.CLOSED:
            waiter = Signal()
            flag.waiters.append(waiter)
            self._sleepers[waiter] = None
            try:
                await self._wait_for(waiter, deadline)
            finally:
                flag.waiters.remove(waiter)
                del self._sleepers[waiter]
            if not waiter.done:
                return False
        if not flag.is_set and self.machine.state is State.CLOSED:
            raise ConnectionClosedError
        return True

    async def sleep(self, seconds: float, deadline: float = inf) -> None:
        await self.wait(Flag(), min(deadline, self.now() + seconds))

    async def settle(self, job: Job) -> None:
        """Wait for a job, but only while the connection lasts. After that it goes on alone."""
        over = Flag()
        self.start(job, over.set)
        if self.machine.state is State.CONNECTED and not self.forked:
            self.observers[over.set] = None
            try:
                await self.wait(over)
            finally:
                del self.observers[over.set]

    def forget(self, watcher: Watcher) -> None:
        self.machine.watches.forget(watcher)

    def hold(self, hold: Hold) -> None:
        self.machine.hold(hold)
        look_at = self.now() + self.clock.longest_wait_of_holder
        if (due := min(hold.until, self.machine.lease.confirmation_due, look_at)) < self.timer_due:
            self.timer_due = due
            self.loop.soon_from_any_thread(self.wake_timer)
