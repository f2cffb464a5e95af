"""The protocol's numbers. Plain integers, because an enum lookup costs as much as a whole read."""

from typing import Final


class Op:
    CREATE: Final = 1
    DELETE: Final = 2
    EXISTS: Final = 3
    GET_DATA: Final = 4
    SET_DATA: Final = 5
    GET_ACL: Final = 6
    SET_ACL: Final = 7
    GET_CHILDREN: Final = 8
    SYNC: Final = 9
    PING: Final = 11
    GET_CHILDREN2: Final = 12
    CHECK: Final = 13
    MULTI: Final = 14
    CREATE2: Final = 15
    RECONFIG: Final = 16
    CHECK_WATCHES: Final = 17
    REMOVE_WATCHES: Final = 18
    CREATE_CONTAINER: Final = 19
    CREATE_TTL: Final = 21
    MULTI_READ: Final = 22
    AUTH: Final = 100
    SET_WATCHES: Final = 101
    SASL: Final = 102
    GET_EPHEMERALS: Final = 103
    GET_ALL_CHILDREN_NUMBER: Final = 104
    SET_WATCHES2: Final = 105
    ADD_WATCH: Final = 106
    WHO_AM_I: Final = 107
    CLOSE_SESSION: Final = -11
    ERROR: Final = -1

    # coordkit's own, for the super user. Apache ZooKeeper answers them with UNIMPLEMENTED.
    HAND_OVER: Final = 1001  # request: the successor's id as a long, or -1 for any; empty reply
    BACKUP: Final = 1002  # empty request; reply: a buffer with the next chunk, empty after the last
    LEADER: Final = 1003  # for anyone; empty request; reply: the leader's id as a long

    # coordkit's extensions, for recipes. A client sends them only where the member has offered them.
    # Request: as a create, then a mark, and whether a new parent outlasts its last child's session.
    # Reply: as a create2, then a Line unless the line is long and mixed. It also watches the new node.
    LINE_UP: Final = 1004
    GET_LINE: Final = 1005  # request: as a getChildren, then a child's name and a mark; reply: a Line
    # Request: a multi, the tokens to forget, their count, and its own token, or zeros for none.
    # Reply: as a multi's if it fails; otherwise a multi's end, and the last part's result if that is short.
    COMMIT: Final = 1006
    CHECK_UNCHANGED: Final = 1007  # in a commit: a path and its mzxid
    ADD: Final = 1008  # in a commit: a path, an amount and a default; the result is the new data
    # Request: a path. Reply: the nodes from there down that may have contenders, a queue or a schedule; the
    # oldest entry of each queue; and how many such nodes an ACL hides.
    FIND_RECIPES: Final = 1009


class Code:
    OK: Final = 0
    RUNTIME_INCONSISTENCY: Final = -2
    CONNECTION_LOSS: Final = -4
    MARSHALLING_ERROR: Final = -5
    UNIMPLEMENTED: Final = -6
    BAD_ARGUMENTS: Final = -8
    NEW_CONFIG_NO_QUORUM: Final = -13
    RECONFIG_IN_PROGRESS: Final = -14
    NO_NODE: Final = -101
    NO_AUTH: Final = -102
    BAD_VERSION: Final = -103
    NO_CHILDREN_FOR_EPHEMERALS: Final = -108
    NODE_EXISTS: Final = -110
    NOT_EMPTY: Final = -111
    SESSION_EXPIRED: Final = -112
    INVALID_ACL: Final = -114
    AUTH_FAILED: Final = -115
    SESSION_MOVED: Final = -118
    NOT_READ_ONLY: Final = -119
    NO_WATCHER: Final = -121
    RECONFIG_DISABLED: Final = -123
    AUTH_REQUIRED: Final = -124
    QUOTA_EXCEEDED: Final = -125
    THROTTLED: Final = -127


class Xid:
    """Request ids with a fixed meaning."""

    EVENT: Final = -1
    PING: Final = -2
    AUTH: Final = -4
    SET_WATCHES: Final = -8


class Event:
    NONE: Final = -1
    CREATED: Final = 1
    DELETED: Final = 2
    DATA_CHANGED: Final = 3
    CHILDREN_CHANGED: Final = 4


class KeeperState:
    DISCONNECTED: Final = 0
    CONNECTED: Final = 3


class CreateMode:
    PERSISTENT: Final = 0
    EPHEMERAL: Final = 1
    SEQUENTIAL: Final = 2
    EPHEMERAL_SEQUENTIAL: Final = 3
    CONTAINER: Final = 4
    TTL: Final = 5
    TTL_SEQUENTIAL: Final = 6


class WatchMode:
    """What addWatch sets."""

    PERSISTENT: Final = 0
    RECURSIVE: Final = 1


class WatcherType:
    """What checkWatches and removeWatches select."""

    CHILDREN: Final = 1
    DATA: Final = 2
    ANY: Final = 3
    PERSISTENT: Final = 4
    RECURSIVE: Final = 5


MAX_FRAME_BYTES: Final = 0xFFFFF  # ZooKeeper's default jute.maxbuffer

TOKEN_BYTES: Final = 16
# An event of type NONE with one of these as its path says that the offer of the extensions has changed.
EXTENDED: Final = "extended"
NOT_EXTENDED: Final = "not extended"

# A client that appends this to its connect request understands a goodbye: an event of type NONE
# and state DISCONNECTED, which promises that no unanswered request was or will be carried out.
# Apache ZooKeeper ignores the extra bytes.
GOODBYE_CAPABLE: Final = b"coordkit"
