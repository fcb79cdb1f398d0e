"""The scheduler actor: applies each message to the engine, and then arranges the grants that it allows."""

from collections.abc import Callable
from functools import partial

from aioyarn.actors.runtime.actor import Actor, Answerable, handles
from aioyarn.actors.scheduler import asks, recovery
from aioyarn.actors.scheduler.applications import Admitter, placement_of
from aioyarn.actors.scheduler.client_requests import ClientRequests
from aioyarn.actors.scheduler.configuration import RunningConfiguration
from aioyarn.actors.scheduler.engine import admission
from aioyarn.actors.scheduler.engine.queues.queue_node import NO_LABEL
from aioyarn.actors.scheduler.engine.reports.summaries import headroom
from aioyarn.actors.scheduler.granting import GrantLoop
from aioyarn.actors.scheduler.groups import GroupCache
from aioyarn.actors.scheduler.long_steps import LongStepDone, LongSteps
from aioyarn.actors.scheduler.queue_memory import QueueMemory
from aioyarn.actors.scheduler.usage import UsageRecorder
from aioyarn.protocols.errors import Rejected, YarnError
from aioyarn.protocols.messages import scheduler as messages
from aioyarn.protocols.messages.scheduler import ErrorRecord, FromScheduler
from aioyarn.protocols.records import ANY

# A master's allocate call is answered after this many batches of grants at most. The rest come with its next.
_BATCHES_BEFORE_AN_ANSWER = 4


