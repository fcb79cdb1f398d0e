"""The questions of the web server and the operator's commands. Each takes a few milliseconds at most.

With the cluster's own token, a request's `viewer` names the user whose view is wanted. With a user's token it
is ignored, and the answer is what that user may see.
"""

from typing import Annotated

from msgspec import Meta

from aioyarn.protocols.details import (
    ApplicationFilter,
    ApplicationHistory,
    ApplicationPage,
    ContainerDetails,
    Demand,
    ManagerStatus,
    NodeDetails,
    QueueAccess,
    QueueDetails,
    SchedulerStatus,
    Viewer,
)
from aioyarn.protocols.ids import ApplicationId, ContainerId
from aioyarn.protocols.jobs import Offset
from aioyarn.protocols.messages.client import ClientRequest
from aioyarn.protocols.records import Name
from aioyarn.protocols.tasks import TaskPage, TaskState
from aioyarn.protocols.wire import AnswerT, wire_tag

PAGE_SIZE = 100
MAX_TASKS_PER_PAGE = 1000
MAX_WORKERS = 1024  # Of one executor.


@wire_tag("WhoAmI")
class WhoAmI(ClientRequest[str | None], frozen=True):
    """Ask which user the connection's token is for. The answer is None for the cluster's own token."""


@wire_tag("GetManagerStatus")
class GetManagerStatus(ClientRequest[ManagerStatus], frozen=True):
    pass


@wire_tag("DescribeApplications")
class DescribeApplications(ClientRequest[ApplicationPage], frozen=True):
    """Get one page of the applications that match. `cursor` comes from the previous page."""

    filter: ApplicationFilter = ApplicationFilter()
    viewer: Viewer | None = None
    cursor: ApplicationId | None = None
    limit: Annotated[int, Meta(ge=1, le=PAGE_SIZE)] = PAGE_SIZE
    newest_first: bool = False


@wire_tag("DescribeApplication")
class DescribeApplication(ClientRequest[ApplicationHistory], frozen=True):
    id: ApplicationId
    viewer: Viewer | None = None
    with_containers: bool = True


@wire_tag("DescribeTasks")
class DescribeTasks(ClientRequest[TaskPage], frozen=True):
    """Get the page of a sweep's tasks that match, from the index `start` on.

    `text` matches part of a command, in any case, or a whole index. An outline has no commands or
    diagnostics, and `text` then matches only an index.
    """

    id: ApplicationId
    viewer: Viewer | None = None
    state: TaskState | None = None
    text: Annotated[str, Meta(max_length=1024)] = ""
    start: Offset = 0
    limit: Annotated[int, Meta(ge=1, le=MAX_TASKS_PER_PAGE)] = MAX_TASKS_PER_PAGE


@wire_tag("DescribeContainer")
class DescribeContainer(ClientRequest[ContainerDetails], frozen=True):
    id: ContainerId
    viewer: Viewer | None = None


@wire_tag("DescribeNodes")
class DescribeNodes(ClientRequest[list[NodeDetails]], frozen=True):
    """Get the page of nodes whose names follow `after`, or `only` one node. An empty page is the last.

    Nodes that have recently left the cluster are included.
    """

    after: str = ""
    only: Name | None = None


@wire_tag("DescribeNodeContainers")
class DescribeNodeContainers(ClientRequest[list[ContainerDetails]], frozen=True):
    host: Name
    viewer: Viewer | None = None


class SchedulerRequest(ClientRequest[AnswerT], frozen=True):
    """A question that the resource manager passes on to the scheduler."""


@wire_tag("GetSchedulerStatus")
class GetSchedulerStatus(SchedulerRequest[SchedulerStatus], frozen=True):
    pass


@wire_tag("ListQueuePaths")
class ListQueuePaths(SchedulerRequest[list[str]], frozen=True):
    """List the queues' paths, parents first. The root's path is empty.

    With a `name`, list only the queues that the name could mean.
    """

    name: Name | None = None


@wire_tag("DescribeQueues")
class DescribeQueues(SchedulerRequest[list[QueueDetails]], frozen=True):
    """Describe the queues with these paths. A queue that no longer exists is left out."""

    paths: Annotated[list[str], Meta(max_length=PAGE_SIZE)]


@wire_tag("DescribeAccess")
class DescribeAccess(SchedulerRequest[list[QueueAccess]], frozen=True):
    """Ask what these queues' ACLs let `user` do. A user's token gets the answer for its own user."""

    user: Name
    paths: Annotated[list[str], Meta(max_length=PAGE_SIZE)]


@wire_tag("IsRoomWanted")
class IsRoomWanted(SchedulerRequest[bool], frozen=True):
    """Ask whether a worker of an executor should end, so that another application gets its room.

    The applications in `own` are that executor's. A worker that `is_idle` leaves even if its queue has less
    than its share.
    """

    worker: ApplicationId
    own: Annotated[list[ApplicationId], Meta(max_length=MAX_WORKERS)] = []
    is_idle: bool = False


@wire_tag("DescribeDemand")
class DescribeDemand(SchedulerRequest[list[Demand | None]], frozen=True):
    """Ask what each application is waiting for. One that is in no queue gets None."""

    applications: Annotated[list[ApplicationId], Meta(max_length=PAGE_SIZE)]
