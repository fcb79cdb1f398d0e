"""Checks the engine's running totals and orders against a slow recount from scratch."""

from collections import Counter
from collections.abc import Hashable

from aioyarn.actors.scheduler.engine.engine import Engine
from aioyarn.actors.scheduler.engine.model.objects import SchedulerApp
from aioyarn.actors.scheduler.engine.model.vectors import Vector, fits, memory_of, remaining
from aioyarn.actors.scheduler.engine.placement.partition import Partition
from aioyarn.actors.scheduler.engine.placement.pool import Pool
from aioyarn.actors.scheduler.engine.slots.partition import SlotIndex


def validate(engine: Engine) -> None:
    """Raise `AssertionError` if any running total or order differs from the recount."""
    _validate_applications(engine)
    _validate_initialization(engine)
    _validate_shared_resources(engine)
    assert {*engine.preemption.warned, *engine.preemption.being_killed} <= set(engine.allocations.values())
    for label, partition in engine.partitions.items():
        _validate_nodes(engine, label, partition)
        for pool in (partition.pool, partition.loans):
            _validate_use(engine, partition, pool)
            _validate_demand(engine, pool)


def _validate_applications(engine: Engine) -> None:
    live = list(engine.applications.values())
    occupants = {*live, *(allocation.ask.application for allocation in engine.allocations.values())}
    queues = set(engine.tree.root.walk())
    assert {application.queue for application in occupants} <= queues
    assert set(engine.tree.idle) == {queue for queue in queues if queue.dynamic and not queue.occupants}
    for queue in queues:
        inside = [application for application in live if queue in application.queue.path]
        assert queue.applications == len(inside), queue.name
        assert queue.active == sum(application.active for application in inside), queue.name
        assert queue.waiting == sum(application.waiting for application in inside), queue.name
        assert queue.occupants == sum(queue in application.queue.path for application in occupants), (
            queue.name
        )
        for label in engine.partitions:
            asks = [ask for each in inside for ask in each.asks.values() if ask.label == label]
            assert queue.pending(label).size == sum(ask.count * ask.total for ask in asks), queue.name
            assert queue.pending(label).containers == sum(ask.count * ask.copies for ask in asks), queue.name
        assert queue.active_of == Counter(each.user for each in inside if queue.is_leaf and each.active)
        assert queue.occupants or not queue.draining, queue.name
        assert queue.applications_of == Counter(each.user for each in inside if queue.is_leaf), queue.name
    for application in occupants:
        own = [each for each in engine.allocations.values() if each.ask.application is application]
        assert list(application.allocations) == own
        assert application.pending == sum(ask.count * ask.total for ask in application.asks.values())

    activation, active = engine.activation, [application for application in live if application.active]
    masters: Counter[Hashable] = Counter()
    for application in active:
        masters[application.queue, application.master_label] += application.master
        masters[application.queue, application.master_label, application.user] += application.master
    assert (activation.active_of, activation.masters) == (Counter(each.user for each in active), masters)
    at_limits = (each for each in live if not each.held and (each.initialized or not each.in_slots))
    assert set(activation.waiting()) == {each for each in at_limits if not each.active}


def _validate_initialization(engine: Engine) -> None:
    jobs = [each for each in engine.applications.values() if each.in_slots and not each.held]
    recorded = engine.activation.initialization
    assert all(each.initialized or not each.active for each in jobs)
    assert set(recorded.due) <= set(recorded.waiting) == {each.queue for each in jobs if each.waiting}
    for queue in engine.tree.root.walk():
        assert queue.slot_jobs_of == Counter(each.user for each in jobs if each.queue is queue)
    for queue, waiting in recorded.waiting.items():
        places = sorted((each.order, each) for each in jobs if each.queue is queue and each.waiting)
        by_user = {job.user: [each for each in places if each[1].user == job.user] for _, job in places}
        assert waiting.by_user == by_user
        assert waiting.heads == sorted(own[0] for own in by_user.values())
        assert waiting.initialized == [each for each in places if each[1].initialized]


def _validate_shared_resources(engine: Engine) -> None:
    shared = engine.shared
    reserved = (each for partition in engine.partitions.values() for each in partition.reservations.all)
    sizes = (*(each.size for each in engine.allocations.values()), *(each.ask.total for each in reserved))
    assert shared.used == sum(size & shared.mask for size in sizes), "shared resources are miscounted"
    for partition in engine.partitions.values():
        for pool in (partition.pool, partition.loans) if partition.pool.shared.mask else ():
            pool.root.refresh()
            left = remaining(shared.total, shared.used - (pool.root.used & shared.mask))
            assert pool.root.maximum is not None and fits(pool.root.maximum & shared.mask, left), pool.label


