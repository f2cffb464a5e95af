"""Every exception that coordkit raises."""


class CoordkitError(Exception):
    """The base of all coordkit's errors."""


class ConfigurationError(CoordkitError, ValueError):
    """A setting is missing or wrong. The message names it."""


class StartupError(CoordkitError):
    """A member could not take its port or its data directory."""


class DamagedDataError(CoordkitError):
    """A stored file fails its checks. The message names the file and the offset."""


class LaterFormatError(DamagedDataError):
    """A stored file is in a format that this release does not know."""


class MemberFailedError(CoordkitError):
    """A member has stopped by itself, for example on a disk error."""


class DivergedError(MemberFailedError):
    """A member's data differs from its ensemble's, or it cannot apply a write, so it must not serve."""


class WrongTreeError(DivergedError):
    """A member's tree may be wrong. The member deals with this itself."""

    def __init__(self, message: str, *, outvoted: bool = False, tied: bool = False) -> None:
        super().__init__(message)
        self.outvoted = outvoted
        """Whether a majority has another tree."""
        self.tied = tied
        """Whether some have another tree, and neither side is a majority."""


class ProtocolError(CoordkitError):
    """Bytes from the other end do not follow the protocol."""


# What a client raises. The names are kazoo's wherever kazoo has one.


class ZookeeperError(CoordkitError):
    """A request failed.

    `path` is the znode it was about and `code` is the protocol's number for the failure. If a
    transaction failed, `operation` is the index of the operation that was refused.
    """

    code: int | None = None
    """The protocol's number for the failure, if it has one."""
    meaning = "the request failed"
    """The message for when there is no `detail`."""

    def __init__(self, path: str | None = None, detail: str | None = None) -> None:
        super().__init__(path, detail)
        self.path = path
        """The node that the request was about."""
        self.detail = detail or self.meaning
        """What went wrong."""
        self.operation: int | None = None
        """The index of the operation that was refused, if a transaction failed."""

    def __str__(self) -> str:
        return self.detail if self.path is None else f"{self.path!r}: {self.detail}"


class RuntimeInconsistency(ZookeeperError):
    """The server found its own state inconsistent."""

    code, meaning = -2, "the server found its state inconsistent"


class ConnectionLoss(ZookeeperError):
    """No member could be reached in time. A write that fails this way was not carried out."""

    code, meaning = -4, "no member could be reached"


class MarshallingError(ZookeeperError):
    """The server could not parse the request."""

    code, meaning = -5, "the server could not parse the request"


class UnimplementedError(ZookeeperError):
    """The server lacks the operation, or has it switched off."""

    code, meaning = -6, "the server does not offer this operation"


class OperationTimeoutError(ZookeeperError, TimeoutError):
    """A wait ran out of time. It is also a `TimeoutError`."""

    code, meaning = -7, "the timeout passed"


class BadArgumentsError(ZookeeperError, ValueError):
    """A path or another argument is not valid. It is also a `ValueError`."""

    code, meaning = -8, "the server refused the arguments"


class NewConfigNoQuorumError(ZookeeperError):
    """A change of membership was refused, since too few of the new voters are in sync."""

    code, meaning = -13, "the new membership would have no quorum"


class ReconfigInProcessError(ZookeeperError):
    """A change of membership must wait until the one before it has finished."""

    code, meaning = -14, "another change of membership is under way"


class NoNodeError(ZookeeperError):
    """The node does not exist. For a create, its parent does not."""

    code, meaning = -101, "the node, or the parent it needs, does not exist"


class NoAuthError(ZookeeperError):
    """The ACL does not give this session the permission that the request needs."""

    code, meaning = -102, "this session is not allowed to do that"


class BadVersionError(ZookeeperError):
    """The node is not at the `version` given, usually because somebody else wrote first."""

    code, meaning = -103, "the node has another version"


class NoChildrenForEphemeralsError(ZookeeperError):
    """The new node's parent is ephemeral."""

    code, meaning = -108, "an ephemeral node cannot have children"


class NodeExistsError(ZookeeperError):
    """A create found its path taken."""

    code, meaning = -110, "the node exists already"


class NotEmptyError(ZookeeperError):
    """A delete found children below the node."""

    code, meaning = -111, "the node has children"


class SessionExpiredError(ZookeeperError):
    """The session ended, with its ephemeral nodes, before the request was carried out."""

    code, meaning = -112, "the session expired before the request was carried out"


class ConnectionClosedError(SessionExpiredError):
    """The client has been closed, or is being used in a forked child."""

    meaning = "the client is closed"


class InvalidACLError(ZookeeperError):
    """The ACL is empty, or names a scheme or an identity that is not valid."""

    code, meaning = -114, "the ACL is not valid"


class AuthFailedError(ZookeeperError):
    """The server refused a credential."""

    code, meaning = -115, "the server refused the credentials"


class SessionClosedRequireSaslError(AuthFailedError):
    """The server serves only clients that have authenticated, and this one has not."""

    code, meaning = -124, "the server requires authentication; pass sasl_options or auth_data"


class SessionMovedError(ZookeeperError):
    """The request came on a connection that the session has left."""

    code, meaning = -118, "the session has moved to another connection"


class NotReadOnlyCallError(ZookeeperError):
    """A write was tried while the client is `READ_ONLY`."""

    code, meaning = -119, "the member has no quorum and serves only reads"


class NoWatcherError(ZookeeperError):
    """The watch to check or remove is not set."""

    code, meaning = -121, "there is no such watch"


class ReconfigDisabledError(ZookeeperError):
    """The ensemble does not allow changes of membership."""

    code, meaning = -123, "changes of membership are switched off (reconfigEnabled)"


class QuotaExceededError(ZookeeperError):
    """The write would go past a quota, or past one of the ensemble's limits on the tree."""

    code, meaning = -125, "past a quota, or the ensemble's max_tree_bytes or max_path_depth"


class ThrottledError(ZookeeperError):
    """Apache ZooKeeper turned the request away, and it could not be sent again in order or in time."""

    code, meaning = -127, "the server was too busy, and did not carry out the request"


class OutcomeUnknownError(ZookeeperError):
    """A write's reply was lost. Read to find out whether it happened, before you repeat it."""

    meaning = "the reply to a write was lost, so it may or may not have happened"


class DataTooLargeError(ZookeeperError, ValueError):
    """A request is larger than a server accepts. Nothing was sent."""


class InvalidDataError(ZookeeperError, ValueError):
    """A node does not hold what its reader expects."""


class LockLostError(ZookeeperError):
    """Something that was held is held no longer, or may not be."""


class LockTimeout(OperationTimeoutError):
    """A recipe was not acquired within its `timeout`. It is also a `TimeoutError`."""

    meaning = "not acquired before the timeout"


class LockReentryError(ZookeeperError, RuntimeError):
    """The caller would wait for a lock that it holds itself."""

    meaning = (
        "this task or thread holds the lock already, and would wait for itself "
        "(to a blocking client, all the tasks of an event loop are one thread)"
    )


class CancelledError(ZookeeperError):
    """A wait was ended by the recipe's `cancel()`. This is not asyncio's error of that name."""

    meaning = "the wait was ended by cancel()"


_BY_CODE: dict[int | None, type[ZookeeperError]] = {
    kind.code: kind for kind in [*ZookeeperError.__subclasses__(), *AuthFailedError.__subclasses__()]
}


def error_for(code: int, path: str | None) -> ZookeeperError:
    """The exception for a server's error code."""
    if code in _BY_CODE:
        return _BY_CODE[code](path)
    error = ZookeeperError(path, f"the server answered with error {code}")
    error.code = code
    return error
