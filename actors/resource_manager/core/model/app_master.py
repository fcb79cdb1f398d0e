"""The interface between an `RMApp` and its master. The implementations are in `core/masters/`."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence

from aioyarn.actors.resource_manager.core.events import AppEvent, Caller, Withdrawal
from aioyarn.actors.resource_manager.core.model.rm_container import RMContainer
from aioyarn.actors.resource_manager.core.model.rm_node import RMNode
from aioyarn.protocols.errors import InvalidState, YarnError
from aioyarn.protocols.ids import ApplicationId, AttemptId, ContainerId
from aioyarn.protocols.jobs import Attempt, Endpoint, Fingerprint, JobOutcome, JobSpec, JobStatus
from aioyarn.protocols.launch import LaunchContext
from aioyarn.protocols.messages import client
from aioyarn.protocols.messages.files import SentFile
from aioyarn.protocols.messages.monitor import DescribeTasks
from aioyarn.protocols.messages.node import Health
from aioyarn.protocols.messages.scheduler import (
    AllowReuse,
    AskKey,
    AskRefused,
    AsksUpdated,
    Granted,
    PreemptionWarning,
    StillWaiting,
)
from aioyarn.protocols.records import AttemptReport, ContainerEnded, NodeReport
from aioyarn.protocols.saved import Rows, SavedSubmission
from aioyarn.protocols.states import ContainerState
from aioyarn.protocols.tasks import TaskPage
from aioyarn.protocols.wire import Message

SchedulerNews = AsksUpdated | AskRefused | PreemptionWarning | StillWaiting | AllowReuse


class AppMaster(ABC):
    """Decides what an application runs. A method that is not abstract does nothing unless a master needs it.

    Attributes:
        job_kind: "command", "sweep", "service" or "mapreduce", or None if the application is not a job.
        needs: Each kind of container that it will ask for. Admission asks for one of the first kind.
        in_slots: Whether its tasks run in map and reduce slots.
        launches_containers: Whether the resource manager launches all its containers.
        keeps_containers: Whether the containers that have started outlive an attempt that fails.
        has_decided_to_end: Whether its end is certain, though the application has not been told yet.
        outcome: How a job ended.
        fingerprint: What the work under a job's key is, if that is known.
        work_folder: Where an unfinished map/reduce job keeps the output of its tasks.
        submitted_files: The files that were sent for an external master's own container.
    """

    __slots__ = ()

    needs: Sequence[AskKey]
    job_kind: str | None
    outcome: JobOutcome | None
    fingerprint: Fingerprint | None = None
    in_slots: bool
    launches_containers: bool
    keeps_containers = False
    # These attributes are shown in the application's report.
    type: str
    tags: tuple[str, ...] = ()
    unmanaged = False
    tracking_url = ""

    @property
    def is_job(self) -> bool:
        return self.job_kind is not None

    @property
    def has_one_task(self) -> bool:
        """Whether all its containers are runs of one command. A recorded trace adds up their times."""
        return False

    @property
    def has_decided_to_end(self) -> bool:
        return False

    @property
    def work_folder(self) -> str | None:
        return None

    @property
    def submitted_files(self) -> Sequence[SentFile]:
        return ()

    def undelivered_containers(self) -> Collection[ContainerId]:
        """Return the containers of a job whose logs must stay, because no client has their result yet."""
        return ()

    # The application's life.

    def amend(self, spec: JobSpec) -> None:  # noqa: B027
        """Take the job's spec with the defaults of the queue that admits it. `admitted` follows."""

    def admitted(self) -> None:  # noqa: B027
        """The queue has taken the application, and its rows may be written from now on."""

    def refuse_submitters(self, error: YarnError) -> None:  # noqa: B027
        """Tell the clients who wait for a job's outcome that it has not been accepted."""

    @abstractmethod
    def start_attempt(self) -> None: ...

    @abstractmethod
    def stop_work(self) -> None:
        """End the containers, because the application is being killed, and then fire an ATTEMPT event."""

    def changed(self) -> None:  # noqa: B027
        """The application has handled an event, and has answered the calls that could be answered."""

    @abstractmethod
    def retire(self) -> None:
        """Let go of all that the history does not need: the application and its containers have ended."""

    @abstractmethod
    def handle(self, event: AppEvent) -> None:
        """Handle one of the events that this master has asked for, such as its timers."""

    # Keys.

    def options_that_match(self, context: LaunchContext) -> set[str]:
        """Return the options in which `context` is what an upgraded service runs now."""
        return set()

    def bytes_kept_for_rerun(self) -> int | None:
        """Estimate the memory of a keyed sweep that has retired. Others cannot run again, and return None."""
        return None

    # The store.

    @abstractmethod
    def add_spec(self, submission: SavedSubmission) -> SavedSubmission:
        """Return the row of the submission with its `job` or its `application` filled in."""

    def load_in_steps(self, rows: Rows) -> Iterable[None]:
        """Load those rows of which there may be very many, and yield after each. `resume` follows."""
        return ()

    @abstractmethod
    def resume(self, submission: SavedSubmission, rows: Rows) -> None:
        """Go on from the saved rows after a restart. The application already has its containers back."""

    # The scheduler and the nodes.

    @abstractmethod
    def wants(self, grant: Granted) -> bool:
        """Return False for a grant that was on its way when its ask was withdrawn."""

    @abstractmethod
    def granted(self, grant: Granted, node: RMNode) -> None: ...

    @abstractmethod
    def preempt(self, container: RMContainer) -> None: ...

    def heard_from_scheduler(self, message: SchedulerNews) -> None:  # noqa: B027
        """Take the scheduler's reply to an allocate call or to `CheckWaiting`, or its warning of preemption.

        Only an external master needs the warning. A job's is the SIGTERM that precedes the SIGKILL.
        """

    @abstractmethod
    def container_entered(self, container: RMContainer, state: ContainerState) -> None: ...

    @abstractmethod
    def container_ended(self, container: RMContainer, report: ContainerEnded) -> None: ...

    def queued_container_ran(self, container: RMContainer) -> None:  # noqa: B027
        """A container that still `is_queued` has ended, and may have run. `container_ended` follows."""

    def pass_on_allocation(self, container: RMContainer) -> bool:
        """Give an ended container's allocation to a queued one. Return False if none waits for it."""
        return False

    def health_changed(self, health: Health) -> None:  # noqa: B027
        """The node has reported the health of a service's process."""

    def node_changed(self, report: NodeReport) -> None:  # noqa: B027
        """A node has joined, left or been relabelled. Only an external master is told."""

    # Calls.

    def attach(self, request: client.SubmitJob, caller: Caller, is_repeat: bool) -> None:
        """Have a job's submitter wait for its outcome. A repeat takes the place of its earlier call."""
        raise NotImplementedError

    @abstractmethod
    def serve(self, request: Message, caller: Caller) -> None:
        """Handle a request that only some kinds of master take. The other kinds raise a `YarnError`."""

    @abstractmethod
    def try_to_answer(self, request: Message, caller: Caller) -> bool:
        """Answer a call that this master gave to `answer_when_ready`, or return False for now."""

    @abstractmethod
    def call_withdrawn(self, caller: Caller, how: Withdrawal) -> None: ...

    # Reports.

    @abstractmethod
    def progress(self) -> float: ...

    @abstractmethod
    def explain(self) -> str | None:
        """Say why the application waits, or return None if that is for the scheduler to say."""

    @abstractmethod
    def attempt_report(self, attempt: AttemptId) -> AttemptReport | None: ...

    @abstractmethod
    def public_diagnostics(self, attempt: AttemptReport | None = None) -> str:
        """Return the diagnostics of the application or of an attempt, without what a container printed.

        This is what users other than its owner may see.
        """

    def job_status(self) -> JobStatus | None:
        return None

    def job_attempts(self) -> Iterable[Attempt]:
        """Return every attempt that a job still knows, in no order and perhaps more than once."""
        return ()

    def task_page(self, request: DescribeTasks, is_whole: bool) -> TaskPage | None:
        """List a sweep's tasks, with their commands and diagnostics if `is_whole`. Others return None."""
        return None

    def endpoint(self) -> Endpoint | None:
        """Return where a healthy service listens."""
        return None


def kind_required_by(request: Message) -> str:
    """Name the kind of job that a client's request is meant for, for the error when it is sent to another."""
    if isinstance(request, client.FeedSweep | client.ReadSweep | client.TaskCall):
        return "sweep"
    if isinstance(request, client.WriteStdin):
        return "job with a streamed stdin"
    is_for_service = isinstance(request, client.AwaitService | client.UpgradeService | client.CommitUpgrade)
    return "service" if is_for_service else "job"


def not_unmanaged(application: ApplicationId) -> InvalidState:
    """Return the error for a client that asks for the token of a master which the cluster runs."""
    return InvalidState(
        f"{application} is not unmanaged: the cluster runs its master, and gives it the token"
    )
