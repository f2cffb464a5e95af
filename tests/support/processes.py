"""Real `coordkit serve` processes on loopback ports."""

import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import filelock

from tests.support import posix
from tests.support.waiting import eventually

# Below the ranges from which Linux, macOS and Windows pick ports for bind(0) and connect().
_PORTS = range(15_000, 32_000)
_SERVING = ("leader", "follower", "observer", "standalone")
_USER = os.getuid() if os.name == "posix" else "own"  # Windows gives each user a temporary folder


class PortReservations:
    """Ports that stay ours while nothing listens on them, against the kernel and other test processes."""

    def __init__(self):
        self._locks = []
        self._directory = Path(tempfile.gettempdir()) / f"coordkit-test-ports-{_USER}"
        self._directory.mkdir(exist_ok=True)

    def take(self):
        for port in random.SystemRandom().sample(_PORTS, 200):
            lock = filelock.FileLock(self._directory / str(port), blocking=False, thread_local=False)
            try:
                lock.acquire()
                socket.create_server(("127.0.0.1", port)).close()
            except OSError:  # filelock.Timeout is one
                lock.release()
            else:
                self._locks.append(lock)
                return port
        raise RuntimeError("no free port")

    def close(self):
        while self._locks:
            self._locks.pop().release()


def four_letter_word(port, word, timeout=2):
    """The answer from a loopback port; empty while nothing answers."""
    try:
        with socket.create_connection(("127.0.0.1", port), timeout=timeout) as link:
            link.sendall(word.encode())
            return b"".join(iter(lambda: link.recv(65536), b"")).decode()
    except OSError:
        return ""


class ServerProcesses:
    """Starts, watches and ends one process for each member. A subclass configures them."""

    def __init__(self, directory, *, autostart=True):
        self.directory = Path(directory)
        self.ids = []
        self.ports = {}
        self._autostart = autostart
        self._processes = {}
        self._paused = set()
        self._reservations = PortReservations()

    def _command_line(self, member):
        raise NotImplementedError

    def config_file(self, member):
        return self.directory / str(member) / "zoo.cfg"

    def __enter__(self):
        try:
            if self._autostart:
                self.start(*self.ids)
        except BaseException as error:
            self.__exit__(type(error), error, None)
            raise
        return self

    def __exit__(self, kind, error, traceback):
        self.close()
        if error is not None:
            error.add_note(self.logs())

    def free_port(self):
        """A port that is reserved until the ensemble closes, for secureClientPort and the like."""
        return self._reservations.take()

    def log_file(self, member):
        return self.directory / str(member) / "output.txt"

    @property
    def hosts(self):
        return ",".join(map(self.host, self.ids))

    def host(self, member):
        return f"127.0.0.1:{self.ports[member]}"

    def pid(self, member):
        return self._processes[member].pid

    @property
    def running(self):
        """The members that were started, and neither stopped nor paused."""
        return [member for member in self._processes if member not in self._paused]

    def start(self, *members, wait=True):
        for member in members:
            assert member not in self._processes, f"member {member} is already running"
            with self.log_file(member).open("ab") as log:
                self._processes[member] = subprocess.Popen(
                    self._command_line(member), stdin=subprocess.DEVNULL, stdout=log, stderr=log
                )
        if wait:
            self.wait_until_serving(*members)

    def kill(self, *members):
        """SIGKILL, to all of them before waiting for any."""
        for member in members:
            self._processes[member].kill()
        for member in members:
            self.wait_for_exit(member)

    def terminate(self, member):
        """SIGTERM. Returns the exit code."""
        posix.skip_elsewhere()
        self._processes[member].terminate()
        self.resume(member)
        return self.wait_for_exit(member)

    stop = terminate

    def wait_for_exit(self, member, timeout=30):
        code = self._processes[member].wait(timeout)
        del self._processes[member]
        self._paused.discard(member)
        return code

    def pause(self, member):
        posix.skip_elsewhere()
        self._processes[member].send_signal(signal.SIGSTOP)
        self._paused.add(member)

    def resume(self, member):
        self._processes[member].send_signal(signal.SIGCONT)
        self._paused.discard(member)

    def close(self):
        self.kill(*self._processes)
        self._reservations.close()

    def command(self, member, word):
        return four_letter_word(self.ports[member], word)

    def mode(self, member):
        """leader, follower, observer, standalone, read-only, or None while it does not serve."""
        _, found, rest = self.command(member, "srvr").partition("Mode: ")
        return rest.split()[0] if found else None

    def wait_until_serving(self, *members, timeout=60):
        members = members or self.running
        self._poll(
            lambda: all(self.mode(m) in _SERVING for m in members), f"members {members} to serve", timeout
        )

    def leader(self, timeout=60):
        """The id of the leader, once exactly one running member says that it leads."""

        def sole_leader():
            leaders = [member for member in self.running if self.mode(member) in ("leader", "standalone")]
            return leaders[0] if len(leaders) == 1 else None

        return self._poll(sole_leader, "a leader", timeout)

    def _poll(self, condition, what, timeout):
        def check():
            if result := condition():
                return result
            for member, process in self._processes.items():
                if process.poll() is not None:
                    raise RuntimeError(
                        f"member {member} exited with {process.returncode}, waiting for {what}"
                    )
            return None

        return eventually(check, what, timeout)

    def log(self, member):
        path = self.log_file(member)
        return path.read_text(errors="replace") if path.exists() else ""

    def logs(self, lines=40):
        tails = {member: self.log(member).splitlines()[-lines:] for member in self.ids}
        return "\n".join("\n".join([f"--- member {member} ---", *tail]) for member, tail in tails.items())


