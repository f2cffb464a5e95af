"""The tasks behind a session: one keeps time, and one at a time runs a connection."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable

import anyio
import anyio.to_thread
from anyio.abc import TaskGroup
from anyio.lowlevel import checkpoint_if_cancelled

from coordkit.base.sasl.exchange import SaslError, attempt
from coordkit.client.core.calls import Dial, HangUp, State
from coordkit.client.core.hosts import Host
from coordkit.client.core.login import SaslStep
from coordkit.client.link import Dialer
from coordkit.client.names import HostLookups
from coordkit.client.session import Session, log

CLOSE_SECONDS = 3.0
HOLDER_POLL_SECONDS = 0.005
STALL_SHARE = 1 / 5  # of the session timeout
AFTER_STALL_SECONDS = 0.001
PROBE_SECONDS = 0.5
SASL_THREADS = 4  # steps of abandoned logins may still be waiting for the KDC
STALLED = (
    "the client was stalled for at least %.2f s by a blocked event loop, a thread that held the GIL, "
    "a paused process or a suspended machine; its session timeout is %g s"
)


@contextlib.asynccontextmanager
async def plain_task_group() -> AsyncIterator[TaskGroup]:
    """A task group whose tasks end with its block, and which does not wrap a lone exception."""
    try:
        async with anyio.create_task_group() as tasks:
            yield tasks
            tasks.cancel_scope.cancel()
        return
    except BaseExceptionGroup as group:
        if len(group.exceptions) > 1:
            raise
        error = group.exceptions[0]
    context = error.__context__
    try:
        raise error
    finally:
        error.__context__ = context


class SessionDriver:
    def __init__(self, session: Session, dialer: Dialer) -> None:
        self._session = session
        self._machine = session.machine
        self._names = HostLookups(
            self._machine, dialer, lambda: session.loop.soon_from_any_thread(session.wake_timer)
        )
        self._connection: anyio.CancelScope | None = None
        self._told_of_login = False
        self._sasl_step: SaslStep | None = None
        self._sasl_threads = anyio.CapacityLimiter(SASL_THREADS)
        self._alarm = anyio.Event()
        self._stopped = anyio.Event()
        # Shielded, so that a client whose block is cancelled can still end its session.
        self._scope = anyio.CancelScope(shield=True)
        self._tasks: TaskGroup
        session.steer = self._steer
        session.hang_up = lambda reason: self._lose(self._connection, reason)
        session.wake_timer = lambda: self._alarm.set()

    async def run(self) -> None:
        try:
            with self._scope:
                # `asyncio.run` ends by cancelling every task. Holders need the session for their clean-up,
                # and then it has to be ended, so this goes on until the client is closed.
                while self._machine.state is not State.CLOSED:
                    await checkpoint_if_cancelled()
                    with contextlib.suppress(asyncio.CancelledError):
                        async with anyio.create_task_group() as self._tasks:
                            await self._keep_time()
                            self._tasks.cancel_scope.cancel()
                    self._lose(self._connection, "the client's tasks were cancelled")
        finally:
            self._abort()
            self._stopped.set()

    async def close(self) -> None:
        session, clock = self._session, self._session.clock
        if self._machine.state is State.CLOSED:
            return
        try:
            if not session.forked:
                session.is_closing = True
                with clock.move_on_at(clock.now() + session.finish_timeout, shield=True):
                    await self._until(self._work_is_finished)
                with clock.move_on_at(clock.now() + min(CLOSE_SECONDS, self._machine.timeout), shield=True):
                    await self._until(self._end_session)
                    self._alarm.set()
                    await self._stopped.wait()
        finally:
            self._abort()
            self._scope.cancel()

    async def _until(self, is_met: Callable[[], bool]) -> None:
        clock = self._session.clock
        while not is_met():
            with clock.move_on_at(clock.now() + HOLDER_POLL_SECONDS):
                await anyio.sleep_forever()

    def _work_is_finished(self) -> bool:
        with self._session.lock:
            return not [busy for busy in list(self._session.finishers) if busy()]

    def _end_session(self) -> bool:
        """Not while a holder is still in its block, since that would let the next one in."""
        session = self._session
        with session.lock:
            if vacant := not session.open_blocks:
                self._machine.close(session.now())
            else:
                self._machine.wind_down()
            session.dispatch(session.now())
        return vacant

    def _abort(self) -> None:
        with self._session.lock:
            self._machine.abort()
            self._session.dispatch(self._session.now())

    async def _keep_time(self) -> None:
        session, machine = self._session, self._machine
        due, stalled = session.now(), False
        while True:
            with session.lock:
                now = session.now()
                late = now - due
                if stalled := not stalled and late > machine.timeout * STALL_SHARE:
                    session.stalls += 1
                    due = now + AFTER_STALL_SECONDS  # replies that came meanwhile count before any timeout
                else:
                    self._names.report(now)
                    machine.tick(now)
                    session.dispatch(now)
                    due = max(now, machine.deadline)
                    if machine.holding:
                        due = min(due, now + session.clock.longest_wait_of_holder)
                    if now < session.timer_due < due:  # or each of many short holds would wake this task
                        due = session.timer_due
                self._alarm, session.timer_due = anyio.Event(), due
            if machine.state is State.CLOSED:
                return
            if step := self._sasl_step:
                self._sasl_step = None
                self._tasks.start_soon(self._take_sasl_step, step)
            if stalled and not machine.lasting:
                log.warning(STALLED, late, machine.timeout)
            with session.clock.move_on_at(due):
                await self._alarm.wait()

    def _steer(self, effect: Dial | HangUp | SaslStep) -> None:
        if isinstance(effect, Dial):
            self._connection = anyio.CancelScope()
            self._tasks.start_soon(self._connect, Host(*effect), self._connection)
        elif isinstance(effect, SaslStep):
            self._sasl_step = effect  # on asyncio this is a plain callback, where anyio can start no task
            self._alarm.set()
        elif self._connection is not None:
            # Once for each outage: unlike most, this one does not pass by itself.
            is_news = self._machine.login_failed and not self._told_of_login
            self._told_of_login = self._machine.login_failed
            (log.warning if is_news else log.debug)("hung up on %s: %s", self._machine.host, effect.reason)
            self._connection.cancel()
            self._connection = self._session.link = None
            self._alarm.set()

    async def _take_sasl_step(self, step: SaslStep) -> None:
        def run() -> bytes | SaslError | None:
            return attempt(*step) if self._connection is connection else None

        connection = self._connection
        # A limiter of its own: the application's threads must not hold up a reconnection.
        outcome = await anyio.to_thread.run_sync(run, abandon_on_cancel=True, limiter=self._sasl_threads)
        with self._session.lock:
            self._machine.sasl_stepped(step.exchange, outcome, self._session.now())
            self._session.dispatch(self._session.now())

    async def _connect(self, host: Host, scope: anyio.CancelScope) -> None:
        session, machine = self._session, self._machine

        def deliver(data: bytes) -> None:
            with session.lock:
                if self._connection is scope:
                    now = session.now()
                    machine.receive(data, now)
                    session.dispatch(now)
                    if machine.state is State.READ_ONLY:
                        read_only.set()
                    if machine.pipeline.widens_at < session.timer_due:
                        self._alarm.set()

        read_only = anyio.Event()
        reason = "the member closed the connection"
        with scope:
            try:
                link = await self._names.dial(host)
                with session.lock:
                    if self._connection is scope:
                        session.link = link
                        machine.connection_made(session.now())
                        session.flush(session.now())
                self._tasks.start_soon(self._seek_writable, scope, read_only)
                await link.pump(deliver)
            except (OSError, UnicodeError) as error:
                reason = str(error) or type(error).__name__
            finally:
                read_only.set()
        self._lose(scope, reason)

    def _lose(self, scope: anyio.CancelScope | None, reason: str) -> None:
        with self._session.lock:
            if scope is not None and self._connection is scope:
                self._machine.connection_lost(self._session.now(), reason)
                self._session.dispatch(self._session.now())

    async def _seek_writable(self, scope: anyio.CancelScope, read_only: anyio.Event) -> None:
        """While the member is read-only, ask the others whether they have a quorum."""
        await read_only.wait()
        while self._connection is scope:
            await anyio.sleep(PROBE_SECONDS)
            for host in list(self._machine.rotation.hosts):
                if self._connection is scope and await self._is_writable(host):
                    self._machine.rotation.prefer(host)
                    self._lose(scope, f"{host} has a quorum")

    async def _is_writable(self, host: Host) -> bool:
        answer = bytearray()
        with anyio.move_on_after(2 * PROBE_SECONDS), contextlib.suppress(OSError, UnicodeError):
            link = await self._names.dial(host)
            link.send(b"isro")
            await link.pump(lambda data: answer.extend(data[: 2 - len(answer)]))
        return answer == b"rw"
