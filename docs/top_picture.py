"""Draws top.svg from a small service on an ensemble of three. `make picture` runs it."""

import contextlib
import io
import logging
import re
import time
from pathlib import Path

import anyio
from rich.console import Console
from rich.terminal_theme import MONOKAI

import coordkit
from coordkit.admin.probing import probe
from coordkit.admin.survey import survey
from coordkit.cli.top_screen import Screen
from coordkit.cli.top_view import sections
from coordkit.client.core.hosts import parse_hosts
from coordkit.client.link import TcpDialer


async def send_invoices():
    raise TimeoutError("smtp")


async def run_service(zk):
    mail = zk.queue("/mail", attempts=1)
    await mail.put_all([b"hello"] * 214)
    for _ in range(2):
        with contextlib.suppress(KeyError):
            async with mail.get():
                raise KeyError
    await mail.put(b"a reminder", delay=3600)
    zk.queue("/thumbnails").start(lambda item: None)
    for replica in "web-1:41:app", "web-2:38:app", "web-3:40:app":
        zk.election("/relay", replica).start(anyio.sleep_forever)
        await anyio.sleep(1)
    for replica in "web-2:38:app", "web-3:40:app":
        zk.lock("/orders", replica, key="A-1042").start(anyio.sleep_forever)
        await anyio.sleep(1)
    zk.schedule("/jobs/poll", identifier="web-3:40:app", every=5).start(lambda: None)
    invoices = zk.schedule("/jobs/invoices", "0 3 * * *", "web-1:41:app")
    invoices.start(send_invoices)
    await invoices.run_now()
    await anyio.sleep(7)


async def main():
    async with coordkit.open_ensemble(3) as ensemble, ensemble.client() as zk:
        await run_service(zk)
        seen = await survey(zk._session)
        readings = await probe(parse_hosts(ensemble.hosts)[0], TcpDialer(), 10)
    console = Console(file=io.StringIO(), record=True, width=88, height=40, color_system="truecolor")
    console.print(Screen("/", time.time(), sections(readings, seen)))
    drawing = console.export_svg(title="", theme=MONOKAI)
    Path(__file__).with_name("top.svg").write_text(re.sub(r"\s*@font-face \{.*?\}", "", drawing, flags=re.S))


logging.disable()  # the failures are meant
anyio.run(main)
