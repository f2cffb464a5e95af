"""A queue that is long, busy or as large as the tree."""

import contextlib
import uuid

import pytest
import trio

import coordkit
from coordkit.client.core.machine import ClientMachine
from coordkit.store import writes
from coordkit.testing.virtual import open_virtual_ensemble
from coordkit.wire.codes import Op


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
