"""Applications, containers, nodes and queues, as clients and masters see them. Times are epoch seconds."""

from collections.abc import Sequence
from enum import auto
from typing import Annotated

from msgspec import Meta

from aioyarn.protocols.functions import FunctionValue
from aioyarn.protocols.ids import ApplicationId, AttemptId, ContainerId, NodeId
from aioyarn.protocols.job_files import KeptFiles
from aioyarn.protocols.launch import LaunchContext, Seconds
from aioyarn.protocols.output import Output
from aioyarn.protocols.resources import Resource
from aioyarn.protocols.sandbox import SandboxChoice
from aioyarn.protocols.states import (
    ApplicationState,
    AttemptState,
    ContainerSubState,
    ExitStatus,
    FinalStatus,
    NodeState,
    PublicContainerState,
    QueueState,
    UpperEnum,
)
from aioyarn.protocols.usage import NO_USAGE, NOT_MEASURED, Measured, Usage
from aioyarn.protocols.wire import Record, RedactedRecord

ANY = "*"
DEFAULT_RACK = "/default-rack"
MAX_DIAGNOSTICS = 10_000

Name = Annotated[str, Meta(min_length=1, max_length=1024)]
Label = Annotated[str, Meta(pattern=r"^([0-9A-Za-z][0-9A-Za-z_-]{0,254})?\Z")]  # "" is no label.
Priority = Annotated[int, Meta(ge=-(2**31), lt=2**31)]


class ApplicationSpec(Record, frozen=True, kw_only=True):
    """An application with a master of its own, for `YarnClient.submit_application`.

    Attributes:
        id: From `create_application()`, so that submitting twice is harmless. By default a new one.
        name: The name shown in lists.
        queue: The leaf queue to run in.
        user: Whose share it counts against. By default the token's user, or else the OS user.
        type: A word for the kind of application, such as "SPARK", for lists and filters.
        tags: More words for lists and filters.
        priority: Among the user's applications in the queue, higher goes first. By default the queue's.
        label: The node label for its containers that name none. By default the queue's.
        lifetime: The seconds from submission after which it is killed. By default the queue's.
        unmanaged: Whether the caller runs the master, rather than the cluster.
        master: How the cluster starts a managed master.
        master_resource: The size of a managed master's container.
        master_label: The node label for the master's container, if it differs from `label`.
        max_attempts: How many failed attempts end the application. 0 means the default of 2.
        attempt_failures_validity_interval: If given, failures older than this many seconds no longer count.
        keep_containers: Whether a new attempt takes over the running containers of the one before.
        sandbox: How all its containers are confined, as for a job.
    """

    id: ApplicationId | None = None
    name: Name = "N/A"
    queue: Name = "default"
    user: Name | None = None
    type: Name = "YARN"
    tags: Annotated[Sequence[Name], Meta(max_length=100)] = ()
    priority: Priority | None = None
    label: Label | None = None
    lifetime: Seconds | None = None
    unmanaged: bool = False
    master: LaunchContext | None = None
    master_resource: Resource = Resource(memory=1024, vcores=0)
    master_label: Label | None = None
    max_attempts: Annotated[int, Meta(ge=0)] = 0
    attempt_failures_validity_interval: Seconds | None = None
    keep_containers: bool = False
    sandbox: SandboxChoice = None


class NewApplication(Record, frozen=True):
    """An id for an application that has yet to be submitted.

    Attributes:
        id: The id, for `ApplicationSpec`.
        maximum_resource: The largest container that can be had.
    """

    id: ApplicationId
    maximum_resource: Resource


class ApplicationReport(Record, frozen=True):
    """The state of an application, or of a job. Times are epoch seconds.

    Attributes:
        id: Its id.
        name: Its name.
        user: The user that it runs for.
        queue: The path of the queue that it is in.
        type: Its kind, as given at submission.
        tags: Its tags, as given at submission.
        priority: Its present priority.
        state: Its present state.
        final_status: How it ended, or UNDEFINED.
        diagnostics: Why it failed or was killed, or its master's last message.
        progress: From 0 to 1, as its master last reported.
        current_attempt_id: Its latest attempt, or None before the first.
        tracking_url: The URL that its master registered.
        unmanaged: Whether its master runs outside the cluster.
        containers: How many containers it holds.
        submitted_at: When it was submitted.
        finished_at: When it ended, or None.
    """

    id: ApplicationId
    name: str
    user: str
    queue: str
    type: str
    tags: tuple[str, ...]
    priority: int
    state: ApplicationState
    final_status: FinalStatus
    diagnostics: str
    progress: float
    current_attempt_id: AttemptId | None
    tracking_url: str
    unmanaged: bool
    containers: int
    submitted_at: float
    finished_at: float | None


