"""Each of these bugs must be caught, or the checks prove nothing.

Any change to a member gives every seed another run, so nothing here counts on a particular seed. A bug is
either caught by a scenario, or by a good share of the seeds whose plan is aimed at it.
"""

from functools import partial

import pytest

from coordkit.disk import storage
from coordkit.disk.log import LogWriter
from coordkit.disk.snapshot import SnapshotWriter
from coordkit.member.audit import Audit
from coordkit.member.clients import Clients
from coordkit.member.connection import Connection
from coordkit.member.core import MemberCore, _Restorer
from coordkit.member.expiry import Expiry
from coordkit.member.peer_links import PeerLink
from coordkit.store import commands
from coordkit.store.machine import Machine
from coordkit.store.state import Database
from coordkit.testing.linearizability import Violation
from coordkit.testing.simulator.plan import Fault
from coordkit.testing.simulator.run import run_seed
from coordkit.zab import quorums, rosters
from coordkit.zab.autopilot import Autopilot, wanted_servers
from coordkit.zab.broadcast import Broadcast
from coordkit.zab.discovery import Discovery
from coordkit.zab.election import FastLeaderElection
from coordkit.zab.follower import Follower
from coordkit.zab.founding import Founding, may_found
from coordkit.zab.history import History
from coordkit.zab.leader import Leader
from coordkit.zab.membership import EnsembleMembership
from coordkit.zab.mesh import Mesh
from coordkit.zab.seats import seats_at_opening, seats_for_change
from coordkit.zab.witnesses import Witnesses
from tests.member import test_ensemble_limits as limits
from tests.member import test_guards as guards
from tests.member import test_session_rules as sessions
from tests.support.planting import Edit, plant
from tests.zab import test_discovery as discovery
from tests.zab import test_election as election
from tests.zab import test_founding as founding
from tests.zab import test_replication as replication
from tests.zab import test_seats as seats
from tests.zab import test_witnesses as witnesses

SMALL_PLAN = {"voters": 3, "observers": 0, "spares": 0, "value_bytes": 0}
NO_EXTRAS = {
    "checks_pings": False,
    "slow_links": False,
    "ends_with_fork": False,
    "ends_with_wrong_tree": False,
}


class Seeds:
    """Runs with only these faults, of which one must fail one of these checks."""

    def __init__(self, checks, *faults, ephemerals_per_step=commands.EPHEMERALS_PER_STEP, **fields):
        self.checks, self.ephemerals_per_step = checks, ephemerals_per_step
        self.plan = {**SMALL_PLAN, **NO_EXTRAS, "faults": faults or (Fault.RESET,), **fields}

    def catch(self, seed):
        return run_seed(seed, **self.plan).broken in self.checks


