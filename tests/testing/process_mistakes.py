"""A user's tests: mistakes that only a kill or a pause shows, each beside its correction."""

import contextlib
import sqlite3

import anyio
import pytest

import coordkit

pytestmark = [
    pytest.mark.coord(chaos=200),
    pytest.mark.parametrize("right", [False, True], ids=["wrong", "right"]),
]


@pytest.fixture
def db():
    with contextlib.closing(sqlite3.connect(":memory:", isolation_level=None)) as db:
        yield db


async def until(condition):
    while not condition():
        await anyio.sleep(0.5)


async def test_write_without_a_fence(coord_sim, db, right):
    db.executescript("CREATE TABLE account (balance, token); INSERT INTO account VALUES (0, 0)")
    deposits = []

    async def deposit(held):
        fence = "token <= :token" if right else "1"
        db.execute(f"UPDATE account SET token = :token WHERE {fence}", {"token": held.token})
        [(balance,)] = db.execute("SELECT balance FROM account")
        await anyio.sleep(0.1)
        values = {"balance": balance + 1, "token": held.token}
        if db.execute(f"UPDATE account SET balance = :balance WHERE {fence}", values).rowcount:
            deposits.append(1)

    async def teller():
        async with coordkit.attach("data") as zk:
            await zk.lock("/account").run(deposit)

    for app in [coord_sim.spawn(teller), coord_sim.spawn(teller)]:
        await app.wait()
    assert db.execute("SELECT balance FROM account").fetchone() == (len(deposits),)


async def test_crash_between_insert_and_put(coord_sim, db, right):
    db.execute("CREATE TABLE orders (id PRIMARY KEY, queued)")

    async def shop():
        async with coordkit.connect("zookeeper.invalid") as zk:
            is_new = db.execute("INSERT OR IGNORE INTO orders VALUES (17, 0)").rowcount
            if db.execute("SELECT 1 FROM orders WHERE NOT queued").fetchone() if right else is_new:
                while True:
                    with contextlib.suppress(coordkit.ZookeeperError):
                        await zk.queue("/mail").put(b"17")
                        break
                db.execute("UPDATE orders SET queued = 1")

    await coord_sim.spawn(shop).wait()
    async with coord_sim.calm(), coord_sim.client() as zk:
        assert await zk.queue("/mail").size()


async def test_job_that_is_not_safe_to_repeat(coord_sim, db, right):
    db.execute(f"CREATE TABLE payouts (due {'PRIMARY KEY' if right else ''})")

    async def pay(firing):
        db.execute("INSERT OR IGNORE INTO payouts VALUES (?)", (firing.due.isoformat(),))

    async def worker():
        async with coordkit.attach("data") as zk:
            zk.schedule("/payout", every=2).start(pay)
            while True:  # so many moments must not hide the few that matter
                await anyio.sleep(0.05)

    coord_sim.spawn(worker)
    await until(lambda: len(db.execute("SELECT DISTINCT due FROM payouts").fetchall()) >= 2)
    assert not db.execute("SELECT due FROM payouts GROUP BY due HAVING count(*) > 1").fetchall()
