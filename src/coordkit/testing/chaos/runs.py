"""The runs of one chaos test under pytest: the search, the shrinking and the report.

Each run has its own set-up and teardown, so function fixtures are new and wider ones stay.
"""

import asyncio
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import anyio
import pytest
from _pytest.runner import check_interactive_exception

from coordkit.testing.chaos.faults import Chaos, Fault, seed_for
from coordkit.testing.chaos.seeding import seeded_numbers
from coordkit.testing.clocks import on_trio

NO_TARGET = (
    "chaos had nothing to aim at: outside fixtures and calm() blocks, no process ran and coord_sim got no "
    "request. Run the application with await coord_sim.spawn(main).wait(), give it a coord_sim.client(), or "
    "add redirect=True to the marker. A blocking client, or one opened at import, is out of chaos's reach."
)
NO_LATER_TARGET = (
    "chaos had nothing to aim at after the first run, which has no faults. "
    "Look for state that outlives a run, such as a global or a fixture of wider scope."
)


def exposed(test: Callable[..., Any], chaos: Chaos, time_limit: float) -> Callable[..., Any]:
    """Faults land only while the test function runs. A hang would last for ever, since members keep busy."""

    @functools.wraps(test)
    async def run(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        limit: Any = None
        chaos.calm_blocks -= 1
        try:
            if on_trio():
                with anyio.fail_after(time_limit) as limit:
                    result = await test(*args, **kwargs)
            else:
                async with asyncio.timeout(time_limit) as limit:
                    result = await test(*args, **kwargs)
        except TimeoutError as error:
            if not (limit.cancelled_caught if on_trio() else limit.expired()):
                raise
            raise AssertionError(
                f"the test still waits after {time_limit:g} virtual seconds; "
                "if it needs longer, give its marker a time_limit"
            ) from error
        finally:
            chaos.calm_blocks += 1
        await chaos.recovery()  # for the fixtures' teardown
        return result

    return run


class Run:
    """Set-up, call and teardown, once, without telling anybody."""

    def __init__(self, item: pytest.Function, chaos: Chaos) -> None:
        self.chaos = chaos
        self.steps: list[tuple[pytest.CallInfo[None], pytest.TestReport]] = []
        self._item = item

    def step(self, when: Any, **arguments: Any) -> bool:
        item = self._item
        hook = functools.partial(getattr(item.ihook, f"pytest_runtest_{when}"), item=item, **arguments)
        call = pytest.CallInfo.from_call(hook, when, reraise=(pytest.exit.Exception, KeyboardInterrupt))
        self.steps.append((call, item.ihook.pytest_runtest_makereport(item=item, call=call)))
        return call.excinfo is None

    @property
    def skipped(self) -> bool:
        endings = pytest.skip.Exception, pytest.xfail.Exception
        return any(call.excinfo and call.excinfo.errisinstance(endings) for call, _ in self.steps)

    @property
    def failed(self) -> bool:
        return any(call.excinfo for call, _ in self.steps) and not self.skipped


def _ends_search(is_last: bool, is_first: bool, run: Run) -> bool:
    return run.skipped or (not run.failed and (is_last or (is_first and not run.chaos.requests)))


class ChaosTest:
    def __init__(
        self,
        item: pytest.Function,
        next_item: pytest.Item | None,
        time_limit: float,
        announce: Callable[[Chaos], object],
    ) -> None:
        """`announce` gives each run's Chaos to the fixture."""
        self._item = item
        self._next_item = next_item
        self._time_limit = time_limit
        self._announce = announce
        self._test = item.obj
        self._first: Run | None = None  # the run without faults, if it passed

    def _run(self, seed: int, faults: Sequence[Fault] | None, is_last: Callable[[Run], bool]) -> Run:
        item: Any = self._item
        self._announce(chaos := Chaos(seed, faults))
        item._initrequest()
        item._report_sections.clear()
        if item.cls:  # a new instance for each run, as for each test
            vars(item).pop("_instance", None)
            item.obj = self._test = item._getobj()
        item.obj = exposed(self._test, chaos, self._time_limit)
        run = Run(item, chaos)
        try:
            with seeded_numbers(seed):
                if run.step("setup"):
                    run.step("call")
                run.step("teardown", nextitem=self._next_item if is_last(run) else item.parent)
        finally:
            item.obj, item._request, item.funcargs = self._test, False, None
        return run

    def search(self, runs: int, only_seed: int | None) -> None:
        """Run and report. The first run has no faults, and shows how much there is to aim at."""
        item, requests, runs_with_targets = self._item, 0.0, 0
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        for number in range(runs if only_seed is None else 1):
            last = only_seed is not None or number == runs - 1
            seed = seed_for(number, requests) if only_seed is None else only_seed
            run = self._run(seed, None, functools.partial(_ends_search, last, number == 0))
            requests = requests or run.chaos.requests
            runs_with_targets += bool(run.chaos.requests)
            if number == 0 and only_seed is None and not run.failed:
                self._first = run
            if run.failed or run.skipped or not requests:
                break
        if run.failed:
            run = self._explained(run, "" if only_seed is not None else f" in run {number + 1} of {runs}")
        elif only_seed is None and runs > 1 and runs_with_targets < 2 and not run.skipped:
            _, report = run.steps[1]
            report.outcome, report.longrepr = "failed", NO_LATER_TARGET if requests else NO_TARGET
        elif only_seed and not run.skipped and not run.chaos.landed:
            _, report = run.steps[1]
            reason = f"seed {only_seed} brings no fault on this test; is it another test's?"
            report.outcome, report.longrepr = "skipped", (str(item.path), (item.location[1] or 0) + 1, reason)
        for call, report in run.steps:
            item.ihook.pytest_runtest_logreport(report=report)
            if check_interactive_exception(call, report):
                item.ihook.pytest_exception_interact(node=item, call=call, report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)

    def _smallest(self, failure: Run) -> Run:
        """A run has only a few faults, so every smaller choice of them is tried."""
        faults = [fault for fault, _ in failure.chaos.landed]
        for size in range(len(faults)):
            for chosen in itertools.combinations(faults, size):
                if (run := self._run(failure.chaos.seed, chosen, lambda _: False)).failed:
                    return run
        return failure

    def _runs_leave_traces(self) -> bool:
        """A replay has no runs before it, so it may differ if the first run cannot be repeated."""
        if self._first is None:
            return False
        again = self._run(0, None, lambda _: False)
        return again.failed or again.chaos.traffic.digest() != self._first.chaos.traffic.digest()

    def _explained(self, failure: Run, where: str) -> Run:
        seed, smallest = failure.chaos.seed, self._smallest(failure)
        has_traces = self._runs_leave_traces()
        again = self._run(seed, None, lambda _: True)
        if not again.failed or again.chaos.traffic.digest() != failure.chaos.traffic.digest():
            replay = (
                f"--coord-seed {seed} chooses the same faults, but a second run with it went differently: "
                "the test depends on something else too, such as a thread, the real time or an earlier run"
            )
        elif has_traces:
            replay = (
                f"--coord-seed {seed} may not replay it: the first run went differently when repeated. "
                "Look for state that outlives a run, such as a global or a fixture of wider scope"
            )
        else:
            replay = f"Replay it with --coord-seed {seed}"
        landed = [f"  {number}. {words}" for number, (_, words) in enumerate(smallest.chaos.landed, 1)]
        cause = f"The fewest faults that cause it ({len(landed)} of {len(failure.chaos.landed)}):"
        text = [
            f"Seed {seed} fails{where}. {cause if landed else 'It needs no fault.'}",
            *landed,
            "",
            "Timeline:",
            smallest.chaos.timeline.describe(self._item.config.getoption("coord_requests")),
            "",
            replay,
        ]
        for call, report in smallest.steps:
            if call.excinfo and hasattr(report.longrepr, "addsection"):
                report.longrepr.addsection("coordkit chaos", "\n".join(text))  # type: ignore[union-attr]
            elif call.excinfo:
                report.sections.append(("coordkit chaos", "\n".join(text)))
        if again.steps[-1][0].excinfo:  # only its teardown has reached the wider fixtures
            smallest.steps[-1] = again.steps[-1]
        return smallest
