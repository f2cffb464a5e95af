"""Data directories on a real disk."""

import errno
import os
import stat
from contextlib import closing, contextmanager

import pytest

from coordkit.base.address import Address
from coordkit.disk import blocks
from coordkit.disk.files import locked_directories
from coordkit.disk.storage import Storage
from coordkit.errors import DamagedDataError, StartupError
from coordkit.zab.interfaces import BeginSnapshot, Epochs, FinishSnapshot, SnapshotChunk, Truncate
from coordkit.zab.membership import EnsembleMembership, Server
from coordkit.zab.messages import Entry

MEMBERS = EnsembleMembership({1: Server(Address("127.0.0.1", 1))}, 7).encode()


def entry(zxid, payload=b"x"):
    return Entry(zxid - 1, zxid, zxid - 1, False, payload)


def snapshot(zxid, tail=()):
    return [BeginSnapshot(zxid, MEMBERS, tail), SnapshotChunk(b"at %d" % zxid), FinishSnapshot()]


@contextmanager
def opened(data_dir, log_dir=None, member=1, kept=2):
    with locked_directories(data_dir, log_dir) as both, closing(Storage(*both, member, kept)) as storage:
        found = storage.open()
        yield storage, found._replace(chunks=list(found.chunks), entries=list(found.entries))


def write(writes, *where, **options):
    with opened(*where, **options) as (storage, _):
        storage.write(writes)


def read(*where, **options):
    with opened(*where, **options) as (_, found):
        return found


def names(path):
    return sorted(set(os.listdir(path)) - {"lock"})


def test_the_log_gives_back_entries_epochs_and_truncations(tmp_path):
    large = entry(2, os.urandom(3 << 20))
    write([Epochs(1, 0), entry(1), entry(2), entry(3), Epochs(2, 1)], tmp_path)
    write([Truncate(1), large], tmp_path)
    found = read(tmp_path)
    assert (found.epochs, found.entries, found.membership) == (Epochs(2, 1), [entry(1), large], None)


def test_a_snapshot_replaces_the_log_before_it_and_keeps_the_tail(tmp_path):
    write([Epochs(3, 3), entry(1), entry(2), *snapshot(1, (entry(2),)), entry(3)], tmp_path)
    found = read(tmp_path)
    assert (found.snapshot_zxid, found.chunks, found.entries) == (1, [b"at 1"], [entry(2), entry(3)])
    assert (found.epochs, found.membership.encode()) == (Epochs(3, 3), MEMBERS)


def test_a_leaders_snapshot_takes_effect_only_when_it_is_whole(tmp_path):
    write([entry(1), *snapshot(9, None)[:-1]], tmp_path)
    assert read(tmp_path).entries == [entry(1)]
    assert names(tmp_path) == ["identity", "log.0000000000"]
    write([*snapshot(9, None), entry(10)], tmp_path)
    found = read(tmp_path)
    assert (found.chunks, found.entries) == ([b"at 9"], [entry(10)])


@pytest.mark.parametrize(("kept", "logs"), [(1, [4]), (2, [3, 4]), (0, [0, 1, 2, 3, 4])])
def test_purging_keeps_the_newest_generations_and_others_files(tmp_path, kept, logs):
    (tmp_path / "notes.tmp").touch()
    for zxid in range(1, 5):
        write([entry(zxid), *snapshot(zxid)], tmp_path, kept=kept)
    snapshots = [f"snapshot.{n:010}" for n in logs if n]
    assert names(tmp_path) == ["identity", *(f"log.{n:010}" for n in logs), "notes.tmp", *snapshots]


def test_removing_a_damaged_snapshot_falls_back_on_the_one_before(tmp_path):
    write([entry(1), *snapshot(1), entry(2), *snapshot(2), entry(3)], tmp_path)
    newest = tmp_path / "snapshot.0000000002"
    newest.write_bytes(newest.read_bytes()[:-9])
    with pytest.raises(DamagedDataError, match=newest.name):
        read(tmp_path)
    newest.unlink()
    found = read(tmp_path)
    assert (found.chunks, found.entries) == ([b"at 1"], [entry(2), entry(3)])


def test_a_separate_log_directory_cannot_be_forgotten_or_shared(tmp_path):
    data, logs = tmp_path / "data", tmp_path / "logs"
    write([entry(1), *snapshot(1), entry(2)], data, logs)
    assert (names(data), names(logs)) == (["identity", "snapshot.0000000001"], ["log.0000000001"])
    with pytest.raises(DamagedDataError, match=r"log\.0000000001 is missing"):
        read(data)
    with pytest.raises(DamagedDataError, match=r"snapshot\.0000000001, is missing"):
        read(tmp_path / "empty", logs)
    with opened(data, logs) as (_, found), pytest.raises(StartupError, match="logs is in use"):
        read(tmp_path / "other", logs)
    assert found.entries == [entry(2)]


def test_a_directory_is_locked_while_in_use_under_any_name(tmp_path):
    (tmp_path / "alias").symlink_to(tmp_path / "data")
    with opened(tmp_path / "data"), pytest.raises(StartupError, match="data is in use by another member"):
        read(tmp_path / "alias")
    assert read(tmp_path / "alias").entries == []


def test_a_directory_belongs_to_nobody_until_its_member_has_promised_something(tmp_path):
    assert read(tmp_path).directory_id != read(tmp_path, member=2).directory_id
    write([Epochs(1, 0)], tmp_path, member=3)
    assert read(tmp_path, member=3).directory_id == read(tmp_path, member=3).directory_id


@pytest.mark.parametrize("identity_lost", [False, True])
def test_a_directory_knows_its_member(tmp_path, identity_lost):
    write([entry(1)], tmp_path)
    if identity_lost:
        (tmp_path / "identity").unlink()
    with pytest.raises(StartupError, match="belongs to member 1, and this is member 2"):
        read(tmp_path, member=2)


def test_a_later_format_is_refused_and_left_alone(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(blocks, "FORMAT_VERSION", 3)
        write([entry(1)], tmp_path)
    before = [(tmp_path / name).read_bytes() for name in names(tmp_path)]
    with pytest.raises(DamagedDataError, match="format version is 3, and this coordkit reads 1 to 2"):
        read(tmp_path)
    assert [(tmp_path / name).read_bytes() for name in names(tmp_path)] == before


def test_zookeepers_own_data_is_refused(tmp_path):
    (tmp_path / "version-2").mkdir()
    (tmp_path / "version-2" / "log.1").write_bytes(b"ZKLG")
    with pytest.raises(StartupError, match="holds Apache ZooKeeper's data"):
        read(tmp_path)
    assert names(tmp_path) == ["version-2"]


def test_a_path_that_is_not_a_directory_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StartupError, match="file cannot be used"):
        read(tmp_path / "file")


def test_only_the_owner_may_read_the_data(tmp_path):
    data = tmp_path / "data"
    with opened(data) as (storage, _):
        storage.write([entry(1), *snapshot(1)])
        assert {stat.S_IMODE(file.stat().st_mode) for file in data.iterdir()} == {0o600}
    assert stat.S_IMODE(data.stat().st_mode) == 0o700


def test_a_file_system_that_cannot_reserve_space_still_works(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EOPNOTSUPP, "Operation not supported")

    monkeypatch.setattr(os, "posix_fallocate", refuse, raising=False)
    write([entry(1)], tmp_path)
    assert read(tmp_path).entries == [entry(1)]
