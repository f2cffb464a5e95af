"""What recipes cost, in requests and in round trips, alone and in a crowd."""

import collections
import contextlib
import itertools
import random

import pytest
import trio
import trio.testing

from coordkit.client.core.machine import ClientMachine
from coordkit.testing.chaos.seeding import seeded_numbers
from coordkit.testing.virtual import ROUND_TRIP_SECONDS, open_virtual_ensemble
from tests.support.clients import everywhere, sparingly

ADDS = {
    "counter": lambda zk: zk.counter("/n").add(),
    "typed": lambda zk: zk.typed("/n", int, default=0).update(lambda old: old + 1),
}
each_add = pytest.mark.parametrize("add", ADDS.values(), ids=ADDS)


@pytest.fixture
def sent(monkeypatch):
    """Every call that any client submits."""
    calls, submit = [], ClientMachine.submit

    def recording(machine, call, now):
        calls.append(call)
        submit(machine, call, now)

    monkeypatch.setattr(ClientMachine, "submit", recording)
    with seeded_numbers(1):  # writers that lose pause at random
        yield calls


@contextlib.asynccontextmanager
async def clients(count, rules=3, **options):
    async with (
        open_virtual_ensemble(1, rules_version=rules) as ensemble,
        contextlib.AsyncExitStack() as stack,
    ):
        yield [await stack.enter_async_context(ensemble.client(**options)) for _ in range(count)]


async def together(function, arguments):
    async with trio.open_nursery() as tasks:
        for argument in arguments:
            tasks.start_soon(function, argument)


async def round_trips(operation):
    started = trio.current_time()
    await operation
    return round((trio.current_time() - started) / ROUND_TRIP_SECONDS)


@pytest.mark.parametrize(("add", "cost"), [(ADDS["counter"], 1), (ADDS["typed"], 2)], ids=ADDS)
async def test_an_add_is_one_write_and_makes_no_node(autojump_clock, sent, add, cost):
    async with clients(1) as [zk]:
        await add(zk)
        sent.clear()
        assert [await round_trips(add(zk)) for _ in range(20)] == [cost] * 20
        assert (len(sent), sum(call.writes for call in sent)) == (20 * cost, 20)
        assert (await zk.exists("/n")).cversion == 0


@sparingly
@everywhere
async def test_an_update_notices_a_namesake_at_the_version_that_it_read(cluster):
    await cluster.zk.create("/n", b"1")

    async def change(old):
        if old == 1:
            await cluster.other.delete("/n")
            await cluster.other.create("/n", b"100")
        return old + 1

    assert await cluster.zk.typed("/n", int).update(change) == 101


@each_add
async def test_an_add_counts_once_through_a_lost_reply(coord_sim, add):
    async with coord_sim.client() as zk:
        await add(zk)
        await coord_sim.drop_reply(zk)
        assert [await add(zk), await add(zk)] == [2, 3]


async def test_a_counter_has_no_bounds(coord_sim):
    async with coord_sim.client() as zk:
        counter = zk.counter("/n", default=10**18 - 2)
        assert [await counter.add() - 10**18 for _ in range(4)] == [-1, 0, 1, 2]
        assert await counter.add(-(10**30)) == 10**18 + 2 - 10**30


@pytest.mark.parametrize(("name", "rules", "most"), [("counter", 3, 1), ("counter", 2, 10), ("typed", 3, 10)])
@pytest.mark.parametrize("adds_each", [1, 25])
async def test_24_writers(autojump_clock, sent, name, rules, most, adds_each):
    async with clients(24, rules) as writers:
        await writers[0].create("/n", b"0")
        totals = []

        async def write(zk):
            for _ in range(adds_each):
                totals.append(await ADDS[name](zk))

        sent.clear()
        await together(write, writers)
        assert sorted(totals) == list(range(1, 24 * adds_each + 1))
        assert len(sent) <= most * len(totals)


@each_add
async def test_a_writer_that_never_rests_starves_nobody(autojump_clock, add):
    async with clients(2) as [busy, other], trio.open_nursery() as tasks:

        async def never_rest():
            while True:
                await add(busy)

        await add(busy)
        tasks.start_soon(never_rest)
        await trio.sleep(0.01)
        with trio.fail_after(2):
            await add(other)
        tasks.cancel_scope.cancel()


