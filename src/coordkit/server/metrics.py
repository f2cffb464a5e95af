"""Prometheus metrics for one member, with a registry and an HTTP server of its own."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future

from coordkit.base.address import Address
from coordkit.base.forks import kept_from_forks
from coordkit.errors import ConfigurationError, StartupError
from coordkit.member.core import MemberCore
from coordkit.member.mending import Mender, Remedy
from coordkit.server.http import BoundedHttpServer
from coordkit.zab.messages import ServerState

try:
    from prometheus_client import CollectorRegistry, Metric, make_wsgi_app
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, SummaryMetricFamily
    from prometheus_client.registry import Collector
except ImportError as error:
    raise ConfigurationError("metrics_address: it needs `pip install 'coordkit[metrics]'`") from error

SCRAPE_SECONDS = 2.0


def measure(member: MemberCore, mender: Mender, stalled_seconds: float) -> list[Metric]:
    """Only the member's own thread may call this."""
    status, writes = member.status(), member.clients.submitter
    gauges = {
        "serving": (status.serving, "1 while the member has a leader with a quorum"),
        "epoch": (status.epoch, "Grows with each election"),
        "voters": (len(member.history.membership.voters), "Voters in the membership"),
        "sessions": (status.sessions, "Sessions in the whole ensemble"),
        "connections": (status.connections, "Client connections to this member"),
        "tree_bytes": (status.tree_bytes, "Memory for the tree, as max_tree_bytes counts it"),
        "rules_version": (status.rules_version, "Version of the rules that writes are applied under"),
        "znodes": (status.znodes, "Nodes in the tree"),
        "ephemerals": (status.ephemerals, "Ephemeral nodes in the tree"),
        "watches": (status.watches, "Watches on this member"),
        "outstanding_requests": (status.outstanding, "Requests that wait for a write"),
        "damaged": (bool(member.probation), "1 while it waits for a majority, so as to set its files aside"),
        "set_aside_folders": (mender.folders, "Folders of files that this member has set aside"),
    }
    mends = CounterMetricFamily("coordkit_mends", "Times that this process mended itself", labels=["remedy"])
    for remedy in Remedy:
        mends.add_metric([remedy.value], mender.done[remedy])
    state = GaugeMetricFamily("coordkit_state", "1 for the member's present role", labels=["state"])
    for name in ServerState.__members__:
        state.add_metric([name.lower()], name == status.state)
    lag = GaugeMetricFamily(
        "coordkit_lag_writes", "On the leader: writes that a synced member has yet to log", labels=["peer"]
    )
    for peer, behind in status.lag.items():
        lag.add_metric([str(peer)], behind)
    return [
        *(GaugeMetricFamily(f"coordkit_{name}", text, value) for name, (value, text) in gauges.items()),
        state,
        lag,
        mends,
        CounterMetricFamily("coordkit_requests", "Requests from this member's clients", status.requests),
        CounterMetricFamily(
            "coordkit_stalled_seconds", "Time that the member could not run", stalled_seconds
        ),
        SummaryMetricFamily(
            "coordkit_commit_seconds",
            "From taking a batch of this member's writes to applying it",
            writes.applied,
            writes.total_seconds,
        ),
    ]


class _Scraper(Collector):
    def __init__(
        self, call_soon: Callable[[Callable[[], None]], None], read: Callable[[], list[Metric]]
    ) -> None:
        self._call_soon = call_soon
        self._read = read

    def collect(self) -> list[Metric]:
        answer: Future[list[Metric]] = Future()
        self._call_soon(lambda: answer.set_result(self._read()))
        try:
            metrics = answer.result(SCRAPE_SECONDS)
        except TimeoutError:
            metrics = []
        text = "0 if the member's thread did not answer this scrape"
        return [GaugeMetricFamily("coordkit_responsive", text, bool(metrics)), *metrics]


@contextlib.contextmanager
def serving_metrics(
    address: Address, call_soon: Callable[[Callable[[], None]], None], read: Callable[[], list[Metric]]
) -> Iterator[Address]:
    """Each scrape has `call_soon` run `read` on the member's thread. Yields the bound address."""
    registry = CollectorRegistry()
    registry.register(_Scraper(call_soon, read))
    try:
        server = BoundedHttpServer(address, make_wsgi_app(registry))
    except OSError as error:
        raise StartupError(f"cannot listen for metrics on {address}: {error.strerror}") from error
    thread = threading.Thread(target=server.serve_forever, name="coordkit-metrics", daemon=True)
    thread.start()
    try:
        with kept_from_forks(lambda: [server.fileno()]):
            yield Address(address.host, server.server_port)
    finally:
        server.shutdown()
        server.server_close()
        thread.join()
