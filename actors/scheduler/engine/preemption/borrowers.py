"""The preemptible queues that are above their guarantees, by where they are in the tree."""

from collections.abc import Callable, Iterable
from itertools import pairwise

from aioyarn.actors.scheduler.engine.placement.shares import QueueShare


class Borrowers:
    """Says inside which parents a round of preemption still has anything to take.

    Attributes:
        leaves: The leaves that were above their guarantees when the round began.
    """

    def __init__(self, leaves: Iterable[QueueShare], is_above: Callable[[QueueShare], object]) -> None:
        """`is_above` says whether a queue is above its guarantee, once the plans so far are carried out."""
        self.leaves = [leaf for leaf in leaves if is_above(leaf)]
        self._is_above = is_above
        self._children: dict[QueueShare, dict[QueueShare, None]] = {}
        # For each parent, the children that have a borrower below them, even if they are not above.
        self._parents: dict[QueueShare, dict[QueueShare, None]] = {}
        for leaf in self.leaves:
            for child, parent in pairwise(leaf.path):
                self._children.setdefault(parent, {})[child] = None
                if child is not leaf:
                    self._parents.setdefault(parent, {})[child] = None

    def are_at_or_below(self, parent: QueueShare) -> bool:
        """Whether `are_inside` holds for `parent`, or for any parent below it."""
        return self.are_inside(parent) or any(map(self.are_at_or_below, self._parents.get(parent, ())))

    def are_inside(self, parent: QueueShare, apart_from: QueueShare | None = None) -> bool:
        """Whether a child of `parent`, other than `apart_from`, is above its guarantee down to some leaf.

        Call it only between plans. Each plan takes more, so a child that is not above is forgotten.
        """
        children, spent = self._children.get(parent, {}), []
        try:
            for child in children:
                if not (self._is_above(child) and (child.leaf is not None or self.are_inside(child))):
                    spent.append(child)
                elif child is not apart_from:
                    return True
            return False
        finally:
            for child in spent:
                del children[child]