class Scheduler(Actor):
    """Owns the engine. Every handler that may have made a grant possible ends with `schedule_pass`."""

    def __init__(
        self, supervisor: Actor, send: Callable[[FromScheduler], None], configuration: RunningConfiguration
    ) -> None:
        """`send` passes a message to the resource manager."""
        super().__init__(supervisor.system, "scheduler", supervisor)
        self._send = send
        self._engine = engine = configuration.engine
        self._usage = UsageRecorder(engine)
        self._groups = GroupCache(self, engine)
        self._grants = GrantLoop(self, send, engine)
        self._admitter = Admitter(engine, self._grants)
        self._memory = QueueMemory(engine)
        self._long_steps = LongSteps(self)
        self._requests = ClientRequests(
            self,
            self._send_and_recount,
            configuration,
            self._grants,
            self._groups,
            self._usage,
            self._long_steps,
        )
        if configuration.discarded_saved:
            # Overwrite the saved row. Otherwise the discarded changes would return if the cluster were ever
            # started with the old configuration again.
            send(messages.QueuesChanged(configuration.to_row()))

    def _handle(self, message: object, call: Answerable | None) -> None:
        if self._long_steps.waiting is not None and type(message) is not LongStepDone:
            self._long_steps.waiting.append(message)  # No message to the scheduler comes with a call.
            return
        now = self.system.clock.now()
        self._usage.before_message(now)
        self._engine.now = now
        super()._handle(message, call)

    @handles(LongStepDone)
    def _resume(self, message: LongStepDone) -> None:
        self._mailbox.extendleft((each, None) for each in reversed(self._long_steps.end()))
        message.finish()

    def _send_and_recount(self, message: FromScheduler) -> None:
        """Send what a client's request has led to. If that changed which maxima bind, apply them."""
        self._send(message)
        if isinstance(message, messages.QueuesChanged | messages.Reassigned):
            self._grants.reuse.revoke()
            for victim in self._memory.recount():
                self._send(victim)

    # Nodes.

    @handles(messages.AddNode)
    def _add_node(self, message: messages.AddNode) -> None:
        refusal = None
        try:
            recovery.add_node(self._engine, message)
        except Rejected as error:
            refusal = ErrorRecord.of(error)
        self._send(messages.NodeAdded(message.node, admission.largest_node(self._engine), refusal))
        self._grants.schedule_pass()

    @handles(messages.RememberNodeSize)
    def _recall_node(self, message: messages.RememberNodeSize) -> None:
        recovery.recall_node(self._engine, message)

    @handles(messages.RemoveNode)
    def _remove_node(self, message: messages.RemoveNode) -> None:
        self._engine.remove_node(message.node)
        self._grants.reuse.revoke()
        self._send(messages.NodeRemoved(message.node))
        self._grants.schedule_pass()

    # Applications.

    @handles(messages.Admit)
    def _admit(self, message: messages.Admit) -> None:
        if (person := self._groups.person(message.user)) is None:
            self._groups.look_up(message.user, then=partial(self._admit, message))
            return
        # A new application may bring a new queue, which lowers the limits of a sweep that reuses containers.
        self._grants.reuse.revoke()
        verdict, granted = self._admitter.admit(message, person)
        self._send(verdict)
        self._grants.announce(granted)
        self._grants.schedule_pass()

    @handles(messages.Readmit)
    def _readmit(self, message: messages.Readmit) -> None:
        application = recovery.readmit(self._engine, message)
        self._send(messages.Readmitted(message.application, placement_of(self._engine, application)))

    @handles(messages.EndHold)
    def _end_hold(self, message: messages.EndHold) -> None:
        self._engine.end_hold(self._engine.applications[message.application], message.as_newest)

    @handles(messages.MarkWaiting)
    def _mark_waiting(self, message: messages.MarkWaiting) -> None:
        self._engine.set_waiting(self._engine.applications[message.application], True)

    @handles(messages.CheckWaiting)
    def _check_waiting(self, message: messages.CheckWaiting) -> None:
        # This runs after the pass that the job's last release has arranged. So a sweep that goes straight
        # from one task to the next never shows as waiting.
        self.soon(partial(self._mark_waiting_if_idle, message))

    def _mark_waiting_if_idle(self, message: messages.CheckWaiting) -> None:
        application = self._engine.applications.get(message.application)
        if application is not None and not application.allocations:
            self._engine.set_waiting(application, True)
            self._send(messages.StillWaiting(message.application))

    @handles(messages.RemoveApplication)
    def _remove_application(self, message: messages.RemoveApplication) -> None:
        application = self._engine.applications[message.application]
        self._engine.remove_application(application)
        self._grants.reuse.forget(application)
        self._grants.unseen.pop(message.application, None)
        self._grants.schedule_pass()

    # Asks.

    @handles(messages.SetAsks)
    def _set_asks(self, message: messages.SetAsks) -> None:
        application = self._engine.applications[message.application]
        for row in message.rows:
            asks.set_row(self._engine, application, row, message.size)
        self._grants.schedule_pass()

    @handles(messages.AddAsks)
    def _add_asks(self, message: messages.AddAsks) -> None:
        application = self._engine.applications[message.application]
        ask = application.asks.get(message.key)
        count = message.count + (ask.count if ask else 0)
        if ask is not None and min(count, ask.count) > len(ask.reservations):
            # The ask was queued and stays queued, so it need not leave the engine's order and join it again.
            ask.set_row(ANY, count, relax_locality=True)
        else:
            asks.set_row(self._engine, application, messages.AskRow(message.key, count), message.size)
        self._grants.schedule_pass()

    @handles(messages.AddCheckedAsks)
    def _add_checked_asks(self, message: messages.AddCheckedAsks) -> None:
        application, key = self._engine.applications[message.application], message.key
        if (ask := application.asks.get(key)) is not None:
            size = ask.resource
        elif message.count <= 0:
            return
        else:
            try:
                size = asks.size_of(self._engine, key, application.queue, message.by_user_token)
            except Rejected as error:
                self._send(messages.AskRefused(message.application, key, ErrorRecord.of(error)))
                return
        self._add_asks(messages.AddAsks(message.application, key, size, message.count))

    @handles(messages.UpdateAsks)
    def _update_asks(self, message: messages.UpdateAsks) -> None:
        application, refusal = self._engine.applications[message.application], None
        try:
            asks.update_asks(self._engine, application, message, self._grants.unseen)
        except YarnError as error:
            refusal = ErrorRecord.of(error)
        self._grants.announce(self._grants.batch(_BATCHES_BEFORE_AN_ANSWER))
        self._grants.schedule_pass()
        room = headroom(self._engine, application, application.queue.settings.default_label or NO_LABEL)
        self._send(messages.AsksUpdated(message.request_id, message.application, room, refusal))

    @handles(messages.WithdrawAsks)
    def _withdraw_asks(self, message: messages.WithdrawAsks) -> None:
        application = self._engine.applications[message.application]
        self._engine.withdraw_asks(application)
        self._engine.set_blacklist(application, ())
        self._grants.unseen.pop(application.id, None)
        self._grants.schedule_pass()

    # Allocations.

    @handles(messages.ResumeGrants)
    def _resume_grants(self, _: messages.ResumeGrants) -> None:
        self._grants.run_pass()

    @handles(messages.ReleaseAllocation)
    def _release(self, message: messages.ReleaseAllocation) -> None:
        self._engine.release(message.allocation)
        self._memory.release(message.allocation)
        self._grants.schedule_pass()

    @handles(messages.RequestReuse)
    def _request_reuse(self, message: messages.RequestReuse) -> None:
        self._grants.reuse.applicants.add(message.application)

    @handles(messages.AllocationsUse)
    def _note_use(self, message: messages.AllocationsUse) -> None:
        for victim in self._memory.update(message.memory):
            self._send(victim)

    @handles(messages.ResizeAllocation)
    def _resize(self, message: messages.ResizeAllocation) -> None:
        if message.absorbing is not None:
            self._engine.release(message.absorbing)
        self._engine.resize(message.allocation, message.resource)
        self._grants.schedule_pass()

    # Clients' requests.

    @handles(messages.ForwardRequest, messages.Diagnose, messages.CheckKill, messages.Reassign)
    def _serve_request(self, message: messages.RelayedRequest) -> None:
        self._requests.serve(message)

    @handles(messages.WithdrawRequest)
    def _withdraw_request(self, message: messages.WithdrawRequest) -> None:
        self._requests.withdraw(message.request_id)
