"""Knows which of a loop's worker threads are busy, so that virtual time can wait for them."""

import asyncio
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from enum import IntEnum
from typing import Any
from unittest.mock import patch

import trio._threads
from anyio._backends._asyncio import AsyncIOBackend

from coordkit.base.clock import monotonic
from coordkit.testing.whereabouts import current_life

# All are real seconds.
POLL_SECONDS = 0.001
TURN_SECONDS = 0.1  # for so long the loop waits for a thread, so that tasks keep their order
PATIENCE_SECONDS = 5.0  # a thread that works for longer may be polling for something that takes virtual time
SHORT_WAIT_SECONDS = 0.05  # such a wait may be for another thread, and not for the loop


class Pace(IntEnum):
    STILL = 0
    REAL = 1
    JUMPING = 2


class _Job:
    def __init__(self, is_submitted: bool) -> None:
        self.is_submitted = is_submitted
        self.thread: int | None = None
        self.has_returned = False
        self._life = current_life.get()
        self._doing: object = None
        self._since = monotonic()

    def run(self, function: Callable[..., Any], *args: Any) -> Any:
        self.thread, self.is_submitted = threading.get_ident(), True
        try:
            return function(*args)
        finally:
            self.has_returned = True

    def _waiting_on(self) -> object:
        """What the thread waits on, if that is an event, a queue or a future that is not ready."""
        frame = sys._current_frames().get(self.thread or 0)
        if frame is None or self.has_returned:
            return None
        if frame.f_code is threading.Condition.wait.__code__:
            names = frame.f_locals
            return names["waiter"] if names.get("waiter") in list(names["self"]._waiters) else None
        if frame.f_code.co_name == "_send_message_to_trio":
            message = frame.f_locals["message_to_trio"]
            return message if message.queue.empty() else None
        return None

    def look(self) -> tuple[Pace, bool]:
        """How the clock may go, and whether the loop should wait before its next turn."""
        if not self.is_submitted and self._life and not self._life.runs:
            return Pace.JUMPING, False
        if (doing := self._waiting_on()) is not self._doing:
            self._doing, self._since = doing, monotonic()
        seconds = monotonic() - self._since
        if doing is not None:
            return Pace.REAL if seconds < SHORT_WAIT_SECONDS else Pace.JUMPING, False
        pace = Pace.STILL if seconds < PATIENCE_SECONDS else Pace.REAL
        return pace, self.is_submitted and seconds < TURN_SECONDS


class Workers:
    """A job lasts until its result is on its way to the loop."""

    def __init__(self) -> None:
        self.jobs: dict[_Job, None] = {}

    def _begin(self, is_submitted: bool = True) -> _Job:
        self.jobs[job := _Job(is_submitted)] = None
        return job

    def _end(self, job: _Job) -> None:
        self.jobs.pop(job, None)

    def settle(self) -> Pace:
        """Call it before each turn of the loop. It lets short jobs finish."""
        while self.jobs:
            looks = [job.look() for job in list(self.jobs)]
            if not any(holds_up for _, holds_up in looks):
                return min((pace for pace, _ in looks), default=Pace.JUMPING)
            time.sleep(POLL_SECONDS / 10)
        return Pace.JUMPING

    @contextmanager
    def of_trio(self) -> Iterator[None]:
        start, own_thread = vars(trio._threads)["start_thread_soon"], threading.get_ident()

        def start_job(function: Callable[[], Any], deliver: Callable[[Any], object], *args: Any) -> None:
            def deliver_and_end(outcome: object) -> None:
                deliver(outcome)
                self._end(job)

            if threading.get_ident() != own_thread:
                start(function, deliver, *args)
            else:
                job = self._begin()
                start(lambda: job.run(function), deliver_and_end, *args)

        with patch.object(trio._threads, "start_thread_soon", start_job):
            yield

    @contextmanager
    def of_asyncio(self, loop: Any) -> Iterator[None]:
        in_executor, hand_over = loop.run_in_executor, loop.call_soon_threadsafe
        in_worker: Any = AsyncIOBackend.run_sync_in_worker_thread

        def run_in_executor(executor: Executor | None, function: Callable[..., Any], *args: Any) -> Any:
            if executor is None and loop._default_executor is None:
                loop.set_default_executor(ThreadPoolExecutor(thread_name_prefix="asyncio"))
            if not isinstance(executor := executor or loop._default_executor, ThreadPoolExecutor):
                return in_executor(executor, function, *args)
            job = _Job(is_submitted=True)
            submitted = executor.submit(job.run, function, *args)
            self.jobs[job] = None
            future = asyncio.wrap_future(submitted, loop=loop)
            submitted.add_done_callback(lambda _: self._end(job))
            return future

        async def run_in_worker(function: Callable[..., Any], args: Any, *more: Any, **options: Any) -> Any:
            if asyncio.get_running_loop() is not loop:
                return await in_worker(function, args, *more, **options)
            job = self._begin(is_submitted=False)
            try:
                return await in_worker(job.run, (function, *args), *more, **options)
            finally:
                if job.has_returned or not job.is_submitted:
                    self._end(job)

        def call_soon_threadsafe(*args: Any, **options: Any) -> Any:
            handle = hand_over(*args, **options)
            for job in list(self.jobs):
                if job.has_returned and job.thread == threading.get_ident():
                    self._end(job)
            return handle

        with (
            patch.multiple(loop, run_in_executor=run_in_executor, call_soon_threadsafe=call_soon_threadsafe),
            patch.object(AsyncIOBackend, "run_sync_in_worker_thread", staticmethod(run_in_worker)),
        ):
            yield
