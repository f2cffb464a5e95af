import contextlib
import subprocess
import sys
import uuid

import pytest
from click.testing import CliRunner
from kazoo.client import KazooClient

from coordkit.cli import main
from tests.support.java import JavaEnsemble
from tests.support.processes import ProcessEnsemble

CONFIG = ["extendedTypesEnabled=true"]
SWEEPS = {"znode.container.checkIntervalMs": 500}


@pytest.fixture(scope="session")
def coordkit_server(tmp_path_factory):
    config = [*CONFIG, *(f"{name}={value}" for name, value in SWEEPS.items())]
    with ProcessEnsemble(tmp_path_factory.mktemp("coordkit"), 1, config=config) as ensemble:
        yield ensemble


@pytest.fixture(scope="session")
def zookeeper_server(tmp_path_factory):
    with JavaEnsemble(tmp_path_factory.mktemp("zookeeper"), 1, config=CONFIG, properties=SWEEPS) as ensemble:
        yield ensemble


@pytest.fixture(params=["coordkit", pytest.param("zookeeper", marks=[pytest.mark.java, pytest.mark.slow])])
def server(request):
    return request.getfixturevalue(f"{request.param}_server")


@pytest.fixture
def open_area():
    """A fresh chroot on a server: its connect string, and kazoo as an independent witness."""
    with contextlib.ExitStack() as stack:

        def open_area(server):
            chroot = f"/{uuid.uuid4().hex}"
            witness = KazooClient(server.hosts)
            witness.start()
            stack.callback(witness.close)
            stack.callback(witness.stop)
            witness.chroot = witness.create(chroot)
            return server.hosts + chroot, witness

        yield open_area


@pytest.fixture
def area(server, open_area, monkeypatch):
    hosts, witness = open_area(server)
    monkeypatch.setenv("COORDKIT_HOSTS", hosts)
    return witness


@pytest.fixture
def cli():
    """Run a command in this process, and check its exit code."""

    def run(*arguments, code=0, **options):
        runner = CliRunner()
        runner.mix_stderr = False  # click 8.1 mixes it into stdout
        result = runner.invoke(main, list(map(str, arguments)), catch_exceptions=False, **options)
        assert result.exit_code == code, result.output
        return result

    return run


@pytest.fixture
def spawn():
    """Run a command as a process of its own."""
    with contextlib.ExitStack() as stack:

        def spawn(*arguments, **options):
            pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
            command = [sys.executable, "-m", "coordkit", *map(str, arguments)]
            process = stack.enter_context(subprocess.Popen(command, text=True, **pipes | options))
            stack.callback(process.kill)
            return process

        yield spawn
