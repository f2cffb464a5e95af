"""From the first release to this one, on real processes. The release's source comes from git."""

import contextlib
import itertools
import os
import subprocess
import sys
import threading

import pytest

import coordkit
from coordkit import admin
from coordkit.wire import encode_requests
from coordkit.wire.codes import Op
from tests.admin.make_format_sample import fill
from tests.support.operations import CONFIG, LOGIN, cli, client, whole_tree, written_on
from tests.support.processes import ProcessEnsemble
from tests.support.releases import released_source
from tests.support.waiting import eventually

pytestmark = [pytest.mark.slow, pytest.mark.timeout(180)]


class Release:
    def __init__(self, source):
        self._source = str(source)

    def start(self, ensemble, *members, wait=True):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PYTHONPATH", self._source)
            ensemble.start(*members, wait=wait)

    def cli(self, *arguments, hosts):
        variables = {"PYTHONPATH": self._source, "COORDKIT_HOSTS": hosts, "COORDKIT_AUTH": ":".join(LOGIN[0])}
        command = [sys.executable, "-m", "coordkit", *map(str, arguments)]
        return subprocess.run(
            command, env=os.environ | variables, check=True, timeout=60, capture_output=True
        )


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return Release(released_source("0.1.0", tmp_path_factory.mktemp("release")))


def format_version(ensemble, member):
    return int.from_bytes((ensemble.data_dir(member) / "identity").read_bytes()[12:16])


@contextlib.contextmanager
def writing(hosts):
    """Yields the paths whose creation was acknowledged. It writes on through any pause."""
    acknowledged, stop = [], threading.Event()

    def write():
        for number in itertools.takewhile(lambda _: not stop.wait(0.005), range(100_000)):
            with contextlib.suppress(coordkit.ConnectionLoss, coordkit.OutcomeUnknownError):
                acknowledged.append(zk.create(f"/load/{number}", makepath=True))

    with client(hosts, timeout=60) as zk:
        writer = threading.Thread(target=write, daemon=True)
        writer.start()
        try:
            yield acknowledged
        finally:
            stop.set()
            writer.join(90)


def wait_for_more(acknowledged):
    goal = len(acknowledged) + 10
    eventually(lambda: len(acknowledged) >= goal)


def without_load(tree):
    return {path: node for path, node in tree.items() if path != "/" and not path.startswith("/load")}


@pytest.mark.parametrize("leader_first", [False, True])
def test_replacing_members_one_at_a_time_loses_nothing(release, tmp_path, leader_first):
    with ProcessEnsemble(tmp_path, 3, config=[*CONFIG, "snapCount=40"], autostart=False) as ensemble:
        release.start(ensemble, 1, 2, 3)
        assert format_version(ensemble, 1) == 1
        with client(ensemble.hosts, timeout=60) as zk, writing(ensemble.hosts) as acknowledged:
            fill(zk, "/old")
            before, session, leader = whole_tree(ensemble.hosts), zk.client_id, ensemble.leader()
            for member in sorted(ensemble.ids, key=lambda m: (m == leader) != leader_first):
                wait_for_more(acknowledged)  # so the member that was replaced first lags behind the second
                ensemble.terminate(member)
                ensemble.start(member, wait=False)
            ensemble.wait_until_serving()
            wait_for_more(acknowledged)
            assert zk.exists("/old/ephemeral") and zk.client_id == session
            assert without_load(whole_tree(ensemble.hosts)) == without_load(before)
        for member in ensemble.ids:
            assert written_on(ensemble.host(member)) >= set(acknowledged)

        ensemble.terminate(1)
        release.start(ensemble, 1, wait=False)  # it would skip the entries that it cannot read
        assert ensemble.wait_for_exit(1) and "its format version is 2" in ensemble.log(1)


def test_its_data_backups_and_dumps_open_whole(release, tmp_path):
    with ProcessEnsemble(tmp_path / "old", 1, config=CONFIG, autostart=False) as old:
        release.start(old, 1)
        with client(old.hosts) as zk:
            fill(zk, "/old")
            zk.create("/deep" * 30, bytes(100_000), makepath=True)
        before = whole_tree(old.hosts)
        release.cli("backup", tmp_path / "backup", hosts=old.hosts)
        (tmp_path / "dump").write_bytes(release.cli("dump", "/", hosts=old.hosts).stdout)
        old.kill(1)
        old.configure(1, ["coordkit.maxTreeBytes=1000", "coordkit.maxPathDepth=3"])
        old.start(1)
        assert whole_tree(old.hosts) == before
        with client(old.hosts) as zk, pytest.raises(coordkit.QuotaExceededError, match="max_tree_bytes"):
            zk.create("/more")

    restored = ProcessEnsemble(tmp_path / "restored", 1, config=CONFIG)
    cli("restore", tmp_path / "backup", restored.config_file(1))
    with restored:
        assert whole_tree(restored.hosts) == before

    with ProcessEnsemble(tmp_path / "loaded", 1, config=CONFIG) as loaded:
        cli("load", tmp_path / "dump", hosts=loaded.hosts)
        after = whole_tree(loaded.hosts)
    assert {path: (data, acl) for path, (data, _, acl) in after.items()} == {
        path: (data, acl) for path, (data, _, acl) in before.items()
    }


def test_a_log_with_a_reconfig_that_stopped_the_release_opens(release, tmp_path):
    with ProcessEnsemble(tmp_path, 1, config=CONFIG, autostart=False) as ensemble:
        release.start(ensemble, 1)
        poison = encode_requests.reconfig("server.4=[10.0.0.4%eth0]:2888:observer", None, None, -1)
        with client(ensemble.hosts, timeout=2) as zk:
            zk.create("/kept")
            with pytest.raises(coordkit.ZookeeperError):
                zk.request(Op.RECONFIG, poison)
        assert ensemble.wait_for_exit(1)
        assert admin.check(ensemble.data_dir(1)).problems == []
        ensemble.start(1)
        cli("members", "add", "--observer", f"4=127.0.0.1:{ensemble.free_port()}", hosts=ensemble.hosts)
        assert "/kept" in whole_tree(ensemble.hosts)
        assert "dropping a change of membership" in ensemble.log(1)
