"""An existing kazoo program, tested without Java. Run it with `pytest`."""

import time

import pytest
from kazoo.client import KazooClient, KazooState


class Registration:
    """The code under test: it keeps a service's address listed, and knows nothing of coordkit."""

    def __init__(self, zk, name, address):
        self.zk, self.path, self.address = zk, f"/services/{name}", address
        self.register()
        zk.add_listener(self.on_state)

    def register(self):
        if not self.zk.retry(self.zk.exists, self.path):
            self.zk.retry(self.zk.create, self.path, self.address, ephemeral=True, makepath=True)

    def on_state(self, state):
        if state == KazooState.CONNECTED:
            self.zk.handler.spawn(self.register)


@pytest.fixture
def zk(coord_ensemble):
    client = KazooClient(coord_ensemble.hosts)
    client.start()
    yield client
    client.stop()
    client.close()


def test_it_stays_listed_when_the_leader_crashes(coord_ensemble, zk):
    Registration(zk, "billing", b"10.0.0.7:80")
    coord_ensemble.crash(coord_ensemble.leader())
    assert zk.retry(zk.get, "/services/billing")[0] == b"10.0.0.7:80"


def test_it_registers_again_after_its_session_expires(coord_ensemble, zk):
    Registration(zk, "billing", b"10.0.0.7:80")
    first = zk.exists("/services/billing").ephemeralOwner
    coord_ensemble.expire(zk)
    deadline = time.monotonic() + 20
    while not (stat := zk.retry(zk.exists, "/services/billing")):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    assert stat.ephemeralOwner != first
