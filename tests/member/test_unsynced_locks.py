"""A lone attached member answers a lock before it is on the disk, and nothing else."""

from collections import Counter

import pytest

from coordkit.disk.log import LogWriter
from coordkit.disk.storage import Storage
from coordkit.errors import DamagedDataError
from coordkit.member.core import MemberCore
from coordkit.sim.cluster import SimCluster
from coordkit.store import fleeting
from coordkit.testing.linearizability import Violation
from coordkit.testing.simulator.client import SimClient
from coordkit.testing.simulator.lone import LoneMachine
from coordkit.wire.lasting import LASTING_TIMEOUT_MS
from tests.support.planting import Edit, plant


class Attached:
    def __init__(self, lasting=True, observers=0, **settings):
        settings = {"lone": True, "max_session_timeout": LASTING_TIMEOUT_MS / 1000} | settings
        self.cluster = SimCluster.of(1, observers, **settings)
        self.cluster.start(1)
        self.cluster.scheduler.run_for(2)
        self.client, self.other = (SimClient(self.cluster, name, [1], 10) for name in "AB")
        self.client.machine.asks_to_last, self.client.machine.still_lasts = lasting, lambda: True
        self.requests = self.client.requests
        self.client.do(self.requests.create("/data"))
        self.client.do(self.requests.create("/own", ephemeral=True))
        self.other.do(self.other.requests.create("/theirs", ephemeral=True))

    def syncs(self, *calls):
        steps = Counter()
        self.cluster.processes[1].disk.before_step = lambda operation, name: steps.update([operation])
        for call in calls:
            self.client.submit(call)
        assert self.cluster.scheduler.run_until(lambda: calls[-1].done, 5)
        assert steps["write"], "a killed member would forget it"
        return steps["sync"]


def line_up(requests, lock="/data/lock"):
    return requests.line_up(f"{lock}/place-", b"", "place-", False, id)


LOCKS = {
    "lining up": line_up,
    "lining up under a plain node": lambda r: line_up(r, "/data"),
    "a release": lambda r: r.delete("/own"),
    "a change to its own node": lambda r: r.set("/own", b"news"),
    "a claim": lambda r: r.multi([r.check("/data"), r.create("/claim", ephemeral=True)]),
}
DATA = {
    "a create": lambda r: r.create("/new"),
    "a set": lambda r: r.set("/data", b""),
    "a delete": lambda r: r.delete("/data"),
    "taking another's hold away": lambda r: r.delete("/theirs"),
    "a sequence number": lambda r: r.create("/n-", ephemeral=True, sequence=True),
    "a lock that makes a plain ancestor": lambda r: line_up(r, "/new/lock"),
    "a release with a mark": lambda r: r.multi([r.delete("/own"), r.create("/done")]),
    "an add": lambda r: r.commit([r.add("/data", 1, 0)], b"t" * 16),
}


@pytest.mark.parametrize("kind", LOCKS)
def test_rule_43_a_lock_reaches_the_kernel_and_is_not_synced(kind):
    attached = Attached()
    assert attached.syncs(call := LOCKS[kind](attached.requests)) == 0
    assert call.error is None


@pytest.mark.parametrize("kind", DATA)
def test_rule_43_data_is_synced_even_behind_a_lock(kind):
    attached = Attached()
    assert attached.syncs(line_up(attached.requests, "/lock"), call := DATA[kind](attached.requests)) == 1
    assert call.error is None


@pytest.mark.parametrize("how", [{"lone": False}, {"lasting": False}, {"observers": 1}, {"rules_version": 2}])
def test_rule_43_elsewhere_locks_are_synced_too(how):
    attached = Attached(**how)
    assert attached.syncs(attached.requests.delete("/own")) == 1


def test_lone_machines_keep_their_promises_through_kills_power_cuts_and_failed_syncs():
    reached = Counter()
    for seed in range(20):
        LoneMachine(seed, reached).run()
    assert reached["unsynced locks forgotten"] and reached["promise withdrawn"]


BUGS = {
    "any node counts as its own": Edit(fleeting._is_fleeting_part, "and opcode != Op.CHECK", "and False"),
    "any create is a lock": Edit(fleeting._is_fleeting_part, "== CreateMode.EPHEMERAL", ">= 0"),
    "plain ancestors are not synced": Edit(
        fleeting._is_fleeting_write, "_stays(tree, split(line)[0])", "True"
    ),
    "any session will do": Edit(fleeting.is_fleeting, " or session.timeout_ms != LASTING_TIMEOUT_MS", ""),
    "everything is a lock": Edit(MemberCore._are_fleeting, "is_fleeting(state, write.payload)", "True"),
    "a lock stays in the process": Edit(
        Storage.write, "self._append(records, sync", "type(writes) is Unsynced or self._append(records, sync"
    ),
    "the mark covers what is not synced": Edit(
        LogWriter.append,
        "if sync:",
        "self._file.write_at(_MARK_OFFSET, block(_MARK_OFFSET, _MARK.pack(end)))\n    if sync:",
    ),
    "a failed sync is kept quiet": Edit(LogWriter._sync, "self._on_failed_sync()", "pass"),
}


@pytest.mark.parametrize("bug", BUGS)
def test_lone_machines_catch(bug, monkeypatch):
    plant(monkeypatch, BUGS[bug])
    with pytest.raises((Violation, DamagedDataError)):
        for seed in range(100):
            LoneMachine(seed, Counter()).run()
