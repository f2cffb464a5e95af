"""Lets runners finish their work as a program ends, while Python still works.

A client closes in an `atexit` hook. That is too late for a job: thread pools refuse work by then, which
breaks `asyncio.run` and many libraries, and the program's own hooks have closed its connections.
"""

import concurrent.futures.thread  # first, since hooks run in reverse order
import contextlib
import threading

from coordkit.base import clock
from coordkit.errors import ConnectionClosedError
from coordkit.recipes.runner import Runner
from coordkit.sync import bridge

_runners: dict[Runner, bridge.Runner] = {}


def live(runner: Runner, run: bridge.Runner) -> None:
    _runners[runner] = run
    try:
        run(runner._live)
    finally:
        del _runners[runner]


def _finish() -> None:
    ending = {threading.current_thread(), *concurrent.futures.thread._threads_queues}
    if any(not thread.daemon and thread not in ending for thread in threading.enumerate()):
        return  # the program goes on without its main thread
    began = clock.monotonic()
    for waits in (False, True):  # none takes new work while another is waited for
        for runner, run in list(_runners.items()):
            if runner.running:
                with contextlib.suppress(ConnectionClosedError):
                    run(_stop, runner, began, waits)


async def _stop(runner: Runner, began: float, waits: bool) -> None:
    if runner._wind_down() and waits:
        await runner._finish(began + runner._session.finish_timeout)


with contextlib.suppress(RuntimeError):  # the program is ending already
    threading._register_atexit(_finish)  # type: ignore[attr-defined]
