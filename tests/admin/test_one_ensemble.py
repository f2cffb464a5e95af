"""Real members that lose their disks, and restart with the configuration that they always had."""

import pytest

from tests.support.operations import CONFIG, cli, client
from tests.support.processes import ProcessEnsemble
from tests.support.waiting import eventually


def wipe(ensemble, *members):
    ensemble.kill(*members)
    for member in members:
        for path in ensemble.data_dir(member).iterdir():
            if path.name != "myid":
                path.unlink()


@pytest.mark.slow
def test_two_empty_members_wait_for_the_survivor_and_name_it(tmp_path):
    with ProcessEnsemble(tmp_path, 3) as ensemble:
        with client(ensemble.host(1)) as zk:
            zk.create("/kept")
        ensemble.pause(1)
        wipe(ensemble, 2, 3)
        ensemble.start(2, 3, wait=False)
        waiting = f"has no answer from member 1 at 127.0.0.1:{ensemble.peer_ports[1]}"
        eventually(lambda: waiting in ensemble.log(2) and waiting in ensemble.log(3))
        cli("status", hosts=f"{ensemble.host(2)},{ensemble.host(3)}", code=6)
        ensemble.resume(1)
        eventually(lambda: "may lack acknowledged writes" in ensemble.log(2))
        ensemble.kill(1, 2, 3)
        cli("recover", ensemble.config_file(1))
        ensemble.start(1, 2, 3)
        with client(ensemble.host(2)) as zk:
            assert zk.exists("/kept")


@pytest.mark.slow
def test_a_wiped_founder_whose_peers_name_only_itself_rejoins(tmp_path):
    with ProcessEnsemble(tmp_path, 1, config=CONFIG) as ensemble:
        new = [ensemble.add(config=["coordkit.join=false"]) for _ in range(2)]
        ensemble.start(*new)
        cli("members", "add", *map(ensemble.server_lines.get, new), hosts=ensemble.host(1))
        with client(ensemble.host(1)) as zk:
            zk.create("/kept")
        wipe(ensemble, 1)
        assert "server.2" not in ensemble.config_file(1).read_text()
        ensemble.start(1)
        with client(ensemble.host(1)) as zk:
            assert zk.exists("/kept")
