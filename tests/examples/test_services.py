"""The FastAPI and Django programs in recipes/, under their real servers."""

import contextlib
import http.client
import json
import os
import shutil
import signal
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from subprocess import PIPE

import pytest

from coordkit import sync
from tests.support.attached import member_of, members_of
from tests.support.processes import PortReservations
from tests.support.waiting import eventually

RECIPES = Path(__file__).parents[2] / "recipes"
SERVERS = {
    "uvicorn": "-m uvicorn fastapi_scheduler:app --port {port} --workers 2",
    "gunicorn": "-m gunicorn shop.wsgi --bind 127.0.0.1:{port} --workers 2 --preload",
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


TROUBLED = """
import asyncio, os, coordkit, fastapi_scheduler as shop

async def report():
    print("began", os.getpid(), flush=True)
    while not os.path.exists("deployed"):
        await asyncio.sleep(0.05)
    print("completed", flush=True)

async def scheduler():
    print("raised", os.getpid(), flush=True)
    raise OSError("the database blinked")

def bill(item, bill=shop.bill):
    if item.value == b"poison":
        raise ValueError("no such order")
    bill(item)

attach = coordkit.attach
coordkit.attach = lambda _: attach(coordkit.MemberConfig.from_env(), finish_timeout=0.5)
shop.report, shop.scheduler, shop.bill, app = report, scheduler, bill, shop.app
"""


@pytest.mark.timeout(180)
def test_a_rolling_deploy_loses_no_job_and_fails_no_request(serve, take_port, tmp_path):
    (tmp_path / "troubled.py").write_text(TROUBLED)
    ports = {n: take_port() for n in (1, 2, 3)}
    peers = ",".join(f"{n}=127.0.0.1:{take_port()}" for n in ports)
    in_service, balancer, enough, orders = set(), threading.Lock(), threading.Event(), []

    def start(n):
        env = {"COORDKIT_ID": str(n), "COORDKIT_PEERS": peers, "COORDKIT_DATA_DIR": f"data/{n}"}
        return serve(f"-m uvicorn troubled:app --port {ports[n]} --no-access-log", **env)

    def admit(n):
        eventually(lambda: ask(ports[n]), "its start-up")
        with balancer:
            in_service.add(n)

    def customers():
        while not enough.wait(0.05):
            with balancer:
                for n in in_service:
                    orders.append(str(len(orders)))
                    assert ask(ports[n], "POST", f"/orders/{orders[-1]}") == {} and ask(ports[n])

    old = {n: start(n) for n in ports}
    with ThreadPoolExecutor(1) as pool, contextlib.ExitStack() as stack:
        stack.callback(enough.set)
        for n in ports:
            admit(n)
        ask(ports[1], "POST", "/orders/poison")
        with sync.attach(tmp_path / "data/1") as zk:
            eventually(zk.schedule("/jobs/report").status)
            eventually(lambda: len(zk.election("/jobs/report/leader").contenders()) == 3)
            zk.schedule("/jobs/report").run_now()
        traffic, new = pool.submit(customers), []
        while old:  # in the worst order: each time, the replica that has the job
            ((pid,),) = eventually(lambda: said("began", tmp_path)[len(new) :], "the job to move")
            (n,) = (n for n in old if old[n].pid == int(pid))
            with balancer:
                in_service.remove(n)
            old[n].terminate()
            old.pop(n).wait(40)
            eventually(lambda n=n: not members_of(tmp_path / f"data/{n}"), "its member to stop")
            new.append(start(n))
            admit(n)
        (tmp_path / "deployed").touch()
        enough.set()
        traffic.result()

    with sync.attach(tmp_path / "data/1") as zk:
        eventually(lambda: [run.outcome for run in zk.schedule("/jobs/report").history()] == ["done"])
        eventually(lambda: sorted(billed(tmp_path)) == sorted(orders), "every order to be billed")
        assert [item.value for item in eventually(zk.queue("/orders").dead)] == [b"poison"]
    assert len(said("began", tmp_path)) == 4 and len(said("completed", tmp_path)) == 1
    assert len(orders) > 3 and len(said("raised", tmp_path)) > 3
    for replica in new:
        replica.terminate()
    eventually(lambda: not members_of(tmp_path))
