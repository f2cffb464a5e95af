"""Import and export on files written by hand: what a running ZooKeeper makes only by chance, and damage."""

import gzip
import json
import re
import shutil
import zlib
from pathlib import Path
from types import SimpleNamespace

import cramjam
import pytest
from click.testing import CliRunner

import coordkit
from coordkit import admin
from coordkit.admin.stored import read_backup, read_member, stopped_directories
from coordkit.admin.zookeeper.directory import read_directories
from coordkit.admin.zookeeper.format import session_password
from coordkit.cli import main
from coordkit.errors import ConfigurationError, DamagedDataError, StartupError
from tests.compat import raw
from tests.compat.raw import Long, encode
from tests.support.processes import ProcessEnsemble
from tests.support.waiting import eventually

Z = 3 << 32
SECRET = [(raw.ALL, "sasl", "kafka")]
OWN = ("/zookeeper", "/zookeeper/config", "/zookeeper/quota")


def node(path, data=b"", *, zxid=0, creates=0, owner=0, acl=-1, pzxid=None):
    times = (Long(zxid), Long(zxid), Long(0), Long(0))
    return path, data, Long(acl), *times, 0, creates, 0, Long(owner), Long(pzxid or zxid)


def sealed(data):
    return data + encode((Long(zlib.adler32(data)), "/"))


def snapshot(*nodes, sessions=(), digest=None, last_zxid=None, version=2):
    head = b"ZKSN" + encode((version, Long(-1), [(Long(session), 30_000) for session in sessions]))
    data = sealed(head + encode(([(Long(1), SECRET)], node(""), *map(node, OWN), *nodes, "/")))
    if digest:
        data = sealed(data + encode((Long(digest[0]), 2, Long(digest[1]))))
    return sealed(data + encode(Long(last_zxid))) if last_zxid else data


def record(zxid, opcode, *fields, session=1):
    body = encode((Long(session), 0, Long(zxid), Long(0), opcode, *fields))
    return encode((Long(zlib.adler32(body)), body)) + b"B"


def create(zxid, path, creates, acl=raw.OPEN):
    return record(zxid, raw.CREATE, path, b"logged", list(acl), False, creates)


def log(*records):
    return b"ZKLG" + encode((2, Long(0))) + b"".join(records) + bytes(500)


def snappy(data):
    blocks = [bytes(cramjam.snappy.compress_raw(data[at : at + 100])) for at in range(0, len(data), 100)]
    return b"\x82SNAPPY\0" + encode((1, 1, *blocks))


def write(tmp_path, files):
    directory = tmp_path / "zookeeper" / "version-2"
    directory.mkdir(parents=True, exist_ok=True)
    for name, data in files.items():
        if data is not None:
            (directory / name).write_bytes(data)
    return directory.parent


def config(tmp_path, **settings):
    return coordkit.MemberConfig(id=1, peers={1: "127.0.0.1:0"}, **{"data_dir": tmp_path / "new"} | settings)


def imported_tree(tmp_path, files, **options):
    admin.import_zookeeper(write(tmp_path, files), config(tmp_path), **options)
    with stopped_directories(tmp_path / "new", None) as directories:
        return read_member(*directories).state.tree


@pytest.fixture(autouse=True)
def epochs_without_the_clock(monkeypatch):
    """So the epoch is known, and no import waits for the next second."""
    monkeypatch.setattr("coordkit.admin.restoring.CLOCK_ORIGIN", 2**31)
    monkeypatch.setattr("coordkit.admin.restoring.math", SimpleNamespace(ceil=int))