@pytest.mark.parametrize(("add", "most"), [(ADDS["counter"], 1), (ADDS["typed"], 7)], ids=ADDS)
async def test_200_adds_at_once_on_a_slow_network(autojump_clock, sent, monkeypatch, add, most):
    monkeypatch.setattr("coordkit.testing.virtual.ROUND_TRIP_SECONDS", 0.05)
    async with clients(1, timeout=4) as [zk]:
        await zk.create("/n", b"0")
        sent.clear()
        await together(add, [zk] * 200)
        assert len(sent) <= most * 200
        assert await zk.counter("/n").get() == 200
        assert not zk._writers


async def test_an_update_that_is_stuck_holds_up_the_others_only_for_a_while(autojump_clock):
    async with clients(2, timeout=4) as [zk, other], trio.open_nursery() as tasks:
        node = zk.typed("/n", int, default=0)

        async def lose_and_hang(old):
            await (trio.sleep_forever() if old else other.counter("/n").add())
            return 100

        tasks.start_soon(node.update, lose_and_hang)
        await trio.sleep(1)
        with trio.fail_after(5):
            assert await node.update(lambda old: old + 1) == 2
        tasks.cancel_scope.cancel()


@pytest.mark.parametrize("kind", ["lock", "semaphore"])
async def test_a_turn_in_a_crowd_costs_two_writes(autojump_clock, sent, kind):
    async with clients(1) as [zk]:
        sent.clear()
        await together(lambda _: getattr(zk, kind)("/x").run(trio.sleep, 0.001), range(20))
        assert sum(call.writes for call in sent) == 2 * 20


@pytest.mark.parametrize(
    "make",
    [
        lambda zk, n: zk.lock("/a/lock"),
        lambda zk, n: zk.lock(f"/orders/{n}/lock"),
        lambda zk, n: zk.lock("/orders", key=str(n)),
        lambda zk, n: zk.group("/a/group").join("me"),
    ],
)
async def test_acquiring_is_one_request_and_releasing_another(autojump_clock, sent, make):
    async with clients(1) as [zk]:
        sent.clear()
        for n in range(3):
            async with make(zk, n):
                assert len(sent) == 2 * n + 1
        await trio.sleep(1)
        assert len(sent) == 6


@pytest.mark.parametrize("kind", ["lock", "read_lock", "semaphore", "once"])
async def test_a_long_line_costs_each_waiter_the_same(autojump_clock, monkeypatch, kind):
    received, receive = [], ClientMachine.receive
    monkeypatch.setattr(ClientMachine, "receive", lambda *a: (received.append(len(a[1])), receive(*a)))

    async def bytes_a_waiter(zk, count):
        async def wait(_):
            async with zk.once("/x", str(count)) if kind == "once" else getattr(zk, kind)(path):
                pass

        path = f"/x/running/{count}"
        held = await (zk.semaphore if kind == "semaphore" else zk.lock)(path).acquire()
        received.clear()
        async with trio.open_nursery() as tasks:
            tasks.start_soon(together, wait, range(count))
            await trio.sleep(1)
            await held.release()
        return sum(received) / count

    async with clients(1) as [zk]:
        assert await bytes_a_waiter(zk, 200) < 1.3 * await bytes_a_waiter(zk, 50)


async def test_the_party_that_completes_a_round_enters_in_two_round_trips(autojump_clock):
    async with clients(2) as [early, late], trio.open_nursery() as tasks:
        for _ in range(2):
            tasks.start_soon(early.double_barrier("/b", 2).run, lambda: None)
            await trio.sleep(0.1)
            barrier = late.double_barrier("/b", 2)
            cost = await round_trips(barrier.enter())
            await barrier.leave()
            await trio.sleep(0.1)
        assert cost == 2


async def drain(consumers, work, fails=lambda item: False):
    """The values in the order of their claims."""
    claims, chance = [], random.Random(1)

    async def consume(zk):
        queue = zk.queue("/q")
        with contextlib.suppress(TimeoutError):
            while True:
                with contextlib.suppress(KeyError):
                    async with queue.get(timeout=0) as item:
                        claims.append((item.token, int(item.value)))
                        await trio.sleep(chance.uniform(0, 2 * work))
                        if fails(item):
                            raise KeyError

    await together(consume, consumers)
    return [value for _, value in sorted(claims)]


