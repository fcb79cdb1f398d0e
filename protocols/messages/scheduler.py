"""The messages between the resource manager and the scheduler.

Every message is one-way, and each side receives the other's in the order in which they were sent. Where the
scheduler works on a client's request, the resource manager numbers it with a `request_id`, and gets exactly
one message back with that number: the reply that the request's docstring names, or `RequestFailed`.

A simple job takes five messages: `Admit`, `Admitted`, `Granted`, `ReleaseAllocation` and `RemoveApplication`.
Both ends always run the same release, so the records are sent as arrays, which is smaller and faster. They
carry no limits on their values: the resource manager has checked those, and decoding must never fail.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import msgspec

from aioyarn.protocols import codec
from aioyarn.protocols.errors import InvalidRequest, ProtocolError, YarnError, error_from_tag, tag_of
from aioyarn.protocols.ids import ApplicationId, ContainerId, NodeId
from aioyarn.protocols.limits import DEFAULT_POLICY, QueuePolicy
from aioyarn.protocols.messages.client import KillApplication
from aioyarn.protocols.records import ANY, ApplicationReport
from aioyarn.protocols.resources import Resource
from aioyarn.protocols.sandbox import Confinement
from aioyarn.protocols.saved import SavedQueues
from aioyarn.protocols.wire import Message, Record, Request, wire_tag


class _CompactRecord(Record, frozen=True, array_like=True, gc=False):
    """A record that is sent as an array. It is in no reference cycle, so the garbage collector skips it."""


class ToScheduler(Message, frozen=True, array_like=True, gc=False):
    """A message from the resource manager to the scheduler."""


class FromScheduler(Message, frozen=True, array_like=True, gc=False):
    """A message from the scheduler to the resource manager."""


# The records that messages hold.


class TaskRequest(_CompactRecord, frozen=True):
    """A kind of container that a built-in master asks for, such as a map or a reduce.

    A speculative second attempt has the number of the slow task in `straggler`, and should `avoid` the node
    where the first attempt runs.
    """

    kind: str = "task"
    straggler: int | None = None
    avoid: str | None = None

    @property
    def priority(self) -> int:
        """Return its rank. The lowest is served first: pending tasks, and then stragglers by number."""
        return 0 if self.straggler is None else 1 + self.straggler

    @property
    def may_reserve(self) -> bool:
        return self.straggler is None


TASK = TaskRequest()


class AskKey(_CompactRecord, frozen=True, cache_hash=True):
    """Identifies one of an application's asks for containers, and comes back with each grant.

    Attributes:
        resource: The size as it was asked for, before any rounding.
        request_id: The master's own number for the ask: YARN's allocation request id.
        grows: A running container. The ask is then for the amount by which it is to grow.
        label: The label of the nodes to use. None takes the queue's default.
        copies: How many containers are granted together or not at all. Each gets its own `Granted`.
        task: A built-in master's own name for the ask.
    """

    resource: Resource
    attempt: int = 1
    request_id: int = 0
    priority: int = 0
    for_master: bool = False
    grows: ContainerId | None = None
    label: str | None = None
    copies: int = 1
    task: TaskRequest | None = None


class AskRow(_CompactRecord, frozen=True):
    """How many containers an ask wants at one location: a host, a rack, or `ANY`."""

    key: AskKey
    count: int = 1
    location: str = ANY
    relax_locality: bool = True


class QueuePlacement(_CompactRecord, frozen=True):
    """An application's queue, its priority there, and the largest container that the queue allows.

    A kind of resource that is 0 in `allocation_limit` has no limit.
    """

    queue: str
    priority: int
    allocation_limit: Resource
    policy: QueuePolicy = DEFAULT_POLICY


class RecoveredAllocation(_CompactRecord, frozen=True):
    """A container that an earlier scheduler granted. It asked for `label`; its node has `node_label`."""

    allocation: int
    key: AskKey
    resource: Resource
    label: str
    node: NodeId
    node_label: str


class ErrorRecord(_CompactRecord, frozen=True):
    """A `YarnError` as plain data."""

    tag: str
    text: str

    @classmethod
    def of(cls, error: YarnError) -> Self:
        return cls(tag_of(error), str(error))

    def to_error(self) -> YarnError:
        return error_from_tag(self.tag, self.text)


# Nodes.


@wire_tag("AddNode")
class AddNode(ToScheduler, frozen=True):
    """Offer a node for work. One that reconnects lists the `allocations` that it still runs."""

    node: NodeId
    rack: str
    capacity: Resource
    label: str
    slots: Mapping[str, int] | None = None
    allocations: Sequence[int] = ()


@wire_tag("RememberNodeSize")
class RememberNodeSize(AddNode, frozen=True):
    """Name a node that the cluster had before a restart. There is no reply.

    The node takes no work until it is added, but work that would fit it is not refused as too large.
    """


@wire_tag("NodeAdded")
class NodeAdded(FromScheduler, frozen=True):
    """The reply to `AddNode`, also if it is refused. `largest` is the size of the cluster's largest node."""

    node: NodeId
    largest: Resource
    refusal: ErrorRecord | None = None


