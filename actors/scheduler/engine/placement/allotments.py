"""What a queue's configured capacities come to in one pool: its guarantee and its maximum as amounts.

These figures are exact fractions, which are slow to work out. So each is computed on first use, and sibling
leaves with the same capacities, such as thousands from one template, share one `Allotment`.
"""

from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

from aioyarn.actors.scheduler.engine.model.vectors import Scale, Vector, from_amounts
from aioyarn.actors.scheduler.engine.queues.capacities import Amounts, QueueCapacities
from aioyarn.actors.scheduler.engine.queues.queue_node import QueueNode


class PoolTotal(NamedTuple):
    """What the queues of a pool divide: the `amounts` of the kinds with these `names`, under one label."""

    label: str
    amounts: list[int]
    names: list[str]
    scale: Scale

    def part_of(self, amounts: Amounts) -> Fraction:
        """Return the dominant share of these amounts, as a fraction of the pool."""
        parts = (own / whole for own, whole in zip(amounts, self.scale.amounts, strict=False) if whole)
        return max(parts, default=Fraction(0))


class SortTerms(NamedTuple):
    """What a queue's guarantee contributes to its sort key among its siblings.

    Attributes:
        numerator: With `denominator`, its guarantee in proportion to those of its siblings.
        tie: Lower for a larger guarantee.
        guarantee_share: The guarantee in the units of `Scale`, if the parent orders by priority.
    """

    numerator: int = 0
    denominator: int = 0
    tie: int = 0
    guarantee_share: int = 0


class Allotment:
    """The figures of one queue, and of the sibling leaves that are like it.

    They are valid until the pool's total or the tree of queues changes.
    """

    def __init__(self, total: PoolTotal, queue: QueueNode, parent: "Allotment | None" = None) -> None:
        self._total = total
        self._queue = queue
        self._parent = parent
        self._capacities = queue.capacities(total.label)
        self._of_leaves: dict[QueueCapacities, Allotment] = {}

    def of_child(self, child: QueueNode) -> "Allotment":
        """Return the allotment of one of the queue's children."""
        if not child.is_leaf:
            return Allotment(self._total, child, self)
        capacities = child.capacities(self._total.label)
        if (found := self._of_leaves.get(capacities)) is None:
            found = self._of_leaves[capacities] = Allotment(self._total, child, self)
        return found

    @cached_property
    def guarantee(self) -> Amounts:
        """The exact amount of each kind that the queue is guaranteed."""
        total, parent = self._total, self._parent
        if parent is None:
            return [Fraction(amount) for amount in total.amounts]
        siblings = parent._queue.child_capacities(total.label)
        return siblings.guarantee(self._capacities, parent.guarantee, parent._children_amounts, total.names)

    @cached_property
    def _children_amounts(self) -> Amounts:
        """The sum of the guarantees that the children have as amounts."""
        children = self._queue.child_capacities(self._total.label)
        return children.total_amounts(self.guarantee, self._total.names)

    @cached_property
    def rounded_guarantee(self) -> Vector:
        """The guarantee to the nearest whole unit. Preemption gives and takes up to this."""
        return from_amounts(int(amount + Fraction(1, 2)) for amount in self.guarantee)

    @cached_property
    def part(self) -> Fraction:
        """The guarantee as a fraction of the whole pool."""
        return self._total.part_of(self.guarantee)

    @cached_property
    def maximum(self) -> Vector | None:
        """The most that the queue may use, or None if it sets no maximum of its own."""
        if not self._capacities.has_maximum:
            return None
        label, amounts, names, _ = self._total
        return from_amounts(map(int, self._queue.effective_maximum(label, amounts, names)))

    @cached_property
    def sort_terms(self) -> SortTerms:
        if (parent := self._queue.parent) is None:
            return SortTerms()
        # Only the proportions among siblings matter, so a weight needs no update when a sibling is added.
        siblings = parent.child_capacities(self._total.label)
        if siblings.by_weight_alone:
            proportion = self._capacities.weight
        else:
            proportion = self.part if siblings.amounts else siblings.part_of_rest(self._capacities)
        return SortTerms(
            proportion.numerator,
            proportion.denominator << 32,
            -(int(proportion * 2**64) << 64),
            int(self.part * self._total.scale.whole) if parent.by_priority else 0,
        )
