import contextlib
import itertools
import shutil
from pathlib import Path
from random import Random

import pytest

import coordkit
from coordkit import admin
from coordkit.admin import restoring
from coordkit.admin.stored import ReadOnlyDirectory, read_backup, read_member
from coordkit.disk.files import locked_directories
from coordkit.disk.memory import MemoryDirectory
from coordkit.disk.storage import Storage
from coordkit.server.driver import Driver
from coordkit.server.restore_marker import MARKER
from coordkit.sim.disk import Disk, VolatileDirectory
from coordkit.store import commands
from coordkit.zab.membership import EnsembleMembership
from coordkit.zab.messages import Entry
from tests.support.operations import cli

SAMPLE = Path(__file__).parent / "format_1"
SNAPSHOT, LOG = "snapshot.0000000001", "log.0000000001"
WRITTEN_AT = read_backup(SAMPLE / "backup").state.time_ms // 1000


class Clock:
    def __init__(self):
        self.now = WRITTEN_AT + 1000.25

    def time(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds + 1e-4


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    monkeypatch.setattr(restoring, "time", clock := Clock())
    return clock


@pytest.fixture
def data(tmp_path):
    return shutil.copytree(SAMPLE / "data", tmp_path / "data")


def config(directory, **fields):
    return coordkit.MemberConfig(**{"id": 4, "peers": {4: "127.0.0.1:0"}, "data_dir": directory} | fields)


def contents(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.name != "lock"}


def flip(path, offset):
    damaged = bytearray(path.read_bytes())
    damaged[offset] ^= 0x10
    path.write_bytes(damaged)


def test_each_restore_has_a_later_epoch_and_another_ensemble_id(tmp_path):
    epochs = [admin.restore(SAMPLE / "backup", config(tmp_path / name)).epoch for name in "abc"]
    assert epochs[0] < epochs[1] < epochs[2]
    assert len({admin.check(tmp_path / name).contents.ensemble_id for name in "abc"}) == 3
    assert admin.recover(tmp_path / "c", config(tmp_path / "d")).epoch > epochs[2]


def test_a_known_token_raises_the_epoch_and_excuses_a_wrong_clock(tmp_path, clock):
    clock.now = WRITTEN_AT - 3600
    with pytest.raises(coordkit.ConfigurationError, match=r"clock is 360\d s behind"):
        admin.restore(SAMPLE / "backup", config(tmp_path))
    with pytest.raises(coordkit.ConfigurationError, match="over the limit"):
        admin.restore(SAMPLE / "backup", config(tmp_path), above_token=2**62)
    assert not list(tmp_path.iterdir())
    assert admin.restore(SAMPLE / "backup", config(tmp_path), above_token=2**61).epoch << 32 > 2**61


def test_a_source_far_ahead_of_the_clock_is_passed_by_the_elections_that_it_may_have_missed(tmp_path):
    ahead = admin.restore(SAMPLE / "backup", config(tmp_path / "a"), above_token=2**61).epoch
    assert admin.recover(tmp_path / "a", config(tmp_path / "b")).epoch >= ahead + 100


def test_a_restore_never_overwrites(data, tmp_path):
    before = contents(data)
    for target in (config(data), config(tmp_path / "new", log_dir=data)):
        with pytest.raises(coordkit.StartupError, match="never overwrites"):
            admin.restore(SAMPLE / "backup", target)
    with pytest.raises(coordkit.StartupError, match="never overwrites"):
        admin.recover(data, config(tmp_path / "other", log_dir=data))
    (tmp_path / "new" / MARKER).touch()  # of a restore that kept its log elsewhere
    with pytest.raises(coordkit.StartupError, match="never overwrites"):
        admin.restore(SAMPLE / "backup", config(tmp_path / "new", log_dir=data))
    assert contents(data) == before


def test_what_cannot_found_an_ensemble_is_refused(tmp_path):
    observer = config(tmp_path / "new", peers={4: "127.0.0.1:0:observer", 5: "127.0.0.1:0"})
    with pytest.raises(coordkit.ConfigurationError, match="observer"):
        admin.restore(SAMPLE / "backup", observer)
    with Driver(config(tmp_path / "empty")), pytest.raises(coordkit.StartupError, match="in use"):
        admin.check(tmp_path / "empty")
    with pytest.raises(coordkit.DamagedDataError, match="never joined"):
        admin.recover(tmp_path / "empty", config(tmp_path / "new"))
    assert not (tmp_path / "new").exists()


def test_recovery_applies_entries_not_known_to_be_committed(data, tmp_path):
    with locked_directories(data) as places, contextlib.closing(Storage(*places, 1)) as storage:
        last = list(storage.open().entries)[-1].zxid
        reap = commands.submission(commands.NO_ORIGIN, [commands.reap(b"/log/ttl")])
        storage.write([Entry(last, last + 1, last, False, commands.preamble(2**42, [1]) + reap)])
    target = config(tmp_path / "new", log_dir=tmp_path / "log")
    restored = admin.recover(data, target, above_token=1)
    assert (restored.source_zxid, restored.sessions_dropped, restored.ephemerals_dropped) == (last + 1, 1, 2)
    state = read_member(ReadOnlyDirectory(target.data_dir), ReadOnlyDirectory(target.log_dir)).state
    assert b"/log/ttl" not in state.tree.nodes and b"/snapshot/ttl" in state.tree.nodes
    assert not state.sessions and not state.tree.ephemerals
    assert "directory of its own" in cli("check", target.data_dir, code=1)
    assert "No damage found" in cli("check", target.data_dir, "--log-dir", target.log_dir)


class PowerCut(Exception):
    pass


class NamedDirectory(VolatileDirectory):
    def describe(self, name):
        return f"{id(self)}/{name}"


def install_until(disk, steps, state):
    """Whether it finished within that many changes to the disk."""
    countdown = itertools.count(steps, -1)

    def before_step(operation, name):
        if next(countdown) <= 0:
            raise PowerCut

    disk.before_step = before_step
    membership = EnsembleMembership(config("unused").peers, 7)
    with contextlib.suppress(PowerCut):
        restoring.install(disk.data, disk.logs, 4, state, membership, 500, lambda size: None)
        return True
    return False


@pytest.mark.parametrize("separate_log", [False, True])
@pytest.mark.parametrize("survival", [0, 0.5, 1])
def test_a_power_cut_at_any_step_leaves_nothing_or_a_marker_or_everything(separate_log, survival):
    state, rng = read_backup(SAMPLE / "backup").state, Random(1)
    outcomes = set()
    for steps in range(200):
        disk = Disk(NamedDirectory(), NamedDirectory() if separate_log else None)
        finished = install_until(disk, steps, state)
        for next_attempt in (steps // 2, 1000):
            disk.lose_power(rng, survival)
            names = {*disk.data.names(), *disk.logs.names()}
            if names and MARKER not in names:
                break
            assert not finished
            outcomes.add("marker" if names else "nothing")
            finished = install_until(disk, next_attempt, state)
        stored = read_member(disk.data, disk.logs)
        assert (stored.state.tree.nodes, stored.epoch) == (state.tree.nodes, 500)
    assert outcomes == {"nothing", "marker"}
    assert install_until(Disk(MemoryDirectory()), steps, state), "the loop must reach every step"


def test_a_member_does_not_start_from_an_interrupted_restore(tmp_path):
    def interrupt(size):
        raise PowerCut

    with pytest.raises(PowerCut):
        admin.restore(SAMPLE / "backup", config(tmp_path), progress=interrupt)
    with pytest.raises(coordkit.StartupError, match="run it again"):
        Driver(config(tmp_path)).__enter__()
    assert "run it again" in cli("check", tmp_path, code=1)
    admin.restore(SAMPLE / "backup", config(tmp_path))
    with Driver(config(tmp_path)) as driver:
        assert driver.member.status().znodes == 13


@pytest.mark.parametrize("name", ["identity", SNAPSHOT, LOG])
def test_check_names_a_file_with_a_flipped_bit_or_that_is_cut_or_missing(data, name):
    path, original = data / name, (data / name).read_bytes()
    for offset in range(0, len(original), len(original) // 20):
        flip(path, offset)
        assert [problem for problem in admin.check(data).problems if f"{name} cannot be read at" in problem]
        path.write_bytes(original[:offset])
        assert admin.check(data).contents is None
        path.write_bytes(original)
    assert admin.check(data).problems == []
    path.unlink()
    assert admin.check(data).problems


def test_check_lists_every_damaged_file_and_changes_nothing(data):
    flip(data / SNAPSHOT, 500)
    flip(data / LOG, 500)
    before = contents(data)
    report = cli("check", data, code=1)
    assert report.count("DAMAGED") == 2 and SNAPSHOT in report and LOG in report
    assert "cannot be loaded" in report
    assert contents(data) == before


def test_damage_to_an_old_generation_is_told_apart(data):
    (data / "log.0000000000").write_bytes(b"junk")
    assert "does not need the damaged files" in cli("check", data, code=1)


def test_a_damaged_backup_is_not_restored(tmp_path):
    backup = Path(shutil.copy(SAMPLE / "backup", tmp_path))
    backup.write_bytes(backup.read_bytes()[:-8])
    assert "cut short" in cli("check", backup, "--json", code=1)["problems"][0]
    (tmp_path / "member.toml").write_text('id = 1\ndata_dir = "new"\npeers = { 1 = "127.0.0.1:0" }\n')
    assert "cut short" in cli("restore", backup, tmp_path / "member.toml", code=1)
    assert not (tmp_path / "new").exists()
    assert "Member 1 holds 13 nodes" in cli("restore", SAMPLE / "backup", tmp_path / "member.toml")