@wire_tag("RemoveNode")
class RemoveNode(ToScheduler, frozen=True):
    """Stop placing work on a node. Its allocations count against their queues until they are released."""

    node: NodeId


@wire_tag("NodeRemoved")
class NodeRemoved(FromScheduler, frozen=True):
    """The reply to `RemoveNode`. No grant on that node comes after it."""

    node: NodeId


# Applications.


@wire_tag("Admit")
class Admit(ToScheduler, frozen=True):
    """Put an application in a queue. The reply is `Admitted` or `Refused`.

    Attributes:
        needs: Each kind of container that it will ask for, so that one that could never be granted is
            refused now. One container of the first kind is asked for at once: its master or its first task.
        held: It waits for other jobs or a time. It asks for nothing and is not activated until `EndHold`.
        in_slots: It runs in map and reduce slots. The labels of its needs then name the pools of slots.
        by_user_token: A user's token submitted it, which may not choose queues and sizes that evade a quota.
    """

    application: ApplicationId
    user: str
    queue: str
    priority: int | None
    lifetime: float | None
    needs: Sequence[AskKey]
    held: bool = False
    in_slots: bool = False
    by_user_token: bool = False


@wire_tag("Admitted")
class Admitted(FromScheduler, frozen=True):
    """The queue has taken the application. `sizes` has the rounded size of each of its needs, in order."""

    application: ApplicationId
    placement: QueuePlacement
    lifetime: float | None
    sizes: tuple[Resource, ...]


@wire_tag("Refused")
class Refused(FromScheduler, frozen=True):
    """The queue has not taken the application, and the scheduler keeps nothing of it."""

    application: ApplicationId
    error: ErrorRecord


@wire_tag("Readmit")
class Readmit(ToScheduler, frozen=True):
    """Enter an application that was admitted before a restart. It is never refused.

    The reply is `Readmitted`.

    Attributes:
        is_under_way: It is active at once, whatever its queue's limits.
        asks: One container of the first kind in `needs` is asked for at once, as with `Admit`.
        followers: The ids and users of further jobs that `ask`, and that are like this one in all else. They
            are entered after it, and its reply serves for them too.
    """

    application: ApplicationId
    user: str
    queue: str
    priority: int
    needs: Sequence[AskKey]
    sizes: Sequence[Resource]
    allocations: Sequence[RecoveredAllocation]
    is_under_way: bool
    held: bool
    in_slots: bool
    asks: bool = False
    followers: Sequence[tuple[str, str]] = ()


@wire_tag("Readmitted")
class Readmitted(FromScheduler, frozen=True):
    application: ApplicationId
    placement: QueuePlacement


@wire_tag("EndHold")
class EndHold(ToScheduler, frozen=True):
    """Let an application that was admitted as `held` be activated. `as_newest` orders it as of now."""

    application: ApplicationId
    as_newest: bool = False


@wire_tag("MarkWaiting")
class MarkWaiting(ToScheduler, frozen=True):
    """Count an application as waiting again, because it has lost its last container."""

    application: ApplicationId


@wire_tag("CheckWaiting")
class CheckWaiting(ToScheduler, frozen=True):
    """A job of many tasks has no container left. Count it as waiting, unless it gets another at once."""

    application: ApplicationId


@wire_tag("StillWaiting")
class StillWaiting(FromScheduler, frozen=True):
    """The reply to `CheckWaiting`, if the job got no container."""

    application: ApplicationId


@wire_tag("RemoveApplication")
class RemoveApplication(ToScheduler, frozen=True):
    """Forget an application that has ended. Its allocations count until each is released."""

    application: ApplicationId


# Asks.


@wire_tag("SetAsks")
class SetAsks(ToScheduler, frozen=True):
    """Set rows that the resource manager has made itself. They are neither checked nor rounded."""

    application: ApplicationId
    rows: Sequence[AskRow]
    size: Resource


