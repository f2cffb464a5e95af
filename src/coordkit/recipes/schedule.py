"""A job that runs at set times, on one of all the replicas that offer to.

    leader/     an election. The leader waits for firings and runs them, one at a time.
    history     see schedule_history.py
    clock       written to read the ensemble's time from its mtime
    paused      there while the schedule is paused
    requested   there from `run_now()` until that run starts

No replica's wall clock is read, so they need not agree. Each write of the history names the version that it
replaces, so it is harmless when it is repeated, or comes from a leader that has been replaced.
"""

import contextlib
import dataclasses
from collections.abc import Callable
from datetime import datetime, timedelta, tzinfo
from typing import Any, Concatenate, ParamSpec, get_args, overload

from coordkit.base.paths import child_of
from coordkit.client.core.requests import normal_path
from coordkit.client.exactly_once import commit_once, read_current
from coordkit.client.operations import Operations
from coordkit.errors import ConfigurationError, NodeExistsError, NoNodeError
from coordkit.recipes.clock import ensemble_ms
from coordkit.recipes.lock import in_line
from coordkit.recipes.runner import Runner
from coordkit.recipes.schedule_history import History, ScheduledRun, decode_history, moment_of
from coordkit.recipes.schedule_leader import Candidacy, Firing, Leader, job_name
from coordkit.recipes.timetable import Missed, Timetable
from coordkit.recipes.work import offering_hold

P = ParamSpec("P")


@dataclasses.dataclass(frozen=True, slots=True)
class ScheduleStatus:
    """What a schedule's nodes say. Its times are in UTC."""

    times: str
    """The latest leader's expression and zone, or its interval. Empty if that was release 0.2.0."""
    paused: bool
    """Whether it is paused."""
    next_due: datetime | None
    """The first firing that has not begun, which is in the past if it is overdue. None while paused."""
    last_run: ScheduledRun | None
    """The latest that was started."""
    last_success: datetime | None
    """When a run was last done."""
    is_running: bool
    """Whether the leader is at `last_run` now."""
    leader: str | None
    """The identifier of the replica that leads, or None if none takes part."""


def status_of(history: History, paused: bool, leader: str | None, token: int | None) -> ScheduleStatus:
    due = moment_of(history.next) if history.next and not paused else None
    last = next((run for run in reversed(history.runs) if run.outcome != "missed"), None)
    success = moment_of(history.succeeded) if history.succeeded else None
    is_running = history.unfinished is not None and history.unfinished.token == token
    return ScheduleStatus(history.times, paused, due, last, success, is_running, leader)


