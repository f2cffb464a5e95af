"""A member's data directory is copied, and both copies are started."""

import shutil

import pytest

from tests.support.operations import cli
from tests.support.processes import ProcessEnsemble
from tests.support.waiting import eventually


@pytest.mark.slow
def test_a_copy_does_not_serve_and_is_named_in_the_logs(tmp_path):
    with ProcessEnsemble(tmp_path, 3, config=["syncLimit=10"]) as ensemble:
        cli("status", hosts=f"{ensemble.host(1)},localhost:{ensemble.ports[1]}")
        ensemble.terminate(1)
        copy = ensemble.add()
        shutil.copytree(ensemble.data_dir(1), ensemble.data_dir(copy), dirs_exist_ok=True)
        lines = ensemble.config_file(copy).read_text().splitlines()
        own = [line.replace("server.4=", "server.1=") for line in lines if not line.startswith("server.1=")]
        ensemble.config_file(copy).write_text("\n".join(own))
        ensemble.start(1)
        ensemble.start(copy, wait=False)
        eventually(lambda: "has moved or is a copy" in ensemble.log(copy))
        eventually(lambda: "two processes run as member 1" in ensemble.log(ensemble.leader()))
        rows = cli("status", "--json", hosts=f"{ensemble.host(1)},{ensemble.host(copy)}", code=1)
        assert [bool(row["problem"]) for row in rows] == [False, True]
