"""Runs one async test on Trio, on asyncio and through the blocking client, against either server.

For the blocking client, `Threaded` gives each of the test's tasks a thread that makes its calls.
"""

import asyncio
import contextlib
import functools
import inspect
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

import coordkit
from coordkit.client.driver import plain_task_group
from coordkit.sync import wrappers
from coordkit.sync.bridge import SyncWrapper
from tests.support.java import JavaEnsemble
from tests.support.processes import ProcessEnsemble
from tests.support.proxy import Proxy
from tests.support.waiting import eventually

SUPER_USER = ("digest", "super:secret")
SUPER_DIGEST = coordkit.digest_id(b"super:secret").id
JAVA = pytest.param("zookeeper", marks=[pytest.mark.java, pytest.mark.slow])
FLAVOURS = ("trio", "asyncio", "blocking")


def make_ensemble(kind, directory, size=3, read_only=False):
    settings = {"znode.container.checkIntervalMs": 100, "readonlymode.enabled": str(read_only).lower()}
    config = ["extendedTypesEnabled=true", "reconfigEnabled=true"]
    if kind == "coordkit":
        settings["DigestAuthenticationProvider.superDigest"] = SUPER_DIGEST
        return ProcessEnsemble(directory, size, config=[*config, *(f"{k}={v}" for k, v in settings.items())])
    settings["zookeeper.DigestAuthenticationProvider.superDigest"] = SUPER_DIGEST
    if read_only:  # without them, a read-only member refuses to start a session
        config += ["localSessionsEnabled=true", "localSessionsUpgradingEnabled=true"]
    settings["znode.container.maxPerMinute"] = 1_000_000
    return JavaEnsemble(directory, size, config=config, properties=settings)


@pytest.fixture(scope="session")
def shared_ensembles(tmp_path_factory):
    with contextlib.ExitStack() as stack:

        @functools.cache
        def follower_of(kind):
            ensemble = stack.enter_context(make_ensemble(kind, tmp_path_factory.mktemp(kind)))
            follower = ensemble.host(min(set(ensemble.ids) - {ensemble.leader()}))
            if kind == "coordkit":  # a new ensemble moves to the newest rules after a heartbeat or two
                with coordkit.sync.connect(follower) as zk:
                    eventually(lambda: zk._session.requests.extended, "the extensions")
            return follower

        yield follower_of


@pytest.fixture(params=["coordkit", JAVA])
def server_kind(request):
    return request.param


@pytest.fixture
def host(shared_ensembles, server_kind):
    """A follower of a three-member ensemble that the tests share."""
    return shared_ensembles(server_kind)


@pytest.fixture
def hosts(host):
    return f"{host}/test-{uuid.uuid4().hex}"


@pytest.fixture
def zk(hosts):
    with coordkit.sync.connect(hosts, timeout=6) as client:
        client.ensure_path("/")
        yield client


@pytest.fixture(params=FLAVOURS)
def flavour(request):
    return request.param


@pytest.fixture
def cluster(host, flavour):
    return ClientPair(host, flavour)


# For tests that wait in real time, or have many steps: `make test` runs them on one flavour only.
mostly_slow = pytest.mark.parametrize(
    "flavour", [pytest.param(name, marks=[] if name == "trio" else [pytest.mark.slow]) for name in FLAVOURS]
)


# For the sweeps, which are long: every flavour against coordkit, and one against ZooKeeper.
sparingly = pytest.mark.parametrize(
    ("server_kind", "flavour"),
    [
        ("coordkit", "trio"),
        pytest.param("coordkit", "asyncio", marks=pytest.mark.slow),
        pytest.param("coordkit", "blocking", marks=pytest.mark.slow),
        pytest.param("zookeeper", "trio", marks=JAVA.marks),
    ],
)


def everywhere(test):
    @functools.wraps(test)
    def run(cluster, **arguments):
        cluster.run(functools.partial(test, cluster, **arguments))

    return run


async def until(condition, timeout=20):
    """Poll a plain or async function until its result is true, and return that."""
    deadline = time.monotonic() + timeout
    while True:
        result = condition()
        if result := await result if inspect.isawaitable(result) else result:
            return result
        assert time.monotonic() < deadline, f"still false: {inspect.getsource(condition)}"
        await anyio.sleep(0.003)


