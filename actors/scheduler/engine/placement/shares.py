"""Each queue's guarantee, maximum and usage in one pool, and the resulting order of the queues."""

from bisect import bisect_left, insort
from fractions import Fraction

from aioyarn.actors.scheduler.engine.model.node_index import NodeIndex
from aioyarn.actors.scheduler.engine.model.objects import Ask
from aioyarn.actors.scheduler.engine.model.shared_resources import SharedResources
from aioyarn.actors.scheduler.engine.model.vectors import (
    UNLIMITED,
    Kinds,
    Scale,
    Vector,
    componentwise_min,
    fits,
    from_amounts,
    memory_of,
    remaining,
    to_amounts,
)
from aioyarn.actors.scheduler.engine.placement.allotments import Allotment, PoolTotal
from aioyarn.actors.scheduler.engine.placement.leaf import LeafQueue
from aioyarn.actors.scheduler.engine.queues.capacities import Amounts
from aioyarn.actors.scheduler.engine.queues.queue_node import QueueNode
from aioyarn.protocols.queues import Scheduling

# Tiers of the sort key. They are far enough apart that a queue's priority cannot move it to another.
_NO_GUARANTEE = 1 << 40
_AT_GUARANTEE = 1 << 33
_CAPPED = 1 << 41
_TIE_BITS = 160

# Values of `QueueShare.capped`: whether a maximum blocks all of the queue's asks, and whose. Preemption can
# make room under a parent's maximum, but not under a leaf's.
NOT_CAPPED, BY_PARENT_MAXIMUM, BY_LEAF_MAXIMUM = range(3)

# A queue's sort key among its siblings: a tier, used / guarantee, a tie-breaker, and the share itself.
Entry = tuple[int, int, int, "QueueShare"]


