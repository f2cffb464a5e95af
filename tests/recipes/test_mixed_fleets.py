"""Our recipes beside kazoo's and Curator's, on the same paths."""

import subprocess
from pathlib import Path

import pytest
from kazoo.client import KazooClient

from tests.support.java import CURATOR_JARS, require_java

# Who holds, who tries, and whether the one that tries gets in.
MEETINGS = [
    ("lock", "lock", False),
    ("election", "election", False),
    ("read_lock", "read_lock", True),
    ("read_lock", "write_lock", False),
    ("write_lock", "read_lock", False),
]


@pytest.fixture
def kazoo(hosts, zk):
    client = KazooClient(hosts, timeout=6)
    client.start()
    yield client
    client.stop()
    client.close()


def test_kazoo_and_we_exclude_each_other(zk, kazoo):
    def theirs(kind, path):
        if kind == "election":
            return kazoo.Election(path, "kazoo").lock
        return getattr(kazoo, kind.title().replace("_", ""))(path, "kazoo")

    for index, (holder, trier, gets_in) in enumerate(MEETINGS):
        with getattr(zk, holder)(f"/ours-{index}", "us"):
            assert theirs(trier, f"/ours-{index}").acquire(blocking=False) == gets_in
        with theirs(holder, f"/theirs-{index}"):
            ours = getattr(zk, trier)(f"/theirs-{index}")
            assert ours.contenders() == ["kazoo"]
            assert bool(ours.acquire(blocking=False)) == gets_in


def test_compat_keeps_the_parent_that_kazoo_counts_on(zk):
    with zk.lock("/kept", compat="kazoo"), zk.lock("/reaped"):
        pass
    with zk.watch_children("/") as names:
        while "reaped" in names.next(20):
            pass
    assert zk.get_children("/") == ["kept"]


def test_counters_and_barriers_are_shared_with_kazoo(zk, kazoo):
    theirs = kazoo.Counter("/count")
    theirs += 5
    assert zk.counter("/count").add(2) == theirs.value == 7
    kazoo.Barrier("/gate").create()
    assert zk.barrier("/gate").remove()
    assert kazoo.Barrier("/gate").wait(20)


@pytest.mark.java
@pytest.mark.slow
def test_curator_and_we_exclude_each_other(zk, hosts):
    source = Path(__file__).with_name("HoldWithCurator.java")
    command = ["java", "-cp", require_java(CURATOR_JARS), source, hosts]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as curator:

        def curator_takes(kind, path, expected):
            print(kind, path, 20_000 if expected else 300, file=curator.stdin, flush=True)
            assert curator.stdout.readline().strip() == str(expected).lower(), (kind, path)

        for index, (holder, trier, gets_in) in enumerate(MEETINGS):
            curator_takes(holder, f"/theirs-{index}", True)
            for compat in (None, "curator"):
                ours = getattr(zk, trier)(f"/theirs-{index}", compat=compat)
                assert bool(ours.acquire(blocking=False)) == gets_in
                ours.release()
            with getattr(zk, holder)(f"/ours-{index}", compat="curator"):
                curator_takes(trier, f"/ours-{index}", gets_in)