class AttemptReport(Record, frozen=True):
    """One attempt at running an application's master. Times are epoch seconds.

    Attributes:
        id: Its id.
        state: Its present state.
        diagnostics: Why it failed, or its master's last message.
        host: The host that its master registered.
        port: The port that its master registered, or -1.
        tracking_url: The URL that its master registered.
        master_container_id: The container of a managed master, once it has one.
        master_node_id: That container's node.
        started_at: When it started.
        finished_at: When it ended, or None.
    """

    id: AttemptId
    state: AttemptState
    diagnostics: str = ""
    host: str = ""
    port: int = -1
    tracking_url: str = ""
    master_container_id: ContainerId | None = None
    master_node_id: NodeId | None = None
    started_at: float = 0
    finished_at: float | None = None


class NodeReport(Record, frozen=True):
    """The state of a node.

    Attributes:
        node_id: Its name and port.
        rack: The path of its rack.
        state: Whether it is running, unhealthy, draining or gone.
        capability: All that it offers.
        used: What its containers hold of that.
        containers: How many containers it has.
        label: Its node label, or "" for none.
        slots: How many map and reduce slots it has, on a cluster with slots.
        left_at: When it was declared lost or left the cluster, in epoch seconds, or None.
        health_report: What is wrong with its disk or its folders, or "". It is UNHEALTHY while anything is.
    """

    node_id: NodeId
    rack: str
    state: NodeState
    capability: Resource
    used: Resource
    containers: int
    label: str = ""
    slots: dict[str, int] = {}
    left_at: float | None = None
    health_report: str = ""

    @property
    def host(self) -> str:
        """The node's name, without the port."""
        return self.node_id.host


class QueueReport(Record, frozen=True):
    """The capacity and the use of a queue. A parent's figures cover all the queues below it.

    Attributes:
        name: The dotted path below the root.
        leaf: Whether it takes work, rather than having children.
        state: Whether it takes new work.
        from_template: Whether it was made from its parent's template.
        absolute_capacity: Its guarantee, as a percent of the nodes, and never above the next.
        absolute_max_capacity: Its maximum, as a percent of the nodes' memory or vcores, whichever is less.
        guaranteed: Its guarantee as amounts, rounded down, which is never above `maximum`.
        maximum: The most that it may hold.
        used: What its containers hold.
        reserved: What is set aside on nodes for its containers that do not fit yet.
        containers: How many containers it holds.
        applications: How many unfinished jobs and applications it has.
        active: How many of those have passed the limits on applications.
        waiting: How many of its applications wait, and hold no container.
    """

    name: str
    leaf: bool
    state: QueueState
    from_template: bool
    absolute_capacity: float
    absolute_max_capacity: float
    guaranteed: Resource
    maximum: Resource
    used: Resource
    reserved: Resource
    containers: int
    applications: int
    active: int
    waiting: int


class ExecutionType(UpperEnum):
    """Hadoop's execution type of a container. Opportunistic containers are not supported."""

    GUARANTEED = auto()


class Container(RedactedRecord, frozen=True):
    """A granted container: the right to run one process tree on one node. Start it with an `NMClient`.

    Attributes:
        id: Its id.
        node_id: The node that it is on.
        resource: Its size, which may have been rounded up from the request's.
        priority: The priority of the request that it answers.
        allocation_request_id: The id of that request.
        version: How many times it has been resized.
        token: The proof of the grant, which the node checks.
        execution_type: Always GUARANTEED.
    """

    id: ContainerId
    node_id: NodeId
    resource: Resource
    priority: int
    allocation_request_id: int
    version: int
    token: str
    execution_type: ExecutionType = ExecutionType.GUARANTEED


class ContainerInfo(Record, frozen=True):
    """What a listener is told about a container.

    Attributes:
        id: Its id.
        node_id: The node that it is on.
        user: The user that it runs for.
        resource: Its size.
    """

    id: ContainerId
    node_id: NodeId
    user: str
    resource: Resource