SNAPSHOT = snapshot(node("/a", b"data", zxid=Z + 1))
FIRST, SECOND = create(Z + 2, "/a/b", 1), create(Z + 3, "/a/c", 2)
WHOLE = {"snapshot.300000001": SNAPSHOT, "log.300000002": log(FIRST, SECOND), "acceptedEpoch": b"4"}
LONGER = FIRST[:8] + encode(len(FIRST + SECOND) + 20) + FIRST[12:]


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("snapshot.300000001", SNAPSHOT.replace(b"data", b"dada"), "checksum"),
        ("snapshot.300000001", SNAPSHOT[:200], "cut short"),
        ("snapshot.300000001", SNAPSHOT.replace(b"\0\0\0\4data", b"\x7f\0\0\4data"), "cut short"),
        ("snapshot.300000001", SNAPSHOT + b"more", "cut short"),
        ("snapshot.300000001", snapshot(version=3), "unknown version 3"),
        ("snapshot.300000001", snapshot(node("/a"), node("/lost/child")), "'/lost' has children"),
        ("snapshot.300000001", snapshot(node("/a", acl=7)), "ACL of '/a' is missing"),
        ("snapshot.300000001", snapshot(node("/a", zxid=Z + 9)), "where the log ends"),
        ("snapshot.300000001", snapshot(node("/a"), digest=(Z + 9, 1)), "the log ends"),
        ("snapshot.300000001", snapshot(node("/a"), digest=(Z + 3, 1)), "does not match ZooKeeper's digest"),
        ("snapshot.300000002", b"", "cut short"),
        ("snapshot.300000002", b"coordkit snapshot", "does not start as"),
        ("snapshot.300000002.gz", gzip.compress(SNAPSHOT)[:-20], "gzip"),
        ("snapshot.300000002.snappy", snappy(SNAPSHOT)[:20] + bytes(range(99, 250)), "Snappy"),
        ("snapshot.300000002.zst", SNAPSHOT, "not a kind"),
        ("log.300000002", log(FIRST.replace(b"logged", b"lagged"), SECOND), "offset 16: its checksum"),
        ("log.300000002", log(FIRST, SECOND.replace(b"logged", b"lagged")), "checksum"),
        ("log.300000002", log(FIRST, bytes(len(SECOND)), SECOND), "more follows"),
        ("log.300000002", log(LONGER, SECOND), "checksum"),
        ("log.300000002", log(FIRST, SECOND)[:-510], "cut short"),
        ("log.300000002", log(SECOND), "is missing"),
        ("log.300000002", log(FIRST, create(Z + 9, "/d", 1)), "is missing"),
        ("log.300000002", log(record(Z + 2, 77)), "unknown type 77"),
        ("log.300000002", log(record(Z + 2, raw.DELETE, "/a", 2, Long(5))), "digest"),
        ("log.300000005", log(create(Z + 5, "/d", 1)), "is missing"),
        ("log.300000002.gz", b"", "not a kind"),
        ("acceptedEpoch", b"four", "number"),
    ],
    ids=range(27),
)
def test_a_damaged_or_unknown_file_is_named_and_nothing_is_written(tmp_path, name, data, message):
    with pytest.raises(DamagedDataError, match=f"{re.escape(name)}.*{message}"):
        imported_tree(tmp_path, WHOLE | {name: data})
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    "changes",
    [
        {"snapshot.300000001": None, "snapshot.300000001.gz": gzip.compress(SNAPSHOT)},
        {"snapshot.300000001": None, "snapshot.300000001.snappy": snappy(SNAPSHOT)},
        {"snapshot.300000001": snapshot(node("/a"), last_zxid=Z + 1)},  # 3.9 without digests
        {"snapshot.300000001": snapshot(node("/a"), digest=(0, 0), last_zxid=Z + 1)},
        {"log.300000002": log(FIRST, SECOND, create(Z + 4, "/torn", 1)[:40])},
        {"log.300000002": log(FIRST, SECOND[:40]), "log.400000001": log(create((4 << 32) + 1, "/a/c", 2))},
        {"log.300000004": b"", "snapshot.400000000.tmp": b"half", "snapshot.0": b"not needed"},
    ],
    ids=range(7),
)
def test_what_zookeeper_leaves_in_the_ordinary_way_is_read(tmp_path, changes):
    tree = imported_tree(tmp_path, WHOLE | changes)
    assert sorted(tree.nodes.keys() - {b"/", *map(str.encode, OWN)}) == [b"/a", b"/a/b", b"/a/c"]


