"""The entrance to the core: it lists every event, and passes each to the part that handles it."""

from aioyarn.actors.resource_manager.core import events
from aioyarn.actors.resource_manager.core.cluster_info import ClusterInfo
from aioyarn.actors.resource_manager.core.events import Caller
from aioyarn.actors.resource_manager.core.handlers.applications import ApplicationHandler
from aioyarn.actors.resource_manager.core.handlers.containers import ContainerTracker
from aioyarn.actors.resource_manager.core.handlers.monitoring import Monitoring
from aioyarn.actors.resource_manager.core.handlers.node_registration import NodeRegistrar
from aioyarn.actors.resource_manager.core.handlers.nodes import NodeTracker
from aioyarn.actors.resource_manager.core.handlers.recovery import Recovery
from aioyarn.actors.resource_manager.core.handlers.scheduler_relay import SchedulerRelay
from aioyarn.actors.resource_manager.core.handlers.shutdown import Shutdown
from aioyarn.actors.resource_manager.core.handlers.submissions import Submissions
from aioyarn.actors.resource_manager.core.handlers.tokens import TokenIssuer
from aioyarn.actors.resource_manager.core.masters.built_in import BuiltInMaster
from aioyarn.actors.resource_manager.core.model.applications import Applications
from aioyarn.actors.resource_manager.core.model.rm_node import Nodes
from aioyarn.actors.resource_manager.core.outbox import Outbox, Refusal, Reply
from aioyarn.protocols.errors import InvalidState, YarnError
from aioyarn.protocols.messages import admin, client, elastic, master, monitor, node, scheduler
from aioyarn.protocols.saved import CLUSTER, Rows, SavedRevocation
from aioyarn.protocols.wire import Message


