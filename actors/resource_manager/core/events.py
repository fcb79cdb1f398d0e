"""What can happen to the core. The scheduler's messages, in `protocols.messages.scheduler`, are events too.

The core asks for many of these itself: it puts the event in a `SetTimer`, `Soon` or `AfterSave` entry of its
outbox, and the actor hands it back when the time has come. Events name things by id, because the thing may
be gone by then.
"""

from collections.abc import Sequence
from enum import Enum, auto
from typing import Any

from msgspec import Struct

from aioyarn.actors.jobs.effects import AlarmKey
from aioyarn.protocols.errors import StoreUnavailable, YarnError
from aioyarn.protocols.ids import ApplicationId, ContainerId
from aioyarn.protocols.launch import LaunchContext
from aioyarn.protocols.messages.node import LaunchContainer
from aioyarn.protocols.saved import Rows, SavedCluster
from aioyarn.protocols.tokens import Claims
from aioyarn.protocols.wire import Message, Request

ConnectionId = int
# A node's name, and the identity of its process or state directory. A name can pass to another process.
NodeKey = tuple[str, str]


class Caller(Struct, frozen=True, gc=False, cache_hash=True):
    """Identifies one call, and says who made it.

    Attributes:
        number: The call's number on its connection, or 0 for a message that gets no answer.
        claims: What the connection's token vouches for.
        user: The user of a user's token. It is None for any other, such as the cluster's own.
        address: The address at which the connection reached this process.
    """

    connection: ConnectionId
    number: int
    claims: Claims
    user: str | None = None
    address: str = ""


class Event(Struct, frozen=True):
    """Something that has happened. Two events with equal fields are the same, so one can name a timer."""


# Calls and connections.


class Received(Event, frozen=True):
    """A client, a master or a node has sent a message that its token allows."""

    message: Message
    caller: Caller


class Withdrawal(Enum):
    """How a caller stopped waiting for its answer."""

    CANCELLED = auto()  # It withdrew the call, and is still connected.
    CLOSED = auto()  # Its connection was closed on purpose.
    INTERRUPTED = auto()  # Its connection broke, or was closed so that the caller can make a new one.


class CallWithdrawn(Event, frozen=True):
    """The caller of a call that the core watches, with `WatchCall`, no longer waits for the answer."""

    caller: Caller
    application: ApplicationId | None
    how: Withdrawal


class ConnectionClosed(Event, frozen=True):
    connection: ConnectionId


class LaunchNotSent(Event, frozen=True):
    """A container's launch could not be encoded for the node on this connection."""

    connection: ConnectionId
    container: ContainerId
    error: str


# The process and its store.


class Started(Event, frozen=True):
    """The first event. `stored` has the rows of the previous resource manager by owner, if there was one.

    The core removes the applications' rows from `stored` as it recovers them.
    """

    cluster: SavedCluster
    stored: dict[int, Rows]


class RecoveryStepDue(Event, frozen=True):
    """Recover some more. After `Started`, no other event may come while the core `is_recovering`."""


class StopRequested(Event, frozen=True):
    """The cluster is stopping: take no more work, and end every container. `Drained` follows."""


class KeepRequested(Event, frozen=True):
    """The resource manager is stopping, and leaves the containers to its next start."""


class SaveFailed(Event, frozen=True):
    """The store could not write. `submissions` are the applications, by number, that it has never saved."""

    error: StoreUnavailable
    submissions: Sequence[int]


class StoreRecovered(Event, frozen=True):
    """The store can write again."""


class OutputDiscarded(Event, frozen=True):
    """A node has answered the request, made during shutdown, to delete a map/reduce job's work folder."""


class UsageDue(Event, frozen=True):
    """A timer: charge the ledger for the containers that run."""


class LogRoom(Event, frozen=True):
    """How much room there is for logs now.

    Attributes:
        unread_bytes_of_sweep: A sweep starts no more tasks while its readers have more than this to read.
        refused_users: Those who have so much unread output that they may submit nothing more.
        is_disk_full: Whether the manager's disk is too full for any logs to be gathered.
        waiting_users: Those who have so much unread output that their jobs wait to start.
    """

    unread_bytes_of_sweep: int = 2**62
    refused_users: frozenset[str] = frozenset()
    is_disk_full: bool = False
    waiting_users: frozenset[str] = frozenset()


# Nodes.


class NodeEvent(Event, frozen=True):
    node: NodeKey


class RegistrationSaved(NodeEvent, frozen=True):
    """The row of a node that is registering has been saved."""


class HeartbeatCheck(NodeEvent, frozen=True):
    """A timer: check whether the node has been silent for its whole lease."""


class DrainCheck(NodeEvent, frozen=True):
    """A timer: check whether a draining node is idle, as it may have been at the previous check."""

    connection: ConnectionId
    was_idle: bool


class AcknowledgementDue(NodeEvent, frozen=True):
    """A timer: acknowledge, in one message, the ends of containers that the node has reported lately."""


class RemovalDue(NodeEvent, frozen=True):
    """A timer: the containers of a node that has gone must be dead by now."""


# Applications.


class AppEvent(Event, frozen=True):
    application: ApplicationId


class LifetimeOver(AppEvent, frozen=True):
    """A timer: the application has existed for as long as it may."""


class LaunchSaved(AppEvent, frozen=True):
    """The container's row has been saved, so the order to launch it may go to its node."""

    order: LaunchContainer


# Applications with a built-in master.


class JobAlarm(AppEvent, frozen=True):
    """A timer that a master of `actors.jobs` has set under `key`."""

    key: AlarmKey


class JobChanged(AppEvent, frozen=True):
    """Something has changed that a waiting call may depend on."""


class DependencyEnded(AppEvent, frozen=True):
    """A job that this one comes after has ended."""

    dependency: ApplicationId


class SubmitterTimeout(AppEvent, frozen=True):
    """A timer: the client with this ticket has not reconnected in time."""

    ticket: str | None
    is_attached: bool
    caller: Caller | None = None  # Its last call, if this manager has seen that.


class SubmitterDied(AppEvent, frozen=True):
    """The process of a caller whose connection had broken is gone."""

    caller: Caller


class ServiceWaitOver(AppEvent, frozen=True):
    """A timer: the caller will wait no longer for the service to be healthy."""

    caller: Caller


class NodeRequestSaved(AppEvent, frozen=True):
    """The job's rows have been saved, so its request may go to the node of `container`, or else to any."""

    request: Request[Any]
    container: ContainerId | None


class NodeAnswered(AppEvent, frozen=True):
    """A node has carried out the job's request and given an `answer`, or it has failed with `error`."""

    request: Request[Any]
    error: YarnError | None = None
    answer: Any = None


# Applications with an external master.


class MasterPrepared(AppEvent, frozen=True):
    """The answer to `PrepareMaster`: the `address` for the master to call, or the `error` in opening it."""

    container: ContainerId
    context: LaunchContext
    address: str = ""
    error: str | None = None


class MasterCheck(AppEvent, frozen=True):
    """A timer: check whether the master has been silent for too long."""


class AllocateDue(AppEvent, frozen=True):
    """The allocate call with this number is to be answered: it has waited long enough, or there is news."""

    request_id: int


class AllocationExpired(AppEvent, frozen=True):
    """A timer: the master has not started this container in time."""

    container: ContainerId
