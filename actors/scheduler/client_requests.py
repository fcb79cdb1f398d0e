"""Serves the clients' requests that the resource manager relays, and sends exactly one reply to each."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from aioyarn.actors.runtime.actor import Actor
from aioyarn.actors.scheduler import applications, labels, queries
from aioyarn.actors.scheduler.configuration import PreparedChange, RunningConfiguration
from aioyarn.actors.scheduler.elastic_pool import explain_with_pool, survey
from aioyarn.actors.scheduler.engine.reports import details
from aioyarn.actors.scheduler.engine.reports.explain import explain_activation_limit
from aioyarn.actors.scheduler.engine.reports.room import is_room_wanted
from aioyarn.actors.scheduler.granting import GrantLoop
from aioyarn.actors.scheduler.groups import GroupCache
from aioyarn.actors.scheduler.long_steps import LongSteps
from aioyarn.actors.scheduler.usage import UsageRecorder
from aioyarn.protocols.errors import InvalidRequest, InvalidState, ProtocolError, YarnError
from aioyarn.protocols.ids import NodeId
from aioyarn.protocols.messages import admin, client, monitor
from aioyarn.protocols.messages import scheduler as messages
from aioyarn.protocols.messages.elastic import SurveyPool
from aioyarn.protocols.messages.scheduler import ErrorRecord, FromScheduler, RequestAnswered, RequestFailed
from aioyarn.protocols.messages.usage import GetUsageHistory
from aioyarn.protocols.wire import Message

T = TypeVar("T")

# One step of the work on a request. It returns the reply, or None if it has arranged for a later step.
_Step = Callable[[], FromScheduler | None]

# The answers to these must not be out of date, so all that can be granted is granted first.
_NEEDING_ALL_GRANTS = (client.GetSchedulingInfo, client.ExplainApplication, SurveyPool, monitor.IsRoomWanted)

# Up to these sizes, a request about all the queues takes a few milliseconds, and needs no thread.
MAX_QUEUES_ON_THE_LOOP = 200
MAX_APPLICATIONS_ON_THE_LOOP = 200
MAX_BYTES_ON_THE_LOOP = 2048
MAX_BYTES_DECODED_ON_THE_LOOP = 16 * 1024
# So many grants are made ahead of the answer to such a request. Any more follow it, in ordinary passes.
_PASSES_BEFORE_AN_ANSWER = 32


class ClientRequests:
    """Most requests are replied to at once. One that needs a thread stays open until the thread is done."""

    def __init__(
        self,
        actor: Actor,
        send: Callable[[FromScheduler], None],
        configuration: RunningConfiguration,
        grants: GrantLoop,
        groups: GroupCache,
        usage: UsageRecorder,
        long_steps: LongSteps,
    ) -> None:
        self._actor = actor
        self._send = send
        self._configuration = configuration
        self._engine = configuration.engine
        self._grants = grants
        self._groups = groups
        self._usage = usage
        self._long_steps = long_steps
        self._open_ids: set[int] = set()
        self._last_survey: SurveyPool | None = None

    def serve(self, message: messages.RelayedRequest) -> None:
        self._open_ids.add(message.request_id)
        self._run_step(message.request_id, partial(self._reply_to, message))

    def withdraw(self, request_id: int) -> None:
        self._run_step(
            request_id, partial(_failure, request_id, InvalidState("The caller cancelled the request"))
        )

    def _run_step(self, request_id: int, step: _Step) -> None:
        """Run the step unless the request has had its reply. A `YarnError` from the step is the reply."""
        if request_id not in self._open_ids:
            return
        try:
            reply = step()
        except YarnError as error:
            reply = _failure(request_id, error)
        if reply is None:
            return
        self._open_ids.remove(request_id)
        try:
            self._send(reply)
        except (OverflowError, InvalidRequest) as error:
            # A total of huge asks may not fit in 64 bits. That must fail this request, and not the cluster.
            self._send(_failure(request_id, InvalidRequest(f"The answer cannot be sent: {error}")))

    def _reply_to(self, message: messages.RelayedRequest) -> FromScheduler | None:
        engine, request_id = self._engine, message.request_id
        match message:
            case messages.ForwardRequest() if len(message.body) > MAX_BYTES_DECODED_ON_THE_LOOP:
                # To decode needs no engine, but this way the requests behind it cannot overtake it.
                reply_to = partial(self._reply_to_forwarded, message)
                return self._with_engine(request_id, message.unwrap, reply_to, is_long=True)
            case messages.ForwardRequest():
                return self._reply_to_forwarded(message, message.unwrap())
            case messages.Diagnose(report=report):
                application = engine.applications.get(report.id)
                diagnostics = explain_activation_limit(engine, application) if application else ""
                return RequestAnswered(request_id, replace(report, diagnostics=diagnostics))
            case messages.CheckKill(caller=caller):
                if (person := self._groups.person(caller)) is None:
                    return self._retry_with_groups(caller, message)
                applications.find_unfinished(engine, message.request.id, person)
                return messages.KillAllowed(request_id, message.request, caller)
            case messages.Reassign():
                person = None
                if message.caller is not None and (person := self._groups.person(message.caller)) is None:
                    return self._retry_with_groups(message.caller, message)
                reassigned = applications.reassign(engine, message, person)
                self._grants.schedule_pass()
                return reassigned
        raise ProtocolError(f"The scheduler does not handle {type(message).__name__}")

    def _reply_to_forwarded(self, message: messages.ForwardRequest, request: Message) -> FromScheduler | None:
        """Handle the requests that change something or need a thread, and pass the rest to `_answer`."""
        engine, configuration, request_id = self._engine, self._configuration, message.request_id
        match request:
            case client.ListQueues():
                self._grants.settle(_PASSES_BEFORE_AN_ANSWER)
                report = partial(queries.list_queues, engine, request)
                is_long = len(engine.tree) > MAX_QUEUES_ON_THE_LOOP
                return self._with_engine(request_id, report, partial(RequestAnswered, request_id), is_long)
            case client.UpdateQueues():
                return self._change(message, partial(configuration.update, request))
            case admin.SetQueue() | admin.RemoveQueue():
                return self._change(message, partial(configuration.change_queue, request))
            case admin.AddLabels():
                return self._change(message, partial(labels.add_labels, configuration, request))
            case admin.RemoveLabels():
                return self._change(message, partial(labels.remove_labels, configuration, request))
            case admin.RelabelNodes():
                return self._change(message, partial(labels.relabel_nodes, engine, request))
            case admin.GetConfiguration():
                return self._in_thread(
                    request_id, configuration.packer(), partial(RequestAnswered, request_id)
                )
            case admin.SwapConfiguration() if request.version != configuration.version:
                return RequestAnswered(request_id, False)
            case admin.SwapConfiguration():
                prepare = partial(configuration.prepare_swap, request.data)
                return self._in_thread(request_id, prepare, partial(self._swap, message, request))
            case monitor.DescribeAccess():
                user = message.caller or request.user
                if (person := self._groups.person(user)) is None:
                    return self._retry_with_groups(user, message)
                return RequestAnswered(request_id, queries.describe_access(engine, person, request.paths))
        return RequestAnswered(request_id, self._answer(request))

    def _answer(self, request: Message) -> object:
        engine = self._engine
        if isinstance(request, _NEEDING_ALL_GRANTS):
            self._grants.settle()
        match request:
            case client.GetSchedulingInfo():
                return queries.describe_slots(engine, request.queue, self._configuration.has_slots)
            case client.ExplainApplication():
                if (application := engine.applications.get(request.id)) is None:
                    return "It has not been admitted to a queue."
                return explain_with_pool(engine, application, self._last_survey)
            case client.Audit():
                queries.check_idle(engine)
                return None
            case SurveyPool():
                demand = survey(engine, request.offer)
                self._last_survey = request
                return demand
            case admin.ListLabels():
                return labels.list_labels(engine)
            case monitor.GetSchedulerStatus():
                return details.scheduler_status(engine)
            case monitor.ListQueuePaths():
                return queries.list_queue_paths(engine, request.name)
            case monitor.DescribeQueues():
                return queries.describe_queues(engine, request.paths)
            case monitor.IsRoomWanted():
                return is_room_wanted(engine, request.worker, set(request.own), request.is_idle)
            case monitor.DescribeDemand():
                return queries.describe_demand(engine, request.applications)
            case GetUsageHistory():
                return self._usage.history(request)
        raise ProtocolError(f"The scheduler does not handle {type(request).__name__}")

    def _swap(
        self, message: messages.ForwardRequest, request: admin.SwapConfiguration, change: PreparedChange
    ) -> FromScheduler | None:
        if request.version != self._configuration.version:  # Another change came while this one was checked.
            return RequestAnswered(message.request_id, False)
        edit = partial(self._configuration.edit, change, dry_run=request.dry_run)
        if not request.dry_run:
            return self._change(message, edit, answer=True)
        reply = RequestAnswered(message.request_id, True)
        return self._with_engine(message.request_id, edit, lambda _: reply, self._is_long_change(message))

    def _change(
        self,
        message: messages.ForwardRequest,
        apply: Callable[[], dict[NodeId, str] | None],
        answer: object = None,
    ) -> FromScheduler | None:
        """Make a change, report it, and grant what it allows. `apply` may return nodes' new labels."""

        def work() -> messages.QueuesChanged:
            node_labels = apply()
            self._engine.catch_up()
            return messages.QueuesChanged(self._configuration.to_row(), node_labels or {})

        def finish(changed: messages.QueuesChanged) -> RequestAnswered:
            self._send(changed)
            self._grants.settle(_PASSES_BEFORE_AN_ANSWER)
            return RequestAnswered(message.request_id, answer, is_change=True)

        return self._with_engine(message.request_id, work, finish, self._is_long_change(message))

    def _is_long_change(self, message: messages.ForwardRequest) -> bool:
        return (
            len(self._engine.tree) > MAX_QUEUES_ON_THE_LOOP
            or len(self._engine.applications) > MAX_APPLICATIONS_ON_THE_LOOP
            or len(message.body) > MAX_BYTES_ON_THE_LOOP
        )

    # The ways in which a request waits. Each then returns None, for a step to return in its turn.

    def _with_engine(
        self, request_id: int, work: Callable[[], T], then: Callable[[T], FromScheduler | None], is_long: bool
    ) -> FromScheduler | None:
        """Run `work`, which may use the engine: in a thread if it `is_long`. `then` makes the reply."""
        if not is_long:
            return then(work())
        self._long_steps.start(
            work,
            lambda result: self._run_step(request_id, partial(then, result)),
            lambda error: self._run_step(request_id, partial(_failure, request_id, error)),
        )
        return None

    def _retry_with_groups(self, user: str, message: messages.RelayedRequest) -> FromScheduler | None:
        retry = partial(self._run_step, message.request_id, partial(self._reply_to, message))
        self._groups.look_up(user, then=retry)
        return None

    def _in_thread(
        self, request_id: int, work: Callable[[], T], then: Callable[[T], FromScheduler | None]
    ) -> FromScheduler | None:
        """Run `work` in a thread. `then` makes the reply from its result, back in the actor's mailbox."""

        async def run() -> None:
            try:
                step: _Step = partial(then, await self._actor.system.in_thread(work))
            except YarnError as error:
                step = partial(_failure, request_id, error)
            self._actor.soon(partial(self._run_step, request_id, step))

        self._actor.spawn(run)
        return None


def _failure(request_id: int, error: YarnError) -> RequestFailed:
    return RequestFailed(request_id, ErrorRecord.of(error))
