"""What the recipes below a path are doing. It is what `top`, `locks`, `jobs` and the collector show."""

import dataclasses
import time
from datetime import UTC, datetime
from math import inf

from coordkit.admin.finding import Found, TreeReader, find_recipes
from coordkit.admin.holds import Line, Nodes, claims_in, contenders_in, item_at, key_of, line_at
from coordkit.base.paths import child_of, parent_of
from coordkit.client.session import Session
from coordkit.errors import InvalidDataError
from coordkit.recipes.queue import QueueStatus
from coordkit.recipes.queue_delivery import IDLE_CONSUMER
from coordkit.recipes.schedule import ScheduleStatus, status_of
from coordkit.recipes.schedule_history import decode_history

_QUEUE_FOLDERS = ("entries", "later", "dead", "waiting")


@dataclasses.dataclass
class Survey:
    time: float = 0  # by this machine's clock
    lines: list[Line] = dataclasses.field(default_factory=list)
    queues: dict[str, QueueStatus] = dataclasses.field(default_factory=dict)
    schedules: dict[str, ScheduleStatus] = dataclasses.field(default_factory=dict)
    hidden: int = 0  # nodes that may not be read

    def age(self, since: float | datetime) -> float:
        return max(0.0, self.time - (since.timestamp() if isinstance(since, datetime) else since))

    def follow(self, earlier: "Survey | None") -> None:
        """A node says only when it lined up. One that did not hold earlier cannot have held for longer."""
        if earlier is not None:
            began = {party.node: party.since for line in earlier.lines for party in line.holders}
            for holder in (party for line in self.lines for party in line.holders):
                if holder.since is not None:
                    holder.since = max(holder.since, began.get(holder.node) or earlier.time)


async def survey(session: Session, root: str = "/", deadline: float = inf) -> Survey:
    """It changes no node. It takes a few round trips, so it is no snapshot."""
    reader, started = TreeReader(session, deadline), time.time()
    found, requests = await find_recipes(reader, root), session.requests
    queues = {*found.oldest, *_having(found, "entries", "taken")}
    histories = [child_of(path, "history") for path in _having(found, "clock", "history")]
    taken = await reader.each(requests.get_children, [child_of(path, "taken") for path in queues])
    claims = [child_of(path, name) for path, names in taken.items() for name in claims_in(names)]
    contenders = [
        (at, *line) for at, names in found.children.items() for line in contenders_in(names).items()
    ]
    wanted = [child_of(parent, name) for parent, _, names in contenders for name in names]
    nodes = await reader.each(requests.get, [*wanted, *claims, *histories])
    lines = [item_at(claim, nodes) for claim in claims if claim in nodes]
    for parent, kind, names in contenders:
        if left := [name for name in names if (at := child_of(parent, name)) in nodes or at in reader.denied]:
            line = line_at(parent, kind, left, nodes)
            # Consumers wait for an item in a lock. Until the first is put, a queue has no other node.
            is_queues = parent_of(parent) in queues or line.parties[0].identifier == IDLE_CONSUMER
            if is_queues and parent.endswith("/waiting") and parent != root:
                queues.add(parent_of(parent))
            else:
                lines.append(line)
    await _name_once_keys(reader, lines)
    schedules = _schedules([path for path in histories if path in nodes], found, lines, nodes)
    return Survey(
        started,
        sorted(lines, key=lambda line: (line.path, line.key or "")),
        await _queues(reader, sorted(queues), found, taken),
        schedules,
        found.hidden + len(reader.denied),
    )


def _having(found: Found, *children: str) -> list[str]:
    return sorted(path for path, names in found.children.items() if all(name in names for name in children))


async def _name_once_keys(reader: TreeReader, lines: list[Line]) -> None:
    running = [line for line in lines if line.kind == "lock" and parent_of(line.parent).endswith("/running")]
    marks = [child_of(parent_of(parent_of(line.parent)), "done") for line in running]
    present = await reader.each(reader.requests.exists, set(marks))
    for line, folder in zip(running, marks, strict=True):
        if folder in present and line.key is None:
            line.path, line.key, line.kind = parent_of(folder), key_of(line.parent), "once"


def _schedules(
    histories: list[str], found: Found, lines: list[Line], nodes: Nodes
) -> dict[str, ScheduleStatus]:
    """It also gives their elections the schedule's path."""
    locks, schedules = {line.parent: line for line in lines if line.kind == "lock"}, {}
    for node in histories:
        path = parent_of(node)
        election, leader, token = locks.get(child_of(path, "leader")), None, None
        if election:
            leader, token = election.parties[0].identifier or "?", election.parties[0].token
        try:
            history = decode_history(node, *nodes[node])
            schedules[path] = status_of(history, "paused" in found.children[path], leader, token)
        except (InvalidDataError, ValueError, OverflowError):  # a user's own nodes
            continue
        if election:
            election.path, election.kind = path, "schedule"
    return schedules


async def _queues(
    reader: TreeReader, paths: list[str], found: Found, taken: dict[str, list[str]]
) -> dict[str, QueueStatus]:
    """Unlike `Queue.status`, it lists no entries."""
    folders = [child_of(path, name) for path in paths for name in _QUEUE_FOLDERS]
    read = await reader.each(reader.requests.exists, [*folders, *found.oldest.values()])
    stats, queues = {path: stat for path, stat in read.items() if stat}, {}
    for path in paths:
        if reader.denied.isdisjoint(folders := [child_of(path, name) for name in _QUEUE_FOLDERS]):
            ready, delayed, dead, idle = (stats[at].numChildren if at in stats else 0 for at in folders)
            claims = taken.get(child_of(path, "taken"), ())
            held = {claim.partition(".")[0] for claim in claims if claim.startswith("entry-")}
            first = stats.get(found.oldest.get(path, ""))
            oldest = datetime.fromtimestamp(first.ctime / 1000, UTC) if first else None
            queues[path] = QueueStatus(ready + delayed, len(held), delayed, dead, idle, oldest)
    return queues
