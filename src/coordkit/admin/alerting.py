"""Prometheus metrics of the recipes, for an application's own registry."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from coordkit.admin.survey import Survey, survey
from coordkit.client.core.requests import normal_path
from coordkit.client.operations import Operations
from coordkit.client.session import log
from coordkit.errors import ConfigurationError, CoordkitError, NoNodeError
from coordkit.recipes.runner import Runner

REFRESH_SECONDS = 10.0
SCRAPE_SECONDS = 3.0  # for which a blocking client may hold up the application's other metrics
_LONGEST_SURVEY_SECONDS = 30.0


class Collector:
    """The holds, queues and schedules as Prometheus metrics. Get one from `collector`, and register it."""

    def __init__(self, path: str, refresh: Callable[["Collector"], object]) -> None:
        try:
            from prometheus_client.core import GaugeMetricFamily
        except ImportError as error:
            raise ConfigurationError("a collector needs `pip install 'coordkit[metrics]'`") from error
        self._path, self._refresh, self._gauge = normal_path(path), refresh, GaugeMetricFamily
        self._survey: Survey | None = None
        self._is_up, self._has_warned = False, False

    def describe(self) -> list[Any]:
        """Its metrics without values, so that registering it asks the ensemble nothing."""
        return list(self._metrics(None))

    def collect(self) -> list[Any]:
        """What Prometheus's client calls on each scrape."""
        try:
            self._refresh(self)
        except CoordkitError as error:  # or the application's other metrics would be lost too
            self._fail(error)
        return list(self._metrics(self._survey if self._is_up else None))

    async def _look(self, zk: Operations, seconds: float) -> None:
        try:
            seen = await survey(zk._session, self._path, zk._session.deadline(seconds))
        except NoNodeError:  # no recipe has been used there yet
            seen = Survey()
        seen.follow(self._survey)
        self._survey, self._is_up, self._has_warned = seen, True, False

    def _fail(self, error: CoordkitError) -> None:
        if not self._has_warned:
            log.warning("the metrics of the recipes at %r are missing: %r", self._path, error)
        self._is_up, self._has_warned = False, True

    def _family(self, name: str, text: str, values: Mapping[str, float]) -> object:
        family = self._gauge(f"coordkit_{name}", text, labels=["path"])
        for path, value in values.items():
            family.add_metric([path], float(value))
        return family

    def _metrics(self, seen: Survey | None) -> Iterator[object]:
        yield self._family("survey_up", "0 if the ensemble did not answer", {self._path: seen is not None})
        seen = seen or Survey()
        # Keys are no labels, or every order would leave a series behind.
        holders, waiters, longest = Counter[str](), Counter[str](), dict[str, float]()
        for line in seen.lines:
            holders[line.path] += len(line.holders)
            waiters[line.path] += len(line.waiters)
            ages = [seen.age(holder.since) for holder in line.holders if holder.since is not None]
            longest[line.path] = max([longest.get(line.path, 0.0), *ages])
        yield self._family("holders", "Those that hold or lead", holders)
        yield self._family("waiters", "Those that wait in line", waiters)
        yield self._family("held_seconds", "The age of the oldest hold", longest)
        jobs, queues = seen.schedules.items(), seen.queues.items()
        yield self._family(
            "schedule_last_success_timestamp_seconds",
            "When a run was last done, or 0 if none was",
            {path: job.last_success.timestamp() if job.last_success else 0 for path, job in jobs},
        )
        yield self._family("schedule_paused", "1 while paused", {path: job.paused for path, job in jobs})
        yield self._family("queue_items", "Neither done nor dead", {path: q.size for path, q in queues})
        yield self._family("queue_dead_items", "Out of attempts", {path: q.dead for path, q in queues})
        yield self._family(
            "queue_oldest_seconds",
            "The age of the oldest item that is not delayed",
            {path: seen.age(q.oldest) if q.oldest else 0 for path, q in queues},
        )


def collector(zk: Operations, path: str = "/") -> Collector:
    """Metrics of the recipes at or below `path`. It needs the `metrics` extra.

    It looks every 10 seconds until the client is closed, since a scrape may run on the client's own loop.
    """
    made, session = Collector(path, lambda _: None), zk._session
    if session.callers.blocking:
        raise TypeError("a blocking client takes coordkit.sync.admin.collector")

    async def keep_looking(runner: Runner) -> None:
        try:
            while not runner._stopping.is_set:
                try:
                    await made._look(zk, _LONGEST_SURVEY_SECONDS)
                except CoordkitError as error:
                    if not runner._stopping.is_set:
                        made._fail(error)
                await session.wait(runner._stopping, session.now() + REFRESH_SECONDS)
        finally:
            made._is_up = False

    Runner(session, made._path, keep_looking, lambda: None)
    return made
