"""Members of 0.2.0 and of this release in one ensemble, on real processes."""

import shutil
from contextlib import ExitStack
from itertools import permutations

import pytest

from tests.admin.test_upgrade import Release
from tests.support.operations import CONFIG, cli, client, under_load, whole_tree, written_on
from tests.support.processes import ProcessEnsemble
from tests.support.releases import released_source

pytestmark = [pytest.mark.slow, pytest.mark.timeout(240)]

WAY_BACK_OPEN = [*CONFIG, "coordkit.rulesVersion=2", "snapCount=200", "syncLimit=10"]


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return Release(released_source("0.2.0", tmp_path_factory.mktemp("release")))


@pytest.mark.parametrize("founders", ["0.2.0", "this release"])
def test_each_member_changes_its_release_and_goes_back_under_load(release, tmp_path, founders):
    with ProcessEnsemble(tmp_path, 3, config=WAY_BACK_OPEN, autostart=False) as ensemble:
        starts = [lambda *members: release.start(ensemble, *members), ensemble.start]
        first, second = starts if founders == "0.2.0" else reversed(starts)
        first(1, 2, 3)
        with under_load(ensemble.hosts, timeout=60) as load:
            # The leader goes first one way and last the other, so each release leads and follows the other.
            for start, leader_last in (second, False), (first, True):
                leader = ensemble.leader()
                for member in sorted(ensemble.ids, key=lambda m: (m == leader) == leader_last):
                    ensemble.terminate(member)
                    start(member)
                    load.wait_for_progress()
        for member in ensemble.ids:
            assert written_on(ensemble.host(member)) == load.acknowledged()
            assert "Traceback" not in ensemble.log(member)


def test_a_mixed_ensemble_is_founded_and_replaces_a_disk(release, tmp_path):
    with ProcessEnsemble(tmp_path, 3, config=WAY_BACK_OPEN, autostart=False) as ensemble:
        release.start(ensemble, 1, wait=False)
        ensemble.start(2, 3)
        with under_load(ensemble.hosts, timeout=60) as load:
            ensemble.terminate(1)
            shutil.rmtree(ensemble.data_dir(1))
            ensemble.configure(1)
            release.start(ensemble, 1)
            ensemble.terminate(ensemble.leader())
        assert written_on(ensemble.host(1)) == load.acknowledged()


def test_a_sync_is_fresh_on_each_member_whichever_release_leads(release, tmp_path):
    with (
        ProcessEnsemble(tmp_path, 3, config=WAY_BACK_OPEN, autostart=False) as ensemble,
        ExitStack() as stack,
    ):
        release.start(ensemble, 1, wait=False)
        ensemble.start(2, 3)
        clients = [stack.enter_context(client(ensemble.host(member))) for member in ensemble.ids]
        for leader in 1, 3:
            cli("hand-over", leader, hosts=ensemble.hosts)
            for writer, reader in permutations(clients, 2):
                path = writer.create("/node-", sequence=True)
                assert reader.exists(path, linearizable=True)
        assert not any("closed the peer link" in ensemble.log(member) for member in ensemble.ids)


def test_what_the_release_restored_and_never_started_serves(release, tmp_path):
    with ProcessEnsemble(tmp_path / "lost", 1, config=WAY_BACK_OPEN) as lost:
        with client(lost.hosts) as zk:
            zk.create("/kept")
        cli("backup", tmp_path / "backup", hosts=lost.hosts)
    restored = ProcessEnsemble(tmp_path / "restored", 3, config=CONFIG)
    release.cli("restore", tmp_path / "backup", restored.config_file(2), hosts=restored.hosts)
    with restored:
        assert all("/kept" in whole_tree(restored.host(member)) for member in restored.ids)
