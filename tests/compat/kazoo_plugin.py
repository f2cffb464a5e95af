"""A pytest plugin for kazoo's own tests: it gives them three coordkit processes as their cluster."""

import sys
import types
from pathlib import Path

import pytest
import trustme
from kazoo.protocol.connection import ConnectionHandler

from tests.support.processes import ProcessEnsemble
from tests.support.tls import secure_port_lines
from tests.support.waiting import eventually

LEFT_OUT = {
    "test_no_super_auth",  # asks for a member at a fixed port, which a faulty server would dial
}
CONFIG = (
    "readonlymode.enabled=true",
    "reconfigEnabled=true",
    # The super user that kazoo's harness gives to Java as a property.
    "DigestAuthenticationProvider.superDigest=super:D/InIHSb7yEEbrWz8b9l71RjZJU=",
)


class Server:
    def __init__(self, ensemble, member, secure_port):
        self._ensemble, self._member = ensemble, member
        self.address = ensemble.host(member)
        self.secure_address = f"127.0.0.1:{secure_port}"

    @property
    def running(self):
        return self._member in self._ensemble.running

    def run(self):
        if not self.running:
            self._ensemble.start(self._member)

    def stop(self):
        assert self._ensemble.terminate(self._member) == 0


class Cluster(list):
    """Stands in for kazoo.testing.common.ZookeeperCluster."""

    def __init__(self, ensemble):
        super().__init__()
        self._ensemble = ensemble
        self._authority = trustme.CA()
        self._client_certificate = self._authority.issue_cert("client")
        for member in ensemble.ids:
            port = ensemble.free_port()
            ensemble.configure(member, secure_port_lines(ensemble.directory, self._authority, port))
            self.append(Server(ensemble, member, port))

    def configured(self, jaas_config=None, **java_settings):
        """kazoo asks for a new cluster whenever a test needs other settings."""
        if jaas_config:
            ensemble = self._ensemble
            ensemble.kill(*ensemble.running)
            (jaas := ensemble.directory / "jaas.conf").write_text(jaas_config)
            for member in ensemble.ids:
                ensemble.configure(member, [f"coordkit.jaasFile={jaas}"])
        return self

    def get_ssl_client_configuration(self):
        client = self._client_certificate
        return {
            "client_key": client.private_key_pem.bytes(),
            "client_cert": client.cert_chain_pems[0].bytes(),
            "ca_cert": self._authority.cert_pem.bytes(),
        }

    def start(self):
        self._ensemble.start(*(m for m in self._ensemble.ids if m not in self._ensemble.running))

    def terminate(self):
        """kazoo calls this after every class. Each test has its own chroot, so the members stay up."""

    def get_logs(self):
        return self._ensemble.logs().splitlines()


def pytest_addoption(parser):
    parser.addoption("--cluster-dir", type=Path)


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    ensemble = ProcessEnsemble(config.getoption("cluster_dir"), 3, config=CONFIG)
    config.add_cleanup(ensemble.close)
    common = sys.modules["kazoo.testing.common"] = types.ModuleType("kazoo.testing.common")
    common.ZookeeperCluster = Cluster(ensemble).configured


def pytest_collection_modifyitems(items):
    """Keep the tests that use the cluster. Some of the others dial or resolve fixed addresses."""
    from kazoo.testing import KazooTestHarness

    items[:] = [
        item
        for item in items
        if item.cls
        and issubclass(item.cls, KazooTestHarness)
        and not {item.cls.__name__, item.name} & LEFT_OUT
    ]


@pytest.fixture(autouse=True)
def refuse_a_login_only_once_start_has_woken(request, monkeypatch):
    """kazoo wakes `start()` before it logs in, and reports a refusal that comes first as a timeout."""
    if request.path.name == "test_sasl.py" and request.node.name.startswith("test_invalid_"):
        log_in = ConnectionHandler._authenticate_with_sasl

        def log_in_later(connection, *arguments):
            eventually(lambda: connection.client._queue, "the request with which start() checks its chroot")
            log_in(connection, *arguments)

        monkeypatch.setattr(ConnectionHandler, "_authenticate_with_sasl", log_in_later)
