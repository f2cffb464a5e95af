"""The same names as `coordkit`, for code that blocks.

Each name is imported on first use, so that a program that is only a client does not load the server.
"""

from typing import TYPE_CHECKING

from coordkit.base.exports import export_lazily

if TYPE_CHECKING:
    from coordkit.base.address import Address as Address
    from coordkit.base.model import ACL as ACL
    from coordkit.base.model import CREATOR_ALL_ACL as CREATOR_ALL_ACL
    from coordkit.base.model import OPEN_ACL_UNSAFE as OPEN_ACL_UNSAFE
    from coordkit.base.model import READ_ACL_UNSAFE as READ_ACL_UNSAFE
    from coordkit.base.model import Id as Id
    from coordkit.base.model import Permissions as Permissions
    from coordkit.base.model import Stat as Stat
    from coordkit.base.model import digest_id as digest_id
    from coordkit.base.version import __version__ as __version__
    from coordkit.client.batch import BatchResult as BatchResult
    from coordkit.client.connect import ClientOptions as ClientOptions
    from coordkit.client.core.calls import EventType as EventType
    from coordkit.client.core.calls import State as State
    from coordkit.client.core.calls import WatchedEvent as WatchedEvent
    from coordkit.client.core.calls import Watcher as Watcher
    from coordkit.client.core.requests import Guard as Guard
    from coordkit.client.operations import CreateOptions as CreateOptions
    from coordkit.client.persistent_watch import PersistentWatch as PersistentWatch
    from coordkit.client.sasl import SaslOptions as SaslOptions
    from coordkit.client.subtree import Znode as Znode
    from coordkit.errors import AuthFailedError as AuthFailedError
    from coordkit.errors import BadArgumentsError as BadArgumentsError
    from coordkit.errors import BadVersionError as BadVersionError
    from coordkit.errors import CancelledError as CancelledError
    from coordkit.errors import ConfigurationError as ConfigurationError
    from coordkit.errors import ConnectionClosedError as ConnectionClosedError
    from coordkit.errors import ConnectionLoss as ConnectionLoss
    from coordkit.errors import CoordkitError as CoordkitError
    from coordkit.errors import DamagedDataError as DamagedDataError
    from coordkit.errors import DataTooLargeError as DataTooLargeError
    from coordkit.errors import DivergedError as DivergedError
    from coordkit.errors import InvalidACLError as InvalidACLError
    from coordkit.errors import InvalidDataError as InvalidDataError
    from coordkit.errors import LaterFormatError as LaterFormatError
    from coordkit.errors import LockLostError as LockLostError
    from coordkit.errors import LockReentryError as LockReentryError
    from coordkit.errors import LockTimeout as LockTimeout
    from coordkit.errors import MarshallingError as MarshallingError
    from coordkit.errors import MemberFailedError as MemberFailedError
    from coordkit.errors import NewConfigNoQuorumError as NewConfigNoQuorumError
    from coordkit.errors import NoAuthError as NoAuthError
    from coordkit.errors import NoChildrenForEphemeralsError as NoChildrenForEphemeralsError
    from coordkit.errors import NodeExistsError as NodeExistsError
    from coordkit.errors import NoNodeError as NoNodeError
    from coordkit.errors import NotEmptyError as NotEmptyError
    from coordkit.errors import NotReadOnlyCallError as NotReadOnlyCallError
    from coordkit.errors import NoWatcherError as NoWatcherError
    from coordkit.errors import OperationTimeoutError as OperationTimeoutError
    from coordkit.errors import OutcomeUnknownError as OutcomeUnknownError
    from coordkit.errors import ProtocolError as ProtocolError
    from coordkit.errors import QuotaExceededError as QuotaExceededError
    from coordkit.errors import ReconfigDisabledError as ReconfigDisabledError
    from coordkit.errors import ReconfigInProcessError as ReconfigInProcessError
    from coordkit.errors import RuntimeInconsistency as RuntimeInconsistency
    from coordkit.errors import SessionClosedRequireSaslError as SessionClosedRequireSaslError
    from coordkit.errors import SessionExpiredError as SessionExpiredError
    from coordkit.errors import SessionMovedError as SessionMovedError
    from coordkit.errors import StartupError as StartupError
    from coordkit.errors import ThrottledError as ThrottledError
    from coordkit.errors import UnimplementedError as UnimplementedError
    from coordkit.errors import WrongTreeError as WrongTreeError
    from coordkit.errors import ZookeeperError as ZookeeperError
    from coordkit.member.status import MemberStatus as MemberStatus
    from coordkit.recipes.queue import DeadItem as DeadItem
    from coordkit.recipes.queue import QueueStatus as QueueStatus
    from coordkit.recipes.schedule import ScheduleStatus as ScheduleStatus
    from coordkit.recipes.schedule_history import ScheduledRun as ScheduledRun
    from coordkit.recipes.schedule_leader import Firing as Firing
    from coordkit.server.config import MemberConfig as MemberConfig
    from coordkit.sync import admin as admin
    from coordkit.sync.attachment import attach as attach
    from coordkit.sync.client import Client as Client
    from coordkit.sync.client import connect as connect
    from coordkit.sync.ensemble import Ensemble as Ensemble
    from coordkit.sync.ensemble import open_ensemble as open_ensemble
    from coordkit.sync.holds import Held as Held
    from coordkit.sync.holds import HeldLease as HeldLease
    from coordkit.sync.holds import Holdable as Holdable
    from coordkit.sync.holds import Item as Item
    from coordkit.sync.holds import Round as Round
    from coordkit.sync.holds import Runner as Runner
    from coordkit.sync.holds import Share as Share
    from coordkit.sync.jobs import Once as Once
    from coordkit.sync.member import Member as Member
    from coordkit.sync.member import open_member as open_member
    from coordkit.sync.timed import RateLimit as RateLimit
    from coordkit.sync.timed import Schedule as Schedule
    from coordkit.sync.wrappers import Barrier as Barrier
    from coordkit.sync.wrappers import Batch as Batch
    from coordkit.sync.wrappers import Counter as Counter
    from coordkit.sync.wrappers import Delivery as Delivery
    from coordkit.sync.wrappers import DoubleBarrier as DoubleBarrier
    from coordkit.sync.wrappers import Election as Election
    from coordkit.sync.wrappers import Group as Group
    from coordkit.sync.wrappers import Lease as Lease
    from coordkit.sync.wrappers import Lock as Lock
    from coordkit.sync.wrappers import Membership as Membership
    from coordkit.sync.wrappers import NodeStream as NodeStream
    from coordkit.sync.wrappers import Partitioner as Partitioner
    from coordkit.sync.wrappers import Queue as Queue
    from coordkit.sync.wrappers import ReadLock as ReadLock
    from coordkit.sync.wrappers import Semaphore as Semaphore
    from coordkit.sync.wrappers import Stream as Stream
    from coordkit.sync.wrappers import Transaction as Transaction
    from coordkit.sync.wrappers import TreeStream as TreeStream
    from coordkit.sync.wrappers import TypedNode as TypedNode
    from coordkit.sync.wrappers import TypedStream as TypedStream
    from coordkit.sync.wrappers import WriteLock as WriteLock
    from coordkit.zab.membership import Server as Server

export_lazily()
