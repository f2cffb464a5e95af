"""The server refuses every kind of write of a holder that has not heard of its loss."""

import pytest

import coordkit
from tests.support.clients import everywhere, sparingly


async def set_acls_in_a_batch(zk):
    batch = zk.batch()
    batch.set_acls("/n", coordkit.OPEN_ACL_UNSAFE)
    await batch.run()


WRITES = {
    "create": lambda zk: zk.create("/n/child"),
    "create with a Stat": lambda zk: zk.create("/n/child", include_data=True),
    "container with a Stat": lambda zk: zk.create("/n/child", container=True, include_data=True),
    "protected create": lambda zk: zk.create("/n/child", protected=True),
    "set": lambda zk: zk.set("/n", b"2"),
    "add": lambda zk: zk.counter("/n").add(),
    "update": lambda zk: zk.typed("/n", int).update(lambda old: old + 1),
    "delete": lambda zk: zk.delete("/n"),
    "set_acls": lambda zk: zk.set_acls("/n", coordkit.OPEN_ACL_UNSAFE),
    "set_acls in a batch": set_acls_in_a_batch,
}


async def each_write_is_refused(zk, other):
    await zk.create("/n", b"1")
    before = await zk.exists("/n")
    for name, write in WRITES.items():
        with pytest.raises(coordkit.LockLostError, match="node is gone"):
            async with zk.lock("/lock") as held:
                getattr(held, "_inner", held)._contender.on_gone = None  # so that it does not hear
                await other.delete(held.path)
                await write(zk)
        assert await zk.exists("/n") == before, name


@sparingly
@everywhere
async def test_the_server_refuses_each_write_of_a_block_whose_node_is_gone(cluster):
    await each_write_is_refused(cluster.zk, cluster.other)


@sparingly
@everywhere
async def test_a_guarded_write_has_its_usual_result(cluster):
    zk = cluster.zk
    async with zk.lock("/outer"), zk.lock("/inner"):
        assert await zk.create("/n", b"1", include_data=True) == ("/n", await zk.exists("/n"))
        assert await zk.counter("/n").add() == 2
        assert await zk.set_acls("/n", coordkit.OPEN_ACL_UNSAFE) == await zk.exists("/n")
        with pytest.raises(coordkit.BadVersionError, match="'/n'"):
            await zk.set_acls("/n", coordkit.OPEN_ACL_UNSAFE, version=7)


@pytest.mark.coord(rules_version=2)
async def test_a_member_without_the_extensions_refuses_them_too(coord_sim):
    async with coord_sim.client() as zk, coord_sim.client() as other:
        assert not zk._session.requests.extended
        await each_write_is_refused(zk, other)
