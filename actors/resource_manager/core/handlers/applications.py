"""What happens to an application after its admission: the scheduler's grants, and its clients' requests."""

from itertools import islice

from aioyarn.actors.resource_manager.core.events import Caller
from aioyarn.actors.resource_manager.core.handlers.queue_terms import check_may_give_commands, with_refusals
from aioyarn.actors.resource_manager.core.handlers.scheduler_relay import SchedulerRelay
from aioyarn.actors.resource_manager.core.model.applications import Applications
from aioyarn.actors.resource_manager.core.model.rm_app import RMApp
from aioyarn.actors.resource_manager.core.model.rm_node import Nodes
from aioyarn.actors.resource_manager.core.outbox import Outbox, Refusal, Reply
from aioyarn.protocols.errors import InvalidToken, NotFound
from aioyarn.protocols.ids import ApplicationId
from aioyarn.protocols.messages import client, scheduler
from aioyarn.protocols.messages.finding import ATTEMPTS_PER_PAGE, JOBS_PER_PAGE
from aioyarn.protocols.states import ApplicationState, ExitStatus
from aioyarn.protocols.tokens import MasterClaims
from aioyarn.protocols.wire import Message

DISK_IS_FULL = "the manager's disk is full, so long output cannot be gathered from other nodes"
_BRINGING_COMMANDS = (client.FeedSweep, client.UpgradeService, client.GetMasterToken)


