"""A queue that is long, busy or as large as the tree, and items that fail or wait."""

import contextlib
import itertools
import uuid
from queue import SimpleQueue

import pytest
import trio

import coordkit
from coordkit.client.core.machine import ClientMachine
from coordkit.store import writes
from coordkit.testing.virtual import ROUND_TRIP_SECONDS, open_virtual_ensemble
from coordkit.wire.codes import Op
from tests.support.clients import everywhere, mostly_slow, until


@pytest.fixture
def sent(monkeypatch):
    calls, submit = [], ClientMachine.submit
    monkeypatch.setattr(ClientMachine, "submit", lambda *args: (calls.append(args[1]), submit(*args))[1])
    return calls


def listings(calls, folder):
    lists = (Op.GET_CHILDREN, Op.GET_CHILDREN2)
    return sum(call.op in lists and call.path == f"/q/{folder}" for call in calls)


async def test_a_long_queue_that_is_fed_as_it_is_drained_is_listed_once_by_each(autojump_clock, sent):
    async def consume(zk):
        queue = zk.queue("/q")
        for _ in range(10):
            async with queue.get():
                await trio.sleep(0.02)
            await queue.put(b"new")

    async with open_virtual_ensemble(1) as ensemble, contextlib.AsyncExitStack() as stack:
        clients = [await stack.enter_async_context(ensemble.client()) for _ in range(24)]
        await clients[0].queue("/q").put_all([b"old"] * 2000)
        sent.clear()
        async with trio.open_nursery() as tasks:
            for zk in clients:
                tasks.start_soon(consume, zk)
    assert len(sent) <= 12 * 240
    assert listings(sent, "entries") == 24


async def test_an_item_that_is_moved_to_the_front_by_hand_comes_next(coord_sim):
    async with coord_sim.client() as zk:
        queue = zk.queue("/q")
        await queue.put_all([b"%d" % n for n in range(100)])
        async with queue.get():
            pass
        await zk.delete(f"/q/entries/entry-100-{50:010d}")
        await queue.put(b"50", priority=7)
        for value in (b"50", b"1"):
            async with queue.get() as item:
                assert item.value == value


async def fill(write):
    with contextlib.suppress(coordkit.QuotaExceededError):
        while True:
            await write()


@pytest.mark.parametrize("consumers", [1, 8])
async def test_a_queue_that_has_filled_the_tree_can_be_drained(autojump_clock, consumers):
    async def drain():
        queue = zk.queue("/q")
        with contextlib.suppress(coordkit.LockTimeout):
            while True:
                async with queue.get(timeout=0):
                    await trio.sleep(0.01)

    async with open_virtual_ensemble(1, max_tree_bytes=30_000) as ensemble, ensemble.client() as zk:
        await fill(lambda: zk.queue("/q").put(b"job"))
        await fill(lambda: zk.transaction().create(f"/{uuid.uuid4()}").commit())
        assert await zk.queue("/q").size() > 20
        async with trio.open_nursery() as tasks:
            for _ in range(consumers):
                tasks.start_soon(drain)
        assert await zk.queue("/q").size() == 0


async def test_a_failing_item_does_not_block_a_full_tree(autojump_clock):
    async with open_virtual_ensemble(1, max_tree_bytes=30_000) as ensemble, ensemble.client() as zk:
        queue = zk.queue("/q", attempts=3)
        await queue.put(b"bad")
        await fill(lambda: zk.transaction().create(f"/{uuid.uuid4()}").commit())
        assert [(await fail(queue, 5)).attempts for _ in range(3)] == [1, 2, 3]
        assert len(await queue.dead()) == 1


async def test_an_item_that_cannot_be_set_aside_is_kept_and_reported(coord_sim):
    async with coord_sim.client() as zk:
        queue = zk.queue("/q", attempts=1)
        await queue.put(b"bad")
        await zk.set_acls("/q/dead", coordkit.READ_ACL_UNSAFE)
        await fail(queue)
        with pytest.raises(coordkit.NoAuthError, match="/q/dead"):
            await queue.get().acquire()
        assert await queue.size() == 1


