import contextlib

import pytest

import coordkit
from tests.support.processes import PortReservations


@pytest.fixture(params=[False, True], ids=["thread", "process"])
def process(request):
    return request.param


@pytest.fixture
def free_port():
    with contextlib.closing(PortReservations()) as reservations:
        yield reservations.take


@pytest.fixture
def lone(tmp_path):
    return coordkit.MemberConfig(id=1, peers={1: "127.0.0.1:0"}, data_dir=tmp_path / "data")


@pytest.fixture
def three(tmp_path, free_port):
    peers = {n: f"127.0.0.1:{free_port()};{free_port()}" for n in (1, 2, 3)}
    return [coordkit.MemberConfig(id=n, peers=peers, data_dir=tmp_path / str(n)) for n in peers]
