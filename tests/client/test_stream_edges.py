"""Streams that are polled, entered again or not at all, share a path, or outlive their ensemble."""

import contextlib
import itertools

import pytest
import trio
import trio.testing

import coordkit
from coordkit.testing.virtual import open_virtual_ensemble
from tests.support.clients import everywhere, sparingly, until


@everywhere
async def test_a_timeout_of_zero_polls(cluster):
    zk = await cluster.connect(timeout=60)
    await zk.create("/d", b"1")

    async def poll():
        with contextlib.suppress(TimeoutError):
            return await updates.next(0)

    async with zk.watch_data("/d") as updates:
        assert [await poll(), await poll()] == [b"1", None]
        await cluster.other.set("/d", b"2")
        assert await until(poll) == b"2"


@everywhere
async def test_a_stream_entered_again_starts_from_the_current_state(cluster):
    zk = cluster.zk
    await zk.create("/t/a", makepath=True)
    await zk.create("/t/b")
    data, children, tree = zk.watch_data("/t/a"), zk.watch_children("/"), zk.watch_tree("/t")
    for paths in (["/t", "/t/a", "/t/b"], ["/t", "/t/a"]):
        async with data, children, tree:
            assert (await data.next(20), await children.next(20)) == (b"", ["t"])
            assert sorted(await tree.next(20)) == paths
        await zk.delete("/t/b", recursive=True)


@everywhere
async def test_a_tree_that_is_not_open_has_no_copy_to_read(cluster):
    def refuses():
        for read in (lambda: tree.get("/"), lambda: tree.get_children("/"), tree.snapshot):
            with pytest.raises(coordkit.ConnectionClosedError, match="`with`"):
                read()

    tree = cluster.zk.watch_tree("/")
    refuses()
    async with tree:
        assert tree.get("/")
    refuses()


def test_streams_see_a_rebuilt_ensemble_whose_zxids_repeat(monkeypatch):
    monkeypatch.setattr("coordkit.zab.leader.clock_zxid", lambda wall_time: 0)  # as ZooKeeper founds one

    async def main():
        async with contextlib.AsyncExitStack() as stack:
            ensembles, zxids = [], set()
            for value in (b"old", b"new"):
                ensembles.append(await stack.enter_async_context(open_virtual_ensemble(1)))
                async with ensembles[-1].client() as writer:
                    zxids.add((await writer.create("/d", value, include_data=True))[1][:2])
            assert len(zxids) == 1

            async def dial(address):
                return await ensembles[0]._backend.dial("client", address)

            zk = await stack.enter_async_context(coordkit.connect(ensembles[0].hosts, dialer=dial))
            async with zk.watch_data("/d") as data, zk.watch_tree("/d") as tree:
                assert (await data.next(), (await tree.next())["/d"].data) == (b"old", b"old")
                ensembles.pop(0)
                zk._session.hang_up("the server is rebuilt")
                assert (await data.next(60), (await tree.next(60))["/d"].data) == (b"new", b"new")

    trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))


class Watcher:
    """One of the four ways to watch a path, and whether it has seen a state."""

    def __init__(self, kind, path):
        self.kind, self.path, self.events = kind, path, []

    async def open(self, zk):
        if self.kind == "persistent":
            self.watch = await zk.add_watch(self.path, self.events.append)
        else:
            self.stream = await getattr(zk, f"watch_{self.kind}")(self.path).__aenter__()
            await self.stream.next()

    async def close(self):
        if self.kind == "persistent":
            self.watch.remove()
        else:
            await self.stream.__aexit__(None, None, None)

    async def sees(self, name):
        """That the child `name` was made, and then that the data became its name."""
        if self.kind == "persistent":
            await until(lambda: any(event.type == "CHANGED" for event in self.events))
            assert [event.type for event in self.events if event.type != "NONE"] == ["CHILD", "CHANGED"]
            self.events.clear()
        elif self.kind == "tree":
            await until(lambda: self.stream.get(self.path).data == name.encode())
            assert name in self.stream.get_children(self.path)
        else:
            value = await self.stream.next(20)
            assert name in (value if self.kind == "children" else [value.decode()])


@pytest.mark.parametrize("then", ["nothing", "the second closes", "a reconnect"])
@sparingly
@everywhere
async def test_two_watches_of_one_client_on_one_path_both_work(cluster, then):
    """ZooKeeper 3.8 keeps only the newer."""
    zk, other, watchers = cluster.zk, cluster.other, []
    for kinds in itertools.product(["children", "data", "tree", "persistent"], repeat=2):
        path = await zk.create("/" + "-".join(kinds))
        for kind in kinds:
            watchers.append(Watcher(kind, path))
            await watchers[-1].open(zk)
        if then == "the second closes":
            await watchers.pop().close()
    if then == "a reconnect":
        cluster.proxy.cut()
    for name in ("a", "b"):
        await zk.sync()
        async with other.batch() as batch:
            for path in {watcher.path for watcher in watchers}:
                batch.create(f"{path}/{name}")
                batch.set(path, name.encode())
        for watcher in watchers:
            await watcher.sees(name)
