"""An application as the resource manager sees it. A job is an application too, with a built-in master.

An application is submitted to the scheduler, which admits or refuses it. From admission on it is saved, and
its master asks for containers. It has *ended* once its state is final, and is *retired* once its last
container has ended too: only then are its clients told, and it moves to the history.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Protocol

from msgspec.structs import replace

from aioyarn.actors.resource_manager.core.cluster_info import ClusterInfo
from aioyarn.actors.resource_manager.core.events import (
    AppEvent,
    Caller,
    DependencyEnded,
    LaunchSaved,
    LifetimeOver,
    LogRoom,
    Withdrawal,
)
from aioyarn.actors.resource_manager.core.model.app_calls import WaitingCalls
from aioyarn.actors.resource_manager.core.model.app_record import AppRecord
from aioyarn.actors.resource_manager.core.model.app_state_machine import (
    TABLE,
    ApplicationMachine,
    FinalReport,
    RMAppEffect,
    RMAppEvent,
    RMAppState,
)
from aioyarn.actors.resource_manager.core.model.input_uses import InputUses
from aioyarn.actors.resource_manager.core.model.rm_container import RMContainer, RMContainerEvent
from aioyarn.actors.resource_manager.core.model.rm_node import RMNode
from aioyarn.actors.resource_manager.core.model.usage_meter import RunningMeters
from aioyarn.actors.resource_manager.core.outbox import (
    AfterSave,
    AppRetired,
    CancelTimer,
    ContainerOpened,
    Outbox,
    Refusal,
    SetTimer,
    Soon,
)
from aioyarn.protocols.errors import StoreUnavailable, YarnError
from aioyarn.protocols.ids import ContainerId
from aioyarn.protocols.jobs import JobSpec
from aioyarn.protocols.limits import DEFAULT_POLICY, NO_LIMITS
from aioyarn.protocols.messages import scheduler
from aioyarn.protocols.messages.node import LaunchContainer
from aioyarn.protocols.records import ApplicationSpec, ContainerEnded
from aioyarn.protocols.resources import Resource
from aioyarn.protocols.sandbox import Confinement, narrowed
from aioyarn.protocols.saved import (
    Rows,
    SavedAppState,
    SavedContainer,
    SavedSubmission,
)
from aioyarn.protocols.states import ApplicationState, FinalStatus

KEPT_CONTAINERS = 200
_NO_LIMIT = Resource()


class AppRegistry(Protocol):
    """What an application needs of `Applications`, which holds it."""

    cluster: ClusterInfo
    state_counts: Counter[ApplicationState]
    is_stopping: bool
    log_room: LogRoom
    inputs: InputUses
    meters: RunningMeters
    live: dict["RMApp", int]

    def hold_bytes(self, application: "RMApp", change: int, may_refuse: bool) -> None: ...

    def retire(self, application: "RMApp") -> None: ...


class RMApp(AppRecord):
    """One application. Whoever creates it must set its `master` next.

    Attributes:
        policy: Its queue's policy, as of its latest grant.
        previous: The ended sweep whose id and key it takes, until it is admitted. A refusal restores that.
        is_held: Whether it was admitted to wait for other jobs, or for its start time.
        dependents: The jobs that come after it, or None if there have been none.
    """

    __slots__ = (
        *("_calls", "_containers_granted", "_in_scheduler", "_is_rerun", "_lifetime", "allocation_limit"),
        *("dependents", "ended_containers", "is_held", "policy", "previous", "registry", "_held_launches"),
    )

    def __init__(
        self,
        outbox: Outbox,
        registry: AppRegistry,
        machine: ApplicationMachine,
        user: str,
        spec: JobSpec | ApplicationSpec,
        previous: "RMApp | None" = None,
    ) -> None:
        super().__init__(outbox, machine, user, spec)
        self.registry = registry
        self.allocation_limit = _NO_LIMIT
        self.policy = DEFAULT_POLICY
        self.previous = previous
        if previous is not None:
            self.attempt_number, self.usage = previous.attempt_number, previous.usage
        self.ended_containers: tuple[RMContainer, ...] = ()
        self.dependents: dict[RMApp, None] | None = None
        self.is_held = self._in_scheduler = False
        self._is_rerun = previous is not None
        self._lifetime = 0.0
        self._containers_granted = 0
        self._calls: WaitingCalls | None = None
        # After a restart, launches wait here until the scheduler has said what the queue's policy is.
        self._held_launches: list[LaunchSaved] | None = None

    @property
    def is_ending(self) -> bool:
        machine = self.machine
        return machine.ended or machine.state is RMAppState.KILLING or self.master.has_decided_to_end

    @property
    def meters(self) -> RunningMeters:
        return self.registry.meters

    # The state machine.

    def fire(self, event: RMAppEvent, detail: object = None) -> None:
        """Apply an event to the transition table, carry out its effects, and save the new state."""
        self._count(-1)
        effects = self._outbox.fire(TABLE, self.machine, event, detail)
        self._count(1)
        for effect in effects:
            if effect is RMAppEffect.START_ATTEMPT:
                self.attempt_number += 1
                self._containers_granted = 0
                self.master.start_attempt()
            elif effect is RMAppEffect.STOP_WORK:
                self.master.stop_work()
            else:
                self._end()
        self.save()
        self.changed()

    def _count(self, change: int) -> None:
        """Update the total of its state. One that was refused never ran, and so has not failed."""
        if self.refusal is None or not self.machine.ended:
            self.registry.state_counts[self.machine.public_state] += change

    def _end(self) -> None:
        self.finished_at = self.finished_at or self._outbox.now
        if self.expires_at is not None:
            self._outbox.add(CancelTimer(LifetimeOver(self.id)))
        if self._in_scheduler:
            self._outbox.add(scheduler.RemoveApplication(self.id))

    def changed(self) -> None:
        """Retire the application if it is over, and answer each waiting call that can now be answered."""
        if not self.containers and not self.retired and self.machine.ended:
            self._retire()
        if self._calls is not None:
            self._calls.answer_ready()
        self.master.changed()

    def _retire(self) -> None:
        self.retired = True
        dependents, self.dependents = self.dependents or {}, None
        self._outbox.add(AppRetired(self.summary(), [each.id for each in dependents]))
        for dependent in dependents:
            if self.machine.final_status is not FinalStatus.SUCCEEDED:
                # Save the failure in the dependent job, together with this application's end. After a
                # restart, this application may have left the history.
                dependent.failed_dependency = dependent.failed_dependency or self.id
                dependent.save()
            # As an event of its own, because a long chain of jobs would otherwise overflow the stack.
            self._outbox.add(Soon(DependencyEnded(dependent.id, self.id)))
        self.master.retire()
        self.registry.retire(self)
        if self._calls is not None:
            self._calls.application_retired()

    def handle(self, event: AppEvent) -> None:
        if isinstance(event, LaunchSaved):
            if self._held_launches is not None:
                self._held_launches.append(event)
            elif container := self.containers.get(event.order.container):
                order = self._under_policy(event.order)
                if not (
                    container.refuse_if_unconfined(order.confinement)
                    or container.refuse_if_without_files(order)
                ):
                    container.fire(RMContainerEvent.LAUNCH_SAVED, order)
        elif isinstance(event, LifetimeOver):
            self.lifetime_expired = self.machine.state is not RMAppState.KILLING
            why = f"it has exceeded the lifetime period of {self._lifetime:g} s"
            self.fire(RMAppEvent.KILL, f"Application is killed by ResourceManager as {why}.")
        else:
            self.master.handle(event)

    # Admission.

    def submit(self, spec: JobSpec | ApplicationSpec) -> None:
        """Ask the scheduler for a place in a queue. It answers with `admitted` or `refused`."""
        asked = spec.priority, spec.lifetime, self.master.needs, self.is_held, self.master.in_slots
        self._outbox.add(scheduler.Admit(self.id, self.user, self.queue, *asked, bool(self.by_user_token)))

    def admitted(
        self, placement: scheduler.QueuePlacement, sizes: tuple[Resource, ...], lifetime: float | None
    ) -> None:
        self.sizes, self.previous = sizes, None
        self.is_admitted = self._in_scheduler = True
        self.rows = self._outbox.row_writer(self.number)
        self.master.admitted()
        self.save_submission()
        self.place(placement, lifetime)
        self.fire(RMAppEvent.APP_ACCEPTED)

    def refused(self, error: YarnError) -> None:
        self.refusal = error
        self.master.refuse_submitters(error)
        self.fire(RMAppEvent.APP_REJECTED, FinalReport(FinalStatus.FAILED, str(error)))

    def submission_not_saved(self, error: StoreUnavailable) -> None:
        """Give the application up. Nothing of it has run, and nobody has been told that it was accepted."""
        # A retired application is left alone: the answer with its outcome simply waits for the store.
        if self.retired or not self.is_admitted:
            return
        self.master.refuse_submitters(error)
        if self._is_rerun:
            # A rerun of a sweep is killed instead of refused. A refused job leaves the history, and the
            # results of its earlier run would go with it.
            self.kill(self.user, str(error))
        else:
            self.refusal = error
            self.fire(RMAppEvent.KILL, str(error))

    def place(self, placement: scheduler.QueuePlacement, lifetime: float | None = None) -> None:
        """Take the queue and priority that the scheduler has given it, and a new lifetime if there is one."""
        for container in self.containers.values() if placement.queue != self.queue else ():
            container.charge_so_far()
        self.queue, self.priority = placement.queue, placement.priority
        self.allocation_limit, self.policy = placement.allocation_limit, placement.policy
        if lifetime is not None:
            self._set_lifetime(lifetime)
        self.save()

    def _set_lifetime(self, seconds: float) -> None:
        self._lifetime, self.expires_at = seconds, self.submitted_at + seconds
        self._outbox.add(SetTimer(LifetimeOver(self.id), self.expires_at - self._outbox.now))

    def kill(self, user: str, note: str = "") -> None:
        why = f"Application {self.id} was killed by user {user}"
        self.fire(RMAppEvent.KILL, f"{why}: {note}" if note else why)

    # Containers.

    def new_container(self, grant: scheduler.Granted, node: RMNode) -> RMContainer:
        self._containers_granted += 1
        self.policy = grant.policy
        epoch = self.registry.cluster.epoch
        name = ContainerId.of(self.id, self.attempt_number, self._containers_granted, epoch)
        container = RMContainer(self._outbox, name, self, node, grant)
        self.launched_at = self.launched_at or self._outbox.now
        container.save()
        self.add_container(container)
        return container

    def add_container(self, container: RMContainer) -> None:
        self.containers = self.containers or {}
        self.containers[container.id] = container.node.containers[container.id] = container
        self.meters.add(container)
        self._outbox.add(ContainerOpened(container.id, self.user))

    def launch(self, order: LaunchContainer) -> None:
        """Launch a container once it is saved: a later manager must know of all that may be running."""
        self._outbox.add(AfterSave(LaunchSaved(self.id, order), self.number))

    def _under_policy(self, order: LaunchContainer) -> LaunchContainer:
        if self.policy.limits is NO_LIMITS and order.confinement is None:
            return order
        confinement = order.confinement and narrowed(order.confinement, self.user, self.policy.sandbox)
        return replace(order, confinement=confinement, queue_limits=self.policy.limits)

    @property
    def present_confinement(self) -> Confinement | None:
        """How a container that starts now is confined. Its queue may have become stricter."""
        return self.confinement and narrowed(self.confinement, self.user, self.policy.sandbox)

    def container_ended(self, container: RMContainer, report: ContainerEnded) -> None:
        del self.containers[container.id]
        self.rows.delete(SavedContainer, container.id)
        if not self.master.pass_on_allocation(container) and container.has_allocation:
            self._outbox.add(scheduler.ReleaseAllocation(container.allocation))
        container.record_end(report)
        self.ended_containers = (*self.ended_containers[1 - KEPT_CONTAINERS :], container)
        self.save()
        self.master.container_ended(container, report)

    # Calls.

    @property
    def calls(self) -> WaitingCalls:
        """The calls that wait on it. Most jobs never have any, so the list is made on first use."""
        if self._calls is None:
            self._calls = WaitingCalls(self._outbox, self)
        return self._calls

    def call_withdrawn(self, caller: Caller, how: Withdrawal) -> None:
        if self._calls is not None and self._calls.stop_waiting(caller) is not None:
            self._outbox.add(Refusal.of_withdrawn(caller))
        self.master.call_withdrawn(caller, how)

    # Recovery calls `restore`, gives the application its containers, and then calls `readmit` and `resume`.

    def restore(self, submission: SavedSubmission, saved: SavedAppState) -> None:
        self._count(-1)
        super().restore(submission, saved)
        self._count(1)

    @property
    def is_under_way(self) -> bool:
        return bool(self.containers) or self.machine.state is not RMAppState.ACCEPTED

    def readmit_with_first_ask(self, followers: Sequence["RMApp"]) -> None:
        """Tell the new scheduler of a job that waits for its first container, and of those just like it."""
        for job in (self, *followers):
            job._in_scheduler = True
        message = scheduler.Readmit(
            *(self.id, self.user, self.queue, self.priority, self.master.needs, self.sizes),
            allocations=(),
            is_under_way=False,
            held=False,
            in_slots=False,
            asks=True,
            followers=[(str(each.id), each.user) for each in followers],
        )
        self._outbox.add(message)

    def readmit(self) -> None:
        """Tell the new scheduler of the application, and of the containers that it holds."""
        if self.machine.ended and not self.containers:
            return
        allocations = [
            scheduler.RecoveredAllocation(
                each.allocation, each.key, each.resource, each.label, each.node.id, each.node.settings.label
            )
            for each in self.allocated_containers()
        ]
        self.is_held = self.is_held and not self.is_under_way
        place = self.id, self.user, self.queue, self.priority
        flags = self.is_under_way, self.is_held, self.master.in_slots
        self._outbox.add(scheduler.Readmit(*place, self.master.needs, self.sizes, allocations, *flags))
        self._in_scheduler, self._held_launches = not self.machine.ended, [] if allocations else None
        if self.machine.ended:
            self._outbox.add(scheduler.RemoveApplication(self.id))

    def readmitted(self, placement: scheduler.QueuePlacement) -> None:
        """Take the answer to `readmit`. Only a changed place is saved, so that a restart writes few rows."""
        if placement.queue != self.queue or placement.priority != self.priority:
            self.place(placement)
        else:
            self.allocation_limit, self.policy = placement.allocation_limit, placement.policy
        held, self._held_launches = self._held_launches, None
        for launch in held or ():
            self.handle(launch)

    def resume(self, submission: SavedSubmission, rows: Rows) -> None:
        if self.expires_at is not None and not self.machine.ended:
            self._set_lifetime(self.expires_at - self.submitted_at)
        self.master.resume(submission, rows)
        self.changed()
