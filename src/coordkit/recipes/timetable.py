"""Decides what a schedule's leader does next, from the history and the time alone."""

from typing import TYPE_CHECKING, Literal, NamedTuple

from coordkit.recipes.schedule_history import History, ScheduledRun, moment_of

if TYPE_CHECKING:
    from coordkit.recipes.cron import Times

Missed = Literal["latest", "all", "skip"]
_KEPT_STRETCHES = 8


def first_history(now: float) -> History:
    """Firings from before a schedule's first look do not count."""
    return History(int(now), skipped=((0, int(now)),))


class Timetable(NamedTuple):
    times: "Times"
    missed: Missed
    grace: float
    attempts: int = 3

    def next_due(self, through: int, now: float) -> int:
        first, too_late = self.times.after(through), int(now - self.grace) - 1
        if first > too_late or self.missed == "all":
            return first
        timely = self.times.after(too_late)
        return timely if timely <= now or self.missed == "skip" else self.times.latest(first, too_late)

    def step(self, history: History, now: float, paused: bool, requested: bool) -> tuple[History, bool]:
        """The history as it should be, and whether its last run is to be started."""
        history = self._follow_clock(self._follow_edit(history, now), now)
        if (run := history.unfinished) and self._gives_up(run, now):
            return self._with_next(history.ended("abandoned", now)), False
        if run := history.unfinished:
            return self._with_next(history), requested or run.by_hand or not paused
        due = (
            self.times.after(max(history.through, int(now)))
            if paused
            else self.next_due(history.through, now)
        )
        history, moment = self._pass_over(history, due, now, paused), moment_of(due)
        if due > now and not requested:
            return self._with_next(history), False
        if requested:
            run = ScheduledRun(moment_of(int(now)), "started", 0, "", 0, by_hand=True)
        elif any(run.due == moment and run.attempts and not run.by_hand for run in history.runs):
            return self._with_next(history.but(through=due)), False
        else:
            run = ScheduledRun(moment, "started", 0, "", 0)
        return self._with_next(history.with_run(run)), True

    def _with_next(self, history: History) -> History:
        run = history.unfinished
        begun = int(run.due.timestamp()) if run and not run.by_hand else 0
        return history.but(times=self.times.text, next=self.times.after(max(history.through, begun)))

    def _gives_up(self, run: ScheduledRun, now: float) -> bool:
        """With one attempt, nothing starts twice, however it was stopped."""
        if self.attempts == 1 or run.attempts - run.stops >= self.attempts:
            return True
        due = int(run.due.timestamp())
        is_replaced = self.missed == "latest" and self.times.after(due) <= now
        return due <= int(now - self.grace) - 1 and (self.missed == "skip" or is_replaced)

    def _follow_edit(self, history: History, now: float) -> History:
        """A new expression counts from now, or from a firing that the old one still owes."""
        if history.times == self.times.text:
            return history
        owed = history.next
        if not history.times:  # 0.2.0 kept no expression, but one that names its last run may be the same
            dues = [int(run.due.timestamp()) for run in history.runs[-1:]]
            owed = int(now) + 1 if any(self.times.after(due - 1) != due for due in dues) else 0
        return history.but(through=max(history.through, min(int(now), owed - 1)))

    def _follow_clock(self, history: History, now: float) -> History:
        """A clock that goes back into a stretch that was skipped is followed. Any other is waited for."""
        if reached := [end for start, end in history.ahead if start <= now]:
            ahead = tuple(stretch for stretch in history.ahead if stretch[0] > now)
            history = history.but(through=max(history.through, *reached), ahead=ahead)
        for start, end in history.skipped:
            if start <= now < end and now + self.grace < history.through:
                history = history.ended("abandoned", now) if history.unfinished else history
                through, dealt_with = (
                    max(start, int(now - self.grace)),
                    (min(end, history.through), history.through),
                )
                return history.but(
                    through=through,
                    skipped=tuple((a, min(b, through)) for a, b in history.skipped if a < through),
                    ahead=(*history.ahead, dealt_with)[-_KEPT_STRETCHES:],
                )
        return history

    def _pass_over(self, history: History, due: int, now: float, paused: bool) -> History:
        """Note the firings before `due` as missed, and the stretch in which none ran on time."""
        first = self.times.after(history.through)
        if first < due or due < now - self.grace:
            start, end = history.through, int(now) if self.missed == "all" else due
            longer = [(a, b) for a, b in history.skipped if b - a > end - start]
            history = history.but(skipped=(*longer, (start, end))[:_KEPT_STRETCHES])
        if first == due:
            return history
        last, why = self.times.latest(first, due - 1), "paused" if paused else ""
        if not (history.runs and (history.runs[-1].outcome, history.runs[-1].error) == ("missed", why)):
            history = history.with_run(ScheduledRun(moment_of(first), "missed", 0, "", 0, why))
        return history.with_last_run(last_due=moment_of(last)).but(through=last)