def test_a_snapshot_that_is_ahead_of_the_log_in_places_gives_the_logs_tree(tmp_path):
    records = log(
        create(Z + 2, "/a/old", 1),
        record(Z + 3, raw.DELETE, "/a/old"),
        record(Z + 4, raw.DELETE, "/a"),
        create(Z + 5, "/a", 1, SECRET),
        create(Z + 6, "/a/new", 1),
    )
    late = node("/a", b"logged", zxid=Z + 5, creates=1, pzxid=Z + 6, acl=9), node("/a/new", zxid=Z + 6)
    trees = [
        imported_tree(tmp_path / str(n), {"snapshot.300000001": snapshot(*nodes), "log.300000002": records})
        for n, nodes in enumerate([[node("/a", zxid=Z + 1)], [], late])
    ]
    for tree in trees:
        del tree.nodes[b"/zookeeper/config"]
        assert (tree.nodes, tree.acls) == (trees[0].nodes, {b"/a": encode(SECRET)})
    assert raw.Cursor(trees[0].nodes[b"/a"][10:]).stat() == (Z + 5, Z + 5, 0, 0, 0, 1, 0, 0, 6, 1, Z + 6)


def test_a_missing_log_and_a_wrong_digest_need_the_operators_word(tmp_path):
    files = {"snapshot.300000001": snapshot(node("/a"), node("/e", owner=7), sessions=[7], digest=(Z + 1, 1))}
    with pytest.raises(DamagedDataError, match="--log-dir"):
        imported_tree(tmp_path, files)
    with pytest.raises(DamagedDataError, match="--ignore-digest"):
        imported_tree(tmp_path, files, with_log=False)
    tree = imported_tree(tmp_path, files, with_log=False, check_digest=False)
    assert b"/a" in tree.nodes and not tree.ephemerals


@pytest.mark.parametrize("digest", [(Z + 9, 1), (Z + 1, 1), None], ids=["ahead", "behind its nodes", "none"])
def test_a_snapshot_that_was_written_during_writes_is_imported_alone(tmp_path, digest):
    nodes = (
        node("/a", zxid=Z + 1, pzxid=Z + 5),
        node("/a/late", zxid=Z + 5),
        node("/new-acl", zxid=Z + 6, acl=7),
    )
    source = write(tmp_path, {"snapshot.300000001": snapshot(*nodes, digest=digest)})
    imported = admin.import_zookeeper(source, config(tmp_path), with_log=False)
    assert imported.source_zxid >= Z + 6 and not imported.digest_checked
    assert any("'/new-acl'" in warning and "only the super user" in warning for warning in imported.warnings)
    with stopped_directories(tmp_path / "new", None) as directories:
        tree = read_member(*directories).state.tree
    assert b"/a/late" in tree.nodes and tree.acls[b"/new-acl"] == encode([(0, "world", "anyone")])


def test_a_backup_is_exported_whole(tmp_path):
    backup = Path(__file__).with_name("format_1") / "backup"
    original = read_backup(backup).state
    assert original.tree.ephemerals
    cli("export", backup, tmp_path / "out" / "version-2")
    imported = admin.import_zookeeper(tmp_path / "out", config(tmp_path))
    assert imported.source_zxid > read_backup(backup).zxid
    assert (imported.sessions, imported.znodes) == (len(original.sessions), len(original.tree.nodes))


@pytest.mark.parametrize(
    ("source", "options", "resumes"),
    [
        ("backup", [], False),
        ("backup", ["--resume-sessions"], True),
        ("new", [], True),
        ("new", ["--expire-sessions"], False),
    ],
)
def test_sessions_resume_only_from_what_holds_every_write(tmp_path, source, options, resumes):
    ids = {7, 7 + 2**55, -(2**56) + 5000}
    nodes = [node(f"/{n}", owner=session) for n, session in enumerate(ids)]
    files = WHOLE | {"snapshot.300000001": snapshot(node("/a"), *nodes, sessions=ids)}
    admin.import_zookeeper(write(tmp_path, files), config(tmp_path))
    shutil.copy(next((tmp_path / "new").glob("snapshot.*")), tmp_path / "backup")
    exported = json.loads(cli("export", tmp_path / source, tmp_path / "out", "--json", *options).stdout)
    assert exported["resumable_sessions"] == 3 * resumes
    assert bool(exported["warnings"]) == (source == "backup" and not options)
    data = tmp_path / "out" / "version-2"
    state = read_directories(data, data, with_log=True, check_digest=True, progress=int)[0].state
    assert state.sessions.keys() & ids == (ids if resumes else set())
    assert state.tree.ephemerals.keys() == state.sessions.keys() and len(state.sessions) == 3


