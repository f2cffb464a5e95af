"""Watch streams and typed nodes."""

import attrs
import pytest

import coordkit
from tests.support.clients import everywhere, until


@attrs.frozen
class Settings:
    workers: int = attrs.field(validator=attrs.validators.ge(0))
    tags: list[str] = attrs.Factory(list)


@everywhere
async def test_data_follows_deletion_and_recreation(cluster):
    other = cluster.other
    async with cluster.zk.watch_data("/a") as updates:
        assert await anext(updates) is None
        await other.create("/a", b"1")
        assert await anext(updates) == b"1"
        await other.delete("/a")
        assert (await anext(updates), updates.stat) == (None, None)
        await other.create("/a", b"1")
        assert await anext(updates) == b"1"
        with pytest.raises(TimeoutError, match="'/a'"):
            await updates.next(0.01)
        for index in range(20):
            await other.set("/a", b"%d" % index)
        assert (await anext(updates), updates.stat.version) == (b"19", 20)
    assert cluster.proxy.events == 4


@pytest.mark.parametrize("expire", [False, True])
@everywhere
async def test_streams_miss_no_final_state_across_an_outage(cluster, expire):
    zk, other = cluster.zk, cluster.other
    for path in ("/t/kept", "/t/gone/below", "/t/changed"):
        await other.create(path, makepath=True)
    async with (
        zk.watch_data("/t/changed") as data,
        zk.watch_children("/t") as children,
        zk.watch_tree("/t") as tree,
    ):
        assert await anext(data) == b""
        assert await anext(children) == ["changed", "gone", "kept"]
        assert len(await anext(tree)) == 5
        cluster.proxy.refuse()
        await other.delete("/t/gone", recursive=True)
        await other.set("/t/changed", b"new")
        await other.create("/t/new/below", b"b", makepath=True)
        if expire:
            await cluster.expire(zk, cluster.proxy)
        cluster.proxy.heal()
        assert await anext(data) == b"new"
        assert await anext(children) == ["changed", "kept", "new"]
        await until(lambda: tree.get("/t/new/below"))
        assert {path: node and node.data for path, node in (await anext(tree)).items()} == {
            "/t/gone": None,
            "/t/gone/below": None,
            "/t/changed": b"new",
            "/t/new": b"",
            "/t/new/below": b"b",
        }
        await other.delete("/t", recursive=True)
        await until(lambda: not tree.snapshot())
        assert await anext(children) == []


@everywhere
async def test_a_tree_is_cached_without_a_reader_and_forgets_what_came_and_went(cluster):
    other = cluster.other
    async with cluster.zk.watch_tree("/t") as tree, cluster.zk.watch_data("/t") as root:
        assert (await anext(tree), await anext(root)) == ({}, None)
        await other.create("/t/brief", makepath=True)
        await until(lambda: tree.get("/t/brief"))
        assert await anext(root) == b""  # a one-shot watch on the root must not displace the tree's
        await other.delete("/t/brief")
        await other.create("/t/last", b"x")
        await until(lambda: tree.get_children("/t") == ["last"])
        assert list(await anext(tree)) == ["/t", "/t/last"]


@everywhere
async def test_a_stream_ends_with_its_client(cluster):
    seen, done = [], []

    async def read(zk):
        async with zk.watch_children("/") as updates:
            async for names in updates:
                seen.append(names)
        done.append(True)

    async with cluster.tasks() as tasks:
        async with cluster.open() as zk:
            tasks.start_soon(read, zk)
            await until(lambda: seen)
        await until(lambda: done)
    assert seen == [[]]


@everywhere
async def test_typed_updates_are_never_lost_or_doubled(cluster):
    nodes = [zk.typed("/app/config", Settings, default=Settings(0)) for zk in (cluster.zk, cluster.other)]
    assert await nodes[0].get() == Settings(0)

    async def bump(node):
        for _ in range(5):
            await node.update(lambda old: attrs.evolve(old, workers=old.workers + 1))

    await cluster.together(lambda: bump(nodes[0]), lambda: bump(nodes[1]))
    assert await nodes[1].get(linearizable=True) == Settings(10)
    await nodes[0].set(Settings(1, ["a"]))
    assert (await cluster.zk.get("/app/config"))[0] == b'{"workers": 1, "tags": ["a"]}'
    with pytest.raises(coordkit.NoNodeError):
        await cluster.zk.typed("/missing", Settings).get()
    with pytest.raises(coordkit.InvalidDataError, match="cannot be stored"):
        await nodes[0].set("not settings")


@everywhere
async def test_a_bad_value_is_reported_and_a_watch_keeps_the_last_good_one(cluster):
    node, errors = cluster.zk.typed("/config", Settings), []
    await node.set(Settings(1))
    async with node.watch(errors.append) as updates:
        assert await anext(updates) == Settings(1)
        for bad, message in [(b'{"workers": "many"}', r"\$\.workers"), (b"{\xff", "not JSON")]:
            await cluster.zk.set("/config", bad)
            with pytest.raises(coordkit.InvalidDataError, match=f"'/config'.*{message}"):
                await node.get()

        async def mend():
            await until(lambda: errors)
            assert updates.error is errors[0]
            await node.set(Settings(2))

        assert (await cluster.together(lambda: anext(updates), mend))[0] == Settings(2)
        assert updates.error is None
    await cluster.zk.set("/config", b"[")
    async with node.watch() as updates:
        with pytest.raises(coordkit.InvalidDataError):
            await anext(updates)


async def test_a_wide_tree_loads_a_few_nodes_at_a_time(coord_sim, monkeypatch):
    async with coord_sim.client() as zk:
        async with zk.transaction() as filling:
            for path in ("/t", *(f"/t/{number}" for number in range(3000)), "/t/7/below"):
                filling.create(path)
        sent, most_open, send = [], 0, type(zk._session).send

        def counting(session, call, then=None):
            nonlocal most_open
            sent.append(call)
            most_open = max(most_open, sum(not one.done for one in sent[-1000:]))
            return send(session, call, then)

        monkeypatch.setattr(type(zk._session), "send", counting)
        async with zk.watch_tree("/t") as tree:
            assert len(await anext(tree)) == 3002
        assert most_open < 300
        assert len(sent) < 3010
