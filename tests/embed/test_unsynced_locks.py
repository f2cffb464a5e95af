"""Which real members count as lone, and what a failed fsync does to their promise."""

import errno
from contextlib import closing

import pytest

from coordkit.base import lasting_promise
from coordkit.disk import files
from coordkit.embed.attach.directory import SharedDirectory
from coordkit.embed.attach.member_config import given_config
from coordkit.errors import MemberFailedError
from coordkit.server.driver import Driver
from coordkit.zab.interfaces import Epochs
from tests.support.attached import alone
from tests.support.processes import PortReservations


def is_lone(config, attached=True):
    with Driver(config, attached=attached) as driver:
        return driver.member.settings.lone


def test_only_an_attached_member_without_ports_is_lone(tmp_path):
    assert is_lone(given_config(SharedDirectory(tmp_path), None))
    assert not is_lone(alone(tmp_path), attached=False)
    with closing(PortReservations()) as ports:
        assert not is_lone(alone(tmp_path, client_address=f"127.0.0.1:{ports.take()}"))
        assert not is_lone(alone(tmp_path, peers={1: f"127.0.0.1:{ports.take()}"}))


@pytest.mark.parametrize("at_start", [False, True])
def test_a_failed_fsync_of_the_log_withdraws_the_promise(tmp_path, monkeypatch, at_start):
    def fail(file):
        raise OSError(errno.EIO, "Input/output error")

    (tmp_path / "attach").mkdir()
    with Driver(alone(tmp_path), attached=True) as driver:
        promise = tmp_path / "attach" / lasting_promise.make(tmp_path)
        driver._storage.write([Epochs(1, 0)])
        assert promise.exists()
        monkeypatch.setattr(files.RealFile, "sync", fail)
        if not at_start:
            with pytest.raises(OSError, match="Input/output"):
                driver._storage.write([Epochs(2, 0)])
    if at_start:
        with pytest.raises(MemberFailedError):
            is_lone(alone(tmp_path))
    assert not promise.exists()
