"""Real processes under SIGKILL, SIGSTOP and partitions, judged by the simulator's history checker."""

import contextlib
import itertools
from collections import Counter
from random import Random

import pytest
import trio
from trio import current_time as now
from trio.to_thread import run_sync

import coordkit
from coordkit.errors import (
    BadVersionError,
    ConnectionLoss,
    LockLostError,
    OutcomeUnknownError,
    ZookeeperError,
)
from coordkit.testing.linearizability import Action, Operation, Outcome, Tenure, check_history, check_lock
from tests.server.fault_network import Network
from tests.support.processes import ProcessEnsemble

REGISTERS = ["/r0", "/r1", "/r2"]
USERS = ["a", "b", "c", "d"]
CONTENDERS = ["x", "y", "z"]
FAULTS = [
    "kill leader", "kill any", "kill all", "pause leader", "pause any", "isolate leader", "deafen leader",
    "mute leader", "strand holder", "isolate holder", "reset links",
]  # fmt: skip
SESSION_SECONDS = 1.5


class Run:
    def __init__(self, ensemble, network, seed):
        self.ensemble, self.network, self.random = ensemble, network, Random(seed)
        self.history, self.tenures, self.fenced = [], [], []
        self.hosts = {}
        self.holder = None
        self.holder_stays = False  # until it is told that it has lost the lock
        self.losses = 0
        self.finished = False
        self._values = (b"%d" % number for number in itertools.count())

    async def start(self):
        ensemble = self.ensemble
        for member in ensemble.ids:
            real_port = ensemble.free_port()
            ensemble.configure(member, [f"coordkit.peerListenAddress=127.0.0.1:{real_port}"])
            await self.network.proxy(ensemble.peer_ports[member], real_port, member)
        for client in USERS + CONTENDERS:
            ports = {member: ensemble.free_port() for member in ensemble.ids}
            for member, port in ports.items():
                await self.network.proxy(port, ensemble.ports[member], member, client)
            self.hosts[client] = [f"127.0.0.1:{port}" for port in ports.values()]
        await run_sync(ensemble.start, *ensemble.ids)
        async with coordkit.connect(ensemble.hosts, timeout=30) as zk:
            for path in [*REGISTERS, "/fenced"]:
                await zk.create(path)

    def connect(self, name):
        return coordkit.connect(self.hosts[name], timeout=SESSION_SECONDS, connect_timeout=30)

    async def operate(self, zk, name, action, path, expected_version=-1):
        value = next(self._values) if action is Action.WRITE else None
        self.history.append(operation := Operation(name, action, path, now(), value, expected_version))
        try:
            if action is Action.WRITE:
                stat = await zk.set(path, value, expected_version)
            else:
                value, stat = await zk.get(path, linearizable=action is Action.SYNCED_READ)
            operation.succeed(now(), stat.version, stat.mzxid, value)
        except BadVersionError:
            operation.end, operation.outcome = now(), Outcome.BAD_VERSION
        except ConnectionLoss:  # which promises that a write was not carried out
            operation.outcome = Outcome.NOT_DONE
        except ZookeeperError:
            pass
        return operation

    async def use_registers(self, name):
        random, versions = self.random, {}
        async with self.connect(name) as zk:
            while not self.finished:
                path, action = random.choice(REGISTERS), random.choice([Action.WRITE, *Action])
                expected = random.choice([-1, versions.get(path, -1)]) if action is Action.WRITE else -1
                versions[path] = (await self.operate(zk, name, action, path, expected)).version
                await trio.sleep(random.random() / 100)

    async def contend(self, name):
        async with self.connect(name) as zk:
            while not self.finished:
                with contextlib.suppress(ZookeeperError):
                    await self._hold(zk, name)

    async def _hold(self, zk, name):
        start = assured_until = None
        try:
            async with zk.lock("/lock") as held:
                start, self.holder = now(), name
                while now() < start + 0.05 or self.holder_stays:
                    moment = now()
                    held.check()
                    assured_until = moment
                    with trio.move_on_after(0.02), contextlib.suppress(OutcomeUnknownError, ConnectionLoss):
                        self.fenced.append(((await zk.set("/fenced", b"", guard=held)).version, held.token))
                    await trio.sleep(0.005)
                self.holder = None
        except LockLostError:
            self.losses += 1
        finally:
            if self.holder == name:
                self.holder = None
            if assured_until:
                self.tenures.append(Tenure(name, start, assured_until, held.token))

    async def inflict(self, fault):
        ensemble, network, members = self.ensemble, self.network, self.ensemble.ids
        verb, whom = fault.split()
        leader = await run_sync(ensemble.leader)
        victims = {"all": members, "any": [self.random.choice(members)]}.get(whom, [leader])
        seconds = self.random.uniform(0.6, 1.0)
        if verb == "kill":
            await run_sync(ensemble.kill, *victims)
            await trio.sleep(0.2)
            await run_sync(ensemble.start, *victims)
        elif verb == "pause":
            ensemble.pause(victims[0])
            await trio.sleep(seconds)
            ensemble.resume(victims[0])
        elif verb == "reset":
            network.reset_all()
        elif whom == "leader":
            network.isolate(leader, members, inward=verb != "mute", outward=verb != "deafen")
            await trio.sleep(seconds)
        else:
            # A stranded holder can still reach the leader, which can reach no other member.
            self.holder_stays = True
            while (holder := self.holder) is None:
                await trio.sleep(0.01)
            network.isolate(holder, [m for m in members if verb == "isolate" or m != leader])
            network.isolate(leader, members if verb == "strand" else [])
            await trio.sleep(2 * SESSION_SECONDS)
        self.holder_stays = False
        network.cuts.clear()

    async def await_progress(self):
        operations, tenures = len(self.history), len(self.tenures)
        with trio.fail_after(30):
            while len(self.tenures) < tenures + 2 or not any(
                op.action is Action.WRITE and op.outcome is Outcome.OK for op in self.history[operations:]
            ):
                await trio.sleep(0.05)

    async def read_every_copy(self):
        await run_sync(self.ensemble.wait_until_serving)
        for member in self.ensemble.ids:
            async with coordkit.connect(self.ensemble.host(member), timeout=30) as zk:
                for path in REGISTERS:
                    assert (await self.operate(zk, member, Action.SYNCED_READ, path)).outcome is Outcome.OK


