"""Files that earlier versions wrote must still open. make_format_sample.py made them."""

import contextlib
import shutil
from pathlib import Path

import pytest

from coordkit import ACL, OPEN_ACL_UNSAFE, READ_ACL_UNSAFE, Id, admin
from coordkit.admin.stored import ReadOnlyDirectory, read_backup, read_member
from coordkit.disk.blocks import FORMAT_VERSION
from coordkit.disk.files import locked_directories
from coordkit.disk.log import LogReader
from coordkit.disk.storage import Storage
from tests.support.operations import CONFIG, DIGEST, whole_tree
from tests.support.processes import ProcessEnsemble

OPEN = list(OPEN_ACL_UNSAFE)
# Data, version, cversion, aversion, whether it is ephemeral, ACL.
SUBTREE = {
    "": (b"second", 1, 11, 0, False, OPEN),
    "/null": (b"", 0, 0, 0, False, OPEN),
    "/binär": (b"\0\xff", 0, 0, 0, False, OPEN),
    "/n-0000000002": (b"", 0, 0, 0, False, OPEN),
    "/container": (b"", 0, 0, 0, False, OPEN),
    "/ttl": (b"", 0, 0, 0, False, OPEN),
    "/ephemeral": (b"", 0, 0, 0, True, OPEN),
    "/mine": (b"secret", 0, 0, 0, False, [ACL(31, Id("digest", DIGEST))]),
    "/read-only": (b"", 0, 0, 1, False, list(READ_ACL_UNSAFE)),
    "/multi": (b"both", 1, 0, 0, False, OPEN),
}
TTL_MS = 946_080_000_000


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def sample(request):
    return Path(__file__).parent / f"format_{request.param}"


def test_a_member_starts_from_each_format_and_serves_its_tree(sample, tmp_path):
    ensemble = ProcessEnsemble(tmp_path, 1, config=CONFIG)
    shutil.copytree(sample / "data", ensemble.data_dir(1), dirs_exist_ok=True)
    with ensemble:
        tree = whole_tree(ensemble.hosts)
    del tree["/"]
    assert {
        path: (data, stat.version, stat.cversion, stat.aversion, bool(stat.ephemeralOwner), acl)
        for path, (data, stat, acl) in tree.items()
    } == {root + path: node for root in ("/snapshot", "/log") for path, node in SUBTREE.items()}


def test_each_format_keeps_what_clients_cannot_see(sample):
    directory = ReadOnlyDirectory(sample / "data")
    state = read_member(directory, directory).state
    assert state.tree.lifetimes == {
        b"/snapshot/container": 0,
        b"/snapshot/ttl": TTL_MS,
        b"/log/container": 0,
        b"/log/ttl": TTL_MS,
    }
    assert [session.timeout_ms for session in state.sessions.values()] == [60_000]
    assert state.tree.nodes[b"/log/null"][:4] == state.tree.nodes[b"/snapshot/null"][:4] == b"\xff" * 4
    assert list(admin.check(sample / "data").contents.members) == [1]
    with contextlib.closing(directory.open("log.0000000001")) as file:
        kinds = {type(record).__name__ for record in LogReader(file, "log").records()}
    assert kinds == {"Entry", "Epochs", "Truncate"}


def test_a_backup_of_each_format_opens(sample):
    nodes = read_backup(sample / "backup").state.tree.nodes
    assert {path.decode(): node[4:-68] for path, node in nodes.items() if path.startswith(b"/snapshot")} == {
        f"/snapshot{path}": node[0] for path, node in SUBTREE.items()
    }


def test_a_directory_of_format_1_gains_an_id_of_its_own_and_keeps_it(tmp_path):
    def opened(name):
        with (
            locked_directories(tmp_path / name) as places,
            contextlib.closing(Storage(*places, 1)) as storage,
        ):
            return storage.open().directory_id

    for name in ("one", "other"):
        shutil.copytree(Path(__file__).parent / "format_1" / "data", tmp_path / name)
    assert 0 != opened("one") == opened("one") != opened("other")


def test_what_version_3_of_the_rules_stored_opens():
    directory = ReadOnlyDirectory(Path(__file__).parent / "rules_3" / "data")
    state, roots = read_member(directory, directory).state, (b"/extended/snapshot", b"/extended/log")
    assert state.tree.lines == {
        root + name: kind for root in roots for name, kind in [(b"/held", 0), (b"/round", 1)]
    }
    for root in roots:
        assert sorted(state.tree.children[root]) == [b"count", b"held", b"round", b"used"]
        assert state.tree.nodes[root + b"/count"][4:-68] == b"42"
    assert [len(session.outcomes) for session in state.sessions.values()] == [1]
    backup = read_backup(Path(__file__).parent / "rules_3" / "backup").state
    assert (backup.rules, len(backup.tree.lines)) == (3, 2)
