import contextlib
import re
import shutil

import anyio
import pytest

import coordkit
from coordkit import admin
from coordkit.admin.stored import read_backup
from coordkit.client.link import TcpDialer
from coordkit.wire.codes import Op
from tests.support.operations import (
    CONFIG,
    LOGIN,
    cli,
    client,
    under_load,
    whole_tree,
    written_on,
)
from tests.support.processes import ProcessEnsemble
from tests.support.waiting import eventually

BULK = {f"/bulk/{number}": bytes([number]) * 100_000 for number in range(8)}


@pytest.fixture(scope="module")
def bulky(three):
    """Enough data for several chunks."""
    with client(three.hosts) as zk:
        for path, data in BULK.items():
            zk.create(path, data, makepath=True)
        yield three
        zk.delete("/bulk", recursive=True)


def paths_in(backup):
    return {path.decode() for path in read_backup(backup).state.tree.nodes}


def token(hosts):
    with client(hosts) as zk, zk.lock("/locks/fence") as held:
        return held.token


@contextlib.contextmanager
def founded(directory, size, *command):
    """A new ensemble, whose first member is filled by `command`. The empty ones start first."""
    with ProcessEnsemble(directory, size, config=CONFIG, autostart=False) as ensemble:
        ensemble.outcome = cli(*command, ensemble.config_file(1), "--json")
        for member in ensemble.ids[1:]:
            ensemble.configure(member, ["coordkit.join=true"])
        ensemble.start(*reversed(ensemble.ids))
        yield ensemble


def test_a_backup_restores_to_an_equal_tree_and_tokens_grow(bulky, tmp_path):
    with client(bulky.hosts) as zk:
        zk.create("/kinds/guarded", b"secret", acl=coordkit.CREATOR_ALL_ACL, makepath=True)
        zk.create("/kinds/container", container=True)
        zk.create("/kinds/ttl", ttl=3600)
        zk.set(zk.create("/kinds/n-", sequence=True), b"changed")
        zk.create("/present/one", ephemeral=True, makepath=True)
        old_session = zk.client_id
        expected = whole_tree(bulky.hosts)
        saved = cli("backup", tmp_path / "backup", "--json", hosts=bulky.hosts)
    assert (tmp_path / "backup").stat().st_mode & 0o077 == 0
    assert cli("check", tmp_path / "backup", "--json")["contents"]["zxid"] == saved["zxid"]
    cli("hand-over", hosts=bulky.hosts)
    issued_after_the_backup = token(bulky.hosts)

    with founded(tmp_path / "new", 3, "restore", tmp_path / "backup") as new:
        assert new.outcome["ephemerals_dropped"] == 1
        del expected["/present/one"], expected["/present"]
        restored = whole_tree(new.host(3))
        assert restored.pop("/present")[1].numChildren == 0
        assert restored == expected
        assert token(new.hosts) > issued_after_the_backup
        with client(new.hosts, client_id=old_session) as zk:
            assert zk.client_id != old_session
            assert zk.create("/kinds/n-", sequence=True) == "/kinds/n-0000000004"
        listed = cli("members", "list", "--json", hosts=new.hosts)["members"]
        assert [row["client_address"] for row in listed] == new.hosts.split(",")


@pytest.mark.slow
def test_tokens_grow_when_one_backup_is_restored_again_and_again(three, tmp_path):
    cli("backup", tmp_path / "backup", hosts=three.hosts)
    tokens = [token(three.hosts)]
    for attempt in range(3):
        with founded(tmp_path / str(attempt), 1, "restore", tmp_path / "backup") as new:
            tokens.append(token(new.hosts))
    assert tokens == sorted(set(tokens))


def test_a_backup_under_load_has_all_that_was_acknowledged_and_no_gap(three, tmp_path):
    with client(three.hosts) as zk, contextlib.suppress(coordkit.NoNodeError):
        zk.delete("/load", recursive=True)
    with under_load(three.hosts) as load:
        for member in three.ids:
            acknowledged = load.acknowledged()
            cli("backup", tmp_path / "backup", "--overwrite", hosts=three.host(member))
            saved = paths_in(tmp_path / "backup")
            assert saved >= acknowledged
            numbers = sorted(int(path[9:]) for path in saved if path.startswith("/load/w0-"))
            assert numbers == list(range(len(numbers)))
    with client(three.hosts) as zk:
        zk.delete("/load", recursive=True)


