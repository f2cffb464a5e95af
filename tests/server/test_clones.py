"""Machines made from one image, on real sockets and disks."""

import shutil
from contextlib import ExitStack, closing

from coordkit import MemberConfig, sync
from tests.support.processes import PortReservations


def test_replicas_from_an_image_that_was_booted_once_found_an_ensemble(tmp_path):
    with closing(PortReservations()) as ports, ExitStack() as stack:
        addresses = [f"127.0.0.1:{ports.take()}" for _ in range(3)]

        def replica(name):
            timing = {"tick": 0.05, "sync_limit": 20, "init_limit": 200}
            return sync.open_member(MemberConfig(discover=addresses, data_dir=tmp_path / name, **timing))

        replica("image").close()
        assert (tmp_path / "image/identity").exists()
        for name in "abc":
            shutil.copytree(tmp_path / "image", tmp_path / name)
        members = [stack.enter_context(replica(name)) for name in "abc"]
        for member in members:
            member.ready(30)
        assert len({member.status().id for member in members}) == 3
