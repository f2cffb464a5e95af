"""Random faults. Each one undoes itself after a while, and `calm` undoes all that are left."""

import errno
from collections.abc import Callable
from functools import partial
from itertools import product

import attrs

from coordkit.errors import DamagedDataError
from coordkit.sim.cluster import SimCluster
from coordkit.sim.network import End, Node
from coordkit.sim.process import Crash, Process
from coordkit.testing.simulator import flips, old_copies
from coordkit.testing.simulator.checker import InvariantChecker
from coordkit.testing.simulator.losses import Losses
from coordkit.testing.simulator.operator import Operator
from coordkit.testing.simulator.plan import Fault, Plan
from coordkit.testing.simulator.replicas import Replicas
from coordkit.testing.simulator.twins import Twins
from coordkit.testing.simulator.workload import Workload
from coordkit.zab.follower import Follower

MAX_AMBUSHES = 12  # each causes new phases, and so more ambushes


class Nemesis:
    def __init__(
        self,
        cluster: SimCluster,
        plan: Plan,
        checker: InvariantChecker,
        workload: Workload,
        operator: Operator,
    ) -> None:
        self._cluster, self._plan, self._checker, self._workload = cluster, plan, checker, workload
        self._scheduler, self._rng = cluster.scheduler, cluster.scheduler.rng
        self._raging = True
        self._ambushes = 0
        self._cures: dict[Callable[[], object], None] = {}
        self.absent: set[int] = set()
        self._strikes: dict[Fault, Callable[[Process], object]] = {
            Fault.CRASH: self._crash,
            Fault.CRASH_AT_DISK_STEP: self._crash_at_disk_step,
            Fault.BLACKOUT: self._blackout,
            Fault.STOP: self._stop,
            Fault.PAUSE: self._pause,
            Fault.FULL_DISK: self._fill_disk,
            Fault.FAILING_DISK: self._fail_disk,
            Fault.SLOW_DISK: self._slow_disk,
            Fault.WIPE: self._wipe,
            Fault.WIPED_MAJORITY: self._wipe_majority,
            Fault.REUSED_ID: partial(self._add_twin, cloned=False),
            Fault.CLONE: partial(self._add_twin, cloned=True),
            Fault.FLIP_IN_MEMORY: self._flip_in_memory,
            Fault.FLIP_ON_DISK: self._flip_on_disk,
            Fault.OLD_COPY: self._take_copy,
            Fault.OTHER_SETTINGS: self._change_settings,
            Fault.PARTITION: partial(self._partition, one_way=False),
            Fault.ONE_WAY_PARTITION: partial(self._partition, one_way=True),
            Fault.ISOLATION: self._isolate,
            Fault.STRANDED_LEADER: self._strand_leader,
            Fault.DEPOSED_LEADER: self._depose_leader,
            Fault.CUT_OFF_CLIENT: self._cut_off_client,
            Fault.STALL: self._stall,
            Fault.RESET: self._reset,
            Fault.SLOW_LOOKUPS: self._slow_lookups,
            Fault.HAND_OVER: operator.hand_over,
            Fault.RECONFIG: operator.reconfigure,
        }
        self._before_start: dict[int, Callable[[Process], object]] = {}  # what a process is in for
        self.replicas = Replicas(cluster, checker, plan.voters) if plan.discover else None
        self.losses = Losses(cluster, plan, checker, self.replicas.unlisted if self.replicas else set())
        self._twins = Twins(cluster, plan, checker, self.losses, self.replicas)
        if self.replicas:
            self._orchestrate(self.replicas)
        checker.on_new_phase = self._consider_ambush
        checker.on_down = self._restart_later
        for process in cluster.processes.values():
            self._scheduler.call_later(self._ticks(self._rng.choice((0, 0, 1))), self._start, process)
        self._scheduler.call_later(self._ticks(plan.fault_gap), self._rage)

    def calm(self) -> None:
        """Until `bring_back`, a minority may stay down, or one of it partly cut off."""
        self._raging = False
        self._before_start.clear()
        for cure in list(self._cures):
            self._cure(cure)
        self._choose_absentees()
        for process in self._cluster.processes.values():
            process.disk.before_step = None
            self._start(process)

    def _choose_absentees(self) -> None:
        checker = self._checker
        if not checker.committed or self._rng.random() < 0.5:
            return
        for member in self._rng.sample(self._plan.members, len(self._plan.members)):
            useless = checker.empty | checker.ids({*self.absent, member})
            if all(2 * len(voters - useless) > len(voters) for voters in checker.deciding_sets):
                self.absent.add(member)
                if len(self.absent) == 1 and self._rng.random() < 0.5:
                    others = [m for m in self._plan.members if m != member and self._rng.random() < 0.6]
                    self._cluster.partition(member, others)
                else:
                    self._cluster.crash(member, power_cut=self._rng.random() < 0.5)

    def bring_back(self) -> None:
        absent, self.absent = self.absent, set()
        self._cluster.heal()
        for member in sorted(absent):
            self._start(self._cluster.processes[member])

    # When, and whom

    def _ticks(self, mean: float) -> float:
        return self._rng.expovariate(1) * mean * self._plan.tick_seconds

    def _duration(self) -> float:
        return self._ticks(self._rng.choice((0.1, 1, self._plan.sync_limit, 2 * self._plan.sync_limit)))

    def _rage(self) -> None:
        if self._raging:
            self._strike(self._leader_or(self._rng.choice(self._plan.members), 0.4))
            self._scheduler.call_later(self._ticks(self._plan.fault_gap), self._rage)

    def _leader_or(self, member: int, chance: float) -> int:
        return (self._rng.random() < chance and self._cluster.leader()) or member

    def _consider_ambush(self, process: Process) -> None:
        assert process.member
        self._cluster.network.powered_off.discard(process.id)  # it may have restarted to mend itself
        if self._twins.clones_a_sole_voter():
            self._scheduler.call_later(0, self._cure, self._twins.remove)
        if self._twins.original:
            self._scheduler.call_later(0, self._twins.empty_a_deposed_original)
        role = process.member.peer.role
        rare = isinstance(role, Follower) and role.synced_by == "TRUNC" and not role.serving
        if rare and self._raging and self._rng.random() < 0.3:
            self._crash_at_disk_step(process)
        elif self._raging and self._ambushes < MAX_AMBUSHES and self._rng.random() < self._plan.ambush_chance:
            self._ambushes += 1
            delay = self._ticks(self._rng.choice((0, self._plan.latency, self._plan.disk_latency)))
            self._scheduler.call_later(delay, self._strike, self._leader_or(process.id, 0.2))

    def _strike(self, member: int) -> None:
        if self._plan.calm_founding and not self._checker.committed:
            return
        if self._raging and member in self._plan.members:
            fault = self._rng.choice(self._plan.faults)
            if self._strikes[fault](self._cluster.processes[member]) is not False:
                self._checker.reached[fault.value] += 1

    def _cure_later(self, cure: Callable[[], object], at_least: float = 0) -> None:
        self._cures[cure] = None
        self._scheduler.call_later(at_least * self._plan.tick_seconds + self._duration(), self._cure, cure)

    def _cure(self, cure: Callable[[], object]) -> None:
        if cure in self._cures:
            del self._cures[cure]
            cure()

    # Processes

    def _restart_later(self, process: Process) -> None:
        if process is self._twins.original and self._twins.refusals_mislead:
            self._cluster.network.powered_off.add(process.id)
        self._scheduler.call_later(self._duration() if self._raging else 0, self._start, process)

    def _start(self, process: Process) -> None:
        away = self.absent | (self.replicas.unlisted if self.replicas else set())
        if process.member is None and process.id in self._cluster.processes.keys() - away:
            if change := self._before_start.pop(process.id, None):
                change(process)
            drift = self._plan.drift
            process.clock_rate = self._rng.uniform(1 - drift, 1 + drift)
            process.wall_clock_offset = self._rng.uniform(-100, 100) * drift
            if self._raging and Fault.CRASH_AT_DISK_STEP in self._plan.faults and self._rng.random() < 0.3:
                self._crash_at_disk_step(process)
            try:
                self._cluster.start(process.id)
            except DamagedDataError:
                if process.id not in self._checker.damaged:
                    raise
                self._cluster.wipe(process.id)  # it cannot mend itself, so its disk is replaced
            if process.member is None:
                self._checker.reached["stopped during recovery"] += 1

    def _crash(self, process: Process) -> None:
        self._cluster.crash(process.id, power_cut=self._rng.random() < 0.6)

    def _stop(self, process: Process) -> None:
        self._twins.refusals_mislead |= process is self._twins.original
        self._cluster.stop(process.id)

    def _blackout(self, process: Process) -> None:
        for member in self._plan.members:
            self._cluster.crash(member, power_cut=True)

    def _pause(self, process: Process) -> None:
        self._cluster.pause(process.id)
        self._cure_later(partial(self._cluster.resume, process.id))

    def _change_settings(self, process: Process) -> None:
        changes = self._plan.other_settings(self._rng)
        self._cluster.record(process.id, f"will restart with {changes}")
        process.settings = attrs.evolve(process.settings, **changes)
        self._stop(process)

    # Disks

    def _raise_at_disk_step(self, process: Process, error: Exception) -> None:
        steps = iter(range(self._rng.randrange(self._rng.choice((3, 8, 25)))))

        def count_down(operation: str, name: str) -> None:
            if next(steps, None) is None:
                process.disk.before_step = None
                raise error

        process.disk.before_step = count_down

    def _crash_at_disk_step(self, process: Process) -> None:
        self._raise_at_disk_step(process, Crash(power_cut=self._rng.random() < 0.7))

    def _fail_disk(self, process: Process) -> None:
        self._raise_at_disk_step(process, OSError(errno.EIO, "Input/output error"))

    def _fill_disk(self, process: Process) -> None:
        self._cluster.fill_disk(process.id)
        self._cure_later(partial(self._cluster.fill_disk, process.id, False))

    def _slow_disk(self, process: Process) -> None:
        self._cluster.record(process.id, "its disk is slow")
        process.disk_latency = partial(self._ticks, self._rng.choice((0.5, 2, self._plan.init_limit)))
        self._cure_later(partial(self.set_usual_disk_latency, process))

    def set_usual_disk_latency(self, process: Process) -> None:
        latency = self._plan.disk_latency
        process.disk_latency = partial(self._ticks, latency) if latency else None

    def _wipe(self, process: Process) -> bool:
        if self._checker.committed and not self.replicas and self._rng.random() < 0.5:
            process.settings = attrs.evolve(process.settings, join=True)
        if (self.replicas and process is self._twins.original) or not self.losses.take(process):
            return False
        self._crash(process)
        if self.replicas:
            self.replicas.replace(process, move=self._rng.random() < 0.7)
        else:
            self._cluster.wipe(process.id)
        return True

    def _wipe_majority(self, process: Process) -> bool:
        """Not before there are writes to lose."""
        places = self._plan.members
        if not (self._plan.may_lose_majority and self._workload.operations):
            return False
        chosen = self._rng.sample(places, self._rng.randint(len(places) // 2 + 1, len(places)))
        return sum(self._wipe(self._cluster.processes[place]) for place in chosen) > 1

    def _flip_in_memory(self, process: Process) -> bool:
        if not (process.member and process.member.history.committed):
            return False
        self._cluster.record(process.id, "a bit flips in its memory")
        self._checker.spoil(process, partial(flips.in_memory, rng=self._rng))
        return True

    def _flip_on_disk(self, process: Process) -> bool:
        if not (self._checker.committed and self.losses.take(process)):
            return False
        self._crash(process)
        self._checker.damaged.add(process.id)
        where = flips.in_a_file(process.disk, self._rng)
        self._cluster.record(process.id, f"a bit flips in {where}")
        return where is not None

    def _add_twin(self, process: Process, *, cloned: bool) -> bool:
        twin = None if process.id in self._before_start else self._twins.add(process, cloned=cloned)
        if twin:
            self._start(twin)
            self._cures[self._twins.remove] = None
            sequel = self._rng.choice((self._crash, self._isolate, partial(self._part_twins, twin)))
            self._scheduler.call_later(
                self._ticks(self._rng.choice((0, 1))), self._if_raging, sequel, process
            )
        return twin is not None

    def _part_twins(self, twin: Process, original: Process) -> None:
        """So that each side would have a majority, if both counted."""
        others: list[Node] = [member for member in self._plan.members if member != original.id]
        self._rng.shuffle(others)
        half = len(others) // 2
        self._block([original.id, *others[:half]], [twin.id, *others[half:]])

    def _if_raging(self, strike: Callable[[Process], object], process: Process) -> None:
        if self._raging:
            strike(process)

    def _take_copy(self, process: Process) -> bool:
        """The fault is counted when the copy is put back."""
        self._scheduler.call_later(
            self._duration(), self._put_back, process, process.settings.id, old_copies.copy_of(process.disk)
        )
        return False

    def _put_back(self, process: Process, member: int, copy: old_copies.Copy) -> None:
        if not self._raging or member != process.settings.id:
            return
        if old_copies.may_forget(self._cluster, self._checker, process.id) and self.losses.take(process):
            self._checker.reached[Fault.OLD_COPY.value] += 1
            old_copies.put_back(self._cluster, process.id, copy)
        else:
            self._scheduler.call_later(self._ticks(0.3), self._put_back, process, member, copy)

    # The network

    def _block(
        self, one: list[Node], other: list[Node], *, one_way: bool = False, at_least: float = 0
    ) -> None:
        self._cluster.partition(one, other, one_way=one_way)

        def cure() -> None:
            self._cluster.record(None, f"{one} can reach {other} again")
            self._cluster.network.unblock({*product(one, other), *product(other, one)})

        self._cure_later(cure, at_least)

    def _partition(self, process: Process, *, one_way: bool) -> None:
        others: list[Node] = [member for member in self._cluster.processes if member != process.id]
        self._rng.shuffle(others)
        cut = self._rng.randint(0, len(others) // 2)
        # Some may be on neither side, and reach both.
        sides = [[process.id, *others[:cut]], others[cut + (self._rng.random() < 0.3) :]]
        self._rng.shuffle(sides)
        self._block(sides[0], sides[1], one_way=one_way)

    def _isolate(self, process: Process) -> None:
        self._block([process.id], [member for member in self._plan.members if member != process.id])

    def _strand_leader(self, process: Process) -> bool:
        """End a leader whose last entries have reached only some of the others."""
        leader = self._cluster.leader()
        if leader is None or leader not in self._plan.members:
            return False
        share = self._rng.choice((0.5, 1))
        deaf = [m for m in self._plan.members if m != leader and self._rng.random() < share]
        links = [end for end in self._cluster.network.ends if end.node == leader and end.other.node in deaf]
        self._cluster.record(leader, f"its links to {deaf} stall")
        for end in links:
            end.set_stalled(True)
        for user in self._workload.active:
            if user.has_registers:
                user.write()
        ticks = 8 * self._plan.latency + 4 * self._plan.disk_latency
        self._scheduler.call_later(ticks * self._plan.tick_seconds, self._end_stranded, leader, links, deaf)
        return True

    def _end_stranded(self, leader: int, links: list[End], deaf: list[int]) -> None:
        for end in links:
            end.reset()
            end.set_stalled(False)
        if self._raging:
            self._crash(self._cluster.processes[leader])
            informed = [m for m in self._plan.members if m != leader and m not in deaf]
            if informed and Fault.WIPE in self._plan.faults:
                self._wipe(self._cluster.processes[self._rng.choice(informed)])

    def _depose_leader(self, process: Process) -> bool:
        """Most of the others find their links to it reset. It hears nothing, and keeps its clients."""
        leader, members = self._cluster.leader(), self._plan.members
        if leader is None or leader not in members:
            return False
        others = [member for member in members if member != leader]
        loyal: list[Node] = [leader, *self._rng.sample(others, self._rng.randint(0, len(others) // 3))]
        rebels: list[Node] = [member for member in others if member not in loyal]
        self._block(rebels, loyal, one_way=True, at_least=self._plan.sync_limit)
        for end in [
            end for end in self._cluster.network.ends if end.node in loyal and end.other.node in rebels
        ]:
            end.reset()
        patience = self._plan.sync_limit * self._plan.tick_seconds
        for share in 0.1, 0.3, 0.45, 0.6, 0.75:
            self._scheduler.call_later(share * patience, self._write_and_look, loyal)
        return True

    def _write_and_look(self, loyal: list[Node]) -> None:
        for user in self._workload.active if self._raging else ():
            if user.has_registers and (end := user.client.end):
                user.read(synced=True) if end.other.node in loyal else user.write()

    def _cut_off_client(self, process: Process) -> None:
        self._block([self._rng.choice(self._workload.active).client.name], [*self._plan.members])

    def _some_ends(self, process: Process, what: str) -> list[End]:
        ends = [end for end in self._cluster.network.ends if process.id in (end.node, end.other.node)]
        chosen = self._rng.sample(ends, min(len(ends), self._rng.choice((1, 2, 4))))
        for end in chosen:
            self._cluster.record(None, f"a link from {end.node} to {end.other.node} {what}")
        return chosen

    def _slow_lookups(self, process: Process) -> None:
        """Slow ones take longer than a dial is given. A member that restarts has no earlier answers."""
        fails = self._rng.random() < 0.3
        self._cluster.record(process.id, "its lookups fail" if fails else "its lookups are slow")
        process.lookups_fail = fails
        process.lookup_seconds = 0.0 if fails else (self._plan.sync_limit + 1) * self._plan.tick_seconds
        if fails:
            self._cure_later(partial(setattr, process, "lookups_fail", False))
        if self._rng.random() < 0.5:  # slow ones are never cured: the ensemble must make progress with them
            self._cluster.crash(process.id)

    def _stall(self, process: Process) -> None:
        for end in self._some_ends(process, "stalls"):
            end.set_stalled(True)
            self._cure_later(partial(end.set_stalled, False))
        if self._rng.random() < 0.5:
            self._scheduler.call_later(self._ticks(1), self._drop_clients, process)

    def _drop_clients(self, process: Process) -> None:
        """They move to other members, while their last writes may be stuck on the way to the leader."""
        for end in list(self._cluster.network.ends):
            if self._raging and end.node == process.id and not end.is_peer:
                end.reset()

    def _reset(self, process: Process) -> None:
        for end in self._some_ends(process, "is reset"):
            end.reset()

    # The orchestrator

    def _orchestrate(self, replicas: Replicas) -> None:
        self._strikes |= {
            Fault.LYING_DNS: partial(self._lie, replicas),
            Fault.NEW_ADDRESS: partial(self._restart_after, replicas.move),
            Fault.REPLACEMENT: partial(self._restart_after, partial(self._replace, replicas)),
            Fault.SCALING: partial(self._scale_away, replicas),
        }
        for spare in self._plan.members[self._plan.voters :]:
            if self._rng.random() < 0.4:
                self._scale_away(replicas, self._cluster.processes[spare])
        if Fault.LYING_DNS in self._plan.faults and self._rng.random() < 0.4:
            replicas.lie()  # for longer than a founding takes
            self._cures[cure := partial(replicas.lies.clear)] = None
            self._scheduler.call_later(4 * self._plan.tick_seconds, self._cure, cure)

    def _lie(self, replicas: Replicas, process: Process) -> None:
        replicas.lie()
        self._cure_later(partial(replicas.lies.clear))

    def _restart_after(self, change: Callable[[Process], object], process: Process) -> None:
        if process is not self._twins.original:
            self._before_start[process.id] = change
        self._cluster.stop(process.id) if self._rng.random() < 0.7 else self._crash(process)

    def _replace(self, replicas: Replicas, process: Process) -> bool:
        if allowed := self.losses.take(process):
            replicas.replace(process, move=self._rng.random() < 0.7)
            self._checker.reached["new replica"] += 1
        return allowed

    def _scale_away(self, replicas: Replicas, process: Process) -> bool:
        """Not during a founding: DNS that hides a founder is a lie, and those have their limits."""
        if process is self._twins.original or (
            self._scheduler.now
            and self._checker.ids(self._plan.members[: self._plan.voters]) & self._checker.empty
        ):
            return False

        def come_back() -> None:
            replicas.unlisted.discard(process.id)
            self._start(process)

        replicas.unlisted.add(process.id)
        self._restart_after(partial(self._replace, replicas), process)
        self._cure_later(come_back)
        return True
