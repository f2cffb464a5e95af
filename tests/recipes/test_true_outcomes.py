"""A recipe's result, or its error, is what happened."""

import contextlib
import itertools

import pytest
import trio

import coordkit
from coordkit.client.driver import plain_task_group
from coordkit.client.session import Session


@contextlib.contextmanager
def before_wait(zk, number, action):
    """Await `action` before one of the client's calls. Gives a list that says whether it came to that."""
    session, steps, struck = zk._session, itertools.count(), []
    call_all = session.call_all

    async def call(call, deadline=float("inf")):
        await interrupted([call], deadline)
        return call.result()

    async def interrupted(*args):
        if next(steps) == number:
            struck.append(True)
            await action()
        await call_all(*args)

    session.call, session.call_all = call, interrupted
    try:
        yield struck
    finally:
        del session.call, session.call_all


ADDS = {
    "counter": lambda zk, path: zk.counter(path).add(),
    "typed": lambda zk, path: zk.typed(path, int).update(lambda old: old + 1),
}


@pytest.mark.parametrize("add", ADDS.values(), ids=ADDS)
@pytest.mark.coord(rules_version=2)  # as on ZooKeeper, where a write takes several requests
async def test_a_node_that_is_made_again_is_not_taken_for_the_old_one(coord_sim, add):
    async with coord_sim.client() as zk, coord_sim.client() as other:

        async def make_again():
            await other.delete("/n", recursive=True)
            await other.create("/n", b"100")

        for step in itertools.count():
            await zk.create("/n", b"1")
            with before_wait(zk, step, make_again) as struck:
                assert await add(zk, "/n") == (101 if struck else 2)
            await zk.delete("/n")  # so no receipt is left
            if not struck:
                break
        assert step >= 2


async def test_an_ephemeral_node_can_be_counted_on(coord_sim):
    async with coord_sim.client() as zk:
        await zk.create("/n", b"1", ephemeral=True)
        assert [await add(zk, "/n") for add in ADDS.values()] == [2, 3]
        assert await zk.get_ephemerals() == ["/n"]


async def count_children(zk):
    return len(await zk.get_children("/n"))


async def acknowledge(zk):
    delivery = zk.queue("/n").get()
    await delivery.acquire()
    await delivery.consume()


async def count_acknowledged(zk):
    return 1 - await zk.queue("/n").size()


EFFECTS = {
    "add": (lambda zk: zk.counter("/n").add(), lambda zk: zk.counter("/n").get()),
    "put": (lambda zk: zk.queue("/n").put(b""), lambda zk: zk.queue("/n").size()),
    "create": (lambda zk: zk.create("/n/a", protected=True), count_children),
    "sequential": (lambda zk: zk.create("/n/a", protected=True, sequence=True), count_children),
    "acknowledge": (acknowledge, count_acknowledged),
}


@pytest.mark.coord(read_only_mode=True)
@pytest.mark.parametrize("name", EFFECTS)
async def test_a_repeat_that_a_read_only_member_refuses_is_not_called_undone(coord_sim, name):
    write, count = EFFECTS[name]
    unknown = 0
    async with coord_sim.client(2) as other:
        for step in itertools.count():
            await other.delete("/n", recursive=True)
            await other.create("/n")
            if name in ("put", "acknowledge"):
                await other.queue("/n").put(b"")
            before = await count(other)
            async with coord_sim.client(1, read_only=True, timeout=30) as zk, plain_task_group() as tasks:

                async def cut_off(zk=zk):
                    while zk.state == "CONNECTED":
                        await trio.sleep(0.0002)
                    await coord_sim.partition(1, [2, 3])

                async def lose_reply_and_quorum(zk=zk, tasks=tasks, cut_off=cut_off):
                    await coord_sim.drop_reply(zk)
                    tasks.start_soon(cut_off)

                with before_wait(zk, step, lose_reply_and_quorum) as struck:
                    try:
                        await write(zk)
                        allowed = [1]
                    except coordkit.OutcomeUnknownError:
                        allowed, unknown = [0, 1], unknown + 1
                    except coordkit.ZookeeperError:
                        allowed = [0]
                tasks.cancel_scope.cancel()
                with trio.CancelScope(shield=True):
                    await coord_sim.heal()
                    await trio.sleep(10)
            await other.sync()
            assert await count(other) - before in allowed
            if not struck:
                break
    assert unknown


