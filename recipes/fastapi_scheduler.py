"""A FastAPI service with a migration, a queue, a nightly job and an elected task, shared by all its workers.

    uvicorn fastapi_scheduler:app --workers 4
    curl -X POST localhost:8000/orders/17

For several machines, attach to `coordkit.MemberConfig.from_env()` in place of the directory.
"""

import asyncio
import os
import sqlite3
from contextlib import asynccontextmanager, closing

from fastapi import FastAPI, Request

import coordkit

DATABASE = "shop.db"


def sql(statement, *values):
    with closing(sqlite3.connect(DATABASE)) as db, db:
        return db.execute(statement, values).fetchall()


def migrate():
    sql("CREATE TABLE IF NOT EXISTS bills (order_id TEXT UNIQUE)")


def bill(item):
    """An item comes again if a worker dies before it is acknowledged. The unique key makes that harmless."""
    sql("INSERT OR IGNORE INTO bills VALUES (?)", item.value.decode())


def report(firing):
    print(firing.due.date(), len(sql("SELECT * FROM bills")), "bills", flush=True)


async def scheduler(held):
    """It runs in one worker, and is cancelled before another can start."""
    while True:
        held.check()  # in case this process was paused
        print("tick", held.token, os.getpid(), flush=True)
        await asyncio.sleep(1)


@asynccontextmanager
async def lifespan(app):
    async with coordkit.attach("data") as zk:
        await zk.once("/migrations", key="0001").run(migrate)  # a plain function runs in a thread
        orders = zk.queue("/orders", attempts=5)
        orders.start(bill)
        zk.schedule("/jobs/report", "0 3 * * *", time_limit=3600).start(report)
        zk.election("/scheduler").start(scheduler)
        yield {"orders": orders}  # at shutdown, a bill or a report in progress may finish


app = FastAPI(lifespan=lifespan)


@app.get("/")
async def status(request: Request):
    return {"unbilled": await request.state.orders.size()}


@app.post("/orders/{order_id}")
async def order(request: Request, order_id: str):
    await request.state.orders.put(order_id.encode())
