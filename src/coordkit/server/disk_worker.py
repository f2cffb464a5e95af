"""Runs disk writes inline while the disk is quick, and on a thread when it is not.

The thread costs more than a quick fsync. On a slow disk it keeps reads flowing, and the writes that
gather meanwhile share the next fsync. Between the two, as on a cloud's disk, it is used unless the member
has nothing else to do.
"""

import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from time import perf_counter

from coordkit.disk.storage import Storage
from coordkit.server.reactor import Reactor
from coordkit.zab.interfaces import DiskWrite, Epochs, Truncate, Unsynced
from coordkit.zab.messages import Entry

INLINE_SECONDS = 0.0003
INLINE_SECONDS_IF_IDLE = 0.003
HICCUP_SECONDS = 0.05  # one write this slow is enough to distrust the disk for a while
INLINE_BYTES = 512 << 10
CLOSE_SECONDS = 5.0


class DiskWorker:
    def __init__(
        self,
        storage: Storage,
        reactor: Reactor,
        done: Callable[[int], None],
        is_idle: Callable[[], bool],
        name: str,
    ) -> None:
        self.busy = False
        self._closed = False  # then its member is gone, and is told nothing more
        self._storage = storage
        self._reactor = reactor
        self._done = done
        self._is_idle = is_idle
        self._name = name
        # The best of these says what the disk can do; the others include waits for a CPU or the GIL.
        self._recent_seconds: deque[float] = deque(maxlen=32)
        self._batches: SimpleQueue[list[DiskWrite] | None] = SimpleQueue()
        self._thread: threading.Thread | None = None

    def start(self, writes: list[DiskWrite]) -> None:
        """A failure is raised from here, or from the reactor's turn."""
        if type(writes) is Unsynced:  # quick on any disk, and so no measure of this one
            self._storage.write(writes)
            self._done(len(writes))
            return
        best = min(self._recent_seconds, default=0)
        is_quick = best < INLINE_SECONDS or (best < INLINE_SECONDS_IF_IDLE and self._is_idle())
        if is_quick and _is_small(writes):
            self._write(writes)
            self._done(len(writes))
            return
        if self._thread is None:
            self._thread = threading.Thread(target=self._work, name=self._name, daemon=True)
            self._thread.start()
        self.busy = True
        self._batches.put(writes)

    def _write(self, writes: list[DiskWrite]) -> None:
        started = perf_counter()
        self._storage.write(writes)
        if type(writes[-1]) in (Entry, Epochs):
            seconds = perf_counter() - started
            if seconds > HICCUP_SECONDS:
                self._recent_seconds.clear()
            self._recent_seconds.append(seconds)

    def _work(self) -> None:
        while (writes := self._batches.get()) is not None:
            try:
                self._write(writes)
            except Exception as error:
                self._reactor.call_soon(partial(_raise, error))
            else:
                self._reactor.call_soon(partial(self._finish, len(writes)))
            del writes

    def _finish(self, count: int) -> None:
        self.busy = False
        if not self._closed:
            self._done(count)

    def close(self) -> bool:
        """False if the disk hangs, and so the thread may yet write."""
        self._closed = True
        if self._thread:
            self._batches.put(None)
            self._thread.join(CLOSE_SECONDS)
        return not (self._thread and self._thread.is_alive())


def _is_small(writes: list[DiskWrite]) -> bool:
    size = 0
    for write in writes:
        if type(write) is Entry:
            size += len(write.payload)
        elif not isinstance(write, Epochs | Truncate):
            return False
    return size <= INLINE_BYTES


def _raise(error: Exception) -> None:
    raise error
