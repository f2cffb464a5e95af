"""The pytest plugin.

Every pytest run loads this file. So all else is imported by the tests that need it, and what runs for
other tests needs no more than pytest 6 and pluggy 1.0: no stash, and no `wrapper=True`.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import AsyncIterator, Callable, Generator, Iterator
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    import coordkit
    from coordkit.testing.chaos.faults import Chaos

_FIXTURES = {"coord_ensemble", "coord_client", "coord_sim"}
DEFAULT_TIME_LIMIT = 600.0
_describers: dict[pytest.Item, list[Callable[[], str]]] = {}
_blocks: dict[pytest.Item, AbstractAsyncContextManager[Any]] = {}
_chaos: dict[pytest.Item, Chaos] = {}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("coordkit")
    group.addoption("--coord-seed", type=int, metavar="N", help="replay this seed of a chaos test")
    group.addoption("--coord-chaos", type=int, metavar="N", help="run each chaos test this many times")
    group.addoption("--coord-requests", action="store_true", help="show every request in a chaos report")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "coord(size=3, observers=0, chaos=0, time_limit=600, redirect=False, **settings): shape the "
        "coord_ensemble or coord_sim of a test; with chaos=N, run it N times under faults; with "
        "redirect=True, attach() and connect() reach it",
    )
    seed, runs = config.getoption("coord_seed"), config.getoption("coord_chaos")
    if seed and seed < 100:
        raise pytest.UsageError(f"--coord-seed {seed} is no seed; copy one from the end of a chaos report")
    if runs is not None and runs < 1:
        raise pytest.UsageError(f"--coord-chaos is a number of runs, at least 1, not {runs}")


def _is_async(item: pytest.Item) -> bool:
    function = getattr(item, "obj", None)
    hypothesis = getattr(function, "hypothesis", None)
    return inspect.iscoroutinefunction(hypothesis.inner_test if hypothesis else function)


def _other_runner(item: pytest.Item) -> str | None:
    """What has claimed an async test already. Two runners on one test break it."""
    from unittest import TestCase

    if issubclass(getattr(item, "cls", None) or object, TestCase):
        return "unittest"
    if item.get_closest_marker("asyncio"):  # its auto mode adds the marker
        return "pytest-asyncio"
    if item.get_closest_marker("anyio") or "anyio_backend" in getattr(item, "fixturenames", ()):
        return "anyio"
    return None


def _run_in_virtual_time(test: Callable[[], Any], *, clock: Any, instruments: Any) -> Any:
    """pytest-trio takes a clock only from a test's own arguments, and not from a fixture's."""
    import trio.testing

    return trio.run(
        test, clock=clock or trio.testing.MockClock(autojump_threshold=0), instruments=instruments
    )


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if not config.pluginmanager.has_plugin("trio"):
        return
    for item in items:
        used = _FIXTURES.intersection(getattr(item, "fixturenames", ()))
        if used and _is_async(item) and not _other_runner(item):
            marker = pytest.mark.trio(run=_run_in_virtual_time) if "coord_sim" in used else pytest.mark.trio
            item.add_marker(marker, append=False)


def _misuse(item: pytest.Item, fixtures: list[str]) -> str | None:
    if "coord_client" in fixtures and "coord_sim" in fixtures:
        return "coord_client is a client of coord_ensemble; with coord_sim, use `coord_sim.client()`"
    name = "coord_sim" if "coord_sim" in fixtures else "coord_client"
    if not _is_async(item):
        return f"{name} needs an `async def` test; a blocking test can use `coord_ensemble.client()`"
    if runner := _other_runner(item):
        if runner != "unittest":
            return None
        return (
            f"unittest runs this test, so use `open_ensemble` or `open_virtual_ensemble` in place of {name}"
        )
    if not item.config.pluginmanager.has_plugin("trio"):
        return (
            f"{name} needs a plugin to run the test: mark it for pytest-asyncio or anyio, "
            "or get pytest-trio with pip install 'coordkit[pytest]'"
        )
    return None


def _marked(item: pytest.Item, name: str, default: object) -> Any:
    """A test's marker that only shapes the ensemble must not turn off its module's chaos."""
    return next((mark.kwargs[name] for mark in item.iter_markers("coord") if name in mark.kwargs), default)


def _chaos_misuse(item: pytest.Item) -> str | None:
    runs, limit = _marked(item, "chaos", 0), _marked(item, "time_limit", DEFAULT_TIME_LIMIT)
    if type(runs) is not int or runs < 0:
        return f"chaos is a number of runs, not {runs!r}"
    if not isinstance(limit, int | float) or not limit > 0:
        return f"time_limit is a number of virtual seconds, not {limit!r}"
    if _marked(item, "time_limit", None) and _marked(item, "chaos", None) is None:
        return "time_limit is for chaos tests; add chaos=1 for a single run without faults"
    if runs and "coord_sim" not in getattr(item, "fixturenames", ()):
        return "chaos needs the coord_sim fixture, in an `async def` test"
    if runs and hasattr(getattr(item, "obj", None), "hypothesis"):
        return "chaos and Hypothesis cannot both choose a test's runs"
    return None


def _redirect_misuse(item: pytest.Item) -> str | None:
    if type(redirect := _marked(item, "redirect", False)) is not bool:
        return f"redirect is True or False, not {redirect!r}"
    if redirect and len({"coord_sim", "coord_ensemble"}.intersection(getattr(item, "fixturenames", ()))) != 1:
        return "redirect needs either the coord_sim or the coord_ensemble fixture"
    return None


def pytest_runtest_setup(item: pytest.Item) -> None:
    if problem := _chaos_misuse(item) or _redirect_misuse(item):
        pytest.fail(problem, pytrace=False)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item: pytest.Function, nextitem: pytest.Item | None) -> bool | None:
    runs, option = _marked(item, "chaos", 0), item.config.getoption
    if not runs or _chaos_misuse(item) or _misuse(item, item.fixturenames) or option("setuponly", False):
        return None
    from coordkit.testing.chaos.runs import ChaosTest

    limit = _marked(item, "time_limit", DEFAULT_TIME_LIMIT)
    try:
        test = ChaosTest(item, nextitem, limit, functools.partial(_chaos.__setitem__, item))
        test.search(option("coord_chaos") or runs, option("coord_seed"))
    finally:
        _chaos.pop(item, None)
    return True


def _hint(item: pytest.Item, error: BaseException) -> str | None:
    """For mistakes whose own error says nothing of the cause."""
    import trio

    if isinstance(error, BaseExceptionGroup):
        return next(filter(None, (_hint(item, part) for part in error.exceptions)), None)
    if "no running event loop" in str(error) and item.get_closest_marker("trio"):
        return "This test ran on Trio. For asyncio, add @pytest.mark.asyncio, or set asyncio_mode = auto."
    timed_out = {type(error), type(error.__cause__)} & {TimeoutError, trio.TooSlowError}
    has_faults = item in _chaos and _chaos[item].landed
    if timed_out and not has_faults and "coord_sim" in getattr(item, "fixturenames", ()):
        return (
            "Virtual time does not wait for sockets, subprocesses, or a thread that waits itself. "
            "If the test uses any, give it coord_client or coord_ensemble in place of coord_sim."
        )
    return None


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
    outcome = yield
    if item not in _describers or outcome.excinfo:
        return
    report: pytest.TestReport = outcome.get_result()
    if report.failed:
        if call.excinfo and (hint := _hint(item, call.excinfo.value)):
            report.sections.append(("coordkit hint", hint))
        report.sections += [("coordkit ensemble", describe()) for describe in _describers[item]]
    if report.when == "teardown":
        del _describers[item]  # trees are large


def _shape(item: pytest.Item) -> tuple[tuple[Any, ...], dict[str, Any]]:
    marker = item.get_closest_marker("coord")
    if marker is None:
        return (), {}
    return marker.args, {
        name: value
        for name, value in marker.kwargs.items()
        if name not in ("chaos", "time_limit", "redirect")
    }


@pytest.fixture
def coord_ensemble(request: pytest.FixtureRequest) -> Iterator[coordkit.sync.Ensemble]:
    """A new ensemble on loopback ports, with a blocking handle: `KazooClient(coord_ensemble.hosts)`."""
    from coordkit.sync.ensemble import open_ensemble

    args, kwargs = _shape(request.node)
    with open_ensemble(*args, **kwargs) as ensemble, contextlib.ExitStack() as stack:
        if _marked(request.node, "redirect", False):
            from coordkit.testing.redirects import to_real

            stack.enter_context(to_real(ensemble))
        _describers.setdefault(request.node, []).append(ensemble.describe)
        yield ensemble


@pytest.fixture
def _coord_async_test(request: pytest.FixtureRequest) -> None:
    if problem := _misuse(request.node, request.fixturenames):
        pytest.fail(problem, pytrace=False)


def _asyncio_setting(item: pytest.Item, name: str) -> Any:
    with contextlib.suppress(ValueError):  # an older pytest-asyncio has no such setting
        return item.config.getini(name)


def _refuse_other_loops(item: Any, fixture: str | None, scope: str) -> None:
    """A client that is used on another loop than its own would wait for ever."""
    default = _asyncio_setting(item, "asyncio_default_fixture_loop_scope")
    for name, (*_, definition) in item._fixtureinfo.name2fixturedefs.items():
        function = inspect.unwrap(definition.func)
        is_async = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
        own = getattr(definition.func, "_loop_scope", None) or default or definition.scope
        if is_async and fixture in definition.argnames and own != scope:
            pytest.fail(
                f"the fixture {name!r} runs on the {own} loop, but {fixture} runs with the test, on "
                f"its {scope} loop. Give both one loop_scope: @pytest_asyncio.fixture(loop_scope={scope!r})",
                pytrace=False,
            )


def _opened(request: pytest.FixtureRequest, block: AbstractAsyncContextManager[Any]) -> Any:
    """Have the plugin that runs the test enter the block, on the test's own loop."""
    item, name = request.node, "_coord_open"
    if _other_runner(item) == "pytest-asyncio":
        options = item.get_closest_marker("asyncio").kwargs
        scope = options.get("loop_scope") or options.get("scope")
        scope = scope or _asyncio_setting(item, "asyncio_default_test_loop_scope") or "function"
        _refuse_other_loops(item, request.fixturename, scope)
        name += f"_on_{scope}_loop"
    _blocks[item] = block
    return request.getfixturevalue(name)


