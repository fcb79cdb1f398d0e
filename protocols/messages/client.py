"""The requests that a client sends to the resource manager.

A `ticket` is an idempotency key that the client library makes up for one submission. If the connection breaks
the request is sent again with the same ticket, and the manager then finds the work that it already has.
"""

from typing import Annotated, Any

from msgspec import Meta

from aioyarn.protocols.details import LogFile
from aioyarn.protocols.ids import ApplicationId, AttemptId, ContainerId, NodeId
from aioyarn.protocols.jobs import (
    MAX_REPLICAS,
    Attempt,
    Digest,
    Endpoint,
    Fingerprint,
    JobOutcome,
    JobSpec,
    JobStatus,
    Offset,
    TaskResult,
)
from aioyarn.protocols.launch import Seconds
from aioyarn.protocols.queues import Queue
from aioyarn.protocols.records import (
    MAX_DIAGNOSTICS,
    ApplicationReport,
    ApplicationSpec,
    AttemptReport,
    Label,
    Name,
    NewApplication,
    NodeReport,
    Priority,
    QueueReport,
)
from aioyarn.protocols.states import ContainerState
from aioyarn.protocols.stdin import StdinPiece, StdinProgress
from aioyarn.protocols.task_spec import TaskSpec
from aioyarn.protocols.wire import AnswerT, Record, Request, wire_tag

PAGE_SIZE = 1000
MAX_LOG_CHUNK = 2**19
MAX_LOG_READS = 64  # The most log requests that one connection may have open.
MAX_COMMANDS_PER_FEED = 64
MAX_EARLIER_NAMES_PER_FEED = 4096
# A client may feed a sweep while at most this many tasks wait, and at most this many results are unread.
SWEEP_LOW_WATER = 64
# How long a client tries to reconnect, and so how long the manager keeps an absent client's work.
RECONNECT_SECONDS = 60
# How the diagnostics of a keyed sweep end if it was killed only because its clients had gone. One that the
# manager had taken for dead then submits it again.
SWEEP_ABANDONED = "none of its clients is left"

# "stdout", "stderr", or the name of another file directly in the container's log folder.
LogName = Annotated[str, Meta(pattern=r"^[^/\x00]{1,255}\Z")]
Ticket = Annotated[str, Meta(min_length=1, max_length=64)]


class ClientRequest(Request[AnswerT], frozen=True):
    """A request that a user's token, or the cluster's own, may send."""


@wire_tag("SubmitJob")
class SubmitJob(ClientRequest[JobOutcome], frozen=True):
    """Submit a job. The answer is its outcome, so a job that has left the history is still reported.

    Withdrawing the call cancels the job.

    Attributes:
        attached: Also cancel the job if the connection breaks.
        receipt: Send the job's id as the call's receipt, once the job has been accepted.
        reader: A number that tells one connection's sweeps apart. `FeedSweep` and `ReadSweep` repeat it.
        ticket: The idempotency key.
        resumes: In a repeated call, the id that the first one's receipt gave. No new job is then made.
    """

    spec: JobSpec
    attached: bool = False
    receipt: bool = False
    reader: int = 0
    ticket: Ticket | None = None
    resumes: ApplicationId | None = None

    @property
    def undo_seconds(self) -> float:
        return self.spec.launch.kill_grace or 0


@wire_tag("ConfirmTickets")
class ConfirmTickets(ClientRequest[None], frozen=True):
    """Say that the answers for these tickets have arrived, so the manager need not keep them."""

    tickets: list[Ticket]


@wire_tag("FeedSweep")
class FeedSweep(ClientRequest[None], frozen=True):
    """Give a sweep more commands, each with its index. The answer comes when there is room for more.

    `is_last` means that no more will come, and `is_broken` that this is because the client's iterable failed.

    A keyed sweep finds its tasks by their `names`, one for each command. After a break the client repeats its
    `earlier_names`, because the sweep may have been submitted again meanwhile, and must count those tasks.

    `options` has an entry for each command, or none at all. `cancelled` are the indexes, among these
    commands, of the tasks that the client has cancelled already.
    """

    id: ApplicationId
    reader: int
    commands: Annotated[list[tuple[Offset, list[str]]], Meta(max_length=MAX_COMMANDS_PER_FEED)]
    is_last: bool = False
    is_broken: bool = False
    names: Annotated[list[Digest], Meta(max_length=MAX_COMMANDS_PER_FEED)] = []
    earlier_names: Annotated[list[Digest], Meta(max_length=MAX_EARLIER_NAMES_PER_FEED)] = []
    options: Annotated[list[TaskSpec | None], Meta(max_length=MAX_COMMANDS_PER_FEED)] = []
    cancelled: Annotated[list[Offset], Meta(max_length=MAX_COMMANDS_PER_FEED)] = []


class TaskCall(ClientRequest[AnswerT], frozen=True):
    """A request about one task of a sweep, which is found by its `index` and `name` as in `FeedSweep`."""

    id: ApplicationId
    index: Offset
    name: Digest | None