class ApplicationHandler:
    def __init__(
        self, outbox: Outbox, applications: Applications, nodes: Nodes, relay: SchedulerRelay
    ) -> None:
        self._outbox = outbox
        self._applications = applications
        self._nodes = nodes
        self._relay = relay

    # The scheduler's decisions.

    def granted(self, grant: scheduler.Granted) -> None:
        """Give a grant to its application's master, or hand it back if that no longer wants it."""
        if self._applications.is_stopping:
            return
        application = self._applications.get(grant.application)
        if application is not None and application.master.wants(grant):
            application.master.granted(grant, self._nodes.active[grant.node.host])
        else:
            self._outbox.add(scheduler.ReleaseAllocation(grant.allocation))

    def preempt(self, message: scheduler.Preempt) -> None:
        if application := self._applications.get(message.application):
            for container in list(application.containers.values()):
                if container.allocation in message.allocations:
                    application.master.preempt(container)

    def over_queue_memory(self, message: scheduler.OverQueueMemory) -> None:
        application = self._applications.get(message.application)
        for container in list(application.containers.values()) if application else ():
            if container.allocation == message.allocation:
                container.kill(
                    ExitStatus.KILLED_EXCEEDED_PMEM,
                    f"Container {container.id} is running beyond the max_memory of queue {message.queue}. "
                    f"The queue's containers use {message.total} MiB of {message.limit} MiB, and this one, "
                    f"with {message.used} MiB, is the furthest above its request. Killing container.",
                )

    def serve_client(self, application_id: ApplicationId, request: Message, caller: Caller) -> None:
        """Pass a client's request on to the application's master."""
        application = self._applications.find(application_id, caller)
        if isinstance(request, _BRINGING_COMMANDS):
            check_may_give_commands(application, caller)
        if isinstance(request, client.FeedSweep) and request.options:
            request = with_refusals(request, application)
        application.master.serve(request, caller)

    # Killing and moving. The scheduler has the queues' ACLs, so it decides what another user may do.

    def kill(self, request: client.KillApplication, caller: Caller) -> None:
        application = self._applications.look_up(request.id)
        if caller.user is None or caller.user == application.user:
            self._kill(application, request, caller)
        else:
            self._relay.send(scheduler.CheckKill(self._relay.new_id(), request, caller.user), caller)

    def kill_allowed(self, message: scheduler.KillAllowed) -> None:
        caller = self._relay.take_caller(message.request_id)
        if application := self._look_up_or_refuse(message.request.id, caller):
            self._kill(application, message.request, caller)

    def _kill(self, application: RMApp, request: client.KillApplication, caller: Caller) -> None:
        application.kill(caller.user or self._applications.cluster.default_user, request.note)
        if request.wait:
            application.calls.answer_when_retired(request, caller)
        else:
            application.reply(caller)

    def reassign(self, request: client.ReassignApplication, caller: Caller) -> None:
        application = self._applications.look_up(request.id)
        is_owner, number = caller.user == application.user, self._relay.new_id()
        wanted = request.queue, request.priority, request.lifetime
        admitted = application.sizes, bool(application.by_user_token), application.present_confinement
        self._relay.send(
            scheduler.Reassign(number, application.id, caller.user, is_owner, *wanted, *admitted), caller
        )

    def reassigned(self, message: scheduler.Reassigned) -> None:
        caller = self._relay.take_caller(message.request_id)
        if application := self._look_up_or_refuse(message.application, caller):
            application.place(message.placement, None if application.is_ending else message.lifetime)
            for container in application.containers.values() if message.lifetime is not None else ():
                container.send_lifetime()
            application.reply(caller)

    def _look_up_or_refuse(self, application_id: ApplicationId, caller: Caller) -> RMApp | None:
        """Find an application again, which may have left the history while the scheduler was asked."""
        try:
            return self._applications.look_up(application_id)
        except NotFound as error:
            self._outbox.add(Refusal(caller, error))
            return None

    # Questions.

    def list_applications(self, request: client.ListApplications, caller: Caller) -> None:
        page = islice(self._applications.visible_to(caller, request.after), client.PAGE_SIZE)
        self._outbox.add(Reply(caller, [application.report() for application in page]))

    def list_jobs(self, request: client.ListJobs, caller: Caller) -> None:
        statuses = (each.master.job_status() for each in self._applications.visible_to(caller, request.after))
        page, attempts = [], 0
        for status in islice(filter(None, statuses), JOBS_PER_PAGE):
            page.append(status)
            if (attempts := attempts + len(status.attempts)) > ATTEMPTS_PER_PAGE:
                break
        self._outbox.add(Reply(caller, page))

    def get_report(self, request: client.GetApplication, caller: Caller) -> None:
        report = self._applications.find(request.id, caller).report()
        if report.state is ApplicationState.ACCEPTED and not report.containers and not report.diagnostics:
            self._relay.send(scheduler.Diagnose(self._relay.new_id(), report), caller)
        else:
            self._outbox.add(Reply(caller, report))

    def get_attempt(self, request: client.GetAttempt, caller: Caller) -> None:
        report = self._applications.find(request.id.application_id, caller).master.attempt_report(request.id)
        if report is None:
            raise NotFound(f"ApplicationAttempt with id '{request.id}' doesn't exist in RM.")
        self._outbox.add(Reply(caller, report))

    def explain(self, request: client.ExplainApplication, caller: Caller) -> None:
        application = self._applications.find(request.id, caller)
        if application.finished_at is not None:
            state, took = application.machine.public_state, application.finished_at - application.submitted_at
            self._outbox.add(Reply(caller, f"It is not waiting: it ended {state} after {took:.1f} s."))
        elif sentence := application.master.explain():
            self._outbox.add(Reply(caller, sentence))
        else:
            self._relay.forward(request, caller, note=self._disk_troubles(application))

    def _disk_troubles(self, application: RMApp) -> str:
        """Say what the scheduler cannot know: that disks keep work from starting, or from finishing."""
        if application.containers:
            return DISK_IS_FULL * self._applications.log_room.is_disk_full
        reports = self._nodes.health_reports()
        notes = [f"{name} is UNHEALTHY: {why}" for name, why in islice(reports.items(), 1)]
        return " ".join(notes + [f"({len(reports)} nodes are unhealthy)"] * (len(reports) > 1))

    def serve_master(self, request: Message, caller: Caller) -> None:
        """Pass on a call from an external master, whose token names its application."""
        assert isinstance(caller.claims, MasterClaims)
        if (application := self._applications.get(caller.claims.application)) is None:
            raise InvalidToken(f"Invalid token: {caller.claims.application} has ended")
        application.master.serve(request, caller)
