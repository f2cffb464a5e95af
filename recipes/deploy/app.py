"""A web service that migrates once, and runs a job on one of its replicas. Put your own in its place.

python app.py    # with the COORDKIT_* variables of kubernetes.yaml or compose.yaml
"""

import logging
import os
import signal
import sys
from wsgiref.simple_server import make_server

import coordkit


def migrate():
    print("this replica migrates", flush=True)


def job(held):
    print("this replica runs the job, with token", held.token, flush=True)
    held.wait_lost()


def app(environ, start_response):
    start_response("200 OK", [("Content-Type", "text/plain")])
    return [b"hello\n"]


logging.basicConfig(level=logging.INFO)
signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # so that the client closes in order
with coordkit.sync.attach(coordkit.MemberConfig.from_env()) as zk:
    zk.once("/migrations", key="0001").run(migrate)
    zk.election("/job").start(job)
    with make_server(os.environ.get("HOST", ""), int(os.environ.get("PORT", "8000")), app) as server:
        server.serve_forever()
