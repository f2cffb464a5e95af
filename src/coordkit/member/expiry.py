"""A leader's housekeeping: expiring silent sessions, through the log (rule 21), and running the reaper."""

from collections.abc import Callable, Iterable
from itertools import islice

from coordkit.member.reaper import Reaper
from coordkit.store import commands
from coordkit.store.machine import Machine
from coordkit.wire.lasting import LASTING_TIMEOUT_MS, UNSEEN_SECONDS

STEP_PAUSE_SECONDS = 0.05  # between steps that remove many ephemerals, for other clients' requests
STEP_PATH_BYTES = 1 << 20


class Expiry:
    """Lives as long as one leadership, and starts by granting every session a full timeout."""

    def __init__(self, machine: Machine, now: float, reap_interval: float) -> None:
        self._machine = machine
        self.reaper = Reaper(machine, now, reap_interval)
        self._deadlines: dict[int, float] = {}  # on a clock that leaves out `_stood_still`
        self._stood_still = 0.0
        self._timed_at = now
        self._expiries_wait = False  # some are overdue, and did not fit in the last step
        self._step_under_way: tuple[int, list[bytes]] | None = None  # the session, and the paths
        self.reconfig_stuck_since: float | None = None
        self.abandons_reconfig = False  # the command is on its way, so the change must not be started
        self.touch(machine.state.sessions, now)

    def keep_time(self, now: float, *, stand_still: bool) -> None:
        """Sessions do not age while news of them is held up on a slow link."""
        if stand_still:
            self._stood_still += now - self._timed_at
        self._timed_at = now

    def touch(self, session_ids: Iterable[int], now: float) -> None:
        sessions = self._machine.state.sessions
        for session_id in session_ids:
            if session := sessions.get(session_id):
                lasting = session.timeout_ms == LASTING_TIMEOUT_MS
                timeout = UNSEEN_SECONDS if lasting else session.timeout_ms / 1000
                self._deadlines[session_id] = now - self._stood_still + timeout

    def due(self, now: float, time_ms: int, owner_lives: Callable[[int], bool]) -> list[bytes]:
        """The commands to submit. Call `touch` first, with all activity applied so far."""
        state = self._machine.state
        overdue = sorted(
            session_id
            for session_id, deadline in self._deadlines.items()
            if deadline < now - self._stood_still
        )
        due, room, self._expiries_wait = [], commands.EPHEMERALS_PER_STEP, False
        for session_id in overdue:
            if room < 0:
                self._expiries_wait = True
                break
            del self._deadlines[session_id]
            session = state.sessions.get(session_id)
            if session and session.timeout_ms == LASTING_TIMEOUT_MS and owner_lives(session_id):
                self.touch([session_id], now)
            elif session:
                due.append(commands.expire(session_id, session.last_active))
                room -= len(state.tree.ephemerals.get(session_id, ()))
        return due + self._next_step() + self.reaper.due(now, time_ms)

    def _next_step(self) -> list[bytes]:
        """One at a time, for the ending session with the fewest nodes left. Its newest go first."""
        ending, ephemerals = self._machine.ending, self._machine.state.tree.ephemerals
        if self._step_under_way:
            session_id, paths = self._step_under_way
            if session_id in ending and any(path in ephemerals.get(session_id, ()) for path in paths[-1:]):
                return []
            self._step_under_way = None
        if not ending:
            return []
        session_id = min(ending, key=lambda session_id: len(ephemerals.get(session_id, ())))
        paths, size = [], 0
        for path in islice(reversed(ephemerals.get(session_id, {})), commands.EPHEMERALS_PER_STEP):
            if size < STEP_PATH_BYTES:
                paths.append(path)
                size += len(path)
        self._step_under_way = session_id, paths
        return [commands.remove_ephemerals(session_id, paths)]

    def wake_at(self, now: float) -> float:
        wake_at = self.reaper.wake_at(now)
        return (
            min(wake_at, now + STEP_PAUSE_SECONDS) if self._machine.ending or self._expiries_wait else wake_at
        )
