from contextlib import ExitStack

import psutil
import pytest

from tests.support import raw
from tests.support.processes import ProcessEnsemble


class CappedEnsemble(ProcessEnsemble):
    """Members that die of MemoryError when they outgrow a cap, and can say how far they grew."""

    def limit(self, member, kind, value):
        if not hasattr(psutil.Process, "rlimit"):
            pytest.skip("only Linux can set the limits of a running process")
        psutil.Process(self.pid(member)).rlimit(kind, (value, value))

    def allow_growth(self, megabytes, *members):
        resource = pytest.importorskip("resource")
        for member in members or self.running:
            used = psutil.Process(self.pid(member)).memory_info().data
            self.limit(member, resource.RLIMIT_DATA, used + (megabytes << 20))

    def resident_megabytes(self, member):
        return psutil.Process(self.pid(member)).memory_info().rss / 2**20

    def metric(self, member, name):
        lines = dict(line.split("\t") for line in self.command(member, "mntr").splitlines() if "\t" in line)
        return int(lines.get(f"zk_{name}", -1))


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def serve(tmp_path, stack):
    """Starts processes, which must all get through the test without a traceback."""
    started = []

    def start(size=1, *config):
        started.append(stack.enter_context(CappedEnsemble(tmp_path, size, config=config)))
        return started[-1]

    yield start
    for ensemble in started:
        print(ensemble.logs())
        assert not any("Traceback" in ensemble.log(member) for member in ensemble.ids)


@pytest.fixture
def connect(stack):
    return lambda port, **options: stack.enter_context(raw.RawClient(port, **options))
