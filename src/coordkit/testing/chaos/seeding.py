"""Puts a run's other chances behind its seed: random numbers, UUIDs, and the order in which tasks run."""

import asyncio
import itertools
import random
import uuid
from collections.abc import AsyncIterator, Iterator, MutableSet
from contextlib import asynccontextmanager, contextmanager
from typing import Any, Self
from unittest.mock import patch

import trio._core._run
import trio.testing
from anyio._backends._asyncio import CancelScope

from coordkit.recipes import identity
from coordkit.testing.clocks import on_trio


class _TrioOrder(random.Random):
    """Trio sorts the tasks that are ready by age, and has this shuffle them."""

    def shuffle(self, tasks: Any) -> None:
        # pytest-trio starts the test and its fixtures from a set, so their ages mean nothing.
        tasks.sort(key=lambda task: task.name if task.name.startswith(("<fixture ", "<test ")) else "")
        super().shuffle(tasks)


class _OrderedSet(MutableSet[Any]):
    def __init__(self) -> None:
        self._items: dict[Any, None] = {}

    def __contains__(self, item: object) -> bool:
        return item in self._items

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def add(self, value: Any) -> None:
        self._items[value] = None

    def discard(self, value: Any) -> None:
        self._items.pop(value, None)


class _NumberedTask(asyncio.Task[Any]):
    """asyncio keeps tasks in sets, as in a TaskGroup, and would cancel them in order of address."""

    _number: int

    def __new__(cls, number: int, *args: Any, **options: Any) -> Self:
        task = super().__new__(cls)
        task._number = number
        return task

    def __init__(self, number: int, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)

    def __hash__(self) -> int:
        return self._number


@contextmanager
def _asyncio_order() -> Iterator[None]:
    loop, numbers, initialize = asyncio.get_running_loop(), itertools.count(), CancelScope.__init__

    def initialize_in_order(scope: Any, *args: Any, **options: Any) -> None:
        initialize(scope, *args, **options)
        scope._tasks, scope._child_scopes = _OrderedSet(), _OrderedSet()

    def make_task(loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
        return _NumberedTask(next(numbers), coroutine, loop=loop, **options)

    own_factory = loop.get_task_factory()
    loop.set_task_factory(own_factory or make_task)
    try:
        with patch.object(CancelScope, "__init__", initialize_in_order):
            yield
    finally:
        loop.set_task_factory(own_factory)


@asynccontextmanager
async def seeded_tasks(seed: int) -> AsyncIterator[None]:
    """For the running loop. Trio's switch is the one that it has for Hypothesis."""
    if on_trio():
        await trio.testing.wait_all_tasks_blocked()  # how far the others have come is still chance
        with patch.multiple(trio._core._run, _ALLOW_DETERMINISTIC_SCHEDULING=True, _r=_TrioOrder(seed)):
            yield
    else:
        with _asyncio_order():
            yield


@contextmanager
def seeded_numbers(seed: int) -> Iterator[None]:
    """The `random` module, `uuid.uuid4` and the default identifier: all the chances that recipes take."""
    state, source = random.getstate(), random.Random(f"uuid {seed}")
    random.seed(f"random {seed}")
    try:
        with (
            patch.object(uuid, "uuid4", lambda: uuid.UUID(int=source.getrandbits(128), version=4)),
            patch.object(identity, "_of_process", lambda pid: "localhost:1:test"),
        ):
            yield
    finally:
        random.setstate(state)
