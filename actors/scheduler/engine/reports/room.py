"""Says whether a container that could end at any time, as an executor's worker can, is in another's way."""

from collections.abc import Container, Iterator
from itertools import chain, islice

from aioyarn.actors.scheduler.engine.engine import Engine
from aioyarn.actors.scheduler.engine.model.objects import Allocation, Ask
from aioyarn.actors.scheduler.engine.model.vectors import fits, remaining
from aioyarn.actors.scheduler.engine.placement.shares import BY_LEAF_MAXIMUM, QueueShare

# Only so many asks are looked at. They come in the order in which they would be served.
_MOST_ASKS = 200


def is_room_wanted(engine: Engine, worker: str, own: Container[str], is_idle: bool) -> bool:
    """Return whether an application that is not `own` waits for the room that `worker` holds.

    Unless the worker `is_idle`, the other's queue must be no further above its share than the worker's would
    be. Otherwise the next worker would only get that room back. Call this when there is no more to grant.
    """
    application = engine.applications.get(worker)
    if application is None:
        return False
    if any(each.id not in own for each in engine.activation.kept_waiting_by(application)):
        return True
    for held in application.allocations:
        ours = engine.pool_of(held).share_of(held.ask.application.queue)
        reserved = (each.ask for each in held.node.reservations)
        for ask in islice(
            chain(reserved, _firsts(ours, own), _queued(ours.pool.root, ours, own)), _MOST_ASKS
        ):
            theirs = ours.pool.share_of(ask.application.queue)
            is_other = ask.application.id not in own and _could_use(ask, theirs, held, ours)
            if is_other and (is_idle or _is_no_better_served(theirs, ours, held)):
                return True
    return False


def _queued(share: QueueShare, ours: QueueShare, own: Container[str]) -> Iterator[Ask]:
    """Yield the first ask of each kind below a queue, apart from those in the worker's own."""
    if share.leaf is not None and share is not ours:
        yield from _firsts(share, own)
    for *_, child in share.pending_children:
        if child.capped == BY_LEAF_MAXIMUM:  # These sort last.
            return
        yield from _queued(child, ours, own)


def _firsts(leaf: QueueShare, own: Container[str]) -> Iterator[Ask]:
    assert leaf.leaf is not None
    for bucket in leaf.leaf.buckets():
        yield from islice((ask for _, ask in bucket if ask.application.id not in own), 1)


def _could_use(ask: Ask, theirs: QueueShare, held: Allocation, ours: QueueShare) -> bool:
    """Return False if the ask is held back by something that the worker's end would not change."""
    assert theirs.leaf is not None
    for share in theirs.path:
        share.refresh()
        has_room = share.maximum is None or fits(ask.total, remaining(share.maximum, share.used))
        if not has_room and share not in ours.path:
            return False
    user = ask.application.user
    limit = theirs.leaf.hard_limit(user, theirs.used)
    is_above_limit = limit is not None and theirs.pool.scale.dominant_share(theirs.leaf.held_by(user)) > limit
    if is_above_limit and (theirs is not ours or user != held.ask.application.user):
        return False
    # Under a maximum that binds both, the room that the worker frees may be used on any node.
    shares_maximum = any(share.maximum is not None and share in ours.path for share in theirs.path)
    return shares_maximum or (ask.accepts(held.node) and fits(ask.size, held.node.capacity))


def _is_no_better_served(theirs: QueueShare, ours: QueueShare, held: Allocation) -> bool:
    """Compare the two queues where their paths part. Within one queue, they take turns."""
    for other, own in zip(reversed(theirs.path), reversed(ours.path), strict=False):
        if other is not own:
            assert own.queue.parent is not None
            used = ours.pool.scale.dominant_share
            theirs_now, ours_then = other.used - other.reserved, own.used - own.reserved - held.size
            is_behind = used(theirs_now) * own.part <= used(ours_then) * other.part
            return is_behind or own.queue.parent.by_priority
    return True
