"""The FastAPI and Django programs in recipes/, under their real servers."""

import contextlib
import http.client
import json
import os
import shutil
import signal
import sqlite3
from pathlib import Path
from subprocess import PIPE

import pytest

from coordkit import sync
from tests.support.attached import member_of, members_of
from tests.support.processes import PortReservations
from tests.support.waiting import eventually

RECIPES = Path(__file__).parents[2] / "recipes"
GUNICORN = "-m gunicorn shop.wsgi --bind 127.0.0.1:{port} --workers 2"
SERVERS = {
    "uvicorn": "-m uvicorn fastapi_scheduler:app --port {port} --workers 2",
    "gunicorn": GUNICORN,
    "preload": GUNICORN + " --preload",
    "runserver": "manage.py runserver 127.0.0.1:{port}",
}

pytestmark = [pytest.mark.slow, pytest.mark.timeout(120)]


@pytest.fixture
def take_port():
    with contextlib.closing(PortReservations()) as ports:
        yield ports.take


@pytest.fixture
def serve(launch, tmp_path):
    """Every server writes to the files `out` and `errors`."""
    shutil.copytree(RECIPES / "django_site", tmp_path, dirs_exist_ok=True)
    home = {"HOME": str(tmp_path), "XDG_RUNTIME_DIR": str(tmp_path)}  # for gunicorn's control socket
    with open(tmp_path / "out", "a") as out, open(tmp_path / "errors", "a") as errors:
        yield lambda command, **env: launch(*command.split(), env=home | env, stdout=out, stderr=errors)


def ask(port, method="GET", path="/"):
    """None while nothing listens."""
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as link:
        try:
            link.request(method, path)
        except ConnectionRefusedError:
            return None
        response = link.getresponse()
        assert response.status == 200
        return json.loads(response.read()) or {}


def said(word, directory):
    lines = map(str.split, (directory / "out").read_text().split("\n")[:-1])
    return [line[1:] for line in lines if line[:1] == [word]]


def billed(directory):
    if not (directory / "shop.db").exists():
        return [order for order, _ in said("billed", directory)]
    with contextlib.closing(sqlite3.connect(directory / "shop.db")) as db:
        return [order for (order,) in db.execute("SELECT order_id FROM bills")]


def leader_of_term(count, directory):
    def leaders():
        ticks = [(int(token), int(pid)) for token, pid in said("tick", directory)]
        assert ticks == sorted(ticks), "two led at once"
        return list(dict(ticks).values())

    return eventually(lambda: len(found := leaders()) == count and found[-1])


@pytest.mark.parametrize("server", SERVERS)
def test_the_workers_share_the_jobs(server, serve, take_port, tmp_path):
    service = serve(SERVERS[server].format(port=(port := take_port())))
    workers = 1 if server == "runserver" else 2
    with sync.attach(tmp_path / "data") as zk:

        def all_stand():
            lines = [zk.election(path).contenders() for path in ("/scheduler", "/jobs/report/leader")]
            assert not any(f":{service.pid}:" in name for line in lines for name in line)
            return all(len(line) == workers for line in lines)

        eventually(all_stand)
        eventually(lambda: ask(port))
        ask(port, "POST", "/orders/17")
        eventually(lambda: ask(port) == {"unbilled": 0})
        assert billed(tmp_path) == ["17"]

        first = leader_of_term(1, tmp_path)
        if server == "runserver":
            eventually(lambda: (tmp_path / "shop/jobs.py").touch() or not os.path.exists(f"/proc/{first}"))
        else:
            os.kill(first, signal.SIGKILL)
        second = leader_of_term(2, tmp_path)
        eventually(all_stand)
        member_of(tmp_path).kill()
        assert eventually(lambda: ask(port)) and leader_of_term(2, tmp_path) == second != first
    os.killpg(service.pid, signal.SIGINT) if server == "runserver" else service.terminate()
    service.wait(40)
    eventually(lambda: not members_of(tmp_path))
    assert "Traceback" not in (tmp_path / "errors").read_text()


def test_a_management_command_starts_no_job(serve, launch, tmp_path):
    program = (
        "import threading, shop.wsgi; from shop import jobs; jobs.orders.put(b'17');"
        "print([thread.name for thread in threading.enumerate() if '/' in thread.name], jobs.orders.size())"
    )
    check = launch("manage.py", "check", stdout=PIPE, stderr=PIPE)
    shell = launch("manage.py", "shell", "-v0", "-c", program, stdout=PIPE, stderr=PIPE)
    assert shell.communicate(timeout=50) == ("[] 1\n", "")
    assert check.communicate(timeout=50)[1] == "" and check.returncode == 0
    with sync.attach(tmp_path / "data") as zk:
        assert zk.queue("/orders").size() == 1 and not zk.exists("/jobs")
