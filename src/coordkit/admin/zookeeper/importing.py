"""Founding an ensemble on ZooKeeper's data. Unlike a restore, it keeps the sessions."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from coordkit.admin.restoring import found_ensemble
from coordkit.admin.zookeeper.directory import files_directory, read_directories
from coordkit.admin.zookeeper.replay import LOST_ACL
from coordkit.disk import layout
from coordkit.errors import ConfigurationError
from coordkit.server.config import MemberConfig
from coordkit.store import access
from coordkit.store.refusal import Refusal
from coordkit.store.state import Database


class Imported(NamedTuple):
    """What `import_zookeeper` carried over."""

    source_zxid: int
    """The id of ZooKeeper's last write."""
    epoch: int
    """The leader's term that the new data starts from."""
    znodes: int
    """How many nodes it has."""
    sessions: int
    """How many sessions it has."""
    ephemerals: int
    """How many of the nodes are ephemeral."""
    digest_checked: bool
    """False if ZooKeeper's files have no digest, or it was ignored."""
    warnings: tuple[str, ...]
    """What the operator should know before starting the members."""


def import_zookeeper(
    directory: str | os.PathLike[str],
    config: MemberConfig,
    *,
    log_dir: str | os.PathLike[str] | None = None,
    with_log: bool = True,
    check_digest: bool = True,
    above_token: int = 0,
    progress: Callable[[int], object] = lambda size: None,
) -> Imported:
    """Fill one member's empty data directory from a stopped ZooKeeper's `dataDir`, which is only read.

    `log_dir` is its `dataLogDir`, if it has one; `with_log=False` takes the newest snapshot alone, and
    drops the sessions, whose clients may count on later writes. Fencing tokens will be above ZooKeeper's
    zxids and `above_token`. `progress` is called with the size of each piece read or written. A damaged or
    unknown file raises `DamagedDataError` before anything is written.
    """
    if log_dir is not None and not with_log:
        raise ConfigurationError("--no-log would lose every write in --log-dir; give one of the two")
    data, logs = files_directory(Path(directory)), files_directory(Path(log_dir or directory))
    if (data / layout.IDENTITY).exists():
        raise ConfigurationError(f"{data} is a coordkit member's directory; `coordkit recover` reads those")
    for target in filter(None, (config.data_dir, config.log_dir)):
        if any(
            target.resolve().is_relative_to(path) or target.resolve() == path.parent for path in (data, logs)
        ):
            raise ConfigurationError(f"{target} is ZooKeeper's directory; give the member a new one")
    stored, checked = read_directories(
        data, logs, with_log=with_log, check_digest=check_digest, progress=progress
    )
    state = stored.state
    if state.tree.size > config.max_tree_bytes:
        raise ConfigurationError(
            f"the tree takes {state.tree.size} bytes, so nothing could be added to it; "
            f"raise max_tree_bytes from {config.max_tree_bytes} on every member"
        )
    restored = found_ensemble(stored, config, above_token, progress, keep_sessions=with_log)
    ephemerals = sum(map(len, state.tree.ephemerals.values()))
    warnings = tuple(_warnings(state, config, with_log))
    return Imported(
        stored.zxid, restored.epoch, restored.znodes, len(state.sessions), ephemerals, checked, warnings
    )


def _warnings(state: Database, config: MemberConfig, with_log: bool) -> Iterator[str]:
    if not with_log:
        yield (
            "No log was read, so every write since ZooKeeper began this snapshot may be missing, "
            "and a multi from that time may be there in part."
        )
    tree = state.tree
    if not with_log and (closed := [path for path, acl in tree.acls.items() if acl == LOST_ACL]):
        yield (
            f"The snapshot lacks the ACLs of {len(closed)} nodes, such as {min(closed).decode()!r}. "
            "They admit only the super user, who can set them again."
        )
    foreign = [
        path for acl, path in {acl: path for path, acl in tree.acls.items()}.items() if not _is_valid(acl)
    ]
    if foreign:
        yield (
            f"Some ACLs, such as that of {min(foreign).decode()!r}, are not ones that coordkit accepts from "
            "a client. They are kept, and an entry of an unknown scheme admits nobody."
        )
    if unowned := [min(paths) for owner, paths in tree.ephemerals.items() if owner not in state.sessions]:
        yield (
            f"Some ephemeral nodes, such as {min(unowned).decode()!r}, had outlived their sessions on "
            "ZooKeeper. They stay until they are deleted."
        )
    if any(tree.lifetimes.values()) and not config.ttl_nodes:
        yield "The tree has TTL nodes. They will lapse, but clients need extendedTypesEnabled to create more."
    if (largest := max(map(len, tree.nodes.values()))) > config.max_request_bytes:
        yield f"A node takes {largest} bytes. Clients can write it again only if max_request_bytes is raised."


def _is_valid(acl: bytes) -> bool:
    try:
        access.resolve(acl, access.pack_identities([]))
    except Refusal:
        return False
    return True
