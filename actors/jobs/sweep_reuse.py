"""Extends a sweep's master so that, when its tasks are short, it queues the next ones at their nodes.

A queued task has a container, but no run and no attempt, and is shown as waiting. It gets those once its
process is known to have started. If the container ends without one, the task is ready again as if nothing had
happened. `resource_manager/core/masters/container_reuse.py` decides when and where to queue.
"""

from collections.abc import Collection

from aioyarn.actors.jobs.effects import Start, Stop
from aioyarn.actors.jobs.run import KILLED_BY_MASTER
from aioyarn.actors.jobs.sweep import TASK_CANCELLED, SweepMaster
from aioyarn.actors.jobs.sweep_results import SweepResults
from aioyarn.actors.jobs.sweep_tasks import SweepTask
from aioyarn.protocols.ids import ApplicationId, ContainerId, NodeId
from aioyarn.protocols.jobs import JobSpec
from aioyarn.protocols.messages.scheduler import TaskRequest
from aioyarn.protocols.records import ContainerEnded
from aioyarn.protocols.saved import Rows, SavedNamedTask, SavedQueuedTask, SavedTaskSpec
from aioyarn.protocols.states import ExitStatus, Reason

# Queueing saves a task only a millisecond or two, so it is for tasks that take less than `SHORT_SECONDS`.
# It begins after a row of those, and stops when a task takes longer or comes back unstarted.
SHORT_SECONDS = 0.05
SHORT_RUNS_BEFORE_QUEUEING = 16
# Each allocation has about this much work queued, so that its node can report many ends at once and still
# have tasks to start.
SECONDS_AHEAD = 0.04
_MAX_TASKS_AHEAD = 8
# Each allocation's queue grows by one task after this many short runs. It thus stays short where other jobs
# keep coming, and each task that must be withdrawn for such a job delays that job a little.
RUNS_PER_TASK_AHEAD = 40
_WEIGHT_OF_LAST_RUN = 0.1  # In the moving average of the tasks' times.


class ReusingSweepMaster(SweepMaster):
    """The master that every sweep has. Until `queue` is called, it does just what its base class does."""

    def __init__(self, job: ApplicationId, spec: JobSpec, stored: SweepResults) -> None:
        super().__init__(job, spec, stored)
        self._queued: dict[ContainerId, SweepTask] = {}
        self._short_runs = 0
        self._mean_seconds = 0.0

    @property
    def tasks_ahead(self) -> int:
        """How many tasks to queue for each allocation."""
        useful = SECONDS_AHEAD / max(self._mean_seconds, SECONDS_AHEAD / _MAX_TASKS_AHEAD)
        return max(1, int(min(useful, self._short_runs / RUNS_PER_TASK_AHEAD)))

    def next_to_queue(self) -> TaskRequest | None:
        """Return the next task's ask, or None unless that task is worth queueing and needs no setting up."""
        if self._short_runs < SHORT_RUNS_BEFORE_QUEUEING or not self._ready:
            return None
        request, group = next(iter(self._ready.groups.items()))
        if request not in self._asked or group[0].own is not None or group[0].attempts:
            return None
        spec, launch = self._spec, self._spec.launch
        # If its node is lost, nobody knows whether a queued task has started. So it must be free to rerun.
        may_run_again = spec.rerun and not spec.prints_once
        needs_more = launch.has_files or launch.function or spec.resource.gpus or spec.replicas > 1
        return request if may_run_again and not needs_more else None

    def queue(self, request: TaskRequest, container: ContainerId) -> None:
        """Launch the next task in a queued container. `request` is what `next_to_queue` has returned."""
        task = self._ready.take(request)
        assert task is not None
        self._ask_for(request, self._asked[request] - 1)
        self._queued[container], task.queued_in = task, container
        self._save_queued(task)
        variables = self._run_variables(str(task.number), number=1, replicas=1, rank=0)
        self.effects.append(Start(container, task.context, self._spec.launch, variables, self._spec.timeout))

    def _save_queued(self, task: SweepTask) -> None:
        row = SavedQueuedTask(
            task.number, task.index, task.name, list(task.context.command), task.is_cancelled
        )
        self.history.writer.put(row, task.queued_in)

    def _unqueue(self, container: ContainerId) -> SweepTask:
        task = self._queued.pop(container)
        task.queued_in = None
        self.history.writer.delete(SavedQueuedTask, container)
        return task

    def queued_task_started(self, container: ContainerId, node: NodeId) -> None:
        """Give a queued task its run and attempt, which start at `now`."""
        task, writer = self._unqueue(container), self.history.writer
        if task.name is not None:
            writer.put(SavedNamedTask(task.name, task.index), task.number)
        saved = self._new_run([(container, node)], 1, str(task.number), task.context.command)
        task.retries.runs = 1
        self._running += 1
        task.run = self._add_run(saved, task.spec)
        if task.is_cancelled:
            writer.put(SavedTaskSpec(is_cancelled=True), task.number)
            task.run.stop(*TASK_CANCELLED)
        elif self._cancelled is not None:
            task.run.stop(*self._cancelled)

    def ended(self, report: ContainerEnded) -> None:
        if report.container in self._queued:
            self._short_runs = 0
            self._take_back(self._unqueue(report.container))
            return
        if report.container in self._runs:
            self._short_runs = self._short_runs + 1 if report.run_seconds < SHORT_SECONDS else 0
            self._mean_seconds += _WEIGHT_OF_LAST_RUN * (report.run_seconds - self._mean_seconds)
        super().ended(report)

    def _take_back(self, task: SweepTask) -> None:
        if task.is_cancelled:
            self._finish_unstarted(task, *TASK_CANCELLED)
        elif self._cancelled is None and self._ready.put_back(task, self._spec):
            for request in list(self._asked):
                self._ask_for(request, 0)
        self._ask()
        self._finish_if_done()
        if self._cancelled is not None and not self._runs:
            self._finish_stopped()

    # What queued tasks change in the base class.

    def _unsent_tasks(self) -> int:
        return super()._unsent_tasks() - len(self._queued)

    def undelivered_containers(self) -> Collection[ContainerId]:
        return {*super().undelivered_containers(), *self._queued}

    def explain(self) -> str | None:
        return None if self._queued and not self._ready else super().explain()

    def _cancel_task(self, task: SweepTask) -> None:
        if task.queued_in is None:
            super()._cancel_task(task)
        elif self._cancelled is None:
            task.is_cancelled = True
            self._save_queued(task)
            self._stop_queued(task.queued_in, TASK_CANCELLED[1])

    def _stop_everything(self, reason: Reason, diagnostics: str) -> None:
        # Queued tasks are stopped first, newest first, or one would start as soon as an older one is killed.
        for container in reversed(self._queued):
            self._stop_queued(container, diagnostics)
        super()._stop_everything(reason, diagnostics)

    def _stop_queued(self, container: ContainerId, why: str) -> None:
        self.effects.append(Stop(container, ExitStatus.KILLED_BY_APPMASTER, f"{KILLED_BY_MASTER} {why}"))

    def _finish_stopped(self) -> None:
        if not self._queued:
            super()._finish_stopped()

    def _restore(self, rows: Rows) -> None:
        super()._restore(rows)
        for container, saved in rows.all(SavedQueuedTask).items():
            task = self._new_task(saved.index, saved.command, saved.name, None)
            task.queued_in, task.is_cancelled = ContainerId(container), saved.is_cancelled
            self._add_task(saved.number, task)
            self._queued[task.queued_in] = task
