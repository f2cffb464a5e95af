"""The store against a model that is too simple to be wrong: whole copies for undo, and scans for children."""

import copy
import random
from collections import Counter
from dataclasses import dataclass

import pytest

from coordkit.store import commands
from tests.compat import raw as z
from tests.store.harness import Client, Store, tables

PATHS = [f"/t{rest}" for rest in ("", "/a", "/b", "/a/a", "/a/b", "/a/a/a", "/a0000000001")]
NO_WRITE = ((z.ALL - z.WRITE, "world", "anyone"),)
TTL_MS = 20


class Refused(Exception):
    pass


@dataclass
class Node:
    data: bytes | None
    acl: tuple
    flags: int
    owner: int
    czxid: int
    mzxid: int
    pzxid: int
    ctime: int
    mtime: int
    version: int = 0
    cversion: int = 0
    creates: int = 0


def require(condition, code):
    if not condition:
        raise Refused(code)


class Model:
    def __init__(self):
        self.nodes = {"": Node(b"", z.OPEN, 0, 0, 0, 0, 0, 0, 0)}
        self.events = []
        self.zxid = self.time_ms = 0

    def children(self, path):
        return sorted(p.rpartition("/")[2] for p in self.nodes if p and p.rpartition("/")[0] == path)

    def stat(self, path):
        n = self.nodes[path]
        sizes = len(n.data or b""), len(self.children(path))
        return n.czxid, n.mzxid, n.ctime, n.mtime, n.version, n.cversion, 0, n.owner, *sizes, n.pzxid

    def find(self, path, version=-1):
        require(path in self.nodes, z.NO_NODE)
        require(version in (-1, self.nodes[path].version), z.BAD_VERSION)
        return self.nodes[path]

    def create(self, session, path, data, acl, flags, ttl=None):
        parent = self.find(path.rpartition("/")[0])
        if flags in (z.SEQUENTIAL, z.EPHEMERAL_SEQUENTIAL):
            path += f"{parent.creates:010}"
        require(path not in self.nodes, z.NODE_EXISTS)
        require(not parent.owner, z.EPHEMERAL_PARENT)
        owner = session if flags in (z.EPHEMERAL, z.EPHEMERAL_SEQUENTIAL) else 0
        self.nodes[path] = Node(data, tuple(acl), flags, owner, *[self.zxid] * 3, *[self.time_ms] * 2)
        parent.creates += 1
        self.child_changed(z.CREATED, path)

    def delete(self, path, version=-1):
        self.find(path, version)
        require(not self.children(path), z.NOT_EMPTY)
        del self.nodes[path]
        self.child_changed(z.DELETED, path)

    def child_changed(self, event, path):
        parent = self.nodes[path.rpartition("/")[0]]
        parent.cversion += 1
        parent.pzxid = self.zxid
        self.events.append((event, path))

    def set_data(self, path, data, version):
        require(self.find(path).acl != NO_WRITE, z.NO_AUTH)
        node = self.find(path, version)
        node.data, node.mzxid, node.mtime, node.version = data, self.zxid, self.time_ms, node.version + 1
        self.events.append((z.CHANGED, path))

    def multi(self, session, parts):
        """The code of each part."""
        before = copy.deepcopy(self.nodes)
        for index, (op, fields) in enumerate(parts):
            write = {z.DELETE: self.delete, z.SET_DATA: self.set_data, z.CHECK: self.find}.get(op)
            try:
                write(*fields) if write else self.create(session, *fields)
            except Refused as refusal:
                self.nodes, self.events = before, []
                return [z.OK] * index + [*refusal.args] + [z.INCONSISTENT] * (len(parts) - index - 1)
        return [z.OK] * len(parts)

    def end_session(self, session):
        for path in [path for path, node in self.nodes.items() if node.owner == session]:
            self.delete(path)

    def reap(self, path):
        if (node := self.nodes.get(path)) and not self.children(path):
            lapsed = node.flags == z.TTL and self.time_ms - node.mtime > TTL_MS
            if lapsed or (node.flags == z.CONTAINER and node.creates):
                self.delete(path)


def random_part(pick):
    path, data, version = pick(PATHS), pick([None, b"", b"data"]), pick([-1, -1, -1, 0, 1])
    flags = pick([z.PLAIN, z.CONTAINER, *range(6)])
    acl = pick([z.OPEN, z.OPEN, NO_WRITE])
    create = z.create(path, data, acl, flags, ttl=TTL_MS if flags == z.TTL else None)
    return pick(
        [create, create, z.delete(path, version), z.set_data(path, data, version), z.check(path, version)]
    )


def play(seed, seen):
    pick = random.Random(seed).choice
    store, model = Store(), Model()
    clients, watcher = [Client(store), Client(store)], Client(store)
    watcher.ok(z.request(z.ADD_WATCH, "/", z.RECURSIVE))
    for _ in range(150):
        model.zxid, model.time_ms = store.zxid + 1, store.time_ms
        client, action = (
            pick(clients),
            pick(["write"] * 7 + ["multi"] * 8 + ["reap"] * 3 + ["expire", "reload"]),
        )
        before = tables(store.tree)
        if action == "write":
            part = random_part(pick)
            assert [client(part)[0]] == model.multi(client.session_id, [part])
        elif action == "multi":
            parts = [random_part(pick) for _ in range(pick([2, 3, 5]))]
            codes = model.multi(client.session_id, parts)
            assert [part.code for part in client.ok(z.multi(*parts))] == codes
            assert not any(codes) or tables(store.tree) == before
            seen["undone"] += any(codes) and codes[0] == z.OK
        elif action == "reap":
            store.apply(commands.reap((path := pick(PATHS)).encode()))
            model.reap(path)
        elif action == "expire":
            store.apply(commands.expire(client.session_id, -1))
            model.end_session(client.session_id)
            clients[clients.index(client)] = Client(store)
            model.events.sort()
            watcher.events.sort()
        else:
            store.watches.remove_all(watcher)  # a member drops its connections for a snapshot
            store.reload()
            watcher.ok(z.set_watches(store.zxid, recursive=["/"]))
            assert tables(store.tree) == before
        assert watcher.events == model.events
        seen[action] += bool(model.events)
        watcher.events, model.events = [], []
        store.time_ms += pick([0, 1, 7])
        assert {p.decode() for p in store.tree.nodes if p.startswith(b"/t")} == model.nodes.keys() - {""}
        for path in model.nodes.keys() - {""}:
            assert watcher.ok(z.get(path)) == (model.nodes[path].data, model.stat(path))
            assert watcher.ok(z.children(path)) == model.children(path)


@pytest.mark.parametrize("seeds", [range(12), pytest.param(range(12, 100), marks=pytest.mark.slow)], ids=str)
def test_random_histories_agree_with_the_model(seeds):
    seen = Counter()
    for seed in seeds:
        play(seed, seen)
    assert all(seen[kind] for kind in ("write", "multi", "undone", "reap", "expire"))