async def test_a_member_that_is_cut_off_decides_nothing(coord_sim):
    leader = await coord_sim.leader()
    member = min(set(coord_sim.ids) - {leader})

    async def spend(balance):
        if not balance:
            raise ValueError("no funds")
        return balance - 1

    async with coord_sim.client(member, timeout=30) as zk, coord_sim.client(leader) as other:
        await zk.create("/funds", b"0")
        await coord_sim.partition(member, set(coord_sim.ids) - {member})
        await other.barrier("/gate").create()
        await other.queue("/jobs").put(b"job")
        await other.set("/funds", b"5")
        assert await zk.exists("/gate") is None  # it has not noticed yet
        results = {}

        async def ask(name, question):
            results[name] = await question()

        async with trio.open_nursery() as tasks:
            tasks.start_soon(ask, "look", lambda: zk.barrier("/gate").wait(0))
            tasks.start_soon(ask, "wait", lambda: zk.barrier("/gate").wait(5))
            tasks.start_soon(ask, "item", lambda: zk.queue("/jobs").get().acquire(blocking=False))
            tasks.start_soon(ask, "funds", lambda: zk.typed("/funds", int).update(spend))
            await trio.sleep(0.5)
            await coord_sim.heal()
        assert results.pop("item").value == b"job"
        assert results == {"look": False, "wait": False, "funds": 4}


async def test_an_entry_is_not_taken_for_its_namesake_from_before_a_purge(coord_sim):
    async with coord_sim.client() as zk, coord_sim.client() as other:
        for step in itertools.count():
            path, seen = f"/jobs-{step}", []

            async def purge_and_put(path=path):
                await other.delete(path + "/entries", recursive=True)
                await other.queue(path).put(b"new")

            await zk.queue(path).put(b"old")
            with before_wait(zk, step, purge_and_put) as struck:
                async with zk.queue(path).get() as item:
                    seen.append(item.value)
            if await zk.queue(path).size():
                async with zk.queue(path).get(timeout=1) as item:
                    seen.append(item.value)
            assert await zk.get_ephemerals() == []
            if not struck:
                break
            assert seen in ([b"new"], [b"old", b"new"])
        assert step >= 4


@pytest.mark.parametrize("is_marked", [False, True])
async def test_a_purge_and_a_put_just_before_a_claim_lose_nothing(coord_sim, monkeypatch, is_marked):
    """If another consumer has marked the new `entries`, only a read sent with the claim saves the value."""
    async with coord_sim.client() as zk, coord_sim.client() as other:
        await zk.queue("/jobs").put(b"old")
        call_all, struck = Session.call_all, []

        async def purge_before_claim(session, calls, *deadline):
            claims = [n for n, call in enumerate(calls) if call.writes and b"old" in call.body]
            if claims and not struck:
                struck.append(None)
                early = 0 if is_marked else claims[0]
                await call_all(session, calls[:early], *deadline)
                await other.delete("/jobs/entries", recursive=True)
                await other.queue("/jobs").put(b"new")
                if is_marked:
                    await other.set("/jobs/entries", b"")
                calls = calls[early:]
            await call_all(session, calls, *deadline)

        monkeypatch.setattr(Session, "call_all", purge_before_claim)
        async with zk.queue("/jobs").get(timeout=5) as item:
            assert struck
            assert item.value == (await other.get(item._entry))[0] == b"new"


async def test_the_largest_item_can_be_taken(coord_sim):
    async with coord_sim.client(max_request_bytes=2000) as zk, coord_sim.client() as other:
        queue = zk.queue("/jobs")
        for size in range(2000, 0, -1):
            with contextlib.suppress(coordkit.DataTooLargeError):
                await queue.put(bytes(size))
                break
        await other.queue("/jobs").put(bytes(3000))
        delivery = queue.get()
        await delivery.acquire()
        await delivery.release()
        for expected in [(size, 2), (3000, 1)]:
            async with queue.get(timeout=1) as item:
                assert (len(item.value), item.attempts) == expected
        assert await queue.size() == 0


async def test_an_update_that_was_refused_is_not_published_later(coord_sim):
    async with coord_sim.client() as zk:
        member = zk.group("/group").join("me", b"old")
        async with member as held:
            await zk.set_acls(
                held.path, [coordkit.ACL(coordkit.Permissions.READ, coordkit.Id("world", "anyone"))]
            )
            with pytest.raises(coordkit.NoAuthError):
                await member.update(b"new")
        async with member:
            assert await zk.group("/group").members() == {"me": b"old"}
