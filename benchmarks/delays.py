"""A cloud's network and disk on one machine: a proxy that delays, and a slower fsync."""

import contextlib
import multiprocessing
import os
import selectors
import socket
import subprocess
import sys
import time
from collections import deque
from pathlib import Path

ONE_WAY_SECONDS = 0.0005
FSYNC_SECONDS = 0.001


def slow_fsync_library(directory, seconds):
    """In LD_PRELOAD, this makes every fsync take so much longer."""
    library, source = directory / f"slow_fsync_{seconds}.so", Path(__file__).with_name("slow_fsync.c")
    command = ["cc", "-shared", "-fPIC", f"-DMICROSECONDS={round(seconds * 1e6)}", "-o", library, source]
    subprocess.run(command, check=True, timeout=60)
    return library


def slow_fsync_prefix(directory):
    """Before a command, this slows its every fsync."""
    return ["env", f"LD_PRELOAD={slow_fsync_library(directory, FSYNC_SECONDS)}"]


@contextlib.contextmanager
def delaying(routes):
    """Each loopback port in `routes` leads to the port that it maps to, half a round trip away."""
    listeners = {socket.create_server(("127.0.0.1", near)): far for near, far in routes.items()}
    proxy = multiprocessing.get_context("fork").Process(target=_relay, args=(listeners,), daemon=True)
    proxy.start()
    for listener in listeners:
        listener.close()
    try:
        yield
    finally:
        proxy.kill()
        proxy.join()


def _relay(listeners):
    selector = selectors.SelectSelector()  # epoll and poll round a timeout up to a millisecond
    for listener in listeners:
        selector.register(listener, selectors.EVENT_READ)
    on_the_way = deque()  # when it is due, where to, and the bytes; none means the end
    while True:
        for key, _ in selector.select(max(0, on_the_way[0][0] - time.perf_counter()) if on_the_way else None):
            if key.data is None:
                _link(selector, key.fileobj.accept()[0], listeners[key.fileobj])
                continue
            try:
                data = key.fileobj.recv(1 << 16)
            except OSError:
                data = b""
            on_the_way.append((time.perf_counter() + ONE_WAY_SECONDS, key.data, data))
            if not data:
                selector.unregister(key.fileobj)  # it closes once the other direction has ended too
        while on_the_way and on_the_way[0][0] <= time.perf_counter():
            _, end, data = on_the_way.popleft()
            with contextlib.suppress(OSError):
                end.sendall(data) if data else end.shutdown(socket.SHUT_WR)


def _link(selector, near, port):
    try:
        far = socket.create_connection(("127.0.0.1", port))
    except OSError:
        near.close()
        return
    for end, other in (near, far), (far, near):
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        selector.register(end, selectors.EVENT_READ, other)


@contextlib.contextmanager
def floor_server(prefix, port, path):
    """A process that answers each byte once it has written and synced it."""
    with socket.create_server(("127.0.0.1", port)) as listener:
        command = [*prefix, sys.executable, __file__, str(listener.fileno()), path]
        with subprocess.Popen(command, pass_fds=[listener.fileno()]) as server:
            try:
                yield
            finally:
                server.kill()


def _serve_floor(descriptor, path):
    with socket.socket(fileno=int(descriptor)) as listener, Path(path).open("wb", buffering=0) as file:
        while True:
            with listener.accept()[0] as link:
                while data := link.recv(1):
                    os.pwrite(file.fileno(), data, 0)
                    os.fdatasync(file.fileno())
                    link.sendall(data)


if __name__ == "__main__":
    _serve_floor(*sys.argv[1:])
