"""Every operation, with kazoo's arguments and results."""

import pytest

import coordkit
from coordkit import ACL, EventType, Id, Permissions
from tests.support.clients import SUPER_USER, everywhere, mostly_slow, until


@everywhere
async def test_a_node_lives_and_dies(cluster):
    zk = cluster.zk
    assert await zk.create("/a", b"one") == "/a"
    data, stat = await zk.get("/a")
    assert (data, stat.version, stat.dataLength) == (b"one", 0, 3)
    assert (await zk.set("/a", bytearray(b"two"), version=0)).version == 1
    assert (await cluster.other.get("a//", linearizable=True))[0] == b"two"
    path, stat = await zk.create("/a/", sequence=True, ephemeral=True, include_data=True)
    assert (path, stat.ephemeralOwner) == ("/a/0000000000", zk.client_id[0])
    assert await zk.get_children("/a", include_data=True) == (["0000000000"], await zk.exists("/a"))
    assert await zk.get_ephemerals() == [path]
    assert await zk.get_all_children_number("/") == 2
    assert await zk.sync("/a") == "/a"
    assert await zk.delete(path) is True
    assert await zk.exists(path) is None
    await zk.set("/a", None)
    assert (await zk.get("/a"))[0] == b""


@everywhere
async def test_errors_name_the_path(cluster):
    zk = cluster.zk
    await zk.create("/a/b", makepath=True, ephemeral=True)
    for error, path, attempt in [
        (coordkit.NoNodeError, "/x", lambda: zk.get("/x")),
        (coordkit.NodeExistsError, "/a", lambda: zk.create("/a")),
        (coordkit.BadVersionError, "/a", lambda: zk.set("/a", b"", version=7)),
        (coordkit.BadVersionError, "/a", lambda: zk.delete("/a", version=7, recursive=True)),
        (coordkit.NotEmptyError, "/a", lambda: zk.delete("/a")),
        (coordkit.NoChildrenForEphemeralsError, "/a/b/c", lambda: zk.create("/a/b/c/d", makepath=True)),
        (coordkit.InvalidACLError, "/c", lambda: zk.create("/c", acl=[])),
        (coordkit.BadArgumentsError, "/a/../b", lambda: zk.get("/a/../b")),
        (coordkit.BadArgumentsError, "/a\n", lambda: zk.create("/a\n")),
        (coordkit.BadArgumentsError, "/a", lambda: zk.set("/a", b"", version=2**40)),
        (coordkit.BadArgumentsError, "/c", lambda: zk.create("/c", ephemeral=True, ttl=1)),
    ]:
        with pytest.raises(error) as caught:
            await attempt()
        assert caught.value.path == path
        assert repr(path) in str(caught.value)
    with pytest.raises(TypeError, match="'/a' must be bytes, not str"):
        await zk.set("/a", "text")
    assert await zk.get_children("/a") == ["b"]


@everywhere
async def test_a_value_too_large_is_refused_and_the_connection_stays(cluster):
    states = []
    cluster.zk.add_listener(states.append)
    with pytest.raises(coordkit.DataTooLargeError, match=r"'/big'.* 20\d{5} bytes .* 1048575"):
        await cluster.zk.create("/big", bytes(2_000_000))
    await cluster.zk.create("/big", b"x" * 1_000_000)
    assert (await cluster.zk.get("/big"))[0] == b"x" * 1_000_000
    assert states == []


@mostly_slow
@everywhere
async def test_containers_and_ttl_nodes_are_reaped(cluster):
    zk = cluster.zk
    await zk.create("/box", container=True)
    await zk.delete(await zk.create("/box/thing"))
    assert (await zk.create("/brief-", ttl=0.05, sequence=True, include_data=True))[0].startswith("/brief-0")
    await cluster.until_count("/", 0)


@everywhere
async def test_acls_and_credentials(cluster):
    zk, alice = cluster.zk, coordkit.digest_id(b"alice:pw")
    await zk.add_auth("digest", "alice:pw")
    assert Id("digest", "alice") in await zk.who_am_i()
    await zk.create("/private", b"s", acl=coordkit.CREATOR_ALL_ACL)
    assert (await zk.get_acls("/private"))[0] == [ACL(Permissions.ALL, alice)]
    with pytest.raises(coordkit.NoAuthError):
        await cluster.other.get("/private", linearizable=True)
    await zk.set_acls("/private", coordkit.READ_ACL_UNSAFE, version=0)
    for path in ("/private/a", "/private/a/b"):
        with pytest.raises(coordkit.NoAuthError, match="'/private/a'"):
            await zk.ensure_path(path)
    admin = await cluster.connect(auth_data=[SUPER_USER])
    await admin.create("/private/open")
    await zk.create("/private/open/a/b", makepath=True)
    with pytest.raises(coordkit.AuthFailedError):
        await zk.add_auth("no-such-scheme", "x")
    assert Id("digest", "alice") in await zk.who_am_i()
    with pytest.raises(coordkit.AuthFailedError):
        await cluster.connect(auth_data=[("no-such-scheme", "x")])


