"""What a survey looks like: as tables of text, and as JSON."""

import dataclasses
from datetime import datetime
from typing import Any, NamedTuple

import attrs
import click

from coordkit.admin.holds import Line, Party
from coordkit.admin.probing import Reading
from coordkit.admin.survey import Survey
from coordkit.cli.output import format_session, format_time
from coordkit.recipes.schedule import ScheduleStatus


class Alarming(str):
    """A cell that should catch the eye."""


class Section(NamedTuple):
    title: str
    headings: list[str]
    rows: list[list[str]]  # the most pressing first, since a terminal may have room for few


def _section(title: str, headings: str, rows: list[list[str]], optional: str = "") -> Section:
    """The `optional` column is left out if it is empty."""
    names = headings.split()
    kept = [i for i, name in enumerate(names) if name != optional or any(row[i] != "-" for row in rows)]
    rows = sorted(rows, key=lambda row: not any(isinstance(cell, Alarming) for cell in row))
    return Section(title, [names[i] for i in kept], [[row[i] for i in kept] for row in rows])


def duration(seconds: float) -> str:
    minutes, seconds = divmod(int(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if hours or days:
        return f"{days}d{hours:02d}h" if days else f"{hours}h{minutes:02d}m"
    return f"{minutes}m{seconds:02d}s" if minutes else f"{seconds}s"


def _cell(value: object) -> str:
    return "-" if value is None else str(value)


def members_section(readings: list[Reading]) -> Section:
    rows = [
        [r.host, r.role, *map(_cell, (r.id, r.lag, r.sessions, r.znodes)), Alarming(r.problem or "") or "-"]
        for r in readings
    ]
    return _section("Members", "HOST ROLE ID LAG SESSIONS ZNODES PROBLEM", rows, "PROBLEM")


def name_of(holder: Party) -> str:
    if holder.session is None:
        return "?"
    return holder.identifier or f"session {format_session(holder.session)}"


def holds_section(seen: Survey) -> Section:
    def urgency(line: Line) -> tuple[bool, bool, float]:
        is_lasting = line.kind in ("schedule", "group", "share")
        return is_lasting, not line.waiters, line.parties[0].since or 0

    rows = []
    for line in sorted(seen.lines, key=urgency):
        start, waiters = [line.path, _cell(line.key)], str(len(line.waiters))
        for holder in line.holders:
            kind = "read lock" if line.kind == "lock" and holder.shared else line.kind
            age = "?" if holder.since is None else duration(seen.age(holder.since))
            rows.append([*start, kind, name_of(holder), age, waiters, _cell(holder.token)])
        if not line.holders:
            rows.append([*start, line.kind, "-", "-", waiters, "-"])
    return _section("Holds", "PATH KEY KIND HOLDER AGE WAITERS TOKEN", rows, "KEY")


def queues_section(seen: Survey) -> Section:
    rows = [
        [
            path,
            *map(str, (queue.size, queue.in_progress, queue.delayed)),
            duration(seen.age(queue.oldest)) if queue.oldest else "-",
            Alarming(queue.dead) if queue.dead else "0",
            str(queue.idle_consumers),
        ]
        for path, queue in seen.queues.items()
    ]
    return _section("Queues", "PATH DEPTH WORKING DELAYED OLDEST DEAD IDLE", rows)


def schedules_section(seen: Survey) -> Section:
    rows = [
        [
            path,
            job.times or "-",
            _last(seen, job),
            _next(seen, job),
            str((job.last_run and job.last_run.error) or "-"),
        ]
        for path, job in seen.schedules.items()
    ]
    return _section("Schedules", "PATH TIMES LAST NEXT ERROR", rows, "ERROR")


def _last(seen: Survey, job: ScheduleStatus) -> str:
    if (run := job.last_run) is None:
        return "-"
    age = duration(seen.age(run.ended or run.started or run.due))
    if job.is_running:
        return f"running for {age}"
    if run.outcome == "started":
        return Alarming(f"interrupted, began {age} ago")
    return (str if run.outcome == "done" else Alarming)(f"{run.outcome} {age} ago")


def _next(seen: Survey, job: ScheduleStatus) -> str:
    if job.paused or job.leader is None:
        return Alarming("paused" if job.paused else "no replica")
    if job.next_due is None:
        return "?"
    ahead = job.next_due.timestamp() - seen.time
    return f"in {duration(max(0, ahead))}" if ahead > -2 else Alarming(f"{duration(-ahead)} late")


def sections(readings: list[Reading], seen: Survey | None) -> list[Section]:
    others = [holds_section, queues_section, schedules_section]
    return [members_section(readings), *(section(seen) for section in others if seen)]


def hidden_warning(seen: Survey) -> str:
    return f"{seen.hidden} nodes may not be read, so what is below them is missing." if seen.hidden else ""


def warn_of_hidden(seen: Survey) -> None:
    if seen.hidden:
        click.echo(f"Warning: {hidden_warning(seen)}", err=True)


def party_json(party: Party) -> dict[str, Any]:
    return {
        "node": party.node.rpartition("/")[2],
        "state": "holds" if party.holds else "waits",
        "mode": "shared" if party.shared else "exclusive",
        "token": party.token,
        "session": None if party.session is None else format_session(party.session),
        "since": None if party.since is None else format_time(round(party.since * 1000)),
        "identifier": party.identifier,
    }


def statuses_json(statuses: dict[str, Any]) -> list[dict[str, Any]]:
    def plain(value: object) -> object:
        return format_time(round(value.timestamp() * 1000)) if isinstance(value, datetime) else value

    def fields(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        return {name: plain(value) for name, value in pairs}

    return [{"path": path, **dataclasses.asdict(s, dict_factory=fields)} for path, s in statuses.items()]


def view_json(readings: list[Reading], seen: Survey | None) -> dict[str, Any]:
    members = {"members": [attrs.asdict(reading) for reading in readings]}
    if seen is None:
        return members
    holds = [
        {
            "path": line.path,
            "key": line.key,
            "kind": line.kind,
            "holders": [*map(party_json, line.holders)],
            "waiters": [*map(party_json, line.waiters)],
        }
        for line in seen.lines
    ]
    queues, schedules = statuses_json(seen.queues), statuses_json(seen.schedules)
    return {**members, "holds": holds, "queues": queues, "schedules": schedules, "hidden": seen.hidden}
