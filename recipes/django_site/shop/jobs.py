"""Anything may import this module: no job runs until `start()`.

For several machines, attach to `coordkit.MemberConfig.from_env()` in place of the directory.
"""

import os

import coordkit

zk = coordkit.sync.attach("data")  # a forked worker gets a session of its own
orders = zk.queue("/orders", attempts=5)


def bill(item):
    """A job is no request, so one that uses models begins with `django.db.close_old_connections()`."""
    print("billed", item.value.decode(), os.getpid(), flush=True)


def report(firing):
    print("report for", firing.due.date(), flush=True)


def scheduler(held):
    """It runs in one worker. A thread cannot be cancelled, so it asks between steps."""
    while not held.wait_lost(1):
        print("tick", held.token, os.getpid(), flush=True)


def start():
    orders.start(bill)
    zk.schedule("/jobs/report", "0 3 * * *", time_limit=3600).start(report)
    zk.election("/scheduler").start(scheduler)