class QueueShare:
    """One queue's figures in one pool.

    Those that depend on the pool's total are computed when needed, and cached until the pool's `epoch`
    changes.

    Attributes:
        path: This share, and then those of the queue's ancestors.
        leaf: The users and asks, if the queue is a leaf.
        used: What the subtree's containers and reservations take.
        reserved: The part of `used` that is reservations.
        masters: The part of `used` that is application masters.
        last_turn: The pool's `turn` when the queue was last granted a container.
        pending_children: The children that have asks queued, sorted so that the next to serve is first.
        entry: This queue's item in its parent's `pending_children`, or None if it has no asks queued.
        underserved_children: The part of `pending_children` that `underserved_queues.py` has listed.
        underserved_entry: This queue's item in its parent's `underserved_children`, if it has one.
        capped: Whether a maximum blocks all its asks. Such queues sort last, where a search can stop.
        smallest: A lower bound on the subtree's asks, capped queues apart. With less room, a search skips it.
        next_ask: The ask to serve next under this queue's maximum, because smaller ones have delayed it.
        maximum: The most that it may use, or None if it sets no maximum of its own. Call `refresh` first.
    """

    def __init__(self, pool: "ShareTree", queue: QueueNode, parent: "QueueShare | None") -> None:
        self.pool = pool
        self.queue = queue
        self.parent = parent
        self.path: tuple[QueueShare, ...] = (self, *parent.path) if parent else (self,)
        self.leaf = LeafQueue(queue, pool.settings.rules != "hadoop") if queue.is_leaf else None
        self.used: Vector = 0
        self.reserved: Vector = 0
        self.masters: Vector = 0
        self.containers = self.reserved_containers = 0
        self.last_turn = pool.turn
        self.pending_children: list[Entry] = []
        self.entry: Entry | None = None
        self.underserved_children: list[Entry] = []
        self.underserved_entry: Entry | None = None
        self.capped = NOT_CAPPED
        self.smallest: Vector = 0
        self.next_ask: Ask | None = None
        # The figures below are valid while `epoch` equals the pool's.
        self.epoch = -1
        self.maximum: Vector | None = None
        self._numerator = self._denominator = self._tie = self._guarantee_share = 0
        self._allotment: Allotment | None = None
        self._allotment_epoch = -1

    def refresh(self) -> None:
        """Recompute the maximum, the user limits and the parts of the sort key, if they are out of date."""
        pool = self.pool
        scale = pool.scale
        if self.epoch == pool.epoch:
            return
        self.epoch = pool.epoch
        allotment = self.allotment
        self.maximum = allotment.maximum
        if self.parent is None and pool.shared.mask:
            self.maximum = pool.shared.root_maximum(self.maximum, self.used)
        if self.leaf is not None:
            self.leaf.set_scale(scale)
            if self.leaf.has_limits:
                self.leaf.set_limits(allotment.part, pool.unit)
        self._numerator, self._denominator, tie, self._guarantee_share = allotment.sort_terms
        # Ties go to the larger guarantee, then to the queue that was configured first.
        self._tie = tie + self.queue.number

    @property
    def allotment(self) -> Allotment:
        """What the queue's capacities come to in the pool as it is now."""
        if self._allotment is None or self._allotment_epoch != self.pool.epoch:
            self._allotment = (
                Allotment(self.pool.total, self.queue)
                if self.parent is None
                else self.parent.allotment.of_child(self.queue)
            )
            self._allotment_epoch = self.pool.epoch
        return self._allotment

    @property
    def guarantee(self) -> Amounts:
        """The exact amount of each kind that the queue is guaranteed."""
        return self.allotment.guarantee

    @property
    def usable_guarantee(self) -> Amounts:
        """The guarantee, cut to the queue's maximum. This is what users are shown."""
        maximum = self.queue.effective_maximum(self.pool.label, self.pool.amounts, self.pool.kinds.names)
        return list(map(min, self.guarantee, maximum))

    @property
    def rounded_guarantee(self) -> Vector:
        """The guarantee to the nearest whole unit. Preemption gives and takes up to this."""
        return self.allotment.rounded_guarantee

    def fits_in_guarantee(self, size: Vector, beside: Vector = 0) -> bool:
        """Whether the running containers, `beside` and `size` together fit in the guarantee."""
        return fits(size, remaining(self.allotment.rounded_guarantee, self.used - self.reserved + beside))

    @property
    def part(self) -> Fraction:
        """The guarantee as a fraction of the whole pool."""
        return self.allotment.part

    def has_room_for(self, size: Vector) -> bool:
        """Whether `size` more fits under this queue's own maximum."""
        if self.maximum is None or fits(self.used + size, self.maximum):
            return True
        return fits(size, remaining(self.maximum, self.used))  # It may be over in a kind that `size` lacks.

    def could_hold(self, size: Vector) -> bool:
        """Whether `size` would fit under this queue's and its ancestors' maxima, if all were empty."""
        for share in self.path:
            share.refresh()
            if share.maximum is not None and not fits(size, share.maximum):
                return False
        return True

    def room_under_maxima(self) -> Vector:
        """Return how much more fits under this queue's and its ancestors' maxima."""
        room = UNLIMITED
        for share in self.path:
            share.refresh()
            if share.maximum is not None:
                room = componentwise_min(room, remaining(share.maximum, share.used))
        return room

    def sort_key(self, scale: Scale) -> Entry:
        """Return its key among its siblings: by used / guarantee, and last if it has no guarantee."""
        assert self.parent is not None
        tier, used = _CAPPED * self.capped, scale.dominant_share(self.used)
        # Queues that hold nothing take turns. Otherwise, with more queues than containers, the last would
        # starve.
        tie = self._tie if used else self._tie + (self.last_turn << _TIE_BITS)
        if not self._numerator:
            return tier + _NO_GUARANTEE, used, tie, self
        if self.parent.queue.by_priority:
            tier += _AT_GUARANTEE * (used >= self._guarantee_share) - self.queue.settings.priority
        return tier, used * self._denominator // self._numerator, tie, self

    def reposition(self, scale: Scale) -> None:
        """Insert the queue into its parent's `pending_children`, or move it there after a change."""
        assert self.parent is not None
        siblings = self.parent.pending_children
        if self.entry is not None:
            del siblings[bisect_left(siblings, self.entry)]
        if self.maximum is not None or self.pending_children or self.capped:
            self._update_capped()
        self.entry = self.sort_key(scale)
        insort(siblings, self.entry)
        self.pool.changed[self] = None

    def reorder_children(self, scale: Scale) -> None:
        """Recompute the sort keys of all pending descendants, and sort each list of siblings once."""
        entries = []
        self.underserved_children.clear()
        for *_, child in self.pending_children:
            child.refresh()
            if child.pending_children:
                child.reorder_children(scale)
            if child.maximum is not None or child.pending_children or child.capped:
                child._update_capped()
            child.entry, child.underserved_entry = child.sort_key(scale), None
            entries.append(child.entry)
            self.pool.changed[child] = None
        self.pending_children[:] = sorted(entries)

    def _update_capped(self) -> None:
        """Recompute `capped`. The children must have been repositioned first."""
        capped = self.pending_children[0][3].capped if self.pending_children else NOT_CAPPED
        if not capped and not self.has_room_for(self.smallest):
            capped = BY_LEAF_MAXIMUM if self.leaf else BY_PARENT_MAXIMUM
        if self.capped and not capped:
            for ancestor in self.path[1:]:
                ancestor.smallest = componentwise_min(ancestor.smallest, self.smallest)
        self.capped = capped

    def leave_parent(self) -> None:
        """Take the queue out of its parent's `pending_children`, because it has no asks left."""
        if self.entry is not None and self.parent is not None:
            del self.parent.pending_children[bisect_left(self.parent.pending_children, self.entry)]
            self.entry, self.capped = None, NOT_CAPPED
            self.pool.changed.pop(self, None)
            self.leave_underserved()

    def leave_underserved(self) -> None:
        """Take the queue out of its parent's `underserved_children`, if it is there."""
        if self.underserved_entry is not None and self.parent is not None:
            listed = self.parent.underserved_children
            del listed[bisect_left(listed, self.underserved_entry)]
            self.underserved_entry = None