def test_mixed_up_directories_are_refused_and_left_as_they_are(tmp_path):
    source, member = write(tmp_path, WHOLE), tmp_path / "new"
    with pytest.raises(ConfigurationError, match="one of the two"):
        admin.import_zookeeper(source, config(tmp_path), log_dir=source, with_log=False)
    assert "No log was read" in admin.import_zookeeper(source, config(tmp_path), with_log=False).warnings[0]
    before = sorted(member.iterdir())
    assert "own directory" in cli("export", member, member, code=2).stderr
    with pytest.raises(ConfigurationError, match="coordkit member's directory"):
        admin.import_zookeeper(member, config(tmp_path, data_dir=tmp_path / "other"))
    assert sorted(member.iterdir()) == before


def test_the_source_is_never_the_target_and_must_hold_still(tmp_path):
    source = write(tmp_path, WHOLE)
    for target in source, source / "version-2":
        with pytest.raises(ConfigurationError, match="ZooKeeper's directory"):
            admin.import_zookeeper(source, config(tmp_path, data_dir=target))
    with pytest.raises(ConfigurationError, match="max_tree_bytes"):
        admin.import_zookeeper(source, config(tmp_path, max_tree_bytes=1000))
    with pytest.raises(StartupError, match="stop ZooKeeper"):
        admin.import_zookeeper(source, config(tmp_path), progress=lambda _: write(tmp_path, {"log.3ff": b""}))
    assert [path.name for path in tmp_path.iterdir()] == ["zookeeper"]


def cli(*arguments, code=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def test_sessions_with_any_id_go_on_and_come_back_out(tmp_path):
    ahead = 1 << 61  # of the clock, so that the first epoch is known
    # The id of the first new session: the epoch, the move to newer rules and a refusal each take a zxid.
    due_next = ahead + (2 << 32) + 4
    ids = [0x4100_0000_1234_0001, -(2**56) + 5000, -(2**63) + 7, due_next, 1]
    nodes = [node(f"/{n}", owner=session) for n, session in enumerate(ids)]
    nodes += [node("/ttl", owner=-(2**56) + 2**40 - 1), node("/full", creates=2**31 - 1, acl=1)]
    source = write(tmp_path, WHOLE | {"snapshot.300000001": snapshot(node("/a"), *nodes, sessions=ids)})
    ensemble = ProcessEnsemble(tmp_path / "new", 1)
    imported = cli("import", source, ensemble.config_file(1), "--above-token", ahead)
    assert "Kept 5 sessions and 5 ephemeral nodes" in imported.stdout
    with ensemble:
        port = ensemble.ports[1]
        eventually(lambda: f"Zxid: {due_next - 2:#x}" in ensemble.command(1, "srvr"), "the newer rules")
        with pytest.raises(ConnectionError):
            raw.Session(port, last_zxid=ahead + (200 << 32))
        eventually(lambda: "has seen zxid 0x200000c800000000" in ensemble.log(1))
        with pytest.raises(ConnectionError):
            raw.Session(port)
        for n, session_id in enumerate(ids):
            session = raw.Session(port, resume=(session_id, session_password(session_id)), last_zxid=Z + 3)
            assert session.id == session.ok(raw.exists(f"/{n}")).owner == session_id
            session.drop()
        assert "0xff00000000001388" in ensemble.command(1, "dump")
        raw.Session(port).drop()

    out = tmp_path / "out"
    exported = json.loads(cli("export", ensemble.data_dir(1), out, "--json").stdout)
    assert (exported["sessions"], exported["resumable_sessions"]) == (6, 5)
    assert "extendedTypesEnabled" in exported["warnings"][0]
    assert "holds data" in cli("export", ensemble.data_dir(1), out, code=4).stderr
    assert [path.name for path in out.iterdir()] == ["version-2"]
    admin.import_zookeeper(out, config(tmp_path, data_dir=tmp_path / "again"))
    trees = []
    for directory in ensemble.data_dir(1), tmp_path / "again":
        with stopped_directories(directory, None) as directories:
            tree = read_member(*directories).state.tree
        del tree.nodes[b"/zookeeper/config"]
        trees.append((tree.nodes, tree.acls, tree.lifetimes, tree.ephemerals))
    assert trees[0] == trees[1]
    assert trees[0][2] == {b"/ttl": 2**40 - 1}
