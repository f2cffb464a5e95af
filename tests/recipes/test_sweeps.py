"""Each recipe, with a fault at each of its steps in turn, where test_chaos.py cannot go: against Apache
ZooKeeper, and in blocking code.

A story is played by `cluster.zk` against a rival that holds the recipe first. Whatever the fault, there
are never two holders, nothing happens twice, and no node of the session is left.
"""

import contextlib
import itertools
from math import inf

import pytest

from tests.support.clients import JAVA, everywhere, until


class Story:
    def __init__(self, cluster, path):
        self.cluster = cluster
        self.path = path
        self.over = False

    async def prepare(self):
        pass

    async def rival(self):
        pass

    async def verify(self, finished):
        pass

    async def until_waiting(self):
        """Until the story waits for its rival, or has ended."""
        session = self.cluster.zk._session
        own = len(self.cluster.other._session.observers)  # every client has these
        await until(lambda: self.over or (session._sleepers and len(session.observers) <= own))


def exclusion(make, make_rival=None):
    class Exclusion(Story):
        async def prepare(self):
            self.theirs = await (make_rival or make)(self.cluster.other, self.path).acquire()
            self.rival_inside = True

        async def rival(self):
            await self.until_waiting()
            self.rival_inside = False
            await self.cluster.release(self.theirs)

        async def play(self, zk):
            async with make(zk, self.path):
                assert not self.rival_inside
            async with make(zk, self.path + "-fresh/nested"):
                pass

    return Exclusion


def effect(write, count):
    class Effect(Story):
        async def play(self, zk):
            self.done = 0
            for _ in range(2):
                await write(zk, self.path)
                self.done += 1

        async def verify(self, finished):
            await self.cluster.other.sync()
            allowed = [2] if finished else [self.done, self.done + 1]
            assert await count(self.cluster.other, self.path) in allowed

    return Effect


class Consuming(Story):
    async def rival(self):
        await self.until_waiting()
        await self.cluster.other.queue(self.path).put_all([b"first", b"second"])

    async def play(self, zk):
        self.worked = False
        async with zk.queue(self.path).get() as item:
            assert (item.value, item.attempts) == (b"first", 1)
            self.worked = True

    async def verify(self, finished):
        left = len(await self.cluster.names(self.path + "/entries"))
        assert left in ([1] if finished else [1, 2] if self.worked else [2])


class Joining(Story):
    async def play(self, zk):
        member = zk.group(self.path).join("me", b"old")
        async with member:
            await member.update(b"new")
            assert await zk.group(self.path).members() == {"me": b"new"}
            assert len(await zk.get_children(self.path)) == 1


class Gate(Story):
    async def play(self, zk):
        barrier = zk.barrier(self.path + "/gate")
        await barrier.create()
        assert not await barrier.wait(0)
        assert await barrier.remove()
        assert await barrier.wait()


class Meeting(Story):
    async def prepare(self):
        self.theirs = self.cluster.other.double_barrier(self.path, 2)

    async def rival(self):
        async with self.cluster.tasks() as tasks:
            tasks.start_soon(self.theirs.run, lambda: None)
            await until(lambda: self.over)
            self.theirs.cancel()

    async def play(self, zk):
        await self.cluster.until_count(self.path, 1)
        async with zk.double_barrier(self.path, 2):
            pass


class Partitioning(Story):
    async def play(self, zk):
        assert await zk.partitioner(self.path, ["a", "b"]).run(lambda share: share.items) == ["a", "b"]


class Standing(Story):
    async def play(self, zk):
        terms = []
        await zk.election(self.path).run(terms.append, "led")
        assert terms == ["led"]


async def count_numbered(zk, path):
    return len(await zk.get_children(path)) if await zk.exists(path) else 0


STORIES = {
    "lock": exclusion(lambda zk, path: zk.lock(path)),
    "read_lock": exclusion(lambda zk, path: zk.read_lock(path), lambda zk, path: zk.write_lock(path)),
    "write_lock": exclusion(lambda zk, path: zk.write_lock(path), lambda zk, path: zk.read_lock(path)),
    "semaphore": exclusion(lambda zk, path: zk.semaphore(path)),
    "lease": exclusion(lambda zk, path: zk.lease(path, 60)),
    "election": Standing,
    "group": Joining,
    "barrier": Gate,
    "double_barrier": Meeting,
    "partitioner": Partitioning,
    "consume": Consuming,
    "put": effect(lambda zk, path: zk.queue(path).put(b""), lambda zk, path: zk.queue(path).size()),
    "counter": effect(lambda zk, path: zk.counter(path).add(), lambda zk, path: zk.counter(path).get()),
    "typed": effect(
        lambda zk, path: zk.typed(path, int, default=0).update(lambda old: old + 1),
        lambda zk, path: zk.typed(path, int, default=0).get(),
    ),
    "protected": effect(
        lambda zk, path: zk.create(path + "/n-", sequence=True, makepath=True, protected=True), count_numbered
    ),
}


async def perform(cluster, story, fault):
    await story.prepare()
    finished = False

    async def play():
        nonlocal finished
        try:
            with fault:
                await story.play(cluster.zk)
                finished = True
        finally:
            story.over = True

    async def nothing_left():
        return not await cluster.zk.get_ephemerals()

    await cluster.together(play, story.rival)
    await until(lambda: not (pipeline := cluster.zk._session.machine.pipeline).sent and not pipeline.queued)
    await cluster.zk.sync()
    await until(nothing_left)
    await story.verify(finished)
    return finished


@pytest.mark.parametrize(("server_kind", "flavour"), [pytest.param("zookeeper", "trio", marks=JAVA.marks)])
@pytest.mark.parametrize("name", STORIES)
@everywhere
async def test_losing_each_reply(cluster, name):
    proxy, session = cluster.proxy, cluster.zk.client_id

    @contextlib.contextmanager
    def losing(skip):
        proxy.drop_reply(skip)
        yield
        proxy.heal()

    for step in itertools.count():
        before = proxy.faults
        assert await perform(cluster, STORIES[name](cluster, f"/{step}"), losing(step))
        if proxy.faults == before:
            break
    assert step >= 3
    assert cluster.zk.client_id == session


class Interrupt(BaseException):
    """Stands for Ctrl-C."""


class Interrupter:
    """Interrupts the story just before or just after one of its waits."""

    def __init__(self, session, step):
        self._session = session
        self._real = session.callers
        self._steps_left = step
        self.struck = False

    def __getattr__(self, name):
        return getattr(self._real, name)

    def __enter__(self):
        self._session.callers = self

    def __exit__(self, kind, *rest):
        self._session.callers = self._real
        return kind is Interrupt

    def _step(self):
        self._steps_left -= 1
        if self._steps_left == -1:
            self.struck = True
            raise Interrupt

    async def wait(self, signal, deadline=inf):
        self._step()
        await self._real.wait(signal, deadline)
        self._step()


@pytest.mark.slow
@pytest.mark.parametrize(("server_kind", "flavour"), [("coordkit", "blocking")])
@pytest.mark.parametrize("name", STORIES)
@everywhere
async def test_interrupting_each_wait(cluster, name):
    for step in itertools.count():
        interrupter = Interrupter(cluster.zk._session, step)
        finished = await perform(cluster, STORIES[name](cluster, f"/{step}"), interrupter)
        if not interrupter.struck:
            break
    assert finished
    assert step >= 4
