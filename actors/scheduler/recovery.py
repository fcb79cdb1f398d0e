"""Puts back into the engine what was granted before: by an earlier scheduler, or on a node that reconnects.

Nothing is checked against the queues' limits, because these containers are already running.
"""

import contextlib
from collections.abc import Iterable, Mapping

from aioyarn.actors.scheduler.applications import add_application
from aioyarn.actors.scheduler.asks import set_row
from aioyarn.actors.scheduler.engine.engine import Engine
from aioyarn.actors.scheduler.engine.model.objects import Allocation, Ask, SchedulerApp, SchedulerNode
from aioyarn.actors.scheduler.engine.model.vectors import fits
from aioyarn.actors.scheduler.engine.slots.pool import slot_offers
from aioyarn.protocols.errors import Rejected
from aioyarn.protocols.messages.scheduler import (
    AddNode,
    AskRow,
    Readmit,
    RecoveredAllocation,
    RememberNodeSize,
)
from aioyarn.protocols.resources import Resource
from aioyarn.protocols.settings import SLOT_POOLS


def capacity_by_label(label: str, capacity: Resource, slots: Mapping[str, int] | None) -> dict[str, Resource]:
    """Return what a node brings to each partition: that of its label, and that of each kind of slot."""
    return {label: capacity} | (slot_offers(slots) if slots else {})


def add_node(engine: Engine, message: AddNode) -> None:
    """Add a node, with any allocations that it still runs. Raises `Rejected` if there are too many labels."""
    capacities = capacity_by_label(message.label, message.capacity, message.slots)
    engine.add_node(message.node, message.node.host, message.rack, capacities)
    _return_to_node(engine, message.node, message.allocations)


def recall_node(engine: Engine, message: RememberNodeSize) -> None:
    """Add the node and remove it again. The engine remembers the sizes of the nodes that it has had."""
    with contextlib.suppress(Rejected):
        add_node(engine, message)
        engine.remove_node(message.node)


def readmit(engine: Engine, message: Readmit) -> SchedulerApp:
    """Enter an application that an earlier scheduler admitted, with the containers that it holds."""
    queue = engine.tree.leaf_for_recovery(message.queue, engine.now)
    waiting = bool(message.needs) and not message.allocations
    # It is held until its allocations are counted, so that the limits on activation see them.
    application = add_application(
        engine, message, queue, message.priority, message.sizes, waiting=waiting, held=True
    )
    for allocation in message.allocations:
        _restore_allocation(engine, application, allocation)
    if message.is_under_way:
        application.held, application.initialized = False, message.in_slots
        engine.activation.add(application, started=True)
    elif not message.held:
        engine.end_hold(application)
    if message.asks:
        row, size = AskRow(message.needs[0]), message.sizes[0]
        set_row(engine, application, row, size)
        for name, user in message.followers:
            follower = engine.add_application(name, user, queue, message.priority, waiting=True)
            set_row(engine, follower, row, size)
    return application


def _restore_allocation(engine: Engine, application: SchedulerApp, recovered: RecoveredAllocation) -> None:
    """Count a container against its queue. It sits on a placeholder node until its real node reconnects."""
    key, label = recovered.key, recovered.label
    size = engine.size_of(recovered.resource, label)
    node_label = label if label in SLOT_POOLS else recovered.node_label
    engine.partition(node_label)  # Creates it, if no node with this label has joined yet.
    ask = Ask(application, key, label, recovered.resource, size, 1, size, key.priority, 0, key.for_master)
    node = SchedulerNode(
        recovered.node, recovered.node.host, "", node_label, 0, size, size, size, present=False
    )
    allocation = Allocation(recovered.allocation, ask, node, size, on_loan=label != node_label)
    engine.allocations[allocation.number] = allocation
    application.allocations[allocation] = None
    _count_on_node(engine, allocation, node, 1)
    engine.charge(allocation, 1)


def _return_to_node(engine: Engine, node_id: str, allocations: Iterable[int]) -> None:
    """Put allocations on their node, which has been added again. Those that do not fit stay off it."""
    offers = engine.nodes[node_id]
    general = next(node for label, node in offers.items() if label not in SLOT_POOLS)
    for allocation in (engine.allocations[number] for number in allocations):
        label = allocation.ask.label
        node = offers.get(label) if label in SLOT_POOLS else general
        if node is not None and fits(allocation.size, node.free):
            if is_relabelled := node.label != allocation.node.label:
                engine.charge(allocation, -1)
            _count_on_node(engine, allocation, allocation.node, -1)
            _count_on_node(engine, allocation, node, 1)
            if is_relabelled:
                allocation.on_loan = label != node.label
                engine.charge(allocation, 1)


def _count_on_node(engine: Engine, allocation: Allocation, node: SchedulerNode, sign: int) -> None:
    """Put the allocation on the node if `sign` is 1, and take it off if it is -1."""
    if sign > 0:
        allocation.node, node.allocations[allocation] = node, None
    else:
        del node.allocations[allocation]
    engine.partitions[node.label].index.change(node, -sign * allocation.size)
    node.masters += sign * allocation.size * allocation.ask.for_master
