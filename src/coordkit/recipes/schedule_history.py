"""What a schedule stores, as one JSON node.

Release 0.2.0 reads `through` and `runs`, refuses a run with other fields than its own, and drops the other
keys when it writes. So what is newer lies beside them, and may be missing.
"""

import dataclasses
import json
from datetime import UTC, datetime
from typing import Any, Literal

from coordkit.base.model import Stat
from coordkit.errors import InvalidDataError

Outcome = Literal["started", "done", "failed", "abandoned", "missed"]
Stretches = tuple[tuple[int, int], ...]

KEPT_RUNS = 32
LONGEST_TEXT = 200
_ROOM_FOR_OUTCOME = LONGEST_TEXT + 100  # taken at a run's start, so that a full tree cannot make it repeat
_FIRST_FIELDS = ("due", "outcome", "attempts", "runner", "token", "error")
_MOMENTS = ("due", "started", "ended", "last_due")


def moment_of(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


@dataclasses.dataclass(frozen=True, slots=True)
class ScheduledRun:
    """An entry of a schedule's history. Its times are the ensemble's, in UTC."""

    due: datetime
    """When the firing was due."""
    outcome: Outcome
    """"started" is running or interrupted, and "abandoned" was interrupted and is not tried again."""
    attempts: int
    """How often it was started."""
    runner: str
    """The identifier of the replica that started it last."""
    token: int
    """That replica's fencing token."""
    error: str = ""
    """The start of the exception, if it failed."""
    started: datetime | None = None
    """When its last attempt began."""
    ended: datetime | None = None
    """When it was done, or failed."""
    last_due: datetime | None = None
    """A "missed" entry stands for all the firings from `due` to this one."""
    by_hand: bool = False
    """Whether `run_now()` asked for it."""
    stops: int = 0
    """How many of its attempts ended in an orderly stop, and so do not count against the limit."""


@dataclasses.dataclass(frozen=True, slots=True)
class History:
    through: int  # firings up to this second have run or been passed over
    runs: tuple[ScheduledRun, ...] = ()
    times: str = ""  # the leader's expression
    next: int = 0  # its first firing that has not begun
    succeeded: float = 0  # when a run was last done
    skipped: Stretches = ()  # in which it fired nothing on time, longest first
    ahead: Stretches = ()  # which it had dealt with before the clock went back
    version: int = dataclasses.field(default=0, compare=False)  # of the node that this was read from

    @property
    def unfinished(self) -> ScheduledRun | None:
        return self.runs[-1] if self.runs and self.runs[-1].outcome == "started" else None

    def but(self, **changes: Any) -> "History":
        return dataclasses.replace(self, **changes)

    def with_run(self, run: ScheduledRun) -> "History":
        return self.but(runs=(*self.runs, run)[-KEPT_RUNS:])

    def with_last_run(self, **changes: Any) -> "History":
        return self.but(runs=(*self.runs[:-1], dataclasses.replace(self.runs[-1], **changes)))

    def ended(self, outcome: Outcome, now: float, error: str = "") -> "History":
        """With the unfinished run brought to an end."""
        run, ended = self.runs[-1], None if outcome == "abandoned" else moment_of(now)
        return self.with_last_run(outcome=outcome, ended=ended, error=error[:LONGEST_TEXT]).but(
            through=self.through if run.by_hand else max(self.through, int(run.due.timestamp())),
            succeeded=now if outcome == "done" else self.succeeded,
        )

    def encode(self) -> bytes:
        fields = dataclasses.asdict(self)
        del fields["version"]
        fields["details"] = runs = fields["runs"]
        fields["runs"] = [{name: run.pop(name) for name in _FIRST_FIELDS} for run in runs]
        room = _ROOM_FOR_OUTCOME if self.unfinished else 0
        return json.dumps(fields, default=datetime.isoformat).encode() + b" " * room


def decode_history(path: str, data: bytes, stat: Stat) -> History:
    try:
        fields = json.loads(data)
        details = zip(fields["runs"], fields.get("details") or [{}] * len(fields["runs"]), strict=True)
        return History(
            int(fields["through"]),
            tuple(_run(run | more) for run, more in details),
            str(fields.get("times", "")),
            int(fields.get("next", 0)),
            float(fields.get("succeeded", 0)),
            tuple((start, end) for start, end in fields.get("skipped", ())),
            tuple((start, end) for start, end in fields.get("ahead", ())),
            stat.version,
        )
    except (ValueError, TypeError, KeyError) as error:
        raise InvalidDataError(path, f"it is not a schedule's history: {error!r}") from None


def _run(fields: dict[str, Any]) -> ScheduledRun:
    """Fields that a later release may add are left out."""
    moments: dict[str, Any] = {
        name: datetime.fromisoformat(fields[name]) for name in _MOMENTS if fields.get(name)
    }
    known = fields.keys() & {field.name for field in dataclasses.fields(ScheduledRun)}
    return ScheduledRun(**{name: fields[name] for name in known} | moments)
