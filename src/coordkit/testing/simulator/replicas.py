"""What stands in for an orchestrator and its DNS, for members that use `discover`.

A process is a place for a replica. The replica in it gets a new id with each new disk, and may get a new
address with each start.
"""

from collections.abc import Callable, Iterable
from itertools import count

import attrs

from coordkit.base.address import Address
from coordkit.sim.cluster import SimCluster
from coordkit.sim.process import Process
from coordkit.testing.linearizability import Violation
from coordkit.testing.simulator.checker import InvariantChecker
from coordkit.testing.simulator.plan import DISCOVER, IDS_PER_GENERATION
from coordkit.zab.membership import Server


def address_of(process: Process) -> Address:
    return process.settings.servers[process.settings.id].address


class Replicas:
    def __init__(self, cluster: SimCluster, checker: InvariantChecker, voters: int) -> None:
        self._cluster, self._checker, self._voters = cluster, checker, voters
        self._rng = cluster.scheduler.rng
        self._serial = count(256)
        self._retired_ips: list[str] = []
        self.unlisted: set[int] = set()  # places that are scaled away
        self.lies: dict[int, tuple[str, ...]] = {}  # by place: the answer that it gets
        self._gullible = set(self._rng.sample(sorted(cluster.processes), voters - 1))
        cluster.dns[DISCOVER.host] = self._answer

    # DNS

    def ips(self, places: Iterable[int]) -> tuple[str, ...]:
        return tuple(address_of(self._cluster.processes[place]).host for place in places)

    def _listed(self) -> list[int]:
        return [place for place in self._cluster.processes if place not in self.unlisted]

    def _answer(self, asker: int) -> tuple[str, ...]:
        if asker in self.lies and (asker in self._gullible or self._bears_any_lie()):
            return self.lies[asker]
        return self.ips(self._listed())

    def _bears_any_lie(self) -> bool:
        """Otherwise one of any `voters` replicas must be told the truth, as docs/guarantees.md assumes."""
        processes = self._cluster.processes.values()
        empty = [process for process in processes if process.settings.id in self._checker.empty]
        is_first_start = not self._checker.committed
        return len(empty) < self._voters or (is_first_start and len(processes) <= self._voters + 1)

    def lie(self) -> None:
        """Split the replicas into groups that are told only of themselves, or of anything at all."""
        rng, places = self._rng, self._listed()
        rng.shuffle(places)
        cut, is_split = len(places) // rng.choice((2, 2, 3)), rng.random() < 0.6
        for group in places[:cut], places[cut:]:
            for place in group:
                known = [*self.ips(places), *self._retired_ips[-2:]]
                noise = tuple(rng.sample(known, rng.randint(0, len(known))))
                self.lies[place] = self.ips(group) if is_split else noise  # it goes stale, too
        self._cluster.record(None, f"DNS answers {self.lies}")

    # Replacing

    def replace(self, process: Process, *, move: bool = True) -> None:
        """Put an empty replica in the place, not yet started."""
        self._cluster.wipe(process.id)
        old, new = process.settings.id, process.settings.id + IDS_PER_GENERATION
        self._checker.empty |= {old, new}
        process.settings = attrs.evolve(process.settings, id=new, servers={new: Server(address_of(process))})
        if move:
            self.move(process)

    def move(self, process: Process) -> None:
        """To a new address, or to one that another has left. The old one refuses calls, or swallows them."""
        cluster, old = self._cluster, address_of(process)
        reuses = self._retired_ips and self._rng.random() < 0.3
        ip = self._retired_ips.pop() if reuses else "10.0.{}.{}".format(*divmod(next(self._serial), 256))
        self._retired_ips.append(old.host)
        del cluster.by_address[old]
        for end in cluster.network.ends:
            if end.other.node == process.id and end.other.open:  # a call to the old address, still on its way
                end.reset()
        if self._rng.random() < 0.5:
            cluster.network.powered_off.add(str(old))
        cluster.by_address[new := Address(ip, old.port)] = process.id
        process.settings = attrs.evolve(process.settings, servers={process.settings.id: Server(new)})
        cluster.record(process.id, f"is member {process.settings.id} at {new}")

    def displaced_by(self, places: Iterable[int]) -> set[int]:
        """The members whose logged addresses these have now. Each waits for an answer from there."""
        taken = {address_of(self._cluster.processes[place]) for place in places}
        membership = self._checker.ledger.membership
        servers = membership.old_servers | membership.servers if membership else {}
        return {member for member, server in servers.items() if server.address in taken}

    # Checks for calm weather

    def settled(self) -> bool:
        """Whether the members are just the listed replicas, where they are, and `voters` of them vote."""
        cluster, places = self._cluster, self._listed()
        if not self._checker.converged(places) or any(cluster.member(p).clients.retiring for p in places):
            return False
        membership = cluster.member(places[0]).history.membership
        actual = {cluster.processes[p].settings.id: address_of(cluster.processes[p]) for p in places}
        logged = {member: server.address for member, server in membership.servers.items()}
        return logged == actual and len(membership.voters) == self._voters

    def check_a_rollout(self, wait: Callable[[str, Callable[[], object]], None]) -> None:
        """Stop each replica and start an empty one, and go on as soon as that one serves."""
        cluster = self._cluster
        for place in self._listed():
            process = cluster.processes[place]
            cluster.stop(place)
            wait(f"replica {place} to stop", lambda: not process.member)  # noqa: B023
            self.replace(process)
            cluster.start(place)
            wait(f"a new replica {place} to serve", lambda: place in cluster.serving())  # noqa: B023
        wait("the membership to settle after a rollout", self.settled)
        self._checker.reached["rollout"] += 1

    def check_that_a_lost_majority_stays_down(self, run_for: Callable[[float], None]) -> None:
        """All but one are replaced at once, so there may be enough empty ones to found an ensemble."""
        cluster = self._cluster
        for place in self._rng.sample(self._listed(), len(self._listed()) - 1):
            self.replace(cluster.processes[place])
        cluster.start()
        run_for(6)
        if serving := cluster.serving():
            raise Violation("progress", f"replicas {serving} serve after a majority was lost")
        self._checker.reached["down after a lost majority"] += 1
