"""The engine's entry point: nodes, applications and asks go in, and allocations come out."""

from collections.abc import Hashable, Iterable, Mapping
from itertools import count

from aioyarn.actors.scheduler.engine.activation.limits import ActivationLimits
from aioyarn.actors.scheduler.engine.model.node_index import NodeIndex
from aioyarn.actors.scheduler.engine.model.objects import Allocation, Ask, SchedulerApp, SchedulerNode
from aioyarn.actors.scheduler.engine.model.shared_resources import SharedResources
from aioyarn.actors.scheduler.engine.model.vectors import Kinds, Vector, memory_of, with_memory_and_vcores
from aioyarn.actors.scheduler.engine.placement.locality import LocalityDelays
from aioyarn.actors.scheduler.engine.placement.partition import Partition
from aioyarn.actors.scheduler.engine.placement.pool import Pool
from aioyarn.actors.scheduler.engine.placement.underserved_queues import list_changed
from aioyarn.actors.scheduler.engine.preemption.policy import Preemption, PreemptionDecision
from aioyarn.actors.scheduler.engine.queues.configuration import MAX_LABELS, check_configuration
from aioyarn.actors.scheduler.engine.queues.queue_node import NO_LABEL, QueueNode
from aioyarn.actors.scheduler.engine.slots.partition import SlotPartition
from aioyarn.actors.scheduler.engine.slots.pool import SlotPool, SlotShare
from aioyarn.protocols.errors import Rejected
from aioyarn.protocols.queues import Queues, Scheduling
from aioyarn.protocols.records import ANY
from aioyarn.protocols.resources import Resource
from aioyarn.protocols.settings import SLOT_POOLS


