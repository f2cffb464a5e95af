"""Async functions that stand for processes, and can be killed and paused as those can.

Python cannot end a task without running its `finally` blocks. So a killed process just never gets another
turn, and is unwound when the test is over, with its clients cut off.
"""

import asyncio
import contextlib
import contextvars
import inspect
import logging
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar
from unittest.mock import patch

import anyio
import trio

from coordkit.client.fence import OUTAGES, fences, stems_from
from coordkit.client.session import Session
from coordkit.ensemble.client_proxy import ClientProxy
from coordkit.errors import LockLostError
from coordkit.recipes import identity
from coordkit.testing.clocks import on_trio
from coordkit.testing.gates import AsyncioGate, TrioGate
from coordkit.testing.transactions import Transactions
from coordkit.testing.whereabouts import Line, current_life, waiting_line

if TYPE_CHECKING:
    from coordkit.testing.virtual import VirtualBackend

T = TypeVar("T")

# Without it a loop of requests would take no time, and no timeout around it would ever pass.
ROUND_TRIP_SECONDS = 0.001
HEAD_START_SECONDS = 0.0001  # of the application over its client, after a pause
RESTART_SECONDS = 1.0
_UNWINDING_ROUNDS = 18  # each twice as long as the last, and a minute in all


class Life:
    """One run of a process's function, with every task that it starts. It changes within `backend.soon`."""

    def __init__(self, process: "Process[Any]", host: "Host") -> None:
        self.process, self.name, self.gate = process, process.name, host.gate
        self.is_paused = self.is_dead = self.is_stopping = self.is_unwinding = False
        self.tasks: dict[Any, None] = {}
        self.held_back: dict[Any, Any] = {}
        self.cancel: Callable[[], object]
        self.sessions: list[Session] = []
        self.proxies: dict[ClientProxy, None] = {}
        self.attached: set[str] = set()  # the clients whose sessions end with it
        self.has_head_start = False
        self._woken_at: set[Line] = set()
        self._host, self._backend = host, host.backend

    @property
    def runs(self) -> bool:
        return not (self.is_paused or self.is_dead)

    def admits(self, coroutine: object, context: contextvars.Context) -> bool:
        """Whether a task, or with None a callback, may take its next step."""
        if coroutine is None or not self.runs:
            return self.runs or self.is_unwinding
        if self.has_head_start:
            if (line := waiting_line(coroutine)) and line not in self._woken_at:
                self._woken_at.add(line)
                self.say(f"goes on from {line}")
            return line is not None
        if (chaos := self._backend.chaos) and not chaos.calm_blocks and (line := waiting_line(coroutine)):
            self._backend.soon(partial(chaos.waking, self, line, bool(context.get(fences))))
        return self.runs

    def line(self) -> Line | None:
        """Where the youngest of its tasks in the application's code waits."""
        coroutines = (
            task.coro if hasattr(task, "coro") else task.get_coro() for task in reversed(self.tasks)
        )
        return next(filter(None, map(waiting_line, coroutines)), None)

    def say(self, words: str) -> None:
        self._backend.cluster.record(self.name, words)

    def pause(self) -> None:
        self.is_paused = True

    def resume(self) -> None:
        """Its client would at once cancel what has lost its hold. A real one may be too late for that."""

        def release_the_rest() -> None:
            self.has_head_start = False
            self.gate.release(self)

        if self.is_paused and not self.is_dead:
            self.say("wakes up")
            self.is_paused, self.has_head_start, self._woken_at = False, True, set()
            self.gate.release(self)
            self._backend.cluster.scheduler.call_later(HEAD_START_SECONDS, release_the_rest)

    def die(self, loses_sent: bool = False) -> None:
        """What it has sent still arrives, unless it dies just short of sending that."""
        self.is_dead = True
        self._host.transactions.roll_back(self)
        if loses_sent:
            for proxy in self.proxies:
                proxy.hang_up()
        self._backend.cluster.scheduler.call_later(1.5 * ROUND_TRIP_SECONDS, self._disconnect)

    def _disconnect(self) -> None:
        backend, cluster = self._backend, self._backend.cluster
        for proxy in self.proxies:
            proxy.hang_up()
            proxy.client_gone()
        if (leader := backend.leader()) is not None:  # or else their timeout ends them
            member = cluster.member(leader)
            for (session, _), client in list(backend.board.names.items()):
                if client in self.attached and session in member.machine.state.sessions:
                    cluster.processes[leader].call(partial(member.expire_session, session))

    def close_clients(self) -> None:
        for session in self.sessions:
            session.machine.abort()
            session.dispatch(session.now())

    async def live(self, main: Callable[[], Awaitable[object]]) -> None:
        try:
            result = await main()
        except (KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:
            if not self.is_dead:
                self._backend.soon(partial(self._end, None, self._failure_in(error)))
        else:
            if not self.is_dead:
                self._backend.soon(partial(self._end, result, None))

    def _failure_in(self, error: BaseException) -> BaseException | None:
        cancelled = asyncio.CancelledError, trio.Cancelled
        if self.is_stopping and BaseExceptionGroup("", [error]).split(cancelled)[1] is None:
            return None
        if isinstance(error, SystemExit) and not error.code:
            return None
        if isinstance(error, (SystemExit, *cancelled)):  # these would end the test's loop, or its task
            cause, error = error, RuntimeError(f"{self.name} ended with {error!r}")
            error.__cause__ = cause
        return error

    def _end(self, result: object, error: BaseException | None) -> None:
        self.say(f"fails with {type(error).__name__}" if error else "ends")
        self.die()
        chaos = self._backend.chaos
        if chaos and chaos.landed and stems_from(error, (LockLostError, *OUTAGES)):
            chaos.start_again(self, RESTART_SECONDS)  # as its supervisor would
        else:
            self.process._ended(result, error)

    def start_again(self) -> None:
        if self.process._life is self and not self.process._over.is_set():
            if self.is_stopping:
                self.process._ended(None, None)
            else:
                self.process._start()


class Process(Generic[T]):
    """What `spawn` gives. It ends with the test, if not before."""

    def __init__(self, host: "Host", main: Callable[[], Awaitable[T]], name: str) -> None:
        self.name = name
        """What reports call it, and its default identifier in recipes."""
        self.starts = 0
        """How often its function has been called."""
        self._host, self._main, self._context = host, main, contextvars.copy_context()
        self._over = anyio.Event()
        self._outcome: tuple[Any, BaseException | None] = None, None
        self._waiters = 0
        self._life: Life

    @property
    def running(self) -> bool:
        """Whether it is alive and not paused."""
        return self._life.runs

    async def kill(self) -> None:
        """As SIGKILL: none of its tasks takes another step. It stays down until `restart`."""

        def kill() -> None:
            if not self._life.is_dead:
                self._life.say(f"is killed{self._at()}")
                self._life.die()
            self._ended(None, None)

        self._host.do(kill)
        await anyio.sleep(3 * ROUND_TRIP_SECONDS)  # until the ensemble has noticed

    async def stop(self) -> None:
        """Cancel its function, as a server does on SIGTERM, and wait until that has cleaned up."""
        if not (life := self._life).is_stopping:
            life.is_stopping = True
            self._host.do(life.resume)
            if not life.is_dead:
                life.cancel()
        await self.wait()

    async def restart(self) -> None:
        """Call its function again, after a kill if it is alive."""
        await self.kill()
        self._host.do(self._start)

    async def pause(self) -> None:
        """As SIGSTOP: all its tasks stand still, and its connections stay open and silent."""

        def pause() -> None:
            if not self._life.is_dead:
                self._life.say(f"is paused{self._at()}")
                self._life.pause()
                self._host.paused_by_test.add(self._life)

        self._host.do(pause)
        await anyio.sleep(HEAD_START_SECONDS)  # time passes only once its threads have finished their calls

    async def resume(self) -> None:
        """Let it run again. A task whose wait is over takes its next step before it can hear of any loss."""
        self._host.paused_by_test.discard(self._life)
        self._host.do(self._life.resume)

    async def wait(self) -> T:
        """Its function's result or exception, through any restarts by chaos. None after `kill` or `stop`."""
        self._waiters += 1
        try:
            await self._over.wait()
        finally:
            self._waiters -= 1
        result: T
        result, error = self._outcome
        if error is not None:
            raise error
        return result

    def _at(self) -> str:
        return f" at {line}" if (line := self._life.line()) else ""

    def _start(self) -> None:
        if self._over.is_set():
            self._over = anyio.Event()
        self._life = life = Life(self, self._host)
        self._host.lives.append(life)
        self.starts += 1
        life.say("starts" if self.starts == 1 else "starts again")
        context = self._context.copy()
        context.run(current_life.set, life)
        context.run(fences.set, ())
        life.gate.start(life, partial(life.live, self._main), context)

    def _ended(self, result: object, error: BaseException | None) -> None:
        if not self._over.is_set():
            self._outcome = result, error
            self._over.set()
            if error is not None:
                error.add_note(f"It ended the process {self.name!r}.")
                if not self._waiters:
                    self._host.fail(error)

    def __repr__(self) -> str:
        life = self._life
        return f"<Process {self.name!r} {'down' if life.is_dead else 'running' if life.runs else 'paused'}>"


class Host:
    """The processes of one ensemble. Until the first is spawned, it changes nothing."""

    def __init__(self, backend: "VirtualBackend") -> None:
        self.backend = backend
        self.gate = TrioGate() if on_trio() else AsyncioGate()
        self.lives: list[Life] = []
        self.transactions = Transactions()
        self.paused_by_test: set[Life] = set()
        self._failure: BaseException | None = None
        self._interrupt: Callable[[], object] = lambda: None
        self._numbers: Counter[str] = Counter()
        self._patches = contextlib.ExitStack()

    def do(self, action: Callable[[], object]) -> None:
        self.backend.check_loop()
        self.backend.soon(action)

    def spawn(self, main: Callable[..., Awaitable[T]], args: tuple[Any, ...], name: str | None) -> Process[T]:
        if inspect.iscoroutine(main):
            main.close()
            raise TypeError(
                "a process may be started again, so write spawn(main, *args), not spawn(main(...))"
            )
        if not callable(main):
            raise TypeError(f"spawn() takes an async function, not {type(main).__name__}")
        if name is None:
            stem = getattr(getattr(main, "func", main), "__name__", "").strip("<>") or "process"
            self._numbers[stem] += 1
            name = f"{stem} {self._numbers[stem]}"
        if not isinstance(name, str) or any(life.name == name for life in self.lives):
            raise ValueError(f"a process needs a name of its own, not {name!r}")

        async def call() -> T:
            if not inspect.isawaitable(result := main(*args)):
                raise TypeError(f"spawn() takes an async function, and {name} is none")
            return await result

        self.backend.check()
        self.backend.check_loop()
        if not self.lives:
            self._patches.enter_context(self.gate.installed())
            self._patches.enter_context(_clients_of_processes())
            self._patches.enter_context(self.transactions.watched())
        process = Process(self, call, name)
        self.backend.soon(process._start)
        return process

    def fail(self, error: BaseException) -> None:
        if self._failure is None:
            self._failure = error
            self._interrupt()

    def raise_failure(self) -> None:
        __tracebackhide__ = True
        failure, self._failure = self._failure, None
        if failure is not None:
            raise failure

    @contextlib.asynccontextmanager
    async def supervising(self) -> AsyncIterator[None]:
        """The failure of a process that nobody waits for ends the block. The block's end kills them all."""
        __tracebackhide__ = True
        self.raise_failure()
        try:
            if on_trio():
                with trio.CancelScope() as scope:
                    self._interrupt = scope.cancel
                    yield
            else:
                async with asyncio.timeout(None) as limit:
                    self._interrupt = partial(limit.reschedule, 0)
                    yield
        except TimeoutError:
            if self._failure is None:
                raise
        finally:
            self._interrupt = lambda: None
            if self.backend.chaos:
                self.backend.chaos.timeline.close()
            await self._end_all()  # now, while the fixtures that their clean-up may use are still there
        self.raise_failure()

    def _kill_all(self) -> None:
        for life in self.lives:
            if not life.is_dead:
                life.die()
            life.process._ended(None, None)

    async def _end_all(self) -> None:
        """What goes wrong in a dead process is nobody's concern."""
        self.backend.soon(self._kill_all)
        if not (lives := [life for life in self.lives if life.tasks or life.held_back]):
            return
        disabled = logging.root.manager.disable
        logging.disable()
        try:
            for life in lives:
                life.is_dead = life.is_unwinding = True
                for session in life.sessions:
                    session.finish_timeout = 0
            with anyio.CancelScope(shield=True):
                for turn in range(_UNWINDING_ROUNDS):
                    for life in lives:
                        self.gate.cancel_all(life)
                        self.gate.release(life)
                        if turn >= 2:  # not at first: a loop that retries on a closed client never waits
                            life.close_clients()
                    await anyio.sleep(0.0002 * 2**turn)
                    if not (lives := [life for life in lives if life.tasks]):
                        break
        finally:
            logging.disable(disabled)

    async def aclose(self) -> None:
        with self._patches:
            await self._end_all()


@contextlib.contextmanager
def _clients_of_processes() -> Iterator[None]:
    initialize, of_process = Session.__init__, identity._of_process

    def initialize_and_note(session: Session, *args: Any) -> None:
        initialize(session, *args)
        if (life := current_life.get()) and not session.callers.blocking:
            life.sessions.append(session)

    def identifier(pid: int) -> str:
        return life.name if (life := current_life.get()) else of_process(pid)

    with (
        patch.object(Session, "__init__", initialize_and_note),
        patch.object(identity, "_of_process", identifier),
    ):
        yield