class ClientPair:
    """`zk` and `other` are two sessions in a chroot of the test's own. `zk` goes through `proxy`."""

    def __init__(self, host, flavour):
        self.host = host
        self.flavour = flavour
        self.blocking = flavour == "blocking"
        self.chroot = f"/test-{uuid.uuid4().hex}"
        self._threads = {}

    def run(self, test):
        async def main():
            async with contextlib.AsyncExitStack() as self._stack:
                self.proxy = self._stack.enter_context(Proxy(self.host))
                self.other = await self.connect()
                await self.other.ensure_path("/")
                self.zk = await self.connect(self.proxy.host)
                await test()

        try:
            anyio.run(main, backend="trio" if self.flavour == "trio" else "asyncio")
        finally:
            for thread in self._threads.values():
                thread.shutdown(wait=False)

    @contextlib.asynccontextmanager
    async def open(self, hosts=None, chroot=None, **options):
        hosts = (hosts or self.host) + (self.chroot if chroot is None else chroot)
        options.setdefault("timeout", 6)  # ZooKeeper 3.8.0 may sit on a reply until the next ping
        if self.blocking:
            client = await self.in_thread(lambda: coordkit.sync.connect(hosts, **options))
            try:
                yield Threaded(client, self)
            finally:
                await asyncio.to_thread(client.close)
        else:
            async with coordkit.connect(hosts, **options) as client:
                yield client

    async def connect(self, hosts=None, **options):
        """A client that stays until the test ends."""
        return await self._stack.enter_async_context(self.open(hosts, **options))

    async def connect_by_proxy(self, **options):
        proxy = self._stack.enter_context(Proxy(self.host))
        return await self.connect(proxy.host, **options), proxy

    def tasks(self):
        """A task group that cancels what is left at its end. Blocked threads end with their client."""
        return plain_task_group()

    async def together(self, *functions):
        results = [None] * len(functions)

        async def run(index):
            results[index] = await functions[index]()

        async with anyio.create_task_group() as tasks:
            for index in range(len(functions)):
                tasks.start_soon(run, index)
        return results

    async def expire(self, client, proxy):
        """End a client's session behind its back."""
        client_id = client.client_id
        proxy.refuse()
        async with self.open(client_id=client_id):
            pass
        proxy.heal()

    async def names(self, path):
        with contextlib.suppress(coordkit.NoNodeError):
            return await self.other.get_children(path, linearizable=True)
        return []

    async def until_count(self, path, count):
        async def reached():
            return len(await self.names(path)) == count

        await until(reached)

    async def release(self, held):
        """A blocking client's hold has a `release` that blocks."""
        return await (
            held.release() if inspect.iscoroutinefunction(held.release) else self.in_thread(held.release)
        )

    async def linger(self, held):
        """Work until the hold is lost. Async code must not get to the end of this."""
        await (until(lambda: held.lost) if self.blocking else anyio.sleep(30))
        assert self.blocking, "the holder was not cancelled"

    async def in_thread(self, function):
        task = asyncio.current_task()
        if task not in self._threads:
            self._threads[task] = ThreadPoolExecutor(1)
        return await asyncio.wrap_future(self._threads[task].submit(function))


class Threaded:
    def __init__(self, target, cluster):
        self._target = target
        self._cluster = cluster

    def _wrap(self, value):
        is_face = isinstance(value, SyncWrapper | wrappers.Batch | wrappers.Transaction | Iterator)
        return Threaded(value, self._cluster) if is_face else value

    def _unwrap(self, value):
        if not inspect.iscoroutinefunction(value):
            return value
        loop = asyncio.get_running_loop()
        return lambda *args: asyncio.run_coroutine_threadsafe(value(*args), loop).result()

    def __getattr__(self, name):
        value = getattr(self._target, name)
        if not inspect.ismethod(value):
            return value
        twin = getattr(getattr(self._target, "_inner", None), name, None)
        waits = inspect.iscoroutinefunction(twin) if twin else name in ("run", "commit")
        waits |= name == "acquire"  # a plain function that returns a coroutine

        def call(*args, **kwargs):
            args, kwargs = [*map(self._unwrap, args)], {k: self._unwrap(v) for k, v in kwargs.items()}
            return self._call(lambda: value(*args, **kwargs)) if waits else self._wrap(value(*args, **kwargs))

        return call

    async def _call(self, function):
        return self._wrap(await self._cluster.in_thread(function))

    async def __aenter__(self):
        return await self._call(self._target.__enter__)

    async def __aexit__(self, *exc_info):
        with anyio.CancelScope(shield=True):
            return await self._call(lambda: self._target.__exit__(*exc_info))

    def __aiter__(self):
        return self

    async def __anext__(self):
        value = await self._call(lambda: next(self._target, self))
        if value is self:
            raise StopAsyncIteration
        return value
