"""A replica's part in a schedule: standing for leader, and then running the firings."""

import contextlib
import uuid
import zlib
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import partial
from math import inf
from typing import Any

from coordkit.base.paths import child_of, parent_of
from coordkit.client.callbacks import is_failure
from coordkit.client.core.calls import Call, Hold
from coordkit.client.core.machine import RAN_OUT
from coordkit.client.driver import CLOSE_SECONDS
from coordkit.client.fence import OUTAGES, stems_from
from coordkit.client.session import Flag, log
from coordkit.errors import (
    BadVersionError,
    CancelledError,
    ConfigurationError,
    NodeExistsError,
    NoNodeError,
    ThrottledError,
)
from coordkit.recipes.clock import READS_CLOCK_EVERY, ensemble_ms
from coordkit.recipes.contender import Contender, sequence_of
from coordkit.recipes.election import Election
from coordkit.recipes.held import Held
from coordkit.recipes.outcome import record
from coordkit.recipes.runner import Runner
from coordkit.recipes.schedule_history import LONGEST_TEXT, History, decode_history, moment_of
from coordkit.recipes.timetable import Timetable, first_history
from coordkit.recipes.work import perform
from coordkit.wire.line import Line

CANDIDATE_MARK = "5c4ed01e"


class Firing:
    """One time at which a schedule's function is to run."""

    def __init__(self, due: datetime, attempt: int, held: Held) -> None:
        self.due = due
        """When it was due, in the schedule's time zone. Every attempt has the same."""
        self.attempt = attempt
        """1, unless an earlier attempt was interrupted."""
        self._held = held
        self._is_watched = False

    @property
    def held(self) -> Held:
        """The leader's hold. A function that has taken this, and returns after a loss, was interrupted."""
        self._is_watched = True
        return self._held

    def __repr__(self) -> str:
        return f"<Firing {self.due.isoformat()} attempt={self.attempt}>"


def job_name(function: Callable[..., Any], args: Any) -> str:
    """What tells two jobs apart, and is the same in every process."""
    name = getattr(function, "__qualname__", type(function).__name__)
    return " ".join([name, *(arg for arg in args if isinstance(arg, str))])


class Candidacy(Election):
    """A candidate's name has a mark and a checksum of its job, so that two jobs at one path are noticed."""

    _job = ""
    _runs_users_code, _young_run_seconds = False, 0

    def describe(self, *job: str) -> None:
        self._job = f"{CANDIDATE_MARK}{zlib.crc32(ascii(job).encode()):08x}"

    def _prefix(self, unique: uuid.UUID, claim: str = "") -> str:
        return super()._prefix(uuid.UUID(self._job + unique.hex[16:]), claim)

    async def _line_up(self, contender: Contender) -> Line[str]:
        line, requests, path = await super()._line_up(contender), self._session.requests, parent_of(self.path)
        if not line.ahead:
            return line
        job = contender.name[contender.name.index(CANDIDATE_MARK) :][:16]
        others = [
            requests.exists(child_of(self.path, name))
            for name in await contender.siblings()
            if CANDIDATE_MARK in name and job not in name and sequence_of(name) < sequence_of(contender.name)
        ]
        await self._session.call_all(others)
        owners = {stat.ephemeralOwner for other in others if (stat := other.result())}
        if self._session.machine.session_id in owners:
            raise ConfigurationError(f"this client runs another schedule at {path!r}; give each its own path")
        if owners:
            log.warning("%r has replicas with another expression or job, and only the leader's runs", path)
        return line


