"""The figures that clients get: a report on each queue, and an application's headroom."""

from fractions import Fraction
from typing import NamedTuple

from aioyarn.actors.scheduler.engine.engine import Engine
from aioyarn.actors.scheduler.engine.model.objects import SchedulerApp
from aioyarn.actors.scheduler.engine.model.vectors import Vector, from_amounts
from aioyarn.actors.scheduler.engine.placement.pool import Pool
from aioyarn.actors.scheduler.engine.queues.capacities import Amounts
from aioyarn.actors.scheduler.engine.queues.queue_node import NO_LABEL, QueueNode
from aioyarn.protocols.errors import NotFound
from aioyarn.protocols.records import QueueReport
from aioyarn.protocols.resources import SLOTS, Resource
from aioyarn.protocols.settings import SLOT_POOLS
from aioyarn.protocols.states import QueueState


class _Bounds(NamedTuple):
    """A queue's guarantee and maximum, as percentages of the pool and as amounts."""

    capacity: float
    max_capacity: float
    guaranteed: Resource
    maximum: Resource


def queue_reports(engine: Engine, label: str = NO_LABEL) -> list[QueueReport]:
    """Report on every queue but the root, parents first, for the nodes with this label.

    Raises `NotFound` if no node or queue has the label.
    """
    if label not in engine.partitions and label not in engine.tree.labels:
        raise NotFound(f"No node or queue has the label {label}")
    pool = engine.partition(label).pool
    reports, known = [], dict[object, _Bounds]()
    for queue in engine.tree.root.walk():
        if queue.parent is not None:
            # Exact fractions are slow, and thousands of tenants' queues all have the same bounds.
            key = queue.parent, queue.capacities(label)
            if key not in known:
                known[key] = _bounds(engine, pool, queue)
            reports.append(queue_report(engine, pool, queue, known[key]))
    return reports


def _bounds(engine: Engine, pool: Pool, queue: QueueNode) -> _Bounds:
    share, has_nodes = pool.share_of(queue), bool(pool.index.total)
    guarantee = share.usable_guarantee
    maximum = queue.effective_maximum(pool.label, pool.amounts, engine.kinds.names)
    # Hadoop shows the configured percent, even if a maximum cuts one kind of resource.
    part = pool.part_of(share.guarantee if engine.settings.rules == "hadoop" else guarantee)
    max_part = maximum_part(pool, maximum)
    return _Bounds(
        float(min(part, max_part) * 100),
        float(max_part * 100),
        as_resource(engine, pool.label, from_amounts(map(int, guarantee)) * has_nodes),
        as_resource(engine, pool.label, from_amounts(map(int, maximum)) * has_nodes),
    )


def maximum_part(pool: Pool, maximum: Amounts) -> Fraction:
    """Return a maximum as a fraction of the pool.

    Every container needs memory and nearly every one vcores, so the tighter of those two caps the queue.
    Hadoop shows the loosest kind instead, and under its rules so do we.
    """
    if pool.settings.rules == "hadoop":
        return pool.part_of(maximum)
    parts = (own / whole for own, whole in zip(maximum[:2], pool.scale.amounts, strict=False) if whole)
    return min(parts, default=pool.part_of(maximum))


def queue_report(engine: Engine, pool: Pool, queue: QueueNode, bounds: _Bounds | None = None) -> QueueReport:
    share, bounds = pool.share_of(queue), bounds or _bounds(engine, pool, queue)
    state = QueueState.STOPPED if queue.stopped else QueueState.RUNNING
    return QueueReport(
        name=queue.name,
        leaf=queue.is_leaf,
        state=QueueState.DRAINING if queue.draining else state,
        from_template=queue.dynamic,
        absolute_capacity=bounds.capacity,
        absolute_max_capacity=bounds.max_capacity,
        guaranteed=bounds.guaranteed,
        maximum=bounds.maximum,
        used=as_resource(engine, pool.label, share.used - share.reserved, share.containers),
        reserved=as_resource(engine, pool.label, share.reserved, share.reserved_containers),
        containers=share.containers,
        applications=queue.applications,
        active=queue.active,
        waiting=queue.waiting,
    )


def as_resource(engine: Engine, label: str, size: Vector, containers: int | None = None) -> Resource:
    """Convert a vector to a `Resource`. If it is a sum of containers, `containers` says of how many."""
    if label in SLOT_POOLS:
        return Resource(resources={SLOTS: size})
    resource = engine.kinds.unpack(size)
    # Where only memory is counted, vectors have no vcores, and each container is shown with one.
    if containers is not None and engine.settings.accounting == "memory":
        return Resource(resource.memory, containers, resource.resources)
    return resource


def headroom(engine: Engine, application: SchedulerApp, label: str = NO_LABEL) -> Resource:
    """Return what the application could still be granted at once."""
    return engine.kinds.unpack(engine.partition(label).pool.headroom(application))
