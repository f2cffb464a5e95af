"""Awkward timings, in virtual time."""

import contextlib
from collections import Counter

import pytest
import trio

import coordkit
from coordkit.client.driver import plain_task_group
from coordkit.recipes.contender import Contender
from coordkit.wire.codes import Op


def tally(zk):
    """Counts the client's requests from now on, by opcode."""
    counts, submit = Counter(), zk._session.machine.submit

    def counting(call, now):
        counts[call.op] += 1
        submit(call, now)

    zk._session.machine.submit = counting
    return counts


async def line_up(tasks, function, *args):
    tasks.start_soon(function, *args)
    await trio.sleep(0.02)


async def test_a_release_by_another_task_does_not_end_a_block(coord_sim):
    async with coord_sim.client() as zk, coord_sim.client() as other, plain_task_group() as tasks:
        lock, released = zk.lock("/lock"), []

        async def careless():
            try:
                with contextlib.suppress(coordkit.LockTimeout):
                    await lock.acquire(timeout=0.1)
            finally:
                released.append(await lock.release())

        async with lock:
            tasks.start_soon(careless)
            await trio.sleep(1)
            assert await other.lock("/lock").acquire(blocking=False) is None
            assert released == [False]
            assert await lock.release()


@pytest.mark.coord(read_only_mode=True)
async def test_a_release_outlasts_a_read_only_spell(coord_sim):
    async with coord_sim.client(1, read_only=True) as zk:
        lock = zk.lock("/lock")
        await lock.acquire()
        await coord_sim.partition(1, [2, 3])
        await coord_sim.partition(2, 3)
        with trio.fail_after(30):
            while zk.state != "READ_ONLY":
                await trio.sleep(0.1)
        session = zk.client_id
        await lock.release()
        await trio.sleep(0.5)
        await coord_sim.heal()
        await trio.sleep(10)
        assert (zk.state, zk.client_id) == ("CONNECTED", session)
        assert await zk.get_ephemerals() == []


async def test_cancel_reaches_a_consumer_that_is_still_looking(coord_sim):
    async with coord_sim.client() as zk, plain_task_group() as tasks:
        delivery = zk.queue("/jobs").get()

        async def cancel():
            await trio.sleep(0.0001)
            delivery.cancel()

        tasks.start_soon(cancel)
        with trio.fail_after(5), pytest.raises(coordkit.CancelledError):
            await delivery.acquire()


async def test_a_party_does_not_wait_for_a_later_round_with_the_same_numbers(coord_sim):
    async with coord_sim.client() as slow, coord_sim.client() as quick, plain_task_group() as tasks:
        left = trio.Event()

        async def take_part():
            async with slow.double_barrier("/rounds", 2):
                pass
            left.set()

        await line_up(tasks, take_part)
        async with quick.double_barrier("/rounds", 2):
            await trio.sleep(0.1)
            await coord_sim.isolate(slow)
        await quick.delete("/rounds", recursive=True)  # as the last party to leave does
        await line_up(tasks, quick.double_barrier("/rounds", 2).enter)
        await coord_sim.heal()
        with trio.fail_after(5):
            await left.wait()


@pytest.mark.parametrize("number", ["2147483647", "-2147483648"])
async def test_a_contender_is_refused_once_the_sequence_numbers_are_used_up(coord_sim, monkeypatch, number):
    adopt = Contender.adopt
    monkeypatch.setattr(Contender, "adopt", lambda self, path, stat: adopt(self, path[:-10] + number, stat))
    async with coord_sim.client() as zk:
        with pytest.raises(coordkit.BadArgumentsError, match="sequence numbers"):
            await zk.lock("/lock").acquire(timeout=0.05)


@pytest.mark.coord(rules_version=2)
async def test_receipts_stay_out_of_listings_and_watches(coord_sim):
    async with coord_sim.client() as zk, coord_sim.client() as other:
        await zk.create("/dir/.receipt-of-a-user", makepath=True)
        events, expected = [], [".receipt-of-a-user", "node"]
        await zk.add_watch("/", lambda event: events.append(event.path), recursive=True)
        other._session.start = lambda job: None  # as if it had not got round to deleting the receipt
        await other.create("/dir/node", protected=True)
        names, stat = await zk.get_children("/dir", include_data=True, linearizable=True)
        assert (sorted(names), stat.numChildren) == (expected, 3)
        assert sorted(await zk.get_children("/dir")) == expected
        assert sorted((await zk.multi_read(get_children=["/dir"]))[0]) == expected
        assert len([node async for node in zk.walk("/dir")]) == 3
        async with zk.watch_children("/dir") as children, zk.watch_tree("/dir") as tree:
            assert await anext(children) == tree.get_children("/dir") == expected
        assert events == ["/dir/node"]
        await zk.delete("/dir", recursive=True)
        assert await zk.exists("/dir") is None


