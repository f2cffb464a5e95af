"""What a seed draws before its run begins. Durations are in ticks unless they say otherwise."""

import enum
from math import ceil
from random import Random
from typing import Any, Self

import attrs

from coordkit.base.address import Address
from coordkit.base.model import digest_id
from coordkit.member.settings import Settings
from coordkit.sim.cluster import server_for
from coordkit.zab.discovery import DiscoverySettings
from coordkit.zab.membership import Server

SUPER_CREDENTIAL = b"admin:simulated"
SUPER_DIGESTS = frozenset({digest_id(SUPER_CREDENTIAL).id})
TAME_DRIFT = 0.04  # within what the client allows for when it vouches for a lock
WILD_DRIFT = 0.4
LARGE_VALUE_BYTES = 60_000
DISCOVER = Address("replicas", 2888)
IDS_PER_GENERATION = 1000  # with `discover`, what is left of an id after dividing by this is its process


class Fault(enum.Enum):
    CRASH = "crash"
    CRASH_AT_DISK_STEP = "crash at a disk step"
    BLACKOUT = "power cut for all"
    STOP = "orderly stop"
    PAUSE = "pause"
    FULL_DISK = "full disk"
    FAILING_DISK = "failing disk"
    SLOW_DISK = "slow disk"
    WIPE = "wiped disk"
    WIPED_MAJORITY = "wiped majority"
    REUSED_ID = "reused id"
    CLONE = "cloned machine"
    FLIP_IN_MEMORY = "flipped bit in memory"
    FLIP_ON_DISK = "flipped bit on disk"
    OLD_COPY = "old copy of a directory"
    OTHER_SETTINGS = "restart with other settings"
    PARTITION = "partition"
    ONE_WAY_PARTITION = "one-way partition"
    ISOLATION = "isolated member"
    STRANDED_LEADER = "leader stranded with writes"
    DEPOSED_LEADER = "leader deposed unawares"
    CUT_OFF_CLIENT = "isolated client"
    STALL = "stalled link"
    RESET = "reset link"
    SLOW_LOOKUPS = "slow or failing lookups"
    HAND_OVER = "hand-over request"
    RECONFIG = "reconfig request"
    LYING_DNS = "stale or partial DNS answers"
    NEW_ADDRESS = "restart at a new address"
    REPLACEMENT = "replica replaced by an empty one"
    SCALING = "replica scaled away"


_ONLY_WITH_DISCOVER = (Fault.LYING_DNS, Fault.NEW_ADDRESS, Fault.REPLACEMENT, Fault.SCALING)
_ONLY_WITH_PEERS = (Fault.REUSED_ID, Fault.RECONFIG)  # these need ids that are given
_AIMED_AT_SEATS = (
    *(Fault.WIPE, Fault.REUSED_ID, Fault.CLONE, Fault.FLIP_ON_DISK),
    *(Fault.CRASH, Fault.ISOLATION, Fault.RECONFIG),
)
_USUAL_FAULTS = [fault for fault in Fault if fault not in _ONLY_WITH_DISCOVER]


