"""A FastAPI service that runs a scheduler in exactly one of its workers.

    uvicorn fastapi_scheduler:app --workers 4

For several machines, attach to `coordkit.MemberConfig.from_env()` in place of the directory.
"""

import asyncio
import os
from contextlib import asynccontextmanager

from fastapi import FastAPI, Request

import coordkit


async def job(held):
    with open("job.log", "a") as log:
        print(held.token, os.getpid(), file=log)


async def scheduler(held):
    """It is cancelled before another worker can start. If it raises, this worker stands again."""
    while True:
        held.check()  # in case this process was paused
        await job(held)
        await asyncio.sleep(0.1)


@asynccontextmanager
async def lifespan(app):
    async with coordkit.attach("data") as zk:
        election = zk.election("/job", identifier=str(os.getpid()))
        election.start(scheduler)
        yield {"election": election}


app = FastAPI(lifespan=lifespan)


@app.get("/")
async def who_schedules(request: Request):
    return await request.state.election.leader()