class Schedule:
    """`run(function)`, on any number of replicas, calls the function on one of them for each firing."""

    def __init__(
        self,
        zk: Operations,
        path: str,
        cron: str | None,
        identifier: str | None,
        every: float | timedelta | None,
        timezone: str | tzinfo,
        missed: Missed,
        grace: float,
        attempts: int,
        time_limit: float | None,
    ) -> None:
        if missed not in get_args(Missed):
            raise ConfigurationError(f"missed must be 'latest', 'all' or 'skip', not {missed!r}")
        if not (isinstance(grace, int | float) and 1 <= grace <= 1e9):
            raise ConfigurationError(f"grace is a number of seconds, at least 1, not {grace!r}")
        if not (isinstance(attempts, int) and attempts >= 1):
            raise ConfigurationError(f"attempts is a whole number, at least 1, not {attempts!r}")
        if not (time_limit is None or (isinstance(time_limit, int | float) and time_limit > 0)):
            raise ConfigurationError(f"time_limit is a positive number of seconds, not {time_limit!r}")
        if cron is not None and every is not None:
            raise ConfigurationError("a schedule has a cron expression or every=, not both")
        self.path = normal_path(path)
        """The node under which it keeps its election and history."""
        self._zk, self._session = zk, zk._session
        self._time_limit = time_limit
        self._election = Candidacy(zk, child_of(self.path, "leader"), identifier)
        from coordkit.recipes.cron import Cron, Every  # late, so that a short script loads no time zones

        times = (
            Every(every, timezone) if every is not None else None if cron is None else Cron(cron, timezone)
        )
        self._timetable = Timetable(times, missed, grace, attempts) if times else None

    @overload
    async def run(self, function: Callable[P, object], *args: P.args, **kwargs: P.kwargs) -> None: ...

    @overload
    async def run(
        self, function: Callable[Concatenate[Firing, P], object], *args: P.args, **kwargs: P.kwargs
    ) -> None: ...

    async def run(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        """Take part until `cancel()`. A function that needs one more argument gets the `Firing` first.

        An exception from the function is logged and recorded, and the schedule goes on. A run that is
        interrupted, as by the death of its replica, is started again.
        """
        await self._leader(function, args, kwargs).serve()

    def start(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Runner:
        """`run` in the background, for as long as the client is open, or until `cancel()`."""
        return Runner(self._session, self.path, self._leader(function, args, kwargs).serve, self.cancel)

    def _leader(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Leader:
        if self._timetable is None:
            raise ConfigurationError(
                f"to run the schedule {self.path!r}, give it a cron expression or every="
            )
        call = offering_hold(function, args, kwargs, Firing)
        self._election.describe(self._timetable.times.text, job_name(function, args))
        return Leader(self.path, self._election, self._timetable, self._time_limit, call)

    def cancel(self) -> None:
        """End every `run` of this object, or the next if there is none. A job under way is interrupted."""
        self._election.cancel()

    async def run_now(self) -> None:
        """Ask the leader for one extra run, even while paused. It does not wait for that."""
        await self._mark("requested")

    async def pause(self) -> None:
        """Let firings pass, on every replica and across restarts. A run under way goes on."""
        await self._mark("paused")

    async def resume(self) -> None:
        """Undo `pause()`."""
        await self._require_schedule()
        with contextlib.suppress(NoNodeError):
            await self._session.call(self._session.requests.delete(child_of(self.path, "paused")).repeating())

    async def _mark(self, name: str) -> None:
        await self._require_schedule()
        with contextlib.suppress(NodeExistsError):
            await commit_once(
                self._session, [self._session.requests.create(child_of(self.path, name))], self.path
            )

    async def _require_schedule(self) -> None:
        if self._timetable is not None:
            await self._zk.ensure_path(self.path)
        elif await self._read() is None:
            raise NoNodeError(self.path, "no schedule has run here")

    async def next_due(self) -> datetime | None:
        """The next firing by the ensemble's clock, in the schedule's time zone. None while it is paused."""
        if self._timetable is None:
            await self._require_schedule()
            return status.next_due if (status := await self.status()) else None
        times, now = self._timetable.times, await ensemble_ms(self._session, child_of(self.path, "clock"))
        if await self._zk.exists(child_of(self.path, "paused")):
            return None
        return datetime.fromtimestamp(times.after(now // 1000), times.zone)

    async def history(self) -> list[ScheduledRun]:
        """The latest 32 runs and stretches of missed firings, oldest first."""
        return list(history.runs) if (history := await self._read()) else []

    async def status(self) -> ScheduleStatus | None:
        """None if no schedule has run at this path. It needs no expression, and changes nothing."""
        if (history := await self._read()) is None:
            return None
        paused = await self._zk.exists(child_of(self.path, "paused")) is not None
        leader, token = None, 0
        for name in in_line(await self._election._names()):
            with contextlib.suppress(NoNodeError):
                data, stat = await self._zk.get(child_of(self._election.path, name))
                leader, token = data.decode(errors="replace"), stat.czxid
                break
        return status_of(history, paused, leader, token)

    async def _read(self) -> History | None:
        path = child_of(self.path, "history")
        try:
            return decode_history(path, *await read_current(self._session, self._session.requests.get(path)))
        except NoNodeError:
            return None
