"""Writes a small data directory and a backup in today's format, with every kind of record and request.

    python -m tests.admin.make_format_sample tests/admin/rules_3

Run it once for each new version of the format or the rules. A released sample is never made again.
"""

import contextlib
import shutil
import sys
import tempfile
from pathlib import Path

import coordkit
from coordkit.disk.files import locked_directories
from coordkit.disk.storage import Storage
from coordkit.wire.codes import Op
from coordkit.wire.jute import INT, pack_text
from coordkit.zab.interfaces import Truncate
from coordkit.zab.messages import Entry
from tests.support.operations import CONFIG, cli, client
from tests.support.processes import ProcessEnsemble
from tests.support.waiting import eventually

YEAR = 365 * 24 * 3600


def fill(zk, root):
    zk.create(root, b"first")
    zk.set(root, b"second")
    zk.create(f"{root}/null", None)
    zk.create(f"{root}/bin\u00e4r", b"\0\xff", include_data=True)
    zk.create(f"{root}/n-", sequence=True)
    zk.create(f"{root}/container", container=True)
    zk.create(f"{root}/ttl", ttl=30 * YEAR)
    zk.create(f"{root}/ephemeral", ephemeral=True)
    zk.create(f"{root}/mine", b"secret", acl=coordkit.CREATOR_ALL_ACL)
    zk.set_acls(zk.create(f"{root}/read-only"), coordkit.READ_ACL_UNSAFE)
    zk.delete(zk.create(f"{root}/deleted"))
    zk.transaction().check(root, 1).create(f"{root}/multi").set_data(f"{root}/multi", b"both").commit()
    with contextlib.suppress(coordkit.BadVersionError):
        zk.transaction().delete(f"{root}/multi").check(root, 7).commit()
    with contextlib.suppress(coordkit.NodeExistsError):
        zk.create(root)
    zk.request(Op.CHECK, pack_text(root) + INT.pack(1))
    zk.sync()


def use_extensions(zk, root):
    """What version 3 of the rules adds. The holds last as long as the session."""
    zk.lock(f"{root}/held").acquire()
    zk.double_barrier(f"{root}/round", 1).enter()
    with zk.lock(f"{root}/gone"), zk.lock(f"{root}/used"):
        zk.set_acls(f"{root}/used", coordkit.OPEN_ACL_UNSAFE)
    zk.counter(f"{root}/count").add(40)
    zk.counter(f"{root}/count").add(1)
    zk.typed(f"{root}/count", int).update(lambda old: old + 1)


def end_sessions_and_reap(ensemble, zk):
    with client(ensemble.host(1)) as closed:
        closed.create("/closed", ephemeral=True)
    cli("create", "/lapsed", "--ttl", 0.001, hosts=ensemble.host(1))
    eventually(lambda: not zk.exists("/lapsed"))
    with client(ensemble.host(2), timeout=0.4) as expired:
        expired.create("/expired", ephemeral=True)
        ensemble.kill(2)
        eventually(lambda: not zk.exists("/expired"))


def truncate_an_entry(directory):
    """What a deposed leader's log holds. No order of kills brings it about reliably."""
    with locked_directories(directory) as places, contextlib.closing(Storage(*places, 1)) as storage:
        entries = list(storage.open().entries)
        last = entries[-1].zxid
        doomed = next(entry for entry in entries if b"/log/deleted" in entry.payload)
        storage.write([Entry(last, last + doomed.zxid - doomed.previous, 0, False, doomed.payload)])
        storage.write([Truncate(last)])
    # Reopening drops the zeros that pad the log.
    with locked_directories(directory) as places, contextlib.closing(Storage(*places, 1)) as storage:
        storage.open()


def main(output):
    config = [*CONFIG, "znode.container.checkIntervalMs=50"]
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessEnsemble(scratch, 3, config=config) as ensemble,
        client(ensemble.host(1), timeout=60) as zk,
    ):
        fill(zk, "/snapshot")
        use_extensions(zk, "/extended/snapshot")
        cli("backup", output / "backup", hosts=ensemble.host(1))
        ensemble.terminate(1)
        ensemble.configure(1, ["snapCount=10"])
        ensemble.start(1)
        eventually(lambda: list(ensemble.data_dir(1).glob("snapshot.*[0-9]")))
        ensemble.terminate(1)
        ensemble.configure(1)
        ensemble.start(1)
        zk.sync()
        fill(zk, "/log")
        use_extensions(zk, "/extended/log")
        cli("hand-over", 3, hosts=ensemble.host(1))
        cli("hand-over", 1, hosts=ensemble.host(1))
        end_sessions_and_reap(ensemble, zk)
        cli("members", "remove", 2, 3, hosts=ensemble.host(1))
        ensemble.kill(1)
        truncate_an_entry(ensemble.data_dir(1))
        shutil.copytree(ensemble.data_dir(1), output / "data", ignore=shutil.ignore_patterns("lock", "myid"))


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    main(Path(sys.argv[1]))
