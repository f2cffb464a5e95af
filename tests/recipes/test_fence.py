"""Writes from inside a block whose hold is lost."""

import contextlib

import pytest
import trio

import coordkit
from coordkit.client.driver import plain_task_group
from coordkit.wire.codes import MAX_FRAME_BYTES
from tests.support.clients import everywhere, until

WRITES = {
    "set": lambda zk: zk.set("/state", b"1"),
    "create": lambda zk: zk.create("/state/a/b", makepath=True),
    "create with stat": lambda zk: zk.create("/state/a", include_data=True),
    "ensure_path": lambda zk: zk.ensure_path("/state/a"),
    "delete": lambda zk: zk.delete("/state", recursive=True),
    "set_acls": lambda zk: zk.set_acls("/state", coordkit.OPEN_ACL_UNSAFE),
    "transaction": lambda zk: zk.transaction().set_data("/state", b"1").commit(),
    "counter": lambda zk: zk.counter("/state").add(),
    "typed": lambda zk: zk.typed("/state", int).set(1),
    "queue": lambda zk: zk.queue("/state").put(b""),
}


@everywhere
async def test_a_lost_block_cannot_write_on_the_new_session(cluster):
    zk = cluster.zk
    await zk.create("/state", b"0")
    before = await zk.exists("/state")

    async def carry_on(held):
        await cluster.expire(zk, cluster.proxy)
        await until(lambda: held.lost and zk.state == "CONNECTED")

    with pytest.raises(coordkit.LockLostError, match="expired"):
        async with zk.lock("/lock") as held:
            try:
                await carry_on(held)
            finally:
                with trio.CancelScope(shield=True) if cluster.flavour == "trio" else contextlib.nullcontext():
                    await until(lambda: zk.state == "CONNECTED")
                    for write in WRITES.values():
                        for client in (zk, cluster.other):
                            with pytest.raises(coordkit.LockLostError, match=r"'/lock'.*refused"):
                                await write(client)
                    assert await zk.exists("/state", linearizable=True) == before
    await zk.set("/state", b"outside the block")


@pytest.mark.parametrize("write", WRITES)
async def test_a_queued_write_fails_when_the_hold_is_lost(coord_sim, write):
    async with coord_sim.client() as zk:
        await zk.create("/state", b"0")
        before, election = await zk.exists("/state"), zk.election("/lock")

        async def resign_and_heal():
            await trio.sleep(0.1)
            election.resign()  # the node stays, so only the client can refuse
            await coord_sim.heal()

        with pytest.raises(coordkit.LockLostError):
            async with election:
                with trio.CancelScope(shield=True):
                    await coord_sim.isolate(zk)
                    while zk.connected:
                        await trio.sleep(0.1)
                    async with plain_task_group() as tasks:
                        tasks.start_soon(resign_and_heal)
                        with pytest.raises(coordkit.LockLostError, match="resigned"):
                            await WRITES[write](zk)
                        await trio.sleep(1)
        assert await zk.exists("/state", linearizable=True) == before
        await trio.sleep(1)
        assert await zk.get_ephemerals() == []


@pytest.mark.parametrize("flavour", ["blocking"])
@everywhere
async def test_the_server_refuses_a_holder_that_has_not_heard(cluster):
    await cluster.zk.create("/state", b"0")
    with pytest.raises(coordkit.LockLostError):
        async with cluster.zk.lock("/lock") as held:
            held._contender.on_gone = None  # as if the news were still on its way
            await cluster.other.delete(held.path)
            for name in WRITES.keys() - {"set_acls", "create with stat"}:
                with pytest.raises(coordkit.LockLostError, match="node is gone"):
                    await WRITES[name](cluster.zk)
            assert not held.lost
    assert (await cluster.zk.exists("/state")).numChildren == (await cluster.zk.exists("/state")).version == 0


@pytest.mark.parametrize("flavour", ["trio"])
@everywhere
async def test_writes_in_blocks_have_their_usual_results_and_errors(cluster):
    zk = cluster.zk
    async with zk.lock("/outer"), zk.lock("/inner"):
        assert await zk.create("/a", b"1") == "/a"
        assert await zk.create("/a/s", sequence=True) == "/a/s0000000000"
        assert await zk.create("/a/box", container=True) == "/a/box"
        assert await zk.create("/a/brief", ttl=60) == "/a/brief"
        assert (await zk.create("/a/b", b"12", include_data=True))[1].dataLength == 2
        assert (await zk.set("/a", b"2")).version == 1
        assert await zk.transaction().check("/a", 1).create("/c").commit() == [True, "/c"]
        assert await zk.delete("/c")
        with pytest.raises(coordkit.BadVersionError, match="'/a'") as refusal:
            await zk.set("/a", b"", version=7)
        assert refusal.value.operation is None
        with pytest.raises(coordkit.NodeExistsError) as refusal:
            await zk.transaction().check("/a", 1).create("/a").commit()
        assert refusal.value.operation == 1
        largest = MAX_FRAME_BYTES - len(zk._session.requests.set("/a", b"").body) - 8
        with pytest.raises(coordkit.DataTooLargeError):  # there is no room for the check
            await zk.set("/a", bytes(largest))
    async with zk.lock("/outer") as held:
        assert await held.release()
        await zk.set("/a", b"a release is no loss")


@pytest.mark.parametrize("lost", [True, False])
async def test_a_task_that_outlives_its_block_is_fenced_only_if_that_was_lost(coord_sim, lost):
    async with coord_sim.client() as zk, trio.open_nursery() as tasks:
        election = zk.election("/lock")

        async def straggle():
            await trio.sleep(5)
            async with zk.batch(raise_errors=False) as batch:
                write, read = batch.create("/late"), batch.exists("/")
            assert read.result()
            assert isinstance(write.error, coordkit.LockLostError) == lost
            async with election:
                await zk.create("/held afresh")

        try:
            async with election:
                tasks.start_soon(straggle)
                if lost:
                    election.resign()
        except coordkit.LockLostError:
            assert lost


async def test_on_lost_waits_behind_no_callback_and_may_write(coord_sim):
    async with coord_sim.client() as zk:
        election = zk.election("/lock")
        await zk.exists("/slow", lambda event: trio.sleep_forever())
        await zk.create("/slow")
        with pytest.raises(coordkit.LockLostError):
            async with election as held:
                held.on_lost(lambda held: trio.sleep_forever())
                held.on_lost(lambda held: zk.create("/told"))
                election.resign()
        await trio.sleep(1)
        assert await zk.exists("/told")
