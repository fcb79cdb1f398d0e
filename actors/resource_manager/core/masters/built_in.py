"""The built-in master of a job, as its `RMApp` sees it.

A master of `actors.jobs` decides what the job runs. `BuiltInMaster` passes it the application's events, and
turns its effects into asks, launches, kills and timers. It also holds the job back until the jobs that it
comes after have succeeded and its `start_at` has come, and gives its submitters their receipts and the
outcome.
"""

from collections.abc import Mapping
from functools import lru_cache

from msgspec.structs import replace

from aioyarn.actors.jobs import effects
from aioyarn.actors.jobs.history import AttemptHistory
from aioyarn.actors.jobs.master import Master
from aioyarn.actors.resource_manager.core import events
from aioyarn.actors.resource_manager.core.events import Caller, Withdrawal
from aioyarn.actors.resource_manager.core.masters import node_orders
from aioyarn.actors.resource_manager.core.masters.dependencies import Dependencies, explain_start_time
from aioyarn.actors.resource_manager.core.masters.submitters import Submitter, Submitters
from aioyarn.actors.resource_manager.core.model.app_master import (
    SchedulerNews,
)
from aioyarn.actors.resource_manager.core.model.app_state_machine import (
    AttemptFailure,
    FinalReport,
    RMAppEvent,
    RMAppState,
)
from aioyarn.actors.resource_manager.core.model.job_record import JobRecord
from aioyarn.actors.resource_manager.core.model.rm_app import RMApp
from aioyarn.actors.resource_manager.core.model.rm_container import PREEMPTED, RMContainer
from aioyarn.actors.resource_manager.core.model.rm_node import Nodes, RMNode
from aioyarn.actors.resource_manager.core.outbox import (
    AfterSave,
    CancelTimer,
    Outbox,
    Receipt,
    Refusal,
    SetTimer,
    WatchCall,
)
from aioyarn.protocols.errors import YarnError
from aioyarn.protocols.ids import ApplicationId
from aioyarn.protocols.jobs import (
    JobOutcome,
    JobSpec,
    TaskCounts,
)
from aioyarn.protocols.messages import client
from aioyarn.protocols.messages.node import LaunchContainer, ReservePort
from aioyarn.protocols.messages.scheduler import (
    TASK,
    AddAsks,
    AddCheckedAsks,
    AskKey,
    AskRefused,
    CheckWaiting,
    EndHold,
    Granted,
    MarkWaiting,
    StillWaiting,
    TaskRequest,
)
from aioyarn.protocols.records import ContainerEnded
from aioyarn.protocols.resources import Resource
from aioyarn.protocols.saved import Rows, SavedOutcome, SavedSubmission
from aioyarn.protocols.states import ApplicationState, ContainerState, FinalStatus, Reason

_START = effects.AlarmKey(effects.AlarmPurpose.START)
_OTHER_SUBMITTERS = "*"  # Stands for the tickets of a job's later submitters, which are not saved.
# All jobs that have no master yet share these two, which are never changed.
_NO_ATTEMPTS = AttemptHistory(ApplicationId.of(0, 0), kept=1)
_NO_COUNTS: dict[str, TaskCounts] = {}


@lru_cache(maxsize=256)  # Most jobs are like many others, and sharing the result keeps a waiting job small.
def _needs_for(
    sizes: tuple[tuple[str, Resource], ...], label: str | None, replicas: int, in_slots: bool
) -> tuple[tuple[AskKey, ...], Mapping[str, int]]:
    """Return a job's needs, and the index of each by its kind of task."""
    needs = tuple(
        AskKey(size, label=kind if in_slots else label, copies=replicas, task=TaskRequest(kind))
        for kind, size in sizes
    )
    return needs, {kind: index for index, (kind, _) in enumerate(sizes)}


