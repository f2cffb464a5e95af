"""What takes billions of writes, or a hostile request, to reach."""

import struct

import pytest

from coordkit.errors import ProtocolError
from coordkit.store import access, commands
from coordkit.store.state import CHUNK_BYTES
from tests.compat import raw as z
from tests.store.harness import Client, Store, restored, tables

INT_MAX = 2**31 - 1
STAT = struct.Struct(">qqqqiiiqiiq")


@pytest.fixture
def store():
    return Store()


@pytest.fixture
def zk(store):
    client = Client(store, "ann:a")
    client.ok(z.create("/n"))
    return client


def age(store, path, **fields):
    node = store.tree.nodes[path]
    stat = z.Stat(*STAT.unpack(node[-STAT.size :]))._replace(**fields)
    store.tree._replace(path, node, node[: -STAT.size] + STAT.pack(*stat))


def acl_of(count, tag="", padding=0):
    return [(z.ALL, "digest", f"{tag}{n}:{'x' * padding}x") for n in range(count - 1)] + list(z.OPEN)


@pytest.mark.parametrize(("version", "following"), [(INT_MAX, -INT_MAX - 1), (-3, -2), (-2, 0)])
def test_versions_wrap_and_skip_minus_one(store, zk, version, following):
    age(store, b"/n", version=version, aversion=version)
    assert zk.ok(z.set_data("/n", version=version)).version == following
    assert zk.ok(z.set_acl("/n", z.OPEN, version)).aversion == following


def test_a_sequence_that_would_overflow_is_refused_for_good(store, zk):
    age(store, b"/n", cversion=2 * (INT_MAX - 1) - 2**32)
    sequential = z.create("/n/s", flags=z.SEQUENTIAL)
    last = zk.ok(sequential)
    assert last == f"/n/s{INT_MAX - 1}"
    for write in z.delete(last), *[z.create("/n/plain"), z.delete("/n/plain")] * 2:
        assert zk(sequential)[0] == z.BAD_ARGUMENTS
        zk.ok(write)


def test_the_sequence_grows_while_cversion_turns_negative(store, zk):
    age(store, b"/n", cversion=INT_MAX - 1)
    for sequence in range(2**30 - 1, 2**30 + 2):
        assert zk.ok(z.create("/n/", flags=z.SEQUENTIAL)) == f"/n/{sequence}"
        zk.ok(z.delete(f"/n/{sequence}"))
    assert zk.ok(z.exists("/n")).cversion < 0


def test_a_multi_that_replaces_a_subtree_and_fails_restores_it(store, zk):
    zk.ok(z.create("/n/box", acl=acl_of(2), flags=z.CONTAINER))
    zk.ok(z.create("/n/box/e", b"mine", flags=z.EPHEMERAL))
    before = tables(store.tree)
    parts = [
        *map(z.delete, ("/n/box/e", "/n/box", "/n")),
        z.create("/n", acl=acl_of(3), flags=z.TTL, ttl=5),
        z.create("/n/box", flags=z.EPHEMERAL),
    ]
    assert zk.ok(z.multi(*parts, z.check("/no")))[-1].code == z.NO_NODE
    assert tables(store.tree) == before
    assert zk(z.request(z.MULTI, *parts))[0] == z.MARSHALLING  # it lacks its end
    assert tables(store.tree) == before


def test_a_write_renews_a_ttl_and_voids_a_reap_on_its_way(store, zk):
    zk.ok(z.create("/ttl", flags=z.TTL, ttl=10))
    store.time_ms = 11
    assert store.machine.is_reapable(b"/ttl", store.time_ms)
    zk.ok(z.set_data("/ttl"))
    for store.time_ms, code in (11, z.OK), (21, z.OK), (22, z.NO_NODE):
        store.apply(commands.reap(b"/ttl"))
        assert zk(z.exists("/ttl"))[0] == code