class ShareTree:
    """The `QueueShare` of each queue on one set of nodes, with the total that they divide.

    Attributes:
        label: The label whose capacities the queues have here. A pool of loans has none, though its nodes do.
        epoch: Rises whenever cached guarantees and maxima become invalid.
        unit: The dominant share of the smallest container.
        turn: Counts the grants. Under Hadoop's rules queues do not take turns, and it stays 0.
        changed: The pending queues that have changed since the underserved ones were last listed.
        shares: The shares that have been created so far.
    """

    share_type: type[QueueShare] = QueueShare

    def __init__(
        self,
        root: QueueNode,
        label: str,
        index: NodeIndex,
        kinds: Kinds,
        shared: SharedResources,
        settings: Scheduling,
    ) -> None:
        self.label = label
        self.index = index
        self.kinds = kinds
        self.shared = shared
        self.settings = settings
        self.epoch = 0
        self.unit = 0
        self.turn = 0
        self.changed: dict[QueueShare, None] = {}
        self._amounts: list[int] = []
        self._scale: Scale | None = None
        self.shares: dict[QueueNode, QueueShare] = {}
        self.root = self.share_of(root)
        if shared.mask:
            shared.on_change.append(self._shared_use_changed)

    def _shared_use_changed(self) -> None:
        """Recompute the root's maximum, which is what the other pools leave of the shared resources."""
        self.root.epoch = -1
        self.root.refresh()

    def share_of(self, queue: QueueNode) -> QueueShare:
        """Return a queue's share, created on first use."""
        share = self.shares.get(queue)
        if share is None:
            parent = None if queue.parent is None else self.share_of(queue.parent)
            share = self.shares[queue] = self.share_type(self, queue, parent)
        return share

    def invalidate(self, reorders: bool) -> None:
        """Discard the cached guarantees and maxima, and the order of the queues too if `reorders`."""
        self.epoch += 1
        if reorders:
            self._scale = None

    @property
    def scale(self) -> Scale:
        """The measure of dominant shares. The first use after `invalidate` also reorders the queues.

        That is done lazily so that a thousand nodes joining cost one pass over the pending queues.
        """
        if self._scale is None:
            # With no nodes, pretend to have 1 MiB and 1 vcore, so that queues' fractions can still be
            # computed.
            total = self.shared.real_total(self.index.total or from_amounts([1, 1]))
            self._amounts = to_amounts(total, len(self.kinds))
            counted = memory_of(total) if self.settings.accounting == "memory" else total
            self._scale = Scale(counted, len(self.kinds))
            self.unit = self._scale.dominant_share(self.kinds.pack(self.settings.min_allocation))
            self.root.reorder_children(self._scale)
        return self._scale

    @property
    def amounts(self) -> list[int]:
        """The pool's total of each kind."""
        _ = self.scale
        return self._amounts

    @property
    def total(self) -> PoolTotal:
        return PoolTotal(self.label, self.amounts, self.kinds.names, self.scale)

    def part_of(self, amounts: Amounts) -> Fraction:
        """Return the dominant share of these amounts, as a fraction of the pool."""
        return self.total.part_of(amounts)