@pytest.mark.slow
@pytest.mark.timeout(180)
@pytest.mark.parametrize(
    ("size", "seed", "faults"), [(3, 1, FAULTS), (5, 2, FAULTS[::3])], ids=["three", "five"]
)
async def test_history_and_lock_exclusion_hold_under_faults(tmp_path, size, seed, faults):
    config = ["tickTime=100", "syncLimit=4", "snapCount=300", "coordkit.logCacheBytes=60000"]
    with ProcessEnsemble(tmp_path, size, config=config, autostart=False) as ensemble:
        async with trio.open_nursery() as proxies:
            run = Run(ensemble, Network(proxies), seed)
            await run.start()
            async with trio.open_nursery() as clients:
                for name in USERS + CONTENDERS:
                    clients.start_soon(run.use_registers if name in USERS else run.contend, name)
                await run.await_progress()
                for fault in Random(seed).sample(faults, len(faults)):
                    await run.inflict(fault)
                    await run.await_progress()
                run.finished = True
            await run.read_every_copy()
            proxies.cancel_scope.cancel()

        outcomes = Counter(operation.outcome.name for operation in run.history)
        print(dict(outcomes), len(run.tenures), "tenures,", run.losses, "lost")
        check_history(run.history)
        check_lock(run.tenures)
        tokens = [token for _, token in sorted(run.fenced)]
        assert tokens and tokens == sorted(tokens)
        assert run.losses and outcomes["BAD_VERSION"], "the run was too gentle to show anything"
        assert "Traceback" not in ensemble.logs(100_000)
