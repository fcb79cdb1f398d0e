"""A sweep's conversation with its clients: they feed it commands, and read its results."""

from collections.abc import Iterable

from msgspec.structs import replace

from aioyarn.actors.jobs.master import Master
from aioyarn.actors.jobs.sweep_reader import SweepReader
from aioyarn.actors.jobs.sweep_results import SweepResults
from aioyarn.actors.jobs.sweep_reuse import ReusingSweepMaster
from aioyarn.actors.jobs.task_pages import page_of
from aioyarn.actors.resource_manager.core.events import Caller, ConnectionId, JobChanged, Withdrawal
from aioyarn.actors.resource_manager.core.masters.built_in import BuiltInMaster
from aioyarn.actors.resource_manager.core.masters.container_reuse import ContainerReuse
from aioyarn.actors.resource_manager.core.masters.submitters import Submitter
from aioyarn.actors.resource_manager.core.model.app_master import SchedulerNews
from aioyarn.actors.resource_manager.core.model.rm_app import RMApp
from aioyarn.actors.resource_manager.core.model.rm_container import RMContainer
from aioyarn.actors.resource_manager.core.model.rm_node import Nodes, RMNode
from aioyarn.actors.resource_manager.core.outbox import Outbox, Soon
from aioyarn.protocols.errors import InvalidState
from aioyarn.protocols.jobs import Attempt, JobSpec
from aioyarn.protocols.messages.client import (
    RECONNECT_SECONDS,
    SWEEP_ABANDONED,
    CancelTask,
    FeedSweep,
    GetTaskAttempt,
    ReadSweep,
    SubmitJob,
    TaskCall,
)
from aioyarn.protocols.messages.monitor import DescribeTasks
from aioyarn.protocols.messages.scheduler import TASK, AllowReuse, Granted
from aioyarn.protocols.records import ContainerEnded
from aioyarn.protocols.saved import Rows, SavedAttempt, SavedOutcome, SavedSubmission
from aioyarn.protocols.states import ContainerState, ExitStatus
from aioyarn.protocols.tasks import TaskPage
from aioyarn.protocols.usage import NO_USAGE
from aioyarn.protocols.wire import Message

_ANY_CLIENT = ""  # Used in place of a ticket, when any client that has the sweep's key may resume the sweep.
_BYTES_PER_SWEEP = 32 * 2**10  # What an ended sweep counts as, even with no result.