def _opener(name: str, **attributes: object) -> object:
    async def opener(request: pytest.FixtureRequest) -> AsyncIterator[Any]:
        async with _blocks.pop(request.node) as value:
            yield value

    vars(opener).update(attributes)
    return pytest.fixture(name=name)(opener)


_coord_open = _opener("_coord_open")
for _scope in ("function", "class", "module", "package", "session"):
    # What `pytest_asyncio.fixture` does, without importing it.
    _name = f"_coord_open_on_{_scope}_loop"
    globals()[_name] = _opener(_name, _force_asyncio_fixture=True, _loop_scope=_scope)


@pytest.fixture
def coord_client(
    _coord_async_test: None, coord_ensemble: coordkit.sync.Ensemble, request: pytest.FixtureRequest
) -> Any:
    """An async client, connected to coord_ensemble."""
    return _opened(request, coord_ensemble.aio.client())


@contextlib.asynccontextmanager
async def _simulation(item: pytest.Item, opened: list[Any]) -> AsyncIterator[coordkit.Ensemble]:
    from coordkit.testing.chaos.seeding import seeded_tasks
    from coordkit.testing.clocks import virtual_time
    from coordkit.testing.virtual import running_virtual_ensemble

    (args, kwargs), chaos = _shape(item), _chaos.get(item)
    order = seeded_tasks(chaos.seed) if chaos else contextlib.nullcontext()
    kwargs["redirect"] = _marked(item, "redirect", False)
    with virtual_time():
        async with order, running_virtual_ensemble(chaos, *args, **kwargs) as ensemble:
            opened.append(ensemble)
            describe = ensemble._backend.describe_tree if chaos else ensemble._backend.describe
            _describers.setdefault(item, []).append(describe)
            yield ensemble


@pytest.fixture
def coord_sim(_coord_async_test: None, request: pytest.FixtureRequest) -> Any:
    """A new ensemble in virtual time, where `await asyncio.sleep(3600)`, or Trio's, is nearly free."""
    from coordkit.client.closing import Opening

    item, test = request.node, request.node.obj
    opened: list[Any] = []

    @functools.wraps(test)
    async def supervised(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        async with opened[0]._backend.host.supervising():
            return await test(*args, **kwargs)

    if not hasattr(test, "hypothesis"):
        item.obj = supervised
        request.addfinalizer(functools.partial(setattr, item, "obj", test))
    return _opened(request, Opening(_simulation(item, opened)))