@wire_tag("CancelTask")
class CancelTask(TaskCall[None], frozen=True):
    """End a task, unless it has ended. The answer comes when its processes are gone."""


@wire_tag("GetTaskAttempt")
class GetTaskAttempt(TaskCall[Attempt | None], frozen=True):
    """Do as `GetJobAttempt` for a task. Serial numbers here count only the task's own attempts."""

    serial: Offset
    wait: bool


@wire_tag("ReadSweep")
class ReadSweep(ClientRequest[list[TaskResult]], frozen=True):
    """Confirm the previous results and wait for more. An empty list means that there are no more."""

    id: ApplicationId
    reader: int


@wire_tag("WriteStdin")
class WriteStdin(ClientRequest[StdinProgress], frozen=True):
    """Give a piece of its stdin to one run of a job. It is safe to repeat.

    With `is_spent` the client says that it could not send the input again, so that no other run may follow.
    """

    id: ApplicationId
    container: ContainerId
    piece: StdinPiece
    is_spent: bool = False


@wire_tag("AwaitService")
class AwaitService(ClientRequest[Endpoint], frozen=True):
    """Wait until a service is healthy. With `restart`, first replace its process."""

    id: ApplicationId
    timeout: Seconds
    restart: bool = False


@wire_tag("UpgradeService")
class UpgradeService(ClientRequest[None], frozen=True):
    """Run a new version of a service. The receipt comes when that is healthy.

    The answer comes after `CommitUpgrade`. If the call is withdrawn first, or its connection breaks, the
    upgrade is rolled back.
    """

    id: ApplicationId
    command: list[str]
    env: dict[str, str]
    timeout: Seconds | None


@wire_tag("CommitUpgrade")
class CommitUpgrade(ClientRequest[None], frozen=True):
    """Make final the upgrade that this connection has open."""

    id: ApplicationId


@wire_tag("AwaitJob")
class AwaitJob(ClientRequest[JobOutcome], frozen=True):
    """Wait for a job's outcome. Withdrawing this call does not cancel the job."""

    id: ApplicationId


@wire_tag("FindJob")
class FindJob(ClientRequest[ApplicationId | None], frozen=True):
    """Look up the map/reduce job that has this key. It fails with `KeyConflict` if that is other work."""

    key: Name
    user: Name | None
    fingerprint: Fingerprint | None = None


@wire_tag("GetJob")
class GetJob(ClientRequest[JobStatus], frozen=True):
    id: ApplicationId


@wire_tag("GetJobAttempt")
class GetJobAttempt(ClientRequest[Attempt | None], frozen=True):
    """Get the first attempt, from number `serial` on, that the manager still keeps.

    With `wait`, the answer waits for such an attempt, and is None only once the job has ended.
    """

    id: ApplicationId
    serial: Offset
    wait: bool


@wire_tag("ListJobs")
class ListJobs(ClientRequest[list[JobStatus]], frozen=True):
    """Get the page of jobs that follows `after`, in the order of their ids. An empty page is the last."""

    after: ApplicationId | None


@wire_tag("ListApplications")
class ListApplications(ClientRequest[list[ApplicationReport]], frozen=True):
    """Get one page of applications, as `ListJobs` does for jobs."""

    after: ApplicationId | None


@wire_tag("CreateApplication")
class CreateApplication(ClientRequest[NewApplication], frozen=True):
    """Get a new application id, to submit an application under."""


@wire_tag("SubmitApplication")
class SubmitApplication(ClientRequest[ApplicationId], frozen=True):
    """Submit an application that has its own master. The answer comes once a queue has taken it."""

    spec: ApplicationSpec
    ticket: Ticket | None = None


@wire_tag("KillApplication")
class KillApplication(ClientRequest[None], frozen=True):
    """Kill an application. The answer comes when it has ended, or without `wait`, when it is ending."""

    id: ApplicationId
    note: Annotated[str, Meta(max_length=MAX_DIAGNOSTICS)] = ""
    wait: bool = True


@wire_tag("ReassignApplication")
class ReassignApplication(ClientRequest[None], frozen=True):
    """Change an application's queue, priority or lifetime. A lifetime counts from the submission."""

    id: ApplicationId
    queue: Name | None = None
    priority: Priority | None = None
    lifetime: Seconds | None = None


@wire_tag("ExplainApplication")
class ExplainApplication(ClientRequest[str], frozen=True):
    """Ask why an application is waiting. The answer is a sentence for the user."""

    id: ApplicationId


@wire_tag("GetApplication")
class GetApplication(ClientRequest[ApplicationReport], frozen=True):
    id: ApplicationId


@wire_tag("AwaitApplication")
class AwaitApplication(ClientRequest[ApplicationReport], frozen=True):
    """Wait until an application has ended."""

    id: ApplicationId


