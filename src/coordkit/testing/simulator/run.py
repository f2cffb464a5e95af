"""One seed's run: a storm of faults under load, then calm, in which everything must recover."""

import traceback
from collections import Counter
from collections.abc import Callable
from itertools import chain, product, repeat
from math import inf
from typing import Any, NamedTuple

from coordkit.client.core.calls import State
from coordkit.errors import DamagedDataError
from coordkit.sim.cluster import SimCluster
from coordkit.sim.disk import Disk, VolatileDirectory
from coordkit.sim.network import End
from coordkit.sim.trace import Trace
from coordkit.testing.linearizability import Action, Outcome, Violation, check_history, check_lock
from coordkit.testing.simulator.calm import Calm
from coordkit.testing.simulator.checker import InvariantChecker
from coordkit.testing.simulator.client import SimClient
from coordkit.testing.simulator.lone import LoneMachine
from coordkit.testing.simulator.narrator import narrate
from coordkit.testing.simulator.nemesis import Nemesis
from coordkit.testing.simulator.operator import Operator
from coordkit.testing.simulator.plan import TAME_DRIFT, Plan
from coordkit.testing.simulator.recovery import Recovery
from coordkit.testing.simulator.workload import REGISTERS, User, Workload

RECOVERY_TICKS = 150  # a slow disk's last write may take tens of them
LAST_ATTEMPTS = 20
LONE_MACHINE_EVERY = 8  # such a seed goes on with a lone attached member, whose trace it shows if that fails
MAX_STEPS = 300_000  # for one wait; only members that spin without time passing need more


class Result(NamedTuple):
    seed: int
    plan: Plan
    broken: str | None  # the name of the check that failed
    failure: str | None
    reached: Counter[str]
    trace: Trace | None


def run_seed(seed: int, *, record: bool = False, **fixed: Any) -> Result:
    """Recording a trace does not change the run. `fixed` are fields of its Plan."""
    run = _Run(seed, fixed)
    trace = narrate(run.cluster) if record else None
    broken = failure = None
    try:
        run.storm()
        try:
            run.recover()
        except _RightlyDown:
            run.check_records()
            run.call_the_operator()
        else:
            run.check_records()
            run.end_badly()
        if not fixed and seed % LONE_MACHINE_EVERY == 0:
            machine = LoneMachine(seed, run.checker.reached)
            own_trace, trace = trace, narrate(machine.cluster) if record else None
            machine.run()
            trace = own_trace
    except Violation as violation:
        broken, failure = violation.check, str(violation)
    except DamagedDataError as error:
        broken, failure = "recovery", f"recovery: {error}"
    except Exception:
        broken, failure = "no exception", traceback.format_exc()
    return Result(seed, run.plan, broken, failure, +run.checker.reached, trace)


class _RightlyDown(Exception):
    """Too many disks were lost, and nobody serves."""


