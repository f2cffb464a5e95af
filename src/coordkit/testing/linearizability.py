"""Checks what clients saw against the promises, from their own records alone.

It serves simulated runs and runs of real processes alike. Times must come from one clock.

A history is about registers: znodes that exist throughout, start at version 0, and are only ever
set, each time to a value never used before. Versions then reveal the order of the writes, so the
check needs no search and takes O(n log n).
"""

import enum
from collections import defaultdict
from collections.abc import Hashable, Iterable
from itertools import pairwise
from math import inf
from typing import NamedTuple

import attrs


class Violation(AssertionError):
    """A promise was broken. `check` names which."""

    def __init__(self, check: str, detail: str) -> None:
        super().__init__(f"{check}: {detail}")
        self.check = check


class Action(enum.Enum):
    WRITE = "write"
    READ = "read"
    SYNCED_READ = "sync and read"  # `start` is when the sync was called


class Outcome(enum.Enum):
    OK = "ok"
    BAD_VERSION = "bad version"
    NOT_DONE = "certainly not carried out"
    UNKNOWN = "unknown"


@attrs.define
class Operation:
    """Make one when the call is made, and fill in the rest when it returns."""

    session: Hashable  # the operations of one session must be listed in the order they were called
    action: Action
    path: str
    start: float
    value: bytes | None = attrs.field(default=None, repr=lambda value: repr(value)[:40])  # written or read
    expected_version: int = -1
    end: float = inf
    outcome: Outcome = Outcome.UNKNOWN
    version: int = -1  # from the reply's Stat
    mzxid: int = 0

    def succeed(self, end: float, version: int, mzxid: int, value: bytes | None = None) -> None:
        self.end, self.outcome, self.version, self.mzxid = end, Outcome.OK, version, mzxid
        if self.action is not Action.WRITE:
            self.value = value


class Tenure(NamedTuple):
    """A stretch of time in which a client was assured that it held a lock."""

    holder: Hashable
    start: float
    end: float
    token: int


def check_history(operations: Iterable[Operation]) -> None:
    """Raise Violation unless writes and synced reads are linearizable and every session is in order.

    End a history with a synced read of each register, so that a lost last write shows.
    """
    operations = list(operations)
    by_path: dict[str, list[Operation]] = defaultdict(list)
    for operation in operations:
        by_path[operation.path].append(operation)
    for on_path in by_path.values():
        writers = _writers_by_version(on_path)
        _check_versions_are_accounted_for(on_path, writers)
        _check_real_time(on_path, writers)
    _check_zxids_follow_real_time(operations)
    _check_session_order(operations, by_path)
    _check_order_of_writes(operations)


def check_lock(tenures: Iterable[Tenure]) -> None:
    """Raise Violation unless the tenures of one lock are disjoint and their tokens grow."""
    for earlier, later in pairwise(sorted(tenures, key=lambda tenure: (tenure.start, tenure.end))):
        if later.start < earlier.end:
            raise Violation("lock exclusion", f"{earlier} overlaps {later}")
        if later.token <= earlier.token:
            raise Violation("fencing tokens", f"{later} comes after {earlier}")


def _succeeded(operations: Iterable[Operation]) -> list[Operation]:
    return [operation for operation in operations if operation.outcome is Outcome.OK]


def _writers_by_version(operations: list[Operation]) -> dict[int, Operation]:
    """The write behind each version that anyone saw."""
    writes = {op.value: op for op in operations if op.action is Action.WRITE}
    writers: dict[int, Operation] = {}
    first_seen: dict[bytes | None, Operation] = {}
    for seen in _succeeded(operations):
        write = writes.get(seen.value)
        if write is None and seen.version == 0:
            continue
        if write is None or write.outcome not in (Outcome.OK, Outcome.UNKNOWN) or seen.end < write.start:
            raise Violation("linearizability", f"{seen} shows a value that was not written: {write}")
        if seen.version < 1 or write.expected_version not in (-1, seen.version - 1):
            raise Violation("linearizability", f"{write} cannot have made the version in {seen}")
        if writers.setdefault(seen.version, write) is not write:
            raise Violation("linearizability", f"{write} and {writers[seen.version]} made the same version")
        first = first_seen.setdefault(seen.value, seen)
        if (first.version, first.mzxid) != (seen.version, seen.mzxid):
            raise Violation("linearizability", f"one write took effect twice: {first} and {seen}")
    return writers