class ContainerEnded(Record, frozen=True, gc=False):
    """A node's report that no process of a container is left.

    `exit_code` is as `subprocess` gives it, or None if no process ran.
    """

    container: ContainerId
    exit_status: int
    diagnostics: str = ""
    exit_code: int | None = None
    stdout: Output = Output()
    stderr: Output = Output()
    exec_errno: int | None = None  # Why the kernel refused to execute the program, if it did.
    finished_at: float | None = None  # The resource manager sets this on a report that has come late.
    measured: Measured = NOT_MEASURED  # Of all the processes that it has had.
    usage: Usage = NO_USAGE  # The resource manager sets this, to all that it has charged for the container.
    files: KeptFiles | None = None  # What a job has left in its folder, if anything.
    value: FunctionValue | None = None  # It is set for every container of a function.
    run_seconds: float = 0  # How long its last process ran.
    started_at: float | None = None  # The resource manager sets this if it has heard of the start too late.


class ContainerStatus(Record, frozen=True):
    """The state of a container, and how it ended if it has.

    Attributes:
        id: Its id.
        resource: Its size.
        state: RUNNING until it is COMPLETE.
        sub_state: More detail, such as PAUSED.
        exit_status: The process's exit code, or an `ExitStatus`. It is INVALID while the container runs.
        diagnostics: Why it failed or was killed.
        execution_type: Always GUARANTEED.
    """

    id: ContainerId
    resource: Resource
    state: PublicContainerState = PublicContainerState.COMPLETE
    sub_state: ContainerSubState = ContainerSubState.DONE
    exit_status: int = ExitStatus.INVALID
    diagnostics: str = ""
    execution_type: ExecutionType = ExecutionType.GUARANTEED


class NMToken(RedactedRecord, frozen=True):
    """What a master needs to speak to one node.

    Attributes:
        node_id: The node.
        address: Where it listens.
        token: The master's token for it.
        is_durable: Whether the node may restart and keep its containers.
    """

    node_id: NodeId
    address: str
    token: str
    is_durable: bool = False


class UpdateErrorReason(UpperEnum):
    """Why a request to resize a container was refused."""

    INVALID_CONTAINER_ID = auto()
    INCORRECT_CONTAINER_VERSION_ERROR = auto()
    UPDATE_OUTSTANDING_ERROR = auto()
    RESOURCE_OUTSIDE_ALLOWED_RANGE = auto()


class UpdateError(Record, frozen=True):
    """A refused request to resize a container.

    Attributes:
        container_id: The container.
        reason: Why the request was refused.
        current_version: The container's present version, if the request had another. Otherwise -1.
    """

    container_id: ContainerId
    reason: UpdateErrorReason
    current_version: int = -1


class Registration(Record, frozen=True):
    """The answer to a master's registration.

    Attributes:
        maximum_resource: The largest container that can be had.
        queue: The application's queue.
        containers_from_previous_attempts: With `keep_containers`, those that still run.
        nm_tokens: The tokens for those containers' nodes.
        racks: The rack of each host that is outside the default rack.
    """

    maximum_resource: Resource
    queue: str
    containers_from_previous_attempts: list[Container]
    nm_tokens: list[NMToken]
    racks: dict[str, str]


class AllocateResponse(Record, frozen=True):
    """What has happened since an application master's last call of `allocate`.

    Attributes:
        response_id: The number of this answer, with which the next call confirms it.
        headroom: How much more the application could be granted within its limits.
        node_count: How many nodes the cluster has.
        application_priority: The application's present priority.
        allocated_containers: Containers that have been granted.
        completed_containers: Containers that have ended.
        nm_tokens: Tokens for nodes that are new to this master. The client puts them in its cache.
        updated_nodes: Nodes whose state has changed.
        updated_containers: Containers whose new size has been granted.
        update_errors: Requests for a new size that were refused.
        containers_to_preempt: Containers that will be killed after `preemption_wait`, unless room appears.
    """

    response_id: int
    headroom: Resource
    node_count: int
    application_priority: int
    allocated_containers: list[Container] = []
    completed_containers: list[ContainerStatus] = []
    nm_tokens: list[NMToken] = []
    updated_nodes: list[NodeReport] = []
    updated_containers: list[Container] = []
    update_errors: list[UpdateError] = []
    containers_to_preempt: list[ContainerId] = []
