"""With the marker, an application's own `attach` and `connect` reach the test's ensemble."""

import concurrent.futures

import pytest

import coordkit
from coordkit.client import redirect
from tests.testing.test_chaos import run_pytest


@pytest.mark.coord(redirect=True)
async def test_in_virtual_time(coord_sim, tmp_path):
    config = coordkit.MemberConfig(id=1, peers={1: "one.invalid:2888"}, data_dir=tmp_path / "data")
    async with coordkit.attach(config) as one, coordkit.connect("nowhere.invalid") as other:
        await one.create("/a")
        await other.sync()
        assert await other.exists("/a")
        await coord_sim.expire(one)
    assert not list(tmp_path.iterdir())


@pytest.mark.coord(redirect=True)
def test_blocking_code_in_any_thread(coord_ensemble, tmp_path):
    with concurrent.futures.ThreadPoolExecutor() as pool:
        attached = pool.submit(coordkit.sync.attach, tmp_path / "data").result()
    with attached, coordkit.sync.connect("nowhere.invalid/app", tls=True) as rooted:
        attached.create("/app/a", makepath=True)
        rooted.sync()
        assert rooted.exists("/a")
    assert redirect.redirected(coord_ensemble.hosts_of(2), {}, blocking=True) is None
    assert not list(tmp_path.iterdir())


@pytest.mark.coord(redirect=True)
async def test_async_code_in_real_time(coord_client, tmp_path):
    async with coordkit.attach(tmp_path / "data") as zk:
        await zk.create("/a")
    await coord_client.sync()
    assert await coord_client.exists("/a")


@pytest.fixture(scope="module")
def older_client():
    with coordkit.sync.open_ensemble(1) as ensemble, ensemble.client() as zk:
        yield zk
        assert not zk.exists("/a")


@pytest.mark.coord(redirect=True)
def test_a_client_from_before_the_test_is_refused(older_client, coord_ensemble):
    with pytest.raises(coordkit.ConfigurationError, match="opened earlier"):
        older_client.create("/a")
    with pytest.raises(coordkit.ConfigurationError, match="opened earlier"), older_client.lock("/a"):
        pass


async def test_a_process_is_refused_such_a_client_too(older_client, coord_sim):
    async def main():
        older_client.create("/a")

    with pytest.raises(coordkit.ConfigurationError, match="opened earlier"):
        await coord_sim.spawn(main).wait()
    assert older_client.exists("/")


def test_without_the_marker_nothing_is_redirected(coord_ensemble):
    assert not redirect.rules


USER = """
import asyncio, time, pytest, pytest_asyncio

@pytest_asyncio.fixture
async def zk(coord_sim):
    async with coord_sim.client() as client:
        yield client

@pytest.mark.asyncio
async def test_on_another_loop(zk): ...

@pytest_asyncio.fixture
async def real(coord_client):
    await coord_client.create("/a")

@pytest.mark.asyncio
async def test_real_on_another_loop(real): ...

@pytest.mark.asyncio(loop_scope="session")
@pytest.mark.parametrize("again", range(2))
async def test_on_the_same_loop(zk, coord_sim, again):
    await zk.create("/a")
    await coord_sim.spawn(asyncio.to_thread, time.sleep, 0.01).wait()
    await coord_sim.spawn(asyncio.sleep, 100).kill()

@pytest.mark.asyncio
async def test_a_process_fails(coord_sim):
    async def main():
        pytest.fail("the process says so")
    coord_sim.spawn(main)
    await asyncio.Event().wait()

@pytest.mark.coord(redirect=True)
def test_nowhere_to_go(): ...
"""


def test_under_pytest_asyncio_with_fixtures_on_the_session_loop(tmp_path):
    output = run_pytest(tmp_path, USER, "-o", "asyncio_default_fixture_loop_scope=session")
    assert " 1 failed, 2 passed, 3 errors" in output, output
    assert "the fixture 'zk' runs on the session loop" in output and "the fixture 'real' runs" in output
    assert "the process says so" in output and "redirect needs either" in output
