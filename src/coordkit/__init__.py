"""ZooKeeper as a Python library.

Each name is imported on first use, because pytest and every command load this file.
"""

from typing import TYPE_CHECKING

from coordkit.base.exports import export_lazily

if TYPE_CHECKING:
    from coordkit import admin as admin
    from coordkit import sync as sync
    from coordkit.api import Client as Client
    from coordkit.api import connect as connect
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
    from coordkit.client.batch import Batch as Batch
    from coordkit.client.batch import BatchResult as BatchResult
    from coordkit.client.batch import Transaction as Transaction
    from coordkit.client.closing import Opening as Opening
    from coordkit.client.connect import ClientOptions as ClientOptions
    from coordkit.client.core.calls import EventType as EventType
    from coordkit.client.core.calls import State as State
    from coordkit.client.core.calls import WatchedEvent as WatchedEvent
    from coordkit.client.core.calls import Watcher as Watcher
    from coordkit.client.core.requests import Guard as Guard
    from coordkit.client.operations import CreateOptions as CreateOptions
    from coordkit.client.persistent_watch import PersistentWatch as PersistentWatch
    from coordkit.client.sasl import SaslOptions as SaslOptions
    from coordkit.client.streams import NodeStream as NodeStream
    from coordkit.client.streams import Stream as Stream
    from coordkit.client.subtree import Znode as Znode
    from coordkit.client.tree_cache import TreeStream as TreeStream
    from coordkit.embed.attach.attachment import attach as attach
    from coordkit.embed.member import Member as Member
    from coordkit.embed.member import open_member as open_member
    from coordkit.ensemble.ensemble import Ensemble as Ensemble
    from coordkit.ensemble.ensemble import open_ensemble as open_ensemble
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
    from coordkit.recipes.barrier import Barrier as Barrier
    from coordkit.recipes.barrier import DoubleBarrier as DoubleBarrier
    from coordkit.recipes.barrier import Round as Round
    from coordkit.recipes.counter import Counter as Counter
    from coordkit.recipes.election import Election as Election
    from coordkit.recipes.group import Group as Group
    from coordkit.recipes.group import Membership as Membership
    from coordkit.recipes.held import Held as Held
    from coordkit.recipes.holdable import Holdable as Holdable
    from coordkit.recipes.lease import HeldLease as HeldLease
    from coordkit.recipes.lease import Lease as Lease
    from coordkit.recipes.lock import Lock as Lock
    from coordkit.recipes.lock import ReadLock as ReadLock
    from coordkit.recipes.lock import WriteLock as WriteLock
    from coordkit.recipes.once import Once as Once
    from coordkit.recipes.partitioner import Partitioner as Partitioner
    from coordkit.recipes.partitioner import Share as Share
    from coordkit.recipes.queue import DeadItem as DeadItem
    from coordkit.recipes.queue import Queue as Queue
    from coordkit.recipes.queue import QueueStatus as QueueStatus
    from coordkit.recipes.queue_delivery import Delivery as Delivery
    from coordkit.recipes.queue_delivery import Item as Item
    from coordkit.recipes.rate_limit import RateLimit as RateLimit
    from coordkit.recipes.runner import Runner as Runner
    from coordkit.recipes.schedule import Schedule as Schedule
    from coordkit.recipes.schedule import ScheduleStatus as ScheduleStatus
    from coordkit.recipes.schedule_history import ScheduledRun as ScheduledRun
    from coordkit.recipes.schedule_leader import Firing as Firing
    from coordkit.recipes.semaphore import Semaphore as Semaphore
    from coordkit.recipes.typed import TypedNode as TypedNode
    from coordkit.recipes.typed import TypedStream as TypedStream
    from coordkit.server.config import MemberConfig as MemberConfig
    from coordkit.zab.membership import Server as Server

export_lazily()