def test_a_snapshot_of_many_chunks_is_the_state_when_it_began(store, zk):
    for index in range(5):
        zk.ok(z.create(f"/n/{index}", bytes(CHUNK_BYTES // 2), acl_of(index + 1), flags=index))
    store.machine.apply_membership(store.zxid, "server.1=127.0.0.1:1:1:participant\n")
    state = store.machine.state
    before, last_active = tables(store.tree), state.sessions[zk.session_id].last_active
    chunks = state.chunks()
    zk.ok(z.multi(z.delete("/n/1"), z.set_data("/n/0"), z.create("/later", flags=z.CONTAINER)))
    copy = restored(chunks)
    assert tables(copy.tree) == before
    assert copy.sessions[zk.session_id].last_active == last_active
    assert vars(copy.config_node) == vars(state.config_node)
    assert restored(state.chunks()).sessions == state.sessions


def test_a_cut_snapshot_chunk_is_refused(store, zk):
    chunks = list(store.machine.state.chunks())
    for index, chunk in enumerate(chunks):
        for size in range(len(chunk)):
            with pytest.raises(ProtocolError):
                restored([*chunks[:index], chunk[:size], *chunks[index + 1 :]])


def test_an_acl_is_limited_once_auth_is_filled_in(store, zk):
    assert zk(z.set_acl("/n", acl_of(access.MAX_ACL_ENTRIES)))[0] == z.OK
    assert zk(z.set_acl("/n", acl_of(access.MAX_ACL_ENTRIES + 1)))[0] == z.INVALID_ACL
    assert zk(z.set_acl("/n", acl_of(2, padding=access.MAX_ACL_BYTES)))[0] == z.INVALID_ACL
    many_auths = [(permissions, "auth", "") for permissions in range(32)]
    for credentials in [f"user{n}:x" for n in range(9)], [f"{'u' * 2000}:x"]:
        assert Client(store, *credentials)(z.set_acl("/n", many_auths))[0] == z.INVALID_ACL


def test_a_small_multi_cannot_store_huge_acls(store):
    zk = Client(store, f"{'u' * 3000}:x")
    create = z.create("/s", acl=[(permissions, "auth", "") for permissions in range(10)], flags=z.SEQUENTIAL)
    assert {part.code for part in zk.ok(z.multi(*[create] * 100))} == {z.OK}
    assert z.BAD_ARGUMENTS in {part.code for part in zk.ok(z.multi(*[create] * 200))}


def test_one_request_is_checked_against_a_bounded_amount_of_acls(zk):
    paths = [zk.ok(z.create(f"/n/{n}", acl=acl_of(2, tag=n, padding=30_000))) for n in range(150)]
    assert {part.code for part in zk.ok(z.multi(*map(z.check, paths[:100] * 3)))} == {z.OK}
    assert z.BAD_ARGUMENTS in {part.code for part in zk.ok(z.multi(*map(z.check, paths)))}
    assert zk.ok(z.multi(*map(z.get, paths), op=z.MULTI_READ))[-1].code == z.BAD_ARGUMENTS


def test_a_multis_verdicts_do_not_carry_over_to_another_caller(store, zk):
    zk.ok(z.set_acl("/n", [(z.ALL, "auth", "")]))
    for client, code in (zk, z.OK), (Client(store), z.NO_AUTH), (zk, z.OK):
        assert client.ok(z.multi(z.check("/n")))[0].code == code
        assert client.ok(z.multi(z.get("/n"), op=z.MULTI_READ))[0].code == code


@pytest.mark.parametrize(
    ("network", "address", "granted"),
    [
        ("2001:db8::/32", "2001:db8:1::5", True),
        ("2001:db8::/32", "2001:db9::5", False),
        ("0.0.0.0/0", "::1", False),
        ("::/0", "192.0.2.1", False),
        ("192.0.2.200/25", "192.0.2.128", True),
        ("192.0.2.200/25", "192.0.2.127", False),
    ],
)
def test_ip_networks(network, address, granted):
    acl, identities = z.encode([(z.READ, "ip", network)]), z.encode([("ip", address)])
    assert access.permissions(access.resolve(acl, identities), identities) == granted * z.READ


def test_spent_and_removed_watches_leave_nothing_behind(store, zk):
    for read in (
        z.get("/n", True),
        z.children("/n", True),
        z.exists("/no", True),
        z.request(z.ADD_WATCH, "/", 1),
    ):
        zk(read)
    zk.ok(z.delete("/n"))
    assert (store.watches.count, store.watches.paths()) == (2, {b"/no", b"/"})
    store.watches.remove_all(zk)
    assert (store.watches.count, store.watches.paths(), zk.watches, zk.watch_bytes) == (0, set(), {}, 0)
    zk.ok(z.create("/no"))
    assert (zk.events, store.tree.changes) == ([(z.DELETED, "/n")], [])
