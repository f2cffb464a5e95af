"""The moments that a cron expression or an interval names, in whole seconds since 1970."""

import re
from bisect import bisect_left, bisect_right
from datetime import UTC, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from coordkit.errors import ConfigurationError

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_FIELDS = {
    "second": range(60),
    "minute": range(60),
    "hour": range(24),
    "day-of-month": range(1, 32),
    "month": range(1, 13),
    "day-of-week": range(7),
}
_NAMES = {
    "month": "JAN FEB MAR APR MAY JUN JUL AUG SEP OCT NOV DEC",
    "day-of-week": "SUN MON TUE WED THU FRI SAT",
}
_ANY_MOMENT = 1_000_000_000
_DAY = 86400


class Times:
    """When something fires. `text` says so to people, and tells when it has been edited."""

    text: str

    def __init__(self, timezone: str | tzinfo) -> None:
        try:
            self.zone = timezone if isinstance(timezone, tzinfo) else ZoneInfo(timezone)
        except (KeyError, ValueError, TypeError, OSError):
            raise ConfigurationError(
                f"a time zone is a name like 'Europe/Berlin', not {timezone!r}"
            ) from None

    def after(self, moment: int) -> int:
        """The first firing that is later than `moment`."""
        raise NotImplementedError

    def latest(self, first: int, now: int) -> int:
        """The last firing up to `now`, given one that is no later. The gap may hold any number of them."""
        return first + bisect_right(range(first, now), now, key=self.after)


class Every(Times):
    """The multiples of an interval, so that all replicas agree on them whenever they start."""

    def __init__(self, interval: float | timedelta, timezone: str | tzinfo) -> None:
        super().__init__(timezone)
        seconds = interval.total_seconds() if isinstance(interval, timedelta) else interval
        if not (isinstance(seconds, int | float) and 1 <= seconds <= 1e9 and seconds % 1 == 0):
            raise ConfigurationError(f"every is a whole number of seconds, at least 1, not {interval!r}")
        self._seconds = int(seconds)
        self.text = f"every {self._seconds} s"

    def after(self, moment: int) -> int:
        return moment - moment % self._seconds + self._seconds


class Cron(Times):
    """Five fields as in Debian's cron, whose rules for daylight saving apply. A sixth, first, is seconds.

    The library only finds readings of a wall clock. Given a zone, it goes wrong where the offset changes.
    """

    def __init__(self, expression: str, timezone: str | tzinfo) -> None:
        if not isinstance(expression, str):
            raise TypeError(f"a cron expression must be a str, not {type(expression).__name__}")
        super().__init__(timezone)
        self.text = f"{' '.join(expression.split())} ({self.zone})"
        try:
            second, *fields = _fields(expression)
            self._seconds, self._minutes = f"{second} * * * * *", " ".join(fields)
            self._is_fixed = not (fields[0].startswith("*") or fields[1].startswith("*"))
            self.after(_ANY_MOMENT)
        except (CronSimError, ValueError) as error:
            hint = " (of six fields, the first is seconds)" if len(expression.split()) == 6 else ""
            raise ConfigurationError(f"the cron expression {expression!r} is wrong: {error}{hint}") from None
        except StopIteration:
            raise ConfigurationError(f"the cron expression {expression!r} never fires") from None

    def after(self, moment: int) -> int:
        minute = self._minute_after(moment - 60)
        if (second := _next(self._seconds, max(moment, minute - 1))) < minute + 60:
            return second
        return _next(self._seconds, self._minute_after(minute) - 1)

    def _offset(self, moment: int) -> int:
        return int(datetime.fromtimestamp(moment, self.zone).replace(tzinfo=UTC).timestamp()) - moment

    def _minute_after(self, moment: int) -> int:
        reading = moment + min(self._offset(moment - _DAY), self._offset(moment + _DAY))
        found: list[int] = []
        while True:
            moments = self._moments_at(reading := _next(self._minutes, reading))
            found += [each for each in moments if each > moment]
            if moments and moments[0] > moment:  # no later reading can come sooner
                return min(found)

    def _moments_at(self, reading: int) -> list[int]:
        """When it fires for this reading of the wall clock, which may come twice or never."""
        before, after = self._offset(reading - _DAY), self._offset(reading + _DAY)
        moments = sorted({reading - each for each in (before, after) if self._offset(reading - each) == each})
        if not self._is_fixed:
            return moments
        around_gap = range(reading - after, reading - before)
        return moments[:1] or [around_gap.start + bisect_left(around_gap, after, key=self._offset)]


def _next(expression: str, reading: int) -> int:
    return int(next(CronSim(expression, datetime.fromtimestamp(reading, UTC))).timestamp())


def _fields(expression: str) -> list[str]:
    """Six fields, in the spelling that the library reads."""
    fields = _NICKNAMES.get(expression.strip().lower(), expression).upper().split()
    if "TZ=" in expression.upper():
        raise ValueError("give the zone as timezone=")
    if fields[:1] == ["@EVERY"]:
        raise ValueError("give an interval as every=")
    if len(fields) not in (5, 6):
        raise ValueError("it must have five fields, as '0 3 * * *', or six with seconds first, and no year")
    if len(fields) == 6 and fields[3] == "?" and re.search(r"(?<![#/])[0-9]", fields[5]):
        raise ValueError("schedulers that write ? differ on the numbers of weekdays, so use names like MON")
    fields = ["0", *fields][-6:]
    return [
        ",".join(_term(name, term) for term in field.split(","))
        for name, field in zip(_FIELDS, fields, strict=True)
    ]


def _term(field: str, term: str) -> str:
    values = _FIELDS[field]
    if term == "?":
        if not field.startswith("day"):
            raise ValueError(f"? stands for any day, and cannot be the {field}")
        return "*"
    for number, name in enumerate(_NAMES.get(field, "").split(), values.start):
        term = re.sub(rf"\b{name}\b", str(number), term)
    span, slash, step = term.partition("/")
    if step.isdecimal() and int(step) > len(values):
        raise ValueError(f"the {field} has {len(values)} values, too few for a step of {step}; use every=")
    if not (ends := re.fullmatch("([0-9]+)-([0-9]+)", span)) or int(ends[1]) <= int(ends[2]):
        return term
    if field == "day-of-week" and ends[1] == "7":  # Sunday is both 0 and 7
        return f"0-{ends[2]}{slash}{step}"
    if field == "day-of-week" and int(ends[2]) == 0:
        return f"{ends[1]}-7{slash}{step}"
    if slash:
        raise ValueError(f"a range that wraps around cannot have a step; list each {field}")
    return f"{ends[1]}-{values[-1]},{values[0]}-{ends[2]}"
