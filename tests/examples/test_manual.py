"""Every Python block of the README and the manual runs, and prints what the page shows after it."""

import ast
import asyncio
import inspect
import os
import re
import subprocess
import sys
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple
from unittest.mock import AsyncMock

import attrs
import pytest

import coordkit

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```\n(?:\n```text\n(.*?)^```)?", re.S | re.M)

# A page and a piece of the block, then why it is only compiled.
NOT_RUN = {
    ("client.md", "cafile="): "needs certificates; tests/client has TLS",
    ("own-member.md", "member.reconfigure"): "needs four members on their own hosts; tests/embed has it",
    ("operations.md", "admin.add_members"): "needs four members on their own hosts",
    ("migrating.md", "import_zookeeper"): "needs ZooKeeper's data directory; tests/admin has it",
    ("security.md", "MemberConfig(..."): "leaves out the member's other settings",
    ("security.md", "GSSAPI"): "needs a Kerberos realm",
    (
        "testing.md",
        "def test_an_order_is_billed_once",
    ): "needs the FastAPI program; tests/testing/test_chaos.py",
    ("jobs.md", '"celery"'): "never ends; test_jobs.py runs recipes/celery_beat.py",
}


class Example(NamedTuple):
    page: str
    code: str
    output: str | None

    @property
    def is_run(self):
        return not any(page == self.page and piece in self.code for page, piece in NOT_RUN)

    @property
    def is_test(self):
        return bool(re.search(r"def test_|unittest\.TestCase", self.code))

    def compile(self):
        code = self.code.replace("num_clients=3", "num_clients=1")  # nobody else will come
        return compile(code, self.page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)


EXAMPLES = [
    Example(page.name, re.sub(f"(?m)^{found[1]}", "", found[2]), found[3])
    for page in PAGES
    for found in BLOCK.finditer(page.read_text(encoding="utf-8"))
]
PROGRAMS = [example for example in EXAMPLES if example.is_run and not example.is_test]


class EnoughError(Exception):
    """Ends a blocking example that would go on for ever."""


def enough(*_):
    raise EnoughError


def context():
    """What the examples leave to the reader's own program."""
    names = {name: AsyncMock() for name in ["consume", "crawl", "db", "handle", "migrate"]}

    async def work():
        pass

    return names | {
        "attrs": attrs,
        "coordkit": coordkit,
        "compute": work,
        "config": coordkit.MemberConfig(id=1, peers={1: "127.0.0.1:0"}, data_dir="member"),
        "do_a_little": enough,
        "id": "me",
        "job": work,
        "login": {"mechanism": "DIGEST-MD5", "username": "ann", "password": "secret"},
        "pages": [1, 2],
        "path": "/path",
        "render": lambda held: held.check(),
        "report": list,
        "row": {},
        "scheduler": work,
        "serve": work,
    }


def keep_local(patch, ensemble):
    """Whatever hosts and directories an example names, it gets loopback and the current directory."""

    def with_hosts(connect):
        return lambda hosts, key_file=None, **options: connect(ensemble.hosts, **options)

    def attach_locally(attach):
        return lambda where, **options: attach("attached", **options)

    def open_locally(open_member):
        return lambda config, **options: open_member(context()["config"], **options)

    patch.setenv("COORDKIT_DISCOVER", "127.0.0.1:2888")
    patch.setenv("COORDKIT_VOTERS", "1")
    patch.setenv("COORDKIT_DATA_DIR", "data")
    for package in (coordkit, coordkit.sync):
        patch.setattr(package, "connect", with_hosts(package.connect))
        patch.setattr(package, "attach", attach_locally(package.attach))
        patch.setattr(package, "open_member", open_locally(package.open_member))


async def run_async(example, names, ensemble):
    async def stop(*_):
        """Ends an async example that would go on for ever."""
        limit.reschedule(0)

    if "schedule(" in example.code:
        await ensemble.aio.set_clock(datetime(2030, 1, 1, 1, 59, 59, tzinfo=UTC))  # 03:00 in Berlin
    async with ensemble.aio.client() as zk:
        try:
            async with asyncio.timeout(None) as limit:
                await eval(example.compile(), names | {"zk": zk, "apply": stop, "report": stop})
        except TimeoutError:
            if not limit.expired():
                raise


def run(example, ensemble):
    names = context() | {"__name__": "__main__", "hosts": ensemble.hosts}
    if example.compile().co_flags & inspect.CO_COROUTINE:
        return asyncio.run(run_async(example, names, ensemble))
    with ensemble.client() as zk, suppress(EnoughError):
        exec(example.compile(), names | {"zk": zk})


def test_every_block_is_found_and_compiles():
    assert len(EXAMPLES) == sum(page.read_text(encoding="utf-8").count("```python") for page in PAGES)
    for example in EXAMPLES:
        example.compile()


def test_each_excuse_is_for_one_block():
    for page, piece in NOT_RUN:
        assert sum(page == example.page and piece in example.code for example in EXAMPLES) == 1, piece


@pytest.mark.parametrize("page", sorted({example.page for example in PROGRAMS}))
def test_the_examples_run_in_order(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for example in (example for example in PROGRAMS if example.page == page):
        users = {"sasl_users": {"ann": "secret"}} if "sasl_options" in example.code else {}
        with coordkit.sync.open_ensemble(1, **users) as ensemble, monkeypatch.context() as patch:
            keep_local(patch, ensemble)
            try:
                run(example, ensemble)
            except Exception as error:
                error.add_note(example.code)
                raise
        printed = capsys.readouterr().out
        if example.output is not None:
            assert printed == example.output, example.code


def test_the_tests_that_are_shown_pass(tmp_path):
    imports = "import unittest, pytest, trio, coordkit\nfrom datetime import UTC, datetime\n"
    shown = [example for example in EXAMPLES if example.is_run and example.is_test]
    for number, example in enumerate(shown):
        code = re.sub(r"chaos=\d+", "chaos=2", example.code)
        (tmp_path / f"test_{number}.py").write_text(imports + code, encoding="utf-8")
    plugins = ["coordkit", "trio", "asyncio"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", *(f"-p{plugin}" for plugin in plugins)],
        cwd=tmp_path,
        env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
        timeout=50,
    )
    assert done.returncode == 0 and "skipped" not in done.stdout, done.stdout + done.stderr
