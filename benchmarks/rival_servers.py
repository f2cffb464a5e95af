"""Debian's Redis, PostgreSQL and etcd, each for the length of a block."""

import contextlib
import os
import shutil
import subprocess
import tempfile
import urllib.request
from pathlib import Path

import psycopg
import redis

from tests.support.processes import PortReservations
from tests.support.waiting import eventually


@contextlib.contextmanager
def _running(command, **options):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options) as server:
        try:
            yield
        finally:
            server.terminate()
            server.wait(30)


def _wait_for(probe, *refusals):
    def answers():
        with contextlib.suppress(*refusals):
            return probe()

    return eventually(answers, timeout=30)


@contextlib.contextmanager
def redis_socket(parent, synced):
    with tempfile.TemporaryDirectory(dir=parent) as directory:
        path = f"{directory}/socket"
        disk = ["--appendonly", "yes", "--appendfsync", "always"] if synced else []
        command = ["redis-server", "--port", "0", "--unixsocket", path, "--dir", directory, "--save", ""]
        with _running([*command, *disk]):
            _wait_for(redis.Redis(unix_socket_path=path).ping, redis.ConnectionError)
            yield path


@contextlib.contextmanager
def postgresql_dsn(parent):
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
    user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory(dir=parent) as directory:
        if user:
            os.chmod(parent, 0o711)
            shutil.chown(directory, user)
        initdb = [programs / "initdb", "--no-sync", "-A", "trust", "-U", "bench", directory]
        subprocess.run(initdb, user=user, cwd=directory, check=True, capture_output=True, timeout=120)
        command = [programs / "postgres", "-D", directory, "-k", directory, "-h", ""]
        with _running(command, user=user, cwd=directory):
            dsn = f"host={directory} user=bench dbname=postgres"
            with _wait_for(lambda: psycopg.connect(dsn), psycopg.OperationalError) as db:
                db.execute("create table counter as select 0::bigint as n")
                db.execute("create table queue (id bigserial primary key, item bytea)")
            yield dsn


@contextlib.contextmanager
def etcd_follower_port(parent):
    """Three members."""
    with contextlib.ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory(dir=parent))
        ports = stack.enter_context(contextlib.closing(PortReservations()))
        peers = {ports.take(): f"http://127.0.0.1:{ports.take()}" for _ in range(3)}  # by client port
        cluster = ",".join(f"{port}={peer}" for port, peer in peers.items())
        for port, peer in peers.items():
            url = f"http://127.0.0.1:{port}"
            command = f"etcd --name {port} --initial-cluster {cluster} --data-dir {port}"
            command += f" --listen-client-urls {url} --advertise-client-urls {url}"
            command += f" --listen-peer-urls {peer} --initial-advertise-peer-urls {peer}"
            environment = os.environ | {"ETCD_UNSUPPORTED_ARCH": "arm64"}
            stack.enter_context(_running(command.split(), cwd=directory, env=environment))

        def follows(port):
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            metrics = direct.open(f"http://127.0.0.1:{port}/metrics", timeout=5).read()
            return b"\netcd_server_has_leader 1" in metrics and b"\netcd_server_is_leader 0" in metrics

        yield _wait_for(lambda: next(filter(follows, peers), None), OSError)