@attrs.frozen(kw_only=True)
class Plan:
    voters: int
    observers: int
    spares: int  # not in the others' `peers`; a reconfig may add them
    spares_know: int  # how many of the others are in their `peers`, with which they may found; 0: they join
    calm_founding: bool  # no faults until the first commit
    discover: bool  # the members find each other, and the spares join by themselves
    replace_after: float
    ends_with_rollout: bool
    clients: int
    tick_seconds: float
    sync_limit: int
    init_limit: int
    session_timeout: float
    snapshot_count: int
    snapshots_kept: int
    log_cache_bytes: int
    separate_log_directory: bool
    latency: float
    turn_delay: float  # from an input to the member's turn, in latencies
    disk_latency: float
    fragmentation: float  # the chance that bytes sent together arrive apart
    drift: float
    value_bytes: int
    storm: float
    fault_gap: float
    request_gap: float
    ambush_chance: float  # of a fault just as a member changes phase
    slow_links: bool  # between members: a large value takes longer to cross than a peer may be silent
    may_lose_majority: bool  # of the disks; other runs go on for longer
    ends_with_fork: bool  # or, with `discover`, with the loss of a majority
    ends_with_wrong_tree: bool  # on one member, which only the others can tell
    checks_pings: bool  # that a session lives on pings alone, once the faults have stopped
    faults: tuple[Fault, ...] = attrs.field(repr=lambda faults: str([fault.value for fault in faults]))

    @classmethod
    def draw(cls, rng: Random, **fixed: Any) -> Self:
        """`fixed` are fields that are not left to chance."""
        # A run with a few kinds of fault meets each often enough for them to combine.
        faults = tuple(rng.sample(_USUAL_FAULTS, rng.choice((3, 4, 6, 9, len(_USUAL_FAULTS)))))
        if rng.random() < 0.2:
            faults = tuple(rng.sample(_AIMED_AT_SEATS, 4))
        discover = fixed.get("discover", not fixed and rng.random() < 0.12)
        if discover:
            faults = (*(fault for fault in faults if fault not in _ONLY_WITH_PEERS), *_ONLY_WITH_DISCOVER)
            if Fault.CLONE in faults:  # an answer that leaves out the original makes its clone the voter
                faults = tuple(fault for fault in faults if fault is not Fault.LYING_DNS)
        faults = fixed.get("faults", faults)
        plan = cls(
            voters=rng.choices(range(1, 8), (2, 2, 24, 3, 6, 1, 1))[0],
            observers=rng.choice((0, 0, 0, 0, 0, 1, 1, 2)),
            spares=rng.choice((0, 1, 1, 2)) if Fault.RECONFIG in faults else 0,
            spares_know=rng.choice((0, 0, 99)),
            # Faults put off a founding by `discover` for long, and would seldom meet an ensemble that runs.
            calm_founding=discover and rng.random() < 0.7,
            discover=discover,
            replace_after=rng.choice((2, 5, 30)),
            ends_with_rollout=discover and rng.random() < 0.2,
            clients=rng.randint(2, 3),
            tick_seconds=rng.choice((0.01, 0.02, 0.05, 0.5)),
            sync_limit=rng.choice((1, 2, 2, 4)),
            init_limit=rng.randint(4, 10),
            session_timeout=rng.uniform(2, 7),
            snapshot_count=rng.choice((3, 10, 30, 1000)),
            snapshots_kept=rng.choice((1, 2, 2, 0)),
            log_cache_bytes=rng.choice((0, 2000, 1 << 20, 1 << 20)),
            separate_log_directory=rng.random() < 0.3,
            latency=rng.choice((0.002, 0.01, 0.04)),
            turn_delay=rng.choice((0, 1, 2, 2)),
            disk_latency=rng.choice((0, 0.005, 0.03, 0.1)),
            fragmentation=rng.choice((0, 0.1, 0.4)),
            drift=rng.choice((0, TAME_DRIFT, TAME_DRIFT, WILD_DRIFT)),
            value_bytes=rng.choices((0, 700, 150_000), (60, 39, 1))[0],
            storm=rng.uniform(4, 10),
            fault_gap=rng.choice((0.7, 1.5, 2.5)),
            request_gap=rng.choice((0.5, 1, 2)),
            ambush_chance=rng.choice((0.02, 0.05, 0.15)),
            slow_links=rng.random() < 0.06,
            may_lose_majority=rng.random() < 0.25,
            ends_with_fork=rng.random() < 0.06,
            ends_with_wrong_tree=rng.random() < 0.12,
            checks_pings=rng.random() < 0.15,
            faults=faults,
        )
        if discover:
            voters, spares = 5 if plan.voters == 5 else 3, rng.choice((0, 0, 1, 1, 2, 3))
            ends_badly = rng.random() < 0.2
            plan = attrs.evolve(
                plan,
                voters=voters,
                observers=0,
                spares=spares,
                storm=plan.storm + 2,
                ends_with_fork=ends_badly,
            )
        plan = attrs.evolve(plan, **fixed)
        if plan.slow_links:  # the usual writes must not fill them
            plan = attrs.evolve(plan, value_bytes=min(plan.value_bytes, 700))
        # No leader lasts if its heartbeats are further apart than a follower with a fast clock will wait.
        return attrs.evolve(plan, drift=min(plan.drift, plan.sync_limit / 5))

    @property
    def bandwidth(self) -> float:
        """Of slow links, in bytes a second."""
        return LARGE_VALUE_BYTES / (1.5 * self.sync_limit * self.tick_seconds)

    @property
    def members(self) -> range:
        return range(1, self.voters + self.observers + self.spares + 1)

    def settings(self, member: int) -> Settings:
        founders = range(1, self.voters + self.observers + 1)
        servers = {m: server_for(m, observer=m > self.voters) for m in (*founders, member)}
        if member not in founders and self.spares_know:
            known = [*range(1, self.voters + 1)[-self.spares_know :], *self.members[len(founders) :]]
            servers = {m: server_for(m) for m in known}
        settings = Settings(
            id=member,
            servers=servers,
            join=member not in founders and not self.spares_know,
            tick=self.tick_seconds,
            sync_limit=self.sync_limit,
            init_limit=self.init_limit,
            min_session_timeout=2 * self.tick_seconds,
            reap_interval=3 * self.tick_seconds,
            snapshot_count=self.snapshot_count,
            log_cache_bytes=self.log_cache_bytes,
            super_digests=SUPER_DIGESTS,
        )
        if not self.discover:
            return settings
        tick, own_id = self.tick_seconds, IDS_PER_GENERATION + member
        return attrs.evolve(
            settings,
            id=own_id,
            servers={own_id: Server(Address(f"10.0.0.{member}", DISCOVER.port))},
            join=False,
            discovery=DiscoverySettings((DISCOVER,), self.voters, self.replace_after * tick, tick),
        )

    def other_settings(self, rng: Random) -> dict[str, Any]:
        """Fields of Settings, as midway through a rolling change. Heartbeats stay frequent enough for all."""
        pace = rng.choice((0.5, 1, 1.5 if self.sync_limit >= 4 else 1))
        return {
            "tick": pace * self.tick_seconds,
            "sync_limit": ceil(self.sync_limit / pace) + rng.choice((0, 0, 2)),
            "init_limit": ceil(self.init_limit / pace) + rng.choice((0, 0, 5)),
            "reap_interval": rng.choice((1, 3)) * self.tick_seconds,
            "snapshot_count": rng.choice((3, 30, 1000)),
            "log_cache_bytes": rng.choice((0, 2000, 1 << 20)),
            "max_session_timeout": rng.choice((3, 100)) * self.tick_seconds,
            "max_path_depth": rng.choice((1, 10, 10)),
            "ttl_nodes": rng.random() < 0.7,
            "reconfig": rng.random() < 0.7,
        }