async def test_the_room_for_claims_is_bounded_and_for_nothing_else(autojump_clock, monkeypatch):
    monkeypatch.setattr(writes, "ROOM_FOR_CLAIMS", 10_000)
    async with open_virtual_ensemble(1, max_tree_bytes=30_000) as ensemble, ensemble.client() as zk:
        await zk.create("/n")
        await fill(lambda: zk.transaction().create(f"/{uuid.uuid4()}").commit())
        for refused in (
            zk.transaction().set_data("/n", bytes(1000)),
            zk.transaction().create("/m", bytes(500)),
        ):
            with pytest.raises(coordkit.QuotaExceededError):
                await refused.commit()
        await fill(lambda: zk.transaction().create("/n/e-", ephemeral=True, sequence=True).commit())
        assert 10 < len(await zk.get_children("/n")) < 30


async def test_a_put_a_take_and_an_acknowledgement_are_three_writes(coord_sim, sent):
    async with coord_sim.client() as zk:
        queue = zk.queue("/q")
        for _ in range(2):
            sent.clear()
            await queue.put(b"job")
            async with queue.get():
                pass
        assert (sum(call.writes for call in sent), len(sent)) == (3, 8)


async def fail(queue, timeout=None):
    with pytest.raises(KeyError):
        async with queue.get(timeout) as item:
            raise KeyError
    return item


async def test_a_failing_item_waits_longer_each_time_while_others_go_on(coord_sim):
    failures, done = [], []

    async def send(item):
        if item.value == b"bad":
            failures.append((item.attempts, trio.current_time()))
            raise SystemExit
        done.append(len(failures))

    async with coord_sim.client() as zk:
        queue = zk.queue("/q")
        await queue.put_all([b"bad", b"good", b"good"])
        runner = queue.start(send)
        await trio.sleep(20)
        assert runner.running and isinstance(runner.last_error, SystemExit)
        assert (await queue.size(), await queue.dead(), done) == (1, [], [2, 2])
    attempts, times = zip(*failures, strict=True)
    assert attempts == (1, 2, 3, 4, 5, 6)
    assert [round(later - earlier) for earlier, later in itertools.pairwise(times)] == [0, 1, 2, 4, 8]


@mostly_slow
@everywhere
async def test_an_item_is_delayed_set_aside_listed_and_put_back(cluster):
    mine, theirs = cluster.zk.queue("/q", attempts=3), cluster.other.queue("/q")
    assert await theirs.status() is None
    await theirs.put(b"bad", 7, delay=0.2)
    await theirs.put(b"tomorrow", delay=86400)
    assert [(await fail(mine, 20)).attempts for _ in range(3)] == [1, 2, 3]
    [dead] = await until(theirs.dead)
    assert (dead.value, dead.priority, dead.attempts) == (b"bad", 7, 3)
    with pytest.raises(coordkit.LockTimeout, match=r"^'/q': the queue is empty"):
        await mine.get(0).acquire()
    assert await theirs.status() == coordkit.QueueStatus(1, 0, 1, 1, 0, None)
    cluster.proxy.drop_reply(0)
    assert [await mine.put_back(dead), await mine.put_back(dead), await mine.discard(dead)] == [
        True,
        False,
        False,
    ]
    async with mine.get(20) as item:
        assert (item.value, item.priority, item.attempts) == (b"bad", 7, 1)
        status = await mine.status()
        assert (status.size, status.in_progress, status.dead) == (2, 1, 0) and status.oldest >= dead.since


async def test_delayed_items_come_in_time_and_by_priority(coord_sim):
    async with coord_sim.client() as zk, coord_sim.client() as other, trio.open_nursery() as tasks:
        got, start = [], trio.current_time()

        async def consume():
            for _ in range(5):
                async with zk.queue("/q").get() as item:
                    got.append((item.value, round(trio.current_time() - start)))

        tasks.start_soon(consume)
        await other.queue("/q").put_all([b"c", b"d"], delay=25)
        await trio.sleep(1)
        await other.queue("/q").put(b"b", delay=2)
        await other.queue("/q").put(b"a")
        await other.queue("/q").put(b"e", 200, delay=24)
        await trio.sleep(30)
        assert got == [(b"a", 1), (b"b", 3), (b"c", 25), (b"d", 25), (b"e", 25)]