@everywhere
async def test_a_failed_transaction_names_its_operation_and_can_be_committed_again(cluster):
    zk = cluster.zk
    transaction = zk.transaction().create("/a", b"1").set_data("/b", b"2").check("/a", 0).delete("/a")
    with pytest.raises(coordkit.NoNodeError, match=r"'/b'.*operation 2 of 4, set_data") as caught:
        await transaction.commit()
    assert caught.value.operation == 1
    assert await zk.exists("/a") is None
    await zk.create("/b")
    assert await transaction.commit() == ["/a", await zk.exists("/b"), True, True]
    async with zk.transaction() as block:
        block.create("/box", container=True).create("/box/n-", sequence=True)
    assert block.results == ["/box", "/box/n-0000000000"]
    value, missing, names = await zk.multi_read(get=["/b", "/x"], get_children=["/box"])
    assert (value[0], type(missing), names) == (b"2", coordkit.NoNodeError, ["n-0000000000"])


@everywhere
async def test_a_batch_keeps_its_order_past_the_window(cluster):
    zk = cluster.other
    await zk.create("/n")
    async with zk.batch() as batch:
        pairs = [(batch.set("/n", b"%d" % index), batch.get("/n")) for index in range(600)]
    assert [read.result()[0] for _, read in pairs] == [b"%d" % index for index in range(600)]
    batch.get("/missing")
    after = batch.create("/after")
    with pytest.raises(coordkit.NoNodeError):
        await batch.run()
    assert after.result() == "/after"
    lenient = zk.batch(raise_errors=False)
    lenient.delete("/missing")
    lenient.exists("/missing")
    error, stat = await lenient.run()
    assert (type(error), stat) == (coordkit.NoNodeError, None)


@mostly_slow
@everywhere
async def test_walk_and_recursive_delete_on_a_deep_and_wide_tree(cluster):
    zk, deep = cluster.other, "/t" + "/d" * 150
    await zk.ensure_path(deep)
    async with zk.batch() as batch:
        for index in range(1100):
            batch.create(f"/t/{index}", b"%d" % index)
    seen = {"": None}
    async for node in zk.walk("/t"):
        assert node.path.rpartition("/")[0] in seen
        seen[node.path] = node.data
    assert (len(seen), seen["/t/1099"], seen[deep]) == (1252, b"1099", b"")
    await zk.delete("/t", recursive=True)
    await zk.delete("/t", recursive=True)
    assert await zk.get_children("/") == []


@everywhere
async def test_many_callers_each_get_their_own_reply(cluster):
    async def caller(index):
        path = await cluster.zk.create(f"/{index}", b"%d" % index)
        return [(await cluster.zk.get(path))[0] for _ in range(5)]

    results = await cluster.together(*[lambda index=index: caller(index) for index in range(20)])
    assert results == [[b"%d" % index] * 5 for index in range(20)]


@everywhere
async def test_a_watch_fires_once_and_its_handler_may_call_the_client(cluster):
    zk, seen = cluster.zk, []

    async def handler(event):
        seen.append((event.type, event.path, await zk.get_children("/")))

    await zk.exists("/a", watch=lambda event: 1 / 0)
    await zk.exists("/a", watch=handler)
    await cluster.other.create("/a")
    await until(lambda: seen)
    await zk.get_children("/a", watch=handler)
    await cluster.other.set("/a", b"unwatched")
    await cluster.other.create("/a/b")
    await until(lambda: len(seen) == 2)
    assert seen == [("CREATED", "/a", ["a"]), ("CHILD", "/a", ["a"])]


@everywhere
async def test_persistent_watches(cluster):
    zk, events, once = cluster.zk, [], []
    await zk.create("/a")
    watch = await zk.add_watch("/a", events.append, recursive=True)
    await zk.get("/a", watch=once.append)
    await zk.set("/a", b"1")
    await zk.delete(await zk.create("/a/b"))
    await until(lambda: len(events) == 3)
    assert [event[::2] for event in events] == [("CHANGED", "/a"), ("CREATED", "/a/b"), ("DELETED", "/a/b")]
    cluster.proxy.cut()
    await until(lambda: events[-1].type is EventType.NONE)
    await zk.get("/a", watch=once.append)
    watch.remove()
    await zk.set("/a", b"2")
    await until(lambda: len(once) == 2)
    assert len(events) == 4
    await zk.get("/a", watch=once.append)
    assert await zk.check_watches("/a")
    await zk.remove_watches("/a")
    await zk.set("/a", b"3")
    await zk.exists("/end", watch=once.append)
    await zk.create("/end")
    await until(lambda: len(once) > 2)
    assert once[2].path == "/end"


@everywhere
async def test_the_membership_is_readable_and_guarded(cluster):
    data, _ = await cluster.zk.get_config()
    assert data.count(b":participant") == 3
    with pytest.raises(coordkit.NoAuthError):
        await cluster.zk.reconfig(leaving="1")


@everywhere
async def test_an_exception_leaves_every_block_as_itself(cluster):
    with pytest.raises(KeyError) as caught:
        async with cluster.open() as zk, zk.lock("/lock"), zk.watch_tree("/"), zk.batch() as batch:
            batch.create("/never")
            raise KeyError("mine")
    assert caught.value.__context__ is None
    assert await cluster.names("/lock") == []
    assert await cluster.other.exists("/never") is None
    with pytest.raises(coordkit.ConnectionClosedError):
        await zk.get("/")
    assert zk.state == "CLOSED"


async def test_a_path_of_very_many_levels_is_refused_before_any_is_made(coord_sim):
    async with coord_sim.client() as zk:
        for attempt in (zk.ensure_path, lambda path: zk.create(path, makepath=True)):
            with pytest.raises(coordkit.DataTooLargeError, match="levels add up"):
                await attempt("/b" * 100_000)
        assert await zk.exists("/b") is None