@wire_tag("AddAsks")
class AddAsks(ToScheduler, frozen=True):
    """Add `count`, which may be negative, to an ask for any node. It is neither checked nor rounded."""

    application: ApplicationId
    key: AskKey
    size: Resource
    count: int


@wire_tag("AddCheckedAsks")
class AddCheckedAsks(ToScheduler, frozen=True):
    """As `AddAsks`, for a size that the job was not admitted with. The only reply is `AskRefused`."""

    application: ApplicationId
    key: AskKey
    count: int
    by_user_token: bool


@wire_tag("AskRefused")
class AskRefused(FromScheduler, frozen=True):
    """The containers of an `AddCheckedAsks` could never run in the application's queue."""

    application: ApplicationId
    key: AskKey
    error: ErrorRecord


@wire_tag("UpdateAsks")
class UpdateAsks(ToScheduler, frozen=True):
    """Apply all the changes of an external master's allocate call, or none. The reply is `AsksUpdated`.

    The master's counts do not allow for the grants after `last_seen_allocation`, so those are subtracted.
    `by_user_token` is as in `Admit`.
    """

    request_id: int
    application: ApplicationId
    rows: Sequence[AskRow]
    blacklist_additions: Sequence[str]
    blacklist_removals: Sequence[str]
    last_seen_allocation: int
    by_user_token: bool = False


@wire_tag("AsksUpdated")
class AsksUpdated(FromScheduler, frozen=True):
    """The reply to `UpdateAsks`, also if it is refused. The first grants that it allowed come before this."""

    request_id: int
    application: ApplicationId
    headroom: Resource
    refusal: ErrorRecord | None = None


@wire_tag("WithdrawAsks")
class WithdrawAsks(ToScheduler, frozen=True):
    """Forget the asks and the blacklist of an application whose attempt has ended."""

    application: ApplicationId


# Allocations.


@wire_tag("Granted")
class Granted(FromScheduler, frozen=True):
    """Room for one container. It is held under the number `allocation` until `ReleaseAllocation`.

    Only an application with an external master is told its `headroom`, and only one in slots has `slots`.
    `policy` is that of its queue at this moment.
    """

    application: ApplicationId
    key: AskKey
    allocation: int
    node: NodeId
    resource: Resource
    label: str
    headroom: Resource | None = None
    slots: int = 0
    policy: QueuePolicy = DEFAULT_POLICY


@wire_tag("GrantsPaused")
class GrantsPaused(FromScheduler, frozen=True):
    """Ends a full batch of grants. The resource manager must reply with `ResumeGrants` when it reads this.

    The scheduler waits for that reply before its next batch, so grants cannot pile up in the mailbox.
    """


@wire_tag("ResumeGrants")
class ResumeGrants(ToScheduler, frozen=True):
    """The reply to `GrantsPaused`."""


@wire_tag("ReleaseAllocation")
class ReleaseAllocation(ToScheduler, frozen=True):
    """Free an allocation whose container has ended, or that is not wanted."""

    allocation: int


@wire_tag("RequestReuse")
class RequestReuse(ToScheduler, frozen=True):
    """Ask that a sweep may keep its allocations from one task to the next. `AllowReuse` may follow."""

    application: ApplicationId


@wire_tag("AllowReuse")
class AllowReuse(FromScheduler, frozen=True):
    """Grant a `RequestReuse`, or take the permission back. The sweep must then ask anew."""

    application: ApplicationId
    is_allowed: bool


@wire_tag("ResizeAllocation")
class ResizeAllocation(ToScheduler, frozen=True):
    """Change an allocation's size. One that grows absorbs the allocation that was granted for the growth."""

    allocation: int
    resource: Resource
    absorbing: int | None = None


@wire_tag("AllocationsUse")
class AllocationsUse(ToScheduler, frozen=True):
    """The MiB that these allocations' containers really use now. It may lead to `OverQueueMemory`."""

    memory: Mapping[int, int]


@wire_tag("OverQueueMemory")
class OverQueueMemory(FromScheduler, frozen=True):
    """Kill this allocation's container, which uses `used` MiB, since `queue` uses `total` of its `limit`."""

    application: ApplicationId
    allocation: int
    queue: str
    used: int
    total: int
    limit: int


