"""The messages between a node manager and the resource manager."""

from typing import Annotated

from msgspec import Meta, field

from aioyarn.protocols.ids import ApplicationId, ContainerId, NodeId
from aioyarn.protocols.jobs import HealthState, JobLaunch, Path
from aioyarn.protocols.launch import LaunchContext
from aioyarn.protocols.limits import NO_LIMITS, QueueLimits
from aioyarn.protocols.messages.launcher import ReuseGroup
from aioyarn.protocols.records import ContainerEnded
from aioyarn.protocols.resources import Resource
from aioyarn.protocols.sandbox import MAX_PRIVATE_PATHS, Confinement
from aioyarn.protocols.settings import Count, NodeSettings
from aioyarn.protocols.states import ContainerState
from aioyarn.protocols.stdin import StdinPiece, StdinProgress
from aioyarn.protocols.usage import Measured
from aioyarn.protocols.wire import Message, Record, RedactedRecord, Request, wire_tag

RESOURCE_MANAGER = "resource-manager"
LOST_NODE = "Container released on a *lost* node"
# The diagnostics of a container that has timed out begin like this, whoever has ended it.
TIMED_OUT = "Container killed by the ApplicationMaster. It ran for longer than its timeout"


class NodeRegistered(RedactedRecord, frozen=True):
    """The answer to `RegisterNode`.

    Attributes:
        key: The node's key, with which it checks masters' tokens.
        cluster_timestamp: The time in the cluster's ids.
        time: The manager's clock, so that the node judges a token's expiry by the clock that issued it.
        heartbeat_interval: Seconds between heartbeats, or 0 for a node that sends none.
        lease: Seconds for which containers may run. They count from when the node asked or, for a node
            without heartbeats, from the death of its process.
        epoch: Counts the managers that the cluster has had, so that the node can refuse a replaced one.
        acknowledges: Whether the node must remember each container's end until it gets `EndsSaved`.
        session: Changes when the node has restarted or was declared lost. The node then cannot know which
            containers were taken back, so it refuses to start any that was granted in an earlier session.
        private_paths: As in `HidePaths`.
    """

    key: bytes
    cluster_timestamp: int
    time: float
    heartbeat_interval: float
    lease: float = 0
    epoch: int = 0
    acknowledges: bool = False
    session: str = ""
    private_paths: tuple[str, ...] = ()


@wire_tag("RegisterNode")
class RegisterNode(Request[NodeRegistered], frozen=True):
    """A node joins the cluster, or joins again after a broken link.

    Attributes:
        node: The node's id.
        address: Where masters reach the node.
        settings: What the node offers.
        in_process: Whether the node runs in the resource manager's process.
        version: The node's release of aioyarn.
        identity: Tells this node from another of the same name. It lasts as long as the node's state
            directory, or else its process.
        serial: Grows with each try, so that the manager can recognize a delayed one.
        rejoining: Whether the node has been registered before, since its process started.
        containers: How often each container has entered each state. One that is not listed is not running.
        ended: Those of `containers` that have ended. Their `ContainerEnded` follow the registration.
        is_durable: Whether the node has a state directory.
        private_paths: The files and folders of the node's process that no tenant may reach. It is None from a
            node of version 0.1.0, which would run a tenant's job unconfined.
        lists_all_started: Whether a node that has restarted is sure that a container which it does not list
            has never started.
        takes_queued: Whether it may be sent queued containers, which `ReuseGroup` explains.
    """

    node: NodeId
    address: str
    settings: NodeSettings
    in_process: bool
    version: str = ""
    identity: Annotated[str, Meta(max_length=64, pattern=r"^[\w-]*\Z")] = ""
    serial: tuple[int, int] = (0, 0)
    rejoining: bool = False
    containers: dict[ContainerId, dict[ContainerState, int]] = {}
    ended: list[ContainerId] = []
    is_durable: bool = False
    private_paths: Annotated[tuple[Path, ...], Meta(max_length=MAX_PRIVATE_PATHS)] | None = None
    lists_all_started: bool = False
    takes_queued: bool = False


@wire_tag("Heartbeat")
class Heartbeat(Request[float], frozen=True):
    """Renew the node's lease. The answer is its length in seconds, counted from when the node asked."""


@wire_tag("RequestLongLease")
class RequestLongLease(Request[float], frozen=True):
    """The node is about to restart, and wants a lease to outlast that. The answer is as for `Heartbeat`."""


@wire_tag("ExtendLease")
class ExtendLease(Request[None], frozen=True):
    """The resource manager is stopping, and expects to be back: the node's last lease lasts `seconds`.

    It is a request because a node of version 0.1.0 refuses that alone, and would hang up on a command.
    """

    seconds: float


class NodeUpdate(Message, frozen=True):
    """A one-way message from a registered node."""


@wire_tag("NodeLeaving")
class NodeLeaving(NodeUpdate, frozen=True):
    """The node is shutting down. It sends this again with `is_empty` once its containers are gone.

    Until then the node could still be killed, and its containers would run on. With `will_return`, it ends
    none of them, and leaves them to its next start.
    """

    is_empty: bool = False
    will_return: bool = False


