"""Each of these bugs must be caught by random seeds, or the checks prove nothing."""

import pytest

from coordkit.disk import storage
from coordkit.disk.log import LogWriter
from coordkit.disk.snapshot import SnapshotWriter
from coordkit.server.core.clients import Clients
from coordkit.server.core.connection import Connection
from coordkit.server.core.janitor import Janitor
from coordkit.server.core.member import _Restorer
from coordkit.store.machine import Machine
from coordkit.store.state import State
from coordkit.testing.simulator.run import run_seed
from coordkit.zab import role
from coordkit.zab.election import Election
from coordkit.zab.follower import Follower
from coordkit.zab.history import History
from coordkit.zab.leader import Leader
from coordkit.zab.membership import Membership
from tests.support.planting import Edit, plant

# "peer protocol" here means that a member is told to undo what it has applied.
LOST = {"durability", "committed prefixes", "peer protocol"}
BUGS = {
    "a follower acks before fsync": (
        LOST,
        Edit(Follower._acknowledge, "self.history.once_durable(", "(lambda action: action())("),
    ),
    "the leader counts itself before fsync": (
        LOST,
        Edit(Leader._propose, "history.once_durable(", "(lambda action: action())("),
    ),
    "the log is never synced": (LOST, Edit(LogWriter.append, "self._sync()", "pass")),
    "the epoch is saved before the history": (
        LOST,
        Edit(Follower._on_new_epoch, "self.history.current_epoch)", "message.epoch)"),
    ),
    "NEWLEADER is acked without saving the epoch": (
        LOST,
        Edit(
            Follower._on_new_leader,
            "self.history.save_epochs(self.history.accepted_epoch, self.history.accepted_epoch)",
            "self.history.save_epochs(self.history.accepted_epoch, max(self.history.current_epoch, 1))",
        ),
    ),
    "no TRUNC": (
        LOST,
        Edit(
            Follower._on_trunc, "self.history.truncate(message.zxid)", "self.history.last_zxid = message.zxid"
        ),
    ),
    "observers are counted": (
        LOST,
        Edit(
            Membership.quorum_floor,
            "for voter in voters])[(len(voters) - 1) // 2]",
            "for voter in voters | values.keys()])[-(len(voters) // 2 + 1)]",
        ),
    ),
    "half is a quorum for a commit": (
        LOST,
        Edit(Membership.quorum_floor, "(len(voters) - 1) // 2", "len(voters) // 2"),
    ),
    "a restart applies the whole log": (
        LOST,
        Edit(History.recover, "self.commit(recovered.committed)", "self.commit(self.last_zxid)"),
    ),
    "the highest id leads, whatever its history": (
        LOST,
        Edit(Election._best_candidate, "rank(member, status)", "(own.current_epoch, own.last_zxid, member)"),
        Edit(Leader._is_behind, "return (join", "return False and (join"),
    ),
    "an epoch is used again": (
        {"one leader per epoch"},
        Edit(
            Leader._advance_phase, "max([history.accepted_epoch, *accepted]) + 1", "history.current_epoch + 1"
        ),
        Edit(Leader._can_decide, "self.phase is not Phase.DISCOVERY", "True"),
    ),
    "a wiped member votes": (
        LOST,
        Edit(role.can_decide, "membership.is_quorum(with_history)", "membership.is_quorum(current_epochs)"),
    ),
    "a reconfig takes one step": (
        LOST,
        Edit(Leader.reconfigure, "old.ensemble_id, old.servers", "old.ensemble_id"),
    ),
    "any follower commits on its own fsync": (
        LOST,
        Edit(Leader.flush, "self._logged if learner.id in self._partners else 0", "self._logged"),
    ),
    "a joiner serves before it has caught up": (
        {"peer protocol", "linearizability"},
        Edit(Leader._advance_learner, "m.UpToDate(history.last_zxid)", "m.UpToDate(0)"),
    ),
    "a rename is not synced": (LOST | {"recovery"}, Edit(storage._put_in_place, "directory.sync()", "pass")),
    "a snapshot is not synced": ({"recovery"}, Edit(SnapshotWriter.finish, "self._file.sync()", "pass")),
    "a snapshot is fuzzy": (
        {"equal trees"},
        Edit(
            State.chunks,
            "tree.nodes.copy().items()",
            "(row for _ in [0] for row in tree.nodes.copy().items())",
        ),
    ),
    "sync is answered locally": (
        {"linearizability"},
        Edit(Connection._parse, "opcode in LOGGED_OPCODES", "opcode in LOGGED_OPCODES - {Op.SYNC}"),
        Edit(
            Clients.unusual_request,
            "if opcode in LOGGED_OPCODES:",
            "if opcode == Op.SYNC:\n        return pack_buffer(b'/')\n    if opcode in LOGGED_OPCODES:",
        ),
    ),
    "an event follows the reply": (
        {"watch order"},
        Edit(Machine._apply_writes, "if tree.changes:", "if tree.changes and not asker:"),
        Edit(
            Machine._apply_writes,
            "asker.answer(xid, zxid, code, reply)",
            "asker.answer(xid, zxid, code, reply); self.watches.fire(zxid)",
        ),
    ),
    "connections outlive a snapshot": (
        {"watch order", "linearizability", "peer protocol"},
        Edit(
            _Restorer.install, 'self._member.clients.drop_sessions("this member was sent a snapshot")', "pass"
        ),
    ),
    "ephemerals outlive their session": (
        {"ephemerals"},
        Edit(
            Machine._end_session,
            "list(tree.ephemerals.get(session_id, ()))",
            "list(tree.ephemerals.get(session_id, ()))[1:]",
        ),
    ),
    "a new leader grants no timeout": (
        {"session lifetime", "lock exclusion"},
        Edit(Janitor.__init__, "machine.state.sessions, now)", "machine.state.sessions, 0)"),
    ),
}
# These need a rarer coincidence: tens of seeds, or a few hundred.
RARE = {
    "the epoch is saved before the history",
    "NEWLEADER is acked without saving the epoch",
    "the log is never synced",
    "no TRUNC",
    "a restart applies the whole log",
    "the highest id leads, whatever its history",
    "an epoch is used again",
    "a wiped member votes",
    "a joiner serves before it has caught up",
    "connections outlive a snapshot",
}


@pytest.mark.timeout(600)
@pytest.mark.parametrize("bug", [pytest.param(bug, marks=[pytest.mark.slow] * (bug in RARE)) for bug in BUGS])
def test_random_seeds_catch(bug, monkeypatch):
    checks, *edits = BUGS[bug]
    with monkeypatch.context() as patch:
        plant(patch, *edits)
        caught = next((seed for seed in range(1500) if run_seed(seed).broken in checks), None)
    assert caught is not None
    assert run_seed(caught).failure is None
