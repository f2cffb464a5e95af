"""`coordkit.admin`, for a blocking client. The functions that work on files are the same objects."""

import functools
from collections.abc import Awaitable, Callable
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from anyio.to_thread import run_sync

from coordkit import admin
from coordkit.admin import (
    Backup,
    Collector,
    Contents,
    Exported,
    Findings,
    Imported,
    Members,
    Restored,
    check,
    export_zookeeper,
    import_zookeeper,
    recover,
    restore,
    set_aside,
)
from coordkit.admin.alerting import SCRAPE_SECONDS
from coordkit.client.operations import Operations
from coordkit.sync.client import Client
from coordkit.sync.loops import on_a_loop

__all__ = [
    "Backup",
    "Collector",
    "Contents",
    "Exported",
    "Findings",
    "Imported",
    "Members",
    "Restored",
    "add_members",
    "backup",
    "check",
    "collector",
    "export_zookeeper",
    "hand_over",
    "import_zookeeper",
    "leader",
    "members",
    "promote_members",
    "recover",
    "remove_members",
    "restore",
    "set_aside",
]

P = ParamSpec("P")
R = TypeVar("R")


class _AwaitedClient:
    """A blocking client for code on an event loop, which needs that loop for its sleeps and timeouts."""

    def __init__(self, zk: Client) -> None:
        self._zk = zk
        self._session = zk._session

    def __getattr__(self, name: str) -> Callable[..., Awaitable[Any]]:
        call = functools.partial(self._zk._run, getattr(self._zk._inner, name))
        return lambda *args, **kwargs: run_sync(lambda: call(*args, **kwargs), abandon_on_cancel=True)


def _blocking(
    function: Callable[Concatenate[Operations, P], Awaitable[R]],
) -> Callable[Concatenate[Client, P], R]:
    @functools.wraps(function)
    def call(zk: Client, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return on_a_loop(function, cast(Operations, _AwaitedClient(zk)), *args, **kwargs)

    return call


def collector(zk: Client, path: str = "/") -> Collector:
    """Metrics of the recipes at or below `path`, read on each scrape. It needs the `metrics` extra."""
    return Collector(path, lambda made: zk._run(made._look, zk._inner, SCRAPE_SECONDS))


add_members = _blocking(admin.add_members)
backup = _blocking(admin.backup)
hand_over = _blocking(admin.hand_over)
leader = _blocking(admin.leader)
members = _blocking(admin.members)
promote_members = _blocking(admin.promote_members)
remove_members = _blocking(admin.remove_members)