class BuiltInMaster(JobRecord):
    """Runs a map/reduce job. Commands, sweeps and services extend it."""

    __slots__ = (
        *("_alarms", "_dependencies", "_has_begun", "_is_carrying_out", "_is_restored", "_is_waiting"),
        *("_need_index", "_nodes", "_start_at", "_waits_for_time", "_submitters", "in_slots", "needs"),
    )

    def __init__(self, outbox: Outbox, nodes: Nodes, application: RMApp, job: Master | JobSpec) -> None:
        """`job` is the job's master, or only the spec of a `BuiltInCommand`, which makes its master later."""
        sizes: tuple[tuple[str, Resource], ...]
        if isinstance(job, JobSpec):
            spec, sizes = job, ((TASK.kind, job.resource),)
            super().__init__(outbox, application, spec, _NO_ATTEMPTS, _NO_COUNTS)
        else:
            spec, sizes = job.spec, tuple(job.sizes().items())
            super().__init__(outbox, application, spec, job.history, job.counts())
            self._job: Master | None = job
        self.in_slots = (
            self.job_kind == "mapreduce" and application.registry.cluster.settings.slots is not None
        )
        self.needs, self._need_index = _needs_for(sizes, spec.label, spec.replicas, self.in_slots)
        if self._job is None:
            self._resource = self.needs[0].resource  # It is equal, and other jobs share it.
        self._nodes = nodes
        self._submitters = Submitters(outbox, application.id)
        self._alarms: dict[effects.AlarmKey, None] | None = None
        self._dependencies: Dependencies | None = None
        self._start_at = spec.start_at or 0
        # Only a job that was not due yet goes to the back of its queue when it begins.
        self._waits_for_time = self._start_at > outbox.now
        self._has_begun = self._is_restored = self._is_carrying_out = False
        self._is_waiting = True  # The scheduler has been told that it has no container, and has granted none.

    # Driving the job's master: get it from `_current_job`, tell it an event, and call `_carry_out_effects`.

    def _current_job(self) -> Master | None:
        """Return the job's master with its clock set, or None if the job has retired."""
        if self._job is not None:
            self._job.now = self._outbox.now
        return self._job

    def _carry_out_effects(self) -> None:
        """Carry out the effects in order. One may cause another event, whose effects join the same loop."""
        job = self._job
        if job is None or self._is_carrying_out:
            return
        self._is_carrying_out = True
        for effect in job.effects:
            self._carry_out(effect)
        job.effects.clear()
        self._is_carrying_out = False
        if not self._app.containers and not self._is_waiting:
            self._check_waiting(job)
        self._app.changed()

    def _check_waiting(self, job: Master) -> None:
        """Have a job whose tasks all wait count as waiting. Under the slot rules, a started job runs on."""
        if any(each.waiting for each in job.counts().values()) and not self.in_slots:
            self._is_waiting = True
            self._outbox.add(CheckWaiting(self._app.id))

    def _carry_out(self, effect: effects.Effect) -> None:
        app = self._app
        match effect:
            case effects.Start(container, context, launch, variables, timeout):
                own = app.containers[container]
                own.kill_grace = launch.kill_grace or 0
                what = container, app.user, own.resource, context, variables, launch
                order = LaunchContainer(*what, timeout=timeout, reuse=own.reuse)
                if app.confinement is not None:
                    order = node_orders.confined(order, app, self._replicas, self.work_folder)
                app.launch(order)
            case effects.Finish(outcome):
                self._finish(outcome)
            case effects.AskMore(task, count):
                self._ask_more(task, count)
            case effects.AskMoreOfSize(task, count, size, label) if not app.machine.ended:
                ask = AskKey(size, label=label, copies=self._replicas, task=task)
                self._outbox.add(AddCheckedAsks(app.id, ask, count, bool(app.by_user_token)))
            case effects.Alarm(key, seconds) if not app.retired:
                self._alarms = self._alarms or {}
                self._alarms[key] = None
                self._outbox.add(SetTimer(events.JobAlarm(app.id, key), seconds))
            case effects.CancelAlarm(key):
                self._forget_alarm(key)
                self._outbox.add(CancelTimer(events.JobAlarm(app.id, key)))
            case effects.Stop(container, exit_status, diagnostics):
                app.containers[container].kill(exit_status, diagnostics)
            case effects.Idle():
                self._outbox.add(MarkWaiting(app.id))
                app.fire(RMAppEvent.TASK_LOST)
            case effects.NeedInputs(inputs, are_needed):
                (app.registry.inputs.add if are_needed else app.registry.inputs.remove)(app.id, inputs)
            case effects.CallNode(request, container):
                self._outbox.add(AfterSave(events.NodeRequestSaved(app.id, request, container), app.number))

    def _forget_alarm(self, key: effects.AlarmKey) -> None:
        if self._alarms:
            self._alarms.pop(key, None)

    def _ask_more(self, task: TaskRequest, count: int) -> None:
        if not self._app.machine.ended:
            index = self._need_index[task.kind]
            need = self.needs[index]
            key = AskKey(need.resource, label=need.label, copies=need.copies, task=task)
            self._outbox.add(AddAsks(self._app.id, key, self._app.sizes[index], count))

    def _finish(self, outcome: JobOutcome) -> None:
        if self.job_kind != "command":  # Only a command's outcome is sure to list all its attempts.
            outcome = replace(outcome, total_usage=self._app.usage_so_far().total())
        app, self.outcome = self._app, outcome
        if self._job is not None:
            app.rows.put(SavedOutcome(outcome, self._job.counts()))
        self._drop_dependencies()
        if self.job_kind == "command" and outcome.attempts and app.machine.state is not RMAppState.KILLING:
            # It ended with its last process, which may have been while no manager or node could tell.
            ends = (each.finished_at or self._outbox.now for each in outcome.attempts[-self._replicas :])
            app.finished_at = max(app.started_at or 0, *ends)
        if outcome.reason is Reason.CANCELLED or (
            app.lifetime_expired and outcome.reason is Reason.TIMED_OUT
        ):
            app.fire(RMAppEvent.ATTEMPT_KILLED)
        elif outcome.ok:
            app.fire(RMAppEvent.ATTEMPT_FINISHED, FinalReport(FinalStatus.SUCCEEDED))
        else:
            failure = AttemptFailure(outcome.diagnostics, self._outbox.now, is_final=True)
            app.fire(RMAppEvent.ATTEMPT_FAILED, failure)

    def _cancel(self, reason: Reason, diagnostics: str) -> None:
        if job := self._current_job():
            job.cancel(reason, diagnostics)
            self._carry_out_effects()

    # The application's life.

    def amend(self, spec: JobSpec) -> None:
        if self._job is not None:
            self._job.amend(spec)
            self._resource = spec.resource

    def admitted(self) -> None:
        if self._job is not None:
            self._history.writer = self._app.rows

    def start_attempt(self) -> None:
        for caller, submitter in self._submitters.calls.items():
            self._send_receipt(submitter, caller)
        self._begin_if_free()

    def stop_work(self) -> None:
        self._drop_dependencies()
        reason = Reason.TIMED_OUT if self._app.lifetime_expired else Reason.CANCELLED
        self._cancel(reason, self._app.machine.diagnostics)

    def retire(self) -> None:
        app = self._app
        if self.outcome is not None:
            for caller in self._submitters.calls:
                app.reply(caller, self.outcome)
        self._submitters.clear()
        while self._alarms:
            self._outbox.add(CancelTimer(events.JobAlarm(app.id, self._alarms.popitem()[0])))
        self._drop_dependencies()
        if self._job is not None:
            self._counts = self._job.counts()
            if self._job.drop_input():
                app.save_submission()
        self._job = None

    def handle(self, event: events.AppEvent) -> None:
        app = self._app
        if (job := self._current_job()) is None:
            return
        match event:
            case events.JobAlarm(key=key):
                self._forget_alarm(key)
                if app.machine.ended or app.registry.is_stopping:
                    pass
                elif key != _START:
                    job.alarm_fired(key)
                elif not app.is_ending:
                    self._begin_if_free(is_time=True)
            case events.NodeRequestSaved():
                self._outbox.add(node_orders.call_for(event, app, self._nodes))
            case events.NodeAnswered(request=ReservePort(container=first)):
                job.port_reserved(first, *node_orders.rendezvous(event, first, app))
            case events.NodeAnswered():
                job.node_answered(event.request, event.error)
            case events.DependencyEnded():
                self._dependency_ended(event.dependency)
            case events.SubmitterTimeout():
                self._kill_unless(self._submitters.give_up_on(event.ticket, event.is_attached))
            case events.SubmitterDied():
                self._kill_unless(self._submitters.died(event.caller))
        self._carry_out_effects()

    # The store.

    def add_spec(self, submission: SavedSubmission) -> SavedSubmission:
        is_attached = self._app.key is None and any(each.attached for each in self._submitters.calls.values())
        return replace(submission, job=self._spec(), is_attached=is_attached)

    def _spec(self) -> JobSpec:
        assert self._job is not None
        return self._job.spec

    def resume(self, submission: SavedSubmission, rows: Rows) -> None:
        app, job = self._app, self._current_job()
        assert job is not None
        self._history.writer = app.rows
        if ending := rows.get(SavedOutcome):
            self._history.restore(rows)
            self.outcome, self._counts, self._job = ending.outcome, ending.counts, None
            for container in app.containers.values():
                container.take_back("Its job has ended.")
            if not app.machine.ended:  # Version 0.1.0 could save a cancelled job's outcome without its end.
                self._finish(ending.outcome)
            return
        self._is_restored, self._is_waiting = True, not app.containers
        if self._is_waiting and app.machine.public_state is ApplicationState.RUNNING and not self.in_slots:
            app.fire(RMAppEvent.TASK_LOST)
        job.restore(rows, [name for name, each in app.containers.items() if not each.is_queued])
        self._carry_out_effects()
        self._wait_for_submitters(submission)
        if app.is_ending:
            self.stop_work()
        self._begin_if_free()

    def _wait_for_submitters(self, submission: SavedSubmission) -> None:
        if submission.is_attached and submission.ticket:
            self._submitters.wait_for(submission.ticket, True, client.RECONNECT_SECONDS)
        else:
            self._wait_for_submitter(submission.ticket)
        if self._app.is_shared:
            # Without this wait, the first submitter to reconnect would seem to be the only one, and its
            # cancellation would end the job for the others.
            self._submitters.wait_for(_OTHER_SUBMITTERS, True, client.RECONNECT_SECONDS)

    def _wait_for_submitter(self, ticket: str | None) -> None:
        """Keep a recovered job running, whether or not its submitter comes back."""
        self._submitters.wait_for(ticket, False, None)

    # The jobs that it comes after, and its start time.

    def come_after(self, other: RMApp) -> None:
        """Hold the job back until `other` has ended, and cancel it unless that succeeds."""
        if self._dependencies is None:
            self._dependencies = Dependencies(self._app)
        self._dependencies.add(other)

    def _dependency_ended(self, dependency: ApplicationId) -> None:
        app, dependencies = self._app, self._dependencies
        if dependencies and dependencies.note_end(dependency) and app.is_admitted and not app.is_ending:
            self._begin_if_free()

    def _begin_if_free(self, is_time: bool = False) -> None:
        app = self._app
        if is_time:  # A timer may fire a hair early.
            self._start_at = 0
        if app.failed_dependency is not None:
            why = f"It comes after {app.failed_dependency}, which did not succeed."
            self._cancel(Reason.DEPENDENCY_FAILED, why)
        elif app.is_held and self._start_at > self._outbox.now:
            self._carry_out(effects.Alarm(_START, self._start_at - self._outbox.now))
        elif not self._dependencies and not self._has_begun and not app.machine.ended:
            self._has_begun = True
            if app.is_held:
                self._outbox.add(EndHold(app.id, as_newest=self._waits_for_time))
                if not self._is_restored:
                    # The scheduler makes a job's first ask when it admits the job, but not for a held job, so
                    # make that ask now.
                    self._ask_more(TaskRequest(next(iter(self._need_index))), 1)
            self._begin()
            if app.user in app.registry.log_room.waiting_users:
                self.log_room_changed()

    def _begin(self) -> None:
        if job := self._current_job():
            job.begin()
            self._carry_out_effects()

    def log_room_changed(self) -> None:
        """Have the job wait while its user has too much unread output, or let it go on."""
        app = self._app
        if self._has_begun and not app.machine.ended and (job := self._current_job()):
            # The caller of `run` reads the output at once, so that job need not wait.
            is_awaited = any(each.attached for each in self._submitters.calls.values())
            # Nor may one wait whose inputs are what holds the room.
            may_wait = not is_awaited and not app.registry.inputs.takes_outputs(app.id)
            job.hold_back(app.user in app.registry.log_room.waiting_users and may_wait)
            self._carry_out_effects()

    def _drop_dependencies(self) -> None:
        if self._dependencies is not None:
            self._dependencies.drop()
            self._dependencies = None

    def explain(self) -> str | None:
        if not self._has_begun and self._start_at > self._outbox.now:
            return explain_start_time(self._start_at, self._outbox.now)
        if self._dependencies:
            return self._dependencies.explain()
        return job.explain() if (job := self._current_job()) else None

    # The scheduler and the nodes.

    def wants(self, grant: Granted) -> bool:
        return not self._app.machine.ended

    def granted(self, grant: Granted, node: RMNode) -> None:
        container, self._is_waiting = self._new_container(grant, node), False
        if (job := self._current_job()) and grant.key.task is not None:
            job.granted(grant.key.task, container.id, node.id)
            self._carry_out_effects()

    def _new_container(self, grant: Granted, node: RMNode) -> RMContainer:
        return self._app.new_container(grant, node)

    def heard_from_scheduler(self, message: SchedulerNews) -> None:
        if isinstance(message, StillWaiting):
            self._app.fire(RMAppEvent.TASK_LOST)
        elif isinstance(message, AskRefused) and message.key.task and (job := self._current_job()):
            job.ask_refused(message.key.task, message.error.text)
            self._carry_out_effects()

    def preempt(self, container: RMContainer) -> None:
        if job := self._current_job():
            job.preempted(container.id, PREEMPTED)
            self._carry_out_effects()

    def container_entered(self, container: RMContainer, state: ContainerState) -> None:
        if state is ContainerState.RUNNING and (job := self._current_job()):
            app = self._app
            if job.running(container.id) and app.machine.public_state is not ApplicationState.RUNNING:
                app.started_at = app.started_at or job.now
                app.fire(RMAppEvent.ATTEMPT_REGISTERED)
            self._carry_out_effects()

    def container_ended(self, container: RMContainer, report: ContainerEnded) -> None:
        if job := self._current_job():
            job.ended(report)
            self._carry_out_effects()
        else:
            self._app.changed()

    # Its submitters.

    def attach(self, request: client.SubmitJob, caller: Caller, is_repeat: bool) -> None:
        app = self._app
        submitter = Submitter(request.ticket, request.attached, request.receipt, request.reader)
        if is_repeat and request.ticket is not None:
            self._submitters.replace(request.ticket)
        elif self._submitters.expects_anyone and not app.is_shared and not app.retired:
            app.is_shared = True
            app.save()
        if app.is_admitted:
            self._send_receipt(submitter, caller)
        if app.retired:
            app.reply(caller, self.outcome)
        else:
            self._submitters.calls[caller] = submitter
            self._outbox.add(WatchCall(caller, app.id))

    def _send_receipt(self, submitter: Submitter, caller: Caller) -> None:
        if submitter.receipt:
            self._outbox.add(Receipt(caller, self._app.id, self._app.number))

    def refuse_submitters(self, error: YarnError) -> None:
        for caller in self._submitters.calls:
            self._outbox.add(Refusal(caller, error))

    def call_withdrawn(self, caller: Caller, how: Withdrawal) -> None:
        if caller in self._submitters.calls:
            self._kill_unless(self._submitters.withdraw(caller, how))

    def _kill_unless(self, is_wanted: bool, note: str = "") -> None:
        # During shutdown every client goes. Keep the job then: it resumes at the next start.
        if not is_wanted and not self._app.registry.is_stopping:
            self._app.kill(self._app.user, note)