class _Run:
    def __init__(self, seed: int, fixed: dict[str, Any]) -> None:
        self.cluster = cluster = SimCluster(seed)
        self._scheduler, self._rng = cluster.scheduler, cluster.scheduler.rng
        self.plan = plan = Plan.draw(self._rng, **fixed)
        for member in plan.members:
            logs = VolatileDirectory() if plan.separate_log_directory else None
            cluster.add(
                plan.settings(member), Disk(VolatileDirectory(), logs), member
            ).snapshots_kept = plan.snapshots_kept
        cluster.network.latency, cluster.network.packet_size = self._latency, self._packet_size
        self.checker = InvariantChecker(cluster, modelled=True)
        self._calm = Calm(cluster, plan, self.checker, self._wait)
        self._workload = Workload(cluster, plan)
        self._operator = Operator(cluster, plan, self.checker)
        self._nemesis = Nemesis(cluster, plan, self.checker, self._workload, self._operator)
        for process in cluster.processes.values():
            self._nemesis.set_usual_disk_latency(process)
            process.turn_delay = plan.turn_delay * plan.latency * plan.tick_seconds
        if plan.slow_links:
            cluster.network.bandwidth = dict.fromkeys(product(plan.members, plan.members), plan.bandwidth)
            cluster.network.burst_seconds = plan.tick_seconds / 10
            when = self._rng.uniform(0, plan.storm) * plan.tick_seconds
            self._scheduler.call_later(when, lambda: self._workload.active[0].create_large_node())

    def _latency(self, sender: End) -> float:
        chance = self._rng.random()
        return self.plan.latency * self.plan.tick_seconds * (chance + 0.2 if chance < 0.97 else 6)

    def _packet_size(self, size: int) -> int:
        return (
            self._rng.randint(1, size) if size > 30 and self._rng.random() < self.plan.fragmentation else size
        )

    def _wait(self, what: str, condition: Callable[[], object]) -> None:
        """Looks only a few times a tick, which is much cheaper than after every step."""
        plan, hopeless_ticks = self.plan, 0.0
        deadline = self._scheduler.now + RECOVERY_TICKS * plan.tick_seconds
        while not condition():
            is_hopeless = not (self._nemesis.losses.owes_progress() or self.cluster.serving())
            hopeless_ticks = hopeless_ticks + 0.25 if is_hopeless else 0
            if hopeless_ticks > 3 * plan.sync_limit + 4:  # time enough for an election that must not be held
                raise _RightlyDown
            if self._scheduler.now > deadline:
                # Writes that come as regularly as the looks can hide every quiet moment from them.
                if self._scheduler.run_until(condition, plan.tick_seconds):
                    return
                raise Violation("progress", f"{RECOVERY_TICKS} calm ticks were not enough for {what}")
            self._run_for(0.25)

    def _run_for(self, ticks: float) -> None:
        out_of_steps = chain(repeat(False, MAX_STEPS), [True]).__next__
        if self._scheduler.run_until(out_of_steps, ticks * self.plan.tick_seconds):
            raise Violation("progress", "the members are spinning")

    def storm(self) -> None:
        self._run_for(self.plan.storm)
        self.cluster.record(None, "the faults stop")
        self._nemesis.calm()
        self._workload.running = False

    def recover(self) -> None:
        cluster, workload = self.cluster, self._workload
        if self._nemesis.absent:
            self._wait("a bare majority to commit", self._majority_commits())
            self.checker.reached["progress with members down"] += 1
            self._nemesis.bring_back()
        self._wait("every member to serve", self._all_serve)
        if replicas := self._nemesis.replicas:
            self._wait("the membership to settle", replicas.settled)
        elif self._nemesis.losses.count:
            self._wait("the members to converge", lambda: self.checker.converged(cluster.processes))
        self._nemesis.losses.count = 0
        if replicas and self.plan.ends_with_rollout:
            self._nemesis.absent = set(self.plan.members)  # so that it restarts nobody
            replicas.check_a_rollout(self._wait)
        for user in [user for user in workload.active if user.has_registers] or [self._new_user()]:
            self._finish(user)
        for user in workload.active:
            user.leave(politely=True)
        if self._operator.admin:
            self._operator.admin.close()
        is_calm = self.plan.drift <= TAME_DRIFT and not self.checker.damaged  # a flip may yet be noticed
        if self.plan.checks_pings and is_calm:
            self._calm.check_that_pings_keep_a_session()
        if self.plan.slow_links and is_calm:
            if admin := self._operator.admin:  # its last request may yet move the leadership
                self._wait("the admin to leave", lambda: self._has_left(admin))
            self._calm.check_that_a_large_write_deposes_nobody()
        self._wait("every session to end", lambda: not self.checker.sessions)
        self._wait("empty containers and lapsed TTL nodes to go", self._nothing_has_lapsed)
        self._wait("the members to converge", lambda: self.checker.converged(cluster.processes))

    def _all_serve(self) -> bool:
        for process in self.checker.stranded():
            self.cluster.wipe(process)  # as `coordkit set-aside` would
            self.cluster.start(process)
            self.checker.reached["lone founding set aside"] += 1
        return len(self.cluster.serving()) == len(self.cluster.processes)

    def _has_left(self, client: SimClient) -> bool:
        """On a slow link it may give up on its close, and then its requests count until its session ends."""
        machine = client.machine
        return machine.state is State.CLOSED or not (
            client.alive or machine.session_id in self.checker.sessions
        )

    def _nothing_has_lapsed(self) -> bool:
        """By the wall clock that is furthest behind."""
        cluster, model = self.cluster, self.checker.model
        assert model
        offset = min(process.wall_clock_offset for process in cluster.processes.values())
        return not model.lapsed(int(1000 * (cluster.wall_time_at_zero + self._scheduler.now + offset)))

    def _majority_commits(self) -> Callable[[], bool]:
        """A change of membership that was still on its way may need those who are down."""
        checker, absent = self.checker, self.checker.ids(self._nemesis.absent)
        if replicas := self._nemesis.replicas:
            absent |= replicas.displaced_by(self._nemesis.absent)
        user = self._workload.add_user()
        return lambda: (
            user.has_registers
            or not self._nemesis.losses.owes_progress()
            or any(
                2 * len(voters - absent - checker.empty) <= len(voters) for voters in checker.deciding_sets
            )
        )

    def _new_user(self) -> User:
        user = self._workload.add_user()
        self._wait("a new client to be served", lambda: user.has_registers)
        return user

    def _finish(self, user: User) -> None:
        """Reading everything also shows up a lost write, or a watch that never fired."""
        for _ in range(LAST_ATTEMPTS):
            write = user.write()
            reads = [user.read(path, synced=True) for path in REGISTERS]
            self._wait("a client's requests to end", lambda: user.client.idle)
            if write.outcome is Outcome.OK and all(read.action is Action.SYNCED_READ for read in reads):
                return
        raise Violation("progress", f"{user.client.name} failed {LAST_ATTEMPTS} times in calm weather")

    def end_badly(self) -> None:
        plan, replicas = self.plan, self._nemesis.replicas
        self._nemesis.absent = set(plan.members)  # so that no restart left from the storm happens
        if plan.ends_with_fork and replicas:
            replicas.check_that_a_lost_majority_stays_down(self._run_for)
            self.call_the_operator()
        elif self.checker.damaged:
            pass  # a flip may yet be noticed
        elif plan.ends_with_fork:
            self._calm.check_that_a_fork_is_noticed()
        elif plan.ends_with_wrong_tree and plan.drift <= TAME_DRIFT:
            self._calm.check_that_only_a_wrong_tree_is_mended()

    def call_the_operator(self) -> None:
        nemesis = self._nemesis
        nemesis.absent, nemesis.losses.count = set(self.plan.members), 0
        if self._operator.admin:
            self._operator.admin.die()
        Recovery(self.cluster, self.plan, self.checker, self._calm, nemesis.replicas).run()

    def check_records(self) -> None:
        workload, reached = self._workload, self.checker.reached
        for user in workload.active:
            user.leave(politely=False)
        check_history(workload.operations)
        if self.plan.drift <= TAME_DRIFT:
            check_lock(workload.tenures)
            for session, safe_until in workload.safe_until.items():
                if (ended_at := self.checker.session_ended_at.get(session, inf)) < safe_until:
                    raise Violation(
                        "session lifetime", f"{session:#x} ended {safe_until - ended_at:.3f} s early"
                    )
        writes = Counter(op.outcome for op in workload.operations if op.action is Action.WRITE)
        reached["write acknowledged"] += writes[Outcome.OK]
        reached["write with unknown outcome"] += writes[Outcome.UNKNOWN]
        reached["lock held"] += len(workload.tenures)
        reached["watch fired"] += workload.watch_events