async def test_closed_streams_leave_no_watch_on_the_member(coord_sim):
    async with coord_sim.client() as zk:
        await zk.create("/shared")
        assert await zk.barrier("/gate").wait()
        async with zk.watch_data("/shared") as staying:
            await anext(staying)
            for stream in (zk.watch_children("/shared"), zk.watch_data("/shared"), zk.watch_data("/gone")):
                async with stream:
                    await anext(stream)
            await zk.set("/shared", b"new")
            assert await staying.next(1) == b"new"
        assert [path for path in ("/gate", "/gone", "/shared") if await zk.check_watches(path)] == []


async def test_a_long_line_moves_without_listings_and_nobody_jumps_it(coord_sim):
    async with coord_sim.client() as zk, coord_sim.client() as other, plain_task_group() as tasks:
        order, scopes = [], [trio.CancelScope() for _ in range(80)]

        async def wait(index):
            with scopes[index]:
                async with zk.lock("/lock"):
                    order.append(index)
                    await trio.sleep(0.01)
                    assert order[-1] == index

        async with other.lock("/lock"):
            for index in range(80):
                await line_up(tasks, wait, index)
            scopes[50].cancel()
            scopes[79].cancel()
            await trio.sleep(1)
            assert order == []
            requests = tally(zk)
        await trio.sleep(5)
        assert order == [index for index in range(79) if index != 50]
        assert requests[Op.GET_CHILDREN] <= 20
        assert not list(zk._session.machine.watches.listed())
        assert await zk.get_ephemerals() == []


async def test_another_task_cannot_acknowledge_the_item_of_a_block(coord_sim):
    async with coord_sim.client() as zk, plain_task_group() as tasks:
        queue = zk.queue("/jobs")
        delivery = queue.get()
        await queue.put(b"job")

        async def work():
            async with delivery:
                await trio.sleep_forever()

        await line_up(tasks, work)
        with pytest.raises(RuntimeError, match="another task"):
            await delivery.consume()
        assert await queue.size() == 1


@pytest.mark.parametrize(
    "write",
    [
        lambda zk, guard: zk.counter("/new/node").add(guard=guard),
        lambda zk, guard: zk.typed("/new/node", int).set(1, guard=guard),
        lambda zk, guard: zk.queue("/new").put(b"", guard=guard),
        lambda zk, guard: zk.create("/new/node", makepath=True, guard=guard),
    ],
)
async def test_a_write_whose_guard_is_lost_creates_no_parents(coord_sim, write):
    async with coord_sim.client() as zk:
        held = await zk.lock("/lock").acquire()
        await zk.delete(held.path)
        with pytest.raises(coordkit.LockLostError):
            await write(zk, held)
        assert await zk.exists("/new") is None


@pytest.mark.parametrize("cleanup_seconds", [1, 6], ids=["stops in time", "outlasts the close"])
async def test_closing_a_client_lets_nobody_in_while_its_holder_is_still_stopping(coord_sim, cleanup_seconds):
    events = []

    async def hold(zk):
        with pytest.raises(coordkit.LockLostError):
            async with zk.lock("/lock"):
                try:
                    await trio.sleep_forever()
                finally:
                    with trio.CancelScope(shield=True):
                        await trio.sleep(cleanup_seconds)
                    events.append("stopped")

    async def succeed(zk):
        async with zk.lock("/lock"):
            events.append("entered")

    async with coord_sim.client() as other, plain_task_group() as tasks:
        async with coord_sim.client(timeout=10) as zk:
            await line_up(tasks, hold, zk)
            await line_up(tasks, succeed, other)
        await trio.sleep(0.1 if cleanup_seconds == 1 else 15)
    assert events == ["stopped", "entered"]
