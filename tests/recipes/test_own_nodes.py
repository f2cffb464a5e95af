"""What recipes leave in the tree, and what they take out of it."""

import pytest
import trio

import coordkit
from coordkit import ACL, Id, Permissions
from coordkit.client.driver import plain_task_group
from tests.support.clients import everywhere, sparingly

RECIPES = {
    "lock": lambda zk, path: zk.lock(path),
    "semaphore": lambda zk, path: zk.semaphore(path),
    "group": lambda zk, path: zk.group(path).join("me"),
    "double_barrier": lambda zk, path: zk.double_barrier(path, 1),
}
each_recipe = pytest.mark.parametrize("make", RECIPES.values(), ids=RECIPES)

# Under version 2 of the rules, recipes do as they do on Apache ZooKeeper.
plainly = pytest.mark.coord(rules_version=2)
both_ways = pytest.mark.parametrize("rules", [pytest.param(2, marks=plainly), 3])


def without(permission):
    return [ACL(Permissions.ALL & ~permission, Id("world", "anyone"))]


@sparingly
@everywhere
async def test_only_an_unused_node_of_a_recipes_own_goes(cluster):
    zk = cluster.zk
    await zk.create("/made-by-a-user")
    for name, make in RECIPES.items():
        async with make(zk, f"/{name}/ancestor/own"), make(zk, f"/{name}/data"), make(zk, "/made-by-a-user"):
            assert await zk.counter(f"/{name}/ancestor").add() == 1
            await cluster.other.set(f"/{name}/data", b"mine")
    await zk.create("/box", container=True)
    await zk.delete(await zk.create("/box/child"))
    await cluster.until_count("/", len(RECIPES) + 1)  # so the servers have swept for containers
    for name in RECIPES:
        await cluster.until_count(f"/{name}/ancestor", 0)
        assert await zk.counter(f"/{name}/ancestor").add() == 2
        assert (await zk.get(f"/{name}/data"))[0] == b"mine"
    assert await zk.exists("/made-by-a-user")


@pytest.mark.parametrize("tasks_a_client", [1, 12])
async def test_a_contended_one_off_lock_leaves_nothing(coord_sim, tasks_a_client):
    async def contend(blocking):
        async with coord_sim.client() as zk:

            async def work():
                if held := await zk.lock("/locks/17").acquire(blocking):
                    await trio.sleep(0.01)
                    await held.release()

            async with trio.open_nursery() as tasks:
                for _ in range(tasks_a_client):
                    tasks.start_soon(work)
            await trio.sleep(0.1)

    async with trio.open_nursery() as clients:
        for blocking in (True, False, True, False, True):
            clients.start_soon(contend, blocking)
    async with coord_sim.client() as zk:
        assert await zk.get_children("/locks") == []


@both_ways
async def test_a_client_that_closes_at_once_leaves_nothing(coord_sim, rules):
    async with coord_sim.client() as zk, zk.lock("/locks/17"):
        pass
    async with coord_sim.client() as zk:
        assert await zk.get_children("/locks") == []


async def test_the_node_of_a_holder_that_died_goes_with_its_session(coord_sim):
    async with coord_sim.client() as dying, coord_sim.client() as zk:
        await dying.lock("/locks/17").acquire()
        await dying.create("/locks/of-a-user")
        await coord_sim.isolate(dying)
        await trio.sleep(15)
        assert await zk.get_children("/locks") == ["of-a-user"]


@both_ways
@each_recipe
async def test_a_users_node_stays_whatever_its_stat_comes_to(coord_sim, make, rules):
    async with coord_sim.client() as zk:
        await zk.create("/job", b"pending")
        for writes in (0, 1, 1, 2):
            async with make(zk, "/job"):
                for _ in range(writes):
                    await zk.set("/job", b"")
            await trio.sleep(1)
        assert (await zk.exists("/job")).version == 4


@sparingly
@everywhere
async def test_a_node_stays_once_it_has_an_acl_or_another_librarys_child(cluster):
    zk, acl = cluster.zk, without(Permissions.WRITE)
    async with zk.lock("/acl"), zk.lock("/visited"), zk.lock("/kept", compat="kazoo"), zk.lock("/unused"):
        await zk.set_acls("/acl", acl)
        await zk.delete(await zk.create("/visited/__lock__", ephemeral=True, sequence=True))
    assert sorted(await cluster.names("/")) == ["acl", "kept", "visited"]
    assert (await zk.get_acls("/acl"))[0] == acl


