"""Chaos finds a double billing, and passes its fix."""

import pytest

import coordkit

OUTAGE = (coordkit.ConnectionLoss, coordkit.OutcomeUnknownError, coordkit.SessionExpiredError)


async def bill_blindly(zk, order):
    while True:
        try:
            return await zk.create("/bills/bill-", order.encode(), sequence=True)
        except OUTAGE:
            pass  # try again


async def bill(zk, order):
    while True:
        try:
            return await zk.create(f"/bills/{order}")
        except coordkit.NodeExistsError:
            return f"/bills/{order}"  # an earlier try got through
        except OUTAGE:
            pass  # try again


@pytest.mark.xfail(strict=True, reason="chaos finds the bug; see it with --runxfail")
@pytest.mark.coord(chaos=200)
async def test_billing_blindly(coord_sim):
    async with coord_sim.client() as zk:
        async with coord_sim.calm():
            await zk.create("/bills")
        await bill_blindly(zk, "order-17")
        async with coord_sim.calm():
            assert len(await zk.get_children("/bills")) == 1


@pytest.mark.coord(chaos=20)
async def test_billing(coord_sim):
    async with coord_sim.client() as zk:
        async with coord_sim.calm():
            await zk.create("/bills")
        await bill(zk, "order-17")
        async with coord_sim.calm():
            assert len(await zk.get_children("/bills")) == 1