class ProcessEnsemble(ServerProcesses):
    """`with ProcessEnsemble(tmp_path, 3) as ensemble:` starts members 1 to 3 and waits until all serve.

    Observers take the ids after the voters. `config` holds extra zoo.cfg lines, which replace the defaults;
    it may be a function of the member's id. With `autostart=False` the test starts the members itself.
    An exception that leaves the block carries the end of each member's log.
    """

    def __init__(self, directory, size=3, *, observers=0, config=(), autostart=True, module="coordkit"):
        super().__init__(directory, autostart=autostart)
        self.peer_ports = {}
        self.server_lines = {}
        self._config = config
        self._module = module
        for index in range(size + observers):
            self._allocate(observer=index >= size)
        for member in self.ids:
            self.configure(member)

    def _command_line(self, member):
        return [sys.executable, "-m", self._module, "serve", str(self.config_file(member))]

    def _allocate(self, observer):
        member = len(self.ids) + 1
        self.ids.append(member)
        self.ports[member], self.peer_ports[member] = self.free_port(), self.free_port()
        peer, kind = self.peer_ports[member], "observer" if observer else "participant"
        self.server_lines[member] = f"server.{member}=127.0.0.1:{peer}:0:{kind};{self.host(member)}"
        return member

    def configure(self, member, config=()):
        """Write a member's zoo.cfg and myid, with all the server lines so far."""
        self.data_dir(member).mkdir(parents=True, exist_ok=True)
        (self.data_dir(member) / "myid").write_text(f"{member}\n")
        lines = [
            "tickTime=200",
            "initLimit=50",
            "syncLimit=25",
            "maxSessionTimeout=60000",
            "maxClientCnxns=0",
            "4lw.commands.whitelist=*",
            f"dataDir={self.data_dir(member)}",
            *self.server_lines.values(),
            *(self._config(member) if callable(self._config) else self._config),
            *config,
        ]
        by_key = {line.partition("=")[0]: line for line in lines}
        self.config_file(member).write_text("\n".join(by_key.values()) + "\n")

    def add(self, *, observer=False, config=()):
        """Configure a member that joins, and return its id. The test starts it and changes the membership."""
        member = self._allocate(observer)
        self.configure(member, ["coordkit.join=true", *config])
        return member

    def data_dir(self, member):
        return self.directory / str(member) / "data"
