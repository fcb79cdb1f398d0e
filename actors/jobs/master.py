"""The base class of the built-in masters: their events, and their bookkeeping of asks and containers."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence

from msgspec.structs import replace

from aioyarn.actors.jobs.effects import (
    Alarm,
    AlarmKey,
    AlarmPurpose,
    AskMore,
    CallNode,
    Effect,
    Finish,
    Start,
    Stop,
)
from aioyarn.actors.jobs.history import AttemptHistory
from aioyarn.actors.jobs.replicas import replica_variables
from aioyarn.actors.jobs.run import TaskRun
from aioyarn.protocols.errors import YarnError
from aioyarn.protocols.ids import ApplicationId, ContainerId, NodeId
from aioyarn.protocols.jobs import Attempt, JobLaunch, JobOutcome, JobSpec, TaskCounts
from aioyarn.protocols.launch import LaunchContext
from aioyarn.protocols.messages.node import ReservePort
from aioyarn.protocols.messages.scheduler import TASK, TaskRequest
from aioyarn.protocols.records import ContainerEnded
from aioyarn.protocols.resources import Resource
from aioyarn.protocols.saved import Rows, SavedRun
from aioyarn.protocols.states import ExitStatus, Reason
from aioyarn.protocols.wire import Request

KEPT_ATTEMPTS = 1000
_PORT_RETRY_SECONDS = 0.25
NOT_NEEDED = "Its job no longer needs it."

# The containers for one run of a task: one for each replica, in the order of their ranks.
Grant = Sequence[tuple[ContainerId, NodeId]]


class Master(ABC):
    """Decides what one job does next.

    The resource manager sets `now`, calls one of the event methods, carries out `effects` in order, and
    clears that list. It asks the scheduler for the first container itself: one of the first kind in `sizes`.

    A master saves what it must remember through `history.writer`, and a later resource manager passes those
    rows to `restore`.
    """

    now = 0.0
    folder = ""  # Where the job's tasks keep output that is not committed yet, if they do.

    def __init__(self, job: ApplicationId, spec: JobSpec, kept_attempts: int = KEPT_ATTEMPTS) -> None:
        self.effects: list[Effect] = []
        self.history = AttemptHistory(job, kept_attempts)
        self._spec = spec
        # How many grants of each kind the scheduler still owes the job.
        self._asked = {TaskRequest(next(iter(self.sizes()))): 1}
        self._partial_grant: list[tuple[ContainerId, NodeId]] = []
        # Each unfinished run, under every one of its containers.
        self._runs: dict[ContainerId, TaskRun] = {}
        self._cancelled: tuple[Reason, str] | None = None
        # What to launch once its node has named a port, under the container of each such run's rank 0.
        self._awaiting_port: dict[ContainerId, tuple[LaunchContext, JobLaunch, JobSpec]] = {}

    # Questions.

    @property
    def spec(self) -> JobSpec:
        return self._spec

    def sizes(self) -> dict[str, Resource]:
        """Return the size of each kind of container that the job will ask for."""
        return {TASK.kind: self._spec.resource}

    def explain(self) -> str | None:
        """Return a sentence on what the job waits for, or None if only the scheduler can say."""
        return None

    def counts(self) -> dict[str, TaskCounts]:
        """Return how many tasks of each kind wait, run and have ended. A job of one task returns nothing."""
        return {}

    def running_attempts(self) -> Iterable[Attempt]:
        """Return the attempts of the unfinished runs. `history` may have dropped one that has run long."""
        return (attempt for run in dict.fromkeys(self._runs.values()) for attempt in run.attempts)

    def awaits_port(self, attempt: Attempt) -> bool:
        """Return whether the attempt's launch has yet to be ordered. Its node knows nothing of its logs."""
        run = self._runs.get(attempt.container_id) if self._awaiting_port else None
        return run is not None and run.attempts[0].container_id in self._awaiting_port

    def undelivered_containers(self) -> Collection[ContainerId]:
        """Return the containers whose output is, or may become, part of a result that no client has yet."""
        return self._runs

    def progress(self) -> float:
        """Return the share of the work that is done, from 0 to 1. It is 0 if the total is unknown."""
        return 0.0

    # Events.

    def amend(self, spec: JobSpec) -> None:
        """Take the job's spec with its queue's defaults, before `begin`."""
        self._spec = spec

    def restore(self, rows: Rows, containers: Iterable[ContainerId]) -> None:
        """Take up the job in a new resource manager, before `begin`.

        The job still holds `containers`. The new scheduler knows none of its asks.
        """
        self._asked = {}
        self.history.restore(rows)
        self._restore(rows)
        self._release(each for each in containers if each not in self._runs)

    def begin(self) -> None:  # noqa: B027
        """Start the work: the job has been admitted, and the jobs that it comes after have succeeded."""

    def hold_back(self, is_held_back: bool) -> None:  # noqa: B027
        """Note whether the job's user has so much unread output that more might not be kept."""

    def granted(self, request: TaskRequest, container: ContainerId, node: NodeId) -> None:
        """Take a granted container. The containers for the replicas of one run arrive one after another."""
        self._partial_grant.append((container, node))
        if len(self._partial_grant) < self._spec.replicas:
            return
        grant, self._partial_grant = self._partial_grant, []
        if (asked := self._asked.pop(request, 0)) > 1:
            self._asked[request] = asked - 1
        if self._cancelled is not None or not self._use_grant(request, grant):
            self._release(each for each, _ in grant)

    def running(self, container: ContainerId) -> bool:
        """Note that the container's process has started. Return whether it is the first of its run."""
        return container in self._runs and self._runs[container].mark_started(self.now)

    def preempted(self, container: ContainerId, diagnostics: str) -> None:
        """Stop a preempted container, and the other replicas of its run, which would fail without it."""
        if run := self._runs.get(container):
            run.stop(Reason.PREEMPTED, diagnostics)
        else:
            self.effects.append(Stop(container, ExitStatus.PREEMPTED, diagnostics))

    def ended(self, report: ContainerEnded) -> None:
        """Note that a container has ended."""
        run = self._runs.get(report.container)
        if run is not None and (outcome := run.ended(report, self.now)) is not None:
            for attempt in outcome.attempts:
                del self._runs[attempt.container_id]
                self._awaiting_port.pop(attempt.container_id, None)
            self._run_ended(run, outcome)

    def alarm_fired(self, key: AlarmKey) -> None:
        """Act on an `Alarm` that has come due."""
        if key.purpose is AlarmPurpose.PORT_RETRY:
            self._ask_for_port(ContainerId(key.subject))
        elif key.purpose is not AlarmPurpose.TIMEOUT:
            self._alarm_fired(key)
        elif (run := self._runs.get(ContainerId(key.subject))) and run.timeout is not None:
            run.time_out(run.timeout)

    def port_reserved(self, container: ContainerId, host: str, port: int | None) -> None:
        """Take the answer to a `ReservePort`: 0 if the node has none to give, or None if it is away."""
        if container not in self._awaiting_port or (run := self._runs[container]).is_stopping:
            return
        if port is None:
            self.effects.append(Alarm(AlarmKey(AlarmPurpose.PORT_RETRY, container), _PORT_RETRY_SECONDS))
        else:
            run.meet_at(host, port)
            self._launch_replicas(run, *self._awaiting_port.pop(container))

    def ask_refused(self, request: TaskRequest, why: str) -> None:  # noqa: B027
        """Note that the containers of an `AskMoreOfSize` could never be granted."""

    def node_answered(self, request: Request[None], error: YarnError | None) -> None:  # noqa: B027
        """Take the answer to a `CallNode`. `error` is None if the node has carried out the request."""

    def cancel(self, reason: Reason, diagnostics: str) -> None:
        """Stop all work. The job finishes when its last container has ended. Only the first call counts."""
        if self._cancelled is None:
            self._cancelled = reason, diagnostics
            self._stop_everything(reason, diagnostics)
            if not self._runs:
                self._finish_stopped()

    def drop_input(self) -> bool:
        """Free the stdin, `files` and call of an ended job, which stays in the history. Say if it had any."""
        launch = self._spec.launch
        if had_input := bool(launch.input or launch.inputs or launch.function):
            self._spec = replace(self._spec, launch=replace(launch, input=None, inputs=(), function=None))
        return had_input

    # What each kind of master decides for itself.

    @abstractmethod
    def _use_grant(self, request: TaskRequest, grant: Grant) -> bool:
        """Start a run in the granted containers, or return False if they are no longer needed."""

    @abstractmethod
    def _run_ended(self, run: TaskRun, outcome: JobOutcome) -> None:
        """Decide what follows a run whose containers have all ended."""

    @abstractmethod
    def _alarm_fired(self, key: AlarmKey) -> None:
        """Act on one of the subclass's own alarms."""

    @abstractmethod
    def _restore(self, rows: Rows) -> None:
        """Load the subclass's saved state, and call `_start` for each saved run."""

    def _name_for_command(self, task: str) -> str:
        """Return what the task's command finds in `$AIOYARN_TASK`."""
        return task

    def _finish_stopped(self) -> None:
        """Finish a job that was stopped early, now that none of its containers is left."""
        assert self._cancelled is not None
        reason, diagnostics = self._cancelled
        self._finish(JobOutcome(self.history.job, reason, (), diagnostics=diagnostics))

    # Helpers for subclasses.

    def _finish(self, outcome: JobOutcome) -> None:
        self.effects.append(Finish(self.history.with_earlier_attempts(outcome)))

    def _release(self, containers: Iterable[ContainerId]) -> None:
        self.effects += [Stop(each, ExitStatus.KILLED_BY_APPMASTER, NOT_NEEDED) for each in containers]

    def _stop_everything(self, reason: Reason, diagnostics: str) -> None:
        for request in list(self._asked):
            self._ask_for(request, 0)
        for run in dict.fromkeys(self._runs.values()):
            run.stop(reason, diagnostics)

    def _ask_for(self, request: TaskRequest, count: int) -> None:
        """Make `count` the number of grants of this kind that the scheduler owes the job."""
        if change := count - self._asked.pop(request, 0):
            self.effects.append(self._change_of_ask(request, change))
        if count:
            self._asked[request] = count

    def _change_of_ask(self, request: TaskRequest, change: int) -> Effect:
        return AskMore(request, change)

    def _new_run(self, grant: Grant, number: int, task: str = "", command: Sequence[str] = ()) -> SavedRun:
        """Record and save the task's `number`th run. Only a sweep's tasks have a `command` of their own."""
        attempts = [
            self.history.add(*place, rank, task, number, self.now) for rank, place in enumerate(grant)
        ]
        saved = SavedRun(number, attempts, list(command))
        self.history.writer.put(saved, attempts[0].container_id)
        return saved

    def _start(
        self,
        saved: SavedRun,
        context: LaunchContext,
        launch: JobLaunch | None = None,
        spec: JobSpec | None = None,
    ) -> TaskRun:
        """Launch the replicas of a new or a restored run. `launch` and `spec` default to the job's.

        The resource manager sends a restored run's launch only if the node turns out not to have it.
        """
        spec = spec or self._spec
        run = self._add_run(saved, spec)
        what = context, launch or spec.launch, spec
        if len(saved.attempts) > 1 and run.rendezvous is None:
            self._awaiting_port[saved.attempts[0].container_id] = what
            self._ask_for_port(saved.attempts[0].container_id)
        else:
            self._launch_replicas(run, *what)
        if saved.started_at is not None and run.timeout is not None:
            run.set_timeout_alarm(self.now, run.timeout)
        return run

    def _add_run(self, saved: SavedRun, spec: JobSpec) -> TaskRun:
        # A worker's timeout is for each of its calls, and only its launcher knows when one begins.
        is_worker = spec.launch.function is not None and spec.launch.function.is_worker
        run = TaskRun(self.effects, self.history, saved, None if is_worker else spec.timeout)
        for attempt in saved.attempts:
            self._runs[attempt.container_id] = run
        return run

    def _run_variables(self, task: str, number: int, replicas: int, rank: int) -> dict[str, str]:
        """Return the environment variables that say which task, run and replica a process is."""
        variables = {
            "AIOYARN_ATTEMPT": str(number),
            "AIOYARN_REPLICAS": str(replicas),
            "AIOYARN_RANK": str(rank),
        }
        if task:
            variables["AIOYARN_TASK"] = self._name_for_command(task)
        return variables

    def _ask_for_port(self, container: ContainerId) -> None:
        if container in self._awaiting_port:
            self.effects.append(CallNode(ReservePort(container), container))

    def _launch_replicas(
        self, run: TaskRun, context: LaunchContext, launch: JobLaunch, spec: JobSpec
    ) -> None:
        attempts = run.attempts
        by_rank = run.rendezvous and replica_variables(
            attempts, run.rendezvous, spec.resource.gpus > 0, context.env
        )
        for attempt in attempts:
            if attempt.reason is None:
                variables = self._run_variables(run.task, run.number, len(attempts), attempt.rank)
                if by_rank:
                    variables |= by_rank[attempt.rank]
                self.effects.append(Start(attempt.container_id, context, launch, variables, spec.timeout))
