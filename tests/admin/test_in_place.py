"""`recover` and `set-aside` on a member's own directory."""

import contextlib
import os
import time
from random import Random

import pytest

import coordkit
from coordkit import admin
from coordkit.admin.recovering import recover_in_place
from coordkit.admin.stored import read_member
from coordkit.errors import DamagedDataError, StartupError
from coordkit.server.restore_marker import refuse_if_marked
from coordkit.sim.process import Crash
from tests.member.test_mending import files, snapshot, with_data
from tests.server.test_mending import configs as three_configs
from tests.support.operations import cli
from tests.support.processes import PortReservations
from tests.support.scenarios import at_every_disk_step, crash_at_step, create


def contents(*directories):
    paths = (path for directory in directories for path in directory.iterdir() if path.is_file())
    return {path.name: path.read_bytes() for path in paths if path.name not in ("lock", "why.txt")}


@pytest.fixture(params=["one directory", "the log apart"])
def survivor(request, tmp_path, monkeypatch):
    """Its settings are in the environment too."""
    monkeypatch.setattr("coordkit.admin.restoring.use_up_the_second", lambda now: None)
    variables = {"ID": 1, "PEERS": "1=127.0.0.1:0", "DATA_DIR": tmp_path / "data"}
    if request.param == "the log apart":
        variables["LOG_DIR"] = tmp_path / "log"
    for name, value in variables.items():
        monkeypatch.setenv(f"COORDKIT_{name}", str(value))
    config = coordkit.MemberConfig.from_env()
    with coordkit.sync.open_member(config) as member, member.client() as zk:
        zk.create("/kept", b"precious")
    return config


def directories(config, folder=""):
    return [directory / folder for directory in (config.data_dir, config.log_dir) if directory]


def test_one_command_recovers_in_place_and_keeps_the_old_files(survivor):
    before, old = contents(*directories(survivor)), cli("check", "--json")["contents"]
    assert str(survivor.data_dir / "before-recovery.1") in cli("recover")
    assert contents(*directories(survivor, "before-recovery.1")) == before
    assert admin.check(*directories(survivor, "before-recovery.1")).contents.zxid == old["zxid"]
    with coordkit.sync.open_member(survivor) as member, member.client() as zk:
        assert zk.get("/kept")[0] == b"precious" and member.status().ensemble_id != old["ensemble_id"]


def test_the_configuration_may_be_a_file(survivor, tmp_path):
    log_dir = f"log_dir = '{survivor.log_dir}'" if survivor.log_dir else ""
    (tmp_path / "m.toml").write_text(f"id = 1\npeers = '1=127.0.0.1:0'\ndata_dir = 'data'\n{log_dir}")
    cli("recover", tmp_path / "m.toml")
    assert cli("recover", survivor.data_dir, tmp_path / "m.toml", "--json")["old_files"].endswith(".2")


def test_a_running_member_and_damaged_files_are_left_alone(survivor):
    with coordkit.sync.open_member(survivor):
        for work in lambda: admin.recover(survivor.data_dir, survivor), lambda: admin.set_aside(survivor):
            with pytest.raises(StartupError, match="in use"):
                work()
    log = directories(survivor)[-1] / "log.0000000000"
    log.write_bytes(log.read_bytes().replace(b"precious", b"previous"))
    before = contents(*directories(survivor))
    with pytest.raises(DamagedDataError):
        admin.recover(survivor.data_dir, survivor)
    assert contents(*directories(survivor)) == before


def test_files_that_were_set_aside_can_be_recovered_from(survivor):
    before = contents(*directories(survivor))
    assert "set-aside.1" in cli("set-aside") and "no files" in cli("set-aside")
    old_data, *old_log = directories(survivor, "set-aside.1")
    assert contents(old_data, *old_log) == before and not contents(*directories(survivor))
    cli("recover", old_data, *(f"--log-dir={directory}" for directory in old_log))
    with coordkit.sync.open_member(survivor) as member, member.client() as zk:
        assert zk.get("/kept")[0] == b"precious"


def test_three_peers_go_on_from_one_survivor(tmp_path):
    def start(stack):
        members = [stack.enter_context(coordkit.sync.open_member(config)) for config in configs]
        for member in members:
            member.ready(30)
        return stack.enter_context(members[-1].client())

    with contextlib.closing(PortReservations()) as ports:
        configs = three_configs("peers", tmp_path, ports.take)
        with contextlib.ExitStack() as stack:
            start(stack).create("/kept")
        survivor = max(configs, key=lambda config: admin.check(config.data_dir).contents.zxid)
        admin.recover(survivor.data_dir, survivor)
        assert all(admin.set_aside(config) for config in configs if config is not survivor)
        with contextlib.ExitStack() as stack:
            assert start(stack).exists("/kept")


def test_after_a_power_cut_at_any_step_it_is_run_again():
    def trial(step, seed):
        scenario = with_data(seed=seed)
        snapshot(scenario, 3)
        create(scenario, 3, "/y")
        scenario.cluster.crash(3)
        process, before = scenario.cluster.processes[3], files(scenario, 3)
        disk = process.disk
        disk.lose_power(Random(seed), 1.0)
        arguments = disk.data, disk.logs, 3, process.settings.servers, time.time(), os.urandom
        crash_at_step(scenario, 3, step)
        try:
            recover_in_place(*arguments)
        except Crash:
            disk.lose_power(Random(seed), 0.5)
        else:
            return False
        disk.before_step = None
        try:
            refuse_if_marked(disk.data)
            assert b"/y" in read_member(disk.data, disk.logs).state.tree.nodes  # as it was, or recovered
        except StartupError:
            pass
        recover_in_place(*arguments)
        refuse_if_marked(disk.data)
        assert b"/y" in read_member(disk.data, disk.logs).state.tree.nodes
        assert files(scenario, 3, "before-recovery.1/") == before
        return True

    at_every_disk_step(trial, at_least=30)