class Leader:
    def __init__(
        self,
        path: str,
        election: Candidacy,
        timetable: Timetable,
        time_limit: float | None,
        call: Callable[[Firing], Any],
    ) -> None:
        self._path, self._history = path, child_of(path, "history")
        self._election, self._session = election, election._session
        self._timetable, self._time_limit, self._call = timetable, time_limit, call
        self._runner: Runner | None = None
        self._cancellations = election._cancellations
        self._warned_about = 0
        self._offset = 0.0  # of the ensemble's clock from the session's

    async def serve(self, runner: Runner | None = None) -> None:
        """Until the election is cancelled."""
        self._runner = runner
        with contextlib.suppress(CancelledError):
            await self._election._run(self._lead, self._cancellations)
        if runner:
            runner._stopping.set()

    def _now(self) -> float:
        return self._session.now() + self._offset

    async def _lead(self, held: Held) -> None:
        session, changed = self._session, Flag()
        held._reactions.append(changed.set)
        try:
            while True:
                held.check()
                changed.clear()
                try:
                    pause = await self._step(held, changed)
                except ThrottledError:
                    pause = session.machine.timeout / 10
                if pause > 0:
                    await session.wait(changed, session.now() + min(pause, READS_CLOCK_EVERY))
        finally:
            session.forget(changed.set)

    async def _step(self, held: Held, changed: Flag) -> float:
        """Do the next thing that is due, and say how many seconds away the one after it is."""
        now, stored, marks = await self._look(changed)
        if self._runner and self._runner._stopping.is_set:
            return inf
        history, fires = self._timetable.step(stored, now, "paused" in marks, "requested" in marks)
        if not fires:
            if history != stored and not await self._replace(history):
                return 0
            self._report(stored, history, now)
            return inf if history.unfinished else history.next - now + 0.001
        run = history.runs[-1]
        runner = self._election.identifier[:LONGEST_TEXT]
        history = history.with_last_run(
            attempts=run.attempts + 1, runner=runner, token=held.token, started=moment_of(now)
        )
        with self._runner._working() if self._runner else contextlib.nullcontext():
            if await self._replace(history, takes_request=run.by_hand and not run.attempts):
                self._report(stored, history, now)
                await self._fire(held, history.but(version=history.version + 1))
        return 0

    def _report(self, old: History, new: History, now: float) -> None:
        if old.through > now + self._timetable.grace and self._warned_about != old.through:
            self._warned_about = old.through
            log.warning(
                "the ensemble's clock has gone back, so %r goes on from %s; to start afresh, delete %r",
                self._path, moment_of(new.through), self._history,
            )  # fmt: skip
        for run in set(new.runs[-2:]) - set(old.runs):
            if run.outcome == "abandoned":
                log.error("the run of %r for %s was interrupted, and is given up", self._path, run.due)
            elif run.outcome == "missed" and not run.error:
                log.warning("%r has missed its firings from %s to %s", self._path, run.due, run.last_due)

    async def _look(self, changed: Flag) -> tuple[float, History, list[str]]:
        """The ensemble's time, the history, and the names of the schedule's nodes."""
        session, requests = self._session, self._session.requests
        while True:
            now = await ensemble_ms(session, child_of(self._path, "clock")) / 1000
            self._offset = now - session.now()
            read, marks = requests.get(self._history), requests.get_children(self._path, changed.set)
            await session.call_all([read, marks])
            if not isinstance(read.error, NoNodeError):
                return now, decode_history(self._history, *read.result()), marks.result()
            with contextlib.suppress(NodeExistsError):
                await session.call(requests.create(self._history, first_history(now).encode()).repeating())

    def _write(self, history: History) -> Call[Any]:
        return self._session.requests.set(self._history, history.encode(), history.version).repeating()

    async def _replace(self, history: History, takes_request: bool = False) -> bool:
        """Whether the node has this history, in place of the one that it was made from."""
        session, requests, write = self._session, self._session.requests, self._write(history)
        if takes_request:
            write = requests.multi([write, requests.delete(child_of(self._path, "requested"))]).repeating()
        try:
            await session.call(write)
        except BadVersionError:  # perhaps only the reply was lost
            return (await session.call(requests.get(self._history)))[0] == history.encode()
        except NoNodeError:
            return False
        return True

    @contextlib.contextmanager
    def _alarm(self, held: Held, seconds: float | None, ring: Callable[[], object]) -> Iterator[None]:
        """The client's loop rings it, so that it needs no task, and works while the job blocks its thread."""
        until = inf if seconds is None else self._session.now() + seconds
        timer = Hold(held._hold.confirmation, lambda reason: reason == RAN_OUT and ring(), until)
        self._session.hold(timer)
        try:
            yield
        finally:
            self._session.machine.unhold(timer)

    async def _fire(self, held: Held, history: History) -> None:
        session, path, run = self._session, self._path, history.runs[-1]
        firing = Firing(run.due.astimezone(self._timetable.times.zone), run.attempts, held)

        def note(news: History) -> None:
            """At once, since the job may never return."""
            nonlocal history
            session.send(self._write(news))
            history = news.but(version=news.version + 1)

        def on_loss() -> None:
            if held._stopped_in_order:
                note(history.with_last_run(stops=run.stops + 1))

        def on_time_limit() -> None:
            error = TimeoutError(f"it ran past its time limit of {self._time_limit} s")
            if not held.lost:
                note(self._failed(history, error))
                held._lose(str(error))
                session.hold(Hold(held._hold.confirmation, make_way, session.now() + CLOSE_SECONDS))

        def make_way(reason: str) -> None:
            """A job that hangs would keep its node, and no replica would fire again."""
            if reason == RAN_OUT and (held._threads or not held._has_ended):
                session.start(held._contender.removal())

        holds_up = partial(log.warning, "the run of %r for %s holds up the next firing", path, run.due)
        held._reactions.append(on_loss)
        try:
            if held.lost:
                on_loss()
            held.check()
            with (
                self._alarm(held, self._time_limit, on_time_limit),
                self._alarm(held, max(1, history.next - self._now()), holds_up),
            ):
                await perform(held, self._call, firing)
        except BaseException as error:
            if not is_failure(error):
                raise
            if held.lost or held._unfinished or stems_from(error, OUTAGES):
                log.warning("the run of %r for %s was interrupted: %r", path, run.due, error)
                return
            history = self._failed(history, error)
        else:
            if not history.unfinished or (firing._is_watched and held.lost):
                return
            history = history.ended("done", self._now())
        finally:
            held._reactions.remove(on_loss)
        write = await record(session, partial(self._write, history))
        if not isinstance(write.error, BadVersionError | NoNodeError):
            write.result()

    def _failed(self, history: History, error: BaseException) -> History:
        log.error("the run of %r for %s failed", self._path, history.runs[-1].due, exc_info=error)
        if self._runner:
            self._runner._failed(error)
        return history.ended("failed", self._now(), repr(error))
