"""The collector, as Prometheus's client scrapes it."""

import os
import subprocess
import sys
import time

import anyio
import pytest
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

import coordkit
from coordkit import admin
from coordkit.admin.alerting import REFRESH_SECONDS
from coordkit.sync import admin as blocking_admin
from tests.support.virtual import in_virtual_time
from tests.support.waiting import eventually


def scraper(collector):
    (registry := CollectorRegistry()).register(collector)

    def scrape():
        families = text_string_to_metric_families(generate_latest(registry).decode())
        samples = [sample for family in families for sample in family.samples]
        return {(s.name.removeprefix("coordkit_"), s.labels["path"]): s.value for s in samples}

    return scrape


def test_a_blocking_client_looks_on_each_scrape(monkeypatch):
    with coordkit.sync.open_ensemble(1) as ensemble, ensemble.client() as zk:
        scrape = scraper(blocking_admin.collector(zk, "/app"))
        assert scrape() == {("survey_up", "/app"): 1}
        (job := zk.schedule("/app/job", "0 3 1 1 *")).start(lambda: None)
        success = "schedule_last_success_timestamp_seconds", "/app/job"
        eventually(lambda: scrape().get(success) == 0)
        job.run_now()
        assert eventually(lambda: scrape()[success]) == pytest.approx(time.time(), abs=60)
        zk.queue('/app/"q\\').put(b"")
        with zk.lock("/app/orders", key="1"), zk.lock("/app/orders", key="2"), monkeypatch.context() as patch:
            later = time.time() + 600
            patch.setattr("coordkit.admin.survey.time", type("Clock", (), {"time": lambda: later}))
            seen = scrape()
        assert seen["holders", "/app/orders"] == 2 and 590 < seen["held_seconds", "/app/orders"] < 660
        assert seen["queue_items", '/app/"q\\'] == 1 and seen["queue_oldest_seconds", '/app/"q\\'] > 590
        assert ("holders", "/app/orders") not in scrape()
        with pytest.raises(TypeError, match=r"sync\.admin"):
            admin.collector(zk)
    assert scrape() == {("survey_up", "/app"): 0}


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_an_async_client_is_scraped_on_its_own_loop_and_shows_nothing_stale(backend):
    async def story(ensemble):
        async with ensemble.client() as zk:
            scrape = scraper(admin.collector(zk))
            zk.election("/relay").start(anyio.sleep_forever)
            await anyio.sleep(REFRESH_SECONDS + 1)
            assert scrape()["holders", "/relay"] == 1
            await ensemble.stop(1)
            await anyio.sleep(60)
            assert scrape() == {("survey_up", "/"): 0}
            await ensemble.restart(1)
            await anyio.sleep(90)
            assert scrape()["holders", "/relay"] == 1
        assert scrape() == {("survey_up", "/"): 0}

    in_virtual_time(story, backend)


def test_without_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "prometheus_client.core", None)
    with pytest.raises(coordkit.ConfigurationError, match=r"coordkit\[metrics\]"):
        blocking_admin.collector(None)


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_collector_from_before_a_fork_works_in_the_child():
    program = """
import os, sys, coordkit.sync.admin
collector = coordkit.sync.admin.collector(coordkit.sync.connect(sys.argv[1]))
if os.fork():
    os.wait()
else:
    print(collector.collect()[0].samples[0].value, flush=True)
"""
    with coordkit.sync.open_ensemble(1) as ensemble:
        printed = subprocess.check_output([sys.executable, "-c", program, ensemble.hosts], timeout=40)
    assert printed.strip() == b"1.0"