class BuiltInSweep(BuiltInMaster):
    """Each submitter of a sweep is one of its readers. A keyed sweep may have several.

    A keyed sweep that is submitted after it has ended runs as the next attempt of the same application. It
    takes over the results of the `previous` run, and runs only what is missing.
    """

    def __init__(
        self, outbox: Outbox, nodes: Nodes, application: RMApp, spec: JobSpec, previous: "BuiltInSweep | None"
    ) -> None:
        self._previous = previous
        self._results: SweepResults = previous._results if previous else SweepResults(spec.key is not None)
        self._sweep = ReusingSweepMaster(application.id, spec, self._results)
        self._reuse = ContainerReuse(outbox, nodes, application, self._sweep)
        self._readers: dict[tuple[ConnectionId, int], SweepReader] = {}
        self._feeding: set[SweepReader] = set()  # Those whose last feed is not answered yet.
        self._held_bytes = 0  # Of its commands and results, as of the last feed.
        super().__init__(outbox, nodes, application, self._sweep)

    @property
    def has_decided_to_end(self) -> bool:
        return self._sweep.has_finished

    def _current_job(self) -> Master | None:
        room = self._app.registry.log_room
        is_short = self._app.user in room.waiting_users  # The sweep then keeps pace with its reader.
        self._sweep.max_unread_bytes = 0 if is_short else room.unread_bytes_of_sweep
        return super()._current_job()

    def admitted(self) -> None:
        super().admitted()
        previous, self._previous = self._previous, None
        if previous is not None:  # Of the previous run's rows, only the results and their tasks still count.
            self._results.ended_tasks.drop_cancelled(self._app.rows)
            self._sweep.forget_cancelled()
            self._sweep.unclaimed.save(self._app.rows)
            self._app.rows.delete(SavedOutcome)
            for serial in previous._history.attempts:
                self._app.rows.delete(SavedAttempt, serial)

    def load_in_steps(self, rows: Rows) -> Iterable[None]:
        return self._sweep.restore_results(rows)

    def resume(self, submission: SavedSubmission, rows: Rows) -> None:
        self._sweep.has_finished = self._app.machine.ended
        self._reuse.restore()
        super().resume(submission, rows)

    def _wait_for_submitter(self, ticket: str | None) -> None:
        """Cancel the sweep unless a client comes back: only its client has the commands that are left."""
        if ticket or self._app.key:
            self._submitters.wait_for(ticket or _ANY_CLIENT, True, RECONNECT_SECONDS)
        else:
            self._kill_unless(is_wanted=False)

    def _kill_unless(self, is_wanted: bool, note: str = "") -> None:
        # A client that goes on runs the tasks that are cut short again, which `rerun=False` forbids.
        may_go_on = self._app.key is not None and self._sweep.spec.rerun
        super()._kill_unless(is_wanted, SWEEP_ABANDONED if may_go_on else note)

    def bytes_kept_for_rerun(self) -> int | None:
        if not self._results.keeps_all:
            return None
        env = self._sweep.spec.context.env
        own = _BYTES_PER_SWEEP + sum(map(len, (*env, *env.values())))
        return own + self._results.size + self._results.ended_tasks.size()

    # Container reuse.

    def heard_from_scheduler(self, message: SchedulerNews) -> None:
        if isinstance(message, AllowReuse):
            self._reuse.allow(message.is_allowed)
        else:
            super().heard_from_scheduler(message)

    def _new_container(self, grant: Granted, node: RMNode) -> RMContainer:
        container = super()._new_container(grant, node)
        self._reuse.granted(container)
        return container

    def granted(self, grant: Granted, node: RMNode) -> None:
        super().granted(grant, node)
        self._reuse.queue_more(node)
        if self._sweep.effects:
            self._carry_out_effects()

    def container_entered(self, container: RMContainer, state: ContainerState) -> None:
        if not container.is_queued:
            super().container_entered(container, state)
        elif self._start_if_running(container):
            self._carry_out_effects()

    def _start_if_running(self, container: RMContainer) -> bool:
        """Count a queued container's task as running, once it has both a process and an allocation."""
        is_running = any(state is ContainerState.RUNNING for state, _ in container.entered)
        if is_running and container.has_allocation:
            self._start_queued(container)
            self._sweep.running(container.id)
        return not container.is_queued

    def _start_queued(self, container: RMContainer) -> None:
        container.is_queued = False
        container.save()
        self._sweep.now = container.granted_at
        self._sweep.queued_task_started(container.id, container.node.id)
        self._sweep.now = self._outbox.now

    def queued_container_ran(self, container: RMContainer) -> None:
        self._start_queued(container)
        self._carry_out_effects()

    def pass_on_allocation(self, container: RMContainer) -> bool:
        if (successor := self._reuse.pass_on(container)) is None:
            return False
        self._start_if_running(successor)
        # The scheduler waits for a preempted allocation, whichever container has it by now.
        if (kill := container.kill_order) and kill.exit_status == ExitStatus.PREEMPTED:
            self._sweep.preempted(successor.id, kill.diagnostics)
        return True

    def container_ended(self, container: RMContainer, report: ContainerEnded) -> None:
        if job := self._current_job():
            job.ended(report)
            self._reuse.queue_more(container.node)
            self._carry_out_effects()
        else:
            self._app.changed()

    # Reports.

    def job_attempts(self) -> Iterable[Attempt]:
        yield from super().job_attempts()
        yield from self._sweep.earlier_attempts()

    def task_page(self, request: DescribeTasks, is_whole: bool) -> TaskPage:
        counts = (self._job.counts() if self._job else self._counts)[TASK.kind]
        expects_more = not self._app.is_ending and not self._sweep.has_all_commands
        page = page_of(self._sweep.tasks(), counts, expects_more, request, is_whole)
        shown = self._with_usage_so_far if is_whole else _without_usage
        return replace(page, tasks=[replace(each, attempts=shown(each.attempts)) for each in page.tasks])

    # Readers come and go.

    def attach(self, request: SubmitJob, caller: Caller, is_repeat: bool) -> None:
        if is_repeat:
            for earlier_caller, earlier in list(self._submitters.calls.items()):
                if earlier.ticket == request.ticket:
                    self._remove_reader(earlier, earlier_caller)
        self._submitters.replace(_ANY_CLIENT)
        # A client that comes back to a sweep which was given up submits it again, once it has ended. So it
        # must not be sent the tasks that are being cut short.
        if not self._app.machine.diagnostics.endswith(SWEEP_ABANDONED):
            reader = self._readers[caller.connection, request.reader] = SweepReader()
            self._sweep.readers[reader] = None
        super().attach(request, caller, is_repeat)

    def call_withdrawn(self, caller: Caller, how: Withdrawal) -> None:
        submitter = self._submitters.calls.get(caller)
        super().call_withdrawn(caller, how)
        # The last client to cancel keeps its call, and stays a reader to learn how the running tasks ended.
        if submitter is not None and caller not in self._submitters.calls and not self._app.retired:
            self._remove_reader(submitter, caller)

    def _remove_reader(self, submitter: Submitter, caller: Caller) -> None:
        if (reader := self._readers.pop((caller.connection, submitter.reader), None)) is not None:
            self._feeding.discard(reader)
            if self._current_job():
                self._sweep.leave(reader)
                self._carry_out_effects()

    # Feeding and reading.

    def serve(self, request: Message, caller: Caller) -> None:
        if isinstance(request, TaskCall):
            if isinstance(request, CancelTask) and self._current_job():
                self._sweep.cancel_task(request.index, request.name)
                self._carry_out_effects()
            self._app.calls.answer_when_ready(request, caller)
            return
        if not isinstance(request, FeedSweep | ReadSweep):
            super().serve(request, caller)
            return
        reader = self._readers.get((caller.connection, request.reader))
        if reader is None:
            raise InvalidState(f"This client is no longer attached to the sweep {self._app.id}")
        if isinstance(request, ReadSweep):
            self._sweep.confirm(reader)
            if self._sweep.effects:
                self._carry_out_effects()
        elif reader in self._feeding:
            raise InvalidState(f"{self._app.id} has not asked for more commands yet")
        else:
            self._hold_bytes(self._sweep.bytes_to_run(request))
            self._current_job()
            self._sweep.feed(reader, request)
            self._carry_out_effects()
            self._feeding.add(reader)
        self._app.calls.answer_when_ready(request, caller)

    def _hold_bytes(self, more: int) -> None:
        """Count what the sweep holds with other jobs' bytes. Raises `QueueFull` if `more` do not fit."""
        if not self._app.retired:
            held = self._sweep.held_bytes() + more
            self._app.registry.hold_bytes(self._app, held - self._held_bytes, may_refuse=bool(more))
            self._held_bytes = held

    def _try_to_answer_about_task(self, request: CancelTask | GetTaskAttempt, caller: Caller) -> bool:
        is_unfinished = self._job is not None and self._sweep.is_unfinished(request.index, request.name)
        if isinstance(request, CancelTask):
            if not is_unfinished:
                self._app.reply(caller)
            return not is_unfinished
        attempts = self._sweep.attempts_of(request.index, request.name)
        if request.serial < len(attempts) and not self._sweep.awaits_port(attempts[request.serial]):
            self._app.reply(caller, replace(attempts[request.serial], serial=request.serial))
        elif request.wait and is_unfinished:
            return False
        else:
            self._app.reply(caller)
        return True

    def try_to_answer(self, request: Message, caller: Caller) -> bool:
        if isinstance(request, CancelTask | GetTaskAttempt):
            return self._try_to_answer_about_task(request, caller)
        if not isinstance(request, FeedSweep | ReadSweep):
            return super().try_to_answer(request, caller)
        app, reader = self._app, self._readers.get((caller.connection, request.reader))
        if reader is None:  # It has been removed while the call waited.
            app.reply(caller, [] if isinstance(request, ReadSweep) else None)
        elif isinstance(request, FeedSweep):
            # Holding this answer back is the sweep's only backpressure.
            if self.outcome is None and not reader.has_fed_all and not self._sweep.has_room(reader):
                return False
            self._feeding.discard(reader)
            app.reply(caller)
        elif reader.unread or reader.is_done or app.retired:
            app.reply(caller, self._sweep.read(reader))
            if reader in self._feeding:  # Reading may have made room for more commands.
                self._outbox.add(Soon(JobChanged(app.id)))
        else:
            return False
        return True


def _without_usage(attempts: Iterable[Attempt]) -> tuple[Attempt, ...]:
    return tuple(replace(each, usage=NO_USAGE) for each in attempts)
