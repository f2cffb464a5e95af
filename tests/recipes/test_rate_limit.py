import contextlib
import random
from datetime import UTC, datetime

import pytest
import trio

import coordkit
from coordkit.recipes.rate_limit import opens_at, with_pass
from coordkit.testing.virtual import open_virtual_ensemble
from tests.support.clients import everywhere, mostly_slow


@pytest.mark.parametrize(("limit", "period"), [(1, 1), (3, 1000), (50, 1000), (700, 60_000)])
def test_no_period_has_too_many_and_the_count_stays_small(limit, period):
    chance, passes, times = random.Random(limit), [], [0]
    for _ in range(2500):
        passes = with_pass(passes, times[-1], period)
        times.append(
            max(times[-1] + chance.choice([0, 0, 1, period // limit]), opens_at(passes, limit, period))
        )
        assert len(passes) <= 202
    assert all(later - earlier > period for earlier, later in zip(times, times[limit:], strict=False))
    assert times[-1] <= 1.02 * (period + 1) * (len(times) // limit + 1)


async def test_a_crowd_passes_at_the_rate_and_in_turn(autojump_clock):
    passed = []

    async def call(zk, me):
        for _ in range(5):
            async with zk.rate_limit("/api", 4, per=10):
                passed.append((trio.current_time(), me))

    async with open_virtual_ensemble(1) as ensemble, contextlib.AsyncExitStack() as stack:
        clients = [await stack.enter_async_context(ensemble.client()) for _ in range(8)]
        async with trio.open_nursery() as tasks:
            for me, zk in enumerate(clients):
                tasks.start_soon(call, zk, me)
        await trio.sleep(1)
        assert sorted(await clients[0].get_children("/api")) == ["clock", "passes"]
    times, callers = zip(*passed, strict=True)
    assert all(10 <= later - earlier < 10.1 for earlier, later in zip(times, times[4:], strict=False))
    assert len(set(callers[16:24])) == 8


@mostly_slow
@everywhere
async def test_the_limit_is_shared_and_a_lost_reply_adds_nothing(cluster):
    mine, theirs = (zk.rate_limit("/api", 3, per=3600) for zk in (cluster.zk, cluster.other))
    async with mine, theirs:
        cluster.proxy.drop_reply(2)
    assert sum([await mine.acquire(blocking=False) for _ in range(3)]) <= 1
    assert not await theirs.acquire(blocking=False)
    with pytest.raises(coordkit.LockTimeout, match="rate limit"):
        await theirs.acquire(timeout=0.1)
    async with cluster.other.rate_limit("/quick", 1, per=0.2):
        first = await cluster.other.exists("/quick/passes")
    async with cluster.zk.rate_limit("/quick", 1, per=0.2):
        assert (await cluster.zk.exists("/quick/passes")).mtime - first.mtime > 200


async def test_a_clock_that_goes_back_costs_one_period(coord_sim):
    async with coord_sim.client() as zk:
        limit = zk.rate_limit("/api", 1, per=5)
        await coord_sim.set_clock(datetime(2031, 1, 1, tzinfo=UTC))
        await limit.acquire()
        await coord_sim.set_clock(datetime(2030, 1, 1, tzinfo=UTC))
        start = trio.current_time()
        await limit.acquire(timeout=60)
        assert round(trio.current_time() - start) == 5


async def test_it_decorates_an_async_function(coord_sim):
    async with coord_sim.client() as zk:
        limit, start = zk.rate_limit("/api", 1, per=5), trio.current_time()

        @limit
        async def double(number):
            return 2 * number

        assert [await double(1), await double(2), round(trio.current_time() - start)] == [2, 4, 5]
        with pytest.raises(TypeError, match="not an `async def`"):
            limit(len)


def test_it_decorates_a_plain_function_and_names_mistakes(zk):
    limited = zk.rate_limit("/api", 1, per=3600, timeout=0)(len)
    assert limited("ab") == 2
    with pytest.raises(coordkit.LockTimeout):
        limited("ab")
    for count, per, name in [(0, 1, "count"), (1.5, 1, "count"), (1, 0, "per"), (1, "1s", "per")]:
        with pytest.raises(coordkit.ConfigurationError, match=name):
            zk.rate_limit("/api", count, per=per)
    zk.set("/api/passes", b"{")
    with pytest.raises(coordkit.InvalidDataError, match="not a rate limit"):
        limited("ab")