@wire_tag("GetAttempt")
class GetAttempt(ClientRequest[AttemptReport], frozen=True):
    id: AttemptId


@wire_tag("GetMasterToken")
class GetMasterToken(ClientRequest[str], frozen=True):
    """Get the token with which an unmanaged master registers."""

    id: ApplicationId


@wire_tag("ListNodes")
class ListNodes(ClientRequest[list[NodeReport]], frozen=True):
    pass


@wire_tag("DrainNode")
class DrainNode(ClientRequest[None], frozen=True):
    """Give a node no more work.

    With `wait`, the answer comes only once its containers have ended and it has left the cluster.
    """

    name: Name
    wait: bool = False


@wire_tag("ListQueues")
class ListQueues(ClientRequest[list[QueueReport | bytes]], frozen=True):
    """Report every queue's share of the nodes that have this label.

    With `in_pages`, each item of the answer is an encoded list of reports, so that no step on the way has to
    decode thousands at once. An older release ignores that, and answers with the reports themselves.
    """

    label: Label = ""
    in_pages: bool = False


@wire_tag("GetSchedulingInfo")
class GetSchedulingInfo(ClientRequest[str], frozen=True):
    """Get the text in which Hadoop's slot scheduler describes a queue."""

    queue: Name


@wire_tag("UpdateQueues")
class UpdateQueues(ClientRequest[None], frozen=True):
    """Change the queues or the scheduler's settings. A part that is None stays as it is.

    Attributes:
        root: The new tree of queues.
        from_file: Settings, by the keys of `Scheduling`, that replace all that an earlier file gave.
        keywords: Settings that are added to the earlier keywords. They override any file.
        source: The name of the file, which an error then begins with.
    """

    root: Queue | None = None
    from_file: dict[str, Any] | None = None
    keywords: dict[str, Any] = {}
    source: str = ""


@wire_tag("IssueToken")
class IssueToken(ClientRequest[str], frozen=True):
    """Get a token that acts for one user. Only the cluster's own token may ask."""

    user: Name
    lifetime: Seconds | None


@wire_tag("IssueNodeToken")
class IssueNodeToken(ClientRequest[str], frozen=True):
    """Get a token with which a node can join. Only the cluster's own token may ask."""

    lifetime: Seconds | None


@wire_tag("RevokeTokens")
class RevokeTokens(ClientRequest[None], frozen=True):
    """Revoke all tokens issued so far for a `user`, for `nodes`, or both. The answer says that is saved."""

    user: Name | None = None
    nodes: bool = False


@wire_tag("GetEpoch")
class GetEpoch(ClientRequest[int], frozen=True):
    """Ask a manager with a shared store for its epoch. Of two that answer, the lower has been replaced."""


@wire_tag("Audit")
class Audit(ClientRequest[None], frozen=True):
    """Check for leaks: this fails if any work is left, or if the scheduler's counts differ from a recount."""


@wire_tag("CountTransitions")
class CountTransitions(ClientRequest[int], frozen=True):
    """Count how often a container has entered a state. The answer waits until that is `at_least`."""

    container: ContainerId
    state: ContainerState
    at_least: Offset = 0


@wire_tag("HoldOutput")
class HoldOutput(ClientRequest[None], frozen=True):
    """Keep the logs of a result's containers for as long as this call is open, whatever the budgets."""

    containers: Annotated[list[ContainerId], Meta(max_length=MAX_REPLICAS)]


@wire_tag("ConfirmOutput")
class ConfirmOutput(ClientRequest[None], frozen=True):
    """Say that the result of these containers has been read, so that their logs are like any others."""

    containers: list[ContainerId]


class LogChunk(Record, frozen=True):
    """A piece of a log.

    Attributes:
        size: How many bytes the whole log has so far.
        ended: The container has ended, so the log will not grow.
        truncated: As in `Output`.
        is_lost: As in `Output`.
    """

    data: bytes
    size: int
    ended: bool
    truncated: bool = False
    is_lost: bool = False


class LogRequest(ClientRequest[AnswerT], frozen=True):
    """A request about a container's logs, which the resource manager relays to its node while it runs.

    The manager sets `reader` to the caller's user, and the node checks that this user owns the container.
    """

    node: NodeId
    container: ContainerId
    stream: LogName
    offset: Offset
    reader: str | None = None


@wire_tag("ReadLog")
class ReadLog(LogRequest[LogChunk], frozen=True):
    """Read one chunk of a log, from `offset` on. Release 0.1.0 ignores `most`, the bytes that are wanted."""

    most: Annotated[int, Meta(ge=1)] = MAX_LOG_CHUNK


@wire_tag("ListLogs")
class ListLogs(LogRequest[list[LogFile]], frozen=True):
    """List a container's log files. `stream` and `offset` are ignored."""


@wire_tag("AwaitOutput")
class AwaitOutput(LogRequest[None], frozen=True):
    """Wait until a `ReadLog` at `offset` may have something new to return."""