class Engine:
    """All the scheduler's state, and the operations on it.

    The engine has no clock. `advance` tells it the time, and `next_alarm` says when it next needs to be told.
    After any change, call `offer` until it grants nothing, and then `preempt`.

    Attributes:
        nodes: For each node id, what the node contributes under each label. Slots count as labels.
        partitions: The partitions by label. The one for nodes with no label is always there.
        allocations: The containers that have been granted and not released, by number.
        added_labels: The labels that stay known even while no node or queue has them.
        shared: The named resources that are counted over the whole cluster.
    """

    def __init__(
        self, queues: Queues, settings: Scheduling | None = None, shared: Mapping[str, int] | None = None
    ) -> None:
        """Create an engine with no nodes. Raises `ConfigError` if the configuration is not valid."""
        self.now = 0.0
        self.kinds = Kinds()
        self.shared = SharedResources(self.kinds, shared or {})
        self.nodes: dict[str, dict[str, SchedulerNode]] = {}
        self.partitions: dict[str, Partition] = {}
        self.applications: dict[str, SchedulerApp] = {}
        self.allocations: dict[int, Allocation] = {}
        self.preemption = Preemption()
        self.added_labels: set[str] = set()
        self._numbers = count(1)
        self.settings = settings or Scheduling()
        self.tree, self.mappings = check_configuration(queues, self.settings)
        self.tree.on_change, self.tree.on_remove = self.queues_changed, self.drop_shares
        self.reset_totals()

    # Partitions and pools.

    def reset_totals(self) -> None:
        """Start with empty pools and limits, on the same nodes. No application may be attached."""
        settings = self.settings
        self.shared.on_change.clear()
        self.activation = ActivationLimits(settings, lambda label: self.partition(label).pool)
        self.delays = LocalityDelays(settings, lambda label: len(self.partition(label).index.by_host))
        indexes = {label: partition.index for label, partition in self.partitions.items()}
        self.partitions = {
            label: self._new_partition(label, indexes.get(label))
            for label in dict.fromkeys((NO_LABEL, *indexes, *settings.shared_labels))
        }
        shared = (self.partitions[label] for label in dict.fromkeys(settings.shared_labels) if label)
        self._unlabelled_pools = (self.partitions[NO_LABEL].pool, *(each.loans for each in shared))

    def drop_shares(self, queue: QueueNode) -> None:
        """Forget a queue's figures in every pool. It must hold nothing, and have no asks queued."""
        for partition in self.partitions.values():
            partition.pool.shares.pop(queue, None)
            partition.loans.shares.pop(queue, None)

    def queues_changed(self, reorders: bool) -> None:
        """Invalidate the cached guarantees, and the order of queues too if `reorders` is true."""
        for partition in self.partitions.values():
            partition.invalidate(reorders)
        self.activation.recheck_master_limits()

    def catch_up(self) -> None:
        """Reorder the queues now, if a change has left that for the next decision to do."""
        for partition in self.partitions.values():
            for pool in (partition.pool, partition.loans):
                _ = pool.scale
            if self.tree.preempts:
                list_changed(partition.pool)

    def partition(self, label: str) -> Partition:
        """Return a label's partition, created on first use. Raises `Rejected` if there are too many."""
        if label not in self.partitions:
            if len(self.partitions) > MAX_LABELS:
                raise Rejected(f"A cluster may have at most {MAX_LABELS} node labels")
            self.partitions[label] = self._new_partition(label)
        return self.partitions[label]

    def _new_partition(self, label: str, index: NodeIndex | None = None) -> Partition:
        root, kinds = self.tree.root, self.kinds
        if label in SLOT_POOLS:  # Those count nothing but slots.
            return SlotPartition(label, index, root, kinds, SharedResources(kinds, {}), self.settings)
        return Partition(label, index, root, kinds, self.shared, self.settings)

    def pools_for(self, label: str) -> tuple[Pool, ...]:
        """Return the pools that may serve an ask. One with no label may also borrow from shared labels."""
        return (self.partition(label).pool,) if label else self._unlabelled_pools

    def pool_of(self, allocation: Allocation) -> Pool:
        """Return the pool in which a container counts."""
        return self.partitions[allocation.node.label].pool_of(allocation)

    def slot_share(self, label: str, queue: QueueNode) -> SlotShare:
        """Return a queue's up-to-date share of the `map` or the `reduce` slots."""
        pool = self.partition(label).pool
        assert isinstance(pool, SlotPool)
        return pool.current_share(queue)

    def size_of(self, resource: Resource, label: str = NO_LABEL) -> Vector:
        """Return what a container of this size counts as: a vector, or in a slot pool a number of slots."""
        if label in SLOT_POOLS:
            return self.settings.slots_needed(label, resource.memory)
        size = self.kinds.pack(resource)
        return (
            with_memory_and_vcores(size, memory_of(size), 0) if self.settings.accounting == "memory" else size
        )

    # Time.

    def advance(self, now: float) -> None:
        """Set the time, relax the asks whose locality delay is over, and remove idle dynamic queues."""
        self.now = now
        for ask in self.delays.take_due(now):
            if ask.count:
                ask.dequeue()
                self._requeue(ask)
        while (due := self._idle_queue_due()) is not None and due <= now:
            self.tree.remove(next(iter(self.tree.idle)))

    def _idle_queue_due(self) -> float | None:
        """Return the time at which the queue that has been idle longest is to be removed."""
        for since in self.tree.idle.values():
            return since + self.settings.idle_queue_timeout
        return None

    @property
    def next_alarm(self) -> float | None:
        """The time at which to call `advance`, `offer` and `preempt` even if nothing else has changed."""
        alarms = (self.delays.next_alarm, self._idle_queue_due(), self.preemption.next_alarm)
        return min([alarm for alarm in alarms if alarm is not None], default=None)

    # Nodes.

    def add_node(self, node_id: str, host: str, rack: str, offers: Mapping[str, Resource]) -> None:
        """Add a node, with its capacity under each label. No two present nodes may share a host.

        Raises `Rejected` if that would make too many labels or named resources, or if it offers a shared one.
        """
        pools = {label: self.partition(label).pool for label in offers}
        sizes = {label: pools[label].shared.node_size(offer) for label, offer in offers.items()}
        self.nodes[node_id] = {}
        for label, size in sizes.items():
            partition = self.partitions[label]
            node = SchedulerNode(node_id, host, rack, label, next(self._numbers), size, size, size)
            self.nodes[node_id][label] = node
            partition.index.add(node)
            partition.invalidate(True)
            partition.reservations.mark_changed(node)
        self.activation.recheck_master_limits()

    def remove_node(self, node_id: str) -> None:
        """Remove a node and its reservations. Its containers count against queues until released."""
        for label, node in self.nodes.pop(node_id).items():
            partition = self.partitions[label]
            for reservation in list(node.reservations):
                partition.reservations.drop(reservation)
            partition.index.remove(node)
            partition.invalidate(True)
            partition.reservations.drop_over_maxima()

    # Applications.

    def add_application(
        self,
        application_id: str,
        user: str,
        queue: QueueNode,
        priority: int = 0,
        *,
        waiting: bool = False,
        held: bool = False,
        master: Resource | None = None,
        master_label: str = NO_LABEL,
        in_slots: bool = False,
        number: int | None = None,
    ) -> SchedulerApp:
        """Enter an application, and activate it if the limits allow. `admission` makes the checks.

        Args:
            application_id: Its id.
            user: The user whose limits it counts against.
            queue: Its leaf queue.
            priority: The higher goes first within the queue.
            waiting: Whether it counts against `max_pending` until its first grant.
            held: Whether it waits for other jobs. It is then not activated before `end_hold`.
            master: The size of its master's container, if the cluster runs one.
            master_label: The label that the master asks for.
            in_slots: Whether it is a map/reduce job under the slot rules.
            number: Its age for ordering, where the lower is older. By default it is the youngest.
        """
        number = next(self._numbers) if number is None else number
        application = SchedulerApp(
            application_id, user, queue, priority, number, waiting=waiting, held=held, in_slots=in_slots
        )
        if master is not None:
            application.master, application.master_label = self.size_of(master), master_label
        self.applications[application_id] = application
        self.tree.occupy(queue)
        self.attach(application, started=False)
        self.activate_applications()
        return application

    def end_hold(self, application: SchedulerApp, as_newest: bool = False) -> None:
        """Let an application be activated. `as_newest` puts it behind all that have come meanwhile."""
        if as_newest:
            application.number = next(self._numbers)
        application.held = False
        self.activation.add(application)
        self.activate_applications()

    def remove_application(self, application: SchedulerApp) -> None:
        """End an application and withdraw its asks. Its containers stay until they are released."""
        self.withdraw_asks(application)
        self._leave_queue(application)
        for allocation in application.allocations if application.in_slots else ():
            self.charge(allocation, -1)  # In slots, an ended job's tasks count only on their nodes.
        application.ended = True
        del self.applications[application.id]
        if not application.allocations:
            self.tree.vacate(application.queue, self.now)
        self.activate_applications()

    def move(self, application: SchedulerApp, queue: QueueNode, priority: int) -> None:
        """Move an application with its containers and asks. `queue` may be its own, for a new priority."""
        if application.in_slots and queue is application.queue:
            with self.activation.changing(application):
                application.priority = priority
            return
        started = application.active and not application.waiting
        self.tree.occupy(queue)  # Before the old queue is vacated, which may be the same one and draining.
        self.detach(application)
        self.tree.vacate(application.queue, self.now)
        application.queue, application.priority = queue, priority
        self.attach(application, started)
        self.activate_applications()

    def set_waiting(self, application: SchedulerApp, waiting: bool) -> None:
        """Set whether an application counts as waiting, for `max_pending` and for slot initialization."""
        if application.in_slots:
            self.activation.initialization.remove(application)
        change, application.waiting = waiting - application.waiting, waiting
        if application.in_slots:
            self.activation.initialization.add(application)
        for queue in application.queue.path:
            queue.waiting += change

    def attach(self, application: SchedulerApp, started: bool) -> None:
        """Count an application and its containers in its queue, and queue its asks.

        If it has `started`, it becomes active whatever the limits.
        """
        for allocation in application.allocations:
            self.charge(allocation, 1)
        if application.ended:
            return
        application.queue.count_application(application.user, application.waiting, 1)
        if not application.held:
            self.activation.add(application, started)
        for ask in application.asks.values():
            ask.pools, ask.wake_at = self.pools_for(ask.label), None
            ask.resize(self.size_of(ask.resource, ask.label))  # The memory of a slot may have changed.
            ask.count_in(application.queue)
            self.delays.update(ask, self.now)
            ask.enqueue()

    def detach(self, application: SchedulerApp) -> None:
        """Undo `attach`, and drop the application's reservations."""
        if not application.ended:
            self._leave_queue(application)
        for ask in application.asks.values():
            ask.dequeue()
            self._trim_reservations(ask, 0)
        for allocation in application.allocations:
            self.charge(allocation, -1)

    def _leave_queue(self, application: SchedulerApp) -> None:
        if not application.held:
            self.activation.remove(application)
        application.queue.count_application(application.user, application.waiting, -1)

    def activate_applications(self) -> bool:
        """Activate the applications that the limits now allow. Return whether there were any."""
        if not self.activation.may_activate:
            return False
        activated = self.activation.activate_eligible()
        for application in activated:
            for ask in application.asks.values():
                ask.enqueue()
        return bool(activated)

    # Asks.

    def set_ask(
        self,
        application: SchedulerApp,
        key: Hashable,
        resource: Resource,
        count: int,
        *,
        priority: int = 0,
        location: str = ANY,
        relax_locality: bool = True,
        label: str = NO_LABEL,
        copies: int = 1,
        for_master: bool = False,
        may_reserve: bool = True,
        avoid: str | None = None,
    ) -> None:
        """Set how many containers an application wants at one location, like YARN's `ResourceRequest`.

        Only `count`, `location` and `relax_locality` can change an ask that exists.

        Args:
            application: The application that asks.
            key: Identifies the ask within the application.
            resource: The size of one container.
            count: How many grants are wanted at `location`. At `ANY`, that is the number wanted in all.
            priority: The lower goes first within the application.
            location: A host, a rack or `ANY`.
            relax_locality: Whether `location` may serve as a fallback for the hosts and racks in it.
            label: The label of the nodes to use.
            copies: How many containers each grant has. They are granted all at once or not at all.
            for_master: Whether the container is for the application's master.
            may_reserve: Whether nodes may be reserved, and containers preempted, for it.
            avoid: A host that it must not use.
        """
        ask = application.asks.get(key)
        if ask is None:
            if not count:
                return
            size, number, pools = self.size_of(resource, label), next(self._numbers), self.pools_for(label)
            ask = application.asks[key] = Ask(
                application, key, label, resource, size, copies, size * copies, priority, number, for_master
            )
            ask.pools, ask.may_reserve, ask.avoid = pools, may_reserve, avoid
            ask.pending_totals = application.queue.pending_totals(label)
        ask.dequeue()
        if not ask.count:
            ask.waiting_since = self.now
        ask.set_row(location, count, relax_locality)
        self._requeue(ask)
        if not ask.count and not ask.places and not ask.reservations:
            del application.asks[key]

    def _requeue(self, ask: Ask) -> None:
        """Queue an ask again after a change, and bring its reservations and locality delay up to date."""
        if ask.reservations and not ask.application.in_slots:
            self._trim_reservations(ask, ask.count)
            ask.dequeue()
        if self.settings.node_locality_delay is not None:
            self.delays.update(ask, self.now)
        for reservation in ask.reservations:
            self.partitions[ask.label].reservations.reconsider(reservation)
        ask.enqueue()

    def _trim_reservations(self, ask: Ask, most: int) -> None:
        """Drop the ask's reservations on nodes that it no longer accepts, and any beyond `most`."""
        usable = [each for each in ask.reservations if all(map(ask.accepts, each.nodes))]
        kept = set(usable[:most])
        for reservation in list(ask.reservations):
            if reservation not in kept:
                self.partitions[ask.label].reservations.drop(reservation)

    def withdraw_asks(self, application: SchedulerApp) -> None:
        """Cancel all of an application's asks and reservations."""
        for ask in application.asks.values():
            ask.dequeue()
            ask.set_row(ANY, 0, True)
            self._trim_reservations(ask, 0)
            self._requeue(ask)
        application.asks.clear()

    def set_blacklist(self, application: SchedulerApp, places: Iterable[str]) -> None:
        """Replace the hosts and racks on which an application takes no container."""
        application.blacklist = frozenset(places)
        for ask in application.asks.values():
            ask.dequeue()
            self._requeue(ask)

    # Allocations.

    @property
    def has_work(self) -> bool:
        """Whether `offer` or `preempt` could have anything to do."""
        if self.activation.may_activate or self.activation.blocks_masters or self.preemption.warned:
            return True
        for partition in self.partitions.values():
            if partition.has_demand:
                return True
        return bool(self.activation.initialization.due)

    def offer(self, node_id: str | None = None, label: str | None = None) -> list[Allocation]:
        """Make one grant, and return its containers: one, or all the replicas of a group.

        With `node_id`, only that node is offered, as on a heartbeat in Hadoop. Without it, the ask that is
        first in order gets the nodes that suit it best. With `label`, only that partition is tried. The list
        is empty if nothing can be granted.
        """
        # 1. Activate the applications that the limits allow. Jobs in slots must be initialized first.
        if self.activation.initialization.due and node_id is None:
            self.activation.initialize_due()
        if self.activation.may_activate:
            self.activate_applications()
        # 2. Run each partition's scheduling cycle, and if that finds nothing, try to lend its idle room.
        partitions: Iterable[tuple[str, Partition]] = self.partitions.items()
        if self.shared.mask:  # Labels take turns at shared resources, or the first would get them all.
            partitions = sorted(partitions, key=lambda each: each[1].last_shared_grant)
        for name, partition in partitions:
            node = None if node_id is None else self.nodes[node_id].get(name)
            if (label is None or label == name) and (node_id is None or node is not None):
                if match := partition.next_grant(node):
                    return self._grant(partition.pool, *match)
                if match := partition.next_loan(node):
                    return self._grant(partition.loans, *match)
        # 3. The cycle may have changed reservations, which the limits on masters depend on, as they do on how
        # many users are asking. If that lets an application become active, try again.
        if not self.activation.blocks_masters:
            return []
        self.activation.recheck_master_limits()
        return self.offer(node_id, label) if self.activate_applications() else []

    def _grant(self, pool: Pool, ask: Ask, nodes: list[SchedulerNode]) -> list[Allocation]:
        """Record one grant of an ask: a container on each of `nodes`."""
        application, granted = ask.application, []
        was_local = nodes[0].host in ask.places
        # An ask stays queued unless this grant satisfies it, or changes where it may go.
        if ask.count <= len(ask.reservations) + 1 or ask.places:
            ask.dequeue()
        ask.count_grant(nodes[0])
        for node in nodes:
            allocation = Allocation(next(self._numbers), ask, node, ask.size, ask.label != node.label)
            self.allocations[allocation.number] = allocation
            application.allocations[allocation] = node.allocations[allocation] = None
            self._use(pool, allocation, ask.size, 1)
            granted.append(allocation)
        if ask.bucket_key is None and ask.count:
            if was_local:
                ask.waiting_since = self.now
            self._requeue(ask)
        elif not ask.count and not ask.places and not ask.reservations:
            del application.asks[ask.key]
        if ask.size & self.shared.mask:
            self.partitions[nodes[0].label].last_shared_grant = granted[0].number
        if ask.for_master:
            self.partitions[nodes[0].label].reservations.drop_blocked_by_masters(nodes)
        if application.waiting:
            self.set_waiting(application, False)
        return granted

    def release(self, number: int) -> None:
        """Free a container's resources."""
        allocation = self.allocations.pop(number)
        application = allocation.ask.application
        del application.allocations[allocation], allocation.node.allocations[allocation]
        self._give_back(allocation, allocation.size, 1)
        allocation.node.freed_at = self.now
        self.preemption.forget(allocation)
        if application.ended and not application.allocations:
            self.tree.vacate(application.queue, self.now)

    def resize(self, number: int, resource: Resource) -> None:
        """Change a container's size, with no checks.

        To grow a container, first get the difference as an allocation on the same node, and release that.
        """
        allocation = self.allocations[number]
        before, allocation.size = allocation.size, self.size_of(resource)
        self._give_back(allocation, before - allocation.size, 0)

    def charge(self, allocation: Allocation, sign: int) -> None:
        """Count a container against its queue and user (`sign` 1), or stop counting it (-1)."""
        self.pool_of(allocation).charge_allocation(allocation, sign * allocation.size, sign)

    def _give_back(self, allocation: Allocation, size: Vector, containers: int) -> None:
        """Free `size` of a container's resources. `containers` is 1 if the container has ended, else 0."""
        partition = self.partitions[allocation.node.label]
        self._use(partition.loans if allocation.on_loan else partition.pool, allocation, -size, -containers)
        partition.reservations.mark_changed(allocation.node)
        self.activation.recheck_master_limits()

    def _use(self, pool: Pool, allocation: Allocation, change: Vector, containers: int) -> None:
        """Add `change` to what a container uses, on its node and in its queue."""
        pool.index.change(allocation.node, -change)
        if allocation.ask.for_master:
            allocation.node.masters += change
        pool.charge_allocation(allocation, change, containers)

    def preempt(self) -> PreemptionDecision | None:
        """Run a round of preemption, if one is due, and return whom to warn and whom to kill.

        Call it when `offer` has no more to grant. A round may free reserved room, so offer again after it.
        """
        if not self.tree.preempts and not self.preemption.warned:
            self.preemption.next_alarm = None  # A new configuration may have switched preemption off.
            return None
        partitions = (each for label, each in self.partitions.items() if label not in SLOT_POOLS)
        return self.preemption.review(partitions, self.settings, self.now)
