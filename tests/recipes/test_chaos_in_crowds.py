"""Runs of writes, and a backlog with tickets, under chaos and cancellation."""

import contextlib
import random

import pytest

import coordkit
from coordkit.testing.chaos.faults import seed_for
from tests.recipes import stories
from tests.support.chaos import LOOPS, Story, play

WRITES = 10


class InRuns(stories.Effects):
    async def act(self, zk, me):
        for number in range(WRITES * me, WRITES * (me + 1)):
            try:
                await self.call(self.write(zk, number))
                self.allowed[number] = {1}
            except stories.UNKNOWN:
                self.allowed[number] = {0, 1}
            except stories.NOT_DONE:
                self.allowed[number] = {0}


class Counting(InRuns, stories.Counting):
    pass


class Typed(InRuns, stories.Typed):
    pass


class Backlog(Story):
    clients = 4

    async def prepare(self, zk):
        self.holders, self.worked, self.acknowledged = {}, set(), set()
        await zk.queue("/queue").put_all([b"%d" % n for n in range(16)])

    async def drain(self, queue):
        with contextlib.suppress(coordkit.LockTimeout):
            while True:
                async with queue.get(timeout=0) as item:
                    assert item.value not in self.acknowledged, "an item came back"
                    assert item.value not in self.holders or self.holders[item.value].lost, "two hold an item"
                    self.holders[item.value] = item
                    try:
                        await self.linger(0.002)
                    finally:
                        if self.holders.get(item.value) is item:
                            del self.holders[item.value]
                    self.worked.add(item.value)
                self.acknowledged.add(item.value)

    async def act(self, zk, me):
        await self.insist(self.drain, zk.queue("/queue"))

    async def verify(self, zk):
        await zk.sync()
        left = [
            (await zk.get(f"/queue/entries/{name}"))[0] for name in await zk.get_children("/queue/entries")
        ]
        assert len(self.worked.union(left)) == 16, "an item was lost"


def play_seeds(story, runs):
    calm, moments = play(story, "trio")
    for run in runs:
        cancel_at = random.Random(run).randrange(len(moments)) if run % 3 == 0 else None
        play(story, LOOPS[run % len(LOOPS)], seed_for(run, calm.requests), cancel_at=cancel_at)


@pytest.mark.slow
@pytest.mark.parametrize("story", [Counting, Typed, Backlog], ids=lambda story: story.__name__)
def test_seeds(story, pytestconfig):
    play_seeds(story, range(1, 1 + (pytestconfig.getoption("coord_chaos") or 12)))
