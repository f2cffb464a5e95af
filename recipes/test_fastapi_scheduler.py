"""Chaos kills and pauses the workers of fastapi_scheduler.py. docs/testing.md walks through it."""

import asyncio

import fastapi_scheduler as shop
import pytest

pytestmark = pytest.mark.asyncio


@pytest.fixture(autouse=True)
def database(tmp_path, monkeypatch):
    monkeypatch.setattr(shop, "DATABASE", tmp_path / "shop.db")


async def worker():
    async with shop.lifespan(shop.app):
        await asyncio.Event().wait()


@pytest.mark.coord(chaos=200)
async def test_an_order_is_billed_once(coord_sim):
    async with coord_sim.calm(), coord_sim.client() as zk:
        await zk.queue("/orders").put(b"17")
    coord_sim.spawn(worker)
    await asyncio.sleep(1)
    async with coord_sim.calm(), coord_sim.client() as zk:
        while await zk.queue("/orders").size():
            await asyncio.sleep(1)
    assert len(shop.sql("SELECT * FROM bills")) == 1


@pytest.mark.xfail(strict=True, reason="chaos finds the bug; see it with --runxfail")
@pytest.mark.coord(chaos=200)
async def test_without_the_unique_key(coord_sim):
    shop.sql("CREATE TABLE bills (order_id TEXT)")  # the migration leaves it as it is
    await test_an_order_is_billed_once(coord_sim)