def test_a_refused_backup_leaves_no_file_and_spares_an_old_one(three, tmp_path):
    (tmp_path / "old").write_text("keep")
    assert "exists already" in cli("backup", tmp_path / "old", hosts=three.hosts, code=4)
    refusal = cli("backup", tmp_path / "old", "--overwrite", hosts=three.hosts, authority=False, code=5)
    assert "super_digests" in refusal
    assert "no such directory" in cli("backup", tmp_path / "none" / "new", hosts=three.hosts, code=1)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"old": "keep"}


class Cutter:
    """A dialer whose first links end after `budget` bytes."""

    def __init__(self, cuts, budget):
        self.cuts, self._budget = cuts, budget

    async def __call__(self, address):
        self._link = await TcpDialer()(address)
        return self

    def send(self, data):
        self._link.send(data)

    async def pump(self, deliver):
        received = 0

        def count(data):
            nonlocal received
            received += len(data)
            if received <= self._budget or not self.cuts:
                deliver(data)
            else:
                scope.cancel()

        with anyio.CancelScope() as scope:
            await self._link.pump(count)
        self.cuts -= scope.cancelled_caught


async def test_a_backup_starts_again_after_a_lost_connection(bulky, tmp_path):
    cutter = Cutter(2, 450_000)
    async with coordkit.connect(bulky.hosts, auth_data=LOGIN, dialer=cutter) as zk:
        await admin.backup(zk, tmp_path / "backup")
    assert cutter.cuts == 0
    assert paths_in(tmp_path / "backup") >= BULK.keys()


async def test_a_backup_gives_up_on_a_connection_that_never_lasts(bulky, tmp_path):
    async with coordkit.connect(bulky.hosts, auth_data=LOGIN, dialer=Cutter(100, 450_000)) as zk:
        with pytest.raises(coordkit.ConnectionLoss, match="during the backup"):
            await admin.backup(zk, tmp_path / "backup")
    assert not list(tmp_path.iterdir())


async def test_a_backup_shares_its_stream_with_no_other(bulky, tmp_path):
    async with coordkit.connect(bulky.hosts, auth_data=LOGIN) as zk:
        for _ in range(3):  # what a cancelled backup leaves behind
            await zk.request(Op.BACKUP)
        later = await zk.create("/bulk/later")
        started = anyio.Event()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(lambda: admin.backup(zk, tmp_path / "first", progress=lambda _: started.set()))
            await started.wait()
            with pytest.raises(RuntimeError, match="already"):
                await admin.backup(zk, tmp_path / "second")
    assert paths_in(tmp_path / "first") >= {*BULK, later}


@pytest.mark.slow
def test_recovery_keeps_a_survivors_last_write_and_shuts_the_old_members_out(tmp_path):
    with ProcessEnsemble(tmp_path, 3, config=[*CONFIG, "snapCount=40"]) as ensemble:
        cli("hand-over", 1, hosts=ensemble.hosts)
        with under_load(ensemble.hosts) as load:
            eventually(lambda: len(load.acknowledged()) > 100)
        old_token = token(ensemble.hosts)
        assert "is in use" in cli("recover", ensemble.data_dir(1), ensemble.config_file(1), code=1)
        ensemble.kill(3)
        with client(ensemble.host(2), timeout=2) as zk:
            last = zk.create("/load/last")
            ensemble.kill(1, 2)

        survivor = ensemble.data_dir(2).rename(tmp_path / "survivor")
        before = {path.name: path.read_bytes() for path in survivor.iterdir()}
        shutil.rmtree(ensemble.data_dir(1))
        ensemble.configure(1, ["coordkit.join=true"])
        ensemble.configure(2)
        assert cli("recover", survivor, ensemble.config_file(2), "--json")["sessions_dropped"] == 1
        assert {path.name: path.read_bytes() for path in survivor.iterdir()} == before

        ensemble.start(2, 3, wait=False)  # 3 still has the old ensemble's data
        eventually(
            lambda: re.search("not serving: .*member 3 holds another ensemble's data", ensemble.log(2))
        )
        ensemble.kill(3)
        shutil.rmtree(ensemble.data_dir(3))
        ensemble.configure(3, ["coordkit.join=true"])
        ensemble.start(1, wait=False)
        eventually(lambda: "members [1] are empty, so an election needs every voter" in ensemble.log(2))
        ensemble.start(3)
        assert written_on(ensemble.host(3)) == load.acknowledged() | {last}
        assert token(ensemble.hosts) > old_token