class StateEntered(Record, frozen=True, array_like=True, gc=False):
    """A container has entered a state."""

    container: ContainerId
    state: ContainerState


@wire_tag("ContainerNews")
class ContainerUpdates(NodeUpdate, frozen=True):
    """What has happened to a node's containers since its last update. Apply `entered` before `ended`.

    `memory` has the MiB that running containers use now, for those where that has changed.
    `measured` has what they have used since they started, likewise.
    `ages` says how many seconds ago a container ended, if its report is late or it had a `ReuseGroup`.
    `health_report` says what is wrong with the node's disk, or is "" for nothing. It is None if unchanged.
    """

    entered: list[StateEntered] = []
    ended: list[ContainerEnded] = []
    memory: dict[ContainerId, Count] = {}
    health_report: str | None = None
    ages: dict[ContainerId, Annotated[float, Meta(ge=0)]] = {}
    measured: dict[ContainerId, Measured] = {}


@wire_tag("Health")
class Health(NodeUpdate, frozen=True):
    """The health of a service's process has changed.

    `launch` counts the container's processes from 1. The message comes after the answer to the request that
    started that process. `last_failure` says why the last check failed, and `diagnostics` are the container's
    since its last upgrade.
    """

    node: NodeId
    container: ContainerId
    launch: int
    port: int
    version: str
    can_roll_back: bool
    state: HealthState
    last_failure: str = field(name="trouble")
    diagnostics: str


class OutputRequest(Request[None], frozen=True):
    """The resource manager's request about a map/reduce job's `work` folder. It is safe to repeat.

    The node carries it out within the job's `confinement`, since the job may have planted links there.
    """

    work: str


@wire_tag("CommitOutput")
class CommitOutput(OutputRequest, frozen=True):
    """Publish the files in `work` that `parts` names, in that order, as the folder `output`."""

    output: str
    parts: list[str]
    confinement: Confinement | None = None


@wire_tag("DiscardOutput")
class DiscardOutput(OutputRequest, frozen=True):
    """Delete `work`."""

    confinement: Confinement | None = None


@wire_tag("ReservePort")
class ReservePort(Request[int], frozen=True):
    """Get a free port for the container of rank 0, which is about to be launched. It is safe to repeat."""

    container: ContainerId


@wire_tag("WriteToContainer")
class WriteToContainer(Request[StdinProgress], frozen=True):
    """Pass on a client's `WriteStdin`."""

    container: ContainerId
    piece: StdinPiece


class NodeCommand(Message, frozen=True):
    """A one-way message from the resource manager to a node."""


@wire_tag("LaunchContainer")
class LaunchContainer(NodeCommand, frozen=True):
    """Start a job's container or a managed master's. It needs no token: it comes over the node's own link.

    `files` are secrets to put in its own directory, each under the variable that will hold its path.
    `variables` override the context's environment. `version` is that of the container's size, which grows
    with each resize. `confinement` is None unless the container is a tenant's. `timeout` is how many seconds
    it may run.
    """

    container: ContainerId
    user: str
    resource: Resource
    context: LaunchContext
    variables: dict[str, str] = {}
    job: JobLaunch | None = None
    files: dict[str, bytes] = {}
    version: int = 0
    confinement: Confinement | None = None
    queue_limits: QueueLimits = NO_LIMITS
    timeout: float | None = None
    reuse: ReuseGroup | None = None


@wire_tag("WithdrawQueued")
class WithdrawQueued(NodeCommand, frozen=True):
    """End every container that still waits in this one's `ReuseGroup`. Those that have started run on."""

    container: ContainerId


@wire_tag("SetLifetime")
class SetLifetime(NodeCommand, frozen=True):
    """The lifetime of the container's application ends in `seconds`. The node then aborts the container."""

    container: ContainerId
    seconds: float


@wire_tag("HidePaths")
class HidePaths(NodeCommand, frozen=True):
    """The private paths of the resource manager and of the nodes on this machine, one of which is new."""

    paths: tuple[str, ...]


@wire_tag("AllowPeers")
class AllowPeers(NodeCommand, frozen=True):
    """Add to a sandboxed master's `Confinement.peers`, because a node has joined."""

    container: ContainerId
    peers: tuple[str, ...]


@wire_tag("KillContainer")
class KillContainer(NodeCommand, frozen=True):
    """End a container. The node always reports `ContainerEnded`, even if the container never started."""

    container: ContainerId
    exit_status: int
    diagnostics: str


@wire_tag("EndsSaved")
class EndsSaved(NodeCommand, frozen=True):
    """The resource manager has saved how these containers ended, so the node may forget them.

    If it `has_logs`, as any manager after release 0.1.0 does, the node deletes its own copies of those too.
    """

    containers: list[ContainerId]
    has_logs: bool = False


@wire_tag("Dismiss")
class ShutDownNode(NodeCommand, frozen=True):
    """The node has drained, and is to stop."""


@wire_tag("ApplicationEnded")
class ApplicationEnded(NodeCommand, frozen=True):
    """The node may evict the application's own local resources from its cache."""

    application: ApplicationId
