"""The watches set through one member. They are not replicated: a client sets them again."""

from collections.abc import Iterable
from typing import Protocol

from coordkit.store.access import permissions
from coordkit.store.tree import READ, ROOT, Change, Tree, split
from coordkit.wire.codes import Event, KeeperState, Xid
from coordkit.wire.jute import INT, REPLY_HEADER, pack_buffer

DATA, CHILDREN, PERSISTENT, RECURSIVE = KINDS = range(4)
WATCH_OVERHEAD_BYTES = 256


class Watcher(Protocol):
    identities: bytes
    watches: dict[tuple[int, bytes], None]  # kind and path
    watch_bytes: int

    def notify(self, frame: bytes) -> None: ...


def event_frame(event: int, path: bytes, zxid: int = -1, state: int = KeeperState.CONNECTED) -> bytes:
    body = INT.pack(event) + INT.pack(state) + pack_buffer(path)
    return REPLY_HEADER.pack(16 + len(body), Xid.EVENT, zxid, 0) + body


class TooManyWatches(Exception):
    pass


class WatchManager:
    def __init__(self, tree: Tree, limit: int) -> None:
        self.tree = tree
        self.count = 0
        self._limit = limit
        self._tables: list[dict[bytes, dict[Watcher, None]]] = [{} for _ in KINDS]
        self._longest_recursive = 0

    def paths(self) -> set[bytes]:
        return set().union(*self._tables)

    @property
    def any_persistent(self) -> bool:
        return bool(self._tables[PERSISTENT] or self._tables[RECURSIVE])

    def count_persistent(self, path: bytes) -> int:
        """How many persistent and recursive watches a change of this node, or its coming or going, fires."""
        persistent, recursive = self._tables[PERSISTENT], self._tables[RECURSIVE]
        count = len(persistent.get(path, ())) + len(persistent.get(split(path)[0], ()))
        return count + sum(len(recursive.get(ancestor, ())) for ancestor in self._ancestors(path))

    def add(self, kind: int, path: bytes, watcher: Watcher) -> None:
        if (kind, path) in watcher.watches:
            return
        # Watches on missing nodes may have any path, so their size is limited as well as their number.
        if len(watcher.watches) >= self._limit or watcher.watch_bytes > self._limit * WATCH_OVERHEAD_BYTES:
            raise TooManyWatches(f"it is over the limit of {self._limit} watches")
        watcher.watches[kind, path] = None
        watcher.watch_bytes += len(path)
        self._tables[kind].setdefault(path, {})[watcher] = None
        if kind == RECURSIVE:
            self._longest_recursive = max(self._longest_recursive, len(path))
        self.count += 1
        self.tree.watched = True

    def remove(self, kind: int, path: bytes, watcher: Watcher) -> None:
        watchers = self._tables[kind][path]
        del watchers[watcher]
        if not watchers:
            del self._tables[kind][path]
        self._forget(kind, path, (watcher,))

    def remove_all(self, watcher: Watcher) -> None:
        for kind, path in list(watcher.watches):
            self.remove(kind, path, watcher)

    def _forget(self, kind: int, path: bytes, watchers: Iterable[Watcher]) -> None:
        key, size = (kind, path), len(path)
        for watcher in watchers:
            del watcher.watches[key]
            watcher.watch_bytes -= size
            self.count -= 1
        self.tree.watched = self.count > 0

    def fire(self, zxid: int) -> None:
        """Tell watchers of the tree's recent changes. Each that may read the node hears once (rule 29).

        Call this before answering the write, so that no reply shows a change ahead of its event (rule 27).
        """
        changes, self.tree.changes = self.tree.changes, []
        data, children, persistent, recursive = self._tables
        for change in changes:
            event, path, _ = change
            may_be_watched = recursive or path in data or path in children or path in persistent
            if may_be_watched and (watchers := self._take_watchers(change)):
                frame = event_frame(event, path, zxid)
                for watcher in watchers:
                    watcher.notify(frame)

    def _take_watchers(self, change: Change) -> dict[Watcher, None]:
        event, path, acl = change
        tables = self._tables
        found: dict[Watcher, None] = {}
        if path in tables[PERSISTENT]:
            found.update(tables[PERSISTENT][path])
        if tables[RECURSIVE] and event != Event.CHILDREN_CHANGED:
            for ancestor in self._ancestors(path):
                found.update(tables[RECURSIVE].get(ancestor, ()))
        if event != Event.CHILDREN_CHANGED and path in tables[DATA]:
            self._take_once(DATA, path, found)
        if event in (Event.CHILDREN_CHANGED, Event.DELETED) and path in tables[CHILDREN]:
            self._take_once(CHILDREN, path, found)
        if acl:
            return {watcher: None for watcher in found if permissions(acl, watcher.identities) & READ}
        return found

    def _take_once(self, kind: int, path: bytes, found: dict[Watcher, None]) -> None:
        watchers = self._tables[kind].pop(path)
        self._forget(kind, path, watchers)
        found.update(watchers)

    def _ancestors(self, path: bytes) -> list[bytes]:
        ancestors = [ROOT, path]
        end = 0
        while 0 < (end := path.find(b"/", end + 1)) <= self._longest_recursive:
            ancestors.append(path[:end])
        return ancestors
