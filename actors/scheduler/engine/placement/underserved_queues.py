"""Finds the pending queues that are below their guarantees, without visiting every pending queue.

A queue is underserved if it could get its smallest ask and stay within its guarantee. Each parent keeps a
sorted list of the children that are underserved, or have an underserved descendant. A change to a queue only
notes it in `ShareTree.changed`, so a cluster that never preempts does not pay for the lists.
"""

from bisect import insort
from collections.abc import Iterable, Iterator
from itertools import takewhile

from aioyarn.actors.scheduler.engine.placement.shares import BY_LEAF_MAXIMUM, Entry, QueueShare, ShareTree


def is_underserved(share: QueueShare) -> bool:
    return share.entry is not None and share.fits_in_guarantee(share.smallest)


def is_any_underserved(pool: ShareTree) -> bool:
    """Whether any queue of the pool is underserved."""
    list_changed(pool)
    return _has_underserved_descendant(pool.root)


def underserved_children(parent: QueueShare) -> Iterable[Entry]:
    """Return those of `uncapped_children` that are underserved, or have an underserved descendant."""
    list_changed(parent.pool)
    return _before_capped_leaves(_still_underserved(parent))


def uncapped_children(parent: QueueShare) -> Iterable[Entry]:
    """Return the pending children in order, but for those that a leaf's maximum blocks.

    Those that only a parent's maximum blocks are included, because preemption can make room under that.
    """
    return _before_capped_leaves(parent.pending_children)


def list_changed(pool: ShareTree) -> None:
    """Bring the lists up to date with the queues that have changed."""
    while pool.changed:
        share, _ = pool.changed.popitem()
        share.leave_underserved()
        if share.underserved_children or is_underserved(share):
            for each in share.path:
                if each.parent is None or each.entry is None or each.underserved_entry is not None:
                    break
                each.underserved_entry = each.entry
                insort(each.parent.underserved_children, each.entry)


def _still_underserved(parent: QueueShare) -> Iterator[Entry]:
    """Yield a parent's list, and drop from it the queues whose guarantees have shrunk meanwhile."""
    listed, position = parent.underserved_children, 0
    while position < len(listed):
        share = listed[position][3]
        if is_underserved(share) or _has_underserved_descendant(share):
            yield listed[position]
            position += 1
        else:
            share.leave_underserved()


def _has_underserved_descendant(share: QueueShare) -> bool:
    return next(_still_underserved(share), None) is not None


def _before_capped_leaves(entries: Iterable[Entry]) -> Iterable[Entry]:
    return takewhile(lambda entry: entry[3].capped != BY_LEAF_MAXIMUM, entries)