@sparingly
@everywhere
async def test_each_key_is_a_lock_of_its_own_and_leaves_nothing(cluster):
    zk, other = cluster.zk, cluster.other
    await zk.create("/orders/17", b"a user's", makepath=True)
    keys = ["17", "", ".", "a/b", "a%2Fb", "\0\ud800", "x" * 5000, "x" * 5001, "f" * 32, "__lock__0000000000"]
    for make in (
        lambda zk, key: zk.lock("/orders", key=key),
        lambda zk, key: zk.semaphore("/orders", key=key),
    ):
        holds = [await make(zk, key).acquire(blocking=False) for key in [*keys, None]]
        assert [await make(other, key).acquire(blocking=False) for key in keys] == [None] * len(keys)
        assert all([await cluster.release(held) for held in holds])
        await cluster.until_count("/orders", 1)
    assert (await zk.exists("/orders/17")).cversion == 0
    with pytest.raises(TypeError, match="a key must be a str"):
        zk.lock("/orders", key=17)
    with pytest.raises(coordkit.ConfigurationError, match="kazoo has no keys"):
        zk.lock("/orders", key="17", compat="kazoo")


@sparingly
@everywhere
async def test_a_lock_far_below_what_exists_and_one_at_a_missing_chroot(cluster):
    async with cluster.zk.lock("/a" * 40):
        pass
    zk = await cluster.connect(chroot=f"{cluster.chroot}/app")
    async with zk.lock("/"):
        pass
    assert await zk.exists("/")


@pytest.mark.parametrize("dead", [0, 1])
async def test_a_one_off_lock_leaves_nothing_though_one_of_its_contenders_died(coord_sim, dead):
    async with coord_sim.client() as zk, coord_sim.client() as dying, coord_sim.client() as last:

        async def contend(client):
            async with client.lock("/locks/17"):
                await trio.sleep(5)

        async with plain_task_group() as tasks:
            for client in [zk, dying] if dead else [dying, zk]:
                tasks.start_soon(contend if client is zk else lambda c: c.lock("/locks/17").acquire(), client)
                await trio.sleep(1)
            await coord_sim.isolate(dying)
            await contend(last)
        await trio.sleep(1)
        assert await zk.get_children("/locks") == []


@both_ways
@each_recipe
async def test_a_place_that_could_not_be_given_up_is_not_taken(coord_sim, make, rules):
    async with coord_sim.client() as zk, coord_sim.client(default_acl=without(Permissions.DELETE)) as strict:
        await zk.create("/old", acl=without(Permissions.DELETE))
        for client, path in [(zk, "/old"), (strict, "/new")]:
            with pytest.raises(coordkit.NoAuthError, match="DELETE permission"):
                await make(client, path).acquire()
            assert await client.get_ephemerals() == []


@both_ways
async def test_a_lock_needs_no_more_permissions_than_it_uses(coord_sim, rules):
    async with coord_sim.client(default_acl=without(Permissions.WRITE), auth_data=[("digest", "a:b")]) as zk:
        await zk.create("/mixed", acl=[*without(Permissions.DELETE), ACL(Permissions.ALL, Id("auth", ""))])
        async with zk.lock("/new/lock"), zk.lock("/mixed"):
            assert len(await zk.get_ephemerals()) == 2
        assert await zk.get_ephemerals() == []


async def test_a_release_that_is_refused_raises(coord_sim):
    async with coord_sim.client() as zk:
        held = await zk.lock("/lock").acquire()
        await zk.set_acls("/lock", without(Permissions.DELETE))
        with pytest.raises(coordkit.NoAuthError, match="stays until the session ends"):
            await held.release()


@plainly
async def test_no_receipt_is_made_that_could_not_be_deleted(coord_sim):
    async with coord_sim.client() as zk:
        await zk.create("/n", b"0", without(Permissions.DELETE))
        assert [await zk.counter("/n").add() for _ in range(3)] == [1, 2, 3]
        for write in (zk.counter("/n/below").add, lambda: zk.queue("/n").put(b"")):
            with pytest.raises(coordkit.NoAuthError, match="CREATE and DELETE"):
                await write()
        await trio.sleep(1)
        assert (await zk.exists("/n")).numChildren == 0
        assert await zk.get_ephemerals() == []


async def test_a_party_that_expects_another_number_is_refused(coord_sim):
    async with coord_sim.client() as zk, plain_task_group() as tasks:
        await zk.double_barrier("/rounds", 1).enter()  # a round that has started is no obstacle
        tasks.start_soon(zk.double_barrier("/rounds", 5).enter)
        await trio.sleep(1)
        with pytest.raises(coordkit.ConfigurationError, match="num_clients=5, not 2"):
            await zk.double_barrier("/rounds", 2).enter()


async def test_a_partitioner_with_other_items_is_refused(coord_sim):
    shares = []

    async def work(share):
        shares.append(share)
        await trio.sleep_forever()

    async with coord_sim.client() as zk, coord_sim.client() as other, plain_task_group() as tasks:
        tasks.start_soon(zk.partitioner("/shards", ["a", "b"]).run, work)
        await trio.sleep(1)
        with pytest.raises(coordkit.ConfigurationError, match="other items"):
            await other.partitioner("/shards", ["a", "c"]).run(work)
        await trio.sleep(1)
        assert {tuple(share.items) for share in shares} == {("a", "b")}
        assert not shares[-1].lost
