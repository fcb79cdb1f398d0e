"""One queue in the tree, with what it inherits from its ancestors."""

from collections import Counter
from collections.abc import Iterator
from fractions import Fraction

from msgspec import Struct

from aioyarn.actors.scheduler.engine.queues.capacities import (
    Amounts,
    ChildCapacities,
    QueueCapacities,
    exact,
    exact_part,
)
from aioyarn.actors.scheduler.engine.queues.job_policy import inherited_policy
from aioyarn.protocols.limits import DEFAULT_POLICY, QueuePolicy
from aioyarn.protocols.queues import EVERYONE, Queue
from aioyarn.protocols.resources import Resource
from aioyarn.protocols.settings import SLOT_POOLS

NO_LABEL = ""


class PendingTotal(Struct):
    """What the applications of a subtree still ask for under one label."""

    size: int = 0
    containers: int = 0


class QueueNode:
    """A queue's settings, its place in the tree, and its counts of applications.

    What a queue holds of the nodes differs by label, and is in `placement.shares.QueueShare`.

    Attributes:
        name: Its path below the root, such as `paid.acme`. The root's is empty.
        settings: Its own settings, checked, without `children`.
        number: Its position among its siblings, which breaks ties.
        path: The queue itself, and then its ancestors up to the root.
        dynamic: Whether it was created from its parent's template.
        draining: Whether it has left the configuration, and stays only until its applications have gone.
        crowded_out: Whether it is dynamic and has no guarantee, because its parent has no percentage left.
        children_changed: How many children have come or gone since the children were last reordered.
        applications: The unfinished applications in its subtree. `active` and `waiting` count some of those.
        occupants: The same, plus ended ones that still have containers. A queue with any is not removed.
        applications_of: A leaf's unfinished applications by user. `active_of` and `slot_jobs_of` count some.
    """

    def __init__(
        self, name: str, settings: Queue, parent: "QueueNode | None", number: int, leaf: bool
    ) -> None:
        self.name = name
        self.settings = settings
        self.parent = parent
        self.number = number
        self.is_leaf = leaf
        self.children: dict[str, QueueNode] = {}
        self.path: tuple[QueueNode, ...] = (self, *parent.path) if parent else (self,)
        self.dynamic = self.draining = self.crowded_out = False
        self.dynamic_children = 0
        self.children_changed = 0
        self.crowded_out_children: dict[QueueNode, None] = {}

        self.applications = self.active = self.waiting = self.occupants = 0
        self.applications_of: dict[str, int] = {}
        self.slot_jobs_of: dict[str, int] = {}
        self.active_of: dict[str, int] = {}
        self._pending_totals: dict[str, tuple[PendingTotal, ...]] = {}
        self._capacities: dict[str, QueueCapacities] = {}
        self._child_capacities: dict[str, ChildCapacities] = {}
        self._derive()

    def _derive(self) -> None:
        settings, parent, leaf = self.settings, self.parent, self.is_leaf
        self.stopped: bool = settings.state == "STOPPED" or bool(parent and parent.stopped)
        self.preemptible: bool = bool(self._inherited("preemptible"))
        self.by_priority = not leaf and self._inherited("ordering") == "priority-utilization"
        self.min_user_share = exact_part(settings.min_user_percent or 0)
        self.master_share = exact_part(settings.max_master_percent or 0)
        self.user_limit_factor = exact(settings.user_limit_factor) if settings.user_limit_factor else None
        self.policy: QueuePolicy = inherited_policy(settings, parent.policy if parent else DEFAULT_POLICY)

    def set_settings(self, settings: Queue) -> None:
        """Replace the settings. Descendants inherit from them, so call this on each of those next."""
        self.settings = settings
        self._derive()
        self._capacities.clear()

    @property
    def title(self) -> str:
        """The name to show in messages."""
        return self.name or "root"

    @property
    def short_name(self) -> str:
        return self.name.rpartition(".")[2]

    def pending(self, label: str) -> PendingTotal:
        """Return what the subtree still asks for under a label."""
        return self.pending_totals(label)[0]

    def pending_size(self) -> int:
        """Return the vector of all that is asked for in the subtree, whatever its label."""
        return sum([totals[0].size for totals in self._pending_totals.values()])

    def pending_totals(self, label: str) -> tuple[PendingTotal, ...]:
        """Return the pending totals of this queue and of each ancestor, for an ask to update."""
        if label not in self._pending_totals:
            self._pending_totals[label] = (
                PendingTotal(),
                *(self.parent.pending_totals(label) if self.parent else ()),
            )
        return self._pending_totals[label]

    def count_application(self, user: str, waiting: bool, change: int) -> None:
        """Add (`change` 1) or subtract (-1) an application in the counts of this leaf and its ancestors."""
        for queue in self.path:
            queue.applications += change
            queue.waiting += change * waiting
        if total := self.applications_of.pop(user, 0) + change:
            self.applications_of[user] = total

    def _inherited(self, key: str) -> object:
        """Return a setting from the nearest queue on the path that sets it."""
        values = (getattr(queue.settings, key) for queue in self.path)
        return next((value for value in values if value is not None), None)

    @property
    def max_allocation(self) -> Resource | None:
        """The largest container allowed. Each kind comes from the nearest queue that limits it."""
        amounts: dict[str, int] = {}
        for queue in self.path:
            if queue.settings.max_allocation is not None:
                own = queue.settings.max_allocation.amounts()
                amounts = {name: n for name, n in own.items() if n} | amounts
        return Resource(amounts.pop("memory", 0), amounts.pop("vcores", 0), amounts) if amounts else None

    def lifetime(self, asked: float | None) -> float | None:
        """Return the seconds that an application may live here if it has `asked` for so many, or None."""
        default = longest = None
        for queue in self.path:
            default = queue.settings.default_lifetime if default is None else default
            longest = queue.settings.max_lifetime if longest is None else longest
        wanted = asked or default or longest
        return min(wanted, longest) if wanted and longest else wanted or None

    def may_use(self, label: str) -> bool:
        """Whether the queue may ask for nodes with this label."""
        for queue in self.path:
            if label and (accessible := queue.settings.accessible_labels) is not None:
                return label in accessible or EVERYONE in accessible
        return True

    def capacities(self, label: str) -> QueueCapacities:
        """Return the configured guarantee and maximum under a label."""
        if label not in self._capacities:
            labels = self.settings.labels
            is_slots = label in SLOT_POOLS
            usual = self.settings if is_slots else labels.get(EVERYONE, self.settings)
            own = labels.get(label, usual) if label else self.settings
            read = QueueCapacities.on_slots if is_slots else QueueCapacities.of
            capacities = read(own if isinstance(own, Queue) else Queue(capacity=own))
            is_served = (is_slots or self.may_use(label)) and not self.draining and not self.crowded_out
            self._capacities[label] = capacities if is_served else capacities.without_guarantee()
        return self._capacities[label]

    def limits_vcores(self, label: str) -> bool:
        """Whether a maximum on the path, or the leaf's limit for a user, bounds the vcores under a label."""
        maxima = (queue.capacities(label) for queue in self.path)
        return self.user_limit_factor is not None or any(
            each.max_part < 1 or "vcores" in each.max_amounts for each in maxima
        )

    def child_capacities(self, label: str) -> ChildCapacities:
        """Return the sums of the children's guarantees under a label."""
        if label not in self._child_capacities:
            totals = self._child_capacities[label] = ChildCapacities()
            alike = Counter(child.capacities(label) for child in self.children.values())
            for capacities, times in alike.items():
                totals.count(capacities, times)
        return self._child_capacities[label]

    @property
    def divides_by_weight_alone(self) -> bool:
        return all(totals.by_weight_alone for totals in self._child_capacities.values())

    def effective_maximum(self, label: str, total: list[int], names: list[str]) -> Amounts:
        """Return the most that the queue may hold of a pool's `total`, under its ancestors too."""
        amounts = [Fraction(amount) for amount in total]
        for queue in reversed(self.path):
            if queue.capacities(label).has_maximum:
                amounts = queue.capacities(label).maximum(amounts, names)
        return amounts

    def add_child(self, child: "QueueNode") -> None:
        self.children[child.short_name] = child
        self.dynamic_children += child.dynamic
        if child.crowded_out:
            self.crowded_out_children[child] = None
        for label, totals in self._child_capacities.items():
            totals.count(child.capacities(label), 1)

    def remove_child(self, child: "QueueNode") -> None:
        del self.children[child.short_name]
        self.dynamic_children -= child.dynamic
        self.crowded_out_children.pop(child, None)
        for label, totals in self._child_capacities.items():
            totals.count(child.capacities(label), -1)

    def clear_children(self) -> None:
        self.children, self.crowded_out_children, self._child_capacities = {}, {}, {}
        self.dynamic_children = 0

    def set_crowded_out(self, crowded_out: bool) -> None:
        """Take a dynamic queue's guarantee away, or give it back. Call it before `parent.add_child`."""
        if crowded_out != self.crowded_out:
            self.crowded_out = crowded_out
            self._capacities.clear()

    def has_capacity_for(self, child: "QueueNode") -> bool:
        """Whether the child's percentage, if it has one, fits beside those of the present children."""
        if child.settings.capacity is None:
            return True
        part = QueueCapacities.of(child.settings).part
        return not part or self.child_capacities(NO_LABEL).parts + part <= 1

    def walk(self) -> Iterator["QueueNode"]:
        """Yield this queue and all its descendants, parents first."""
        yield self
        for child in self.children.values():
            yield from child.walk()
