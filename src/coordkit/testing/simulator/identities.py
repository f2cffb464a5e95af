"""Faults that put a second process beside a member, under the same id."""

import attrs

from coordkit.base.address import Address
from coordkit.sim.cluster import SimCluster
from coordkit.sim.disk import Disk, VolatileDirectory
from coordkit.sim.process import Process
from coordkit.testing.simulator.old_copies import copy_of, write_copy

TWIN = 100  # added to a process's number


def add_twin(cluster: SimCluster, original: Process, *, cloned: bool, own_address: bool) -> Process:
    """Another machine with the same id, and an empty disk unless it is `cloned`. It is not yet started.

    Without `own_address` it has the very same settings, so nobody can dial it.
    """
    settings, node = original.settings, original.id + TWIN
    line = settings.servers[settings.id]
    if own_address:
        own = line._replace(address=Address(f"10.1.0.{original.id}", line.address.port))
        settings = attrs.evolve(settings, servers={**settings.servers, settings.id: own})
    twin = cluster.add(settings, Disk(*(VolatileDirectory() for _ in original.disk.directories)), node)
    cluster.by_address[line.address] = original.id
    if cloned:
        write_copy(twin.disk, copy_of(original.disk))
    cluster.record(node, f"is {'a clone' if cloned else 'given the id'} of member {original.id}")
    return twin


def remove(cluster: SimCluster, twin: Process) -> None:
    cluster.crash(twin.id)
    del cluster.processes[twin.id]
