"""Lining up and commits, which version 3 of the rules adds."""

from random import Random

import pytest

from coordkit import ACL, Id, Permissions, Stat
from coordkit.client.core.requests import Requests
from coordkit.client.core.watches import ClientWatches
from coordkit.errors import (
    BadArgumentsError,
    BadVersionError,
    MarshallingError,
    NoAuthError,
    NoNodeError,
    QuotaExceededError,
    UnimplementedError,
    error_for,
)
from coordkit.store import commands
from coordkit.store.commands import Limits
from coordkit.store.extensions import MAX_NEW_ANCESTORS, MAX_OUTCOMES
from coordkit.store.lines import line_of
from coordkit.wire.codes import Event, Op
from coordkit.wire.jute import REQUEST_HEADER, STAT
from coordkit.wire.line import summarise
from tests.store.harness import Client, Store, restored, tables

make = Requests(ClientWatches())


def without(permission):
    return [ACL(Permissions.ALL & ~permission, Id("world", "anyone"))]


class Session(Client):
    def do(self, call):
        frame = REQUEST_HEADER.pack(8 + len(call.body), 1, call.op) + call.body
        rights = commands.credentials(self.identities, may_use_ttl=True, may_reconfigure=False)
        self._store.apply(commands.writes(self.session_id, self._attached_at, rights, [frame]), self)
        code, body = self._answer
        if code:
            raise error_for(code, call.path)
        return call.decode(body, 0, len(body))

    def line_up(self, parent, name="x-", outlasts_sessions=False, requests=make):
        return self.do(requests.line_up(f"{parent}/{name}", b"", "x-", outlasts_sessions, id))

    def expire(self):
        self._store.apply(commands.expire(self.session_id, -1))


@pytest.fixture
def store():
    return Store()


@pytest.fixture
def zk(store):
    return Session(store)


def paths(store):
    return {path.decode() for path in store.tree.nodes if not path.startswith(b"/zookeeper")} - {"/"}


def test_lining_up_says_who_is_ahead_and_watches_the_new_node(store, zk):
    first, stat, line = zk.line_up("/a/l")
    assert (first, stat.ephemeralOwner, line) == ("/a/l/x-0000000000", zk.session_id, (0, 0, "", []))
    zk.line_up("/a/l", "y-")
    zk.line_up("/a/l")
    assert zk.line_up("/a/l")[2] == (2, 0, "x-0000000002", ["y-0000000001"])
    Session(store).do(make.delete(first))
    assert zk.events == [(Event.DELETED, first)]


@pytest.mark.parametrize("how", ["delete", "multi", "expiry", "expiry after a snapshot"])
def test_a_line_goes_with_its_last_child_and_its_ancestors_stay(store, zk, how):
    places = [zk.line_up(parent)[0] for parent in ("/a/l", "/a/l", "/a/l/inner")]
    if how == "delete":
        for place in places:
            assert "/a/l" in paths(store)
            zk.do(make.delete(place))
    elif how == "multi":
        zk.do(make.multi([*map(make.delete, places), make.delete("/a/l/inner")]))
    else:
        if "snapshot" in how:
            store.reload()
        zk.expire()
    assert paths(store) == {"/a"} and not store.tree.lines and not store.tree.uniform
    assert tables(restored(store.machine.state.chunks()).tree) == tables(store.tree)


@pytest.mark.parametrize(
    "use",
    [
        make.set("/l", b""),
        make.set_acls("/l", without(Permissions.WRITE)),
        make.multi([make.create("/l/child"), make.delete("/l/child")]),
    ],
)
def test_a_line_that_anything_else_has_used_stays(store, zk, use):
    place = zk.line_up("/l")[0]
    zk.do(use)
    zk.do(make.delete(place))
    assert paths(store) == {"/l"} and not store.tree.lines


def test_a_multi_that_fails_leaves_a_line_as_it_was(store, zk):
    place, before = zk.line_up("/l")[0], tables(store.tree)
    for parts in ([make.create("/l/child")], [make.delete(place), make.delete("/l")]):
        with pytest.raises(NoNodeError):
            zk.do(make.multi([*parts, make.check("/missing")]))
        assert tables(store.tree) == before


def test_a_line_may_outlast_a_session_and_go_when_the_next_leaves(store, zk):
    zk.line_up("/l", outlasts_sessions=True)
    zk.expire()
    assert paths(store) == {"/l"}
    (other := Session(store)).do(make.delete(other.line_up("/l")[0]))
    assert not paths(store)


def test_a_session_may_end_with_places_in_a_line_and_in_one_below_it(store, zk):
    (other := Session(store)).line_up("/a")
    zk.line_up("/a/b")
    zk.line_up("/a")
    other.expire()
    zk.expire()
    assert not paths(store)


