"""Old copies of a data directory, as from a volume's snapshot. To a member they look sound."""

from typing import TypeAlias

from coordkit.disk.files import Directory
from coordkit.disk.memory import MemoryDirectory
from coordkit.sim.cluster import SimCluster
from coordkit.sim.disk import Disk
from coordkit.testing.simulator.checker import InvariantChecker

Copy: TypeAlias = list[dict[str, bytes]]  # the files of each directory


def copy_of(disk: Disk) -> Copy:
    return [_files(directory) for directory in disk.directories]


def _files(directory: Directory) -> dict[str, bytes]:
    assert isinstance(directory, MemoryDirectory)
    return {name: bytes(file.content) for name, file in directory.files.items()}


def put_back(cluster: SimCluster, member: int, copy: Copy) -> None:
    """Crash the member and replace its files."""
    process = cluster.processes[member]
    cluster.record(member, "is given an old copy of its directory")
    process.kill()
    process.disk.wipe()
    write_copy(process.disk, copy)


def write_copy(disk: Disk, copy: Copy) -> None:
    for directory, files in zip(disk.directories, copy, strict=True):
        for name, content in files.items():
            file = directory.create(name)
            file.write_at(0, content)
            file.sync()
        directory.sync()


def at_rest(cluster: SimCluster, checker: InvariantChecker, members: list[int]) -> bool:
    """Whether these members all serve, have the whole log on their disks, and are not about to stop."""
    peers = (cluster.member(member).peer for member in members)
    return checker.converged(members) and all(
        peer.history.writes_done == peer.history.writes_issued and not peer.retiring for peer in peers
    )


def may_forget(cluster: SimCluster, checker: InvariantChecker, member: int) -> bool:
    """Whether its old copy can make no majority that lacks a write, so that every promise must hold."""
    others = [m for m, process in cluster.processes.items() if m != member or process.member]
    return checker.sole_voters.isdisjoint(checker.ids([member])) and at_rest(cluster, checker, others)