def _validate_nodes(engine: Engine, label: str, partition: Partition) -> None:
    index, nodes = partition.index, [offers[label] for offers in engine.nodes.values() if label in offers]
    assert index.sizes == Counter(node.capacity for node in nodes)
    assert index.total == sum(node.capacity for node in nodes)
    assert index.room == sum(node.room for node in nodes)
    assert index.reserved == sum(reservation.ask.total for reservation in partition.reservations.all)
    assert set(index.with_room(0)) == set(index.by_host.values()) == set(nodes)
    assert memory_of(index.largest_room()) == max((memory_of(node.room) for node in nodes), default=0)
    racked = {(rack, node) for rack, members in index.by_rack.items() for node in members}
    assert racked == {(node.rack, node) for node in nodes}
    for node in nodes:
        here = [allocation for allocation in engine.allocations.values() if allocation.node is node]
        used = sum(allocation.size for allocation in here)
        assert set(node.allocations) == set(here)
        assert fits(used, node.capacity), f"{node.id} is overfull"
        assert node.free == node.capacity - used, node.id
        assert node.masters == sum(allocation.size for allocation in here if allocation.ask.for_master)
        reserved = {each: each.ask.size * each.nodes.count(node) for each in partition.reservations.all}
        assert node.reservations == {each: size for each, size in reserved.items() if node in each.nodes}
        assert (node.reserved, node.room) == (sum(reserved.values()), remaining(node.free, node.reserved))
    asks = [ask for each in engine.applications.values() for ask in each.asks.values() if ask.label == label]
    assert {each for ask in asks for each in ask.reservations} == set(partition.reservations.all)
    assert all(len(ask.reservations) <= ask.count or ask.application.in_slots for ask in asks)
    if isinstance(index, SlotIndex):
        grouped = {(key, node) for key, group in index.alike.items() for node in group}
        assert grouped == {((node.room, node.capacity), node) for node in nodes if node.room}
        assert all(len(node.reservations) <= 1 for node in nodes)
    assert all(node.present for each in partition.reservations.all for node in each.nodes)


def _validate_use(engine: Engine, partition: Partition, pool: Pool) -> None:
    allocations = [
        each
        for each in engine.allocations.values()
        if engine.pool_of(each) is pool and not (each.ask.application.in_slots and each.ask.application.ended)
    ]
    reservations = partition.reservations.all if pool is partition.pool else {}
    preemptible = {(share.queue, each) for share, inside in pool.preemptible.items() for each in inside}
    in_queues = {
        (each.ask.application.queue, each) for each in allocations if not each.ask.application.in_slots
    }
    assert preemptible == {(queue, each) for queue, each in in_queues if queue.preemptible}
    assert all(pool.preemptible.values()) and all(share.entry for share in pool.changed)
    assert set(pool.shares) <= set(engine.tree.root.walk())
    assert all(each.on_loan == (each.ask.label != each.node.label) for each in allocations)
    for queue in engine.tree.root.walk():
        running = [each for each in allocations if queue in each.ask.application.queue.path]
        reserving = [each.ask for each in reservations if queue in each.ask.application.queue.path]
        share = pool.share_of(queue)
        assert share.containers == len(running), queue.name
        assert share.reserved_containers == sum(ask.copies for ask in reserving), queue.name
        assert share.reserved == sum(ask.total for ask in reserving), queue.name
        assert share.used == share.reserved + sum(each.size for each in running), queue.name
        assert share.masters == sum(each.size for each in running if each.ask.for_master), queue.name
        if share.leaf is not None:
            by_application: Counter[SchedulerApp] = Counter()
            by_user: Counter[str] = Counter()
            sizes: list[tuple[SchedulerApp, Vector]] = [(each.ask.application, each.size) for each in running]
            for application, size in (*sizes, *((ask.application, ask.total) for ask in reserving)):
                by_application[application] += size
                by_user[application.user] += size
            recorded = {
                name: user.used for name, user in share.leaf.users.items() if user.used or not user.buckets
            }
            assert recorded == +by_user, queue.name
            share.refresh()
            share.leaf.validate(+by_application)


def _validate_demand(engine: Engine, pool: Pool) -> None:
    scale = pool.scale
    wanted = [
        ask
        for application in engine.applications.values()
        for ask in application.asks.values()
        if application.active and pool in engine.pools_for(ask.label)
        if ask.count > (0 if application.in_slots else len(ask.reservations))
    ]
    assert all(fits(pool.smallest_grant, ask.total) for ask in wanted)
    for queue in engine.tree.root.walk():
        share, below = pool.share_of(queue), [ask for ask in wanted if queue in ask.application.queue.path]
        for ask in below:
            path = pool.share_of(ask.application.queue).path
            inside = path[: path.index(share)]
            assert fits(share.smallest, ask.size) or any(each.capped for each in inside), queue.name
            assert not share.capped or not all(each.has_room_for(ask.size) for each in (*inside, share))
        if share.leaf is not None:
            assert set(share.leaf.asks()) == set(below), queue.name
        if share.parent is not None:
            share.refresh()
            assert (
                (share.entry in share.parent.pending_children) == (share.entry is not None) == bool(below)
            ), queue.name
            if share.entry is not None:
                assert share.entry == share.sort_key(scale), f"{queue.name} is out of order"
            if share not in pool.changed:
                assert share.underserved_entry in (None, share.entry), f"{queue.name} is listed out of order"
        children = map(pool.share_of, queue.children.values())
        listed = sorted(child.underserved_entry for child in children if child.underserved_entry)
        assert share.underserved_children == listed, queue.name
