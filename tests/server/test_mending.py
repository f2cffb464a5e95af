"""Members mend themselves on real sockets and disks, however they are run."""

import contextlib
import urllib.request

import pytest

import coordkit
from coordkit import sync
from tests.admin.test_upgrade import Release
from tests.support.attached import attachers, members_of
from tests.support.operations import client
from tests.support.processes import PortReservations, ProcessEnsemble
from tests.support.releases import released_source
from tests.support.waiting import eventually

pytestmark = [pytest.mark.slow, pytest.mark.timeout(120)]


def damage(data_dir):
    log = max(data_dir.glob("log.*"))
    assert b"precious" in log.read_bytes()
    log.write_bytes(damaged := log.read_bytes().replace(b"precious", b"previous"))
    return log.name, damaged


def metrics(port):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{port}/metrics", timeout=10) as page:
        lines = page.read().decode().splitlines()
    return {name: float(value) for name, value in (line.split() for line in lines if line[0] != "#")}


@pytest.fixture
def ports():
    with contextlib.closing(PortReservations()) as reservations:
        yield reservations.take


def configs(way, directory, ports, **settings):
    addresses = {member: f"127.0.0.1:{ports()}" for member in (1, 2, 3)}
    return [
        coordkit.MemberConfig(
            data_dir=directory / str(member),
            tick=0.1,
            sync_limit=10,
            **settings,
            **{
                "peers": {"id": member, "peers": addresses},
                "discover": {"discover": list(addresses.values()), "peer_listen_address": own},
            }[way],
        )
        for member, own in addresses.items()
    ]


def test_a_served_member_waits_for_a_majority_of_the_last_release_and_then_rejoins(tmp_path):
    release = Release(released_source("0.2.0", tmp_path / "release"))
    with ProcessEnsemble(tmp_path, 3, autostart=False) as ensemble:
        ensemble.configure(1, [f"coordkit.metricsAddress=127.0.0.1:{(port := ensemble.free_port())}"])
        release.start(ensemble, 2, 3, wait=False)
        ensemble.start(1)
        with client(ensemble.host(1)) as zk:
            zk.create("/a", b"precious")
        ensemble.wait_until_serving(2, 3)
        ensemble.kill(1, 2)
        name, damaged = damage(ensemble.data_dir(1))
        ensemble.start(1, wait=False)
        eventually(lambda: "waits until a majority" in ensemble.log(1))
        assert (
            metrics(port)["coordkit_damaged"] == 1 and (ensemble.data_dir(1) / name).read_bytes() == damaged
        )
        release.start(ensemble, 2)
        ensemble.wait_until_serving(1)
        with client(ensemble.host(1)) as zk:
            assert zk.get("/a")[0] == b"precious"
        assert (ensemble.data_dir(1) / "set-aside.1" / name).read_bytes() == damaged
        now = metrics(port)
        assert now['coordkit_mends_total{remedy="rejoin"}'] == now["coordkit_set_aside_folders"] == 1
        assert not now["coordkit_damaged"] and "sets its files aside" in ensemble.log(1)


def test_an_embedded_member_rebuilds_a_flipped_tree_under_its_clients(tmp_path, ports, caplog):
    with contextlib.ExitStack() as stack:
        members = [stack.enter_context(sync.open_member(c)) for c in configs("peers", tmp_path, ports)]
        zk = stack.enter_context(members[0].client())
        zk.create("/a", b"precious")
        with zk.lock("/held") as held:
            driver = members[0]._host._service.driver
            driver.member.owner_lives = {7}.__contains__  # as an attached member would set it
            nodes = driver.member.machine.state.tree.nodes
            nodes[b"/a"] = nodes[b"/a"].replace(b"precious", b"previous")
            members[0].backup(tmp_path / "backup")
            members[0].ready(30)
            zk.set("/held", b"throughout", guard=held)
        assert zk.get("/a")[0] == b"precious" and b"precious" in (tmp_path / "backup").read_bytes()
        assert "rebuilds from its own disk" in caplog.text and driver.member.owner_lives(7)


def test_an_attached_member_with_discover_rejoins(tmp_path, ports):
    first, *others = configs("discover", tmp_path, ports)
    with contextlib.ExitStack() as stack:
        stack.enter_context(attachers(tmp_path))
        for config in others:
            stack.enter_context(sync.open_member(config))
        with sync.attach(first, connect_timeout=60) as zk:
            zk.create("/a", b"precious")
        eventually(lambda: not members_of(first.data_dir))
        name, damaged = damage(first.data_dir)
        with sync.attach(first, connect_timeout=60) as zk:
            assert zk.get("/a")[0] == b"precious"
            eventually((first.data_dir / "set-aside.1" / "why.txt").exists)
        assert (first.data_dir / "set-aside.1" / name).read_bytes() == damaged
