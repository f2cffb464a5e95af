"""A member in a child process, and the parent's end of it.

The parent writes the configuration as one line of JSON to the child's input, then an empty line for each
status that it wants. The end of the input stops the child, so it cannot outlive its parent. The child's
output is a line of JSON for each call on its listener and for each log record.
"""

import gc
import json
import logging
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import IO

import cattrs

from coordkit import errors
from coordkit.base import launcher
from coordkit.base.forks import kept_from_forks
from coordkit.embed.background import STOP_SECONDS, as_failure, logger
from coordkit.embed.service import Endpoints, RunnerListener, Service
from coordkit.errors import MemberFailedError
from coordkit.member.status import MemberStatus
from coordkit.server.config import MemberConfig
from coordkit.server.own_process import raise_descriptor_limit

MAX_UNSENT_LOG_RECORDS = 1000


class ChildService:
    """Stands in for a Service that runs in a child process."""

    def __init__(self, config: MemberConfig, listener: RunnerListener) -> None:
        self._config = config
        self._listener = listener
        self._lock = threading.RLock()  # a signal handler may call `stop` from within `ask_status`
        self._process = os.getpid()
        self._stopping = False
        self._child: subprocess.Popen[bytes] | None = None

    @property
    def pid(self) -> int | None:
        return self._child.pid if self._child else None

    def run(self) -> None:
        try:
            self._supervise(self._spawn())
        except Exception as error:
            self._listener.ended(error)
        else:
            self._listener.ended(None)

    def _spawn(self) -> subprocess.Popen[bytes]:
        # Unbuffered, or a forked child would inherit the lock of a buffer that is in use.
        return launcher.start(__name__, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def _supervise(self, child: subprocess.Popen[bytes]) -> None:
        assert child.stdin and child.stdout
        pipes = child.stdin, child.stdout
        with child, kept_from_forks(lambda: [pipe.fileno() for pipe in pipes if not pipe.closed]):
            with self._lock:
                self._child = child
                self._send(json.dumps(self._config.to_dict()))
            if self._stopping:
                self._close_input()
            try:
                self._relay(child.stdout)
            finally:
                self._close_input()
        # The status reads as 0 if the application has reaped the child itself, as gunicorn does.
        if (code := child.returncode) or not self._stopping:
            how = f"was killed by signal {-code}" if code < 0 else f"exited with status {code or 'unknown'}"
            failure = MemberFailedError(f"{self._config.name} has stopped: its process {how}")
            logger.error("%s", failure)
            raise failure

    def _relay(self, output: IO[bytes]) -> None:
        for line in _lines(partial(self._read, output)):
            match json.loads(line) if line.startswith(b'["') else None:  # site hooks may print
                case ["changed", endpoints]:
                    self._listener.changed(cattrs.structure(endpoints, Endpoints))
                case ["answered", status]:
                    self._listener.answered(cattrs.structure(status, MemberStatus))
                case ["failed", [kind, message]]:
                    raise getattr(errors, kind)(message)
                case ["log", [name, level, message]]:
                    logging.getLogger(name).log(level, "%s", message)

    def _read(self, output: IO[bytes], size: int) -> bytes:
        data = output.read(size)  # gevent makes this yield, which it does not do for `os.read`
        if os.getpid() != self._process:
            threading.Event().wait()  # unlike a thread, a greenlet survives a fork; the child is not its own
        return data

    def _send(self, line: str) -> None:
        assert self._child and self._child.stdin
        data = line.encode() + b"\n"
        with suppress(OSError, ValueError):  # it has ended, which `run` reports
            while data:
                data = data[self._child.stdin.write(data) :]

    def _close_input(self) -> None:
        with self._lock:
            if self._child and self._child.stdin:
                self._child.stdin.close()

    def ask_status(self) -> None:
        with self._lock:
            self._send("")

    def stop(self) -> None:
        self._stopping = True
        self._close_input()

    def kill(self) -> None:
        if self._child:
            self._child.kill()


def _lines(read: Callable[[int], bytes]) -> Iterator[bytes]:
    rest = b""
    while data := read(1 << 16):
        *whole, rest = (rest + data).split(b"\n")
        yield from whole


class _Parent(logging.Handler):
    """The child's listener. It writes from a thread, so that a stalled parent cannot stall the member."""

    def __init__(self) -> None:
        super().__init__()
        self._unsent: SimpleQueue[tuple[str, object] | None] = SimpleQueue()
        self.writer = threading.Thread(target=self._write, args=(os.dup(1),))
        os.dup2(2, 1)
        self.writer.start()

    def _write(self, descriptor: int) -> None:
        with suppress(OSError), open(descriptor, "w", buffering=1) as output:
            output.write("\n")
            for message in iter(self._unsent.get, None):
                output.write(json.dumps(message) + "\n")

    def emit(self, record: logging.LogRecord) -> None:
        if self._unsent.qsize() < MAX_UNSENT_LOG_RECORDS:
            self._unsent.put(("log", (record.name, record.levelno, self.format(record))))

    def changed(self, endpoints: Endpoints) -> None:
        self._unsent.put(("changed", cattrs.unstructure(endpoints)))

    def answered(self, status: MemberStatus) -> None:
        self._unsent.put(("answered", cattrs.unstructure(status)))

    def ended(self, error: Exception | None) -> None:
        if error:
            failure = as_failure("the member", error)
            self._unsent.put(("failed", (type(failure).__name__, str(failure))))
        self._unsent.put(None)


def _obey(service: Service, requests: Iterator[bytes]) -> None:
    for _ in requests:
        service.ask_status()
    service.stop()
    time.sleep(STOP_SECONDS)
    os._exit(1)  # the disk hangs


def main() -> None:
    # Ctrl-C and service managers signal the whole group. The parent needs its member until it has cleaned up.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    requests = _lines(partial(os.read, 0))
    if (first := next(requests, None)) is None:
        return
    config = MemberConfig.from_dict(json.loads(first))
    parent = _Parent()
    logging.basicConfig(level=logging.INFO, format="%(message)s", handlers=[parent])
    raise_descriptor_limit(config)
    service = Service(config, parent)
    threading.Thread(target=_obey, args=(service, requests), daemon=True).start()
    service.run(gc.freeze)
    parent.writer.join()


if __name__ == "__main__":
    main()