def _check_versions_are_accounted_for(operations: list[Operation], writers: dict[int, Operation]) -> None:
    """Each version that nobody saw needs a write of its own, with an unknown outcome, called in time."""
    placed = set(map(id, writers.values()))
    spare = sorted(
        op.start
        for op in operations
        if op.action is Action.WRITE and op.outcome is Outcome.UNKNOWN and id(op) not in placed
    )
    ranks = {version: rank for rank, version in enumerate(sorted(writers), 1)}
    for seen in _succeeded(operations):
        unseen = seen.version - ranks.get(seen.version, 0)
        if unseen > len(spare) or (unseen > 0 and spare[unseen - 1] > seen.end):
            raise Violation("linearizability", f"{seen} shows more versions than there were writes")


def _check_real_time(operations: list[Operation], writers: dict[int, Operation]) -> None:
    """Sweep through time, keeping the version that the register is known to have reached."""
    moments = [(op.start, False, index) for index, op in enumerate(operations)]
    moments += [(op.end, True, index) for index, op in enumerate(operations) if op.outcome is Outcome.OK]
    made = {id(write): version for version, write in writers.items()}
    refused = [op for op in operations if op.outcome is Outcome.BAD_VERSION]
    floors: dict[int, int] = {}
    reached, witness = 0, None
    for _, is_end, index in sorted(moments):
        op = operations[index]
        if is_end:
            if op.version > reached:
                reached, witness = op.version, op
            continue
        floors[id(op)] = reached
        stale = op.action is Action.SYNCED_READ and op.outcome is Outcome.OK and op.version < reached
        if stale or made.get(id(op), inf) <= reached:
            raise Violation("linearizability", f"{op} misses the earlier {witness}")
    last_version = max(writers, default=0)
    settled = all(op.outcome is not Outcome.UNKNOWN or id(op) in made for op in operations)
    for op in refused:
        following = writers.get(op.expected_version + 1)
        unchanged = following.start > op.end if following else settled and op.expected_version == last_version
        if op.expected_version == -1 or (floors[id(op)] == op.expected_version and unchanged):
            raise Violation("linearizability", f"{op} was refused although the version was right")


def _check_zxids_follow_real_time(operations: list[Operation]) -> None:
    done = _succeeded(operations)
    moments = [(op.end, True, index) for index, op in enumerate(done)]
    moments += [(op.start, False, index) for index, op in enumerate(done) if op.action is Action.WRITE]
    latest: Operation | None = None
    for _, is_end, index in sorted(moments):
        op = done[index]
        if is_end and (latest is None or op.mzxid > latest.mzxid):
            latest = op
        elif not is_end and latest is not None and op.mzxid <= latest.mzxid:
            raise Violation("zxid order", f"{op} is numbered before the earlier {latest}")


def _check_session_order(operations: list[Operation], by_path: dict[str, list[Operation]]) -> None:
    """A session's view of the whole tree never goes back."""
    changes = {path: {op.version: op.mzxid for op in _succeeded(ops)} for path, ops in by_path.items()}
    following = {
        (path, version): zxids[later]
        for path, zxids in changes.items()
        for version, later in pairwise(sorted(zxids))
    }
    latest: dict[Hashable, Operation] = {}
    for op in _succeeded(operations):
        before = latest.setdefault(op.session, op)
        if before is op:
            continue
        if op.action is Action.WRITE:
            backwards = op.mzxid <= before.mzxid
        else:
            backwards = following.get((op.path, op.version), inf) <= before.mzxid
        if backwards:
            raise Violation("session order", f"{op} is behind the same session's {before}")
        if op.mzxid > before.mzxid:
            latest[op.session] = op


def _check_order_of_writes(operations: list[Operation]) -> None:
    """A session's writes apply in the order called, those whose replies were lost included."""
    zxids = {(op.path, op.value): op.mzxid for op in _succeeded(operations)}
    last: dict[Hashable, Operation] = {}
    for op in operations:
        if op.action is Action.WRITE and (op.path, op.value) in zxids:
            before = last.get(op.session)
            if before and zxids[before.path, before.value] >= zxids[op.path, op.value]:
                raise Violation("session order", f"{op} took effect ahead of the same session's {before}")
            last[op.session] = op
