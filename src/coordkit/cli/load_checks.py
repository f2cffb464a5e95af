"""Finding out whether the ensemble would take a load's writes, without making one.

Only the server knows its ACL schemes and whom it admits. So it is sent requests that are sure to fail, for a
reason that it looks at after the one in question.
"""

import contextlib
import posixpath
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from coordkit import ACL, OPEN_ACL_UNSAFE, Client, Stat, errors
from coordkit.admin.probing import tree_limits
from coordkit.base.address import Address
from coordkit.cli.acls import format_acl
from coordkit.cli.dump_format import DumpedNode
from coordkit.cli.failures import Failure
from coordkit.cli.load_counters import scratch_child
from coordkit.cli.options import Target
from coordkit.client.link import Link, SocketLink
from coordkit.embed.attach.directory import CLIENTS, SharedDirectory
from coordkit.store.access import OPEN_ACL
from coordkit.store.node import STAT_BYTES
from coordkit.store.quotas import HARD_LIMITS, fields_in
from coordkit.store.tree import Tree
from coordkit.wire.codes import Op
from coordkit.wire.jute import Reader, pack_acl, pack_buffer, pack_text

_QUOTAS = "/zookeeper/quota"
_SPARE_BYTES = 2048  # a create needs room for the most that its node could weigh
_OTHER_VERSION = 1 << 30  # flips a bit


@contextlib.contextmanager
def _asking(path: str, action: str, expected: type[Exception]) -> Iterator[None]:
    try:
        with contextlib.suppress(expected):
            yield
    except (errors.NoAuthError, errors.NoChildrenForEphemeralsError, errors.InvalidACLError) as error:
        raise type(error)(path, f"the ensemble would refuse {action}, so nothing was loaded") from None


async def check_may_create(zk: Client, parent: str) -> None:
    child = scratch_child(parent)
    with _asking(parent, "a new child", errors.NodeExistsError):
        await zk.transaction().create(child).create(child).commit()


async def check_may_skip_numbers(zk: Client, parent: str) -> None:
    child = scratch_child(parent)
    with _asking(parent, "the child that moves its sequence counter on", errors.BadVersionError):
        await zk.transaction().create(child).delete(child, 1).commit()


async def check_may_change(zk: Client, path: str, stat: Stat, *, data: bool, acl: bool) -> None:
    if data:
        with _asking(path, "new data", errors.BadVersionError):
            await zk.set(path, b"", stat.version ^ _OTHER_VERSION)
    if acl:
        with _asking(path, "a new ACL", errors.BadVersionError):
            await zk.set_acls(path, OPEN_ACL_UNSAFE, stat.aversion ^ _OTHER_VERSION)


async def check_acls(zk: Client, acls: Mapping[tuple[ACL, ...], str]) -> None:
    """Each ACL comes with a path that has it."""
    orphan = scratch_child(scratch_child("/"))
    for acl, path in acls.items():
        with _asking(path, f"its ACL, {' '.join(map(format_acl, acl))[:200]}", errors.NoNodeError):
            await zk.create(orphan, acl=acl)


async def check_size(zk: Client, node: DumpedNode) -> None:
    """A server closes the connection on a request that is past its limit."""
    orphan = scratch_child(scratch_child("/"))
    size = len(node.data or b"") + len(node.path.encode()) - len(orphan)
    try:
        with contextlib.suppress(errors.NoNodeError):
            await zk.create(orphan, bytes(max(size, 0)), node.acl)
    except errors.OutcomeUnknownError:
        raise Failure(
            f"the ensemble closed the connection on a request as large as that for {node.path!r}, "
            "so nothing was loaded; is its jute.maxbuffer too low?"
        ) from None


class Growth:
    """What a load adds, against the ensemble's limits and the hard quotas."""

    def __init__(self, zk: Client, quotas: dict[str, dict[str, int]]) -> None:
        self._zk = zk
        self._room = quotas  # by path on the server: how many more nodes and bytes it takes
        self._tree_bytes = self._longest = 0
        self._deepest = ""

    def add(self, changes: Iterable[tuple[DumpedNode, DumpedNode | None]]) -> None:
        """Nodes, each with the one that it replaces."""
        before, after = Tree(), Tree()
        for node, old in changes:
            path = (self._zk.chroot + node.path).rstrip("/") or "/"
            _weigh(after, path, node)
            if old:
                _weigh(before, path, old)
            else:
                self._deepest = max(self._deepest, path, key=lambda path: path.count("/"))
                self._longest = max(self._longest, len(path.encode()))
            size = len(node.data or b"") - (len(old.data or b"") if old else 0)
            while self._room and path != "/":
                if path in self._room:
                    self._take(path, Counter(count=old is None, byte=size))
                    break  # only the nearest quota counts
                path = posixpath.dirname(path)
        self._tree_bytes += after.size - before.size

    def _take(self, path: str, amounts: Counter[str]) -> None:
        for kind in self._room[path]:
            self._room[path][kind] -= amounts[kind]
            if self._room[path][kind] < 0 < amounts[kind]:
                raise errors.QuotaExceededError(
                    path,
                    f"its hard {kind} quota is too low, so nothing was loaded; "
                    "use --ignore-quotas if the ensemble has enforceQuota off",
                )

    async def check(self, target: Target) -> None:
        async def dial(address: Address) -> Link:
            if target.directory is None:
                return await target.dialer()(address)
            return SocketLink(await SharedDirectory(target.directory).connect(CLIENTS), None)

        await self._zk.sync("/")  # so that it is connected
        limits = await tree_limits(self._zk.address, dial, target.timeout) if self._zk.address else None
        if limits is None:  # Apache ZooKeeper has none
            return
        needed = limits.tree_bytes + self._tree_bytes + _SPARE_BYTES + 4 * self._longest
        if self._tree_bytes > 0 and needed > limits.max_tree_bytes:
            raise errors.QuotaExceededError(
                None,
                f"the load needs a max_tree_bytes of {needed}, so nothing was loaded",
            )
        if self._deepest.count("/") > limits.max_path_depth:
            raise errors.QuotaExceededError(
                self._deepest, f"max_path_depth is {limits.max_path_depth}, so nothing was loaded"
            )


def _weigh(tree: Tree, path: str, node: DumpedNode) -> None:
    acl = pack_acl(node.acl) if node.acl else OPEN_ACL
    tree.put(
        path.encode(), pack_buffer(node.data) + bytes(STAT_BYTES), None if acl == OPEN_ACL else acl, None
    )


async def room_in_quotas(zk: Client) -> dict[str, dict[str, int]]:
    """By raw requests, because /zookeeper lies outside a chroot."""

    async def read(op: int, path: str) -> Reader:
        return Reader(await zk.request(op, pack_text(_QUOTAS + path) + b"\0"))

    room, paths = {}, [""]
    while paths:
        path = paths.pop()
        with contextlib.suppress(errors.NoNodeError, errors.NoAuthError):
            reader = await read(Op.GET_CHILDREN, path)
            names: Sequence[str] = reader.vector(reader.text)
            if "zookeeper_limits" not in names:
                paths += [f"{path}/{name}" for name in names]
                continue
            limits = fields_in((await read(Op.GET_DATA, f"{path}/zookeeper_limits")).buffer())
            used = fields_in((await read(Op.GET_DATA, f"{path}/zookeeper_stats")).buffer())
            room[path] = {
                name.decode().removesuffix("s"): limits[hard] - used.get(name, 0)
                for name, hard in HARD_LIMITS.items()
                if hard in limits
            }
    return room
