"""Real Apache ZooKeeper processes on free loopback ports, from Debian's `zookeeper` package."""

import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from tests.support.processes import PortReservations, four_letter_word

JARS = Path("/usr/share/java")
ZOOKEEPER_JARS = ("zookeeper", "slf4j-nop")
CURATOR_JARS = (*ZOOKEEPER_JARS, "curator-client", "curator-framework", "curator-recipes", "guava")


def require_java(jars=ZOOKEEPER_JARS):
    """The class path for `jars`. Without them the test is skipped, or fails under COORDKIT_REQUIRE_JAVA."""
    paths = [JARS / f"{name}.jar" for name in jars]
    missing = [str(path) for path in paths if not path.exists()] + ([] if shutil.which("java") else ["java"])
    if missing:
        give_up = pytest.fail if os.environ.get("COORDKIT_REQUIRE_JAVA") else pytest.skip
        give_up(f"needs Debian's zookeeper and libcurator-recipes-java; missing: {', '.join(missing)}")
    return os.pathsep.join(map(str, paths))


class JavaEnsemble:
    """`with JavaEnsemble(tmp_path, 3) as ensemble:` starts members 1 to 3 and waits until all serve.

    `config` holds extra zoo.cfg lines, which override the defaults; `properties` holds JVM properties.
    """

    def __init__(self, directory, size=1, *, config=(), properties=None, jvm_options=("-Xmx256m",)):
        self._class_path = require_java()
        self._options = [*jvm_options, *(f"-D{key}={value}" for key, value in (properties or {}).items())]
        self._processes = {}
        self.directory = Path(directory)
        self.ids = list(range(1, size + 1))
        self._reservations = PortReservations()
        ports = iter(self._reservations.take, None)
        self.ports = {member: next(ports) for member in self.ids}
        self.server_lines = {
            member: f"server.{member}=127.0.0.1:{next(ports)}:{next(ports)};127.0.0.1:{self.ports[member]}"
            for member in self.ids
        }
        for member in self.ids:
            self._configure(member, config)

    def _configure(self, member, config):
        home = self.directory / str(member)
        home.mkdir(parents=True)
        (home / "myid").write_text(f"{member}\n")
        lines = [
            "tickTime=200",
            "initLimit=50",
            "syncLimit=25",
            "maxSessionTimeout=60000",
            "maxClientCnxns=0",
            f"dataDir={home}",
            f"clientPort={self.ports[member]}",
            "clientPortAddress=127.0.0.1",
            "admin.enableServer=false",
            "4lw.commands.whitelist=*",
            *(self.server_lines.values() if len(self.ids) > 1 else ()),
            *config,
        ]
        (home / "zoo.cfg").write_text("\n".join(lines) + "\n")

    def __enter__(self):
        try:
            self.start(*self.ids)
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *exc_info):
        self.close()

    @property
    def hosts(self):
        return ",".join(map(self.host, self.ids))

    def host(self, member):
        return f"127.0.0.1:{self.ports[member]}"

    def pid(self, member):
        return self._processes[member].pid

    def start(self, *members, wait=True):
        for member in members:
            home = self.directory / str(member)
            main = "org.apache.zookeeper.server.quorum.QuorumPeerMain"
            command = ["java", *self._options, "-cp", self._class_path, main, str(home / "zoo.cfg")]
            with (home / "output.txt").open("ab") as output:
                self._processes[member] = subprocess.Popen(command, stdout=output, stderr=output)
        if wait:
            self.wait_until_serving(*members)

    def stop(self, member):
        """SIGTERM."""
        self._processes[member].terminate()
        self._processes.pop(member).wait(30)

    def kill(self, member):
        """SIGKILL."""
        self._processes[member].kill()
        self._processes.pop(member).wait(30)

    def close(self):
        for member in list(self._processes):
            self.kill(member)
        self._reservations.close()

    def command(self, member, word):
        """The answer to a four-letter word; empty while the member does not answer."""
        return four_letter_word(self.ports[member], word)

    def mode(self, member):
        """leader, follower, observer, standalone, read-only, or None while it does not serve."""
        _, found, rest = self.command(member, "srvr").partition("Mode: ")
        return rest.split()[0] if found else None

    def wait_until_serving(self, *members, timeout=60):
        deadline = time.monotonic() + timeout
        for member in members or list(self._processes):
            while self.mode(member) in (None, "read-only"):
                if self._processes[member].poll() is not None or time.monotonic() > deadline:
                    output = (self.directory / str(member) / "output.txt").read_text()
                    raise RuntimeError(f"ZooKeeper member {member} did not start serving:\n{output}")
                time.sleep(0.05)

    def leader(self, timeout=60):
        """The id of the leader, once there is one."""
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            for member in self._processes:
                if self.mode(member) in ("leader", "standalone"):
                    return member
            time.sleep(0.05)
        raise TimeoutError("ZooKeeper elected no leader")