@wire_tag("PreemptionWarning")
class PreemptionWarning(FromScheduler, frozen=True):
    """Lists all of an application's allocations that are due to be preempted, replacing any earlier list."""

    application: ApplicationId
    allocations: frozenset[int]


@wire_tag("Preempt")
class Preempt(FromScheduler, frozen=True):
    """Kill the containers of these allocations."""

    application: ApplicationId
    allocations: frozenset[int]


# Clients' requests. A `caller` is the user of the client's token, or None for the cluster's own token.


class RelayedRequest(ToScheduler, frozen=True):
    """A message that stands for a client's request, and gets exactly one reply with its `request_id`."""

    request_id: int


@wire_tag("ForwardRequest")
class ForwardRequest(RelayedRequest, frozen=True):
    """A client's own request, which the resource manager has authorized. The reply is `RequestAnswered`."""

    caller: str | None
    tag: str
    body: bytes

    @classmethod
    def of(cls, request_id: int, caller: str | None, request: Request[Any]) -> Self:
        """Wrap a request. Raises `InvalidRequest` if it is nested too deeply to be encoded again."""
        tag = wire_tag.of(type(request))
        try:
            return cls(request_id, caller, tag, codec.encode_value(request))
        except (RecursionError, ValueError, TypeError) as error:
            raise InvalidRequest(f"{tag}: {error}") from None

    def unwrap(self) -> Message:
        """Return the client's request. Raises a `YarnError` if it cannot be decoded."""
        if (kind := wire_tag.find(self.tag)) is None:
            raise ProtocolError(f"Unknown message {self.tag[:100]!r}")
        try:
            request: Message = codec.decode_value(self.body, kind)
        except msgspec.ValidationError as error:
            raise InvalidRequest(f"{self.tag}: {error}") from None
        return request


@wire_tag("Diagnose")
class Diagnose(RelayedRequest, frozen=True):
    """Fill in which limit keeps an application from being activated, as Hadoop's report does.

    The reply is `RequestAnswered`, with the report.
    """

    report: ApplicationReport


@wire_tag("CheckKill")
class CheckKill(RelayedRequest, frozen=True):
    """Ask whether a queue's ACL lets `caller` kill another user's application. The reply is `KillAllowed`."""

    request: KillApplication
    caller: str


@wire_tag("KillAllowed")
class KillAllowed(FromScheduler, frozen=True):
    """Returns the fields of `CheckKill`, for the resource manager to go on with."""

    request_id: int
    request: KillApplication
    caller: str


@wire_tag("Reassign")
class Reassign(RelayedRequest, frozen=True):
    """Change an application's queue, priority or lifetime, where not None. The reply is `Reassigned`.

    `sizes` are those of `Admitted`, and `by_user_token` is as in `Admit`.
    """

    application: ApplicationId
    caller: str | None
    is_owner: bool
    queue: str | None
    priority: int | None
    lifetime: float | None
    sizes: Sequence[Resource] = ()
    by_user_token: bool = False
    confinement: Confinement | None = None


@wire_tag("Reassigned")
class Reassigned(FromScheduler, frozen=True):
    """Answers `Reassign`.

    `lifetime` is the requested lifetime, capped at the queue's maximum, or None if none was requested.
    """

    request_id: int
    application: ApplicationId
    placement: QueuePlacement
    lifetime: float | None


@wire_tag("WithdrawRequest")
class WithdrawRequest(ToScheduler, frozen=True):
    """Say that the client no longer waits for a relayed request. It still gets its one reply.

    A request that is waiting for a thread is dropped and fails. Any other has been replied to already.
    """

    request_id: int


@wire_tag("RequestAnswered")
class RequestAnswered(FromScheduler, frozen=True):
    """The `answer` to pass on to the client. Once decoded it is plain lists and dicts, which encode the same.

    The answer to a request that `is_change` must wait until the cluster's rows have been saved.
    """

    request_id: int
    answer: Any = None
    is_change: bool = False


@wire_tag("RequestFailed")
class RequestFailed(FromScheduler, frozen=True):
    """The error to pass on to the client. The request has changed nothing."""

    request_id: int
    error: ErrorRecord


@wire_tag("QueuesChanged")
class QueuesChanged(FromScheduler, frozen=True):
    """The queues, settings or labels have changed. This comes before any grant that the change allows.

    Attributes:
        saved: The row to store, if the scheduler was started with `saves_queues`.
        node_labels: The new label of each node whose label has changed.
    """

    saved: SavedQueues | None
    node_labels: dict[NodeId, str] = {}
