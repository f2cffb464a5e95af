"""A disk that holds one ensemble's data, pointed at another with the same key."""

import contextlib

import pytest

import coordkit
from coordkit import sync
from coordkit.server.tls.keygen import write_key_file
from tests.support.attached import attachers
from tests.support.operations import cli
from tests.support.processes import PortReservations
from tests.support.waiting import eventually


@pytest.mark.slow
@pytest.mark.timeout(120)
@pytest.mark.parametrize("way", ["attach", "open_member"])
def test_its_workers_do_not_use_the_other_ensemble(tmp_path, way):
    write_key_file(key := tmp_path / "key.pem")

    def config(name, own, discover):
        settings = {"tick": 0.1, "sync_limit": 10, "key_file": key, "data_dir": tmp_path / name}
        return coordkit.MemberConfig(
            discover=discover, peer_listen_address=own, voters=len(discover), **settings
        )

    with contextlib.ExitStack() as stack:
        ports = stack.enter_context(contextlib.closing(PortReservations()))
        stack.enter_context(attachers(tmp_path))
        own, partners = addresses = [f"127.0.0.1:{ports.take()}" for _ in range(2)]
        stray = config("stray", own, addresses)
        with sync.open_member(stray) as one, sync.open_member(config("partner", partners, addresses)):
            one.ready(60)
        production = stack.enter_context(sync.open_member(config("production", partners, [partners])))
        production.ready(60)
        if way == "attach":
            zk = stack.enter_context(sync.attach(stray, timeout=2))
        else:
            zk = stack.enter_context(stack.enter_context(sync.open_member(stray)).client(timeout=2))

        def advice():
            said = cli("status", "--discover", own, "--key-file", key, authority=False, code=6)
            return "another ensemble's data" in said and said

        said = eventually(advice)
        assert "coordkit set-aside" in said and "coordkit recover" not in said
        with pytest.raises(coordkit.CoordkitError):
            zk.create("/crossed")
        with production.client() as witness:
            assert not witness.exists("/crossed")
