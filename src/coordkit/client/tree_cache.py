"""A local copy of a subtree, kept current by one recursive watch."""

from collections import deque
from collections.abc import Iterator
from typing import Any, TypeVar

from coordkit.base.model import Stat
from coordkit.base.paths import child_of, parent_of
from coordkit.client.core.calls import Call, EventType, State, WatchedEvent
from coordkit.client.core.requests import normal_path
from coordkit.client.persistent_watch import PersistentWatch
from coordkit.client.session import Flag, Session
from coordkit.client.streams import NOTHING_NEW, NothingNew, Stream
from coordkit.client.subtree import STEP_NODES, Znode
from coordkit.errors import NoAuthError, NoNodeError, ZookeeperError

T = TypeVar("T")


class CachingStream(Stream[T]):
    """The copy follows the ensemble whether or not anybody reads the stream.

    An event makes it read one node. After a gap in the events it reads the whole subtree again.
    Nodes that the session may not read are left out.
    """

    def __init__(self, session: Session, path: str) -> None:
        super().__init__(session, path)
        self._watch = PersistentWatch(session, self.path, self._on_event, recursive=True)
        self._nodes: dict[str, Znode] = {}
        self._children: dict[str, set[str]] = {}
        self._unreported: dict[str, bool] = {}  # changed paths, and whether the reader knows of each
        self._to_read: deque[tuple[Iterator[str], bool]] = deque()  # paths, and whether with their subtrees
        self._reading: dict[str, bool] = {}  # the same, under way
        self._listing: set[str] = set()
        self._loaded = Flag()
        self._complete = False  # from the end of the first scan until the stream closes
        self._failure: ZookeeperError | None = None

    async def _start(self) -> None:
        self._nodes, self._children, self._unreported, self._failure = {}, {}, {}, None
        await self._watch._start()
        self._loaded.clear()
        self._read(self.path, deep=True)
        await self._session.wait(self._loaded)
        if self._failure is not None:
            raise self._failure
        self._complete = True

    def _stop(self) -> None:
        self._complete = False
        self._to_read.clear()
        self._watch.remove()

    def _on_event(self, event: WatchedEvent) -> None:
        if event.type is EventType.NONE:
            self._read(self.path, deep=True)
        elif event.type is EventType.DELETED:
            self._drop(event.path)
        else:
            self._read(event.path, deep=False)

    def _read(self, path: str, deep: bool) -> None:
        self._to_read.append((iter([path]), deep))
        self._go_on()

    def _go_on(self) -> None:
        """A few reads at a time, so that the session's pings and other requests wait behind no more."""
        while self._to_read and len(self._reading) + len(self._listing) < STEP_NODES:
            paths, deep = self._to_read[0]
            if (path := next(paths, None)) is None:
                self._to_read.popleft()
            elif path in self._reading:
                # An event comes before any reply that shows its change, so a read under way will do.
                self._reading[path] |= deep
            else:
                try:
                    read = self._session.requests.get(path)
                except ZookeeperError as error:  # a name that no node can have
                    self._failure = error
                else:
                    self._reading[path] = deep
                    self._session.send(read, self._on_data)
        if not self._reading and not self._listing:
            self._loaded.set()

    def _on_data(self, read: Call[tuple[bytes, Stat]]) -> None:
        path = str(read.path)
        deep = self._reading.pop(path)
        if self._succeeded(read):
            self._put(node := Znode(path, *read.value))
            if deep and (node.stat.numChildren or self._children.get(path)) and path not in self._listing:
                self._listing.add(path)
                self._session.send(self._session.requests.get_children(path), self._on_children)
        self._go_on()

    def _on_children(self, listing: Call[list[str]]) -> None:
        path = str(listing.path)
        self._listing.discard(path)
        if self._succeeded(listing):
            for name in self._children.get(path, set()).difference(listing.value):
                self._drop(child_of(path, name))
            self._to_read.append(((child_of(path, name) for name in listing.value), True))
        self._go_on()

    def _succeeded(self, call: Call[Any]) -> bool:
        if isinstance(call.error, NoNodeError | NoAuthError):
            self._drop(str(call.path))
        elif call.error is not None:
            self._failure = call.error
            self._stale.set()
        return call.error is None and self._open

    def _put(self, node: Znode) -> None:
        path, old = node.path, self._nodes.get(node.path)
        self._nodes[path] = node
        if old is None and path != self.path:
            self._children.setdefault(parent_of(path), set()).add(path.rpartition("/")[2])
        if old is None or old.stat[:2] != node.stat[:2] or old.data != node.data:  # zxids may repeat
            self._unreported.setdefault(path, old is not None)
            self._stale.set()

    def _drop(self, root: str) -> None:
        if root != self.path:
            self._children.get(parent_of(root), set()).discard(root.rpartition("/")[2])
        paths = [root]
        for path in paths:
            paths += [child_of(path, name) for name in self._children.pop(path, ())]
            if self._nodes.pop(path, None) is not None:
                if not self._unreported.setdefault(path, True):
                    del self._unreported[path]
                self._stale.set()

    def _take_changes(self) -> dict[str, Znode | None]:
        if self._failure is not None:
            raise self._failure
        changed, self._unreported = self._unreported, {}
        return {path: self._nodes.get(path) for path in changed}


class TreeStream(CachingStream[dict[str, Znode | None]]):
    """Yields every node by path first, then the nodes that changed, with None for a deleted one."""

    async def _look(self, deadline: float) -> dict[str, Znode | None] | NothingNew:
        changes = self._take_changes()
        first, self._seen = self._seen is NOTHING_NEW, True
        return changes if changes or first else NOTHING_NEW

    def _require_current(self) -> None:
        """A copy that nothing keeps current would pass for the truth."""
        self._session.refuse_if_forked()
        if not (self._open and self._complete) or self._session.machine.state is State.CLOSED:
            raise self._not_open()
        if self._failure is not None:
            raise self._failure

    def get(self, path: str) -> Znode | None:
        """From the local copy."""
        self._require_current()
        return self._nodes.get(normal_path(path))

    def get_children(self, path: str) -> list[str]:
        """From the local copy, sorted."""
        self._require_current()
        return sorted(self._children.get(normal_path(path), ()))

    def snapshot(self) -> dict[str, Znode]:
        """The whole local copy, by path."""
        self._require_current()
        return dict(self._nodes)