def test_a_refusal_leaves_no_ancestor(store, zk):
    before = tables(store.tree)
    for limits, parent, acl, error in [
        (Limits(path_depth=2), "/a/l", without(0), QuotaExceededError),
        (Limits(tree_bytes=store.tree.size + 1500), "/a/l", without(0), QuotaExceededError),
        (Limits(), "/a" * (MAX_NEW_ANCESTORS + 2), without(0), NoNodeError),
        (Limits(), "/a/l", without(Permissions.DELETE), NoAuthError),
        (Limits(), "/a/l", without(Permissions.READ), NoAuthError),
    ]:
        store.limits = limits
        with pytest.raises(error):
            zk.line_up(parent, requests=Requests(ClientWatches(), default_acl=acl))
        assert tables(store.tree) == before


def test_a_quota_counts_a_line(store, zk):
    store.limits, quota = Limits(enforce_quota=True), "/zookeeper/quota/a"
    for path, data in [("/a", b""), (quota, b""), (f"{quota}/zookeeper_stats", b"")]:
        zk.do(make.create(path, data))
    zk.do(make.create(f"{quota}/zookeeper_limits", b"count=-1,bytes=-1;countHardLimit=4"))
    place = zk.line_up("/a/l")[0]
    with pytest.raises(QuotaExceededError):
        zk.line_up("/a/m")
    zk.do(make.delete(place))
    assert b"count=1," in store.tree.nodes[f"{quota}/zookeeper_stats".encode()]


@pytest.mark.parametrize("seed", range(5))
def test_the_quick_view_of_a_line_is_the_true_one(store, zk, seed):
    rng, quick = Random(seed), 0
    for _ in range(300):
        names = [name.decode() for name in store.tree.children.get(b"/l", ())]
        step = rng.choices(["join", "leave", "undo", "stranger"], [30, 27, 1, 1])[0] if names else "join"
        if step == "leave":
            zk.do(make.delete(f"/l/{rng.choice(names)}"))
        elif step == "undo":
            with pytest.raises(NoNodeError):
                zk.do(make.multi([make.delete(f"/l/{rng.choice(names)}"), make.check("/missing")]))
        else:
            zk.line_up("/l", "x-" if step == "join" else "y-")
        for name in (children := store.tree.children.get(b"/l", ())):
            quick += b"/l" in store.tree.uniform
            assert line_of(store.tree, b"/l", name, b"x-") == summarise(children, name, b"x-")
    assert quick


def test_a_commit_has_one_effect_until_it_is_forgotten(store, zk):
    zk.do(make.create("/n"))
    requests, token = Requests(ClientWatches()), b"t" * 16
    add = requests.commit([make.add("/n", 2, 40)], token)
    assert zk.do(add)[4:] == b"42"
    store.reload()
    store.apply(commands.open_session(zk.session_id, bytes(16), 1000, 0), zk)
    assert zk.do(add)[4:] == b"42"
    requests.settled.append(token)
    assert zk.do(requests.commit([make.add("/n", -50, 0)]))[4:] == b"-8"
    assert not store.machine.state.sessions[zk.session_id].outcomes
    for number in range(1, MAX_OUTCOMES + 5):
        zk.do(make.commit([], number.to_bytes(16)))
    assert len(store.machine.state.sessions[zk.session_id].outcomes) == MAX_OUTCOMES


@pytest.mark.parametrize("data", [b"one", b"1.5", b" 1", b"1" * 19, b"1" * 5000])
def test_an_add_leaves_other_data_alone(zk, data):
    zk.do(make.create("/n", data))
    with pytest.raises(BadArgumentsError):
        zk.do(make.commit([make.add("/n", 1, 0)]))


def test_a_namesake_at_the_same_version_is_not_unchanged(store, zk):
    zk.do(make.create("/n"))
    check = make.check_unchanged("/n", Stat._make(STAT.unpack(store.tree.nodes[b"/n"][-STAT.size :])))
    zk.do(make.commit([check]))
    zk.do(make.multi([make.delete("/n"), make.create("/n")]))
    before = tables(store.tree)
    with pytest.raises(BadVersionError):
        zk.do(make.commit([make.set_acls("/n", without(Permissions.WRITE)), check]))
    assert tables(store.tree) == before


@pytest.mark.parametrize(
    "call", [make.commit([make.create("/n")]), make.line_up("/l/x", b"", "x", False, id)]
)
def test_a_request_that_is_cut_short_changes_nothing(store, zk, call):
    before = tables(store.tree)
    for size in range(len(call.body)):
        with pytest.raises(MarshallingError):
            zk.do(type(call)(call.op, call.body[:size], call.decode))
        assert tables(store.tree) == before


def test_version_2_knows_none_of_it_and_a_move_back_leaves_no_trace(store, zk):
    place = zk.line_up("/l")[0]
    zk.do(make.commit([], b"t" * 16))
    store.rules = 2
    for call in (make.commit([]), make.line_up("/m/x", b"", "x", False, id)):
        with pytest.raises(UnimplementedError):
            zk.do(call)
    with pytest.raises(MarshallingError):
        zk.do(multi := make.multi([make.add("/l", 1, 0)]))
    assert multi.op == Op.MULTI
    assert max(chunk[0] for chunk in store.machine.state.chunks()) <= 4  # the tables that 0.2.0 reads
    zk.do(make.delete(place))
    assert paths(store) == {"/l"}