class ManagerCore:
    """The resource manager's whole state. Others may read `applications`, `nodes` and `tokens`."""

    def __init__(self, cluster: ClusterInfo) -> None:
        outbox = self._outbox = Outbox(keeps_rows=cluster.is_durable)
        applications = self.applications = Applications(outbox, cluster)
        nodes = self.nodes = Nodes()
        self.tokens = TokenIssuer(outbox, applications, nodes)
        self._cluster_rows = outbox.row_writer(CLUSTER)
        self._relay = SchedulerRelay(outbox)
        self._submissions = Submissions(outbox, applications, nodes)
        self._app_handler = ApplicationHandler(outbox, applications, nodes, self._relay)
        self._containers = ContainerTracker(outbox, applications, nodes)
        self._node_tracker = NodeTracker(outbox, nodes, applications, self._containers)
        self._registrar = NodeRegistrar(outbox, nodes, applications, self._containers, self._node_tracker)
        self._monitoring = Monitoring(applications, nodes, self._node_tracker.departed, self._submissions)
        self._shutdown = Shutdown(outbox, applications, nodes, self._containers)
        parts = self._submissions, self._node_tracker, self._containers
        self._recovery = Recovery(outbox, applications, nodes, *parts)

    @property
    def is_recovering(self) -> bool:
        """Whether only a part of the stored state is back, so that `RecoveryStepDue` must come next."""
        return self._recovery.is_under_way

    def handle(
        self, event: events.Event | scheduler.FromScheduler, now: float, seconds_unconfirmed: float = 0
    ) -> Outbox:
        """Apply one event, and return what follows from it. The next call starts the same outbox afresh.

        A request that is refused gets a `Refusal`. Any exception from here is a bug, and may have left the
        state half changed.

        Args:
            event: What has happened.
            now: The time, in epoch seconds.
            seconds_unconfirmed: How long ago the store last confirmed that no standby has taken over.
        """
        outbox = self._outbox
        outbox.now, outbox.rows, outbox.entries = now, [], []
        self._node_tracker.seconds_unconfirmed = seconds_unconfirmed
        if isinstance(event, events.Received):
            try:
                self._on_message(event.message, event.caller)
            except YarnError as error:
                outbox.add(Refusal(event.caller, error))
        elif isinstance(event, events.Event):
            self._on_event(event)
        else:
            self._on_scheduler_message(event)
        return outbox

    # In each `match` below, the cases that every job goes through come first, for speed.

    def _on_message(self, message: Message, caller: Caller) -> None:
        match message:
            case node.ContainerUpdates():
                if message.health_report is not None:
                    self._node_tracker.take_health_report(message.health_report, caller)
                self._containers.take_updates(message, caller)
                self._shutdown.check()
            case client.SubmitJob():
                self._submissions.submit_job(message, caller)
            case (
                client.ReadSweep()
                | client.FeedSweep()
                | client.AwaitJob()
                | client.GetJob()
                | client.GetJobAttempt()
                | client.TaskCall()
                | client.WriteStdin()
                | client.AwaitService()
                | client.UpgradeService()
                | client.CommitUpgrade()
                | client.GetMasterToken()
            ):
                self._app_handler.serve_client(message.id, message, caller)
            case master.MasterRequest():
                self._app_handler.serve_master(message, caller)
            case node.Heartbeat():
                self._node_tracker.heartbeat(caller)
            case node.RegisterNode():
                self._registrar.register(message, caller)
            case node.NodeLeaving():
                self._node_tracker.leaving(message, caller)
            case node.RequestLongLease():
                self._shutdown.grant_long_lease(caller)
            case node.Health():
                self._containers.take_health(message, caller)
            case _:
                self._on_application_request(message, caller)

    def _on_application_request(self, request: Message, caller: Caller) -> None:
        match request:
            case client.ConfirmTickets():
                self._submissions.confirm_tickets(request, caller)
            case client.FindJob():
                self._submissions.find_job(request, caller)
            case client.CreateApplication():
                self._submissions.create_application(caller)
            case client.SubmitApplication():
                self._submissions.submit_application(request, caller)
            case client.AwaitApplication():
                self.applications.find(request.id, caller).calls.answer_when_retired(request, caller)
            case client.KillApplication():
                self._app_handler.kill(request, caller)
            case client.ReassignApplication():
                self._app_handler.reassign(request, caller)
            case client.ListJobs():
                self._app_handler.list_jobs(request, caller)
            case client.ListApplications():
                self._app_handler.list_applications(request, caller)
            case client.GetApplication():
                self._app_handler.get_report(request, caller)
            case client.GetAttempt():
                self._app_handler.get_attempt(request, caller)
            case client.ExplainApplication():
                self._app_handler.explain(request, caller)
            case _:
                self._on_cluster_request(request, caller)

    def _on_cluster_request(self, request: Message, caller: Caller) -> None:
        outbox = self._outbox
        match request:
            case client.DrainNode():
                self._node_tracker.drain(request, caller)
            case client.IssueToken() | client.IssueNodeToken():
                self.tokens.issue(request, caller)
            case client.RevokeTokens():
                self.tokens.revoke(request, caller)
            case (
                client.UpdateQueues()
                | admin.SetQueue()
                | admin.RemoveQueue()
                | admin.SwapConfiguration()
                | admin.AddLabels()
                | admin.RemoveLabels()
                | admin.RelabelNodes()
            ):
                self._submissions.check_store()
                self._relay.forward(request, caller)
            case elastic.SurveyPool():
                sizes = self.nodes.largest, request.offer.node.capability
                self.nodes.largest = max(sizes, key=lambda size: (size.memory, size.vcores))
                self._relay.forward(request, caller)
            case client.Audit():
                containers = sum(len(each.containers) for each in self.nodes.known.values())
                if (live := len(self.applications.live)) or containers:
                    raise InvalidState(f"{containers} containers and {live} applications are left")
                self._relay.forward(request, caller)
            case monitor.IsRoomWanted():
                self.applications.find(request.worker, caller)
                self._relay.forward(request, caller)
            case monitor.DescribeDemand() if caller.user is not None:
                self.applications.find_many(request.applications, caller)
                self._relay.forward(request, caller)
            case (
                monitor.SchedulerRequest()
                | client.ListQueues()
                | client.GetSchedulingInfo()
                | admin.ListLabels()
                | admin.GetConfiguration()
            ):
                self._relay.forward(request, caller)
            case _:
                outbox.add(Reply(caller, self._monitoring.answer(request, caller, outbox.now)))

    def _on_scheduler_message(self, message: scheduler.FromScheduler) -> None:
        match message:
            case scheduler.Granted():
                self._app_handler.granted(message)
            case scheduler.Admitted():
                self._submissions.admitted(message)
            case scheduler.GrantsPaused():
                self._outbox.add(scheduler.ResumeGrants())
            case scheduler.Refused():
                self._submissions.refused(message)
            case (
                scheduler.AsksUpdated()
                | scheduler.AskRefused()
                | scheduler.PreemptionWarning()
                | scheduler.StillWaiting()
                | scheduler.AllowReuse()
            ):
                if application := self.applications.get(message.application):
                    application.master.heard_from_scheduler(message)
            case scheduler.Readmitted():
                self._recovery.readmitted(message)
            case scheduler.Preempt():
                self._app_handler.preempt(message)
            case scheduler.OverQueueMemory():
                self._app_handler.over_queue_memory(message)
            case scheduler.KillAllowed():
                self._app_handler.kill_allowed(message)
            case scheduler.Reassigned():
                self._app_handler.reassigned(message)
            case scheduler.RequestAnswered():
                self._relay.answered(message)
            case scheduler.RequestFailed():
                self._relay.failed(message)
            case scheduler.NodeAdded():
                self._node_tracker.node_added(message)
            case scheduler.NodeRemoved():
                self._node_tracker.node_removed(message)
            case scheduler.QueuesChanged():
                if message.saved is not None:
                    self._cluster_rows.put(message.saved)
                for node_id, label in message.node_labels.items():
                    self._node_tracker.relabel(node_id, label)
            case _:
                raise TypeError(f"Unknown message from the scheduler: {message!r}")

    def _on_event(self, event: events.Event) -> None:
        match event:
            case events.AppEvent():
                if application := self.applications.get(event.application):
                    application.handle(event)
            case events.NodeEvent():
                self._node_tracker.handle(event)
            case events.CallWithdrawn(application=None):
                self._relay.call_withdrawn(event.caller)
                self._node_tracker.drains.call_withdrawn(event.caller)
            case events.CallWithdrawn(application=name):
                if name is not None and (application := self.applications.get(name)):
                    application.call_withdrawn(event.caller, event.how)
            case events.ConnectionClosed():
                self._node_tracker.connection_closed(event.connection)
                self._shutdown.check()
            case events.LaunchNotSent():
                self._containers.launch_not_sent(event)
            case events.LogRoom():
                self._log_room_changed(event)
            case events.SaveFailed():
                self._submissions.save_failed(event)
            case events.StoreRecovered():
                self._submissions.store_recovered()
            case events.Started():
                self._cluster_rows.put(event.cluster)
                self.tokens.restore(event.stored.get(CLUSTER, Rows()).all(SavedRevocation).values())
                self._recovery.begin(event.stored)
            case events.RecoveryStepDue():
                self._recovery.step()
            case events.StopRequested():
                self._shutdown.begin()
            case events.KeepRequested():
                self._shutdown.lengthen_all_leases()
                self.applications.meters.charge_all()
            case events.UsageDue():
                self.applications.meters.charge_due()
            case events.OutputDiscarded():
                self._shutdown.discard_next_folder()
            case _:
                raise TypeError(f"Unknown event: {event!r}")

    def _log_room_changed(self, room: events.LogRoom) -> None:
        changed = room.waiting_users ^ self.applications.log_room.waiting_users
        self.applications.log_room = room
        for application in list(self.applications.in_order(None)) if changed else ():
            if application.user in changed and isinstance(application.master, BuiltInMaster):
                application.master.log_room_changed()