async def test_many_delayed_items_are_not_listed_for_each_item(autojump_clock, sent):
    async with open_virtual_ensemble(1) as ensemble, ensemble.client() as zk:
        queue = zk.queue("/q")
        await queue.put_all([b"later"] * 2000, delay=3600)
        await queue.put_all([b"soon"] * 100, delay=1)
        await trio.sleep(1.1)
        sent.clear()
        for _ in range(100):
            async with queue.get(timeout=0) as item:
                assert item.value == b"soon"
        assert listings(sent, "later") <= 3 and len(sent) <= 8 * 100


async def test_an_item_that_kills_its_consumers_is_set_aside(coord_sim):
    async with coord_sim.client() as zk:
        queue = zk.queue("/q", attempts=2)
        await queue.put_all([b"fatal", b"next"])
        for _ in range(2):
            async with coord_sim.client() as victim:
                await victim.queue("/q").get().acquire()
                await coord_sim.expire(victim)
        async with queue.get(timeout=1) as item:
            assert item.value == b"next"
        [dead] = await queue.dead()
        assert (dead.value, dead.attempts) == (b"fatal", 2)
        assert await queue.discard(dead) and await queue.dead() == await zk.get_ephemerals() == []


@pytest.mark.parametrize("failures", [0, 1, 2])
@pytest.mark.parametrize("closes", [False, True])
async def test_an_orderly_stop_spends_no_attempt(coord_sim, failures, closes):
    seen = []

    async def never_finish(item):
        seen.append((item.value, item.attempts))
        await trio.sleep_forever()

    async with coord_sim.client() as zk:
        await zk.queue("/q").put(b"job")
        for _ in range(failures):
            await fail(zk.queue("/q"))
        for _ in range(3):
            async with coord_sim.client() as replica:
                runner = replica.queue("/q", attempts=failures + 1).start(never_finish)
                await trio.sleep(2)
                if not closes:
                    await runner.stop()
        assert seen == [(b"job", failures + 1)] * 3


async def test_a_stop_that_meets_a_claim_spends_no_attempt(coord_sim):
    seen = []

    async def send(item):
        seen.append(item.attempts)

    async with coord_sim.client() as zk:
        queue = zk.queue("/q", attempts=1)
        for step in range(30):
            await queue.put(b"job")
            runner = queue.start(send)
            await trio.sleep(step * ROUND_TRIP_SECONDS / 4)
            await runner.stop()
        assert set(seen) == {1} and await queue.dead() == [] and await queue.size() == 30 - len(seen) > 0


async def test_a_stop_finishes_the_item_in_progress_and_takes_no_other(coord_sim):
    async def send(item):
        await trio.sleep(2)

    async with coord_sim.client() as zk:
        await zk.queue("/q").put_all([b"1", b"2"])
        async with coord_sim.client() as replica:
            replica.queue("/q").start(send)
            await trio.sleep(1)
        async with zk.queue("/q").get(0) as item:
            assert (item.value, item.attempts) == (b"2", 1)


def test_a_blocking_consumer_in_the_background(zk):
    queue, got = zk.queue("/q", attempts=1), SimpleQueue()
    runner = queue.start(lambda item, top: got.put((top // int(item.value), type(item))), 12)
    queue.put_all([b"0", b"4"])
    assert got.get(timeout=20) == (3, coordkit.sync.Item)
    runner.stop()
    assert isinstance(runner.last_error, ZeroDivisionError)
    assert (queue.size(), [item.value for item in queue.dead()]) == (0, [b"0"])


def test_bad_settings_are_named(zk):
    with pytest.raises(coordkit.ConfigurationError, match="attempts"):
        zk.queue("/q", attempts=0)
    for delay in ("1", float("nan"), float("inf")):
        with pytest.raises(coordkit.BadArgumentsError, match="delay"):
            zk.queue("/q").put(b"", delay=delay)