@pytest.mark.parametrize(
    ("count", "work", "items"),
    [
        (1, 0, 50),
        pytest.param(24, 0, 200, marks=pytest.mark.slow),
        (24, 0.02, 200),
        pytest.param(4, 0.02, 200, marks=pytest.mark.slow),
        pytest.param(32, 0.2, 200, marks=pytest.mark.slow),
        pytest.param(24, 0.02, 1200, marks=pytest.mark.slow),
        pytest.param(96, 0.02, 1000, marks=pytest.mark.slow),
    ],
)
async def test_draining_a_queue(autojump_clock, sent, count, work, items):
    async with clients(count) as consumers:
        await consumers[0].queue("/q").put_all([b"%d" % n for n in range(items)])
        sent.clear()
        order = await drain(consumers, work)
        assert len(sent) <= 12 * items
        assert sorted(order) == list(range(items))
        assert all(abs(place - value) < count for place, value in enumerate(order))
        assert await consumers[0].get_children("/q/taken") == []


async def test_a_crowd_takes_released_items_again_in_their_place(autojump_clock):
    async with clients(6) as consumers:
        await consumers[0].queue("/q").put_all([b"%d" % n for n in range(150)])
        order = await drain(consumers, 0.002, lambda item: item.attempts == 1 and int(item.value) % 10 == 0)
        assert collections.Counter(order) == {n: 1 + (n % 10 == 0) for n in range(150)}
        assert all(later > earlier - 20 for earlier, later in itertools.pairwise(order))


async def test_entries_that_go_or_come_out_of_turn_change_no_order(autojump_clock):
    async def take(zk, queues={}):  # noqa: B006
        async with queues.setdefault(zk, zk.queue("/q")).get() as item:
            return int(item.value)

    async with clients(2) as [zk, other]:
        await zk.queue("/q").put_all([b"%d" % n for n in range(300)])
        assert [await take(zk), await take(other), await take(zk)] == [0, 1, 2]
        await other.delete(f"/q/entries/entry-100-{250:010d}")
        assert [await take(zk), await take(other), await take(other)] == [3, 4, 5]
        await other.queue("/q").put_all([b"-2", b"-1"], priority=1)
        assert [await take(zk), await take(other), await take(zk)] == [-2, -1, 6]


@sparingly
@everywhere
async def test_adds_count_once_on_real_servers(cluster):
    counter, totals = cluster.zk.counter("/n"), []
    for fault in (cluster.proxy.drop_reply, cluster.proxy.drop_request, lambda skip: None):
        totals += [await counter.add() for _ in range(2)]
        fault(0)
        totals.append(await counter.add())
    assert totals == list(range(1, len(totals) + 1))
    assert cluster.proxy.faults == 2
    await cluster.other.delete("/n")
    assert await counter.add() == 1


async def test_concurrent_adds_share_a_write_and_each_has_its_own_result(coord_sim, sent):
    results = {}

    async def add(amount):
        results[amount] = await counter.add(amount)

    async with coord_sim.client() as zk:
        await (counter := zk.counter("/n")).add(0)
        sent.clear()
        await together(add, range(1, 65))
        assert len(sent) == 2
        totals = sorted(results.values())
        assert [results[after - before] for before, after in itertools.pairwise([0, *totals])] == totals
        assert await counter.get() == sum(range(1, 65))


async def test_a_shared_write_goes_on_without_the_task_that_began_it(coord_sim):
    results, first = [], trio.CancelScope()

    async def add(scope):
        with scope:
            await go.wait()
            results.append(await zk.counter("/n").add())

    async with coord_sim.client() as zk, trio.open_nursery() as tasks:
        await zk.counter("/n").add(0)
        go = trio.Event()
        for scope in first, trio.CancelScope(), trio.CancelScope():
            tasks.start_soon(add, scope)
        await trio.testing.wait_all_tasks_blocked()
        zk._session.send(zk._session.requests.exists("/"))  # a busy connection
        go.set()
        await trio.testing.wait_all_tasks_blocked()
        first.cancel()
        await trio.sleep(1)
        assert len(set(results)) == 2
        assert await zk.counter("/n").get() == 3