# The last two here mean that a member is told to undo what it has applied.
LOST = {"durability", "committed prefixes", "peer protocol", "only the damaged stop"}
BUGS = {
    "a follower acks before fsync": (
        Seeds(LOST, disk_latency=0.1),
        Edit(Follower._acknowledge, "self.history.once_durable(", "(lambda action: action())("),
    ),
    "the leader counts itself before fsync": (
        Seeds(LOST, disk_latency=0.1),
        Edit(Broadcast.propose, "history.once_durable(", "(lambda action: action())("),
    ),
    "the log is never synced": (
        Seeds(LOST | {"one leader per epoch"}, Fault.BLACKOUT, snapshot_count=1000, fault_gap=2.5),
        Edit(LogWriter.append, "self._sync()", "pass"),
    ),
    "the epoch is saved before the history": (
        replication.test_rule_03_a_crash_anywhere_in_a_sync_and_then_the_leaders_loses_nothing,
        Edit(Follower._on_new_epoch, "self.history.current_epoch)", "message.epoch)"),
    ),
    "NEWLEADER is acked without saving the epoch": (
        guards.test_a_follower_that_has_synced_outranks_the_leader_of_an_earlier_epoch,
        Edit(
            Follower._on_new_leader,
            "self.history.save_epochs(self.history.accepted_epoch, self.history.accepted_epoch)",
            "self.history.save_epochs(self.history.accepted_epoch, max(self.history.current_epoch, 1))",
        ),
    ),
    "no TRUNC": (
        replication.test_rule_06_a_restarted_leader_does_not_apply_what_only_it_has_logged,
        Edit(
            Follower._on_trunc, "self.history.truncate(message.zxid)", "self.history.last_zxid = message.zxid"
        ),
    ),
    "observers are counted": (
        Seeds(LOST, observers=2, disk_latency=0.1),
        Edit(
            EnsembleMembership.quorum_floor,
            "for voter in voters])[(len(voters) - 1) // 2]",
            "for voter in voters | values.keys()])[-(len(voters) // 2 + 1)]",
        ),
    ),
    "half is a quorum for a commit": (
        Seeds(LOST, voters=4, disk_latency=0.1),
        Edit(EnsembleMembership.quorum_floor, "(len(voters) - 1) // 2", "len(voters) // 2"),
    ),
    "a restart applies the whole log": (
        replication.test_rule_06_a_restarted_leader_does_not_apply_what_only_it_has_logged,
        Edit(History.recover, "self.commit(recovered.committed)", "self.commit(self.last_zxid)"),
    ),
    "the highest id leads, whatever its history": (
        election.test_a_later_history_beats_a_higher_id,
        Edit(
            FastLeaderElection._best_candidate,
            "rank(member, status)",
            "(own.current_epoch, own.last_zxid, member)",
        ),
        Edit(Leader._is_behind, "return (join", "return False and (join"),
    ),
    "an epoch is used again": (
        election.test_rule_01_a_new_epoch_is_above_all_that_the_quorum_has_accepted,
        Edit(
            Leader._advance_phase, "max([history.accepted_epoch, *accepted]) + 1", "history.current_epoch + 1"
        ),
        Edit(Leader._can_decide, "self.phase is not LeaderPhase.DISCOVERY", "True"),
    ),
    "a wiped member votes": (
        election.test_rule_17_a_wiped_member_and_a_lagging_one_do_not_elect,
        Edit(quorums.can_decide, "membership.is_quorum(remembering)", "membership.is_quorum(present)"),
    ),
    "an empty majority founds a new ensemble": (
        partial(founding.test_rule_32_an_empty_majority_waits_for_the_survivor, survivor=1),
        Edit(Founding.may_begin, 'self._bootstrap == "majority"', "True"),
    ),
    "a lone founder does not listen first": (
        founding.test_rule_32_a_founder_that_lost_power_as_a_follower_is_called_again,
        Edit(Founding.may_begin, "peer.now < self.listens_until", "False"),
    ),
    "any directory has a voter's seat": (
        partial(seats.test_rule_33_an_id_that_is_used_again_gives_no_second_leader, old_one_hangs=True),
        Edit(EnsembleMembership.seats, "self.directories.get(member, directory_id) == directory_id", "True"),
    ),
    "a duplicate's acks are counted": (
        seats.test_rule_33_a_duplicate_makes_no_quorum,
        Edit(Broadcast.advance_commit, " and learner.counts(history.membership)", ""),
    ),
    "a seat changes hands in one step": (
        seats.test_rule_33_a_seat_changes_hands_only_with_a_majority_of_the_others,
        Edit(
            Leader._settle,
            "self._next_seats()",
            "membership.directories | {one.id: one.directory_id for one in self._reached(SyncPhase.SYNCED)}",
        ),
    ),
    "a duplicate cuts the rightful member's link": (
        partial(seats.test_rule_33_a_duplicate_is_named_and_disturbs_no_bare_majority, 2, own_address=False),
        Edit(
            Mesh._greet,
            "(other.id, other.incarnation) == (hello.sender, hello.incarnation)",
            "other.id == hello.sender",
        ),
    ),
    "a reconfig takes one step": (
        Seeds(LOST, Fault.RECONFIG, spares=2, disk_latency=0.1, fault_gap=0.7),
        Edit(Leader.reconfigure, "old.ensemble_id, old.servers", "old.ensemble_id, {}"),
    ),
    "any follower commits on its own fsync": (
        Seeds(LOST, voters=5, disk_latency=0.1),
        Edit(Leader.flush, "broadcast.logged if learner.link in self._partners else 0", "broadcast.logged"),
    ),
    "a witness speaks before its fsync": (
        Seeds(LOST, voters=5, disk_latency=0.1),
        Edit(Follower._on_logged, "witnesses.tell(zxid)", "witnesses.tell(self.history.last_zxid)"),
    ),
    "a follower with witnesses counts itself before its fsync": (
        Seeds(LOST, voters=5, disk_latency=0.1),
        Edit(Follower.hear_witness, "self._logged", "self.history.last_zxid"),
    ),
    "a witness speaks after it has left its leader": (
        witnesses.test_rule_40_a_witness_that_has_left_its_leader_says_nothing_of_a_late_fsync,
        Edit(History.forget_waiters, "self._waiters.clear()", "pass"),
        Edit(Follower._on_logged, "assert self.peer.role is self,", "assert True,"),
    ),
    "a witness of another leader counts": (
        witnesses.test_rule_40_a_witness_counts_only_under_the_same_leader,
        Edit(Witnesses.hear, "if same_leader and ", "if "),
    ),
    "a witness counts from any directory": (
        witnesses.test_rule_40_a_witness_counts_only_from_its_seat,
        Edit(Witnesses.on_a_quorum, "if seats.get(voter) == directory", ""),
    ),
    "witnesses go by the old voters during a reconfig": (
        witnesses.test_rule_40_witnesses_need_both_majorities_during_a_change_of_membership,
        Edit(Witnesses.on_a_quorum, "if not history.membership_settled:", "if False:"),
        Edit(
            Witnesses.on_a_quorum,
            "history.membership.quorum_floor",
            "history.committed_membership.quorum_floor",
        ),
    ),
    "a joiner serves before it has caught up": (
        guards.test_a_joiner_serves_only_once_it_has_applied_what_the_leader_had,
        Edit(Leader._advance_learner, "m.UpToDate(history.last_zxid,", "m.UpToDate(0,"),
    ),
    "a rename is not synced": (
        Seeds(LOST | {"recovery"}, Fault.BLACKOUT, snapshot_count=3),
        Edit(storage._put_in_place, "directory.sync()", "pass"),
    ),
    "a snapshot is not synced": (
        Seeds({"recovery", "only the damaged stop"}, Fault.BLACKOUT, snapshot_count=3),
        Edit(SnapshotWriter.finish, "self._file.sync()", "pass"),
    ),
    "a snapshot is fuzzy": (
        Seeds(
            {"equal trees", "peer protocol", "only the damaged stop"},
            Fault.CRASH,
            snapshot_count=3,
            disk_latency=0.1,
            request_gap=0.5,
        ),
        Edit(
            Database.chunks,
            "tree.nodes.copy().items()",
            "(row for _ in [0] for row in tree.nodes.copy().items())",
        ),
    ),
    "sync is answered locally": (
        Seeds({"linearizability"}, Fault.STALL, request_gap=0.5, disk_latency=0.1),
        Edit(Connection._parse, "opcode in LOGGED_OPCODES", "opcode in LOGGED_OPCODES - {Op.SYNC}"),
        Edit(
            Clients.unusual_request,
            "if opcode in LOGGED_OPCODES:",
            "if opcode == Op.SYNC:\n        return pack_buffer(b'/')\n    if opcode in LOGGED_OPCODES:",
        ),
    ),
    "an event follows the reply": (
        Seeds({"watch order"}),
        Edit(Machine._apply_writes, "if tree.changes:", "if tree.changes and not requester:"),
        Edit(
            Machine._apply_writes,
            "requester.answer(xid, zxid, code, reply)",
            "requester.answer(xid, zxid, code, reply); self.watches.fire(zxid)",
        ),
    ),
    "connections outlive a snapshot": (
        guards.test_a_watch_fires_for_a_change_that_came_in_a_snapshot,
        Edit(
            _Restorer.install, 'self._member.clients.drop_sessions("this member was sent a snapshot")', "pass"
        ),
    ),
    "ephemerals outlive their session": (
        Seeds({"ephemerals"}),
        Edit(Machine._remove_ephemerals, "for path in paths if", "for path in list(paths)[1:] if"),
        Edit(Machine._remove_ephemerals, "if session_id not in tree.ephemerals:", "if True:"),
    ),
    "a new leader grants no timeout": (
        Seeds({"session lifetime", "lock exclusion"}, Fault.HAND_OVER, Fault.CRASH, drift=0),
        Edit(Expiry.__init__, "machine.state.sessions, now)", "machine.state.sessions, 0)"),
    ),
    "a follower commits before the leader's fsync": (
        Seeds(LOST, disk_latency=0.1),
        Edit(Leader.flush, "broadcast.logged if learner.link", "history.last_zxid if learner.link"),
    ),
    "a follower commits on its own fsync during a reconfig": (
        guards.test_no_follower_commits_on_its_own_fsync_during_a_change_of_membership,
        Edit(Leader._propose_membership, "frozenset(), True", "self._partners, False"),
        Edit(Leader._settle, "history.membership_settled and ", ""),
        Edit(
            Leader._settle,
            "if membership.is_quorum((peer.id, p.id))",
            "if history.committed_membership.is_quorum((peer.id, p.id))",
        ),
    ),
    "a closed link's submissions are still proposed": (
        guards.test_a_submission_that_waits_at_the_leader_goes_with_its_link,
        Edit(Broadcast.drop_submissions, "if item[0] != link", ""),
    ),
    "a write does not void an expiry": (
        guards.test_an_expiry_is_void_if_a_write_of_the_session_is_ahead_of_it_in_the_log,
        Edit(Machine._apply_other, " and stamp in (-1, session.last_active)", ""),
    ),
    "an old connection's writes are applied": (
        sessions.test_rule_23_a_write_delayed_past_a_reconnect_is_void,
        Edit(Machine._apply_writes, " and session.attached_at == attached_at", ""),
    ),
    "an empty member is admitted at once": (
        guards.test_a_leader_that_is_cut_off_from_its_quorum_admits_no_empty_member,
        Edit(Leader._on_join, "elif self.phase is LeaderPhase.GATHERING or join.current_epoch:", "else:"),
    ),
    "a promise is sent before it is durable": (
        election.test_rule_01_a_promise_is_durable_before_it_is_sent,
        Edit(Follower._on_new_epoch, "self.history.once_durable(", "(lambda action: action())("),
    ),
    "followers never report their sessions": (
        Seeds({"session lifetime"}, checks_pings=True, drift=0),
        Edit(MemberCore.note_for_leader, "sorted(self.clients.touched)", "()"),
    ),
    "a reconnect shortens a session": (
        partial(limits.test_rule_37_reconnecting_never_shortens_a_session, reply_arrives=False),
        Edit(Machine._open_session, "max(timeout_ms, known.timeout_ms)", "timeout_ms"),
    ),
    "only whole messages are signs of life": (
        Seeds({"progress"}, slow_links=True, drift=0, storm=1),
        Edit(PeerLink.receive, "if not self.closed:", "if not self.closed and not len(self.inbox):"),
    ),
    "neither histories nor trees are compared": (
        Seeds({"progress"}, ends_with_fork=True, storm=1, log_cache_bytes=1 << 20),
        Edit(Follower._on_leader_history, "if why := ", "if why := False and "),
        Edit(Follower._on_differs, "raise WrongTreeError", "WrongTreeError"),
    ),
    "too few replicas found an ensemble": (
        Seeds(LOST | {"one leader per epoch"}, Fault.LYING_DNS, discover=True, spares=1, fault_gap=2.5),
        Edit(rosters.is_complete, " and len(roster) >= voters", ""),
        Edit(rosters.founders, "assert len(roster) >= voters", "assert True"),
    ),
    "replicas found an ensemble without hearing from every address": (
        discovery.test_a_listed_address_that_is_silent_holds_up_a_founding,
        Edit(rosters.is_complete, " and not unanswered", ""),
    ),
    "replicas found an ensemble on the first answer": (
        discovery.test_disjoint_answers_that_grow_within_the_wait_give_one_ensemble,
        Edit(rosters.vouched_id, "< founding_wait", "< 0"),
    ),
    "a founder asks nobody whom they have found": (
        discovery.test_a_founding_waits_for_what_any_replica_has_been_told_of,
        Edit(rosters.is_agreed, "other == own_id", "True"),
    ),
    "replicas forget a survivor that falls silent": (
        discovery.test_after_a_lost_majority_it_stays_down_and_says_how_to_recover,
        Edit(Founding.heard, "self.survivors.add(member)", "pass"),
    ),
    "a majority of a roster is enough to found": (
        discovery.test_a_founding_needs_every_replica_on_the_roster_to_follow,
        Edit(Leader._can_decide, "if self.peer.discovery and", "if False and"),
    ),
    "a stopping voter keeps its vote": (
        discovery.test_all_voters_can_stop_at_once_while_there_are_observers,
        Edit(Autopilot._health, "if member in discovery.stopping:", "if False:"),
    ),
    "replicas that are gone are never forgotten": (
        Seeds({"progress"}, Fault.REPLACEMENT, discover=True, fault_gap=2.5),
        Edit(wanted_servers, "if member in chosen or health[member] >= Health.SILENT", ""),
    ),
    "TTL nodes are removed at once": (
        Seeds({"model"}, request_gap=0.5),
        Edit(Machine.is_reapable, "time_ms - mtime > lifetime", "True"),
    ),
    "a later history is counted if it joins late": (
        guards.test_a_later_history_counts_for_nothing_however_late_it_joins,
        Edit(
            Leader._on_join,
            "elif not self.established and member",
            "elif self.phase is LeaderPhase.GATHERING and member",
        ),
    ),
    "an election ignores seats": (
        Seeds(LOST | {"seats"}, Fault.REUSED_ID, Fault.CRASH, fault_gap=0.7),
        Edit(quorums.remembers, " and holds_seat", ""),
    ),
    "a new leader seats whoever follows it": (
        Seeds({"seats"}, Fault.WIPE, Fault.BLACKOUT),
        Edit(seats_at_opening, "if not membership.is_quorum(seated):", "if True:"),
        Edit(seats_at_opening, " if remembers(membership, v)", ""),
    ),
    "a reconfig forgets the old seats": (
        Seeds({"seats"}, Fault.RECONFIG, spares=1),
        Edit(seats_for_change, "old.directories | new", "new"),
    ),
    "a leader without its seat counts itself": (
        Seeds({"durability"}, Fault.WIPE, Fault.RESET, disk_latency=0.1, fault_gap=0.3, ambush_chance=0.3),
        Edit(Broadcast.advance_commit, " if self._peer.is_seated else {}", ""),
    ),
    "a follower without its seat commits on its own fsync": (
        Seeds({"durability"}, Fault.REUSED_ID, disk_latency=0.1),
        Edit(Leader._settle, "partners = seated if", "partners = self._reached(SyncPhase.SYNCED) if"),
    ),
    "a leader is a witness before its fsync": (
        Seeds({"durability"}, voters=5, disk_latency=0.1),
        Edit(
            Broadcast.propose,
            "history.once_durable(partial(self._tell_logged, asker, zxid))",
            "self._tell_logged(asker, zxid)",
        ),
    ),
    "every epoch has the same token": (
        Seeds({"forks"}, ends_with_fork=True, storm=1, log_cache_bytes=1 << 20),
        Edit(Leader._propose_membership, "self.peer.incarnation", "1"),
    ),
    "a founder ignores rivals": (
        Seeds(LOST | {"one leader per epoch"}, spares=2, spares_know=1, storm=3, disk_latency=0.3),
        Edit(may_found, " and rivals.isdisjoint(others)", ""),
    ),
    "a roster leaves out those who only call": (
        discovery.test_replicas_that_are_only_called_by_others_found_no_second_ensemble,
        Edit(rosters.is_complete, "callers <= roster and ", ""),
    ),
    "a member with a log takes a new roster": (
        Seeds({"seats"}, discover=True, calm_founding=False, disk_latency=0.4, fault_gap=0.7, storm=8),
        Edit(Discovery._consider_founding, "agreed := agreed and not history.last_zxid", "agreed := agreed"),
    ),
    "the autopilot changes the voters in one step": (
        Seeds(LOST, Fault.REPLACEMENT, discover=True, calm_founding=True, disk_latency=0.1),
        Edit(
            Leader._tend_membership,
            "if EnsembleMembership(servers).voters != membership.voters:",
            "if False:",
        ),
    ),
    "one follower that differs outvotes its leader": (
        Seeds({"only the damaged stop"}, ends_with_wrong_tree=True, drift=0, storm=1),
        Edit(Audit._judge, "if membership.is_quorum(others):", "if others:"),
    ),
    "a snapshot forgets the sessions that are ending": (
        Seeds(
            {"progress", "equal trees", "model"},
            Fault.CRASH,
            snapshot_count=3,
            request_gap=0.1,
            tick_seconds=0.01,
            ephemerals_per_step=1,
        ),
        Edit(Machine.install, " if session.attached_at == ENDING}", " if False}"),
    ),
}


@pytest.mark.parametrize("bug", [bug for bug, (catcher, *_) in BUGS.items() if isinstance(catcher, Seeds)])
def test_aimed_seeds_catch(bug, monkeypatch):
    aimed, *edits = BUGS[bug]
    monkeypatch.setattr(commands, "EPHEMERALS_PER_STEP", aimed.ephemerals_per_step)
    with monkeypatch.context() as patch:
        plant(patch, *edits)
        caught = next(filter(aimed.catch, range(200)), None)
    assert caught is not None
    assert run_seed(caught, **aimed.plan).failure is None


@pytest.mark.parametrize("bug", [bug for bug, (catcher, *_) in BUGS.items() if callable(catcher)])
def test_a_scenario_catches(bug, monkeypatch):
    """Each scenario is also a test of its own, which passes without the bug."""
    scenario, *edits = BUGS[bug]
    plant(monkeypatch, *edits)
    with pytest.raises((AssertionError, Violation)):
        scenario()
